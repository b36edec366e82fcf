"""A user's data as a float array with labels, and arrays labelled like the user's data again."""

import sys
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import narwhals as nw
lazy import pandas as pd
lazy import xarray as xr
lazy from pandas.api.types import infer_dtype

from mmdapps.core.arrays import Array, chunks
from mmdapps.core.checks import check_choice
from mmdapps.core.scale import spread_rows
from mmdapps.core.text import escape_control_characters
from mmdapps.times.errors import TimeParseError
lazy from mmdapps.times.parsing import holds_times, parse_times

# For the fields of a dataclass, whose annotations are evaluated and would import pandas.
type DataFrame = pd.DataFrame
type Series = pd.Series

NUMERIC = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")
MAX_MAGNITUDE = 1e70
MAGNITUDE_ROWS = 500  # enough to see a majority of huge values
CACHED_VALUES, GATHERED_VALUES = 2**15, 2**20


@dataclass(frozen=True)
class Labels:
    columns: tuple[Hashable, ...]
    index: Any = None  # a pandas Index, or None for positions
    container: str = "numpy"  # or "pandas", "polars", "xarray"
    vector: bool = False  # the data had one dimension
    column_dimension: str = "variable"  # for xarray

    def row(self, position: int | np.integer) -> str:
        label = position if self.index is None else self.index[position]
        return escape_control_characters(str(label).removesuffix(" 00:00:00"))

    def times(self) -> Any:
        """The index as dates, periods or durations; None if the rows are not indexed by time."""
        if self.index is None or self.index.dtype.kind in "biuf":
            return None
        try:
            return parse_times(self.index)
        except TimeParseError:  # a model that depends on the order calls parse_row_times instead
            return None

    def time_order(self) -> Array | None:
        """The rows from earliest to latest, if they are indexed by time."""
        if (times := self.times()) is None:
            return None
        return np.arange(len(times)) if times.is_monotonic_increasing else times.argsort()

    def axis(self) -> Any:
        """The rows' dates or numbers, for a plot; None if they have neither."""
        index = self.index if (times := self.times()) is None else times
        index = index.to_timestamp() if hasattr(index, "to_timestamp") else index
        return index if index is not None and index.dtype.kind in "Miuf" else None

    def wrap(self, values: Array) -> Any:
        """New rows in the kind of container that the data came in."""
        name = self.columns[0]
        if self.container == "pandas":
            if self.vector:
                return pd.Series(values[:, 0], name=name)
            return pd.DataFrame(values, columns=pd.Index(list(self.columns)), copy=False)
        if self.container == "polars":
            import polars as pl

            frame = pl.DataFrame(values, schema=[str(c) for c in self.columns], orient="row")
            return frame.to_series() if self.vector else frame
        if self.container == "xarray":
            if self.vector:
                return xr.DataArray(values[:, 0], dims="draw", name=name)
            across = self.column_dimension
            return xr.DataArray(values, dims=("draw", across), coords={across: list(self.columns)})
        return values[:, 0] if self.vector else values


def read(
    data: Any, what: str = "data", missing: str = "drop", spare: int = 0
) -> tuple[Array, Labels]:
    """A private (n, d) float copy of `data`, with NaN where a value is missing.

    `spare` more columns come first, for the caller to fill.
    """
    check_choice("missing", missing, ["drop", "raise"])
    whole, labels = _convert(data, what, spare)
    values = whole[:, spare:]
    if not values.size:
        raise ValueError(f"{what} is empty: its shape is {values.shape}.")
    check_values(values, labels, what, missing)
    return whole, labels


def read_sample(
    data: Any, what: str = "data", missing: str = "drop", min_magnitude: float = 1 / MAX_MAGNITUDE
) -> tuple[Array, Labels]:
    """Return `read(data)` for observations, whose magnitude must suit a kernel.

    One of two samples may be near 0 in the other's unit, so it takes `min_magnitude=0`.
    """
    values, labels = read(data, what, missing)
    check_magnitude(values, labels.columns, what, min_magnitude)
    return values, labels


def check_values(values: Array, labels: Labels, what: str, missing: str) -> None:
    """Refuse infinite values, and missing ones unless they are to be dropped."""
    if np.isfinite(values).all():
        return
    infinite = np.isinf(values)
    refused = infinite if infinite.any() or missing == "drop" else np.isnan(values)
    if refused.any():
        row, column = np.argwhere(refused)[0]
        kind, remedy = (
            ("infinite", "Correct them, or set them to NaN to have them dropped.")
            if infinite.any()
            else ("missing", 'Fill them in, or pass missing="drop".')
        )
        raise ValueError(
            f"{what} has {refused.sum()} {kind} value(s), the first in column "
            f"{labels.columns[column]!r}, row {labels.row(row)}. {remedy}"
        )


def check_magnitude(
    values: Array, names: Sequence[Hashable], what: str, minimum: float = 1 / MAX_MAGNITUDE
) -> None:
    """Raise ValueError for a column in a unit at which fourth powers overflow or underflow.

    A minority of huge values among the nonzero ones passes: they are outliers.
    """
    largest = np.fmax.reduce(np.abs(values[spread_rows(len(values), MAGNITUDE_ROWS)]), initial=0)
    for index in np.flatnonzero((largest > MAX_MAGNITUDE) | (largest < minimum)):
        magnitudes = np.abs(values[:, index])
        if not len(magnitudes := magnitudes[magnitudes > 0]):
            continue
        median = np.quantile(magnitudes, 0.5, method="higher")
        if median > MAX_MAGNITUDE or magnitudes.max() < minimum:
            raise ValueError(
                f"Column {names[int(index)]!r} of {what} has values of about {median:.0e}, "
                f"outside the supported magnitudes of {minimum:g} to "
                f"{MAX_MAGNITUDE:g}. Change its unit."
            )


def places(own: Any, wanted: Any, what: str) -> Array | slice:
    """Where the labels of the data's index, `wanted`, are in the index of something else."""
    if own.equals(wanted):
        return slice(None)
    found = own.get_indexer(wanted) if own.is_unique else np.array([-1])
    if found.min() < 0:
        raise ValueError(
            f"The index of {what} does not match the data's. Pass an array to match by position."
        )
    return found


def read_weights(
    weights: Any, labels: Labels, count: int, what: str = "sample_weight", missing: str = "drop"
) -> Array:
    """Each row's weight, 0 if missing, with a mean of 1. A Series is matched by label."""
    if weights is None:
        return np.ones(count)
    values, own = read(weights, what, missing)
    if values.shape != (count, 1):
        raise ValueError(f"{what} needs one value for each of {count} rows, not {values.shape}.")
    values = np.nan_to_num(values[:, 0])
    if own.container == labels.container == "pandas":
        values = values[places(own.index, labels.index, what)]
    if values.min() < 0 or not values.any():
        raise ValueError(f"{what} must be 0 or more and not all 0; the least is {values.min():g}.")
    values /= values.max()
    return values / values.mean()


def frame_of(data: Any, copy: bool = True) -> tuple[Any, str]:
    """A table as a pandas DataFrame or Series, or else None; and the kind of its container."""
    library = type(data).__module__.partition(".")[0]
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame | pandas.Series):
        return data, "pandas"
    if library == "xarray" and len(data.dims) in (1, 2):
        return (data.transpose("time", ...) if "time" in data.dims else data).to_pandas(), library
    if library in ("polars", "pyarrow") and hasattr(data, "shape"):
        table = nw.from_native(data, eager_only=True, allow_series=True)
        vector = isinstance(table, nw.Series)
        frame = _frame(
            {c.name: c.to_numpy() for c in ([table] if vector else table.iter_columns())}, copy
        )
        return frame.iloc[:, 0] if vector else frame, library.replace("pyarrow", "pandas")
    return (_frame(data, copy), "pandas") if isinstance(data, Mapping) else (None, "numpy")


def _convert(data: Any, what: str, spare: int) -> tuple[Array, Labels]:
    across = []
    if type(data).__module__.partition(".")[0] == "xarray":
        dimensions = [str(name) for name in data.dims]
        if len(dimensions) not in (1, 2):
            raise ValueError(f"{what} must have one or two dimensions, not {dimensions}.")
        across = sorted(dimensions, key="time".__ne__)[1:]
    table, container = frame_of(data, copy=False)
    if table is None:
        return _from_array(data, what, spare)
    vector = table.ndim == 1
    frame = table.to_frame() if vector else table
    return _from_frame(frame, what, spare, container, vector, *across)


def get_column_labels(frame: Any) -> tuple[Hashable, ...]:
    """Return the labels, with each missing one as the same NaN object, so that it can be found."""
    labels = frame.columns.tolist()
    return tuple(np.nan if label is pd.NA or label != label else label for label in labels)


def check_unique_columns(frame: Any, what: str) -> None:
    for name, count in Counter(get_column_labels(frame)).items():
        if count > 1:
            raise ValueError(f"{what} has column {name!r} twice. Drop or rename one of the twins.")


def convert_to_float(array: Array) -> Array:
    """Return an object or masked array as floats, with NaN for None, pd.NA and masked entries."""
    with suppress(TypeError):
        return np.asarray(np.ma.filled(array.astype(float), np.nan))
    return np.where(pd.isna(array), np.nan, np.ma.filled(array, np.nan)).astype(float)


def _frame(columns: Mapping[Any, Any], copy: bool) -> Any:
    return pd.DataFrame(dict(columns), copy=copy)


def _copied(table: Array, spare: int) -> Array:
    values = np.empty((len(table), spare + table.shape[1]), order="F")
    # Turning rows into columns is several times faster a cached block at a time.
    block = len(table) if table.flags.f_contiguous else CACHED_VALUES // max(table.shape[1], 1)
    for rows in chunks(len(table), max(block, 256)):
        values[rows, spare:] = table[rows]
    return values


def _from_array(data: Any, what: str, spare: int) -> tuple[Array, Labels]:
    try:
        array = np.asanyarray(data)
        if array.dtype.kind not in "biufO" or array.ndim == 0:
            raise TypeError(f"it is {type(data).__name__} holding {array.dtype}")
        if array.dtype.kind == "O" or type(array) is not np.ndarray:
            array = convert_to_float(array)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{what} must be an array or a table of numbers: {error}.") from None
    if array.ndim > 2:
        raise ValueError(f"{what} must have rows and columns, not the shape {array.shape}.")
    vector = array.ndim == 1
    array = array[:, None] if vector else array
    return _copied(array, spare), Labels(tuple(range(array.shape[1])), vector=vector)


def _from_frame(
    frame: Any,
    what: str,
    spare: int,
    container: str,
    vector: bool,
    column_dimension: str = "variable",
) -> tuple[Array, Labels]:
    check_unique_columns(frame, what)
    values = np.empty((len(frame), spare + frame.shape[1]), order="F")
    # A block at a time, because pandas copies whatever it has to gather from several arrays.
    for rows in chunks(len(frame), max(GATHERED_VALUES // max(frame.shape[1], 1), 4096)):
        block = (frame if len(frame) <= rows.stop - rows.start else frame.iloc[rows]).to_numpy()
        if block.dtype.kind not in "biuf":
            frame = _numbers_only(frame, what)
            values = np.empty((len(frame), spare + frame.shape[1]), order="F")
            for index, (_, column) in enumerate(frame.items(), spare):
                values[:, index] = _from_array(column.to_numpy(), what, 0)[0][:, 0]
            break
        values[rows, spare:] = block
    columns = get_column_labels(frame)
    return values, Labels(columns, frame.index, container, vector, column_dimension)


def _numbers_only(frame: Any, what: str) -> Any:
    """The frame with a column of dates moved to the index. Any other text is refused."""
    text_columns = {
        index: column
        for index, (_, column) in enumerate(frame.items())
        if infer_dtype(column.dropna()) not in NUMERIC
    }
    dates = [
        index
        for index, column in text_columns.items()
        if holds_times(column) and not infer_dtype(column).startswith("timedelta")
    ]
    for index, column in text_columns.items():
        if [index] != dates:
            cells = column.dropna()
            example = next((v for v in cells if isinstance(v, str)), next(iter(cells), None))
            raise TypeError(
                f"Column {column.name!r} of {what} is not numeric: it holds values such as "
                f"{example!r}. Convert it, drop it, or make it the index if it labels the rows."
            )
    if not dates:
        return frame
    numeric_mask = np.arange(frame.shape[1]) != dates[0]
    return frame.iloc[:, numeric_mask].set_axis(pd.Index(text_columns[dates[0]]))
