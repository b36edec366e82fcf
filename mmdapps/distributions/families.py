"""The continuous families that have a name. scipy supplies their mathematics."""

from typing import Any

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.model import Model
from mmdapps.core.parameters import Parameter
from mmdapps.distributions.law import INF, Given, Law, invert, positive, real

Peer = tuple[str, dict[str, Any]]
LOC, SCALE, SHAPE, RATE = real("loc"), positive("scale"), positive("shape"), positive("rate")


def centre_and_spread(x: Array) -> tuple[Array, Array]:
    """The median of each sorted row, and half the range of its middle two thirds."""
    count = x.shape[-1]
    return x[..., count // 2], (x[..., -1 - count // 6] - x[..., count // 6]) / 2


class Normal(Law):
    name, parameters = "normal", (LOC, SCALE)

    def below(self, x: Array, loc: Any, scale: Any) -> Array:
        return special.ndtr((x - loc) / scale)

    def inverse(self, levels: Array, loc: Any, scale: Any) -> Array:
        return loc + scale * special.ndtri(levels)

    def guess(self, x: Array, given: Given) -> Any:
        return centre_and_spread(x)

    def peer(self, loc: Any, scale: Any) -> Peer:
        return "norm", {"loc": loc, "scale": scale}


class Uniform(Law):
    """From loc to loc + scale."""

    name, parameters, moving_support = "uniform", (LOC, SCALE), True

    def below(self, x: Array, loc: Any, scale: Any) -> Array:
        return np.minimum(np.maximum((x - loc) / scale, 0), 1)

    def inverse(self, levels: Array, loc: Any, scale: Any) -> Array:
        return loc + scale * levels

    def guess(self, x: Array, given: Given) -> Any:
        centre, spread = centre_and_spread(x)
        loc = given.get("loc", centre - given.get("scale", 3 * spread) / 2)
        return loc, 2 * (centre - loc)

    def peer(self, loc: Any, scale: Any) -> Peer:
        return "uniform", {"loc": loc, "scale": scale}


class Exponential(Law):
    name, parameters, ends = "exponential", (RATE,), (0, INF)

    def below(self, x: Array, rate: Any) -> Array:
        return -np.expm1(-rate * x)

    def inverse(self, levels: Array, rate: Any) -> Array:
        return -np.log1p(-levels) / rate

    def guess(self, x: Array, given: Given) -> Any:
        return (1 / x.mean(axis=-1),)

    def peer(self, rate: Any) -> Peer:
        return "expon", {"scale": 1 / rate}


class Gamma(Law):
    name, parameters, ends = "gamma", (SHAPE, RATE), (0, INF)

    def below(self, x: Array, shape: Any, rate: Any) -> Array:
        return special.gammainc(shape, rate * x)

    def inverse(self, levels: Array, shape: Any, rate: Any) -> Array:
        return special.gammaincinv(shape, levels) / rate

    def guess(self, x: Array, given: Given) -> Any:
        mean = x.mean(axis=-1)
        gap = np.log(mean) - np.log(x).mean(axis=-1)
        shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)  # near the likelihood's
        initial_shape = given.get("shape", given["rate"] * mean if "rate" in given else shape)
        return initial_shape, initial_shape / mean

    def peer(self, shape: Any, rate: Any) -> Peer:
        return "gamma", {"a": shape, "scale": 1 / rate}


class Beta(Law):
    name, parameters, ends = "beta", (positive("a"), positive("b")), (0, 1)

    def below(self, x: Array, a: Any, b: Any) -> Array:
        return special.betainc(a, b, x)

    def inverse(self, levels: Array, a: Any, b: Any) -> Array:
        return special.betaincinv(a, b, levels)

    def guess(self, x: Array, given: Given) -> Any:
        mean = x.mean(axis=-1)
        total = mean * (1 - mean) / x.var(axis=-1) - 1
        if given:
            total = given["a"] / mean if "a" in given else given["b"] / (1 - mean)
        return mean * total, (1 - mean) * total

    def peer(self, a: Any, b: Any) -> Peer:
        return "beta", {"a": a, "b": b}


class Cauchy(Law):
    name, parameters = "cauchy", (LOC, SCALE)

    def below(self, x: Array, loc: Any, scale: Any) -> Array:
        return np.arctan2(scale, loc - x) / np.pi

    def inverse(self, levels: Array, loc: Any, scale: Any) -> Array:
        nearer = np.minimum(levels, 1 - levels)
        return loc + scale * np.sign(levels - 0.5) / np.tan(np.pi * nearer)

    def guess(self, x: Array, given: Given) -> Any:
        centre, spread = centre_and_spread(x)
        return centre, 0.6 * spread

    def peer(self, loc: Any, scale: Any) -> Peer:
        return "cauchy", {"loc": loc, "scale": scale}


class Laplace(Law):
    name, parameters = "laplace", (LOC, SCALE)

    def below(self, x: Array, loc: Any, scale: Any) -> Array:
        tail = np.exp(-np.abs(x - loc) / scale) / 2
        return np.where(x < loc, tail, 1 - tail)

    def inverse(self, levels: Array, loc: Any, scale: Any) -> Array:
        return loc - scale * np.sign(levels - 0.5) * np.log(2 * np.minimum(levels, 1 - levels))

    def guess(self, x: Array, given: Given) -> Any:
        return centre_and_spread(x)

    def peer(self, loc: Any, scale: Any) -> Peer:
        return "laplace", {"loc": loc, "scale": scale}


class Student(Law):
    name = "student"
    parameters = (Parameter("df", 0, search=(0.1, 1000), reciprocal=True), LOC, SCALE)

    def below(self, x: Array, df: Any, loc: Any, scale: Any) -> Array:
        return special.stdtr(df, (x - loc) / scale)

    def inverse(self, levels: Array, df: Any, loc: Any, scale: Any) -> Array:
        depth = np.abs(special.stdtrit(df, np.minimum(levels, 1 - levels)))
        return loc + scale * np.sign(levels - 0.5) * depth

    def guess(self, x: Array, given: Given) -> Any:
        centre, spread = centre_and_spread(x)
        df = given.get("df", np.array([[1.0], [5.0]]))
        return df, centre, spread / special.stdtrit(df, 5 / 6)

    def peer(self, df: Any, loc: Any, scale: Any) -> Peer:
        return "t", {"df": df, "loc": loc, "scale": scale}


class Lognormal(Law):
    """The logarithm has mean log(scale) and standard deviation `shape`."""

    name, parameters, ends = "lognormal", (SHAPE, SCALE), (0, INF)

    def below(self, x: Array, shape: Any, scale: Any) -> Array:
        return special.ndtr(special.xlogy(1 / shape, x / scale))

    def inverse(self, levels: Array, shape: Any, scale: Any) -> Array:
        return scale * np.exp(shape * special.ndtri(levels))

    def guess(self, x: Array, given: Given) -> Any:
        centre, spread = centre_and_spread(np.log(x))
        return spread, np.exp(centre)

    def peer(self, shape: Any, scale: Any) -> Peer:
        return "lognorm", {"s": shape, "scale": scale}


class Weibull(Law):
    name, parameters, ends = "weibull", (SHAPE, SCALE), (0, INF)

    def below(self, x: Array, shape: Any, scale: Any) -> Array:
        return -np.expm1(-np.exp(np.minimum(special.xlogy(shape, x / scale), 10)))

    def inverse(self, levels: Array, shape: Any, scale: Any) -> Array:
        return scale * (-np.log1p(-levels)) ** (1 / shape)

    def guess(self, x: Array, given: Given) -> Any:
        centre, spread = centre_and_spread(np.log(x))
        shape = given.get("shape", 1.14 / spread)
        return shape, np.exp(centre + 0.37 / shape)

    def peer(self, shape: Any, scale: Any) -> Peer:
        return "weibull_min", {"c": shape, "scale": scale}


class Pareto(Law):
    """P(X > x) = (scale / x)^shape, from `scale` up."""

    name, parameters, moving_support = "pareto", (SHAPE, SCALE), True
    ends = (1e-300, INF)  # no scale makes 0 possible

    def below(self, x: Array, shape: Any, scale: Any) -> Array:
        return -np.expm1(-shape * np.log(np.maximum(x / scale, 1)))

    def inverse(self, levels: Array, shape: Any, scale: Any) -> Array:
        return scale * (1 - levels) ** (-1 / shape)

    def guess(self, x: Array, given: Given) -> Any:
        scale = given.get("scale", x[..., 0])
        return np.log(2) / np.log(centre_and_spread(x)[0] / scale), scale

    def peer(self, shape: Any, scale: Any) -> Peer:
        return "pareto", {"b": shape, "scale": scale}


class GAndK(Law):
    """loc + scale·z·(1 + 0.8·tanh(g·z/2))·(1 + z²)^k, for a standard normal z."""

    name = "g_and_k"
    parameters = (LOC, SCALE, real("g"), Parameter("k", 0, search=(0, 10), pad=0.5))
    draw = Model.draw

    @staticmethod
    def _bent(z: Array, g: Any, k: Any) -> Array:
        return z * (1 + 0.8 * np.tanh(g * z / 2)) * (1 + z * z) ** k

    def _scores(self, x: Array, loc: float, scale: float, g: float, k: float) -> Array:
        wanted, grid = np.arcsinh((x - loc) / scale), np.sinh(np.linspace(-4.3, 4.3, 129))
        return invert(lambda z: np.arcsinh(self._bent(z, g, k)), wanted, grid)

    def below(self, x: Array, *values: Any) -> Array:
        scores = np.vectorize(self._scores, signature="(n),(),(),(),()->(n)")
        if np.ndim(values[0]):
            return special.ndtr(scores(x, *(value[..., 0] for value in values)))
        return special.ndtr(self._scores(x, *values))

    def inverse(self, levels: Array, loc: Any, scale: Any, g: Any, k: Any) -> Array:
        z = special.ndtri(levels)
        return np.where(np.isinf(z), z, loc + scale * self._bent(z, g, k))

    def guess(self, x: Array, given: Given) -> Any:
        (centre, spread), k = centre_and_spread(x), given.get("k", np.array([[0.1], [0.6]]))
        skew = (x[..., -1 - x.shape[-1] // 6] - centre) / spread - 1
        return centre, spread / 2**k, 2 * np.arctanh(np.clip(skew / 0.8, -0.9, 0.9)), k

    def log_density(self, values: Array, points: Array) -> Array:
        z, (_, scale, g, k) = self._scores(points[:, 0], *values), values
        tilt = np.tanh(g * z / 2)
        slope = (1 + 0.8 * tilt) * (1 + 2 * k * z * z / (1 + z * z)) + 0.4 * g * z * (1 - tilt**2)
        return -z * z / 2 - np.log(np.sqrt(2 * np.pi) * scale * slope) - k * np.log1p(z * z)
