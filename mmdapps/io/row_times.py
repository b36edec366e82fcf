"""Which column of a file dates its rows, for `read_prices` and the commands alike."""

import re
from typing import Any

import numpy as np
import pandas as pd

from mmdapps.core.text import normalize_name
from mmdapps.io.table import Source
from mmdapps.io.values import refusal
from mmdapps.times.errors import TimeParseError
from mmdapps.times.numeric import MIN_YEAR, UNIX_SECONDS_RANGE, decode_numbers
from mmdapps.times.ordering import MAX_CONSECUTIVE_CODES, TIME_NAME, is_coded_series
from mmdapps.times.parsing import DATE_NAMES, has_calendar_codes, has_date_name, parse_times

SAMPLE_SIZE = 50
MIN_DATE_CODE = 100 * MIN_YEAR  # as YYYYMM; four digits are too common to mean years
MIN_RECENT_DATE = np.datetime64("1990-01-01")


def date_column(source: Source) -> str | None:
    cells = source.table.cells
    named = [name for name in cells if normalize_name(name) in DATE_NAMES]
    if (name := next((n for n in [*named, *cells] if source.kind(n) == "date"), None)) is not None:
        return name
    if found := [*filter(has_date_name, named), *find_numeric_dates(source), *named]:
        return found[0]
    # Only whole numbers in order can be dates under some other name; prices are not.
    name = next((name for name in cells if normalize_name(name) == "year"), cells.columns[0])
    own = pd.to_numeric(cells[name], errors="coerce").dropna()
    whole = own.min() > MIN_YEAR and (own == own.round()).all()
    return name if source.date_format or (is_sorted(own) and whole) else None


def is_sorted(values: Any) -> bool:
    return bool(values.is_monotonic_increasing or values.is_monotonic_decreasing)


def find_numeric_dates(source: Source) -> list[str]:
    """Return the columns whose numbers are dates whatever their name: 20240131, or Unix time."""
    cells, samples = source.table.cells, {}
    rows = cells.iloc[:: len(cells) // SAMPLE_SIZE + 1].to_numpy()
    for name, dtype, sample in zip(cells, cells.dtypes, rows.T, strict=True):
        # The first cell that has a value rules out most columns cheaply.
        first_cell = next((str(cell) for cell in sample if pd.notna(cell) is True), "")
        if (
            dtype.kind in "iufO"
            and re.match(r"\d{6}|.*e\+", first_cell)
            and name not in source.text
        ):
            numbers = pd.to_numeric(sample, errors="coerce").astype(float)
            numbers = numbers[np.isfinite(numbers)]
            if len(numbers) > max(2, pd.notna(sample).sum() / 2) and numbers.min() >= MIN_DATE_CODE:
                samples[str(name)] = pd.Index(numbers)
    if not samples:
        return []
    if found := [n for n, s in samples.items() if _is_calendar_code(s) or _is_on_minute_grid(s)]:
        return found
    # Irregular Unix times differ from a growing total only if nothing else dates the rows.
    names = [name for name in cells if name not in samples]
    if not any(source.kind(name) == "number" for name in names) or any(
        TIME_NAME.fullmatch(name) or has_date_name(name) or source.kind(name) == "date"
        for name in names
    ):
        return []
    return [name for name, sample in samples.items() if is_recent_sequence(sample)][:1]


def _is_calendar_code(sample: pd.Index) -> bool:
    if not sample.min() < sample.max() < 1.5 * sample.min():
        return False
    return is_coded_series(sample) or has_calendar_codes(sample, min_digit_count=8)


def _is_on_minute_grid(sample: pd.Index) -> bool:
    """Return True for Unix times that are whole minutes apart, in any order."""
    steps = np.diff(np.unique(sample))
    if len(steps) < 4 or (steps % 60).any() or sample.min() < UNIX_SECONDS_RANGE[0]:
        return False
    dates = decode_numbers(np.unique(sample))
    if np.isnat(dates).any() or (np.diff(dates) % np.timedelta64(1, "m")).any():
        return False
    # A third of round amounts are multiples of 60, so a few of them prove nothing.
    return len(steps) > MAX_CONSECUTIVE_CODES or is_sorted(sample)


def is_recent_sequence(numbers: pd.Index) -> bool:
    """Return True if `numbers` are sorted, and decode to dates from 1990 to next year."""
    if numbers.nunique() <= MAX_CONSECUTIVE_CODES or not is_sorted(numbers):
        return False
    dates = decode_numbers(numbers.to_numpy(float))
    max_date = np.datetime64("today") + np.timedelta64(366, "D")
    return bool(((dates >= MIN_RECENT_DATE) & (dates <= max_date)).all())


def read_row_dates(source: Source) -> tuple[pd.Series, list[str]]:
    """Return the date of each row of a download, and the columns that gave it."""
    cells, notes = source.table.cells, source.table.notes
    if (name := date_column(source)) is None:
        raise ValueError("it has no column of dates. Name it Date, or use read_table.")
    dates = source.dates(name)
    clock = next((other for other in cells if normalize_name(other) == "time"), name)
    if clock != name and dates.duplicated().any():
        dates += _read_time_of_day(source, clock)
    days = dates.dt.normalize()
    if dates.nunique() < 1.5 * days.nunique():
        # Midnight east of Greenwich, written in UTC, makes a week run from Sunday to Thursday.
        late = (dates.dt.hour >= 13) & (dates.dt.minute % 30 == 0)
        weekdays = set(days[late].dt.day_of_week)
        if weekdays == {6, 0, 1, 2, 3} and re.search(r"(Z|\+00:00)$", str(cells[name].iloc[0])):
            days += pd.to_timedelta(late.astype(int), unit="D")
            notes.append("its times are local midnights in UTC, so they were moved to the next day")
        dates = days
    return dates, [name, clock]


def _read_time_of_day(source: Source, name: str) -> pd.Series:
    """Return a column of cells such as 9:30 PM, 0930 or 93000 as durations since midnight."""
    column = source.table.cells[name]
    if source.kind(name) == "date":
        times = source.dates(name)
    else:
        cells = column.astype(str).str.strip()
        if cells.str.isdecimal().all():  # HHMM or HHMMSS, perhaps without the leading zero
            cells = cells.str.zfill(4 if cells.str.len().max() <= 4 else 6).str.ljust(6, "0")
            cells = cells.str[:2] + ":" + cells.str[2:4] + ":" + cells.str[4:]
        try:
            times = pd.Series(parse_times("2000-01-01 " + cells, required=True), column.index)
        except TimeParseError as error:
            row_mask = np.arange(len(column)) == error.row
            raise refusal(column, row_mask, "which is not a time such as 09:30:00.") from None
    return times - times.dt.normalize()
