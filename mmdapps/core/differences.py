"""Derivatives by finite differences, with steps that do not depend on the parameters' units."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from mmdapps.core.arrays import Array, stacked, to_host
from mmdapps.core.parameters import Space

VISIBLE_CHANGE = 0.02  # in ‖μ‖ ≤ 1: far above the jumps of a discrete simulator, yet near linear
WIDEST_UNITLESS_STEP = 0.1
# Within this part of a step, and this change of a logarithm, derivatives change by about 2%.
NEAR_STEP, NEAR_UNITLESS = 0.5, 0.02
WELL_APART = 0.01  # the least eigenvalue of correlations that one-sided differences can show

Function = Callable[[Array], Array]


class _Slopes(NamedTuple):
    x: Array
    free: Array
    central: bool
    rows: Array

    def accurate(self) -> bool:
        """Whether they are good enough to show what is not identified."""
        flat = self.rows.reshape(len(self.rows), -1)
        flat = flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-150)
        return self.central or np.linalg.eigvalsh(to_host(flat @ flat.T))[0] > WELL_APART


class Remembered:
    """A costly function that keeps its last value, and the last derivatives that were taken of it.

    With `nearby`, those serve at points close by too. A minimum then moves by a few hundredths of
    a standard error.
    """

    def __init__(self, function: Function, nearby: bool) -> None:
        self.function, self.nearby = function, nearby
        self.slopes: _Slopes | None = None
        self._last = np.empty(0), np.empty(0)

    def __call__(self, x: Array) -> Array:
        last = self._last
        if not np.array_equal(x, last[0]):
            last = self._last = x.copy(), self.function(x)
        return last[1]


@dataclass(frozen=True)
class Differences:
    """Each method differentiates along the coordinates marked in `free`."""

    space: Space
    steps: Array

    @classmethod
    def visible(cls, function: Function, space: Space, x: Array) -> Differences:
        """Steps that move `function` by VISIBLE_CHANGE."""
        here, steps = function(x), np.empty(len(x))
        for axis, unitless in enumerate(space.unitless):
            widest = WIDEST_UNITLESS_STEP if unitless else np.inf
            step = widest / 2 if unitless else 0.01 * max(abs(x[axis]), 1)
            for _ in range(0 if space.integer[axis] else 12):
                moved = space.clip(x + np.where(np.arange(len(x)) == axis, step, 0))
                change = float(np.linalg.norm(function(moved) - here))
                factor = VISIBLE_CHANGE / max(change, VISIBLE_CHANGE / 30)
                tried, step = step, min(step * factor, widest)
                if 0.4 < step / tried < 2.5:
                    break
            steps[axis] = step
        return cls(space, steps)

    def widened(self, factor: float) -> Differences:
        widest = np.where(self.space.unitless, 2 * WIDEST_UNITLESS_STEP, np.inf)
        return Differences(self.space, np.minimum(factor * self.steps, widest))

    def _once(
        self, take: Callable[[Function], Array], of: Function, x: Array, free: Array, central: bool
    ) -> Array:
        """take(of), unless `of` remembers derivatives that will do."""
        if not isinstance(of, Remembered):
            return take(of)
        near = np.minimum(
            NEAR_STEP * self.steps, np.where(self.space.unitless, NEAR_UNITLESS, np.inf)
        )
        known = of.slopes
        if not (
            known
            and np.array_equal(known.free, free)
            and np.all(np.abs(x - known.x) <= near * of.nearby)
            and (not central or known.accurate())
        ):
            known = of.slopes = _Slopes(x.copy(), free, central, take(of.function))
        return known.rows

    def central(self, function: Function, x: Array, free: Array) -> Array:
        """One-sided at the edge of the space."""

        def take(function: Function) -> Array:
            rows = []
            for shift in np.diag(self.steps)[free]:
                above, below = self.space.clip(x + shift), self.space.clip(x - shift)
                width = max((above - below).sum(), np.finfo(float).tiny)
                rows.append((function(above) - function(below)) / width)
            return stacked(rows)

        return self._once(take, function, x, free, central=True)

    def forward(self, function: Function, x: Array, free: Array, here: Array, part: float) -> Array:
        """For a smooth function: half the cost, with a `part` of each step."""
        steps = part * np.where(x + part * self.steps > self.space.upper, -self.steps, self.steps)

        def take(function: Function) -> Array:
            return stacked([(function(x + s) - here) / s.sum() for s in np.diag(steps)[free]])

        return self._once(take, function, x, free, central=False)

    def second(self, function: Callable[[Array], Any], x: Array, free: Array) -> Array:
        """The Hessian of a smooth function; of shape (k, k, p) if that gives p numbers."""
        # At the edge of the space, a clipped step would take the slope for a bend.
        reach = self.steps * free
        x = self.space.clip(np.clip(x, self.space.lower + reach, self.space.upper - reach))
        shifts, here = np.diag(self.steps)[free], function(x)

        def bend(shift: Array) -> Any:
            return sum(function(self.space.clip(x + s)) - here for s in (shift, -shift))

        matrix = np.zeros((len(shifts), len(shifts), *np.shape(here)))
        for a, shift in enumerate(shifts):
            matrix[a, a] = bend(shift)
        for a, b in combinations(range(len(shifts)), 2):
            both = bend(shifts[a] + shifts[b])
            matrix[a, b] = matrix[b, a] = (both - matrix[a, a] - matrix[b, b]) / 2
        return (matrix.T / np.outer(self.steps[free], self.steps[free])).T
