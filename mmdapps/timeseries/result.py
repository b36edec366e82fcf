"""The result of `timeseries.fit`."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
lazy import pandas as pd

from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_count, check_fraction, lists_keywords
from mmdapps.core.noise import Seed, repeatable
from mmdapps.core.problem import Estimate, Problem
from mmdapps.fitting.distance import method_name
from mmdapps.results import predictive, saving
from mmdapps.results.fit import Fit, Loaded, Restored
from mmdapps.results.notes import row_notes
from mmdapps.results.summary import Table
from mmdapps.timeseries import registry
from mmdapps.timeseries.forecast import bands, futures, plausible
from mmdapps.timeseries.model import SeriesModel
from mmdapps.timeseries.steps import Steps, future
lazy from mmdapps.timeseries.plot import series_figure

PLOTTED_VALUES = 200_000


@dataclass(frozen=True, eq=False, repr=False)
class SeriesFit(Fit):
    """A fitted model of a stationary series."""

    _model: SeriesModel = field(kw_only=True)
    _steps: Steps = field(kw_only=True)
    _saved_origins: list[Array] | None = field(kw_only=True, default=None)
    _saved_clock: saving.Document | None = field(kw_only=True, default=None)

    kind = "timeseries"

    def _series(self, need: str, exclude_outliers: bool = False) -> Array:
        rows = self._data(need).rows
        absent = (rows.weights == 0) | (self._estimate.flagged & exclude_outliers)
        return np.where(absent[:, None], np.nan, rows.values)

    def _origin(self, exclude_outliers: bool) -> Array:
        if self._saved_origins is not None:
            return self._saved_origins[exclude_outliers]
        series = self._series("forecast", exclude_outliers)
        return self._model.origin(self._estimate.values, series, np.random.default_rng(0))

    def _clock(self) -> saving.Document | None:
        return self._steps.clock(self._labels) if self._problem else self._saved_clock

    def _by_row(self, tail: Array, flagged: Array) -> pd.DataFrame:
        return super()._by_row(tail[self._steps.places], flagged[self._steps.places])

    def _labelled(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values[self._steps.places], self._labels.index, name=name)

    @property
    def resid(self) -> pd.Series:
        """Each value less its mean given all the values before it."""
        series = self._series("resid")
        mean = self._model.predicted(self._estimate.values, series)[0]
        return self._labelled(series[:, 0] - mean, "resid")

    @property
    def conditional_volatility(self) -> pd.Series:
        """Each value's standard deviation given all the values before it, flagged ones too."""
        series = self._series("conditional_volatility")
        volatility = self._model.predicted(self._estimate.values, series)[1]
        return self._labelled(volatility, "conditional_volatility")

    @property
    def state_probabilities(self) -> pd.DataFrame:
        """For a hidden Markov model: each row's chance of each state, given the unflagged rows."""
        series = self._series("state_probabilities", exclude_outliers=True)
        chances = self._model.states(self._estimate.values, series)[self._steps.places]
        return pd.DataFrame(chances, self._labels.index, pd.RangeIndex(1, chances.shape[1] + 1))

    @lists_keywords()
    def sample(self, n: int, *, posterior: Any = None, rng: Seed = None) -> Any:
        """A new series of n steps from the stationary law, labelled like the input.

        With a `posterior`, the whole series follows one of its draws. `rng` is a seed or Generator.
        """
        steps, generator = check_count("n", n), np.random.default_rng(rng)
        values = predictive.estimates(self, posterior, 1, generator)[0].values
        return self._labels.wrap(self._model.simulate(values, steps, generator))

    def _at(self, values: Array) -> Estimate | None:
        return super()._at(values) if self._model.allows(values) else None

    @lists_keywords()
    def sample_paths(
        self,
        horizon: int,
        n: int = 1000,
        *,
        exclude_outliers: bool = False,
        posterior: Any = None,
        rng: Seed = None,
    ) -> Array:
        """n futures of the observed series, as (n, horizon), or (n, horizon, d) for d columns.

        `exclude_outliers`, `posterior` and `rng` are as in `forecast`.
        """
        paths = self._futures(horizon, n, exclude_outliers, posterior, np.random.default_rng(rng))
        return paths[..., 0] if paths.shape[2] == 1 else paths

    def _futures(
        self, horizon: int, n: int, exclude: bool, posterior: Any, rng: np.random.Generator
    ) -> Array:
        steps, count = check_count("horizon", horizon), check_count("n", n)
        if posterior is None:
            predictive.warn_of_unidentified(self)
            drawn = plausible(self._model, self._estimate, rng)
        else:
            drawn = [at.values for at in predictive.estimates(self, posterior, count, rng)]
        return futures(self._model, drawn, self._origin(bool(exclude)), steps, count, rng)

    @lists_keywords()
    def forecast(
        self,
        horizon: int,
        *,
        level: float = 0.95,
        n: int = 10_000,
        exclude_outliers: bool = False,
        posterior: Any = None,
        rng: Seed = None,
    ) -> pd.DataFrame:
        """The `mean`, `std`, `median`, `lower` and `upper` of each of the next `horizon` steps.

        The last three come from n simulated paths, and include the parameters' uncertainty. The
        paths start from a state that counts every observed value, the flagged ones too, unless
        `exclude_outliers` is true. With a `posterior`, all five come from paths of its draws.
        `lower` and `upper` enclose the probability `level`. `rng` is a seed or Generator.
        """
        level, count = check_fraction("level", level, 0.95), check_count("n", n, 100)
        paths = self._futures(horizon, count, exclude_outliers, posterior, repeatable(rng))
        origin = self._origin(bool(exclude_outliers))
        values = self._estimate.values
        exact = self._model.moments(values, origin, horizon) if posterior is None else None
        return bands(paths, exact, level, future(self._clock(), horizon), self._labels.columns)

    def plot(self) -> Any:
        """The series in the model's band; its quantiles and autocorrelations among simulations."""
        model, values, series = self._model, self._estimate.values, self._series("plot")
        rng, copies = np.random.default_rng(0), np.clip(PLOTTED_VALUES // len(series), 9, 39)
        draws = np.array([model.simulate(values, len(series), rng) for _ in range(copies)])
        try:
            mean, spread = model.predicted(values, self._series("plot", exclude_outliers=True))
            band = (mean + np.outer([-1.96, 1.96], spread))[..., None]
        except ValueError:  # no law for one step, so the band is the stationary law's
            ends = np.nanquantile(draws, [0.025, 0.975], axis=(0, 1))
            band = np.repeat(ends[:, None], len(series), axis=1)
        table = pd.DataFrame(series, self._steps.times(self._labels), list(self._labels.columns))
        flagged = self._estimate.flagged
        return series_figure(self._title(), table, flagged, band, draws, model.for_returns)

    def _title(self) -> str:
        return f"{method_name(self.distance)} fit of {self._model.name}"

    def _row_notes(self) -> list[str]:
        if self._problem is None:
            return super()._row_notes()
        estimate, places = self._estimate, self._steps.places
        tail, flagged = estimate.tail_probability[places], estimate.flagged[places]
        estimate = replace(estimate, tail_probability=tail, flagged=flagged)
        notes = row_notes(estimate, self._steps.gathered(self._problem.rows), self._labels)
        if self._estimate.flagged.any():
            notes.append("Forecasts count the flagged rows too, unless exclude_outliers=True.")
        return notes

    def _more_tables(self) -> list[Table]:
        lines = self._model.equation(self._estimate.values)
        return [Table(None, [(line,) for line in lines])] if lines else []

    def _more_notes(self) -> list[str]:
        return self._model.notes(self._estimate)

    def _dump_model(self, problem: Problem | None) -> saving.Document:
        origins = [self._origin(exclude) for exclude in (False, True)]
        return {
            "class": registry.class_name(self._model),
            "model": self._model.dump(self._estimate.values),
            "origins": origins if problem else list(map(self._model.redact_origin, origins)),
            "clock": self._clock(),
            # As given: a default bandwidth follows each step's variance, and the user's does not.
            "kernel": problem and saving.dump_kernel(problem.settings.kernel),
            "places": self._steps.places if problem else [],
        }

    @classmethod
    def _restore_model(cls, loaded: Loaded) -> Restored:
        stored, estimate, _, data, supplied, kernel = loaded
        model = registry.model_class(stored["class"]).restore(stored["model"], estimate, supplied)
        problem = None
        if data:
            settings = replace(data[1], kernel=saving.restore_kernel(stored["kernel"], kernel))
            problem = model.problem(data[0], settings, estimate.distance, {})
        own = {
            "_model": model,
            "_steps": Steps(np.array(stored["places"], dtype=int)),
            "_saved_origins": [saving.floats(origin) for origin in stored["origins"]],
            "_saved_clock": stored.get("clock"),
        }
        return estimate, problem, own
