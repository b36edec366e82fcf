"""Recognizes prices by their values, where the name of a column does not decide."""

from typing import Any

import numpy as np
import pandas as pd

EQUAL_TOLERANCE = 1e-6  # of a log ratio; covers float32
MIN_ADJUSTMENT = 1e-3  # the smallest dividend that stands out from rounding


def looks_like_prices(values: pd.DataFrame) -> bool:
    """Positive, and mostly near the value before: in rank or, as a short series is not, in size."""
    moving = [own.dropna() for _, own in values.sort_index().items() if own.nunique() > 3]
    calm = np.array([own.pct_change().abs().median() < 0.05 for own in moving])
    near = [own.rank().autocorr() for own in moving] > np.where(calm, 0.3, 0.8)
    return not (values <= 0).any(axis=None) and 2 * int(near.sum()) > len(moving)


def could_be_adjusted_close(close: Any, other: Any, has_close_name: bool) -> bool:
    """Return True if the array `other` could be `close` adjusted for splits or dividends.

    Both are oldest first. An adjustment is a factor that stays constant while the close moves,
    whereas the ratio of an open, a high, a VWAP or a previous close changes on every row. A market
    capitalization has a constant factor too, so the factor must also reach 1, or rise towards it
    in jumps, unless the name of `other` contains that of the close (`has_close_name`).
    """
    valid_mask = (close > 0) & (other > 0) & np.isfinite(close) & np.isfinite(other)
    close, other = close[valid_mask], other[valid_mask]
    if 2 * len(close) < len(valid_mask) or len(close) < 3 or (other[1:] == close[:-1]).all():
        return False
    log_ratios, moves = np.log(other / close), np.abs(np.diff(np.log(close)))
    steps, differs = np.diff(log_ratios), np.abs(log_ratios) > EQUAL_TOLERANCE
    step_mask = differs[1:] & differs[:-1] & (moves > 0)
    if not step_mask.any():  # an adjustment may apply to the first row alone
        return has_close_name and np.flatnonzero(differs).tolist() == [0]
    noise, offset = np.median(np.abs(steps[step_mask])), np.median(np.abs(log_ratios[differs]))
    if noise > 0.25 * np.median(moves[step_mask]) or noise > 0.2 * offset:
        return False
    if has_close_name:
        return True
    min_jump = max(10 * noise, MIN_ADJUSTMENT)
    reaches_one = np.abs(log_ratios).min() < 0.02 * offset and offset > MIN_ADJUSTMENT
    rises_in_jumps = steps.max() > min_jump > -steps.min() and np.log(0.5) < log_ratios[-1] < 0
    return bool(reaches_one or rises_in_jumps)
