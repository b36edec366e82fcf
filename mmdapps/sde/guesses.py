"""Rough parameter values from transitions, without solving the equations.

Each function takes the hops and their (state, hop) ends, in which a hidden state is NaN. It
returns the parameters, and may add a typical value for each state.
"""

from collections.abc import Sequence

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.scale import NORMAL_MAD
from mmdapps.sde.hops import Hops


def _spread(residuals: Array) -> float:
    sizes = np.abs(residuals[residuals != 0])
    return float(np.median(sizes)) / NORMAL_MAD if len(sizes) else np.nan


def _line(x: Array, rates: Array, spans: Array) -> tuple[float, float, float]:
    """Intercept and slope of rates against x, and the noise for a unit of time.

    Far residuals are left out, starting from the level line so that far x has no pull.
    """
    known = np.isfinite(x) & np.isfinite(rates)
    if not known.any():
        return np.nan, np.nan, np.nan
    x, rates, roots = x[known], rates[known], np.sqrt(spans[known])
    level, slope, centre = float(np.median(rates)), 0.0, float(np.median(x))
    for _ in range(3):
        residuals = (rates - level - slope * (x - centre)) * roots
        kept = ~(np.abs(residuals) > 4 * _spread(residuals))
        weights = roots[kept] ** 2
        centre, level = (np.average(v[kept], weights=weights) for v in (x, rates))
        offsets = x[kept] - centre
        slope = weights * offsets @ (rates[kept] - level) / (weights @ offsets**2 or np.inf)
    return level - slope * centre, slope, _spread((rates - level - slope * (x - centre)) * roots)


def predation(hops: Hops, ends: Array) -> Sequence[float]:
    """Each species' growth rate is linear in the other's numbers."""
    middle, growth = np.sqrt(hops.starts * ends), np.log(ends / hops.starts) / hops.spans
    sizes = NORMAL_MAD * np.array([_spread(row[np.isfinite(row)]) for row in (*middle, *growth)])
    sizes = np.where(np.isnan(sizes), np.roll(np.reshape(sizes, (2, 2)), 1, axis=1).ravel(), sizes)
    birth, loss, prey_noise = _line(middle[1], growth[0], hops.spans)
    decline, gain, predator_noise = _line(middle[0], growth[1], hops.spans)
    if not min(birth, -loss, -decline, gain) > 0 or np.isnan(birth + gain):
        # The cycle is too fast for the observations, or a species is hidden.
        birth, decline = 2 * sizes[2], -2 * sizes[3]
        loss, gain = -birth / sizes[1], -decline / sizes[0]
    return birth, -loss, -decline, gain, prey_noise, predator_noise


def lotka_volterra(hops: Hops, ends: Array) -> Sequence[float]:
    birth, loss, death, gain, *_ = predation(hops, ends)
    return birth, np.sqrt(loss * gain), death


def _reversion(hops: Hops, ends: Array, power: float) -> Sequence[float]:
    """For dx = speed·(mean − x) dt + sigma·x^power dW."""
    x, span = hops.starts[-1], float(np.median(hops.spans))
    intercept, slope, _ = _line(x, (ends[-1] - x) / hops.spans, hops.spans)
    slowest = 1 / hops.spans.sum()
    if -slope > slowest:
        speed, mean = -np.log(max(1 + slope * span, 0.05)) / span, -intercept / slope
    else:
        speed, mean = slowest if slope else 1 / span, float(np.median(ends[-1]))
    mean = mean if mean > 0 or not power else float(np.mean(ends[-1]))
    kept = np.exp(-speed * hops.spans)
    expected = mean + (x - mean) * kept
    unit = np.sqrt((1 - kept**2) / (2 * speed)) * ((x + expected) / 2) ** power
    return speed, mean, _spread((ends[-1] - expected) / unit)


def ou(hops: Hops, ends: Array) -> Sequence[float]:
    return _reversion(hops, ends, 0)


def cir(hops: Hops, ends: Array) -> Sequence[float]:
    return _reversion(hops, ends, 0.5)


def gbm(hops: Hops, ends: Array) -> Sequence[float]:
    growth, _, sigma = _line(
        0 * hops.spans, np.log(ends[0] / hops.starts[0]) / hops.spans, hops.spans
    )
    return growth + sigma**2 / 2, sigma


def heston(hops: Hops, ends: Array) -> Sequence[float]:
    mu, volatility = gbm(hops, ends)
    speed = 2 / np.ptp([hops.times.min(), (hops.times + hops.spans).max()])
    rest = speed, volatility**2, volatility * np.sqrt(speed)
    return (
        mu,
        *(cir(hops, ends) if np.isfinite(ends[1]).all() else rest),
        0.0,
        np.nan,
        volatility**2,
    )
