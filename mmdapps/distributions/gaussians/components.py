"""Weighted normal laws, and the order in which their moments are listed."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array, chunks

TILE_ENTRIES = 2**16


class Components(NamedTuple):
    weights: Array  # (k,)
    means: Array  # (k, d)
    covariances: Array  # (k, d, d)

    def pooled(self) -> Array:
        """The covariance within a component, on average."""
        return np.tensordot(self.weights, self.covariances, 1)

    def taken(self, order: Any) -> Components:
        return Components(*(part[order] for part in self))

    def valid(self) -> bool:
        try:
            if self.covariances.any():
                np.linalg.cholesky(self.covariances)
        except np.linalg.LinAlgError:
            return False
        return bool(self.weights.min() > 0)

    def squared_distances(self, points: Array) -> Array:
        """Mahalanobis distances, of shape (k, n)."""
        found, matrices = np.empty((len(self.means), len(points))), whitening(self.covariances)
        for rows in tiles(len(points), self.means.size):
            z = transformed(matrices, points[rows].T - self.means[..., None])
            found[:, rows] = np.einsum("kin,kin->kn", z, z)
        return found

    def log_density(self, points: Array) -> Array:
        volumes = np.linalg.slogdet(2 * np.pi * self.covariances)[1] / 2
        each = (np.log(self.weights) - volumes)[:, None] - self.squared_distances(points) / 2
        return special.logsumexp(each, axis=0)


def tiles(count: int, numbers: int) -> Iterable[slice]:
    """Slices of `count` rows that stay in the cache, if a row takes so many numbers."""
    return chunks(count, TILE_ENTRIES // numbers + 1)


def _wide_diagonal(matrix: Array) -> bool:
    """Whether it pays to skip the zeros."""
    if matrix.shape[-1] <= 16:
        return False
    return np.count_nonzero(matrix) == np.count_nonzero(np.einsum("...ii->...i", matrix))


def whitening(covariance: Array) -> Array:
    """W such that x @ W has unit covariance, for one matrix or a stack."""
    scales = np.sqrt(np.einsum("...ii->...i", covariance))[..., None]
    if _wide_diagonal(covariance):
        return np.eye(covariance.shape[-1]) / scales
    root = np.linalg.cholesky(covariance / scales / scales.swapaxes(-1, -2))
    return np.linalg.inv(root).swapaxes(-1, -2) / scales


def transformed(matrix: Array, offsets: Array) -> Array:
    """Wᵀ @ offsets, for offsets that stand in columns."""
    if matrix.shape[-1] == 1 or _wide_diagonal(matrix):
        return np.einsum("...ii->...i", matrix)[..., None] * offsets
    return matrix.swapaxes(-1, -2) @ offsets


def entries(width: int, covariance: str) -> tuple[Array, Array]:
    """The rows and columns of the covariances that a model can move: variances come first."""
    diagonal = np.arange(0 if covariance == "zero" else width)
    upper = np.triu_indices(width if covariance == "full" else 0, 1)
    return np.concatenate([diagonal, upper[0]]), np.concatenate([diagonal, upper[1]])


def symmetric(listed: Array, width: int) -> Array:
    """Matrices from their entries, which lie along the last axis in the order of `entries`."""
    rows, columns = entries(width, "full")
    places = np.empty((width, width), int)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return listed.take(places, axis=-1)
