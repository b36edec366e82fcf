"""Robust pilots for normal laws, and the rows' tail probabilities under them."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array, chunks
from mmdapps.core.problem import TooFewRows
from mmdapps.core.scale import NORMAL_MAD, centre_and_scale
from mmdapps.distributions.gaussians.components import Components, whitening

PILOT_ROWS, ROWS_PER_COLUMN = 2048, 60
TIED = 0.4  # of a column at its median, from which trimming would leave little else
COLLINEAR = 1e-13  # the least eigenvalue of a correlation matrix
TRIMMED = 0.025
FROM_ROWS, PURSUIT_STEPS, DIRECTIONS = 32, 8, 6
LINE_CUT, LINE_SHRINKAGE, STRAY = 2.24, 0.923, 3.0  # trimmed at 2.5%, a normal law shrinks so much


class Sketch(NamedTuple):
    """Some rows that stand for the data, in robust standard deviations from the medians."""

    z: Array
    centre: Array
    scale: Array
    padding: Array  # a variance that each column adds to any covariance that judges rows
    repeats: float  # how many of these rows stand for one independent row

    @classmethod
    def of(cls, points: Array, weights: Array) -> Sketch:
        rows = np.flatnonzero(weights)
        rows = rows[np.argsort(points[rows, 0])]
        shares, count = weights[rows] / weights.sum(), len(rows)
        most = max(PILOT_ROWS, ROWS_PER_COLUMN * min(points.shape[1], 50))
        if count > most or np.ptp(shares):
            rows = rows[np.searchsorted(np.cumsum(shares), (np.arange(most) + 0.5) / most)]
        centre, scale = centre_and_scale(points[rows])
        scale = np.where(scale > 0, scale, 1.0)
        z = np.clip(points[rows] - centre, -1e12 * scale, 1e12 * scale) / scale
        padding = 0.5 * (np.mean(z == 0, axis=0) >= TIED)
        return cls(z, centre, scale, padding, max(len(z) * (shares @ shares), 1))

    def in_units(self, components: Components) -> Components:
        weights, means, covariances = components
        means = self.centre + self.scale * means
        return Components(weights, means, covariances * np.outer(self.scale, self.scale))

    def padded(self, components: Components) -> Components:
        """Of components in the data's units."""
        padding = np.diag(self.padding * self.scale**2)
        return components._replace(covariances=components.covariances + padding)


def _freedom(count: Any, width: int, full: bool) -> tuple[Any, Any]:
    """Hotelling's law: a new row's distance, times the first, is F with the second's freedom."""
    freedom = np.maximum(count - (width if full else 1), 1)
    return freedom / (count + 1) / width, freedom


def tail_probability(
    components: Components, points: Array, count: float, full: bool, most: float
) -> Array:
    """Chi-square tails, widened for moments that come from `count` rows. The kindest law counts.

    Tails are costly, so any above `most` is returned as 1.
    """
    width, tail = points.shape[1], np.ones(len(points))
    counts = np.maximum(components.weights * count, width * full + 1)[:, None]
    factor, freedom = _freedom(counts, width, full)
    reach = special.fdtri(width, freedom, 1 - most)
    for rows in chunks(len(points), 2**15):
        ratios = factor * components.squared_distances(points[rows])
        far = np.all(ratios >= reach, axis=0)
        tail[rows][far] = special.fdtrc(width, freedom, ratios[:, far]).max(axis=0)
    return tail


class NormalPilot:
    """Finds the majority's normal law, from a core of rows that grows by all that fit it."""

    def __init__(self, sketch: Sketch, covariance: str) -> None:
        self.sketch, self.z, self.full = sketch, sketch.z, covariance == "full"
        self.isotropic, (self.count, self.width) = covariance == "isotropic", sketch.z.shape
        self.half = (self.count + self.width * self.full + 2) // 2

    def _covariance(self, offsets: Array) -> Array:
        if self.full:
            return offsets.T @ offsets / len(offsets) + np.diag(self.sketch.padding)
        variances = np.mean(offsets**2, axis=0) + self.sketch.padding
        if self.isotropic:
            variances = np.mean(variances * self.sketch.scale**2) / self.sketch.scale**2
        return np.diag(variances)

    def _fitted(self, kept: Array, inflation: float = 1.0) -> Components:
        mean = self.z[kept].mean(axis=0)
        covariance = inflation * self._covariance(self.z[kept] - mean)
        if covariance.diagonal().min() <= 0:
            raise np.linalg.LinAlgError
        if (
            self.full
            and np.max(whitening(covariance) ** 2 * covariance.diagonal()[:, None]) > 1 / COLLINEAR
        ):
            raise np.linalg.LinAlgError
        return Components(np.ones(1), mean[None], covariance[None])

    def _nearest(self, squares: Array) -> Array:
        return squares <= np.partition(squares, self.half - 1)[self.half - 1]

    def _reach(self, kept: Array, tail: float) -> float:
        factor, freedom = _freedom(kept.sum() / self.sketch.repeats, self.width, self.full)
        return special.fdtri(self.width, freedom, 1 - tail) / factor

    def _shrinkage(self, share: float) -> float:
        """Of the covariance of this central share of a normal law."""
        return special.chdtr(self.width + 2, special.chdtri(self.width, 1 - share)) / share

    def _grown(self, kept: Array, share: float) -> tuple[Components, Array, Array]:
        """The fit, the distances and the rows, once no more than the usual tail is left out."""
        for _ in range(12):
            law = self._fitted(kept, 1 / self._shrinkage(share))
            squares = law.squared_distances(self.z)[0]
            before, kept = kept, (squares <= self._reach(kept, TRIMMED)) | self._nearest(squares)
            if share == 1 - TRIMMED and np.mean(kept != before) < 0.002:
                break
            share = 1 - TRIMMED
        return law, squares, kept

    def _strays(self, kept: Array) -> Array:
        """Rows apart from the majority along the directions in which the kept ones are skewed.

        A cluster of outliers can hide inside the covariance that it inflates, but not from this.
        """
        _, (mean,), (covariance,) = self._fitted(kept)
        matrix = whitening(covariance)
        white = (self.z - mean) @ matrix
        own = white[kept]
        axes = np.hstack([np.eye(self.width), np.linalg.eigh(covariance)[1]])
        turns = np.hstack([matrix.T @ covariance @ axes, own[:: len(own) // FROM_ROWS + 1].T])
        for step in range(PURSUIT_STEPS):
            turns /= np.linalg.norm(turns, axis=0) + 1e-300
            turns = own.T @ (own @ turns) ** 2
            if step in (1, PURSUIT_STEPS - 1):
                count = 4 * DIRECTIONS if step == 1 else DIRECTIONS
                turns = turns[:, np.argsort(-np.linalg.norm(turns, axis=0))[:count]]
        lines = (turns / (np.linalg.norm(turns, axis=0) + 1e-300)).T @ white.T
        ordered, half, each = np.sort(lines), self.count // 2, np.arange(len(lines))
        spans = ordered[:, half:] - ordered[:, : self.count - half]
        low, span = ordered[each, spans.argmin(axis=1)], spans.min(axis=1)
        offsets, scales = lines - (low + span / 2)[:, None], span[:, None] / (2 * NORMAL_MAD)
        for _ in range(3):
            near = np.abs(offsets) <= LINE_CUT * scales
            near = near / np.maximum(near.sum(axis=1, keepdims=True), 1)
            offsets -= np.sum(near * offsets, axis=1, keepdims=True)
            scales = np.sqrt(np.sum(near * offsets**2, axis=1, keepdims=True)) / LINE_SHRINKAGE
        return np.any(np.abs(offsets) > STRAY * scales, axis=0)

    def _search(self) -> Components:
        kept = self._nearest(np.einsum("ij,ij->i", self.z, self.z))
        for _ in range(2):
            kept = self._nearest(self._fitted(kept).squared_distances(self.z)[0])
        law, squares, kept = self._grown(kept, kept.mean())
        if not self.full or self.sketch.padding.any():
            return law
        core, before = squares <= self._reach(kept, 1e-4), kept
        for _ in range(4):
            left = core & ~self._strays(core)
            if np.sum(kept & ~left) < 0.02 * self.count or left.sum() < self.half:
                break
            core, kept = left, kept & left
        return law if kept is before else self._grown(kept, 1 - TRIMMED)[0]

    def solve(self, columns: Sequence[Hashable]) -> Components:
        """In the data's units."""
        try:
            return self.sketch.in_units(self._search())
        except np.linalg.LinAlgError:  # half of the rows lie in a plane
            return self.sketch.in_units(self.bulk(columns))

    def bulk(self, columns: Sequence[Hashable]) -> Components:
        """The moments of all but the remote rows. Collinear columns are refused."""
        kept = np.abs(self.z).max(axis=1) < 6
        kept |= kept.sum() < self.half
        try:
            return self._fitted(kept)
        except np.linalg.LinAlgError:
            flat = np.abs(np.linalg.eigh(np.atleast_2d(np.cov(self.z[kept].T)))[1][:, 0])
        names = ", ".join(repr(columns[i]) for i in np.flatnonzero(flat > 0.01 * flat.max())[:10])
        raise TooFewRows(
            f"The columns {names} are collinear, so no normal law with a full covariance fits "
            "them. Drop one of them."
        )
