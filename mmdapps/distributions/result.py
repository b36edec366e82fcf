"""The result of `distributions.fit`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
lazy import pandas as pd

from mmdapps.core.arrays import Array
from mmdapps.core.problem import Estimate, Problem, Rows, Settings
from mmdapps.distributions import registry
from mmdapps.distributions.law import Law
from mmdapps.distributions.mixture import MixtureProblem
from mmdapps.distributions.problem import Choices, LawProblem
from mmdapps.fitting.distance import method_name, with_distance
from mmdapps.fitting.result import RowsFit
from mmdapps.results import saving
from mmdapps.results.fit import Loaded, Restored
from mmdapps.results.redaction import redact_notes
lazy from mmdapps.distributions.plot import line_figure


def mmd_problem(model: Any, rows: Rows, settings: Settings, on_scores: bool) -> Problem:
    if isinstance(model, Law):
        return LawProblem(rows, settings, model, on_scores)
    if on_scores and model.has_cdf and model.count > 1:
        return MixtureProblem(rows, settings, model)
    return model.problem(rows, settings)


@dataclass(frozen=True, eq=False, repr=False)
class DistributionFit(RowsFit):
    """A fitted distribution."""

    _on_scores: bool = field(kw_only=True)

    kind = "distribution"

    @property
    def family(self) -> str:
        """The name of the fitted law."""
        return self._model.name

    def _at(self, values: Array) -> Estimate | None:
        valid = isinstance(self._model, Law) or self._model.components(values).valid()
        return super()._at(values) if valid else None

    def _on_line(self, name: str, function: Callable[[Array, Array], Array], at: Any) -> Any:
        if not self._model.has_cdf:
            raise ValueError(f"{name} is for a law of one column that has more than one value.")
        points = np.asarray(at, dtype=float)
        found, known = np.full(points.shape, np.nan), ~np.isnan(points)
        with np.errstate(all="ignore"):
            found[known] = function(self._estimate.values, points[known])
        return pd.Series(found, at.index, name=name) if isinstance(at, pd.Series) else found[()]

    def cdf(self, x: Any) -> Any:
        """P(X ≤ x) under the fitted law."""
        return self._on_line("cdf", self._model.cdf, x)

    def ppf(self, q: Any) -> Any:
        """The fitted law's quantiles at the probabilities `q`."""
        if np.any((np.asarray(q) < 0) | (np.asarray(q) > 1)):
            raise ValueError(f"q must lie from 0 to 1, such as 0.99, not {q!r}.")
        return self._on_line("ppf", self._model.quantile, q)

    def to_scipy(self) -> Any:
        """The fitted law as a frozen distribution of scipy.stats, for its density and moments."""
        if not isinstance(self._model, Law):
            raise ValueError(f"to_scipy is not for {self.family}; see mean and covariance.")
        return self._model.to_scipy(self._estimate.values)

    def _moment(self, name: str) -> Array:
        moments = {} if isinstance(self._model, Law) else self._model.moments(self._estimate.values)
        if name not in moments:
            raise AttributeError(f"A fit of {self.family} has no {name}; see params.")
        return moments[name]

    @property
    def mean(self) -> pd.Series | pd.DataFrame:
        """Of a multivariate normal law or a point mass; a mixture has a row for each component."""
        mean, columns = self._moment("mean"), list(self._labels.columns)
        if mean.ndim == 1:
            return pd.Series(mean, columns, copy=True)
        return pd.DataFrame(mean, self.weights.index, columns, copy=True)

    @property
    def covariance(self) -> pd.DataFrame:
        """Of a multivariate normal law. For a mixture, `.loc[1]` is the first component's."""
        matrices, columns = self._moment("covariance"), list(self._labels.columns)
        if matrices.ndim == 2:
            return pd.DataFrame(matrices, columns, columns, copy=True)
        frames = [pd.DataFrame(matrix, columns, columns) for matrix in matrices]
        return pd.concat(frames, keys=self.weights.index)

    @property
    def weights(self) -> pd.Series:
        """Of a mixture's components."""
        weights = self._moment("weights")
        return pd.Series(weights, pd.RangeIndex(1, len(weights) + 1, name="component"), copy=True)

    def plot(self) -> Any:
        """The data's histogram beside the fitted law, with the flagged rows marked."""
        if not self._model.has_cdf:
            return super().plot()
        rows = self._data("plot").rows
        return line_figure(self._title(), self._labels, rows, self._model, self._estimate)

    def _title(self) -> str:
        name = f"the {self.family} law" if isinstance(self._model, Law) else self.family
        return f"{method_name(self.distance)} fit of {name}"

    @property
    def _choices(self) -> Choices | None:
        state = self._estimate.state
        return state if isinstance(state, Choices) and self.distance == "mmd" else None

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        if self._choices and self._on_scores:
            facts["Kernel"] += " on the Fisher scores"
        return facts

    def _more_notes(self) -> list[str]:
        return list(self._choices.notes) if self._choices else []

    def _dump_model(self, problem: Problem | None) -> saving.Document:
        model, choices = self._model, self._choices
        if choices and problem is None:
            # Only refits use the anchor, and it can hold the data's extremes or median.
            choices = choices._replace(anchor=np.empty(0), notes=redact_notes(choices.notes))
        return {
            "law": model.dump(self._estimate.values) if isinstance(model, Law) else model.dump(),
            "on_scores": self._on_scores,
            "choices": choices and choices._asdict(),
        }

    @classmethod
    def _restore_model(cls, loaded: Loaded) -> Restored:
        stored, estimate, labels, data, supplied, _ = loaded
        model = registry.restore(stored["law"], estimate.parameters, labels.columns, supplied)
        if choices := stored["choices"]:
            aside, flagged = (np.array(choices[name], dtype=int) for name in ("aside", "flagged"))
            state = Choices(saving.floats(choices["anchor"]), aside, flagged, choices["notes"])
            estimate = replace(estimate, state=state)
        base = data and mmd_problem(model, *data, stored["on_scores"])
        problem = base and with_distance(base, model, estimate.distance, {})
        return estimate, problem, {"_model": model, "_on_scores": stored["on_scores"]}
