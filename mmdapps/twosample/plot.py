"""Figures of the witness function."""

from collections.abc import Callable, Hashable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.scale import centre_and_scale, spread_rows
from mmdapps.results.plots import DATA, MOST_PANELS, as_text, new_figure

X, Y = "#b2182b", "#2166ac"  # the ends of the colour map
MOST_POINTS, MOST_PAIRED = 2000, 40
BINS = 5

Witness = Callable[[Array], Array]


def witness_figure(
    title: str, columns: Sequence[Hashable], x: Array, y: Array, witness: Witness
) -> Any:
    names = [as_text(f"column {c}" if isinstance(c, int) else c) for c in columns]
    if len(names) == 1:
        return _along(title, names[0] if columns[0] else "value", x[:, 0], y[:, 0], witness)
    points = np.vstack([z[spread_rows(len(z), MOST_POINTS)] for z in (x, y)])
    return _over_pair(title, names, points, witness(points))


def _window(*samples: Array) -> tuple[float, float]:
    """A range that shows the bulk of each sample, whatever their outliers."""
    ends = []
    for sample in samples:
        (centre,), (scale,) = centre_and_scale(sample[:, None])
        ends += [*np.quantile(sample[np.abs(sample - centre) <= 8 * scale], [0.001, 0.999])]
    margin = 0.1 * np.ptp(ends) or 1.0
    return min(ends) - margin, max(ends) + margin


def _along(title: str, name: str, x: Array, y: Array, witness: Witness) -> Any:
    figure, (top, bottom) = new_figure(title, 2, 1, (8, 6))
    window = _window(x, y)
    edges, grid = np.linspace(*window, 51), np.linspace(*window, 801)
    for sample, colour, label in (x, X, "x"), (y, Y, "y"):
        counts = np.histogram(sample, edges)[0]
        if beyond := len(sample) - counts.sum():
            label += f" ({beyond:,} beyond the axis)"
        density = counts / len(sample) / np.diff(edges)
        top.stairs(density, edges, color=colour, fill=True, alpha=0.4, label=label)
    values = witness(grid)
    bottom.plot(grid, values, color="black", linewidth=1)
    bottom.fill_between(grid, values.clip(0), color=X, alpha=0.4, label="more of x")
    bottom.fill_between(grid, values.clip(None, 0), color=Y, alpha=0.4, label="more of y")
    top.set(ylabel="density", xlim=window)
    bottom.set(xlabel=name, ylabel="witness", xlim=window)
    top.legend(frameon=False)
    bottom.legend(frameon=False)
    return figure


def _explained(cells: Array, values: Array) -> float:
    """The share of the values' variance that lies between the cells."""
    between = np.bincount(cells, values - values.mean()) ** 2 / np.bincount(cells).clip(1)
    return float(between.sum() / (len(values) * values.var() or 1.0))


def _over_pair(title: str, names: list[str], points: Array, values: Array) -> Any:
    figure, (plane, bars) = new_figure(title, 1, 2, (11, 4.8))
    cuts = np.quantile(points, np.arange(1, BINS) / BINS, axis=0)
    cells = (points > cuts[:, None]).sum(axis=0).T
    shares = {(j,): _explained(column, values) for j, column in enumerate(cells)}
    leading = [j for (j,) in sorted(shares, key=shares.__getitem__, reverse=True)]
    pairs = {
        (i, j): _explained(BINS * cells[i] + cells[j], values)
        for i, j in combinations(sorted(leading[:MOST_PAIRED]), 2)
    }
    i, j = max(pairs, key=pairs.__getitem__)
    top, order = np.abs(values).max() or 1.0, np.argsort(np.abs(values))
    dots = plane.scatter(
        *points[order][:, [i, j]].T, c=values[order], s=12, cmap="coolwarm", vmin=-top, vmax=top
    )
    plane.set(xlabel=names[i], ylabel=names[j])
    plane.set(xlim=_window(points[:, i]), ylim=_window(points[:, j]))
    figure.colorbar(dots, label="witness: more of y (−), more of x (+)")

    shown = leading[: MOST_PANELS - 1]
    labels = [f"{names[i]} with {names[j]}", *(names[k] for k in shown)]
    bars.barh(range(len(labels)), [pairs[i, j], *(shares[k,] for k in shown)], color=DATA)
    bars.set_yticks(range(len(labels)), labels)
    bars.set(xlabel="share of the witness's variance explained", xlim=(0, 1))
    bars.invert_yaxis()
    return figure
