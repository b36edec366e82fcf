"""The likelihood of a hidden chain with normal emissions, and what its scores are good for."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from mmdapps.core.arrays import Array, chunks
from mmdapps.core.differences import Differences
from mmdapps.core.embeddings import REPLICATES
from mmdapps.core.objectives import Objective, Point, Sensitivity
from mmdapps.core.parameters import Space
from mmdapps.timeseries.latent import recursions
from mmdapps.timeseries.latent.embedding import LEAD, PathEmbedding, Twins, windows

NEGLIGIBLE = 1e-6  # a chance of moving
MOST_DOUBT = 0.03
LAGS = (1, 2, 6, LEAD)  # earlier scores are summed from each of these up to the next


class Chain(NamedTuple):
    first: Array  # the stationary chances
    moves: Array  # from the state of the row to that of the column
    means: Array
    logs: Array  # of the standard deviations


class Filter(NamedTuple):
    """A chain and its derivatives, as `recursions.forward` takes them. As a view, its scores."""

    first: Array
    bands: Array
    means: Array
    logs: Array
    doubt: float = 0.0

    @classmethod
    def of(cls, layers: Chain, doubt: float = 0.0) -> Filter:
        first, moves, means, logs = map(np.ascontiguousarray, layers)
        states, possible = np.arange(first.shape[1]), moves[0] > NEGLIGIBLE
        reach = np.abs(states - states[:, None])[possible | (len(states) < 10)].max()
        sources = states + np.arange(-reach, reach + 1)[:, None]
        inside = (sources >= 0) & (sources < len(states))
        bands = (moves[:, sources * inside, states] * inside).swapaxes(0, 1)
        return cls(first, bands.reshape(len(sources), -1).copy(), means, logs, doubt)

    def run(self, paths: Array, floors: Array | None = None, more: int = 0) -> tuple[Array, Array]:
        out = np.empty((*paths.shape, len(self.first) + more))
        floors = np.zeros(paths.shape[1]) if floors is None else floors
        return out, recursions.forward(np.ascontiguousarray(paths), floors, *self, out)

    def __call__(self, paths: Array) -> Array:
        return self.run(paths[..., 0])[0][..., 1:]


@dataclass(frozen=True)
class Likelihood(Objective):
    """Minus twice the mean log density of a step given the past, times `unit`."""

    scorer: Callable[[Array], Filter]  # with derivatives along the free coordinates
    space: Space
    column: Array
    weights: Array
    floors: Array | None
    unit: float = 1.0

    def _terms(self, x: Array) -> tuple[Array, Array]:
        """Each step's share of the weight, and its log density and scores on all coordinates."""
        out = self.scorer(x).run(self.column[None], self.floors)[0][0]
        weights, terms = self.weights * ~np.isnan(self.column), np.zeros((len(x) + 1, len(out)))
        terms[np.append(True, self.space.free)] = np.where(weights > 0, out.T, 0)
        return weights / weights.sum(), terms

    def at(self, x: Array) -> Point:
        weights, terms = self._terms(x)

        def slopes(free: Array) -> tuple[Array, Array]:
            scores = terms[1:][free]
            return -self.unit * scores @ weights, self.unit * scores * weights @ scores.T

        value = math.log(2 * math.pi) - 2 * float(terms[0] @ weights)
        return Point(self.unit * value, slopes, abs(value) / (weights @ weights))

    def sensitivity(self, x: Array, free: Array) -> Sensitivity:
        weights, terms = self._terms(x)
        scores, spreads = terms[1:][free], np.sqrt(terms[1:] ** 2 @ weights) + 1e-150
        steps = Differences(self.space, np.where(self.space.unitless, 1e-3, 1e-3 / spreads))
        hessian = steps.central(lambda at: self.at(at).slopes(free)[0], x, free)
        curvature, rows = scores * weights @ scores.T, scores * weights
        return Sensitivity(curvature, (hessian + hessian.T) / 2, rows.__getitem__, 0 * curvature)


@dataclass(frozen=True)
class ScoredEmbedding(PathEmbedding):
    """For a model with a likelihood. The view is the scores of a filter that doubts far values.

    The true scores have mean 0, which takes most of the noise off μ, and their covariance with the
    features is the Jacobian. So one short simulation gives both, though the states jump.
    """

    view: Any
    scorer: Callable[[Array], Filter] = field(kw_only=True)

    def resisting(self, narrowness: float) -> Self:
        doubt = min(self.view.doubt * narrowness**2, MOST_DOUBT)
        return replace(self, view=self.view._replace(doubt=doubt))

    def _seen(self, twins: Twins, x: Array) -> dict[Any, Any]:
        paths = twins.paths(self.values(x))
        scores = self.scorer(x)(paths)
        running = np.nan_to_num(scores).cumsum(axis=1)
        sums = [np.roll(running, a, 1) - np.roll(running, b, 1) for a, b in pairwise(LAGS)]
        controls = windows(np.concatenate([scores, *sums], axis=2))
        groups = np.eye(REPLICATES)[np.arange(len(controls)) * REPLICATES // len(controls)]
        design = np.hstack([groups, controls])
        self._memory.clear()
        return {"points": windows(self.view(paths)), "design": design, "gram": design.T @ design}

    def points(self, x: Array) -> Array:
        return self.seen(x)["points"]

    def _regressed(self, x: Array, sums: Array) -> tuple[Array, Array]:
        """From some functions' products with the design: the parts of their means, and slopes."""
        seen, free = self.seen(x), int(self.space.free.sum())
        fitted = _inverse(seen["gram"]) @ sums
        blocks = [slice(at, at + free) for at in range(REPLICATES, len(fitted), free)]
        # Scores of different steps are uncorrelated, so those terms would only add noise.
        slopes = np.sum([seen["gram"][at, at] @ fitted[at] for at in blocks], axis=0)
        return fitted[:REPLICATES], slopes / len(seen["design"])

    def _linear(self, x: Array, features: Any) -> tuple[Array, Array]:
        if features not in (seen := self.seen(x)):
            tile, design = features.kernel.tiles(seen["points"], features.landmarks), seen["design"]
            sums = sum(design[at].T @ tile(at, slice(None)) for at in chunks(len(design), 1024))
            seen[features] = self._regressed(x, sums @ features.whitening)
        return seen[features]

    def parts(self, x: Array, features: Any, most: float = np.inf) -> Array:
        return self._linear(x, features)[0]

    def slopes(self, x: Array, features: Any) -> Array:
        return self._linear(x, features)[1]

    def observed(self, x: Array, weights: Array, free: Array) -> Array:
        """The expected information over the observed. They part if the model is wrong."""
        own, factor = free[self.space.free], np.eye(len(x))

        def mean(at: Array) -> Array:
            view = self.scorer(at)._replace(doubt=self.view.doubt)
            return weights @ np.nan_to_num(view(self.twins.series[None])[0][:, own])

        steps = Differences(self.space, np.where(self.space.unitless, 0.1, self.steps))
        observed, seen = -steps.forward(mean, x, free, mean(x), 0.01), self.seen(x)
        expected = self._regressed(x, seen["design"].T @ seen["points"])[1][np.ix_(own, own)]
        ratios, turn = np.linalg.eig(_inverse(expected + expected.T) @ (observed + observed.T))
        # As in the core's sandwich, a ratio far from 1 is noise or the end of a range.
        ratios = np.where((ratios.real > 0.05) & (ratios.real < 20), ratios.real, 1)
        factor[np.ix_(free, free)] = (turn / ratios @ np.linalg.pinv(turn)).real
        return factor

    def efficiency(self, x: Array, features: Any) -> float:
        """The least squared correlation between a window's influence here and on the likelihood."""
        slopes = self.slopes(x, features)
        scores = self.seen(x)["design"].T[REPLICATES:][: len(slopes)]
        ours = features.project(self.points(x), _inverse(slopes @ slopes.T) @ slopes)
        best = _inverse(scores @ scores.T) @ scores
        return min(np.corrcoef(a, b)[0, 1] ** 2 for a, b in zip(ours, best, strict=True))


def _inverse(gram: Array) -> Array:
    scale = 1 / np.sqrt(np.abs(gram.diagonal()) + 1e-200)[:, None]
    return scale * np.linalg.pinv(scale * gram * scale.T, 1e-10, hermitian=True) * scale.T
