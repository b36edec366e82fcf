"""From observations to a problem: whole paths if they are many and alike, otherwise transitions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy import pandas as pd

from mmdapps import tables
from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.checks import check_choice
from mmdapps.core.covariance import Timeline
from mmdapps.core.problem import Rows, Settings
from mmdapps.results.warnings import warn
from mmdapps.sde.arguments import read_x0, with_labels
from mmdapps.sde.clock import Clock, time_text
from mmdapps.sde.data import Observations
from mmdapps.sde.equations import Equations
from mmdapps.sde.paths import PathsProblem
from mmdapps.sde.problem import LEAST_ROWS, SDEProblem
from mmdapps.sde.setup import Setup
from mmdapps.sde.transitions import MANY_PATHS, TransitionsProblem

MOST_OBSERVATIONS = 2 * 10**7
COMPLETE_SHARE = 0.8  # of paths; with fewer, transitions make better use of the data


@dataclass(frozen=True)
class Points:
    """The observations with numbers for their times and paths."""

    values: Array
    times: Array
    paths: Array
    weights: Array
    names: Any  # of the paths

    @classmethod
    def of(cls, seen: Observations, clock: Clock, sample_weight: Any, missing: str) -> Points:
        if seen.values.size > MOST_OBSERVATIONS:
            raise ValueError(
                f"data holds {seen.values.size:,} values, and the limit is {MOST_OBSERVATIONS:,}."
            )
        count, dates = len(seen.paths if seen.by_path else seen.values), seen.times
        if clock.kind == "business":  # files often list a holiday, with no value
            blank = np.isnan(seen.values).reshape(-1, len(dates), seen.values.shape[1])
            dates = dates.where(~blank.all(axis=(0, 2)))
        times = clock.numbers(dates)
        weights = tables.read_weights(sample_weight, seen.labels, count, missing=missing)
        if seen.by_path:
            paths, names = np.arange(count).repeat(len(times)), seen.paths
            times, weights = np.tile(times, count), weights[paths]
        elif seen.paths is None:
            paths, names = np.zeros(count, dtype=int), pd.RangeIndex(1)
        else:
            paths, names = seen.paths.factorize(sort=True)
        lost = np.isnan(times) | (paths < 0)
        if lost.any() and missing == "raise":
            raise ValueError(f'{lost.sum():,} row(s) have no time or no path. Pass missing="drop".')
        values = np.where(lost[:, None], np.nan, seen.values)
        return cls(values, np.where(lost, np.nan, times), np.maximum(paths, 0), weights, names)

    @property
    def usable(self) -> Array:
        return finite_rows(self.values) & (self.weights > 0)


def initial_states(model: Equations, x0: Any, seen: Observations, points: Points) -> Array | None:
    """`read_x0`, with the starts of each path's own in the order of `points.names`."""
    if x0 is None:
        return None
    if isinstance(x0, str):
        check_choice("x0 (or give the state)", x0, ["estimate"])
        x0 = None
    x0, names, matched = with_labels(x0, model.state_names), points.names, False
    labelled = seen.form == "long" or seen.labels.container in ("pandas", "xarray")
    if isinstance(x0, pd.DataFrame) and labelled and len(x0) > 1:
        if matched := x0.index.is_unique and names.isin(x0.index).all():
            x0 = x0.loc[names]
        elif not x0.index.equals(pd.RangeIndex(len(x0))):
            raise ValueError("The index of x0 must hold the label of each path once.")
    starts = read_x0(model, x0, len(names), complete=False)
    unsorted = seen.form == "long" and list(seen.paths.dropna().unique()) != list(names)
    if starts.shape[1] > 1 and unsorted and not matched:
        raise ValueError(
            "The paths are not in sorted order, so which start belongs to which is unclear. Pass "
            "x0 as a DataFrame with the paths as its index and the states as its columns."
        )
    return starts


def check_points(points: Points, seen: Observations, setup: Setup, clock: Clock) -> None:
    usable, model = points.usable, setup.model
    values, times, paths = (v[usable] for v in (points.values, points.times, points.paths))
    if len(values) < LEAST_ROWS:
        raise ValueError(
            f"data has {len(values)} complete observation(s), and at least {LEAST_ROWS} are needed."
        )
    order = np.lexsort([times, paths])
    if (twice := (np.diff(times[order]) == 0) & (np.diff(paths[order]) == 0)).any():
        raise ValueError(
            f"{twice.sum():,} observation(s) repeat the time of another on the same path, the "
            f"first at {time_text(clock.shown(times[order][1:][twice][:1])[0])}. If the rows "
            "belong to several paths, name their column with path=; otherwise drop the repeats."
        )
    for state, column, source in zip(setup.observed, values.T, seen.match.sources, strict=True):
        domain = model.states[state]
        if column.min() == column.max():
            raise ValueError(f"{domain.name} ({source}) is constant: every value is {column[0]:g}.")
        outside = np.count_nonzero((column < domain.low) | (column > domain.high))
        zeros = np.count_nonzero(column == 0) if model.built_in and domain.low == 0 else 0
        if setup.measurement == "normal" or not (outside or (zeros and model.name == "cir")):
            continue
        kind = "negative" if (domain.low, domain.high) == (0, np.inf) else "impossible"
        parts = f" ({outside:,} negative and {zeros:,} zero)" if zeros and outside else ""
        kind = "zero or negative" if parts else kind if outside else "zero"
        limits = f"between {domain.low:g} and {domain.high:g}"
        if domain.high == np.inf:
            limits = f"{'above' if model.name == 'cir' else 'at or above'} {domain.low:g}"
        other = 'The model "ou" allows any value, and so does'
        other = (
            other
            if len(model.states) == 1
            else 'They are allowed by measurement_noise="normal", and by'
        )
        message = (
            f"{domain.name} ({source}) has {outside + zeros:,} {kind} value(s){parts}, and "
            f"{model.name} keeps it {limits}. {other} an sde.SDE with a wider domain. If they "
            "are errors, set them to NaN."
        )
        if outside:
            raise ValueError(message)
        warn(message)


def make_problem(
    points: Points, setup: Setup, settings: Settings, cov_type: str, t0_given: bool
) -> tuple[SDEProblem, Array]:
    """The problem, and the problem's row for each of the points, or -1 if it has none."""
    usable, count = points.usable, len(points.names)
    times, slots = np.unique(points.times[usable], return_inverse=True)
    cube = None
    if count > 1 and count * len(times) <= 2 * len(slots):
        cube = np.full((count, len(times), len(setup.observed)), np.nan)
        cube[points.paths[usable], slots] = points.values[usable]
    complete = cube[np.isfinite(cube).all(axis=(1, 2))] if cube is not None else np.empty((0, 0, 0))
    setup = _with_start(setup, times, complete, t0_given)
    common: dict[str, Any] = {"settings": settings, "setup": setup, "cov_type": cov_type}
    common["whiten"] = settings.kernel.needs_bandwidth
    shared = setup.x0 is not None and setup.x0.shape[1] == 1
    if not setup.markov or setup.estimated:
        _check_replicated(setup, count, len(complete), shared)
    elif not (shared and len(complete) >= max(MANY_PATHS, len(times), COMPLETE_SHARE * count)):
        return _transitions(points, common), np.arange(len(usable))
    assert cube is not None
    moved = (times > setup.t0) | bool(setup.measurement)
    weights = np.bincount(points.paths, points.weights) / np.bincount(points.paths)
    timeline = Timeline(np.arange(count)) if cov_type == "hac" else None
    rows = Rows(cube[:, moved].reshape(count, -1), weights, timeline)
    problem = PathsProblem(rows, times=times[moved], **common)
    return problem, np.where(np.isnan(points.times), -1, points.paths)


def _with_start(setup: Setup, times: Array, complete: Array, t0_given: bool) -> Setup:
    """Without x0: the state that all paths begin with, or parameters where one is needed."""
    x0, firsts = setup.x0, complete[:, :1].reshape(len(complete), len(setup.observed))
    if x0 is None:
        if len(times) == 1:
            raise ValueError(
                "With one time, each row is the end state of a path: pass x0=, the state that they "
                "began in. If the rows are one path, pass a time for each."
            )
        x0 = np.full((len(setup.model.states), 1), np.nan)
        if len(firsts) > 1 and (firsts == firsts[0]).all():
            x0[setup.observed, 0] = firsts[0]
            return replace(setup, x0=x0, t0=float(times[0]))
        if setup.markov:
            return setup
    if times[0] < setup.t0 or times[-1] == setup.t0:
        raise ValueError(
            "The observations must come after the initial state, which is at t0: by default time "
            "0, or the first date. Pass t0=."
        )
    if not t0_given and 0 < 20 * (times[-1] - times[0]) < times[0] - setup.t0:
        raise ValueError(
            f"The initial state is taken to be at time 0, long before the first observation at "
            f"{times[0]:g}. Pass t0= to say when it was."
        )
    if times[0] == setup.t0 and len(firsts) and not setup.measurement and x0.shape[1] == 1:
        typical, x0 = np.median(firsts, axis=0), x0.copy()
        own = x0[setup.observed, 0] = np.where(
            np.isnan(x0[setup.observed, 0]), typical, x0[setup.observed, 0]
        )
        if np.isclose(firsts, own, 1e-6, 0).all(axis=1).mean() <= 0.5:
            raise ValueError(
                f"At t0 most paths are not at one initial state, {own.tolist()}. Paths of all the "
                "states may start apart if x0 is left out; with hidden ones they must not."
            )
    return replace(setup, x0=x0)


def _check_replicated(setup: Setup, count: int, complete: int, shared: bool) -> None:
    hidden = [name for i, name in enumerate(setup.model.state_names) if i not in setup.observed]
    cause = "measurement noise" if setup.measurement else f"{', '.join(hidden)} unobserved"
    cause = "an initial state to estimate" if setup.markov else cause
    if count == 1 and not setup.markov:
        raise ValueError(
            f"One path cannot be fitted with {cause}: its observations are then not Markov, so the "
            "law of each does not follow from the one before. Pass replicated paths at common "
            "times, or observe every state exactly."
        )
    if count == 1:
        raise ValueError(
            "One path cannot tell its initial state. Leave x0 out, and the path starts from its "
            "first observation."
        )
    if complete < LEAST_ROWS or not shared:
        raise ValueError(
            f"With {cause}, at least {LEAST_ROWS} complete paths at common times and from one x0 "
            f"are needed. Of the {count:,} path(s), {complete * shared} are so."
        )


def _transitions(points: Points, common: dict[str, Any]) -> TransitionsProblem:
    few, cov_type = len(points.names) < MANY_PATHS, common["cov_type"]
    ordered = cov_type == "hac" or (few and cov_type == "auto")
    timeline = Timeline(np.lexsort([points.times, points.paths])) if ordered else None
    rows, entered = Rows(points.values, points.weights, timeline), points.weights > 0
    problem = TransitionsProblem(
        rows, times=points.times, paths=points.paths, entered=entered, **common
    )
    setup = problem.setup
    if setup.x0 is not None and (at_start := points.usable & (points.times == setup.t0)).any():
        given = setup.x0_of(points.paths[at_start]).T
        if np.isclose(points.values[at_start], given, 1e-6, 0).all(axis=1).mean() <= 0.5:
            warn(
                "x0 differs from what was observed at t0, and the observation is used. If x0 is an "
                "earlier state, pass its time as t0=."
            )
    least = max(LEAST_ROWS - 1, int(problem.fitted_per_row()) + 2)
    if len(problem.arrivals) < least:
        raise ValueError(
            f"data has {len(problem.arrivals)} transition(s) from one observation to the next, and "
            f"at least {least} are needed. If each path is one end state, pass x0=."
        )
    return problem
