"""Plain Python turned into a program, by running it on expressions."""

import builtins
import dis
import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from itertools import pairwise
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from mmdapps.core.expressions import (
    DERIVED,
    OPERATIONS,
    Expression,
    Program,
    Tape,
    apply,
    elementwise,
)

MOST_DECISIONS, MOST_RUNS = 32, 512


def trace(function: Callable[[list[Expression]], Sequence[Any]], inputs: int) -> Program:
    """What `function` computes from its inputs. It is run once for each way through its `if`s."""
    tape, runs = Tape(), 0
    arguments = tape.inputs(inputs)

    def explore(taken: dict[int, bool]) -> Sequence[Any]:
        nonlocal runs
        runs += 1
        if runs > MOST_RUNS:
            raise OverflowError("it branches too often")
        tape.decisions = _Decisions(taken)
        outputs = function(arguments)
        if tape.refused:
            tape.refuse()
        new = list(tape.decisions)[len(taken) :]
        for depth in reversed(range(len(new))):
            other = explore(taken | dict.fromkeys(new[:depth], True) | {new[depth]: False})
            condition = Expression(tape, new[depth])
            outputs = [
                apply("where", condition, *pair) for pair in zip(outputs, other, strict=True)
            ]
        return outputs

    return tape.program(explore({}))


class _Decisions(dict[int, bool]):
    def setdefault(self, place: int, default: bool = True, /) -> bool:
        if len(self) > MOST_DECISIONS:  # a `while` on the state would never end
            raise OverflowError("it branches too often")
        return super().setdefault(place, default)


def _of_objects(make: Callable[..., Any]) -> Callable[..., Any]:
    """`make`, whose arrays of floats can hold expressions."""

    def made(*arguments: Any, dtype: Any = None, **keywords: Any) -> Any:
        floats = any(dtype is kind for kind in (_float, np.float64))
        array = make(
            *arguments, **keywords, **({} if floats or dtype is None else {"dtype": dtype})
        )
        return array.astype(object) if floats or array.dtype == float else array

    return made


def _not_of_expressions(inspect: Callable[..., Any]) -> Callable[..., Any]:
    """`inspect` would tell an expression from a number, and so steer the trace astray."""

    def guarded(value: Any, *rest: Any) -> Any:
        return value.tape.refuse() if isinstance(value, Expression) else inspect(value, *rest)

    return guarded


def _float(value: Any) -> Any:
    return apply("positive", value.item() if isinstance(value, np.ndarray) else value)


def _of_floats(operation: str, *arguments: Any) -> Any:
    return apply(operation, *map(_float, arguments))


def _log(value: Any, base: Any = None) -> Any:
    return _of_floats("log", value) / (1.0 if base is None else _of_floats("log", base))


def _catching(*_: Any, **__: Any) -> Any:
    raise TypeError("A trace raises none of the errors that this function may rely on.")


def _extreme(operation: str) -> Callable[..., Any]:
    return lambda *all_: reduce(
        partial(elementwise, operation), all_[0] if len(all_) == 1 else all_
    )


_RENAMED = {"pow": "power", "atan": "arctan"}
_FUNCTIONS = {
    id(getattr(module, name)): partial(run, _RENAMED.get(name, name))
    for module, run in ((math, _of_floats), (np, elementwise))
    for name in (*OPERATIONS, *DERIVED, *_RENAMED)
    if hasattr(module, name) and (module, name) != (math, "remainder")  # that one is not %
}
_ARRAYS = "array asarray zeros ones eye identity full zeros_like ones_like full_like"
_STAND_INS: dict[int, Any] = {
    **_FUNCTIONS,
    **{id(getattr(np, name)): _of_objects(getattr(np, name)) for name in _ARRAYS.split()},
    id(math.log): _log,
    id(np.isscalar): _not_of_expressions(np.isscalar),
    id(np.empty): _of_objects(np.zeros),
    id(np.empty_like): _of_objects(np.zeros_like),
}
_BUILTINS = vars(builtins) | {
    "max": _extreme("maximum"),
    "min": _extreme("minimum"),
    "float": _float,
    **{
        name: _not_of_expressions(vars(builtins)[name])
        for name in ("isinstance", "type", "hasattr")
    },
}


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        return _STAND_INS.get(id(found), found)


def traceable(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """A copy of a function, and of its helpers, in which `math` and NumPy accept expressions."""
    copies = {} if copies is None else copies
    if type(value).__module__.startswith("numba"):
        value = getattr(value, "py_func", value)
    if value is math or value is np:
        return _Module(value)
    if id(value) in _STAND_INS:
        return _STAND_INS[id(value)]
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, partial):
        bound = [traceable(argument, copies) for argument in value.args]
        return partial(traceable(value.func, copies), *bound, **value.keywords)
    if isinstance(value, MethodType):
        return MethodType(traceable(value.__func__, copies), value.__self__)
    if not isinstance(value, FunctionType) or str(value.__module__).startswith(("numpy", "scipy")):
        return value
    read, catches = _contents(value.__code__)
    if catches:
        return _catching
    names = value.__globals__ | {"__builtins__": _BUILTINS}
    cells = tuple(CellType() for _ in value.__closure__ or ())
    copy = FunctionType(value.__code__, names, value.__name__, value.__defaults__, cells)
    copy.__kwdefaults__, copies[id(value)] = value.__kwdefaults__, copy
    for name in read & value.__globals__.keys():
        names[name] = traceable(names[name], copies)
    for cell, original in zip(cells, value.__closure__ or (), strict=True):
        cell.cell_contents = traceable(original.cell_contents, copies)
    return copy


@lru_cache(maxsize=256)
def _contents(code: CodeType) -> tuple[frozenset[str], bool]:
    """The names that the code reads, and whether it catches errors."""
    inner = [_contents(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    names = frozenset(code.co_names).union(*(names for names, _ in inner))
    steps = pairwise(instruction.opname for instruction in dis.get_instructions(code))
    handles = any(a == "PUSH_EXC_INFO" and b != "WITH_EXCEPT_START" for a, b in steps)
    return names, handles or "suppress" in names or any(catches for _, catches in inner)
