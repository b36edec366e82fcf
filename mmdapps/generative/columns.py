"""What is learnt about each column before training: far outliers, scale and hard limits."""

from typing import NamedTuple

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.scale import centre_and_scale

BULK = 3.0  # robust standard deviations; no gap begins nearer to the median
RARE_GAP = 8.0  # a power tail has such a gap with probability exp(−8)
PILED = 0.01


class Columns(NamedTuple):
    centre: Array
    scale: Array
    low: Array
    high: Array


def describe(values: Array) -> Columns:
    """An end of a column's range is a limit if rows pile up on it, as at a pixel's black.

    Otherwise a column without a negative value is limited at 0.
    """
    centre, scale = centre_and_scale(values)
    low, high = (
        np.where((values == end).sum(axis=0) >= max(PILED * len(values), 3), end, beyond)
        for end, beyond in ((values.min(axis=0), -np.inf), (values.max(axis=0), np.inf))
    )
    # A pile next to the median makes the median deviation tiny, however wide the column is.
    for column in np.flatnonzero((np.isfinite(low) | np.isfinite(high)) & (scale > 0)):
        deviations = np.abs(values[:, column] - centre[column])
        scale[column] = np.quantile(deviations[deviations > 0], 0.95) / 2
    low[np.isinf(low) & (values.min(axis=0) >= 0)] = 0
    return Columns(centre, np.where(scale > 0, scale, 1.0), low, high)


def far_outliers(values: Array) -> Array:
    """The rows that lie, in some column, beyond a gap that not even a power tail would leave.

    A network can learn any law, so it cannot judge rows itself. The larger a group, the further
    out it must lie, because it may be a second mode.
    """
    centre, scale = centre_and_scale(values)
    flagged, count = np.zeros(len(values), dtype=bool), len(values)
    beyond = np.arange(1, count // 3 + 1)
    for column in np.flatnonzero(scale):
        radii = np.maximum(np.abs(values[:, column] - centre[column]) / scale[column], 1)
        ordered = np.sort(radii)[::-1]
        gaps = -np.diff(np.log(ordered[: len(beyond) + 1].clip(BULK)))
        spacings = beyond * gaps  # under a power tail, exponential with one mean
        for last in np.flatnonzero(gaps > np.log(2 + 30 * beyond / count))[::-1]:
            inner = np.log(ordered[last + 1 : last + 52])
            if spacings[last] > RARE_GAP * np.mean(inner - inner[-1]):  # Hill's estimate of it
                flagged |= radii >= ordered[last]
                break
    return flagged
