"""Exact sums of a kernel over all pairs: in tiles on all cores, or fused on a GPU.

Arrays come and go on one device, the one that the points are on.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mmdapps.core.arrays import Array, batch_size, chunks, namespace, on_gpu
from mmdapps.core.kernels import Kernel, Tiles, is_built_in
from mmdapps.core.parallel import single_threaded_blas, worker_count
lazy from mmdapps.core.cuda.pairs import fused_sums

TILE_ROWS, TILE_COLUMNS = 256, 384
TILE_ENTRIES = 2**16
SERIAL_BELOW = 1_000_000  # pairs; starting threads costs more than they save


def _fuses(kernel: Kernel, x: Array) -> bool:
    return on_gpu(x) and is_built_in(kernel)


def _fused(kernel: Any, *arrays: Any, **how: Any) -> Array:
    first, *others = (fused_sums(part, *arrays, **how) for part in kernel.parts)
    return sum(others, first) / len(kernel.parts)


def pair_sum(kernel: Kernel, x: Array, a: Array, y: Array, b: Array, n_jobs: int | None) -> float:
    """Σᵢⱼ aᵢ bⱼ k(xᵢ, yⱼ)."""
    if len(x) < len(y):
        x, a, y, b = y, b, x, a
    if on_gpu(x):
        return float(a @ weighted_sums(kernel, x, y, b))
    tile = kernel.tiles(x, y)
    return _over_strips(lambda rows: _strip(tile, rows, a, b, 0), a, len(y), n_jobs)


def self_sum(kernel: Kernel, x: Array, a: Array, n_jobs: int | None) -> tuple[float, float]:
    """Σ aᵢ aⱼ k(xᵢ, xⱼ) over i ≠ j, from one triangle, and the same over i = j."""
    if _fuses(kernel, x):  # every built-in kernel is 1 on the diagonal
        return 2 * float(a @ _fused(kernel, x, x, a[:, None], upper=True).ravel()), float(a @ a)
    xp, tile = namespace(x), kernel.tiles(x, x)
    diagonal = xp.empty(len(x))

    def strip(rows: slice) -> float:
        square = tile(rows, rows)
        diagonal[rows] = square.diagonal()
        xp.fill_diagonal(square, 0)
        return float(a[rows] @ square @ a[rows]) + 2 * _strip(tile, rows, a, a, rows.stop)

    return _over_strips(strip, a, len(x) // 2, n_jobs), float(diagonal @ a**2)


def weighted_sums(kernel: Kernel, x: Array, y: Array, weights: Array) -> Array:
    """The matrix k(xᵢ, yⱼ) times `weights`, which is a vector or has a few columns."""
    if _fuses(kernel, x) and weights.size:
        sums = _fused(kernel, x, y, weights.reshape(len(y), -1))
        return sums.reshape(len(x), *weights.shape[1:])
    everything, entries = slice(None), batch_size(TILE_ENTRIES, x)
    if len(x) < len(y):
        tile, size = kernel.tiles(y, x), max(entries // len(x), 64)
        parts: Any = (tile(rows, everything).T @ weights[rows] for rows in chunks(len(y), size))
        return sum(parts, next(parts))
    tile, size = kernel.tiles(x, y), max(entries // len(y), 16)
    return namespace(x).concatenate([tile(r, everything) @ weights for r in chunks(len(x), size)])


def group_sums(kernel: Kernel, x: Array, y: Array, weights: Array) -> Array:
    """`weighted_sums` for each set in a stack: y is (set, m, d) and weights (set, m, c)."""
    if _fuses(kernel, x):
        flat = (stack.reshape(-1, stack.shape[2]) for stack in (y, weights))
        return _fused(kernel, x, *flat, groups=len(y))
    return namespace(x).stack(
        [weighted_sums(kernel, x, *own) for own in zip(y, weights, strict=True)]
    )


def group_means(kernel: Kernel, x: Array, y: Array, size: int) -> Array:
    """The mean of k(xᵢ, ·) over each short run of `size` rows of y, as (run, i)."""
    xp = namespace(x)
    if _fuses(kernel, x):
        return _fused(kernel, x, y, xp.full((len(y), 1), 1 / size), groups=len(y) // size)[..., 0]
    tile, mean = kernel.tiles(x, y), xp.full(size, 1 / size)
    rows = max(batch_size(TILE_ENTRIES, x) // len(x), 64)
    parts = [
        (tile(slice(None), run).reshape(-1, size) @ mean).reshape(len(x), -1)
        for run in chunks(len(y), size * max(rows // size, 1))
    ]
    return xp.hstack(parts).T


def sums_and_gradients(kernel: Kernel, x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """`weighted_sums` and its gradient in each xᵢ, for radial kernels near the origin."""
    xp, parts = namespace(x), kernel.parts
    sums, gradients = xp.zeros(len(x)), xp.zeros(x.shape)
    lifted = xp.hstack([y, xp.ones((len(y), 1))]) * weights[:, None]
    part: Any
    for part in parts:
        if _fuses(part, x):
            sums += weighted_sums(part, x, y, weights)
            pulls = _fused(part, x, y, lifted, falls=True)[0]
        else:
            tile, pulls = part.tiles(x, y), xp.empty((len(x), lifted.shape[1]))
            for rows in chunks(len(x), batch_size(TILE_ENTRIES, x) // len(y) + 1):
                values = tile(rows, slice(None))
                sums[rows] += values @ weights
                pulls[rows] = part.fall(values) @ lifted
        gradients += (pulls[:, :-1] - pulls[:, -1:] * x) * xp.asarray(part.widths(x.shape[1]) ** -2)
    return sums / len(parts), gradients * (2 / len(parts))


def _strip(tile: Tiles, rows: slice, a: Array, b: Array, first_column: int) -> float:
    totals, size = namespace(a).zeros(rows.stop - rows.start), batch_size(TILE_COLUMNS, a)
    for start in range(first_column, len(b), size):
        columns = slice(start, start + size)
        totals += tile(rows, columns) @ b[columns]
    return float(a[rows] @ totals)


def _over_strips(
    strip: Callable[[slice], float], a: Array, columns: int, n_jobs: int | None
) -> float:
    strips = chunks(len(a), TILE_ROWS)
    with single_threaded_blas():
        if len(a) * columns < SERIAL_BELOW or on_gpu(a):
            return math.fsum(map(strip, strips))
        pool = ThreadPoolExecutor(worker_count(n_jobs))
        try:
            return math.fsum(pool.map(strip, strips))
        finally:
            pool.shutdown(cancel_futures=True)
