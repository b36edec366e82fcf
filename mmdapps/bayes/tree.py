"""Draws as the `xarray.DataTree` that ArviZ reads."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from mmdapps.core.arrays import Array
from mmdapps.results.names import variable_name


def to_tree(
    names: Sequence[str],
    draws: Array,
    stats: Mapping[str, Array] | None = None,
    **attrs: Any,
) -> xr.DataTree:
    """(chain, draw, k) draws, or (draw, k) for one chain, with a variable for each name.

    Each of `stats` has a number for each draw, and goes to the group `sample_stats`. The `attrs`
    go to the group `posterior`: numbers and text only, so that the tree can be written to disk.
    """
    draws = draws[None] if draws.ndim == 2 else draws
    shape, dims = draws.shape[:2], ("chain", "draw")
    coords = {dim: np.arange(size) for dim, size in zip(dims, shape, strict=True)}
    columns = {variable_name(name): (dims, draws[..., i]) for i, name in enumerate(names)}
    groups = {"posterior": xr.Dataset(columns, coords, {"inference_library": "mmdapps", **attrs})}
    if stats:
        columns = {name: (dims, np.reshape(column, shape)) for name, column in stats.items()}
        groups["sample_stats"] = xr.Dataset(columns, coords)
    return xr.DataTree.from_dict(groups)
