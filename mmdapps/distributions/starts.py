"""A start that survives any minority of outliers: the best guess from several parts of the data."""

import math

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.parameters import Space
from mmdapps.distributions.law import Given, Law, normal_levels
from mmdapps.distributions.ordered import Ordered

# The shares of the data that are taken for outliers below and above.
PARTS = np.array(
    [[0, 0], [5, 5], [0, 20], [20, 0], [12, 12], [0, 33], [33, 0], [0, 45], [45, 0], [22, 22]]
) / 100  # fmt: skip
LEVELS = PARTS[:, :1] + (1 - PARTS.sum(axis=1, keepdims=True)) * (np.arange(33) + 0.5) / 33
SHARES, HOLE_COST = np.linspace(0.5, 1, 11), 3


def robust_start(law: Law, space: Space, data: Ordered, ends: Array) -> Array:
    """The coordinates of the guess that explains the largest share of the data."""
    fixed = {
        p.name: p.limits[0]
        for p, free in zip(space.parameters, space.free, strict=True)
        if not free
    }
    parts = _parts(law, data, ends)
    candidates, own = (
        _candidates(law, space, parts, given) if wanted else np.empty((len(space.free), 0))
        for given, wanted in [(fixed, True), (dict(space.start) | fixed, space.start)]
    )
    candidates = np.hstack([candidates, own])
    if not candidates.size:
        raise ValueError(
            f"No {law.name} law resembles these data. Try another family, or give start=."
        )
    # Cells of the data's own, so that all the guesses are judged alike.
    marks = data.quantiles(normal_levels(2, max(0.2, 5 / len(data))))
    reach = 0.5 if law.discrete else data.rounding(marks)
    edges = np.unique([marks - reach, marks + reach])
    observed = data.cells(edges)[0] / data.totals[0]
    expected = np.diff(law.cdf(candidates[:, :, None], edges), prepend=0, append=1)
    # Mass where the data have none costs more than it gains, or one wide law would win by spanning
    # the good rows and the outliers. In a small sample, such holes are chance.
    cost = min(max(math.sqrt(data.totals[0] ** 2 / data.totals[1]) / 5, 1), HOLE_COST)
    holes = np.maximum(SHARES[:, None] * expected[:, None] - observed, 0).sum(axis=2)
    shared = np.nan_to_num((SHARES - cost * holes).max(axis=1), nan=-9)
    # A user's start wins unless it misses the data, where the objective would be flat.
    shared[len(shared) - own.shape[1] :] += 0.5
    return space.coordinates(candidates[:, shared.argmax()])


def _candidates(law: Law, space: Space, parts: Array, given: Given) -> Array:
    pairs = zip(space.parameters, law.guess(parts, given), strict=True)
    guesses = [np.clip(given.get(p.name, guess), *p.limits) for p, guess in pairs]
    candidates = np.array(np.broadcast_arrays(*guesses), dtype=float).reshape(len(guesses), -1)
    return candidates[:, np.isfinite(candidates).all(axis=0)]


def _parts(law: Law, data: Ordered, ends: Array) -> Array:
    """The quantiles of each part, with ties undone so that every part has a spread."""
    if law.discrete:
        parts = data.quantiles(LEVELS)
        tied, top = parts[:, 0] == parts[:, -1], parts[:, -1] == data.values[-1]
        parts[:, 0] -= tied & top
        parts[:, -1] += tied & ~top
        return parts
    # Rows on an end of the law would spoil a guess with their logarithms.
    low, high = data.rank(ends[0]), len(data) - data.rank(ends[1], False)
    data = data if low + high > len(data) - 2 else data.trimmed(int(low), int(high))
    parts = data.quantiles(LEVELS)
    reach = np.minimum(data.rounding(parts), np.minimum(parts - ends[0], ends[1] - parts))
    if not reach.any():
        return parts
    before, through = (data.before(data.rank(parts.ravel(), at))[0] for at in (False, True))
    along = (LEVELS.ravel() * data.totals[0] - before) / (through - before)
    return parts + reach * (2 * along.reshape(parts.shape) - 1)
