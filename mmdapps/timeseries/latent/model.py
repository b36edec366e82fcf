"""What the problem on windows needs to know about a model with a hidden state."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.parameters import Parameter, Space
from mmdapps.core.problem import Problem, Rows, Settings
from mmdapps.timeseries.model import SeriesModel

if TYPE_CHECKING:
    from mmdapps.timeseries.latent.embedding import PathEmbedding
    from mmdapps.timeseries.latent.problem import WindowProblem


class LatentModel(SeriesModel):
    """A pilot fit fixes what the kernel sees of the window that ends at each step: its scores."""

    has_density = False
    bandwidth: float  # by default, for each √parameter

    @abstractmethod
    def paths(self, values: Array, count: int, steps: int, rng: np.random.Generator) -> Array:
        """(count, steps, d) independent series from the stationary law."""

    @abstractmethod
    def pilot(self, problem: WindowProblem, start: Array | None) -> Array:
        """The coordinates of a rough, robust fit. A replicate has a `start`."""

    @abstractmethod
    def tails(self, values: Array, series: Array) -> Array:
        """Each step's tail probability."""

    @abstractmethod
    def embedding(self, series: Array, space: Space, x: Array, seed: int) -> PathEmbedding:
        """With the scores at the pilot x as its view."""

    @abstractmethod
    def misfit(self, values: Array, series: Array) -> float:
        """The statistic of the goodness-of-fit test."""

    def searched(self, series: Array) -> list[Parameter]:
        """The parameters, with the limits in which a fit to this series moves them."""
        return list(self.parameters)

    def resting(self, values: Array, count: int) -> Array:
        """A standard error for each parameter that too few steps bear on to simulate, or else 0."""
        return np.zeros(len(values))

    def problem(
        self, rows: Rows, settings: Settings, distance: str, options: Mapping[str, Any]
    ) -> Problem:
        from mmdapps.timeseries.latent.problem import WindowProblem

        return WindowProblem.checked(rows, settings, self, distance, options)

    def simulate(self, values: Array, steps: int, rng: np.random.Generator) -> Array:
        return self.paths(values, 1, steps, rng)[0]
