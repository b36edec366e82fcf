"""A view: the data as the kernel sees them, whitened by the model at a pilot estimate."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.conditional import ConditionalObjective
from mmdapps.core.features import NystromFeatures
from mmdapps.core.kernels import Kernel
from mmdapps.core.objectives import MarginalObjective
from mmdapps.core.outliers import normal_squares
from mmdapps.core.scale import thinned
from mmdapps.core.tails import simulated_tail

FAR = 1e100  # stands for a draw that exploded
LEAST_EIGENVALUE = 1e-4  # of a correlation matrix
PROBE_DRAWS = 2**11  # the first part of a reference
SAME_RADIUS = 0.01  # a relative change, far below the error of a reference's extreme quantiles


class Verdict(NamedTuple):
    """For each row: its tail probability, its flag, and whether it enters the objective."""

    tail: Array
    flagged: Array
    used: Array


class View(ABC):
    width: int  # of the points that the kernel sees
    radius: Array  # of each row from the model's centre, in standard deviations; NaN if absent
    reference: Array  # the same for the model's own draws
    freedom: float  # the numbers in the data, less those fitted
    smooth: bool  # whether the draws keep off the domain's edge

    @abstractmethod
    def objective(
        self, kernel: Kernel, weights: Array, free_share: bool, whiten: bool = True
    ) -> MarginalObjective | ConditionalObjective: ...

    @abstractmethod
    def verdict(self, robust: bool) -> Verdict: ...

    def _extend(self, earlier: View | None, more: Callable[[], tuple[Array, bool]]) -> None:
        """Add `more` radii to the reference, or take an earlier view's if it began with the same.

        Once whitened, the model's law changes little with its parameters.
        """
        own = self.reference
        change = np.abs(own - earlier.reference[: len(own)]).mean() if earlier else np.inf
        if earlier and change < SAME_RADIUS * np.median(own):
            self.reference, self.smooth = earlier.reference, earlier.smooth
        else:
            radii, self.smooth = more()
            self.reference = np.concatenate([own, radii])

    @property
    def spread(self) -> float:
        """How far the data are from the model's centre, as a multiple of its own draws."""
        own = max(float(np.median(self.reference)), 0.1 * np.sqrt(self.width))
        return min(max(float(np.nanmedian(self.radius)) / own, 1e-6), 1e12)

    @property
    def crowded(self) -> bool:
        """Whether far more than 1% of the rows lie just past the model's own last 1%."""
        past = self.radius[~np.isnan(self.radius)] - np.quantile(self.reference, 0.99)
        count = np.count_nonzero((past > 0) & (past < 2))
        return bool(count > 0.02 * len(past) and special.bdtrc(count - 1, len(past), 0.01) < 0.02)

    def tail(self, radius: Array) -> Array:
        squares = normal_squares(radius**2, max(self.freedom, 2))
        return simulated_tail(self.reference, np.sqrt(squares))


def bounded(values: Array) -> Array:
    """`values`, changed in place to lie within ±FAR."""
    return np.fmax(np.fmin(values, FAR, out=values), -FAR, out=values)


def whitening(covariance: Array, floor: Array) -> Array:
    """For each covariance matrix, the symmetric whitening of variances no less than floor²."""
    scale = np.maximum(np.sqrt(np.einsum("...ii->...i", covariance)), floor)
    if scale.shape[-1] == 1:
        return 1 / scale[..., None]
    correlation = covariance / scale[..., None] / scale[..., None, :]
    np.einsum("...ii->...i", correlation)[:] = 1
    sizes, vectors = np.linalg.eigh(correlation)
    shrunk = vectors / np.sqrt(np.maximum(sizes, LEAST_EIGENVALUE))[..., None, :]
    return shrunk @ vectors.swapaxes(-1, -2) / scale[..., None, :]


def features_for(
    kernel: Kernel, simulated: Array, observed: Array, most: int, rng: np.random.Generator
) -> NystromFeatures:
    """Features with landmarks among the model's draws and the data, but not the remotest."""
    candidates = []
    for points in simulated, observed:
        points = points[rng.integers(len(points), size=2 * max(most, 64))]
        radius = np.hypot.reduce(np.abs(points - np.median(thinned(points, 64), axis=0)), axis=1)
        candidates.append(points[radius <= 6 * np.median(radius)])
    return NystromFeatures(kernel, np.vstack(candidates), rng, most, tolerance=1e-5)
