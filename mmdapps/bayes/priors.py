"""Priors: scipy distributions by parameter name, each cut to its parameter's range."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice
from mmdapps.core.parameters import INF, Parameter, Space
from mmdapps.results.fit import Fit

ENDLESS = 1e25  # a limit of a search that stands for none


class Prior(NamedTuple):
    """One parameter's law. It has mass between `low` and `high`, and is cut off there."""

    log_density: Callable[[Array], Array]
    quantile: Callable[[Array], Array]
    low: float
    high: float
    levels: Array  # the distribution function at the two ends


@dataclass(frozen=True)
class Priors:
    """The joint prior. Its methods take and give all of a fit's parameters, in their order."""

    parameters: tuple[Parameter, ...]  # their limits respect the fit's `bounds` and `fixed`
    values: Array  # the estimate
    free: Array  # a mask; the others stay at the estimate
    laws: Mapping[int, Prior]  # by position; a free parameter without one is flat

    @property
    def flat(self) -> list[str]:
        """The free parameters that were given no prior."""
        return [self.parameters[i].name for i in np.flatnonzero(self.free) if i not in self.laws]

    def log_density(self, values: Array) -> Array:
        """Up to a constant, for (..., k) values; −∞ outside a parameter's range."""
        low, high = np.array([p.limits for p in self.parameters]).T
        inside = (((values >= low) & (values <= high)) | ~self.free).all(axis=-1)
        with np.errstate(all="ignore"):
            total = sum(law.log_density(values[..., i]) for i, law in self.laws.items())
        return np.where(inside, total, -np.inf)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """(count, k) independent draws. A parameter without a prior stays at the estimate."""
        values = np.tile(self.values, (count, 1))
        for i, law in self.laws.items():
            levels = rng.uniform(law.levels[0], law.levels[1], count)
            values[:, i] = np.clip(law.quantile(levels), law.low, law.high)
        return values


class Line:
    """The free parameters, in coordinates that map the range of each prior to the whole line.

    `searched` may narrow those ranges. Methods take and give a row for each point.
    """

    def __init__(self, priors: Priors, searched: Sequence[Parameter] = ()) -> None:
        free = np.flatnonzero(priors.free).tolist()
        self.priors, self.laws = priors, [priors.laws.get(i) for i in free]
        narrowed = searched or [priors.parameters[i] for i in free]
        self.space = Space(list(map(self._range, free, narrowed)))

    def _range(self, position: int, searched: Parameter) -> Parameter:
        declared, law = self.priors.parameters[position], self.priors.laws.get(position)
        spans = [(law.low, law.high) if law else declared.limits]
        spans += [searched.limits] if searched.limits[0] < searched.limits[1] else []
        low, high = max(span[0] for span in spans), min(span[1] for span in spans)
        if not low < high:
            raise _no_mass(declared.name, searched)
        far = ENDLESS * max(abs(self.priors.values[position]), 1)
        return Parameter(declared.name, low if low > -far else -INF, high if high < far else INF)

    def coordinates(self, values: Array) -> Array:
        return np.array([self.space.coordinates(row) for row in values[:, self.priors.free]])

    def values(self, z: Array) -> Array:
        """Of all the fit's parameters."""
        values = self.priors.values[None].repeat(len(z), axis=0)
        values[:, self.priors.free] = np.transpose(list(self._columns(z)))
        return values

    def _columns(self, z: Array) -> Iterator[list[float]]:
        for own, column in zip(self.space.parameters, z.T.tolist(), strict=True):
            low, high = own.limits
            yield [min(max(own.value(coordinate), low), high) for coordinate in column]

    @np.errstate(all="ignore")
    def log_densities(self, z: Array) -> Array:
        """Each coordinate's own, up to a constant."""
        logs = []
        for law, own, values in zip(
            self.laws, self.space.parameters, self._columns(z), strict=True
        ):
            slopes = np.log(list(map(own.slope, values)))
            logs.append(slopes + law.log_density(np.array(values)) if law else slopes)
        return np.transpose(logs)


def _no_mass(name: str, parameter: Parameter) -> ValueError:
    low, high = parameter.limits
    return ValueError(
        f"prior[{name!r}] has no mass in the parameter's range, {low:.6g} to {high:.6g}."
    )


def read_priors(fit: Fit, prior: Any) -> Priors:
    prior = {} if prior is None else prior
    if not isinstance(prior, Mapping):
        raise TypeError(
            "prior must map parameter names to scipy distributions, as in "
            f"{{{fit._names[0]!r}: scipy.stats.norm(0, 10)}}, not {prior!r}."
        )
    constraints = fit._data("A posterior").settings.constraints
    parameters = tuple(map(constraints.narrowed, fit._estimate.parameters))
    free = np.array([p.limits[0] < p.limits[1] for p in parameters])
    laws = {}
    for name, law in prior.items():
        check_choice("parameter in prior:", name, fit._names)
        position = fit._names.index(name)
        if not free[position]:
            raise ValueError(f"{name} is fixed in this fit, so it takes no prior.")
        laws[position] = _prior(parameters[position], law)
    return Priors(parameters, fit._estimate.values, free, dict(sorted(laws.items())))


def _prior(parameter: Parameter, law: Any) -> Prior:
    what = f"prior[{parameter.name!r}]"
    quantile = getattr(law, "ppf", None) or getattr(law, "icdf", None)
    unfrozen = isinstance(law, type | stats.rv_continuous)
    discrete = hasattr(getattr(law, "dist", law), "pmf") and not hasattr(law, "icdf")
    if unfrozen or discrete or quantile is None or not hasattr(law, "logpdf"):
        raise TypeError(
            f"{what} must be a continuous scipy distribution with its parameters given, such as "
            f"stats.norm(0, 10) or stats.Normal(mu=0, sigma=10), not {law!r}."
        )
    support = np.array(law.support(), dtype=float)
    if support.shape != (2,) or np.isnan(support).any():
        raise ValueError(f"{what} must be the law of one number, with valid parameters.")
    low, high = max(support[0], parameter.limits[0]), min(support[1], parameter.limits[1])
    with np.errstate(all="ignore"):
        levels = law.cdf(np.array([low, high]))
    if not levels[0] < levels[1]:
        raise _no_mass(parameter.name, parameter)
    return Prior(law.logpdf, quantile, float(low), float(high), levels)
