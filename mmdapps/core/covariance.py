"""Sandwich and HAC covariance, from each row's influence on the estimate."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.objectives import Objective
from mmdapps.core.parameters import Space

COLLINEAR = 1e-6  # least eigenvalue of the curvature, once scaled to a unit diagonal
HOPELESS = 30.0  # a standard error of a logarithm or logit that leaves every value possible


@dataclass(frozen=True)
class Timeline:
    """The rows' order in time. Rows up to `lags` apart are treated as dependent."""

    order: Array

    @property
    def lags(self) -> int:
        # Volatility clusters last for months. The textbook 4·(n/100)^(2/9) sees two weeks.
        return math.isqrt(len(self.order))

    @property
    def degrees_of_freedom(self) -> float:
        """Of the t law that allows for the noise in a HAC estimate."""
        return 1.5 * len(self.order) / (self.lags + 1)

    def factor(self, rows: Array) -> Array:
        """F such that F·Fᵀ is the Bartlett estimate for `rows` (k, n): their moving sums."""
        count, window = len(self.order), self.lags + 1
        running = np.zeros((*rows.shape[:-1], count + 2 * window - 1))
        np.cumsum(rows.take(self.order, -1), axis=-1, out=running[..., window : count + window])
        running[..., count + window :] = running[..., count + window - 1, None]
        # Centring the rows shrinks the estimate by this much on average.
        centring = 1 - window / count + (window / count) ** 2 / 3
        return (running[..., window:] - running[..., :-window]) / math.sqrt(window * centring)


@dataclass(frozen=True)
class Influences:
    """The estimate's error is about the sum of `rows` (k, n), plus Monte-Carlo `noise` (k, k)."""

    rows: Array
    noise: Array
    unidentified: Array

    def scaled(self, slopes: Array) -> Influences:
        noise = self.noise * np.outer(slopes, slopes)
        return replace(self, rows=self.rows * slopes[:, None], noise=noise)

    def last(self) -> Influences:
        """Those on the last parameter alone."""
        return Influences(self.rows[-1:].copy(), self.noise[-1:, -1:], self.unidentified[-1:])

    def covariance(self, timeline: Timeline | None = None) -> Array:
        factor = timeline.factor(self.rows) if timeline else self.rows
        covariance = factor @ factor.T + self.noise
        covariance[self.unidentified] = covariance[:, self.unidentified] = np.nan
        covariance[self.unidentified, self.unidentified] = np.inf
        return covariance

    def errors(self, timeline: Timeline | None = None) -> Array:
        factor = timeline.factor(self.rows) if timeline else self.rows
        variances = np.einsum("...n,...n->...", factor, factor) + self.noise.diagonal()
        return np.where(self.unidentified, np.inf, np.sqrt(variances))


def influences(
    objective: Objective,
    space: Space,
    x: Array,
    optimizer_noise: Array | None = None,
    borrowed: tuple[Array, Array] | None = None,
) -> Influences:
    """Influences on the coordinates at a minimum x. Fixed ones get none.

    `borrowed` is a mask of coordinates that `space` fixes at an earlier estimate from the same
    rows, and that estimate's influences. Its error is then passed on to the free coordinates.
    """
    moving = space.free if borrowed is None else space.free | borrowed[0]
    # With nothing to move, any one coordinate serves to learn the number of rows.
    moving = moving if moving.any() else np.arange(len(x)) == 0
    curvature, hessian, scores_of, noise = objective.sensitivity(x, moving)
    own = space.free[moving]
    scores = scores_of(own)
    if hessian.ndim == 1:
        return Influences(scores / hessian[:, None], noise, ~own)
    if not own.all():
        if borrowed is not None:
            scores = scores - hessian[own][:, ~own] @ borrowed[1]
        curvature, hessian, noise = (m[own][:, own] for m in (curvature, hessian, noise))
    found, inverse = sandwich(space, curvature, hessian, scores)
    spread, noise = np.eye(len(x))[:, space.free], inverse @ noise @ inverse
    noise = spread @ (noise if optimizer_noise is None else noise + optimizer_noise) @ spread.T
    return replace(found, noise=noise)


def sandwich(
    space: Space, curvature: Array, hessian: Array, scores: Array
) -> tuple[Influences, Array]:
    """Influences without noise, and the Hessian's inverse. A leading axis may stack samples."""
    inverse, flat = _inverse(curvature, hessian)
    spread = np.eye(count := len(space.free))[:, space.free]
    rows = spread @ inverse @ scores
    hopeless = space.unitless & (np.einsum("...n,...n->...", rows, rows) > HOPELESS**2)
    return Influences(rows, np.zeros((count, count)), (flat @ spread.T > 0) | hopeless), inverse


def unit_scale(diagonal: Array) -> Array:
    """The factors that give a matrix a unit diagonal; 0 where it has none above 0."""
    return (diagonal > 1e-280) / np.sqrt(np.fmax(diagonal, 1e-280))


def _scaled_eigen(matrix: Array) -> tuple[Array, Array, Array]:
    """`unit_scale`, and the eigenvalues and vectors of the matrix so scaled."""
    scale = unit_scale(matrix.diagonal(0, -2, -1))
    return scale, *np.linalg.eigh(matrix * scale[..., None, :] * scale[..., None])


def square_root(covariance: Array) -> Array:
    """R such that R·Rᵀ is the covariance."""
    _, sizes, vectors = _scaled_eigen(covariance)
    return np.sqrt(np.abs(covariance.diagonal()))[:, None] * vectors * np.sqrt(np.maximum(sizes, 0))


def flat_directions(curvature: Array) -> Array:
    """As columns, those that the data do not identify."""
    scale, sizes, vectors = _scaled_eigen(curvature)
    return np.where(scale > 0, scale, 1)[:, None] * vectors[:, sizes <= COLLINEAR]


def unidentified(curvature: Array, least: float = COLLINEAR) -> Array:
    """The coordinates that take part in a direction with no more than the `least` curvature."""
    _, sizes, vectors = _scaled_eigen(curvature)
    return (vectors**2 * (sizes <= least)[..., None, :]).sum(axis=-1) > 1e-3


def _inverse(curvature: Array, hessian: Array) -> tuple[Array, Array]:
    """The Hessian's inverse on the directions that the data identify, and who lies off them.

    The matrices may be stacked.
    """
    if (
        curvature.shape == (1, 1)
        and curvature[0, 0] > 1e-279
        and 0.1 < hessian[0, 0] / curvature[0, 0] < 100
    ):
        return 1 / hessian, np.zeros(1, dtype=bool)  # the common case, without the overhead
    scale, eigenvalues, vectors = _scaled_eigen(curvature)
    seen = eigenvalues > COLLINEAR
    flat = ~seen if seen.all() else unidentified(curvature)
    basis = scale[..., None] * vectors / np.sqrt(np.where(seen, eigenvalues, np.inf))[..., None, :]
    # In this basis the curvature is the identity. Where the Hessian is far from it, the point
    # is at an end of its range or the differences are noise, and the curvature is the safer.
    ratios, turn = np.linalg.eigh(basis.mT @ hessian @ basis)
    basis = basis @ turn
    ratios = np.where((ratios > 0.1) & (ratios < 100), ratios, 1)
    return (basis / ratios[..., None, :]) @ basis.mT, flat
