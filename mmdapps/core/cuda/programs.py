"""Traced programs as CUDA C, and launching the kernels that call them."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from mmdapps.core.devices import require_cupy
from mmdapps.core.expressions import Program, expanded_power

THREADS = 128  # in a block

# No kernel shares memory or waits for another thread. So the tests can run them on the host, a
# thread at a time, where ARRAY checks every index.
PRELUDE = """
#ifndef ARRAY
#define ARRAY(type) type* __restrict__
#endif
typedef long long whole;

__device__ inline whole thread_number() { return blockIdx.x * whole(blockDim.x) + threadIdx.x; }
__device__ inline whole least(whole a, whole b) { return a < b ? a : b; }
"""
_SPELLINGS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "where": "{0} != 0 ? {1} : {2}",
    "maximum": "{0} < {1} || {1} != {1} ? {1} : {0}",  # NaN if either is, as in NumPy
    "minimum": "{1} < {0} || {1} != {1} ? {1} : {0}",
    "power": "pow({0}, {1})",
    "absolute": "fabs({0})",
    "arctan": "atan({0})",
}


def _literal(value: float) -> str:
    if value == 0 or 1e-30 < abs(value) < 1e30:  # the compiler would warn of others
        return f"real({value!r})"
    return f"real(__longlong_as_double({np.float64(value).view(np.int64)}LL))"


def device_function(name: str, program: Program) -> str:
    """The C function name(in, out), on arrays of `real`."""
    lines: list[str] = []

    def spelt(value: Any) -> str:
        return value if isinstance(value, str) else _literal(float(value))

    def emit(operation: str, *arguments: Any) -> str:
        if operation == "power" and (cheap := expanded_power(emit, *arguments)) is not None:
            return spelt(cheap)
        text = _SPELLINGS.get(operation, operation + "({0})").format(*map(spelt, arguments))
        lines.append(f"const real v{len(lines)} = {text};")
        return f"v{len(lines) - 1}"

    count = 1 + max((rest[0] for kind, *rest in program.instructions if kind == "input"), default=0)
    outputs = program([f"in[{i}]" for i in range(count)], emit)
    lines += [f"out[{i}] = {spelt(value)};" for i, value in enumerate(outputs)]
    body = "".join(f"    {line}\n" for line in lines)
    return f"__device__ __forceinline__ void {name}(const real* in, real* out) {{\n{body}}}\n"


def source(constants: Mapping[str, int | str], *parts: str) -> str:
    """A whole file. A constant that is a string names a type."""
    lines = [
        f"typedef {value} {name};\n"
        if isinstance(value, str)
        else f"constexpr int {name} = {int(value)};\n"
        for name, value in constants.items()
    ]
    return "".join([PRELUDE, *lines, *parts])


@lru_cache(maxsize=256)
def _kernel(cupy: Any, text: str, fast: bool) -> Any:
    return cupy.RawKernel(text, "entry", ("--std=c++17", *["--use_fast_math"] * fast))


def launch(text: str, threads: int, *arguments: Any, fast: bool = False) -> None:
    """Run the file's `entry` on whole numbers and C-ordered arrays. CuPy keeps its code on disk.

    `fast` allows the hardware's approximations, which exist in single precision only.
    """
    packed = tuple(a if hasattr(a, "ndim") and a.ndim else np.int64(a) for a in arguments)
    _kernel(require_cupy(), text, fast)((-(-threads // THREADS),), (THREADS,), packed)
