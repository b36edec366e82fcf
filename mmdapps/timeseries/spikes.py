"""A rough cleaning that needs no model, for starts and for the check of stationarity."""

import numpy as np
from scipy import ndimage

from mmdapps.core.arrays import Array
from mmdapps.core.scale import centre_and_scale, spread_rows

INNER, FAR = 2.5, 4.0  # robust standard deviations
NEIGHBOURS = np.array([1, 1, 1, 0, 1, 1, 1], dtype=bool)


def centre_and_spread(values: Array) -> tuple[float, float]:
    centre, scale = centre_and_scale(values[spread_rows(len(values), 2048), None])
    return float(centre[0]), float(scale[0])


def despiked(values: Array) -> Array:
    """With NaN for each value that is far from the others, or from its neighbours."""
    kept = _near(values)
    rest = values[kept]
    kept[kept] = _near(rest - ndimage.median_filter(rest, footprint=NEIGHBOURS, mode="mirror"))
    return np.where(kept, values, np.nan)


def _near(values: Array) -> Array:
    """Many bad values inflate the first scale, so it only chooses those that give the second."""
    centre, scale = centre_and_spread(values)
    centre, inner = centre_and_spread(values[np.abs(values - centre) <= INNER * scale])
    return np.abs(values - centre) <= FAR * (inner or scale)
