"""The user's rows as evenly spaced steps in time, with empty steps where dates are left out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd

from mmdapps.core.arrays import Array
from mmdapps.core.covariance import Timeline
from mmdapps.core.problem import Rows
from mmdapps.results import saving
from mmdapps.tables import Labels
lazy from mmdapps.times.ordering import check_oldest_first, has_integer_steps, parse_row_times

LONGEST_HOLIDAY = 6  # weekdays in a row on which a market may close without leaving a gap
LONGEST_GAP = 200  # steps; after so many, a stationary series has forgotten its past
DAY = 86_400


@dataclass(frozen=True)
class Steps:
    places: Array  # the step of each input row

    @classmethod
    def of(cls, labels: Labels, count: int) -> Steps:
        if (index := labels.index) is None:
            return cls(np.arange(count))
        if (times := parse_row_times(index)) is None:
            check_oldest_first(index)
            if not has_integer_steps(index):
                return cls(np.arange(count))
            order, spans = np.arange(count), np.diff(index.to_numpy(np.int64))
        elif times.hasnans or not times.is_unique:
            row = labels.row(int(np.argmax(times.isna() | times.duplicated())))
            raise ValueError(
                f"Times must be known and distinct, and {row} is missing or comes twice. "
                "Keep one row for each time, or pass an array to take the rows in their order."
            )
        else:
            order = times.argsort()
            spans = _spans(times[order])
        usual = np.partition(spans, len(spans) // 4)[len(spans) // 4]
        absent = np.clip(np.rint(spans / usual) - 1, 0, LONGEST_GAP)
        while absent.sum() > 3 * count + LONGEST_GAP and absent.max() > 1:
            absent = np.minimum(absent, absent.max() // 2)
        places = np.zeros(count, dtype=int)
        places[order[1:]] = np.cumsum(absent + 1)
        return cls(places)

    def spread(self, rows: Rows) -> Rows:
        """The input rows as a series."""
        count = int(self.places.max()) + 1
        values, weights = np.full((count, rows.values.shape[1]), np.nan), np.ones(count)
        values[self.places], weights[self.places] = rows.values, rows.weights
        return Rows(values, weights, Timeline(np.arange(count)))

    def times(self, labels: Labels) -> pd.Index:
        """Of every step, for a plot. An empty step has the time of the row before it."""
        steps, index = np.arange(self.places.max() + 1), labels.axis()
        if index is None:
            return pd.Index(steps, name="step")
        order = np.argsort(self.places)
        return index[order[np.searchsorted(self.places[order], steps, "right") - 1]]

    def clock(self, labels: Labels) -> saving.Document | None:
        """The last time and the frequency, if they tell the times to come."""
        if (times := labels.times()) is None or isinstance(times, pd.TimedeltaIndex):
            return None
        times = times[np.argsort(self.places)]
        regular = isinstance(times, pd.PeriodIndex)
        freq = (times if regular else pd.DatetimeIndex(times, freq="infer")).freqstr
        return {"last": saving.dump_index(times[-1:]), "freq": freq} if freq else None

    def gathered(self, series: Rows) -> Rows:
        """A series as the input rows."""
        places = self.places
        return Rows(series.values[places], series.weights[places], Timeline(np.argsort(places)))


def future(clock: saving.Document | None, steps: int) -> pd.Index:
    if clock is None:
        return pd.RangeIndex(1, steps + 1, name="step")
    last = saving.restore_index(clock["last"])
    times = pd.period_range if isinstance(last, pd.PeriodIndex) else pd.date_range
    return times(last[0], periods=steps + 1, freq=clock["freq"], name=last.name)[1:]


def _spans(times: Any) -> Array:
    """The time from each row to the next, in any unit. Weekends and holidays take none."""
    if isinstance(times, pd.PeriodIndex):
        if times.freqstr != "D":
            return np.diff(times.astype("int64"))
        times = times.to_timestamp()
    spans = (times[1:] - times[:-1]).total_seconds().to_numpy()
    if isinstance(times, pd.TimedeltaIndex) or not 0.9 * DAY < np.median(spans) < 1.1 * DAY:
        return spans
    days = times.tz_localize(None).values.astype("datetime64[D]").astype(int)
    used = np.bincount(days % 7, minlength=7) > len(days) / 50
    if used.all():
        return spans
    working = np.diff(days // 7 * used.sum() + np.cumsum(used)[days % 7])
    return np.where(working > LONGEST_HOLIDAY + 1, working, 1)
