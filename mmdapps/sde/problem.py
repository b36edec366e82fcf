"""What fitting whole paths and fitting transitions share: the way from a start to an estimate."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.covariance import influences
from mmdapps.core.kernels import Gaussian, Kernel
from mmdapps.core.objectives import Objective
from mmdapps.core.optimizers import Precision, Solution, gauss_newton, minimize
from mmdapps.core.outliers import flag, settle
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Estimate, Problem, TooFewRows, Uncertainty
from mmdapps.sde.hops import Hops
from mmdapps.sde.matching import confounded
from mmdapps.sde.setup import Setup
from mmdapps.sde.starts import Trial, first_guess, searches
from mmdapps.sde.views import Verdict, View

LEAST_ROWS = 5
NARROW = 0.6  # of the bandwidth, on the way to the majority
MOST_APPROACHES = 8
ROUGH_COUNT = 30  # the solver's bias in a rough fit is below the error of so many transitions
PRECISION = Precision(3e-4, 0.1)  # finer than the error of the frozen noise itself
AWAKE = 2.5  # a logit beyond which its parameter soon has no effect
EXCESS = 2.0  # times the D² of chance; less may come from the solver or the features
SUSPECT, REJECTED = 0.02, 1e-4  # the chances of a D² at which a fit searches on, and warns
RIVAL_SHIFTS = (0, 0.5, 1) * 2  # of the logarithms, since an alias is slower than its cycle
USELESS = 2.0  # a standard error of a logarithm, whose interval then spans a factor of 2,500


def bandwidth(width: int) -> float:
    """In standard deviations: 3 in one dimension, and growing like the distance between draws."""
    return 2 * math.sqrt(width + 1.25)


class Choices(NamedTuple):
    """What a fit chose, and its replicates keep."""

    dt: float
    fine_enough: bool = True
    hac: bool = False
    chance: float = 1.0  # of so large a D² under the model; 1 if it is not tested or not large
    still: float = 0.0  # see `SDEProblem.stillness`
    whole: bool = False  # the model explains every row, so none was set aside


@dataclass(frozen=True)
class SDEProblem(Problem):
    setup: Setup
    times: Array
    whiten: bool  # False for a kernel in the data's own units
    cov_type: str

    @abstractmethod
    def view(self, x: Array, dt: float, rough: bool = False, earlier: View | None = None) -> View:
        """A rough one takes fewer rows and fewer draws. An `earlier` one may lend its draws."""

    @abstractmethod
    def step(self, values: Array, count: int | None = None) -> tuple[float, bool]:
        """`choose_step` for these data, or for `count` transitions like theirs."""

    @abstractmethod
    def observed_hops(self) -> tuple[Hops, Array]:
        """Some transitions in the data and their ends, with NaN for what is not known."""

    @abstractmethod
    def trial(self, x: Array, informed: bool) -> Trial: ...

    @abstractmethod
    def convincing(self, spread: float, misfit: float, searched: bool) -> bool:
        """Whether a rough fit with this `View.spread` and n·D² needs no rival."""

    @abstractmethod
    def fitted_per_row(self) -> float:
        """The degrees of freedom that the rows lose to the fit."""

    @cached_property
    def space(self) -> Space:
        return Space(self.setup.parameters, self.settings.constraints)

    @cached_property
    def _awake(self) -> Array:
        return np.array(
            [AWAKE if p.high - p.low < math.inf else math.inf for p in self.space.parameters]
        )

    def _step(self, x: Array, count: int | None = None) -> tuple[float, bool]:
        return (self.setup.dt, True) if self.setup.dt else self.step(self.space.values(x), count)

    def _weights(self, used: Array) -> Array:
        weights = self.rows.weights * used
        if (count := np.count_nonzero(weights)) < 2:
            raise TooFewRows(f"{count} row(s) are left, and at least {LEAST_ROWS} are needed.")
        return weights

    def _approach(self, x: Array, least_step: float = 0.0) -> tuple[Array, float, float]:
        """A rough fit to the majority, by a kernel that narrows as the model nears the data."""
        dt, misfit = max(self._step(x, ROUGH_COUNT)[0], least_step), math.inf
        view = self.view(x, dt, rough=True)
        # So few draws could push a logit to where it has no effect, and no fit leads back.
        awake = np.maximum(self._awake, np.abs(x))
        for _ in range(MOST_APPROACHES):
            spread = view.spread
            reach = max(spread, 1) * (2 + math.sqrt(view.width)) * 1.5
            # Leaving out a remote part of the model's own law would teach it to have none.
            reach = max(reach, np.nanmedian(view.radius), np.quantile(view.reference, 0.995))
            near = view.radius <= reach
            kernel = Gaussian(NARROW * bandwidth(view.width) * max(spread, 1))
            objective = view.objective(kernel, self._weights(near), True)
            x = self.space.clip(
                np.clip(gauss_newton(objective, self.space, x, 0.05, 15).x, -awake, awake)
            )
            view = self.view(x, dt, rough=True)
            if min(abs(math.log(view.spread / level)) for level in (spread, 1)) < 0.25:
                misfit = objective.outcome(x)[1] * near.sum()
                break
        return x, view.spread, misfit

    def _start(self) -> Array:
        x, informed = first_guess(self.setup, self.space, *self.observed_hops())
        if not self.space.free.any():
            return x
        best, spread, misfit = self._approach(x) if informed else (x, math.inf, math.inf)
        if self.convincing(spread, misfit, False):
            return best
        trial = self.trial(x, informed)
        for search in searches(trial, x, informed, self._rng()):
            if trial.prefers(found := search(best), best) or spread == math.inf:
                rival = self._approach(found, trial.least_step)
                if rival[1] < spread / 2 or not trial.prefers(best, rival[0]):
                    best, spread, misfit = rival
            if self.convincing(spread, misfit, True):
                break
        return best

    def excess(self, objective: Objective, x: Array) -> tuple[float, float]:
        """D² at a minimum as a multiple of what chance gives, and the probability of as much."""
        return 1.0, 1.0  # not known

    def dies_out(self) -> bool:
        """Whether many of the rows are whole paths that end on an edge of the states' domain."""
        return False

    def stillness(self, x: Array, dt: float) -> float:
        """The share of a state's moves that are exactly 0, if the model has shrunk to fit those."""
        return 0.0

    def _rough_excess(self, x: Array, least_step: float) -> float:
        view = self.view(x, max(self._step(x, ROUGH_COUNT)[0], least_step), rough=True)
        # Of all rows and with no free share, or a rival could win by explaining fewer.
        weights = self._weights(self.present)
        objective = view.objective(Gaussian(bandwidth(view.width)), weights, False)
        return self.excess(objective, gauss_newton(objective, self.space, x, 0.05, 3).x)[0]

    def _rival(self, x: Array) -> Array | None:
        """A start much nearer to the data than x, such as another alias of a cycle.

        A `Trial` sees too little to tell aliases apart, so here it only proposes.
        """
        trial, rng = self.trial(x, True), np.random.default_rng([self.settings.seed, 2])
        best, least = None, self._rough_excess(x, trial.least_step) / 2
        for shift in RIVAL_SHIFTS:
            centre = self.space.clip(x + shift * (self.space.unitless & self.space.free))
            found = next(searches(trial, centre, True, rng))(x)
            found = self._approach(found, trial.least_step)[0]
            if (ratio := self._rough_excess(found, trial.least_step)) < least:
                best, least = found, ratio
                if ratio < EXCESS:
                    break
        return best

    def narrowing(self, view: View) -> float:
        """The part of the usual bandwidth that the default kernel takes."""
        # Hidden states show in higher moments, which a wide kernel hardly sees.
        return NARROW if self.setup.hidden else 1

    def _kernel(self, view: View) -> Kernel:
        width = self.narrowing(view) * bandwidth(view.width)
        return self.settings.kernel.with_default_bandwidth(width)

    def solve(self, like: Estimate | None = None) -> Estimate:
        self._weights(self.present)
        if like:
            return self._as(like)._solve_from(self.space.coordinates(like.values), like)
        estimate = self._solve_from(self._start())
        if estimate.state.chance < SUSPECT and self.space.free.any():
            rival = self._rival(self.space.coordinates(estimate.values))
            other = estimate if rival is None else self._solve_from(rival)
            if other.state.chance > estimate.state.chance:
                estimate = other
        return self._explaining_all(estimate) or estimate

    def _plain(self) -> SDEProblem:
        return replace(self, settings=replace(self.settings, robust=False))

    def _as(self, estimate: Estimate) -> SDEProblem:
        return self._plain() if estimate.state.whole else self

    def _explaining_all(self, estimate: Estimate) -> Estimate | None:
        """A fit that needs no outliers. Where most paths die out, the survivors only look so."""
        if not (estimate.contamination > 0 and self.dies_out()):
            return None
        whole = self._plain().solve()
        if whole.failures or whole.state.chance < SUSPECT or flag(whole.tail_probability).any():
            return None
        return replace(whole, state=whole.state._replace(whole=True))

    def _minimize(self, objective: Objective, x: Array) -> Solution:
        """With no fallback on Monte-Carlo gradients, which can take minutes where this is stuck."""
        settings, free = self.settings, self.space.free
        how = "gauss-newton" if settings.optimizer == "auto" else settings.optimizer
        solution = minimize(objective, self.space, x, how, settings.seed, PRECISION)
        if solution.failure and settings.optimizer == "auto":
            # Other frozen noise would move the minimum farther than is left to go.
            gradient = objective.at(solution.x).slopes(free)[0]
            curvature, _, _, noise = objective.sensitivity(solution.x, free)
            inverse = np.linalg.pinv(curvature, hermitian=True)
            if gradient @ inverse @ gradient <= np.trace(inverse @ noise):
                return replace(solution, failure=None)
        return solution

    def _solve_from(self, x: Array, like: Estimate | None = None) -> Estimate:
        settings, space = self.settings, self.space
        choices = like.state if like else Choices(*self._step(x))
        view = self.view(x, choices.dt)
        kernel, verdict = like.kernel if like else self._kernel(view), view.verdict(settings.robust)
        whole = view.objective(kernel, self._weights(verdict.used), settings.robust, self.whiten)
        State = tuple[Any, Solution, Verdict, Verdict]

        def refit(used: Array, state: State) -> tuple[State, Array]:
            objective = whole.reweighted(self._weights(used))
            solution = self._minimize(objective, state[1].x)
            again = self.view(solution.x, choices.dt, earlier=view).verdict(settings.robust)
            return (objective, solution, state[3], again), again.used

        first = whole, Solution(x, 0), verdict, verdict
        (objective, solution, before, after), used = settle(refit, verdict.used, first)
        flagged = (after if np.array_equal(after.used, used) else before).flagged & self.present
        overlap, squared_mmd = objective.outcome(solution.x)
        uncertainty = None
        if like is None:
            uncertainty, hac = self._uncertainty(objective, solution, used)
            ratio, chance = self.excess(objective, solution.x)
            choices = choices._replace(
                hac=hac,
                chance=chance if ratio > EXCESS else 1.0,
                still=self.stillness(solution.x, choices.dt),
            )
        return Estimate(
            parameters=self.setup.parameters,
            values=space.values(solution.x),
            uncertainty=uncertainty,
            kernel=kernel,
            squared_mmd=squared_mmd,
            tail_probability=np.where(self.present, after.tail, np.nan),
            state=choices,
            **self.concluded(space, solution, flagged, overlap),
        )

    def _uncertainty(
        self, objective: Objective, solution: Solution, used: Array
    ) -> tuple[Uncertainty, bool]:
        """The sandwich, or HAC if asked for or if the rows prove to be dependent."""
        space, timeline = self.space, self.rows.timeline
        count = np.count_nonzero(self._weights(used))
        freedom = max(count - self.fitted_per_row(), 1)
        pulls = influences(objective, space, solution.x, solution.noise)
        lost = pulls.unidentified | (space.unitless & (pulls.errors() > USELESS))
        if (asleep := lost & (np.abs(solution.x) > self._awake)).any():
            # The others' errors must allow for such a parameter, so they are taken where it acts.
            woken = space.clip(np.where(asleep, np.copysign(AWAKE, solution.x), solution.x))
            least = objective.at(solution.x)
            if objective.at(woken).value < least.value + 10 * least.yardstick:  # if the data allow
                pulls = influences(objective, space, woken, solution.noise)
        lost |= pulls.unidentified | confounded(self.setup.model, space, *self.observed_hops())
        pulls = replace(pulls, rows=pulls.rows * math.sqrt(count / freedom), unidentified=lost)
        pulls = pulls.scaled(space.slopes(solution.x))
        if timeline:
            known, blocks = space.free & ~lost, timeline.degrees_of_freedom
            plain, wide = pulls.errors()[known], pulls.errors(timeline)[known]
            by_chance = math.sqrt(special.chdtri(blocks, 1e-3) / blocks)
            if self.cov_type == "hac" or np.any(wide > by_chance * plain):
                return Uncertainty.of(pulls, timeline), True
        return replace(Uncertainty.of(pulls, None), degrees_of_freedom=freedom), False

    def objective(self, estimate: Estimate, name: str) -> tuple[Objective, Space, Array]:
        x, robust = self.space.coordinates(estimate.values), self._as(estimate).settings.robust
        view = self.view(x, estimate.state.dt)
        weights = self._weights(view.verdict(robust).used)
        return view.objective(estimate.kernel, weights, robust, self.whiten), self.space, x
