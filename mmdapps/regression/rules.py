"""Short sums that stand for a family's laws. Rows with nearly one law share their nodes."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mmdapps.core.arrays import Array, namespace, to_host
from mmdapps.regression.families import Binomial, Counts, Family
from mmdapps.regression.links import LINKS

TAIL = 5.4  # standard deviations on either side
CELL = 0.7  # standard deviations: the most between the means of rows that share their nodes


class Nodes(NamedTuple):
    """Values of the statistic along the second axis, and their masses under a `natural`."""

    values: Array
    log_masses: Array
    natural: Array
    gaps: Array  # of the values from the likeliest

    def take(self, cells: Array) -> Nodes:
        return Nodes(*(part[cells] for part in self))


def nodes(law: Family, count: int) -> Nodes:
    """For laws of shape (cells, 1, 1): at most `count` nodes, of shape (cells, nodes, 1)."""
    if isinstance(law, Counts):
        values, log_masses = _lattice(law, count)
    else:  # on normal scores every law is smooth, so that the trapezoid rule converges at once
        scores = np.linspace(-TAIL, TAIL, count)[:, None]
        values = law.statistic_at(scores)
        log_masses = np.broadcast_to(-(scores**2) / 2, values.shape)
    likeliest = log_masses.argmax(axis=1, keepdims=True)
    gaps, log_masses = (a - np.take_along_axis(a, likeliest, axis=1) for a in (values, log_masses))
    return Nodes(values, log_masses, law.natural(), gaps)


def _lattice(law: Counts, count: int) -> tuple[Array, Array]:
    """Every likely count if they are few. Otherwise the sum is an integral, away from 0."""
    mirrored = isinstance(law, Binomial) & (law.mean > 0.5)
    mean = law.trials * np.where(mirrored, 1 - law.mean, law.mean)
    root, reach = np.sqrt(mean), TAIL / 2 * np.sqrt(law.variance() / mean)
    low, high = np.floor(np.maximum(root - reach, 0) ** 2), np.ceil((root + reach) ** 2)
    if isinstance(law, Binomial):
        high = np.minimum(high, law.trials)
    last = min(count - 1, int((high - low).max()))
    steps, stretch = np.arange(last + 1.0)[:, None], np.maximum(high - low - last, 0)
    # Near 0 the counts must be visited one by one, so there the steps lengthen only gradually.
    power = np.where(low > 0, 1, np.maximum(np.log1p(stretch), 3))
    values = low + steps + stretch * (steps / last) ** power
    widths = 1 + stretch * power / last * (steps / last) ** (power - 1)
    values = np.where(mirrored, law.trials - values, values)
    log_masses = law.log_carrier(values) + law.natural() * (values - values[:, :1]) + np.log(widths)
    if not law.scale_meaning:  # a law this wide is normal, and its factorials have no digits left
        normal = -((values - law.mean * law.trials) ** 2) / (2 * law.variance())
        log_masses = np.where(law.variance() > 1e9, normal, log_masses)
    return values, log_masses


def masses_and_slopes(law: Family, at: Nodes, kind: Any = float) -> list[Array]:
    """`slopes` and then the masses of (batch, 1, row) laws, on nodes made for laws near them."""
    gaps = at.gaps.astype(kind)
    masses = gaps * (law.natural() - at.natural).astype(kind)
    masses += at.log_masses.astype(kind)
    np.exp(masses, out=masses)
    masses *= 1 / (np.ones_like(gaps).swapaxes(1, 2) @ masses)
    return [*slopes(law, at.values, gaps, masses), masses]


def slopes(law: Family, values: Array, gaps: Array, masses: Array) -> list[Array]:
    """The masses' derivatives in the natural parameter, and in the scale's logarithm if any."""
    found = [gaps - gaps.swapaxes(1, 2) @ masses]
    if law.scale_meaning:
        scores = law.scale_score(values)
        scores -= scores[:, len(scores[0]) // 2, None].copy()
        scores = scores.astype(masses.dtype, copy=False)
        found.append(scores - np.einsum("bmr,bmr->br", scores, masses)[:, None])
    for scores in found:
        scores *= masses
    return found


def snapped(law: Family) -> tuple[Array, Family]:
    """Each row's cell, as a number, and the law at its centre."""
    link = LINKS[law.links[0]]
    index = link.of(law.mean)
    spread = 1 / (law.natural_slope() * law.spread() * link.slope(index))
    if link is not LINKS["identity"]:
        spread = np.minimum(spread, 1)
    width = np.ldexp(np.float64(0.5), np.frexp(CELL * spread)[1])
    index = np.rint(index / width) * width
    return index, replace(law, mean=np.clip(link.mean(index), *law.means))


class Batches(NamedTuple):
    """Rows sorted into equal batches, each within one cell. A cell's last batch is padded."""

    rows: Array  # (batch, 1, row)
    cells: Array  # of each batch; always on the host
    firsts: Array  # a row of each cell
    places: Array  # of each row, in the flattened batches

    @classmethod
    def of(cls, keys: list[Array]) -> Batches:
        """Rows share a cell if they agree in all the keys."""
        keys = [key for key in keys if np.ndim(key)]
        # Sorting one mixture is far quicker than sorting by each. Unlucky ties only split cells.
        mixture = sum(np.sqrt(2.0 + i) * key / (np.abs(key[0]) or 1) for i, key in enumerate(keys))
        order = np.argsort(mixture)
        changes = np.stack([np.diff(key[order]) != 0 for key in keys]).any(axis=0)
        starts = np.concatenate([[0], to_host(np.flatnonzero(changes)) + 1])
        sizes = np.diff(starts, append=len(order))
        size = min(max(len(order) // len(starts) // 3, 1), 256)
        counts = -(-sizes // size)
        cells = np.repeat(np.arange(len(starts)), counts)
        xp, places = namespace(order), np.empty_like(order)
        shifts = (np.cumsum(counts) - counts) * size - starts
        # Places go up by 1, and jump over the padding where a cell begins.
        jumps = np.ones_like(order)
        jumps[starts] += xp.asarray(np.diff(shifts, prepend=1))
        places[order] = np.cumsum(jumps)
        rows = np.repeat(order[starts][cells], size)
        rows[places] = xp.arange(len(order))
        return cls(rows.reshape(-1, 1, size), cells, order[starts], places)
