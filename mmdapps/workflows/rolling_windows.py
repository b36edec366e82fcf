"""The arguments of a fit, cut into windows of rows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from mmdapps import tables
from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice, check_count
from mmdapps.results.warnings import callers_names
from mmdapps.sde.data import _with_zones
from mmdapps.times.ordering import check_oldest_first, parse_row_times
from mmdapps.times.parsing import TIME_INDEX_TYPES, has_date_name, holds_times

DATA = ("data", "series", "X", "y")
WITH_EACH_ROW = (*DATA, "times", "sample_weight", "offset", "exposure", "trials", "groups")


@dataclass(frozen=True)
class Call:
    """Arguments by position or name. Those under the keys `cut` have a value for each row."""

    arguments: dict[int | str, Any]
    cut: list[int | str]

    @classmethod
    def in_time_order(cls, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Call, Any]:
        """The call with its earliest row first, and the rows' labels."""
        arguments: dict[int | str, Any] = {**dict(enumerate(args)), **options}  # type: ignore[dict-item]
        keys: list[int | str] = [*range(len(args)), *WITH_EACH_ROW]
        cut = [key for key in keys if _has_rows(arguments.get(key))]
        if not cut or cut[0] in WITH_EACH_ROW[len(DATA) :]:
            raise TypeError(
                "rolling needs the fit's arguments, with a table or an array among them, as in "
                'rolling(copulas.fit, "student", returns, window=250).'
            )
        first = arguments[cut[0]]
        frame = _frame(first)
        for key in cut:
            given, what = arguments[key], key if isinstance(key, str) else f"Argument {key + 2}"
            if _labelled(given) and _labelled(first) and key != "times":
                order = tables.places(_frame(given).index, frame.index, what)
                given = arguments[key] = _take(given, order)
            if (count := len(_frame(given))) != len(frame):
                raise ValueError(
                    f"{what} has {count} rows and the data have {len(frame)}. rolling needs one "
                    "row for each time, in the data and in all that goes with them."
                )
        labels = _labels(frame, options.get("times"))
        timed = options.get("times") is not None or isinstance(labels, TIME_INDEX_TYPES)
        if timed and labels.hasnans:
            raise ValueError(f"Row {labels.isna().argmax()} has no time. Drop it or fill it in.")
        if not timed:
            check_oldest_first(labels)
        order = labels.argsort(kind="stable") if timed else slice(None)
        return cls(arguments, cut).rows(order), labels[order]

    def rows(self, rows: slice | Array) -> Call:
        """Views for a slice. Copies for an array, which a user's function may safely change."""
        taken = {key: _take(self.arguments[key], rows) for key in self.cut}
        return Call(self.arguments | taken, self.cut)

    @property
    def args(self) -> list[Any]:
        return [value for key, value in self.arguments.items() if isinstance(key, int)]

    @property
    def options(self) -> dict[str, Any]:
        return {key: value for key, value in self.arguments.items() if isinstance(key, str)}

    def formula_names(self) -> dict[str, Any]:
        """The caller's functions and variables that a formula may mean. Workers cannot see them."""
        texts = [text for text in self.arguments.values() if isinstance(text, str) and "~" in text]
        words = set(re.findall(r"(?<![\w.])\w+", " ".join(texts))) - set(
            _frame(self.arguments[self.cut[0]])
        )
        names = callers_names()
        return {word: names[word] for word in words if word in names}


def windows(labels: Any, window: Any, step: Any, expanding: bool) -> Array:
    """Each window's first row and the row after its last. More data only adds windows."""
    check_choice("expanding", expanding, [True, False])
    count, step = len(labels), check_count("step", step)
    if isinstance(window, Number) and not isinstance(window, np.timedelta64):
        length = check_count("window", window)
        stops = np.arange(length, count + 1)
        starts = stops - length
    else:
        starts, stops = _spans(labels, window)
    if not len(stops):
        raise ValueError(f"window={window!r} is longer than the data, which have {count} rows.")
    return np.column_stack([starts * (not expanding), stops])[::step]


def _spans(labels: Any, window: Any) -> tuple[Array, Array]:
    """The rows in (t − window, t], for each time t that has so long a history."""
    try:
        span = pd.tseries.frequencies.to_offset(
            pd.Timedelta(window) if isinstance(window, np.timedelta64) else window
        )
    except TypeError, ValueError:
        span = None
    # An offset such as "YE" goes back to the last year's end, which is no fixed length.
    spans = type(span) is pd.DateOffset or isinstance(span, pd.offsets.Tick | pd.offsets.Day)
    if span is None or not spans or pd.Timestamp(0) + span <= pd.Timestamp(0):
        raise ValueError(
            'window must be a number of rows, or a span of time such as "365D" or '
            f"pandas.DateOffset(years=1), not {window!r}."
        )
    if not isinstance(labels, TIME_INDEX_TYPES):
        raise ValueError(f"window={window!r} needs rows with dates. Give a number of rows.")
    times = labels.to_timestamp() if isinstance(labels, pd.PeriodIndex) else labels
    ends = times.unique()
    # Calendar days are counted on the local clock, where some hours do not exist.
    if getattr(times, "tz", None) and not isinstance(span, pd.offsets.Tick):
        clock = times.tz_localize(None)
        times, ends = pd.Index(np.maximum.accumulate(clock)), clock.unique()
    ends = ends[ends - span >= times.min()]
    return times.searchsorted(ends - span, "right"), times.searchsorted(ends, "right")


def _has_rows(given: Any) -> bool:
    sized = isinstance(given, list | tuple | range | Mapping) or hasattr(given, "dims")
    return sized or bool(isinstance(shape := getattr(given, "shape", None), tuple) and shape)


def _labelled(given: Any) -> bool:
    return isinstance(given, pd.DataFrame | pd.Series) or hasattr(given, "dims")


def _time_axis(given: Any) -> Any:
    return "time" if "time" in given.dims else next(iter(given.dims))


def _frame(given: Any) -> Any:
    """A DataFrame with the rows of `given`, and with its columns if they have names."""
    if hasattr(given, "dims"):
        index = given.get_index(_time_axis(given))
        return pd.DataFrame(index=index, columns=list(getattr(given, "data_vars", ())))
    table = tables.frame_of(given, copy=False)[0]
    if table is None and np.ndim(given) > 2:
        raise ValueError(f"rolling needs one row for each time, not the shape {np.shape(given)}.")
    if table is None:
        return pd.DataFrame(index=range(len(given)))
    return pd.DataFrame(_with_zones(table, given))


def _take(given: Any, rows: slice | Array) -> Any:
    """In the kind of container that they came in."""
    if isinstance(given, Mapping) and not hasattr(given, "dims"):
        given = tables.frame_of(given)[0]
    if hasattr(given, "iloc"):
        return given.iloc[rows]
    if hasattr(given, "dims"):
        return given.isel({_time_axis(given): rows})
    if hasattr(given, "shape") and not type(given).__module__.startswith("pyarrow"):
        return given[rows]
    places = np.arange(len(given))[rows]
    return given.take(places) if hasattr(given, "take") else [given[place] for place in places]


def _labels(frame: Any, times: Any) -> Any:
    """The rows' times, from `times`, the index or the one column of dates; or else the index."""
    if isinstance(times, str):
        times = frame.get(times)
    if _has_rows(times):
        return _as_times(pd.Index(times if hasattr(times, "nunique") else np.asarray(times)))
    index = _as_times(frame.index)
    if isinstance(index, TIME_INDEX_TYPES):
        return index
    columns = [
        column for name, column in frame.items() if holds_times(column) or has_date_name(name)
    ]
    parsed = [_as_times(pd.Index(column)) for column in columns]
    dated = [times for times in parsed if isinstance(times, TIME_INDEX_TYPES)]
    return dated[0] if len(dated) == 1 else index


def _as_times(index: Any) -> Any:
    if (times := parse_row_times(index)) is None:
        return index
    # netCDF has no time zones, and an offset in text is not a zone that the user chose.
    return (
        times.tz_convert(None) if index.dtype.kind == "O" and getattr(times, "tz", None) else times
    )
