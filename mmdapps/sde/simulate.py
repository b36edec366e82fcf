"""`sde.simulate`."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import xarray as xr

from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_count, check_output_size, lists_keywords
from mmdapps.core.devices import takes_device
from mmdapps.core.noise import Seed
from mmdapps.core.parallel import worker_count
from mmdapps.results.warnings import warn
from mmdapps.sde.arguments import check_step, read_params, read_x0
from mmdapps.sde.builtin import equations_of
from mmdapps.sde.clock import Clock, time_index
from mmdapps.sde.equations import Equations
from mmdapps.sde.model import SDE
from mmdapps.sde.runs import run, run_exactly, step_ends, step_for_paths
from mmdapps.sde.solvers import ROOT, check_solver, solver_for, step_table

MOST_REMEMBERED_TIMES = 2**14


@lists_keywords()
@takes_device
def simulate(
    model: str | SDE,
    params: Any,
    *,
    times: Any,
    x0: Any,
    n: int = 1,
    t0: Any = None,
    dt: float | None = None,
    solver: str = "auto",
    increments: Any = None,
    clock: str = "calendar",
    time_unit: str | None = None,
    holidays: Any = None,
    rng: Seed = None,
    n_jobs: int | None = None,
    device: str | None = None,
) -> Any:
    """n paths, as an xarray with the dimensions (path, time, state).

    Parameters
    ----------
    model : a built-in model's name, or an `SDE`.
    params : a mapping by name, or numbers in the model's order.
    times : increasing numbers or dates at which to return the paths.
    x0 : the state at t0, by name or in order; or an (n, state) array.
    t0 : by default 0, or the first date.
    dt : the longest step. By default, one whose bias is below the standard error of n paths.
    solver : "auto", "exact", "splitting", "euler", "sdeint" or "sdeint.itoEuler".
    increments : your own Brownian increments, of shape (n, step, noise). Without dt there is one
        step between neighbouring times.
    clock, time_unit, holidays : how dates become numbers, as in `sde.fit`.
    rng : a seed or Generator. Without one, the paths are new each time.
    n_jobs : threads; by default all cores. The paths do not depend on it.
    device : "cuda" gives each path a thread of a GPU, and the same noise as "cpu" does.
    """
    equations, n = equations_of(model), check_count("n", n)
    check_solver(equations, solver)
    check_step(dt)
    values, starts = read_params(equations, params), read_x0(equations, x0, n, complete=True)
    index = time_index(times)
    if not len(index):
        raise ValueError("times is empty.")
    timer = Clock.read(index, clock, time_unit, holidays, t0)
    edges = np.concatenate([[timer.start(t0)], timer.numbers(index)])
    if not (np.all(np.diff(edges[1:]) > 0) and edges[1] >= edges[0]):
        start = timer.shown(edges[:1])[0]
        raise ValueError(f"times must increase, with none missing and none before t0={start}.")
    noise: Any = np.random.default_rng(rng)
    if increments is not None:
        dt = dt or math.inf
        noise = _as_normals(increments, edges[int(edges[1] == edges[0]) :], dt, n, equations.noise)
    paths, dt = draw_paths(equations, solver, values, starts, edges, n, noise, dt, n_jobs)
    result = labelled(paths, index, equations.state_names)
    result.attrs.update(model=equations.name, dt=dt)
    return result


def _as_normals(increments: Any, edges: Array, dt: float, n: int, motions: int) -> Array:
    ends, given = step_ends(edges, dt, n), np.array(increments, dtype=float, ndmin=3)
    if given.shape != (n, ends[-1], motions) or not np.isfinite(given).all():
        raise ValueError(
            f"increments must be finite and of shape (path, step, noise) = ({n}, {ends[-1]}, "
            f"{motions}), not {given.shape}."
        )
    return given.transpose(1, 2, 0) / step_table(edges, ends)[:, ROOT, None, None]


def draw_paths(
    model: Equations,
    name: str,
    values: Array,
    x0: Array,
    edges: Array,
    n: int,
    noise: Any,
    dt: float | None = None,
    n_jobs: int | None = None,
) -> tuple[Array, float]:
    """(time, state, path) values at edges[1:], and the longest step taken."""
    check_output_size(paths=n, times=len(edges) - 1, states=len(x0))
    x0, solver = np.broadcast_to(x0, (len(x0), n)), solver_for(model, name)
    if edges[1] == edges[0]:
        if len(edges) == 2:
            return x0[None].copy(), 0.0
        later, dt = draw_paths(model, name, values, x0, edges[1:], n, noise, dt, n_jobs)
        return np.concatenate([x0[None], later]), dt
    fresh, longest = isinstance(noise, np.random.Generator), float(np.diff(edges).max())
    if model.sampler and name in ("auto", "exact"):
        # At the edge of the parameters' domain its formula divides by 0.
        if fresh and (values > 0).all():
            return run_exactly(solver, values, x0, edges, noise), longest
        if name == "exact":
            raise ValueError(f"The exact law of {model.name} takes no increments and no zeros.")
    if fresh and not solver.weak_order:
        dt = math.inf
    elif dt is None:
        typical = np.median(values, axis=1) if values.ndim > 1 else values
        dt, enough = step_for_paths(solver, typical, x0, edges, n)
        if not enough:
            warn(f"At dt={dt:.3g} the bias may exceed the standard error. Pass a smaller dt.")
    if n_jobs is None:  # counting the cores takes longer than one short path
        n_jobs = -1 if n > 1 else 1
    paths = run(solver, values, x0, edges, dt, noise, worker_count(n_jobs))
    # A state that has stopped being a number never becomes one again.
    if exploded := np.count_nonzero(~np.isfinite(paths[-1]).all(axis=0)):
        warn(
            f"{exploded:,} of {n:,} paths exploded, and are infinite or NaN from then on. If the "
            "model itself does not explode, pass a smaller dt."
            + ("" if model.traced else " A ValueError in its functions also gives NaN.")
        )
    return paths, min(dt, longest)


def labelled(paths: Array, times: Any, states: Any) -> Any:
    """xarray takes longer to build labels than a short path to simulate, so loops reuse them."""
    cube = paths.transpose(2, 0, 1)
    if times.dtype != float or len(times) > MOST_REMEMBERED_TIMES:
        return _array(cube, times, states)
    return _blank(cube.shape, times.to_numpy().tobytes(), tuple(states)).copy(data=cube)


@lru_cache(maxsize=8)
def _blank(shape: tuple[int, ...], times: bytes, states: tuple[Any, ...]) -> Any:
    return _array(np.broadcast_to(0.0, shape), pd.Index(np.frombuffer(times)), states)


def _array(cube: Array, times: Any, states: Any) -> Any:
    coords = {"path": pd.RangeIndex(len(cube)), "time": times.rename("time"), "state": list(states)}
    return xr.DataArray(cube, coords, ("path", "time", "state"))
