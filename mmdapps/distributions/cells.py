"""The core's marginal objective on cells of the line.

The model's side is a difference of its cdf and the data's side a count, so the cost of a step does
not depend on the number of rows.
"""

from collections.abc import Callable, Sequence

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.differences import Differences
from mmdapps.core.embeddings import Embedding, Jacobian
from mmdapps.core.features import Features
from mmdapps.core.kernels import Kernel
from mmdapps.core.objectives import MarginalObjective, Point, Sample
from mmdapps.core.parameters import Space
from mmdapps.distributions.law import Law

Window = tuple[float, float]


class Masses:
    """From coordinates to a law's mass in each cell, given that it falls in the window."""

    def __init__(self, law: Law, edges: Array, window: Window) -> None:
        self.law, self.space, self.edges, self.window = law, Space(law.parameters), edges, window
        cuts = np.concatenate([window[:1], edges, window[1:]])
        self._finite, self._at_infinity = np.isfinite(cuts), (cuts > 0) * 1.0
        self._cuts = cuts[self._finite]

    def __call__(self, x: Array) -> Array:
        """All 0 for parameters that are not allowed together."""
        below = self._at_infinity.copy()
        below[self._finite] = self.law.cdf(self.space.values(x), self._cuts)
        masses = below[1:] - below[:-1]
        total = masses.sum()
        return np.maximum(masses / total, 0) if total > 0 else np.zeros(len(masses))

    def visible_steps(self, x: Array) -> Array:
        return Differences.visible(lambda at: np.sqrt(self(at)), self.space, x).steps


class CellFeatures(Features):
    """Those of the point that the kernel sees for each cell."""

    def __init__(self, kernel: Kernel, edges: Array, seen: Array) -> None:
        self.edges = edges
        self.table = np.linalg.cholesky(kernel(seen, seen) + 1e-11 * np.eye(len(seen)))

    def total(self, points: Array, weights: Array) -> Array:
        cells = self.edges.searchsorted(points[:, 0])
        return np.bincount(cells, weights, len(self.table)) @ self.table

    def project(self, points: Array, directions: Array) -> Array:
        return directions @ self.table[self.edges.searchsorted(points[:, 0])].T


class Grouped(Sample):
    """Rows by cell, each at one point. `sums` has the cells' weights and squared weights."""

    def __init__(self, features: Features, points: Array, edges: Array, sums: Array) -> None:
        super().__init__(features, points[:, None], sums[0])
        self.edges, self.spreads = edges, np.sqrt(sums[1] + 1e-100) / sums[0].sum()
        self.variance = float(self.spreads @ self.spreads)  # 1/n for equal weights

    def scores(self, directions: Array) -> Array:
        influence = self.influence(directions)
        return (influence - (influence @ self.weights)[:, None]) * self.spreads


class Regrouping:
    """A grouped sample under other weights for the rows x. It looks their cells up only once."""

    def __init__(self, x: Array) -> None:
        self.x, self.cells = x, np.empty(0, dtype=int)

    def __call__(self, sample: Grouped, weights: Array) -> Grouped:
        if not len(self.cells):
            self.cells = sample.edges.searchsorted(self.x)
        sums = [np.bincount(self.cells, w, len(sample.points)) for w in (weights, weights**2)]
        return Grouped(sample.features, sample.points[:, 0], sample.edges, np.array(sums))


class CellEmbedding(Embedding):
    """`table` has each cell's features. The law must keep some mass in the cells `reached`.

    Draws are differenced by `steps`, and the cdf by a `part` of them.
    """

    def __init__(
        self,
        masses: Masses,
        features: Features,
        table: Array,
        steps: Array,
        part: float,
        reached: Sequence[int] = (),
    ) -> None:
        self.model, self.features, self.space = masses.law, features, masses.space
        self.masses, self.table, self.reached = masses, table, reached
        self.differences = Differences(self.space, steps)
        self.close = Differences(self.space, part * steps)

    def mean(self, x: Array) -> Array:
        masses = self.masses(x)
        return masses @ self.table * all(masses[cell] for cell in self.reached)

    def at(self, x: Array) -> tuple[Array, Jacobian]:
        return self.mean(x), lambda free: self.close.central(self.mean, x, free)

    def bend(self, x: Array, free: Array, direction: Array) -> Array:
        return self.close.second(lambda at: self.mean(at) @ direction, x, free)

    def _total(self, points: Array) -> Array:
        low, high = self.masses.window
        points = points[(low < points[:, 0]) & (points[:, 0] <= high)]
        return self.features.total(points, np.ones(len(points)) / max(len(points), 1))


class CellObjective(MarginalObjective):
    sample: Grouped

    def _point(self, mean: Array, jacobian: Callable[[Array], Array]) -> Point:
        # With as many parameters as cells the value falls to 0, and is then no yardstick.
        value, slopes, _ = super()._point(mean, jacobian)
        value, least = max(value, 1e-300), 1e-3 * self.sample.variance
        return Point(value, slopes, min(value / least, 1))
