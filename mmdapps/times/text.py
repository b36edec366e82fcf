"""Dates written as text. A column with two valid readings raises an error."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from mmdapps.core.text import MISSING_MARKER, join_cells, normalize_name
from mmdapps.times.errors import TimeParseError
from mmdapps.times.numeric import build_dates

MONTH_NAMES = """january januar janvier janeiro enero gennaio,
    february februar fevrier febrero febbraio, march mars marzo marco mrz, april avril abril,
    may mai maio mayo maggio mei, june juni juin junio junho giugno,
    july juli juillet julio julho luglio, august aout agosto, september septembre settembre,
    october oktober octubre ottobre outubro, november novembre,
    december dezember decembre diciembre dicembre"""
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_ZONE = r"z|utc|gmt|[-+]\d\d(?::?\d\d)?"
_NAME, _NTH, _MM = r"[^\W\d]{3,9}\.?", r"\d\d?(?:st|nd|rd|th)?", "(?:0?[1-9]|1[012])"
_DAY = (
    r"\d{4}[-/.] ?\d\d?[-/.] ?\d\d?\.?|\d\d?[-/.] ?\d\d?[-/.] ?\d\d(?:\d\d)?"
    r"|\d{4}[年년] ?\d\d?[月월](?: ?\d\d?[日일])?"
    rf"|(?:{_NTH}\.?[-/ ]?{_NAME},?[-/ ]?|{_NAME} {_NTH},? |{_NAME}-|{_NAME} ?(?=\d{{4}}))"
    rf"\d\d(?:\d\d)?|[12]\d{{3}}(?:[-/m]{_MM}|[- ]?q[1-4]|-{_NAME}-\d\d?)|{_MM}/[12]\d{{3}}"
)
_DATE = (
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?({_DAY})(?:(?:t|,? +)({_CLOCK}) ?({_ZONE})?)?"
)
YEAR, _WORD = r"(?<!\d)(?:1[89]|20)\d\d(?!\d)", r"[^\W\d_]+"
# A day, a month and a year in any language, with an optional weekday and any suffix.
_DATE_SHAPE = (
    rf"(?:{_WORD}[.,]* )?(?:{YEAR}\D{{1,3}}\d\d?\D{{1,3}}\d\d?|\d\d?\D{{1,3}}\d\d?\D{{1,3}}{YEAR}"
    rf"|\d\d?\W{{0,2}}(?:{_WORD}\W{{0,2}}){{1,3}}{YEAR}|{_WORD}\.? {_NTH},? {YEAR}"
    rf"|{YEAR}\W{{1,2}}{_WORD}\W{{1,2}}\d\d?|\d\d?([-/. ]){_WORD}\.?\1\d\d"
    r"|\d\d([-/.])\d\d\2\d\d|\d{8}t\d+|\w*年\d\d?月\d\d?)(?!\d)"
)
NOT_A_DATE = "which is not a date in a supported format"


def is_date_cell(cell: str) -> bool:
    """Return True if `cell` is a date in a spelling that needs no `date_format`."""
    match = re.fullmatch(_DATE, cell, re.IGNORECASE)
    return match is not None and _find_month(match[1]) != 0


def has_date_shape(cell: str) -> bool:
    """Return True if `cell` is a date, even one in an unsupported language or format."""
    return is_date_cell(cell) or re.match(_DATE_SHAPE, cell[:80], re.IGNORECASE) is not None


def is_missing_cell(cell: str) -> bool:
    return re.fullmatch(MISSING_MARKER, cell.strip(), re.IGNORECASE) is not None


def parse_with_format(cells: pd.Series, date_format: str) -> pd.Series:
    """Parse `cells` by a `strptime` format. Invalid cells become NaT."""
    if cells.dtype.kind in "iuf":  # digits alone have lost their leading zero
        cells = cells.astype(int).astype(str).str.zfill(len(f"{pd.Timestamp(0):{date_format}}"))
    cells = cells.astype(str).str.strip()
    dates = pd.to_datetime(cells, format=date_format, errors="coerce")
    if "%y" in date_format:
        _check_century(cells, dates.dt.tz_localize(None).to_numpy())
    return dates


def parse_text(cells: pd.Series, dayfirst: bool | None, notes: list[str]) -> pd.Series:
    """Parse `cells`, leaving out markers of missing values. Invalid times become NaT.

    One UTC offset is kept. With several, daily data keep their local time, so that a change to
    summer time cannot move a date; intraday data become UTC.
    """
    if re.match(r"\d{4}-\d\d-\d\d|\d{8}T", str(cells.iloc[0])):
        with suppress(ValueError):  # several offsets, or another spelling further down
            dates = pd.to_datetime(cells, format="ISO8601", cache=False)
            return dates.dropna()
    fields = np.array(re.findall(rf"(?im)^(?:{_DATE}|.*)$", join_cells(cells)), dtype=object)
    is_matched = fields[:, 0] != ""
    unmatched = cells[~is_matched]
    if any(invalid_mask := [not is_missing_cell(str(cell)) for cell in unmatched]):
        raise TimeParseError.from_mask(unmatched, invalid_mask, NOT_A_DATE)
    cells, (days, clocks, zones) = cells[is_matched], fields[is_matched].T
    if cells.empty:
        return cells.astype("M8[us]")
    midnights = _parse_days(pd.Series(days, cells.index), dayfirst, notes)
    dates = pd.Series(midnights + _parse_durations(clocks, "{}"), cells.index)
    if any(zones) and is_intraday(dates):
        return (dates + _parse_durations(zones, "00:00{}")).dt.tz_localize("UTC")
    return dates


def is_intraday(dates: pd.Series) -> bool:
    """Return True if most days have several distinct times."""
    return dates.nunique() > 1.5 * dates.dt.normalize().nunique()


def _find_month(day: str) -> int | None:
    """Return the month that `day` names: None if it has no word, and 0 for an unknown word."""
    if word := re.search(r"[^\W\d]{3,9}", day):
        prefix = f" {normalize_name(word[0])}"
        months = enumerate(MONTH_NAMES.split(","), 1)
        return next((month for month, names in months if prefix in f" {names}"), 0)
    return None


def _split_day(day: str) -> list[int]:
    """Return year, month, day and 0; or three numbers and 1 if their order is ambiguous."""
    fields = re.findall(r"\d+", day)
    if (month := _find_month(day)) is not None:
        fields.insert(1, str(month))
    elif "q" in day.lower():
        fields[1] = str(3 * int(fields[1]) - 2)
    if len(fields[0]) < 4 and month is None and len(fields) == 3:
        return [*map(int, fields), 1]
    is_year_last = len(fields[0]) < 4 and (month is None or len(fields) == 3)
    return [*map(int, [*(fields[::-1] if is_year_last else fields), "1"][:3]), 0]


def _is_monotonic(dates: Any) -> bool:
    return bool((dates[1:] >= dates[:-1]).all() or (dates[1:] <= dates[:-1]).all())


def _select_plausible(candidates: dict[str, Any]) -> dict[str, Any]:
    """Of the dates under each field order, keep those that are sorted and evenly spaced."""
    distinct = {order: pd.unique(dates) for order, dates in candidates.items()}
    monotonic = [order for order, days in distinct.items() if len(days) > 6 and _is_monotonic(days)]
    # With day and month swapped, a monthly series is twelve days of every January.
    steps = {order: np.abs(np.diff(distinct[order])) for order in monotonic}
    even = [order for order in monotonic if steps[order].max() < 20 * np.median(steps[order])]
    return {order: candidates[order] for order in even or monotonic or candidates}


def _parse_days(cells: pd.Series, dayfirst: bool | None, notes: list[str]) -> Any:
    codes, days = pd.factorize(cells)
    fields = np.array(list(map(_split_day, days)))
    ambiguous_days = days[fields[:, 3] == 1]
    orders = {None: ["dmy", "mdy", "ymd"], True: ["dmy"], False: ["mdy"]}[dayfirst]
    if len(ambiguous_days) and re.search(r"\d{4}", ambiguous_days[0]):
        orders = orders[: 1 if "." in ambiguous_days[0] else 2]  # no country writes 01.31.2024
    candidates, max_year, has_short_years = {}, pd.Timestamp.now().year + 1, False
    for order in orders:
        reordered = fields[:, [order.index(field) for field in "ymd"]]
        year, month, day = np.where(fields[:, 3:], reordered, fields[:, :3]).T
        has_short_years |= year.min() < 100
        year = np.where(year < 100, max_year - (max_year - year) % 100, year)
        candidates[order] = build_dates(year, month, day)
    valid = {order: dates for order, dates in candidates.items() if not np.isnat(dates).any()}
    if not valid:
        invalid_mask = min(map(np.isnat, candidates.values()), key=np.sum)[codes]
        raise TimeParseError.from_mask(
            cells, invalid_mask, "which is no date if read like the rest"
        )
    (order, dates), *alternatives = _select_plausible(valid).items()
    for _, alternative in alternatives:
        if (differs := alternative != dates).any():
            both = " or ".join(str(each[differs][0])[:10] for each in (dates, alternative))
            raise TimeParseError.from_mask(cells, differs[codes], f"which may be {both}", True)
    if len(ambiguous_days):
        # Excel converts 05/01/2024 in its own field order, and leaves 15/01/2024 as text.
        converted_days = fields[fields[:, 3] == 0, 2]
        if 0 < converted_days.max(initial=0) <= 12 and not _is_monotonic(dates):
            problem = "beside dates whose day and month a spreadsheet seems to have swapped"
            raise TimeParseError.from_mask(cells, cells.isin(ambiguous_days), problem)
        first_field = {"dmy": "day", "mdy": "month", "ymd": "year"}[order]
        notes.append(f"dates such as {ambiguous_days[0]} were read with the {first_field} first")
    if has_short_years:
        _check_century(cells, dates[codes])
        notes.append(f"two-digit years were put between {max_year - 99} and {max_year}")
    return dates[codes]


def _check_century(cells: pd.Series, dates: Any) -> None:
    jump_mask = np.abs(np.diff(dates, prepend=dates[:1])) > np.timedelta64(95 * 365, "D")
    if jump_mask.any():
        problem = "whose century is in doubt without four digits for the year"
        raise TimeParseError.from_mask(cells, jump_mask, problem)


def _parse_durations(cells: Any, template: str) -> Any:
    codes, distinct = pd.factorize(cells)
    stamps = ["2000-01-01 " + (template.format(cell.upper()) if cell else "") for cell in distinct]
    times = pd.to_datetime(stamps, format="mixed", utc=True, errors="coerce").tz_localize(None)
    return (times - pd.Timestamp("2000-01-01")).to_numpy()[codes]
