"""From a pilot, fit and judge in turn until the flags stay as they are."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.indexed import TRIFLE, IndexObjective
from mmdapps.core.optimizers import Precision, Solution, minimize
from mmdapps.core.outliers import settle, trifling
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Settings
from mmdapps.regression.admission import doubtful, within_reach
from mmdapps.regression.lens import Lens, moved
from mmdapps.regression.pilot import Pilot
from mmdapps.regression.remote import remote_rows
from mmdapps.regression.setting import Setting
from mmdapps.regression.verdicts import Verdict, judge

FEW_ROWS = 20  # for each coefficient
MANY_ROWS = 40_000


class Round(NamedTuple):
    """A fit to the used rows, and the verdict on all rows."""

    objective: IndexObjective | None
    solution: Solution
    used: Array
    verdict: Verdict


class Rounds:
    def __init__(self, setting: Setting, settings: Settings, start: Pilot) -> None:
        self.setting, self.settings, self.start = setting, settings, start
        self.remote = remote_rows(setting.frame, start.used) if settings.robust else []
        # Under the expected curvature, a step leaves an error of about √(size / rows) of itself.
        self.plenty = setting.frame.telling * len(start.used) / max(len(setting.frame.design), 1)
        gain = min(max(3e-4 * self.plenty, 1e-3), 1.0)
        # After a rehearsal one step is mostly enough, but not for a scale, which converges slowly.
        if len(start.used) >= MANY_ROWS and not setting.frame.model.family.scale_meaning:
            gain = max(gain, min(0.025 * self.plenty, 0.8 * TRIFLE * len(start.used)))
        self.precision = Precision(gain, 0.1, False)

    def first(self) -> Round:
        x, used, _ = self.start
        return Round(None, Solution(x, 0.0), used, self._judged(x, used, None))

    def settled(self, lens: Lens, last: Round) -> Round:
        def refit(without: Array, last: Round) -> tuple[Round, Array]:
            used = ~without
            objective, solution = self._fitted(lens, last, used)
            verdict = self._judged(solution.x, used, last.verdict)
            again = self._left_out(verdict, used)
            if (
                trifling(again, without, verdict.score)
                and not verdict.vague[again != without].any()
            ):
                again = without
            return Round(objective, solution, used, verdict), again

        last, without = settle(refit, self._left_out(last.verdict, last.used), last)
        # In a cycle, as where the rows of a rare level accuse each other, doubt acquits.
        if (last.verdict.vague | ~last.verdict.surprising)[without & ~last.verdict.flagged].any():
            return refit(without & last.verdict.flagged, last)[0]
        return last

    def weighted(self, lens: Lens, last: Round) -> tuple[Setting, Round]:
        """The coefficients under the user's whole weights, with the flags and the scale kept."""
        setting, x = self.setting, last.solution.x
        frame, space = replace(setting.frame, weights=setting.weights), setting.space
        if len(x) > len(frame.design):
            space = space.holding(frame.scale.name, frame.scale_at(x))
        units = lens.units(frame, x, last.verdict.overdispersion)
        objective = lens._replace(free_share=False).objective(frame, units, last.used)
        solution = self._minimized(objective, space, space.clip(x), Precision(1e-3, 0.1))
        hats = judge(frame, solution.x, last.used, (), last.verdict)
        verdict = last.verdict._replace(leverage=hats.leverage, inverse=hats.inverse)
        return setting._replace(frame=frame, space=space), Round(
            objective, solution, last.used, verdict
        )

    def _minimized(
        self, objective: IndexObjective, space: Space, x: Array, precision: Precision
    ) -> Solution:
        optimizer = "sgd" if self.settings.optimizer == "sgd" else "gauss-newton"
        return minimize(objective, space, x, optimizer, self.settings.seed, precision)

    def _judged(self, x: Array, used: Array, last: Verdict | None) -> Verdict:
        verdict = judge(self.setting.frame, self.setting.unbiased(x, used), used, self.remote, last)
        return verdict._replace(flagged=verdict.flagged & self.settings.robust)

    def _left_out(self, verdict: Verdict, used: Array) -> Array:
        return (
            verdict.flagged | doubtful(verdict, used) if self.settings.robust else verdict.flagged
        )

    def _fitted(self, lens: Lens, last: Round, used: Array) -> tuple[IndexObjective, Solution]:
        (frame, _, space, *_), settings = self.setting, self.settings
        x, wider = last.solution.x, last.verdict.overdispersion
        new = np.flatnonzero(used & ~last.used & last.verdict.vague)
        if settings.robust and last.verdict.surprising[new].any():
            x = space.clip(within_reach(frame, x, last.used, new))
        if not (frame.plain or lens.raw_spread) and (len(new) or self.plenty < FEW_ROWS):
            gain = self.precision.small_gain if frame.sparse else 0.1
            solution = lens.crept(frame, space, x, used, gain, 50, wider)
            x = solution.x
            # With its units held, this point may be a saddle, from which a search would slide.
            if frame.sparse and settings.optimizer != "sgd":
                return lens.objective(frame, lens.units(frame, x, wider), used), solution
        units = lens.units(frame, x, wider)
        for _ in range(4):
            objective = lens.objective(frame, units, used)
            solution = self._minimized(objective, space, x, self.precision)
            x, before = solution.x, units
            if not moved(units := lens.units(frame, x, wider), before, 0.04):
                break
        return objective, solution
