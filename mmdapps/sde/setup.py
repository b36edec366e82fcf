"""A model together with how it is observed, and so the parameters of a fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array, beside
from mmdapps.core.parameters import Parameter
from mmdapps.sde.equations import Equations
from mmdapps.sde.scales import Scales
from mmdapps.sde.solvers import Solver, solver_for

MEASUREMENT_NOISES = ("normal", "lognormal")


@dataclass(frozen=True, eq=False)
class Setup:
    model: Equations
    solver_name: str
    dt: float | None  # the user's step
    observed: list[int]
    measurement: str | None
    x0: Array | None  # (state, 1 or path), NaN where estimated; None to start from observations
    t0: float

    @cached_property
    def solver(self) -> Solver:
        return solver_for(self.model, self.solver_name)

    @cached_property
    def estimated(self) -> list[int]:
        """The states whose initial value is a parameter."""
        return [] if self.x0 is None else np.flatnonzero(np.isnan(self.x0[:, 0])).tolist()

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """The model's, then the initial states, then the sizes of the measurement noise."""
        states = self.model.states
        initial = [replace(states[i], name=f"{states[i].name}_0") for i in self.estimated]
        noises = [Parameter(f"noise_{states[i].name}", 0) for i in self.observed]
        return *self.model.parameters, *initial, *(noises if self.measurement else ())

    @property
    def hidden(self) -> bool:
        return len(self.observed) < len(self.model.states)

    @property
    def markov(self) -> bool:
        """Whether an observation is the whole state."""
        return not (self.measurement or self.hidden)

    def own(self, values: Array) -> Array:
        """The model's part of a fit's values, which may have a column for each path."""
        return values[: len(self.model.parameters)]

    def starts(self, values: Array, count: int, near: Any = None) -> Array:
        """The initial states of `count` paths, on the device of `near`."""
        assert self.x0 is not None
        starts = np.repeat(beside(near, self.x0), count, axis=1)
        for state, value in zip(self.estimated, values[len(self.model.parameters) :], strict=False):
            starts[state] = beside(near, value)
        return starts

    def x0_of(self, paths: Any) -> Array:
        """The given initial states of these paths, whether shared or their own."""
        assert self.x0 is not None
        return self.x0.take(paths, axis=1, mode="clip")

    def seen(self, paths: Array, values: Array, normals: Any) -> Array:
        """What is measured of (time, state, path) values. `normals` has the result's shape."""
        if self.markov:
            return paths
        shown = paths[:, self.observed]
        if not self.measurement:
            return shown
        sizes = values[-len(self.observed) :].reshape(len(self.observed), -1)
        errors = beside(normals, sizes) * normals
        with np.errstate(all="ignore"):
            return shown + errors if self.measurement == "normal" else shown * np.exp(errors)

    def measured(self, paths: Array, values: Array, rng: np.random.Generator) -> Array:
        """`seen`, with fresh errors."""
        shape = len(paths), len(self.observed), paths.shape[2]
        return self.seen(paths, values, rng.standard_normal(shape) if self.measurement else None)

    def scales(self, values: Array, observations: Array, time: float, span: float) -> Scales:
        """For the observed states, given (state, n) `observations` around `time`, `span` apart."""
        size = len(self.observed)
        if self.measurement:
            powers = np.full(size, float(self.measurement == "normal"))
            return Scales(np.zeros(size), powers, np.zeros(size))
        typical = np.full(len(self.model.states), np.nan)
        typical[self.observed] = np.median(observations, axis=1)
        return Scales.of(self.model, self.own(values), time, typical, span)[self.observed]
