"""What every regression shares: its rows, what a fit keeps, and how its errors are pooled."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.covariance import Influences, Timeline
from mmdapps.core.kernels import Kernel
from mmdapps.core.neighbours import Neighbours, neighbours, sparse_bandwidth
from mmdapps.core.problem import Estimate, Problem, TooFewRows, Uncertainty
from mmdapps.core.scale import median_distance, robust_scale
from mmdapps.regression.misfit import conditional_misfit
from mmdapps.regression.model import INTERCEPT, Cases, RegressionModel

USUAL_NEIGHBOURS = 30
TWINS = 3  # simulated responses for each row, in the goodness of fit


class Fitted(NamedTuple):
    """An estimate's `state`. It holds only numbers and text, and is saved as it is."""

    scale: float = 1.0  # 0 for an exact fit
    scale_error: float = 0.0
    overdispersion: float = 1.0  # the variance over the family's, if it is plainly larger
    redundant: tuple[str, ...] = ()  # columns that earlier ones determine; their coefficient is 0
    own_units: bool = False  # the kernel's bandwidth is in the response's units, not each row's
    root: Any = ()  # of the covariance. It keeps the digits that a far origin costs the matrix


class Diagnosis(NamedTuple):
    """For each row, with NaN where it is absent."""

    score: Array  # the residual as a normal score, allowing for the fit's own error
    weight: Array  # from 1 for a row on the fit, to 0 for a flagged one
    leverage: Array  # the hat value; for a flagged row, the one it would have if it came back


@dataclass(frozen=True)
class RegressionProblem(Problem):
    """`rows.values` has the response, NaN for an absent row, and then the design's columns."""

    model: RegressionModel
    columns: tuple[str, ...]
    offset: Any = 0.0
    trials: Any = 1.0
    groups: Array | None = None  # each row's cluster, numbered from 0
    covariate_kernel: Kernel | None = None

    @abstractmethod
    def diagnose(self, estimate: Estimate) -> Diagnosis: ...

    def squared_mmd(self, estimate: Estimate) -> float:
        """Of the pooled residuals. A row's own loss does not vanish under the right model."""
        return estimate.squared_mmd

    @property
    def response(self) -> Array:
        return self.rows.values[:, 0]

    @property
    def cases(self) -> Cases:
        return Cases(self.columns, self.rows.values[:, 1:], self.offset, self.trials)

    @cached_property
    def _covariates(self) -> Array:
        """The present rows' columns, less an intercept that is not the only one."""
        first = int(self.columns[0] == INTERCEPT and len(self.columns) > 1)
        return self.cases.design[self.present, first:]

    @cached_property
    def covariate_bandwidth(self) -> tuple[float, ...]:
        """By default 1% of the median distance over √2, or less if that would link many rows."""
        if not (self.covariate_kernel and self.covariate_kernel.needs_bandwidth):
            return ()
        scale = robust_scale(self._covariates)
        scale = np.where(scale > 0, scale, 1.0)
        points = self._covariates / scale
        sparse = sparse_bandwidth(self.covariate_kernel, points, USUAL_NEIGHBOURS)
        return tuple((min(median_distance(points) / 100 / math.sqrt(2), sparse) * scale).tolist())

    @property
    def neighbours(self) -> Neighbours | None:
        """Among the present rows."""
        if (kernel := self.covariate_kernel) is None:
            return None
        return neighbours(kernel.with_default_bandwidth(self.covariate_bandwidth), self._covariates)

    def chosen_kernel(self, like: Estimate | None) -> tuple[Kernel, bool]:
        """And whether its bandwidth is in the response's own units, as a given one is."""
        if like:
            return like.kernel, like.state.own_units
        return self.settings.kernel, not all(k.needs_bandwidth for k in self.settings.kernel.parts)

    def simulate(self, estimate: Estimate, rng: np.random.Generator) -> Array:
        values, rows = self.rows.values.copy(order="F"), self.present
        cases = self.cases[rows]
        values[rows, 0] = self.model.draw(estimate.values, estimate.state.scale, cases, rng)
        return values

    def misfit(self, estimate: Estimate) -> float:
        """The residuals against those of simulated responses, given each covariate."""
        used, rng = self.present & ~estimate.flagged, self._rng()
        twins = (self.with_values(self.simulate(estimate, rng)) for _ in range(TWINS))
        observed, *simulated = (p.diagnose(estimate).score[used] for p in (self, *twins))
        cases = self.cases[used]
        covariates = np.column_stack([self.model.mean(estimate.values, cases), cases.design])
        return conditional_misfit(covariates, observed, np.array(simulated))

    def clusters(self) -> Array | None:
        return self.groups

    def pooled(self, pulls: Influences, used: Array, freedom: float) -> Uncertainty:
        """The sandwich, cluster or HAC covariance, from influences of the present rows."""
        timeline = self.rows.timeline
        if self.groups is not None:
            groups = self.groups[self.present]
            if (count := len(np.unique(groups[used]))) < 2:
                raise TooFewRows("Cluster errors need at least 2 groups with rows in the fit.")
            sums = np.array([np.bincount(groups, row) for row in pulls.rows])
            pulls = replace(pulls, rows=sums * math.sqrt(count / (count - 1)))
            freedom, timeline = min(freedom, count - 1), None
        elif timeline:
            places = np.cumsum(self.present) - 1
            timeline = Timeline(places[timeline.order[self.present[timeline.order]]])
            freedom = min(freedom, timeline.degrees_of_freedom)
        return replace(Uncertainty.of(pulls, timeline), degrees_of_freedom=freedom)

    def scattered(self, values: Array, absent: Any = np.nan) -> Array:
        """The present rows' values, among all the rows."""
        if len(values) == len(self.present):
            return values
        spread = np.full(len(self.present), absent)
        spread[self.present] = values
        return spread

    def check_rows(self, parameters: int) -> None:
        if (count := np.count_nonzero(self.present)) <= parameters:
            raise TooFewRows(
                f"{count} complete row(s) are left, and at least {parameters + 1} are needed for "
                f"{parameters} parameter(s)."
            )
