"""From improbable transitions to the points at fault.

A bad point spoils the transition into it and the one out of it, and only the point is flagged.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.outliers import flag
from mmdapps.sde.views import Verdict

LONGEST_RUN = 8  # of bad points after which a path comes back
LEAST_PATHS = 5  # for a majority that makes a whole path foreign


def blame(
    tail: Array, firsts: Array, tail_between: Callable[[Array, Array], Array], robust: bool
) -> Verdict:
    """The verdict on points in order, from the tail probability of the transition into each.

    That is NaN for a point that no transition leads to. `firsts` marks where paths begin, and
    `tail_between(places, origins)` tests transitions that skip points.
    """
    arrives, extreme = ~np.isnan(tail), flag(tail) & robust
    paths, flagged = np.cumsum(firsts), np.zeros(len(tail), dtype=bool)
    tail = np.where(arrives, tail, 1.0)
    returns = _returns(extreme, paths, tail, tail_between) if extreme.any() else {}
    cleared = -1
    for place in np.flatnonzero(extreme).tolist():
        if place <= cleared:
            continue
        goes_on = place + 1 < len(tail) and not firsts[place + 1] and not extreme[place + 1]
        if place in returns:
            cleared, probability = returns[place]
            flagged[place:cleared], tail[cleared] = True, probability
            tail[place:cleared] = np.minimum(tail[place:cleared], tail[place])
        elif (
            goes_on and not firsts[place] and not arrives[place - 1]
        ):  # a path's first point is bad
            flagged[place - 1], tail[place - 1], tail[place] = True, tail[place], 1.0
        else:  # a jump, after which the path goes on from its new level
            flagged[place] = True
    used = arrives & ~flagged & ~extreme
    used[1:] &= ~flagged[:-1] | firsts[1:]
    if robust and paths[-1] >= LEAST_PATHS:
        own, foreign = _foreign(tail, used, flagged, arrives, paths - 1)
        flagged, used, tail = (
            flagged | foreign,
            used & ~foreign,
            np.where(foreign, np.minimum(own, tail), tail),
        )
    return Verdict(tail, flagged, used)


def _returns(
    extreme: Array, paths: Array, tail: Array, tail_between: Callable[[Array, Array], Array]
) -> dict[int, tuple[int, float]]:
    """For each leap, the first later point that suits the one before it, and how well it does."""
    leaps, lags = np.meshgrid(np.flatnonzero(extreme), np.arange(1, LONGEST_RUN + 1), indexing="ij")
    later = np.minimum(leaps + lags, len(tail) - 1)
    tried = (
        (later == leaps + lags) & (paths[later] == paths[leaps]) & (extreme[later] | (lags == 1))
    )
    leaps, later = leaps[tried], later[tried]
    if not len(leaps):
        return {}
    probability = tail_between(later, leaps - 1)
    # Without a leap back, the skipping transition must be no more than unusual.
    suits = probability > np.where(extreme[later], max(tail[extreme].max(), 1e-4), 0.01)
    found = zip(leaps[suits].tolist(), later[suits].tolist(), probability[suits], strict=True)
    return {leap: (back, p) for leap, back, p in reversed(list(found))}


def _foreign(
    tail: Array, used: Array, flagged: Array, arrives: Array, paths: Array
) -> tuple[Array, Array]:
    """For each point, its path's tail probability by Fisher's method, and its path's flag."""
    count = np.bincount(paths, used)
    evidence = np.bincount(paths, -2 * np.log(np.where(used, tail, 1.0)))
    probability = np.where(count > 0, special.chdtrc(2 * np.maximum(count, 1), evidence), 1.0)
    mostly_bad = np.bincount(paths, flagged) > np.maximum(np.bincount(paths, arrives) / 2, 2)
    probability[mostly_bad] = 0
    return probability[paths], flag(probability)[paths]
