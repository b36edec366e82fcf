"""Fit a distribution, by name or from scipy.stats."""

from mmdapps.distributions.fit import fit
from mmdapps.distributions.gaussians import GaussianMixture, MultivariateNormal, PointMass
from mmdapps.distributions.result import DistributionFit

__all__ = ["DistributionFit", "GaussianMixture", "MultivariateNormal", "PointMass", "fit"]
