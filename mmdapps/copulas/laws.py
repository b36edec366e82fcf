"""A copula with its parameters filled in: what can be sampled and evaluated."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import special
lazy from scipy.stats import kendalltau

from mmdapps.core.arrays import Array, chunks
from mmdapps.core.noise import quasi_uniforms

EDGE = 1e-10  # formulas are evaluated at least this far inside the unit square
TAIL_LEVEL = 0.005  # where tail dependence is read off when no formula gives its limit
CHUNK = 8192


def inside(u: Array) -> Array:
    return np.minimum(np.maximum(u, EDGE), 1 - EDGE)


class Copula(ABC):
    """Anything that a subclass has no formula for comes from a fixed set of draws."""

    dimension: int
    noise: int  # uniforms used by one draw

    def sample(self, noise: Array) -> Array:
        """One point for each row of uniforms."""
        return self.sample_given(0, noise[:, 0], noise)

    @abstractmethod
    def sample_given(self, asset: int, level: Array, noise: Array) -> Array:
        """Points whose coordinate `asset` is `level`. The first column of `noise` may go unused."""

    def log_pdf(self, u: Array) -> Array:
        raise ValueError("This copula has no density formula. Use cdf or sample.")

    def pair(self, first: int, second: int) -> PairCopula | None:
        """The copula of two assets, if it has a closed form."""
        return None

    @property
    def draw_count(self) -> int:
        return 2**18 if self.dimension == 2 else 2**16

    @cached_property
    def draws(self) -> Array:
        return self.sample(quasi_uniforms(self.draw_count, self.noise, np.random.default_rng(0)))

    def cdf(self, u: Array) -> Array:
        columns = np.ascontiguousarray(self.draws.T)
        return np.array([(columns <= point[:, None]).all(axis=0).mean() for point in u])

    def tau_matrix(self) -> Array:
        matrix = np.eye(self.dimension)
        for i, j in combinations(range(self.dimension), 2):
            pair = self.pair(i, j)
            matrix[i, j] = matrix[j, i] = pair.tau if pair else self._simulated_tau(i, j)
        return matrix

    def _simulated_tau(self, i: int, j: int) -> float:
        return float(kendalltau(self.draws[: 2**15, i], self.draws[: 2**15, j]).statistic)

    def correlation(self) -> Array:
        return np.corrcoef(special.ndtri(inside(self.draws)).T)

    def tail_dependence(self, i: int, j: int) -> tuple[float, float]:
        """Lower and upper."""
        if pair := self.pair(i, j):
            return pair.tails
        u, v = self.draws[:, i], self.draws[:, j]
        lower, upper = np.maximum(u, v) < TAIL_LEVEL, np.minimum(u, v) > 1 - TAIL_LEVEL
        return min(lower.mean() / TAIL_LEVEL, 1.0), min(upper.mean() / TAIL_LEVEL, 1.0)


class PairCopula(Copula):
    """A copula of two assets with formulas. Their arguments broadcast, and lie `inside`."""

    dimension = noise = 2

    @abstractmethod
    def joint(self, u: Array, v: Array) -> Array:
        """P(U ≤ u, V ≤ v)."""

    @abstractmethod
    def h(self, u: Array, v: Array) -> Array:
        """P(V ≤ v | U = u)."""

    @abstractmethod
    def h_inverse(self, u: Array, w: Array) -> Array: ...

    def log_density(self, u: Array, v: Array) -> Array:
        raise ValueError("This copula has no density: part of its mass lies on a curve.")

    @property
    @abstractmethod
    def tau(self) -> float: ...

    @property
    @abstractmethod
    def tails(self) -> tuple[float, float]:
        """The limits of lower and upper tail dependence."""

    def transposed(self) -> PairCopula:
        """The copula of (V, U)."""
        return self

    def unrotated(self) -> tuple[PairCopula, tuple[int, int]]:
        """A copula with positive dependence, and the signs that turn its scores into ours."""
        return self, (1, 1)

    def pair(self, first: int, second: int) -> PairCopula:
        return self if first < second else self.transposed()

    def sample_given(self, asset: int, level: Array, noise: Array) -> Array:
        law, points = self.pair(asset, 1 - asset), np.empty((len(noise), 2))
        points[:, asset] = level
        for rows in chunks(len(noise), CHUNK):
            points[rows, 1 - asset] = law.h_inverse(inside(level[rows]), inside(noise[rows, 1]))
        return points

    def cdf(self, u: Array) -> Array:
        joint = np.concatenate([self.joint(*inside(u[rows].T)) for rows in chunks(len(u), CHUNK)])
        return np.clip(joint, np.maximum(u.sum(axis=1) - 1, 0), u.min(axis=1))

    def log_pdf(self, u: Array) -> Array:
        parts = [self.log_density(*inside(u[rows].T)) for rows in chunks(len(u), CHUNK)]
        return np.concatenate(parts)


@dataclass(frozen=True)
class Reflected(PairCopula):
    """The copula of `base` after U ↦ 1 − U, V ↦ 1 − V, or both."""

    base: PairCopula
    flip_u: bool
    flip_v: bool

    def _flipped(self, u: Array, v: Array) -> tuple[Array, Array]:
        return 1 - u if self.flip_u else u, 1 - v if self.flip_v else v

    def joint(self, u: Array, v: Array) -> Array:
        a, b = self._flipped(u, v)
        mass = self.base.joint(a, b)
        mass = b - mass if self.flip_u else mass
        return u - mass if self.flip_v else mass

    def h(self, u: Array, v: Array) -> Array:
        below = self.base.h(*self._flipped(u, v))
        return 1 - below if self.flip_v else below

    def h_inverse(self, u: Array, w: Array) -> Array:
        v = self.base.h_inverse(*self._flipped(u, w))
        return 1 - v if self.flip_v else v

    def log_density(self, u: Array, v: Array) -> Array:
        return self.base.log_density(*self._flipped(u, v))

    @property
    def tau(self) -> float:
        return self.base.tau if self.flip_u == self.flip_v else -self.base.tau

    @property
    def tails(self) -> tuple[float, float]:
        lower, upper = self.base.tails
        return (upper, lower) if self.flip_u and self.flip_v else (0.0, 0.0)

    def transposed(self) -> PairCopula:
        return Reflected(self.base.transposed(), self.flip_v, self.flip_u)

    def unrotated(self) -> tuple[PairCopula, tuple[int, int]]:
        return self.base, (-1 if self.flip_u else 1, -1 if self.flip_v else 1)


def rotated(copula: PairCopula, degrees: int) -> PairCopula:
    """Counter-clockwise, as in pyvinecopulib: at 90° the density is c(v, 1 − u)."""
    if degrees == 0:
        return copula
    base = copula if degrees == 180 else copula.transposed()
    return Reflected(base, degrees in (90, 180), degrees in (180, 270))
