"""The conditional objective: each response against the model's law given what came with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from mmdapps.core.arrays import Array, beside, effective_rows, namespace, to_host
from mmdapps.core.differences import Differences
from mmdapps.core.embeddings import SMOOTH_PART
from mmdapps.core.neighbours import Neighbours
from mmdapps.core.objectives import Objective, Point, Sensitivity, best_share, interior

LEAST_SIGNAL = 0.1  # the share of a direction's curvature that must not be simulation noise


class Block(NamedTuple):
    """Some rows, as a fair sample of all: their features φ(yᵢ) and their laws' μᵢ(x).

    `means` gives two independent estimates, of shape (2, row, feature). The square of a single one
    would be too large, and with few draws a row the fit would shrink every scale. Without
    neighbours, both may be on a GPU.
    """

    rows: Array
    observed: Array
    means: Callable[[Array], Array]


def _per_row(a: Array, b: Array) -> Array:
    return np.einsum("...np,np->...n", a, b)


@dataclass(frozen=True)
class ConditionalObjective(Objective):
    """Σᵢ weightᵢ·‖w·μᵢ(x) − φ(yᵢ)‖², with w as in the marginal objective.

    `draw(size, rng)` gives the blocks again on fresh noise, with an effort that grows with size.
    `neighbours` adds the inner products of different rows' residuals, times a kernel on their
    covariates and the root of each row's weight.
    """

    blocks: Sequence[Block]
    draw: Callable[[int, np.random.Generator], Sequence[Block]]
    differences: Differences
    weights: Array
    free_share: bool
    smooth: bool = True  # as for a Model
    neighbours: Neighbours | None = None

    def reweighted(self, weights: Array) -> ConditionalObjective:
        return replace(self, weights=weights)

    def linearised(self, x: Array, free: Array) -> ConditionalObjective:
        """With each μᵢ replaced by its tangent at x, so that Gauss-Newton meets no jumps."""

        def tangent(block: Block) -> Block:
            here, slopes = block.means(x), self.differences.central(block.means, x, free)
            return block._replace(
                means=lambda at: here + np.tensordot(beside(here, (at - x)[free]), slopes, 1)
            )

        return replace(self, blocks=list(map(tangent, self.blocks)))

    @cached_property
    def _links(self) -> Any:
        """The weight of each pair of different rows, as a sparse matrix."""
        assert self.neighbours
        (left, right, values), roots = self.neighbours, np.sqrt(self.weights / self.weights.sum())
        shape = (len(roots),) * 2
        return sparse.csr_array((values * roots[left] * roots[right], (left, right)), shape)

    def _linked(self, parts: Sequence[Array]) -> tuple[Array, Array]:
        """The blocks' (..., row, feature) arrays as one, and each row's sum over its neighbours."""
        whole = np.zeros((len(self.weights), *parts[0].shape[:-2], parts[0].shape[-1]))
        for block, part in zip(self.blocks, parts, strict=True):
            whole[block.rows] = np.moveaxis(part, -2, 0)
        return whole, (self._links @ whole.reshape(len(whole), -1)).reshape(whole.shape)

    @cached_property
    def _observed(self) -> tuple[Array, Array]:
        return self._linked([block.observed for block in self.blocks])

    @cached_property
    def _each(self) -> list[tuple[Block, Array]]:
        total = self.weights.sum()
        return [(b, beside(b.observed, self.weights[b.rows] / total)) for b in self.blocks]

    @cached_property
    def _order(self) -> Array:
        return beside(self.blocks[0].observed, np.concatenate([b.rows for b in self.blocks]))

    def _products(self, x: Array) -> tuple[list[Array], float, float, float]:
        """The blocks' means, and the weighted sums of μ·μ, μ·φ and φ·φ."""
        means, sums = [], np.zeros(3)
        for block, weights in self._each:
            means.append(mean := block.means(x))
            pairs = (mean[0], mean[1]), (mean.mean(axis=0), block.observed), (block.observed,) * 2
            sums += [float(weights @ _per_row(a, b)) for a, b in pairs]
        if self.neighbours:  # different rows have independent noise, so both estimates serve
            (own, near), seen = self._linked([m.mean(axis=0) for m in means]), self._observed
            sums += [np.vdot(own, near), np.vdot(own, seen[1]), np.vdot(*seen)]
        return means, max(sums[0], 1e-300), sums[1], sums[2]

    def outcome(self, x: Array) -> tuple[float, float]:
        """The model's overlap with the data, and D² between them once the rows are pooled."""
        means, square, product, _ = self._products(x)
        share = best_share(product / square, self.free_share)
        pairs = zip(self._each, means, strict=True)
        residual = sum(w @ (share * mean.mean(axis=0) - b.observed) for (b, w), mean in pairs)
        return product / square, float(np.sum(residual**2))

    def _slopes(
        self, means: list[Array], share: float, jacobian: Callable[[Block, Array], Array]
    ) -> tuple[Array, Array, Array]:
        """Each row's term in the gradient, the curvature, and the curvature free of noise."""
        xp, terms, own_levels, jacobians = namespace(means[0]), [], [], []
        curvature = crossed = along = square = xp.zeros(())
        for (block, weights), mean in zip(self._each, means, strict=True):
            slopes, residual = jacobian(block, mean), share * mean - block.observed
            if self.neighbours:
                jacobians.append(share * slopes.mean(axis=1))
            each = _per_row(slopes[:, 0], residual[1]) + _per_row(slopes[:, 1], residual[0])
            terms.append(share / 2 * weights * each)
            own_levels.append(weights * sum(map(_per_row, mean, residual[::-1])) / 2)
            roots = np.sqrt(weights)[:, None]
            a, b = (share * roots * slopes).reshape(len(slopes), 2, -1).swapaxes(0, 1)
            both, centre = (a + b) / 2, (roots * mean.mean(axis=0)).ravel()
            curvature, crossed = curvature + both @ both.T, crossed + a @ b.T
            along, square = along + both @ centre, square + centre @ centre
        rows, levels = xp.zeros((len(curvature), len(self.weights))), xp.zeros(len(self.weights))
        rows[:, self._order], levels[self._order] = np.hstack(terms), np.hstack(own_levels)
        if self.neighbours:
            slopes, near_slopes = self._linked(jacobians)
            own, near = self._linked([mean.mean(axis=0) for mean in means])
            residual = share * own - self._observed[0]
            # A pair's term counts for the row whose response it holds.
            rows += np.einsum("nkp,np->kn", near_slopes, residual)
            levels += _per_row(near, residual)
            pairs = np.einsum("nkp,nlp->kl", slopes, near_slopes)
            curvature, crossed = curvature + pairs, crossed + pairs
            along, square = (
                along + np.einsum("nkp,np->k", slopes, near),
                square + np.vdot(own, near),
            )
        absorbed = along / (square + 1e-300) * interior(share)  # by a change of w
        lost = np.outer(absorbed, along)
        curvature, crossed = to_host(curvature - lost), to_host((crossed + crossed.T) / 2 - lost)
        return rows - np.outer(absorbed, levels), curvature, crossed

    def at(self, x: Array) -> Point:
        means, square, product, own = self._products(x)
        share = best_share(product / square, self.free_share)

        def slopes(free: Array) -> tuple[Array, Array]:
            def jacobian(block: Block, mean: Array) -> Array:
                if not self.smooth:
                    return self.differences.central(block.means, x, free)
                return self.differences.forward(block.means, x, free, mean, SMOOTH_PART)

            rows, curvature, crossed = self._slopes(means, share, jacobian)
            return to_host(rows.sum(axis=1)), _without_noise(curvature, crossed, 1.0)

        value = share * (share * square - 2 * product) + own
        return Point(value, slopes, effective_rows(self.weights))

    def sampled(self, x: Array, size: int, rng: np.random.Generator) -> Point:
        return replace(self, blocks=self.draw(size, rng)).at(x)

    def sensitivity(self, x: Array, free: Array) -> Sensitivity:
        means, square, product, _ = self._products(x)
        share = best_share(product / square, self.free_share)
        rows, curvature, hessian = self._slopes(
            means, share, lambda block, _: self.differences.central(block.means, x, free)
        )
        rows, curvature = to_host(rows), _without_noise(curvature, hessian, 0.0)
        # Jumps would drown the second derivative, which is 0 on average if the model is right.
        if self.smooth:
            if self.neighbours:
                near = share * self._linked([m.mean(axis=0) for m in means])[1] - self._observed[1]
            for (block, weights), mean in zip(self._each, means, strict=True):
                residual = share / 2 * weights[:, None] * (share * mean[::-1] - block.observed)
                if self.neighbours:
                    residual += share / 2 * near[block.rows]
                hessian += self.differences.second(partial(_along, block, residual), x, free)
        # Each row has noise of its own, so the spread of the rows already counts it.
        return Sensitivity(curvature, hessian, lambda own: -rows[own], np.zeros_like(hessian))


def _along(block: Block, direction: Array, x: Array) -> float:
    return float(np.vdot(block.means(x), direction))


def _without_noise(curvature: Array, crossed: Array, otherwise: float) -> Array:
    """The part of the curvature on which two independent simulations agree.

    In a direction where they hardly do, it is the whole times `otherwise`.
    """
    scale = np.sqrt(np.maximum(curvature.diagonal(), 1e-280))
    sizes, vectors = np.linalg.eigh(curvature / scale / scale[:, None])
    roots = np.sqrt(np.maximum(sizes, 1e-12))
    basis = vectors / roots / scale[:, None]
    signal, turn = np.linalg.eigh(basis.T @ crossed @ basis)
    kept = (scale[:, None] * vectors * roots) @ turn
    return kept * np.where(signal > LEAST_SIGNAL, signal, otherwise) @ kept.T
