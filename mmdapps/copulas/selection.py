"""Choosing a pair's family and rotation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from mmdapps.copulas.families import FAMILIES, INDEPENDENCE, Family
from mmdapps.copulas.pair_fit import Member, PairFit, PairFitter
from mmdapps.core.arrays import Array
from mmdapps.core.parameters import Space

# Shares of rows that may come from anywhere in the square. The first is free; it bounds the harm
# that one row can do. Any other costs a parameter.
BACKGROUNDS = (1e-4, 0.01, 0.03, 0.1)
# Twice the log odds against a candidate before the data are seen. A family turned by 180° is often
# the twin of an unrotated one, as Joe is of Clayton, and the plain name should win a near tie. The
# ten BB and Tawn candidates share the odds of one, or one of them would often win by chance.
SURVIVAL_PENALTY, FLEXIBLE_PENALTY = 2 * math.log(20), 2 * math.log(10)


class Ranked(NamedTuple):
    member: Member
    criterion: float
    squared_mmd: float


def first_guess(tau: float, family: Family, rotation: int, space: Space) -> Array:
    if family.rotates:
        tau = max(tau if rotation in (0, 180) else -tau, 0.01)
    return space.starting_point(family.guess(tau))


def _first_fit(
    fitter: PairFitter, family: Family, rotation: int, flagged: Array | None = None
) -> PairFit:
    space = Space(family.parameters, fitter.settings.constraints)
    x = first_guess(fitter.screening.tau, family, rotation, space)
    return fitter.fit(family, rotation, space, x, flagged)


def fit_named(fitter: PairFitter, family: Family, rotation: int | None) -> PairFit:
    """Unless given, the rotation is 0 for positive dependence, else the closer of 90 and 270."""
    if rotation is not None or not family.rotates or fitter.screening.tau >= 0:
        return fitter.settled(_first_fit(fitter, family, rotation or 0))
    fits = [_first_fit(fitter, family, turn, fitter.suspects) for turn in (90, 270)]
    return fitter.settled(min(fits, key=lambda fit: fit.solution.value))


def fit_like(fitter: PairFitter, member: Member) -> PairFit:
    """The same family and rotation as `member`, started from it."""
    space = Space(member.family.parameters, fitter.settings.constraints)
    x = space.coordinates(member.values)
    return fitter.settled(fitter.fit(member.family, member.rotation, space, x))


def fit_best(
    fitter: PairFitter, families: Sequence[Family], may_be_independent: bool = False
) -> tuple[PairFit, list[Ranked]]:
    """The best family, and the ranking.

    All are compared on the same rows. Only rows that a Student copula flags too are left out, or
    the screening would cut off the very tails that tell the families apart.
    """
    flagged = fitter.suspects
    if flagged.any():
        student, space = FAMILIES["student"], Space(FAMILIES["student"].parameters)
        x = space.coordinates(student.guess(fitter.screening.tau))
        flagged = fitter.settled(fitter.fit(student, 0, space, x)).flagged
    scored = _compare(fitter, families, flagged, may_be_independent)
    best = fitter.settled(scored[0][0])
    ranking = [Ranked(fit.member, criterion, fit.solution.value) for fit, criterion in scored]
    return best, ranking


def _compare(
    fitter: PairFitter, families: Sequence[Family], flagged: Array, may_be_independent: bool
) -> list[tuple[PairFit, float]]:
    pair, tau = fitter.pair, fitter.screening.tau
    kept = pair.present & ~flagged
    u, weights = special.ndtr(pair.normal_scores(flagged)[:, kept]).T, pair.weights[kept]
    cost = math.log(len(weights))

    def scores(group: Sequence[Family]) -> list[tuple[PairFit, float]]:
        fits = [_first_fit(fitter, f, turn, flagged) for f in group for turn in f.rotations(tau)]
        return [(fit, _criterion(fit, u, weights, cost)) for fit in fits]

    if not may_be_independent:
        return sorted(scores(families), key=lambda entry: entry[1])
    # Most edges of a large vine are close to independence, and need no costly family.
    simple = [f for f in families if not f.is_flexible]
    scored = scores([INDEPENDENCE, *simple])
    if not simple or min(criterion for _, criterion in scored) < -2 * cost:
        scored += scores([f for f in families if f not in simple])
    return sorted(scored, key=lambda entry: entry[1])


def _criterion(fit: PairFit, u: Array, weights: Array, cost: float) -> float:
    """The BIC of the copula at its MMD estimate, mixed with a uniform background."""
    density = np.exp(fit.prepared.model.log_likelihood(fit.member.values, u))
    deviance = min(
        -2 * weights @ np.log((1 - share) * density + share) + cost * (share > BACKGROUNDS[0])
        for share in BACKGROUNDS
    )
    family, rotation = fit.member.family, fit.member.rotation
    prior = max(SURVIVAL_PENALTY * (rotation == 180), FLEXIBLE_PENALTY * family.is_flexible)
    return float(deviance + cost * fit.space.free.sum() + prior)
