"""A conditional simulator's rows as the kernel sees them, and one fit from there."""

import math
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from mmdapps.core.arrays import Array, to_host
from mmdapps.core.conditional import Block, ConditionalObjective
from mmdapps.core.devices import to_device
from mmdapps.core.differences import Differences, Remembered
from mmdapps.core.embeddings import SMOOTH_PART
from mmdapps.core.features import NystromFeatures
from mmdapps.core.kernels import Kernel
from mmdapps.core.neighbours import Neighbours
from mmdapps.core.noise import quasi_uniforms
from mmdapps.core.optimizers import FIRST_BATCH, Precision, Solution, minimize
from mmdapps.core.outliers import normal_squares
from mmdapps.core.scale import spread_rows
from mmdapps.core.tails import REFERENCE_DRAWS, simulated_tail
from mmdapps.regression.simulated_start import FAR, STRIDE, Sketch
from mmdapps.regression.simulator import BLOCK_DRAWS, even_nodes
from mmdapps.regression.starts import inverse_gram

REACH, SMOOTH_STRIDE, SETTLED = 7.0, 0.02, 0.1  # in each row's standard deviations
LEAST_DRAWS, USUAL_DRAWS = 8, 2**13  # of each estimate of a row's law: for one row, and for all
MOST_REMEMBERED = 2**23
MOST_VIEWS, TRUSTED_STEPS, MOST_EXCUSED, SAMPLE_ROWS = 10, 4, 15.0, 512
PRECISION = Precision(1e-3, 0.1)


class Lens(NamedTuple):
    kernel: Kernel
    own_units: bool
    free_share: bool
    neighbours: Neighbours | None = None


def _sample(sketch: Sketch, used: Array) -> Sketch:
    rows = np.flatnonzero(used)
    return sketch[rows[spread_rows(len(rows), SAMPLE_ROWS)]]


def sheared(sketch: Sketch, x: Array, used: Array) -> Sketch:
    return replace(sketch, shear=_sample(sketch, used).sheared(x).shear)


def _shifted(nodes: Array, shifts: Array) -> Array:
    """The nodes under each random shift, so that every one is uniform."""
    noise = nodes + shifts[..., None, :]
    noise -= noise >= 1
    return np.maximum(noise, 2.0**-53, out=noise)


Round = tuple["View", Any, Solution]  # the view at a solution, and the objective that led there


class View:
    """The rows as the kernel sees them: centred and scaled by their laws at x."""

    def __init__(self, sketch: Sketch, x: Array, used: Array, seed: int) -> None:
        self.sketch, self.x, self.used, self.seed = sketch, x, used, seed
        self.laws = sketch.laws(x)
        self.residuals = np.clip((sketch.response - self.laws[0]) / self.laws[1], -FAR, FAR)

    @cached_property
    def steps(self) -> tuple[Differences, bool]:
        """Difference steps, and whether the draws are smooth in the parameters."""
        few, x = _sample(self.sketch, self.used), self.x
        laws, space, model = few.laws(x), few.space, few.model
        wide = few.strides(x, laws)
        fine = wide.widened(SMOOTH_STRIDE / STRIDE)
        shifts = np.random.default_rng(self.seed).random((len(few.response), model.noise))
        noise = _shifted(few.nodes, shifts)

        def draws(at: Array) -> Array:
            return model.responses(few.values(at), few.cases, noise) / laws.spreads[:, None]

        for shift in np.diag(fine.steps)[space.free]:
            middle = np.clip(x, space.lower + shift, space.upper - shift)
            below, here, above = (draws(middle + sign * shift) for sign in (-1, 0, 1))
            bend, rise = (
                np.nansum(np.minimum(abs(d), 1)) for d in (above + below - 2 * here, above - below)
            )
            if bend > SMOOTH_PART * rise + 1e-9:
                return wide, False
        return fine, True

    def objective(self, lens: Lens) -> ConditionalObjective:
        sketch, (centres, spreads), rng = self.sketch, self.laws, np.random.default_rng(self.seed)
        model, count = sketch.model, len(centres)
        units = np.ones(count) if lens.own_units else spreads
        # A row's own centre cancels in the kernel, but not against another row's.
        origins = np.zeros(count) if lens.own_units and lens.neighbours else centres

        def seen(rows: Array, responses: Array) -> Array:
            points = (responses - origins[rows, None]) / units[rows, None]
            return np.fmax(np.fmin(points, FAR), -FAR).reshape(-1, 1)

        some = rng.choice(np.flatnonzero(self.used), 256)
        around = centres[some] + spreads[some] * np.linspace(-REACH, REACH, len(some))
        most = 256 if origins is not centres else 64 if lens.own_units else 32
        features = NystromFeatures(lens.kernel, seen(some, around[:, None]), rng, most, 1e-4)
        remember = 2 * count * len(features.landmarks) * (1 + len(self.x)) < MOST_REMEMBERED

        def embedded(rows: Array, responses: Array, size: int) -> Array:
            found = features.group_means(to_device(seen(rows, responses)), size)
            return to_host(found) if lens.neighbours else found

        def means(rows: Array, nodes: Array, shifts: Array, x: Array) -> Array:
            noise = _shifted(nodes, shifts)
            draws = model.responses(sketch.values(x), sketch.cases[rows], noise)
            halves = embedded(rows, draws, len(nodes))
            return halves.reshape(len(rows), 2, -1).swapaxes(0, 1)

        def draw(size: int, rng: np.random.Generator) -> list[Block]:
            each = max(LEAST_DRAWS, USUAL_DRAWS // count) * size // FIRST_BATCH
            nodes, blocks = even_nodes(1 << (each - 1).bit_length(), model.noise), []
            shifts, rows = rng.random((count, 2, model.noise)), np.flatnonzero(self.used)
            for own in np.array_split(
                rows, min(1 + 2 * len(rows) * len(nodes) // BLOCK_DRAWS, len(rows))
            ):
                function = partial(means, own, nodes, shifts[own])
                observed = embedded(own, sketch.response[own, None], 1)
                blocks.append(
                    Block(own, observed, Remembered(function, True) if remember else function)
                )
            return blocks

        (differences, smooth), weights = self.steps, sketch.weights * self.used
        blocks = draw(FIRST_BATCH, np.random.default_rng([self.seed, 1]))
        return ConditionalObjective(
            blocks, draw, differences, weights, lens.free_share, smooth, lens.neighbours
        )

    @cached_property
    def variances(self) -> Array:
        """Of each row's fitted centre, in units of the row's own variance."""
        sketch, free = self.sketch, self.sketch.space.free
        here = np.zeros((2, len(self.used)))
        if not free.any():
            return here[0]
        moves = self.steps[0].forward(
            lambda at: self.laws.distance(sketch.laws(at)), self.x, free, here, 1.0
        )
        moves = np.clip(moves * self.steps[0].steps[free, None, None], -1e6, 1e6)
        # A parameter of the spread alone is known from the spreads.
        design = np.hstack([moves[:, 0], math.sqrt(2) * moves[:, 1]])
        inverse = inverse_gram(design, np.tile(sketch.weights * self.used, 2))
        return np.einsum("kn,kn->n", inverse @ moves[:, 0], moves[:, 0])

    @property
    def leverage(self) -> Array:
        own = self.sketch.weights * self.variances
        return np.where(self.used, own, own / (1 + own))

    @property
    def freedom(self) -> int:
        return max(int(self.used.sum() - self.sketch.space.free.sum()), 1)

    @cached_property
    def tails(self) -> Array:
        """Each row's lower and upper tail probability, allowing for the fit's own error."""
        sketch, rng = self.sketch, np.random.default_rng(self.seed)
        rows = np.flatnonzero(self.used)
        rows = rows[spread_rows(len(rows), 1024)]
        noise = quasi_uniforms(REFERENCE_DRAWS, sketch.model.noise, rng)
        rows = rows[np.arange(len(noise)) * len(rows) // len(noise)]
        draws = sketch.model.responses(sketch.values(self.x), sketch.cases[rows], noise)
        reference = (draws[:, 0] - self.laws.centres[rows]) / self.laws.spreads[rows]
        reference[~np.isfinite(reference)] = 0
        excuse = np.where(
            self.used, 1 - self.leverage, 1 + np.minimum(self.variances, MOST_EXCUSED)
        )
        squares = self.residuals**2 / np.maximum(excuse, 0.01)
        scores = np.copysign(np.sqrt(normal_squares(squares, self.freedom)), self.residuals)
        return np.array([simulated_tail(sign * reference, sign * scores) for sign in (-1, 1)])

    @property
    def tail(self) -> Array:
        return np.minimum(2 * self.tails.min(axis=0), 1)

    def _along_tangents(self, objective: ConditionalObjective) -> tuple[Solution, bool]:
        """A step for draws that jump, and whether it is too short for a rough slope to spoil it."""
        box, reach = copy(self.sketch.space), TRUSTED_STEPS * objective.differences.steps
        box.lower, box.upper = box.clip(self.x - reach), box.clip(self.x + reach)
        tangents = objective.linearised(self.x, box.free)
        here, solution = (
            tangents.at(self.x),
            minimize(tangents, box, self.x, "gauss-newton", 0, PRECISION),
        )
        if objective.at(solution.x).value > 1.05 * here.value:
            return Solution(self.x, here.value, "The draws jump too much to be followed."), True
        return solution, here.value - solution.value < int(box.free.sum()) * here.yardstick

    def fitted(self, lens: Lens, optimizer: str) -> Round:
        """Minimise, and again from the view there, until the view hardly changes."""
        view, space, sampled = self, self.sketch.space, optimizer == "sgd"
        for _ in range(MOST_VIEWS):
            objective, settled = view.objective(lens), None
            if objective.smooth or sampled or not space.free.any():
                method = "sgd" if sampled else "gauss-newton"
                solution = minimize(objective, space, view.x, method, self.seed, PRECISION)
                if solution.failure and not sampled:  # the draws may have kinks
                    view.steps = objective.differences.widened(STRIDE / SMOOTH_STRIDE), False
                    continue
            else:
                solution, settled = view._along_tangents(objective)
            before, view = view, View(self.sketch, solution.x, self.used, self.seed)
            if settled is None:
                moves = np.abs(before.laws.distance(view.laws)[:, self.used]).sum(axis=0)
                settled = np.minimum(moves, 1).mean() < SETTLED
            if settled or solution.failure:
                view.steps = before.steps
                return view, objective, solution
        failure = f"The fit was still moving after {MOST_VIEWS} rounds; try another start."
        return view, objective, replace(solution, failure=failure)
