"""The discrete families that have a name."""

from typing import Any

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.parameters import Parameter
from mmdapps.distributions.families import RATE, Peer, centre_and_spread
from mmdapps.distributions.law import INF, Given, Law

PROB = Parameter("prob", 0, 1)


class Count(Law):
    discrete, ends = True, (0.0, INF)

    def _rounded_up(self, levels: Array, roots: Array, top: Any, *values: Any) -> Array:
        """Quantiles from the `roots` of a cdf that scipy continues between the whole numbers."""
        above = np.ceil(np.nan_to_num(roots))
        above -= self.below(np.maximum(above - 1, 0), *values) >= levels
        return np.where(levels < 1, np.minimum(above, top) * (levels > 0), top)


class Poisson(Count):
    name, parameters = "poisson", (RATE,)

    def below(self, x: Array, rate: Any) -> Array:
        return special.pdtr(x, rate)

    def inverse(self, levels: Array, rate: Any) -> Array:
        return self._rounded_up(levels, special.pdtrik(levels, rate), INF, rate)

    def guess(self, x: Array, given: Given) -> Any:
        return (np.maximum(x.mean(axis=-1), 0.01),)

    def peer(self, rate: Any) -> Peer:
        return "poisson", {"mu": rate}


class Geometric(Count):
    """The number of trials up to the first success, and with it."""

    name, parameters, ends = "geometric", (PROB,), (1, INF)

    def below(self, x: Array, prob: Any) -> Array:
        return -np.expm1(x * np.log1p(-prob))

    def inverse(self, levels: Array, prob: Any) -> Array:
        return np.ceil(np.log1p(-levels) / np.log1p(-prob))

    def guess(self, x: Array, given: Given) -> Any:
        return (np.minimum(1 / x.mean(axis=-1), 0.99),)

    def peer(self, prob: Any) -> Peer:
        return "geom", {"p": prob}


class Binomial(Count):
    name, moving_support = "binomial", True
    parameters = (Parameter("size", 0, search=(1, 1e12), reciprocal=True, integer=True), PROB)

    def below(self, x: Array, size: Any, prob: Any) -> Array:
        return np.where(
            x < size, special.betaincc(np.minimum(x, size) + 1, np.maximum(size - x, 1), prob), 1.0
        )

    def inverse(self, levels: Array, size: Any, prob: Any) -> Array:
        return self._rounded_up(levels, special.bdtrik(levels, size, prob), size, size, prob)

    def guess(self, x: Array, given: Given) -> Any:
        mean = np.maximum(x.mean(axis=-1), 0.01)
        prob = given.get("prob", np.maximum(1 - x.var(axis=-1) / mean, 0.1))
        size = given.get("size", np.maximum(np.round(mean / prob), x[..., -1].clip(1)))
        return size, np.minimum(mean / size, 1 - 0.01 / size)

    def peer(self, size: Any, prob: Any) -> Peer:
        return "binom", {"n": int(size), "p": prob}


class NegativeBinomial(Count):
    """The number of failures before `size` successes, which need not be a whole number."""

    name = "negative_binomial"
    parameters = (Parameter("size", 0, search=(1e-6, 1e6), reciprocal=True), PROB)

    def below(self, x: Array, size: Any, prob: Any) -> Array:
        return special.betainc(size, x + 1, prob)

    def inverse(self, levels: Array, size: Any, prob: Any) -> Array:
        return self._rounded_up(levels, special.nbdtrik(levels, size, prob), INF, size, prob)

    def guess(self, x: Array, given: Given) -> Any:
        mean = np.maximum(x.mean(axis=-1), 0.01)
        prob = given.get("prob", mean / np.maximum(x.var(axis=-1), 1.2 * mean))
        size = given.get("size", mean * prob / (1 - prob))
        return size, size / (size + mean)

    def peer(self, size: Any, prob: Any) -> Peer:
        return "nbinom", {"n": size, "p": prob}


class DiscreteUniform(Count):
    """The whole numbers from `low` to `high`, both included."""

    name, ends, moving_support = "discrete_uniform", (-INF, INF), True
    parameters = (Parameter("low", integer=True), Parameter("high", integer=True))

    def below(self, x: Array, low: Any, high: Any) -> Array:
        return np.clip((x + 1 - low) / np.where(high < low, np.nan, high + 1 - low), 0, 1)

    def inverse(self, levels: Array, low: Any, high: Any) -> Array:
        return np.where(levels > 0, low - 1 + np.ceil(levels * (high + 1 - low)), low)

    def guess(self, x: Array, given: Given) -> Any:
        centre, spread = centre_and_spread(x)
        return np.round([x[..., 0], centre - 1.5 * spread]), np.round(
            [x[..., -1], centre + 1.5 * spread]
        )

    def peer(self, low: Any, high: Any) -> Peer:
        return "randint", {"low": int(low), "high": int(high) + 1}
