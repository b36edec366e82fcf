"""A model's equations as the solvers see them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.expressions import Program, apply
from mmdapps.core.parameters import Parameter

Coefficients = Callable[[Sequence[Any]], list[Any]]  # of the states, the time and the parameters


@dataclass(frozen=True)
class Equations:
    """dX = drift·dt + diffusion·dW in Itô's sense. The rest are shortcuts of built-in models."""

    name: str
    states: tuple[Parameter, ...]
    parameters: tuple[Parameter, ...]
    noise: int
    drift: Coefficients
    diffusion: Coefficients  # column after column
    observed: tuple[str, ...]
    built_in: bool = False
    transition: Program | None = None  # exact: of the states, a length of time, normals, parameters
    sampler: Callable[..., Array] | None = None  # exact, but not a function of frozen normals
    guess: Callable[..., Sequence[float]] | None = None  # rough values, from transitions

    @property
    def traced(self) -> bool:
        return isinstance(self.drift, Program) and isinstance(self.diffusion, Program)

    @property
    def state_names(self) -> list[str]:
        return [state.name for state in self.states]

    def inside(self, x: Sequence[Any]) -> list[Any]:
        """The nearest point of the states' domain."""
        nearest = []
        for state, value in zip(self.states, x, strict=True):
            value = apply("maximum", value, state.low) if state.low > -math.inf else value
            nearest.append(apply("minimum", value, state.high) if state.high < math.inf else value)
        return nearest

    def touches_edge(self, x: Array) -> bool:
        """Whether some of the (state, ...) values lie on the edge of their domain.

        Whether a path leaves an edge again is all but a jump in the parameters.
        """
        on_edge = [(v <= s.low) | (v >= s.high) for v, s in zip(x, self.states, strict=True)]
        return bool(np.mean(on_edge) > 2e-4)

    def drift_at(self, x: Sequence[Any], t: Any, values: Sequence[Any]) -> list[Any]:
        return self.drift([*self.inside(x), t, *values])

    def columns_at(self, x: Sequence[Any], t: Any, values: Sequence[Any]) -> list[list[Any]]:
        """What each Brownian motion does to the states."""
        entries, size = self.diffusion([*self.inside(x), t, *values]), len(self.states)
        return [entries[first : first + size] for first in range(0, len(entries), size)]

    def coefficients(self, x: Array, t: Any, values: Any) -> tuple[Array, Array]:
        """The drift (state, n) and the diffusion (noise, state, n) at the columns of x."""
        with np.errstate(all="ignore"):
            inputs = [*self.inside(list(x)), t, *values]
            entries = np.broadcast_arrays(x[0], *self.drift(inputs), *self.diffusion(inputs))[1:]
        both = np.array(entries, dtype=float).reshape(1 + self.noise, *x.shape)
        return both[0], both[1:]
