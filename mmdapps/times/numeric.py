"""Dates stored as numbers: calendar codes, spreadsheet serial numbers and Unix time."""

from typing import Any

import numpy as np
import pandas as pd

MIN_YEAR, MAX_YEAR = 1500, 2199
CODE_LENGTHS = (4, 6, 8, 10, 12, 14)  # digits of YYYY, YYYYMM, ..., YYYYMMDDhhmmss
SERIAL_RANGE = (1e4, 8e4)  # spreadsheet day numbers of the years 1927 to 2119
MIN_DATE_NUMBER = SERIAL_RANGE[0]  # smaller numbers are years or elapsed times
MAX_MISSING_CODE = 9999
SERIAL_UNIX_EPOCH = 25_569
UNIX_SECONDS_RANGE = (1e8, 7.2e9)  # the years 1973 to 2198; other units are 1000 times apart


def build_dates(year: Any, month: Any, day: Any) -> Any:
    """Return a datetime64[us] array, with NaT for each date that does not exist."""
    dates = pd.to_datetime({"year": year, "month": month, "day": day}, errors="coerce")
    return dates.to_numpy("M8[us]")


def decode_calendar_codes(numbers: Any) -> Any:
    """Decode an array such as 2024, 202401 or 20240131. Invalid entries become NaT."""
    digit_count = len(f"{np.median(numbers):.0f}")
    if digit_count not in CODE_LENGTHS:
        return np.full(len(numbers), np.datetime64("NaT", "us"))
    factor = 10 ** (digit_count - 4)
    is_valid = (numbers % 1 == 0) & (numbers >= MIN_YEAR * factor)
    is_valid &= numbers < (MAX_YEAR + 1) * factor
    codes = np.where(is_valid, numbers, 0).astype(np.int64) * 10 ** (14 - digit_count)
    month, day, hour, minute, second = (codes // 10**power % 100 for power in (8, 6, 4, 2, 0))
    is_valid &= (hour < 24) & (minute < 60) & (second < 60)
    dates = build_dates(
        np.where(is_valid, codes // 10**10, 0), month + (digit_count < 6), day + (digit_count < 8)
    )
    return dates + (3600 * hour + 60 * minute + second).astype("m8[s]")


def decode_numbers(numbers: Any) -> Any:
    """Decode an array by the encoding that its median implies. Invalid entries become NaT."""
    dates, median = decode_calendar_codes(numbers), np.median(numbers)
    # Ten digits may be either encoding, and few Unix times are also valid calendar codes.
    if np.isnat(dates).mean() < 0.5:
        return dates
    if SERIAL_RANGE[0] < median < SERIAL_RANGE[1]:
        return _decode_seconds(np.round((numbers - SERIAL_UNIX_EPOCH) * 86_400.0), numbers >= 1)
    # Beside recent Unix times, 0 and -999 are codes for a missing value, not the year 1970.
    valid_mask = (np.abs(numbers) > MAX_MISSING_CODE) | (numbers.min() < -MAX_MISSING_CODE)
    for ticks_per_second in (1, 1e3, 1e6, 1e9):
        if UNIX_SECONDS_RANGE[0] < median / ticks_per_second < UNIX_SECONDS_RANGE[1]:
            return _decode_seconds(numbers / ticks_per_second, valid_mask)
    return dates


def _decode_seconds(seconds: Any, valid_mask: Any) -> Any:
    is_valid = valid_mask & (np.abs(seconds) < UNIX_SECONDS_RANGE[1])
    microseconds = np.round(np.where(is_valid, seconds, 0) * 1e6).astype(np.int64)
    return np.where(is_valid, microseconds.astype("M8[us]"), np.datetime64("NaT", "us"))
