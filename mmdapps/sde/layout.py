"""What a fit remembers of the data's form, so that its output looks like its input."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
lazy import pandas as pd

from mmdapps.core.arrays import Array
from mmdapps.core.problem import Estimate
from mmdapps.sde.clock import Clock, time_text
from mmdapps.sde.data import Observations
from mmdapps.sde.design import Points
from mmdapps.sde.problem import SDEProblem
from mmdapps.sde.simulate import labelled
from mmdapps.sde.transitions import TransitionsProblem
from mmdapps.tables import Labels


class Inputs(NamedTuple):
    """The user's rows. They are kept only with the data."""

    index: Any
    rows: Array | None  # the problem's row for each, or -1; None if each is a path of several
    paths: Any  # the paths' labels


class PointLabels(Labels):
    """Names a row in words, by its path and time."""

    def row(self, position: int | np.integer) -> str:
        label = self.index[position]
        if self.index.nlevels == 2:
            return f"path {label[0]} at {time_text(label[1])}"
        return time_text(label)


@dataclass(frozen=True)
class Layout:
    form: str
    clock: Clock
    sources: list[str]
    names: list[Any]  # of the path and time columns
    counts: list[int]  # of paths, and of transitions if those were fitted
    spacing: float  # the usual time between observations
    times: Array  # of new paths
    first: Array  # time and state at which new paths start, if there is no shared x0
    last: Array  # of a single path: time and state of the last point, then of the last unflagged
    frequency: str | None  # the calendar's rule for the next times, in place of `spacing`
    order: list[int]  # the observed states, in the order of the input's columns
    by_position: bool = False  # columns were taken for states on no better ground
    longest: float = 0.0  # of the transitions, if those were fitted

    @classmethod
    def of(
        cls,
        seen: Observations,
        points: Points,
        clock: Clock,
        problem: SDEProblem,
        estimate: Estimate,
    ) -> Layout:
        path, time = getattr(seen.paths, "name", None), seen.times.name
        names = ["path" if path is None else path, "time" if time is None else time]
        count, usable, none = len(points.names), points.usable, np.empty(0)
        stepwise = isinstance(problem, TransitionsProblem)
        clean = usable & ~estimate.flagged if stepwise else usable
        longest = np.bincount(points.paths, usable + clean / (len(clean) + 1)).argmax()
        listed = np.flatnonzero((points.paths == longest) & ~np.isnan(points.times))
        listed = listed[np.argsort(points.times[listed])]
        own = listed[usable[listed] | seen.by_path]
        times, first, last, transitions, gap = points.times[own], none, none, 0, 0.0
        spans = np.diff(times, prepend=problem.setup.t0)[int(len(times) > 1) :]
        if isinstance(problem, TransitionsProblem):
            transitions, own, x0 = len(problem.arrivals), own[usable[own]], problem.setup.x0
            gap = problem.longest
            good = own[clean[own]] if clean[own].any() else own
            if count == 1:
                ends = [own[-1], good[-1]]
                times, last = none, np.column_stack([points.times[ends], points.values[ends]])
            elif x0 is None:
                peers = np.flatnonzero(clean & (points.times == times[0]))
                starts = points.values[peers if len(peers) else good[:1]]
                first = np.append(times[0], np.median(starts, axis=0))
            elif x0.shape[1] > 1:
                first = np.append(problem.setup.t0, np.median(x0, axis=1))
        return cls(
            form=seen.form,
            clock=clock,
            sources=seen.match.sources,
            names=names,
            counts=[count, transitions],
            spacing=float(np.sort(spans)[(len(spans) - 1) // 2]),
            times=times,
            first=first,
            last=last,
            frequency=clock.frequency(np.unique(points.times[listed])),
            order=np.argsort(seen.match.places).tolist(),
            by_position=seen.match.by_position,
            longest=gap,
        )

    def after(self, time: float, count: int) -> Array:
        """The next `count` times at the data's usual spacing."""
        if self.frequency is None:
            return time + self.spacing * np.arange(1, count + 1)
        return self.clock.following(time, count, self.frequency)

    def wrap(self, paths: Array, times: Array, labels: Labels) -> Any:
        """(time, state, path) values in the form that the data came in."""
        if self.form != "grid":
            paths = paths[:, self.order]
            labels = replace(labels, columns=tuple(labels.columns[i] for i in self.order))
        index, cube = self.clock.shown(times).rename(self.names[1]), paths.transpose(2, 0, 1)
        if self.form in ("ends", "grid"):
            return labels.wrap(cube.reshape(len(cube), -1))
        if labels.container == "xarray":
            array = labelled(paths, index, labels.columns)
            array = array.isel(state=0) if labels.vector else array
            return array if self.form == "cube" else array.isel(path=0, drop=True)
        if self.form == "cube":
            return cube[..., 0] if labels.vector else cube
        rows = cube.reshape(-1, cube.shape[2])
        if self.form == "series" and (labels.container != "polars" or labels.vector):
            table = labels.wrap(rows)
            return table.set_axis(index) if labels.container == "pandas" else table
        frame = replace(labels, container="pandas", vector=False).wrap(rows)
        frame.insert(0, self.names[1], index[np.tile(np.arange(len(index)), len(cube))])
        if self.form == "long":
            frame.insert(0, self.names[0], np.arange(len(cube)).repeat(len(index)))
        return _as_polars(frame) if labels.container == "polars" else frame


def _as_polars(frame: Any) -> Any:
    import polars as pl

    def series(name: Any, column: Any) -> Any:
        if (zone := getattr(column.dtype, "tz", None)) is None:
            return pl.Series(str(name), column.to_numpy())
        universal = pl.Series(str(name), column.dt.tz_convert(None).to_numpy())
        return universal.dt.replace_time_zone("UTC").dt.convert_time_zone(str(zone))

    return pl.DataFrame([series(*item) for item in frame.items()])


def row_labels(
    seen: Observations, points: Points, problem: SDEProblem, rows: Array
) -> tuple[Labels, Inputs]:
    """Labels that name the problem's rows by path or time, and how the user's rows map to them."""
    given = pd.RangeIndex(len(rows)) if seen.labels.index is None else seen.labels.index
    index, link = points.names, cast(Array | None, rows)
    if seen.by_path:
        given = seen.labels.index if seen.form == "ends" else None
        given, link = seen.paths if given is None else given, np.arange(len(seen.paths))
    if isinstance(problem, TransitionsProblem):
        if seen.by_path:
            index = pd.MultiIndex.from_product([seen.paths, seen.times], names=["path", "time"])
        else:
            index = (
                seen.times
                if seen.paths is None
                else pd.MultiIndex.from_arrays([seen.paths, seen.times])
            )
        link = None if seen.by_path else rows
    return replace(seen.labels, index=index), Inputs(given, link, points.names)
