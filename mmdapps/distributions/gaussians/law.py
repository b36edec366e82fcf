"""Named parameters for a mixture of normal laws, and the way between them and its moments."""

from collections.abc import Hashable

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.model import Model
from mmdapps.core.parameters import Parameter
from mmdapps.distributions.gaussians.components import Components, entries
from mmdapps.distributions.law import invert

NAMES = {
    "full": "multivariate_normal",
    "diagonal": "diagonal_normal",
    "isotropic": "isotropic_normal",
    "zero": "point_mass",
}


class GaussianLaw(Model):
    """Its values are all weights but the last, then each component's locs, scales and rhos."""

    def __init__(self, columns: tuple[Hashable, ...], covariance: str, count: int) -> None:
        self.columns, self.covariance, self.count = columns, covariance, count
        width = self.width = len(columns)
        self.name = "gaussian_mixture" if count > 1 else NAMES[covariance]
        self.noise, self.smooth = width + (count > 1), count == 1
        self.discrete, self.has_density = covariance == "zero", covariance != "zero"
        self.has_cdf = self.has_density and width == 1
        self.entries = entries(width, covariance)
        self.correlated = tuple(side[width:] for side in self.entries)
        self.scales = {"zero": 0, "isotropic": 1}.get(covariance, width)
        tags = [f"[{column}]" for column in columns] if width > 1 else [""]
        pairs = [f"[{columns[a]},{columns[b]}]" for a, b in zip(*self.correlated, strict=True)]
        parameters = [Parameter(f"weight{number}", 0, 1) for number in range(1, count)]
        for number in range(1, count + 1) if count > 1 else [""]:
            parameters += [Parameter(f"loc{number}{tag}") for tag in tags]
            scale_tags = [""] if covariance == "isotropic" else tags[: self.scales]
            parameters += [Parameter(f"scale{number}{tag}", 0) for tag in scale_tags]
            parameters += [Parameter(f"rho{number}{pair}", -1, 1) for pair in pairs]
        self.parameters = tuple(parameters)

    def split(self, values: Array) -> list[Array]:
        """The listed weights, and the locs, scales and rhos with a row for each component."""
        own, ends = values[self.count - 1 :].reshape(self.count, -1), self.width + self.scales
        return [
            values[: self.count - 1],
            own[:, : self.width],
            own[:, self.width : ends],
            own[:, ends:],
        ]

    def components(self, values: Array) -> Components:
        weights, means, scales, rhos = self.split(values)
        shapes = np.tile(np.eye(self.width), (self.count, 1, 1))
        first, second = self.correlated
        shapes[:, first, second] = shapes[:, second, first] = rhos
        shapes *= scales[:, :, None] * scales[:, None] if self.scales else 0
        return Components(np.append(weights, 1 - weights.sum()), means.copy(), shapes)

    def values(self, components: Components) -> Array:
        weights, means, covariances = components
        variances, (first, second) = np.einsum("kii->ki", covariances), self.correlated
        rhos = covariances[:, first, second] / np.sqrt(variances[:, first])
        rhos /= np.sqrt(variances[:, second])
        if self.covariance == "isotropic":
            variances = variances.mean(axis=1, keepdims=True)
        own = np.hstack([means, np.sqrt(variances[:, : self.scales]), rhos])
        return np.concatenate([weights[:-1], own.ravel()])

    def simulate(self, values: Array, noise: Array) -> Array:
        """NaN where the values describe no law, which counts against them in a fit."""
        weights, means, covariances = components = self.components(values)
        if not components.valid():
            return np.full((len(noise), self.width), np.nan)
        roots = np.linalg.cholesky(covariances) if self.scales else covariances
        draws = special.ndtri(noise[:, : self.width])
        chosen = np.searchsorted(np.cumsum(weights[:-1]), noise[:, -1])
        for number, (mean, root) in enumerate(zip(means, roots, strict=True)):
            draws[chosen == number] = mean + draws[chosen == number] @ root.T
        return draws

    def log_density(self, values: Array, points: Array) -> Array:
        components = self.components(values)
        if not (self.has_density and components.valid()):
            return np.full(len(points), -np.inf)
        return components.log_density(points)

    def cdf(self, values: Array, x: Array) -> Array:
        weights, means, scales, _ = self.split(values)
        weights = np.append(weights, 1 - weights.sum())
        if not (weights.min() > 0 and scales.min() > 0):
            return np.full(np.shape(x), np.nan)
        z = (np.asarray(x)[..., None] - means[:, 0]) / scales[:, 0]
        return np.minimum(special.ndtr(z) @ weights, 1)

    def quantile(self, values: Array, levels: Array) -> Array:
        _, means, covariances = self.components(values)
        grid = np.unique(means + np.sqrt(covariances[:, 0]) * np.linspace(-9, 9, 145))
        found = invert(lambda x: self.cdf(values, x), levels, grid)
        return np.where((levels > 0) & (levels < 1), found, special.ndtri(levels))
