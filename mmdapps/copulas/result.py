"""The result of `copulas.fit`."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas as pd

from mmdapps.copulas import risk, saved
from mmdapps.copulas.dependence import DependenceFit
from mmdapps.copulas.horizon import Horizon, check_horizon
from mmdapps.copulas.margins import History, Margin
from mmdapps.copulas.mixed import Mixed
from mmdapps.copulas.problem import CopulaProblem
from mmdapps.copulas.scenarios import Stress, scenarios
from mmdapps.copulas.smooth_history import SmoothHistory
from mmdapps.copulas.vine import Vine
from mmdapps.copulas.volatility import Volatility
from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice, check_count, check_output_size, lists_keywords
from mmdapps.core.noise import Seed, repeatable, uniforms
from mmdapps.core.problem import Problem
from mmdapps.fitting.simulator import StoredDraws
from mmdapps.results import predictive, saving
from mmdapps.results.fit import SUMMARY_ROWS, Loaded, Restored
from mmdapps.results.redaction import NoteTemplate
from mmdapps.results.summary import Table, number
from mmdapps.results.warnings import listed
from mmdapps.times.return_units import compute_spread_limit
lazy from mmdapps.copulas.plot import pair_figure


@dataclass(frozen=True, eq=False, repr=False)
class CopulaFit(DependenceFit):
    """A fitted copula, with the margins of the data that it was fitted to."""

    _exclude_outliers: bool = False
    _saved_history: History | None = None
    _volatility: Volatility | None = None  # with it, the problem's rows are standardised residuals
    _smooth_history: SmoothHistory | None = None  # what `_saved_history` was built from, if any
    _saved_spread_limit: float | None = None

    kind = "copula"

    @cached_property
    def _history(self) -> History:
        if self._saved_history:
            return self._saved_history
        problem = self._problem
        assert isinstance(problem, CopulaProblem)
        rows, wild = problem.rows, self._volatility.flagged if self._volatility else None
        return History.of(rows.values, rows.weights, self._estimate.flagged, problem.ranked, wild)

    @cached_property
    def _spread_limit(self) -> float:
        return self._saved_spread_limit or compute_spread_limit(self._labels.times())

    def _filters(self, member: str) -> Volatility:
        if self._volatility is None:
            raise AttributeError(f'{member} belongs to a fit with margins="garch".')
        return self._volatility

    @property
    def garch(self) -> pd.DataFrame:
        """Each asset's GARCH, its `volatility` in the next period, and its `flagged` values."""
        own = self._filters("garch")
        names = [parameter.name for parameter in own.model.parameters]
        frame = pd.DataFrame(own.values, pd.Index(list(self._columns)), names, copy=True)
        return frame.assign(volatility=own.today(self._exclude_outliers), flagged=own.flag_counts)

    def _by_asset(self, values: Any) -> pd.DataFrame:
        return pd.DataFrame(values, self._labels.index, pd.Index(list(self._columns)), copy=True)

    @property
    def conditional_volatility(self) -> pd.DataFrame:
        """Each row's volatility given the rows before it, flagged ones too."""
        past = self._filters("conditional_volatility").past
        self._data("conditional_volatility")
        return self._by_asset(np.transpose(np.asarray(past)))

    @property
    def std_resid(self) -> pd.DataFrame:
        """The standardised residuals that the copula was fitted to."""
        self._filters("std_resid")
        return self._by_asset(self._data("std_resid").rows.values)

    def _by_row(self, tail: Array, flagged: Array) -> pd.DataFrame:
        """A row is also flagged if an asset's GARCH flags its value, as `garch_outlier` shows."""
        frame = super()._by_row(tail, flagged)
        if self._volatility is None:
            return frame
        wild = np.any(np.asarray(self._volatility.flagged), axis=0)
        return frame.assign(outlier=frame["outlier"] | wild, garch_outlier=wild)

    def _excludes(self, exclude_outliers: bool | None) -> bool:
        return self._exclude_outliers if exclude_outliers is None else exclude_outliers

    def _log_returns(self, returns: str | None, assets: Any, periods: int) -> bool:
        own = self._volatility
        spreads = own.spreads if own else np.array([m.spread for m in self._history.whole])
        return risk.are_log_returns(returns, spreads[assets], self._spread_limit, periods)

    def _horizon(
        self, periods: int, log: bool, given: Any, exclude: bool | None, rng: np.random.Generator
    ) -> Horizon:
        stress, excludes = Stress.read(given, self._columns), bool(self._excludes(exclude))
        law = self._state.copula, self._history, self._volatility
        return Horizon(*law, periods, log, stress, excludes, rng)

    @lists_keywords()
    def sample(
        self,
        n: int,
        *,
        horizon: int = 1,
        returns: str = "log",
        given: Any = None,
        scale: str = "data",
        exclude_outliers: bool | None = None,
        posterior: Any = None,
        rng: Seed = None,
    ) -> Any:
        """n new rows, in the data's own margins or with ``scale="uniform"``.

        `given` stresses one asset, on the same scale: ``{"DAX": -0.10}`` for a point, or
        ``{"DAX": (None, -0.05)}`` for an interval. With a `horizon`, each row is the return over
        that many periods, and so is the stress. `returns` then says whether the data are "log"
        returns, which add up, or "simple" ones, which compound. A `posterior` varies the copula
        from row to row; the margins stay as fitted.
        `exclude_outliers` and `rng` are as in `value_at_risk`, but without `rng` draws are fresh.
        """
        check_choice("scale", scale, ["data", "uniform"])
        check_choice("returns", returns, ["log", "simple"])
        count, periods = check_count("n", n), check_horizon(horizon)
        check_output_size(n=count, assets=len(self._columns))
        if periods > 1 and (scale == "uniform" or self._history.whole[0].is_uniform):
            raise ValueError("A horizon adds up returns, and uniforms are not returns.")
        generator = np.random.default_rng(rng)
        laws = [at.state.copula for at in predictive.estimates(self, posterior, count, generator)]
        copula = laws[0] if posterior is None else Mixed(laws)
        if scale == "uniform":
            stress = Stress.read(given, self._columns)
            noise, margins = uniforms(count, copula.noise, generator), [Margin.uniform()]
            points = next(scenarios(copula, [margins * copula.dimension], noise, stress))
            return self._labels.wrap(points)
        log = returns == "log" or self._log_returns(returns, slice(None), periods)
        future = self._horizon(periods, log, given, exclude_outliers, generator)
        return self._labels.wrap(replace(future, copula=copula).sample(count))

    @lists_keywords()
    def value_at_risk(
        self,
        weights: Any,
        level: float = 0.99,
        *,
        horizon: int = 1,
        returns: str | None = None,
        given: Any = None,
        exclude_outliers: bool | None = None,
        rng: Seed = None,
    ) -> risk.Risk:
        """The loss that is exceeded with probability 1 − level, as a positive number.

        `weights` are shares or amounts by asset, held for `horizon` periods. `returns` says whether
        the data are "log" (the default, converted before they are weighted) or "simple". `given`
        is a stress, as in `sample`. The result is a float, with each asset's part in its
        `contributions`.

        Flagged rows count unless `exclude_outliers` is true, here or in the fit. Without `rng`, a
        seed or Generator, the figure repeats exactly.
        """
        return self._risk(False, weights, level, horizon, returns, given, exclude_outliers, rng)

    @lists_keywords()
    def expected_shortfall(
        self,
        weights: Any,
        level: float = 0.99,
        *,
        horizon: int = 1,
        returns: str | None = None,
        given: Any = None,
        exclude_outliers: bool | None = None,
        rng: Seed = None,
    ) -> risk.Risk:
        """The mean loss in the worst 1 − level of periods. Otherwise as `value_at_risk`."""
        return self._risk(True, weights, level, horizon, returns, given, exclude_outliers, rng)

    def _risk(
        self,
        shortfall: bool,
        weights: Any,
        level: float,
        horizon: int,
        returns: str | None,
        given: Any,
        exclude: bool | None,
        rng: Seed,
    ) -> risk.Risk:
        if self._history.whole[0].is_uniform:
            raise ValueError('Risk figures need returns, and this fit has margins="uniform".')
        holdings = risk.read_holdings(weights, self._columns)
        level, periods = risk.check_level(level), check_horizon(horizon)
        log = self._log_returns(returns, holdings != 0, periods)
        future = self._horizon(periods, log, given, exclude, repeatable(rng))
        parts = risk.portfolio_risk(future, holdings, level, shortfall)
        return risk.Risk.of(pd.Series(parts, pd.Index(list(self._columns)), name="contribution"))

    @lists_keywords()
    def plot(self, pair: tuple[Hashable, Hashable] | None = None) -> Any:
        """A pair's rows on the fitted contours, and its fitted and observed tail dependence.

        Among many assets the default is the most dependent pair. GARCH margins add the volatility.
        """
        if pair is None:
            strength = np.triu(np.abs(self._state.copula.correlation()) + 1, 1)
            first, second = map(int, np.unravel_index(strength.argmax(), strength.shape))
        else:
            for name in pair:
                check_choice("asset", name, self._columns)
            if len(pair) != 2 or pair[0] == pair[1]:
                raise ValueError(f"pair must name two different assets, not {pair!r}.")
            first, second = map(self._columns.index, pair)
        problem = self._data("plot")
        assert isinstance(problem, CopulaProblem)
        shown = self._title(), problem, self._estimate, self._labels
        return pair_figure(*shown, first, second, self._volatility)

    def _title(self) -> str:
        member = self._state.member
        assets = " and ".join(map(str, self._columns)) if member else f"{len(self._columns)} assets"
        rotation = f", rotated {self.rotation} degrees" if self.rotation else ""
        name = self.family.upper() if self.family.startswith("bb") else self.family.title()
        own = self._volatility
        margins = f", with {type(own.model).__name__} margins" if own else ""
        return f"{name} copula of {assets}{rotation}{margins}"

    def _more_tables(self) -> list[Table]:
        found = []
        if member := self._state.member:
            lower, upper = self.tail_dependence
            codeless = isinstance(member.family.simulator, StoredDraws)
            error = "" if codeless else f" (std err {number(self.tau_se)})"
            rows: list[tuple[str, ...]] = [
                ("Kendall's tau", number(self.tau) + error),
                ("Tail dependence", f"lower {lower:.3f}, upper {upper:.3f}"),
            ]
            found.append(Table(None, rows))
        if self._volatility:
            found.append(_table(self.garch.rename_axis("GARCH")))
        if self._state.ranking:
            found.append(_table(self.ranking.set_index("family")))
        if isinstance(self._state.copula, Vine):
            found.append(_table(self.edges))
        return found

    def _row_notes(self) -> list[str]:
        notes, own = super()._row_notes(), self._volatility
        if own is None or own.flagged is None or not own.flagged.any():
            return notes
        order, wild = self._labels.time_order(), own.flagged.sum(axis=0) > 0
        rows = np.flatnonzero(wild) if order is None else order[wild[order]]
        names = listed([self._labels.row(row) for row in rows], SUMMARY_ROWS)
        return [
            *(note for note in notes if note != "No row is flagged."),
            NoteTemplate.GARCH_FLAGGED_ROWS.format(count=f"{len(rows):,}", labels=names),
        ]

    def _more_notes(self) -> list[str]:
        notes, own = list(self._state.notes), self._volatility
        if (self.contamination or (own and own.flag_counts.any())) and not self._exclude_outliers:
            kept = "Margins, today's volatility" if own else "Margins"
            notes.append(
                f"{kept} and risk figures keep the flagged rows, unless exclude_outliers=True."
            )
            notes += own.raised_notes(self._columns) if own else []
        if self._smooth_history and self._smooth_history.whole:
            notes.append(
                "This fit was saved without data=True, so samples and risk figures come from a "
                "smooth fit of the margins, and differ from those of the original fit."
            )
        return notes

    def _dump_model(self, problem: Problem | None) -> saving.Document:
        history: History | SmoothHistory = self._history
        if problem is None:
            copula = self._state.copula
            history = self._smooth_history or SmoothHistory.from_history(self._history, copula)
        stored = saved.dump(self._state, history, problem)
        if self._volatility:
            stored["garch"] = saved.dump_volatility(self._volatility, problem is not None)
        return stored | {
            "exclude_outliers": self._exclude_outliers,
            "spread_limit": round(self._spread_limit, 4),
        }

    @classmethod
    def _restore_model(cls, loaded: Loaded) -> Restored:
        smooth = saved.restore_smooth_history(loaded.stored)
        estimate, problem, history = saved.restore(loaded, smooth)
        garch, exclude = loaded.stored.get("garch"), loaded.stored["exclude_outliers"]
        own = {"_exclude_outliers": exclude, "_saved_history": history, "_smooth_history": smooth}
        own["_saved_spread_limit"] = float(loaded.stored.get("spread_limit", 0))
        return estimate, problem, own | {"_volatility": garch and saved.restore_volatility(garch)}


def _table(frame: pd.DataFrame) -> Table:
    rows = [
        tuple(number(cell) if isinstance(cell, float) else str(cell) for cell in row)
        for row in frame.iloc[:SUMMARY_ROWS].itertuples()
    ]
    return Table((str(frame.index.name), *frame.columns), rows)
