"""Distribution functions and quantiles from a density alone.

Where scipy has no formula it integrates and solves point by point, in seconds or without end.
"""

from collections.abc import Callable

import numpy as np
from scipy import interpolate, special

from mmdapps.core.arrays import Array
from mmdapps.distributions.law import INF, invert

Density = Callable[[Array], Array]
SCOUTS, KNOTS = np.sinh(np.linspace(-12, 12, 401)), np.linspace(-3.6, 3.6, 501)
MOST_TERMS = 2**18


class Integral:
    """Of a density, as a spline in a coordinate that reaches from the centre far into each tail."""

    def __init__(self, density: Density, low: float, high: float) -> None:
        self.density, self.low, self.high = density, low, high
        self.centre, self.spread = 0.0, 1.0
        for _ in range(2):
            scouts = self.centre + self.spread * SCOUTS
            mass = self._heights(scouts) * np.gradient(scouts)
            first, self.centre, third = np.interp(
                np.array([0.25, 0.5, 0.75]) * mass.sum(), mass.cumsum() - mass / 2, scouts
            )
            self.spread = third - first
        slopes = self.spread * np.cosh(np.sinh(KNOTS)) * np.cosh(KNOTS)
        heights = self._heights(self._line(KNOTS)) * slopes
        self.spline = interpolate.CubicSpline(KNOTS, np.nan_to_num(heights)).antiderivative()
        self.total = self.spline(KNOTS[-1])

    def _line(self, knots: Array) -> Array:
        return self.centre + self.spread * np.sinh(np.sinh(knots))

    def _place(self, y: Array) -> tuple[Array, Array]:
        """From the whole line to the support, and the slope of that map."""
        low, high = self.low, self.high
        if low == -INF and high == INF:
            return y, np.ones_like(y)
        if high - low < INF:
            share = special.expit(y)
            return low + (high - low) * share, (high - low) * share * special.expit(-y)
        slope = np.exp(np.clip(y if high == INF else -y, -800, 300))
        return (low + slope if high == INF else high - slope), slope

    def _heights(self, y: Array) -> Array:
        x, slope = self._place(y)
        return np.nan_to_num(self.density(x) * slope, posinf=0)

    def cdf(self, x: Array) -> Array:
        y = x = np.clip(x, self.low, self.high)
        if self.low > -INF or self.high < INF:
            above = np.log(x - self.low) if self.low > -INF else 0
            y = np.subtract(above, np.log(self.high - x) if self.high < INF else 0)
        knots = np.arcsinh(np.arcsinh((y - self.centre) / self.spread)).clip(KNOTS[0], KNOTS[-1])
        return (self.spline(knots) / self.total).clip(0, 1)

    def quantile(self, levels: Array) -> Array:
        found = self._place(self._line(invert(self.spline, levels * self.total, KNOTS)))[0]
        found = np.where(levels <= 0, self.low, np.where(levels >= 1, self.high, found))
        return found if self.total > 0 else found * np.nan


class Sum:
    """Of a mass function, from `low` up. What lies beyond MOST_TERMS counts as infinitely far."""

    def __init__(self, mass: Density, low: float, high: float) -> None:
        self.low, self.sums = low, np.zeros(1)
        while self.sums[-1] < 1 - 1e-11 and len(self.sums) <= min(high - low + 1, MOST_TERMS):
            more = mass(low + np.arange(len(self.sums) - 1, 4 * len(self.sums) + 64))
            self.sums = np.append(self.sums, self.sums[-1] + more.cumsum())
        self.high = high

    def cdf(self, x: Array) -> Array:
        terms = np.clip(np.nan_to_num(x + 1 - self.low), 0, len(self.sums) - 1).astype(int)
        return np.where(x > 2.0**61, 1, self.sums[terms]) + 0 * self.low

    def quantile(self, levels: Array) -> Array:
        terms = self.sums.searchsorted(levels).clip(1)
        return np.where(terms < len(self.sums), self.low + terms - 1, self.high)


def least_reaching(cdf: Callable[[Array], Array], levels: Array) -> Array:
    """The least whole numbers at which a cdf reaches the levels, by bisection."""
    marks = 4.0 ** np.arange(27)
    marks = np.concatenate([-marks[::-1], marks])
    upper = np.fmax.accumulate(cdf(marks)).searchsorted(levels).clip(1, len(marks) - 1)
    low, high = marks[upper - 1], marks[upper]
    while np.any(high - low > 1):
        middle = np.ceil((low + high) / 2)
        enough = cdf(middle) >= levels
        low, high = (
            np.where(enough | (high - low <= 1), low, middle),
            np.where(enough, middle, high),
        )
    return high
