"""Hops: short simulations, each from its own state and over its own span of time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.devices import kept_beside
from mmdapps.sde.solvers import Solver, own_clock, step_table

EXACT_COUNTS = 6  # distinct step counts, beyond which hops share rounded-up ones
MOST_HOP_STEPS = 2**14


def step_counts(spans: Array, dt: float) -> Array:
    """How many equal steps of at most dt each span takes."""
    return np.clip(np.ceil(spans / dt * (1 - 1e-9)), 1, 2.0**40).astype(np.int64)


@lru_cache(maxsize=16)
def _unit_table(steps: int) -> Array:
    return step_table(np.array([0.0, 1.0]), np.array([0, steps]))


@dataclass(frozen=True)
class Hops:
    starts: Array  # (state, hop)
    times: Array
    spans: Array

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, which: Any) -> Hops:
        return Hops(self.starts[:, which], self.times[which], self.spans[which])

    def by_steps(self, dt: float) -> Iterator[tuple[int, Array]]:
        """Each number of steps, and the hops that take it."""
        counts = np.minimum(step_counts(self.spans, dt), MOST_HOP_STEPS)
        if len(np.unique(counts)) > EXACT_COUNTS:
            counts = np.ceil(2 ** (np.ceil(2 * np.log2(counts)) / 2))
        for count in np.unique(counts):
            yield int(count), np.flatnonzero(counts == count)

    @cached_property
    def _clock(self) -> Array:
        return own_clock(self.times, self.spans)

    def ends(self, solver: Solver, values: Array, noise: Array) -> Array:
        """The (state, hop, draw) ends, on (step, noise, hop × draw) normals and on their device."""
        draws, both = noise.shape[2] // len(self), (self.starts, self._clock)
        state, clock = (np.repeat(kept_beside(noise, part), draws, axis=1) for part in both)
        ends = solver.advance(state, values, _unit_table(len(noise)), noise, clock)
        return ends[0].reshape(-1, len(self), draws)
