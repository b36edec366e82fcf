"""The times of a table's rows, and their order for the models that depend on it."""

import re
from collections.abc import Collection
from itertools import pairwise

import numpy as np
import pandas as pd

from mmdapps.io.row_times import date_column, is_recent_sequence, is_sorted
from mmdapps.io.table import ROW_LABELS, Source, opened
from mmdapps.times.errors import TimeParseError
from mmdapps.times.numeric import MIN_DATE_NUMBER
from mmdapps.times.ordering import TIME_NAME, check_oldest_first
from mmdapps.times.parsing import has_calendar_codes, has_date_name
from mmdapps.times.text import YEAR

SAMPLE_SIZE = 25
MAX_DECREASING_FRACTION = 0.75  # of the steps between labels; times of day wrap at midnight


def get_label_column(source: Source) -> str | None:
    """Return the name of the column that `read_table` makes the index, if there is one."""
    names = source.table.cells.columns
    return next((n for n in names if n.casefold() in ROW_LABELS and len(names) > 1), None)


def find_time_column(
    source: Source, table: pd.DataFrame, numeric_dates: list[str], is_order_needed: bool
) -> tuple[str | None, bool]:
    """Return the column of `table` with the times of its rows, and whether they are dates.

    Times that are not dates, such as years, are looked for only if `is_order_needed`.
    """
    dated = [str(name) for name, column in table.items() if column.dtype.kind == "M"]
    dated.sort(key=lambda name: name.casefold() in ROW_LABELS)
    formatted = [date_column(source)] if source.date_format else []
    for name in [*dated, *numeric_dates, *formatted]:
        if name in table:
            return name, True
    if not is_order_needed:
        return None, False
    numeric = table.select_dtypes("number")
    named = [name for name in table if TIME_NAME.fullmatch(name)]
    if named := named + [name for name in numeric if has_date_name(name)]:
        return min(named, key=lambda name: name not in numeric), False
    # Under any other name, only evenly spaced years and spreadsheet day numbers are recognized.
    for index, (label, column) in enumerate(numeric.items()):
        if column.dtype.kind in "iu" and is_sorted(column) and source.table.cells.shape[1] > 1:
            numbers = pd.Index(column)
            if column.is_unique and column.diff().nunique() == 1 and has_calendar_codes(numbers, 4):
                return str(label), False
            if index == 0 and column.min() > MIN_DATE_NUMBER and is_recent_sequence(numbers):
                return str(label), True
    return None, False


def read_times(source: Source, column: pd.Series, is_date: bool) -> pd.Index:
    """Return `column` as a named index. If `is_date`, its numbers are decoded."""
    name = str(column.name)
    if is_date and column.dtype.kind != "M":
        with opened(source, {}):
            column = source.dates(name)
    return pd.Index(column, name=name or ("Date" if is_date else "time"))


def is_newest_first(times: pd.Index) -> bool:
    """Return True if the numbers in `times` decrease. Raise ValueError if they give no order.

    They are never sorted, since a column named T or time may hold a measurement.
    """
    if times.dropna().is_monotonic_increasing:
        return False
    if times.dropna().is_monotonic_decreasing and times.is_unique:
        return True
    raise ValueError(
        f"The rows are not oldest first, and {times.name!r} cannot order them, since its values "
        "repeat or are unsorted. Sort the file, or name distinct times with times=. If that "
        "column is not a time, leave it out with drop=."
    )


def check_label_order(table: pd.DataFrame, time_labels: Collection[str | None]) -> None:
    """Raise ValueError if a column that no time is read from shows that rows are out of order.

    Any text with years counts, such as 2021-W05. In `time_labels`, any decreasing numbers count.
    """
    positions = np.unique(np.linspace(0, len(table) - 1, SAMPLE_SIZE).astype(int))
    for name, column in table.items():
        if column.dtype.kind != "O" and name not in time_labels:
            continue
        title = f"column {name!r}" if name else "the unnamed first column"
        sample = pd.Index(column.iloc[positions].dropna().astype(str))
        try:
            if column.dtype.kind == "O" and sample.str.contains(YEAR).all():
                for pair in pairwise(sample):
                    check_oldest_first(pd.Index(pair))
            elif name in time_labels:
                _check_not_decreasing(column)
        except TimeParseError as error:
            raise ValueError(
                f"The order of the rows is unknown: {title} has {error.cell!r}, {error.problem}. "
                "Read it as dates with date_format=, or leave it out with drop=."
            ) from None
        except ValueError:
            remedy = "leave it out with drop=" if name else "remove it from the file"
            raise ValueError(
                f"The rows are not oldest first: {title} runs from {sample[0]!r} to "
                f"{sample[-1]!r}. Sort the file. If that column is not a time, {remedy}."
            ) from None


def _check_not_decreasing(column: pd.Series) -> None:
    labels = column.dropna().head(200).astype(str)
    keys = [list(map(float, re.findall(r"\d+", label))) for label in labels]
    decreases = [first > second for first, second in pairwise(keys) if first != second]
    if sum(decreases) > MAX_DECREASING_FRACTION * len(decreases):
        raise ValueError("The labels decrease.")
