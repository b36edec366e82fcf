"""What the kernel sees of a series that can only be simulated."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.features import Features

KNOTS = np.linspace(-2, 2, 11)  # normal scores
AVERAGES = (4, 8, 16, 32)  # each runs from the lag after the one before


def lagged(series: Array, lag: int, axis: int = -1) -> Array:
    shifted = np.roll(series, lag, axis)
    shifted.swapaxes(0, axis)[:lag] = np.nan
    return shifted


def recent(paths: Array, lags: int) -> Array:
    """The values of each step and of those before it, oldest first; NaN if one is missing."""
    points = np.concatenate([lagged(paths, lag, axis=1) for lag in range(lags, -1, -1)], axis=2)
    points[np.isnan(points.sum(axis=2))] = np.nan
    return points


@dataclass(frozen=True)
class Products(Features):
    """Bounded functions of each step's rank, times those of the steps and averages before it.

    As a view it gives the factors, and as features their products. The functions of higher degree
    meet the latest step only.
    """

    tables: list[tuple[Array, Array]]  # each column's quantiles and their normal scores
    lags: int
    centre: Array | float = 0.0
    scale: Array | float = 1.0

    @classmethod
    def of(cls, series: Array, lags: int) -> Products:
        seen = series[finite_rows(series)]
        products = cls([_table(column) for column in seen.T], lags)
        shapes = products.shapes(seen[None])
        centre, scale = (summary(shapes, axis=2, keepdims=True) for summary in (np.mean, np.std))
        return replace(products, centre=centre, scale=scale + 0.05)

    @property
    def _sizes(self) -> tuple[int, int]:
        """How many functions of a step there are, and how many of low degree."""
        width = len(self.tables)
        return width * max(5 - width, 2), width * (2 if width < 3 else 1)

    def shapes(self, paths: Array) -> Array:
        """Legendre polynomials of the squashed normal scores: (degree × column, path, step)."""
        scores = paths.transpose(2, 0, 1).copy()
        for x, (knots, levels) in zip(scores, self.tables, strict=True):
            beyond = (x - x.clip(knots[0], knots[-1])) * np.ptp(levels) / np.ptp(knots)
            x[:] = np.interp(x, knots, levels) + np.arcsinh(beyond)
        shapes = legendre.legvander(scores / np.sqrt(2 + scores**2), self._sizes[0] // len(scores))
        shapes = np.moveaxis(shapes, -1, 0)[1:].reshape(-1, *paths.shape[:2])
        return (shapes - self.centre) / self.scale

    def __call__(self, paths: Array) -> Array:
        now, width = self.shapes(paths), paths.shape[2]
        low = now[: self._sizes[1]]
        far = [lagged(low, lag) for lag in range(2, self.lags + 1)]
        if far:
            far += [far[0] * lagged(np.roll(low, turn, axis=0), 1) for turn in (0, width)]
        running = np.where(np.isnan(low), 0, low).cumsum(axis=2).reshape(len(low), -1)
        # An average reaches back to the latest gap, or to the first step, and no further.
        places = np.arange(running.shape[1]).reshape(low.shape[1:])
        stops = np.maximum.accumulate(np.where(np.isnan(low[0]), places, places[:, :1]), axis=1)
        ends = [self.lags, *[end for end in AVERAGES if end > self.lags]]
        sums = [running.take(np.maximum(places - end - 1, stops), axis=1) for end in ends]
        far += [(a - b) / (j - i) for (i, a), (j, b) in pairwise(zip(ends, sums, strict=True))]
        factors = np.concatenate([now, 1 + 0 * now[:1], lagged(now, 1), *far, *[low] * (width > 1)])
        factors[0] += 0 * factors.sum(axis=0)  # NaN, if the window has a gap
        return factors.transpose(1, 2, 0)

    def _pairs(self, points: Array) -> list[tuple[Array, Array]]:
        count, low = self._sizes
        now, near, far = np.split(points.T, [count, 2 * count + 1])
        return [(now, near), (now[:low], far)]

    def each(self, points: Array) -> Array:
        """The (feature, point) matrix."""
        return np.vstack(
            [(a[:, None] * b).reshape(-1, len(points)) for a, b in self._pairs(points)]
        )

    def total(self, points: Array, weights: Array) -> Array:
        return np.concatenate([(a * weights @ b.T).ravel() for a, b in self._pairs(points)])

    def project(self, points: Array, directions: Array) -> Array:
        pairs = self._pairs(points)
        parts = np.split(directions, [len(pairs[0][0]) * len(pairs[0][1])], axis=1)
        terms = [
            np.einsum("kan,an->kn", part.reshape(-1, len(a), len(b)) @ b, a)
            for part, (a, b) in zip(parts, pairs, strict=True)
        ]
        return terms[0] + terms[1]

    def sums(self, directions: Array, paths: Array) -> Array:
        """A view that gives only these sums of the products."""
        factors = self(paths)
        sums = self.project(factors.reshape(-1, factors.shape[2]), directions)
        return sums.T.reshape(*paths.shape[:2], -1)


def _table(column: Array) -> tuple[Array, Array]:
    knots, ties = np.unique(np.quantile(column, special.ndtr(KNOTS)), return_inverse=True)
    if len(knots) == 1:  # next to all values are tied
        gaps = np.abs(column - knots)
        return knots + np.array([0, np.median(gaps[gaps > 0]) if gaps.any() else 1]), KNOTS[[5, -1]]
    return knots, np.bincount(ties, KNOTS) / np.bincount(ties)
