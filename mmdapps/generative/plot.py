"""A generator's figure."""

from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.results.plots import DATA, MODEL, as_text, new_figure
from mmdapps.tables import Labels

SIDE = 8  # pictures along a panel's edge


def generator_figure(
    title: str, history: Any, step: int, labels: Labels, samples: tuple[Array, Array], image: Any
) -> Any:
    """`samples` are as many real as generated rows."""
    real, drawn = samples
    if image is not None and (np.shape(image) != (2,) or np.prod(image) != real.shape[1]):
        raise ValueError(
            f"image must be a height and a width whose product is {real.shape[1]}, the number of "
            f"columns, not {image!r}."
        )
    varying = np.flatnonzero(np.ptp(real, axis=0))
    count = 3 if image is not None or len(varying) > 1 else 2
    figure, axes = new_figure(title, 1, count, (4.2 * count, 4.4))
    axes[0].plot(history["training"], color=DATA, label="training rows")
    axes[0].plot(history["held_out"], color=MODEL, label="held-out rows")
    axes[0].axvline(step, color="black", linestyle=":", label="weights kept")
    axes[0].set(xlabel="step", ylabel="unbiased MMD²")
    axes[0].legend(frameon=False)
    if image is not None:
        for axis, rows, name in zip(axes[1:], samples, ("data", "generated"), strict=True):
            pictures = np.resize(rows, (SIDE, SIDE, *image))
            sheet = np.block([[np.pad(p, 1, constant_values=np.nan) for p in r] for r in pictures])
            axis.imshow(sheet, cmap="gray_r", vmin=real.min(), vmax=real.max())
            axis.set_title(name)
            axis.set_axis_off()
        return figure

    first, name = varying[0], as_text(labels.columns[varying[0]])
    axes[1].plot(np.sort(real[:, first]), np.sort(drawn[:, first]), ".", color=MODEL, markersize=4)
    axes[1].plot(*[[real[:, first].min(), real[:, first].max()]] * 2, color=DATA, zorder=0)
    axes[1].set(xlabel=f"quantiles of {name}: data", ylabel="generated")
    if count == 3:
        for rows, colour, label in (real, DATA, "data"), (drawn, MODEL, "generated"):
            axes[2].scatter(
                *rows[:2000, varying[:2]].T, s=6, c=colour, alpha=0.5, lw=0, label=label
            )
        axes[2].set(xlabel=name, ylabel=as_text(labels.columns[varying[1]]))
        axes[2].legend(frameon=False, markerscale=2)
    return figure
