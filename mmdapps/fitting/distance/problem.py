"""A model against rows, by a classical distance: every row counts, and all of the model's mass."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.covariance import influences
from mmdapps.core.embeddings import Embedding, SimulatedEmbedding, simulation_size
from mmdapps.core.model import Model
from mmdapps.core.objectives import Objective, Point, Sample, Sensitivity
from mmdapps.core.optimizers import Solution
from mmdapps.core.parameters import Space, rounded
from mmdapps.core.problem import Estimate, Problem, TooFewRows, Uncertainty
from mmdapps.core.tails import exact_tail, tail_probability
from mmdapps.distances.cells import Line
from mmdapps.distances.samples import check_features
from mmdapps.distances.transport import check_size
from mmdapps.fitting.distance import errors, refusals
from mmdapps.fitting.distance.likelihood import Likelihood, maximize
from mmdapps.fitting.distance.matching import ExactEmbedding, Matching
from mmdapps.fitting.distance.search import descend, over_integers, reusing
from mmdapps.fitting.distance.sinkhorn import Sinkhorn
from mmdapps.fitting.distance.statistics import Areas, Bins, Levels, Means, Statistic, column_scales

NORMS = {"ks": math.inf, "wasserstein": 1, "sliced": 1, "tv": 1}  # the others are least squares
ROOTED = ("energy", "hellinger", "mean")  # reported as the root of the sum of squares
MOST_VALUES = 2**13  # that a start or a default bootstrap looks at


def with_distance(
    base: Problem,
    model: Model,
    distance: str,
    options: Mapping[str, Any],
    features: Callable[[Array], Any] | None = None,
) -> Problem:
    """The problem of fitting `model` to the rows of the MMD problem `base`, by `distance`."""
    refusals.check_options(distance, {**options, "features": features}, base.settings)
    if distance == "mmd":
        return base
    return DistanceProblem(base.rows, base.settings, base, model, distance, features)


@dataclass(frozen=True)
class _Reported(Objective):
    """An objective in the units in which its distance is reported."""

    objective: Objective
    convert: Callable[[float], float]

    def at(self, x: Array) -> Point:
        point = self.objective.at(x)
        value, more = (self.convert(point.value + step) for step in (0, point.yardstick))
        slope = (more - value) / point.yardstick

        def slopes(free: Array) -> tuple[Array, Array]:
            gradient, curvature = point.slopes(free)
            return slope * gradient, slope * curvature

        return Point(value, slopes, abs(value) / (more - value) if more > value else 1.0)

    def sensitivity(self, x: Array, free: Array) -> Sensitivity:
        return self.objective.sensitivity(x, free)


@dataclass(frozen=True)
class DistanceProblem(Problem):
    base: Problem  # by MMD: it gives a robust start, and simulates
    model: Model
    distance: str
    features: Callable[[Array], Any] | None = None

    @property
    def space(self) -> Space:
        return Space(self.model.parameters, self.settings.constraints)

    @cached_property
    def _data(self) -> tuple[Array, Array]:
        """The points that enter the fit, and their shares of the weight."""
        points, weights = self.rows.values, self.rows.weights
        if not self.present.all():
            points, weights = points[self.present], weights[self.present]
        if len(points) < 2 or (self.distance != "kl" and not np.ptp(points, axis=0).all()):
            raise TooFewRows(f"The {len(points)} complete row(s) are too few or too alike.")
        return points, weights / weights.sum()

    def _has_atoms(self, values: Array) -> bool:
        if self.model.discrete or self.model.has_cdf:
            return self.model.discrete
        draws = self.model.simulate(values, self.model.frozen_noise(512, 1, self._rng()))
        return all(len(np.unique(column)) < 0.9 * len(column) for column in draws.T)

    def _statistic(self, values: Array) -> Statistic:
        (points, weights), distance = self._data, self.distance
        if distance == "mean":
            if self.features is None:
                raise ValueError(
                    "This needs the function given as features=, and a saved fit holds no code. "
                    "Fit again."
                )
            return Means(self.features, points, weights)
        if distance in ("ks", "cvm"):
            return Levels(Line.of(points[:, 0], weights), self.model.discrete, distance == "cvm")
        if distance in ("hellinger", "tv"):
            least, atoms = int(self.space.free.sum()) + 3, self._has_atoms(values)
            draws = 0 if self.model.has_cdf else simulation_size(len(points), self.model.noise)
            return Bins(points, weights, atoms, distance == "hellinger", least, draws)
        return Areas(points, weights, self._rng())

    def _targets(self, values: Array) -> Callable[[Array], Any]:
        """From a place to the objective, with difference steps that suit that place."""
        (points, weights), model = self._data, self.model
        if self.distance == "kl":
            return lambda near: Likelihood(model, points, weights, near)
        if self.distance == "sinkhorn":
            return lambda near: Sinkhorn(model, points, weights, near, self._rng())
        sample = Sample(statistic := self._statistic(values), points, weights)
        size = simulation_size(len(points), model.noise)

        def target(near: Array) -> Matching:
            embedding: Embedding
            if model.has_cdf:
                embedding = ExactEmbedding(model, statistic, near, self.distance != "mean")
            else:
                embedding = SimulatedEmbedding(model, statistic, near, size, self._rng())
            return Matching(embedding, sample, NORMS.get(self.distance, 2))

        return target

    def _reported(self, target: Any, value: float) -> float:
        if not isinstance(target, Matching):
            return value if self.distance == "kl" else math.sqrt(value * target.unit)
        value *= target.statistic.unit
        if self.distance == "energy":  # 2 on the line; a slice shows only part of a distance
            half = self.rows.values.shape[1] / 2
            value *= 2 * math.sqrt(math.pi) * special.poch(half, 0.5)
        return math.sqrt(value) if self.distance in ROOTED else value

    def thinned(self) -> DistanceProblem:
        """This problem on a limited number of rows."""
        most = max(MOST_VALUES // self.rows.values.shape[1] ** 2, 4096)
        rows = self.rows.thinned(self.present, most)
        if rows is self.rows or not np.ptp(rows.values, axis=0).all():
            return self
        return replace(self, rows=rows, base=replace(self.base, rows=rows))

    def _smoother(self) -> DistanceProblem:
        return replace(self, distance="cvm" if self.rows.values.shape[1] == 1 else "energy")

    def _start(self) -> Estimate:
        """The robust fit, once the pairing is known to make sense."""
        (points, _), model, distance = self._data, self.model, self.distance
        refusals.check_model(distance, self.model, points.shape[1])
        if distance == "sinkhorn":
            check_size(points / column_scales(points))
        if distance == "mean":
            check_features(self.features)
            means: Any = self._statistic(np.empty(0))
            if (count := len(means.scale)) < (free := self.space.free.sum()):
                raise ValueError(
                    f"features gives {count} number(s) for each row, too few to determine {free} "
                    "parameters. Add features, or fix parameters."
                )
        base = self.thinned().base
        start = replace(base, settings=replace(base.settings, robust=True, pilot=True)).solve()
        refusals.check_spread(distance, model, start.values)
        moments = {
            "mean": (lambda x: means.standardised(x) ** 2, "features with a variance"),
            "sinkhorn": (np.square, "a law with a variance"),
        } | dict.fromkeys(("wasserstein", "sliced", "energy"), (np.abs, "a law with a mean"))
        if distance in moments:
            refusals.check_moments(distance, model, start.values, *moments[distance])
        if distance == "sinkhorn":
            x = self.space.coordinates(start.values)
            self._targets(start.values)(x).check_smooth(x, self.space.free)
        return start

    def solve(self, like: Estimate | None = None) -> Estimate:
        with np.errstate(all="ignore"):  # a search visits values at which a model may overflow
            start, space = like or self._start(), self.space
            near = self._targets(start.values)
            search: Any = maximize if self.distance == "kl" else descend
            starts = [x := space.coordinates(start.values)]
            if like is None and self.distance in ("hellinger", "tv"):  # they have false minima
                starts.append(space.coordinates(self._smoother().thinned().solve(start).values))
            near = near if like is None else reusing(near, space, x)
            solutions = [over_integers(partial(search, near), space, x) for x in starts]
            solution = min(solutions, key=lambda found: found.value)
            target, values = near(solution.x), space.values(solution.x)
            estimate = replace(
                start,
                values=rounded(space.parameters, values),
                uncertainty=None,
                squared_mmd=self._reported(target, solution.value),
                tail_probability=np.where(self.present, 1.0, np.nan),
                distance=self.distance,
                **self.concluded(space, solution, np.zeros(len(self.present), dtype=bool), 1.0),
            )
            if like is not None:
                return estimate
            if isinstance(target, Likelihood):
                target.check_maximum(solution, space.free)
            return replace(estimate, uncertainty=self._uncertainty(estimate, target, solution))

    def _uncertainty(self, estimate: Estimate, target: Any, solution: Solution) -> Uncertainty:
        space, x = self.space, solution.x
        whole = space.free & space.integer
        # A bin's mass is far from linear in an end of the support.
        ended = self.distance == "tv" and self.model.moving_support and not self.model.discrete
        if whole.any() or (ended and space.free.any()):
            return errors.by_refits(self, self.thinned(), estimate)
        if self.distance == "kl" and (ends := target.pressed_ends(x, space.free)).any():
            return errors.by_refits(self, self.thinned(), estimate, ends)
        if self.distance in NORMS and space.free.any():
            return errors.by_tangent(self, self.thinned(), target, x)
        pulls = influences(target, space, x).scaled(space.slopes(x))
        rows = np.zeros((len(x), len(self.present)))
        rows[:, self.present] = pulls.rows
        return Uncertainty.of(replace(pulls, rows=rows), self.rows.timeline)

    def objective(self, estimate: Estimate, name: str) -> tuple[Objective, Space, Array]:
        space = self.space.holding_integers(estimate.values, name)
        x = self.space.coordinates(estimate.values)
        with np.errstate(all="ignore"):
            target = self._targets(estimate.values)(x)
        return _Reported(target.stages()[-1], lambda v: self._reported(target, v)), space, x

    def misfit(self, estimate: Estimate) -> float:
        if self.distance not in ("kl", "mean"):
            return super().misfit(estimate)
        # These say nothing of the fit: a normal law matches any mean and variance.
        objective, _, x = self._smoother().objective(estimate, "")
        return estimate.nobs * objective.at(x).value

    def tail_probability(self, estimate: Estimate) -> Array:
        tail, points = estimate.tail_probability.copy(), self._data[0]
        if self.model.has_cdf:
            tail[self.present] = exact_tail(self.model, estimate.values, points[:, 0])
        elif np.all(tail[self.present] == 1):  # or else they were saved with the fit
            tail[self.present] = tail_probability(self.model, estimate.values, points, self._rng())
        return tail

    def simulate(self, estimate: Estimate, rng: np.random.Generator) -> Array:
        return self.base.simulate(estimate, rng)
