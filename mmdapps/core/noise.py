"""Random numbers: seeds, and quasi-random uniforms for simulators."""

from functools import lru_cache

import numpy as np
lazy from scipy.stats import qmc

from mmdapps.core.arrays import Array

Seed = int | np.random.Generator | np.random.SeedSequence | None
BITS = 30
SOBOL_DIMENSIONS = 21201
# Joe and Kuo's polynomials and first direction numbers, from the second dimension on.
FIRST_DIRECTIONS = {
    3: [1], 7: [1, 3], 11: [1, 3, 1], 13: [1, 1, 1], 19: [1, 1, 3, 3], 25: [1, 3, 5, 13],
    37: [1, 1, 5, 5, 17], 41: [1, 1, 5, 5, 5], 47: [1, 1, 7, 11, 19], 55: [1, 1, 5, 1, 1],
}  # fmt: skip


def repeatable(rng: Seed) -> np.random.Generator:
    """A generator that, when no seed is given, yields the same numbers every time."""
    return np.random.default_rng(0 if rng is None else rng)


def _sobol(count: int, dimensions: int) -> Array:
    if dimensions <= 1 + len(FIRST_DIRECTIONS):
        return _small_sobol(count, dimensions)
    points = qmc.Sobol(dimensions, bits=BITS, rng=0).random(count)
    return (points * 2**BITS).astype(np.uint32)


def _direction_numbers(polynomial: int) -> list[int]:
    numbers = list(FIRST_DIRECTIONS[polynomial])
    degree = len(numbers)
    while len(numbers) < BITS:
        new = numbers[-degree]
        for lag in range(1, degree + 1):
            if polynomial >> (degree - lag) & 1:
                new ^= numbers[-lag] << lag
        numbers.append(new)
    return numbers


def _small_sobol(count: int, dimensions: int) -> Array:
    """scipy's scrambled points, without scipy.stats, whose import outlasts a whole fit."""
    rng, bit = np.random.default_rng(0).spawn(1)[0], np.arange(BITS)
    points = rng.integers(2, size=(1, dimensions, BITS), dtype=np.uint32) @ 2**bit
    lower = np.tril(rng.integers(2, size=(dimensions, BITS, BITS), dtype=np.uint32), -1)
    numbers = [[1] * BITS, *map(_direction_numbers, list(FIRST_DIRECTIONS)[: dimensions - 1])]
    digits = (np.array(numbers)[:, None] << bit[::-1]) >> bit[::-1, None] & 1
    directions = 2 ** bit[::-1] @ ((lower + np.eye(BITS, dtype=int)) @ digits % 2)
    for direction in directions.T[: int(count - 1).bit_length()]:
        points = np.vstack([points, points[::-1] ^ direction])  # in Gray code's order
    return points[:count].astype(np.uint32)


_remembered_sobol = lru_cache(maxsize=16)(_sobol)


def quasi_uniforms(count: int, dimensions: int, rng: np.random.Generator) -> Array:
    """Sobol points under a random digital shift: each is uniform, together they are even.

    `count` is a power of two. No value is 0 or 1.
    """
    if dimensions > SOBOL_DIMENSIONS:
        return uniforms(count, dimensions, rng)
    points = (_remembered_sobol if count * dimensions <= 2**20 else _sobol)(count, dimensions)
    shift = rng.integers(2**BITS, size=dimensions, dtype=np.uint32)
    return ((points ^ shift) + 0.5) / 2**BITS


def uniforms(count: int, dimensions: int, rng: np.random.Generator) -> Array:
    """Independent uniforms, none of them 0 or 1."""
    draws = rng.random((count, dimensions))
    return np.maximum(draws, 2.0**-53, out=draws)
