"""Weighted samples on the line, and the cells and slices on which distances compare them."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.noise import quasi_uniforms
from mmdapps.core.scale import centre_and_scale

MOST_BINNED_COLUMNS = 3
FENCES = 4.0 * 2 ** np.arange(4)  # robust standard deviations; beyond them outliers are alone


class Line(NamedTuple):
    """A sample of one column: its distinct values in order, and their shares of the weight."""

    values: Array
    shares: Array

    @classmethod
    def of(cls, x: Array, weights: Array) -> Line:
        if weights.min() == weights.max():
            x = np.sort(x)
        else:
            order = np.argsort(x)
            order = order[weights[order] > 0]
            x, weights = x[order], weights[order]
        if (distinct := x[1:] != x[:-1]).all():
            return cls(x, weights / weights.sum())
        first = np.flatnonzero(np.append(True, distinct))
        return cls(x[first], np.add.reduceat(weights, first) / weights.sum())

    def cdf(self, x: Array) -> Array:
        return np.append(0.0, np.cumsum(self.shares))[np.searchsorted(self.values, x, "right")]

    def ranks(self, levels: Array) -> Array:
        """The positions in `values` of the quantiles."""
        found = np.searchsorted(np.cumsum(self.shares), levels - 1e-12)
        return np.minimum(found, len(self.values) - 1)

    def spanning(self, cells: int) -> Array:
        """The positions of quantiles that split the sample, more finely in its tails."""
        return np.unique(self.ranks(np.sin(np.linspace(0, np.pi / 2, cells + 1)) ** 2))

    def centre_and_scale(self) -> tuple[float, float]:
        even = self.values[self.ranks((np.arange(1023) + 0.5) / 1023)]
        centre, scale = centre_and_scale(even[:, None])
        return float(centre[0]), float(scale[0] or np.ptp(self.values) or 1.0)

    def just_below(self, x: Array) -> Array:
        """Points that separate an atom at each x from all that lies under it."""
        gap = np.diff(self.values).min(initial=self.centre_and_scale()[1])
        return np.minimum(x - 1e-6 * gap, np.nextafter(x, -np.inf))


def bin_count(rows: float, columns: int) -> int:
    """Bins along each column, few enough that nearly all of them hold several rows."""
    return max(round(2 * rows ** (1 / 3) if columns == 1 else rows ** (1 / (columns + 1.5))), 3)


def bin_edges(line: Line, bins: int, discrete: bool, alone: bool) -> Array:
    """The upper ends of all bins but the last. Counts with few values get a bin for each.

    A column that is `alone` can afford finer bins in its tails.
    """
    values = line.values
    if discrete and len(values) <= 2 * bins + 10:
        return np.unique([line.just_below(values), values])
    levels = np.arange(1, bins) / bins
    inner = np.unique(line.ranks(np.sin(np.pi / 2 * levels) ** 2 if alone else levels))
    inner = inner[inner < len(values) - 1]
    centre, scale = line.centre_and_scale()
    fences = centre + scale * np.append(-FENCES, FENCES)
    # A fence with nothing beyond it would only add an empty bin.
    fences = fences[(fences > values[0]) & (fences < values[-1])]
    return np.unique(np.append((values[inner] + values[inner + 1]) / 2, fences))


def check_binnable(name: str, columns: int) -> None:
    if columns > MOST_BINNED_COLUMNS:
        raise ValueError(
            f"{name!r} compares bins, and in {columns} columns nearly all would be empty; the "
            f'limit is {MOST_BINNED_COLUMNS}. Use "mmd", "energy" or "wasserstein".'
        )


def bin_of(points: Array, edges: list[Array]) -> Array:
    """Each point's bin in the product of the columns' bins."""
    index = np.zeros(len(points), dtype=np.intp)
    for column, own in zip(points.T, edges, strict=True):
        index = index * (len(own) + 1) + np.searchsorted(own, column)
    return index


def bin_masses(points: Array, weights: Array, edges: list[Array]) -> Array:
    return np.bincount(bin_of(points, edges), weights, math.prod(len(e) + 1 for e in edges))


def slices(columns: int, count: int, rng: np.random.Generator) -> Array:
    """About `count` unit vectors, as rows, spread evenly over all directions."""
    if columns == 1:
        return np.ones((1, 1))
    if columns == 2:
        angles = (np.arange(count) + 0.5) * np.pi / count
        return np.column_stack([np.cos(angles), np.sin(angles)])
    # Whole orthonormal frames weigh every direction alike, however few of them there are.
    frames = -(-count // columns)
    normals = special.ndtri(quasi_uniforms(1 << (frames - 1).bit_length(), columns**2, rng))
    turned = np.linalg.qr(normals[:frames].reshape(frames, columns, columns))[0]
    return turned.reshape(-1, columns)
