"""A Gaussian kernel's integrals against normal laws, with their derivatives in the moments.

The kernel exp(−½ rᵀT⁻¹r) is given by its covariance T. Derivatives are listed as the value itself,
those in the mean, and those in the covariance `entries`. By the heat equation, the last are second
derivatives in the mean, halved on the diagonal. So all of them are Hermite polynomials.
"""

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.distributions.gaussians.components import transformed, whitening


class Blur:
    """r ↦ E k(r + Z, 0), for a stack of centred normal laws Z.

    Offsets r from their means have shape (..., d, n), and weights (..., n).
    """

    def __init__(self, kernel: Array, covariances: Array, entries: tuple[Array, Array]) -> None:
        self.matrix, self.entries = whitening(kernel + covariances), entries
        self.precision = transformed(self.matrix.swapaxes(-1, -2), self.matrix.swapaxes(-1, -2))
        ratios = np.einsum("...ii->...i", self.matrix) / whitening(kernel).diagonal()
        self.peak = ratios.prod(axis=-1, keepdims=True)
        self.halves = np.where(entries[0] == entries[1], 0.5, 1)

    def heights(self, offsets: Array) -> tuple[Array, Array]:
        """And the slopes of their logarithms in the mean."""
        z = transformed(self.matrix, offsets)
        heights = self.peak * np.exp(-0.5 * np.einsum("...in,...in->...n", z, z))
        return heights, transformed(self.matrix.swapaxes(-1, -2), z)

    def sums(self, offsets: Array, weights: Array) -> Array:
        """The weighted sums of the value and its derivatives."""
        (heights, y), (i, j) = self.heights(offsets), self.entries
        masses = (weights * heights)[..., None]
        total = masses.sum(axis=-2)
        if len(i) > y.shape[-2]:
            squares = (y @ (masses * y.swapaxes(-1, -2)))[..., i, j]
        else:
            squares = (y**2 @ masses)[..., i, 0]
        bends = self.halves * (squares - total * self.precision[..., i, j])
        return np.concatenate([total, (y @ masses)[..., 0], bends], axis=-1)

    def _products(self, y: Array) -> Array:
        """What multiplies each row's height in the value and its derivatives, but for `halves`."""
        i, j = self.entries
        squares = y[..., i, :] * y[..., j, :] - self.precision[..., i, j, None]
        return np.concatenate([np.ones_like(y[..., :1, :]), y, squares], axis=-2)

    def each(self, offsets: Array, weights: Array) -> Array:
        """The terms of `sums`, with the rows along the last axis."""
        heights, y = self.heights(offsets)
        listed = self._products(y)
        listed *= (weights * heights)[..., None, :]
        listed[..., 1 + y.shape[-2] :, :] *= self.halves[:, None]
        return listed

    def second_sums(self, offsets: Array, weights: Array) -> Array:
        """The same for derivatives of derivatives: products of two, less the Hermite terms."""
        (heights, y), (i, j), precision = self.heights(offsets), self.entries, self.precision
        listed = self._products(y)
        sums = (listed * (weights * heights)[..., None, :]) @ listed.swapaxes(-1, -2)
        means, rest = slice(1, 1 + y.shape[-2]), slice(1 + y.shape[-2], None)
        total, first = sums[..., :1, :1], sums[..., means, :1]
        third = precision[..., i, :] * first[..., j, :] + precision[..., j, :] * first[..., i, :]
        sums[..., rest, means] -= third
        sums[..., means, rest] -= third.swapaxes(-1, -2)
        second = sums[..., means, means] - total * precision / 2
        for a, b in (i, j), (j, i):
            own, other = precision[..., a, :], second[..., b, :]
            sums[..., rest, rest] -= own[..., i] * other[..., j] + own[..., j] * other[..., i]
        sums[..., means, means] -= total * precision
        halves = np.append(np.ones(rest.start), self.halves)
        return sums * halves * halves[:, None]
