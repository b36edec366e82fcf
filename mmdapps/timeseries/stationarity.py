"""Series that no stationary model should be fitted to."""

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.problem import Rows
from mmdapps.tables import Labels
from mmdapps.timeseries.spikes import despiked

BLOCKS = 100  # their means hide noise and short cycles, and keep a trend or a walk
SLOW_SHARE = 0.2  # of the variance; a slow movement that has less does little harm
TREND_SCORE = 6.0  # standard errors of the slope
# How often in its length, and in one step, a series forgets its past. The first is the
# Dickey-Fuller statistic, which 95% of random walks stay below.
WALK_IN_ALL, WALK_IN_STEP = 14.0, 0.04
PRICE_CORRELATION = 0.8
UNDOING = -0.15  # the mean product of successive steps' signs: −1/3 about a level, and 0 in a walk


def check_stationary(rows: Rows, labels: Labels, for_returns: bool, switches: bool = False) -> None:
    """Refuse a trend or a random walk."""
    order = rows.timeline.order if rows.timeline else np.arange(len(rows.values))
    series = rows.values[order[rows.weights[order] > 0]]
    for name, column in zip(labels.columns, series.T, strict=True):
        if finding := _finding(column[~np.isnan(column)], for_returns, switches):
            what = "The series" if labels.vector else f"Column {name!r}"
            raise ValueError(
                f"{what} is not stationary: it {finding}. Fit its differences, np.diff(x), or for "
                "prices the returns, np.diff(np.log(x)), or remove the trend. If you know that it "
                "is stationary, pass assume_stationary=True."
            )


def _finding(seen: Array, for_returns: bool, switches: bool) -> str | None:
    x = despiked(seen)
    x = x[~np.isnan(x)]
    if len(x) < 10 or not np.ptp(x):
        return None
    x = (x - x.mean()) / np.ptp(x)
    size, variance = max(len(x) // BLOCKS, 1), x.var()
    means = x[len(x) % size :].reshape(-1, size).mean(axis=1)
    if means.var() > SLOW_SHARE * variance:
        if _trends(means, variance):
            return "has a trend"
        once, twice = _correlation(means, 1), _correlation(means, 2)
        forgetting = min(WALK_IN_ALL / len(means), WALK_IN_STEP * size)
        signs = np.sign(np.diff(x))
        regimes = switches and np.mean(signs[1:] * signs[:-1]) < UNDOING
        if not regimes and once > 0.5 and twice > (1 - forgetting) * once:
            return "wanders like a random walk"
    if for_returns and _correlation(x, 1) > PRICE_CORRELATION:
        return "trends like prices, where the model needs returns"
    return None


def _correlation(x: Array, lag: int) -> float:
    """From the differences, which a series' ends do not bias."""
    return 1 - float(np.mean((x[lag:] - x[:-lag]) ** 2) / (2 * x.var() + 1e-300))


def _trends(means: Array, variance: float) -> bool:
    """Whether a line explains much, and far more than the dependence around it could."""
    times = np.linspace(-1, 1, len(means))
    line = times * (times @ means) / (times @ times)
    rest = means - line
    kept = np.clip(_correlation(rest, 1) + 4 / len(means), 0, 1)  # the line takes this much off it
    independent = len(means) * (1 - kept) / (1 + kept)
    explained = line.var()
    return bool(
        explained > SLOW_SHARE * variance
        and explained * max(independent, 1) > TREND_SCORE**2 * rest.var()
    )
