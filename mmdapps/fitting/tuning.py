"""The bandwidth of a model without a density: the least variance under a bound on the influence.

A row's influence is standardised by the estimate's own covariance, so that the bound means the
same in any units and for any way of writing the parameters. With p of them it is at least √p.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.covariance import Timeline, influences
from mmdapps.core.objectives import MarginalObjective, Sample
from mmdapps.core.optimizers import gauss_newton
from mmdapps.core.parameters import Space
from mmdapps.core.scale import representatives

FACTORS = tuple(2 ** (step / 2) for step in range(-7, 5))  # of the default bandwidth
MOST_INFLUENCE = 3.0  # times √p
CLOSE = 1.02  # a variance within this ratio of the least is as good, and the narrower kernel wins
PROBE_ROWS, STRETCHES = 256, (-8, -4, -2, -1, 1, 1.5, 2, 3, 4, 6, 8, 12, 20)
WEIGHTLESS = 1e-12


class Trial(NamedTuple):
    """What one bandwidth gives."""

    factor: float
    identified: int  # parameters
    variance: float  # the geometric mean of their sandwich variances
    influence: float  # the most that a row anywhere can have, over √p


def tuned_factor(
    objective_for: Callable[[float], MarginalObjective],
    space: Space,
    x: Array,
    timeline: Timeline | None = None,
    factors: Sequence[float] = FACTORS,
) -> float:
    """The best of `factors`, where `objective_for` multiplies the default bandwidth by one.

    x is a robust pilot. If no factor meets the bound, the one with the least influence is taken.
    """
    if not space.free.any():
        return 1.0
    trials = [trial(factor, objective_for(factor), space, x, timeline) for factor in factors]
    most = max(each.identified for each in trials)
    if not most:
        return 1.0
    trials = [each for each in trials if each.identified == most]
    bound = max(MOST_INFLUENCE, min(each.influence for each in trials))
    trials = [each for each in trials if each.influence <= bound]
    least = min(each.variance for each in trials)
    return min(each.factor for each in trials if each.variance <= CLOSE * least)


def trial(
    factor: float, objective: MarginalObjective, space: Space, x: Array, timeline: Timeline | None
) -> Trial:
    x, sample = gauss_newton(objective, space, x, 1e-2, 4).x, objective.sample
    # Rows of next to no weight show what a row would do where the data have none.
    probes, count = _probes(sample.points[sample.weights > 0]), len(sample.points)
    weights = np.append(sample.weights, np.full(len(probes), WEIGHTLESS))
    probed = Sample(sample.features, np.vstack([sample.points, probes]), weights)
    pulls = influences(
        MarginalObjective(objective.embedding, probed, objective.free_share), space, x
    )
    known = space.free & ~pulls.unidentified & pulls.rows[:, :count].any(axis=1)
    if not known.any():
        return Trial(factor, 0, math.inf, math.inf)
    rows, remote = pulls.rows[known, :count], pulls.rows[known, count:] / WEIGHTLESS
    spread = timeline.factor(rows) if timeline else rows
    variances = np.sum(spread**2, axis=1) + pulls.noise.diagonal()[known]
    scales = np.linalg.norm(rows, axis=1)[:, None]
    rows, remote = rows / scales, remote / scales
    per_row = rows @ rows.T / (sample.weights @ sample.weights)
    squares = np.sum(remote * (np.linalg.pinv(per_row, hermitian=True) @ remote), axis=0)
    influence = math.sqrt(squares.max() / known.sum())
    return Trial(factor, int(known.sum()), math.exp(np.log(variances).mean()), influence)


def _probes(points: Array) -> Array:
    """Rows moved along their rays from the centre, in both directions."""
    rows = representatives(points, PROBE_ROWS)
    centre = np.median(rows, axis=0)
    return np.vstack([centre + stretch * (rows - centre) for stretch in STRETCHES])
