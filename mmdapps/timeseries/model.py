"""What `timeseries.fit` needs to know about a model of a stationary series."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.parameters import Parameter
from mmdapps.core.problem import Estimate, Problem, Rows, Settings


class SeriesModel(ABC):
    """A series is an (n, d) array of evenly spaced steps, oldest first, with NaN in the gaps.

    A model pickles. `values` are its parameters, in the order of `parameters`.
    """

    name: str  # for titles, such as "GARCH(1, 1)"
    parameters: tuple[Parameter, ...]

    univariate = True
    for_returns = False  # its values are uncorrelated, so a persistent series must be prices
    switches = False  # it may stay at one level for long, which looks like a random walk
    tunable = False  # it takes kernel="tuned"
    least_rows = 30

    @abstractmethod
    def problem(
        self, rows: Rows, settings: Settings, distance: str, options: Mapping[str, Any]
    ) -> Problem:
        """The unsolved problem, or a ValueError for a distance or setting that it cannot serve.

        The rows are a series, and their timeline is in order. `options` are the user's keywords,
        and are empty for a loaded fit.
        """

    @abstractmethod
    def simulate(self, values: Array, steps: int, rng: np.random.Generator) -> Array:
        """A new series from the stationary law."""

    @abstractmethod
    def origin(self, values: Array, series: Array, rng: np.random.Generator) -> Array:
        """What the future depends on, given the series so far. It is saved with the fit."""

    def redact_origin(self, origin: Array) -> Array:
        """`origin` without the observations that `forecast` does not read."""
        return origin

    @abstractmethod
    def forecast(
        self, values: Array, origin: Array, steps: int, count: int, rng: np.random.Generator
    ) -> Array:
        """(count, steps, d) futures. `values` may differ from the origin's by their error."""

    def moments(self, values: Array, origin: Array, steps: int) -> tuple[Array, Array] | None:
        """The future steps' means and standard deviations, if they have a closed form."""
        return None

    def predicted(self, values: Array, series: Array) -> tuple[Array, Array]:
        """The mean and standard deviation of each step, given the steps before: two (n,) arrays."""
        raise ValueError(f"{self.name} has no law for one step given the past.")

    def states(self, values: Array, series: Array) -> Array:
        """(n, k): the chance of each hidden state at each step, given the whole series."""
        raise ValueError(f"{self.name} has no hidden states to choose among.")

    def allows(self, values: Array) -> bool:
        """Whether values within the parameters' domains make a stationary model together."""
        return True

    def equation(self, values: Array) -> list[str]:
        """Lines for the summary."""
        return []

    def notes(self, estimate: Estimate) -> list[str]:
        """What else the summary should say."""
        return []

    @abstractmethod
    def dump(self, values: Array) -> dict[str, Any]:
        """For a saved fit: by default, the keywords that make this model again."""

    @classmethod
    def restore(cls, stored: dict[str, Any], estimate: Estimate, supplied: Any) -> Self:
        """The model from its dump. `supplied` is the `model` that was passed to `load`."""
        return cls(**stored)
