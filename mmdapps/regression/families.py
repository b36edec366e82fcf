"""The response's laws. Given its scale, each has a density ∝ exp(natural(mean)·statistic(y))."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special
lazy from scipy import stats

from mmdapps.core.arrays import Array, to_host


def part(values: Any, rows: Any) -> Any:
    """Some rows of what may be one number for all."""
    return values[rows] if getattr(values, "ndim", 0) else values


@dataclass(frozen=True)
class Family(ABC):
    """A law for each row. The arrays broadcast against each other and against any argument."""

    mean: Array  # for a binomial, that of one trial
    scale: float = 1.0
    trials: Any = 1.0

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]] = ("log", "identity", "sqrt", "inverse")  # the default first
    means: ClassVar[tuple[float, float]] = 1e-60, 1e60
    support: ClassVar[str] = "positive"  # completes "The response must be ..."
    scale_meaning: ClassVar[str | None] = None  # None if there is no scale to estimate
    scale_power: ClassVar[float] = 1.0  # the scale goes as this power of the variance
    discrete: ClassVar[bool] = False

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.mean[rows], self.scale, part(self.trials, rows))

    def on_host(self) -> Self:
        return type(self)(to_host(self.mean), self.scale, to_host(self.trials))

    def allows(self, y: Array) -> Array:
        return y > 0

    @abstractmethod
    def variance(self) -> Any:
        """Of the response."""

    @abstractmethod
    def natural(self) -> Array: ...

    @abstractmethod
    def below(self, y: Array) -> Array:
        """P(Y ≤ y)."""

    @abstractmethod
    def above(self, y: Array) -> Array:
        """P(Y ≥ y)."""

    @abstractmethod
    def quantile(self, u: Array) -> Array: ...

    def scale_score(self, t: Array) -> Array:
        """The log density's derivative in log(scale) at a statistic, up to a constant."""
        raise NotImplementedError

    def natural_slope(self) -> Any:
        return self.trials / self.variance()

    @staticmethod
    def statistic(y: Array) -> Array:
        return y

    @staticmethod
    def response(t: Array) -> Array:
        """The inverse of `statistic`."""
        return t

    def spread(self) -> Any:
        """The statistic's standard deviation."""
        return np.sqrt(self.variance())

    def statistic_at(self, scores: Array) -> Array:
        """The statistic's quantiles at normal scores."""
        return self.quantile(special.ndtr(scores))

    def score(self, y: Array) -> Array:
        """The normal score with y's tail probability. It is 0 near the middle of a discrete law."""
        low, tail = y < self.mean * self.trials, np.empty(len(y))
        for rows, side in (
            (np.flatnonzero(low), type(self).below),
            (np.flatnonzero(~low), type(self).above),
        ):
            tail[rows] = side(self[rows], y[rows])
        depth = special.ndtri(np.clip(tail, 1e-300, 0.5 if self.discrete else 1 - 1e-16))
        return depth * (2.0 * low - 1)

    def softened(self, y: Array) -> Array:
        """A mean that y suggests, away from the edge of the support."""
        return y

    def draw(self, rng: np.random.Generator) -> Array:
        return self.quantile(np.maximum(rng.random(np.shape(self.mean)), 2.0**-53))


class Gaussian(Family):
    name, support, scale_meaning = "gaussian", "finite", "standard deviation"
    links, means = ("identity", "log", "inverse"), (-np.inf, np.inf)
    scale_power = 0.5

    def allows(self, y: Array) -> Array:
        return np.isfinite(y)

    def variance(self) -> Any:
        return self.scale**2

    def natural(self) -> Array:
        return self.mean / self.scale**2

    def scale_score(self, t: Array) -> Array:
        return ((t - self.mean) / self.scale) ** 2

    def below(self, y: Array) -> Array:
        return special.ndtr((y - self.mean) / self.scale)

    def above(self, y: Array) -> Array:
        return special.ndtr((self.mean - y) / self.scale)

    def score(self, y: Array) -> Array:
        return (y - self.mean) / self.scale

    def quantile(self, u: Array) -> Array:
        return self.mean + self.scale * special.ndtri(u)


class Gamma(Family):
    name = "gamma"
    scale_meaning: ClassVar[str | None] = "dispersion, 1 / shape"

    def variance(self) -> Array:
        return self.scale * self.mean**2

    def natural(self) -> Array:
        return -1 / (self.scale * self.mean)

    def scale_score(self, t: Array) -> Array:
        return (t / self.mean - np.log(np.maximum(t, 1e-300))) / self.scale

    def below(self, y: Array) -> Array:
        return special.gammainc(1 / self.scale, -y * self.natural())

    def above(self, y: Array) -> Array:
        return special.gammaincc(1 / self.scale, -y * self.natural())

    def quantile(self, u: Array) -> Array:
        return special.gammaincinv(1 / self.scale, u) * self.scale * self.mean

    def draw(self, rng: np.random.Generator) -> Array:
        return np.maximum(rng.gamma(1 / self.scale, self.scale * self.mean), 1e-300)


class Exponential(Gamma):
    name, scale_meaning = "exponential", None


class Beta(Family):
    name, support, scale_meaning = "beta", "strictly between 0 and 1", "1 / precision"
    links, means = ("logit", "probit", "cloglog"), (1e-15, 1 - 1e-15)
    statistic, response = staticmethod(special.logit), staticmethod(special.expit)

    @property
    def shapes(self) -> tuple[Array, Array]:
        return self.mean / self.scale, (1 - self.mean) / self.scale

    def allows(self, y: Array) -> Array:
        return (y > 0) & (y < 1)

    def variance(self) -> Array:
        return self.mean * (1 - self.mean) * self.scale / (1 + self.scale)

    def spread(self) -> Array:
        return np.sqrt(sum(1 / (a + 0.6) + 1 / a**2 for a in self.shapes))  # trigammas, to 3%

    def natural(self) -> Array:
        return self.mean / self.scale

    def natural_slope(self) -> Any:
        return 1 / self.scale

    def scale_score(self, t: Array) -> Array:
        return (np.logaddexp(0, t) - self.mean * t) / self.scale

    def below(self, y: Array) -> Array:
        return special.betainc(*self.shapes, y)

    def above(self, y: Array) -> Array:
        return special.betainc(*self.shapes[::-1], 1 - y)

    def quantile(self, u: Array) -> Array:
        return special.betaincinv(*self.shapes, u)

    def statistic_at(self, scores: Array) -> Array:
        # A quantile near 1 is taken from the mirrored law, where it keeps its digits.
        (a, b), low = self.shapes, special.ndtr(scores) < self.below(np.array(0.5))
        side = np.where(low, 1, -1)
        y = special.betaincinv(
            np.where(low, a, b), np.where(low, b, a), special.ndtr(side * scores)
        )
        return side * special.logit(np.clip(y, 1e-300, 0.75))

    def draw(self, rng: np.random.Generator) -> Array:
        return np.clip(rng.beta(*self.shapes), 1e-300, 1 - 2.0**-53)


class Counts(Family):
    support, discrete = "a whole number, 0 or more", True

    @abstractmethod
    def log_carrier(self, y: Array) -> Array:
        """The log probability less natural()·y, up to a constant, and smooth in y."""

    @abstractmethod
    def _scipy(self, stats: Any) -> Any: ...

    def allows(self, y: Array) -> Array:
        return (y >= 0) & (y == np.floor(y))

    def softened(self, y: Array) -> Array:
        return np.maximum(y, 0.4)

    def quantile(self, u: Array) -> Array:
        return self._scipy(stats).ppf(u)


class Poisson(Counts):
    name, links, means = "poisson", ("log", "identity", "sqrt"), (1e-60, 1e18)

    def variance(self) -> Array:
        return self.mean

    def natural(self) -> Array:
        return np.log(self.mean)

    def log_carrier(self, y: Array) -> Array:
        return -special.gammaln(y + 1)

    def below(self, y: Array) -> Array:
        return special.gammaincc(y + 1, self.mean)

    def above(self, y: Array) -> Array:
        return special.gammainc(y, self.mean)

    def _scipy(self, stats: Any) -> Any:
        return stats.poisson(self.mean)

    def draw(self, rng: np.random.Generator) -> Array:
        return rng.poisson(self.mean).astype(float)


class NegativeBinomial(Counts):
    name, scale_meaning = "negative_binomial", "alpha, in the variance mean + alpha·mean²"
    links, means = Poisson.links, Poisson.means

    @property
    def odds(self) -> Array:
        return self.scale * self.mean

    def variance(self) -> Array:
        return self.mean * (1 + self.odds)

    def natural(self) -> Array:
        return -np.log1p(1 / self.odds)

    def log_carrier(self, y: Array) -> Array:
        return -special.betaln(y + 1, 1 / self.scale) - np.log(y + 1 / self.scale)

    def scale_score(self, t: Array) -> Array:
        size = 1 / self.scale
        return t / (1 + self.odds) - size * (special.psi(t + size) - special.psi(size))

    def below(self, y: Array) -> Array:
        return special.betainc(1 / self.scale, y + 1, 1 / (1 + self.odds))

    def above(self, y: Array) -> Array:
        return special.betainc(np.maximum(y, 1e-300), 1 / self.scale, self.odds / (1 + self.odds))

    def _scipy(self, stats: Any) -> Any:
        return stats.nbinom(1 / self.scale, 1 / (1 + self.odds))

    def draw(self, rng: np.random.Generator) -> Array:
        return rng.poisson(rng.gamma(1 / self.scale, self.odds)).astype(float)


class Binomial(Counts):
    name, support = "binomial", "a whole number from 0 to the number of trials"
    links, means = (*Beta.links, "log", "identity"), Beta.means

    def allows(self, y: Array) -> Array:
        return super().allows(y) & (y <= self.trials)

    def softened(self, y: Array) -> Array:
        return (y + 0.3) / (self.trials + 0.6)

    def variance(self) -> Array:
        return self.trials * self.mean * (1 - self.mean)

    def natural(self) -> Array:
        return special.logit(self.mean)

    def log_carrier(self, y: Array) -> Array:
        return -special.gammaln(y + 1) - special.gammaln(self.trials - y + 1)

    def below(self, y: Array) -> Array:
        return special.betainc(np.maximum(self.trials - y, 1e-300), y + 1, 1 - self.mean)

    def above(self, y: Array) -> Array:
        return special.betainc(np.maximum(y, 1e-300), self.trials - y + 1, self.mean)

    def _scipy(self, stats: Any) -> Any:
        return stats.binom(self.trials, self.mean)

    def draw(self, rng: np.random.Generator) -> Array:
        return np.asarray(rng.binomial(np.asarray(self.trials, int), self.mean), float)


class Logistic(Binomial):
    name, support = "logistic", "0 or 1"

    def below(self, y: Array) -> Array:
        return np.where(y > 0, 1, 1 - self.mean)

    def above(self, y: Array) -> Array:
        return np.where(y > 0, self.mean, 1)


FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        Gaussian,
        Logistic,
        Binomial,
        Poisson,
        NegativeBinomial,
        Gamma,
        Exponential,
        Beta,
    )
}
