"""`SDE`: a model from a user's two functions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.checks import MAX_DIMENSION_COUNT, check_choice, check_count, unknown
from mmdapps.core.expressions import Expression, Program
from mmdapps.core.parameters import Parameter, declared
from mmdapps.fitting.simulator import ParameterValues
from mmdapps.sde.equations import Coefficients, Equations
from mmdapps.sde.notation import written
from mmdapps.sde.tracing import trace, traceable

Function = Callable[[Any, Any, Any], Any]
Domains = Mapping[str, tuple[float | None, float | None]]
# How far trial points lie from the middle of each domain, in its coordinate.
NEAR, FAR = (0.7,) * 7, (0.7,) * 7 + (3.0, 6.0) * 12
FEW_POINTS = 8  # that are as quick one by one as on arrays


class SDE:
    """The Itô equation dX = drift·dt + diffusion·dW.

    Parameters
    ----------
    drift : ``drift(x, t, p)`` returns one number for each state. It reads states as ``x[0]``,
        ``x.name`` or ``a, b = x``, and parameters as ``p.name``.
    diffusion : like `drift` if ``noise="diagonal"``; otherwise it returns a (state, noise) matrix.
    states : each state's domain as (low, high), with None for no limit. Paths stay inside it.
    params : each parameter's open domain, likewise.
    noise : "diagonal" for a Brownian motion of its own in each state, or their number.
    observed : the states that data hold, unless a fit says otherwise. By default, all.
    name : shown in summaries.

    Arithmetic, ``if``, and the elementary functions of `math` and NumPy are compiled. Anything else
    still runs, more slowly; `compiled` tells which.
    """

    def __init__(
        self,
        drift: Function,
        diffusion: Function,
        states: Domains,
        params: Domains,
        noise: str | int = "diagonal",
        *,
        observed: Sequence[str] | None = None,
        name: str = "SDE",
    ) -> None:
        for what, function in ("drift", drift), ("diffusion", diffusion):
            if not callable(function):
                raise TypeError(f"{what} must be a function of (x, t, p), not {function!r}.")
        self.drift, self.diffusion, self.name = drift, diffusion, str(name)
        self.states, self.parameters = declared(states, "states"), declared(params)
        if isinstance(noise, str):
            check_choice("noise (or give the number of Brownian motions)", noise, ["diagonal"])
        self.noise = (
            noise if isinstance(noise, str) else check_count("noise", noise, 1, MAX_DIMENSION_COUNT)
        )
        names = [state.name for state in self.states]
        self.observed = tuple([observed] if isinstance(observed, str) else observed or names)
        for state in self.observed:
            check_choice("observed state", state, names)
        self._checked: dict[str, Program] = {}
        self.equations()

    @classmethod
    def from_sdeint(
        cls,
        f: Function,
        G: Function | Sequence[Function],
        states: Domains,
        params: Domains,
        *,
        observed: Sequence[str] | None = None,
        name: str = "SDE",
    ) -> SDE:
        """A model in sdeint's style, with the parameters as a third argument.

        ``f(y, t, p)`` returns shape (d,) and ``G(y, t, p)`` shape (d, m); G may also be a list of
        m functions, one for each column. The sdeint package itself is not needed.
        """
        matrix = G if callable(G) else partial(_side_by_side, *G)
        probe = _Call("diffusion", matrix, declared(states, "states"), declared(params), ())
        shape = probe.shape_returned()
        noise = shape[1] if len(shape) == 2 else 1
        return cls(f, matrix, states, params, noise, observed=observed, name=name)

    def equations(self) -> Equations:
        """Traced afresh, so that a global which the functions read may change between calls."""
        size = len(self.states)
        noise = size if isinstance(self.noise, str) else self.noise
        shape = (size,) if isinstance(self.noise, str) else (size, noise)
        drift = _Call("drift", self.drift, self.states, self.parameters, (size,))
        diffusion = _Call("diffusion", self.diffusion, self.states, self.parameters, shape)
        fastest = drift.fastest(self._checked), diffusion.fastest(self._checked)
        return Equations(self.name, self.states, self.parameters, noise, *fastest, self.observed)

    @property
    def compiled(self) -> bool:
        return self.equations().traced

    def __repr__(self) -> str:
        return "\n".join([f"<{self.name}>", *written(self.equations())])


def _side_by_side(*arguments: Any) -> Any:
    """The matrix of the functions that come before (y, t, p)."""
    *columns, y, t, p = arguments
    found = [column(y, t, p) for column in columns]
    return list(zip(*(c if np.iterable(c) else [c] for c in found), strict=True))


class States(np.ndarray):
    """The states as the user's functions see them: an array whose entries also have names."""

    _names: Sequence[str] = ()

    def __getattribute__(self, name: str) -> Any:
        # A state may be called T, size or var, like an array's own attributes.
        if name in super().__getattribute__("_names"):
            return self[name]
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name if name.startswith("_") else unknown("state", name, self._names))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            check_choice("state", key, self._names)
        return np.asarray(self)[self._names.index(key) if isinstance(key, str) else key]

    def __float__(self) -> float:
        """For math.sqrt(x) of a single state."""
        return float(self.item())


@dataclass(frozen=True)
class _Call:
    """A user's function of (x, t, p) as a function from a flat list to a flat list."""

    what: str
    function: Function
    states: tuple[Parameter, ...]
    parameters: tuple[Parameter, ...]
    shape: tuple[int, ...]

    def raw(self, inputs: Sequence[Any]) -> Any:
        size = len(self.states)
        x = np.array(inputs[:size]).view(States)
        x._names = [state.name for state in self.states]
        named = zip(self.parameters, inputs[size + 1 :], strict=True)
        return self.function(x, inputs[size], ParameterValues({p.name: v for p, v in named}))

    def flat(self, entries: Array) -> list[Any]:
        if len(self.shape) == 2:
            return list(entries.swapaxes(0, 1).reshape(-1, *entries.shape[2:]))
        if self.what == "drift":
            return list(entries)
        size = len(entries)
        return [entries[i] if i == j else 0.0 for j in range(size) for i in range(size)]

    def at_point(self, inputs: Sequence[Any]) -> list[Any]:
        entries, shape = _entries(self.raw(inputs)), self.shape
        # One row or one column can be written without its brackets.
        loose = min(shape) == 1 and entries.squeeze().shape == tuple(n for n in shape if n > 1)
        if entries.shape != shape and not loose:
            wanted = "one number for each state."
            if len(shape) == 2:
                wanted = "a row for each state and a column for each noise."
            elif self.what == "diffusion" and entries.ndim > 1:
                wanted += ' For a matrix, pass noise=<its columns>, not "diagonal".'
            raise _WrongShape(
                f"{self.what} returned shape {entries.shape}, and must return {shape}: {wanted}"
            )
        for entry in entries.flat:
            if not isinstance(entry, Real | Expression | np.bool_):
                raise _WrongShape(f"{self.what} must return real numbers, and returned {entry!r}.")
        return self.flat(entries.reshape(shape))

    def at_points(self, points: Array, undefined: Any = (ArithmeticError, ValueError)) -> Array:
        """A column for each column of `points`. `math` raises where NumPy returns NaN."""
        rows = np.tile(self.flat(np.full(self.shape, np.nan)), (points.shape[1], 1))
        for row, point in zip(rows, points.T, strict=True):
            try:
                row[:] = self.at_point(list(point))
            except _WrongShape:
                raise
            except undefined:
                continue
        return rows.T

    def on_arrays(self, points: Array) -> Array | None:
        """`at_points` in one call, if the function takes arrays. The meaning may differ."""
        size, ones = len(self.states), np.ones(points.shape[1])

        def spread(item: Any) -> Any:
            if isinstance(item, tuple | list):
                return np.array([spread(part) for part in item])
            return item * ones

        # A time or parameter that all points share stays a number, fit for `if` and int().
        shared = [row[0] if (row == row[0]).all() else row.copy() for row in points[size:]]
        try:
            entries = spread(self.raw([*points[:size], *shared])).reshape(*self.shape, len(ones))
            return np.array([entry * ones for entry in self.flat(entries)], dtype=float)
        except Exception:  # the user's code may object to arrays in any way
            return None

    def untraced(self, inputs: Sequence[Any], arrays: bool) -> list[Any]:
        columns = np.array(np.broadcast_arrays(*inputs), dtype=float)
        points = columns.reshape(len(columns), -1)
        finite = np.isfinite(points).all(axis=0)  # on an exploded path a `while` might never end
        points = points[:, finite]
        found = self.on_arrays(points) if arrays and points.shape[1] > FEW_POINTS else None
        if found is not None:
            # On arrays, max(), sum() and any() mix the paths, perhaps only past some threshold.
            # The paths that are farthest apart show it first.
            varied = points[: len(self.states) + 1]
            ends = np.unique([varied.argmin(axis=1), varied.argmax(axis=1)])
            if not _agree(found[:, ends], self.at_points(points[:, ends])):
                found = None
        found = self.at_points(points) if found is None else found
        out = np.full((len(found), len(finite)), np.nan)
        out[:, finite] = found
        return list(out.reshape(-1, *columns.shape[1:]))

    def trial_points(self, reaches: Sequence[float]) -> Array:
        rng, rows = np.random.default_rng(0), []
        for domain in *self.states, Parameter("t", 0), *self.parameters:
            moves = rng.normal(0, reaches)
            rows.append(np.sinh(moves) if domain.unbounded else [domain.value(c) for c in moves])
        return np.array(rows)

    def shape_returned(self) -> tuple[int, ...]:
        *some, last = self.trial_points(FAR).T
        with np.errstate(all="ignore"):
            for point in some:
                with suppress(Exception):
                    return _entries(self.raw(list(point))).shape
            return _entries(self.raw(list(last))).shape

    def traced(self) -> Program | Exception:
        try:
            copy = replace(self, function=traceable(self.function))
            return trace(copy.at_point, len(self.states) + 1 + len(self.parameters))
        except Exception as error:  # the user's code may object to expressions in any way
            return error

    def fastest(self, checked: dict[str, Program]) -> Coefficients:
        """The quickest form that agrees with plain calls. `checked` remembers a trace that did."""
        with np.errstate(all="ignore"):
            program = self.traced()
            if isinstance(program, Program) and program == checked.get(self.what):
                return checked[self.what]
            # Far out, a function with loops that a trace cannot follow might never return.
            points = self.trial_points(FAR if isinstance(program, Program) else NEAR)
            expected = self.at_points(points, Exception)
            repeats = np.array_equal(expected, self.at_points(points, Exception), equal_nan=True)
            if not repeats or (isinstance(program, Program) and program != self.traced()):
                raise ValueError(
                    f"{self.what} gave different values for the same x, t and p. It must draw no "
                    "random numbers: the solver supplies the noise."
                )
            if isinstance(program, Program):
                if _agree(
                    np.array(np.broadcast_arrays(points[0], *program(list(points)))[1:]), expected
                ):
                    checked[self.what] = program
                    return program
            elif np.isnan(expected).any():
                self.raise_mistake(points[:, 0], program)
            points[len(self.states) :] = points[len(self.states) :, :1]
            found = self.on_arrays(points)
            arrays = found is None or _agree(found, self.at_points(points, Exception))
        return partial(self.untraced, arrays=arrays)

    def raise_mistake(self, point: Array, in_trace: Exception) -> None:
        """Raise the function's error, unless the point, which no path may visit, is to blame."""
        try:
            self.at_point(list(point))
        except (ArithmeticError, LookupError, ValueError, AssertionError) as error:
            if repr(error) == repr(in_trace) and isinstance(error, LookupError | ValueError):
                raise


def _entries(returned: Any) -> Array:
    """What a function returned, as an array of objects. An entry may be an array of one number."""
    entries = np.array(returned, dtype=object)
    for index, entry in enumerate(entries.flat):
        if isinstance(entry, np.ndarray) and entry.size == 1:
            entries.flat[index] = entry.item()
    return entries


def _agree(found: Array, expected: Array) -> bool:
    """Whether they are equal but for rounding, wherever the second is a number."""
    known = np.isfinite(expected)
    sizes = np.where(known, np.abs(expected), 0.0)
    tolerance = 1e-9 * sizes + 1e-12 * np.sort(sizes)[:, sizes.shape[1] // 2, None]
    return bool(np.all((np.abs(found - expected) <= tolerance) | ~known))


class _WrongShape(ValueError):
    pass
