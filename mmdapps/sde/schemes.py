"""One step of each scheme, written once for arrays and for expressions.

A state may leave its domain. The equations then see, and the user gets, the nearest point inside:
the full truncation of Lord, Koekkoek and van Dijk (2010), which biases less than reflecting.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mmdapps.sde.equations import Equations

Vector = Sequence[Any]
MARGIN = 2.0**-16  # of a step


class Step(NamedTuple):
    time: Any
    length: Any
    root: Any  # of the length
    odd: Any  # 0 or 1, in turn
    normals: Vector
    values: Vector  # of the parameters


class Scheme(NamedTuple):
    step: Callable[[Equations, Vector, Step], Vector]
    weak_order: float


def _moved(x: Vector, *terms: tuple[Any, Vector]) -> Vector:
    for factor, direction in terms:
        x = [a + factor * b for a, b in zip(x, direction, strict=True)]
    return x


def euler(model: Equations, x: Vector, step: Step) -> Vector:
    columns = model.columns_at(x, step.time, step.values)
    shocks = [(step.root * z, column) for z, column in zip(step.normals, columns, strict=True)]
    return _moved(x, (step.length, model.drift_at(x, step.time, step.values)), *shocks)


def splitting(model: Equations, x: Vector, step: Step) -> Vector:
    """Strang's splitting: half the drift, all the noise, half the drift. Its weak order is 2."""
    half = 0.5 * step.length
    x = _flow(model, x, step.time, half, step.values)
    x = _diffuse(model, x, step.time + half, step)
    return _flow(model, x, step.time + half, half, step.values)


def _flow(model: Equations, x: Vector, t: Any, h: Any, values: Vector) -> Vector:
    """The drift alone, by the third-order Runge-Kutta rule of Shu and Osher.

    It is read just inside the step's ends, where a forcing may jump or its table stop.
    """
    first = model.drift_at(x, t + MARGIN * h, values)
    second = model.drift_at(_moved(x, (h, first)), t + (1 - MARGIN) * h, values)
    both = _moved(first, (1, second))
    third = model.drift_at(_moved(x, (0.25 * h, both)), t + 0.5 * h, values)
    return _moved(x, (h * (1 / 6), _moved(both, (4, third))))


def _diffuse(model: Equations, x: Vector, t: Any, step: Step) -> Vector:
    """The noise alone: Platen's derivative-free step for each Brownian motion, one after another.

    Their order reverses from step to step, which cancels the error of not commuting.
    """
    columns, end = model.columns_at(x, t, step.values), x
    for own, z in enumerate(step.normals):
        earlier = [
            ((step.odd if other < own else 1 - step.odd) * (step.root * normal), columns[other])
            for other, normal in enumerate(step.normals)
            if other != own
        ]
        start = _moved(x, *earlier)
        middle = model.columns_at(start, t, step.values)[own]
        above, below = (
            model.columns_at(_moved(start, (reach, middle)), t, step.values)[own]
            for reach in (step.root, -step.root)
        )
        quarter = 0.25 * step.root
        linear, square = quarter * z, quarter * (z * z - 1)
        end = _moved(end, (2 * linear, middle), (linear + square, above), (linear - square, below))
    return end


def exact(model: Equations, x: Vector, step: Step) -> Vector:
    assert model.transition is not None
    return model.transition([*x, step.length, *step.normals, *step.values])


SCHEMES = {"euler": Scheme(euler, 1), "splitting": Scheme(splitting, 2), "exact": Scheme(exact, 0)}
