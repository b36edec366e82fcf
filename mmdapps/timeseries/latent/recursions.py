"""The filter of a hidden chain with normal emissions, and the chains' paths, compiled."""

import math
from functools import partial

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.compilation import compile_function

UNLIKELY = 1e-100  # every state keeps this chance, so that no value is impossible

_compiled = partial(compile_function, fastmath={"reassoc", "contract", "arcp", "nsz"})


@_compiled
def forward(
    paths: Array,
    floors: Array,
    first: Array,
    bands: Array,
    means: Array,
    logs: Array,
    doubt: float,
    out: Array,
) -> Array:
    """Fill `out` (path, step, ·), and return the chances of the states after the last step.

    `first`, `means` and `logs` (of the standard deviations) have a column for each state, and
    below their values a row for each derivative. `bands` holds the diagonals of the transition
    matrix, flattened alike. A step gets its log density and the derivatives of that. If there are
    four more columns, they get its law given the past: the mean, the standard deviation, the
    probability below the value, and that of a larger shock. Any before those get the
    chances of the states.

    A step's floor, and `doubt` over its expected spread, are added to its density in every state.
    So the filter passes smoothly over a value that no state explains.
    """
    rows, states = first.shape
    size, reach, described = rows * states, len(bands) // 2, out.shape[2] > rows
    precisions, ahead = np.exp(-logs[0]), first.copy()
    flat, padded, copies = (
        ahead.reshape(size),
        np.zeros(size + 2 * reach),
        np.zeros(size + 2 * reach),
    )
    now = padded[reach : reach + size].reshape(rows, states)
    plain = copies[reach : reach + size].reshape(rows, states)
    shocks, squares, heights = np.empty(states), np.empty(states), np.empty(states)
    moves = np.empty((len(bands), size))
    for row in range(rows):
        moves[:, row * states : (row + 1) * states] = bands[:, :states]
    for path in range(len(paths)):
        flat[:] = first.reshape(size)
        for t in range(paths.shape[1]):
            value, floor = paths[path, t], floors[t]
            if described:
                _describe(value, ahead, means, precisions, out, path, t)
            if value != value:
                for row in range(rows):
                    out[path, t, row] = np.nan
                    for j in range(states):
                        now[row, j] = ahead[row, j]
            else:
                for j in range(states):
                    floor += doubt * ahead[0, j] * precisions[j]
                least, total = 0.0 if floor else np.inf, floor
                for j in range(states):
                    shocks[j] = min(max((value - means[0, j]) * precisions[j], -1e50), 1e50)
                    squares[j] = shocks[j] ** 2
                    least = min(least, squares[j])
                for j in range(states):
                    height = math.exp(max((least - squares[j]) / 2, -300.0))
                    heights[j] = (ahead[0, j] + UNLIKELY) * precisions[j] * height
                    plain[0, j] = precisions[j] * height + floor
                    total += heights[j]
                out[path, t, 0] = math.log(total) - least / 2
                for j in range(states):
                    now[0, j] = (heights[j] + floor * ahead[0, j]) / total
                for row in range(1, rows):
                    score = 0.0
                    for j in range(states):
                        z = shocks[j]
                        own = z * precisions[j] * means[row, j] + (z * z - 1) * logs[row, j]
                        now[row, j] = (ahead[row, j] * plain[0, j] + heights[j] * own) / total
                        score += now[row, j]
                    out[path, t, row] = score
                    for j in range(states):
                        now[row, j] -= now[0, j] * score
            for row in range(rows):
                for j in range(states):
                    plain[row, j], ahead[row, j] = now[0, j] * (row > 0), 0.0
            for band in range(np.uint64(len(bands))):
                for at in range(np.uint64(size)):
                    shifted = np.uint64(at + band)
                    flat[at] += (
                        moves[band, at] * padded[shifted] + bands[band, at] * copies[shifted]
                    )
    return ahead[0]


@_compiled
def _describe(
    value: float, ahead: Array, means: Array, precisions: Array, out: Array, path: int, t: int
) -> None:
    mean = variance = below = beyond = 0.0
    for j in range(len(precisions)):
        mean += ahead[0, j] * means[0, j]
    for j in range(len(precisions)):
        shock = (value - means[0, j]) * precisions[j]
        tail = math.erfc(abs(shock) * 0.5**0.5)
        variance += ahead[0, j] * (precisions[j] ** -2 + (means[0, j] - mean) ** 2)
        below += ahead[0, j] * (tail / 2 if shock < 0 else 1 - tail / 2)
        beyond += ahead[0, j] * tail
    for j in range(out.shape[2] - 5):
        out[path, t, 1 + j] = ahead[0, j]
    out[path, t, -4], out[path, t, -3] = mean, variance**0.5
    out[path, t, -2], out[path, t, -1] = below, beyond


@_compiled
def walk(first: Array, moves: Array, levels: Array) -> Array:
    """The states that (path, step) uniforms pick, given cumulative chances."""
    states = np.empty(levels.shape, dtype=np.int64)
    for path in range(len(levels)):
        state = min(np.searchsorted(first, levels[path, 0]), len(first) - 1)
        states[path, 0] = state
        for t in range(1, levels.shape[1]):
            old, level = state, levels[path, t]
            while state > 0 and moves[old, state - 1] > level:
                state -= 1
            while state < len(first) - 1 and moves[old, state] <= level:
                state += 1
            states[path, t] = state
    return states


@_compiled
def accumulate(paths: Array, kept: float) -> None:
    """Turn each row of shocks into an autoregression, in place."""
    for path in paths:
        for t in range(1, len(path)):
            path[t] += kept * path[t - 1]
