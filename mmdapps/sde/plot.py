"""The figure of an SDE's fit."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib import dates

from mmdapps.core.arrays import Array
from mmdapps.core.problem import Estimate
from mmdapps.core.scale import thinned
from mmdapps.results.plots import DATA, FLAGGED, MODEL, as_text, panels
from mmdapps.sde.layout import Layout
from mmdapps.sde.paths import PathsProblem
from mmdapps.sde.problem import SDEProblem
from mmdapps.sde.runs import run
from mmdapps.sde.transitions import TransitionsProblem

MOST_ENDS, BINS = 500, 30
MOST_STATES, MOST_PATHS, MOST_TIMES, DRAWS = 5, 60, 200, 480
BANDS = ((0.025, 1.96, "95%"), (0.25, 0.674, "50%"))  # the tail, and its normal quantile
Track = tuple[Array, Array, Array]  # times, (time, state) values and flags


def _tracks(problem: SDEProblem, flagged: Array) -> list[Track]:
    """Some flagged paths and some others."""
    if isinstance(problem, PathsProblem):
        rows = [np.flatnonzero(problem.present & (flagged == bad)) for bad in (False, True)]
        shown = np.concatenate([thinned(part, MOST_PATHS) for part in rows if len(part)])
        return [
            (problem.times, problem.cube[..., p], flagged[p].repeat(len(problem.times)))
            for p in shown
        ]
    assert isinstance(problem, TransitionsProblem)
    paths = problem.rows_by_path()
    kinds = [[rows for rows in paths if flagged[rows].any() == bad] for bad in (False, True)]
    paths = [rows for kind in kinds for rows in kind[:: 1 + len(kind) // MOST_PATHS]]
    return [(problem.times[rows], problem.rows.values[rows], flagged[rows]) for rows in paths]


def _from_own_starts(problem: TransitionsProblem, estimate: Estimate) -> tuple[Array, Array]:
    """(time, state, path) draws from where the data's paths began, and their times.

    Each is NaN before its path's start and after its end.
    """
    setup, rng = problem.setup, np.random.default_rng(0)
    paths = problem.rows_by_path()
    paths = [kept for rows in paths if len(kept := rows[~estimate.flagged[rows]])] or paths
    paths = paths[:: 1 + len(paths) // MOST_PATHS]
    times = np.unique(problem.times[np.concatenate(paths)])
    times, each = times[:: 1 + len(times) // MOST_TIMES], DRAWS // len(paths)
    drawn = np.full((len(times), len(setup.observed), each, len(paths)), np.nan)
    for number, rows in enumerate(paths):
        start, x0 = problem.times[rows[0]], problem.rows.values[rows[0]]
        if setup.x0 is not None:
            start, x0 = setup.t0, setup.x0[:, problem.paths[rows[0]]]
        starts = np.repeat(x0[:, None], each, axis=1)
        drawn[times == start, ..., number] = starts
        if (later := (times > start) & (times <= problem.times[rows[-1]])).any():
            edges, dt = np.append(start, times[later]), estimate.state.dt
            drawn[later, ..., number] = run(setup.solver, estimate.values, starts, edges, dt, rng)
    return drawn.reshape(*drawn.shape[:2], -1), times


def _limits(data: Array, band: Array) -> tuple[Array, Array]:
    """Room for the unflagged data, and for as much of the band as leaves them legible."""
    low, high = data.min(axis=0), data.max(axis=0)
    span = high - low
    low = np.clip(np.fmin.reduce(band[0]), low - span, low)
    high = np.clip(np.fmax.reduce(band[1]), high, high + span)
    return low - 0.15 * span, high + 0.15 * span


def _time_axis(axis: Any, layout: Layout) -> Callable[[Array], Any]:
    """Labels the axis, and returns where times go on it. Durations are shown in their unit."""
    clock, name = layout.clock, as_text(layout.names[1])
    if isinstance(clock.origin, pd.Timestamp):
        locator = dates.AutoDateLocator(clock.origin.tz, minticks=3, maxticks=7)
        axis.xaxis.set_major_locator(locator)
        axis.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, clock.origin.tz))
        axis.set_xlabel(name)
        return clock.labels
    axis.locator_params(axis="x", nbins=5)
    axis.set_xlabel(name if clock.origin is None else f"{name} ({clock.unit}s)")
    return np.asarray


def _bands(
    problem: SDEProblem, estimate: Estimate, drawn: Array, times: Array
) -> tuple[Array, list[Array]]:
    """Times, and each band's (side, time, state) values: one step ahead along a single path."""
    if drawn.shape[2] > 1:
        drawn = np.where(np.isfinite(drawn), drawn, np.nan)
        known = np.isfinite(drawn).sum(axis=2).min(axis=1) > 0
        tails = ([tail, 1 - tail] for tail, *_ in BANDS)
        return times[known], [np.nanquantile(drawn[known], both, axis=2) for both in tails]
    assert isinstance(problem, TransitionsProblem)
    view = problem.view(problem.space.coordinates(estimate.values), estimate.state.dt)
    kept = ~estimate.flagged[problem.order[view.places - 1]] | problem.firsts[view.places]
    centres, spreads = view.centres[:, kept], view.spreads[kept].T
    with np.errstate(over="ignore"):
        bands = [
            [view.scales.inverse(centres + s * z * spreads).T for s in (-1, 1)] for _, z, _ in BANDS
        ]
    return problem.times[view.rows[kept]], list(np.array(bands))


def _end_states(
    axes: Any, names: list[str], problem: SDEProblem, flagged: Array, drawn: Array
) -> bool:
    """A histogram for each state, and the phase plane. Returns whether a flag is off the scale."""
    good, bad = (problem.rows.values[problem.present & (flagged == kind)] for kind in (False, True))
    drawn = drawn[:, np.isfinite(drawn).all(axis=0)].T
    low, high = _limits(good, np.quantile(drawn, [0.025, 0.975], axis=0)[:, None])
    groups = [(good, DATA, "data"), (bad.clip(low, high), FLAGGED, "flagged")][: 1 + bool(len(bad))]
    parts, colours, labels = zip(*groups, strict=True)
    for state, (axis, name) in enumerate(zip(axes, names, strict=False)):
        edges = np.linspace(low[state], high[state], BINS + 1)
        own = [part[:, state] for part in parts]
        axis.hist(own, edges, stacked=True, color=colours, label=labels)
        expected = np.histogram(drawn[:, state], edges)[0] * len(good) / len(drawn)
        axis.stairs(expected, edges, color=MODEL, linewidth=1.5, label="model")
        axis.set(xlabel=name, ylabel="end states")
    if len(names) > 1:
        axis, inside = axes[len(names)], ((drawn >= low) & (drawn <= high)).all(axis=1)
        for points, colour, _ in [(drawn[inside][: len(good)], MODEL, ""), *groups]:
            shown = points[:: 1 + len(points) // MOST_ENDS]
            axis.plot(shown[:, 0], shown[:, 1], ".", color=colour, markersize=4, alpha=0.6)
        axis.set(title="phase plane", xlabel=names[0], ylabel=names[1])
    return bool(((bad < low) | (bad > high)).any())


def paths_figure(
    title: str, problem: SDEProblem, estimate: Estimate, layout: Layout, drawn: Array, times: Array
) -> Any:
    """A panel for each state, and the phase plane. Far flags are drawn at the edge."""
    setup, tracks = problem.setup, _tracks(problem, estimate.flagged)
    names = [as_text(setup.model.state_names[state]) for state in setup.observed[:MOST_STATES]]
    plane = len(names) > 1 or any(len(own) > 1 for own, *_ in tracks)
    figure, axes = panels(title, len(names) + plane, (4.5, 3.5))
    if len(layout.first):
        assert isinstance(problem, TransitionsProblem)
        drawn, times = _from_own_starts(problem, estimate)
    if len(times) == 1:
        clipped = _end_states(axes, names, problem, estimate.flagged, drawn[0])
    else:
        bands = _bands(problem, estimate, drawn, times)
        clipped = _in_time(axes, names, layout, tracks, drawn, *bands)
    handles, texts = axes[0].get_legend_handles_labels()
    texts = [text + " (far ones at the edge)" * (clipped and text == "flagged") for text in texts]
    entries = dict(zip(texts, handles, strict=True))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _in_time(
    axes: Any,
    names: list[str],
    layout: Layout,
    tracks: list[Track],
    drawn: Array,
    band_times: Array,
    bands: list[Array],
) -> bool:
    """Each state over the bands, and the phase plane. Returns whether a flag is off the scale."""
    low, high = _limits(np.vstack([values[~flags] for _, values, flags in tracks]), bands[0])
    bands = [band.clip(low, high) for band in bands]
    single, ahead = len(tracks) == 1, " one step ahead" if drawn.shape[2] == 1 else ""
    few = len(tracks) <= 10
    style: dict[str, Any] = {
        "color": DATA,
        "linewidth": 1 if few else 0.5,
        "marker": ".",
        "markersize": 3,
        "alpha": 1 if few else 0.6,
    }

    def draw(axis: Any, x: Any, y: Array, flags: Array) -> None:
        if flags.all():
            axis.plot(x, y, **style | {"color": FLAGGED, "label": "flagged"})
            return
        axis.plot(x[~flags], y[~flags], **style | {"label": "data"})
        if flags.any():
            size = 6 if flags.sum() < 100 else 2
            axis.plot(x[flags], y[flags], "x", color=FLAGGED, markersize=size, label="flagged")

    for state, (axis, name) in enumerate(zip(axes, names, strict=False)):
        placed = _time_axis(axis, layout)
        at = placed(band_times)
        for band, (*_, share) in zip(bands, BANDS, strict=True):
            shade = {"color": MODEL, "alpha": 0.2 if share == "95%" else 0.35, "linewidth": 0}
            label = f"model, {share}{ahead}"
            axis.fill_between(at, *band[..., state], zorder=1 if few else 3, label=label, **shade)
        for own, values, flags in tracks:
            draw(axis, placed(own), values.clip(low, high)[:, state], flags)
        axis.set_ylabel(name)

    def plane(values: Array) -> tuple[Array, Array]:
        values = values.clip(low, high)
        return (
            (values[:, 0], values[:, 1])
            if len(names) > 1
            else (np.append(np.nan, values[:-1]), values[:, 0])
        )

    if len(axes) > len(names):
        axis, lagged = axes[-1], len(names) == 1
        # As many of the model's paths and points as of the data's, lest they hide the data.
        longest = max(len(own) for own, *_ in tracks)
        drawn = drawn[: longest + 1] if single else drawn[:: max(len(drawn) // longest, 1)]
        if lagged:  # a line from one pair of neighbours to the next would say nothing
            style |= {"linestyle": "none", "markersize": 4}
        model = style | {"color": MODEL, "linewidth": 0.6, "alpha": 0.4, "zorder": 3}
        for path in drawn.transpose(2, 0, 1)[: min(len(tracks), MOST_PATHS)]:
            axis.plot(*plane(np.where((path >= low) & (path <= high), path, np.nan)), **model)
        for _, values, flags in tracks:
            draw(axis, *plane(values), flags | (np.append(False, flags[:-1]) & lagged))
        across, up = (f"{names[0]} before", names[0]) if lagged else names[:2]
        axis.set(title="phase plane", xlabel=across, ylabel=up)
    return any(((values < low) | (values > high)).any() for _, values, _ in tracks)
