"""Student copulas of any dimension. Infinite degrees of freedom make them Gaussian."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special
lazy from scipy import stats

from mmdapps.copulas import student
from mmdapps.copulas.archimax import unit_rule
from mmdapps.copulas.laws import Copula, PairCopula, inside
from mmdapps.core.arrays import Array, chunks


def _conditional_spread(df: float, t: Array) -> Array | float:
    """Given one coordinate t, the others are Student with df + 1 and this extra scale."""
    return 1.0 if df == math.inf else np.sqrt((df + t * t) / (df + 1))


@dataclass(frozen=True)
class EllipticalPair(PairCopula):
    rho: float
    df: float = math.inf

    def _given(self, u: Array) -> tuple[Array, Array | float]:
        t = student.quantile(self.df, u)
        return self.rho * t, math.sqrt(1 - self.rho**2) * _conditional_spread(self.df, t)

    def h(self, u: Array, v: Array) -> Array:
        centre, spread = self._given(u)
        return student.cdf(self.df + 1, (student.quantile(self.df, v) - centre) / spread)

    def h_inverse(self, u: Array, w: Array) -> Array:
        centre, spread = self._given(u)
        return student.cdf(self.df, centre + spread * student.quantile(self.df + 1, w))

    def joint(self, u: Array, v: Array) -> Array:
        if self.rho < 0:
            return u - EllipticalPair(-self.rho, self.df).joint(u, 1 - v)
        # Integrating h along the shorter side keeps its steep part at an end of the interval.
        shorter, longer = np.minimum(u, v), np.maximum(u, v)
        nodes, weights = unit_rule(61)
        return shorter * (self.h(shorter[..., None] * nodes, longer[..., None]) @ weights)

    def log_density(self, u: Array, v: Array) -> Array:
        s, t, rest = student.quantile(self.df, u), student.quantile(self.df, v), 1 - self.rho**2
        joint = student.log_radial_density(self.df, s * s + (t - self.rho * s) ** 2 / rest, 2)
        return (
            joint - math.log(rest) / 2 - student.log_pdf(self.df, s) - student.log_pdf(self.df, t)
        )

    @property
    def tau(self) -> float:
        return 2 / math.pi * math.asin(self.rho)

    @property
    def tails(self) -> tuple[float, float]:
        if self.df == math.inf:
            return 0.0, 0.0
        depth = math.sqrt((self.df + 1) * (1 - self.rho) / (1 + self.rho))
        both = 2 * float(special.stdtr(self.df + 1, -depth))
        return both, both

    def correlation(self) -> Array:
        return np.array([[1, self.rho], [self.rho, 1]])

    def unrotated(self) -> tuple[PairCopula, tuple[int, int]]:
        return EllipticalPair(abs(self.rho), self.df), (1, 1 if self.rho >= 0 else -1)


class Elliptical(Copula):
    def __init__(self, matrix: Array, df: float = math.inf) -> None:
        self.matrix, self.df, self.dimension = matrix, df, len(matrix)
        self.noise = self.dimension + (df < math.inf)

    def pair(self, first: int, second: int) -> PairCopula:
        return EllipticalPair(float(self.matrix[first, second]), self.df)

    def sample_given(self, asset: int, level: Array, noise: Array) -> Array:
        others = np.arange(self.dimension) != asset
        loadings = self.matrix[asset, others]
        root = np.linalg.cholesky(self.matrix[others][:, others] - np.outer(loadings, loadings))
        points = np.empty((len(noise), self.dimension))
        points[:, asset] = level
        for rows in chunks(len(noise), max(2**16 // self.dimension, 256)):
            t = student.quantile(self.df, inside(level[rows, None]))
            shocks = special.ndtri(noise[rows, 1 - self.dimension :]) @ root.T
            if self.df < math.inf:
                half = (self.df + 1) / 2
                mixing = special.gammaincinv(half, noise[rows, 1, None]) / half
                shocks *= _conditional_spread(self.df, t) / np.sqrt(mixing)
            points[rows, others] = student.cdf(self.df, t * loadings + shocks)
        return points

    def log_pdf(self, u: Array) -> Array:
        t, root = student.quantile(self.df, inside(u)), np.linalg.cholesky(self.matrix)
        radius = (np.linalg.solve(root, t.T) ** 2).sum(axis=0)
        joint = student.log_radial_density(self.df, radius, self.dimension)
        return joint - np.log(root.diagonal()).sum() - student.log_pdf(self.df, t).sum(axis=1)

    def cdf(self, u: Array) -> Array:
        t, rng = student.quantile(self.df, inside(u)), np.random.default_rng(0)
        if self.df == math.inf:
            joint = stats.multivariate_normal(cov=self.matrix, seed=rng).cdf(t)
        else:
            joint = stats.multivariate_t(shape=self.matrix, df=self.df).cdf(t, random_state=rng)
        return np.clip(joint, 0, u.min(axis=1))

    def tau_matrix(self) -> Array:
        return 2 / np.pi * np.arcsin(self.matrix)

    def correlation(self) -> Array:
        return self.matrix.copy()
