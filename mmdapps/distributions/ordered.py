"""A sample in ascending order. Once it is sorted, a fit's cost does not depend on its size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mmdapps.core.arrays import Array, to_host
from mmdapps.core.devices import to_device

SPIKE_SHARE, SPIKE_RATIO = 0.1, 20


@dataclass(frozen=True)
class Ordered:
    values: Array
    running: Array | None  # (2, n + 1) sums of the weights and their squares; None if all are 1

    @classmethod
    def of(cls, values: Array, weights: Array) -> Ordered:
        if (weights == 1).all():
            return cls(to_host(np.sort(to_device(values))), None)
        order, running = to_host(np.argsort(to_device(values))), np.zeros((2, len(values) + 1))
        weights = weights[order]
        np.cumsum(weights, out=running[0, 1:])
        np.cumsum(np.square(weights, out=weights), out=running[1, 1:])
        return cls(values[order], running)

    def __len__(self) -> int:
        return len(self.values)

    def trimmed(self, low: int, high: int) -> Ordered:
        """Without so many rows at each end."""
        stop = len(self) - high
        running = None if self.running is None else self.running[:, low : stop + 1]
        return Ordered(self.values[low:stop], running)

    def rank(self, x: Array | float, inclusive: bool = True) -> Array:
        """How many rows lie below x, or at it too."""
        return self.values.searchsorted(x, "right" if inclusive else "left")

    def before(self, ranks: Array) -> Array:
        """The sums of the weights and of their squares, over the lowest rows."""
        if self.running is None:
            return np.array([ranks, ranks], dtype=float)
        return (self.running[:, ranks].T - self.running[:, 0]).T

    @property
    def totals(self) -> Array:
        return self.before(np.array(len(self)))

    def cells(self, edges: Array) -> Array:
        """The same two sums, in the cells that the edges cut from the line. They close above."""
        return np.diff(self.before(np.concatenate([[0], self.rank(edges), [len(self)]])))

    def quantiles(self, levels: Array) -> Array:
        if self.running is None:
            ranks = (levels * len(self)).astype(int)
        else:
            sums = self.running[0]
            ranks = sums.searchsorted(sums[0] + levels * (sums[-1] - sums[0]), "right") - 1
        return self.values[np.minimum(ranks, len(self) - 1)]

    @cached_property
    def outer_steps(self) -> Array:
        """The least gap between distinct values near each end. No rounding there was coarser."""
        x, lowest, highest = (
            self.values,
            self.rank(self.values[0]),
            self.rank(self.values[-1], False),
        )
        gaps = np.diff(x[lowest - 1 : lowest + 64]), np.diff(x[max(highest - 64, 0) : highest + 1])
        return np.array([side.min(where=side > 0, initial=np.inf) for side in gaps])

    def rounding(self, values: Array) -> Array:
        """How far each value may have been rounded: halfway to the nearest other, if it is tied."""
        first, last = self.rank(values, False), self.rank(values)
        below = np.where(first > 0, values - self.values[first - 1], self.outer_steps[0])
        above = np.where(
            last < len(self), self.values[last % len(self)] - values, self.outer_steps[1]
        )
        return np.where(
            (last - first > 1) & (last - first < len(self)), np.minimum(below, above) / 2, 0
        )

    def neighbours(self, x: Array) -> Array:
        """The last value up to each x, and the first above it; or else the outermost."""
        return self.values.take(self.rank(x) - np.array([[1], [0]]), mode="clip")

    def snapped(self, edges: Array) -> Array:
        """Edges moved out of the intervals that were rounded to one value."""
        low, high = around = self.neighbours(edges)
        up, down = self.rounding(around)
        edges = np.where((low <= edges) & (edges < low + up), low + up, edges)
        return np.where((high - down < edges) & (edges < high), high - down, edges)

    def spike(self) -> float | None:
        """A value that is repeated too often, beside all others, for rounding to explain it."""
        count, stride = len(self), max(int(SPIKE_SHARE * len(self) / 2), 1)
        probes = self.values[::stride]
        common = np.unique(probes[1:][probes[1:] == probes[:-1]])
        if not len(common):
            return None
        firsts = np.flatnonzero(self.values[1:] != self.values[:-1]) + 1
        firsts = np.concatenate([[0], firsts, [count]])
        runs = np.diff(firsts)
        if len(runs) < 6:
            return None
        second, longest = np.partition(runs, -2)[-2:]
        if longest <= max(SPIKE_SHARE * count, SPIKE_RATIO * second):
            return None
        return float(self.values[firsts[runs.argmax()]])
