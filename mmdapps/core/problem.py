"""What an application supplies, and what it returns. Resampling and tests are written on these."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.covariance import Influences, Timeline
from mmdapps.core.devices import CPU, Device
from mmdapps.core.kernels import Gaussian, Kernel
from mmdapps.core.objectives import LEAST_SHARE, Objective, Sample, best_share
from mmdapps.core.optimizers import Solution
from mmdapps.core.parameters import Constraints, Parameter, Space
from mmdapps.core.scale import spread_rows


class TooFewRows(ValueError):
    """The rows that carry weight are too few, or too alike, to be fitted."""


@dataclass(frozen=True)
class Rows:
    """The data: (n, d) values with NaN where missing, row weights, and the order in time."""

    values: Array
    weights: Array
    timeline: Timeline | None = None

    def thinned(self, present: Array, most: int) -> Rows:
        """At most so many of the rows that are present; in runs, if they are ordered in time."""
        if present.sum() <= most:
            return self
        if self.timeline:
            order = self.timeline.order[present[self.timeline.order]]
            starts = np.linspace(0, len(order) - most // 8, 8).astype(int)
            kept = order[(starts[:, None] + np.arange(most // 8)).ravel()]
        else:
            kept = np.flatnonzero(present)[spread_rows(int(present.sum()), most)]
        timeline = self.timeline and Timeline(np.arange(len(kept)))
        return Rows(np.asfortranarray(self.values[kept]), self.weights[kept], timeline)


@dataclass(frozen=True)
class Settings:
    """The options that mean the same in every fit."""

    kernel: Kernel = field(default_factory=Gaussian)
    robust: bool = True
    optimizer: str = "auto"
    constraints: Constraints = field(default_factory=Constraints)
    seed: int = 0
    n_jobs: int | None = None
    progress: bool | None = None
    efficiency: float | None = None  # that the bandwidth must keep, in a model with a density
    tuned: bool = False  # the bandwidth is chosen by the sandwich variance
    device: Device = CPU
    pilot: bool = False  # the fit only starts another, so costly standard errors are skipped


@dataclass(frozen=True)
class Uncertainty:
    """Standard errors in the user's units. A large covariance is computed only on request."""

    errors: Array
    covariance: Array | Callable[[], Array] | None
    degrees_of_freedom: float = math.inf
    method: str = ""  # "bootstrap" where no sandwich exists

    @classmethod
    def of(cls, influences: Influences, timeline: Timeline | None) -> Uncertainty:
        covariance = influences.covariance(timeline)
        freedom = timeline.degrees_of_freedom if timeline else math.inf
        return cls(np.sqrt(covariance.diagonal()), covariance, freedom)

    def matrix(self) -> Array | None:
        return self.covariance() if callable(self.covariance) else self.covariance


@dataclass(frozen=True)
class Estimate:
    """A solved problem."""

    parameters: tuple[Parameter, ...]
    values: Array
    uncertainty: Uncertainty | None  # None for a replicate
    kernel: Kernel
    squared_mmd: float
    contamination: float
    nobs: int
    tail_probability: Array  # of each input row; NaN where it did not enter the fit
    flagged: Array
    failures: tuple[str, ...] = ()
    state: Any = None  # what the application needs to sample, or to solve a replicate
    distance: str = "mmd"  # with another, `squared_mmd` is that distance's minimised value
    saved_scatter: tuple[Any, ...] | str | None = None  # once loaded: for its bounds, or why none


class Seen(NamedTuple):
    """The rows as the kernel sees them, for the bounds. The kernel depends on x − y alone."""

    kernel: Kernel
    points: Array
    weights: Array
    timeline: Timeline | None


@dataclass(frozen=True)
class Problem(ABC):
    """A model, data and options. It pickles, so its replicates can run in other processes."""

    rows: Rows
    settings: Settings

    @cached_property
    def present(self) -> Array:
        """The rows that enter the fit: complete, and with weight."""
        return (self.rows.weights > 0) & finite_rows(self.rows.values)

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.settings.seed)

    @abstractmethod
    def solve(self, like: Estimate | None = None) -> Estimate:
        """Fit. A replicate starts from `like`, keeps its choices and needs no standard errors."""

    @abstractmethod
    def objective(self, estimate: Estimate, name: str) -> tuple[Objective, Space, Array]:
        """The objective that determined parameter `name`, its space and its minimum."""

    @abstractmethod
    def simulate(self, estimate: Estimate, rng: np.random.Generator) -> Array:
        """Values shaped like the user's, gaps included, from the fitted model."""

    def concluded(
        self, space: Space, solution: Solution, flagged: Array, overlap: float
    ) -> dict[str, Any]:
        """What every estimate says of a solution, given its `overlap` with the unflagged rows."""
        robust = self.settings.robust
        kept = 1 - float(np.average(flagged, weights=self.rows.weights * self.present))
        return {
            "contamination": 1 - kept * best_share(overlap, robust),
            "nobs": int(np.count_nonzero(self.present)),
            "flagged": flagged,
            "failures": (*failures(space, solution), *minority(kept * overlap, robust)),
        }

    def seen(self, estimate: Estimate) -> Seen | None:
        """The sample whose embedding was fitted, if the objective is the marginal one."""
        return None

    def resampler(self, estimate: Estimate) -> Callable[[Sample, Array], Sample] | None:
        """How the marginal objective's sample takes new row weights, if a refit needs no more."""
        return None

    def tail_probability(self, estimate: Estimate) -> Array:
        """Of every row, also where the fit needed only the small ones."""
        return estimate.tail_probability

    def misfit(self, estimate: Estimate) -> float:
        """The statistic of the goodness-of-fit test."""
        return float((estimate.nobs - estimate.flagged.sum()) * estimate.squared_mmd)

    def with_values(self, values: Array) -> Self:
        return replace(self, rows=replace(self.rows, values=values))

    def quiet(self) -> Self:
        """This problem as one task among many: no workers and no progress bar of its own."""
        return replace(self, settings=replace(self.settings, n_jobs=1, progress=False))

    def reweighted(self, factors: Array) -> Self:
        return replace(self, rows=replace(self.rows, weights=self.rows.weights * factors))

    def clusters(self) -> Array | None:
        """Each row's cluster, numbered from 0, where whole clusters are resampled."""
        return None

    def resampling_counts(self, rng: np.random.Generator) -> Array:
        """How often one bootstrap replicate draws each row: singly, by cluster, or in blocks."""
        if (clusters := self.clusters()) is not None:
            count = clusters.max() + 1
            return np.bincount(rng.integers(count, size=count), minlength=count)[clusters]
        count, timeline = len(self.rows.values), self.rows.timeline
        if timeline is None:
            return np.bincount(rng.integers(count, size=count), minlength=count)
        starts = rng.integers(count, size=-(-count // timeline.lags))
        drawn = (starts[:, None] + np.arange(timeline.lags)).ravel()[:count] % count
        return np.bincount(timeline.order[drawn], minlength=count)


def failures(space: Space, solution: Solution) -> list[str]:
    """Why a solution does not count as converged."""
    found = [solution.failure] if solution.failure else []
    for axis in np.flatnonzero(space.on_edge(solution.x)):
        parameter = space.parameters[axis]
        upper = bool(solution.x[axis] >= space.upper[axis])
        found.append(
            f"{parameter.name} is on the {'upper' if upper else 'lower'} edge of its search range, "
            f"{parameter.limits[upper]:.6g}."
        )
    return found


def minority(overlap: float, robust: bool) -> list[str]:
    """A failure, if the model's overlap with all the data shows that it fits few of them."""
    least = LEAST_SHARE if robust else LEAST_SHARE / 2
    if least < overlap < 1 / least:
        return []
    return ["The model explains no majority of the data; try another start or model."]
