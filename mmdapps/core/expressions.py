"""Arithmetic recorded as data. A program runs on arrays, is compiled, printed and saved."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from scipy import special

Instruction = tuple[Any, ...]  # ("input", i), ("constant", value) or (operation, *earlier places)


def _indicator(comparison: Any) -> Callable[[Any, Any], Any]:
    return lambda a, b: comparison(a, b) * 1.0


def _clip(a: Any, low: Any, high: Any) -> Any:
    a = a if low is None else apply("maximum", a, low)
    return a if high is None else apply("minimum", a, high)


_COMPARISONS = "less", "less_equal", "equal"
_UFUNCS = (
    "add subtract multiply divide power negative absolute maximum minimum floor sqrt "
    "exp expm1 log log1p sin cos tan arctan sinh cosh tanh"
)
OPERATIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in _UFUNCS.split()},
    **{name: _indicator(getattr(np, name)) for name in _COMPARISONS},
    "erf": special.erf,
    "where": np.where,
}
_ARITY = {name: getattr(function, "nin", 2) for name, function in OPERATIONS.items()} | {"where": 3}
# Other functions, by NumPy's or SciPy's name, in terms of those.
DERIVED: dict[str, Callable[..., Any]] = {
    "positive": lambda a: 1.0 * a,
    "fabs": abs,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "float_power": pow,
    "exp2": lambda a: 2**a,
    "log2": lambda a: apply("log", a) / math.log(2),
    "log10": lambda a: apply("log", a) / math.log(10),
    "expit": lambda a: 1 / (1 + apply("exp", -a)),
    "hypot": lambda a, b: apply("sqrt", a * a + b * b),
    "ceil": lambda a: -apply("floor", -a),
    "floor_divide": lambda a, b: apply("floor", a / b),
    "remainder": lambda a, b: a - b * apply("floor", a / b),
    "sign": lambda a: apply("less", 0, a) - apply("less", a, 0),
    "greater": lambda a, b: apply("less", b, a),
    "greater_equal": lambda a, b: apply("less_equal", b, a),
    "not_equal": lambda a, b: apply("logical_not", apply("equal", a, b)),
    "logical_not": lambda a: apply("equal", a, 0),
    "logical_and": lambda a, b: apply("not_equal", a, 0) * apply("not_equal", b, 0),
    "logical_or": lambda a, b: apply("less", 0, abs(a) + abs(b)),
    "clip": _clip,
}


def apply(operation: str, *arguments: Any) -> Any:
    """The operation on numbers or arrays, or its record if an argument is being traced."""
    if operation in DERIVED:
        return DERIVED[operation](*arguments)
    for argument in arguments:
        if isinstance(argument, Expression):
            return argument.tape.record(operation, arguments)
    return OPERATIONS[operation](*arguments)


def elementwise(operation: str, *arguments: Any) -> Any:
    """`apply` to each element, where arrays may hold expressions."""
    boxed = [np.array(argument, dtype=object) for argument in arguments]
    return np.frompyfunc(lambda *each: apply(operation, *each), len(boxed), 1)(*boxed)


def expanded_power(emit: Callable[..., Any], base: Any, exponent: Any) -> Any:
    """A small whole or half power by cheaper operations, for a compiler; otherwise None."""
    if not (isinstance(exponent, float) and abs(exponent) <= 16 and (2 * exponent).is_integer()):
        return None
    value = emit("sqrt", base) if exponent % 1 else 1.0
    for _ in range(int(abs(exponent))):
        value = emit("multiply", value, base)
    return emit("divide", 1.0, value) if exponent < 0 else value


class Tape:
    """The instructions of a trace, each once, and the way taken at each `if`.

    With `overwrites`, the traced code passes `out=` only to save memory, and reads the result.
    """

    def __init__(self, overwrites: bool = False) -> None:
        self.overwrites = overwrites
        self.places: dict[Instruction, int] = {}
        self.decisions: dict[int, bool] = {}
        self.truths: set[int] = set()  # places that a plain call would fill with booleans
        self.refused = False

    def add(self, *instruction: Any) -> Expression:
        return Expression(self, self.places.setdefault(instruction, len(self.places)))

    def inputs(self, count: int) -> list[Expression]:
        return [self.add("input", position) for position in range(count)]

    def place(self, value: Any) -> int:
        if isinstance(value, Expression) and value.tape is self:
            return value.place
        return self.add("constant", float(value)).place

    def refuse(self) -> NoReturn:
        """Remembered, since a caller that caught the error has left the way it normally takes."""
        self.refused = True
        raise TypeError("The value of an expression is not known.")

    def record(self, operation: str, arguments: Sequence[Any]) -> Any:
        known = [None if isinstance(a, Expression) else float(a) for a in arguments]
        places = [self.place(argument) for argument in arguments]
        truths = [place in self.truths for place in places]
        # NumPy's True + True is True, while its sum of the two is 2.
        if len(arguments) != _ARITY[operation] or (operation == "add" and all(truths)):
            self.refuse()
        # The zeros of a noise matrix must cost nothing.
        match operation, *known:
            case ("multiply", 0, _) | ("multiply", _, 0) | ("divide", 0, _):
                return 0.0
            case ("add", 0, _) | ("multiply", 1, _) if not truths[1]:
                return arguments[1]
            case ("add" | "subtract", _, 0) | ("multiply" | "divide" | "power", _, 1):
                if not truths[0]:
                    return arguments[0]
            case "where", float(condition), _, _:
                return arguments[1 if condition else 2]
            case "where", _, _, _ if places[1] == places[2]:
                return arguments[1]
        recorded = self.add(operation, *places)
        if operation in _COMPARISONS or (operation == "multiply" and all(truths)):
            self.truths.add(recorded.place)
        return recorded

    def program(self, outputs: Sequence[Any]) -> Program:
        """The instructions that `outputs` need."""
        ends = [self.place(output) for output in outputs]
        instructions, needed = list(self.places), set(ends)
        for place in reversed(range(len(instructions))):
            if place in needed:
                needed.update(operands(instructions[place]))
        moved = {old: new for new, old in enumerate(sorted(needed))}
        kept = [instructions[old] for old in moved]
        return Program(
            tuple((i[0], *(moved[p] for p in i[1:])) if operands(i) else i for i in kept),
            tuple(moved[end] for end in ends),
        )


def operands(instruction: Instruction) -> tuple[int, ...]:
    return () if instruction[0] in ("input", "constant") else instruction[1:]


def _operator(operation: str, reflected: bool = False) -> Callable[..., Any]:
    def method(*arguments: Any) -> Any:
        plain = all(isinstance(argument, Expression | Real) for argument in arguments)
        return (apply if plain else elementwise)(operation, *arguments[:: -1 if reflected else 1])

    return method


class Expression:
    """A number whose value is not known yet."""

    def __init__(self, tape: Tape, place: int) -> None:
        self.tape, self.place = tape, place

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __neg__, __pos__, __abs__ = _operator("negative"), _operator("positive"), _operator("absolute")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")
    __invert__ = _operator("logical_not")

    def __bool__(self) -> bool:
        return self.tape.decisions.setdefault(self.place, True)

    def _unknown(self, *_: Any) -> NoReturn:
        self.tape.refuse()

    __float__ = __int__ = __round__ = __hash__ = _unknown

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **keywords: Any) -> Any:
        if self.tape.overwrites:
            keywords.pop("out", None)
        if method != "__call__" or keywords or ufunc.__name__ not in OPERATIONS | DERIVED:
            self.tape.refuse()
        return elementwise(ufunc.__name__, *arguments)


@dataclass(frozen=True)
class Program:
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    def __call__(self, inputs: Sequence[Any], run: Callable[..., Any] = apply) -> list[Any]:
        """The outputs, with each operation carried out by `run`."""
        values: list[Any] = []
        for operation, *rest in self.instructions:
            if operation == "input":
                values.append(inputs[rest[0]])
            elif operation == "constant":
                values.append(rest[0])
            else:
                values.append(run(operation, *[values[place] for place in rest]))
        return [values[place] for place in self.outputs]

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Program:
        """From its saved form, which can hold nothing but arithmetic."""
        instructions: list[Instruction] = []
        for operation, *rest in stored["instructions"]:
            if operation not in ("input", "constant", *OPERATIONS):
                raise KeyError(operation)
            instructions.append((operation, *map(float if operation == "constant" else int, rest)))
        return cls(tuple(instructions), tuple(map(int, stored["outputs"])))
