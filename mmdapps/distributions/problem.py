"""A law on the line against one column: a start, a narrow pilot, then an efficient fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mmdapps.core.arrays import Array, chunks
from mmdapps.core.covariance import Influences, influences
from mmdapps.core.kernels import Gaussian, Kernel
from mmdapps.core.objectives import Sample, best_share
from mmdapps.core.optimizers import FINE, Precision, Solution, minimize
from mmdapps.core.outliers import settle
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Estimate, Seen, Uncertainty, failures, minority
from mmdapps.core.tails import exact_tail
from mmdapps.distributions import supports
from mmdapps.distributions.cells import CellObjective, Grouped, Regrouping
from mmdapps.distributions.column import Column
from mmdapps.distributions.law import INF, Law
from mmdapps.distributions.starts import robust_start
from mmdapps.distributions.tails import Tails
from mmdapps.distributions.views import PilotView, ScoreView, ValueView, View
from mmdapps.fitting.distance import errors
from mmdapps.fitting.distance.search import over_integers
from mmdapps.fitting.problem import RowsProblem

MOST_VIEWS = 5
PILOT = Precision(small_gain=1e-3, checked=False)
MODEL_ROWS = 5  # for each unit of kurtosis: the weight of the model's variance beside the sample's
VERGE, WAVERING = 0.16, 0.25  # rows for each √n that may change sides, and their effect in errors
REFITTED_ROWS = 2**15
NO_ROWS = np.zeros(2, dtype=int)


class Choices(NamedTuple):
    """What a fit settled on, beyond its estimate."""

    anchor: Array  # the parameters at which the kernel's view was taken
    aside: Array  # how many of the lowest and of the highest rows were left out
    flagged: Array  # and how many of those are flagged
    notes: list[str]


class _Round(NamedTuple):
    view: View
    kernel: Kernel
    objective: CellObjective
    solution: Solution


@dataclass(frozen=True)
class LawProblem(RowsProblem):
    model: Law
    on_scores: bool = True  # or else the kernel sees the values

    @cached_property
    def _known_ends(self) -> Array:
        return supports.known_ends(self.model, self.space)

    @cached_property
    def _column(self) -> Column:
        return Column(self.rows, self.model, self._known_ends)

    def _used(self, aside: Array) -> Array:
        return self._column.kept(aside) if self.settings.robust else self.present

    def _ends(self, x: Array) -> supports.Ends:
        ends = supports.ends_at(self.model, self.space, x, self._known_ends, len(self._column.data))
        # Too few draws fall in the cell of one row for a Monte-Carlo gradient.
        return ends._replace(separate=ends.separate & (self.settings.optimizer != "sgd"))

    def _view(self, kind: type[View], x: Array, aside: Array, final: bool = False) -> View:
        """A `final` one has all the rows that count, though they took no part in the flags."""
        column, ends = self._column, self._ends(x)
        data, window = column.data.trimmed(*aside), column.window(aside, ends.sharp)
        if final and (column.spike_counts if self.settings.robust else len(data) < column.nobs):
            data, window = column.ordered(self._used(aside)), (-INF, INF)
        return kind(self.model, self.space, x, data, ends, window)

    @property
    def _kind(self) -> type[View]:
        return ScoreView if self.on_scores else ValueView

    def _narrow(self, x: Array, aside: Array) -> CellObjective:
        view = self._view(PilotView, x, aside)
        return view.objective(Gaussian(view.bandwidth(self.settings)), self.settings)

    def _minimize(self, objective: CellObjective, x: Array, pilot: bool = False) -> Solution:
        optimizer, precision = ("gauss-newton", PILOT) if pilot else (self.settings.optimizer, FINE)
        seed = self.settings.seed
        return over_integers(
            lambda space, at: minimize(objective, space, at, optimizer, seed, precision),
            self.space,
            x,
        )

    def _test(self, x: Array, freedom: float = INF) -> tuple[Array, Array]:
        if not self.settings.robust:
            return NO_ROWS, NO_ROWS
        values, data = self.space.values(x), self._column.data
        return Tails(self.model, values, data, self._ends(x), freedom).counts()

    def _round(self, x: Array, aside: Array, given: Kernel, final: bool) -> _Round:
        # A view that followed the fit would close in on a spike.
        for _ in range(1 if final and self._column.spike_counts else MOST_VIEWS):
            view, kernel = self._view(self._kind, x, aside, final), given
            if self.on_scores:
                x = supports.covering(self.model, self.space, x, view.data, view.ends.sharp)
                view = replace(view, x=x)
            if kernel.needs_bandwidth:
                kernel = kernel.with_default_bandwidth(view.bandwidth(self.settings))
            objective = view.objective(kernel, self.settings)
            solution = self._minimize(objective, x)
            x = solution.x
            if solution.failure or not isinstance(view, ScoreView) or view.serves(x):
                break
        return _Round(view, kernel, objective, solution)

    @np.errstate(all="ignore")  # a search visits values at which a law may overflow
    def solve(self, like: Estimate | None = None) -> Estimate:
        if like:
            x = self.space.coordinates(like.values)
        else:
            x = robust_start(self.model, self.space, self._column.data, self._known_ends)
        return self.solve_from(self._minimize(self._narrow(x, NO_ROWS), x, pilot=True).x, like)

    @np.errstate(all="ignore")
    def solve_from(self, x: Array, like: Estimate | None) -> Estimate:
        """From the coordinates of a pilot."""
        column, robust = self._column, self.settings.robust
        kernel = like.kernel if like else self.settings.kernel
        State = tuple[_Round, Array]

        def refit(aside: Array, before: State | None) -> tuple[State, Array]:
            found = self._round(before[0].solution.x if before else x, aside, kernel, not robust)
            flagged, again = self._test(found.solution.x)
            # A few rows more or less on the verge would move the estimate by next to nothing.
            trifle = np.minimum(0.1 * aside, 0.05 * math.sqrt(len(column.data)))
            again = aside if np.all(np.abs(again - aside) <= trifle) else again
            return (found, np.minimum(flagged, aside)), again

        # The pilot is rough, so at first only rows beyond its doubt are left out.
        state, aside = settle(refit, self._test(x, len(column.data) / 4)[1], None)
        assert state
        last, flagged = state
        if robust and column.spike_counts:
            last = self._round(last.solution.x, aside, last.kernel, final=True)
        estimate = self._estimate(last, aside, flagged)
        if like or self.settings.pilot:
            return estimate
        return replace(estimate, uncertainty=self._errors(last, estimate))

    def _estimate(self, last: _Round, aside: Array, flagged: Array) -> Estimate:
        (view, kernel, objective, solution), column, robust = (
            last,
            self._column,
            self.settings.robust,
        )
        values = np.array(self.model.listed(self.space.values(solution.x)))
        inside = np.ptp(self.model.cdf(values, np.array(view.window)))
        kept = view.data.totals[0] / np.sum(column.weights, where=column.present) / inside
        overlap, notes = objective.outcome(solution.x)[0], column.notes(aside, flagged) * robust
        if isinstance(view, ScoreView) and not column.spike_counts:
            # So wide a kernel hardly sees the law's shape.
            gap = np.abs(np.cumsum(view.cells(solution.x) - objective.sample.weights)).max()
            noise = math.sqrt(objective.sample.variance)
            overlap = min(overlap, 1 - gap + 2 * noise)
            if gap > max(3 * noise, 0.03):
                notes.append(
                    f"The fitted cdf is up to {gap:.2f} away from the data's. Another family may "
                    "suit them better; see plot() and gof()."
                )
        tail = np.broadcast_to(1.0, len(column.x))  # the real ones are computed on request
        return Estimate(
            parameters=self.model.parameters,
            values=values,
            uncertainty=None,
            kernel=kernel,
            squared_mmd=solution.value,
            contamination=max(1 - float(kept * best_share(overlap, robust)), 0.0) * robust,
            nobs=int(column.nobs),
            tail_probability=tail
            if column.nobs == len(tail)
            else np.where(self.present, 1, np.nan),
            flagged=self.present & ~self._used(flagged),
            failures=(*failures(self.space, solution), *minority(kept * overlap, robust)),
            state=Choices(self.space.values(view.x), aside, flagged, notes),
        )

    def _errors(self, last: _Round, estimate: Estimate) -> Uncertainty:
        (view, _, objective, solution), space = last, self.space
        x, sample, timeline = solution.x, objective.sample, self.rows.timeline
        if np.any(space.free & space.integer):
            if isinstance(view, ScoreView) and len(view.rule.scores) < space.free.sum():
                return Uncertainty.of(Influences(0 * x[:, None], np.zeros(1), space.free), None)
            return self._by_refits(estimate)
        pulls = influences(objective, space, x, solution.noise).scaled(space.slopes(x))
        per_weight = pulls.rows / sample.spreads
        if self._cut_wavers(view, estimate, per_weight, sample) and not pulls.unidentified.any():
            return self._by_refits(estimate)
        if timeline:
            weights = self.rows.weights * self._used(estimate.state.aside) / view.data.totals[0]
            rows = per_weight[:, sample.edges.searchsorted(self._column.x)] * weights
            return Uncertainty.of(replace(pulls, rows=rows), timeline)
        variances = sample.spreads**2
        if isinstance(view, ScoreView):
            # A small sample has rarely shown its tails, and would understate the variance.
            masses = view.cells(x)
            shape = per_weight / (np.abs(per_weight).max(axis=1, keepdims=True) + 1e-300)
            kurtosis = np.nan_to_num(shape**4 @ masses / (shape**2 @ masses) ** 2, nan=1).max()
            share = 1 / (1 + 1 / (MODEL_ROWS * kurtosis * sample.variance))
            variances = share * masses * sample.variance + (1 - share) * variances
        freedom = max(1 / sample.variance - space.free.sum(), 1)
        rows = per_weight * np.sqrt(variances / (freedom * sample.variance))
        found = Uncertainty.of(replace(pulls, rows=rows), None)
        return replace(found, degrees_of_freedom=freedom, method="sandwich")

    def _cut_wavers(self, view: View, estimate: Estimate, pulls: Array, sample: Grouped) -> bool:
        """Whether rows on the verge of being left out add to the error, as under a wrong family."""
        if not (aside := estimate.state.aside * ~view.ends.sharp).any():
            return False
        data, deviations = self._column.data, np.sqrt(pulls**2 @ sample.weights) + 1e-300
        sure = Tails(self.model, estimate.values, data, view.ends).beyond_doubt()
        verge = np.clip(aside - sure, 0, VERGE * math.sqrt(len(data)))
        occupied = np.flatnonzero(sample.weights)[[0, -1]]
        moves = np.abs(pulls[:, occupied]) * verge / deviations[:, None] / math.sqrt(len(data))
        return bool(moves.max() > WAVERING)

    def _by_refits(self, estimate: Estimate) -> Uncertainty:
        settings = replace(self.settings, optimizer="gauss-newton")
        part = replace(self, rows=self.rows.thinned(self.present, REFITTED_ROWS), settings=settings)
        return errors.by_refits(self, part, estimate)

    def _last_view(self, estimate: Estimate) -> View:
        anchor = self.space.coordinates(estimate.state.anchor)
        return self._view(self._kind, anchor, estimate.state.aside, final=True)

    @np.errstate(all="ignore")
    def objective(self, estimate: Estimate, name: str) -> tuple[CellObjective, Space, Array]:
        space = self.space.holding_integers(estimate.values, name)
        objective = self._last_view(estimate).objective(estimate.kernel, self.settings)
        return objective, space, space.coordinates(estimate.values)

    def resampler(self, estimate: Estimate) -> Callable[[Any, Array], Sample]:
        return Regrouping(self.rows.values[:, 0])

    def misfit(self, estimate: Estimate) -> float:
        if self.on_scores:
            return self.narrow_misfit(estimate.values, estimate.state.flagged)
        return super().misfit(estimate)

    @np.errstate(all="ignore")
    def narrow_misfit(self, values: Array, flagged: Array = NO_ROWS) -> float:
        """n·D² under the pilot's kernel. A wide one sees little but what the fit has matched."""
        x = self.space.coordinates(values)
        objective = self._narrow(x, flagged)
        objective.free_share = False
        return objective.at(x).value / objective.sample.variance

    @np.errstate(all="ignore")
    def seen(self, estimate: Estimate) -> Seen:
        used, view = self._used(estimate.state.aside), self._last_view(estimate)
        points = self.rows.values
        if isinstance(view, ScoreView):
            x, points = points[:, 0], np.empty((len(points), view.rule.points.shape[1]), "float32")
            for part in chunks(len(x), 2**16):
                points[part] = view.rule.points[view.cells.edges.searchsorted(x[part])]
        return Seen(estimate.kernel, points, self.rows.weights * used, self.rows.timeline)

    def tail_probability(self, estimate: Estimate) -> Array:
        x, tail = self.rows.values[:, 0], np.empty(len(self.rows.values))
        for part in chunks(len(x), 2**16):
            tail[part] = exact_tail(self.model, estimate.values, np.nan_to_num(x[part]))
        tail[np.isnan(estimate.tail_probability)] = np.nan
        return tail
