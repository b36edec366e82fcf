"""The objective and the sandwich of one family for many ranked samples of one length at once.

On a patch of its table, the model's embedding is a combination of 7 or 49 fixed vectors. A sample
matters only through its products with them, which spares forming thousands of features. Every
product is taken sample by sample, so that none is rounded differently in other company.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from mmdapps.copulas.ranks import add_rank_effect
from mmdapps.core.arrays import Array


@lru_cache(maxsize=32)
def _patch(embedding: Any, patch: tuple[int, ...], low: int, high: int) -> tuple[Array, Array]:
    """The products of a patch's vectors with each other, and with the features of each node."""
    vectors, grid = embedding.table.coefficients(patch), embedding.features
    fields = grid._fields(vectors).reshape(-1, grid.size, grid.size)[:, low:high, low:high]
    return vectors @ vectors.T, fields.reshape(len(vectors), -1)


class Stack:
    """Evenly weighted pairs without their flagged rows, for a table of features on a grid."""

    def __init__(self, embedding: Any, free: Array, z: Array, kept: Array) -> None:
        self.embedding, self.free, self.z = embedding, free, z
        self.weights, scores = kept / kept.sum(axis=1, keepdims=True), embedding.model.scores

        # Ranks reach only the middle of the grid.
        grid, (count, rows) = embedding.features, kept.shape
        ends = scores.of_normal(special.ndtri(0.4 / (rows + 1)) * np.array([[1], [-1]]))
        self.low, self.high = (grid._splines(ends)[0][0] + [0, 3]).tolist()
        side = self.high - self.low
        first, splines, offset = grid._splines(scores.of_normal(self.z).reshape(2, -1).T)
        self.splines, self.offset = splines.reshape(3, *self.z.shape), offset.reshape(self.z.shape)
        corner = ((first[0] - self.low) * side + first[1] - self.low).reshape(count, rows)
        stencil = np.arange(3)[:, None] * side + np.arange(3)
        self.cells = corner[:, None, None] + stencil[..., None]  # (samples, 3, 3, n)
        shares = np.einsum("asn,bsn->sabn", self.splines[:, 0] * self.weights, self.splines[:, 1])
        each = zip(self.cells.reshape(count, -1), shares.reshape(count, -1), strict=True)
        self.masses = [np.bincount(cells, own, side**2) for cells, own in each]
        self._products: dict[tuple[int, ...], Array] = {}

    def _pieces(self, which: Array, x: Array) -> Iterator[tuple[Array, Array, Array, Array, Array]]:
        """For the samples on each patch: their rows, μ and its derivatives in the patch's
        vectors, those vectors' products with μₙ and with each other, and their fields."""
        table = self.embedding.table
        for patch, rows, means in table.by_patch(x):
            gram, fields = _patch(self.embedding, patch, self.low, self.high)
            if patch not in self._products:
                self._products[patch] = np.full((len(self.masses), len(gram)), np.nan)
            products, own = self._products[patch], which[rows]
            for sample in own[np.isnan(products[own, 0])].tolist():
                products[sample] = fields @ self.masses[sample]
            yield rows, means[:, np.append(True, self.free)], products[own], gram, fields

    def at(self, which: Array, x: Array) -> tuple[Array, Array, Array]:
        """D² − ‖μₙ‖², and the gradient and curvature of its half."""
        size = 1 + int(self.free.sum())
        inner, seen = np.empty((len(x), size, size)), np.empty((len(x), size))
        for rows, means, products, gram, _ in self._pieces(which, x):
            inner[rows] = means @ gram @ means.transpose(0, 2, 1)
            seen[rows] = (means * products[:, None]).sum(axis=2)
        return inner[:, 0, 0] - 2 * seen[:, 0], inner[:, 0, 1:] - seen[:, 1:], inner[:, 1:, 1:]

    def sensitivity(self, which: Array, x: Array, orders: Array) -> tuple[Array, Array]:
        """What the Hessian adds to the curvature, and each row's score: (samples, k, n)."""
        size, count = int(self.free.sum()), self.weights.shape[1]
        bend, near = np.empty((len(x), size, size)), np.empty((len(x), size, 3, 3, count))
        derivatives = self.embedding.table.derivatives[1:][self.free]
        for rows, means, products, gram, fields in self._pieces(which, x):
            residual = means[:, :1] @ gram - products[:, None]
            bend[rows] = (residual[:, None] @ derivatives)[:, :, 0] @ means[:, 1:].swapaxes(1, 2)
            for row, directions in zip(rows.tolist(), means[:, 1:], strict=True):
                (directions @ fields).take(self.cells[which[row]], 1, near[row], "clip")

        splines, offset = self.splines.take(which, 2), self.offset.take(which, 1)
        weights = self.weights[which]
        slopes = np.stack([offset - 1, 1 - 2 * offset, offset]) / self.embedding.features.spacing
        for axis, terms in enumerate(["skabn,bsn->kasn", "skabn,asn->kbsn"]):
            along = np.einsum(terms, near, splines[:, 1 - axis])
            if not axis:
                influence = np.einsum("kasn,asn->ksn", along, splines[:, 0])
            gradient = np.einsum("kasn,asn->ksn", along, slopes[:, axis])
            gradient *= weights * self.embedding.model.scores.slope(self.z[axis, which])
            add_rank_effect(influence, gradient, orders[axis])
        influence -= (influence * weights).sum(axis=2, keepdims=True)
        return bend, (influence * weights).swapaxes(0, 1)
