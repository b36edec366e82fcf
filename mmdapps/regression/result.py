"""The result of a regression."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special
lazy import pandas as pd

from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.checks import (
    check_choice,
    check_count,
    check_fraction,
    check_output_size,
    lists_keywords,
)
from mmdapps.core.noise import Seed, repeatable
from mmdapps.core.parallel import single_threaded_blas
from mmdapps.core.parameters import Parameter
from mmdapps.core.problem import Estimate, Problem
from mmdapps.core.text import escape_control_characters
from mmdapps.regression import saved, wald
from mmdapps.regression.arguments import counts_successes, family_of
from mmdapps.regression.families import Binomial, Exponential, Poisson
from mmdapps.regression.model import Cases
from mmdapps.regression.predict import Predictor
from mmdapps.regression.problem import Fitted, RegressionProblem
from mmdapps.regression.specification import Matrix, Specification
from mmdapps.results import predictive, saving
from mmdapps.results.fit import Fit, Loaded, Restored
from mmdapps.results.notes import unidentified_note
from mmdapps.results.summary import number
from mmdapps.results.warnings import callers_names, listed, warn
from mmdapps.tables import DataFrame
lazy from mmdapps.regression.plot import figure

WIDER: dict[Any, str] = {
    Poisson: 'family="negative_binomial"',
    Exponential: 'family="gamma"',
    Binomial: 'family="beta" on the shares of successes',
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegressionFit(Fit):
    """A fitted regression. `params` holds the coefficients alone, with the intercept first."""

    model: Specification
    df_resid: int  # the unflagged rows, less the coefficients that were estimated
    _covariates: DataFrame | None = field(default=None)  # those that a formula read

    kind = "regression"
    _summary_rows = 250

    @property
    def _state(self) -> Fitted:
        return self._estimate.state

    def _data(self, need: str) -> RegressionProblem:
        problem = super()._data(need)
        assert isinstance(problem, RegressionProblem)
        return problem

    @cached_property
    def _minimised(self) -> float:
        if self._problem is None:
            return self._estimate.squared_mmd
        return self._data("mmd").squared_mmd(self._estimate)

    @property
    def scale(self) -> float:
        """The family's own: for the Gaussian the standard deviation, not the variance."""
        return float(self._state.scale)

    @property
    def tvalues(self) -> pd.Series:
        """Missing where the standard error is 0 or infinite."""
        errors = self.bse
        return self.params / errors.where((errors > 0) & (errors < np.inf))

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, from the t law that `conf_int` uses."""
        tails = special.stdtr(self._uncertainty.degrees_of_freedom, -self.tvalues.abs().to_numpy())
        return pd.Series(2 * tails, self._names)

    def wald_test(self, restrictions: Any) -> wald.WaldTest:
        """An F test of linear `restrictions` on the coefficients.

        They are text such as "a = b, c = 0", a matrix R for R·params = 0, or (R, q) for = q.
        """
        covariance, freedom = self.cov_params().to_numpy(), self._uncertainty.degrees_of_freedom
        return wald.wald_test(restrictions, self._names, self._estimate.values, covariance, freedom)

    @property
    def fittedvalues(self) -> pd.Series:
        """Each input row's mean, or chance of success; missing if it did not enter the fit."""
        problem = self._data("fittedvalues")
        means = self.model.law.mean(self._estimate.values, problem.cases[problem.present])
        return pd.Series(problem.scattered(means), self._labels.index)

    @property
    def resid(self) -> pd.Series:
        """The response, or the share of successes, less `fittedvalues`."""
        problem = self._data("resid")
        return problem.response / problem.trials - self.fittedvalues

    def diagnostics(self) -> pd.DataFrame:
        """Each row's tail probability, flag, residual as a normal score, weight and leverage."""
        with single_threaded_blas():
            diagnosis = self._data("diagnostics").diagnose(self._estimate)
        return super().diagnostics().assign(**diagnosis._asdict())

    @lists_keywords()
    def predict(
        self,
        data: Any = None,
        *,
        interval: str | None = None,
        alpha: float = 0.05,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        rng: Seed = None,
    ) -> Any:
        """The means of new rows, or by default of the fit's own. A row with a gap gets NaN.

        Parameters
        ----------
        data : a table with the formula's columns, or covariates like those of `fit_arrays`.
        interval : "confidence" for the mean or "prediction" for a new response. The result is then
            a frame of `mean`, `mean_se`, `lower` and `upper`, of level 1 − alpha.
        offset, exposure, trials : as in `fit`. One that the fit took from a named column or as a
            number is found in the same way. A binomial's results are shares of successes, or
            counts if `trials` is passed here.
        rng : for a simulator's prediction intervals, which repeat exactly without it.
        """
        check_choice("interval", interval, [None, "confidence", "prediction"])
        tail = check_fraction("alpha", alpha, 0.05) / 2
        given = {"offset": offset, "exposure": exposure, "trials": trials}
        if data is None:
            cases, rows, index = self._own_cases("predict without new rows", given)
        else:
            cases, sheet = self.model.cases(data, given, interval == "prediction")
            rows, index = _complete(cases), sheet.labels.index
        cases, law = cases[rows], self.model.law
        columns = np.full((4 if interval else 1, len(rows)), np.nan)
        if rows.any():
            columns[0, rows] = law.mean(self._estimate.values, cases)
        if interval and rows.any():
            predictor = Predictor(law, self._estimate, self.cov_params().to_numpy(), tail)
            columns[1:, rows] = predictor.confidence(cases)
            if interval == "prediction":
                ends = predictor.prediction(cases, self.df_resid, repeatable(rng))
                ends[:, np.isinf(columns[1, rows])] = [[-np.inf], [np.inf]]
                columns[2:, rows] = ends / np.maximum(cases.trials, 1)
        if trials is not None:
            columns[:, rows] *= cases.trials
            if interval == "prediction":
                columns[2:] = columns[2:].round()
        if interval:
            return pd.DataFrame(columns.T, index, ["mean", "mean_se", "lower", "upper"])
        return columns[0] if index is None else pd.Series(columns[0], index)

    def _own_cases(self, need: str, given: dict[str, Any]) -> tuple[Cases, Array, Any]:
        problem = self._data(need)
        for what, source in given.items():
            if source is not None:
                raise ValueError(f"{what} goes with new rows. Pass those too, as data.")
        return problem.cases, problem.present, self._labels.index

    @lists_keywords()
    def sample(
        self,
        n: int,
        data: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        posterior: Any = None,
        rng: Seed = None,
    ) -> Any:
        """n rows, drawn from `data` or from the fit's unflagged rows, each with a new response.

        The response comes first, then the covariates, and then any offset, exposure and trials.
        A `posterior` varies the parameters from row to row, and `rng` is a seed or Generator. The
        rest is as in `predict`.
        """
        n, generator = check_count("n", n), np.random.default_rng(rng)
        check_output_size(n=n, coefficients=len(self._estimate.values))
        given = {"offset": offset, "exposure": exposure, "trials": trials}
        design, covariates, weights = self.model.design, self._covariates, np.ones(1)
        if data is None:
            cases, rows, _ = self._own_cases("sample without new rows", given)
            rows, weights = rows & ~self._estimate.flagged, self._data("sample").rows.weights
        else:
            cases, sheet = self.model.cases(data, given, True)
            rows = _complete(cases)
            covariates = None if isinstance(design, Matrix) else sheet.selected(design.variables)
        if not rows.any():
            raise ValueError("data has no complete row to draw from.")
        picked = generator.choice(len(rows), n, p=rows * weights / np.sum(rows * weights))
        cases = cases[picked]
        drawn = predictive.in_turn(
            predictive.estimates(self, posterior, n, generator),
            n,
            lambda at, own: self.model.law.draw(at.values, at.state.scale, cases[own], generator),
        )
        if covariates is not None:
            covariates = covariates.iloc[picked].reset_index(drop=True)
        return self.model.table(drawn, cases, covariates, self._labels.container)

    @property
    def _nuisance(self) -> tuple[Parameter, ...]:
        return () if "scale" in self._names else (Parameter("scale", 0),)

    def _at(self, values: Array) -> Estimate:
        own, scale = np.split(values, [len(self._estimate.values)])
        state = self._state._replace(scale=float(scale[0])) if len(scale) else self._state
        return replace(self._estimate, values=own, state=state)

    def plot(self) -> Any:
        """Residuals against fitted values, the rows' weights, and residuals against leverage."""
        self._data("plot")
        fitted, response = self.fittedvalues.to_numpy(), self.model.response[0]
        if counts_successes(self.model.law):
            response = "chance of success"
        return figure(self._title(), response, fitted, self.diagnostics(), self._labels)

    def _title(self) -> str:
        return f"Minimum-MMD fit of {self.model.endog_names}: {self.model.law.name}"

    def _facts(self) -> dict[str, str]:
        model, state, facts = self.model, self._state, super()._facts()
        first = {"Formula": " ".join(model.formula.split())} if model.formula else {}
        if model.levels:
            first["Response"] = f"1 is {model.levels[1]!r}, and 0 is {model.levels[0]!r}"
        if (family := family_of(model.law)) and family.scale_meaning:
            error = f", std err {number(state.scale_error)}" * bool(state.scale_error)
            first["Scale"] = f"{number(state.scale)} ({family.scale_meaning}){error}"
        if not state.own_units:
            facts["Kernel"] += ", in each row's standard deviations"
        if model.covariate_kernel:
            facts["Kernel"] += f"; {model.covariate_kernel} on the covariates"
        freedom = f"{self._uncertainty.degrees_of_freedom:,.0f}"
        facts["Standard errors"] = f"{model.errors}, with {freedom} degrees of freedom"
        return first | facts

    def _figures(self) -> dict[str, list[str]]:
        tests = {"t": self.tvalues, "P>|t|": self.pvalues}
        return super()._figures() | {
            name: ["" if np.isnan(value) else f"{value:.3f}" for value in column]
            for name, column in tests.items()
        }

    def _unidentified(self) -> str | None:
        redundant = list(self._state.redundant)
        others = [name for name in self.bse.index[self.bse == np.inf] if name not in redundant]
        messages = [
            f"Redundant column(s), which the earlier ones determine: {listed(redundant)}. Each has "
            "the coefficient 0 and no finite standard error." * bool(redundant),
            unidentified_note(others),
        ]
        return escape_control_characters(" ".join(filter(None, messages))) or None

    def _overdispersion(self) -> str | None:
        if (ratio := self._state.overdispersion) <= 1:
            return None
        wider = WIDER.get(family_of(self.model.law), "a family with a scale")
        return (
            f"The response shows overdispersion: its variance is {ratio:.1f} times what the family "
            f"allows. That is a wrong family, not bad rows. Use {wider}."
        )

    def _warned(self) -> RegressionFit:
        if message := self._overdispersion():
            warn(message)
        if self.scale == 0 and np.ptp(self.fittedvalues.dropna()) <= 1e-9 * self.resid.abs().max():
            warn(
                "Most responses are equal, so the majority's fit is that constant and the others "
                "are flagged. To fit all rows, pass contamination=0 or use another family."
            )
        return super()._warned()

    def _more_notes(self) -> list[str]:
        exact = "The fit is exact: the unflagged rows lie on it, so the scale and the errors are 0."
        return list(filter(None, [self._overdispersion(), exact * (self.scale == 0)]))

    def _dump_model(self, problem: Problem | None) -> saving.Document:
        document = saved.dump(self.model, self._state, problem is not None)
        document["df_resid"] = self.df_resid
        if problem:
            document["rows"] = saved.dump_rows(self._data("save"), self._covariates)
        return document

    @classmethod
    def _restore_model(cls, loaded: Loaded) -> Restored:
        stored, problem, covariates = loaded.stored, None, None
        model, state = saved.restore(stored, loaded.model)
        if loaded.data:
            problem, covariates = saved.restore_rows(stored["rows"], *loaded.data, model)
        own = {"model": model, "df_resid": int(stored["df_resid"]), "_covariates": covariates}
        return replace(loaded.estimate, state=state), problem, own


def with_formula(fit: Fit, text: str) -> RegressionFit:
    """A loaded fit that may run the code in `text`, and sees the caller's names."""
    if not isinstance(fit, RegressionFit) or isinstance(fit.model.design, Matrix):
        raise ValueError("formula= is for a fit that regression.fit made, and this is not one.")
    design = fit.model.design.vouched_for(text, callers_names())
    return replace(fit, model=replace(fit.model, design=design))


def _complete(cases: Cases) -> Array:
    return finite_rows(cases.design) & np.isfinite(cases.offset)
