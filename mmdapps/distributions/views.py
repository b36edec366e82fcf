"""What the kernel sees of a value: its normal score, its Fisher score, or the value itself."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.differences import Differences
from mmdapps.core.efficiency import Rule, efficiencies, most_resistant
from mmdapps.core.features import NystromFeatures
from mmdapps.core.kernels import Kernel
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Settings
from mmdapps.core.scale import median_distance
from mmdapps.distributions.cells import (
    CellEmbedding,
    CellFeatures,
    CellObjective,
    Grouped,
    Masses,
    Window,
)
from mmdapps.distributions.law import INF, Law, normal_levels
from mmdapps.distributions.ordered import Ordered
from mmdapps.distributions.supports import OUTWARD, Ends

PILOT_BANDWIDTH, PILOT_SCORES = 1.25, 0.25 * (np.arange(-24, 24) + 0.5)
FADE = 4.0  # interquartile ranges
CELL = 0.15  # in normal scores
EFFICIENCY, BANDWIDTHS = 0.97, (4.0, 5.5, 7.5, 10.0, 14.0, 20.0, 30.0, 50.0)
EMPTY = 1e-13  # a mass that rounding errors drown
SMOOTH_PART = 0.02  # of a visible step
GROUPS, NODES = 2**14, normal_levels(5.5, 0.02)
OUTER = np.array([0, -1])


@dataclass(frozen=True)
class View(ABC):
    """The law near the coordinates x, against the rows in a window of the line."""

    law: Law
    space: Space
    x: Array
    data: Ordered
    ends: Ends
    window: Window

    @abstractmethod
    def bandwidth(self, settings: Settings) -> float: ...

    @abstractmethod
    def objective(self, kernel: Kernel, settings: Settings) -> CellObjective: ...

    def _quantiles(self, levels: Array) -> Array:
        return self.law.quantile(self.space.values(self.x), levels)

    def _cells(self, edges: Array, snap: bool = True) -> Masses:
        if self.law.discrete:
            edges = np.floor(edges) + 0.5
        elif snap:
            edges = self.data.snapped(edges)
        low, high = max(self.window[0], self.ends.known[0]), min(self.window[1], self.ends.known[1])
        return Masses(self.law, np.unique(edges[(low < edges) & (edges < high)]), self.window)

    def _counted(self, features: CellFeatures) -> Grouped:
        edges = features.edges
        return Grouped(features, np.append(edges, INF), edges, self.data.cells(edges))


class PilotView(View):
    """A narrow kernel on normal scores, or on something like them that goes past a moving end."""

    def bandwidth(self, settings: Settings) -> float:
        return PILOT_BANDWIDTH

    def objective(self, kernel: Kernel, settings: Settings) -> CellObjective:
        low, centre, high = self._quantiles(np.array([0.25, 0.5, 0.75]))
        spread = max(high - low, self.law.discrete)
        if self.ends.moving.any():
            cells = self._cells(centre + spread * np.sinh(PILOT_SCORES / 1.5))
            scores = _middles(2 * np.arcsinh((cells.edges - centre) / spread), 1)
        else:
            cells = self._cells(self._quantiles(special.ndtr(PILOT_SCORES)))
            masses = cells(self.x)
            scores = special.ndtri((masses.cumsum() - masses / 2).clip(1e-12, 1 - 1e-12))
        features = CellFeatures(kernel, cells.edges, scores[:, None])
        # Normal scores draw a heavy tail in, and far outliers with it. So far cells fade.
        distances = np.maximum(
            np.append(centre - cells.edges, 0), np.append(0, cells.edges - centre)
        )
        features.table /= 1 + (distances[:, None] / (FADE * spread)) ** 2
        steps = cells.visible_steps(self.x)
        embedding = CellEmbedding(cells, features, features.table, steps, SMOOTH_PART)
        return CellObjective(embedding, self._counted(features), free_share=True)


class ScoreView(View):
    """Whitened Fisher scores. The wider the kernel, the closer it comes to the likelihood."""

    @cached_property
    def cells(self) -> Masses:
        x = self.data.values
        levels = normal_levels(0.5 - special.ndtri(0.2 / len(x)), CELL)
        edges = self.law.cell_edges(self.space.values(self.x), levels)
        # A sharp end's cell holds the outermost rows. One alone locates it to within a spacing.
        lowest, highest = np.where(self.ends.separate, 1, math.isqrt(len(x)))
        if self.ends.sharp[0]:
            edges = np.maximum(np.append(edges, -INF), x[lowest - 1])
        if self.ends.sharp[1]:
            edges = np.minimum(np.append(edges, INF), math.nextafter(x[-highest], -INF))
        return self._cells(edges)

    @cached_property
    def _steps(self) -> Array:
        within_one_row = min(1e3 / len(self.data), 1) if self.ends.separate.any() else 1
        return within_one_row * self.cells.visible_steps(self.x)

    @cached_property
    def rule(self) -> Rule:
        """The cells as the kernel sees them, their masses, and their identified scores."""
        masses, whole = self.cells(self.x), self.cells.space
        steps = np.maximum(
            np.where(whole.integer, 0.9 / whole.slopes(self.x), 0), SMOOTH_PART * self._steps
        )
        slopes = Differences(whole, steps).central(self.cells, self.x, self.space.free)
        scores = slopes.reshape(-1, len(masses)) / np.where(masses > EMPTY, masses, INF)
        scores /= np.sqrt(scores**2 @ masses + 1e-300)[:, None]
        sizes, axes = np.linalg.eigh(scores * masses @ scores.T)
        seen = scores.T @ (axes[:, sizes > 1e-10] / np.sqrt(sizes[sizes > 1e-10]))
        # The last coordinate sets apart the cells in which the law has no mass.
        points = np.column_stack([seen, 1e4 * (masses <= EMPTY)])
        return Rule(points, masses, scores if seen.shape == scores.T.shape else seen.T)

    def bandwidth(self, settings: Settings) -> float:
        kernel, rules, count = settings.kernel, [self.rule], len(self.rule.scores)
        if count and settings.efficiency:
            return most_resistant(settings.efficiency, kernel, rules, count)
        for width in BANDWIDTHS:
            if (
                not count
                or efficiencies(kernel.with_default_bandwidth(width), rules).min() > EFFICIENCY
            ):
                break
        return width

    def objective(self, kernel: Kernel, settings: Settings) -> CellObjective:
        features, outer = (
            CellFeatures(kernel, self.cells.edges, self.rule.points),
            self.rule.masses[OUTER],
        )
        # A bounded kernel would let the noise of all the other rows drown an end's one row.
        own = np.zeros((len(features.table), 2))
        own[OUTER, [0, 1]] = self.ends.separate / np.sqrt(outer + 1 / len(self.data))
        features.table = np.hstack([features.table, own])
        # The objective would be flat for an end that falls short of its cell.
        reached = OUTER[self.ends.sharp & (outer > EMPTY)].tolist()
        embedding = CellEmbedding(
            self.cells, features, features.table, self._steps, SMOOTH_PART, reached
        )
        # So wide a kernel would pay 6% of its efficiency for a free share, and resist no more.
        return CellObjective(embedding, self._counted(features), free_share=False)

    def serves(self, x: Array) -> bool:
        """Whether the law at x is so near that its scores would be much the same."""
        distance = np.linalg.norm(np.sqrt(self.cells(x)) - np.sqrt(self.rule.masses))
        return bool(distance < 0.02 + 1.5 / math.sqrt(len(self.data)))


class ValueView(View):
    """The values in their own units, as in the published estimator."""

    def bandwidth(self, settings: Settings) -> float:
        spread = self.data.quantiles((np.arange(256) + 0.5) / 256)
        return median_distance((spread if np.ptp(spread) else self.data.values[OUTER])[:, None])

    def objective(self, kernel: Kernel, settings: Settings) -> CellObjective:
        x, nodes = self.data.values, self._quantiles(NODES)
        groups = np.unique(x[:: -(-len(x) // GROUPS)])
        groups = groups[groups < x[-1]]
        ranks = np.concatenate([[0], self.data.rank(groups), [len(x)]])
        points, nodes = x[(ranks[:-1] + ranks[1:]) // 2], nodes[np.isfinite(nodes)]
        centre = nodes[len(nodes) // 2]
        stretched = 2 * nodes[::2] - centre  # so that the law can move and still be seen
        candidates = np.concatenate([points[:: -(-len(points) // 512)], nodes[::2], stretched])
        features = NystromFeatures(
            kernel, candidates[:, None], np.random.default_rng(settings.seed)
        )

        # Cells must be narrow beside the kernel wherever it has features, far out in a tail too.
        distances = self.bandwidth(settings) * 2.0 ** np.arange(-40, 20)
        heights = kernel(np.array([centre]), centre + distances)[0]
        width = distances[np.argmax(heights < heights[0] / 2) or 40] / 10
        lattice = np.round((features.landmarks - centre) / width) + np.arange(-24, 25)
        cells = self._cells(np.append(centre + width * np.unique(lattice), nodes), snap=False)
        middles = _middles(cells.edges, self.law.discrete)
        table = features.project(middles[:, None], np.eye(len(features.landmarks))).T
        steps = Differences.visible(lambda at: cells(at) @ table, cells.space, self.x).steps
        # Long steps pass over the cells, whose midpoints a pole of the density would show.
        embedding = CellEmbedding(cells, features, table, steps, part=0.5)
        sample = Grouped(features, points, groups, self.data.cells(groups))
        return CellObjective(embedding, sample, free_share=settings.robust)


def _middles(edges: Array, outer_width: float) -> Array:
    first, last = edges[OUTER] + OUTWARD * outer_width
    return np.convolve(np.concatenate([[first], edges, [last]]), [0.5, 0.5], "valid")
