"""Counts at the end of their range that some coefficients can fit ever better, without end."""

import numpy as np
lazy from scipy import optimize

from mmdapps.core.arrays import Array
from mmdapps.core.scale import thinned
from mmdapps.regression.frame import Frame

SURE = 0.97  # a fitted probability
MOST_CONSTRAINTS = 4000


def endless_direction(frame: Frame, x: Array, used: Array, stalled: bool) -> Array | None:
    """A direction of the coordinates that separates the used rows, if there is one."""
    if not frame.model.family.discrete or frame.model.link in ("identity", "sqrt"):
        return None
    law, y = frame.law(x), frame.response
    expected, top = law.mean * law.trials, law.means[1] < 1
    doubt = np.where(y == 0, expected, np.where(top & (y == law.trials), y - expected, 1))
    # Among many rows, some lie too near the dividing plane ever to become sure.
    sure = used & (doubt < (1 if stalled or doubt.max(where=used, initial=0) < 0.5 else 1 - SURE))
    if not (sure.any() and len(frame.design)):
        return None
    # The other rows hold the index where it is, and leave only the directions that they lack.
    rows = np.flatnonzero(used & ~sure)
    for some in (thinned(rows, 20 * len(x)) if len(rows) else rows), rows:
        others = frame.design.take(some, axis=1)
        others /= np.abs(others).max(axis=0, initial=1e-300)
        sizes, vectors = np.linalg.eigh(others @ others.T)
        if not (loose := vectors[:, sizes <= 1e-12 * sizes.max(initial=1)]).size:
            return None
    rows = np.flatnonzero(sure)
    margins = (np.where(y[rows] == 0, -1, 1) * (loose.T @ frame.design[:, rows])).T
    moved = np.flatnonzero(np.abs(margins).max(axis=1) > 1e-6)
    margins = margins[moved[np.argsort(-doubt[rows[moved]])[:MOST_CONSTRAINTS]]]
    found = optimize.linprog(-margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1))
    return loose @ found.x if found.success and found.fun < -1e-4 else None
