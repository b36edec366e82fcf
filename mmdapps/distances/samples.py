"""Two samples, read and checked in the same way for every distance."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mmdapps import tables
from mmdapps.core.arrays import Array, finite_rows

MOST_PAIRS = 10**13


class Samples(NamedTuple):
    """(n, d) and (m, d) points, with positive weights that add up to 1."""

    x: Array
    a: Array
    y: Array
    b: Array

    def check_pairs(self) -> None:
        if (len(self.x) + len(self.y)) ** 2 / 2 > MOST_PAIRS:
            raise ValueError(
                f"{len(self.x):,} and {len(self.y):,} rows make more than {MOST_PAIRS:.0e} pairs, "
                "which would take hours. Compare random subsets."
            )


def read_samples(
    x: Any, y: Any, x_weight: Any, y_weight: Any, missing: str, least: int = 1
) -> Samples:
    x, a, x_labels = _weighted(x, x_weight, "x", missing, least)
    y, b, y_labels = _weighted(y, y_weight, "y", missing, least)
    return Samples(x, a, aligned(y, y_labels, x_labels), b)


def _weighted(
    data: Any, weights: Any, name: str, missing: str, least: int
) -> tuple[Array, Array, tables.Labels]:
    values, labels = tables.read_sample(data, name, missing, min_magnitude=0)
    weights = tables.read_weights(weights, labels, len(values), f"{name}_weight", missing)
    used = (weights > 0) & finite_rows(values)
    if used.sum() < least:
        raise ValueError(
            f"{name} has {used.sum()} complete row(s) of positive weight, and needs {least}."
        )
    if not used.all():
        values, weights = values[used], weights[used]
    return values, weights / weights.sum(), labels


def aligned(y: Array, own: tables.Labels, other: tables.Labels) -> Array:
    """The columns of y in the order of x's."""
    if len(own.columns) != len(other.columns):
        raise ValueError(
            f"x has {len(other.columns)} column(s) and y has {len(own.columns)}. Each row must be "
            "one point; transpose a sample whose points are columns."
        )
    if "numpy" in (own.container, other.container) or len(own.columns) == 1:
        return y
    if set(own.columns) != set(other.columns):
        raise ValueError(
            f"x has the columns {list(other.columns)} and y has {list(own.columns)}. Give them the "
            "same labels, or pass arrays to match by position."
        )
    return y[:, [own.columns.index(name) for name in other.columns]]


def check_one_column(name: str, columns: int) -> None:
    if columns > 1:
        raise ValueError(
            f"{name!r} compares distribution functions on the line, and the data have {columns} "
            'columns. Use "mmd", "energy" or "wasserstein".'
        )


def check_features(features: Any) -> None:
    if not callable(features):
        raise (ValueError if features is None else TypeError)(
            '"mean" needs features=, a function that turns n rows into an (n, q) array, such as '
            f"lambda x: np.column_stack([x, x**2]), not {features!r}."
        )


def feature_values(features: Callable[[Array], Any], points: Array, finite: bool = False) -> Array:
    """A user's features of each point, as (n, q). One column is passed as a vector."""
    with np.errstate(all="ignore"):
        found = features((points[:, 0] if points.shape[1] == 1 else points).copy())
    listed = isinstance(found, list | tuple) and len(found) and np.shape(found[0]) == (len(points),)
    values = np.asarray(np.column_stack(found) if listed else found, dtype=float)
    if values.ndim not in (1, 2) or len(values) != len(points) or not values.size:
        raise ValueError(
            f"features returned shape {values.shape} for {len(points)} rows. It must return the "
            f"features of each row, not their means: ({len(points)},) or ({len(points)}, q)."
        )
    values = values.reshape(len(points), -1)
    if finite and not np.isfinite(values).all():
        row = points[finite_rows(values).argmin()].tolist()
        raise ValueError(f"features is not finite at the row {row}. Drop it, or change features.")
    return values
