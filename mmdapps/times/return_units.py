"""How widely returns can vary as fractions, given the spacing of their times."""

import math
from typing import Any

lazy import pandas as pd

# Interquartile ranges. A normal one is 1.349 standard deviations, and an annual volatility above
# 100% is more likely that of percent than of an asset: bitcoin's is about 50%.
MAX_ANNUAL_SPREAD = 1.349
MAX_SPREAD = 0.3  # at any spacing
MAX_UNDATED_SPREAD = 0.15  # a volatile stock's monthly returns
MIN_PERIOD_YEARS = 1 / 252  # the spread of intraday returns does not shrink like their period


def compute_spread_limit(times: Any) -> float:
    """Return the interquartile range above which returns at `times`, or None, may be percent."""
    if times is None or (count := times.nunique()) < 2:
        return MAX_UNDATED_SPREAD
    times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    period_years = (times.max() - times.min()) / pd.Timedelta(days=365.25) / (count - 1)
    return min(MAX_ANNUAL_SPREAD * math.sqrt(max(period_years, MIN_PERIOD_YEARS)), MAX_SPREAD)
