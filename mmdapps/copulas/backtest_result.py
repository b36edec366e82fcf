"""The result of `copulas.backtest`, with its tests."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special
lazy import pandas as pd
lazy import xarray as xr

from mmdapps.core.arrays import Array
from mmdapps.results.summary import Summary, Table, number
from mmdapps.tables import DataFrame, Labels
lazy from mmdapps.results.plots import DATA, FLAGGED, MODEL, new_figure

FEW_BREACHES = 5  # expected; with fewer, the chi-squared law is a poor guide


class Verdict(NamedTuple):
    """A test of a backtest. Both figures are NaN where the days do not allow it."""

    statistic: float
    pvalue: float


def _likelihood_ratio(counts: Array, expected: Array) -> Verdict:
    statistic = max(2 * special.rel_entr(counts, expected).sum(), 0) if counts.any() else math.nan
    return Verdict(float(statistic), float(special.chdtrc(1, statistic)))


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """Forecasts of the risk beside the losses that came. A breach is a loss above the forecast.

    The tests use the days that have both. A small p-value speaks against the model.
    """

    level: float
    _frame: DataFrame
    _facts: dict[str, str]
    _notes: tuple[str, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        """Each day's loss, value_at_risk, expected_shortfall, breach, and its fit's convergence."""
        excess = self._compute_excess_loss()
        frame = self._frame.copy()
        frame.insert(3, "breach", pd.arrays.BooleanArray(excess > 0, np.isnan(excess)))
        return frame

    def _compute_excess_loss(self) -> Array:
        return (self._frame["loss"] - self._frame["value_at_risk"]).to_numpy()

    def _get_breach_indicators(self) -> Array:
        """Return 0 or 1 for each tested day. pandas' nullable arrays edit the warning filters."""
        excess = self._compute_excess_loss()
        return (excess[~np.isnan(excess)] > 0).astype(int)

    @property
    def breaches(self) -> pd.Series:
        """Whether each day is a breach; missing where it has no loss or no forecast."""
        return self.to_frame()["breach"]

    @property
    def nobs(self) -> int:
        """The days that are tested."""
        return int(self.breaches.count())

    @property
    def kupiec(self) -> Verdict:
        """Whether a share 1 − level of the days are breaches (Kupiec, 1995)."""
        counts = np.bincount(self._get_breach_indicators(), minlength=2)
        return _likelihood_ratio(counts, counts.sum() * np.array([self.level, 1 - self.level]))

    @property
    def independence(self) -> Verdict:
        """Whether a breach is as likely after a breach as after none (Christoffersen, 1998)."""
        hits = self._get_breach_indicators()
        counts = np.bincount(2 * hits[:-1] + hits[1:], minlength=4).reshape(2, 2)
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(int(counts.sum()), 1)
        return _likelihood_ratio(counts, expected)

    @property
    def christoffersen(self) -> Verdict:
        """Conditional coverage: `kupiec` and `independence` at once."""
        statistic = self.kupiec.statistic + self.independence.statistic
        return Verdict(statistic, float(special.chdtrc(2, statistic)))

    def _breached(self) -> pd.DataFrame:
        return self._frame[self._compute_excess_loss() > 0]

    @property
    def shortfall(self) -> Verdict:
        """A one-sided t test of whether breaches cost more than their expected shortfall.

        Each excess is relative to that day's forecast, after McNeil and Frey (2000).
        """
        days = self._breached()
        excess = (days["loss"] - days["expected_shortfall"]) / days["expected_shortfall"].abs()
        statistic = float(excess.mean() / excess.sem()) if excess.nunique() > 1 else math.nan
        return Verdict(statistic, float(special.stdtr(len(days) - 1, -statistic)))

    def _tests(self) -> dict[str, Verdict]:
        names = "kupiec", "independence", "christoffersen", "shortfall"
        return {name: getattr(self, name) for name in names}

    def _title(self) -> str:
        return f"Backtest of the {100 * self.level:g}% value at risk"

    def _count(self) -> str:
        return f"{len(self._breached()):,}, against {self.nobs * (1 - self.level):,.1f} expected"

    def summary(self) -> Summary:
        """The breaches and the tests. It prints as text; see `as_html` and `as_latex`."""
        frame, days, name = self._frame, self._breached(), Labels((), self._frame.index).row
        facts = self._facts | {"Days": f"{self.nobs:,}, from {name(0)} to {name(-1)}"}
        facts["Breaches"] = self._count()
        if len(days):
            loss, forecast = (number(days[c].mean()) for c in ("loss", "expected_shortfall"))
            facts["Their mean loss"] = f"{loss}, against an expected shortfall of {forecast}"
        labels = [
            "Kupiec: the number of breaches",
            "Christoffersen: their independence",
            "Christoffersen: both together",
            "Shortfall: their size",
        ]
        tests: list[tuple[str, ...]] = [
            (label, *map(number, test))
            for label, test in zip(labels, self._tests().values(), strict=True)
        ]
        notes = list(self._notes)
        if missing := frame["loss"].isna().sum():
            notes.append(f"{missing:,} day(s) lack a held asset's return, and are not tested.")
        if failed := (~frame["converged"] & frame["value_at_risk"].notna()).sum():
            notes.append(f"{failed:,} day(s) use the last estimate of a fit that did not converge.")
        if self.nobs * (1 - self.level) < FEW_BREACHES:
            notes.append("So few breaches are expected that the p-values are only a rough guide.")
        if self._facts["Margins"] == "ranks":
            notes.append('These forecasts ignore today\'s volatility; margins="garch" follows it.')
        tables = [Table(None, list(facts.items())), Table(("", "statistic", "p-value"), tests)]
        return Summary(self._title(), tables, notes)

    def to_xarray(self) -> Any:
        """A Dataset of `to_frame` along `time`, with the tests along `test`."""
        frame = self.to_frame().assign(breach=self.breaches.to_numpy(bool, na_value=False))
        tests = pd.DataFrame(self._tests().values(), pd.Index(self._tests(), name="test"))
        days = frame.set_axis(frame.index.to_flat_index().rename("time"))
        return xr.merge([days.to_xarray(), tests.to_xarray()]).assign_attrs(level=self.level)

    def plot(self) -> Any:
        """The losses under their forecasts, and the running count of breaches."""
        frame, hits = self._frame, self.breaches.to_numpy(bool, na_value=False)
        if (times := Labels((), frame.index).axis()) is None:
            times = np.arange(len(frame))
        figure, (top, bottom) = new_figure(self._title(), 2, 1, (10, 6.5))
        top.get_gridspec().set_height_ratios([2, 1])
        top.plot(times, frame["loss"], ".", color=DATA, markersize=2, label="loss")
        top.plot(times, frame["value_at_risk"], color=MODEL, linewidth=1, label="value at risk")
        shortfall = frame["value_at_risk"], frame["expected_shortfall"]
        top.fill_between(times, *shortfall, color=MODEL, alpha=0.2, lw=0, label="to the shortfall")
        top.plot(times[hits], frame["loss"][hits], "o", color=FLAGGED, markersize=3, label="breach")
        tested, tail = self.breaches.notna().cumsum().to_numpy(), 1 - self.level
        reach = 1.96 * np.sqrt(tested * tail * self.level)
        band = np.maximum(tested * tail - reach, 0), tested * tail + reach
        bottom.fill_between(times, *band, color=MODEL, alpha=0.2, lw=0, label="95% range")
        bottom.step(times, hits.cumsum(), where="post", color=FLAGGED, label=self._count())
        bottom.sharex(top)
        for axis, label in (top, "loss"), (bottom, "breaches so far"):
            axis.set_ylabel(label)
            axis.legend(frameon=False, ncols=4, loc="lower left", bbox_to_anchor=(0, 0.97))
        return figure

    def __repr__(self) -> str:
        return f"<{self._title()}: breaches {self._count()}, Kupiec's p={self.kupiec.pvalue:.3g}>"
