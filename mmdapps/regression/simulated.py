"""A user's conditional simulator, from the start to the estimate."""

import math
from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.conditional import ConditionalObjective
from mmdapps.core.covariance import Influences, influences
from mmdapps.core.kernels import Gaussian
from mmdapps.core.objectives import Objective, best_share
from mmdapps.core.optimizers import Solution
from mmdapps.core.outliers import flag, settle, trifling
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Estimate, Uncertainty, failures, minority
from mmdapps.core.scale import robust_scale, spread_rows
from mmdapps.regression.lens import WIDE
from mmdapps.regression.problem import Diagnosis, Fitted, RegressionProblem
from mmdapps.regression.simulated_start import Sketch, robust_start, swept
from mmdapps.regression.simulated_view import Lens, Round, View, sheared
from mmdapps.regression.simulator import Simulator, even_nodes

PILOT_ROWS, PILOT_ROWS_A_PARAMETER, PILOT_NODES, NODES = 200, 20, 16, 32
ASLEEP = 1e-4  # the curvature in a logarithm that has next to no effect


@dataclass(frozen=True)
class SimulatedProblem(RegressionProblem):
    model: Simulator

    @property
    def space(self) -> Space:
        return Space(self.model.parameters, self.settings.constraints)

    def _sketch(self) -> Sketch:
        space, rows = self.space, self.present
        self.check_rows(int(space.free.sum()))
        response, weights = self.response[rows], self.rows.weights[rows]
        scale = float(robust_scale(response[:, None])[0]) or abs(response[0]) or 1.0
        model, cases = self.model, self.cases[rows]
        trial = model.over(cases[spread_rows(len(cases), PILOT_ROWS)])
        draws = trial.trial_draws(space.values(space.starting_point(trial.typical_values())), 1)
        # Ties in the data alone may be outliers, such as a code for "missing".
        levels, counts = np.unique(response, return_counts=True)
        atomic = len(np.unique(draws)) < 0.9 * len(draws) or levels[counts.argmax()] == 0
        atom = atomic * (counts.max() - 1) / len(response)
        least = (0.15 * atom + 1e-9) * scale + 1e-13 * float(np.median(np.abs(response)))
        nodes = even_nodes(NODES, model.noise)
        return Sketch(model, space, cases, response, weights / weights.mean(), nodes, least, atom)

    def _lens(self, sketch: Sketch, x: Array, like: Estimate | None) -> Lens:
        kernel, own_units = self.chosen_kernel(like)
        if kernel.needs_bandwidth:
            unit = float(np.median(sketch.laws(x).spreads)) if own_units else 1.0
            kernel = kernel.with_default_bandwidth(WIDE * unit)
        return Lens(kernel, own_units, self._free_share(sketch), self.neighbours)

    def _free_share(self, sketch: Sketch) -> bool:
        return self.settings.robust and len(np.unique(sketch.response)) > 2

    def _pilot(self, sketch: Sketch) -> tuple[Array, Array]:
        """A narrow-kernel fit to some rows, and those rows."""
        space, settings, count = sketch.space, self.settings, len(sketch.response)
        rows = spread_rows(count, max(PILOT_ROWS, PILOT_ROWS_A_PARAMETER * len(space.free)))
        few, used = sketch[rows], np.zeros(count, dtype=bool)
        x = space.starting_point(self.model.typical_values())
        if not space.free.any():
            return x, ~used
        # Narrow enough to resist outliers at 5 deviations, unless it would find chance clumps.
        width = min(max(11 / math.sqrt(len(rows)), 0.8), WIDE)
        lens = Lens(Gaussian(width), False, self._free_share(sketch))

        def narrowed(x: Array, kept: Array) -> Array:
            # A scale far below the data's is invisible, and no gradient leads away from there.
            objective = View(few, x, kept, settings.seed).objective(lens)
            effects = objective.at(x).slopes(space.free)[1].diagonal()
            asleep = np.flatnonzero(space.free)[space.unitless[space.free] & (effects < ASLEEP)]
            x = swept(objective, few, x, asleep)
            view = View(sheared(few, x, kept), x, kept, settings.seed)
            return view.sketch.plain(view.fitted(lens, "gauss-newton")[0].x)

        rough = replace(few, nodes=even_nodes(PILOT_NODES, self.model.noise))
        rng = np.random.default_rng(settings.seed)
        x, kept = robust_start(rough, x, settings.robust, narrowed, rng)
        used[rows[kept]] = True
        return x, used

    @np.errstate(all="ignore")  # far rows overflow, to no harm
    def solve(self, like: Estimate | None = None) -> Estimate:
        sketch, settings = self._sketch(), self.settings
        space, seed = sketch.space, settings.seed
        if like:
            x, used = space.coordinates(like.values), ~like.flagged[self.present]
        else:
            x, used = self._pilot(sketch)
        sketch, lens = sheared(sketch, x, used), self._lens(sketch, x, like)

        def flags(view: View) -> Array:
            return flag(view.tail) if settings.robust else np.zeros(len(used), dtype=bool)

        def refit(flagged: Array, last: Round) -> tuple[Round, Array]:
            state = View(sketch, last[0].x, ~flagged, seed).fitted(lens, settings.optimizer)
            again = flags(state[0])
            return state, flagged if trifling(again, flagged, state[0].residuals) else again

        first = View(sketch, x, used, seed)
        start: Round = first, None, Solution(x, 0.0)
        (view, objective, solution), flagged = settle(refit, flags(first), start)
        kept = 1 - float(sketch.weights @ flagged) / len(flagged)
        overlap, squared_mmd = objective.outcome(solution.x)
        reasons = failures(space, replace(solution, x=sketch.plain(view.x)))
        reasons += minority(kept * overlap, settings.robust)
        if _separable(sketch.response[~flagged], view.laws.centres[~flagged]):
            reasons = ["The response is separable, so no finite estimate exists."]
        scale = float(np.median(view.laws.spreads[~flagged]))
        return Estimate(
            parameters=self.model.parameters,
            values=sketch.values(view.x),
            uncertainty=None if like else self._uncertainty(view, objective, solution),
            kernel=lens.kernel,
            squared_mmd=squared_mmd,
            contamination=1 - kept * best_share(overlap, lens.free_share),
            nobs=len(flagged),
            tail_probability=self.scattered(view.tail),
            flagged=self.scattered(flagged, False),
            failures=tuple(reasons),
            state=Fitted(
                scale if sketch.atom or scale > 10 * sketch.least else 0.0, own_units=lens.own_units
            ),
        )

    def _uncertainty(self, view: View, objective: Objective, solution: Solution) -> Uncertainty:
        sketch = view.sketch
        rows, noise, lost = astuple(influences(objective, sketch.space, view.x, solution.noise))
        matrix = sketch.shear[1] if sketch.shear else np.eye(len(view.x))
        rows = matrix @ rows / np.maximum(1 - view.leverage, 1e-2)
        pulls = Influences(rows, matrix @ noise @ matrix.T, np.abs(matrix) @ lost > 0)
        pulls = pulls.scaled(sketch.space.slopes(sketch.plain(view.x)))
        return self.pooled(pulls, view.used, view.freedom)

    def _view(self, estimate: Estimate, shear: bool) -> View:
        sketch, used = self._sketch(), ~estimate.flagged[self.present]
        x = sketch.space.coordinates(estimate.values)
        return View(sheared(sketch, x, used) if shear else sketch, x, used, self.settings.seed)

    def objective(self, estimate: Estimate, name: str) -> tuple[ConditionalObjective, Space, Array]:
        with np.errstate(all="ignore"):
            view = self._view(estimate, shear=False)
            return view.objective(self._lens(view.sketch, view.x, estimate)), self.space, view.x

    def diagnose(self, estimate: Estimate) -> Diagnosis:
        with np.errstate(all="ignore"):
            view = self._view(estimate, shear=True)
            sizes = -special.ndtri(np.maximum(view.tail / 2, 1e-300))
            score = np.copysign(sizes, view.tails[0] - view.tails[1])
            gaps = view.residuals * (view.laws.spreads if estimate.state.own_units else 1.0)
            weight = view.used * estimate.kernel.on_line(gaps, np.zeros(1))
            return Diagnosis(*map(self.scattered, (score, weight, view.leverage)))


def _separable(response: Array, centres: Array) -> bool:
    if len(levels := np.unique(response)) != 2:
        return False
    low, high = (centres[response == level] for level in levels)
    return bool(low.max() <= high.min() and low.min() < high.max())
