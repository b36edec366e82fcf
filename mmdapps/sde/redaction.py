"""An SDE fit's times and initial states, for a file that is saved without its data."""

from dataclasses import replace

import numpy as np
lazy import pandas as pd

from mmdapps.core.arrays import Array
from mmdapps.core.expressions import Program
from mmdapps.results.redaction import make_private_rng
from mmdapps.sde.equations import Equations
from mmdapps.sde.layout import Layout
from mmdapps.sde.setup import Setup
from mmdapps.sde.simulate import draw_paths

PERTURBATION_TIME = 0.04  # of the usual time step, so the noise is a fifth of one step's


def redact(setup: Setup, layout: Layout, values: Array) -> tuple[Setup, Layout]:
    """Remove the observed times and states, except where a single path's forecast starts.

    `values` are the fitted parameters.
    """
    if len(layout.last):
        return replace(setup, x0=None, t0=0.0), _redact_single_path(setup.model, layout)
    if len(layout.first):
        start_time, state = float(layout.first[0]), layout.first[1:]
        state = _perturb_state(setup, layout, values, state, start_time)
        setup = replace(setup, x0=None)
    else:
        assert setup.x0 is not None
        start_time, state = setup.t0, setup.starts(values, 1)[:, 0]
        if layout.times[0] == start_time:  # otherwise x0 is an argument, and not in the data
            state = _perturb_state(setup, layout, values, state, start_time)
            is_observed = np.isin(np.arange(len(state)), setup.observed) & ~np.isnan(setup.x0[:, 0])
            setup = replace(setup, x0=np.where(is_observed[:, None], state[:, None], setup.x0))
    new_start = start_time if _depends_on_time(setup.model) else 0.0
    return replace(setup, t0=new_start), replace(
        layout,
        clock=replace(layout.clock, origin=None, period=None, holidays=()),
        frequency=None,
        times=_regularize_times(layout, start_time) + (new_start - start_time),
        first=np.append(new_start, state) if len(layout.first) else layout.first,
    )


def _depends_on_time(model: Equations) -> bool:
    """True also for code that was not traced."""
    time_input = ("input", len(model.states))
    return any(
        not isinstance(program, Program) or time_input in program.instructions
        for program in (model.drift, model.diffusion)
    )


def _redact_single_path(model: Equations, layout: Layout) -> Layout:
    """Count time from the last date instead of the first, unless the equations read it."""
    if not isinstance(layout.clock.origin, pd.Timestamp) or _depends_on_time(model):
        return layout
    last = layout.last.copy()
    origin = layout.clock.labels(last[:1, 0])[0]
    last[:, 0] -= last[0, 0]
    return replace(layout, clock=replace(layout.clock, origin=origin), last=last)


def _regularize_times(layout: Layout, start_time: float) -> Array:
    """Irregular times identify a path, so as many times at the usual spacing replace them."""
    times = layout.times
    if layout.form == "grid" or np.allclose(np.diff(times), layout.spacing, rtol=1e-6, atol=0):
        return times  # a grid's times are its column labels
    return start_time + layout.spacing * (np.arange(len(times)) + (times[0] > start_time))


def _perturb_state(setup: Setup, layout: Layout, values: Array, state: Array, time: float) -> Array:
    """Advance `state` briefly with the fitted model, which keeps it in its domain. 0 stays 0."""
    edges = time + np.array([0, PERTURBATION_TIME * layout.spacing])
    rng = make_private_rng(np.append(state, values))
    model, own_values = setup.model, setup.own(values)
    paths = draw_paths(
        model, setup.solver_name, own_values, state[:, None], edges, 1, rng, setup.dt
    )
    advanced = paths[0][0, :, 0]
    return np.where(state == 0, 0.0, advanced)
