"""The Sinkhorn divergence between frozen draws of a model and the data."""

import math

import numpy as np

from mmdapps.core.arrays import Array, effective_rows
from mmdapps.core.differences import Differences
from mmdapps.core.model import Model
from mmdapps.core.objectives import Objective, Point, Sensitivity
from mmdapps.core.parameters import Space
from mmdapps.distances.transport import blur, own_transport, transport
from mmdapps.fitting.distance.statistics import column_scales

DRAWS, OTHER_DRAWS = 512, 8
MOST_BLUR = 8  # times that for one column


class Sinkhorn(Objective):
    """In units of the regularisation, which is `unit` in those of the data."""

    def __init__(
        self, model: Model, points: Array, weights: Array, near: Array, rng: np.random.Generator
    ) -> None:
        self.model, self.space, self.rng = model, Space(model.parameters), rng
        scales = column_scales(points)
        # In many columns rows are far apart, and a sharp plan would shrink the model onto them.
        self.unit = blur(points / scales) * min(len(scales), MOST_BLUR)
        self.centre, self.scales = np.median(points, axis=0), scales * math.sqrt(self.unit)
        self.points, self.weights = (points - self.centre) / self.scales, weights
        self.own = own_transport(self.points, weights).cost
        self.noise, self.shares = model.frozen_noise(DRAWS, 1, rng), np.full(DRAWS, 1 / DRAWS)
        spread = math.sqrt(DRAWS) * max(np.median(np.abs(self._draws(near))), 1)
        self.differences = Differences.visible(lambda x: self._draws(x) / spread, self.space, near)
        self.steps = self.differences.steps

    def _draws(self, x: Array, noise: Array | None = None) -> Array:
        draws = self.model.simulate(self.space.values(x), self.noise if noise is None else noise)
        return (draws - self.centre) / self.scales

    def check_smooth(self, x: Array, free: Array) -> None:
        long, short = (
            self.differences.widened(part).central(self._draws, x, free) for part in (0.5, 0.02)
        )
        pairs = zip(long, short, strict=True)
        if self.model.discrete or any(np.abs(a - b).sum() > np.abs(a).sum() / 2 for a, b in pairs):
            raise ValueError(
                f'"sinkhorn" moves the draws by small steps, and those of {self.model.name} jump. '
                'Use "wasserstein".'
            )

    def stages(self) -> list[Sinkhorn]:
        return [self]

    def _solved(self, x: Array, noise: Array | None = None) -> tuple[Point, Array]:
        """The objective, and what more weight on each row adds to it."""
        draws = self._draws(x, noise)
        if not np.abs(draws).max() < 1e8:
            return Point(math.inf, lambda free: (x[free], np.diag(x[free]))), self.weights
        across = transport(draws, self.shares, self.points, self.weights)
        own = own_transport(draws, self.shares)
        value = max(across.cost - (own.cost + self.own) / 2, 1e-300)

        def slopes(free: Array) -> tuple[Array, Array]:
            moves = self.differences.central(lambda at: self._draws(at, noise).ravel(), x, free)
            return moves @ (own.targets - across.targets).ravel() / DRAWS, moves @ moves.T / DRAWS

        return Point(value, slopes, value * effective_rows(self.weights) / 10), across.potential

    def at(self, x: Array) -> Point:
        return self._solved(x)[0]

    def sampled(self, x: Array, size: int, rng: np.random.Generator) -> Point:
        return self._solved(x, self.model.frozen_noise(DRAWS, 1, rng))[0]

    def sensitivity(self, x: Array, free: Array) -> Sensitivity:
        def gradient_and_potential(at: Array) -> Array:
            point, potential = self._solved(at)
            return np.append(point.slopes(free)[0], potential)

        slopes = self.differences.central(gradient_and_potential, x, free)
        hessian, pulls = np.split(slopes, [len(slopes)], axis=1)
        scores = ((pulls @ self.weights)[:, None] - pulls) * self.weights / 2
        others = [self.sampled(x, DRAWS, self.rng).slopes(free)[0] for _ in range(OTHER_DRAWS)]
        noise = np.atleast_2d(np.cov(np.transpose(others)))
        curvature = self.at(x).slopes(free)[1]
        return Sensitivity(curvature, (hessian + hessian.T) / 2, lambda own: scores[own], noise)
