"""The kernel two-sample test."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
lazy from scipy.spatial.distance import pdist

from mmdapps import tables
from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.checks import MAX_REPLICATE_COUNT, check_choice, check_count, lists_keywords
from mmdapps.core.devices import takes_device
from mmdapps.core.features import NystromFeatures
from mmdapps.core.kernels import Kernel, as_kernel
from mmdapps.core.noise import Seed, repeatable
from mmdapps.core.scale import positive_scale, representatives
from mmdapps.distances.samples import aligned
from mmdapps.results.warnings import warn
from mmdapps.twosample.blocks import Blocks, dependence, longest_block
from mmdapps.twosample.permutation import aggregated, permuted_statistics
from mmdapps.twosample.result import TwoSampleTest

BANDWIDTHS = 5
CANDIDATES, LANDMARKS, TOLERANCE = 2048, 512, 1e-6
LEAST_WORTH = 12  # in independent rows; a random walk is worth fewer, however long it is
LONG_MEMORY = 4  # rows that are worth one; chance gives a short sample fewer


@lists_keywords()
@takes_device
def two_sample_test(
    x: Any,
    y: Any,
    *,
    kernel: Any = "gaussian",
    permutations: int = 999,
    block: bool | int | str = "auto",
    missing: str = "drop",
    rng: Seed = None,
    device: str | None = None,
    dtype: Any = None,
) -> TwoSampleTest:
    """Test whether the rows of x and y have the same law, by permutations of their MMD.

    Parameters
    ----------
    x, y : (n, d) and (m, d) tables, or vectors. Labelled columns are matched by label.
    kernel : a name, a kernel object, a function of two point sets, or a list of those. One
        without a bandwidth is tried at five, on robustly standardised columns. The p-value allows
        for the choice among them all.
    permutations : how many to draw. The smallest p-value is 1 / (permutations + 1).
    block : permute blocks of consecutive rows, as series need. True finds their length, a number
        gives it, and False permutes single rows. "auto" is True if x or y is indexed by time.
        Series with the same times may depend on each other: they swap simultaneous blocks.
    missing : "drop" rows with a missing value, or "raise".
    rng : a seed or Generator. Without one, the result repeats exactly.
    device, dtype : as for `mmdapps.mmd`.
    """
    count, generator = (
        check_count("permutations", permutations, 1, MAX_REPLICATE_COUNT),
        repeatable(rng),
    )
    given = [as_kernel(k) for k in (kernel if isinstance(kernel, list | tuple) else [kernel])]
    if not given:
        raise ValueError('kernel is an empty list. Give at least one, such as "gaussian".')
    (x, labels), (y, y_labels) = (
        tables.read_sample(x, "x", missing, min_magnitude=0),
        tables.read_sample(y, "y", missing, min_magnitude=0),
    )
    y = aligned(y, y_labels, labels)
    x_order, y_order = labels.time_order(), y_labels.time_order()
    if isinstance(block, str):
        check_choice("block", block, ["auto", True, False])
        block = x_order is not None or y_order is not None
    paired = (
        bool(block)
        and x_order is not None
        and y_order is not None
        and labels.index[x_order].equals(y_labels.index[y_order])
    )
    x, y = (z if order is None else z[order] for z, order in ((x, x_order), (y, y_order)))
    present = finite_rows(x), finite_rows(y)
    x, y = x[present[0]], y[present[1]]
    for name, sample in ("x", x), ("y", y):
        if len(sample) < 2:
            raise ValueError(f"{name} has {len(sample)} complete row(s), and needs 2.")
    length, gap, notes = _block_length(block, x, y, paired)

    points = np.vstack([x, y])
    if x.shape[1] == 1 and labels.columns != y_labels.columns:
        labels = replace(labels, columns=(0,))
    elif labels.container == "numpy":
        labels = y_labels
    maps = _feature_maps(given, points, generator)
    blocks = Blocks.cut(present, length or 1, gap, paired)
    statistics, n = permuted_statistics(maps, points[blocks.used], blocks, count, generator)
    # Blocks differ in size, so a permutation's samples do too; n·m·D² allows for that.
    pvalue, pvalues, best = aggregated(statistics * n * (blocks.sizes.sum() - n))
    return TwoSampleTest(
        statistic=float(statistics[best, 0]),
        pvalue=pvalue,
        kernel=maps[best].kernel,
        permutations=count,
        block_length=length,
        paired=paired,
        _each=[
            (f.kernel, float(s), float(p))
            for f, s, p in zip(maps, statistics[:, 0], pvalues, strict=True)
        ],
        _samples=(points[: len(x)], points[len(x) :]),
        _labels=replace(labels, index=None),
        _features=maps[best],
        _dropped=sum(map(len, present)) - len(points),
        _notes=notes,
    )


def _block_length(
    block: Any, x: Array, y: Array, paired: bool
) -> tuple[int | None, int, list[str]]:
    """The length, None for independent rows; the gap between blocks; notes for the summary."""
    if not isinstance(block, bool | np.bool_):
        length, shorter = check_count("block", block), min(len(x), len(y))
        if 2 * length > shorter:
            raise ValueError(
                f"block={length} leaves fewer than two blocks in a sample of {shorter} rows. "
                f"Try block=True, or at most {longest_block(len(x), len(y), paired)}."
            )
        return length, 0, []
    if not block:
        return None, 0, []
    lengths, memories = zip(dependence(x), dependence(y), strict=True)
    worths, notes = np.array([len(x), len(y)]) / np.maximum(memories, 1e-3), []
    if min(worths) < LEAST_WORTH and memories[worths.argmin()] > LONG_MEMORY:
        notes.append(
            f"{'xy'[np.argmin(worths)]} moves so slowly that it is worth about {min(worths):.0f} "
            "independent row(s), and the p-value may be far too small. If it trends, as prices "
            "do, test its changes or returns."
        )
        warn(notes[0])
    # Clusters of volatility are faint at each lag and last long, so estimates often miss them.
    least = 2 * math.isqrt(len(x) + len(y))
    length = min(int(max(*lengths, least)), longest_block(len(x), len(y), paired))
    # Rows that the previous block all but determines add little, and tie the blocks together.
    return length, int(np.clip(max(memories) - 1, 0, length // 4)), notes


def _feature_maps(
    given: list[Kernel], points: Array, rng: np.random.Generator
) -> list[NystromFeatures]:
    """Nothing here knows which sample a row came from, so the approximation costs no level."""
    kernels = []
    for kernel in given:
        widths = _bandwidths(points) if kernel.needs_bandwidth else [1.0]
        kernels += [kernel.with_default_bandwidth(width) for width in widths]
    candidates = representatives(points, CANDIDATES)
    return [NystromFeatures(k, candidates, rng, LANDMARKS, TOLERANCE) for k in kernels]


def _bandwidths(points: Array) -> list[Any]:
    """From the distance between close rows to twice that between typical ones, for each column."""
    scale = positive_scale(points)
    with np.errstate(over="ignore"):  # an outlier near the largest float
        distances = pdist(representatives(points, 256) / scale)
    distances = distances[(distances > 0) & np.isfinite(distances)]
    close, typical = np.quantile(distances, [0.1, 0.5]) if len(distances) else (1.0, 1.0)
    return list(np.geomspace(close / 2, 2 * typical, BANDWIDTHS)[:, None] * scale)
