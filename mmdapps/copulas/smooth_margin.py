"""A margin as a few averages of its quantile function, for a fit that is saved without its data."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import special

from mmdapps.copulas.margins import Margin
from mmdapps.core.arrays import Array

MIN_ROWS = 5  # in any average
# Bin edges in each tail, from the centre outward, and the least row count that has each edge.
# The usual risk levels are edges, so a single asset's figures hardly depend on the interpolation.
EDGE_PROBABILITIES = {0.3: 600, 0.15: 0, 0.05: 100, 0.025: 200, 0.01: 500, 0.003: 2000}
POINTS_PER_BIN = 24
CURVATURES = np.sinh(np.linspace(-4.5, 4.5, 91))
TAIL_CURVATURES = (-8, -2.5, 0.5, 3, 8)  # few, so that they do not locate the extreme
# Times spread / rows: the rounding errors add up to about half a standard deviation in the sum of
# the rows. It is irrational so that the grid misses the values of discrete data.
GRID_FACTOR = np.e
OUTLIER_RESOLUTION = 1.25  # the mean excess of outliers is rounded to a power of this


@dataclass(frozen=True)
class Tail:
    """The shape of an outermost bin. Its outer end is not stored."""

    scale: float  # of the Pareto tail beyond the data
    curvature: float
    outlier_count: int  # if positive, an exponential tail and a step replace the curve

    def compute_excess(self, levels: Array, mean_excess: float, row_count: int) -> Array:
        """Distances from the edge value at `_get_tail_levels`, with the mean `mean_excess`."""
        if not self.outlier_count:
            curve = _make_curves(self.curvature)
            curve = np.append(curve, curve[-1])
            return mean_excess * curve / _average(curve, levels)
        # A curve would spread a bad tick over its neighbours, and so into the value at risk.
        base = self.scale * np.log(levels[0] / np.maximum(levels, levels[-2]))
        base *= min(1, mean_excess / 2 / (_average(base, levels) or 1))
        step = (levels < self.outlier_count / row_count).astype(float)
        return base + (mean_excess - _average(base, levels)) * step / _average(step, levels)


@dataclass(frozen=True)
class SmoothMargin:
    """A monotone curve with the quantile function's mean in each bin.

    Within a bin it is exponential in the normal score. All values are rounded to a grid, since
    exact means with and without a flagged row would give that row by subtraction.
    """

    row_count: int  # effective; the Pareto tails start half a row from each end
    edges: Array  # probabilities between the bins
    edge_values: Array  # the quantile function's mean over MIN_ROWS rows around each edge
    bin_means: Array
    lower_tail: Tail
    upper_tail: Tail
    nonnegative: bool

    @classmethod
    def from_margin(cls, margin: Margin) -> SmoothMargin:
        row_count = _count_effective_rows(margin.levels)
        edges = _select_edges(row_count)
        spread = _compute_spread(margin)
        step = GRID_FACTOR * spread / row_count

        def quantize(values: Array) -> Array:
            return np.round(values / step) * step

        half_width = MIN_ROWS / 2 / row_count
        edge_values = quantize(
            np.array([_smooth_quantile(margin, p, half_width, spread) for p in edges])
        )
        bin_means = np.array(
            [_average_quantile(margin, *ends) for ends in pairwise([0, *edges, 1])]
        )
        levels, tails = _get_tail_levels(edges, row_count), []
        for side, sign in (0, -1), (-1, 1):
            edge_value = edge_values[side]
            mean_excess = sign * (bin_means[side] - edge_value)
            scale = float(quantize(np.array(margin.tail_scales))[side])
            # As probabilities from this end, and distances from the edge value.
            knots = (margin.levels if sign < 0 else 1 - margin.levels)[::-sign]
            excess = sign * (margin.quantiles[::-sign] - edge_value)
            is_outlier = excess > 2 * (abs(edge_value - bin_means[len(edges) // 2]) + spread / 2)
            if is_outlier[0] and mean_excess > 0:
                count = max(round(knots[is_outlier][-1] * row_count + 0.5), 1)
                tails.append(Tail(scale, 0.0, count))
                power = np.round(np.emath.logn(OUTLIER_RESOLUTION, mean_excess / step))
                bin_means[side] = edge_value + sign * step * OUTLIER_RESOLUTION**power
                continue
            candidates = [Tail(scale, curvature, 0) for curvature in TAIL_CURVATURES]
            curves = np.array(
                [c.compute_excess(levels, mean_excess, row_count) for c in candidates]
            )
            residuals = (curves - np.interp(levels, knots, excess)) / (abs(mean_excess) + step)
            tails.append(candidates[_average(residuals**2, levels).argmin()])
        is_nonnegative = bool(margin.quantiles[0] >= 0)
        return cls(
            row_count, edges, edge_values, quantize(bin_means), tails[0], tails[1], is_nonnegative
        )

    def to_margin(self) -> Margin:
        pieces = []
        bins = pairwise(self.edges), pairwise(self.edge_values), self.bin_means[1:-1]
        for (start, stop), (low, high), mean in zip(*bins, strict=True):
            levels = _space_levels(start, stop)
            fractions = _average(_make_curves(CURVATURES), levels)
            fraction = (mean - low) / (high - low) if high > low else 0.5
            curvature = np.interp(-fraction, -fractions, CURVATURES)
            pieces.append([levels[1:], low + (high - low) * _make_curves(curvature)[1:]])
        levels = _get_tail_levels(self.edges, self.row_count)
        low, high = self.edge_values[[0, -1]]
        below = self.lower_tail.compute_excess(
            levels, max(low - self.bin_means[0], 0), self.row_count
        )
        above = self.upper_tail.compute_excess(
            levels, max(self.bin_means[-1] - high, 0), self.row_count
        )
        # The last of a tail's levels is 0, where `Margin` has its Pareto tail.
        lower, upper = [levels[-2::-1], low - below[-2::-1]], [1 - levels[1:-1], high + above[1:-1]]
        levels, quantiles = np.hstack([lower, *pieces, upper])
        quantiles = np.maximum.accumulate(quantiles.clip(0 if self.nonnegative else None))
        return Margin(levels, quantiles, (self.lower_tail.scale, self.upper_tail.scale))


def _count_effective_rows(levels: Array) -> int:
    """The count of equally weighted rows of which MIN_ROWS weigh as much as either end's."""
    if len(levels) <= 2 * MIN_ROWS:
        return 2 * MIN_ROWS
    outer = slice(MIN_ROWS - 1, MIN_ROWS + 1)
    probability = max(levels[outer].mean(), 1 - levels[::-1][outer].mean())
    return max(round(MIN_ROWS / probability), 2 * MIN_ROWS)


def _select_edges(row_count: int) -> Array:
    least = MIN_ROWS / row_count
    lower = [max(p, least) for p, min_rows in EDGE_PROBABILITIES.items() if row_count >= min_rows]
    if lower[-1] >= 1.9 * least:  # not 2, so that 1,000 rows less the flagged ones have this edge
        lower.append(least)
    return np.unique([*lower, *(1 - p for p in lower)])


def _compute_spread(margin: Margin) -> float:
    """The narrowest of several central ranges that is positive despite ties."""
    probabilities = np.array([0.15, 0.05, 0.01, 0])
    low, high = np.interp([probabilities, 1 - probabilities], margin.levels, margin.quantiles)
    return float(next((width for width in high - low if width > 0), 1.0))


def _average_quantile(
    margin: Margin, start: float, stop: float, low: float = -np.inf, high: float = np.inf
) -> float:
    """The mean from `start` to `stop` of the clipped quantile function, without Pareto tails."""
    is_inside = (start < margin.levels) & (margin.levels < stop)
    levels = np.concatenate([[start], margin.levels[is_inside], [stop]])
    quantiles = np.interp(levels, margin.levels, margin.quantiles)
    return float(_average(quantiles.clip(low, high), levels))


def _smooth_quantile(margin: Margin, level: float, half_width: float, spread: float) -> float:
    """The mean quantile around `level`, winsorized so that a nearby jump does not dominate it."""
    levels = level + half_width * np.array([-1, 0, 1])
    quantiles = np.interp(levels, margin.levels, margin.quantiles)
    radius = spread / 2 + 3 * np.diff(quantiles).min()
    return _average_quantile(
        margin, levels[0], levels[2], quantiles[1] - radius, quantiles[1] + radius
    )


def _space_levels(start: float, stop: float) -> Array:
    return special.ndtr(np.linspace(special.ndtri(start), special.ndtri(stop), POINTS_PER_BIN))


def _get_tail_levels(edges: Array, row_count: int) -> Array:
    """Tail probabilities from the outermost edge down to half a row, and then 0."""
    return np.append(_space_levels(edges[0], 0.5 / row_count), 0)


def _average(values: Array, levels: Array) -> Array:
    return np.trapezoid(values, levels) / (levels[-1] - levels[0])


def _make_curves(curvatures: Array | float) -> Array:
    """For each curvature, POINTS_PER_BIN values that rise from 0 to 1."""
    positions = np.linspace(0, 1, POINTS_PER_BIN)
    curves = positions * special.exprel(np.multiply.outer(curvatures, positions))
    return curves / curves[..., -1:]
