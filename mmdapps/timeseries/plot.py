"""A series against its fitted model: in time, in its values' law, and in its dependence."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from mmdapps.core.arrays import Array
from mmdapps.results.plots import DATA, FLAGGED, MODEL, as_text

LAGS, QUANTILES, MOST_SERIES = 30, 199, 4


def series_figure(
    title: str, table: pd.DataFrame, flagged: Array, band: Array, draws: Array, sizes: bool
) -> Any:
    """All arrays are on evenly spaced steps. `band` is (2, step, series), and `draws` holds
    simulated copies of `table`. With `sizes`, the dependence shown is that of the moves' sizes.
    """
    count = min(table.shape[1], MOST_SERIES)
    figure = plt.figure(figsize=(15, 0.5 + 3.3 * count), layout="constrained")
    figure.suptitle(as_text(title))
    rows = figure.subplots(count, 3, width_ratios=[3, 1, 1], squeeze=False)
    for column, (course, law, dependence) in enumerate(rows):
        values = table.iloc[:, column]
        _course(course, values, flagged, band[..., column])
        kept = np.where(flagged, np.nan, values)
        copies = np.where(np.isnan(kept), np.nan, draws[..., column])
        levels = np.arange(1, QUANTILES + 1) / (QUANTILES + 1)
        quantiles = np.nanquantile(copies, levels, axis=1).T
        _against(law, np.median(quantiles, axis=0), np.nanquantile(kept, levels), quantiles)
        law.set(xlabel="model's quantile", ylabel="quantile")
        own, *simulated = (_correlations(each, sizes) for each in (kept, *copies))
        _against(dependence, np.arange(1, len(own) + 1), own, np.array(simulated))
        dependence.set(xlabel="lag", ylabel="rank autocorrelation" + " of the sizes" * sizes)
    for axis in rows.flat:
        axis.spines[["top", "right"]].set_visible(False)
    for axis in rows[0, ::2]:
        axis.legend(frameon=False)
    return figure


def _course(axis: Any, values: pd.Series, flagged: Array, band: Array) -> None:
    """Far flagged values are drawn at the edge."""
    times, kept = values.index, np.where(flagged, np.nan, values)
    margin = 0.4 * (np.nanmax(kept) - np.nanmin(kept)) or 1.0
    low, high = np.nanmin(kept) - margin, np.nanmax(kept) + margin
    shown = np.clip(band, low, high)
    axis.fill_between(times, *shown, color=MODEL, alpha=0.25, linewidth=0, label="model's 95%")
    axis.plot(times, kept, color=DATA, linewidth=0.6, label="data")
    marks = np.clip(values[flagged], low, high)
    axis.plot(times[flagged], marks, "^", color=FLAGGED, label=f"{len(marks)} flagged")
    axis.set(ylabel=as_text(values.name or "value"), xlabel=as_text(times.name or ""))


def _against(axis: Any, places: Array, own: Array, simulated: Array) -> None:
    ends = simulated.min(axis=0), simulated.max(axis=0)
    label = f"{len(simulated)} simulations"
    axis.fill_between(places, *ends, color=MODEL, alpha=0.25, linewidth=0, label=label)
    axis.plot(places, own, ".", color=DATA, label="data")


def _correlations(values: Array, sizes: bool) -> Array:
    ranks = pd.Series(np.abs(values - np.nanmedian(values)) if sizes else values).rank()
    centred = (ranks - ranks.mean()).fillna(0).to_numpy()
    lags = range(1, min(LAGS, len(values) // 4) + 1)
    return np.array([centred[lag:] @ centred[:-lag] for lag in lags]) / (centred @ centred or 1)
