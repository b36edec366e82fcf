"""Wasserstein distances between two samples: exact on the line, sliced or by Sinkhorn above."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.spatial.distance import cdist

from mmdapps.core.arrays import Array
from mmdapps.core.checks import MAX_REPLICATE_COUNT, check_count, lists_keywords
from mmdapps.core.noise import Seed, repeatable
from mmdapps.core.scale import representatives, robust_scale
from mmdapps.core.suppression import suppress_warnings
from mmdapps.distances.cells import Line, slices
from mmdapps.distances.samples import read_samples

MOST_SINKHORN_ROWS = 4096
BLUR = 0.5  # the default regularisation, as a share of the summed robust variances
FARTHEST = 1e6  # robust standard deviations; squared costs lose their precision beyond


@lists_keywords()
def wasserstein(
    x: Any,
    y: Any,
    *,
    p: float = 1,
    directions: int = 128,
    x_weight: Any = None,
    y_weight: Any = None,
    missing: str = "drop",
    rng: Seed = None,
) -> float:
    """The Wasserstein distance of order p: exact for one column, and sliced for several.

    The sliced distance is the p-th root of the mean of Wᵖ over evenly spread `directions`.
    `rng` seeds those. `x`, `y`, `x_weight`, `y_weight` and `missing` are as in `mmdapps.mmd`.
    """
    if not isinstance(p, Real) or not 1 <= float(p) < math.inf:
        raise ValueError(f"p must be a number of at least 1, not {p!r}.")
    x, a, y, b = read_samples(x, y, x_weight, y_weight, missing)
    powers = []
    for direction in slices(
        x.shape[1], check_count("directions", directions, 1, MAX_REPLICATE_COUNT), repeatable(rng)
    ):
        if len(x) == len(y) and np.ptp(a) == np.ptp(b) == 0:
            gaps, shares = np.sort(x @ direction) - np.sort(y @ direction), a
        else:
            first, second = Line.of(x @ direction, a), Line.of(y @ direction, b)
            levels = np.concatenate([np.cumsum(first.shares), np.cumsum(second.shares)])
            levels.sort(kind="stable")
            gaps = first.values[first.ranks(levels)] - second.values[second.ranks(levels)]
            shares = np.diff(levels, prepend=0)
        largest = np.abs(gaps).max() or 1.0  # a high power of a gap would overflow
        powers.append((largest, shares @ (np.abs(gaps) / largest) ** p))
    sizes, means = np.transpose(powers)
    return float(sizes.max() * np.mean((sizes / sizes.max()) ** p * means) ** (1 / p))


@lists_keywords()
def sinkhorn(
    x: Any,
    y: Any,
    *,
    regularization: float | None = None,
    x_weight: Any = None,
    y_weight: Any = None,
    missing: str = "drop",
) -> float:
    """The root of the Sinkhorn divergence with squared Euclidean cost. It needs POT.

    It tends to the Wasserstein distance of order 2 as `regularization`, which is in squared units
    of the data, falls. The default is half the sum of the columns' robust variances.
    `x`, `y`, `x_weight`, `y_weight` and `missing` are as in `mmdapps.mmd`.
    """
    x, a, y, b = read_samples(x, y, x_weight, y_weight, missing)
    for points in x, y:
        check_size(points)
    if regularization is None:
        regularization = (blur(x) + blur(y)) / 2 or 1.0
    if not isinstance(regularization, Real) or not 0 < regularization < math.inf:
        raise ValueError(f"regularization must be a positive number, not {regularization!r}.")
    x, y = x / math.sqrt(regularization), y / math.sqrt(regularization)
    value = transport(x, a, y, b).cost - (own_transport(x, a).cost + own_transport(y, b).cost) / 2
    return math.sqrt(max(value, 0) * regularization)


def blur(points: Array) -> float:
    return BLUR * float(np.sum(robust_scale(representatives(points, 4096)) ** 2))


def check_size(points: Array) -> None:
    if len(points) > MOST_SINKHORN_ROWS:
        raise ValueError(
            f'"sinkhorn" holds a cost for every pair of rows, so it takes {MOST_SINKHORN_ROWS:,} '
            f'rows at most, not {len(points):,}. Use "sliced", which has no limit.'
        )
    if np.ptp(points, axis=0).max() > FARTHEST * math.sqrt(blur(points)):
        raise ValueError(
            '"sinkhorn" squares distances, and cannot resolve the bulk beside rows more than '
            f'{FARTHEST:.0e} standard deviations away. Use "sliced".'
        )


class Transport(NamedTuple):
    """Entropic transport from x to y, with squared Euclidean cost and regularisation 1."""

    cost: float
    targets: Array  # the mean of the points y to which each x is sent
    potential: Array  # what more weight on each y adds to the cost, up to a constant


def _pot() -> Any:
    try:
        import ot
    except ImportError:
        raise ImportError('"sinkhorn" needs POT: pip install "mmdapps[transport]".') from None
    return ot


def _costs(x: Array, y: Array) -> Array:
    return cdist(x, y, "sqeuclidean")


def transport(x: Array, a: Array, y: Array, b: Array) -> Transport:
    ot = _pot()
    # A shift of one sample adds its square to the cost, and changes nothing else.
    centre, shift = b @ y, a @ x - b @ y
    costs = _costs(x - shift, y)
    f = costs.min(axis=1)
    g = (costs - f[:, None]).min(axis=0)
    with suppress_warnings():  # POT's note on its last digits
        if max(f.max(), g.max()) > 30 or costs.max() > 600:
            # Far rows would underflow. The exact potentials are close, and take up their costs.
            duals = ot.emd(a, b, costs, numItermax=10**7, log=True)[1]
            f, g = duals["u"], duals["v"]
        costs -= f[:, None] + g
        plan, log = ot.sinkhorn(a, b, costs, 1.0, numItermax=2000, stopThr=1e-9, log=True)
    f, g = f + np.log(log["u"] / a), g + np.log(log["v"] / b)
    targets = plan @ y / plan.sum(axis=1, keepdims=True)
    return Transport(a @ f + b @ g + shift @ shift, targets, g - 2 * (y - centre) @ shift)


def own_transport(x: Array, a: Array) -> Transport:
    """From a sample to itself. Averaging the two sides converges in a few dozen steps."""
    kernel, scaling = _costs(x, x), np.ones(len(x))
    np.exp(np.negative(kernel, out=kernel), out=kernel)
    for _ in range(200):
        ratio = scaling * (kernel @ (a * scaling))
        scaling = scaling / np.sqrt(ratio)
        if np.abs(ratio - 1).max() < 1e-9:
            break
    targets = scaling[:, None] * (kernel @ ((a * scaling)[:, None] * (x - a @ x))) + a @ x
    return Transport(2 * a @ np.log(scaling), targets, np.log(scaling))
