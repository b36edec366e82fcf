"""The bootstrap and the goodness-of-fit test, written once on the Problem interface."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
lazy import pandas as pd

from mmdapps.core.arrays import Array
from mmdapps.core.checks import MAX_REPLICATE_COUNT, check_count, check_fraction, lists_keywords
from mmdapps.core.devices import using
from mmdapps.core.noise import Seed, repeatable
from mmdapps.core.parallel import run_tasks, single_threaded_blas
from mmdapps.core.problem import Estimate, Problem, TooFewRows
from mmdapps.results.warnings import warn
from mmdapps.tables import DataFrame, Series


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Resampled estimates: `params` has a row for each replicate, and `converged` marks them."""

    params: DataFrame
    converged: Series

    @property
    def bse(self) -> pd.Series:
        return self.params.std()

    @lists_keywords()
    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals: the lower ends in column 0 and the upper ends in column 1."""
        alpha = check_fraction("alpha", alpha, 0.05)
        return self.params.quantile([alpha / 2, 1 - alpha / 2]).reset_index(drop=True).T


@dataclass(frozen=True)
class GoodnessOfFit:
    """n·D² on the unflagged rows, and how often refits to simulated data reach it."""

    statistic: float
    pvalue: float
    replicates: int


def bootstrap(problem: Problem, estimate: Estimate, count: int, **how: Any) -> Bootstrap:
    outcomes = _replicate(_resampled, problem, estimate, count, "Bootstrap", **how)
    values, converged, _ = zip(*outcomes, strict=True)
    names = [parameter.name for parameter in estimate.parameters]
    return Bootstrap(pd.DataFrame(np.array(values), columns=names), pd.Series(converged))


def goodness_of_fit(problem: Problem, estimate: Estimate, count: int, **how: Any) -> GoodnessOfFit:
    outcomes = _replicate(_simulated, problem, estimate, count, "Goodness of fit", **how)
    simulated = np.array([outcome[2] for outcome in outcomes])
    with using(problem.settings.device), single_threaded_blas():
        observed = problem.quiet().misfit(estimate)
    pvalue = (1 + np.sum(simulated >= observed)) / (1 + len(simulated))
    return GoodnessOfFit(observed, float(pvalue), len(simulated))


def _resampled(problem: Problem, estimate: Estimate, rng: np.random.Generator) -> Problem:
    return problem.reweighted(problem.resampling_counts(rng))


def _simulated(problem: Problem, estimate: Estimate, rng: np.random.Generator) -> Problem:
    return problem.with_values(problem.simulate(estimate, rng))


Outcome = tuple[Array, bool, float]
Perturbation = Callable[[Problem, Estimate, np.random.Generator], Problem]


def _solve(
    perturb: Perturbation, problem: Problem, estimate: Estimate, seed: int
) -> Outcome | None:
    try:
        with single_threaded_blas():
            problem = perturb(problem, estimate, np.random.default_rng(seed))
            replicate = problem.solve(estimate)
            misfit = problem.misfit(replicate) if perturb is _simulated else np.nan
    except TooFewRows:
        return None
    return replicate.values, not replicate.failures, misfit


def _replicate(
    perturb: Perturbation,
    problem: Problem,
    estimate: Estimate,
    count: int,
    label: str,
    rng: Seed,
    n_jobs: int | None,
    progress: bool | None,
) -> list[Outcome]:
    # One seed a replicate, so that the result does not depend on the number of workers.
    seeds = (
        repeatable(rng)
        .integers(2**63, size=check_count("n", count, 2, MAX_REPLICATE_COUNT))
        .tolist()
    )
    task = partial(_solve, perturb, problem.quiet(), estimate)
    with using(problem.settings.device):
        outcomes = [o for o in run_tasks(task, seeds, label, n_jobs, progress) if o is not None]
    if not outcomes:
        raise ValueError("No replicate had enough distinct rows to be fitted.")
    if len(outcomes) < count:
        warn(
            f"{count - len(outcomes)} of {count} replicates had too few distinct rows to be fitted."
        )
    return outcomes
