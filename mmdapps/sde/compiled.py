"""One step's program as a Numba kernel over many paths. Numba keeps each on disk."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mmdapps.core import expressions
from mmdapps.core.arrays import Array
from mmdapps.core.compilation import compile_function
from mmdapps.core.expressions import Program
from mmdapps.sde import vectors
from mmdapps.sde.vectors import Vectors

TILE = 128  # paths that stay in the first-level cache from step to step
STEP_FIELDS = 4  # the entries of a row of `table` that the program reads; the next is its slot


@intrinsic(prefer_literal=True)
def _step(typing: Any, text: Any, arrays: Any, step: Any, slot: Any, lane: Any) -> Any:
    """One step of a vector of paths, from `lane` on."""
    description = json.loads(text.literal_value)
    program, width = Program.restore(description), description["width"]
    states, constants, noises = description["counts"]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit, (_, packed, step, slot, lane) = Vectors(builder, width), arguments
        unpacked = zip(arrays, cgutils.unpack_tuple(builder, packed), strict=True)
        state, fixed, clock, table, noise, out = (
            (kind, context.make_array(kind)(context, builder, value)) for kind, value in unpacked
        )

        def entry(array: Any, *index: Any) -> Any:
            places = [lane.type(i) if isinstance(i, int) else i for i in index]
            return cgutils.get_item_pointer(context, builder, array[0], array[1], places)

        def own_or_shared(array: Any, count: int) -> list[Any]:
            wide = builder.icmp_signed("<", lane, builder.extract_value(array[1].shape, 1))
            column = builder.select(wide, lane, lane.type(0))
            return [emit.load(entry(array, row, column)) for row in range(count)]

        inputs = [
            *own_or_shared(state, states),
            *own_or_shared(clock, 3),
            *(emit.vector(builder.load(entry(table, step, i))) for i in range(STEP_FIELDS)),
            *(emit.load(entry(noise, step, i, lane)) for i in range(noises)),
            *own_or_shared(fixed, constants),
        ]
        outputs = program(inputs, emit)
        for i in range(states):
            emit.store(outputs[i], entry(state, i, lane))
            emit.store(outputs[states + i], entry(out, slot, i, lane))

    return types.void(text, arrays, step, slot, lane), generate


@lru_cache(maxsize=64)
def stepper(program: Program, counts: tuple[int, int, int], width: int) -> Callable[..., None]:
    """The kernel for a program with these `counts` of states, constants and noises.

    The program reads the state, the clock, the step, the noise and the constants, and returns the
    new state and what is seen of it. Paths lie along the last axis, in multiples of
    `width`. `constants` and `clock` may have just `width` columns, which all paths then share.
    """
    text = json.dumps(asdict(program) | {"counts": counts, "width": width})

    def advance(
        state: Array, constants: Array, clock: Array, table: Array, noise: Array, out: Array
    ) -> None:
        arrays = state, constants, clock, table, noise, out
        for first in range(0, state.shape[1], TILE):
            for step in range(table.shape[0]):
                slot = int(table[step, STEP_FIELDS])
                for lane in range(first, min(first + TILE, state.shape[1]), width):
                    _step(text, arrays, step, slot, lane)  # type: ignore[call-arg]

    # Numba names its cache files after the function, and would not notice a change in these.
    sources = b"".join(Path(str(module.__file__)).read_bytes() for module in (vectors, expressions))
    digest = hashlib.sha256(text.encode() + sources).hexdigest()
    advance.__qualname__ = f"advance_{digest[:24]}"
    matrix, stack = types.float64[:, ::1], types.float64[:, :, ::1]
    signature = types.void(matrix, matrix, matrix, matrix, stack, stack)
    return compile_function(advance, signature, nogil=True)
