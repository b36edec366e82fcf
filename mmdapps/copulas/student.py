"""The Student law's cdf and quantile, interpolated: ten times as fast, and good to about 1e-9.

Infinite degrees of freedom give the normal law.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.interpolation import OddCurve

DEEPEST = 8.0  # normal scores are tabulated this far, which is a probability of 6e-16


def log_pdf(df: float, t: Array) -> Array:
    return log_radial_density(df, t * t, 1)


def log_radial_density(df: float, squared_radius: Array, dimension: int) -> Array:
    """The log density of the spherical Student law."""
    if df == math.inf:
        return -(squared_radius + dimension * math.log(2 * math.pi)) / 2
    constant = math.lgamma((df + dimension) / 2) - math.lgamma(df / 2)
    constant -= dimension * math.log(df * math.pi) / 2
    return constant - (df + dimension) / 2 * np.log1p(squared_radius / df)


def _stretch(df: float, z: Array, t: Array) -> Array:
    """The derivative of asinh(t) in the normal score z."""
    return np.exp(log_pdf(math.inf, z) - log_pdf(df, t)) / np.hypot(1, t)


@lru_cache(maxsize=64)
def _from_scores(df: float) -> OddCurve:
    z = np.linspace(0, DEEPEST, 385)
    t = np.append(0, -special.stdtrit(df, special.ndtr(-z[1:])))
    return OddCurve(z[1], np.arcsinh(t), _stretch(df, z, t))


@lru_cache(maxsize=64)
def _to_scores(df: float) -> OddCurve:
    y = np.linspace(0, np.arcsinh(-special.stdtrit(df, special.ndtr(-DEEPEST))), 769)
    z = -special.ndtri(special.stdtr(df, -np.sinh(y)))
    return OddCurve(y[1], z, 1 / _stretch(df, z, np.sinh(y)))


def quantile(df: float, u: Array) -> Array:
    z = special.ndtri(u)
    return z if df == math.inf else np.sinh(_from_scores(df)(z))


def cdf(df: float, t: Array) -> Array:
    return special.ndtr(t if df == math.inf else _to_scores(df)(np.arcsinh(t)))
