"""Standard errors by the bootstrap, for estimates that have no sandwich.

`part` is the problem itself or, to bound the time, some of its rows.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.covariance import HOPELESS, Influences, unidentified
from mmdapps.core.objectives import Sample
from mmdapps.core.problem import Estimate, Uncertainty
from mmdapps.core.tangents import Tangent
from mmdapps.fitting.distance.matching import Matching
from mmdapps.fitting.distance.search import through
from mmdapps.results import resampling

TANGENT_REPLICATES, REFITS = 100, 60


def _uncertainty(problem: Any, deviations: Array, flat: Array) -> Uncertainty:
    """From the (replicates, k) errors in the parameters."""
    count, timeline = len(deviations), problem.rows.timeline
    pulls = Influences(deviations.T / math.sqrt(count), np.zeros(1), flat)
    freedom = 1 / (1 / count + (1 / timeline.degrees_of_freedom if timeline else 0))
    found = Uncertainty.of(pulls, None)
    return replace(found, degrees_of_freedom=freedom, method="bootstrap")


def by_tangent(problem: Any, part: Any, target: Matching, x: Array) -> Uncertainty:
    """Refits to resampled rows, with the model's statistics taken as linear in the parameters."""
    space, rng = problem.space, np.random.default_rng(problem.settings.seed)
    tangent = Tangent(target.embedding, x, space.free)
    stages = Matching(tangent, target.sample, target.norm).stages()[:3]
    points, weights = part.rows.values[part.present], part.rows.weights[part.present]
    centre = Sample(target.statistic, points, weights).mean
    shrink = math.sqrt(len(points) / problem.present.sum())
    draws = target.embedding.replicates(x)
    if draws is not None:
        draws = (draws - draws.mean(axis=0)) / math.sqrt(len(draws) - 1)
    found = []
    for replicate in range(TANGENT_REPLICATES):
        if not (counts := part.resampling_counts(rng)[part.present]).any():
            continue
        change = shrink * (Sample(target.statistic, points, weights * counts).mean - centre)
        for stage in stages:
            stage.target = target.target + change
            if draws is not None:
                stage.target += draws[replicate % len(draws)]
        found.append(through(stages, space, x, 1e-3).x)
    moves = np.array(found) - np.mean(found, axis=0)
    flat = space.unitless & (moves.std(axis=0) > HOPELESS)
    flat |= space.free & unidentified(tangent.slopes @ tangent.slopes.T)
    return _uncertainty(problem, moves * space.slopes(x) * space.free, flat)


def by_refits(
    problem: Any, part: Any, estimate: Estimate, ends: Array | None = None
) -> Uncertainty:
    """Whole refits. `ends` marks the parameters that the most extreme rows determine.

    Resampled rows are never more extreme than the data, so for those the rows are simulated.
    """
    if problem.settings.pilot:
        return Uncertainty(np.full(len(estimate.values), np.nan), None)
    how = {"rng": problem.settings.seed, "n_jobs": problem.settings.n_jobs, "progress": False}
    share = part.present.sum() / problem.present.sum()
    refits = np.zeros((REFITS, len(estimate.values)))
    if ends is None or (problem.space.free & ~ends).any():
        refits = resampling.bootstrap(part, estimate, REFITS, **how).params.to_numpy(copy=True)
        inverse = [parameter.reciprocal for parameter in estimate.parameters]
        # One refit near infinity must not decide such a parameter's error.
        refits[:, inverse] = -(estimate.values[inverse] ** 2) / refits[:, inverse]
    deviations = (refits - refits.mean(axis=0)) * math.sqrt(share)
    if ends is not None:
        rng = np.random.default_rng(problem.settings.seed)
        for row in deviations:
            again = part.with_values(part.simulate(estimate, rng)).solve(estimate)
            # Such an estimate errs on one side only, so its bias is part of its error.
            row[ends] = (again.values - estimate.values)[ends] * share
    return _uncertainty(problem, deviations * problem.space.free, np.zeros(len(refits.T), bool))
