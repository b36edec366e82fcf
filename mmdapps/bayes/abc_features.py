"""A data set's mean embedding, in finite features that suit each kind of fit.

Every kind gives its rows as `points` and `contexts`, and the features are contexts ⊗ φ(points).
The context is 1 for independent rows, the covariates for a regression and the past for a series.
Flagged rows are left out of the data, and the same places out of every simulation.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import signal, special

from mmdapps.core.arrays import Array, finite_rows, to_host
from mmdapps.core.devices import kept, to_device
from mmdapps.core.features import NystromFeatures
from mmdapps.core.kernels import Gaussian
from mmdapps.core.pairs import group_sums
from mmdapps.core.problem import Estimate, Problem
from mmdapps.core.scale import spread_rows
from mmdapps.regression.model import Linear
from mmdapps.regression.problem import RegressionProblem
from mmdapps.results.fit import Fit
from mmdapps.sde.paths import PathsProblem
from mmdapps.sde.solvers import LANES
from mmdapps.sde.transitions import TransitionsProblem

FAR, BOUND = 12.0, 4.0  # in standard deviations: a point without features; the largest context
REFERENCE_ROWS, REFERENCE_SETS, MOMENT_DRAWS = 8192, 64, 32
MOST_FEATURES = 160
LAGS, MEMORIES = (1, 2, 3), (0.7, 0.9, 0.97)


def embedding_of(fit: Fit, near: Sequence[Estimate], rng: np.random.Generator) -> Embedding:
    """`near` are estimates around the fit's own, which show what the parameters change."""
    problem, estimate = fit._data("ABC").quiet(), fit._estimate
    if isinstance(problem, RegressionProblem):
        return Responses(problem, estimate, near, rng)
    if isinstance(problem, TransitionsProblem):
        return Transitions(problem, estimate, near, rng)
    if isinstance(problem, PathsProblem):
        return Paths(problem, estimate, rng)
    return (Series if fit.kind == "timeseries" else Independent)(problem, estimate, rng)


class Embedding(ABC):
    observed: Array  # the data's own
    size: int  # about how many numbers it takes to embed one data set
    mean: Array  # of φ under the fitted model

    @abstractmethod
    def simulate(self, estimate: Estimate, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def rows(self, values: Array) -> tuple[Array, Array]:
        """(n, d) points on a standard scale, and (n, h) contexts that hold the rows' weights."""

    def __call__(self, batch: Sequence[Array]) -> Array:
        """A row of features for each data set."""
        points, contexts = map(np.array, zip(*map(self.rows, batch), strict=True))
        features, placed = self.features, map(to_device, (_finite(points), contexts))
        sums = to_host(group_sums(features.kernel, kept(features.landmarks), *placed))
        # Centred, or a persistent context would bring in the noise of its own mean.
        centred = features.whitening.T @ sums - self.mean * contexts.sum(axis=1, keepdims=True)
        return centred.reshape(len(batch), -1)

    def _references(self, estimate: Estimate, rows: int, rng: np.random.Generator) -> Array:
        count = min(-(-REFERENCE_ROWS // rows), REFERENCE_SETS)
        return np.array([self.simulate(estimate, rng) for _ in range(count)])

    def _complete(self, values: Array, references: Array, rng: np.random.Generator) -> None:
        """Choose landmarks among the fitted model's points, and embed the data."""
        points = _finite(np.vstack([self.rows(reference)[0] for reference in references]))
        points, width = points[spread_rows(len(points), 2048)], self.rows(values)[1].shape[1]
        kernel = Gaussian((1.0 if width == 1 else 1.5) * np.sqrt(points.shape[1]))
        most = max(MOST_FEATURES // width, 6 * points.shape[1])
        self.features = NystromFeatures(kernel, points, rng, most, 1e-4 if width == 1 else 1e-3)
        self.mean = self.features.total(points, np.full(len(points), 1 / len(points)))[:, None]
        self.observed, self.size = self([values])[0], values.size * (1 + width)


def _finite(points: Array) -> Array:
    """A draw that overflowed or failed lies far away."""
    return np.fmax(np.fmin(points, FAR), -FAR)


class NormalScores:
    """Maps each column of the `reference` to about normal, and goes on linearly past its ends."""

    def __init__(self, reference: Array) -> None:
        self.knots = []
        for column in reference.reshape(-1, reference.shape[-1]).T:
            known = column[np.isfinite(column)] if np.isfinite(column).any() else np.zeros(1)
            z = np.linspace(-3, 3, 13)
            x, tie = np.unique(
                np.quantile(known, special.ndtr(z), method="nearest"), return_inverse=True
            )
            z = np.bincount(tie, z) / np.bincount(tie)
            slopes = (np.diff(x) / np.diff(z))[[0, -1]] if len(x) > 1 else np.ones(2) / FAR
            low, high = x[[0, -1]] + slopes * (np.array([-FAR, FAR]) - z[[0, -1]])
            self.knots.append((np.r_[low, x, high], np.r_[-FAR, z, FAR]))

    def __call__(self, values: Array) -> Array:
        scores = np.empty(values.shape)
        for column, knots in enumerate(self.knots):
            scores[..., column] = np.interp(values[..., column], *knots)
        return scores


class Independent(Embedding):
    """Rows of a distribution, a simulator or a copula. A missing cell has the score 0."""

    def __init__(self, problem: Problem, estimate: Estimate, rng: np.random.Generator) -> None:
        weights = problem.rows.weights * ~(estimate.flagged | np.isnan(estimate.tail_probability))
        values = np.where(weights[:, None] > 0, problem.rows.values, np.nan)
        self.problem = problem.with_values(values)  # so that a copula's margins lack them too
        references = self._references(estimate, len(values), rng)
        self.absent = np.isnan(values)
        if np.isnan(references).any():  # a copula also skips the rows on which nothing moved
            self.absent |= np.isnan(references).all(axis=0)
        weights = weights * ~self.absent.all(axis=1)
        self.weights, self.scores = weights[:, None] / weights.sum(), NormalScores(references)
        self._prepare(references)
        self._complete(values, references, rng)

    def _prepare(self, references: Array) -> None:
        pass

    def simulate(self, estimate: Estimate, rng: np.random.Generator) -> Array:
        return self.problem.simulate(estimate, rng)

    def rows(self, values: Array) -> tuple[Array, Array]:
        return np.where(self.absent, 0, self.scores(values)), self.weights


class Series(Independent):
    """Each step's surprise, in the context of the level and the volatility before it."""

    def _prepare(self, references: Array) -> None:
        gaps: Array = np.asarray(self.absent.all(axis=1))
        self.latest = np.maximum.accumulate(np.arange(len(gaps)) * ~gaps)  # stands in for a gap
        self.weights[1:][gaps[:-1]] = 0
        self.weights = self.weights if self.weights.any() else ~gaps[:, None] / np.sum(~gaps)
        self._predict(references)

    def _steps(self, values: Array) -> tuple[Array, Array]:
        z = _finite(np.where(self.absent, 0, self.scores(values)))
        return z, _past(z[None, self.latest])[0]

    def _predict(self, references: Array) -> None:
        """Contexts are made orthonormal, and what they predict is taken from the points."""
        used = np.tile(self.weights[:, 0] > 0, len(references))
        parts = zip(*map(self._steps, references), strict=True)
        z, past = (np.vstack(part)[used] for part in parts)
        _, sizes, vectors = np.linalg.svd(past / np.sqrt(len(past)), full_matrices=False)
        large = sizes > 1e-2
        self.basis = vectors[large].T / sizes[large]
        self.slopes = (past @ self.basis).T @ z / len(z)
        self.spread = (z - past @ self.basis @ self.slopes).std(axis=0) + 1e-6

    def rows(self, values: Array) -> tuple[Array, Array]:
        z, past = self._steps(values)
        past = past @ self.basis
        return (z - past @ self.slopes) / self.spread, np.clip(past, -BOUND, BOUND) * self.weights


def _past(z: Array) -> Array:
    """For (path, time, d) scores: a constant, recent values, and running means of them."""
    z = np.clip(z, -BOUND, BOUND)
    both = np.concatenate([z, np.abs(z) - 0.8], axis=2)
    parts = [np.ones((*z.shape[:2], 1))]
    for lag in LAGS:
        own = both if lag == 1 else z
        parts.append(np.zeros(own.shape))
        parts[-1][:, lag:] = own[:, :-lag]
    parts += [signal.lfilter([0, 1 - kept], [1, -kept], both, axis=1) for kept in MEMORIES]
    return np.concatenate(parts, axis=2)


class Paths(Series):
    """The moves of SDE paths that are seen in part or with noise, standardised time by time."""

    def __init__(self, problem: PathsProblem, estimate: Estimate, rng: np.random.Generator) -> None:
        used = problem.present & ~estimate.flagged
        self.model = problem.model(estimate.values, estimate.state.dt)
        self.shape = int(used.sum()), len(problem.times), -1
        weights = np.repeat(problem.rows.weights[used], len(problem.times))
        self.weights = weights[:, None] / weights.sum()
        references = self._references(estimate, 16 * self.shape[0], rng)
        both = self._levels_and_moves(np.concatenate(references))
        low, self.centre, high = np.nanquantile(both, [0.16, 0.5, 0.84], axis=0)
        self.widths = np.where(high > low, (high - low) / 2, 1)
        self.scores = NormalScores((both - self.centre) / self.widths)
        self._predict(references)
        values = self.model.points(problem.cube[:, :, used]).reshape(self.shape)
        self._complete(values, references, rng)

    def simulate(self, estimate: Estimate, rng: np.random.Generator) -> Array:
        return self.model.draw_paths(estimate.values, self.shape[0], rng)[1].reshape(self.shape)

    @staticmethod
    def _levels_and_moves(paths: Array) -> Array:
        return np.concatenate([paths, np.diff(paths, axis=1, prepend=0)], axis=2)

    def _steps(self, values: Array) -> tuple[Array, Array]:
        both = _finite(self.scores((self._levels_and_moves(values) - self.centre) / self.widths))
        levels, z = np.split(both, 2, axis=2)
        before = np.pad(np.clip(levels[:, :-1], -BOUND, BOUND), ((0, 0), (1, 0), (0, 0)))
        time = np.linspace(-1, 1, z.shape[1])[:, None]
        clock = np.broadcast_to(np.hstack([time, time**2, time == -1]), (*z.shape[:2], 3))
        past = np.concatenate([_past(z), before, clock], axis=2)
        return z.reshape(-1, z.shape[2]), past.reshape(-1, past.shape[2])


class Conditional(Embedding):
    """Rows with a law each. A row's context is how the parameters move its centre and spread."""

    def _condition(
        self,
        values: Array,
        weights: Array,
        estimate: Estimate,
        near: Sequence[Estimate],
        rng: np.random.Generator,
    ) -> None:
        seed, count = (
            int(rng.integers(2**63)),
            int(np.count_nonzero(np.ptp([e.values for e in near], axis=0))),
        )
        self.centre, spread = self._moments(estimate, seed)
        floor = 0.02 * np.nanmedian(spread, axis=0) + 1e-3 * np.nanmean(spread, axis=0) + 1e-300
        self.spread, changes = np.fmax(spread, floor), []
        for other in near[: count + 3]:
            centre, spread = self._moments(other, seed)
            changes += [(centre - self.centre) / self.spread]
            changes += [np.log(np.fmax(spread, floor) / self.spread)]
        moved = np.nan_to_num(np.hstack(changes), posinf=0, neginf=0).clip(-BOUND, BOUND)
        vectors, sizes, _ = np.linalg.svd(moved - moved.mean(axis=0), full_matrices=False)
        kept = np.flatnonzero(sizes > 0.02 * np.linalg.norm(moved))[: count * values.shape[1]]
        contexts = np.column_stack([np.ones(len(values)), vectors[:, kept] * np.sqrt(len(values))])
        self.contexts = contexts * weights[:, None] / weights.sum()
        self._complete(values, self._references(estimate, len(values), rng), rng)

    def _moments(self, estimate: Estimate, seed: int) -> tuple[Array, Array]:
        """Without the extreme draws, and on common random numbers, so that changes are smooth."""
        rng = np.random.default_rng(seed)
        draws = np.sort([self.simulate(estimate, rng) for _ in range(MOMENT_DRAWS)], axis=0)[1:-1]
        return draws.mean(axis=0), draws.std(axis=0)

    def rows(self, values: Array) -> tuple[Array, Array]:
        return (values - self.centre) / self.spread, self.contexts


class Responses(Conditional):
    def __init__(self, problem: RegressionProblem, estimate: Estimate, *rest: Any) -> None:
        used = problem.present & ~estimate.flagged
        self.model, self.cases = problem.model, problem.cases[used]
        self._condition(problem.response[used, None], problem.rows.weights[used], estimate, *rest)

    def simulate(self, estimate: Estimate, rng: np.random.Generator) -> Array:
        try:
            return self.model.draw(estimate.values, estimate.state.scale, self.cases, rng)[:, None]
        except ValueError:
            if not isinstance(self.model, Linear):
                raise
            return np.full((len(self.cases), 1), np.nan)  # NumPy refuses a mean that overflows

    def _moments(self, estimate: Estimate, seed: int) -> tuple[Array, Array]:
        if not isinstance(self.model, Linear):
            return super()._moments(estimate, seed)
        cases = self.cases
        index = cases.design @ estimate.values + cases.offset
        law = self.model.law(index, estimate.state.scale, cases.trials)
        centre = law.mean * cases.trials
        return centre[:, None], np.sqrt(law.variance() + 0 * centre)[:, None]


class Transitions(Conditional):
    """Each transition of an SDE is simulated from its observed start, as its likelihood is."""

    def __init__(self, problem: TransitionsProblem, estimate: Estimate, *rest: Any) -> None:
        places, flagged = problem.arrivals, estimate.flagged[problem.order]
        places = places[~flagged[places] & (problem.firsts[places] | ~flagged[places - 1])]
        self.solver, self.scales = problem.setup.solver, problem.scales(estimate.values)
        ends = self.scales(problem.ends(places)).T
        places, ends = places[finite_rows(ends)], ends[finite_rows(ends)]
        hops, self.shape = problem.hops_to(places, places - 1), ends.shape
        self.groups = [
            (steps, own, hops[np.resize(own, len(own) + -len(own) % LANES)])
            for steps, own in hops.by_steps(estimate.state.dt)
        ]
        self._condition(ends, problem.rows.weights[problem.order[places]], estimate, *rest)

    def simulate(self, estimate: Estimate, rng: np.random.Generator) -> Array:
        ends = np.empty(self.shape[::-1])
        for steps, own, hops in self.groups:
            noise = rng.standard_normal((steps, self.solver.model.noise, len(hops)))
            ends[:, own] = hops.ends(self.solver, estimate.values, noise)[:, : len(own), 0]
        return self.scales(ends).T
