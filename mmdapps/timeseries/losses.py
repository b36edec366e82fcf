"""One step's loss, from its residual and variance: the squared MMD, or minus the log density."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from mmdapps.core import kernels
from mmdapps.core.arrays import Array, batch_size, beside, chunks, to_host
from mmdapps.core.devices import to_device
from mmdapps.core.indexed import Draws
from mmdapps.timeseries.innovations import Mixture, Normal

FARTHEST = 1e8  # units; squares of more would overflow, and the kernel is 0 long before
CACHED = 32_768  # numbers in one working array


class Terms(NamedTuple):
    """The loss is w²·own[-1] − 2w·against[-1] + 1, with the steps along the last axis.

    The earlier rows are the derivatives of ½‖μ‖² and of ⟨μ, φ(y)⟩ in the residual, the log
    variance and the shape. `gram` gives, for chosen steps, the inner products of those derivatives
    of μ, and of μ, as they count in the curvature.
    """

    own: Array
    against: Array
    gram: Callable[[Array], Array]


class Gaussians(NamedTuple):
    """A kernel as Σ mass·exp(−r²/square), which has closed forms under normal laws."""

    masses: Array
    squares: Array

    @classmethod
    def of(cls, kernel: kernels.Kernel) -> Gaussians:
        masses, squares = [], []
        for part in kernel.parts:
            assert isinstance(part, kernels.Radial)
            rates = np.exp(np.arange(-12.0, 14.5))
            if isinstance(part, kernels.Gaussian):
                rates = mass = np.ones(1)
            elif isinstance(part, kernels.Cauchy):
                mass = rates * np.exp(-rates)
            elif isinstance(part, kernels.Laplace):
                mass = np.exp(-0.25 / rates) / np.sqrt(rates)
            else:
                root = np.sqrt(rates)
                mass = root - math.sqrt(math.pi) * rates * special.erfcx(root)
            matters = mass > 1e-6 * mass.sum()
            masses.append(mass[matters] / mass[matters].sum() / len(kernel.parts))
            squares.append(part.widths(1)[0] ** 2 / rates[matters])
        return cls(np.concatenate(masses), np.concatenate(squares))


@dataclass(frozen=True)
class KernelLoss:
    """The kernel sees each step in its own `units`."""

    law: Normal
    kernel: Gaussians
    units: Array

    def __call__(
        self, residuals: Array, variances: Array, shape: Array, draws: Draws | None = None
    ) -> Terms:
        mixture, inverse = self.law.mixture(shape), 1 / self.units
        gaps = np.clip(residuals * inverse, -FARTHEST, FARTHEST)
        ratios = variances * inverse * inverse
        table, basis = self._gram(mixture, ratios)
        own, against = np.empty((2, len(table), len(gaps)))
        placed = to_device(gaps), to_device(ratios)
        each = max(len(mixture.masses) * len(self.kernel.masses), 4)
        size = batch_size(CACHED, placed[0]) // each
        for some in chunks(len(gaps), size):
            own[:, some] = table[-1] @ basis(ratios[some])
            against[:, some] = to_host(self._smoothed(mixture, *(part[some] for part in placed)))
        if draws:  # for the slopes only: a noisy value would bias the share
            against[:-1] = self._drawn(mixture, gaps, ratios, *draws)
        against[0] *= inverse

        def gram(steps: Array) -> Array:
            products = table @ basis(variances[steps] / self.units[steps] ** 2)
            products[0, 0] /= self.units[steps] ** 2
            # A step far from its law has no slope, and so must have no say in the curvature.
            return products * (against[-1, steps] / own[-1, steps])

        return Terms(own, against, gram)

    def _smoothed(self, mixture: Mixture, gaps: Array, ratios: Array) -> Array:
        """`against`, from E exp(−(gap − X)²/square) for each normal X and each square."""
        masses, squares = self.kernel
        inverse = (
            beside(gaps, squares[:, None, None])
            + beside(gaps, 2 * mixture.variances[:, None]) * ratios
        )
        inverse, squared = np.reciprocal(inverse, out=inverse).reshape(-1, len(gaps)), gaps * gaps
        each = np.exp(np.maximum(inverse * -squared, -200))
        each *= np.sqrt(inverse)
        weights = np.outer(masses * np.sqrt(squares), mixture.masses)
        moves = (weights * (mixture.slopes * mixture.variances)[:, None]).reshape(-1, len(each))
        weights, moves = beside(gaps, weights), beside(gaps, moves)
        value = np.dot(weights.ravel(), each)
        each *= inverse
        along, once = np.dot(weights.ravel(), each), np.dot(moves, each)
        each *= inverse
        wider = ratios * (2 * squared * np.dot(moves, each) - once)
        return np.vstack([-2 * gaps * along, wider, value])

    def _drawn(
        self, mixture: Mixture, gaps: Array, ratios: Array, count: int, rng: np.random.Generator
    ) -> Array:
        """Unbiased slopes of `against`, from stratified draws."""
        total = np.zeros((len(mixture.slopes) + 1, len(gaps)))
        for (weight, square), (mass, variance, slopes), stratum in product(
            zip(*self.kernel, strict=True),
            zip(*mixture[:2], mixture.slopes.T, strict=True),
            range(count),
        ):
            levels = (stratum + rng.uniform(1e-12, 1 - 1e-12, len(gaps))) / count
            shocks = np.sqrt(variance * ratios) * special.ndtri(levels)
            apart = gaps - shocks
            slope = -2 * weight * mass / (square * count) * apart * np.exp(-apart * apart / square)
            total[0] += slope
            total[1:] -= np.outer(slopes, slope * shocks / 2)
        return total

    def _gram(self, mixture: Mixture, ratios: Array) -> tuple[Array, Callable[[Array], Array]]:
        """As the product of a (k, k, m) table and m functions of a ratio."""
        if len(mixture.masses) == len(self.kernel.masses) == 1:
            table, square = np.zeros((3, 3, 4)), self.kernel.squares[0]
            table[[2, 0, 1, 2, 1], [2, 0, 2, 1, 1], [0, 1, 2, 2, 3]] = 1, 2, -1, -1, 3

            def exact(ratios: Array) -> Array:
                inverse = 1 / (4 * ratios + square)
                level, part = np.sqrt(square * inverse), ratios * inverse
                return np.array([level, level * inverse, level * part, level * part * part])

            return table, exact
        # Sums over all pairs of normals are made for a few ratios, and interpolated.
        low, high = np.clip(np.log([ratios.min(), ratios.max()]), -30, 30)
        middle, reach = (high + low) / 2, (high - low) / 2 + 1e-6
        nodes = chebyshev.chebpts1(5 + int(5 * reach))
        table = np.array([self._pairs(mixture, r) for r in np.exp(middle + reach * nodes)])
        series = np.linalg.solve(chebyshev.chebvander(nodes, len(nodes) - 1), table.swapaxes(0, 1))

        def basis(ratios: Array) -> Array:
            places = (np.clip(np.log(ratios), low, high) - middle) / reach
            return chebyshev.chebvander(places, len(nodes) - 1).T

        return series.swapaxes(1, 2), basis

    def _pairs(self, mixture: Mixture, ratio: float) -> Array:
        masses, variances = mixture.masses, ratio * mixture.variances
        squares = self.kernel.squares[:, None, None]
        total = squares + 2 * np.add.outer(variances, variances)
        level = self.kernel.masses[:, None, None] * np.sqrt(squares / total)
        once, twice = (level / total).sum(axis=0), (level / total**2).sum(axis=0)
        moves = mixture.slopes * masses * variances
        gram = np.zeros((len(moves) + 2,) * 2)
        gram[0, 0], gram[-1, -1] = 2 * masses @ once @ masses, masses @ level.sum(axis=0) @ masses
        gram[1:-1, 1:-1] = 3 * moves @ twice @ moves.T
        gram[1:-1, -1] = gram[-1, 1:-1] = -moves @ once @ masses
        return gram


@dataclass(frozen=True)
class LikelihoodLoss:
    """With w = 1, the loss is 1 − 2·log density, and the Fisher information is its curvature."""

    law: Normal

    def __call__(
        self, residuals: Array, variances: Array, shape: Array, draws: Draws | None = None
    ) -> Terms:
        inverse = 1 / np.sqrt(variances)
        z, rule = residuals * inverse, self.law.rule(shape)
        level = self.law.log_density(z, shape) + np.log(inverse)
        against = np.vstack([self.law.scores(z, shape), level])
        against[0] *= inverse
        information = np.pad(rule.scores * rule.masses @ rule.scores.T, (0, 1))

        def gram(steps: Array) -> Array:
            products = np.repeat(information[..., None], len(steps), axis=2)
            products[0, 0] /= variances[steps]
            return products

        return Terms(np.zeros_like(against), against, gram)
