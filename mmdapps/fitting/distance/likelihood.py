"""Maximum likelihood: the least Kullback-Leibler divergence from the data."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
lazy from scipy import optimize

from mmdapps.core.arrays import Array, effective_rows, finite_rows, weighted_gram
from mmdapps.core.differences import Differences
from mmdapps.core.model import Model
from mmdapps.core.objectives import Objective, Point, Sensitivity
from mmdapps.core.optimizers import Solution
from mmdapps.core.parameters import Space
from mmdapps.distances.cells import Line
from mmdapps.fitting.distance.search import descend, polish

OUTSIDE = 1e6  # the loss for each step by which whole-number ends miss the data
INWARD = np.array([1, -1])  # from the lower and the upper end of a support
MOST_ROUNDS = 150
NOT_FOUND = "No maximum of the likelihood was found at which the support holds every row."


class Likelihood(Objective):
    """The mean of −log density over the rows."""

    def __init__(self, model: Model, points: Array, weights: Array, near: Array) -> None:
        self.model, self.space = model, Space(model.parameters)
        self.points, self.weights, self.rows = points, weights, effective_rows(weights)
        self.distinct, self.shares = points, weights
        if model.discrete and points.shape[1] == 1:
            values, self.shares = Line.of(points[:, 0], weights)
            self.distinct = values[:, None]
        noise = model.frozen_noise(256, 1, np.random.default_rng(0))
        draws = model.simulate(self.space.values(near), noise)
        self.draws = draws[finite_rows(draws)]
        here = self.logs(near, self.draws)

        def change(x: Array) -> Array:
            """Bounded, so that draws at an end of the support or at a pole do not decide."""
            return np.nan_to_num(np.tanh(self.logs(x, self.draws) - here)) / 16

        self.steps = Differences.visible(change, self.space, near).steps
        self.differences = Differences(self.space, self.steps / 100)
        self.units = np.where(self.space.unitless, 1.0, 50 * self.steps)

    @cached_property
    def extremes(self) -> Array:
        return np.array([self.distinct.min(), self.distinct.max()])

    def logs(self, x: Array, points: Array) -> Array:
        logs = self.model.log_density(self.space.values(x), points)
        return np.where(np.isnan(logs), -np.inf, logs)

    def loss(self, x: Array) -> float:
        value = -float(self.shares @ self.model.log_density(self.space.values(x), self.distinct))
        return value if math.isfinite(value) else math.inf

    def stages(self) -> list[Likelihood]:
        return [self]

    def at(self, x: Array) -> Point:
        value = self.loss(x)

        def slopes(free: Array) -> tuple[Array, Array]:
            loss, steps = _remembered(self.loss, {x.tobytes(): value}), self.differences.steps[free]
            gradient = self.differences.central(loss, x, free)
            hessian = self.differences.second(loss, x, free) * np.outer(steps, steps)
            if not np.isfinite(hessian).all():  # an end of the support is within the steps
                return np.sign(np.nan_to_num(gradient)) / steps, np.diag(steps**-2.0)
            # Far from the maximum the Hessian need not be positive.
            sizes, vectors = np.linalg.eigh(hessian)
            hessian = (vectors * np.maximum(np.abs(sizes), 1e-12 * abs(sizes).max())) @ vectors.T
            return gradient / 2, hessian / (2 * np.outer(steps, steps))

        return Point(value, slopes, 100 * max(abs(value), 1e-300) * self.rows)

    def corners(self, x: Array, free: Array) -> Array:
        """The free coordinates in which the log density has a corner, as Laplace's location."""
        found = []
        for shift in np.diag(self.steps)[free]:
            # A second difference falls with the square of its step, but at a corner in proportion.
            logs = [self.logs(self.space.clip(x + s * shift), self.draws) for s in (-1, 0, 1)]
            wide = [self.logs(self.space.clip(x + s * shift), self.draws) for s in (-4, 4)]
            near, far = logs[0] + logs[2] - 2 * logs[1], wide[0] + wide[1] - 2 * logs[1]
            seen = np.isfinite(far)
            gap = np.abs(16 * near[seen] - far[seen]).sum()
            found.append(gap > 0.5 * np.abs(far[seen]).sum() + 1e-6)
        return np.array(found, dtype=bool)

    def sensitivity(self, x: Array, free: Array) -> Sensitivity:
        scores = self.differences.central(lambda at: self.logs(at, self.points), x, free)
        scores = np.nan_to_num(scores, posinf=0, neginf=0)
        information = weighted_gram(scores, self.weights)
        hessian = self.differences.second(self.loss, x, free)
        corners = self.corners(x, free)
        hessian = np.where(corners | corners[:, None] | ~np.isfinite(hessian), information, hessian)
        # An outlier inflates the scores' products, so the Hessian judges what is identified.
        curvature = hessian if np.linalg.eigvalsh(hessian)[0] > 0 else information
        scores = (scores - (scores @ self.weights)[:, None]) * self.weights
        return Sensitivity(curvature, hessian, lambda own: scores[own], 0 * hessian)

    def ends(self, x: Array) -> Array:
        ends = self.model.support(self.space.values(x))
        return np.where(np.isfinite(ends), ends, [-np.inf, np.inf])

    def room(self, x: Array) -> Array:
        """Between each end of the support and the nearest row; negative if that lies outside."""
        return INWARD * (self.extremes - self.ends(x))

    def moves_an_end(self, x: Array, free: Array) -> Array:
        """Which coordinates move an end of the support."""
        if self.points.shape[1] > 1 or (self.model.has_cdf and not self.model.moving_support):
            return np.zeros(len(x), dtype=bool)
        shifts = np.diag(np.where(self.space.integer, 1, self.steps))
        return free & [np.any(self.ends(x + shift) != self.ends(x)) for shift in shifts]

    def pressed_ends(self, x: Array, free: Array) -> Array:
        """The coordinates that move an end of the support, if the maximum lies against one."""
        moving = self.moves_an_end(x, free)
        shifts = np.diag(self.differences.steps)[moving]
        return moving & any(self.loss(x + s) == math.inf for s in (*shifts, *-shifts))

    def check_maximum(self, solution: Solution, free: Array) -> None:
        name, x = self.model.name, solution.x
        if self._has_moving_pole(x, free):
            raise ValueError(
                f'"kl" is maximum likelihood, and no maximum exists: the density of {name} is '
                'infinite at a point that can be put on any row. Use "mmd", "cvm" or "ks".'
            )
        if not (possible := np.isfinite(self.logs(x, self.points))).all():
            raise ValueError(
                f'"kl" is maximum likelihood, and no maximum exists: the density of {name} is 0 or '
                f"infinite at {np.sum(~possible):,} row(s), such as "
                f'{self.points[possible.argmin()].tolist()}. Drop them, or use "mmd".'
            )

    def _has_moving_pole(self, x: Array, free: Array) -> bool:
        """Whether the density is infinite at a point that the parameters can put on a row."""
        if self.points.shape[1] > 1 or self.model.discrete:
            return False
        grid, peaks = np.unique(np.append(self.draws, self.ends(x))), list[float]()
        grid = grid[np.isfinite(grid)]
        for _ in range(5):
            logs = self.logs(x, grid[:, None])
            top = int(logs.argmax())
            pole, peaks = grid[top : top + 1, None], [*peaks, logs[top]]
            grid = np.linspace(grid[max(top - 1, 0)], grid[min(top + 1, len(grid) - 1)], 64)
        if peaks[-1] < math.inf and peaks[-1] - peaks[2] < 0.05:
            return False
        shifts = np.diag(self.steps)[free]
        moved = [self.logs(self.space.clip(x + s), pole)[0] for s in (*shifts, *-shifts)]
        return bool(min(moved, default=math.inf) < peaks[2] - (peaks[-1] < math.inf) * 0.05)


def _remembered(loss: Callable[[Array], float], known: dict[bytes, float]) -> Callable[..., Array]:
    def function(x: Array) -> Array:
        if (key := x.tobytes()) not in known:
            known[key] = loss(x)
        return np.array(known[key])

    return function


def maximize(near: Callable[[Array], Likelihood], space: Space, x: Array) -> Solution:
    likelihood = near(x)
    if likelihood.moves_an_end(x, space.free).any():
        for _ in range(MOST_ROUNDS):
            if likelihood.room(x).min() < 0:
                moved, solution = _widened(likelihood, space, x), Solution(x, math.inf, NOT_FOUND)
            else:
                solution = _within_support(likelihood, space, x)
                moved = solution.x
            settled = not solution.failure and np.all(np.abs(moved - x) <= likelihood.units / 2)
            if settled or np.array_equal(moved, x):
                break
            likelihood = near(x := moved)
        return solution
    if likelihood.model.moving_support and (missed := -likelihood.room(x).min()) > 0:
        return Solution(x, OUTSIDE * (1 + missed), NOT_FOUND)
    solution = descend(lambda at: likelihood if at is x else near(at), space, x)
    if solution.value < math.inf and likelihood.corners(x, space.free).any():
        return polish(near(solution.x), space, solution.x, 1e-6)
    return solution


def _widened(likelihood: Likelihood, space: Space, x: Array) -> Array:
    """A Newton step toward a support that holds every row, with some room to spare."""
    room, units = likelihood.room(x), likelihood.units[space.free]
    finite = np.isfinite(room)
    # The ends' own slopes, because the room left by a far row would round them away.
    slopes = Differences(space, likelihood.steps).central(likelihood.ends, x, space.free)
    slopes = np.nan_to_num(-INWARD * slopes * units[:, None], posinf=0, neginf=0)
    step = np.linalg.lstsq(slopes.T[finite], 1.5 * np.maximum(-room[finite], 0))[0]
    moved = x.copy()
    moved[space.free] += units * step / np.abs(step[space.unitless[space.free]]).max(initial=1)
    return space.clip(moved)


def _within_support(likelihood: Likelihood, space: Space, x: Array) -> Solution:
    """The maximum within a unit of x, among the parameters whose support holds every row.

    It moves the parameters themselves, in which most ends are linear, and not their coordinates.
    """
    values, free, finite = space.values(x), space.free, np.isfinite(likelihood.ends(x))
    units = likelihood.units * space.slopes(x)
    box = [(space.values(space.clip(x + s * likelihood.units)) - values) / units for s in (-1, 1)]
    spread = float(np.ptp(np.quantile(likelihood.draws, [0.25, 0.75])))
    margin = max(1e-11 * spread, 8 * np.spacing(np.abs(likelihood.extremes[finite]).max()))
    first = likelihood.loss(x)

    def placed(moves: Array) -> Array:
        moved = values.copy()
        moved[free] += moves * units[free]
        return space.coordinates(moved)

    def room(moves: Array) -> Array:
        return (np.minimum(likelihood.room(placed(moves))[finite], 1e6 * spread) - margin) / spread

    def loss(moves: Array) -> float:
        # Rows outside are moved to the end, which continues the loss across the constraint.
        inner = likelihood.ends(at := placed(moves)) + INWARD * margin / 2
        logs = likelihood.logs(at, likelihood.distinct.clip(*inner))
        return min(-float(likelihood.shares @ logs), 1e100) / size

    size = 1 + abs(first) / 100 if first < math.inf else 1.0
    found = optimize.minimize(
        loss,
        np.zeros(free.sum()),
        method="SLSQP",
        bounds=optimize.Bounds(box[0][free], box[1][free]),
        constraints={"type": "ineq", "fun": room},
        options={"ftol": 1e-13, "eps": max(1e-7, 1e3 * margin / spread)},
    )
    # Rounding can leave the last point a hair outside.
    for back in 0, 1e-9, 1e-6, 1e-3, 0.5:
        if (value := likelihood.loss(moved := placed((1 - back) * found.x))) <= first + 1e-9:
            return Solution(moved, value, None if back < 0.5 and value < math.inf else NOT_FOUND)
    return Solution(x, first, None if np.abs(found.x).max() < 1e-5 else NOT_FOUND)
