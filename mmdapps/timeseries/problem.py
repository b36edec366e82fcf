"""A filtered model against one series, by the conditional objective."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mmdapps.core import kernels
from mmdapps.core.arrays import Array
from mmdapps.core.covariance import influences
from mmdapps.core.efficiency import most_resistant
from mmdapps.core.objectives import best_share
from mmdapps.core.optimizers import Precision, Solution, gauss_newton, minimize
from mmdapps.core.outliers import flag
from mmdapps.core.parameters import Space
from mmdapps.core.pooled import pooled
from mmdapps.core.problem import (
    Estimate,
    Problem,
    Rows,
    Seen,
    Settings,
    TooFewRows,
    Uncertainty,
)
from mmdapps.timeseries import misfit
from mmdapps.timeseries.filtered import Filter, FilteredModel
from mmdapps.timeseries.innovations import Normal
from mmdapps.timeseries.losses import Gaussians, KernelLoss, LikelihoodLoss
from mmdapps.timeseries.objective import FilterObjective
from mmdapps.timeseries.screening import SUSPECT, Screened, filtered, screen
from mmdapps.timeseries.spikes import centre_and_spread

NARROW, WIDE = 2.5, 3.5  # bandwidths of the first round and the others, in a step's own units
ROUNDS = 12
PILOTS, PILOT_GAIN = 4, 0.004  # the second for each step
ROUGH_GAIN, ROUGH_STEPS = 0.5, 8
SETTLED = 0.03  # the mean change in the steps' log variances at which the units are left alone
TRIFLING = 0.02  # times √n: so many changed flags move the estimate by next to nothing
FINE = Precision(small_gain=1e-3)


class View(NamedTuple):
    """What stays fixed during one minimisation."""

    screened: Screened
    flagged: Array
    kernel: kernels.Kernel  # in the data's units, for a step of the usual variance
    usual: float  # standard deviation
    law: Normal


@dataclass(frozen=True)
class FilterProblem(Problem):
    model: FilteredModel
    distance: str
    absent: Array  # steps to which the user gave no weight; the filter passes over them too
    hac: bool

    @classmethod
    def checked(
        cls,
        rows: Rows,
        settings: Settings,
        model: FilteredModel,
        distance: str,
        cov_type: Any = None,
    ) -> FilterProblem:
        if distance not in ("mmd", "kl"):
            raise ValueError(
                f"distance={distance!r} compares two samples, and {model.name} gives every step a "
                'law of its own, of which one value is seen. Use "mmd" or "kl", or fit the '
                'marginal law, as in timeseries.fit("normal", series).'
            )
        if distance == "kl":
            settings = replace(settings, robust=False)
        elif not kernels.is_built_in(settings.kernel):
            raise ValueError(
                f"{model.name} needs a built-in kernel, or a sum of them, not {settings.kernel!r}."
            )
        return cls(rows, settings, model, distance, rows.weights == 0, cov_type != "sandwich")

    @cached_property
    def series(self) -> Array:
        return np.where(self.absent, np.nan, self.rows.values[:, 0])

    @cached_property
    def present(self) -> Array:
        return ~np.isnan(self.series)

    @property
    def _own_bandwidth(self) -> bool:
        return not all(part.needs_bandwidth for part in self.settings.kernel.parts)

    @cached_property
    def _filter(self) -> Filter:
        return self.model.filter(self.series)

    @cached_property
    def _lenient(self) -> Filter:
        """With larger variances if many values tie at the centre, lest the fit shrink to them."""
        seen = self.series[self.present]
        rest = 1 - (np.count_nonzero(seen == centre_and_spread(seen)[0]) - 1) / len(seen)
        if rest > 0.95:
            return self._filter
        slack = min(rest**-2, 2 / rest)

        def run(values: Array, cutoffs: Array) -> tuple[Array, Array]:
            residuals, variances = self._filter(values, slack * cutoffs)
            return residuals, slack * variances

        return run

    def screened(self, values: Array) -> Screened:
        if self.distance == "kl":
            return filtered(self._filter, values, len(self.series))
        return screen(self.model, self._lenient, values, len(self.series))

    def _tails(self, screened: Screened, law: Normal, values: Array, least: float = 0.0) -> Array:
        """Tail probabilities. Shocks within `least` are spared the work, and get 1."""
        sizes, tail = np.abs(screened.shocks), np.where(self.present, 1.0, np.nan)
        rows = np.flatnonzero(sizes > least)
        tail[rows] = 2 * law.cdf(-sizes[rows], law.shape(values))
        return tail

    def _view(self, values: Array, kernel: kernels.Kernel | None, pilot: bool = False) -> View:
        """A pilot believes no large residual, and has no heavy tails that could swallow one."""
        flagged = np.zeros(len(self.series), dtype=bool)
        if pilot:
            law, screened = Normal(), filtered(self._lenient, values, len(flagged), SUSPECT)
        else:
            law, screened = self.model.law, self.screened(values)
        if self.settings.robust:
            tails = self._tails(screened, law, values, SUSPECT * law.unit(law.shape(values)))
            passed = screened.cutoffs < 0
            # Bad values must not lower the bar for real shocks, which tell the tails' weight.
            flagged = np.where(passed, flag(tails), flag(np.where(passed, np.nan, tails)))
            flagged[screened.proven] = True
        usual = float(np.exp(np.log(screened.variances[self.present]).mean() / 2))
        if kernel is None:
            width = NARROW if pilot else self._width(values)
            kernel = self.settings.kernel.with_default_bandwidth(width * usual)
        return View(screened, flagged, kernel, usual, law)

    def _objective(self, view: View, values: Callable[[Array], Array]) -> FilterObjective:
        weights = self.rows.weights * (self.present & ~view.flagged)
        if np.count_nonzero(weights) <= 2 * len(self.model.parameters):
            raise TooFewRows(f"Too few rows carry weight to fit {self.model.name}.")
        cutoffs, variances = view.screened.cutoffs, view.screened.variances
        loss: KernelLoss | LikelihoodLoss = LikelihoodLoss(view.law)
        if self.distance != "kl":
            units = np.full(len(weights), view.usual) if self._own_bandwidth else np.sqrt(variances)
            masses, squares = Gaussians.of(view.kernel)
            loss = KernelLoss(view.law, Gaussians(masses, squares / view.usual**2), units)
        return FilterObjective(
            self.model,
            lambda at: self._filter(at, cutoffs),
            values,
            loss,
            weights / weights.sum(),
            self.settings.robust,
        )

    def _space(self, guess: Array) -> Space:
        searched = [*self.model.searched(guess), *self.model.law.parameters]
        return Space(searched, self.settings.constraints)

    def _start(self) -> tuple[Space, Array]:
        model = self.model
        guesses = [[*g, *model.law.start] for g in model.starts(self.series, self.distance != "kl")]
        space = self._space(np.array(guesses[0]))
        points = [space.starting_point(guess) for guess in guesses]
        points = [x for x in points if model.admits(space.values(x))]
        if not points or any(_safest(space, a) @ a > b for a, b in model.walls()):
            raise ValueError(
                f"No stationary {model.name} was found with the given fixed, bounds and start. "
                f"{model.rule} If there is one, pass it as start."
            )
        if len(points) == 1:
            return space, points[0]
        cutoffs = np.full(len(self.series), np.inf if self.distance == "kl" else 16.0)

        def loss(x: Array) -> float:
            residuals, variances = self._filter(space.values(x), cutoffs)
            each = np.minimum(residuals**2 / variances, cutoffs) + np.log(variances)
            return float(each @ self.present)

        return space, min(points, key=loss)

    def _minimum(
        self, view: View, space: Space, x: Array, rough: bool, gain: float = ROUGH_GAIN
    ) -> Solution:
        """Within the model's walls: one that is crossed ties a parameter to the others."""
        ties: list[tuple[int, Array, float]] = []
        settings, free = self.settings, space

        def values(x: Array) -> Array:
            found = space.values(x)
            for axis, a, b in ties:
                found[axis] += (b - a @ found) / a[axis]
            return found

        objective = self._objective(view, values)
        # From a wall, a rough search tells soonest whether the minimum is beyond it.
        probing = rough or any(a @ values(x) > b - 1e-9 for a, b in self.model.walls())
        while True:
            if probing and free.free.any():
                solution = gauss_newton(objective, free, x, gain, ROUGH_STEPS)
            else:
                optimizer = "sgd" if settings.optimizer == "sgd" else "gauss-newton"
                solution = minimize(objective, free, x, optimizer, settings.seed, FINE)
            if solution.value == np.inf:  # noisy steps have left the stationary models
                return Solution(
                    x, objective.at(x).value, 'The search failed; try optimizer="auto".'
                )
            found = values(solution.x)
            crossed = [(a, b) for a, b in self.model.walls() if a @ found > b + 1e-12]
            if probing and not rough:
                probing, x = False, solution.x
                if not crossed:
                    continue
            if not (crossed and free.free.any()):
                x = space.coordinates(found) if ties else solution.x
                return replace(solution, x=x, noise=None if ties else solution.noise)
            a, b = crossed[0]
            axis = int(np.argmax(a * (found - _safest(free, a)) * free.free))
            ties.insert(0, (axis, a, b))
            free = free.holding(space.parameters[axis].name, found[axis])
            x = free.clip(solution.x)

    def _width(self, values: Array) -> float:
        if self.settings.efficiency is None:
            return WIDE * self.model.law.unit(self.model.shape(values))
        rule = self.model.law.rule(self.model.shape(values))
        return most_resistant(self.settings.efficiency, self.settings.kernel, [rule], 2)

    def _pilot(self, space: Space, x: Array) -> Array:
        """It is biased, so a longer series needs it no more exactly."""
        before, gain = None, max(ROUGH_GAIN, PILOT_GAIN * np.count_nonzero(self.present))
        for _ in range(PILOTS):
            view = self._view(space.values(x), None, pilot=True)
            if before and _moved(view, before) < 3 * SETTLED:
                break
            x, before = self._minimum(view, space, x, True, gain).x, view
        return x

    def solve(self, like: Estimate | None = None) -> Estimate:
        if like is None:
            space, x = self._start()
            x, kernel = self._pilot(space, x) if self.distance == "mmd" else x, None
        else:
            space, kernel = self._space(like.values), like.kernel
            x = space.coordinates(like.values)
        view, rough, tried = self._view(space.values(x), kernel), True, []
        for number in range(ROUNDS):
            solution = self._minimum(view, space, x, rough)
            x, values = solution.x, space.values(solution.x)
            latest = self._view(values, kernel)
            moved = _moved(latest, view)
            tried.append(_marks(view))
            changed = min(np.count_nonzero(_marks(latest) != marks) for marks in tried)
            settled = moved < SETTLED and changed < TRIFLING * np.sqrt(len(self.series))
            if (settled and not rough) or number == ROUNDS - 1:
                break
            view, rough = latest, moved > 5 * SETTLED and number < ROUNDS // 2
        errors = like is None and not self.settings.pilot
        return self._estimate(view, latest.screened, space, solution, errors)

    def _estimate(
        self, view: View, last: Screened, space: Space, solution: Solution, errors: bool
    ) -> Estimate:
        model, x = self.model, solution.x
        values, objective = space.values(x), self._objective(view, space.values)
        uncertainty = None
        if errors:
            pulls = influences(objective, space, x, solution.noise).scaled(space.slopes(x))
            uncertainty = Uncertainty.of(pulls, self.rows.timeline if self.hac else None)
        overlap, distance = 1.0, solution.value / 2 - 0.5
        if self.distance != "kl":
            overlap, rule = objective.overlap(x), model.law.rule(model.shape(values))
            share = best_share(overlap, self.settings.robust)
            distance = pooled(view.kernel, view.usual, last.shocks, objective.weights, rule, share)
        found = self.concluded(space, solution, view.flagged, overlap)
        natural = tuple(f"{name} is on" for name in model.natural_edges(values))
        found["failures"] = tuple(r for r in found["failures"] if not r.startswith(natural))
        return Estimate(
            parameters=model.parameters,
            values=values,
            uncertainty=uncertainty,
            kernel=view.kernel,
            squared_mmd=distance,
            tail_probability=self._tails(last, model.law, values),
            distance=self.distance,
            **found,
        )

    def objective(self, estimate: Estimate, name: str) -> tuple[FilterObjective, Space, Array]:
        space, view = self._space(estimate.values), self._view(estimate.values, estimate.kernel)
        objective = self._objective(view._replace(flagged=estimate.flagged), space.values)
        return objective, space, space.coordinates(estimate.values)

    def simulate(self, estimate: Estimate, rng: np.random.Generator) -> Array:
        series = self.model.simulate(estimate.values, len(self.series), rng)
        return np.where(self.present[:, None], series, np.nan)

    def misfit(self, estimate: Estimate) -> float:
        shape, shocks = self.model.shape(estimate.values), self.screened(estimate.values).shocks
        weights = self.rows.weights * (self.present & ~estimate.flagged)
        return misfit.serial(self.model.law.cdf(shocks, shape), weights)

    def seen(self, estimate: Estimate) -> Seen | None:
        if self.distance != "mmd":
            return None
        kept = self.present & ~estimate.flagged
        points = np.where(kept, self.series, estimate.values[0])[:, None]
        return Seen(estimate.kernel, points, self.rows.weights * kept, self.rows.timeline)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def _safest(space: Space, wall: Array) -> Array:
    """The values that are farthest inside a wall; 0 for those that it does not involve."""
    return np.select([wall > 0, wall < 0], [space.values(space.lower), space.values(space.upper)])


def _moved(view: View, before: View) -> float:
    return float(np.abs(np.log(view.screened.variances / before.screened.variances)).mean())


def _marks(view: View) -> Array:
    return np.array([view.flagged, view.screened.cutoffs < 0])
