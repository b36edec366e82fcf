"""Which large residuals the filter should believe.

A bad value leaves the steps after it as they would have been, and a real shock moves them. So
those steps tell the two apart. Only a real shock enters the filter, whether or not it is flagged.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.timeseries.filtered import Filter, FilteredModel

SUSPECT, LARGE, GLARING, INCREDIBLE = 2.5, 3.3, 5.0, 100.0  # standard deviations
CROWDED = 0.02  # a share of large residuals at which the merely suspect ones are judged too
NEARBY = 3  # ranks
BESIDE, PROVEN, DECISIVE = 1.0, 3.0, 30.0  # log odds


class Screened(NamedTuple):
    cutoffs: Array  # below 0 where the filter passes over a step
    residuals: Array
    variances: Array
    proven: Array = np.empty(0, dtype=int)  # steps that are bad values, however heavy the tails

    @property
    def shocks(self) -> Array:
        return np.clip(self.residuals / np.sqrt(self.variances), -1e100, 1e100)


def filtered(run: Filter, values: Array, count: int, limit: float = np.inf) -> Screened:
    """With every residual beyond `limit` standard deviations passed over."""
    residuals, variances = run(values, np.full(count, limit**2))
    cutoffs = np.where(np.abs(residuals) > limit * np.sqrt(variances), -1.0, np.inf)
    return Screened(cutoffs, residuals, variances)


def screen(model: FilteredModel, run: Filter, values: Array, count: int) -> Screened:
    law, shape = model.law, model.shape(values)
    unit = law.unit(shape)

    def after(each: Array, firsts: Array, lasts: Array) -> Array:
        """The sums over the steps that follow the first of each run."""
        running = np.cumsum(each)
        return running[np.minimum(lasts + model.memory, count - 1)] - running[firsts]

    def gains(one: Screened, other: Screened, most: Array | float) -> Array:
        """Each step's log likelihood ratio, with shocks cut at `most`."""
        fits = [law.log_density(np.minimum(abs(s.shocks), most), shape) for s in (one, other)]
        ratios = fits[0] - fits[1] - np.log(one.variances / other.variances) / 2
        return ratios * (one.residuals != 0)

    wary = filtered(run, values, count, LARGE * unit)
    if np.count_nonzero(wary.cutoffs < 0) > CROWDED * count:
        wary = filtered(run, values, count, SUSPECT * unit)
    large = np.flatnonzero(wary.cutoffs < 0)
    if not len(large):
        return wary
    trusting = filtered(run, values, count, INCREDIBLE)
    starts = np.diff(large, prepend=-2) > 1
    runs = large[starts], large[np.append(starts[1:], True)]
    sizes, calm, glaring = np.abs(wary.shocks), wary.cutoffs > 0, GLARING * unit
    each = gains(trusting, wary, unit * np.where(calm, 3 * LARGE, LARGE))
    evidence = np.clip(after(each, *runs), -DECISIVE, DECISIVE)
    odds = _log_odds(evidence, 2 * count * law.cdf(-sizes[runs[0]], shape))
    # Believing a run of bad values makes the first good one after them look like a shock.
    odds[(odds > 0) & (after(calm & (np.abs(trusting.shocks) > glaring), *runs) > 0)] = 0
    odds, cutoffs = odds[np.cumsum(starts) - 1], wary.cutoffs.copy()
    proven, real = large[(odds < -PROVEN) & (sizes[large] > glaring)], large[odds > 0]
    if not len(real):
        return wary._replace(proven=proven)
    cutoffs[real] = trusting.cutoffs[real]
    found = Screened(cutoffs, *run(values, cutoffs), proven)

    # A bad value beside a real shock was believed with it, and shows by a second shock back.
    for _ in range(2):
        sizes = np.abs(found.shocks) * (found.cutoffs > 0)
        twice = real[(sizes[real] > glaring) & (np.append(sizes, 0)[real + 1] > LARGE * unit)]
        if not len(twice):
            break
        twice = twice[~np.isin(twice - 1, twice) | (sizes[twice] > 2 * sizes[twice - 1])]
        cutoffs = found.cutoffs.copy()
        cutoffs[twice] = -1
        each = gains(Screened(cutoffs, *run(values, cutoffs)), found, INCREDIBLE)
        bad = after(each, twice, twice) > BESIDE
        cutoffs[twice[~bad]] = np.inf
        found = Screened(cutoffs, *run(values, cutoffs), np.append(found.proven, twice[bad]))
    return found


def _log_odds(evidence: Array, expected: Array) -> Array:
    """Of a real shock, from its log likelihood ratio and how many as large the model expects."""
    # Among the residuals of about the same size: the share that the model accounts for.
    ranks, totals = np.argsort(np.argsort(expected)), np.append(0, np.sort(expected))
    low = np.maximum(ranks - ranks // 4 - NEARBY, 0)
    high = np.minimum(ranks + ranks // 4 + NEARBY, len(ranks))
    natural = np.minimum((totals[high] - totals[low]) / (high - low), expected)
    shares = np.linspace(0.01, 0.99, 15)[:, None]
    share = shares[np.log(1 - shares + shares * np.exp(evidence)).sum(axis=1).argmax()]
    return evidence + special.logit(np.clip(natural, share, 0.99))
