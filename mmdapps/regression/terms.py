"""A family's inner products under a kernel: in closed form, by short sums, or by simulation."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mmdapps.core import kernels
from mmdapps.core.arrays import Array, batch_size, chunks, namespace, on_gpu
from mmdapps.core.indexed import Draws, Side, Terms
from mmdapps.regression import rules
from mmdapps.regression.families import Family, Gaussian, Logistic, part
from mmdapps.regression.frame import Frame
from mmdapps.regression.links import LINKS

BLOCK = 2**16  # entries, so that a few arrays of them stay in the cache
MOST_NODES = 400


class Viewed(NamedTuple):
    """Some rows' laws and responses, and the units in which the kernel sees them."""

    law: Family
    observed: Array
    units: Any


@dataclass(frozen=True)
class FamilyTerms:
    """The `Laws` of an index objective.

    The kernel sees each row's statistic over its `units`, or with `raw` the response itself.
    """

    frame: Frame
    kernel: kernels.Kernel
    units: Any
    raw: bool
    nodes: int

    @cached_property
    def observed(self) -> Array:
        return (
            self.frame.response
            if self.raw
            else self.frame.model.family.statistic(self.frame.response)
        )

    @cached_property
    def width(self) -> float:
        """The widest bandwidth."""
        parts: Any = self.kernel.parts
        return max(float(part.widths(1)[0]) for part in parts)

    @property
    def entries(self) -> int:
        """Closed forms gain from the cache, and sums from many rows in each cell."""
        return 80_000 if self.frame.model.family in (Gaussian, Logistic) else 2**17

    def __call__(self, left: Side, right: Side, scale: Array, draws: Draws | None) -> Terms:
        value = self.frame.scale.value(float(scale[0])) if len(scale) else 1.0
        a, a_slope = self._viewed(left, value)
        b, b_slope = (a, a_slope) if right is left else self._viewed(right, value)
        if not draws and type(self.kernel) is kernels.Gaussian and type(a.law) is Gaussian:
            within, against = _normal(self.width * self.units, a, b)
        elif not draws and a is b and type(a.law) is Logistic:
            within, against = _binary(self.kernel, a)
        else:
            within, against = self._simulated(a, b, *draws) if draws else self._summed(a, b)
            a_slope, b_slope = (
                (1 if slope is None else slope) * side.law.natural_slope()
                for slope, side in ((a_slope, a), (b_slope, b))
            )
        if a_slope is not None:
            within = np.broadcast_to(within, (len(against), *against.shape)).copy()
            within[0] *= a_slope
            within[:, 0] *= b_slope
            against[0] *= a_slope
        if self.frame.scale.pad:
            for derivative in within[1], within[:, 1], against[1]:
                derivative *= self.frame.scale.slope(value) / value
        if a is b:
            return Terms(within, against)
        observed = self.kernel.on_line(a.observed / a.units, b.observed / b.units)
        return Terms(within, against, observed)

    def closeness(self, law: Family) -> Array:
        """The kernel between each response and its mean: about its weight in the estimate."""
        centre = self._seen(law.statistic(law.mean * law.trials), self.units)
        return self.kernel.on_line(centre, self.observed / self.units)

    def _viewed(self, side: Side, scale: float) -> tuple[Viewed, Any]:
        """With the mean's slope in the index, or None if that is 1."""
        rows, link = side.rows, self.frame.model.link
        index = (
            side.indices + self.frame.offset[rows] if np.ndim(self.frame.offset) else side.indices
        )
        law = self.frame.model.law(index, scale, part(self.frame.trials, rows))
        slope = None
        if not self.frame.plain:  # a mean that is held at the end of its range does not move
            slope = LINKS[link].slope(index) * (
                (law.mean > law.means[0]) & (law.mean < law.means[1])
            )
        return Viewed(law, self.observed[rows], part(self.units, rows)), slope

    def _seen(self, values: Array, units: Any) -> Array:
        return (self.frame.model.family.response(values) if self.raw else values) / units

    def _summed(self, a: Viewed, b: Viewed) -> tuple[Array, Array]:
        sides = [a] if a is b else [a, b]
        cells = [rules.snapped(side.law) for side in sides]
        keys = [cell[0] for cell in cells] + [k for s in sides for k in (s.units, s.law.trials)]
        batches = rules.Batches.of(keys)
        size, width = batches.rows.shape[2], 3 if a.law.scale_meaning else 2
        # Single precision is twice as fast. It would lose the slopes under a very wide kernel.
        modest = np.min(a.units) > 1e-9 and np.max(a.units) < 1e9 and self.width <= 4
        kind = (
            np.float32
            if modest and size >= 16 and not (self.raw or on_gpu(a.observed))
            else np.float64
        )
        xp, observed = namespace(b.observed), b.observed / b.units
        within = xp.empty((width, width, len(batches.rows), size), kind)
        against = xp.empty((width, len(batches.rows), size), kind)
        entries = batch_size(BLOCK, observed)
        # Nodes and the kernel between them are made for many cells at once, but not for all.
        for some in chunks(len(batches.firsts), max(16 * BLOCK // self.nodes**2, 1)):
            firsts = batches.firsts[some, None, None]
            found = (rules.nodes(centre[firsts].on_host(), self.nodes) for _, centre in cells)
            nodes = [rules.Nodes(*map(xp.asarray, own)) for own in found]
            seen = [
                self._seen(n.values, part(s.units, firsts))
                for n, s in zip(nodes, sides, strict=True)
            ]
            between = self.kernel.on_line(seen[0], seen[-1].swapaxes(1, 2)).astype(kind)
            origin = seen[0][:, len(between[0]) // 2, None]
            places = (seen[0] - origin).astype(kind)
            first, last = np.searchsorted(batches.cells, [some.start, some.stop])
            for block in chunks(last - first, max(entries // (size * between.shape[1]), 1)):
                block = slice(first + block.start, first + block.stop)
                rows, own = batches.rows[block], xp.asarray(batches.cells[block] - some.start)
                stacks = [
                    rules.masses_and_slopes(side.law[rows], at.take(own), kind)
                    for side, at in zip(sides, nodes, strict=True)
                ]
                near = self.kernel.on_line(places[own], (observed[rows] - origin[own]).astype(kind))
                _products(stacks, between[own], near, within[:, :, block], against[:, block])
        within, against = (
            sums.reshape(*sums.shape[:-2], -1).take(batches.places, -1).astype(float)
            for sums in (within, against)
        )
        return within, against

    def _simulated(
        self, a: Viewed, b: Viewed, count: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Score-function estimates, from separate draws for the two sides."""
        xp, width, total = namespace(a.observed), 3 if a.law.scale_meaning else 2, len(a.observed)
        within, against = xp.empty((width, width, total, 1)), xp.empty((width, total, 1))
        for block in chunks(total, max(4 * BLOCK // count**2, 1)):
            rows, seen, stacks = np.arange(block.start, block.stop)[:, None, None], [], []
            for side in a, b:
                law = side.law[rows]
                copies = replace(law, mean=law.mean.repeat(count, axis=1)).on_host()
                values = law.statistic(xp.asarray(copies.draw(rng)))
                # Scores centred on their own mean are too small by one part in `count`.
                masses = xp.full(values.shape, 1 / count)
                slopes = [
                    s * count / (count - 1) for s in rules.slopes(law, values, values, masses)
                ]
                stacks.append([*slopes, masses])
                seen.append(self._seen(values, part(side.units, rows)))
            between = self.kernel.on_line(seen[0], seen[1].swapaxes(1, 2))
            near = self.kernel.on_line(seen[0], b.observed[rows] / part(b.units, rows))
            _products(stacks, between, near, within[:, :, block], against[:, block])
        return within[..., 0], against[..., 0]


def _products(
    stacks: list[list[Array]], between: Array, near: Array, within: Array, against: Array
) -> None:
    """Fill in `within` and `against`, from each side's (batch, node, row) masses and slopes."""
    for j, right in enumerate(stacks[-1]):
        smoothed = between @ right
        for i, left in enumerate(stacks[0]):
            if len(stacks) == 1 and i < j:
                within[i, j] = within[j, i]
            else:
                within[i, j] = np.einsum("bmr,bmr->br", left, smoothed)
        against[j] = np.einsum("bmr,bmr->br", stacks[0][j], near)


def _normal(width: float, a: Viewed, b: Viewed) -> tuple[Array, Array]:
    """A normal density solves the heat equation, so a change of scale is a second derivative."""
    variance = a.law.scale**2
    spread = width**2 + 2 * variance
    xp = namespace(b.observed)
    against = xp.empty((3, len(b.observed)))
    slope, bend, value = against
    np.subtract(b.observed, a.law.mean, out=slope).clip(-20 * spread**0.5, 20 * spread**0.5, slope)
    np.multiply(np.square(slope, out=bend), -1 / spread, out=bend)
    np.exp(np.add(bend, math.log(width / spread**0.5), out=value), out=value)
    bend += 0.5
    bend *= -4 * variance / spread
    slope *= 2 / spread
    against[:2] *= value
    spread += 2 * variance
    rate: Any = (
        0.0
        if a is b
        else np.clip(b.law.mean - a.law.mean, -20 * spread**0.5, 20 * spread**0.5) * 2 / spread
    )
    f = [width / spread**0.5 * np.exp(-(rate**2) * spread / 4)]
    f.append(rate * f[0])
    for n in 1, 2, 3:  # Hermite's recurrence
        f.append(rate * f[n] - 2 * n / spread * f[n - 1])
    third, second = variance * f[3], variance * f[2]
    within = [[-f[2], third, f[1]], [-third, variance**2 * f[4], second], [-f[1], second, f[0]]]
    return xp.array(within).reshape(3, 3, -1), against


def _binary(kernel: kernels.Kernel, rows: Viewed) -> tuple[Array, Array]:
    chance, y, xp = rows.law.mean, rows.observed, namespace(rows.observed)
    apart = 1 - kernel.on_line(xp.ones(1) / rows.units, xp.zeros(1))
    within = xp.empty((2, 2, len(y)))
    within[0, 0], within[1, 1] = 2 * apart, 1 - 2 * apart * chance * (1 - chance)
    within[0, 1] = within[1, 0] = apart * (2 * chance - 1)
    return within, xp.array([apart * (2 * y - 1), 1 - apart * np.abs(y - chance)])


def node_count(family: type[Family], kernel: kernels.Kernel, spread: float) -> int:
    """Enough nodes to follow the kernel across a law of this standard deviation, in its units."""
    each: Any
    needed = 0.0
    for each in kernel.parts:
        fineness = 1 if type(each) is kernels.Gaussian else 2 if each.smooth else 10
        needed = max(needed, 4 * rules.TAIL * fineness * spread / each.widths(1)[0])
    usual = 16 if family.discrete and not family.scale_meaning else 32
    return int(min(max(needed * (usual / 16), usual), MOST_NODES))
