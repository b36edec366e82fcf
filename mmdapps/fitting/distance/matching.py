"""Distances that are a norm of the gap between the model's statistics and the data's."""

import math
from copy import copy

import numpy as np

from mmdapps.core.arrays import Array, effective_rows
from mmdapps.core.differences import Differences
from mmdapps.core.embeddings import Embedding, Jacobian
from mmdapps.core.model import Model
from mmdapps.core.objectives import MarginalObjective, Point, Sample, Sensitivity
from mmdapps.fitting.distance.statistics import Bins, Statistic

# A norm with corners is reached through smooth ones that come ever closer to it.
SHARPNESS = {1: (1, 5, 25, 125, 625), 2: (1,), math.inf: (8, 32, 128, 512, 2048)}


class ExactEmbedding(Embedding):
    """The statistics of a model with a distribution function."""

    def __init__(self, model: Model, statistic: Statistic, near: Array, smooth: bool) -> None:
        super().__init__(model, statistic)
        self.statistic, self.smooth = statistic, smooth
        self.differences = Differences.visible(self.mean, self.space, near)

    def mean(self, x: Array) -> Array:
        return self.statistic.exact(self.model, self.space.values(x))

    def at(self, x: Array) -> tuple[Array, Jacobian]:
        if self.smooth:
            return super().at(x)
        return self.mean(x), lambda free: self.differences.central(self.mean, x, free)

    def accurately_at(self, x: Array) -> tuple[Array, Jacobian]:
        close = self.differences.widened(0.01 if self.smooth else 1)
        return self.mean(x), lambda free: close.central(self.mean, x, free)


class Matching(MarginalObjective):
    """The weighted sum of the gaps' squares (`norm` 2) or sizes (1), or the largest gap (∞)."""

    def __init__(self, embedding: Embedding, sample: Sample, norm: float) -> None:
        super().__init__(embedding, sample, free_share=False)
        assert isinstance(sample.features, Statistic)
        self.statistic, self.norm, self.sharpness = sample.features, norm, math.inf
        self.target, self.rows = sample.mean, effective_rows(sample.weights)
        self.noise = self.statistic.noise(self.target, self.rows) if norm == 1 else np.empty(0)

    @property
    def steps(self) -> Array:
        return self.embedding.differences.steps

    def stages(self) -> list[Matching]:
        """Smooth objectives whose minima lead to this one's."""
        stages = [copy(self) for _ in SHARPNESS[self.norm]]
        for stage, sharpness in zip(stages, SHARPNESS[self.norm], strict=True):
            stage.sharpness = sharpness
        return stages

    def _point(self, mean: Array, jacobian: Jacobian) -> Point:
        gaps = mean - self.target
        norm = {1.0: self._sizes, 2.0: self._squares, math.inf: self._largest}[self.norm]
        value, pulls, stiffness = norm(gaps)

        def slopes(free: Array) -> tuple[Array, Array]:
            directions = np.nan_to_num(jacobian(free), posinf=0, neginf=0)
            return directions @ pulls, (directions * stiffness) @ directions.T

        # Far outliers add a constant to the value, so it is no measure of a standard error.
        yardstick = 0.2 * self.rows ** (-1 if self.norm == 2 else -0.5)
        value = max(value, 1e-300) if value < math.inf else math.inf
        return Point(value, slopes, value / yardstick)

    def _squares(self, gaps: Array) -> tuple[float, Array, Array | float]:
        return float(gaps @ gaps), gaps, 1.0

    def _sizes(self, gaps: Array) -> tuple[float, Array, Array | float]:
        roots, rounding = self.statistic.roots, self.noise / self.sharpness
        sizes = np.sqrt(gaps**2 + rounding**2 + 1e-300)
        weights = roots / (2 * sizes)
        # Newton's weight, and a little of reweighted least squares for gaps far from the corner.
        stiffness = weights * ((rounding / sizes) ** 2 + 0.03)
        return float(roots @ (sizes - rounding)), weights * gaps, stiffness

    def _largest(self, gaps: Array) -> tuple[float, Array, Array | float]:
        root, power = self.statistic.roots[0], self.sharpness
        sizes = np.abs(gaps) / root
        if power == math.inf or not 0 < (largest := sizes.max()) < math.inf:
            return float(sizes.max()), 0 * gaps, 0.0
        near = np.flatnonzero(sizes > largest * math.exp(-25 / power))
        terms = np.zeros(len(gaps))
        terms[near] = (sizes[near] / largest) ** (power - 2)
        total = terms @ sizes**2 / largest**2
        value = largest * total ** (1 / power)
        weights = terms * (value / (2 * total * (largest * root) ** 2))
        return float(value), weights * gaps, weights * (power - 1)

    def sensitivity(self, x: Array, free: Array) -> Sensitivity:
        found = super().sensitivity(x, free)
        mean, jacobian = self.embedding.accurately_at(x)
        if isinstance(self.statistic, Bins):
            # A root has no usable second derivative at a nearly empty bin. This is the Hessian
            # when the model is right but for outliers.
            return found._replace(hessian=found.curvature * min(mean @ self.target, 1))
        terms, weights = jacobian(free) * (mean - self.target), self.sample.weights

        def scores(own: Array) -> Array:
            extra = self.statistic.reweighing(self.sample.points, terms[own])
            return found.scores(own) - extra * weights

        return found._replace(scores=scores)
