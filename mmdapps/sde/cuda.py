"""One step's program as a CUDA kernel, with a thread for each path."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mmdapps.core.arrays import Array, namespace
from mmdapps.core.cuda.programs import device_function, launch, source
from mmdapps.core.expressions import Program

PATHS = """
// The stream of mmdapps.sde.normals, to single precision.
__device__ inline void draw_pair(unsigned long long key, whole pair, float* first, float* second) {
    unsigned long long z = key + pair * 0x9E3779B97F4A7C15ULL;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ULL;
    z = (z ^ z >> 27) * 0x94D049BB133111EBULL;
    z ^= z >> 31;
    const float u = int(z >> 40) * 0x1p-24f + (int(z >> 24 & 0xFFFF) + 0.5f) * 0x1p-40f;
    const float radius = sqrtf(-2 * logf(u));
    sincospif((int(z & 0xFFFFFF) - 8388607.5f) * 0x1p-23f, second, first);
    *first *= radius;
    *second *= radius;
}

extern "C" __global__ void entry(
    ARRAY(double) state, ARRAY(const double) constants, ARRAY(const double) clock,
    ARRAY(const double) table, ARRAY(const shock) noise, ARRAY(double) out,
    const whole paths, const whole steps, const whole constant_columns, const whole clock_columns,
    const whole first_number
) {
    const whole path = thread_number();
    if (path >= paths) return;
    constexpr int CLOCK = STATES, STEP = CLOCK + 3, NOISE = STEP + FIELDS, FIXED = NOISE + NOISES;
    real in[FIXED + CONSTANTS], next[2 * STATES];
    #pragma unroll
    for (int i = 0; i < STATES; ++i) in[i] = state[i * paths + path];
    #pragma unroll
    for (int i = 0; i < 3; ++i) in[CLOCK + i] = clock[i * clock_columns + path % clock_columns];
    #pragma unroll
    for (int i = FIXED; i < FIXED + CONSTANTS; ++i)
        in[i] = constants[(i - FIXED) * constant_columns + path % constant_columns];

    const shock key = DRAWS ? noise[path] : 0;
    float normal = 0, spare = 0;
    for (whole step = 0; step < steps; ++step) {
        const whole row = step * (FIELDS + 1);
        #pragma unroll
        for (int i = 0; i < FIELDS; ++i) in[STEP + i] = table[row + i];
        #pragma unroll
        for (int i = 0; i < NOISES; ++i) {
            const whole number = step * NOISES + i;
            if (!DRAWS) in[NOISE + i] = noise[number * paths + path];
            else if (number & 1) in[NOISE + i] = spare;
            else {
                draw_pair(key, (first_number + number) >> 1, &normal, &spare);
                in[NOISE + i] = normal;
            }
        }
        advance(in, next);
        #pragma unroll
        for (int i = 0; i < STATES; ++i) in[i] = next[i];
        const double slot = table[row + FIELDS];
        if (step + 1 == steps || table[row + 2 * FIELDS + 1] != slot) {
            #pragma unroll
            for (int i = 0; i < STATES; ++i)
                out[(whole(slot) * STATES + i) * paths + path] = next[STATES + i];
        }
    }
    #pragma unroll
    for (int i = 0; i < STATES; ++i) state[i * paths + path] = in[i];
}
"""


class Streams(NamedTuple):
    """Noise that the kernel draws: each path's stream, from an even place on."""

    keys: Array
    first: int


@lru_cache(maxsize=64)
def _source(program: Program, counts: tuple[int, int, int], fields: int, draws: bool) -> str:
    sizes = dict(zip(("STATES", "CONSTANTS", "NOISES"), counts, strict=True))
    types = {"real": "double", "shock": "unsigned long long" if draws else "double"}
    constants: dict[str, int | str] = {**sizes, **types, "FIELDS": fields, "DRAWS": draws}
    return source(constants, device_function("advance", program), PATHS)


def step_on_gpu(
    program: Program,
    counts: tuple[int, int, int],
    state: Array,
    constants: Array,
    clock: Array,
    table: Array,
    noise: Array | Streams,
    out: Array,
) -> None:
    """As `compiled.stepper`'s kernel. `constants` and `clock` may have one column for all paths."""
    xp, draws = namespace(state), isinstance(noise, Streams)
    shocks, first = noise if isinstance(noise, Streams) else (noise, 0)
    assert state.flags.c_contiguous and state.dtype == np.float64 and first % 2 == 0
    given = [xp.ascontiguousarray(xp.asarray(a)) for a in (constants, clock, table, shocks)]
    sizes = state.shape[1], len(table), constants.shape[1], clock.shape[1], first
    text = _source(program, counts, table.shape[1] - 1, draws)
    launch(text, state.shape[1], state, *given, out, *sizes)
