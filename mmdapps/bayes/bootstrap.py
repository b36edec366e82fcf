"""The MMD posterior bootstrap (Dellaporta et al., 2022): refits under Dirichlet weights."""

import time
from collections.abc import Callable
from functools import partial
from itertools import chain

import numpy as np
import xarray as xr

from mmdapps.bayes.runs import Run, until_interrupted
from mmdapps.bayes.tree import to_tree
from mmdapps.bayes.warm import WarmRefit
from mmdapps.core.arrays import Array
from mmdapps.core.parallel import run_tasks, single_threaded_blas, workers_for
from mmdapps.core.problem import Estimate, Problem

Refit = Callable[[Array], tuple[Array, bool]]  # from the rows' factors: values, and convergence

BATCH_SECONDS = 0.2


def dirichlet_factors(problem: Problem, rng: np.random.Generator) -> Array:
    """Dirichlet weights with mean 1 on the rows, on the clusters, or on all circular blocks."""
    count, timeline = len(problem.rows.values), problem.rows.timeline
    if (clusters := problem.clusters()) is not None:
        factors = rng.standard_exponential(clusters.max() + 1)[clusters]
    elif timeline:
        # A row lies in `lags` blocks, so its own weight is exponential again.
        blocks = rng.standard_gamma(1 / timeline.lags, count)
        running = np.cumsum(np.concatenate([blocks[-timeline.lags :], blocks]))
        factors = np.empty(count)
        factors[timeline.order] = np.maximum(running[timeline.lags :] - running[:count], 1e-9)
    else:
        factors = rng.standard_exponential(count)
    return factors / factors.mean()


def _whole_refit(problem: Problem, estimate: Estimate, factors: Array) -> tuple[Array, bool]:
    replicate = problem.reweighted(factors).solve(estimate)
    return replicate.values, not replicate.failures


def _batch(problem: Problem, refit: Refit, seeds: list[int]) -> list[tuple[Array, bool]]:
    with single_threaded_blas():
        return [refit(dirichlet_factors(problem, np.random.default_rng(seed))) for seed in seeds]


def sample(run: Run) -> xr.DataTree:
    fit, priors, draws, rng, n_jobs, progress = run
    if priors.laws:
        raise ValueError(
            'The posterior bootstrap takes no prior. Leave it out, or use method="mcmc" or "vi".'
        )
    problem, estimate = fit._data("A posterior").quiet(), fit._estimate
    refit: Refit = partial(_whole_refit, problem, estimate)
    if WarmRefit.serves(problem, estimate):
        refit = WarmRefit(problem, estimate)
    # One seed a draw, so that the result depends neither on the batches nor on the workers.
    task, seeds = partial(_batch, problem, refit), rng.integers(2**63, size=draws).tolist()
    first, began = task(seeds[:1]), time.perf_counter()
    first += task(seeds[1:2])
    seconds = time.perf_counter() - began
    size = 1 + int(BATCH_SECONDS / seconds)
    batches = [seeds[start : start + size] for start in range(2, draws, size)]
    n_jobs = workers_for(n_jobs, seconds * draws, partial(task, seeds[:1]))
    outcomes = run_tasks(task, batches, "Draws", n_jobs, progress)
    values, converged = zip(*chain(first, *until_interrupted(outcomes, 0)[0]), strict=True)
    stats, failed = {"converged": np.array(converged)}, converged.count(False)
    facts = {"refits_not_converged": failed} if failed else {}
    return to_tree(fit._names, np.array(values), stats, method="bootstrap", **facts)
