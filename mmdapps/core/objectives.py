"""Objectives: what optimisers minimise, and what the sandwich differentiates.

Derivatives are those of half the value, along the coordinates marked in `free`. Where all of them
are free, a curvature or Hessian that is diagonal may be given as a vector.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.embeddings import Embedding, Jacobian
from mmdapps.core.features import Features

LEAST_SHARE = 0.5


def best_share(overlap: float, free: bool) -> float:
    return min(max(overlap, LEAST_SHARE), 1.0) if free else 1.0


def interior(share: float) -> bool:
    return LEAST_SHARE < share < 1


class Point(NamedTuple):
    """An objective at one place. `slopes(free)` gives the gradient and Gauss-Newton curvature."""

    value: float
    slopes: Callable[[Array], tuple[Array, Array]]
    rows: float = 1.0  # for a mean of losses that do not vanish: how many

    @property
    def yardstick(self) -> float:
        """About what an error of one standard error adds to the value at the minimum."""
        return abs(self.value) / self.rows


class Sensitivity(NamedTuple):
    """How the gradient at a minimum responds to the parameters, the rows and the simulation."""

    curvature: Array  # (k, k), Gauss-Newton
    hessian: Array  # (k, k), right also when the model is wrong
    scores: Callable[[Array], Array]  # for a mask of the k: minus each row's term in the gradient
    noise: Array  # (k, k): the gradient's covariance over frozen simulations


class Objective(ABC):
    @abstractmethod
    def at(self, x: Array) -> Point:
        """The deterministic objective."""

    def sampled(self, x: Array, size: int, rng: np.random.Generator) -> Point:
        """A Monte-Carlo estimate from fresh draws, with an unbiased gradient, if any are needed."""
        return self.at(x)

    def sensitivity(self, x: Array, free: Array) -> Sensitivity:
        raise NotImplementedError("This objective gives no standard errors.")


class Sample:
    """The data's side of the marginal objective. Rows of weight 0 keep their place."""

    def __init__(self, features: Features, points: Array, weights: Array) -> None:
        self.features, self.points, self.weights = features, points, weights / weights.sum()

    @cached_property
    def mean(self) -> Array:
        return self.features.total(*map(self.features.placed, (self.points, self.weights)))

    def reweighted(self, weights: Array) -> Sample:
        return Sample(self.features, self.points, weights)

    def influence(self, directions: Array) -> Array:
        """Up to a constant, what more weight on each row does to v·μₙ: (k, n)."""
        return self.features.project(self.features.placed(self.points), directions)

    def scores(self, directions: Array) -> Array:
        influence = self.influence(directions)
        influence -= (influence @ self.weights)[:, None]
        influence *= self.weights
        return influence


class MarginalObjective(Objective):
    """‖w·μ(x) − μₙ‖². With `free_share`, w is the best value in [½, 1]; otherwise it is 1."""

    def __init__(self, embedding: Embedding, sample: Sample, free_share: bool) -> None:
        self.embedding, self.sample, self.free_share = embedding, sample, free_share

    def reweighted(self, weights: Array) -> MarginalObjective:
        return MarginalObjective(self.embedding, self.sample.reweighted(weights), self.free_share)

    def overlap(self, mean: Array) -> float:
        """The multiple of the model's embedding that is closest to the data's."""
        return float(mean @ self.sample.mean / max(mean @ mean, 1e-300))

    def share(self, mean: Array) -> float:
        return best_share(self.overlap(mean), self.free_share)

    def outcome(self, x: Array) -> tuple[float, float]:
        """The model's overlap with the data, and D² between them."""
        mean, jacobian = self.embedding.at(x)
        return self.overlap(mean), self._point(mean, jacobian).value

    def _directions(self, mean: Array, share: float, jacobian: Array) -> Array:
        """The residual's Jacobian, less the part that a change of an interior w would absorb."""
        if interior(share):
            jacobian = jacobian - np.outer(jacobian @ mean / (mean @ mean), mean)
        return share * jacobian

    def _point(self, mean: Array, jacobian: Jacobian) -> Point:
        share = self.share(mean)
        residual = share * mean - self.sample.mean

        def slopes(free: Array) -> tuple[Array, Array]:
            directions = self._directions(mean, share, jacobian(free))
            return directions @ residual, directions @ directions.T

        return Point(float(residual @ residual), slopes)

    def at(self, x: Array) -> Point:
        return self._point(*self.embedding.at(x))

    def sampled(self, x: Array, size: int, rng: np.random.Generator) -> Point:
        return self._point(*self.embedding.sampled(x, size, rng))

    def sensitivity(self, x: Array, free: Array) -> Sensitivity:
        mean, jacobian = self.embedding.accurately_at(x)
        share = self.share(mean)
        residual = share * mean - self.sample.mean
        directions = self._directions(mean, share, jacobian(free))
        curvature = directions @ directions.T
        bend = self.embedding.bend(x, free, residual)
        replicates = self.embedding.replicates(x)
        noise = np.zeros_like(curvature)
        if replicates is not None:
            noise += np.cov(share * directions @ replicates.T) / len(replicates)
        hessian = curvature + share * (bend + bend.T) / 2
        return Sensitivity(
            curvature, hessian, lambda own: self.sample.scores(directions[own]), noise
        )


class SumObjective(Objective):
    """A weighted sum of objectives on the same rows. Term b reads the coordinates `layout[b]`."""

    def __init__(
        self, terms: Sequence[Objective], layout: Sequence[Array], weights: Sequence[float]
    ) -> None:
        self.terms, self.layout, self.weights = terms, layout, weights

    def _add(self, pieces: Sequence[Array], free: Array, square: bool) -> Array:
        """The weighted sum of the terms' arrays, each moved to its own free coordinates."""
        places = np.cumsum(free) - 1
        count = int(free.sum())
        total = np.zeros((count, count) if square else (count, *pieces[0].shape[1:]))
        for piece, own, weight in zip(pieces, self.layout, self.weights, strict=True):
            at = places[own[free[own]]]
            total[(at[:, None], at) if square else at] += weight * piece
        return total

    def _point(self, points: Sequence[Point]) -> Point:
        def slopes(free: Array) -> tuple[Array, Array]:
            each = [p.slopes(free[own]) for p, own in zip(points, self.layout, strict=True)]
            gradients, curvatures = zip(*each, strict=True)
            return self._add(gradients, free, False), self._add(curvatures, free, True)

        return Point(float(np.dot(self.weights, [point.value for point in points])), slopes)

    def at(self, x: Array) -> Point:
        return self._point([t.at(x[own]) for t, own in zip(self.terms, self.layout, strict=True)])

    def sampled(self, x: Array, size: int, rng: np.random.Generator) -> Point:
        pairs = zip(self.terms, self.layout, strict=True)
        return self._point([term.sampled(x[own], size, rng) for term, own in pairs])

    def sensitivity(self, x: Array, free: Array) -> Sensitivity:
        pairs = zip(self.terms, self.layout, strict=True)
        each = [term.sensitivity(x[own], free[own]) for term, own in pairs]
        curvatures, hessians, scores, noises = zip(*each, strict=True)
        noises = tuple(w * noise for w, noise in zip(self.weights, noises, strict=True))
        return Sensitivity(
            self._add(curvatures, free, True),
            self._add(hessians, free, True),
            lambda own: self._add([s(slice(None)) for s in scores], free, False)[own],
            self._add(noises, free, True),
        )
