"""Putting many fitted pairs together: row flags, and standard errors in bounded memory."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from mmdapps.copulas.evidence import Evidence
from mmdapps.copulas.problem import CopulaProblem, Dependence
from mmdapps.core.arrays import Array
from mmdapps.core.covariance import Influences
from mmdapps.core.outliers import FALSE_DISCOVERY_RATE, flag
from mmdapps.core.parameters import Parameter
from mmdapps.core.problem import Estimate, Uncertainty

KEPT_INFLUENCES = 5_000_000  # numbers; past this, cov_params() computes them again


@dataclass
class Tally:
    """What the pairs fitted so far add up to. Only `budget` lets it grow with rows × pairs."""

    problem: CopulaProblem
    barred: Array
    budget: float  # for influences, in numbers
    errors: list[Array] = field(default_factory=list)
    kept: list[Influences] | None = field(default_factory=list)
    squared_mmds: list[float] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.evidence = Evidence(len(self.problem.rows.values))

    def add_influences(self, influences: Influences) -> None:
        self.errors.append(influences.errors(self.problem.rows.timeline))
        self.budget -= influences.rows.size + 2 * len(self.errors)
        if self.kept is not None and self.budget >= 0:
            self.kept.append(influences)
        else:
            self.kept = None

    def covariance(self) -> Array:
        assert self.kept is not None
        if not self.kept:
            return np.empty((0, 0))
        rows = np.vstack([part.rows for part in self.kept])
        noise = np.diag(np.concatenate([part.noise.diagonal() for part in self.kept]))
        unidentified = np.concatenate([part.unidentified for part in self.kept])
        return Influences(rows, noise, unidentified).covariance(self.problem.rows.timeline)

    def estimate(
        self, parameters: list[Parameter], values: Array, state: Dependence, replicate: bool
    ) -> Estimate:
        problem = self.problem
        rows, timeline = problem.rows, problem.rows.timeline
        entered = (rows.weights > 0) & ((~np.isnan(rows.values)).sum(axis=1) > 1)
        tail = np.where(entered, self.evidence.combined(problem.columns), np.nan)
        flagged = flag(tail) & problem.settings.robust | self.barred
        uncertainty = None
        if not replicate:
            uncertainty = Uncertainty(
                np.concatenate([[], *self.errors]),
                partial(whole_covariance, problem) if self.kept is None else self.covariance(),
                timeline.degrees_of_freedom if timeline else math.inf,
            )
        return Estimate(
            parameters=tuple(parameters),
            values=values,
            uncertainty=uncertainty,
            kernel=problem.kernel,
            squared_mmd=float(np.mean(self.squared_mmds)),
            contamination=float(rows.weights[flagged].sum() / rows.weights[entered].sum()),
            nobs=int(entered.sum()),
            tail_probability=tail,
            flagged=flagged,
            failures=tuple(self.failures),
            state=state,
        )


def relevant_tail(assets: int) -> float:
    """A pair's tail probability above this says next to nothing about its row."""
    return max(1 / math.comb(assets, 2), FALSE_DISCOVERY_RATE)


def whole_covariance(problem: Any) -> Array:
    return problem.solve(budget=math.inf).uncertainty.covariance
