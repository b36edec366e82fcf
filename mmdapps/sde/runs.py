"""Whole paths on fresh noise: many at once, on all cores, in bounded memory."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array, chunks, namespace, on_gpu, to_host
from mmdapps.core.devices import current_device, to_device
from mmdapps.sde.cuda import Streams
from mmdapps.sde.hops import Hops, step_counts
from mmdapps.sde.solvers import LANES, SLOT, CompiledSolver, Solver, step_table
from mmdapps.sde.steps import TRIAL_HOPS, choose_step
lazy from mmdapps.sde.normals import fill_normals

NORMALS_AT_ONCE, STEPS_AT_ONCE, LONG_PATH = 2**18, 2**13, 2**15
VALUES_ON_GPU = 2**26
MOST_STEPS, MOST_PATH_STEPS = 10**12, 10**8


def step_ends(edges: Array, dt: float, paths: int = 1, most: int = MOST_PATH_STEPS) -> Array:
    """How many steps have been taken at each edge."""
    ends = np.concatenate([[0], np.cumsum(step_counts(np.diff(edges), dt), dtype=float)])
    if ends[-1] > most or ends[-1] * paths > MOST_STEPS:
        raise ValueError(
            f"From t0={edges[0]:g} to {edges[-1]:g} in steps of {dt:.3g}, {paths:,} path(s) need "
            f"{ends[-1]:,.0f} steps each. The limits are {most:,} each and {MOST_STEPS:.0e} in "
            "all. Check t0 and the unit of the times, or pass a larger dt."
        )
    return ends.astype(np.int64)


def path_keys(count: int, rng: np.random.Generator) -> Array:
    """Where each path's stream of normals begins."""
    return rng.integers(2**64, size=count, dtype=np.uint64)


def run(
    solver: Solver,
    values: Array,
    x0: Array,
    edges: Array,
    dt: float,
    noise: np.random.Generator | Array,
    workers: int = 1,
) -> Array:
    """The (time, state, path) values at edges[1:], from the (state, path) x0 at edges[0].

    `values` may have a column for each path. `noise` may be (step, noise, path) normals.
    """
    count, motions = x0.shape[1], solver.model.noise
    ends = step_ends(edges, dt, count)
    keys = path_keys(count, noise) if isinstance(noise, np.random.Generator) else None
    if current_device().gpu:
        return _run_on_gpu(solver, values, x0, edges, ends, noise if keys is None else keys)
    out = np.empty((len(edges) - 1, *x0.shape))
    compiled = isinstance(solver, CompiledSolver)
    threads = workers if compiled and ends[-1] * count > NORMALS_AT_ONCE // 2 else 1
    widest = max(NORMALS_AT_ONCE // (motions * ends[-1]), 512 if compiled else 8192)
    # A kernel for one path wastes no lanes, but only a long path repays compiling it.
    singly = compiled and count <= 3 and ends[-1] >= LONG_PATH
    multiple = LANES if compiled and not singly else 1
    tasks = threads * math.ceil(count / widest / threads)

    def advance(paths: slice) -> None:
        width = paths.stop - paths.start
        lanes = np.minimum(np.arange(width + -width % multiple) + paths.start, count - 1)
        state, own = (
            x0.take(lanes, axis=1),
            values.take(lanes, axis=1) if values.ndim > 1 else values,
        )
        length = 2 * max(min(NORMALS_AT_ONCE // (motions * len(lanes)), STEPS_AT_ONCE) // 2, 1)
        buffer = np.empty((min(length, ends[-1]) * motions + 1) * len(lanes))
        for steps, table, slots in _stretches(edges, ends, length):
            if keys is None:
                normals = np.asarray(noise)[steps].take(lanes, axis=2)
            else:
                flat = fill_normals(
                    keys[lanes], steps.start * motions, buffer, len(table) * motions
                )
                normals = flat.reshape(len(table), motions, -1)
            out[slots, :, paths] = solver.advance(state, own, table, normals)[..., :width]

    parts = list(chunks(count, 1 if singly else LANES * math.ceil(count / tasks / LANES)))
    if threads == 1 or len(parts) == 1:
        for part in parts:
            advance(part)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(advance, parts))
    return out


def _stretches(edges: Array, ends: Array, length: int) -> Iterator[tuple[slice, Array, slice]]:
    """So many steps at a time, with their table and the intervals that they reach into."""
    for steps in chunks(ends[-1], length):
        table = step_table(edges, ends, steps.start, steps.stop)
        first = int(np.searchsorted(ends, steps.start, "right")) - 1
        yield steps, table, slice(first, first + int(table[-1, SLOT]) + 1)


def _run_on_gpu(
    solver: Solver, values: Array, x0: Array, edges: Array, ends: Array, noise: Any
) -> Array:
    """`noise` is normals, or else the keys of the paths' streams."""

    def advance(paths: slice) -> Array:
        starts, shocks = x0[:, paths], to_device(noise[..., paths])
        xp, own = namespace(shocks), values[:, paths] if values.ndim > 1 else values
        state, seen = xp.empty(starts.shape), xp.empty((len(edges) - 1, *starts.shape))
        state[:] = to_device(starts if starts.strides[1] else starts[:, :1])
        for steps, table, slots in _stretches(edges, ends, STEPS_AT_ONCE // 2 * 2):
            first = steps.start * solver.model.noise
            normals = Streams(shocks, first) if noise.ndim == 1 else shocks[steps]
            seen[slots] = solver.advance(state, own, table, normals)
        return to_host(seen)

    parts = list(chunks(x0.shape[1], max(VALUES_ON_GPU // (len(edges) * len(x0)), 1)))
    if len(parts) == 1:
        return advance(parts[0])
    out = np.empty((len(edges) - 1, *x0.shape))
    for part in parts:
        out[..., part] = advance(part)
    return out


def run_exactly(
    solver: Solver, values: Array, x0: Array, edges: Array, rng: np.random.Generator
) -> Array:
    """`run`, by the model's exact sampler."""
    assert solver.model.sampler is not None
    out, state, values = np.empty((len(edges) - 1, *x0.shape)), to_device(x0), to_device(values)
    source = namespace(state).random.RandomState(int(rng.integers(2**62))) if on_gpu(state) else rng
    for slot, span in enumerate(np.diff(edges).tolist()):
        state = solver.model.sampler(state, span, values, source) if span else state
        out[slot] = to_host(state)
    return out


def step_for_paths(
    solver: Solver, values: Array, x0: Array, edges: Array, count: int
) -> tuple[float, bool]:
    """`choose_step` for `count` paths from starts like x0, tried on a few paths of the model."""
    spans = np.diff(edges)
    moving = np.flatnonzero(spans > 0)
    if not len(moving):
        return math.inf, True
    lanes = np.arange(TRIAL_HOPS)
    slots = moving[lanes * len(moving) // TRIAL_HOPS]
    starts = x0.take(lanes * x0.shape[1] // TRIAL_HOPS, axis=1)

    def trials(dt: float) -> Hops:
        reached = starts
        if slots[-1]:
            paths = run(
                solver, values, starts, edges[: slots[-1] + 1], dt, np.random.default_rng(0)
            )
            reached = np.concatenate([starts[None], paths])[slots, :, lanes].T
        return Hops(
            np.where(np.isfinite(reached).all(axis=0), reached, starts), edges[slots], spans[slots]
        )

    first = Hops(starts, edges[slots], spans[slots])
    return choose_step(solver, values, trials, first, count * len(moving))
