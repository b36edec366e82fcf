"""Times as the equations see them. Numbers stay as they are; dates count from an origin."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy import pandas as pd

from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice
from mmdapps.times.errors import TimeParseError
lazy from mmdapps.times.ordering import is_coded_series
lazy from mmdapps.times.parsing import decode_dtype, parse_times

DAYS: dict[str, dict[str, float]] = {
    "calendar": {"year": 365.25, "month": 365.25 / 12, "week": 7, "day": 1},
    "business": {"year": 252, "month": 21, "week": 5, "day": 1},
}
PARTS_OF_A_DAY = {"hour": 1 / 24, "minute": 1 / 1440, "second": 1 / 86400}
DAY = np.timedelta64(1, "D")
RECENT_DATES = 24


def time_index(times: Any, what: str = "times") -> Any:
    """A pandas Index of numbers, dates, periods or durations. Missing entries stay missing."""
    if hasattr(times, "to_numpy") and not isinstance(
        times, pd.Series | pd.Index | pd.Timestamp | pd.Timedelta
    ):
        times = times.to_numpy()
    if np.ndim(times) > 1:
        raise ValueError(f"{what} must be one-dimensional, not of shape {np.shape(times)}.")
    index: Any = pd.Index(times if np.ndim(times) else [np.asarray(times)[()]])
    index = decode_dtype(index)
    if index.dtype.kind in "iuf":
        if np.isinf(index.to_numpy(float, na_value=np.nan)).any():
            raise ValueError(f"{what} has an infinite value.")
        return parse_times(index, required=True) if is_coded_series(index) else index
    try:
        return parse_times(index, required=True)
    except TimeParseError as error:
        raise TypeError(f"{what} must be numbers or dates. {error}") from None


def _as_dates(times: Any) -> Any:
    """A period stands for its first moment."""
    return times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times


def time_text(time: Any) -> str:
    return f"{time:.12g}" if isinstance(time, float) else str(time).removesuffix(" 00:00:00")


def _unit_named(column: Any) -> str:
    """The unit in a name such as "Year" or "time (days)"."""
    words = {word.removesuffix("s") for word in re.findall("[a-z]+", str(column).lower())}
    units = words & {*DAYS["calendar"], *PARTS_OF_A_DAY}
    return units.pop() if len(units) == 1 else "unit of time"


def _one_time(t0: Any) -> Any:
    index = time_index(t0, "t0")
    if len(index) != 1 or index.hasnans:
        raise ValueError(f"t0 must be one number or date, not {t0!r}.")
    return index


def _read_holidays(holidays: Any) -> tuple[str, ...]:
    if holidays is None:
        return ()
    several = np.iterable(holidays) and not isinstance(holidays, str)
    days = _as_dates(time_index(list(holidays) if several else holidays, "holidays")).dropna()
    if len(days) and days.dtype.kind != "M":
        raise TypeError(f"holidays must be dates such as 2024-01-31, not {days[0]}.")
    return tuple(sorted({str(day.date()) for day in days}))


@dataclass(frozen=True)
class Clock:
    kind: str = "calendar"
    unit: str = "year"
    holidays: tuple[str, ...] = ()
    origin: Any = None  # a Timestamp or a Timedelta; None if the times are numbers
    period: str | None = None  # such as "M" or "Q-DEC", if the dates came as periods

    @classmethod
    def read(cls, times: Any, kind: str, unit: str | None, holidays: Any, t0: Any) -> Clock:
        """The clock for the Index `times`. Dates count from t0, or else from the first."""
        check_choice("clock", kind, DAYS)
        period, times = (
            times.freqstr if isinstance(times, pd.PeriodIndex) else None,
            _as_dates(times),
        )
        if kind == "business" and times.dtype.kind != "M":
            raise ValueError(f'clock="business" needs dates as times, not {times.dtype}.')
        if holidays is not None and kind != "business":
            raise ValueError('holidays are skipped only with clock="business".')
        if not isinstance(unit, str | None):
            raise TypeError(f'time_unit must be a word such as "day", not {unit!r}.')
        if times.dtype.kind not in "mM":
            return cls(unit=unit or _unit_named(times.name))
        check_choice("time_unit", unit := unit or "year", DAYS[kind] | PARTS_OF_A_DAY)
        if times.isna().all():
            raise ValueError("times holds no date: every entry is missing.")
        origin = times.min() if times.dtype.kind == "M" else pd.Timedelta(0)
        clock = cls(kind, unit, _read_holidays(holidays), origin, period)
        return clock if t0 is None else replace(clock, origin=clock._alike(_one_time(t0))[0])

    @property
    def _days(self) -> float:
        return (DAYS[self.kind] | PARTS_OF_A_DAY)[self.unit]

    def _alike(self, times: Any) -> Any:
        """`times`, checked to be of this clock's kind, and in its time zone."""
        times = _as_dates(times)
        own = {pd.Timestamp: "M", pd.Timedelta: "m"}.get(type(self.origin), "iuf")
        if times.dtype.kind not in own:
            wanted = {"M": "dates", "m": "durations"}.get(own, "numbers")
            raise TypeError(f"The times are {wanted}, and {time_text(times[0])} is not one.")
        if own != "M":
            return times
        zone = self.origin.tz
        return times.tz_convert(zone) if times.tz and zone else times.tz_localize(zone)

    def numbers(self, times: Any) -> Array:
        """The Index `times` in this clock's unit, with NaN where one is missing."""
        times = self._alike(times)
        if self.origin is None:
            return times.to_numpy(dtype=float, na_value=np.nan)
        if self.kind == "calendar":
            return ((times - self.origin) / DAY).to_numpy() / self._days
        known, origin = times.fillna(self.origin).tz_localize(None), self.origin.tz_localize(None)
        days = known.to_numpy().astype("datetime64[D]")
        if (closed := ~np.is_busday(days, holidays=self.holidays) & ~times.isna()).any():
            raise ValueError(
                f"{closed.sum()} time(s) are not on business days, the first {days[closed][0]}. "
                'Drop them, or use clock="calendar".'
            )
        whole = np.busday_count(origin.date(), days, holidays=self.holidays)
        part = ((known - known.normalize() - (origin - origin.normalize())) / DAY).to_numpy()
        return np.where(times.isna(), np.nan, whole + part) / self._days

    def start(self, t0: Any) -> float:
        given = t0 is not None and self.origin is None
        return float(self.numbers(_one_time(t0))[0]) if given else 0.0

    def labels(self, numbers: Array) -> Any:
        """The inverse of `numbers`."""
        if self.origin is None:
            return pd.Index(numbers, name="time")
        days = numbers * self._days
        if self.kind == "business":
            start = self.origin.tz_localize(None)
            whole = np.floor(days + (start - start.normalize()) / DAY + 1e-7)
            first = np.datetime64(start.date())
            moved = np.busday_offset(first, whole.astype(int), "forward", holidays=self.holidays)
            days = days - whole + (moved - first).astype(int)
        # Rounding to the digits that a float keeps brings a whole second back whole.
        micros = days * 864e8
        lost = max(int(np.log10(np.abs(micros).max(initial=1))) - 12, 0)
        passed = pd.TimedeltaIndex(np.round(micros, -lost).astype(np.int64).astype("m8[us]"))
        if self.kind == "business":
            return self._local(start + passed)
        return (self.origin + passed).rename("time")

    def shown(self, numbers: Array) -> Any:
        """`labels` as periods, if the data came so and each time begins one."""
        dates = self.labels(numbers)
        if self.period and ((periods := dates.to_period(self.period)).start_time == dates).all():
            return periods
        return dates

    def frequency(self, numbers: Array) -> str | None:
        """The calendar's rule that these increasing times follow, if any: months differ in days."""
        if self.kind == "business" or not isinstance(self.origin, pd.Timestamp):
            return None
        if self.period:
            unit = self.period.lstrip("0123456789")
            numbers = numbers if len(numbers) > 1 else np.append(0.0, numbers)  # end states
            gaps = np.sort(np.diff(self.labels(numbers).to_period(unit).astype("int64")))
            return f"{gaps[(len(gaps) - 1) // 2]}{unit}"
        if len(numbers) < 3:
            return None
        dates = self.labels(numbers[-RECENT_DATES:]).tz_localize(None)
        days = (dates[1] - dates[0]).days
        months = round(days / DAYS["calendar"]["month"])
        rules = [f"{months}{rule}" for rule in ("MS", "ME", "BMS", "BME") if months]
        for rule in [*rules, f"{days}D", "B"] if days else []:
            if (pd.date_range(dates[0], periods=len(dates), freq=rule, unit="us") == dates).all():
                return rule
        daily = len(dates) == RECENT_DATES and (dates[1:] - dates[:-1]).median() == DAY
        return "B" if daily and (dates.day_of_week < 5).all() else None  # weekdays, less holidays

    def following(self, number: float, count: int, frequency: str) -> Array:
        """The next `count` times by a rule of the calendar."""
        start = self.labels(np.array([number])).tz_localize(None)[0]
        if self.period:
            return self.numbers(pd.period_range(start, periods=count + 1, freq=frequency)[1:])
        dates = pd.date_range(start, periods=count + 1, freq=frequency, unit="us")
        return self.numbers(self._local(dates[dates > start][:count]))

    def _local(self, dates: Any) -> Any:
        zone = self.origin.tz
        return dates.tz_localize(zone, ambiguous=True, nonexistent="shift_forward").rename("time")

    def describe(self) -> str:
        if self.kind == "business":
            return f"{self.unit} of {self._days:.4g} business day(s)"
        if self.origin is not None:
            return f"calendar {self.unit}"
        return "that of the times given" if self.unit == "unit of time" else self.unit
