"""The solver's default step: one whose bias is below the standard error of what is simulated."""

import math
from collections.abc import Callable

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.sde.equations import Equations
from mmdapps.sde.frozen import mirrored
from mmdapps.sde.hops import Hops
from mmdapps.sde.scales import Scales
from mmdapps.sde.solvers import CompiledSolver, Solver

TOLERATED_BIAS = 0.4  # standard errors, in the worst direction
TRIAL_HOPS = 16
MOST_HALVINGS = 7  # from a stable step
MOST_TRIAL_STEPS = 2**13


def fastest_rate(model: Equations, values: Array, hops: Hops) -> float:
    """The drift's largest eigenvalue at the starts, leaving out the highest tenth."""
    size, x = len(model.states), hops.starts
    shifts = 1e-6 * np.where(x == 0, np.abs(x).max(axis=1, keepdims=True) + 1e-6, np.abs(x))
    points = np.hstack([x, *(x + shifts * axis[:, None] for axis in np.eye(size))])
    drift = model.coefficients(points, np.tile(hops.times, size + 1), values)[0]
    drift = drift.reshape(size, size + 1, -1)
    with np.errstate(all="ignore"):
        jacobians = ((drift[:, 1:] - drift[:, :1]) / shifts).transpose(2, 0, 1)
    # An extinct species cannot grow, however fast it would.
    alive = ([state.low for state in model.states] < x.T)[:, None] & np.isfinite(jacobians)
    rates = np.abs(np.linalg.eigvals(np.where(alive, jacobians, 0))).max(axis=1)
    return float(np.sort(rates)[len(rates) * 9 // 10])


def stable_step(model: Equations, values: Array, hops: Hops) -> float:
    """A step that follows the drift roughly, and divides the usual span."""
    span = float(np.median(hops.spans))
    return span / min(max(math.ceil(span * fastest_rate(model, values, hops)), 1), MOST_TRIAL_STEPS)


def choose_step(
    solver: Solver,
    values: Array,
    trials: Callable[[float], Hops],
    first: Hops,
    count: int,
    whitened: bool = False,
) -> tuple[float, bool]:
    """The step for `count` transitions, and whether it is as fine as they need.

    `trials(dt)` gives some typical transitions. The step is halved until halving changes their law
    too little to be seen in `count` of them, or until the scheme's order tells how far to go.
    With `whitened`, the law is seen as a fit of transitions sees it, with little weight at an edge.
    """
    if not solver.weak_order:
        return math.inf, True
    dt, halvings = stable_step(solver.model, values, first), 0
    while True:
        hops = trials(dt)
        last = halvings == MOST_HALVINGS or np.median(hops.spans) / dt >= MOST_TRIAL_STEPS
        stable = stable_step(solver.model, values, hops)
        if stable < 0.6 * min(dt, np.median(hops.spans)) and not last:
            dt = max(stable, dt / 4)
            continue
        bias, noise = _bias(solver, values, hops, dt, count, whitened, forgiving=halvings >= 3)
        finer = (bias * math.sqrt(count) / TOLERATED_BIAS) ** (1 / solver.weak_order)
        if finer <= 1:
            return dt, True
        if bias < 0.2 and (finer <= 2 or bias < 2 * noise):
            return dt / finer, True
        if last:
            return dt / 2, False
        dt, halvings = dt / 2, halvings + 1


def _bias(
    solver: Solver,
    values: Array,
    hops: Hops,
    dt: float,
    count: int,
    whitened: bool,
    forgiving: bool,
) -> tuple[float, float]:
    """The error of step dt in a transition's mean and spread, in standard deviations.

    It is measured against half the step on the same noise. The second number is the part of it
    that the measurement's own noise explains.
    """
    model, rng = solver.model, np.random.default_rng(0)
    draws = 16 if not isinstance(solver, CompiledSolver) else 64 if count < 2**15 else 256
    span = float(np.median(hops.spans)) if whitened else 0.0
    scales = Scales.of(model, values, hops.times[0], np.median(hops.starts, axis=1), span)
    ends = np.empty((2, len(model.states), len(hops), draws))
    for steps, group in hops.by_steps(dt):
        for which in np.array_split(
            group, min(len(group), 1 + steps * len(group) * draws // 2**19)
        ):
            fine = mirrored(rng.standard_normal((2 * steps, model.noise, len(which) * draws // 2)))
            for out, noise in zip(
                ends, ((fine[::2] + fine[1::2]) / math.sqrt(2), fine), strict=True
            ):
                out[:, which] = scales(hops[which].ends(solver, values, noise))
    whole = np.all(np.abs(ends) < 1e100, axis=(0, 1, 3))
    if not whole.all():
        # What explodes at every step is the model's doing, not the solver's.
        if not forgiving:
            return math.inf, 0.0
        if not whole.any():
            return 0.0, 0.0
        ends = ends[:, :, whole]
    centre, spread = ends[1].mean(axis=-1, keepdims=True), ends[1].std(axis=-1, keepdims=True)
    travel = np.abs(centre - np.median(scales(hops.starts), axis=1)[:, None, None])
    floor = 0.2 * spread.mean(axis=1, keepdims=True) + 1e-3 * travel.mean(axis=1, keepdims=True)
    if whitened:
        floor = np.maximum(floor, scales.least_spreads(hops[whole])[..., None])
    z = (ends - centre) / np.maximum(spread, floor + 1e-12 * np.abs(centre) + 1e-100)
    changes = np.array([z[0] - z[1], (z[0] ** 2 - z[1] ** 2) / math.sqrt(2)])
    a, b = (half.mean(axis=-1) for half in np.split(changes, 2, axis=-1))
    richardson = 1 / (1 - 0.5**solver.weak_order)
    bias, noise = (np.sqrt((v**2).sum(axis=(0, 1)).mean()) / 2 for v in (a + b, a - b))
    return richardson * float(bias), richardson * float(noise)
