"""Residuals as normal scores. Counts that all vary too much are overdispersed, not outliers."""

from typing import Any

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.scale import spread_rows
from mmdapps.regression.families import NegativeBinomial, Poisson, part
from mmdapps.regression.frame import Frame

LEAST_OVERDISPERSION = 1.25
TESTED_ROWS = 2**13
CAP = 40.0  # on a squared residual, so that no single count decides


def normal_scores(
    frame: Frame, x: Array, used: Array, freedom: int, first: bool
) -> tuple[Array, float]:
    """And the overdispersion that they allow for. At the `first` fit, outliers are still used."""
    law, y = frame.law(x), frame.response
    if frame.binary or not law.discrete:
        score = np.clip(law.score(y), -1e50, 1e50)
        return score / frame.slack(law) if frame.grain else score, 1.0
    variance, slack = law.variance(), frame.slack(law)
    score = np.minimum((y - law.mean * law.trials) / (np.sqrt(variance) * slack), 1e50)
    some = np.flatnonzero(used)
    some = some[spread_rows(len(some), TESTED_ROWS)]
    pearson = score[some]
    # Tails take long, and a first verdict needs none near the mean.
    rows: Any = (
        np.flatnonzero(np.abs(score) > 1.2) if first and not law.scale_meaning else slice(None)
    )
    score[rows] = np.where(part(slack, rows) > 1, score[rows], law[rows].score(y[rows]))
    if law.scale_meaning:
        return score, 1.0
    core = np.where(pearson < -1.2, np.minimum(pearson, score[some]), pearson)
    if (
        ratio := _overdispersion(pearson**2, core**2, variance[some], freedom / used.sum(), first)
    ) > 1:
        score /= np.sqrt(ratio)
        if type(law) is Poisson:
            rows = np.flatnonzero(np.abs(score) > 2)
            wider = NegativeBinomial(law.mean[rows], (ratio - 1) / float(variance[some].mean()))
            limits = np.abs(wider.score(y[rows]))
            score[rows] = np.clip(score[rows], -limits, limits)
    return score, ratio


def _overdispersion(
    squares: Array, core: Array, variance: Array, free_share: float, first: bool
) -> float:
    """The variance over the family's, from squared Pearson residuals; 1 unless plainly larger."""

    def plain(ratio: float, freedom: float) -> bool:
        return ratio > max(LEAST_OVERDISPERSION, special.chdtri(freedom, 1e-4) / freedom)

    ratio, loss, freedom = 1.0, 1 / free_share, free_share * len(squares)
    if np.count_nonzero(large := variance > 2) > len(large) / 2:
        ratio = _majority_variance(core[large]) * loss
        if not plain(ratio, freedom / 3):
            return 1.0
    if not first:
        weights = variance / (variance + 0.5)  # a count under a tiny mean says little
        overall = float(np.minimum(squares, CAP * ratio) @ weights / weights.sum() * loss)
        # Far more than the majority's is the work of outliers, which it would go on to excuse.
        ratio = overall if ratio == 1 else min(max(overall, ratio), ratio**1.5)
    return float(ratio) if plain(ratio, freedom) else 1.0


def _majority_variance(squares: Array) -> float:
    """Of a normal law that holds an unknown share of the rows, from two means of kernels."""
    variance = max(float(np.median(squares)), 1.0)
    for _ in range(4):
        narrow, wide = (
            np.exp(np.maximum(squares / (-2 * c * variance), -50)).mean() for c in (1, 3)
        )
        ratio = (wide / narrow) ** 2
        variance = max(variance * min((ratio - 1) / max(1 - ratio / 3, 1e-9), 3), 0.7)
    return variance
