"""Checks of the arguments that simulating and fitting share."""

import math
import reprlib
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
lazy import pandas as pd

from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice
from mmdapps.core.parameters import Parameter
from mmdapps.sde.equations import Equations


def _in_order(given: Any, names: Sequence[str], what: str, kind: str) -> Any:
    """A mapping's values in the order of `names`. Anything else is taken to be in that order."""
    if not hasattr(given, "keys"):
        return given
    for name in given.keys():  # noqa: SIM118 (a Series iterates over its values)
        check_choice(f"{kind} in {what}:", name, names)
    return [given.get(name) for name in names]


def _check_domain(values: Array, domains: Sequence[Parameter], what: str) -> None:
    for row, domain in zip(values, domains, strict=True):
        if (wrong := np.isinf(row) | (row < domain.low) | (row > domain.high)).any():
            raise ValueError(
                f"{what} has {domain.name} = {row[wrong][0]:g}, which must be a finite number from "
                f"{domain.low:g} to {domain.high:g}."
            )


def _floats(given: Any, what: str, names: Sequence[str]) -> Array:
    try:
        return np.array(given, dtype=float, ndmin=1)
    except TypeError, ValueError:
        shown = reprlib.repr(given)
        raise TypeError(f"{what} must be numbers for {', '.join(names)}, not {shown}.") from None


def _check_complete(values: Array, names: Sequence[str], what: str) -> None:
    if lacking := [name for name, row in zip(names, values, strict=True) if np.isnan(row).any()]:
        raise ValueError(f"{what} has no value for {', '.join(lacking)}.")


def read_params(model: Equations, params: Any) -> Array:
    names = [parameter.name for parameter in model.parameters]
    values = _floats(_in_order(params, names, "params", "parameter"), "params", names)
    if values.shape != (len(names),):
        raise ValueError(f"params has shape {values.shape}; {model.name} has {', '.join(names)}.")
    _check_complete(values, names, "params")
    _check_domain(values[:, None], model.parameters, "params")
    return values


def with_labels(x0: Any, names: Sequence[str]) -> Any:
    """A DataFrame if x0 labels each path's start, a Series if it only names the states."""
    if type(x0).__name__ == "DataArray" and x0.ndim in (1, 2):
        x0 = x0.transpose(..., "state", missing_dims="ignore")
        named = "state" in x0.indexes or (x0.dims == ("path",) and len(names) == 1)
        x0 = x0.to_pandas() if named else x0.values
    elif type(x0).__module__.startswith("polars") and hasattr(x0, "columns"):
        x0 = x0.to_dict(as_series=False)
    elif isinstance(x0, Mapping) and any(isinstance(part, pd.Series) for part in x0.values()):
        x0 = pd.DataFrame(dict(x0))
    if isinstance(x0, pd.Series) and len(names) == 1 and len(x0) > 1:
        return x0.to_frame(names[0])
    return x0


def read_x0(model: Equations, x0: Any, paths: int, complete: bool) -> Array:
    """The (state, 1) or (state, path) initial states, with NaN for one that is not given."""
    names, size = model.state_names, len(model.states)
    x0 = with_labels(x0, names)
    given = _in_order(x0, names, "x0", "state")
    if given is not x0 and {np.shape(part) for part in given} == {(), (paths,)}:
        given = [np.broadcast_to(part, paths) for part in given]
    values = _floats([None] * size if x0 is None else given, "x0", names)
    if values.ndim == 1:
        values = values[None] if size == 1 and len(values) == paths else values[:, None]
    elif given is x0:
        values = values.T
    if values.shape not in ((size, 1), (size, paths)):
        raise ValueError(
            f"x0 has shape {np.shape(given)}. It must hold {', '.join(names)}: shape ({size},), or "
            f"({paths}, {size}) for a start of each path's own."
        )
    if values.shape[1] > 1 and (lacking := np.isnan(values).any(axis=0).sum()):
        raise ValueError(
            f"x0 lacks a value for {lacking:,} of the {paths:,} paths. Starts of each path's own "
            "must be complete: only a start that all share can be estimated."
        )
    if complete:
        _check_complete(values, names, "x0")
    _check_domain(values, model.states, "x0")
    return values


def check_step(dt: Any) -> None:
    if dt is not None and not (isinstance(dt, Real) and 0 < float(dt) < math.inf):
        raise ValueError(f"dt must be a positive number in the unit of time, not {dt!r}.")
