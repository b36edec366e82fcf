"""Normal laws of several columns, point masses and Gaussian mixtures."""

from mmdapps.distributions.gaussians.model import (
    GaussianMixture,
    GaussianModel,
    MultivariateNormal,
    PointMass,
    restore,
)

__all__ = ["GaussianMixture", "GaussianModel", "MultivariateNormal", "PointMass", "restore"]
