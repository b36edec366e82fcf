"""Observed paths in any of their forms, as one row for each path and time."""

import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from mmdapps import tables
from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice
from mmdapps.sde.clock import time_index, time_text
from mmdapps.sde.equations import Equations
lazy from mmdapps.times.parsing import holds_times

AXES = ("path", "time", "state")
TIME = re.compile(r"time\s*([(\[].*)?", re.IGNORECASE)  # perhaps with its unit


class Match(NamedTuple):
    """Which column holds which state."""

    observed: list[int]  # the states, in the model's order
    places: list[int]  # of each among the input's columns
    sources: list[str]  # the same in words
    by_position: bool = False  # a guess, as neither the columns' names nor the user said


@dataclass(frozen=True)
class Observations:
    """In the forms "series" and "long" an input row is an observation; in the others, a path.

    Those are "cube" (path, time, state), "grid" (path, time) and "ends" (path, state).
    """

    form: str
    values: Array  # (row, observed state)
    times: Any  # an Index, with an entry for each row or, if input rows are paths, for each time
    paths: Any  # likewise: each row's label, or each path's
    match: Match
    labels: tables.Labels  # of the input

    @property
    def by_path(self) -> bool:
        return self.form in ("cube", "grid", "ends")


def read_observations(
    model: Equations, data: Any, times: Any, path: Any, states: Any, missing: str
) -> Observations:
    if not (states is None or np.iterable(states)):
        raise TypeError(f"states must map each state to its column, or list them, not {states!r}.")
    states = [states] if isinstance(states, str) else states
    if type(data).__name__ == "Dataset":
        data = data.to_dataarray("state")
    if _is_xarray(data):
        return _from_xarray(model, data, times, path, states, missing)
    frame, container = tables.frame_of(data)
    if frame is not None:
        return _from_table(model, _with_zones(frame, data), container, times, path, states, missing)
    if isinstance(data, list | tuple) and len(data) and np.ndim(data[0]) and path is None:
        each = isinstance(times, list | tuple) and len(times) == len(data) and np.ndim(times[0])
        if each or _is_xarray(data[0]) or tables.frame_of(data[0])[0] is not None:
            return _from_list(model, data, times if each else [times] * len(data), states, missing)
        if len({np.shape(part) for part in data}) > 1:
            raise ValueError(
                "The paths differ in shape. Pass times= as a list with the times of each, or one "
                "long table with times= and path= naming its columns."
            )
    if (isinstance(times, str) and not times[:1].isdigit()) or isinstance(path, str):
        raise TypeError("times= and path= can name columns only if data is a table.")
    if np.ndim(data) == 3:
        if path is not None:
            raise TypeError(
                "path= is for a long table; in a 3-D array the paths are the first axis."
            )
        return _from_cube(model, data, _required(times), states, missing)
    values, labels = tables.read_sample(data, "data", missing)
    return _from_matrix(model, values, labels, _required(times), path, states)


def _is_xarray(data: Any) -> bool:
    return type(data).__name__ == "DataArray"


def _with_zones(frame: Any, data: Any) -> Any:
    """Polars hands its dates over in UTC, where a business day may be the day before."""
    if type(data).__module__.startswith("polars") and frame.ndim == 2:
        for name, kind in data.schema.items():
            if zone := getattr(kind, "time_zone", None):
                frame[name] = frame[name].dt.tz_localize("UTC").dt.tz_convert(zone)
    return frame


def _required(times: Any) -> Any:
    if times is None:
        raise ValueError(
            "The data do not say when they were observed. Pass times=: numbers, dates, or the "
            "name of a column."
        )
    return time_index(times)


def _from_xarray(
    model: Equations, data: Any, times: Any, path: Any, states: Any, missing: str
) -> Observations:
    if isinstance(path, str) and path in data.dims:
        data, path = data.rename({path: "path"}), None
    if path is not None:
        check_choice("dimension for path=", path, data.dims)
    named = "time" if times is None else times
    if isinstance(named, str) and named in data.coords:
        coordinate = data[named]
        own = coordinate.to_index() if coordinate.ndim == 1 else np.atleast_1d(coordinate.values)
        times = time_index(own).rename(named)
        data = data.drop_vars(named)
        if coordinate.ndim == 1:
            data = data.rename({coordinate.dims[0]: "time"}).assign_coords(
                time=times.rename("time")
            )
    elif isinstance(times, str) and not times[:1].isdigit():
        check_choice("coordinate for times=", times, data.coords)
    for axis in data.dims:
        if "state" not in data.coords and {*data.indexes.get(axis, ())[:99]} & {*model.state_names}:
            data = data.rename({axis: "state"})
    if data.sizes.get("path") == 1:
        data = data.isel(path=0, drop=True)
    vector = "state" not in data.dims and data.ndim < 2 + ("path" in data.dims)
    if "path" in data.dims and data.ndim < 3:
        ends = "time" not in data.dims and (data.ndim == 1 or np.size(times) == 1)
        vector = vector and not (ends and data.ndim == 2)
        data = data.expand_dims(["time"] * ends + ["state"] * (3 - data.ndim - ends))
    elif vector and "state" in data.coords:
        data = data.expand_dims("state", axis=-1)
    if data.ndim > 3:
        raise ValueError(f"data has the dimensions {data.dims}; it may have {AXES}.")
    if data.ndim == 3:
        unnamed = iter(axis for axis in data.dims if axis not in AXES)
        data = data.transpose(*(axis if axis in data.dims else next(unnamed) for axis in AXES))
        seen = _from_cube(model, data, _required(times), states, missing)
    else:
        frame = tables.frame_of(data.transpose(..., "state", missing_dims="ignore"))[0]
        if times is not None:
            frame = frame.rename_axis(None)
        seen = _from_table(model, frame, "xarray", times, None, states, missing)
    return replace(seen, labels=replace(seen.labels, vector=vector))


def _from_list(
    model: Equations, parts: Sequence[Any], times: Sequence[Any], states: Any, missing: str
) -> Observations:
    """Paths with labels or times of their own: a cube if the times agree, else a long table."""
    each = []
    for number, (part, own) in enumerate(zip(parts, times, strict=True)):
        try:
            each.append(seen := read_observations(model, part, own, None, states, missing))
        except (TypeError, ValueError) as error:
            raise type(error)(f"Path {number}: {error}") from None
        if seen.form != "series" or seen.match.observed != each[0].match.observed:
            raise ValueError(f"Entry {number} of data is not one path of the states of the first.")
    first, paths = each[0], pd.RangeIndex(len(each), name="path")
    if len(each) == 1:
        return first
    values = np.vstack([seen.values for seen in each])
    if all(seen.times.equals(first.times) for seen in each):
        container = "numpy" if first.labels.container == "numpy" else "xarray"
        labels = replace(first.labels, index=paths, container=container)
        return replace(first, form="cube", values=values, paths=paths, labels=labels)
    rows = paths.repeat([len(seen.times) for seen in each])
    moments = time_index(first.times.append([seen.times for seen in each[1:]]))
    index = pd.MultiIndex.from_arrays([rows, moments], names=["path", moments.name or "time"])
    labels = replace(first.labels, index=index, container="pandas")
    return replace(first, form="long", values=values, times=moments, paths=rows, labels=labels)


def _from_cube(model: Equations, data: Any, times: Any, states: Any, missing: str) -> Observations:
    count, length, width = np.shape(data)
    paths, columns, container = pd.RangeIndex(count, name="path"), tuple(range(width)), "numpy"
    if _is_xarray(data):
        paths, container = data.get_index(data.dims[0]), "xarray"
        columns, data = tuple(data.get_index(data.dims[2])), data.values
    if length != len(times):
        raise ValueError(
            f"data has shape {count, length, width}, and times has {len(times)} entries. The axes "
            "must be (path, time, state)."
        )
    match = _match(model, columns, states)
    flat = np.asanyarray(data)[:, :, match.places].reshape(count * length, len(match.places))
    names = [model.state_names[state] for state in match.observed]
    values = _read_cells(pd.DataFrame(flat, columns=names).infer_objects(), paths, times, missing)
    labels = tables.Labels(tuple(columns[i] for i in match.places), paths, container)
    if count == 1:
        return Observations("series", values, times, None, match, replace(labels, index=times))
    return Observations("cube", values, times, paths, match, labels)


def _read_cells(flat: Any, paths: Any, times: Any, missing: str) -> Array:
    """Naming every path and time is slow, and only an error needs it."""
    with suppress(ValueError):
        return tables.read_sample(flat, "data", missing)[0]
    words = [f"path {label}" for label in paths], [f"time {time_text(time)}" for time in times]
    return tables.read_sample(flat.set_axis(pd.MultiIndex.from_product(words)), "data", missing)[0]


def _own_times(frame: Any) -> Any:
    """The name of the one column of dates or of the one called time, or else a timed index."""
    dated = [name for name, column in frame.items() if holds_times(column)]
    called = [name for name in [*frame, *frame.index.names] if TIME.fullmatch(str(name).strip())]
    if len(dated) == 1 or called:
        name = (dated if len(dated) == 1 else called)[0]
        return frame.get(name, name)
    index = frame.index
    timed = index.dtype.kind in "fmMO" or index.name is not None
    return index if timed and index.nlevels == 1 and index.name != "path" else None


def _from_table(
    model: Equations, frame: Any, container: str, times: Any, path: Any, states: Any, missing: str
) -> Observations:
    vector, frame = frame.ndim == 1, pd.DataFrame(frame)
    tables.check_unique_columns(frame, "data")
    if times is None:  # a path may be labelled by its date
        times = _own_times(
            frame.loc[:, frame.columns != (path if isinstance(path, str) else "path")]
        )
    names = [*frame, *(name for name in frame.index.names if name is not None)]
    spent = []

    def column(given: Any, what: str) -> Any:
        name: Any
        if isinstance(given, pd.Series) and given.name in frame and given.equals(frame[given.name]):
            name = given.name
        elif isinstance(given, tuple) and given in names:
            name = given
        elif (
            isinstance(given, str)
            and what == "times"
            and given[:1].isdigit()
            and given not in names
        ):
            return given  # the date of end states
        elif isinstance(given, str) or (what == "path" and isinstance(given, Integral)):
            name = _column_named(given, names, f"column for {what}=")
        else:
            return given
        spent.append(name)
        return frame[name] if name in frame else frame.index.get_level_values(name)

    times = _required(column(times, "times"))
    paths = column("path" if path is None and spent and "path" in names else path, "path")
    rest = frame.drop(columns=spent, errors="ignore")
    if not len(rest.columns):
        raise ValueError(f"data has no column but {', '.join(map(repr, spent))}.")
    whole = len(times) not in (1, len(frame)) or _is_grid(model, rest.shape, times, paths, states)
    picked = (
        list(range(rest.shape[1]))
        if whole
        else _match(model, tables.get_column_labels(rest), states).places
    )
    values = np.full(rest.shape, np.nan, order="F")  # a column that is not used may hold anything
    values[:, picked] = tables.read_sample(rest.iloc[:, picked], "data", missing)[0]
    labels = tables.Labels(tables.get_column_labels(rest), frame.index, container, vector)
    return _from_matrix(model, values, labels, times, paths, states)


def _is_grid(model: Equations, shape: tuple[int, ...], times: Any, paths: Any, states: Any) -> bool:
    """Whether a matrix is (path, time) for one state."""
    count, width = shape
    single = len(model.observed if states is None else states) == 1
    unlike_a_series = count != width or width > len(model.states)
    return single and paths is None and width == len(times) > 1 and unlike_a_series


def _from_matrix(
    model: Equations, values: Array, labels: tables.Labels, times: Any, paths: Any, states: Any
) -> Observations:
    count, width = values.shape
    rows = pd.RangeIndex(count, name="path") if labels.index is None else labels.index
    if paths is not None and np.shape(paths) != (count,):
        raise ValueError(f"path must name a column, or hold a label for each of {count} rows.")
    if _is_grid(model, values.shape, times, paths, states):
        match = _match(model, (0,), None if states is None else list(states))
        match = match._replace(sources=["the data"])
        return Observations("grid", values.reshape(-1, 1), times, rows, match, labels)
    if len(times) not in (1, count):
        hint = " Is it transposed?" if width == len(times) else ""
        raise ValueError(
            f"data has shape {values.shape}, and times has {len(times)} entries. One path is "
            f"(time, state); several are (path, time, state) or a long table.{hint}"
        )
    match = _match(model, labels.columns, states)
    values = values[:, match.places]
    labels = replace(labels, columns=tuple(labels.columns[i] for i in match.places))
    paths = None if paths is None else pd.Index(paths)
    if len(times) < count:
        return Observations("ends", values, times, rows if paths is None else paths, match, labels)
    return Observations("series" if paths is None else "long", values, times, paths, match, labels)


def _column_named(given: Any, columns: Sequence[Hashable], what: str) -> Any:
    """The header "Year, Hare" leaves a space in the second name, which the user need not type."""
    padded = [name for name in columns if isinstance(name, str) and name.strip() == str(given)]
    name = padded[0] if len(padded) == 1 and given not in columns else given
    check_choice(what, name, columns)
    return name


def _match(model: Equations, columns: Sequence[Hashable], states: Any) -> Match:
    names, by_position = model.state_names, False
    lowered = [str(column).strip().lower() for column in columns]
    if isinstance(states, Mapping):
        places = {
            state: columns.index(_column_named(column, columns, "column in states:"))
            for state, column in states.items()
        }
    else:
        wanted = names if states is None else list(states)
        for state in wanted:
            if state not in names and state in columns:
                raise ValueError(
                    f"states lists states, and {state!r} is a column. Say which state it holds, as "
                    f"in states={{{names[0]!r}: {state!r}}}."
                )
            check_choice("state in states:", state, names)
        places = {
            name: lowered.index(name.lower()) for name in wanted if str(name).lower() in lowered
        }
        needed = model.observed if states is None else wanted
        if not (set(needed) <= set(places) or len(places) == len(columns)):
            wanted = wanted if len(columns) == len(wanted) else list(needed)
            if len(columns) != len(wanted):
                shown = ", ".join(map(repr, columns[:8])) + (", ..." if len(columns) > 8 else "")
                raise ValueError(
                    f"data has {len(columns)} column(s) ({shown}) for the state(s) "
                    f"{', '.join(map(str, wanted))} of {model.name}. Say which is which, as in "
                    f"states={{{wanted[0]!r}: {columns[-1] if columns else 'column'!r}}}. Several "
                    "paths are (path, time, state), (path, time) for one state, or a long table "
                    "with path=."
                )
            others = iter(i for i in range(len(columns)) if i not in places.values())
            places = {name: places[name] if name in places else next(others) for name in wanted}
            by_position = states is None and len(wanted) > 1
    for state in places:
        check_choice("state in states:", state, names)
    if not places or len(set(places.values())) < len(places):
        raise ValueError(
            f"states must give each observed state a column of its own, not {states!r}."
        )
    observed = sorted(map(names.index, places))
    picked = [places[names[state]] for state in observed]
    sources = [f"column {columns[place]!r}" + ", by position" * by_position for place in picked]
    return Match(observed, picked, sources, by_position)
