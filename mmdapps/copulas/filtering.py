"""From returns to each asset's GARCH, its standardised residuals, and today's volatility.

The residuals come from the robust filter, which passes over bad values, so that one of them does
not shrink the weeks after it. Today's volatility comes from the filter that counts every move.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mmdapps.copulas.ranks import Column
from mmdapps.copulas.volatility import GREATEST_VARIANCE, Volatility, response
from mmdapps.core.arrays import Array
from mmdapps.core.parallel import run_tasks, single_threaded_blas, workers_for
from mmdapps.core.parameters import Constraints
from mmdapps.core.problem import Estimate, Rows, Settings
from mmdapps.results.redaction import NoteTemplate
from mmdapps.results.warnings import listed
from mmdapps.tables import Labels
from mmdapps.timeseries.garch import GARCH
from mmdapps.timeseries.problem import FilterProblem
from mmdapps.timeseries.screening import Screened, screen
from mmdapps.timeseries.steps import Steps

OFTEN_STILL = 0.005  # the share of rows at one value from which they are days without trading
LEAST_RESPONSE, TYPICAL = 0.01, {"alpha1": 0.06, "beta1": 0.9, "gamma1": 0.0}
DECISIVE = 5.0  # the loss in log likelihood at which the data refute the typical GARCH
JUDGING_DF, ORDINARY = 5.0, 5.0  # that likelihood's Student law, and its limit on a shock
SECONDS_PER_VALUE, GREATEST_MOVE = 3e-6, 1e30


class Filtered(NamedTuple):
    """One asset, on evenly spaced steps."""

    values: Array
    shocks: Array
    flagged: Array
    failures: list[str]
    typical: bool


def _still(series: Array) -> Array:
    """The periods without trading. They say nothing about volatility."""
    stale = Column(series).stale
    if stale is None or stale.sum() < OFTEN_STILL * np.count_nonzero(~np.isnan(series)):
        return np.zeros(len(series), dtype=bool)
    return stale


def _screened(problem: FilterProblem, values: Array) -> Screened:
    """At the model's own variances, which the problem would widen under ties."""
    return screen(problem.model, problem.model.filter(problem.series), values, len(problem.series))


def _likelihood(problem: FilterProblem, values: Array) -> float:
    """Under a Student law of the best scale. No wild value can decide between two filters."""
    screened, seen = _screened(problem, values), ~np.isnan(problem.series)
    squares = np.minimum(screened.shocks[seen] ** 2, ORDINARY**2)
    scale = squares.mean()
    for _ in range(8):
        scale = np.mean(squares * (JUDGING_DF + 1) / (JUDGING_DF + squares / scale))
    each = (JUDGING_DF + 1) * np.log1p(squares / (JUDGING_DF * scale))
    return -float(np.sum(each + np.log(scale * screened.variances[seen]))) / 2


def _filter(model: GARCH, settings: Settings, rows: Rows) -> Filtered:
    """A short calm history may show no clustering, and its GARCH would ignore today's crash.

    So a typical GARCH takes the place of one that does not respond, unless the data refute it.
    """
    problem, typical = FilterProblem.checked(rows, settings, model, "mmd"), False
    with single_threaded_blas():
        estimate = problem.solve()
        if response(model, estimate.values) < LEAST_RESPONSE:
            fixed = Constraints(fixed=TYPICAL)
            other = replace(problem, settings=replace(settings, constraints=fixed)).solve()
            loss = _likelihood(problem, estimate.values) - _likelihood(problem, other.values)
            if loss < DECISIVE:
                estimate, typical = other, True
    # A filter on an edge, such as beta1 = 0, is as good as any other.
    failures = [reason for reason in estimate.failures if "edge of its search" not in reason]
    shocks = _screened(problem, estimate.values).shocks
    return Filtered(estimate.values, shocks, estimate.flagged, failures, typical)


class Filtering:
    """All assets. Arrays have a row for each, and a column for each evenly spaced step."""

    def __init__(self, model: GARCH, rows: Rows, settings: Settings, labels: Labels) -> None:
        steps = Steps.of(labels, len(rows.values))
        spread = steps.spread(rows)
        seen = np.where(spread.weights > 0, spread.values.T, np.nan)
        self.model, self.labels, self.places = model, labels, steps.places
        self.returns = np.ascontiguousarray(seen.clip(-GREATEST_MOVE, GREATEST_MOVE))
        self.still = np.array(list(map(_still, self.returns)))
        self.moves = np.where(self.still, np.nan, self.returns)
        for name, count in zip(labels.columns, (~np.isnan(self.moves)).sum(axis=1), strict=True):
            if count < model.least_rows:
                raise ValueError(
                    f"Column {name!r} moves on {count} rows, and its GARCH needs at least "
                    f"{model.least_rows}. Drop it, or leave margins out."
                )
        series = [replace(spread, values=moves[:, None]) for moves in self.moves]
        task = partial(
            _filter, model, Settings(robust=settings.robust, seed=settings.seed, pilot=True)
        )
        n_jobs = workers_for(settings.n_jobs, SECONDS_PER_VALUE * self.moves.size)
        self.assets = list(run_tasks(task, series, "GARCH", n_jobs, settings.progress))

    def residuals(self) -> Array:
        """On the input rows. Periods without trading stay tied, to be known for holidays."""
        shocks = np.where(np.isnan(self.returns), np.nan, [asset.shocks for asset in self.assets])
        for own, still, returns in zip(shocks, self.still, self.returns, strict=True):
            if still.any():  # at the rank that their value has among the returns
                moved = ~still & ~np.isnan(own)
                own[still] = np.quantile(own[moved], np.mean(returns[moved] < returns[still][0]))
        return shocks[:, self.places].T

    def _variances(self, left_out: Array | bool) -> Array:
        """Of each step, and of the one after the last. NaN before an asset's first move."""
        variances = np.full((len(self.moves), self.moves.shape[1] + 1), np.nan)
        counted = np.where(left_out, np.nan, self.moves)
        for own, moves, asset in zip(variances, counted, self.assets, strict=True):
            first = np.isnan(moves).argmin()
            own[first:] = self.model.variances(asset.values, moves[first:])
        return np.minimum(variances, GREATEST_VARIANCE)

    def volatility(self, discordant: Array) -> Volatility:
        """`discordant` marks the rows that the copula has flagged."""
        flagged = np.array([asset.flagged for asset in self.assets])
        left_out = flagged.copy()
        left_out[:, self.places] |= discordant
        whole, calm = self._variances(False), self._variances(left_out)
        return Volatility(
            self.model,
            np.array([asset.values for asset in self.assets]),
            np.column_stack([whole[:, -1], calm[:, -1]]),
            np.ptp(np.nanquantile(self.returns, [0.25, 0.75], axis=1), axis=0),
            self.still.sum(axis=1) / (~np.isnan(self.returns)).sum(axis=1),
            flagged.sum(axis=1),
            np.sqrt(whole[:, self.places]),
            flagged[:, self.places],
        )

    def noted(self, estimate: Estimate) -> Estimate:
        """The copula's estimate, with what there is to say about the filters."""
        failures = [
            f"For the GARCH of {name}: {reason}"
            for name, asset in zip(self.labels.columns, self.assets, strict=True)
            for reason in asset.failures
        ]
        state = replace(estimate.state, notes=(*self._notes(), *estimate.state.notes))
        return replace(estimate, state=state, failures=(*failures, *estimate.failures))

    def _notes(self) -> list[str]:
        names, last = np.array(list(map(str, self.labels.columns))), self.places.argmax()
        notes = [
            NoteTemplate.GARCH_ORIGIN.format(model=self.model.name, label=self.labels.row(last))
        ]
        for affected, text in [
            (
                np.isnan(self.returns[:, -1]),
                "That row has no value for {}: the volatility is forecast from the last one seen.",
            ),
            (
                np.array([asset.typical for asset in self.assets]),
                "The data cannot tell whether the volatility of {} clusters, so alpha1 and beta1 "
                "are typical values.",
            ),
        ]:
            if np.any(affected):
                notes.append(text.format(listed(names[affected].tolist())))
        return notes
