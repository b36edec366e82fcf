"""The model's side of the objective: μ(x), its mean features at parameter coordinates x."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.devices import to_device
from mmdapps.core.differences import Differences, Remembered
from mmdapps.core.features import Features
from mmdapps.core.interpolation import PatchTable
from mmdapps.core.model import Model
from mmdapps.core.parameters import Space

Jacobian = Callable[[Array], Array]  # from a mask of free coordinates to ∂μ/∂x, of shape (k, p)

REPLICATES = 8
SMOOTH_PART = 0.1  # of a visible step, for one-sided differences of a smooth simulator


class Embedding:
    """μ(x) by the model's quadrature rule. Subclasses get it in other ways."""

    def __init__(self, model: Model, features: Features) -> None:
        self.model, self.features, self.space = model, features, Space(model.parameters)
        self.differences = Differences(self.space, np.full(len(model.parameters), 1e-3))

    def mean(self, x: Array) -> Array:
        return self.features.total(*self.model.quadrature(self.space.values(x)))

    def at(self, x: Array) -> tuple[Array, Jacobian]:
        """μ(x), and its Jacobian to be computed on demand."""
        mean = self.mean(x)
        # Quadrature is smooth to rounding error, so short one-sided steps do, at half the cost.
        return mean, lambda free: self.differences.forward(self.mean, x, free, mean, 0.01)

    def accurately_at(self, x: Array) -> tuple[Array, Jacobian]:
        """As `at`, with a Jacobian good enough to show what is not identified."""
        return self.at(x)

    def bend(self, x: Array, free: Array, direction: Array) -> Array:
        """The matrix of second derivatives of direction·μ(x)."""
        return self.differences.central(lambda at: self.at(at)[1](free) @ direction, x, free)

    def replicates(self, x: Array) -> Array | None:
        """Independent estimates whose mean is μ(x), if it is simulated."""
        return None

    def simulated_total(self, x: Array, noise: Any) -> Array:
        return self._total(self.model.simulate(self.space.values(x), noise))

    def _placed(self, array: Array) -> Array:
        return to_device(array) if self.features.portable else array

    def _total(self, points: Array) -> Array:
        # A draw that blew up keeps its share of the mass and has no features.
        finite = finite_rows(points := self._placed(points))
        if not finite.all():
            points = np.where(finite[:, None], points, 0.0)
        return self.features.total(points, finite / len(points))

    def sampled(self, x: Array, size: int, rng: np.random.Generator) -> tuple[Array, Jacobian]:
        """As `at`, with separate fresh draws for μ and its Jacobian, so products are unbiased."""
        for_mean, noise = (self.model.frozen_noise(size, 1, rng) for _ in range(2))

        def pathwise(free: Array) -> Array:
            return self.differences.central(lambda at: self.simulated_total(at, noise), x, free)

        def by_score(free: Array) -> Array:
            points = self.model.simulate(self.space.values(x), noise)
            scores = self.differences.central(
                lambda at: self.model.log_density(self.space.values(at), points), x, free
            )
            if not np.isfinite(scores).all():
                raise ValueError(
                    "log_density is not finite at the model's own draws. If the support moves "
                    "with the parameters, leave log_density out."
                )
            centred = (scores - scores.mean(axis=1, keepdims=True)) / (size - 1)
            points, centred = self._placed(points), self._placed(centred)
            return np.array([self.features.total(points, weights) for weights in centred])

        return self.simulated_total(x, for_mean), by_score if self.model.uses_score else pathwise


class TabulatedEmbedding(Embedding):
    """The quadrature interpolated in the parameters, so that a step costs one small product."""

    def __init__(self, model: Model, features: Features, patch_width: float) -> None:
        super().__init__(model, features)
        self.table = PatchTable(self.mean, self.space.lower, self.space.upper, patch_width, 6)

    def at(self, x: Array) -> tuple[Array, Jacobian]:
        rows = self.table(x)
        return rows[0], lambda free: rows[1:][free]

    def bend(self, x: Array, free: Array, direction: Array) -> Array:
        return self.table.second_derivatives(x, direction)[free][:, free]


class SimulatedEmbedding(Embedding):
    """μ(x) from frozen quasi-random noise, with difference steps chosen at `near`.

    With `reuse`, a Jacobian also serves close to where it was taken.
    """

    def __init__(
        self,
        model: Model,
        features: Features,
        near: Array,
        size: int,
        rng: np.random.Generator,
        reuse: bool = False,
    ) -> None:
        super().__init__(model, features)
        self.noise = model.frozen_noise(size, REPLICATES, rng)
        # Not this object's own method: a cycle would keep the noise in memory after the fit.
        total = Embedding(model, features).simulated_total
        self._mean = Remembered(partial(total, noise=self.noise), reuse)
        self._rough_mean = partial(total, noise=model.frozen_noise(size // REPLICATES, 1, rng))
        self.differences = Differences.visible(self._rough_mean, self.space, near)

    def mean(self, x: Array) -> Array:
        return self._mean(x)

    def accurately_at(self, x: Array) -> tuple[Array, Jacobian]:
        return self.mean(x), lambda free: self.differences.central(self._mean, x, free)

    def at(self, x: Array) -> tuple[Array, Jacobian]:
        if not self.model.smooth:
            return self.accurately_at(x)
        mean = self.mean(x)
        return mean, lambda free: self.differences.forward(self._mean, x, free, mean, SMOOTH_PART)

    def bend(self, x: Array, free: Array, direction: Array) -> Array:
        if self.model.smooth:
            return self.differences.second(lambda at: self._rough_mean(at) @ direction, x, free)
        return self.differences.widened(2).second(lambda at: self.mean(at) @ direction, x, free)

    def replicates(self, x: Array) -> Array:
        points = self.model.simulate(self.space.values(x), self.noise)
        return np.array([self._total(part) for part in np.split(points, REPLICATES)])


def simulation_size(rows: int, noise: int) -> int:
    """Enough draws that their error is small beside that of `rows` observations, within 256 MB."""
    wanted = min(max(4 * rows, 2**13), 2**16, max(2**25 // noise, 2**9))
    return 1 << (wanted.bit_length() - 1)
