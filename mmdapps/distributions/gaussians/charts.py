"""The coordinates in which a fit moves Gaussian components.

A chart's Jacobian has a column for each component's weight, means and moving covariance entries.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy import sparse
lazy from scipy.linalg import helmert

from mmdapps.core.arrays import Array
from mmdapps.core.covariance import Influences
from mmdapps.core.parameters import Parameter, Space
from mmdapps.distributions.gaussians.components import Components, symmetric, tiles, whitening
from mmdapps.distributions.gaussians.law import GaussianLaw

LARGEST_DENSE = 2**15


def _matrix(pieces: list[tuple[Any, Any, Any]], shape: tuple[int, int]) -> Any:
    """From (rows, columns, values) that broadcast. A large one is sparse."""
    flat = [[part.ravel() for part in np.broadcast_arrays(*piece)] for piece in pieces]
    rows, columns, values = map(np.concatenate, zip(*flat, strict=True))
    if shape[0] * shape[1] > LARGEST_DENSE:
        return sparse.csr_array((values, (rows, columns)), shape)
    matrix = np.zeros(shape)
    matrix[rows, columns] = values
    return matrix


class Chart:
    """The law's own parameters, in the data's units."""

    def __init__(self, law: GaussianLaw, space: Space) -> None:
        self.law, self.space = law, space
        self.block = 1 + law.width + len(law.entries[0])

    def points(self, points: Array) -> Array:
        """The data in the chart's units."""
        return points

    def covariance(self, covariance: Array) -> Array:
        return covariance

    def coordinates(self, values: Array) -> Array:
        return self.space.coordinates(values)

    def values(self, x: Array) -> Array:
        return self.space.values(x)

    def components(self, x: Array) -> Components:
        return self.law.components(self.space.values(x))

    def jacobian(self, x: Array) -> Any:
        """Of the weights; and of the other moments, times their component's weight."""
        law, values, slopes = self.law, self.space.values(x), self.space.slopes(x)
        weights, _, covariances = law.components(values)
        listed, locs, scales, rhos = law.split(np.arange(len(x)))
        (first, second), width = law.entries, law.width
        starts, weights = self.block * np.arange(law.count)[:, None], weights[:, None]
        pieces: list[Any] = [(listed, starts[:-1, 0], 1.0), (listed, starts[-1], -1.0)]
        pieces.append((locs, starts + 1 + np.arange(width), weights))
        if law.scales:
            scales = np.broadcast_to(scales, locs.shape)
            cells = starts + 1 + width + np.arange(len(first))
            moved = weights * covariances[:, first, second]
            moved[:, :width] *= 2
            a, b = scales[:, first], scales[:, second[width:]]
            pieces += [
                (a, cells, moved / values[a]),
                (b, cells[:, width:], moved[:, width:] / values[b]),
                (rhos, cells[:, width:], weights * values[a[:, width:]] * values[b]),
            ]
        pieces = [(rows, columns, slopes[rows] * each) for rows, columns, each in pieces]
        return _matrix(pieces, (len(x), law.count * self.block))

    def on_values(self, x: Array, influences: Influences) -> Influences:
        """Influences on the law's parameters, from those on the coordinates."""
        return influences.scaled(self.space.slopes(x))


class WhiteChart(Chart):
    """The mean and covariance of one free normal law, on data that a pilot has whitened.

    They stay well apart however collinear the columns are. The variances are turned into their
    sum and its contrasts, so that a round kernel's curvature is diagonal.
    """

    def __init__(self, law: GaussianLaw, pilot: Components) -> None:
        super().__init__(law, Space([Parameter("moment")] * len(law.parameters)))
        self.centre, self.matrix = pilot.means[0], whitening(pilot.covariances[0])
        self.root, self.turn = pilot.covariances[0] @ self.matrix, helmert(law.width, full=True)

    def points(self, points: Array) -> Array:
        return (self.matrix.T @ (points - self.centre).T).T

    def covariance(self, covariance: Array) -> Array:
        return self.matrix.T @ covariance @ self.matrix

    def coordinates(self, values: Array) -> Array:
        _, means, covariances = self.law.components(values)
        listed, width = self.covariance(covariances[0])[self.law.entries], self.law.width
        return np.concatenate([self.points(means)[0], self.turn @ listed[:width], listed[width:]])

    def _moments(self, x: Array) -> tuple[Array, Array]:
        """For a stack of coordinates."""
        width = self.law.width
        listed = np.hstack([x[:, width : 2 * width] @ self.turn, x[:, 2 * width :]])
        return x[:, :width], symmetric(listed, width)

    def _in_units(self, x: Array) -> tuple[Array, Array]:
        means, covariances = self._moments(x)
        return means @ self.root.T, self.root @ covariances @ self.root.T

    def components(self, x: Array) -> Components:
        return Components(np.ones(1), *self._moments(x[None]))

    def values(self, x: Array) -> Array:
        offsets, covariances = self._in_units(x[None])
        return self.law.values(Components(np.ones(1), self.centre + offsets, covariances))

    @cached_property
    def _jacobian(self) -> Any:
        count, width = self.block - 1, self.law.width
        plain, turned = np.r_[:width, 2 * width : count], np.arange(width, 2 * width)
        pieces = [(plain, plain + 1, 1.0), (turned[:, None], turned + 1, self.turn)]
        return _matrix(pieces, (count, self.block))

    def jacobian(self, x: Array) -> Any:
        return self._jacobian

    def on_values(self, x: Array, influences: Influences) -> Influences:
        _, _, (scales,), (rhos,) = self.law.split(self.values(x))
        (first, second), rows = self.law.correlated, np.empty_like(influences.rows)
        for part in tiles(rows.shape[1], len(x)):
            means, covariances = self._in_units(influences.rows[:, part].T)
            covariances /= np.outer(scales, scales)
            logs = np.einsum("nii->ni", covariances) / 2
            turns = covariances[:, first, second] - rhos * (logs[:, first] + logs[:, second])
            rows[:, part] = np.hstack([means, scales * logs, turns]).T
        lost = np.full(len(x), influences.unidentified.any())
        return replace(influences, rows=rows, unidentified=lost)
