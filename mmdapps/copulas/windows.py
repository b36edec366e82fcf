"""One family on many windows of a pair, all taken through the stages of a fit together.

Each starts where a single fit would, and meets the same rules. A window in any doubt gets no
result here, and is left to `copulas.fit`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mmdapps import tables
from mmdapps.copulas import checks, discordance
from mmdapps.copulas.embedder import embedder_for, is_tabulated
from mmdapps.copulas.families import FAMILIES, Family
from mmdapps.copulas.pair_fit import Member, are_few
from mmdapps.copulas.problem import PairProblem, explained_failures
from mmdapps.copulas.ranks import LEAST_ROWS, scores_in_order
from mmdapps.copulas.scores import BANDWIDTH_UP_TO_TAU, Scores
from mmdapps.copulas.selection import first_guess
from mmdapps.copulas.stack import Stack
from mmdapps.core.arrays import Array
from mmdapps.core.covariance import Influences, Timeline, sandwich
from mmdapps.core.devices import current_device
from mmdapps.core.interpolation import PatchTable
from mmdapps.core.optimizers import Solution, undamped_steps
from mmdapps.core.outliers import FALSE_DISCOVERY_RATE, MAX_ROUNDS, flag
from mmdapps.core.parallel import reuse_freed_memory
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Estimate, Rows, Settings, Uncertainty
from mmdapps.fitting.options import read_cov_type, read_settings, read_timeline

OPTIONS = {"contamination", "cov_type", "fixed", "bounds", "start", "rng", "n_jobs", "progress"}
SCORES = Scores(normal=True)
TWIN_TAU = 0.98  # twins are screened as more dependent than this
LEAST_SQUARED_MMD = 0.02  # times the rows: lower than that of nearly any sample
# A single fit stops a little short of the minimum. These margins cover where it might stop.
TAIL_MARGIN, EDGE_MARGIN = 1.01, 0.01  # a factor on probabilities; standard errors

Found = Iterator[tuple[int, Estimate, dict[str, Any]]]


def stackable(family: Any = None, data: Any = None, **options: Any) -> bool:
    """Whether this call of `copulas.fit` is one that `fit_windows` can make."""
    if current_device().gpu:  # stacks are fitted on the host alone
        return False
    # Along the ridges of a flexible family, it matters where the optimiser stops.
    known = FAMILIES.get(family) if isinstance(family, str) else None
    if not known or not is_tabulated(known) or known.is_flexible:
        return False
    turned = known.rotates and options.get("rotation") in (0, 90, 180, 270)
    if not set(options) <= OPTIONS | ({"rotation"} if turned else set()):
        return False
    constraints = read_settings(options).constraints  # type: ignore[arg-type]
    constraints.check_names(known.parameters)
    free = Space(known.parameters, constraints).free.any()
    return bool(free) and tables._convert(data, "data", 0)[0].shape[1] == 2


def fit_windows(
    cuts: Array, /, family: str, data: Any, rotation: int | None = None, **given: Any
) -> Found:
    """A window's place among `cuts`, its estimate without rows, and what a pair's fit adds."""
    reuse_freed_memory()
    options: Any = given
    values, labels = tables._convert(data, "data", 0)
    settings, law, lengths = read_settings(options), FAMILIES[family], np.diff(cuts)[:, 0]
    timed = read_timeline(read_cov_type(options), labels, len(values))
    space = Space(law.parameters, settings.constraints)
    for length in np.unique(lengths[lengths >= LEAST_ROWS]).tolist():
        places, timeline = np.flatnonzero(lengths == length), timed and Timeline(np.arange(length))
        rows = cuts[places, :1] + np.arange(length)
        windows = Windows.of(places, values[rows].swapaxes(1, 2), timeline, labels).screened()
        windows.flagged[:] &= settings.robust
        bands = np.searchsorted(list(BANDWIDTH_UP_TO_TAU), np.abs(windows.tau))
        kinds = 2 * bands + (windows.tau < 0)
        for kind in np.unique(kinds[np.abs(windows.tau) < TWIN_TAU]):
            own = windows.only((kinds == kind) & (np.abs(windows.tau) < TWIN_TAU))
            kernel = SCORES.completed(settings.kernel, own.tau[0], settings.robust)
            turns = law.rotations(-1) if rotation is None and kind % 2 else (int(rotation or 0),)
            tabulated = [embedder_for(kernel, SCORES).tabulated(law, turn) for turn in turns]
            fitters = [Fitter(each, space, settings, kernel, timeline) for each in tabulated]
            if len(fitters) == 1:
                yield from fitters[0].settled(fitters[0].first_flags(fitters[0].started(own)))
                continue
            # The closer of two rotations, as in `fit_named`.
            fits = [fitter.minimized(fitter.started(own))[1:] for fitter in fitters]
            for fitter, (ends, value), (_, other) in zip(fitters, fits, fits[::-1], strict=True):
                yield from fitter.settled(ends.only(value < other - 1e-9))


class Windows(NamedTuple):
    """Windows of one length. Each array has a row for each."""

    place: Array
    orders: Array  # (windows, 2, n), as in a `Pair`
    present: Array
    nobs: Array
    flagged: Array
    tau: Array
    x: Array

    @classmethod
    def of(cls, places: Array, values: Array, timeline: Any, labels: tables.Labels) -> Windows:
        """Those that `copulas.fit` would take, and that have no heavy ties."""
        count, _, length = values.shape
        orders, present = values.argsort(), np.ones((count, length), dtype=bool)
        ranks, nobs, lag = orders.argsort(), np.full(count, length), checks.trend_lag(length)
        ordered = np.take_along_axis(values, orders, 2)
        small = np.abs(ranks[..., lag:] - ranks[..., :-lag]) < checks.LONGEST_TREND_STEP * length
        plain = (ordered[..., 1:] > ordered[..., :-1]).all(axis=2) & (small.mean(axis=2) < 0.5)
        usable: Any = ~np.isinf(values).any(axis=(1, 2))
        for i in np.flatnonzero(usable & ~plain.all(axis=1)).tolist():
            rows = Rows(values[i].T, np.ones(length), timeline)
            problem = PairProblem(rows, Settings(), (), SCORES, True)
            try:
                pair = problem.pair(0, 1)
                checks.check_not_trending(problem, labels)
                checks.check_twins(problem, labels)
            except ValueError:
                usable[i] = False
                continue
            orders[i], present[i], usable[i] = pair.orders, pair.present, not pair.tied_spans
            nobs[i] = pair.count + (0 if pair.holidays is None else pair.holidays.sum())
        flagged, tau = np.zeros_like(present), np.zeros(count)
        return cls(places, orders, present, nobs, flagged, tau, tau).only(usable)

    def only(self, which: Array) -> Windows:
        return Windows(*(array[which] for array in self))

    @property
    def tested(self) -> Array:
        return self.present.sum(axis=1, keepdims=True)

    @property
    def kept(self) -> Array:
        return self.present & ~self.flagged

    def flat_orders(self) -> Array:
        """(2, windows, n), to index the rows of all windows laid end to end."""
        count, length = self.present.shape
        return self.orders.swapaxes(0, 1) + length * np.arange(count)[:, None]

    def normal_scores(self) -> Array:
        """(2, windows, n), of ranks among the unflagged rows."""
        kept, orders = self.kept, self.flat_orders()
        counts, z = kept.sum(axis=1), np.empty(orders.shape)
        for count in np.unique(counts):
            for own, order in zip(z, orders[:, counts == count], strict=True):
                own.put(order, scores_in_order(kept.take(order)))
        return z

    def screened(self) -> Windows:
        more = np.ones(len(self.place), dtype=bool)
        for _ in range(discordance.SCREENING_ROUNDS):
            kept = self.kept.sum(axis=1) * more
            for count in np.unique(kept[more]):
                own = self.only(which := np.flatnonzero(kept == count))
                z = own.normal_scores()
                flagged, more[which] = discordance.screen_once(
                    z, own.present, own.tested, own.flagged
                )
                self.flagged[which] = flagged
                self.tau[which] = discordance.gaussian_tau(z, own.present & ~flagged)
        return self


@lru_cache(maxsize=32)
def _tau_table(family: Family, rotation: int) -> PatchTable:
    space = Space(family.parameters)

    def tau(x: Array) -> Array:
        return family.copula(space.values(x), rotation).tau_matrix()[0, 1:]

    return PatchTable(tau, space.lower, space.upper, family.patch_width / 2, 6)


@dataclass(frozen=True)
class Fitter:
    """What `PairFitter` is to one pair, for one rotation of the family and one kernel."""

    prepared: Any
    space: Space
    settings: Settings
    kernel: Any
    timeline: Timeline | None

    def started(self, windows: Windows) -> Windows:
        model = self.prepared.model
        x = [first_guess(t, model.family, model.rotation, self.space) for t in windows.tau.tolist()]
        return windows._replace(x=np.array(x))

    def tails(self, windows: Windows, z: Array) -> Array:
        model, x = self.prepared.model, windows.x
        sign = 1 - model.rotation % 180 if model.family.rotates else x[:, :1]
        quantiles = np.exp(self.prepared.log_quantiles.at_each(x)[:, 0])
        each = zip(discordance.gaps(z, sign) * windows.present, quantiles, strict=True)
        return np.array([discordance.tail_probability(*own, FALSE_DISCOVERY_RATE) for own in each])

    def flags(self, windows: Windows, tails: Array) -> Array:
        return flag(tails, tested=windows.tested) & self.settings.robust

    def first_flags(self, windows: Windows) -> Windows:
        counts = windows.flagged.sum(axis=1)
        confirmed = (counts > 0) & ~are_few(counts, windows.tested[:, 0], self.space)
        if confirmed.any():
            own = windows.only(confirmed)
            confirmed[confirmed] = self.flags(own, self.tails(own, own.normal_scores())).any(axis=1)
        return windows._replace(flagged=windows.flagged & confirmed[:, None])

    def minimized(self, windows: Windows) -> tuple[Stack, Windows, Array]:
        """With the objective's values, which are NaN where the steps did not reach a minimum."""
        stack = Stack(
            self.prepared.embedding, self.space.free, windows.normal_scores(), windows.kept
        )
        yardstick = LEAST_SQUARED_MMD / windows.present.shape[1]
        x, values = undamped_steps(stack.at, self.space, windows.x, yardstick)
        return stack, windows._replace(x=x), values

    def settled(self, windows: Windows) -> Found:
        """Refit until each window's flags are ones that it has had, as in `settle`."""
        earlier: list[Array] = []
        while len(windows.place) and len(earlier) < MAX_ROUNDS:
            stack, windows, values = self.minimized(windows)
            tails, earlier = self.tails(windows, stack.z), [*earlier, windows.flagged]
            again = self.flags(windows, tails / TAIL_MARGIN)
            sure = (again == self.flags(windows, tails * TAIL_MARGIN)).all(axis=1)
            sure &= ~np.isnan(values)
            done = (np.array(earlier) == again).all(axis=2).any(axis=0)
            if len(which := np.flatnonzero(sure & done)):
                yield from self._estimates(stack, which, windows.only(which))
            windows = windows._replace(flagged=again).only(sure & ~done)
            earlier = [flagged[sure & ~done] for flagged in earlier]

    def _estimates(self, stack: Stack, which: Array, windows: Windows) -> Found:
        space, timeline, model, x = self.space, self.timeline, self.prepared.model, windows.x
        _, gradient, curvature = stack.at(which, x)
        bend, scores = stack.sensitivity(which, x, windows.flat_orders())
        own = sandwich(space, curvature, curvature + bend, scores)[0]
        errors, plain = own.errors(timeline), own.errors()  # infinite, if not identified
        # The distance to the edge, or from the edge to the minimum beyond it.
        gap = np.minimum(x - space.lower, space.upper - x)[:, space.free]
        gap += np.abs(gradient) / curvature.diagonal(0, 1, 2)
        sure = (gap > EDGE_MARGIN * plain[:, space.free]).all(axis=1)

        taus = _tau_table(model.family, model.rotation).at_each(x).swapaxes(1, 2)
        on_tau = Influences(taus[:, 0, None, 1:] @ own.rows, np.zeros((1, 1)), np.zeros(1, bool))
        tau_errors = on_tau.errors(timeline)[:, 0]
        freedom = timeline.degrees_of_freedom if timeline else np.inf
        on_edge, shares = space.on_edge(x).sum(axis=1), windows.flagged.sum(axis=1) / windows.nobs
        for i in np.flatnonzero(sure).tolist():
            values, reasons = space.values(x[i]), []
            if on_edge[i]:
                member = Member(model.family, model.rotation, values)
                reasons = explained_failures(member, space, Solution(x[i], 0), windows.tau[i])
            uncertainty = Uncertainty(errors[i] * space.slopes(x[i]), None, freedom)
            head = model.parameters, values, uncertainty, self.kernel, np.nan, shares[i]
            estimate = Estimate(*head, windows.nobs[i], np.empty(0), np.empty(0), tuple(reasons))
            facts = {"family": model.family.name, "rotation": model.rotation}
            facts |= {"tau": taus[i, 0, 0], "tau_se": tau_errors[i]}
            yield windows.place[i], estimate, facts
