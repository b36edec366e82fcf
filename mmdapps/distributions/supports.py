"""The ends of a law's support: which are known, which move, and how to move them past the data."""

from typing import NamedTuple

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.parameters import Space
from mmdapps.distributions.law import Law
from mmdapps.distributions.ordered import Ordered

OUTWARD = np.array([-1, 1])
# If the mass within d of an end grows as d^a, then four times the mass is 4^(1/a) times as far.
SMOOTH_RATIO, STEEP_RATIO = 4 ** (1 / 2.5), 4 ** (1 / 0.6)


class Ends(NamedTuple):
    """Pairs, for the lower and the upper end."""

    known: Array  # where they are, whatever the free parameters; infinite if they move
    moving: Array
    sharp: Array  # moving, with so much mass nearby that the outermost rows tell most about it
    separate: Array  # sharp, and with a parameter of its own, which one row can therefore settle


def known_ends(law: Law, space: Space) -> Array:
    if not law.moving_support:
        return np.array(law.ends, dtype=float)
    probes = np.outer([0.3, 1.4], 1 + np.arange(len(space.free)))
    first, second = (law.support(space.values(space.clip(probe))) for probe in probes)
    return np.where((first == second) & np.isfinite(first), first, law.ends)


def ends_at(law: Law, space: Space, x: Array, known: Array, rows: int) -> Ends:
    moving = np.zeros(2, dtype=bool)
    if law.moving_support:
        ends = law.support(values := space.values(x))
        moving = np.isfinite(ends) & (ends != known)
    if not moving.any():
        return Ends(known, moving, moving, moving)
    levels = np.array([[1], [4]]) / max(rows, 50)
    levels = np.hstack([levels, 1 - levels])
    near, far = np.abs(law.quantile(values, levels.ravel()).reshape(2, 2) - ends)
    sharp = moving & (far >= SMOOTH_RATIO * near)
    movers = np.count_nonzero(_slopes(law, space, x, far.min())[1], axis=0)
    separate = (movers == 1) | (space.free.sum() <= sharp.sum())
    return Ends(
        known, moving, sharp, sharp & separate & (law.discrete | (far < STEEP_RATIO * near))
    )


def _slopes(law: Law, space: Space, x: Array, size: float) -> tuple[Array, Array]:
    """Small steps of the coordinates, and the (k, 2) moves of the ends that they cause."""
    steps = 1e-6 * np.where(space.unitless, 1, np.maximum(size, np.abs(x)))
    steps = np.where(space.integer, 1 / np.maximum(space.slopes(x), 1e-300), steps) * space.free
    here, whole = law.support(space.values(x)), Space(law.parameters)
    moves = [law.support(whole.values(x + step)) - here for step in np.diag(steps)]
    return steps, np.nan_to_num(moves, posinf=0, neginf=0) * space.free[:, None]


def covering(law: Law, space: Space, x: Array, data: Ordered, sharp: Array) -> Array:
    """x, moved so that the `sharp` ends hold every row. The objective is flat short of that."""
    if not sharp.any():
        return x
    extremes = data.values[[0, -1]]
    spacings = np.abs(extremes - data.values[[2, -3]]) / 2
    margins = np.where(spacings > 0, spacings, np.ptp(extremes) / len(data))
    margins = np.minimum(margins, np.abs(extremes - law.ends) / 3) * (not law.discrete)
    for _ in range(8):
        short = OUTWARD * (extremes - law.support(space.values(x))) + margins
        if not (wanting := sharp & (short > margins / 2)).any():
            break
        steps, moves = _slopes(law, space, x, np.ptp(extremes))
        wanted = np.where(wanting, OUTWARD * short, 0)
        step = steps * (np.linalg.pinv(moves.T[sharp]) @ wanted[sharp])
        # An end is far from linear in a logarithm.
        x = space.clip(x + np.where(space.unitless & (step > 1), np.log1p(np.abs(step)), step))
    return x
