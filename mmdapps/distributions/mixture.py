"""A Gaussian mixture of one column: the closed-form fit, then an efficient refit on its scores.

A kernel on the values cannot tell which component a row belongs to, and the scores can.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.kernels import Gaussian
from mmdapps.core.objectives import Objective
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Estimate, Seen
from mmdapps.distributions.gaussians.bandwidth import default_kernel
from mmdapps.distributions.gaussians.law import GaussianLaw
from mmdapps.distributions.gaussians.problem import GaussianProblem
from mmdapps.distributions.law import Given, Law
from mmdapps.distributions.problem import LawProblem


class _MixtureLaw(Law):
    def __init__(self, mixture: GaussianLaw) -> None:
        self.mixture, self.name, self.parameters = mixture, mixture.name, mixture.parameters

    def below(self, x: Array, *values: Any) -> Array:
        return self.mixture.cdf(np.array(values), x)

    def inverse(self, levels: Array, *values: Any) -> Array:
        return self.mixture.quantile(np.array(values), levels)

    def cell_edges(self, values: Array, levels: Array) -> Array:
        _, locs, scales, _ = self.mixture.split(values)
        return (locs + scales * special.ndtri(levels)).ravel()

    def guess(self, x: Array, given: Given) -> Sequence[Any]:
        raise NotImplementedError("The closed-form fit is the start.")


@dataclass(frozen=True)
class MixtureProblem(GaussianProblem):
    """An estimate has a `state` if the refit succeeded, and is otherwise the closed-form one."""

    def _on_line(self, flagged: Array) -> LawProblem:
        rows = (
            replace(self.rows, weights=self.rows.weights * ~flagged) if flagged.any() else self.rows
        )
        return LawProblem(rows, replace(self.settings, robust=False), _MixtureLaw(self.model))

    def _closed_form(self, like: Estimate | None, pilot: bool) -> Estimate:
        settings = replace(self.settings, kernel=Gaussian(), efficiency=None, pilot=pilot)
        if like:
            like = replace(like, kernel=default_kernel(self.model, settings, self._pilot(like)))
        return GaussianProblem(self.rows, settings, self.model).solve(like)

    def solve(self, like: Estimate | None = None) -> Estimate:
        if like and not like.state:
            return super().solve(like)
        first = self._closed_form(like, pilot=True)
        if first.failures:
            return self._closed_form(like, self.settings.pilot)
        second = self._on_line(first.flagged).solve_from(self.space.coordinates(first.values), like)
        if second.failures or (second.uncertainty and np.isinf(second.uncertainty.errors).any()):
            return self._closed_form(like, self.settings.pilot)
        return replace(
            second,
            nobs=first.nobs,
            contamination=first.contamination,
            tail_probability=first.tail_probability,
            flagged=first.flagged,
        )

    def objective(self, estimate: Estimate, name: str) -> tuple[Objective, Space, Array]:
        if estimate.state:
            return self._on_line(estimate.flagged).objective(estimate, name)
        return super().objective(estimate, name)

    def misfit(self, estimate: Estimate) -> float:
        return self._on_line(estimate.flagged).narrow_misfit(estimate.values)

    def seen(self, estimate: Estimate) -> Seen:
        if estimate.state:
            return self._on_line(estimate.flagged).seen(estimate)
        return super().seen(estimate)
