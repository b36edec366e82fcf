"""Archimedean and extreme-value copulas, as one formula: C(u, v) = ψ(L(φ(u), φ(v)))."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import special

from mmdapps.copulas.generators import Generator
from mmdapps.copulas.laws import EDGE, PairCopula, inside
from mmdapps.core.arrays import Array

TINY = 1e-305


@cache
def unit_rule(nodes: int) -> tuple[Array, Array]:
    """Tanh-sinh nodes and weights on (0, 1), for integrands that change quickly near the ends."""
    t = np.linspace(-2.7, 2.7, nodes)
    x = special.expit(np.pi * np.sinh(t))
    weights = np.cosh(t) * x * (1 - x)
    return x, weights / weights.sum()


@dataclass(frozen=True)
class Archimax(PairCopula):
    """L(x, y) = (1 − a)x + (1 − b)y + ((ax)^power + (by)^power)^(1/power)."""

    generator: Generator
    power: float = 1.0
    a: float = 1.0
    b: float = 1.0

    def _combine(
        self, x: Array, y: Array
    ) -> tuple[Array, Array | float, Array | float, Array | float]:
        """L, its derivatives in x and in y, and minus its mixed derivative."""
        if self.power == 1:
            return x + y, 1.0, 1.0, 0.0
        ax, by = self.a * x + TINY, self.b * y + TINY
        larger = np.maximum(ax, by)
        ratio = (np.minimum(ax, by) / larger) ** self.power
        norm = larger * np.exp(np.log1p(ratio) / self.power)
        first, second = (ax / norm) ** (self.power - 1), (by / norm) ** (self.power - 1)
        mixed = (self.power - 1) * self.a * self.b * first * second / norm
        if self.a == self.b == 1:
            return norm, first, second, mixed
        total = (1 - self.a) * x + (1 - self.b) * y + norm
        return total, 1 - self.a + self.a * first, 1 - self.b + self.b * second, mixed

    def joint(self, u: Array, v: Array) -> Array:
        return self.generator.psi(self._combine(self.generator.phi(u), self.generator.phi(v))[0])

    def _given(self, u: Array) -> tuple[Array, Array]:
        x = self.generator.phi(u)
        return x, self.generator.slopes(x)[0]

    def _h_and_log_density(self, x: Array, x_slope: Array, v: Array) -> tuple[Array, Array]:
        y, y_slope = self._given(v)
        total, along_x, along_y, mixed = self._combine(x, y)
        slope, bend = self.generator.slopes(total)
        slope = slope - x_slope
        density = slope - y_slope + np.log(bend * along_x * along_y + mixed + TINY)
        return np.minimum(np.exp(slope) * along_x, 1), density

    def h(self, u: Array, v: Array) -> Array:
        x, x_slope = self._given(u)
        total, along_x, _, _ = self._combine(x, self.generator.phi(v))
        return np.minimum(np.exp(self.generator.slopes(total)[0] - x_slope) * along_x, 1)

    def log_density(self, u: Array, v: Array) -> Array:
        return self._h_and_log_density(*self._given(u), v)[1]

    def h_inverse(self, u: Array, w: Array) -> Array:
        """Newton's method on logits, where h is nearly straight, kept inside a bracket."""
        tau, reach = self.tau, -np.log(EDGE)
        target = np.log(w / (1 - w))
        guess = tau * (2 - tau) * np.log(u / (1 - u)) + (1 - tau) * target
        x, x_slope = self._given(u)
        low, high = np.full(len(u), -reach), np.full(len(u), reach)
        at, active, found = np.clip(guess, -reach, reach), np.arange(len(u)), np.empty(len(u))
        for attempt in range(60):
            v = 1 / (1 + np.exp(-at))
            below, log_density = self._h_and_log_density(x, x_slope, v)
            below = np.clip(below, TINY, 1 - 1e-16)
            miss = np.log(below / (1 - below)) - target
            low, high = np.where(miss < 0, at, low), np.where(miss < 0, high, at)
            slope = np.exp(log_density) * v * (1 - v)
            step = miss * below * (1 - below) / np.maximum(slope, 1e-300)
            # Newton's error is the square of its step, so this is good to about 1e-10.
            done = ((np.abs(step) < 1e-5) & (np.abs(miss) < 1e-4)) | (high - low < 1e-10)
            at = np.clip(at - step, low, high)
            found[active] = at
            stalled = (at == low) | (at == high) | (attempt > 8 and attempt % 2 == 1)
            at = np.where(stalled, (low + high) / 2, at)
            if done.all():
                break
            if done.mean() > 0.25:
                left = np.flatnonzero(~done)
                at, low, high, target = at[left], low[left], high[left], target[left]
                x, x_slope, active = x[left], x_slope[left], active[left]
        return inside(1 / (1 + np.exp(-found)))

    @cached_property
    def tau(self) -> float:
        u, weights = unit_rule(401)
        x, slope = self._given(inside(u))
        archimedean = 1 - 4 * weights @ (x * np.exp(slope))
        extreme = 1 - 1 / self.power
        if not self.a == self.b == 1:
            # Split where the two terms of the norm cross, since a large power has a kink there.
            kink = self.b / (self.a + self.b + TINY)
            t = inside(np.concatenate([kink * u, kink + (1 - kink) * u]))
            total, along_x, along_y, _ = self._combine(t, 1 - t)
            both = np.concatenate([kink * weights, (1 - kink) * weights])
            extreme = 1 - both @ (along_x * along_y / total**2)
        return float(extreme + (1 - extreme) * archimedean)

    @property
    def tails(self) -> tuple[float, float]:
        diagonal = float(self._combine(np.ones(1), np.ones(1))[0][0])
        index = self.generator.lower_tail
        return diagonal**-index if index else 0.0, 2 - diagonal**self.generator.upper_tail

    def transposed(self) -> PairCopula:
        return replace(self, a=self.b, b=self.a)


@dataclass(frozen=True)
class MarshallOlkin(PairCopula):
    """C(u, v) = min(u^(1−a)·v, u·v^(1−b)), with an atom of mass on the curve u^a = v^b."""

    a: float
    b: float

    def joint(self, u: Array, v: Array) -> Array:
        return np.minimum(u ** (1 - self.a) * v, u * v ** (1 - self.b))

    def h(self, u: Array, v: Array) -> Array:
        return np.where(v**self.b < u**self.a, (1 - self.a) * u**-self.a * v, v ** (1 - self.b))

    def h_inverse(self, u: Array, w: Array) -> Array:
        under = np.minimum(w * u**self.a / (1 - self.a), u ** (self.a / self.b))
        return np.maximum(under, w ** (1 / (1 - self.b)))

    @property
    def tau(self) -> float:
        return self.a * self.b / (self.a + self.b - self.a * self.b)

    @property
    def tails(self) -> tuple[float, float]:
        return 0.0, min(self.a, self.b)

    def transposed(self) -> PairCopula:
        return MarshallOlkin(self.b, self.a)
