"""Archimedean generators, in forms that keep their precision in both tails.

A generator ψ falls from ψ(0) = 1 to 0, and φ is its inverse.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from mmdapps.core.arrays import Array


def mirror(t: Array | float) -> Array:
    """−log(1 − e^−t), which is its own inverse."""
    return np.log1p(1 / np.expm1(np.clip(t, 1e-305, 705)))


class Generator(ABC):
    lower_tail = 0.0  # ψ(t) falls like t^−lower_tail, or faster than any power if that is 0
    upper_tail = 1.0  # 1 − ψ(t) rises like t^upper_tail

    @abstractmethod
    def phi(self, u: Array) -> Array: ...

    @abstractmethod
    def psi(self, t: Array) -> Array: ...

    @abstractmethod
    def slopes(self, t: Array) -> tuple[Array, Array]:
        """log(−ψ′(t)) and −ψ″(t) / ψ′(t)."""


class Exponential(Generator):
    """ψ(t) = e^−t: independence."""

    def phi(self, u: Array) -> Array:
        return -np.log(u)

    def psi(self, t: Array) -> Array:
        return np.exp(-t)

    def slopes(self, t: Array) -> tuple[Array, Array]:
        return -t, np.ones(1)


@dataclass(frozen=True)
class Frank(Generator):
    """ψ(t) = −log(1 − (1 − e^−θ) e^−t) / θ, for θ > 0."""

    theta: float

    def phi(self, u: Array) -> Array:
        return np.log1p(-np.expm1(self.theta * (u - 1)) / np.expm1(self.theta * u))

    def psi(self, t: Array) -> Array:
        return mirror(t + mirror(self.theta)) / self.theta

    def slopes(self, t: Array) -> tuple[Array, Array]:
        odds = np.expm1(t + mirror(self.theta))
        return -np.log(self.theta * odds), 1 + 1 / odds


@dataclass(frozen=True)
class Joe(Generator):
    """ψ(t) = (1 − (1 − η e^−t)^(1/θ)) / δ with η = 1 − (1 − δ)^θ. Joe has δ = 1, BB8 any δ."""

    theta: float
    delta: float = 1.0

    @property
    def upper_tail(self) -> float:  # type: ignore[override]
        return 1 / self.theta if self.delta == 1 else 1.0

    @property
    def _shift(self) -> float:
        return 0.0 if self.delta == 1 else float(mirror(-self.theta * np.log1p(-self.delta)))

    def phi(self, u: Array) -> Array:
        return np.maximum(mirror(-self.theta * np.log1p(-self.delta * u)) - self._shift, 1e-305)

    def psi(self, t: Array) -> Array:
        return -np.expm1(-mirror(t + self._shift) / self.theta) / self.delta

    def slopes(self, t: Array) -> tuple[Array, Array]:
        t = t + self._shift
        ratio, power = 1 / np.expm1(np.minimum(t, 705)), 1 - 1 / self.theta
        return power * np.log1p(ratio) - t - np.log(self.theta * self.delta), 1 + power * ratio


@dataclass(frozen=True)
class GammaMixed(Generator):
    """ψ(t) = base(log(1 + t) / θ). From the exponential it gives Clayton, from Joe BB7."""

    base: Generator
    theta: float

    @property
    def lower_tail(self) -> float:  # type: ignore[override]
        return 1 / self.theta

    @property
    def upper_tail(self) -> float:  # type: ignore[override]
        return self.base.upper_tail

    def phi(self, u: Array) -> Array:
        return np.expm1(self.theta * self.base.phi(u))

    def psi(self, t: Array) -> Array:
        return self.base.psi(np.log1p(t) / self.theta)

    def slopes(self, t: Array) -> tuple[Array, Array]:
        inner = np.log1p(t)
        log_slope, bend = self.base.slopes(inner / self.theta)
        return log_slope - inner - np.log(self.theta), (bend / self.theta + 1) / (1 + t)
