"""The residual, weight and leverage panels of a regression."""

from typing import Any

import numpy as np
import pandas as pd

from mmdapps.core.arrays import Array
from mmdapps.results.plots import DATA, FLAGGED, MODEL, as_text, new_figure
from mmdapps.tables import Labels

MOST_POINTS = 5000  # of each colour
MOST_LABELS = 6
FARTHEST_SCORE = 12.0
FARTHEST_SPANS = 2  # of the unflagged rows


def figure(title: str, response: str, fitted: Array, rows: pd.DataFrame, labels: Labels) -> Any:
    """`rows` are the diagnostics. A far point is drawn at the edge, as a triangle."""
    figure, (residual, weight, leverage) = new_figure(title, 1, 3, (13, 4.4))
    score, hat = rows["score"].to_numpy(), rows["leverage"].to_numpy()
    flagged = rows["outlier"].to_numpy(bool, na_value=False)
    kept = ~np.isnan(score) & ~flagged
    index = pd.RangeIndex(len(rows)) if (index := labels.axis()) is None else index
    dated = index.dtype.kind == "M"
    order = index.tz_localize(None).to_numpy() if dated else index.to_numpy(float, na_value=np.nan)
    order_name = index.name or ("date" if dated else "row")
    worst = np.flatnonzero(flagged)[np.argsort(-np.abs(score[flagged]))]
    size = 24 if kept.sum() < 500 else 8
    for axis, x, y in [
        (residual, fitted, score),
        (weight, order, rows["weight"].to_numpy()),
        (leverage, hat, score),
    ]:
        markers = np.full(len(rows), "o")
        if axis is not weight:
            axis.axhline(0, color=MODEL, linewidth=1, zorder=0)
            room = FARTHEST_SPANS * np.ptp(x[kept]) or np.inf
            x = _clipped(x, x[kept].min() - room, x[kept].max() + room, markers, "<>")
            y = _clipped(y, -FARTHEST_SCORE, FARTHEST_SCORE, markers, "v^")
        for group, colour, name in (kept, DATA, "in the fit"), (flagged, FLAGGED, "flagged"):
            drawn = _thinned(group, [x, y])
            for marker in "o<>v^":
                at = drawn[markers[drawn] == marker]
                area, label = (size, f"{group.sum():,} {name}") if marker == "o" else (30, None)
                axis.scatter(x[at], y[at], area, colour, marker=marker, linewidths=0, label=label)
        if axis is not weight or len(worst) <= MOST_LABELS:
            _name_rows(axis, x, y, worst[:200], labels)
    meaning = "residual, as a normal score"
    residual.set(title="Residuals", xlabel=f"fitted {as_text(response)}", ylabel=meaning)
    weight.set(title="Weights", xlabel=as_text(order_name), ylabel="weight", ylim=(-0.05, 1.05))
    leverage.set(title="Leverage", xlabel="hat value", ylabel=meaning)
    if dated:
        weight.tick_params(axis="x", labelrotation=30)
    figure.legend(
        *weight.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return figure


def _thinned(group: Array, coordinates: list[Array]) -> Array:
    """Evenly spaced rows of the group, and its extremes."""
    rows = np.flatnonzero(group)
    if len(rows) <= MOST_POINTS:
        return rows
    extremes = [rows[np.argsort(c[rows])[np.r_[:50, -50:0]]] for c in coordinates]
    return np.unique(np.concatenate([rows[:: -(-len(rows) // MOST_POINTS)], *extremes]))


def _clipped(values: Array, low: float, high: float, markers: Array, arrows: str) -> Array:
    markers[values < low], markers[values > high] = arrows[0], arrows[1]
    return np.clip(values, low, high)


def _name_rows(axis: Any, x: Array, y: Array, rows: Array, labels: Labels) -> None:
    """Label the first few rows whose labels do not collide."""
    axis.autoscale_view()
    to_axes = axis.transData + axis.transAxes.inverted()
    taken: list[Array] = []
    for row in rows:
        place, text = to_axes.transform((axis.convert_xunits(x[row]), y[row])), labels.row(row)
        room = [0.01 + 0.04 * len(text), 0.05]
        if len(taken) < MOST_LABELS and not any((abs(place - t) < room).all() for t in taken):
            taken.append(place)
            side = -1 if place[0] > 0.8 else 1
            axis.annotate(
                as_text(text),
                (x[row], y[row]),
                (4 * side, 3),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                fontsize=8,
                in_layout=False,
            )
