"""The laws of a shock, with mean 0 and variance 1. `shape` holds their own parameters."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice
from mmdapps.core.efficiency import Rule
from mmdapps.core.parameters import Parameter

MIXED_NORMALS = 8


class Mixture(NamedTuple):
    """A law as a mixture of centred normals."""

    masses: Array
    variances: Array
    slopes: Array  # of each log variance, in the law's log variance and then in its shape


class Normal:
    name = "normal"
    parameters: tuple[Parameter, ...] = ()
    start: tuple[float, ...] = ()

    def shape(self, values: Array) -> Array:
        """Its own parameters, which are the last of a model's."""
        return values[len(values) - len(self.parameters) :]

    def unit(self, shape: Array) -> float:
        """In which a shock is called large, and a kernel wide."""
        return 1.0

    def mixture(self, shape: Array) -> Mixture:
        return Mixture(np.ones(1), np.ones(1), np.ones((1, 1)))

    def log_density(self, z: Array, shape: Array) -> Array:
        return -(z * z + math.log(2 * math.pi)) / 2

    def scores(self, z: Array, shape: Array) -> Array:
        """The log density's derivatives in z, in the log variance, and in the shape."""
        return np.array([-z, (z * z - 1) / 2])

    def cdf(self, z: Array, shape: Array) -> Array:
        return special.ndtr(z)

    def draw(self, size: int | tuple[int, ...], shape: Array, rng: np.random.Generator) -> Array:
        return rng.standard_normal(size)

    def text(self, shape: Array) -> str:
        return "z[t] is standard normal"

    def rule(self, shape: Array) -> Rule:
        steps = np.linspace(-4.0, 4.0, 161)
        points = np.sinh(steps)
        masses = np.exp(self.log_density(points, shape)) * np.cosh(steps)
        return Rule(points[:, None], masses / masses.sum(), self.scores(points, shape))


class Student(Normal):
    name = "student"
    parameters = (Parameter("df", 2.0, search=(2.05, 200.0), reciprocal=True),)
    start = (8.0,)

    def unit(self, shape: Array) -> float:
        """Below 4 degrees of freedom the variance is mostly the far tails', so the body sets it."""
        return min(math.sqrt(2 - 4 / shape[0]), 1.0)

    def mixture(self, shape: Array) -> Mixture:
        (levels, masses), df = _levels(), float(shape[0])
        below, variances, above = (
            (near - 2) / (2 * special.gammaincinv(near / 2, levels))
            for near in (df - 1e-4, df, df + 1e-4)
        )
        slopes = np.array([np.ones(len(masses)), np.log(above / below) / 2e-4])
        return Mixture(masses, variances, slopes)

    def log_density(self, z: Array, shape: Array) -> Array:
        df = shape[0]
        constant = special.betaln(df / 2, 0.5) + math.log(df - 2) / 2
        return -(df + 1) / 2 * np.log1p(z * z / (df - 2)) - constant

    def scores(self, z: Array, shape: Array) -> Array:
        df = shape[0]
        pull = (df + 1) * z / (df - 2 + z * z)
        spread = (z * pull - 1) / 2
        tails = special.digamma((df + 1) / 2) - special.digamma(df / 2) - np.log1p(z * z / (df - 2))
        return np.array([-pull, spread, tails / 2 + spread / (df - 2)])

    def cdf(self, z: Array, shape: Array) -> Array:
        return special.stdtr(shape[0], z * math.sqrt(shape[0] / (shape[0] - 2)))

    def draw(self, size: int | tuple[int, ...], shape: Array, rng: np.random.Generator) -> Array:
        return rng.standard_t(shape[0], size) * math.sqrt(1 - 2 / shape[0])

    def text(self, shape: Array) -> str:
        return f"z[t] is Student with {shape[0]:.3g} degrees of freedom and variance 1"


@lru_cache(maxsize=1)
def _levels() -> tuple[Array, Array]:
    scores, masses = special.roots_hermitenorm(MIXED_NORMALS)
    return special.ndtr(scores), masses / masses.sum()


LAWS = {law.name: law for law in (Normal(), Student())}


def law_named(name: str) -> Normal:
    check_choice("innovations", name, LAWS)
    return LAWS[name]
