"""Any distribution of scipy.stats as a Law: the old kind, with `ppf`, and the new, with `icdf`."""

import pickle
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy import stats
lazy import cloudpickle

from mmdapps.core.arrays import Array
from mmdapps.core.model import Model
from mmdapps.core.parameters import Parameter
from mmdapps.core.suppression import suppress_warnings
from mmdapps.distributions.families import LOC, SCALE
from mmdapps.distributions.integrated import Integral, Sum, least_reaching
from mmdapps.distributions.law import INF, Given, Law
from mmdapps.distributions.own import OwnLaw
from mmdapps.distributions.stable import ScipyStable, Stable

MATCHED = np.array([1, 7, 16, 25, 31])  # of the 33 quantiles that a guess gets
USUAL_COORDINATES = np.array([-2.3, -1.2, -0.5, 0.15, 0.7, 1.3, 2.1, 3.5])
CANDIDATES = 64
# From columns of candidates to their misfits to each part of the data, and all their parameters.
Misfit = Callable[[list[Array]], tuple[Array, list[Array]]]


class ScipyLaw(Law):
    moving_support = True  # it may

    def __init__(self, source: Any, name: str, parameters: Sequence[Parameter], discrete: bool):
        self.source, self.name, self.discrete = source, name, discrete
        self.parameters = tuple(parameters)

    def _keywords(self, values: Sequence[Any]) -> dict[str, Any]:
        return {p.name: value for p, value in zip(self.parameters, values, strict=True)}

    @abstractmethod
    def _logs(self, x: Array, *values: Any) -> Array:
        """The log density, with the parameters one by one."""

    def log_density(self, values: Array, points: Array) -> Array:
        return self._logs(points[:, 0], *self.listed(values))

    def _pools(self, parameters: Sequence[Parameter], sizes: Sequence[float]) -> Array:
        """Random coordinates: usual ones, and those of sizes that the data suggest."""
        rng = np.random.default_rng(0)
        pools = [[*USUAL_COORDINATES, *(p.coordinate(size) for size in sizes)] for p in parameters]
        tried = [rng.choice(np.extract(np.isfinite(pool), pool), CANDIDATES) for pool in pools]
        return np.unique(tried, axis=1) if parameters else np.empty((0, 1))

    def _search(
        self,
        misfit: Misfit,
        parameters: Sequence[Parameter],
        tried: Array,
        given: Given,
        rounds: int,
    ) -> list[Array]:
        """For each part of the data, the values that a random search from `tried` finds best."""
        rng = np.random.default_rng(0)
        for _ in range(rounds + 1):
            values = [
                np.array([given.get(p.name, np.clip(p.value(c), *p.limits)) for c in column])
                for p, column in zip(parameters, tried, strict=True)
            ]
            pairs = zip(parameters, values, strict=True)
            misfits, values = misfit([(v.round() if p.integer else v)[:, None] for p, v in pairs])
            chosen = np.nan_to_num(misfits, nan=INF).argmin(axis=0)
            sizes = 10 ** rng.uniform(-2, 0.3, CANDIDATES)
            moves = rng.normal(size=(len(parameters), CANDIDATES)) * sizes
            tried = np.hstack([tried[:, chosen], tried[:, rng.choice(chosen, CANDIDATES)] + moves])
        return [np.broadcast_to(v, misfits.shape)[chosen, np.arange(len(chosen))] for v in values]

    def guess(self, x: Array, given: Given) -> Sequence[Any]:
        """Near the greatest likelihood."""

        def misfit(values: list[Array]) -> tuple[Array, list[Array]]:
            logs = self._logs(x[:, ::2].ravel(), *values).reshape(-1, len(x), x[0, ::2].size)
            return np.log1p(np.maximum(50 - logs, 0).clip(max=1e300)).sum(axis=2), values

        low, centre, high = np.median(x[:, [0, 16, -1]], axis=0)
        sizes = [low, centre, high, 2 * high, 5 * high, (high - low) / 4, 1 / centre]
        return self._search(misfit, self.parameters, self._pools(self.parameters, sizes), given, 24)

    def dump(self, values: Array) -> dict[str, Any]:
        """A law that scipy does not ship is saved as its quantiles."""
        if getattr(stats, self.name, None) is self.source:
            return {"scipy": self.name}
        return {"own": self.name, "discrete": self.discrete, "table": OwnLaw.table(self, values)}


class OldLaw(ScipyLaw):
    def _has(self, formula: str) -> bool:
        generic = stats.rv_discrete if self.discrete else stats.rv_continuous
        return getattr(type(self.source), formula) is not getattr(generic, formula)

    def _logs(self, x: Array, *values: Any) -> Array:
        logs = self.source.logpmf if self.discrete else self.source.logpdf
        return logs(x, **self._keywords(values))

    def _integrated(self, cdf: bool, points: Array, values: Sequence[Any]) -> Array:
        if any(map(np.ndim, values)):
            rows = np.hstack(np.broadcast_arrays(*values))
            return np.array([self._integrated(cdf, points, row) for row in rows])
        keywords = self._keywords(values)
        loc, scale = keywords.pop("loc", 0), keywords.pop("scale", 1)
        table = _table(self.source, self.discrete, **keywords)
        return table.cdf((points - loc) / scale) if cdf else loc + scale * table.quantile(points)

    def below(self, x: Array, *values: Any) -> Array:
        if self._has("_cdf" if self.discrete else "_ppf"):
            return self.source.cdf(x, **self._keywords(values))
        return self._integrated(True, x, values)

    def inverse(self, levels: Array, *values: Any) -> Array:
        if self._has("_ppf"):
            with suppress_warnings():  # of trial values, as by invgauss
                return self.source.ppf(levels, **self._keywords(values))
        if self.discrete and self._has("_cdf"):
            return least_reaching(lambda x: self.below(x, *values), levels)
        return self._integrated(False, levels, values)

    def support(self, values: Array) -> Array:
        return np.array(self.source.support(**self._keywords(self.listed(values))), dtype=float)

    def _in_scipy(self, values: Array) -> tuple[Any, dict[str, Any]]:
        pairs = zip(self.parameters, self.listed(values), strict=True)
        return self.source, {p.name: int(value) if p.integer else value for p, value in pairs}

    def draw(self, values: Array, count: int, rng: np.random.Generator) -> Array:
        return (Law.draw if self._has("_rvs") else Model.draw)(self, values, count, rng)

    def guess(self, x: Array, given: Given) -> Sequence[Any]:
        """The shapes that match five quantiles, if loc and scale are set to match two."""
        if self.discrete:
            return super().guess(x, given)
        data, levels, shapes = x[:, MATCHED], (MATCHED + 0.5) / x.shape[1], self.parameters[:-2]

        def misfit(values: list[Array]) -> tuple[Array, list[Array]]:
            found = np.atleast_2d(self.inverse(levels, *values, 0.0, 1.0))[:, None]
            scale = (data[:, 3] - data[:, 1]) / (found[..., 3] - found[..., 1])
            if "loc" in given:
                ratio = (data[:, 3] - given["loc"]) / found[..., 3]
                scale = np.where(ratio > 0, ratio, scale)
            scale = given.get("scale", scale)
            loc = given.get("loc", data[:, 2] - scale * found[..., 2])
            gaps = np.atleast_3d(loc) + np.atleast_3d(scale) * found - data
            gaps = np.arcsinh(gaps / np.ptp(data, axis=1, keepdims=True))
            return np.abs(gaps).sum(axis=2), [*values, np.asarray(loc), np.asarray(scale)]

        rounds = 8 if "loc" in given or "scale" in given else len(shapes)
        return self._search(misfit, shapes, self._pools(shapes, []), given, rounds * bool(shapes))


@lru_cache(maxsize=8)
def _table(source: Any, discrete: bool, **shapes: float) -> Integral | Sum:
    density = partial(source.pmf if discrete else source.pdf, **shapes)
    return (Sum if discrete else Integral)(density, *source.support(**shapes))


class NewLaw(ScipyLaw):
    def __getstate__(self) -> dict[str, Any]:
        # The class that stats.make_distribution returns is local, so pickle cannot name it.
        return vars(self) | {"source": cloudpickle.dumps(self.source)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, source=pickle.loads(state["source"]))

    def to_scipy(self, values: Array) -> Any:
        return self.source(**self._keywords(self.listed(values)))

    def below(self, x: Array, *values: Any) -> Array:
        return self.source(**self._keywords(values)).cdf(x)

    def inverse(self, levels: Array, *values: Any) -> Array:
        return self.source(**self._keywords(values)).icdf(levels)

    def support(self, values: Array) -> Array:
        return np.array(self.to_scipy(values).support(), dtype=float)

    def draw(self, values: Array, count: int, rng: np.random.Generator) -> Array:
        return self.to_scipy(values).sample((count, 1), rng=rng).astype(float)

    def _logs(self, x: Array, *values: Any) -> Array:
        law = self.source(**self._keywords(values))
        return (law.logpmf if self.discrete else law.logpdf)(x)


def from_scipy(source: Any, mentioned: Collection[str]) -> tuple[Law, dict[str, float]] | None:
    """The law, and the values that a frozen one holds; None if `source` is no such thing.

    A discrete law has a loc only if the user has `mentioned` it, as in scipy.stats.fit.
    """
    values: dict[str, float] = {}
    parameterization = getattr(source, "parameterization", None)  # of levy_stable, frozen or not
    if hasattr(source, "dist") and hasattr(source, "kwds"):
        frozen, source = source, source.dist
        values = dict(zip([*_shape_names(source), "loc", "scale"], frozen.args, strict=False))
        values |= frozen.kwds
        shipped: Any = getattr(stats, source.name or "", None)
        source = shipped if type(shipped) is type(source) else source
    if isinstance(source, stats.rv_continuous | stats.rv_discrete):
        if source.name == "levy_stable":
            return (Stable() if parameterization == "S0" else ScipyStable()), values
        if source.name == "vonmises":
            raise ValueError(
                "vonmises is a law on the circle, and fits here are on the line. Centre the "
                "angles, and fit scipy.stats.vonmises_line with fixed={'scale': 1}."
            )
        discrete = isinstance(source, stats.rv_discrete)
        shift = [Parameter("loc", integer=True)] * ("loc" in mentioned or "loc" in values)
        parameters = [*_old_shapes(source), *(shift if discrete else [LOC, SCALE])]
        return OldLaw(source, source.name, parameters, discrete), values
    if not hasattr(source, "icdf"):
        return None
    if not isinstance(source, type):
        values, source = dict(getattr(source, "_original_parameters", {})), type(source)
    source = stats.Normal if issubclass(source, stats.Normal) else source
    kinds = [kind.__name__ for kind in source.__mro__]
    if "TransformedDistribution" in kinds or not getattr(source, "_parameterizations", None):
        raise ValueError(
            f"scipy's {source.__name__} has no parameters of its own to fit. Pass a family, such "
            "as scipy.stats.Normal or scipy.stats.logistic."
        )
    parameters = [
        _parameter(name, about.domain.endpoints, "Integer" in type(about.domain).__name__)
        for name, about in source._parameterizations[0].parameters.items()
    ]
    return NewLaw(source, source.__name__, parameters, "DiscreteDistribution" in kinds), values


def _shape_names(source: Any) -> list[str]:
    return (source.shapes or "").replace(",", " ").split()


def _old_shapes(source: Any) -> list[Parameter]:
    if not hasattr(
        source, "_shape_info"
    ):  # a user's subclass, whose shapes scipy takes as positive
        return [Parameter(name, 0) for name in _shape_names(source)]
    # scipy calls nbinom's n an integer, and takes any number for it.
    whole = source.name != "nbinom"
    return [_parameter(s.name, s.endpoints, s.integrality and whole) for s in source._shape_info()]


def _parameter(name: str, ends: Sequence[Any], integer: bool) -> Parameter:
    """An end that depends on other parameters is left open: scipy gives NaN beyond it."""
    low, high = (
        default if isinstance(end, str) or callable(end) else float(end)
        for end, default in zip(ends, (-INF, INF), strict=True)
    )
    if integer:
        return Parameter(
            name, low - 1, high + 1, search=(max(low, -1e9), min(high, 1e9)), integer=True
        )
    return Parameter(name, low, high)
