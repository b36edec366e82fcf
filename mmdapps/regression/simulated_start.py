"""A start for a conditional simulator, from the centre and spread of each row's law.

The loss is a Cauchy likelihood. Unlike a kernel it is nowhere flat, and it narrows as the fit
improves, so that it too ends by ignoring a far minority.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.differences import WIDEST_UNITLESS_STEP, Differences
from mmdapps.core.objectives import Objective, Point
from mmdapps.core.optimizers import Solution, gauss_newton
from mmdapps.core.parameters import Space
from mmdapps.core.scale import thinned
from mmdapps.regression.model import Cases
from mmdapps.regression.simulator import Simulator
from mmdapps.regression.starts import ordinary_rows

FAR = 1e100  # stands for a draw that failed
CAUCHY_SCALE = 0.6  # of the Cauchy law that is nearest to a standard normal one
STRIDE = 0.25  # in standard deviations: a difference step that jumps do not drown
PAD = 16  # the least Cauchy scale for laws with atoms, in least spreads
STARTS, CONFIRMATIONS, SCREENED, LONGEST_MENU, STEPS, SHEARS = 12, 3, 12, 48, 30, 5


class Laws(NamedTuple):
    centres: Array
    spreads: Array

    def distance(self, other: Laws) -> Array:
        """For each row, the shift and the stretch from here."""
        return np.array(
            [(other.centres - self.centres) / self.spreads, np.log(other.spreads / self.spreads)]
        )


@dataclass(frozen=True)
class Sketch:
    """Some rows, and the means to sketch their laws."""

    model: Simulator
    space: Space
    cases: Cases
    response: Array
    weights: Array
    nodes: Array
    least: float  # the spread that a law is given if it has less, as a certain 0 has
    atom: float  # the share of the commonest response, if the laws have atoms
    shear: tuple[Array, Array] | None = None  # an origin, and a matrix of directions from there

    def __getitem__(self, rows: Array) -> Sketch:
        return replace(
            self, cases=self.cases[rows], response=self.response[rows], weights=self.weights[rows]
        )

    def plain(self, x: Array) -> Array:
        """The space's own coordinates."""
        if self.shear is None:
            return x
        origin, matrix = self.shear
        return self.space.clip(origin + matrix @ (x - origin))

    def values(self, x: Array) -> Array:
        return self.space.values(self.plain(x))

    def laws(self, x: Array) -> Laws:
        try:
            return self._laws(x)
        except ArithmeticError, ValueError:  # the search visits values that no user would try
            return Laws(*np.full((2, len(self.response)), FAR))

    def _laws(self, x: Array) -> Laws:
        centres, spreads = np.empty((2, len(self.response)))
        for rows, draws in self.model.at_nodes(self.values(x), self.cases, self.nodes):
            valid = np.abs(draws) < FAR
            counts = valid.sum(axis=1)
            centres[rows] = np.where(counts, draws.sum(axis=1, where=valid) / counts, FAR)
            offsets = np.where(valid, draws - centres[rows, None], 0)
            spreads[rows] = np.sqrt(np.einsum("nm,nm->n", offsets, offsets) / counts)
        return Laws(centres, np.fmax(spreads, self.least))

    def strides(self, x: Array, here: Laws, guess: Array | None = None) -> Differences:
        """Steps that move the laws by about STRIDE, even from where a curve has levelled off."""
        space = self.space
        widest = np.where(space.unitless, 2 * WIDEST_UNITLESS_STEP, FAR)
        steps = np.minimum(0.01 * (1 + abs(x)) if guess is None else guess, widest)
        for axis in np.flatnonzero(space.free):
            way = np.eye(len(x))[axis] * np.where(space.upper - x >= x - space.lower, 1, -1)
            short, long = 0.0, np.inf
            for attempt in range(1, 13):
                step = steps[axis]
                moves = np.minimum(abs(here.distance(self.laws(space.clip(x + step * way)))), 4)
                # The mean sees through jumps. But the rows that move most hold most information.
                most = np.quantile(moves[0, moves[0] > 0], 0.98) if moves[0].any() else 0
                ratio = STRIDE / max(2 * moves.mean(), most / 4, STRIDE / 30)
                if 0.7 < ratio < 1.4 or (ratio > 1 and step >= widest[axis]):
                    break
                short, long = (step, long) if ratio > 1 else (short, step)
                step = (
                    math.sqrt(short * long) if 0 < short * long < np.inf else step * ratio**attempt
                )
                steps[axis] = min(step, widest[axis])
        return Differences(space, steps)

    def sheared(self, x: Array) -> Sketch:
        """In coordinates where no slope repeats the others' effect, as with a covariate in years.

        Differences along the axes could not tell such parameters apart.
        """
        space, matrix, sketch, here = self.space, np.eye(len(x)), self, self.laws(x)
        unlimited = np.array([p.search is None for p in space.parameters])
        order = np.flatnonzero(unlimited)[np.argsort(~space.unitless[unlimited], kind="stable")]
        if space.unitless[order[1:]].all():
            return self

        def moves(at: Array) -> Array:
            return np.tanh(here.distance(sketch.laws(at))).ravel() / len(here.centres) ** 0.5

        for _ in range(SHEARS):
            differences, before = sketch.strides(x, here), matrix.copy()
            steps = differences.steps[order]
            effects = differences.central(moves, x, order) * steps[:, None]
            for place in np.flatnonzero(~space.unitless[order]):
                own, others, axis = effects[place], effects[:place].T, order[place]
                shares = np.linalg.lstsq(others, own, rcond=1e-3)[0]
                if (left := np.linalg.norm(own - others @ shares)) < np.linalg.norm(own) / 2:
                    matrix[:, axis] -= (
                        before[:, order[:place]] @ (shares * steps[:place]) / steps[place]
                    )
                elif left < STRIDE / 10 and np.count_nonzero(matrix[:, axis]) > 1:
                    return self  # the parameters are redundant in earnest
            if np.array_equal(matrix, before):
                return sketch
            sketch = replace(self, shear=(x, matrix.copy()))
        return self


class _Misfit(Objective):
    def __init__(self, sketch: Sketch) -> None:
        self.sketch = sketch
        self.steps: Array | None = None

    def _judged(self, x: Array) -> tuple[Laws, Array, Array]:
        """The laws, the Cauchy laws that stand for them, and the residuals under those."""
        sketch, laws = self.sketch, self.sketch.laws(x)
        # A narrow Cauchy law would settle on an atom, and not on the mean.
        widths = np.maximum(CAUCHY_SCALE * laws.spreads, (sketch.atom > 0) * PAD * sketch.least)
        return laws, widths, np.clip((sketch.response - laws.centres) / widths, -FAR, FAR)

    def at(self, x: Array) -> Point:
        laws, widths, residuals = self._judged(x)
        # Widening flattens the loss, and this makes it a log-likelihood again.
        weights = self.sketch.weights * max(5 * self.sketch.atom, 1) ** 2
        closeness = 1 / (1 + residuals**2)

        def moves(at: Array) -> Array:
            other, stretched, _ = self._judged(at)
            return Laws(laws.centres, widths).distance(Laws(other.centres, stretched))

        def slopes(free: Array) -> tuple[Array, Array]:
            differences = self.sketch.strides(x, laws, self.steps)
            self.steps, pull = differences.steps, weights * closeness
            shifts, stretches = differences.central(moves, x, free).swapaxes(0, 1)
            gradient = stretches @ (pull - weights / 2) - shifts @ (pull * residuals)
            curvature = 0.7 * (shifts * pull) @ shifts.T + (stretches * weights) @ stretches.T / 4
            return gradient, curvature

        # One standard error adds about ½ to the loss, whatever its level.
        value = float(weights @ np.log(widths / closeness))
        return Point(value, slopes, 2 * abs(value) + 1 / FAR)

    def determined(self, x: Array) -> bool:
        """Whether each logarithm is known to within 1, as it is not once a curve is a step."""
        space = self.sketch.space
        curvature = self.at(x).slopes(space.free)[1]
        ridge = np.diag(1e-9 * curvature.diagonal() + 1 / FAR)
        return bool(
            np.all(np.linalg.inv(curvature + ridge).diagonal()[space.unitless[space.free]] < 2)
        )

    def convincing(self, x: Array) -> bool:
        """Whether the residuals have the model's spread, and no pattern along any covariate."""
        residuals, design = self._judged(x)[2], self.sketch.cases.design
        pulls = np.tanh(residuals / 2) - np.tanh(residuals / 2).mean()
        pulls = pulls[np.argsort(design.T, kind="stable")] / (np.linalg.norm(pulls) + 1 / FAR)
        drift = np.ptp(np.cumsum(pulls, axis=1), axis=1)
        runs = (pulls[:, 1:] * pulls[:, :-1]).sum(axis=1) * len(design) ** 0.5
        allowance = math.sqrt(1 + math.log(max(len(runs), 1)) / 4)  # for testing many covariates
        return bool(
            np.median(abs(residuals)) < 2
            and np.all(np.maximum(drift / 1.6, runs / 2.5) < allowance)
        )


def _menus(sketch: Sketch) -> list[Array]:
    """For each coordinate, what it might be if it has no units, or those of y, x, 1/x or y/x."""

    def sizes(column: Array) -> Array:
        low, middle, high = np.quantile(column, [0.2, 0.5, 0.8])
        return np.array([low, middle, high, (high - low) / 2 or np.ptp(column)])

    y = sizes(sketch.response - sketch.cases.offset)
    values: list[Any] = [[0.3, 1, 3], y, np.log(abs(y[1:3]))]
    for x in map(sizes, sketch.cases.design.T):
        values += [x, [1 / x[1], 1 / x[3], y[3] / x[3], np.log(abs(x[1]))]]
    menu = np.concatenate(values)
    menu = np.concatenate([menu[np.isfinite(menu)], -menu[np.isfinite(menu)]])
    space = sketch.space
    each = (np.unique([p.coordinate(value) for value in menu]) for p in space.parameters)
    return [
        thinned(np.append(own[(own > low) & (own < high)], np.clip(0, low, high)), LONGEST_MENU)
        for own, low, high in zip(each, space.lower, space.upper, strict=True)
    ]


def swept(objective: Objective, sketch: Sketch, x: Array, axes: Array) -> Array:
    """x, with each of these coordinates in turn changed to a plainly better one from its menu."""
    menus = _menus(sketch)
    for axis in axes:
        rivals = [np.where(np.arange(len(x)) == axis, c, x) for c in menus[axis]]
        here, best = objective.at(x), min(rivals, key=lambda at: objective.at(at).value, default=x)
        x = best if objective.at(best).value < here.value - 2 * here.yardstick else x
    return x


def _search(misfit: _Misfit, starts: list[Array], attempts: int, rng: np.random.Generator) -> Array:
    """The best fit from the starts or, until one is convincing, from others of the data's size."""
    sketch, space, best = misfit.sketch, misfit.sketch.space, Solution(starts[0], np.inf)
    confirmations = 0
    for attempt in range(attempts):
        x = starts[attempt] if attempt < len(starts) else best.x
        if attempt > len(starts):
            pairs = zip(_menus(sketch), starts[-1], strict=True)
            drawn = [rng.choice(np.append(menu, own), SCREENED * len(x)) for menu, own in pairs]
            x = min(np.transpose(drawn), key=lambda at: misfit.at(at).value)
        if attempt >= len(starts):
            x = swept(misfit, sketch, x, rng.permutation(len(x)))
        other = gauss_newton(misfit, space, x, 0.1, STEPS)
        if (sheared := sketch.sheared(other.x)).shear:
            other = gauss_newton(_Misfit(sheared), space, other.x, 0.1, STEPS)
        if other.value < best.value - 1:
            best, confirmations = replace(other, x=sheared.plain(other.x)), 0
        elif attempt > len(starts) and other.value < best.value + 1:
            confirmations += 1
        # Outliers that come in runs leave a pattern in the residuals of the best fit too.
        convincing = misfit.convincing(best.x)
        if (convincing or confirmations >= CONFIRMATIONS) and misfit.determined(best.x):
            break
        if convincing and attempt >= attempts // 2:
            break
    return best.x


def _evened(column: Array) -> Array:
    """In logarithms if that is how it is spaced, as a series of dilutions is."""
    low, middle, high = np.quantile(column, [0.1, 0.4, 0.7])
    if column.min() >= 0 and high - middle > 3 * (middle - low) > 0:
        return np.log(column + column[column > 0].min())
    return column


def robust_start(
    sketch: Sketch,
    x: Array,
    robust: bool,
    narrowed: Callable[[Array, Array], Array],
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """A fit to the majority, and the rows behind it. `narrowed(x, rows)` finishes a rough one."""
    design = sketch.cases.design
    ordinary = everyone = np.ones(len(design), dtype=bool)
    if robust and design.size:
        evened = np.apply_along_axis(_evened, 0, design)
        ordinary = ordinary_rows(design, None) | ordinary_rows(evened, None)
    inner = _Misfit(sketch[ordinary])
    rough = _search(inner, [x], STARTS, rng)
    first = narrowed(rough, ordinary)
    if ordinary.all():
        return first, everyone
    # Remote rows may be all that shows a curve's plateau. They count if the rest do not object.
    whole = narrowed(_search(_Misfit(sketch), [rough, x], STARTS // 3, rng), everyone)
    objection = 2 * (inner.at(whole).value - inner.at(first).value)
    if objection < special.chdtri(sketch.space.free.sum(), 1e-3):
        return whole, everyone
    return first, ordinary
