"""Remote rows that together contradict a fit, though none is extreme by itself.

One yes or no says little, and so does a small count or a short time.
"""

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array, weighted_gram
from mmdapps.core.outliers import flag
from mmdapps.regression.families import Gaussian
from mmdapps.regression.frame import Frame
from mmdapps.regression.starts import index_variances, inverse_gram

LEVEL = 5e-4  # of each test on a group
ODD, TYPICALLY_ODD = 0.3, 0.15  # tail probabilities
LEAST_EFFICIENCY = 0.8


def remote_rows(frame: Frame, used: Array) -> list[Array]:
    """The positions of the rows farthest from the used ones, then of ever larger groups."""
    if frame.model.family is Gaussian:
        return []
    # A fit to few events is too sure of itself to judge others.
    seen = frame.response[used]
    if not 0 < 4 * len(frame.design) < np.count_nonzero(seen != seen.min()):
        return []
    ordinary = frame.design.compress(used, axis=1)
    inverse = inverse_gram(ordinary, np.full(len(ordinary.T), 1 / len(ordinary.T)))
    distances = index_variances(frame.design, inverse)
    limits = special.chdtri(len(frame.design), 0.05) * 3.0 ** np.arange(4)[::-1]
    return [np.flatnonzero(distances > limit) for limit in limits]


def dissenters(
    frame: Frame, x: Array, rows: Array, score: Array, covariance: Array
) -> Array | None:
    """Among all rows, if these `rows` pull on the fit by more than chance and too many are odd."""
    group = frame[rows]
    index, y = group.index(x), group.response
    law, design = group.law(x, index), group.design
    roots = np.sqrt(group.precision(law, index))
    residuals = (y - law.mean * law.trials) / law.spread() if law.discrete else law.score(y)
    if not group.binary:  # a residual can grow much faster than the error in its index
        linear = 1 + np.abs(group.working - index) * roots
        residuals = np.clip(residuals, -linear, linear)
    pull, own = design @ (residuals * roots), weighted_gram(design, roots**2)
    spread = own + own @ covariance @ own / LEAST_EFFICIENCY
    if not np.isfinite(spread).all():
        return None
    if pull @ np.linalg.lstsq(spread, pull, rcond=1e-10)[0] < special.chdtri(len(pull), LEVEL):
        return None
    reach = covariance @ pull @ frame.design  # how far they would move each row's fit
    tails = special.ndtr(-score * np.sign(reach))
    odd = rows[flag(tails[rows], ODD, majority=False)]
    if not special.gammainc(len(odd), len(rows) * tails[odd].max(initial=0)) < LEVEL:
        return None
    # In a large table any misfit is significant, so most rows out there must be odd as well.
    reach /= np.median(np.abs(reach[odd]))
    sides = [side for side in (reach > 0.5, reach < -0.5) if side[rows].any()]
    sides = [side for side in sides if np.median(tails[rows][side[rows]]) < TYPICALLY_ODD]
    if not sides:
        return None
    # The milder ones among them would draw the fit after them, until the rest fitted too.
    found = np.any(sides, axis=0) & (tails < ODD)
    return found if found[rows].sum() > found.sum() / 2 else None  # or they are not apart at all
