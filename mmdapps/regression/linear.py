"""A linear or generalised linear model, from the pilot to the estimate."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.efficiency import Rule
from mmdapps.core.indexed import IndexObjective
from mmdapps.core.objectives import best_share
from mmdapps.core.parameters import Space
from mmdapps.core.pooled import pooled
from mmdapps.core.problem import Estimate, failures, minority
from mmdapps.core.scale import spread_rows
from mmdapps.core.text import escape_control_characters
from mmdapps.regression.errors import sandwich
from mmdapps.regression.families import Gaussian
from mmdapps.regression.frame import Frame
from mmdapps.regression.lens import Lens, default_width, standardised, typical_laws, width_for
from mmdapps.regression.model import Linear
from mmdapps.regression.pilot import Pilot, pilot
from mmdapps.regression.problem import Diagnosis, Fitted, RegressionProblem
from mmdapps.regression.rounds import MANY_ROWS, Round, Rounds
from mmdapps.regression.separation import endless_direction
from mmdapps.regression.setting import Setting
from mmdapps.regression.verdicts import Verdict, judge

REHEARSED = 20  # of many rows, one in so many is fitted first
POOLED_LAWS = 512


@dataclass(frozen=True)
class LinearProblem(RegressionProblem):
    model: Linear

    @np.errstate(all="ignore")  # far rows overflow, to no harm
    def solve(self, like: Estimate | None = None) -> Estimate:
        setting, robust = Setting.of(self, self.model), self.settings.robust
        if like and like.state.scale:
            x = setting.coordinates(like.values, like.state.scale)
            start = Pilot(x, ~like.flagged[self.present])
        else:
            start = pilot(setting, robust, self.settings.seed)
            start = self._rehearsed(setting, start)
        if start.exact:
            setting, start = _exactly(setting, start, robust)
        rounds = Rounds(setting, self.settings, start)
        last = rounds.first()
        lens = self._lens(setting.frame, start.x, like, last.verdict)
        if start.exact:
            last = last._replace(used=~last.verdict.flagged)
        else:
            last = rounds.settled(lens := lens._replace(neighbours=self.neighbours), last)
        estimate = self._estimate(setting, lens, last, like is None)
        if start.exact or np.array_equal(setting.weights, setting.frame.weights):
            return estimate
        setting, last = rounds.weighted(lens, last)
        whole = self._estimate(setting, lens, last, like is None)
        state = estimate.state._replace(root=whole.state.root)
        return replace(
            whole, state=state, failures=tuple(dict.fromkeys(estimate.failures + whole.failures))
        )

    def _rehearsed(self, setting: Setting, start: Pilot) -> Pilot:
        """The fit to a part of a large table, after which the whole takes few steps."""
        count = len(start.used)
        if start.exact or count < max(MANY_ROWS, 2 * REHEARSED * len(setting.sample)):
            return start
        used = start.used.copy()
        used[spread_rows(count, count // REHEARSED)] = True
        part = setting._replace(frame=setting.frame[rows := np.flatnonzero(used)])
        rounds = Rounds(
            part, replace(self.settings, optimizer="gauss-newton"), Pilot(start.x, start.used[rows])
        )
        first = rounds.first()
        last = rounds.settled(self._lens(part.frame, start.x, None, first.verdict), first)
        used[rows] = last.used
        return Pilot(last.solution.x, used)

    def _lens(self, frame: Frame, x: Array, like: Estimate | None, first: Verdict | None) -> Lens:
        kernel, raw = self.chosen_kernel(like)
        spread = float(np.median(np.sqrt(frame.law(x).variance()))) if raw else 0.0
        if first and kernel.needs_bandwidth:
            if efficiency := self.settings.efficiency:
                width = width_for(efficiency, kernel, frame[np.flatnonzero(~first.flagged)], x)
            else:
                width = default_width(frame, x, first.crowding)
            kernel = kernel.with_default_bandwidth(width * (spread or 1))
        return Lens(kernel, self.settings.robust and not (frame.sparse or frame.grain), spread)

    def _estimate(self, setting: Setting, lens: Lens, last: Round, errors: bool) -> Estimate:
        (frame, basis, space, *_), (objective, solution, used, verdict) = setting, last
        x, robust = solution.x, self.settings.robust
        overlap = objective.overlap(x) if objective else 1.0
        kept = float(frame.weights @ used) / len(used)
        scale = frame.scale_at(setting.unbiased(x, used) if robust else x) if objective else 0.0
        if frame.scale.pad and x[-1] <= space.lower[-1]:  # a Poisson law, which is no failure
            space = space.holding(frame.scale.name, frame.scale_at(x))
            setting = setting._replace(space=space)
        reasons, lost = failures(space, solution), np.zeros(len(self.columns), dtype=bool)
        if verdict.overdispersion == 1:
            reasons += minority(kept * overlap, robust)
        if (way := endless_direction(frame, x, used, bool(solution.failure))) is not None:
            lost = basis.moved_by(way[:, None])
            reasons = [_separated(np.array(self.columns)[lost], not used.all())]
        lost[basis.redundant] = True
        uncertainty, scale_error, root = (
            sandwich(self, setting, last, lost) if errors else (None, 0.0, ())
        )
        redundant = tuple(self.columns[column] for column in basis.redundant)
        return Estimate(
            parameters=self.model.coefficients(self.columns),
            values=basis.values(x),
            uncertainty=uncertainty,
            kernel=lens.kernel,
            squared_mmd=max(solution.value, 0.0),
            contamination=max(1 - kept * best_share(overlap, lens.free_share), 0.0),
            nobs=len(used),
            tail_probability=self.scattered(verdict.tail),
            flagged=self.scattered(~used, False),
            failures=tuple(reasons),
            state=Fitted(
                scale, scale_error, verdict.overdispersion, redundant, bool(lens.raw_spread), root
            ),
        )

    def _at(self, estimate: Estimate, name: str | None) -> tuple[Setting, Lens, Array, Any, Array]:
        setting = Setting.of(self, self.model, name)
        scale = estimate.state.scale or 1e-10 * float(np.median(np.abs(setting.frame.response)))
        x = setting.coordinates(estimate.values, scale)
        lens = self._lens(setting.frame, x, estimate, None)
        units = lens.units(setting.frame, x, estimate.state.overdispersion)
        return setting, lens, x, units, ~estimate.flagged[self.present]

    def objective(self, estimate: Estimate, name: str) -> tuple[IndexObjective, Space, Array]:
        setting, lens, x, units, used = self._at(estimate, name)
        lens = lens._replace(neighbours=self.neighbours)
        return lens.objective(setting.frame, units, used), setting.space, x

    @np.errstate(all="ignore")
    def squared_mmd(self, estimate: Estimate) -> float:
        if not estimate.state.scale:
            return 0.0
        (frame, *_), lens, x, _, used = self._at(estimate, None)
        share = (1 - estimate.contamination) / np.average(used, weights=frame.weights)
        frame = frame[np.flatnonzero(used)]
        law, laws = frame.law(x), typical_laws(frame, x, min(len(frame.response), POOLED_LAWS))
        points, masses, scores = map(np.concatenate, zip(*laws, strict=True))
        residuals = standardised(law, law.statistic(frame.response))
        weights, rule = (
            frame.weights / frame.weights.sum(),
            Rule(points, masses / len(laws), scores),
        )
        return pooled(lens.kernel, lens.raw_spread or 1.0, residuals, weights, rule, share)

    @np.errstate(all="ignore")
    def diagnose(self, estimate: Estimate) -> Diagnosis:
        (frame, *_), lens, x, units, used = self._at(estimate, None)
        verdict = judge(frame, x, used, (), judge(frame, x, used))
        weight = used * lens.terms(frame, units).closeness(frame.law(x))
        return Diagnosis(*map(self.scattered, (verdict.score, weight, verdict.leverage)))


def _exactly(setting: Setting, start: Pilot, robust: bool) -> tuple[Setting, Pilot]:
    """Most rows lie on the start. Only a fit that may flag the others can stop there."""
    frame = replace(setting.frame, grain=0.0)
    misses = np.abs(frame.response - frame.law(start.x).mean)
    misses = misses[misses > frame.scale_at(start.x)]
    if not robust and frame.model.family is Gaussian and len(misses):
        frame = replace(frame, grain=float(np.median(misses)) / 2)
        start = Pilot(np.append(start.x[:-1], math.log(frame.grain)), start.used)
    return setting._replace(frame=frame), start


def _separated(names: Array, after_flags: bool) -> str:
    return escape_control_characters(
        f"The response is separable{' once the flagged rows are left out' * after_flags}: some "
        f"rows are fitted ever better as the coefficient(s) of {', '.join(names[:10])} grow "
        "without limit, so no finite estimate exists. Drop or merge those terms."
    )
