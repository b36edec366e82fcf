"""A model with a hidden state against the windows of one series, by the marginal objective."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.covariance import influences
from mmdapps.core.efficiency import least_bandwidth
from mmdapps.core.features import NystromFeatures
from mmdapps.core.kernels import Gaussian, Kernel, Radial
from mmdapps.core.objectives import MarginalObjective, Objective, Sample
from mmdapps.core.optimizers import Precision, Solution, gauss_newton, minimize
from mmdapps.core.outliers import flag, settle
from mmdapps.core.parameters import Space
from mmdapps.core.problem import (
    Estimate,
    Problem,
    Rows,
    Seen,
    Settings,
    TooFewRows,
    Uncertainty,
)
from mmdapps.core.whitened import Whitened
from mmdapps.distances.samples import check_features
from mmdapps.fitting.distance.refusals import check_options
from mmdapps.fitting.distance.statistics import Areas, Means
from mmdapps.fitting.tuning import tuned_factor
from mmdapps.timeseries.latent.embedding import Ridge, Tangent, View

ROUNDS, CLOSE = 12, 1.5  # a tangent is trusted for this many standard errors
REACH = 8.0  # of one round, in difference steps; a logarithm or logit moves by at most 1
CANDIDATES, LANDMARKS = 256, 24
SGD = Precision(aimed_noise=0.15)


class Scene(NamedTuple):
    """What is frozen at the pilot, and the latest tangent."""

    space: Space  # it holds the parameters that rest at the pilot's value
    resting: Array  # their standard errors
    kernel: Kernel  # on the whitened scores
    tangent: Tangent


class Round(NamedTuple):
    tangent: Any
    objective: Any
    solution: Solution
    tails: Any


@dataclass(frozen=True)
class WindowProblem(Problem):
    model: Any  # a LatentModel
    absent: Array  # steps to which the user gave no weight; they count as gaps
    distance: str
    features: Any

    @classmethod
    def checked(
        cls, rows: Rows, settings: Settings, model: Any, distance: str, options: Mapping[str, Any]
    ) -> WindowProblem:
        check_options(distance, options, settings)
        if distance not in ("mmd", *model.distances):
            raise ValueError(f"distance={distance!r} does not suit {model.name}: {model.refusal}")
        if settings.efficiency and not model.has_density:
            raise ValueError(
                f"efficiency compares with the likelihood, and {model.name} has none. "
                'kernel="tuned" chooses the bandwidth without one.'
            )
        settings = replace(settings, robust=settings.robust and distance == "mmd")
        return cls(rows, settings, model, rows.weights == 0, distance, options.get("features"))

    @cached_property
    def present(self) -> Array:
        return finite_rows(self.rows.values) & ~self.absent

    @cached_property
    def space(self) -> Space:
        return Space(self.model.searched(self.series()), self.settings.constraints)

    def series(self, flagged: Any = False) -> Array:
        return np.where((self.present & ~np.asarray(flagged))[:, None], self.rows.values, np.nan)

    def weighed(self, view: View, series: Array) -> tuple[Array, Array]:
        """The data's point for each step, and its weight."""
        points = view(series[None])[0]
        whole = ~np.isnan(points[:, 0])
        weights = self.rows.weights * whole
        if (count := np.count_nonzero(weights)) < (least := 10 + 2 * len(self.space.free)):
            raise TooFewRows(
                f"The gaps leave {count} window(s) of consecutive steps, and {self.model.name} "
                f"needs at least {least}."
            )
        return np.where(whole[:, None], points, 0.0), weights

    def _objective(self, tangent: Tangent) -> MarginalObjective:
        source = tangent.source
        sample = Sample(tangent.features, *self.weighed(source.view, source.twins.series))
        return MarginalObjective(tangent, sample, self.settings.robust)

    def _resting(self, x: Array, earlier: Any = 0) -> tuple[Space, Array]:
        space, values = self.space, self.space.values(x)
        errors = self.model.resting(values, int(self.present.sum())) * space.free
        errors = np.where(errors > 0, errors, earlier)
        for axis in np.flatnonzero(errors):
            space = space.holding(space.parameters[axis].name, values[axis])
        return space, errors

    def _scene(self, x: Array, flagged: Array, kernel: Kernel | None) -> Scene:
        settings, model, (space, resting) = self.settings, self.model, self._resting(x)
        moving = space if space.free.any() else Space(model.parameters)
        rng = np.random.default_rng(settings.seed)
        if self.distance != "mmd":
            if self.distance == "mean":
                check_features(self.features)
            plain = model.embedding(self.series(), moving, x, settings.seed, plain=True)
            points, weights = self.weighed(plain.view, self.series())
            own = points[weights > 0], weights[weights > 0] / weights.sum()
            statistic = Means(self.features, *own) if self.distance == "mean" else Areas(*own, rng)
            if isinstance(statistic, Means) and len(statistic.scale) < space.free.sum():
                raise ValueError(
                    f"features gives {len(statistic.scale)} number(s) for each window, too few to "
                    f"determine {space.free.sum()} parameters. Add features, or fix parameters."
                )
            return Scene(space, resting, Gaussian(), Tangent(plain, statistic, x))
        first = model.embedding(self.series(flagged), moving, x, settings.seed)
        root = math.sqrt(moving.free.sum())

        def scene(bandwidth: float) -> Scene:
            own = (kernel or settings.kernel).with_default_bandwidth(bandwidth * root)
            widths = [np.mean(k.bandwidth or 0) for k in own.parts if isinstance(k, Radial)]
            narrowness = model.bandwidth * root / np.mean(widths) if widths else 1.0
            embedding = first.resisting(narrowness)
            seeing, candidates = _whitened(own, embedding.points(x))
            most = int((LANDMARKS + 4 * root**2) * np.clip(narrowness, 1, 4))
            rng = np.random.default_rng(settings.seed)
            features = NystromFeatures(seeing, candidates, rng, most, 1e-6)
            return Scene(space, resting, own, Tangent(embedding, features, x))

        def efficiency(bandwidth: float) -> float:
            tangent: Any = scene(bandwidth).tangent
            return tangent.source.efficiency(x, tangent.features)

        def tuning(factor: float) -> MarginalObjective:
            return self._objective(scene(factor * model.bandwidth).tangent)

        if kernel is None and settings.efficiency:
            return scene(least_bandwidth(settings.efficiency, settings.kernel, efficiency))
        if kernel is None and settings.tuned:
            return scene(model.bandwidth * tuned_factor(tuning, space, x, self.rows.timeline))
        return scene(model.bandwidth)

    def _minimum(self, space: Space, tangent: Tangent) -> tuple[MarginalObjective, Solution]:
        """By tangents, each taken at the minimum of the one before."""
        objective, x = self._objective(tangent), tangent.x
        if not space.free.any():
            return objective, Solution(x, objective.at(x).value)
        before, pace, box = 0 * x, 1.0, copy(space)
        reach = np.where(space.unitless, 1, REACH * tangent.source.steps)
        for _ in range(ROUNDS):
            box.lower, box.upper = space.clip(x - reach), space.clip(x + reach)
            solution = gauss_newton(objective, box, x)
            step, errors = solution.x - x, influences(objective, space, solution.x).errors()
            relative = step / (errors + 1e-300)
            held_back = (np.abs(step) > 0.99 * reach) & space.free & np.isfinite(errors)
            if np.abs(relative).max() <= CLOSE and not held_back.any():
                break
            pace /= 1 + (relative @ before < 0)
            if pace < 1 / 8 and pace * np.abs(relative).max() < 1:  # the minimum is at a jump
                solution = Solution(x, objective.at(x).value)
                break
            x, before = x + pace * step, relative
            tangent = Tangent(tangent.source, tangent.features, x, tangent)
            objective = MarginalObjective(tangent, objective.sample, self.settings.robust)
        else:
            failure = f"The estimate was still moving after {ROUNDS} rounds of simulation."
            solution = Solution(x, objective.at(x).value, failure)
        if self.settings.optimizer == "sgd":
            solution = minimize(objective, space, solution.x, "sgd", self.settings.seed, SGD)
        return objective, solution

    def solve(self, like: Estimate | None = None) -> Estimate:
        model, space, robust, series = self.model, self.space, self.settings.robust, self.series()
        x = model.pilot(self, space.coordinates(like.values) if like else None)
        if self.distance == "kl":
            return self._likeliest(x, like is None)
        flagged = flag(model.tails(space.values(x), series)) & robust
        scene: Scene = (like and like.state) or self._scene(
            x, flagged, like.kernel if like else None
        )

        def refit(flagged: Array, last: Round) -> tuple[Round, Array]:
            tangent, own = last.tangent, self.series(flagged)
            if not np.array_equal(own, tangent.source.twins.series, equal_nan=True):
                source = tangent.source.on(series=own)
                tangent = Tangent(source, tangent.features, last.solution.x, tangent)
            objective, solution = self._minimum(scene.space, tangent)
            tails = model.tails(space.values(solution.x), series)
            return Round(objective.embedding, objective, solution, tails), flag(tails) & robust

        first = Round(scene.tangent, None, Solution(x, 0.0), None)
        (tangent, objective, solution, tails), flagged = settle(refit, flagged, first)
        estimate = self._estimate(objective, solution, tails, flagged, like is None, scene.resting)
        if self.distance != "mmd":
            return replace(estimate, squared_mmd=math.sqrt(solution.value))
        # A likelihood gives each replicate its own pilot and slopes, for next to nothing.
        state = None if model.has_density else scene._replace(tangent=tangent)
        return replace(estimate, kernel=scene.kernel, state=state)

    def _likeliest(self, x: Array, errors: bool) -> Estimate:
        objective = self.model.likelihood(self)
        solution = minimize(objective, self.space, x, "gauss-newton", 0, Precision(1e-4))
        tails = self.model.tails(self.space.values(solution.x), self.series())
        solution = replace(solution, value=solution.value / 2)
        return self._estimate(objective, solution, tails, np.zeros(len(tails), dtype=bool), errors)

    def _estimate(
        self,
        objective: Any,
        solution: Solution,
        tails: Array,
        flagged: Array,
        errors: bool,
        held: Any = 0,
    ) -> Estimate:
        (space, resting), values = self._resting(solution.x, held), self.space.values(solution.x)
        overlap = objective.outcome(solution.x)[0] if self.distance == "mmd" else 1.0
        found, uncertainty = self.concluded(space, solution, flagged, overlap), None
        if not self.model.allows(values):
            found["failures"] += (self.model.rule,)
        if errors:
            pulls = influences(objective, space, solution.x, solution.noise)
            if isinstance(objective, MarginalObjective) and space.free.any():
                tangent: Any = objective.embedding
                factor = tangent.source.observed(tangent.x, objective.sample.weights, space.free)
                pulls = replace(
                    pulls, rows=factor @ pulls.rows, noise=factor @ pulls.noise @ factor.T
                )
            pulls = pulls.scaled(space.slopes(solution.x))
            pulls = replace(pulls, noise=pulls.noise + np.diag(resting**2))
            uncertainty = Uncertainty.of(pulls, self.rows.timeline)
        return Estimate(
            parameters=self.model.parameters,
            values=values,
            uncertainty=uncertainty,
            kernel=Gaussian(),
            squared_mmd=solution.value,
            tail_probability=tails,
            distance=self.distance,
            **found,
        )

    def _fitted(self, estimate: Estimate) -> Scene:
        x = self.space.coordinates(estimate.values)
        return estimate.state or self._scene(x, estimate.flagged, estimate.kernel)

    def objective(self, estimate: Estimate, name: str) -> tuple[Objective, Space, Array]:
        x = self.space.coordinates(estimate.values)
        if self.distance == "kl":
            return self.model.likelihood(self, 0.5), self.space, x
        space, *_, tangent = self._fitted(estimate)
        ridge = Ridge(tangent, [p.name for p in space.parameters].index(name), space)
        return (
            MarginalObjective(ridge, self._objective(tangent).sample, self.settings.robust),
            space,
            x,
        )

    def seen(self, estimate: Estimate) -> Seen:
        sample: Any = self._objective(self._fitted(estimate).tangent).sample
        return Seen(sample.features.kernel, sample.points, sample.weights, self.rows.timeline)

    def misfit(self, estimate: Estimate) -> float:
        return self.model.misfit(estimate.values, self.series(estimate.flagged))

    def simulate(self, estimate: Estimate, rng: np.random.Generator) -> Array:
        series = self.model.simulate(estimate.values, len(self.present), rng)
        return np.where(self.present[:, None] & np.isfinite(series), series, np.nan)


def _whitened(kernel: Kernel, points: Array) -> tuple[Whitened, Array]:
    """The kernel on uncorrelated columns, and candidates for landmarks that reach into the tails.

    The score of a rare change of state is many standard deviations, and is no outlier. So a column
    is measured by its large values.
    """
    centre, scale = points.mean(axis=0), points.std(axis=0)
    scale = np.where(scale > 0, scale, 1.0)
    standard = (points - centre) / scale
    sizes, vectors = np.linalg.eigh(standard.T @ standard / len(points))
    matrix = vectors / np.sqrt(np.maximum(sizes, 1e-4)) @ vectors.T
    squares = np.square(standard @ matrix)
    units = np.maximum(np.mean(squares**2, axis=0) / 3, 1)
    running = np.cumsum(1 + squares @ (1 / units))
    chosen = np.searchsorted(running, running[-1] * np.arange(CANDIDATES) / CANDIDATES)
    return Whitened(kernel, centre, matrix / scale[:, None] / np.sqrt(units)), points[chosen]
