"""Coordinates for the coefficients in which the design is near to orthonormal."""

from dataclasses import dataclass

import numpy as np

from mmdapps.core.arrays import Array, chunks
from mmdapps.core.scale import centre_and_scale

REDUNDANT = 1e-11  # the part of a column that the earlier ones leave unexplained
FAR = 5.0  # robust standard deviations, beyond which a row has no more say in the basis


@dataclass(frozen=True)
class Basis:
    """values = matrix·x + base. The last coordinates are the coefficients in `own` themselves."""

    matrix: Array  # (column, coordinate)
    inverse: Array
    base: Array
    own: Array
    redundant: Array

    @classmethod
    def of(cls, design: Array, sample: Array, fixed: Array, own: Array) -> Basis:
        """For the (n, k) design and some of its rows. `fixed` is NaN where not fixed."""
        moving = np.flatnonzero(np.isnan(fixed))
        centre, scale = centre_and_scale(sample[:, moving])
        scale = np.where(scale > 0, scale, np.inf)

        def triangle(rows: Array) -> Array:
            rows = rows[:, moving]
            far = (np.abs(rows - centre) / scale).max(axis=1, initial=FAR)
            return triangular_root(rows * (FAR / far)[:, None])

        root = triangle(sample) / np.sqrt(len(sample))
        if _explained(root).any() and len(sample) < len(design):  # the sample may lack a level
            parts = [triangle(design[rows]) for rows in chunks(len(design), 2**14)]
            root = triangular_root(np.vstack(parts)) / np.sqrt(len(design))
        lost = _explained(root)
        mixed, kept = np.flatnonzero(~lost & ~own[moving]), np.flatnonzero(~lost & own[moving])
        order = np.concatenate([mixed, kept])
        if len(mixed) < len(moving):
            root = triangular_root(root[:, order])
            root[len(mixed) :, len(mixed) :] = np.eye(len(kept))
        matrix, inverse = np.zeros((len(fixed), len(order))), np.zeros((len(order), len(fixed)))
        matrix[moving[order]], inverse[:, moving[order]] = np.linalg.inv(root), root
        return cls(matrix, inverse, np.where(np.isnan(fixed), 0, fixed), moving[kept], moving[lost])

    def moved_by(self, directions: Array) -> Array:
        """The coefficients that change along any of these (coordinate, m) directions."""
        sizes = np.hypot.reduce(self.inverse, axis=0, initial=0)[:, None]  # of the user's columns
        effects = np.abs(self.matrix @ directions) * sizes
        return np.any(effects > 1e-3 * effects.max(axis=0), axis=1)

    def values(self, x: Array) -> Array:
        return self.matrix @ x[: self.matrix.shape[1]] + self.base


def triangular_root(rows: Array) -> Array:
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _explained(root: Array) -> Array:
    return np.abs(root.diagonal()) <= REDUNDANT * np.hypot.reduce(root, axis=0, initial=0)
