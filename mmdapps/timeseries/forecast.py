"""Bands for the future of a series."""

from itertools import islice
from typing import Any

import numpy as np
lazy import pandas as pd

from mmdapps.core.arrays import Array
from mmdapps.core.problem import Estimate
from mmdapps.results import predictive
from mmdapps.timeseries.model import SeriesModel

PARAMETER_DRAWS, CANDIDATES = 100, 1000
MOST_VALUES = 10**8


def futures(
    model: SeriesModel,
    drawn: list[Array],
    origin: Array,
    steps: int,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """(count, steps, d) paths, in groups that each have their own `drawn` parameters."""
    if count * steps > MOST_VALUES:
        raise ValueError(
            f"That needs over {MOST_VALUES:,} simulated values. Pass a smaller horizon or n."
        )
    drawn = drawn[:count]
    sizes = np.diff(np.linspace(0, count, len(drawn) + 1).astype(int)).tolist()
    groups = zip(drawn, sizes, strict=True)
    return np.concatenate([model.forecast(v, origin, steps, size, rng) for v, size in groups])


def plausible(model: SeriesModel, estimate: Estimate, rng: np.random.Generator) -> list[Array]:
    """From the estimate's normal law, cut to the stationary models.

    It is taken in the values themselves: in logarithms the long-run variance would come loose.
    """
    root = predictive.error_root(estimate)
    shifts = rng.standard_normal((CANDIDATES, len(root))) @ root.T
    candidates = estimate.values + np.stack([shifts, -shifts], axis=1).reshape(-1, len(root))
    low, high = np.array([parameter.limits for parameter in estimate.parameters]).T
    inside = ((low <= candidates) & (candidates <= high)) | (candidates == estimate.values)
    allowed = filter(model.allows, candidates[inside.all(axis=1)])
    return list(islice(allowed, PARAMETER_DRAWS)) or [estimate.values]


def bands(
    paths: Array, exact: tuple[Array, Array] | None, level: float, times: pd.Index, columns: Any
) -> Any:
    """A frame with a row for each step. For several series, its columns have a second level."""
    figures, names = (
        predictive.bands(np.moveaxis(paths, 0, -1), level),
        pd.Index(predictive.FIGURES),
    )
    if exact:
        figures[:2] = np.reshape(exact, figures[:2].shape)
    names = names if paths.shape[2] == 1 else pd.MultiIndex.from_product([names, columns])
    return pd.DataFrame(np.hstack(list(figures)), times, names)
