"""Models in which the past fixes each step's mean and variance, and a shock does the rest."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.parameters import Parameter
from mmdapps.core.problem import Problem, Rows, Settings
from mmdapps.fitting.distance.refusals import check_options
from mmdapps.timeseries.innovations import law_named
from mmdapps.timeseries.model import SeriesModel

# From the values and each step's cutoff, as in `recursions`, to residuals and variances.
Filter = Callable[[Array, Array], tuple[Array, Array]]


class FilteredModel(SeriesModel):
    """The shock's own parameters come last."""

    memory: int  # steps in which a shock's effect mostly shows
    rule: str  # what makes it stationary, for messages

    def __init__(self, name: str, parameters: list[Parameter], innovations: str) -> None:
        self.law = law_named(innovations)
        self.name = name + (" with Student innovations" if self.law.parameters else "")
        self.parameters = (*parameters, *self.law.parameters)

    @abstractmethod
    def filter(self, series: Array) -> Filter:
        """The filter of one column."""

    @abstractmethod
    def starts(self, series: Array, robust: bool) -> list[list[float]]:
        """Guesses for one column, without the shock's parameters."""

    @abstractmethod
    def searched(self, guess: Array) -> list[Parameter]:
        """The parameters in the coordinates, and with the limits, in which a fit moves them."""

    @abstractmethod
    def sizes(self, values: Array) -> Array:
        """A large change in each of those coordinates."""

    def admits(self, values: Array) -> bool:
        """Whether a search may visit these values."""
        return True

    def walls(self) -> list[tuple[Array, float]]:
        """Limits a·values ≤ b that an estimate must keep, though a search need not."""
        return []

    def natural_edges(self, values: Array) -> list[str]:
        """Parameters that sit at an end of their range without the fit being the worse for it."""
        return []

    def allows(self, values: Array) -> bool:
        return self.admits(values) and all(a @ values <= b + 1e-12 for a, b in self.walls())

    def shape(self, values: Array) -> Array:
        return self.law.shape(values)

    def _slopes(self, state: Callable[[Array], Array], values: Array) -> Array:
        """A row for each parameter. With them, a forecast's start shares the estimates' error."""
        moved, here = values + np.diag(1e-6 * self.sizes(values)), state(values)
        steps = np.maximum(moved.diagonal() - values, 1e-300)
        return np.array([(state(at) - here) / step for at, step in zip(moved, steps, strict=True)])

    def problem(
        self, rows: Rows, settings: Settings, distance: str, options: Mapping[str, Any]
    ) -> Problem:
        from mmdapps.timeseries.problem import FilterProblem

        check_options(distance, options, settings)
        return FilterProblem.checked(rows, settings, self, distance, options.get("cov_type"))

    def predicted(self, values: Array, series: Array) -> tuple[Array, Array]:
        column = np.ascontiguousarray(series[:, 0])
        residuals, variances = self.filter(column)(values, np.full(len(column), np.inf))
        return column - residuals, np.sqrt(variances)

    def __repr__(self) -> str:
        keywords = ", ".join(f"{key}={value!r}" for key, value in self.dump(np.empty(0)).items())
        return f"{type(self).__name__}({keywords})"


def on_line(parameter: Parameter, low: float, high: float) -> Parameter:
    """The parameter as its own coordinate, so that a fit can reach the ends of its range."""
    return Parameter(parameter.name, search=(low, high))


def term(value: float, text: str) -> str:
    """Such as " - 0.3 x[t-1]", for an equation."""
    return f" {'-' if value < 0 else '+'} {abs(value):.4g} {text}"
