"""The conditional objective of a model whose filter gives each step's mean and variance."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.indexed import DRAWS_PER_SIZE, Draws, profiled
from mmdapps.core.objectives import Objective, Point, Sensitivity, best_share, interior
from mmdapps.core.scale import spread_rows
from mmdapps.timeseries.filtered import FilteredModel
from mmdapps.timeseries.losses import KernelLoss, LikelihoodLoss, Terms

FILTER_STEP, LOSS_STEP = 1e-7, 1e-4  # of differences, relative to a parameter's size
CURVATURE_STEPS = 4096


@dataclass(frozen=True)
class FilterObjective(Objective):
    """Σₜ weightₜ·‖w·μₜ(x) − φ(yₜ)‖², with w as in the marginal objective.

    Only the filter is differenced. The chain rule does the rest, from a few numbers a step.
    """

    model: FilteredModel
    run: Callable[[Array], tuple[Array, Array]]  # residuals and variances, from values
    values: Callable[[Array], Array]  # from coordinates
    loss: KernelLoss | LikelihoodLoss
    weights: Array  # with a sum of 1
    free_share: bool

    def _terms(
        self, values: Array, filtered: tuple[Array, Array], draws: Draws | None = None
    ) -> tuple[Terms, float]:
        terms = self.loss(*filtered, self.loss.law.shape(values), draws)
        return terms, best_share(self._overlap(terms), self.free_share)

    def _overlap(self, terms: Terms) -> float:
        square = terms.own[-1] @ self.weights
        return float(terms.against[-1] @ self.weights / square) if square else 1.0

    def overlap(self, x: Array) -> float:
        values = self.values(x)
        return self._overlap(self._terms(values, self.run(values))[0])

    def _jacobian(self, x: Array, free: Array, filtered: tuple[Array, Array]) -> _Jacobian:
        values, (residuals, variances) = self.values(x), filtered
        own = len(values) - len(self.loss.law.shape(values))
        steps = np.maximum(FILTER_STEP * self.model.sizes(values), 4 * np.spacing(np.abs(x)))
        axes, inverse = np.flatnonzero(free), 1 / variances
        moves, shape = np.zeros((2, len(axes), len(inverse))), np.zeros((len(axes), len(x) - own))
        for row, axis in enumerate(axes):
            moved = x.copy()
            for sign in (1, -1):  # the second is for the edge of the search range
                moved[axis] = x[axis] + sign * steps[axis]
                if (near := self.values(moved))[axis] != values[axis]:
                    break
            step = moved[axis] - x[axis]
            shape[row] = (near - values)[own:] / step
            if axis < own:
                again = self.run(near)
                np.subtract(again[0], residuals, out=moves[0, row])
                np.subtract(again[1], variances, out=moves[1, row])
                moves[:, row] *= 1 / step
        moves[1] *= inverse
        return _Jacobian(moves, shape)

    @cached_property
    def _some(self) -> tuple[Array, Array]:
        """A few thousand steps, with weights that sum to 1."""
        steps = np.flatnonzero(self.weights)
        steps = steps[spread_rows(len(steps), CURVATURE_STEPS)]
        return steps, self.weights[steps] / self.weights[steps].sum()

    def _curvature(self, jacobian: _Jacobian, terms: Terms, share: float) -> Array:
        """It only steers the search, so some of the steps are enough."""
        steps, weights = self._some
        some = _Jacobian(jacobian.moves.take(steps, axis=2), jacobian.shape)
        return some.square(terms.gram(steps) * (share * weights))

    def _point(self, x: Array, draws: Draws | None) -> Point:
        values, weights = self.values(x), self.weights
        filtered = self.run(values) if self.model.admits(values) else None
        if filtered is None or not 0 < filtered[1].min() <= filtered[1].max() < 1e290:
            return Point(math.inf, lambda free: (np.zeros(free.sum()), np.eye(free.sum())))
        terms, share = self._terms(values, filtered, draws)

        def slopes(free: Array) -> tuple[Array, Array]:
            jacobian = self._jacobian(x, free, filtered)
            gradient = jacobian.total((share * terms.own - terms.against) * (share * weights))
            curvature = self._curvature(jacobian, terms, share)
            return gradient, profiled(curvature, share, np.ones(1, dtype=bool))

        value = share * float((share * terms.own[-1] - 2 * terms.against[-1]) @ weights) + 1
        rows = 1 / float(weights @ weights)
        # A log density has no natural zero, and a standard error always adds 1/n to it.
        return Point(
            value, slopes, rows if isinstance(self.loss, KernelLoss) else rows * abs(value)
        )

    def at(self, x: Array) -> Point:
        return self._point(x, None)

    def sampled(self, x: Array, size: int, rng: np.random.Generator) -> Point:
        return self._point(x, (int(size * DRAWS_PER_SIZE), rng))

    def sensitivity(self, x: Array, free: Array) -> Sensitivity:
        """The filter's own second derivatives are left out: they multiply terms of mean 0."""
        values, weights = self.values(x), self.weights
        residuals, variances = filtered = self.run(values)
        (terms, share), shape = self._terms(values, filtered), self.loss.law.shape(values)
        jacobian, slopes = self._jacobian(x, free, filtered), share * terms.own - terms.against
        shift = LOSS_STEP * np.sqrt(variances)

        def bend(moved: Terms, step: Array | float) -> Array:
            change = share * moved.own - moved.against - slopes
            change *= share * weights / step
            return change

        def bends() -> Iterator[Array]:
            """The rows of each step's second derivatives, one at a time to save memory."""
            yield bend(self.loss(residuals + shift, variances, shape), shift)
            yield bend(self.loss(residuals, variances * math.exp(LOSS_STEP), shape), LOSS_STEP)
            if len(shape):  # the loss is quadratic in 1/df, which shows where the slope is not 0
                row = bend(self.loss(*filtered, shape + LOSS_STEP), LOSS_STEP)
                row[2] += 2 * share * slopes[2] / shape[0] * weights
                yield row
            yield np.vstack([(slopes + share * terms.own)[:-1], terms.own[-1]]) * weights

        hessian = jacobian.square(bends())
        scores = jacobian.each(slopes * (share * weights))
        if interior(share):
            scores -= hessian[:-1, -1:] / hessian[-1, -1] * (slopes[-1] * weights)
        curvature = self._curvature(jacobian, terms, share)
        curvature, hessian = (
            profiled((matrix + matrix.T) / 2, share, np.ones(1, dtype=bool))
            for matrix in (curvature, hessian)
        )
        return Sensitivity(curvature, hessian, lambda own: -scores[own], np.zeros_like(hessian))


@dataclass(frozen=True)
class _Jacobian:
    """It carries derivatives in a step's residual, log variance, shape and w to the coordinates."""

    moves: Array  # (2, coordinate, step)
    shape: Array  # (coordinate, shape parameter)

    def each(self, local: Array) -> Array:
        rows = np.einsum("ikn,in->kn", self.moves, local[:2])
        for axis in np.flatnonzero(self.shape.any(axis=1)):
            rows[axis] += self.shape[axis] @ local[2:-1]
        return rows

    def total(self, local: Array) -> Array:
        first, second = self.moves
        return first @ local[0] + second @ local[1] + self.shape @ local[2:-1].sum(axis=1)

    def square(self, local: Iterable[Array]) -> Array:
        """Summed second derivatives, with w last, from the rows of the steps' own."""
        rows = iter(local)
        own = sum(self.each(next(rows)) @ moves.T for moves in self.moves)
        for slopes in self.shape.T:
            own += np.outer(self.total(next(rows)), slopes)
        last = next(rows)
        edge = np.append(self.total(last), last[-1].sum())
        return np.vstack([np.column_stack([own, edge[:-1]]), edge])
