"""The one function that turns an index or a column of any dtype into times."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mmdapps.core.text import MISSING_MARKER, normalize_name, normalize_symbols
from mmdapps.times import numeric, text
from mmdapps.times.errors import TimeParseError

# Column names, as `normalize_name` writes them, under which numbers are dates.
DATE_NAMES = {"date", "datum", "data", "fecha", "datetime", "observationdate", "timestamp"}
DATE_NAMES |= {"tradedate", "yyyymm", "yyyymmdd"}
TIME_INDEX_TYPES = (pd.DatetimeIndex, pd.PeriodIndex, pd.TimedeltaIndex)
SAMPLE_SIZE = 25  # cells that decide whether text looks like dates


def parse_times(
    values: Any,
    *,
    required: bool = False,
    dayfirst: bool | None = None,
    date_format: str | None = None,
    notes: list[str] | None = None,
) -> Any:
    """Return `values` as a DatetimeIndex, PeriodIndex or TimedeltaIndex, or None if not times.

    Parameters
    ----------
    values : a one-dimensional array, Series or Index of any NumPy, pandas or Arrow dtype.
        Missing entries become NaT.
    required : whether `values` are known to be times. Numbers are then decoded as calendar
        codes, spreadsheet serial numbers or Unix time, and the result is never None.
    dayfirst, date_format : whether 01/02/2024 is in February, or a `strptime` format.
    notes : a list that receives a remark on each decision, such as the order of day and month.

    Raises
    ------
    TimeParseError
        If `values` look like dates, or are `required` to be, and a cell is invalid or ambiguous.
    """
    index = decode_dtype(values)
    if isinstance(index, TIME_INDEX_TYPES):
        return index
    is_digits = _test_majority(index, str.isdecimal)
    is_coded = is_digits and has_calendar_codes(index, min_digit_count=4)
    if not (required or date_format or is_coded or holds_times(index)):
        return None
    column = pd.Series(index.array, copy=False)
    cells = column.dropna()
    if cells.empty:
        dates = cells.astype("M8[us]")
    elif date_format:
        dates = text.parse_with_format(cells, date_format)
    elif cells.dtype.kind in "iuf" or is_digits:
        numbers = _parse_digits(cells) if is_digits else cells
        dates = pd.Series(numeric.decode_numbers(numbers.to_numpy(float)), numbers.index)
    else:
        dates = text.parse_text(cells.astype(str), dayfirst, [] if notes is None else notes)
    if dates.hasnans:
        raise TimeParseError.from_mask(cells[dates.index], dates.isna(), text.NOT_A_DATE)
    return pd.DatetimeIndex(dates.reindex(column.index), name=index.name)


def _parse_digits(cells: pd.Series) -> pd.Series:
    """Return text cells as numbers, without the missing ones. 010224 is in no known encoding."""
    cells = cells.astype(str).str.strip()
    cells = cells[~cells.str.fullmatch(MISSING_MARKER, case=False)]
    if (invalid_mask := ~cells.str.fullmatch(r"[1-9][0-9]*")).any():
        raise TimeParseError.from_mask(cells, invalid_mask, text.NOT_A_DATE)
    return cells.astype(float)


def decode_dtype(values: Any) -> Any:
    """Return `values` as an Index, with categorical, Arrow and object times in NumPy's dtypes."""
    index: Any = values if isinstance(values, pd.Index) else pd.Index(values, tupleize_cols=False)
    if isinstance(index, pd.MultiIndex):
        return index
    if isinstance(index.dtype, pd.CategoricalDtype):
        categories = pd.Series(decode_dtype(index.categories))
        return pd.Index(categories.reindex(index.codes), name=index.name)  # code -1 is missing
    if isinstance(index.dtype, pd.ArrowDtype):
        converted = index.array.__arrow_array__().to_pandas(date_as_object=False)
        return decode_dtype(pd.Index(converted, name=index.name))
    if index.dtype == object:
        index = index.infer_objects()
        if index.dtype == object and index.inferred_type == "date":
            return pd.DatetimeIndex(index)
    return index


def holds_times(column: Any) -> bool:
    """Return True if `column` has a time dtype, or is text that mostly has the shape of dates."""
    if column.dtype.kind in "biuf":
        return False
    index = decode_dtype(column)
    return isinstance(index, TIME_INDEX_TYPES) or _test_majority(index, text.has_date_shape)


def has_calendar_codes(index: Any, min_digit_count: int = 6) -> bool:
    """Return True if every label is a valid code such as 202401 or 20240131."""
    numbers = pd.to_numeric(index.dropna(), errors="coerce").to_numpy(float, na_value=np.nan)
    if not (len(numbers) and numbers.min() >= numeric.MIN_YEAR * 10 ** (min_digit_count - 4)):
        return False
    return not np.isnat(numeric.decode_calendar_codes(numbers)).any()


def has_date_name(name: Any) -> bool:
    """Return True if numbers under this name are dates. "Data" is too common in English."""
    return normalize_name(str(name)) in DATE_NAMES - {"data"}


def _test_majority(index: Any, predicate: Callable[[str], bool]) -> bool:
    """Return True if `predicate` holds for most of a sample of the non-missing text labels."""
    if index.dtype.kind != "O" or isinstance(index, pd.MultiIndex):
        return False
    sample = index[:: len(index) // SAMPLE_SIZE + 1].dropna()
    if 2 * len(sample) < min(len(index), SAMPLE_SIZE):
        sample = index.dropna()[:SAMPLE_SIZE]
    cells = [normalize_symbols(str(label)).strip() for label in sample]
    cells = [cell for cell in cells if not text.is_missing_cell(cell)]
    return 2 * sum(map(predicate, cells)) > len(cells)
