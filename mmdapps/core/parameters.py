"""Parameters, their domains, and the coordinates in which optimisers move them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice

INF = math.inf
LOG_REACH, LOGIT_REACH = 200.0, 25.0  # where the search ends in an open domain


@dataclass(frozen=True)
class Parameter:
    """A named number between `low` and `high`.

    Its *coordinate* is the number itself on the whole line, a logarithm on a half-line and a
    logit on an interval. `pad` moves the poles of that map outward, for an end of the domain
    that is itself a legal value. `search` is the closed range that a fit may visit.
    `reciprocal` marks an estimate whose inverse is the nearer to normal, for its intervals.
    An `integer` takes whole values only.
    """

    name: str
    low: float = -INF
    high: float = INF
    search: tuple[float, float] | None = None
    pad: float = 0.0
    reciprocal: bool = False
    integer: bool = False

    @property
    def unbounded(self) -> bool:
        return self.low == -INF and self.high == INF

    def coordinate(self, value: float) -> float:
        above, below = value - self.low + self.pad, self.high + self.pad - value
        if self.unbounded:
            return value
        if above <= 0 or below <= 0:
            return -INF if above <= 0 else INF
        return (math.log(above) if self.low > -INF else 0) - (
            math.log(below) if self.high < INF else 0
        )

    def value(self, coordinate: float) -> float:
        if self.unbounded:
            return coordinate
        low, high = self.low - self.pad, self.high + self.pad
        coordinate = min(max(coordinate, -700.0), 700.0)
        if high == INF:
            value = low + math.exp(coordinate)
        elif low == -INF:
            value = high - math.exp(-coordinate)
        else:
            value = low + (high - low) / (1 + math.exp(-coordinate))
        return min(max(value, self.low), self.high)

    def slope(self, value: float) -> float:
        """The derivative of the value in its coordinate."""
        if self.unbounded:
            return 1.0
        above, below = value - self.low + self.pad, self.high + self.pad - value
        return 1 / (1 / above + 1 / below) if above > 0 and below > 0 else 0.0

    def interval(self, value: float, reach: float) -> tuple[float, float]:
        """value ± reach, bent to be symmetric in the coordinate."""
        if reach == 0:
            return value, value
        centre, half = self.coordinate(value), reach / max(self.slope(value), 1e-300)
        if self.reciprocal:
            ratio = reach / value
            low, high = value / (1 + ratio), (value / (1 - ratio) if ratio < 1 else INF)
        elif half == INF:
            return self.low, self.high
        else:
            low, high = self.value(centre - half), self.value(centre + half)
        return (float(np.floor(low)), float(np.ceil(high))) if self.integer else (low, high)

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The least and greatest value that a fit may return."""
        if self.search:
            return self.search
        if self.unbounded:
            return -INF, INF
        reach = LOGIT_REACH if self.high - self.low < INF else LOG_REACH
        low, high = self.value(-reach), self.value(reach)
        return max(low, math.nextafter(self.low, INF)), min(high, math.nextafter(self.high, -INF))

    def checked(self, value: Any, what: str) -> float:
        low, high = self.limits
        if not isinstance(value, Real) or not (
            low <= float(value) <= high and math.isfinite(value)
        ):
            span = (
                f"from {low:g} to {high:g}"
                if self.search
                else f"strictly between {self.low:g} and {self.high:g}"
            )
            raise ValueError(f"{what}[{self.name!r}] must be a number {span}, not {value!r}.")
        if self.integer and not float(value).is_integer() and what == "fixed":
            raise ValueError(f"fixed[{self.name!r}] must be a whole number, not {value!r}.")
        return float(value)


def rounded(parameters: Sequence[Parameter], values: Array) -> Array:
    """(..., k) values, with those of whole-number parameters made whole."""
    return np.where([parameter.integer for parameter in parameters], values.round(), values)


def declared(params: Any, what: str = "params") -> tuple[Parameter, ...]:
    """Parameters from a user's mapping of names to (low, high), with None for no limit."""
    if not isinstance(params, Mapping) or not params:
        raise TypeError(
            f"{what} must map each name to its (low, high), as in {{'scale': (0, None)}}, "
            f"not {params!r}."
        )
    for name in params:
        if not isinstance(name, str):
            raise TypeError(f"The names in {what} must be text, not {name!r}.")
    return tuple(Parameter(name, *_span(span, what, name)) for name, span in params.items())


def ends_of(span: Any) -> tuple[float, float]:
    """From a user's (low, high), with None for no limit; NaN if it is no such pair."""
    try:
        low, high = span
        return -INF if low is None else float(low), INF if high is None else float(high)
    except TypeError, ValueError:
        return math.nan, math.nan


def _span(span: Any, what: str, name: str) -> tuple[float, float]:
    low, high = ends_of(span)
    if not low < high:
        raise ValueError(
            f"{what}[{name!r}] must be (low, high) with low < high, and None for no limit, "
            f"not {span!r}."
        )
    return low, high


@dataclass(frozen=True)
class Constraints:
    """The user's `start`, `fixed` and `bounds`, by parameter name."""

    start: Mapping[str, float] = field(default_factory=dict)
    fixed: Mapping[str, float] = field(default_factory=dict)
    bounds: Mapping[str, Any] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.start or self.fixed or self.bounds)

    def check_names(self, parameters: Sequence[Parameter]) -> None:
        for what in ("start", "fixed", "bounds"):
            for name in getattr(self, what):
                check_choice(f"parameter in {what}:", name, [p.name for p in parameters])

    def narrowed(self, parameter: Parameter) -> Parameter:
        """The parameter with the search range that these constraints leave it."""
        name = parameter.name
        if name in self.bounds:
            low, high = _span(self.bounds[name], "bounds", name)
            least, most = parameter.limits
            if low >= most or high <= least:
                raise ValueError(
                    f"bounds[{name!r}] = {self.bounds[name]!r} lies outside the parameter's "
                    f"range, {least:g} to {most:g}."
                )
            parameter = replace(parameter, search=(max(low, least), min(high, most)))
        if name in self.start:
            parameter.checked(self.start[name], "start")
        if name in self.fixed:
            value = parameter.checked(self.fixed[name], "fixed")
            parameter = replace(parameter, search=(value, value))
        return parameter


class Space:
    """The box of coordinates that an optimiser searches. A fixed parameter has no width."""

    def __init__(self, parameters: Sequence[Parameter], constraints: Constraints | None = None):
        self.start = constraints.start if constraints else {}
        self.parameters = tuple(
            map(constraints.narrowed, parameters) if constraints else parameters
        )
        self.lower = np.array([p.coordinate(p.limits[0]) for p in self.parameters])
        self.upper = np.array([p.coordinate(p.limits[1]) for p in self.parameters])
        self.free = self.lower < self.upper
        # A coordinate that is a logarithm has no units, so its steps can be capped.
        self.unitless = np.array([not p.unbounded for p in self.parameters], dtype=bool)
        self.integer = np.array([p.integer for p in self.parameters], dtype=bool)

    def clip(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def coordinates(self, values: Sequence[float] | Array) -> Array:
        pairs = zip(self.parameters, values, strict=True)
        return self.clip(np.array([p.coordinate(value) for p, value in pairs]))

    def starting_point(self, guess: Sequence[float] | Array) -> Array:
        """The coordinates of `guess`, overridden by the user's start."""
        pairs = zip(self.parameters, guess, strict=True)
        return self.coordinates([self.start.get(p.name, value) for p, value in pairs])

    def values(self, x: Array) -> Array:
        pairs = zip(self.parameters, x.tolist(), strict=True)
        return np.array([min(max(p.value(c), p.limits[0]), p.limits[1]) for p, c in pairs], float)

    def slopes(self, x: Array) -> Array:
        pairs = zip(self.parameters, x.tolist(), strict=True)
        return np.array([p.slope(p.value(c)) for p, c in pairs])

    def holding(self, name: str, value: float) -> Space:
        """This space with one more parameter fixed."""
        return Space(
            [replace(p, search=(value, value)) if p.name == name else p for p in self.parameters]
        )

    def holding_integers(self, values: Array, but: str) -> Space:
        """This space with its whole-number parameters fixed, for a profile along `but`."""
        space = self
        for parameter, value in zip(self.parameters, values, strict=True):
            if parameter.integer and parameter.name != but:
                space = space.holding(parameter.name, value)
        return space

    def on_edge(self, x: Array) -> Array:
        return self.free & ((x <= self.lower) | (x >= self.upper))
