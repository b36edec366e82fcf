"""The conditional objective where each row's law depends on one linear index, and perhaps a scale.

The chain rule then gives every derivative from a few numbers for each row, so that a step costs
one weighted product of the design with itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from mmdapps.core.arrays import Array, batch_size, beside, chunks, namespace, to_host, weighted_gram
from mmdapps.core.covariance import square_root
from mmdapps.core.devices import kept_beside
from mmdapps.core.neighbours import Neighbours
from mmdapps.core.objectives import Objective, Point, Sensitivity, best_share, interior

TRIFLE = 3e-3  # of the objective: a step that gains less hardly changes a row's score
DRAWS_PER_SIZE = 2**-7  # a row's draws, for each that a marginal objective would take


class Terms(NamedTuple):
    """Inner products for pairs of rows (i, j), along the last axis; a constant one has length 1.

    The other axes run over ∂μ/∂index, then ∂μ/∂scale if there is a scale, then μ itself.
    """

    within: Array  # those of row i, with those of row j
    against: Array  # those of row i, with φ(yⱼ)
    observed: Any = 1.0  # φ(yᵢ) with φ(yⱼ)


class Side(NamedTuple):
    rows: slice | Array
    indices: Array


Draws = tuple[int, np.random.Generator]


class Laws(Protocol):
    def __call__(self, left: Side, right: Side, scale: Array, draws: Draws | None) -> Terms:
        """`right is left` for each row with itself. With `draws`, unbiased estimates."""


class _Part(NamedTuple):
    left: slice | Array
    right: slice | Array
    weights: Array


class _Sums(NamedTuple):
    """Over all pairs, in the coordinates and then w."""

    within: Array
    against: Array
    observed: float
    curvature: Array
    kept: list[Array]  # each part's terms in the gradient, if a sandwich will need no more

    @property
    def overlap(self) -> float:
        return float(self.against[-1] / self.within[-1])


@dataclass(frozen=True)
class IndexObjective(Objective):
    """Σᵢ weightᵢ·‖w·μᵢ(x) − φ(yᵢ)‖², with w as in the marginal objective.

    The index is x·design, with any coordinate beyond the design's for the scale. `neighbours` adds
    the inner products of different rows' residuals, times a kernel on their covariates.

    The design and the weights may be on a GPU, and the laws then work there too.
    """

    design: Array  # (k, n)
    laws: Laws
    weights: Array
    free_share: bool
    entries: int  # of the design, to be worked on at once
    neighbours: Neighbours | None = None
    inflation: Array | None = None  # of each row's score, for a sandwich in a small sample
    keeps_rows: bool = True  # or else the scores are any matrix with their sum of squares
    bends: bool = True  # or else the curvature stands for the Hessian
    _latest: list[tuple[Array, _Sums]] = field(default_factory=list, compare=False)

    def _parts(self) -> Iterator[_Part]:
        size = batch_size(max(self.entries // max(len(self.design), 8), 2048), self.design)
        for rows in chunks(len(self.weights), size):
            yield _Part(rows, rows, self.weights[rows])
        for pairs in chunks(len(self.neighbours.values), size) if self.neighbours else ():
            left, right, values = (
                kept_beside(self.design, own)[pairs] for own in self.neighbours or ()
            )
            yield _Part(left, right, values * np.sqrt(self.weights[left] * self.weights[right]))

    def _terms(
        self, part: _Part, x: Array, shift: float = 0.0, draws: Draws | None = None
    ) -> Terms:
        coefficients = beside(self.design, x[: len(self.design)])

        def side(rows: slice | Array) -> Side:
            indices = coefficients @ self.design[:, rows]
            return Side(rows, indices + shift if shift else indices)

        left = side(part.left)
        right = left if part.right is part.left else side(part.right)
        return self.laws(left, right, x[len(self.design) :], draws)

    def _matrix(
        self, left: slice | Array, right: slice | Array, first: Array, corner: Array
    ) -> Array:
        """Second derivatives in the coordinates, from each pair's weighted ones with the index.

        The matrix is symmetric once all pairs are in.
        """
        size, design = len(self.design), self.design[:, left]
        matrix = namespace(design).empty((size + len(corner),) * 2)
        if left is right:
            matrix[:size, :size] = weighted_gram(design, first[0])
        else:
            matrix[:size, :size] = (design * first[0]) @ self.design[:, right].T
        matrix[size:, :size] = first[1:] @ design.T
        matrix[:size, size:], matrix[size:, size:] = matrix[size:, :size].T, corner
        return to_host(matrix)

    def _sums(self, x: Array, draws: Draws | None = None) -> _Sums:
        xp, size = namespace(self.design), len(self.design)
        fits = xp.empty(len(self.weights) if self.neighbours else 0)
        (own, crossed), constant = xp.zeros((2, len(x) + 1)), 0.0
        curvature, kept = np.zeros((len(own),) * 2), []
        if not draws:
            self._latest.clear()
        for part in self._parts():
            (within, against, observed), weights = self._terms(part, x, draws=draws), part.weights
            design, total = self.design[:, part.left], weights.sum()
            if not self.bends:
                kept.append(xp.array([within[:, -1], against], np.float32))
            for sums, local in (own, within[:, -1]), (crossed, against):
                sums[:size] += design @ (local[0] * weights)
                sums[size:] += _sum(local[1:], weights, total)
            constant += observed @ weights if part.left is not part.right else total
            # A row far from its law has no slope, and so must have no say in the curvature.
            if part.left is part.right:
                fit = against[-1] / within[-1, -1]
                if self.neighbours:
                    fits[part.left] = np.sqrt(fit)
            else:
                fit = fits[part.left] * fits[part.right]
            fit *= weights
            corner = _sum(within[1:, 1:], fit, fit.sum())
            curvature += self._matrix(part.left, part.right, within[0] * fit, corner)
        own, crossed, constant, total = to_host(own), to_host(crossed), float(constant), self._total
        found = _Sums(own / total, crossed / total, constant / total, curvature / total, kept)
        if not draws:
            self._latest.append((x.copy(), found))
        return found

    @cached_property
    def _total(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def _rows(self) -> int:
        return int(np.count_nonzero(self.weights > 0))

    def _near(self, x: Array) -> _Sums:
        """The sums at x, or the latest if that is about a standard error or a trifle away."""
        for at, sums in self._latest:
            point, gap = self._point(sums), x - at
            reach = max(1.1, TRIFLE * self._rows) * point.yardstick
            if gap @ point.slopes(np.ones(len(x), bool))[1] @ gap <= reach:
                within, against = sums.within.copy(), sums.against.copy()
                within[-1] += 2 * gap @ within[:-1]
                against[-1] += gap @ against[:-1]
                return sums._replace(within=within, against=against)
        return self._sums(x)

    def overlap(self, x: Array) -> float:
        return self._near(x).overlap

    def _point(self, sums: _Sums) -> Point:
        square, product = float(sums.within[-1]), float(sums.against[-1])
        share = best_share(product / square, self.free_share)

        def slopes(free: Array) -> tuple[Array, Array]:
            gradient = share * (share * sums.within - sums.against)[:-1]
            return gradient[free], profiled(share * sums.curvature, share, free)

        value = share * (share * square - 2 * product) + float(sums.observed)
        return Point(value, slopes, self._rows)

    def at(self, x: Array) -> Point:
        return self._point(self._sums(x))

    def sampled(self, x: Array, size: int, rng: np.random.Generator) -> Point:
        sums = self._sums(x, (int(size * DRAWS_PER_SIZE), rng))
        exact = self._sums(x)
        # The curvature only preconditions. And a noisy w would bias the gradient.
        within, against = sums.within.copy(), sums.against.copy()
        within[-1], against[-1] = exact.within[-1], exact.against[-1]
        return self._point(exact._replace(within=within, against=against))

    def sensitivity(self, x: Array, free: Array) -> Sensitivity:
        sums, size, total = self._near(x), len(self.design), self._total
        share = best_share(sums.overlap, self.free_share)
        curvature, whole = share * sums.curvature, self.keeps_rows or self.neighbours is not None
        # The index's step is a small part of what changes the sharpest laws.
        step = 1e-3 / np.sqrt(max(np.trace(curvature[:size, :size]) / max(size, 1), 1e-280))
        hessian = np.zeros_like(curvature) if self.bends else curvature
        xp = namespace(self.design)
        scores = xp.zeros((len(hessian), len(self.weights) if whole else len(hessian)))
        for number, part in enumerate(self._parts()):
            part = part._replace(weights=part.weights / total)
            if self.bends:
                terms = self._terms(part, x)
                slopes = share * terms.within[:, -1] - terms.against
                hessian += self._bend(part, terms, slopes, self._terms(part, x, step), share, step)
            else:
                within, against = sums.kept[number].astype(float)
                slopes = share * within - against
            slopes[:-1] *= share
            slopes *= part.weights
            if self.inflation is not None:
                slopes *= kept_beside(slopes, self.inflation)[part.right]
            rows = xp.empty((len(scores), len(part.weights)))
            np.multiply(self.design[:, part.left], slopes[0], out=rows[:size])
            rows[size:] = slopes[1:]
            if not whole:
                scores += rows @ rows.T
            elif isinstance(part.right, slice):
                scores[:, part.right] = rows
            else:  # a pair's term is the score of the row whose response it holds
                scores += np.stack([np.bincount(part.right, r, len(self.weights)) for r in rows])
        scores = to_host(scores) if whole else square_root(to_host(scores))
        hessian = (hessian + hessian.T) / 2
        hessian[size:, size:] = curvature[size:, size:]
        absorbed = hessian[:-1, -1:] / hessian[-1, -1] * interior(share)
        return Sensitivity(
            profiled(curvature, share, free),
            profiled(hessian, share, free),
            lambda own: (absorbed * scores[-1] - scores[:-1])[free][own],
            np.zeros((free.sum(),) * 2),
        )

    def _bend(
        self, part: _Part, terms: Terms, slopes: Array, moved: Terms, share: float, step: float
    ) -> Array:
        """The Hessian's rows for the coefficients, from the terms after a `step` in every index."""
        first = share * moved.within[:, -1] - moved.against
        first -= slopes
        first *= part.weights * (share / step)
        first[-1] = part.weights * (slopes[0] + share * terms.within[0, -1])
        corner, across = namespace(first).zeros((len(first) - 1,) * 2), np.zeros(())
        if part.left is not part.right:
            # Both indices moved, and the right one's effect belongs to its own covariates.
            own = np.zeros_like(first)
            own[:-1] = share**2 * terms.within[:-1, 0] * part.weights
            across = self._matrix(part.right, part.left, own, corner)
            first -= own
        return across + self._matrix(part.left, part.left, first, corner)


def _sum(local: Array, weights: Array, total: float) -> Array:
    return local @ weights if local.shape[-1] > 1 else local[..., 0] * total


def profiled(matrix: Array, share: float, free: Array) -> Array:
    """Second derivatives in the free coordinates, less what a change of an interior w absorbs."""
    own = matrix[:-1, :-1]
    if interior(share):
        own = own - matrix[:-1, -1:] * (matrix[-1, :-1] / max(matrix[-1, -1], 1e-300))
    return own if free.all() else own[free][:, free]
