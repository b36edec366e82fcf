"""The marginal objective of Gaussian components under Gaussian kernels, in closed form."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.differences import Differences
from mmdapps.core.features import NystromFeatures
from mmdapps.core.kernels import Gaussian, Sum
from mmdapps.core.objectives import Objective, Point, Sensitivity, best_share, interior
from mmdapps.core.pairs import self_sum
from mmdapps.core.scale import spread_rows
from mmdapps.core.whitened import Whitened
from mmdapps.distributions.gaussians.charts import Chart
from mmdapps.distributions.gaussians.components import Components, tiles, whitening
from mmdapps.distributions.gaussians.integrals import Blur

HESSIAN_ROWS = 2**13
MOST_PAIRED = 2**11  # rows whose D² is an exact sum over pairs
# With more moments, the kernel is so wide beside one column that a wrong model bends little.
MOST_BENT = 120

Blurs = list[tuple[float, Blur]]  # the kernel's parts, with their weights


class Terms(NamedTuple):
    """⟨∂μ, μ⟩ and ⟨∂μ, μₙ⟩ along all the moments, then ‖μ‖² and each part's ⟨μ, μₙ⟩."""

    own: Array
    observed: Array
    square: float
    crosses: Array

    @property
    def overlap(self) -> float:
        return float(self.crosses.sum() / max(self.square, 1e-300))

    def misfit(self, share: float) -> float:
        """D², less ‖μₙ‖²."""
        return share * (share * self.square - 2 * float(self.crosses.sum()))


@dataclass(frozen=True)
class GaussianObjective(Objective):
    """‖w·μ(x) − μₙ‖², with `constant` for ‖μₙ‖². The kernel is a weighted sum of its parts.

    Scores are summed over each row of `groups`, which lists rows of the data and −1 for none.
    """

    chart: Chart
    parts: list[tuple[float, Array]]  # their weights and covariances
    points: Array
    weights: Array  # their sum is 1
    free_share: bool
    groups: Array
    constant: float | None = None  # without one, the value is the mean D² to a single row
    _latest: dict[bytes, Terms] = field(default_factory=dict, init=False)

    def reweighted(self, weights: Array) -> Self:
        return replace(self, weights=weights / weights.sum())

    def _blurs(self, covariances: Array) -> Blurs:
        entries = self.chart.law.entries
        return [(size, Blur(part, covariances, entries)) for size, part in self.parts]

    def _pairs(self, components: Components) -> tuple[Blurs, Array]:
        """Component a sees b as one row at b's mean, under the sum of their covariances."""
        _, means, covariances = components
        offsets = (means - means[:, None])[..., None]
        return self._blurs(covariances + covariances[:, None]), offsets

    def terms(self, x: Array) -> Terms:
        """The latest are kept, since the errors and the outcome need those at the minimum."""
        terms = self._latest.get(x.tobytes()) or self._terms(x)
        self._latest.clear()
        return self._latest.setdefault(x.tobytes(), terms)

    def _terms(self, x: Array) -> Terms:
        weights, means, covariances = components = self.chart.components(x)
        (pairs, gaps), blurs = self._pairs(components), self._blurs(covariances)
        own = np.sum([blur.sums(gaps, size * weights[:, None]) for size, blur in pairs], (0, 2))
        seen = np.zeros((len(blurs), *own.shape))
        for rows in tiles(len(self.points), means.size):
            offsets = self.points[rows].T - means[..., None]
            seen += [size * blur.sums(offsets, self.weights[rows]) for size, blur in blurs]
        return Terms(own.ravel(), seen.sum(0).ravel(), weights @ own[:, 0], seen[..., 0] @ weights)

    def _second_pairs(self, x: Array, terms: Terms, share: float) -> Array:
        """Second derivatives of ⟨μₐ, μ_b⟩ in the moments of component a."""
        pairs, gaps = self._pairs(self.chart.components(x))
        sizes, blurs = zip(*pairs, strict=True)
        # A point is narrower than any data. Counting a part by what it sees of them is mean shift.
        each = zip(terms.crosses / share if self.chart.law.discrete else sizes, blurs, strict=True)
        return np.asarray(sum(blur.second_sums(gaps, size) for size, blur in each))

    def _gram(self, x: Array, terms: Terms, share: float) -> Array:
        """⟨∂μ, ∂μ⟩ along the moments, less the part that a change of an interior w would absorb."""
        gram = self._second_pairs(x, terms, share)
        gram[..., 1 : 1 + self.chart.law.width] *= -1  # the second law's mean closes the gap
        gram = gram.swapaxes(1, 2).reshape(len(terms.own), -1)
        if interior(share):
            gram -= np.outer(terms.own, terms.own / terms.square)
        return gram

    def _curvature(self, x: Array, free: Array, terms: Terms, share: float) -> Array:
        jacobian = share * self.chart.jacobian(x)[np.flatnonzero(free)]
        return jacobian @ (jacobian @ self._gram(x, terms, share)).T

    def at(self, x: Array) -> Point:
        if not self.chart.components(x).valid():
            return Point(np.inf, _no_slopes)
        terms = self.terms(x)
        share = best_share(terms.overlap, self.free_share)

        def slopes(free: Array) -> tuple[Array, Array]:
            gradient = share * (self.chart.jacobian(x) @ (share * terms.own - terms.observed))
            return gradient[free], self._curvature(x, free, terms, share)

        if self.constant is None:
            return Point(terms.misfit(share) + 1, slopes, 1 / (self.weights @ self.weights))
        return Point(terms.misfit(share) + self.constant, slopes)

    def _bend(self, x: Array, free: Array, terms: Terms, share: float) -> Array:
        """What the Hessian has beyond the curvature: w·⟨∂²μ, w·μ − μₙ⟩."""
        weights, means, covariances = self.chart.components(x)
        bends = share * np.einsum("b,abij->aij", weights, self._second_pairs(x, terms, share))
        rows = np.flatnonzero(self.weights)
        rows = rows[spread_rows(len(rows), HESSIAN_ROWS)]
        masses, blurs = self.weights[rows] / self.weights[rows].sum(), self._blurs(covariances)
        for part in tiles(len(rows), len(terms.own)):
            offsets = self.points[rows[part]].T - means[..., None]
            bends -= sum(blur.second_sums(offsets, size * masses[part]) for size, blur in blurs)
        bends[:, :, 0] = 0  # a weight moves the chart's Jacobian, and no component
        bends = np.einsum("ab,aij->aibj", np.diag(1 / weights), bends).reshape(len(terms.own), -1)
        jacobian, space = self.chart.jacobian(x)[np.flatnonzero(free)], self.chart.space
        bend = jacobian @ (jacobian @ bends).T
        if not space.free.all() or space.on_edge(x).any():  # or else the slopes vanish
            slopes, steps = share * terms.own - terms.observed, np.full(len(x), 1e-4)
            bend += Differences(space, steps).central(
                lambda at: (self.chart.jacobian(at) @ slopes)[free], x, free
            )
        return share * (bend + bend.T) / 2

    def _pulls(self, rows: Array, means: Array, blurs: Blurs) -> tuple[Array, Array]:
        """The (moment, group) terms of some groups of rows in ⟨∂μ, μₙ⟩, and the groups' weights."""
        masses = self.weights[rows] * (rows >= 0)
        if rows.shape[1] == 1:  # products of matrices with one column are slow
            offsets = self.points.T.take(rows[:, 0], axis=1) - means[..., None]
            pulls: Any = sum(blur.each(offsets, size * masses[:, 0]) for size, blur in blurs)
            return pulls.reshape(-1, len(rows)), masses[:, 0]
        offsets = self.points[rows].swapaxes(1, 2)[:, None] - means[..., None]
        pulls = sum(blur.sums(offsets, size * masses[:, None]) for size, blur in blurs)
        return pulls.reshape(len(rows), -1).T, masses.sum(axis=1)

    def linearised(
        self, x: Array, free: Array, terms: Terms, share: float
    ) -> tuple[Array, Callable[[Array], Array]]:
        """The curvature and the scores of `sensitivity`."""
        weights, means, covariances = self.chart.components(x)
        block, blurs = self.chart.block, self._blurs(covariances)

        def scores(own: Array) -> Array:
            jacobian = share * self.chart.jacobian(x)[np.flatnonzero(free)[own]]
            found = np.empty((jacobian.shape[0], len(self.groups)))
            observed, absorbed = jacobian @ terms.observed, jacobian @ terms.own / terms.square
            numbers = max(self.groups.shape[1] * means.size, len(terms.own))
            for part in tiles(len(self.groups), numbers):
                pulls, masses = self._pulls(self.groups[part], means, blurs)
                found[:, part] = jacobian @ pulls - np.outer(observed, masses)
                if interior(share):
                    crosses = weights @ pulls[::block] - terms.crosses.sum() * masses
                    found[:, part] -= np.outer(absorbed, crosses)
            return found

        return self._curvature(x, free, terms, share), scores

    def sensitivity(self, x: Array, free: Array) -> Sensitivity:
        terms = self.terms(x)
        share = best_share(terms.overlap, self.free_share)
        curvature, scores = self.linearised(x, free, terms, share)
        if self.chart.block <= MOST_BENT or self.chart.law.discrete:
            hessian = curvature + self._bend(x, free, terms, share)
        else:
            hessian = curvature * (terms.overlap / share)
        return Sensitivity(curvature, hessian, scores, np.zeros((len(curvature),) * 2))

    def outcome(self, x: Array) -> tuple[float, float]:
        """The model's overlap with the data, and D² between them."""
        terms, (weights, means, covariances) = self.terms(x), self.chart.components(x)
        share, rows = best_share(terms.overlap, self.free_share), np.flatnonzero(self.weights)
        count = len(self.parts)
        each = [Whitened(Gaussian(1), means[0], whitening(2 * t), s * count) for s, t in self.parts]
        kernel = each[0] if count == 1 else Sum(*each)
        if len(rows) <= MOST_PAIRED:
            constant = sum(self_sum(kernel, self.points[rows], self.weights[rows], 1))
            return terms.overlap, max(terms.misfit(share) + constant, 0)
        # What landmarks see of the difference, and the sampling error in what they do not.
        few = self.points[rows[spread_rows(len(rows), 2048)]]
        features = NystromFeatures(kernel, few[::2], np.random.default_rng(0), 128, 1e-4)
        offsets, blurs = features.landmarks.T - means[..., None], self._blurs(covariances)
        mean = weights @ sum(s * blur.heights(offsets)[0] for s, blur in blurs) @ features.whitening
        parts = tiles(len(self.points), means.shape[1] // 8 + 1)
        total = sum(features.total(self.points[part], self.weights[part]) for part in parts)
        seen = np.mean(np.sum(features.group_means(few[1::2], 1) ** 2, axis=1))
        unseen = max(1 - seen - (terms.square - mean @ mean), 0) * (self.weights @ self.weights)
        return terms.overlap, float(np.sum((share * mean - total) ** 2) + unseen)


class RoundObjective(GaussianObjective):
    """For many columns on a `WhiteChart` under one round kernel. Its curvature is a diagonal."""

    def _curvature(self, x: Array, free: Array, terms: Terms, share: float) -> Array:
        width = self.chart.law.width
        spread = np.trace(self.parts[0][1] + 2 * self.chart.components(x).covariances[0]) / width
        diagonal = np.repeat([spread, 0.5, 1], [width, width, len(x) - 2 * width])
        diagonal[width] += 0 if interior(share) else width / 4
        return share**2 * terms.square / spread**2 * diagonal


def _no_slopes(free: Array) -> tuple[Array, Array]:
    raise np.linalg.LinAlgError("The parameters describe no law.")
