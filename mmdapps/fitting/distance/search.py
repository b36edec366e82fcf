"""Minimising a distance, which may have corners, whole-number parameters or a far minimum."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
lazy from scipy import optimize

from mmdapps.core.arrays import Array
from mmdapps.core.objectives import Objective, Point
from mmdapps.core.optimizers import Solution, gauss_newton
from mmdapps.core.parameters import Space

ROUNDS, STEPS = 5, 40
FAR = 50  # difference steps, beyond which they are chosen again
MOST_TRIALS = 400


class Target(Protocol):
    """An objective that was set up near some place."""

    @property
    def steps(self) -> Array:
        """Moves of the coordinates that change the model a little."""

    def at(self, x: Array) -> Point: ...

    def stages(self) -> Sequence[Objective]: ...


def through(stages: Sequence[Objective], space: Space, x: Array, gain: float = 1e-5) -> Solution:
    for stage in stages:
        last = stage is stages[-1]
        solution = gauss_newton(stage, space, x, gain if last else 100 * gain, STEPS)
        x = solution.x
    return solution


def descend(near: Callable[[Array], Target], space: Space, x: Array) -> Solution:
    """Gauss-Newton, with help where it is stuck. A fit that is not robust can end far from x."""
    target = near(x)
    if not space.free.any():
        return Solution(x, target.at(x).value)
    for _ in range(ROUNDS):
        origin, failure = x, None
        if (first := target.at(x).value) < math.inf:
            solution = through(stages := target.stages(), space, x)
            if len(stages) > 1 and target.at(solution.x).value > first + target.at(x).yardstick:
                solution = through(stages[-1:], space, x)  # far rows led the smoothest astray
            x, failure = solution.x, solution.failure
        stuck = failure or target.at(x).value == math.inf
        if stuck or _asleep(target, space, x):
            x = _scanned(target, space, x)
        if not _far(target, space, origin, x):
            return polish(target, space, x) if stuck else Solution(x, target.at(x).value)
        target = near(x)
    return Solution(x, target.at(x).value, "The search was still moving when it ran out of steps.")


def _far(target: Target, space: Space, origin: Array, x: Array) -> bool:
    reach = np.where(space.unitless, 1.0, FAR * target.steps)
    return bool(np.any((np.abs(x - origin) > reach)[space.free & ~space.integer]))


def reusing(near: Callable[[Array], Target], space: Space, x: Array) -> Callable[[Array], Target]:
    """`near`, with one target for all places close to x. It spares a replicate much of its work."""
    target = near(x)
    return lambda at: near(at) if _far(target, space, x, at) else target


def _asleep(target: Target, space: Space, x: Array) -> bool:
    """Whether a logarithm has no effect, as a scale far below the one that an outlier asks for."""
    point = target.stages()[0].at(x)
    stiffness = point.slopes(space.free)[1].diagonal()
    return bool(np.any(stiffness[space.unitless[space.free]] < point.yardstick))


def _scanned(target: Target, space: Space, x: Array) -> Array:
    """x, with each coordinate moved to the best of places that span all orders of magnitude."""
    best = target.at(x).value
    for axis in np.flatnonzero(space.free):
        sizes = target.steps[axis] * 8.0 ** np.arange(2, 17)
        sizes = np.arange(1.0, 40.0, 2) if space.unitless[axis] else sizes
        for moved in x + np.outer([*sizes, *-sizes], np.arange(len(x)) == axis):
            if (value := target.at(space.clip(moved)).value) < best:
                best, x = value, space.clip(moved)
    return x


def polish(target: Target, space: Space, x: Array, precision: float = 1e-2) -> Solution:
    """Nelder-Mead, until the simplex is `precision` of a difference step wide."""
    axes, first = np.diag(target.steps)[space.free], target.at(x).value
    found = optimize.minimize(
        lambda moves: min(target.at(space.clip(x + moves @ axes)).value, 1e300),
        np.zeros(len(axes)),
        method="Nelder-Mead",
        options={
            "initial_simplex": np.vstack([np.zeros(len(axes)), np.eye(len(axes))]),
            "xatol": precision,
            "fatol": math.inf,
            "maxfev": MOST_TRIALS * len(axes),
            "adaptive": len(axes) > 2,
        },
    )
    failure = None if found.success else "The search without derivatives did not settle."
    if found.fun < min(first, 1e300):
        return Solution(space.clip(x + found.x @ axes), found.fun, failure)
    return Solution(x, first, failure)


def over_integers(solve: Callable[[Space, Array], Solution], space: Space, x: Array) -> Solution:
    """A pattern search over the free whole-number parameters; `solve` fits the others."""
    axes = [i for i, p in enumerate(space.parameters) if p.integer and space.free[i]]
    if not axes:
        return solve(space, x)
    limits = np.array([space.parameters[axis].limits for axis in axes])
    least, most = np.ceil(limits[:, 0]), np.floor(limits[:, 1])
    tried: dict[tuple[float, ...], Solution] = {}

    def at(numbers: Array, start: Array) -> Solution:
        if (key := tuple(numbers.tolist())) not in tried:
            held = space
            for axis, number in zip(axes, key, strict=True):
                held = held.holding(space.parameters[axis].name, number)
            tried[key] = solve(held, held.clip(start))
        return tried[key]

    numbers = np.clip(space.values(x)[axes].round(), least, most)
    best, stride, units = at(numbers, x), 1.0, np.eye(len(axes))
    # Two ends of a support may have to move against each other: a start and a length.
    moves = [*units, *(a - b for i, a in enumerate(units) for b in units[:i])]
    while stride >= 1:
        if len(tried) > MOST_TRIALS * len(axes) or stride > 2**52:
            return Solution(best.x, best.value, "The search over whole numbers did not settle.")
        for move in (sign * move for move in moves for sign in (1, -1)):
            other = np.clip(numbers + stride * move, least, most)
            if (trial := at(other, best.x)).value < best.value - 1e-9 * abs(best.value):
                numbers, best, stride = other, trial, 2 * stride
                break
        else:
            stride //= 2
    return best
