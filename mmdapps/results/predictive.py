"""Predictions that allow for the parameters' error, by a posterior or the estimate's own law."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
lazy import xarray as xr

from mmdapps.core.arrays import Array
from mmdapps.core.covariance import square_root
from mmdapps.core.problem import Estimate
from mmdapps.results.names import variable_name
from mmdapps.results.warnings import IdentificationWarning, listed, warn

if TYPE_CHECKING:
    from mmdapps.results.fit import Fit

FIGURES = ("mean", "std", "median", "lower", "upper")  # of every forecast
MOST_DRAWS = 500  # each costs a call of the model


def estimates(fit: Fit, posterior: Any, count: int, rng: np.random.Generator) -> list[Estimate]:
    """The fit at up to `count` random draws; without a posterior, at its own estimate.

    A draw whose values make no model together, such as an explosive series, is passed over.
    """
    if posterior is None:
        return [fit._estimate]
    models = filter(None, map(fit._at, rng.permutation(_read(fit, posterior))))
    if not (found := list(islice(models, min(count, MOST_DRAWS)))):
        raise ValueError(f"No draw of this posterior makes a valid model for {fit!r}.")
    return found


def in_turn[Item](items: Sequence[Item], count: int, draw: Callable[[Item, Array], Array]) -> Array:
    """`count` rows, of which draw(item, positions) gives every len(items)-th."""
    step = min(len(items), count)
    parts = [draw(item, np.arange(first, count, step)) for first, item in enumerate(items[:step])]
    if step == 1:
        return parts[0]
    rows = np.empty((count, *parts[0].shape[1:]), np.result_type(*{part.dtype for part in parts}))
    for first, part in enumerate(parts):
        rows[first::step] = part
    return rows


def columns(found: Sequence[Estimate], count: int) -> Array:
    """(k, count) values, for a simulator that takes a column for each path."""
    return np.array([at.values for at in found])[np.arange(count) % len(found)].T.copy()


def error_root(estimate: Estimate) -> Array:
    """A root of the covariance, in which parameters that are not identified stay as they are."""
    assert estimate.uncertainty is not None
    return square_root(np.nan_to_num(np.asarray(estimate.uncertainty.matrix()), posinf=0))


def scattered(estimate: Estimate, count: int, rng: np.random.Generator) -> Array:
    """(k, count) values, spread as their intervals are."""
    assert estimate.uncertainty is not None
    freedom = estimate.uncertainty.degrees_of_freedom
    shifts = error_root(estimate) @ rng.standard_normal((len(estimate.values), count))
    shifts /= np.sqrt(rng.chisquare(freedom, count) / freedom)
    values = np.repeat(estimate.values[:, None], count, axis=1)
    for row in np.flatnonzero(shifts.any(axis=1)):
        parameter, value = estimate.parameters[row], estimate.values[row]
        coordinates = parameter.coordinate(value) + shifts[row] / max(
            parameter.slope(value), 1e-300
        )
        values[row] = list(map(parameter.value, coordinates.tolist()))
    return values


def warn_of_unidentified(fit: Fit) -> None:
    if np.isinf(fit.bse).any():
        warn(
            "The forecast leaves out the uncertainty of the parameters that are not identified.",
            IdentificationWarning,
        )


def bands(futures: Array, level: float) -> Array:
    """The FIGURES along the last axis. A future that exploded lies beyond both bands."""
    count, lost = futures.shape[-1], np.isnan(futures).sum(axis=-1)
    ordered, tail = np.sort(futures), int(count * (1 - level) / 2)
    lower = np.take_along_axis(ordered, np.maximum(tail - lost, 0)[..., None], -1)[..., 0]
    upper = ordered[..., count - 1 - tail]
    with np.errstate(all="ignore"):
        mean, std = futures.mean(axis=-1), futures.std(axis=-1)
    lower, upper = np.where(lost > tail, -np.inf, lower), np.where(lost > tail, np.inf, upper)
    return np.array([mean, std, ordered[..., count // 2], lower, upper])


def _read(fit: Fit, posterior: Any) -> Array:
    """The draws as rows: the fit's parameters in their order, and then any scale."""
    if isinstance(posterior, xr.DataTree) and "posterior" in posterior.children:
        posterior = posterior["posterior"]
    if not isinstance(posterior, xr.DataTree | xr.Dataset) or not posterior.data_vars:
        raise TypeError(
            f"posterior must be the DataTree that bayes.sample returns, not {posterior!r:.60}."
        )
    given = list(map(str, posterior.data_vars))
    parameters = [*fit._estimate.parameters, *(p for p in fit._nuisance if p.name in given)]
    names = [variable_name(parameter.name) for parameter in parameters]
    if set(given) != set(names):
        raise ValueError(
            f"This posterior is of another model: it has the parameters {listed(given)}, and the "
            f"fit has {listed(fit._names)}."
        )
    if (model := posterior.attrs.get("model", fit._title())) != fit._title():
        raise ValueError(
            f"This posterior is of another model: it comes from {model!r}, and this is "
            f"{fit._title()!r}."
        )
    if any(set(posterior[name].dims) - {"chain", "draw"} for name in names):
        raise ValueError(
            "Each variable of a posterior may have the dimensions chain and draw only."
        )
    arrays = xr.broadcast(*(posterior.data_vars[name] for name in names))
    draws = np.column_stack([array.to_numpy().ravel() for array in arrays]).astype(float)
    for parameter, own in zip(parameters, draws.T, strict=True):
        if not np.all((parameter.low <= own) & (own <= parameter.high)):
            raise ValueError(
                f"This posterior has draws of {parameter.name} that are missing or outside "
                f"{parameter.low:g} to {parameter.high:g}. Is it of another model?"
            )
    return draws
