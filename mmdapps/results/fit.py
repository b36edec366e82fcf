"""The result that every fit returns."""

import math
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, islice, zip_longest
from typing import Any, ClassVar, NamedTuple, Self, TextIO

import numpy as np
from scipy import special
lazy import pandas as pd
lazy import xarray as xr

from mmdapps.core.arrays import Array
from mmdapps.core.bounds import Bound, Scatter, scatter
from mmdapps.core.checks import check_choice, check_fraction, lists_keywords
from mmdapps.core.devices import using
from mmdapps.core.kernels import Kernel, is_built_in
from mmdapps.core.noise import Seed
from mmdapps.core.optimizers import minimize
from mmdapps.core.parameters import Parameter
from mmdapps.core.problem import Estimate, Problem, Rows, Settings, Uncertainty
from mmdapps.core.text import escape_control_characters
from mmdapps.core.whitened import unwrapped
from mmdapps.results import resampling, saving
from mmdapps.results.notes import row_notes, unidentified_note
from mmdapps.results.redaction import redact_notes
from mmdapps.results.summary import Summary, Table, number
from mmdapps.results.warnings import ConvergenceWarning, IdentificationWarning, listed, warn
from mmdapps.tables import Labels

SUMMARY_ROWS = 40


class Loaded(NamedTuple):
    """The shared parts of a saved fit, and the code that was passed to `load`."""

    stored: saving.Document  # what `_dump_model` returned
    estimate: Estimate
    labels: Labels
    data: tuple[Rows, Settings] | None
    model: Any
    kernel: Any


Restored = tuple[Estimate, Problem | None, dict[str, Any]]  # the last has a subclass's own fields


def intervals(estimate: Estimate, uncertainty: Uncertainty, alpha: float) -> list[Any]:
    reach = -special.stdtrit(uncertainty.degrees_of_freedom, alpha / 2) * uncertainty.errors
    rows = zip(estimate.parameters, estimate.values.tolist(), reach.tolist(), strict=True)
    return [parameter.interval(value, half) for parameter, value, half in rows]


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ABC):
    """A fitted model. It is immutable: every pandas object that it hands out is a new one."""

    _estimate: Estimate
    _labels: Labels
    _problem: Problem | None  # None when loaded from a file without the data
    _saved_notes: tuple[str, ...] = ()

    kind: ClassVar[str]  # names the application in a saved file
    _summary_rows: ClassVar[int] = SUMMARY_ROWS

    @abstractmethod
    def sample(self, n: int, *, posterior: Any = None, rng: Seed = None) -> Any:
        """n new rows, labelled like the input; predictive ones with a `bayes.sample` posterior.

        Without an `rng`, each call draws afresh.
        """

    @abstractmethod
    def plot(self) -> Any:
        """A matplotlib figure of the data against the fitted model."""

    @abstractmethod
    def _title(self) -> str: ...

    @abstractmethod
    def _dump_model(self, problem: Problem | None) -> saving.Document:
        """What `sample` needs beyond the estimate, and what it takes to rebuild `problem`.

        Without a `problem` it holds no row label and no data value, except a forecast's origin.
        """

    @classmethod
    @abstractmethod
    def _restore_model(cls, loaded: Loaded) -> Restored: ...

    def _at(self, values: Array) -> Estimate | None:
        """The estimate at other values, ready to simulate; None if they make no model together.

        Values for `_nuisance` may follow those of the parameters.
        """
        return replace(self._estimate, values=values)

    @property
    def _nuisance(self) -> tuple[Parameter, ...]:
        """What a posterior may hold beside `params`."""
        return ()

    def _more_tables(self) -> list[Table]:
        return []

    def _more_notes(self) -> list[str]:
        return []

    def _hac(self) -> bool:
        return self._uncertainty.degrees_of_freedom < math.inf

    def _units(self) -> list[str]:
        """Of the first parameters, for the summary."""
        return []

    @property
    def _names(self) -> list[str]:
        return [parameter.name for parameter in self._estimate.parameters]

    @property
    def _uncertainty(self) -> Uncertainty:
        assert self._estimate.uncertainty is not None
        return self._estimate.uncertainty

    def _data(self, need: str) -> Problem:
        if self._problem is None:
            raise ValueError(f"{need} needs the data, and this fit was saved without data=True.")
        return self._problem

    @property
    def params(self) -> pd.Series:
        """The estimates, in the data's units."""
        return pd.Series(self._estimate.values, index=self._names, copy=True)

    @property
    def bse(self) -> pd.Series:
        """Standard errors: 0 for a fixed parameter, infinite for one that is not identified."""
        return pd.Series(self._uncertainty.errors, index=self._names, copy=True)

    def cov_params(self) -> pd.DataFrame:
        """The estimates' covariance."""
        covariance = self._uncertainty.matrix()
        if covariance is None:
            raise ValueError(
                f"The covariance of more than {saving.LARGEST_SAVED_COVARIANCE} parameters is not "
                "saved. The standard errors are in bse; for the matrix, save with data=True."
            )
        return pd.DataFrame(covariance, index=self._names, columns=self._names, copy=True)

    @lists_keywords()
    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals of level 1 − alpha: the lower ends in column 0, the upper ends in column 1.

        For a parameter with a bounded domain they are symmetric in its logarithm or logit, and
        for degrees of freedom in their inverse.
        """
        ends = intervals(self._estimate, self._uncertainty, check_fraction("alpha", alpha, 0.05))
        return pd.DataFrame(ends, index=self._names, columns=[0, 1])

    @property
    def nobs(self) -> int:
        """The rows that entered the fit, flagged ones included."""
        return self._estimate.nobs

    @property
    def converged(self) -> bool:
        """If false, the summary says why, and the estimate is the last one reached."""
        return not self._estimate.failures

    @property
    def mmd(self) -> float:
        """The distance D between the fitted model and the unflagged rows; NaN for other fits."""
        return self.discrepancy if self.distance == "mmd" else math.nan

    @property
    def distance(self) -> str:
        """The name of the distance that was minimised."""
        return self._estimate.distance

    @property
    def discrepancy(self) -> float:
        """The minimised distance."""
        return math.sqrt(self._minimised) if self.distance == "mmd" else self._minimised

    @cached_property
    def _minimised(self) -> float:
        return self._estimate.squared_mmd

    @cached_property
    def _scatter(self) -> Scatter | str:
        """What the bounds need, or why there are none."""
        saved = self._estimate.saved_scatter
        if isinstance(saved, tuple):
            return Scatter(*saved)
        if self.distance != "mmd":
            return f"it is a theorem about the MMD, and this fit minimised {self.distance!r}"
        if self._problem is None:
            return saved or "the file it was loaded from holds neither a bound nor the data"
        if not is_built_in(unwrapped(self._estimate.kernel)):
            return "it needs a kernel that is known to lie between 0 and 1, as the built-in ones do"
        try:
            seen = self._problem.seen(self._estimate)
        except ValueError as error:  # a loaded fit may lack the model's code
            return str(error).rstrip(".")
        if seen is None:
            return (
                "it is proved for one sample against one law, whereas a copula is fitted to ranks, "
                "and a regression or an SDE's transitions give each row a law of its own"
            )
        return scatter(seen)

    @lists_keywords()
    def bound(self, level: float | None = None) -> Bound:
        """By how much D(fit, truth) may exceed the least that the model can reach, at any n.

        `.plain` is 2/√n, and `.variance_aware` is Wolfer and Alquier's tighter 2√(v/n). They bound
        the mean or, with a `level`, hold with that probability. For rows in time order they allow
        for the dependence, which is estimated. They are proved for `contamination=0` and a kernel
        chosen without the data. Otherwise they are a guide, for the law of the unflagged rows.
        """
        level = None if level is None else check_fraction("level", level, 0.95)
        if isinstance(self._scatter, str):
            raise ValueError(f"This fit has no finite-sample bound: {self._scatter}.")
        return self._scatter.bound(level)

    @property
    def kernel(self) -> Kernel | None:
        """With its bandwidth on the scale that it saw; None for another distance."""
        return self._estimate.kernel if self.distance == "mmd" else None

    @property
    def contamination(self) -> float:
        """The share of the data that the model leaves unexplained: dirt, or a wrong model."""
        return self._estimate.contamination

    @property
    def outliers(self) -> pd.Series:
        """Whether each input row is flagged; missing where the row did not enter the fit."""
        self._data("outliers")
        # The estimate may hold only the small tail probabilities, which are all that flags need.
        return self._by_row(self._estimate.tail_probability, self._estimate.flagged)["outlier"]

    def diagnostics(self) -> pd.DataFrame:
        """Each input row's tail probability under the fitted model, and its flag."""
        tail = self._data("diagnostics").tail_probability(self._estimate)
        return self._by_row(tail, self._estimate.flagged)

    def _by_row(self, tail: Array, flagged: Array) -> pd.DataFrame:
        """From the problem's rows to the input's."""
        columns = {
            "tail_probability": tail,
            "outlier": pd.arrays.BooleanArray(flagged, np.isnan(tail)),
        }
        return pd.DataFrame(columns, self._labels.index, copy=True)

    def _unidentified(self) -> str | None:
        lost = [
            p.name for p in compress(self._estimate.parameters, self._uncertainty.errors == np.inf)
        ]
        return unidentified_note(lost)

    def _failure(self) -> str:
        return "The fit did not converge. " + listed(list(self._estimate.failures), 4, " ")

    def _warned(self) -> Self:
        if not self.converged:
            warn(self._failure(), ConvergenceWarning)
        if message := self._unidentified():
            warn(message, IdentificationWarning)
        return self

    def _row_notes(self) -> list[str]:
        if self._problem is None:
            return list(self._saved_notes)
        return row_notes(self._estimate, self._problem.rows, self._labels)

    def _facts(self) -> dict[str, str]:
        minimised = {self.distance: number(self.discrepancy)}
        if self.distance == "mmd":
            minimised = {
                "Unexplained share": f"{self.contamination:.2%}",
                "Kernel": repr(self.kernel),
                "MMD": number(self.mmd),
            }
        if isinstance(self._scatter, Scatter):
            bound = self.bound()
            minimised["Bound on excess MMD"] = (
                f"{number(bound.plain)}, variance-aware {number(bound.variance_aware)}"
            )
        return {
            "Observations": f"{self.nobs:,}",
            **minimised,
            "Standard errors": self._uncertainty.method or ("HAC" if self._hac() else "sandwich"),
            "Converged": "yes" if self.converged else "no",
        }

    def _figures(self) -> dict[str, list[str]]:
        """The summary's columns before the intervals."""
        return {
            "estimate": list(map(number, self.params)),
            "std err": list(map(number, self.bse)),
        }

    @lists_keywords()
    def summary(self, alpha: float = 0.05) -> Summary:
        """Estimates, intervals of level 1 − alpha and flagged rows, as text, HTML and LaTeX."""
        facts: list[tuple[str, ...]] = list(self._facts().items())
        ends, figures = self.conf_int(alpha), self._figures()
        header = ("", *figures, f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]")
        units = zip_longest(self._names, self._units())
        names = [f"{name} ({unit})" if unit else name for name, unit in units]
        columns = names, *figures.values(), map(number, ends[0]), map(number, ends[1])
        rows = list(islice(zip(*columns, strict=True), self._summary_rows))
        if len(names) > len(rows):
            rows.append((f"and {len(names) - len(rows):,} more", *[""] * len(header[1:])))
        problems = [None if self.converged else self._failure(), self._unidentified()]
        return Summary(
            self._title(),
            [Table(None, facts), Table(header, rows), *self._more_tables()],
            [*filter(None, problems), *self._row_notes(), *self._more_notes()],
        )

    @lists_keywords()
    def profile(self, name: str, values: Any = None) -> pd.Series:
        """The least objective at these `values` of parameter `name`; by default ±4 errors."""
        check_choice("parameter", name, self._names)
        problem, position = self._data("profile"), self._names.index(name)
        parameter = self._estimate.parameters[position]
        if values is None:
            value, error = self._estimate.values[position], self._uncertainty.errors[position]
            reach = 4 * error if 0 < error < math.inf else abs(value) / 2 or 0.5
            low, high = np.clip(parameter.interval(value, reach), *parameter.limits)
            values = np.linspace(low, high, 41)
        values = [parameter.checked(value, "values") for value in np.ravel(values).tolist()]
        with using(problem.settings.device):
            objective, space, x = problem.objective(self._estimate, name)
            held = (space.holding(name, value) for value in values)
            heights = [minimize(objective, s, s.clip(x), "gauss-newton").value for s in held]
        title = "squared_mmd" if self.distance == "mmd" else self.distance
        return pd.Series(heights, index=pd.Index(values, name=name), name=title)

    @lists_keywords()
    def bootstrap(
        self,
        n: int = 200,
        *,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> resampling.Bootstrap:
        """n refits to resampled rows; in blocks if the rows are ordered in time.

        `rng`, `n_jobs` and `progress` are as in a fit.
        """
        problem = self._data("bootstrap")
        return resampling.bootstrap(
            problem, self._estimate, n, rng=rng, n_jobs=n_jobs, progress=progress
        )

    @lists_keywords()
    def gof(
        self,
        n: int = 199,
        *,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> resampling.GoodnessOfFit:
        """Test the model on the unflagged rows, by n refits to simulated data.

        `rng`, `n_jobs` and `progress` are as in a fit.
        """
        problem = self._data("gof")
        return resampling.goodness_of_fit(
            problem, self._estimate, n, rng=rng, n_jobs=n_jobs, progress=progress
        )

    def to_xarray(self) -> Any:
        """A Dataset of the estimates and, if the fit has its data, the rows' diagnostics."""
        ends = self.conf_int()
        columns = {"params": self.params, "bse": self.bse, "lower": ends[0], "upper": ends[1]}
        dataset = xr.Dataset(
            {name: ("parameter", column.to_numpy()) for name, column in columns.items()},
            coords={"parameter": self._names},
            attrs={
                "model": self._title(),
                "distance": self.distance,
                "kernel": repr(self.kernel),
                "nobs": self.nobs,
                "mmd": self.mmd,
                "contamination": self.contamination,
                "converged": int(self.converged),
            },
        )
        if self._problem is not None:
            rows = self.diagnostics()
            dataset["tail_probability"] = "row", rows["tail_probability"].to_numpy(copy=True)
            dataset["outlier"] = "row", rows["outlier"].to_numpy(bool, na_value=False)
            dataset.coords["row"] = "row", rows.index.to_flat_index()
        return dataset

    @lists_keywords()
    def save(self, path: str | os.PathLike[str] | TextIO, *, data: bool = False) -> None:
        """Write JSON for `mmdapps.load` to a `path` or open file.

        Unless `data` is true, the file holds no row label and no data value, except the state that
        forecasts start from. A copula's margins are then saved as a smooth fit.
        """
        problem = self._data("save(data=True)") if data else None
        estimate, found = replace(self._estimate, squared_mmd=self._minimised), self._scatter
        notes = self._row_notes()
        if not data:
            estimate = replace(estimate, kernel=saving.redact_kernel(estimate.kernel))
            notes = redact_notes(notes)
        document = {
            "kind": self.kind,
            "estimate": saving.dump_estimate(estimate, self._uncertainty),
            "labels": saving.dump_labels(self._labels),
            "notes": notes,
            "model": self._dump_model(problem),
            "scatter": found._asdict() if isinstance(found, Scatter) else found,
        }
        if problem:
            whole = replace(estimate, tail_probability=problem.tail_probability(estimate))
            document["data"] = saving.dump_data(problem.rows, problem.settings, whole, self._labels)
        saving.write(path, document)

    @classmethod
    def restore(cls, document: saving.Document, model: Any, kernel: Any) -> Self:
        estimate, labels = (
            saving.restore_estimate(document, kernel),
            saving.restore_labels(document),
        )
        data = saving.restore_data(document["data"], estimate) if "data" in document else None
        loaded = Loaded(document["model"], estimate, labels, data, model, kernel)
        estimate, problem, own = cls._restore_model(loaded)
        return cls(estimate, labels, problem, tuple(document["notes"]), **own)

    def __repr__(self) -> str:
        pairs = zip(self._names, self._estimate.values, strict=True)
        shown = listed([f"{name}={number(value)}" for name, value in pairs], 6)
        return escape_control_characters(f"<{self._title()}: {shown}>")
