"""`mmdapps.compress`, and its result."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mmdapps import tables
from mmdapps.compression.placement import best_weights, check_movable, placed
from mmdapps.compression.subset import choose_rows
from mmdapps.compression.target import Target
from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.checks import check_count, lists_keywords
from mmdapps.core.devices import Device, current_device, takes_device, using
from mmdapps.core.features import NystromFeatures
from mmdapps.core.kernels import Gaussian, Kernel, Sum, as_kernel
from mmdapps.core.noise import Seed, repeatable
from mmdapps.core.parallel import single_threaded_blas
from mmdapps.core.scale import median_distance, positive_scale
from mmdapps.distances.mmd import mmd

MOST_POINTS, MOST_WEIGHTED = 10_000, 4_000
SWEEPS = 4
WIDTHS = 1, 3, 9  # in median distances; the first alone would let a heavy tail go


@dataclass(frozen=True, eq=False, repr=False)
class Compression:
    """`points` are labelled like the input. For a subset, `indices` has their rows' positions."""

    points: Any
    weights: Array
    indices: Array | None
    _data: Target
    _points: Array
    _device: Device

    @property
    def kernel(self) -> Kernel:
        return self._data.kernel

    @cached_property
    def mmd(self) -> float:
        """The distance D to all the rows. It sums all pairs, on first use."""
        _, rows, weights = self._data
        with using(self._device):
            return mmd(
                rows, self._points, kernel=self.kernel, x_weight=weights, y_weight=self.weights
            )

    def __repr__(self) -> str:
        kind = "points" if self.indices is None else "rows"
        return f"<{len(self._points):,} {kind} in place of {len(self._data.points):,} rows>"


@lists_keywords()
@takes_device
def compress(
    x: Any,
    m: int,
    *,
    subset: bool = False,
    weighted: bool = False,
    kernel: Any = None,
    sample_weight: Any = None,
    missing: str = "drop",
    rng: Seed = None,
    device: str | None = None,
    dtype: Any = None,
) -> Compression:
    """m points whose MMD to the rows of x is small, far smaller than that of m random rows.

    Parameters
    ----------
    x : one point a row, as NumPy, pandas, Polars or xarray.
    subset : choose rows of x. Otherwise the points move freely, within each column's range.
    weighted : give the points the best weights that are not negative, and not equal ones.
    kernel : a name, a kernel object or, for a subset, a function of two point sets. Without a
        bandwidth it gets the median distance, once the columns are brought to one robust scale. The
        default is the mean of Gaussian kernels of 1, 3 and 9 times that.
    sample_weight : a weight for each row; only their ratios matter.
    missing : "drop" rows with a missing value, or "raise".
    rng : a seed or Generator. Without one, the result repeats exactly.
    device, dtype : as for `mmdapps.mmd`.
    """
    count, generator = check_count("m", m), repeatable(rng)
    kernel = None if kernel is None else as_kernel(kernel)
    if kernel and not subset:
        check_movable(kernel)
    values, labels = tables.read_sample(x, "x", missing)
    weights = tables.read_weights(sample_weight, labels, len(values), missing=missing)
    used = np.flatnonzero((weights > 0) & finite_rows(values))
    if count > len(used):
        hint = " Each row must be one point: is x transposed?" if values.shape[1] >= count else ""
        raise ValueError(f"m is {count:,}, and x has only {len(used):,} usable row(s).{hint}")
    if count > (most := MOST_WEIGHTED if weighted else MOST_POINTS):
        raise ValueError(
            f"m is {count:,}, and may be at most {most:,}{' with weights' * weighted}."
        )
    data = Target(
        kernel or Gaussian(),
        np.ascontiguousarray(values[used]),
        weights[used] / weights[used].sum(),
    )
    if kernel is None:
        bandwidth = _bandwidth(data, generator)
        data = data._replace(kernel=Sum(*(Gaussian(factor * bandwidth) for factor in WIDTHS)))
    elif kernel.needs_bandwidth:
        data = data._replace(kernel=kernel.with_default_bandwidth(_bandwidth(data, generator)))

    with single_threaded_blas():
        points, rows, shares = _compressed(data, count, subset, weighted, generator)
    wrapped, indices = labels.wrap(points.copy()), used[rows] if subset else None
    if subset and labels.container == "pandas":
        wrapped.index = labels.index[indices]
    return Compression(wrapped, shares, indices, data, points, current_device())


def _bandwidth(data: Target, rng: np.random.Generator) -> Array:
    some = data.points[data.batch(4096, rng)]
    scale = positive_scale(data.points, some)
    with np.errstate(over="ignore"):  # an outlier near the largest float
        return scale * median_distance(some / scale)


def _compressed(
    data: Target, count: int, subset: bool, weighted: bool, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """The points, the rows that they are or started from, and their weights."""
    summary, equal = data.summarised(count, rng), np.full(count, 1 / count)

    def moved(rows: Array, shares: Array) -> Array:
        return data.points[rows] if subset else placed(data, summary, data.points[rows], shares)

    rows = np.sort(choose_rows(data, summary, count, SWEEPS if subset else 0, rng))
    points = moved(rows, equal)
    if not weighted:
        return points, rows, equal
    # Landmarks reach into the tails, where rows for equal weights do not.
    spread = _landmarks(data, rows, rng)
    others = moved(spread, best_weights(summary, data.points[spread])[0])
    (shares, value), (other_shares, other) = best_weights(data, points), best_weights(data, others)
    return (others, spread, other_shares) if other < value else (points, rows, shares)


def _landmarks(data: Target, rows: Array, rng: np.random.Generator) -> Array:
    """As many as there are `rows`, which fill up if fewer landmarks leave no error."""
    batch = data.batch(max(32 * len(rows), 1024), rng)
    found = batch[NystromFeatures(data.kernel, data.points[batch], rng, len(rows)).pivots]
    others = rng.permutation(rows[~np.isin(rows, found)])
    return np.sort(np.concatenate([found, others, rows])[: len(rows)])
