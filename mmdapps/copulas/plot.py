"""A pair's rows on the fitted contours, and fitted against observed tail dependence."""

from typing import Any

import numpy as np
from scipy import ndimage, special

from mmdapps.copulas import student
from mmdapps.copulas.laws import inside
from mmdapps.copulas.problem import CopulaProblem
from mmdapps.copulas.volatility import Volatility
from mmdapps.core.arrays import Array
from mmdapps.core.problem import Estimate
from mmdapps.core.scale import thinned
from mmdapps.results.plots import DATA, FLAGGED, MODEL, as_text, new_figure
from mmdapps.tables import Labels
lazy from mmdapps.timeseries.steps import Steps

CONTOURS = (0.999, 0.99, 0.9, 0.5)  # the mass inside each
DATED_FLAGS, MOST_DOTS = 3, 20_000


def pair_figure(
    title: str,
    problem: CopulaProblem,
    estimate: Estimate,
    labels: Labels,
    first: int,
    second: int,
    volatility: Volatility | None,
) -> Any:
    pair = problem.pair(first, second)
    z = pair.normal_scores(np.zeros_like(pair.present))
    flagged, kept = pair.present & estimate.flagged, pair.present & ~estimate.flagged
    draws = estimate.state.copula.draws[:, [first, second]]
    panels = 3 if volatility else 2
    figure, (square, tails, *more) = new_figure(title, 1, panels, (5.5 * panels, 5))
    if volatility:
        _volatilities(more[0], volatility, labels, (first, second))

    reach = max(3.8, np.abs(z[:, pair.present]).max() + 0.3)
    square.plot(*thinned(z.T[kept], MOST_DOTS).T, ".", color=DATA, markersize=2.5, alpha=0.6)
    _contours(square, estimate, first, second, draws, reach)
    square.plot(*z[:, flagged], "x", color=FLAGGED, markersize=5, label=f"{flagged.sum()} flagged")
    square.plot([], [], color=MODEL, label="fitted 50, 90, 99, 99.9%")
    _date(square, z, np.flatnonzero(flagged), estimate.tail_probability, labels)
    square.set(
        xlabel=f"{as_text(labels.columns[first])}, normal score",
        ylabel=f"{as_text(labels.columns[second])}, normal score",
        xlim=(-reach, reach),
        ylim=(-reach, reach),
        aspect="equal",
    )
    square.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))

    half = np.geomspace(min(max(10 / pair.count, 2e-3), 0.2), 0.5, 40)
    levels = np.concatenate([half, 1 - half[-2::-1]])
    tails.plot(
        levels, _concentration(draws, np.ones(len(draws)), levels), color=MODEL, label="fitted"
    )
    curves = [(z, pair.present, {"color": "black", "label": "observed, all rows"})]
    if flagged.any():
        style = {"color": DATA, "label": "observed, unflagged rows"}
        curves.append((pair.normal_scores(flagged), kept, style))
    for scores, rows, style in curves:
        observed = _concentration(special.ndtr(scores.T[rows]), pair.weights[rows], levels)
        tails.plot(levels, observed, ".", markersize=4, **style)
    ticks = [t for t in (0.01, 0.1, 0.5, 0.9, 0.99) if levels[0] <= t <= levels[-1]]
    tails.set(
        xscale="logit",
        ylim=(0, 1),
        title="Tail dependence: lower on the left, upper on the right",
        xlabel="quantile",
        ylabel="P(one asset is beyond it | the other is)",
    )
    tails.set_xticks(ticks, [f"{tick:.0%}" for tick in ticks])
    tails.minorticks_off()
    tails.legend(frameon=False)
    return figure


def _volatilities(axis: Any, volatility: Volatility, labels: Labels, pair: tuple[int, int]) -> None:
    assert volatility.past is not None
    assert volatility.flagged is not None
    steps = Steps.of(labels, volatility.past.shape[1])
    order = np.argsort(steps.places)
    times = steps.times(labels)[steps.places[order]]
    pasts, flags = volatility.past[list(pair)][:, order], volatility.flagged[list(pair)][:, order]
    for asset, past, colour in zip(pair, pasts, (MODEL, DATA), strict=True):
        today = volatility.today(False)[asset]
        label = f"{as_text(labels.columns[asset])}, next period {today:.3g}"
        axis.plot(times, past, color=colour, linewidth=0.8, label=label)
        axis.plot(times[-1:], [today], "o", color=colour)
    if flags.any():
        label, when = f"{flags.sum():,} flagged move(s)", times[flags.nonzero()[1]]
        axis.plot(when, pasts[flags], "x", color=FLAGGED, markersize=5, label=label)
    if axis.get_ylim()[1] > 50 * np.nanmedian(pasts):  # a wild value would flatten the rest
        axis.set(yscale="log")
    else:
        axis.set(ylim=(0, 1.2 * axis.get_ylim()[1]))
    axis.set(title="Volatility")
    axis.tick_params("x", labelrotation=30 * (times.dtype.kind == "M"))
    axis.legend(frameon=False)


def _contours(
    axis: Any, estimate: Estimate, first: int, second: int, draws: Array, reach: float
) -> None:
    edges = np.linspace(-reach, reach, 161)
    z = (edges[1:] + edges[:-1]) / 2
    try:
        law = estimate.state.copula.pair(first, second)
        u, margin = inside(special.ndtr(z)), student.log_pdf(np.inf, z)
        density = np.exp(law.log_density(u[:, None], u) + margin[:, None] + margin)
    except AttributeError, ValueError:  # no formula: smooth the draws
        counts = np.histogramdd(special.ndtri(inside(draws)), [edges, edges])[0]
        density = ndimage.gaussian_filter(counts, 2.5)
    falling = np.sort(density, axis=None)[::-1]
    heights = np.unique(falling[np.searchsorted(np.cumsum(falling) / falling.sum(), CONTOURS)])
    axis.contour(z, z, density.T, heights, colors=MODEL, linewidths=1, zorder=3)


def _date(axis: Any, z: Array, flagged: Array, tail_probability: Array, labels: Labels) -> None:
    """Label the least likely rows, passing over any that would overlap a label."""
    labelled: list[Array] = []
    for row in flagged[np.argsort(tail_probability[flagged])]:
        if len(labelled) == DATED_FLAGS:
            return
        if all((np.abs(z[:, row] - other) > (1.6, 0.4)).any() for other in labelled):
            labelled.append(z[:, row])
            axis.annotate(
                as_text(labels.row(row)),
                z[:, row],
                xytext=(0, 18 if z[1, row] > z[0, row] else -24),
                textcoords="offset points",
                ha="center",
                fontsize=8,
                bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1},
                arrowprops={"arrowstyle": "-", "linewidth": 0.6},
            )


def _concentration(u: Array, weights: Array, levels: Array) -> Array:
    larger, smaller = u.max(axis=1), u.min(axis=1)
    both = [
        weights @ (larger <= q) / q if q <= 0.5 else weights @ (smaller > q) / (1 - q)
        for q in levels
    ]
    return np.array(both) / weights.sum()
