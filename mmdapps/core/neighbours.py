"""The pairs of points at which a kernel is not negligible."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.spatial import KDTree

from mmdapps.core.arrays import Array
from mmdapps.core.kernels import Kernel
from mmdapps.core.scale import thinned

NEGLIGIBLE = 1e-5
MOST_PAIRS = 30_000_000
PROBES = 256


class Neighbours(NamedTuple):
    """Each pair of different points, in both orders, and the kernel's value there."""

    left: Array
    right: Array
    values: Array


def _reach(part: Any) -> float:
    """In bandwidths: where a radial kernel becomes negligible."""
    radii = np.geomspace(1, 1e6, 600)
    return float(radii[np.argmax(part.profile(radii ** (1 + part.smooth)) < NEGLIGIBLE)])


def _tree(points: Array) -> Any:
    return KDTree(np.clip(points, -1e100, 1e100))


def sparse_bandwidth(kernel: Kernel, points: Array, count: int) -> float:
    """The bandwidth at which a typical point has `count` neighbours other than its equals."""
    points = np.unique(points, axis=0)
    if len(points) <= count:
        return np.inf
    distances = _tree(points).query(thinned(points, PROBES), [count + 1])[0]
    return float(np.median(distances)) / max(map(_reach, kernel.parts))


def neighbours(kernel: Kernel, points: Array) -> Neighbours:
    """For a built-in kernel. The parts of a sum list their pairs one after the other."""
    found = []
    part: Any
    for part in kernel.parts:
        tree, power = _tree(points / part.widths(points.shape[1])), 1 if part.norm == "l1" else 2
        near = tree.query_ball_point(
            thinned(tree.data, PROBES), _reach(part), power, return_length=True
        )
        if (count := (near.mean() - 1) * len(points)) > MOST_PAIRS:
            raise ValueError(
                f"The kernel {kernel!r} on the covariates links about {count:,.0f} pairs of rows, "
                f"and the limit is {MOST_PAIRS:,}. Narrow it, or leave covariate_kernel out."
            )
        left, right = tree.query_pairs(_reach(part), power, output_type="ndarray").T.astype(
            np.int32
        )
        sums = np.zeros(len(left))
        for column in tree.data.T:
            sums += np.abs(column[left] - column[right]) ** power
        values = part.profile(sums if part.smooth else sums ** (1 / power)) / len(kernel.parts)
        found += [(left, right, values), (right, left, values)]
    return Neighbours(*map(np.concatenate, zip(*found, strict=True)))
