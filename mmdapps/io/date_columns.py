"""Evidence that a column of a file holds dates, beyond the shape of its cells."""

import re

import numpy as np
import pandas as pd

from mmdapps.io import values
from mmdapps.times.numeric import MIN_DATE_NUMBER, decode_numbers
from mmdapps.times.text import YEAR, has_date_shape

SAMPLE_SIZE = 50
MIN_FORMAT_WIDTH = 6  # fewer digits match a format by chance
MIN_MATCH_FRACTION = 0.9
# Digits in these formats are dates, but only `date_format` can state the order of their fields.
UNSUPPORTED_FORMATS = ("%d%m%Y", "%m%d%Y", "%Y%d%m", "%y%m%d", "%d%m%y", "%m%d%y", "%Y%j")


def _sample_cells(column: pd.Series) -> list[str]:
    """Return evenly spaced non-missing cells as text, with integers written without a fraction."""
    present = column.dropna()
    cells = [str(cell).strip() for cell in present.iloc[:: len(present) // SAMPLE_SIZE + 1]]
    if column.dtype.kind == "f":
        return [cell.removesuffix(".0") for cell in cells]
    return [cell for cell in cells if values.kind(cell) != "missing"]


def matches_format(column: pd.Series, date_format: str) -> bool:
    """Return True if nearly all cells follow `date_format`, and not by chance."""
    if "%" not in date_format or not (cells := _sample_cells(column)):
        return False
    if all(map(str.isdecimal, cells)):
        width = len(f"{pd.Timestamp(0):{date_format}}")
        if width < MIN_FORMAT_WIDTH and not any(map(values.PADDED_INTEGER.fullmatch, cells)):
            return False
        # A spreadsheet drops the leading zero.
        cells = [cell.zfill(width) if width - len(cell) in (0, 1) else "" for cell in cells]
    elif all(values.kind(cell) == "number" for cell in cells):
        return False
    dates = pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)
    return bool(dates.notna().mean() >= MIN_MATCH_FRACTION)


def has_date_text(column: pd.Series) -> bool:
    """Return True if at least half the cells have a four-digit year or the shape of a date."""
    is_date = [bool(re.search(YEAR, c)) or has_date_shape(c) for c in _sample_cells(column)]
    return any(is_date) and 2 * sum(is_date) >= len(is_date)


def has_date_numbers(numbers: pd.Series) -> bool:
    """Return True if most of `numbers` encode dates, even in a format that is not supported."""
    array = numbers.dropna().to_numpy(float)
    array = array[np.isfinite(array)]
    if not len(array) or (median := np.median(array)) <= MIN_DATE_NUMBER:
        return False
    # Elapsed time spreads from zero, whereas dates are far from their origin.
    is_clustered = np.quantile(array, 0.25, method="higher") > 0.7 * median
    invalid_fraction = np.isnat(decode_numbers(array)).mean()
    if invalid_fraction == 0 and array.min() > MIN_DATE_NUMBER:
        return True
    if is_clustered and invalid_fraction <= 0.5:
        return True
    return any(matches_format(numbers, date_format) for date_format in UNSUPPORTED_FORMATS)
