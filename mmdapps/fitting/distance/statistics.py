"""What each distance compares: one vector of numbers for the data, and the same for the model.

They stand where the kernel's features do in the core's marginal objective. Unlike those they need
not be linear in the weights, so `project` is their derivative at the data.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array, effective_rows
from mmdapps.core.features import Features
from mmdapps.core.model import Model
from mmdapps.core.scale import representatives, robust_scale
from mmdapps.distances import cells
from mmdapps.distances.cells import Line
from mmdapps.distances.samples import feature_values

MOST_KNOTS = 4096
FARTHEST = 1e4  # ranges of the data, over which the model's tails are integrated
RARE, MOST_RARE = 5, 4  # the rows of a rare count, and how many such may have bins of their own


class Statistic(Features):
    """Entry j is a number such as F(xⱼ), times `roots[j]`, the root of its weight in the norm."""

    roots: Array
    unit = 1.0  # that turns a weighted sum over the entries into the distance's own units

    def exact(self, model: Model, values: Array) -> Array:
        """The vector of a model with a distribution function."""
        raise NotImplementedError

    def noise(self, observed: Array, rows: float) -> Array:
        """About the sampling error of the entries, if they are probabilities."""
        level = np.clip(observed / self.roots, 0, 1)
        return self.roots * np.sqrt((level * (1 - level) + 1 / rows) / rows)

    def reweighing(self, points: Array, terms: Array) -> Array | float:
        """What more weight on each row adds to Σⱼ terms[:, j], by changing the `roots`."""
        return 0.0


def _from_above(terms: Array) -> Array:
    """For each j, the sum of the terms from j on; then 0."""
    sums = np.zeros((len(terms), terms.shape[1] + 1))
    sums[:, :-1] = np.cumsum(terms[:, ::-1], axis=1)[:, ::-1]
    return sums


class Levels(Statistic):
    """The distribution function at the data's values, and just below them."""

    def __init__(self, line: Line, atoms: bool, middle: bool) -> None:
        """With `middle`, the mean of the two sides, weighted by the data's own law."""
        ranks = np.arange(len(line.values))
        if len(ranks) > MOST_KNOTS:
            ranks = line.spanning(MOST_KNOTS)
        self.knots, self.atoms, self.middle = line.values[ranks], atoms, middle
        self.sides = np.column_stack([line.just_below(self.knots), self.knots]).ravel()
        self.borders = (self.knots[1:] + self.knots[:-1]) / 2
        shares = np.bincount(np.searchsorted(self.borders, line.values), line.shares)
        self.roots = np.sqrt(shares if middle else np.full(len(self.sides), 1 / len(self.sides)))

    def _entries(self, sides: Array) -> Array:
        return self.roots * ((sides[::2] + sides[1::2]) / 2 if self.middle else sides)

    def total(self, points: Array, weights: Array) -> Array:
        return self._entries(Line.of(points[:, 0], weights).cdf(self.sides) * weights.sum())

    def exact(self, model: Model, values: Array) -> Array:
        if self.atoms:
            return self._entries(model.cdf(values, self.sides))
        return self._entries(np.repeat(model.cdf(values, self.knots), 2))

    def project(self, points: Array, directions: Array) -> Array:
        terms = directions * self.roots
        terms = np.repeat(terms / 2, 2, axis=1) if self.middle else terms
        return _from_above(terms)[:, np.searchsorted(self.sides, points[:, 0])]

    def reweighing(self, points: Array, terms: Array) -> Array:
        return (terms / self.roots**2)[:, np.searchsorted(self.borders, points[:, 0])]


def column_scales(points: Array) -> Array:
    """Each column's robust scale over their geometric mean, so that units do not matter."""
    scales = robust_scale(representatives(points, 4096))
    scales = np.where(scales > 0, scales, np.ptp(points, axis=0))
    return scales / np.exp(np.log(scales).mean())


class Areas(Statistic):
    """The mean of the distribution function over cells that cover the line, on each slice."""

    def __init__(self, points: Array, weights: Array, rng: np.random.Generator) -> None:
        columns = points.shape[1]
        self.slices = cells.slices(columns, min(12 * columns, max(96, 2 * columns)), rng)
        self.slices = self.slices / column_scales(points)
        lines = [Line.of(points @ direction, weights) for direction in self.slices]
        self.edges = [self._edges(line, 1024 if columns == 1 else 48) for line in lines]
        self.unit = float(np.mean([line.centre_and_scale()[1] for line in lines]))
        widths = np.concatenate([np.diff(edges) for edges in self.edges])
        self.roots = np.sqrt(widths / (self.unit * len(lines)))

    @staticmethod
    def _edges(line: Line, count: int) -> Array:
        centre, scale = line.centre_and_scale()
        reach = math.asinh(FARTHEST * np.ptp(line.values) / scale + 1)
        if whole := np.array_equal(line.values, line.values.round()):
            count = min(count, 128 + 4 * len(line.values))
        # Closest around the centre, and in the end a fixed ratio apart.
        even = np.linspace(-1, 1, count // 2 + 24)
        grid = centre + scale * np.sinh(reach * even * np.abs(even) ** 0.5)
        if whole:
            grid = np.append(grid, grid.round())  # the steps of a law of counts
        few = len(line.values) <= count
        return np.unique(np.append(grid, line.values[... if few else line.spanning(count)]))

    def total(self, points: Array, weights: Array) -> Array:
        equal, means = weights.min() == weights.max(), []
        for x, edges in zip(self.slices @ points.T, self.edges, strict=True):
            count = len(edges)
            place = np.interp(np.sort(x) if equal else x, edges, np.arange(count))
            cell = place.astype(np.intp)
            late = np.bincount(cell, weights * (place - cell), count)
            means.append((np.cumsum(np.bincount(cell, weights, count)) - late)[:-1])
        return self.roots * np.concatenate(means)

    def exact(self, model: Model, values: Array) -> Array:
        middles = (self.edges[0][1:] + self.edges[0][:-1]) / 2
        if not model.discrete:
            return self.roots * model.cdf(values, middles)
        # A step may lie at the middle of a cell, and many cells share one.
        steps, places = np.unique(np.floor([middles - 1e-3, middles]), return_inverse=True)
        return self.roots * model.cdf(values, steps)[places].mean(axis=0)

    def project(self, points: Array, directions: Array) -> Array:
        ends = np.cumsum([len(edges) - 1 for edges in self.edges])[:-1]
        parts = np.split(directions * self.roots, ends, axis=1)
        total = np.zeros((len(directions), len(points)))
        for direction, edges, part in zip(self.slices, self.edges, parts, strict=True):
            x = points @ direction
            for row, heights in zip(total, _from_above(part), strict=True):
                row += np.interp(x, edges, heights)
        return total


class Bins(Statistic):
    """The mass of each bin or, with `rooted`, its square root. `draws` is 0 for an exact model."""

    unit = 0.5

    def __init__(
        self, points: Array, weights: Array, atoms: bool, rooted: bool, least: int, draws: int
    ) -> None:
        count = cells.bin_count(rows := effective_rows(weights), points.shape[1])
        count = max(count, math.ceil(least ** (1 / points.shape[1])))
        alone, self.rooted = points.shape[1] == 1, rooted
        lines = [Line.of(x, weights) for x in points.T]
        # The root of a rare value's share is too small on average, which would shorten the tails.
        pooled = rooted and any(np.sum(line.shares * rows < RARE) > MOST_RARE for line in lines)
        self.edges = [cells.bin_edges(line, count, atoms and not pooled, alone) for line in lines]
        # Draws that cross an edge would make the objective rough, and a root would magnify them.
        self.soft = draws and not atoms and min(map(len, self.edges)) > 1
        self.cushion = max(4 / draws, 0.5 / len(points)) if draws else 0.0
        self.roots = np.ones(math.prod(len(edges) + 1 for edges in self.edges))
        self.observed = self._masses(points, weights)

    def _parts(self, points: Array) -> list[tuple[Array, Any]]:
        """Each point's bins and its shares in them. If `soft`, the nearest edges share it."""
        if not self.soft:
            return [(cells.bin_of(points, self.edges), 1.0)]
        parts: list[tuple[Any, Any]] = [(0, 1.0)]
        for column, edges in zip(points.T, self.edges, strict=True):
            place = np.interp(column, edges, np.arange(len(edges)))
            below = place.astype(np.intp)
            sides = (below, 1 - place + below), (below + 1, place - below)
            parts = [(i * (len(edges) + 1) + j, a * b) for i, a in parts for j, b in sides]
        return parts

    def _masses(self, points: Array, weights: Array) -> Any:
        return sum(
            np.bincount(i, weights * part, len(self.roots)) for i, part in self._parts(points)
        )

    def _entries(self, masses: Array) -> Array:
        return np.sqrt(np.maximum(masses, 0) + self.cushion) if self.rooted else masses

    def total(self, points: Array, weights: Array) -> Array:
        return self._entries(self._masses(points, weights))

    def exact(self, model: Model, values: Array) -> Array:
        return self._entries(np.diff(model.cdf(values, self.edges[0]), prepend=0, append=1))

    def project(self, points: Array, directions: Array) -> Any:
        if self.rooted:
            directions = directions / (2 * self._entries(np.where(self.observed, self.observed, 1)))
        return sum(directions[:, i] * part for i, part in self._parts(points))


class Means(Statistic):
    """The means of a user's features, each in its own standard deviations among the data."""

    def __init__(self, features: Callable[[Array], Any], points: Array, weights: Array) -> None:
        self.features = features
        observed = feature_values(features, points, finite=True)
        self.centre = weights @ observed
        scale = np.sqrt(weights @ (observed - self.centre) ** 2)
        constant = np.ptp(observed, axis=0) == 0
        self.scale = np.where(constant, np.abs(self.centre) + (self.centre == 0), scale)
        self.roots = np.ones(len(scale) + 1)

    def standardised(self, points: Array) -> Array:
        return (feature_values(self.features, points) - self.centre) / self.scale

    def total(self, points: Array, weights: Array) -> Array:
        values = self.standardised(points)
        weights = weights * np.isfinite(values).all(axis=1)
        # The last entry counts draws without features against the parameters.
        return np.append(weights @ np.nan_to_num(values, posinf=0, neginf=0), 10 * weights.sum())

    def exact(self, model: Model, values: Array) -> Array:
        scores = np.linspace(-7.5, 7.5, 4096)
        if model.discrete:
            # Its quantiles are costly, so a few lay out cells: single counts, unless they are many.
            rough = np.linspace(-7.5, 7.5, 16)
            tops = np.interp(scores, rough, model.quantile(values, special.ndtr(rough)))
            tops = np.unique(np.append(tops.round(), tops[0] - 1))
            return self.total(
                (tops[1:, None] + tops[:-1, None] + 1) / 2, np.diff(model.cdf(values, tops))
            )
        weights = np.exp(-(scores**2) / 2)
        nodes = model.quantile(values, special.ndtr(scores))
        return self.total(nodes[:, None], weights / weights.sum())

    def project(self, points: Array, directions: Array) -> Array:
        return directions[:, :-1] @ self.standardised(points).T
