"""The operations of a program on SIMD vectors, for Numba's code generator.

Numba calls the C library for exp, log and sin one number at a time, which would cost more than
the rest of a step. Here they are polynomials, good to about 1e-15.
"""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from mmdapps.core.expressions import expanded_power

DOUBLE, INDEX = ir.DoubleType(), ir.IntType(32)

ROUNDER = 1.5 * 2**52  # adding it leaves a number's nearest integer in the low bits
LN2 = (0.693145751953125, 1.4286068203094173e-06)  # in parts whose multiples are exact
PI = (3.1415926218032837, 3.1786509424591713e-08, 1.2246467991473532e-16)
_ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=="}
_INTRINSICS = {"absolute": "fabs", "floor": "floor", "sqrt": "sqrt"}


class Vectors:
    """Calling it with an operation and its arguments emits that operation."""

    def __init__(self, builder: Any, width: int) -> None:
        self.builder, self.width = builder, width
        self.doubles, self.bits = (ir.VectorType(kind, width) for kind in (DOUBLE, ir.IntType(64)))

    def __call__(self, operation: str, *arguments: Any) -> Any:
        if operation == "power":
            return self.power(*arguments)
        vectors = [self.vector(argument) for argument in arguments]
        if operation in _ARITHMETIC:
            return getattr(self.builder, _ARITHMETIC[operation])(*vectors, flags=["contract"])
        if operation in _COMPARISONS:
            return self.choose(vectors[0], _COMPARISONS[operation], vectors[1], 1.0, 0.0)
        if operation in _INTRINSICS:
            return self.call(f"llvm.{_INTRINSICS[operation]}.v{self.width}f64", *vectors)
        if hasattr(self, operation):
            return getattr(self, operation)(*vectors)
        return self.lane_by_lane(operation.replace("arc", "a"), *vectors)

    def vector(self, value: Any) -> Any:
        """A constant or a scalar in every lane."""
        if isinstance(value, float | int):
            return ir.Constant(self.doubles, [float(value)] * self.width)
        if value.type == self.doubles:
            return value
        first = self.builder.insert_element(self.vector(0.0), value, INDEX(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(INDEX, self.width)(None))

    def load(self, pointer: Any) -> Any:
        return self.builder.load(self.builder.bitcast(pointer, self.doubles.as_pointer()), align=8)

    def store(self, value: Any, pointer: Any) -> None:
        target = self.builder.bitcast(pointer, self.doubles.as_pointer())
        self.builder.store(self.vector(value), target, align=8)

    def call(self, name: str, value: Any) -> Any:
        kind = ir.FunctionType(value.type, [value.type])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, [value])

    def lane_by_lane(self, name: str, x: Any) -> Any:
        for lane in map(INDEX, range(self.width)):
            value = self.call(name, self.builder.extract_element(x, lane))
            x = self.builder.insert_element(x, value, lane)
        return x

    def choose(self, a: Any, relation: str, b: Any, then: Any, otherwise: Any) -> Any:
        holds = self.builder.fcmp_ordered(relation, self.vector(a), self.vector(b))
        return self.builder.select(holds, self.vector(then), self.vector(otherwise))

    def polynomial(self, x: Any, coefficients: Sequence[float]) -> Any:
        total: Any = coefficients[-1]
        for coefficient in coefficients[-2::-1]:
            total = self("add", self("multiply", total, x), coefficient)
        return total

    def remainder_after(self, x: Any, multiple: Any, parts: Sequence[float]) -> Any:
        for part in parts:
            x = self("subtract", x, self("multiply", multiple, part))
        return x

    def shifted(self, direction: str, x: Any, places: int) -> Any:
        return getattr(self.builder, direction)(
            self.builder.bitcast(x, self.bits), self.bits([places] * self.width)
        )

    def two_to(self, whole: Any) -> Any:
        biased = self("add", whole, ROUNDER + 1023)
        return self.builder.bitcast(self.shifted("shl", biased, 52), self.doubles)

    def nearest(self, x: Any, unit: float, offset: float = 0.0) -> Any:
        return self("floor", self("add", self("multiply", x, 1 / unit), 0.5 + offset))

    def negative(self, x: Any) -> Any:
        return self.builder.fneg(x)

    def maximum(self, a: Any, b: Any) -> Any:
        return self.choose(b, "==", b, self.choose(a, "<", b, b, a), b)  # NaN, if either is

    def minimum(self, a: Any, b: Any) -> Any:
        return self.choose(b, "==", b, self.choose(b, "<", a, b, a), b)

    def where(self, condition: Any, then: Any, otherwise: Any) -> Any:
        return self.choose(condition, "==", 0.0, otherwise, then)

    def exp(self, x: Any) -> Any:
        x = self("minimum", self("maximum", x, -750.0), 750.0)
        whole = self.nearest(x, math.log(2))
        series = [1 / math.factorial(k) for k in range(14)]
        value = self.polynomial(self.remainder_after(x, whole, LN2), series)
        # Two factors, since near overflow and underflow the whole power of 2 is not a float.
        half = self.nearest(whole, 2.0)
        value = self("multiply", value, self.two_to(half))
        return self("multiply", value, self.two_to(self("subtract", whole, half)))

    def log(self, x: Any) -> Any:
        # Scaled towards 1, so that subnormal and huge numbers have ordinary exponents.
        scaled = self("multiply", x, self.choose(x, "<", 1.0, 2.0**64, 2.0**-64))
        exponent = self.shifted("lshr", self("multiply", scaled, math.sqrt(2)), 52)
        biased = self.builder.or_(exponent, self.builder.bitcast(self.vector(ROUNDER), self.bits))
        whole = self("subtract", self.builder.bitcast(biased, self.doubles), ROUNDER + 1023)
        near = self("multiply", scaled, self.two_to(self("negative", whole)))
        whole = self("add", whole, self.choose(x, "<", 1.0, -64.0, 64.0))
        s = self("divide", self("subtract", near, 1.0), self("add", near, 1.0))
        series = self.polynomial(self("multiply", s, s), [2 / (2 * k + 1) for k in range(10)])
        value = self("add", self("multiply", s, series), self("multiply", whole, math.log(2)))
        value = self.choose(x, ">", 0.0, value, self.choose(x, "==", 0.0, -math.inf, math.nan))
        return self.choose(x, "==", math.inf, x, value)

    def sin(self, x: Any) -> Any:
        return self.wave("sin", x, 0.0)

    def cos(self, x: Any) -> Any:
        return self.wave("cos", x, 0.5)

    def wave(self, name: str, x: Any, offset: float) -> Any:
        """sin(x + offset·π), which the C library calls `name`."""
        builder, turns = self.builder, self.nearest(x, math.pi, offset)
        r = self.remainder_after(x, self("subtract", turns, offset), PI)
        series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
        value = self("multiply", r, self.polynomial(self("multiply", r, r), series))
        half = self("multiply", turns, 0.5)
        value = self.choose(self("floor", half), "==", half, value, self("negative", value))
        # Beyond this, multiples of the parts of π are no longer exact.
        far = builder.fcmp_ordered(">", self("absolute", x), self.vector(1e8))
        mask, result = ir.IntType(self.width), cgutils.alloca_once_value(builder, value)
        with builder.if_then(
            builder.icmp_unsigned("!=", builder.bitcast(far, mask), mask(0)), False
        ):
            builder.store(builder.select(far, self.lane_by_lane(name, x), value), result)
        return builder.load(result)

    def power(self, base: Any, exponent: Any) -> Any:
        if (cheap := expanded_power(self, base, exponent)) is not None:
            return cheap
        size = self("exp", self("multiply", exponent, self("log", self("absolute", base))))
        half = self("multiply", exponent, 0.5)
        signed = self.choose(self("floor", half), "==", half, size, self("negative", size))
        mirrored = self.choose(self("floor", exponent), "==", exponent, signed, math.nan)
        value = self.choose(base, "<", 0.0, mirrored, size)
        return self.choose(exponent, "==", 0.0, 1.0, self.choose(base, "==", 1.0, 1.0, value))
