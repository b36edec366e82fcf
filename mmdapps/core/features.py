"""Finite feature maps φ with φ(x)·φ(y) ≈ k(x, y), which turn D² into a sum of squares."""

from abc import ABC, abstractmethod

import numpy as np
lazy from scipy.linalg import lapack

from mmdapps.core.arrays import Array, beside, chunks, to_host
from mmdapps.core.devices import kept, kept_beside
from mmdapps.core.kernels import Kernel
from mmdapps.core.pairs import group_means, weighted_sums

PIVOTS_AT_ONCE = 32
REDUNDANT = 0.05  # what the others in its block may leave of a pivot, against a typical one


class Features(ABC):
    """Sums of features over points. The n × p matrix itself is never formed.

    Where the features are `portable`, points may be on a GPU. The sums come back to the host.
    """

    portable = False

    def placed(self, array: Array) -> Array:
        """An array of points or weights that will not change, where it is to be summed."""
        return kept(array) if self.portable else array

    @abstractmethod
    def total(self, points: Array, weights: Array) -> Array:
        """Σᵢ wᵢ φ(xᵢ), of shape (p,)."""

    @abstractmethod
    def project(self, points: Array, directions: Array) -> Array:
        """v·φ(xᵢ) for each row v of `directions`, of shape (k, n)."""

    def project_with_gradient(self, points: Array, directions: Array) -> tuple[Array, Array]:
        """`project`, and its (d, k, n) gradient in the points, whose scale should be near 1."""
        step = 1e-3
        gradient = [
            self.project(points + shift, directions) - self.project(points - shift, directions)
            for shift in beside(points, step * np.eye(points.shape[1]))
        ]
        return self.project(points, directions), np.stack(gradient) / (2 * step)


class NystromFeatures(Features):
    """The kernel projected on its values at a few landmarks. Far points have no features.

    Landmarks are drawn from `candidates` by randomly pivoted Cholesky, a block at a time, until the
    candidates' mean error in k(x, x) is below `tolerance` or there are `most` of them.
    """

    portable = True

    def __init__(
        self,
        kernel: Kernel,
        candidates: Array,
        rng: np.random.Generator,
        most: int = 256,
        tolerance: float = 1e-9,
    ) -> None:
        tile = kernel.tiles(candidates, candidates)
        count, everything = len(candidates), slice(None)
        residual = np.concatenate([tile(rows, rows).diagonal() for rows in chunks(count, 64)])
        # Or rounding errors would break the tie for the first pivot, and so choose all the others.
        peak = residual.max() or 1
        residual = (residual / peak).round(11) * peak
        enough = tolerance * residual.sum()
        factor, chosen = np.empty((min(most, count), count)), list[int]()
        while (room := len(factor) - len(chosen)) and residual.sum() > enough:
            cumulative = np.cumsum(np.where(residual > 1e-3 * residual.mean(), residual, 0))
            levels = rng.random(min(room, PIVOTS_AT_ONCE)) * cumulative[-1]
            pivots, done = np.searchsorted(cumulative, levels, "right"), factor[: len(chosen)]
            rows = kernel.tiles(candidates[pivots], candidates)(everything, everything)
            rows -= done[:, pivots].T @ done
            block = rows[:, pivots]
            np.fill_diagonal(block, residual[pivots])
            upper, order, rank, _ = lapack.dpstrf(block, REDUNDANT * block.diagonal().mean())
            order = order[:rank] - 1
            rows = lapack.dtrtri(np.triu(upper[:rank, :rank]))[0].T @ rows[order]
            left = residual.sum() - np.cumsum(np.einsum("ij,ij->i", rows, rows))
            rows = rows[: 1 + np.count_nonzero(left > enough)]
            factor[len(chosen) : len(chosen) + len(rows)] = rows
            chosen += pivots[order[: len(rows)]].tolist()
            residual = np.maximum(residual - np.einsum("ij,ij->j", rows, rows), 0)
            residual[chosen] = 0
        if not chosen:
            raise ValueError(f"The kernel {kernel!r} is not positive at k(x, x).")
        self.kernel, self.pivots, self.landmarks = kernel, chosen, candidates[chosen]
        self.whitening = lapack.dtrtri(np.triu(factor[: len(chosen), chosen]))[0]

    def total(self, points: Array, weights: Array) -> Array:
        sums = weighted_sums(self.kernel, kept_beside(points, self.landmarks), points, weights)
        return to_host(sums) @ self.whitening

    def group_means(self, points: Array, size: int) -> Array:
        """The mean features of each run of `size` points: (n / size, p), on their device."""
        means = group_means(self.kernel, kept_beside(points, self.landmarks), points, size)
        return means @ kept_beside(points, self.whitening)

    def project(self, points: Array, directions: Array) -> Array:
        mixtures = beside(points, self.whitening @ directions.T)
        sums = to_host(
            weighted_sums(self.kernel, points, kept_beside(points, self.landmarks), mixtures)
        )
        return np.ascontiguousarray(sums.T)
