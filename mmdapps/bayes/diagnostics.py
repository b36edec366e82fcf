"""R-hat and the effective sample size, on ranks of split chains (Vehtari et al., 2021)."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special, stats

from mmdapps.core.arrays import Array
from mmdapps.results.warnings import listed

WORST_R_HAT, LEAST_SIZE = 1.05, 100


def _split(draws: Array) -> Array:
    half = draws.shape[1] // 2
    return np.vstack([draws[:, :half], draws[:, -half:]])


def _scores(draws: Array) -> Array:
    return special.ndtri(
        (stats.rankdata(draws).reshape(draws.shape) - 3 / 8) / (draws.size + 1 / 4)
    )


def _variances(draws: Array) -> tuple[float, float]:
    """Within the chains, and in all."""
    within = draws.var(axis=1, ddof=1).mean()
    return within, within * (1 - 1 / draws.shape[1]) + draws.mean(axis=1).var(ddof=1)


def _defined(draws: Array) -> bool:
    return draws.shape[1] >= 4 and np.ptp(draws) > 0


@np.errstate(all="ignore")
def r_hat(draws: Array) -> float:
    """Of (chain, draw) values: the worse of that for their location and that for their spread."""
    if not _defined(draws):
        return math.nan
    halves = _split(draws)
    pairs = (_variances(_scores(part)) for part in (halves, np.abs(halves - np.median(halves))))
    return math.sqrt(np.fmax.reduce([total / within for within, total in pairs]))


def effective_size(draws: Array) -> float:
    """Of (chain, draw) values, for the bulk of their law, by Geyer's monotone sequence."""
    if not _defined(draws):
        return math.nan
    scores = _scores(_split(draws))
    (within, total), count = _variances(scores), scores.shape[1]
    spectrum = np.abs(np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * count)) ** 2
    covariances = np.fft.irfft(spectrum.mean(axis=0))[: count // 2 * 2] / count
    correlations = np.append(1, 1 - (within - covariances[1:]) / total)
    pairs = np.minimum.accumulate(correlations.reshape(-1, 2).sum(axis=1))
    return scores.size / max(2 * pairs[pairs > 0].sum() - 1, 1 / math.log10(scores.size))


def doubts(names: Sequence[str], draws: Array) -> str | None:
    """What is wrong with (chain, draw, parameter) draws of Markov chains, if anything."""
    columns = dict(zip(names, np.moveaxis(draws, -1, 0), strict=True))
    poor = [
        n for n, x in columns.items() if r_hat(x) > WORST_R_HAT or effective_size(x) < LEAST_SIZE
    ]
    if not poor and np.ptp(draws, axis=(0, 1)).any():
        return None
    return (
        f"The chains have not mixed for {listed(poor or list(names))}: R-hat is above "
        f"{WORST_R_HAT} or the effective size below {LEAST_SIZE}. Try more draws= and warmup=, or "
        "narrower priors."
    )
