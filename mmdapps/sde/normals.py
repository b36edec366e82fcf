"""Standard normals from a counter, so that a path depends only on the seed and its number.

SplitMix64 gives 64 bits for each pair: 40 for the radius of Box and Muller's transform, which so
reaches 7.5 standard deviations, and 24 for its angle. Single-precision polynomials let the loop
run in SIMD lanes, and are good to about 1e-6.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import types

from mmdapps.core.arrays import Array
from mmdapps.core.compilation import compile_function

F, I, U = np.float32, np.int32, np.uint64  # noqa: E741
GOLDEN, FIRST, SECOND = U(0x9E3779B97F4A7C15), U(0xBF58476D1CE4E5B9), U(0x94D049BB133111EB)
SQRT_HALF_BITS = 0x3F3504F3


def _fill(keys: Array, first_pair: int, out: Array) -> None:
    for pair in range(out.shape[0]):
        counter = U(first_pair + pair) * GOLDEN
        for lane in range(out.shape[2]):
            z = keys[lane] + counter
            z = (z ^ (z >> U(30))) * FIRST
            z = (z ^ (z >> U(27))) * SECOND
            z ^= z >> U(31)

            u = F(I(z >> U(40))) * F(2.0**-24) + (F(I((z >> U(24)) & U(0xFFFF))) + F(0.5)) * F(
                2.0**-40
            )
            exponent = I(I(F(u).view(I) - I(SQRT_HALF_BITS)) >> I(23))
            near = I(F(u).view(I) - I(exponent << I(23))).view(F)
            s = (near - F(1)) / (near + F(1))
            q = s * s
            series = F(2) + q * (F(2 / 3) + q * (F(2 / 5) + q * (F(2 / 7) + q * F(2 / 9))))
            radius = np.sqrt(F(-2) * (s * series + F(exponent) * F(0.6931471805599453)))

            half = (F(I(z & U(0xFFFFFF))) - F(2**23 - 0.5)) * F(np.pi / 2**24)
            q = half * half
            sin = F(1 / 362880) + q * F(-1 / 39916800)
            sin = half * (F(1) + q * (F(-1 / 6) + q * (F(1 / 120) + q * (F(-1 / 5040) + q * sin))))
            cos = F(1 / 40320) + q * (F(-1 / 3628800) + q * F(1 / 479001600))
            cos = F(1) + q * (F(-1 / 2) + q * (F(1 / 24) + q * (F(-1 / 720) + q * cos)))
            out[pair, 0, lane] = radius * (cos * cos - sin * sin)
            out[pair, 1, lane] = radius * F(2) * sin * cos


@cache
def _compiled() -> Callable[[Array, int, Array], None]:
    signature = types.void(types.uint64[::1], types.int64, types.float64[:, :, ::1])
    return compile_function(_fill, signature, nogil=True, fastmath={"contract"})


def fill_normals(keys: Array, first: int, buffer: Array, count: int) -> Array:
    """Numbers `first` to `first + count` of each stream, as a view of `buffer`. `first` is even."""
    pairs = -(-count // 2)
    out = buffer[: 2 * pairs * len(keys)].reshape(pairs, 2, len(keys))
    if len(keys) == 1:  # the lanes then hold the pairs of the one stream
        across = np.empty((1, 2, pairs))
        _compiled()(keys + np.arange(pairs, dtype=U) * GOLDEN, first // 2, across)
        out[:, 0, 0], out[:, 1, 0] = across[0]
    else:
        _compiled()(keys, first // 2, out)
    return out.reshape(-1, len(keys))[:count]
