"""β·D² as a function of a fit's free parameters, and its calibration to the sandwich."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from mmdapps.core.arrays import Array
from mmdapps.core.differences import Differences
from mmdapps.core.objectives import Objective, Point
from mmdapps.core.parameters import Parameter, Space
from mmdapps.results.fit import Fit

Fresh = tuple[int, np.random.Generator] | None  # so many new simulations, or else frozen noise

CURVATURE_STEP = 0.5  # standard errors
FLAT = 1e-4  # a curvature below this share of the greatest is noise


def lower_root(matrix: Array) -> Array:
    """Cholesky's factor, also of a matrix that rounding has left singular."""
    return np.linalg.cholesky(matrix + np.diag(1e-12 * matrix.diagonal()))


def inverted(root: Array) -> Array:
    return solve_triangular(root, np.eye(len(root)), lower=True)


class _Term(NamedTuple):
    objective: Objective
    x: Array  # its minimum
    moved: Array  # a mask of its coordinates
    places: Array  # of those among the free parameters


class Loss:
    """The fit's objective; for a copula fitted pair by pair, the sum of the pairs' objectives.

    Its coordinates are those of `space`. What an objective has beyond the fit's parameters, such
    as a regression's scale, stays at its estimate.
    """

    @np.errstate(all="ignore")
    def __init__(self, fit: Fit, free: Array) -> None:
        problem, estimate = fit._data("A posterior").quiet(), fit._estimate
        # A largest gap or a sum of sizes has a corner at its minimum, and so has no sandwich.
        self.smooth = fit.distance == "mmd" or fit._uncertainty.method != "bootstrap"
        # A regression gives a coefficient a coordinate of its own if the start names it.
        constraints = problem.settings.constraints
        each = zip(estimate.parameters, estimate.values, free, strict=True)
        start = {p.name: v for p, v, own in each if own and p.limits == (-math.inf, math.inf)}
        settings = replace(problem.settings, constraints=replace(constraints, start=start))
        problem, names = replace(problem, settings=settings), np.array(fit._names)[free].tolist()
        found: dict[str, Parameter] = {}
        self.terms, self.minimum = list[_Term](), np.empty(len(names))
        for name in reversed(names):  # what all pairs share comes last, and its objective has all
            if name in found:
                continue
            objective, space, x = problem.objective(estimate, name)
            if name not in [p.name for p in space.parameters]:
                raise ValueError(
                    f"The fit left {name} out as redundant. Drop it from the model, or fix it."
                )
            moved = np.array([p.name in names and p.name not in found for p in space.parameters])
            own = [p for p, chosen in zip(space.parameters, moved, strict=True) if chosen]
            places = np.array([names.index(p.name) for p in own])
            found |= {p.name: p for p in own}
            self.terms.append(_Term(objective, x, moved, places))
            self.minimum[places] = x[moved]
        self.space = Space([found[name] for name in names])

    def at(self, x: Array, fresh: Fresh = None) -> Point:
        points = []
        for objective, minimum, moved, places in self.terms:
            own = minimum.copy()
            own[moved] = x[places]
            points.append(objective.sampled(own, *fresh) if fresh else objective.at(own))

        def slopes(free: Array) -> tuple[Array, Array]:
            gradient, curvature = np.zeros(len(x)), np.zeros((len(x), len(x)))
            for point, (*_, moved, places) in zip(points, self.terms, strict=True):
                gradient[places], bend = point.slopes(moved)
                curvature[np.ix_(places, places)] = bend if bend.ndim == 2 else np.diag(bend)
            return gradient, curvature

        return Point(sum(point.value for point in points), slopes)


class Tempered:
    """β·D², with derivatives that are its own and not those of half of it."""

    def __init__(self, loss: Loss, beta: float) -> None:
        self.loss, self.beta, self.space = loss, beta, loss.space
        self.least = loss.at(loss.minimum).value

    def at(self, x: Array, fresh: Fresh = None) -> Point:
        point = self.loss.at(self.space.clip(x), fresh)

        def slopes(free: Array) -> tuple[Array, Array]:
            gradient, curvature = point.slopes(free)
            return 2 * self.beta * gradient, 2 * self.beta * curvature

        return Point(self.beta * (point.value - self.least), slopes)


class Calibrated(Tempered):
    """β·D²(x̂ + C·(x − x̂)), whose curvature at the estimate is the inverse of the sandwich.

    This is the curvature adjustment of Chandler and Bate (2007) and Ribatet et al. (2012). β makes
    det C = 1, so that the loss keeps its shape. Parameters without a standard error are not mapped.
    """

    @np.errstate(all="ignore")
    def __init__(self, loss: Loss, values: Array, covariance: Array) -> None:
        space, count = loss.space, len(values)
        self.centre = np.array(list(map(Parameter.coordinate, space.parameters, values)))
        slopes, errors = space.slopes(self.centre), np.sqrt(covariance.diagonal())
        self.known = known = (errors > 0) & (errors < math.inf) & (slopes > 0)
        if not known.any():
            raise ValueError(
                "No parameter of this fit has a standard error to calibrate by. Pass beta=."
            )
        root, inverse = np.zeros((count, known.sum())), np.zeros((known.sum(), count))
        root[known] = lower_root(covariance[np.ix_(known, known)]) / slopes[known, None]
        inverse[:, known] = inverted(root[known])

        bends, axes = np.linalg.eigh(_hessian(loss, root))
        curved = bends > FLAT * max(bends[-1], 0)
        super().__init__(loss, 1 / math.exp(np.log(bends[curved]).mean()) if curved.any() else 0.0)
        forth, back = axes.T @ inverse, root @ axes  # to and from standard errors along the axes
        stretch = np.where(curved, 1 / np.sqrt(np.where(curved, self.beta * bends, 1)), 0)
        self.map = back * stretch @ forth + np.diag(~known)
        self.precision = inverse.T @ inverse
        # The sandwich's own quadratic stands in where the loss is flat, or past its range.
        self.rest = forth[~curved].T @ forth[~curved]
        self.bend = forth.T * (self.beta * bends * curved) @ forth

    def at(self, x: Array, fresh: Fresh = None) -> Point:
        away, minimum = x - self.centre, self.loss.minimum
        wanted = self.map @ away
        mapped = self.space.clip(minimum + wanted)
        point, reached, inside = (
            super().at(mapped, fresh),
            mapped - minimum,
            ~np.zeros_like(x, bool),
        )
        value = point.value + away @ self.rest @ away / 2
        if not np.array_equal(mapped, minimum + wanted):
            value += (wanted @ self.bend @ wanted - reached @ self.bend @ reached) / 2
            inside = mapped == minimum + wanted

        def slopes(free: Array) -> tuple[Array, Array]:
            gradient, curvature = point.slopes(free)
            gradient = inside * (gradient - self.bend @ reached) + self.bend @ wanted
            curvature = self.precision + curvature * np.outer(~self.known, ~self.known)
            return gradient @ self.map + self.rest @ away, curvature

        return Point(value, slopes)


def _hessian(loss: Loss, root: Array) -> Array:
    """Along the columns of `root`, over steps long enough to pass over a simulator's jumps."""
    space, count = loss.space, root.shape[1]
    reach, line = np.sqrt(2 * np.sum(root**2, axis=1)), Space([Parameter("")] * count)
    room = (space.upper - space.lower) / (2 * reach + 1e-300)
    step = room[space.free].min(initial=CURVATURE_STEP)

    def height(u: Array) -> float:
        centre = np.clip(loss.minimum, space.lower + step * reach, space.upper - step * reach)
        return loss.at(space.clip(centre + root @ u)).value

    for _ in range(4 if loss.smooth else 0):
        steps = Differences(line, np.full(count, step))
        if np.isfinite(hessian := steps.second(height, np.zeros(count), line.free)).all():
            return hessian
        step /= 4  # the steps met values that the model does not allow
    return np.zeros((count, count))
