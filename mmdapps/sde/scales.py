"""The scale on which each state's noise is even, and so its transitions are nearest to normal."""

from dataclasses import dataclass

import numpy as np

from mmdapps.core.arrays import Array, namespace
from mmdapps.sde.equations import Equations
from mmdapps.sde.hops import Hops

NEAR_EDGE = 1e-6


@dataclass(frozen=True)
class Scales:
    """For each state, the power of its height above `lows`; 0 stands for the logarithm."""

    lows: Array
    powers: Array
    noises: Array  # of each square root, for a unit of time

    @classmethod
    def of(
        cls, model: Equations, values: Array, time: float, typical: Array, span: float = 0.0
    ) -> Scales:
        """From how fast the noise dies out between a `typical` state and the lower edge.

        A square root begins below the edge by what the noise reaches there within `span`. Its
        slope would otherwise be infinite at a point that paths do visit.
        """
        lows = np.array([state.low for state in model.states])
        bounded = np.isfinite(lows)
        lows = np.where(bounded, lows, 0.0)
        heights = np.where(typical > lows, typical - lows, 1.0)
        shrunk = np.where(np.eye(len(lows), len(lows) + 1, dtype=bool), NEAR_EDGE, 1.0)
        diffusion = model.coefficients(lows[:, None] + heights[:, None] * shrunk, time, values)[1]
        with np.errstate(all="ignore"):
            sizes = np.hypot.reduce(np.abs(diffusion), axis=0)
            elasticity = np.log(sizes.diagonal() / sizes[:, -1]) / np.log(NEAR_EDGE)
        powers = np.select(
            [bounded & (elasticity > 0.95), bounded & (elasticity > 0.25)], [0, 0.5], 1
        )
        rates = np.where(powers == 0.5, sizes[:, -1] ** 2 / heights, 0.0)
        return cls(np.where(powers < 1, lows - rates * span, 0.0), powers, np.sqrt(rates) / 2)

    def __getitem__(self, states: list[int]) -> Scales:
        return Scales(self.lows[states], self.powers[states], self.noises[states])

    def least_spreads(self, hops: Hops) -> Array:
        """For (state, hop): the usual spread if the hop starts near the edge, and otherwise 0.

        The narrow, skewed laws there would get the most weight, and are the hardest to simulate.
        """
        usual = self.noises[:, None] * np.sqrt(hops.spans)
        return np.where(hops.starts - self.lows[:, None] < 12 * usual**2, usual, 0.0)

    def __call__(self, x: Array) -> Array:
        """x, whose first axis runs over the states, on these scales."""
        out = namespace(x).empty(x.shape)
        for row, state, low, power in zip(out, x, self.lows, self.powers, strict=True):
            if power == 1:
                row[...] = state
            else:
                np.maximum(state - low if low else state, 1e-300, out=row)
                (np.sqrt if power else np.log)(row, out=row)
        return out

    def inverse(self, y: Array) -> Array:
        with np.errstate(over="ignore"):
            rows = [
                row if power == 1 else low + (np.maximum(row, 0) ** 2 if power else np.exp(row))
                for row, low, power in zip(y, self.lows, self.powers, strict=True)
            ]
        return np.array(rows)
