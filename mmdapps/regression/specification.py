"""What was fitted, apart from the rows: enough to describe it and to take new rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd

from mmdapps import tables
from mmdapps.core.arrays import Array
from mmdapps.regression.arguments import check_applicable, family_of
from mmdapps.regression.families import Binomial
from mmdapps.regression.inputs import Sheet, read_extras
from mmdapps.regression.model import INTERCEPT, Cases, RegressionModel
lazy from mmdapps.regression.formula import Formula


@dataclass(frozen=True)
class Matrix:
    """The design of `fit_arrays`: the covariates as they came, after any intercept."""

    variables: tuple[Any, ...]  # X's labels, or its positions
    intercept: bool

    @property
    def named(self) -> bool:
        return self.variables != tuple(range(len(self.variables)))

    @property
    def columns(self) -> tuple[str, ...]:
        names = map(str, self.variables) if self.named else (f"x{i + 1}" for i in self.variables)
        return (INTERCEPT,) * self.intercept + tuple(names)

    def design(self, data: Any) -> tuple[Array, Sheet]:
        """For new rows. A table's columns are matched by name, if the fit's had names."""
        width, frame = len(self.variables), None
        if self.named and (
            hasattr(data, "columns") or hasattr(data, "data_vars") or isinstance(data, dict)
        ):
            sheet = Sheet.of(data)
            frame, data = sheet.frame, sheet.selected(self.variables)
        elif np.ndim(data) == 1 and width > 1:  # one row
            labelled = self.named and hasattr(data, "reindex")
            return self.design(dict(data) if labelled else np.asarray(data)[None])
        values, labels = tables.read(
            np.atleast_1d(data) if np.isscalar(data) else data, "X", spare=self.intercept
        )
        if len(labels.columns) != width:
            raise ValueError(
                f"X has {len(labels.columns)} column(s), and the fit had {width}"
                + ", not counting the intercept" * self.intercept
                + "."
            )
        values[:, : self.intercept] = 1
        return values, Sheet(labels, len(values), frame)


type Design = Formula | Matrix  # evaluated lazily: a fit to arrays does not import formulaic


@dataclass(frozen=True)
class Specification:
    """A fit's `model`. The names of its public members are those that statsmodels reads."""

    law: RegressionModel
    design: Design
    response: tuple[str, ...]  # its name, or those of the successes and the failures
    levels: tuple[Any, ...]  # those that 0 and 1 stand for, if the response was not numbers
    sources: dict[str, Any]  # of offset, exposure and trials: a column's name, a number, or None
    errors: str  # how the standard errors are pooled
    covariate_kernel: str | None  # as the summary shows it

    @property
    def formula(self) -> str | None:
        return getattr(self.design, "text", None)

    @property
    def endog_names(self) -> str:
        return " + ".join(self.response)

    @property
    def exog_names(self) -> list[str]:
        return [parameter.name for parameter in self.law.coefficients(self.design.columns)]

    def cases(self, data: Any, given: dict[str, Any], need_trials: bool) -> tuple[Cases, Sheet]:
        """New rows. The offset is NaN where it or the number of trials is missing."""
        check_applicable(self.law, given)
        design, sheet = self.design.design(data)
        given, sources = dict(given), self.sources
        if family_of(self.law) is Binomial:
            sources = {"trials": None} | sources
        for what, source in sources.items():
            if given[what] is None and (need_trials or what != "trials"):
                if source is None or (isinstance(source, str) and source not in sheet.names):
                    column = f", from the column {source!r}" * (source is not None)
                    raise ValueError(
                        f"The fit has {what}{column}, and the new rows need it too. Pass {what}= "
                        "with one number, or one for each row."
                    )
                given[what] = source
        extras = read_extras(given, sheet)
        offset = np.where(extras.absent, np.nan, extras.offset)
        return Cases(self.design.columns, design, offset, extras.trials), sheet

    def table(self, drawn: Array, cases: Cases, covariates: Any, container: str) -> Any:
        """Simulated rows, in the kind of container that the data came in."""
        if covariates is None:
            names = [name + "_" * (name in self.response) for name in cases.columns]
            covariates = pd.DataFrame(cases.design, columns=names)
            if self.design.intercept:
                covariates = covariates.drop(columns=INTERCEPT, errors="ignore")
        response: dict[Any, Any] = dict(
            zip(self.response, [drawn, cases.trials - drawn], strict=False)
        )
        if self.levels and np.ndim(cases.trials) == 0:
            response[self.response[0]] = pd.Index(self.levels)[drawn.astype(int)]
        table = pd.DataFrame(response | {n: c for n, c in covariates.items() if n not in response})
        for what, source in self.sources.items():
            name = source if isinstance(source, str) else what
            if what != "trials" and {"offset", "exposure"} <= {
                *self.sources
            }:  # only their sum is kept
                table["offset"] = cases.offset
            elif name not in table:
                own = cases.trials if what == "trials" else cases.offset
                table[name] = np.exp(own) if what == "exposure" else own
        if container == "polars":
            import polars as pl

            return pl.DataFrame({str(name): column.tolist() for name, column in table.items()})
        if container == "xarray":
            return table.rename_axis("draw").to_xarray()
        return table.to_numpy() if container == "numpy" else table
