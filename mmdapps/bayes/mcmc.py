"""MMD-Bayes by Metropolis-Hastings, on frozen noise or pseudo-marginal on fresh simulations."""

import math
import time
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from mmdapps.bayes.diagnostics import doubts
from mmdapps.bayes.loss import lower_root
from mmdapps.bayes.runs import Run, until_interrupted
from mmdapps.bayes.target import Target
from mmdapps.bayes.tree import to_tree
from mmdapps.core.arrays import Array, chunks
from mmdapps.core.checks import MAX_DIMENSION_COUNT, MAX_REPLICATE_COUNT, check_count
from mmdapps.core.parallel import run_tasks, single_threaded_blas, workers_for
from mmdapps.results.warnings import ConvergenceWarning, warn

WARMUP_ROUND, ROUND = 50, 100  # steps, after which the chains meet
AIMED_ACCEPTANCE = 0.35
SHORT_SHARE, SHORT_STEP = 0.2, 0.3  # some steps are shorter, for where the t law fits badly


class Proposal(NamedTuple):
    """A move that leaves a t law invariant. A `step` of 1 draws from it; a small one is a walk."""

    centre: Array
    root: Array
    step: float = 1.0

    def adapted(self, visited: Array, accepted: Array, acceptance: float) -> Proposal:
        count = len(self.centre)
        trust = accepted.sum() / (accepted.sum() + 20 + 4 * count**2)
        covariance = trust * np.cov(visited.T) + (1 - trust) * self.root @ self.root.T
        centre = trust * visited.mean(axis=0) + (1 - trust) * self.centre
        step = min(self.step * math.exp(2 * (acceptance - AIMED_ACCEPTANCE)), 1)
        return Proposal(centre, lower_root(covariance), step)


class Walk(NamedTuple):
    """A chain's latest steps."""

    visited: Array
    heights: Array  # minus twice the log density
    accepted: Array
    rng: np.random.Generator


def _height(target: Target, simulations: int | None, z: Array, rng: np.random.Generator) -> float:
    if not np.array_equal(z, target.space.clip(z)) or not target.allows(z):
        return math.inf
    return (target.sampled(z, simulations, rng) if simulations else target.at(z)).value


def _advance(
    target: Target, simulations: int | None, proposal: Proposal, steps: int, walk: Walk
) -> Walk:
    (centre, root, step), rng, count = proposal, walk.rng, len(proposal.centre)
    z, height, freedom = walk.visited[-1], walk.heights[-1], 4.0 + 2 * count
    u = np.linalg.solve(root, z - centre)
    new = Walk(np.empty((steps, count)), np.empty(steps), np.zeros(steps, dtype=bool), rng)
    with single_threaded_blas():
        for i in range(steps):
            length = step * (SHORT_STEP if rng.random() < SHORT_SHARE else 1)
            scale = math.sqrt((freedom + u @ u) / rng.chisquare(freedom + count))
            moved = math.sqrt(1 - length**2) * u + length * scale * rng.standard_normal(count)
            place = centre + root @ moved
            trial = _height(target, simulations, place, rng)
            odds = (freedom + count) * math.log((freedom + moved @ moved) / (freedom + u @ u))
            if trial - 2 * rng.standard_exponential() < height + odds:
                z, u, height, new.accepted[i] = place, moved, trial, True
            new.visited[i], new.heights[i] = z, height
    return new


def sample(
    run: Run,
    *,
    beta: float | None = None,
    chains: int = 4,
    warmup: int = 500,
    simulations: int | None = None,
) -> xr.DataTree:
    fit, priors, draws, rng, n_jobs, progress = run
    chains = check_count("chains", chains, 1, MAX_DIMENSION_COUNT)
    warmup = check_count("warmup", warmup, 0, MAX_REPLICATE_COUNT)
    if simulations is not None:  # quasi-random noise comes in powers of two
        simulations = (
            1 << (check_count("simulations", simulations, 32, MAX_REPLICATE_COUNT) - 1).bit_length()
        )
    target = Target(fit, priors, beta)
    proposal, walks, seconds = Proposal(*target.laplace()), [], math.inf
    for own in rng.spawn(chains):
        began = time.perf_counter()
        # The chains start apart, so that R-hat can tell whether they have met.
        z = proposal.centre + 1.5 * proposal.root @ own.standard_normal(len(proposal.centre))
        if (height := _height(target, simulations, z, own)) == math.inf:
            z, height = proposal.centre, _height(target, simulations, proposal.centre, own)
        walks.append(Walk(z[None], np.array([height]), np.zeros(1, dtype=bool), own))
        seconds = min(seconds, time.perf_counter() - began)
    n_jobs = workers_for(
        n_jobs,
        seconds * (chains - 1) * (warmup + draws),
        lambda: _height(target, simulations, proposal.centre, np.random.default_rng(0)),
    )
    adapting = [len(range(warmup)[part]) for part in chunks(warmup, WARMUP_ROUND)]
    rounds = adapting + [len(range(draws)[part]) for part in chunks(draws, ROUND)]
    history: list[Walk] = []

    def advance(number: int) -> list[Walk]:
        nonlocal proposal, walks
        task = partial(_advance, target, simulations, proposal, rounds[number])
        walks = list(run_tasks(task, walks, "", n_jobs, False))
        if number < len(adapting):
            history.extend(walks)
            recent = history[len(history) // chains // 2 * chains :]
            visited, _, accepted = (np.concatenate([w[i] for w in recent]) for i in range(3))
            if len(visited) > 1:
                acceptance = float(np.mean([walk.accepted for walk in walks]))
                proposal = proposal.adapted(visited, accepted, acceptance)
        return walks

    outcomes = run_tasks(advance, range(len(rounds)), "Chains", 1, progress)
    done = until_interrupted(outcomes, len(adapting) + 1)[0][len(adapting) :]
    visited, heights, accepted = (
        np.concatenate([[walk[i] for walk in each] for each in done], axis=1) for i in range(3)
    )
    values = np.array([[target.values(z) for z in chain] for chain in visited])
    if message := doubts(fit._names, values):
        warn(message, ConvergenceWarning)
    noise = f"{simulations:,} fresh simulations a step" if simulations else "frozen"
    stats = {"lp": -heights / 2, "accepted": accepted}
    return to_tree(fit._names, values, stats, method="mcmc", **target.facts, noise=noise)
