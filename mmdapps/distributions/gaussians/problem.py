"""A Gaussian law against rows: a robust pilot, then fits to the unflagged rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
lazy from scipy import optimize

from mmdapps.core.arrays import Array, effective_rows
from mmdapps.core.covariance import Timeline, influences
from mmdapps.core.devices import check_cpu
from mmdapps.core.embeddings import simulation_size
from mmdapps.core.kernels import Gaussian, Kernel, is_built_in
from mmdapps.core.objectives import Objective
from mmdapps.core.optimizers import Solution, minimize
from mmdapps.core.outliers import FALSE_DISCOVERY_RATE, flag_sparingly, settle
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Estimate, TooFewRows, Uncertainty
from mmdapps.core.whitened import Whitened
from mmdapps.distributions.gaussians import bandwidth
from mmdapps.distributions.gaussians.charts import Chart, WhiteChart
from mmdapps.distributions.gaussians.components import Components
from mmdapps.distributions.gaussians.law import GaussianLaw
from mmdapps.distributions.gaussians.mixture_start import mixture_pilot
from mmdapps.distributions.gaussians.objective import MOST_BENT, GaussianObjective, RoundObjective
from mmdapps.distributions.gaussians.starts import NormalPilot, Sketch, tail_probability
from mmdapps.fitting.problem import RowsProblem
from mmdapps.fitting.starts import simulated_objective

MOST_SIMULATED = 65  # parameters: one full covariance of 10 columns
FARTHEST = 1e20  # standard deviations
MOST_SCORES, LEAST_GROUPS = 2**21, 2**11  # beyond so many numbers, rows' scores are grouped


@dataclass(frozen=True)
class GaussianProblem(RowsProblem):
    model: GaussianLaw

    def _check(self, count: int) -> None:
        law, settings = self.model, self.settings
        check_cpu(f"The closed-form fit of {law.name!r} has no CUDA code")
        settings.constraints.check_names(law.parameters)
        if settings.efficiency and not law.has_density:
            raise ValueError("efficiency needs a density, and a point mass has none.")
        closed = bandwidth.has_closed_form(settings.kernel, law.width)
        if law.discrete and not closed and is_built_in(settings.kernel):
            raise ValueError(
                'Under the "l1" norm a point mass has a kink at every row\'s value. Use "l2".'
            )
        plain = law.count == 1 and type(settings.kernel) is Gaussian
        if len(law.parameters) > MOST_SIMULATED and (
            (settings.efficiency and not plain) or not closed
        ):
            need = "efficiency, for this model and kernel," if closed else "This kernel"
            raise ValueError(
                f"{need} works by simulation, for at most {MOST_SIMULATED} parameters, and the "
                f"model has {len(law.parameters):,}. Leave it out."
            )
        least = law.count * (2 * law.width + 3) if law.covariance == "full" else 0
        if count < least:
            raise TooFewRows(
                f"{count} complete row(s) are too few for {law.count} full covariance(s) of "
                f"{law.width} columns: at least {least} are needed. Try fewer columns or "
                'components, or covariance="diagonal".'
            )

    @cached_property
    def _sketch(self) -> Sketch:
        present, points = self._present()
        return Sketch.of(points, self.rows.weights * present)

    @cached_property
    def _points(self) -> Array:
        """Near enough that their powers do not overflow."""
        centre, reach = self._sketch.centre, FARTHEST * self._sketch.scale
        return np.asfortranarray(np.clip(self._present()[1], centre - reach, centre + reach))

    def _pilot(self, like: Estimate | None) -> Components:
        """A robust fit, which has a spread even if the law has none."""
        law, sketch = self.model, self._sketch
        if like and law.scales:
            return law.components(like.values)
        normal = NormalPilot(sketch, law.covariance)
        if law.count > 1:
            normal.bulk(law.columns)
            return self._numbered(mixture_pilot(sketch, law.count, self.settings.seed))
        pilot = normal.solve(law.columns)
        return pilot._replace(means=sketch.centre[None]) if law.discrete else pilot

    def _numbered(self, pilot: Components) -> Components:
        """The components in the order that suits the user's start, fixed values and bounds."""
        if not self.settings.constraints:
            return pilot
        law, space, costs = self.model, self.space, []
        for number in range(law.count):
            values = law.values(pilot.taken([number] * law.count))
            weights, locs, scales, rhos = law.split(
                space.values(space.starting_point(values)) - values
            )
            unit = law.split(values)[2]
            moves = np.column_stack([np.append(weights, 0), locs / unit, scales / unit, rhos])
            # Among equally good orders, the pilot's own.
            costs.append(np.abs(moves).sum(axis=1) + 1e-6 * (np.arange(law.count) - number) ** 2)
        return pilot.taken(optimize.linear_sum_assignment(np.transpose(costs))[1])

    def _start(self, pilot: Components) -> Array:
        """The pilot's values within the user's constraints, moved until they describe a law."""
        law, space, values = self.model, self.space, self.model.values(pilot)
        if not self.settings.constraints:
            return values
        for _ in range(200):
            values = space.values(space.starting_point(values))
            weights, means, covariances = components = law.components(values)
            if components.valid():
                return values
            scales = np.sqrt(np.einsum("kii->ki", covariances))[..., None]
            sizes, vectors = np.linalg.eigh(covariances / scales / scales.swapaxes(1, 2))
            roots = scales * vectors * np.sqrt(np.maximum(sizes, 0.05))[:, None]
            roots *= scales / np.linalg.norm(roots, axis=2, keepdims=True)
            weights = np.maximum(weights, 0.05 / law.count)
            covariances = roots @ roots.swapaxes(1, 2)
            values = law.values(Components(weights / weights.sum(), means, covariances))
        raise ValueError(
            "The values in start, fixed and bounds describe no law: the correlations must form a "
            "positive definite matrix, and the weights must sum to less than 1."
        )

    @cached_property
    def _groups(self) -> Array:
        """Rows whose scores are summed: none, neighbours in time, or else rows chosen by lot."""
        count, timeline = len(self.rows.values), self.rows.timeline
        size = math.ceil(count / max(MOST_SCORES // len(self.model.parameters), LEAST_GROUPS))
        if size == 1:
            return np.arange(count)[:, None]
        order = timeline.order if timeline else np.random.default_rng(0).permutation(count)
        return np.append(order, np.full(-count % size, -1)).reshape(-1, size)

    def _objective(
        self, chart: Chart, kernel: Kernel, pilot: Components, kept: Array, x: Array
    ) -> Any:
        law, settings, points = self.model, self.settings, self._points
        weights = self.rows.weights * kept
        if not bandwidth.has_closed_form(kernel, law.width):
            draws = simulation_size(int(kept.sum()), law.noise)
            rng = np.random.default_rng(settings.seed)
            return simulated_objective(law, kernel, points, weights, x, draws, settings.robust, rng)
        parts = [(size, chart.covariance(t)) for size, t in bandwidth.gaussian_parts(kernel, pilot)]
        is_round = (
            isinstance(chart, WhiteChart) and isinstance(kernel, Whitened) and len(parts) == 1
        )
        kind = RoundObjective if is_round and len(x) > MOST_BENT else GaussianObjective
        weights = weights / weights.sum()
        return kind(chart, parts, chart.points(points), weights, settings.robust, self._groups)

    def _chart(self, kernel: Kernel, start: Array) -> Chart:
        law, constraints = self.model, self.settings.constraints
        plain = law.covariance == "full" and bandwidth.has_closed_form(kernel, law.width)
        if plain and law.count == 1 and not (constraints.fixed or constraints.bounds):
            return WhiteChart(law, law.components(start))
        return Chart(law, self.space)

    def _minimize(self, objective: Objective, space: Space, x: Array) -> Solution:
        how, seed = self.settings.optimizer, self.settings.seed
        if not isinstance(objective, GaussianObjective):
            return minimize(objective, space, x, how, seed)
        try:
            found = minimize(objective, space, x, "sgd" if how == "sgd" else "gauss-newton", seed)
            return replace(found, noise=None)
        except np.linalg.LinAlgError:
            return Solution(x, math.nan, "The Monte-Carlo gradient optimiser left the valid laws.")

    def _tails(self, judge: Components, flagged: Array, most: float) -> Array:
        law, sketch, present = self.model, self._sketch, self._present()[0]
        if law.discrete and np.mean(~sketch.z.any(axis=1)) > 0.5:  # a true point mass
            tail = np.all(self._points == sketch.centre, axis=1) * 1.0
        else:
            judge = sketch.padded(judge) if law.scales else judge
            count, full = int(np.sum(present & ~flagged)), law.covariance == "full"
            tail = tail_probability(judge, self._points, count, full, most)
        tail[~present] = np.nan
        return tail

    def tail_probability(self, estimate: Estimate) -> Array:
        small = estimate.tail_probability
        return np.where(small < 1, small, self._tails(self._pilot(estimate), estimate.flagged, 1))

    def solve(self, like: Estimate | None = None) -> Estimate:
        estimate, given = self._solve(like), self.settings.constraints
        if like or not (estimate.failures and given.start):
            return estimate
        unaided = replace(self.settings, constraints=replace(given, start={}))
        other = replace(self, settings=unaided).solve()
        return estimate if other.failures else other

    def _solve(self, like: Estimate | None) -> Estimate:
        law, robust, present = self.model, self.settings.robust, self._present()[0]
        self._check(int(present.sum()))
        pilot = self._pilot(like)
        start = like.values if like and law.scales else self._start(pilot)
        kernel = like.kernel if like else bandwidth.default_kernel(law, self.settings, pilot)

        def test(components: Components, flagged: Array) -> tuple[Array, Array]:
            tail = self._tails(components if law.scales else pilot, flagged, FALSE_DISCOVERY_RATE)
            return tail, flag_sparingly(tail) & robust

        tail, flagged = test(pilot, ~present)
        if law.count > 1 and self.settings.constraints:  # the user may know a component it missed
            flagged &= test(law.components(start), ~present)[1]
        chart = self._chart(kernel, start)
        x = chart.coordinates(start)
        whole = self._objective(chart, kernel, pilot, present & ~flagged, x)
        State = tuple[Any, Solution, Array]

        def refit(flagged: Array, state: State) -> tuple[State, Array]:
            objective = whole.reweighted(self.rows.weights * (present & ~flagged))
            solution = self._minimize(objective, chart.space, state[1].x)
            tail, again = test(law.components(chart.values(solution.x)), flagged)
            return (objective, solution, tail), again

        (objective, solution, tail), flagged = settle(refit, flagged, (whole, Solution(x, 0), tail))
        if law.count > 1 and not (like or self.settings.constraints):
            found = chart.components(solution.x)
            ordered = law.values(found.taken(np.argsort(found.means[:, 0])))
            solution = replace(solution, x=chart.coordinates(ordered))
        if self.settings.pilot and isinstance(objective, GaussianObjective):
            overlap, squared_mmd = objective.terms(solution.x).overlap, math.nan
        else:
            overlap, squared_mmd = objective.outcome(solution.x)
        weights = self.rows.weights * (present & ~flagged)
        count, values = effective_rows(weights), chart.values(solution.x)
        errors = not (like or self.settings.pilot)
        return Estimate(
            parameters=law.parameters,
            values=self._unbiased(values, count) if robust and law.count == 1 else values,
            uncertainty=self._uncertainty(objective, chart, solution, count) if errors else None,
            kernel=kernel,
            squared_mmd=squared_mmd,
            tail_probability=tail,
            **self.concluded(chart.space, solution, flagged, overlap),
        )

    def _unbiased(self, values: Array, count: float) -> Array:
        """Bessel's correction. A scale shared by many columns would miss its interval without."""
        _, locs, scales, _ = self.model.split(np.arange(len(values)))
        spent = self.space.free[locs].mean() if self.model.scales == 1 else self.space.free[locs]
        if self.model.scales:
            x = self.space.coordinates(values)
            x[scales] += np.log(count / np.maximum(count - spent, 1)) / 2
            values[scales] = self.space.values(self.space.clip(x))[scales]
        return values

    def _uncertainty(
        self, objective: Objective, chart: Chart, solution: Solution, count: float
    ) -> Uncertainty:
        pulls = influences(objective, chart.space, solution.x, solution.noise)
        pulls, timeline = chart.on_values(solution.x, pulls), self.rows.timeline
        if timeline and pulls.rows.shape[1] < len(timeline.order):
            timeline = Timeline(np.arange(pulls.rows.shape[1]))
        if timeline:
            freedom, method = timeline.degrees_of_freedom, "HAC"
        else:  # as in Student's interval for a mean
            freedom, method = max(count - self.model.count, 1), "sandwich"
            pulls = pulls.scaled(np.full(len(solution.x), math.sqrt(count / freedom)))
        covariance = partial(pulls.covariance, timeline)
        small = len(solution.x) <= MOST_BENT
        return Uncertainty(
            pulls.errors(timeline), covariance() if small else covariance, freedom, method
        )

    def objective(self, estimate: Estimate, name: str) -> tuple[Objective, Space, Array]:
        chart, x = Chart(self.model, self.space), self.space.coordinates(estimate.values)
        kept = self._present()[0] & ~estimate.flagged
        objective = self._objective(chart, estimate.kernel, self._pilot(estimate), kept, x)
        if isinstance(objective, GaussianObjective):
            objective = replace(
                objective, constant=estimate.squared_mmd + 1 - objective.at(x).value
            )
        return objective, self.space, x
