"""Each asset's own law, for turning uniforms into returns and back."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array

MOST_KNOTS = 600
TAIL_SHAPE = 0.2  # beyond the data a tail falls like x^−5, between normal and daily returns


@dataclass(frozen=True)
class Margin:
    """The empirical quantile function, linear between knots, with a Pareto tail past each end.

    Without the tails no scenario could be worse than the worst day seen.
    """

    levels: Array
    quantiles: Array
    tail_scales: tuple[float, float]

    @classmethod
    def of(cls, values: Array, weights: Array) -> Margin:
        used = (weights > 0) & ~np.isnan(values)
        order = np.lexsort((weights[used], values[used]))
        values, weights = values[used][order], weights[used][order]
        levels = (np.cumsum(weights) - weights / 2) / weights.sum()
        # The median excess over the outer 2%, which no single wild value can move.
        outer = min(max(len(values) // 50, 8), len(values) // 2)
        lower, upper = (
            values[outer] - values[outer // 2],
            values[-1 - outer // 2] - values[-1 - outer],
        )
        if len(values) > MOST_KNOTS:
            # Knots evenly spaced in normal scores keep every one of the extreme rows.
            low, high = special.ndtri(levels[[0, -1]])
            marks = special.ndtr(np.linspace(low, high, MOST_KNOTS))
            knots = np.unique([0, *np.searchsorted(levels[:-1], marks), len(values) - 1])
            levels, values = levels[knots], values[knots]
        return cls(levels, values, (float(lower / np.log(2)), float(upper / np.log(2))))

    @classmethod
    def uniform(cls) -> Margin:
        return cls(np.array([0.0, 1.0]), np.array([0.0, 1.0]), (0.0, 0.0))

    @property
    def is_uniform(self) -> bool:
        return bool(self.levels[0] == 0)

    def scaled(self, mean: float, scale: float) -> Margin:
        lower, upper = self.tail_scales
        return Margin(self.levels, mean + scale * self.quantiles, (scale * lower, scale * upper))

    @property
    def spread(self) -> float:
        """The interquartile range."""
        return float(np.ptp(self.quantile(np.array([0.25, 0.75]))))

    def quantile(self, u: Array) -> Array:
        if self.is_uniform:
            return u
        x = np.interp(u, self.levels, self.quantiles)
        for sign, scale, beyond, depth, edge in (
            (-1, self.tail_scales[0], u < self.levels[0], u, self.levels[0]),
            (1, self.tail_scales[1], u > self.levels[-1], 1 - u, 1 - self.levels[-1]),
        ):
            ratio = edge / np.maximum(depth[beyond], 1e-16)
            x[beyond] += sign * scale * (ratio**TAIL_SHAPE - 1) / TAIL_SHAPE
        return np.maximum(x, 0) if self.quantiles[0] >= 0 else x

    def cdf(self, x: float) -> tuple[float, float]:
        """P(X < x) and P(X ≤ x)."""
        if x < self.quantiles[0]:
            level = self.levels[0] * _tail(self.quantiles[0] - x, self.tail_scales[0])
        elif x > self.quantiles[-1]:
            level = 1 - (1 - self.levels[-1]) * _tail(x - self.quantiles[-1], self.tail_scales[1])
        elif len(tied := self.levels[self.quantiles == x]):
            return float(tied[0]), float(tied[-1])
        else:
            level = np.interp(x, self.quantiles, self.levels)
        return float(level), float(level)


def _tail(excess: float, scale: float) -> float:
    return (1 + TAIL_SHAPE * excess / scale) ** (-1 / TAIL_SHAPE) if scale > 0 else 0.0


@dataclass(frozen=True)
class History:
    """What scenarios need of the data: the flagged rows, and margins with and without them."""

    whole: list[Margin]
    unflagged: list[Margin]
    flagged_rows: Array
    flagged_shares: Array  # each one's part of the total weight
    calm: list[Margin] | None = None  # also without the values that their own GARCH has flagged

    @classmethod
    def of(
        cls, values: Array, weights: Array, flagged: Array, ranked: bool, wild: Array | None = None
    ) -> History:
        """`flagged` marks rows, and `wild` single values, with a row for each asset."""

        def margins(weights: Array) -> list[Margin]:
            return [
                Margin.of(column, weights) if ranked else Margin.uniform() for column in values.T
            ]

        whole = margins(weights)
        medians = [margin.quantile(np.array([0.5]))[0] for margin in whole]
        rows = np.where(np.isnan(values[flagged]), medians, values[flagged])
        unflagged = margins(weights * ~flagged) if flagged.any() else whole
        calm = None
        if wild is not None and wild.any():
            calm = list(map(Margin.of, values.T, weights * ~(flagged | wild)))
        return cls(whole, unflagged, rows, weights[flagged] / weights.sum(), calm)

    def margins(self, exclude_outliers: bool) -> list[Margin]:
        return (self.calm or self.unflagged) if exclude_outliers else self.whole

    def scaled(self, means: Array, scales: Array) -> History:
        """A history of standardised shocks, as returns."""
        whole, unflagged, calm = (
            list(map(Margin.scaled, margins, means, scales))
            for margins in (self.whole, self.unflagged, self.margins(True))
        )
        return History(
            whole, unflagged, means + scales * self.flagged_rows, self.flagged_shares, calm
        )
