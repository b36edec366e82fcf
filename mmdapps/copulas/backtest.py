"""`copulas.backtest`."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
lazy import pandas as pd

from mmdapps.copulas import risk
from mmdapps.copulas.backtest_result import Backtest
from mmdapps.copulas.backtest_risk import daily_risk, daily_scales
from mmdapps.copulas.checks import check_not_trending
from mmdapps.copulas.fit import fit
from mmdapps.copulas.problem import PairProblem
from mmdapps.copulas.ranks import LEAST_ROWS
from mmdapps.copulas.scores import Scores
from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_count, get_parameter_names, lists_keywords
from mmdapps.core.devices import takes_device
from mmdapps.core.noise import repeatable
from mmdapps.core.parallel import run_tasks, single_threaded_blas
from mmdapps.fitting.options import OPTION_NAMES, Options, read_rows, read_settings
from mmdapps.fitting.simulator import Simulator
from mmdapps.results.warnings import ConvergenceWarning, held_warnings, warn
from mmdapps.tables import DataFrame
from mmdapps.times.return_units import compute_spread_limit
lazy from mmdapps.times.ordering import check_index_holes
lazy from mmdapps.timeseries.steps import Steps

FIT_OPTIONS = get_parameter_names(fit)[2:] + list(OPTION_NAMES)
NOTES = {"refusal": "could not be fitted, so their days have no forecast", "warning": "warned"}


class Stretch(NamedTuple):
    """The days from one fit to the next."""

    figures: Array  # (day, 2): value at risk and shortfall
    converged: bool = False
    refusal: str = ""
    warning: str = ""


@dataclass(frozen=True)
class Plan:
    family: str | Simulator
    table: DataFrame  # from the earliest row to the latest
    row_weights: Array
    holdings: Array
    level: float
    log_returns: bool
    window: int
    refit: int
    options: dict[str, Any]

    @single_threaded_blas()
    def stretch(self, first: int) -> Stretch:
        """Row `first` and those after it are forecast from the rows before each."""
        past, since = slice(first - self.window, first), slice(first, first + self.refit)
        days = len(self.row_weights[since])
        try:
            with held_warnings() as held:
                weights = self.row_weights[past]
                own = fit(self.family, self.table.iloc[past], sample_weight=weights, **self.options)
        except ValueError as error:
            return Stretch(np.full((days, 2), np.nan), refusal=str(error))
        horizon = own._horizon(1, self.log_returns, None, None, repeatable(self.options["rng"]))
        means, scales = np.zeros(len(self.holdings)), np.ones((1, len(self.holdings)))
        if volatility := own._volatility:
            seen = self._counted(past), self._counted(since)[:-1]
            means = volatility.values[:, 0]
            scales = daily_scales(volatility, horizon.exclude_outliers, *seen)
        figures = daily_risk(horizon, means, scales, self.holdings, self.level)
        said = " ".join(str(each) for each in held if not isinstance(each, ConvergenceWarning))
        return Stretch(np.broadcast_to(figures, (days, 2)), own.converged, warning=said)

    def _counted(self, rows: slice) -> Array:
        return np.where(self.row_weights[rows, None] > 0, self.table.to_numpy()[rows], np.nan)


@lists_keywords(*FIT_OPTIONS)
@takes_device
def backtest(
    family: str | Simulator,
    data: Any,
    weights: Any,
    level: float = 0.99,
    *,
    window: int = 1000,
    refit: int = 20,
    returns: str | None = None,
    **options: Any,
) -> Backtest:
    """Forecast each day's value at risk and shortfall from the days before it, and test them.

    Parameters
    ----------
    family, data : as in `copulas.fit`. Rows with dates may come in any order; others must run
        from the earliest to the latest.
    weights, level, returns : as in `value_at_risk`. The weights are restored each day.
    window : the number of rows that each fit sees. Forecasts start on the row after the first.
    refit : the number of rows from one fit to the next. With GARCH margins the volatility
        follows every row in between.
    **options : those of `copulas.fit`, such as ``margins="garch"``. `n_jobs` and `progress` are
        for the fits together.
    """
    level, refit = risk.check_level(level), check_count("refit", refit)
    window, shared = check_count("window", window, LEAST_ROWS), cast(Options, options)
    settings, (rows, labels) = read_settings(shared), read_rows(data, shared, LEAST_ROWS)
    if len(rows.values) <= window:
        raise ValueError(
            f"data has {len(rows.values):,} rows, and window={window} leaves none to test on. "
            "Choose a shorter window."
        )
    if options.get("margins") == "uniform":
        raise ValueError('A backtest needs returns, not margins="uniform".')
    holdings = risk.read_holdings(weights, labels.columns)
    if not (held := holdings != 0).any():
        raise ValueError("weights are all 0, so there is no portfolio to test.")
    check_not_trending(PairProblem(rows, settings, (), Scores(True), True), labels)
    spreads = np.ptp(np.nanquantile(rows.values[:, held], [0.25, 0.75], axis=0), axis=0)
    log = risk.are_log_returns(returns, spreads, compute_spread_limit(labels.times()), 1)

    if labels.index is not None and options.get("margins", "ranks") != "ranks":
        check_index_holes(labels.index, rows.values)
    order = np.argsort(Steps.of(labels, len(rows.values)).places)
    table = pd.DataFrame(rows.values, labels.index, pd.Index(list(labels.columns))).iloc[order]
    own = {name: value for name, value in options.items() if name != "sample_weight"}
    # A Generator would move on from fit to fit, in an order that depends on the workers.
    rng = options.get("rng")
    own |= {"rng": settings.seed if hasattr(rng, "bit_generator") else rng}
    own |= {"n_jobs": 1, "progress": False}
    plan = Plan(family, table, rows.weights[order], holdings, level, log, window, refit, own)
    firsts = range(window, len(table), refit)
    found = list(run_tasks(plan.stretch, firsts, "Backtest", settings.n_jobs, settings.progress))
    if all(stretch.refusal for stretch in found):
        raise ValueError(f"No window of {window:,} rows could be fitted. {found[-1].refusal}")

    tested, figures = table.iloc[window:], np.vstack([stretch.figures for stretch in found])
    frame = pd.DataFrame(figures, tested.index, ["value_at_risk", "expected_shortfall"])
    losses = risk.position_losses(tested.to_numpy()[:, held], holdings[held], log)
    frame.insert(0, "loss", losses.sum(axis=1))
    frame["converged"] = np.repeat([s.converged for s in found], [len(s.figures) for s in found])
    notes, labels = [], replace(labels, index=table.index)
    for kind, what in NOTES.items():
        if said := {
            i: text for i, s in zip(firsts, found, strict=True) if (text := getattr(s, kind))
        }:
            start = f"{len(said):,} of {len(found):,} windows {what}. The first ends on row"
            notes.append(f"{start} {labels.row(min(said) - 1)}: {said[min(said)]}")
            warn(notes[-1])
    margins = options.get("margins", "ranks")
    facts = {
        "Copula": family if isinstance(family, str) else "simulator",
        "Margins": getattr(margins, "name", margins),
        "Fits": f"{len(found):,}, on {window:,} rows each, one every {refit:,}",
    }
    return Backtest(level, frame, facts, tuple(notes))
