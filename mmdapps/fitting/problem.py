"""A simulator against independent or time-ordered rows, by the marginal objective."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.covariance import Timeline, influences, unidentified
from mmdapps.core.efficiency import density_rule, most_resistant
from mmdapps.core.embeddings import simulation_size
from mmdapps.core.kernels import Kernel
from mmdapps.core.model import Model
from mmdapps.core.objectives import MarginalObjective, Sample
from mmdapps.core.optimizers import Solution, minimize
from mmdapps.core.outliers import flag, settle
from mmdapps.core.parameters import Space
from mmdapps.core.problem import (
    Estimate,
    Problem,
    Seen,
    TooFewRows,
    Uncertainty,
)
from mmdapps.core.scale import positive_scale, representatives
from mmdapps.core.tails import tail_probability
from mmdapps.fitting.simulator import Simulator
from mmdapps.fitting.starts import narrowing, robust_start, simulated_objective
from mmdapps.fitting.tuning import tuned_factor

LEAST_ROWS, TUNING_ROWS = 5, 2**13
PLAUSIBLE, EDGE = 3.0, 0.005  # standard errors; the share of a law that lies at its end
BANDWIDTH = 2.5  # robust standard deviations for each √dimension


@dataclass(frozen=True)
class RowsProblem(Problem):
    """A model whose draws are like the rows."""

    model: Model

    @cached_property
    def space(self) -> Space:
        return Space(self.model.parameters, self.settings.constraints)

    def _present(self) -> tuple[Array, Array]:
        """Which rows enter the fit, and the values with a harmless stand-in for the others."""
        values, present = self.rows.values, self.present
        if present.sum() < LEAST_ROWS:
            raise TooFewRows(
                f"{present.sum()} complete row(s) are left, and at least {LEAST_ROWS} are needed."
            )
        if present.all():
            return present, values
        return present, np.where(present[:, None], values, values[present.argmax()])

    def seen(self, estimate: Estimate) -> Seen:
        present, points = self._present()
        weights = self.rows.weights * (present & ~estimate.flagged)
        return Seen(estimate.kernel, points, weights, self.rows.timeline)

    def simulate(self, estimate: Estimate, rng: np.random.Generator) -> Array:
        draws = self.model.draw(estimate.values, len(self.rows.values), rng)
        return np.where(np.isnan(self.rows.values) | np.isinf(draws), np.nan, draws)


@dataclass(frozen=True)
class SimulatorProblem(RowsProblem):
    model: Simulator

    def _objective(
        self, kernel: Kernel, points: Array, weights: Array, near: Array
    ) -> MarginalObjective:
        return simulated_objective(
            self.model,
            kernel,
            points,
            weights,
            near,
            simulation_size(int(np.count_nonzero(weights)), self.model.noise),
            self.settings.robust,
            self._rng(),
        )

    def _kernel(self, points: Array, kept: Array, x: Array) -> Kernel:
        settings, own = self.settings, points[kept]
        scale = positive_scale(own, representatives(own, 4096))
        widths = BANDWIDTH * np.sqrt(len(scale)) * scale
        if settings.tuned:
            widths *= self._tuned_factor(points, kept, x, widths)
        elif settings.efficiency and self.space.free.any():
            widths = scale * self._efficient_bandwidth(settings.efficiency, x, scale)
        elif settings.kernel.needs_bandwidth:
            widths *= narrowing(self.model, self.space, x, own, widths, settings)
        return settings.kernel.with_default_bandwidth(widths)

    def _efficient_bandwidth(self, efficiency: float, x: Array, scale: Array) -> float:
        rule = density_rule(self.model, self.space, x)
        if unidentified(rule.scores @ rule.scores.T).any():
            raise ValueError(
                "efficiency needs a log_density that depends on each free parameter in its own "
                "way. Fix the redundant ones."
            )
        rule = rule._replace(points=rule.points / scale)
        return most_resistant(
            efficiency, self.settings.kernel, [rule], len(rule.scores), self.settings.robust
        )

    def _tuned_factor(self, points: Array, kept: Array, x: Array, widths: Array) -> float:
        rows, timeline = np.column_stack([points, self.rows.weights * kept]), self.rows.timeline
        if timeline:
            order = timeline.order[kept[timeline.order]][-TUNING_ROWS:]
            rows, timeline = rows[order], Timeline(np.arange(len(order)))
        else:
            rows = representatives(rows[kept], TUNING_ROWS)

        def objective_for(factor: float) -> MarginalObjective:
            kernel = self.settings.kernel.with_default_bandwidth(factor * widths)
            return self._objective(kernel, rows[:, :-1], rows[:, -1], x)

        return tuned_factor(objective_for, self.space, x, timeline)

    def _within_reach(self, rows: Array, x: Array, errors: Array) -> Array:
        """Which rows lie past an end of the support, by less than that end is uncertain.

        Flagging them would move the end inward, round after round.
        """
        noise = self.model.frozen_noise(2048, 1, np.random.default_rng(0))
        shifts = np.diag(PLAUSIBLE * np.nan_to_num(errors, posinf=0))
        shifts = shifts[shifts.any(axis=1)]
        places = map(self.space.clip, [x, *(x + shifts), *(x - shifts)])
        here, *moved = (self.model.simulate(self.space.values(at), noise) for at in places)
        below, above = rows < np.fmin.reduce(here), rows > np.fmax.reduce(here)
        reached = np.zeros(len(rows), dtype=bool)
        for draws in moved:
            low, high = np.sort(draws, axis=0)[[int(EDGE * 2048), -int(EDGE * 2048)]]
            reached |= np.all((~below | (rows >= low)) & (~above | (rows <= high)), axis=1)
        return reached & (below | above).any(axis=1)

    def solve(self, like: Estimate | None = None) -> Estimate:
        settings, space = self.settings, self.space
        if settings.efficiency and not self.model.has_density:
            raise ValueError(
                "efficiency compares with the likelihood, so the Simulator needs log_density=. "
                'Without one, kernel="tuned" chooses the bandwidth.'
            )
        present, points = self._present()
        if like is None:
            x = space.starting_point(self.model.typical_values())
            weights = self.rows.weights[present]
            x = robust_start(self.model, space, x, points[present], weights, settings.seed)
        else:
            x = space.coordinates(like.values)

        def test(x: Array) -> tuple[Array, Array]:
            tail = tail_probability(self.model, space.values(x), points, self._rng())
            tail[~present] = np.nan
            return tail, flag(tail) & settings.robust

        tail, flagged = test(x)
        kernel = like.kernel if like else self._kernel(points, present & ~flagged, x)
        whole = self._objective(kernel, points, self.rows.weights * (present & ~flagged), x)
        State = tuple[MarginalObjective, Solution, Array]
        errors: list[Array] = []  # of the first fit that flags a row

        def refit(flagged: Array, state: State) -> tuple[State, Array]:
            objective = whole.reweighted(self.rows.weights * (present & ~flagged))
            solution = minimize(objective, space, state[1].x, settings.optimizer, settings.seed)
            tail, again = test(solution.x)
            if again.any():
                errors[:] = errors or [influences(objective, space, solution.x).errors()]
                rows = np.flatnonzero(again)
                rows = rows[self._within_reach(points[rows], solution.x, errors[0])]
                tail[rows], again[rows] = 2 * EDGE, False
            return (objective, solution, tail), again

        (objective, solution, tail), flagged = settle(refit, flagged, (whole, Solution(x, 0), tail))

        uncertainty = None
        if like is None:
            pulls = influences(objective, space, solution.x, solution.noise)
            uncertainty = Uncertainty.of(pulls.scaled(space.slopes(solution.x)), self.rows.timeline)
        return Estimate(
            parameters=self.model.parameters,
            values=space.values(solution.x),
            uncertainty=uncertainty,
            kernel=kernel,
            squared_mmd=solution.value,
            tail_probability=tail,
            **self.concluded(space, solution, flagged, objective.outcome(solution.x)[0]),
        )

    def objective(self, estimate: Estimate, name: str) -> tuple[MarginalObjective, Space, Array]:
        (present, points), x = self._present(), self.space.coordinates(estimate.values)
        weights = self.rows.weights * (present & ~estimate.flagged)
        return self._objective(estimate.kernel, points, weights, x), self.space, x

    def resampler(self, estimate: Estimate) -> Callable[[Sample, Array], Sample]:
        return Sample.reweighted
