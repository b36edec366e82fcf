"""What the labels of rows say about their order in time, for models that depend on that order."""

import re
from typing import Any

import numpy as np
import pandas as pd

from mmdapps.times.errors import TimeParseError
from mmdapps.times.numeric import MIN_DATE_NUMBER
from mmdapps.times.parsing import decode_dtype, has_calendar_codes, has_date_name, parse_times
from mmdapps.times.text import YEAR

TIME_NAME = re.compile(r"(?i)(t|time|year)\s*([(\[].*)?")
MIN_GAP_Z = 4.0  # consecutive rows pass for gaps with a probability of 6e-5
MAX_CONSECUTIVE_CODES = 12  # up to 12 consecutive row numbers are valid codes: 200001 to 200012


def parse_row_times(labels: Any) -> Any:
    """Return the Index `labels` as times, or None. Raise TimeParseError for invalid dates.

    Numbers are times if they are calendar codes, or if their name and size say so.
    """
    index = decode_dtype(labels)
    if index.dtype.kind not in "iuf":
        return parse_times(index)
    if has_date_name(index.name) and index.min() > MIN_DATE_NUMBER:
        try:
            return parse_times(index, required=True)
        except TimeParseError:  # such as a day count from another origin
            return None
    return parse_times(index, required=True) if is_coded_series(index) else None


def is_coded_series(index: Any) -> bool:
    """Return True if the numbers in `index` are codes such as 20240131, and not by chance."""
    return len(index) > MAX_CONSECUTIVE_CODES and has_calendar_codes(index)


def check_oldest_first(labels: Any) -> None:
    """Raise ValueError if a level of `labels` shows that the rows are not in order of time."""
    for level in map(labels.get_level_values, range(labels.nlevels if len(labels) else 0)):
        if (times := parse_row_times(level)) is not None:
            is_unordered = not times.is_monotonic_increasing
        elif level.dtype.kind in "iuf":
            is_named = has_date_name(level.name) or TIME_NAME.fullmatch(str(level.name))
            known = level.dropna()
            is_unordered = bool(is_named) and len(known) > 0 and known[0] > known[-1]
        else:
            first, last = _extract_period(level[0]), _extract_period(level[-1])
            is_unordered = bool(last) and first > last
        if is_unordered:
            raise ValueError(
                f"The rows are not in order of time: they run from {str(level[0])!r} to "
                f"{str(level[-1])!r}. Sort them, or index them by their dates alone, made with "
                "pandas.to_datetime."
            )


def _extract_period(label: Any) -> list[int]:
    """Return the year in a label such as "2021-W05", followed by its other numbers."""
    year = re.search(YEAR, text := str(label))
    others = re.findall(r"\d{1,9}", text.replace(year[0], " ", 1)) if year else []
    return [int(year[0]), *map(int, others)] if year else []


def has_integer_steps(index: Any) -> bool:
    """Return True if `index` is increasing integers, whose differences count time steps."""
    return bool(index.dtype.kind in "iu" and index.is_monotonic_increasing and index.is_unique)


def check_index_holes(index: Any, values: Any) -> None:
    """Raise ValueError if the holes in an unnamed integer `index` may not be gaps in time.

    `dropna` leaves holes that are gaps, and a filter on another column leaves holes that are not.
    They count as gaps if there are at most sqrt(n), since the two readings then differ by less than
    a standard error; or if `values` change by another amount across holes than between neighbors.
    """
    if index.name is not None or not has_integer_steps(index):
        return
    spans = np.diff(index.to_numpy(np.int64))
    hole_mask = spans > np.quantile(spans, 0.25, method="lower")
    if hole_mask.sum() <= np.sqrt(len(index)) or is_coded_series(index):
        return
    changes = pd.DataFrame(values).rank().diff().abs().mean(axis=1).iloc[1:]
    across, between = changes[hole_mask], changes[~hole_mask]
    if not abs(across.mean() - between.mean()) > MIN_GAP_Z * np.hypot(across.sem(), between.sem()):
        raise ValueError(
            f"The index is unnamed integers with {hole_mask.sum():,} holes in {len(index):,} rows. "
            "If they are row numbers left by a filter, call reset_index(drop=True). If they are "
            'times, name the index with rename_axis("time"), and the holes become gaps.'
        )
