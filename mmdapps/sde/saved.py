"""The saved form of an SDE's fit. A model that could be traced is saved as its arithmetic."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
lazy import pandas as pd

from mmdapps.core.expressions import Program
from mmdapps.core.problem import Estimate, Rows, Settings
from mmdapps.results.saving import Document, dump_index, floats, restore_index, restore_parameter
from mmdapps.sde.builtin import equations_of
from mmdapps.sde.clock import Clock
from mmdapps.sde.equations import Equations
from mmdapps.sde.layout import Inputs, Layout
from mmdapps.sde.paths import PathsProblem
from mmdapps.sde.problem import Choices, SDEProblem
from mmdapps.sde.setup import Setup
from mmdapps.sde.transitions import TransitionsProblem


def _absent(inputs: Sequence[Any]) -> list[Any]:
    raise ValueError(
        "This model could not be compiled, so it was not saved. Pass it again: "
        "mmdapps.load(path, model=...)."
    )


def _dump_equations(model: Equations) -> Document | str:
    if model.built_in:
        return model.name
    programs = {name: getattr(model, name) for name in ("drift", "diffusion")}
    return {
        "name": model.name,
        "states": [asdict(state) for state in model.states],
        "parameters": [asdict(parameter) for parameter in model.parameters],
        "noise": model.noise,
        "observed": model.observed,
        **{name: asdict(p) if isinstance(p, Program) else None for name, p in programs.items()},
    }


def _restore_equations(stored: Document | str, supplied: Any) -> Equations:
    if isinstance(stored, str):
        return equations_of(stored)
    states, parameters = (
        tuple(map(restore_parameter, stored[k])) for k in ("states", "parameters")
    )
    if supplied is not None:
        model = equations_of(supplied)
        if (model.states, model.parameters) != (states, parameters):
            names = [", ".join(p.name for p in part) for part in (states, parameters)]
            raise ValueError(
                f"model is not the one that was fitted, which has the states {names[0]} and the "
                f"parameters {names[1]}, with the same domains."
            )
        return model
    drift, diffusion = (
        Program.restore(stored[k]) if stored[k] else _absent for k in ("drift", "diffusion")
    )
    return Equations(
        stored["name"],
        states,
        parameters,
        int(stored["noise"]),
        drift,
        diffusion,
        tuple(stored["observed"]),
    )


def dump(setup: Setup, layout: Layout, estimate: Estimate) -> Document:
    origin = layout.clock.origin
    clock = vars(layout.clock) | {
        "origin": None if origin is None else dump_index(pd.Index([origin]))
    }
    own_starts = setup.x0 is not None and setup.x0.shape[1] > 1
    return {
        "equations": _dump_equations(setup.model),
        "solver": setup.solver_name,
        "dt": setup.dt,
        "observed": setup.observed,
        "measurement": setup.measurement,
        "x0": None if own_starts else setup.x0,
        "t0": setup.t0,
        "layout": vars(layout) | {"clock": clock},
        "choices": estimate.state._asdict(),
    }


def restore(stored: Document, estimate: Estimate, model: Any) -> tuple[Setup, Layout, Estimate]:
    x0 = stored.get("problem", stored)["x0"]
    setup = Setup(
        _restore_equations(stored["equations"], model),
        stored["solver"],
        stored["dt"],
        stored["observed"],
        stored["measurement"],
        None if x0 is None else floats(x0),
        float(stored["t0"]),
    )
    layout, clock = stored["layout"], stored["layout"]["clock"]
    origin = clock["origin"] and restore_index(clock["origin"])[0]
    arrays = {name: floats(layout[name]) for name in ("times", "first", "last")}
    # The compiled solver checks no index.
    sizes = {arrays[name].shape[-1] - 1 for name in ("first", "last") if arrays[name].size}
    if {*sizes, *([] if x0 is None else [len(x0)])} - {len(setup.model.states)}:
        raise IndexError("an initial state does not fit the model")
    clock = Clock(**clock | {"holidays": tuple(clock["holidays"]), "origin": origin})
    choices = Choices(**stored["choices"] | {"dt": float(stored["choices"]["dt"])})
    return setup, Layout(**layout | arrays | {"clock": clock}), replace(estimate, state=choices)


def dump_problem(problem: SDEProblem, inputs: Inputs) -> Document:
    document = {
        "x0": problem.setup.x0,
        "times": problem.times,
        "whiten": problem.whiten,
        "cov_type": problem.cov_type,
        "inputs": [dump_index(inputs.index), inputs.rows, dump_index(inputs.paths)],
    }
    if isinstance(problem, TransitionsProblem):
        document |= {"paths": problem.paths, "entered": problem.entered}
    return document


def restore_problem(
    stored: Document, rows: Rows, settings: Settings, setup: Setup
) -> tuple[SDEProblem, Inputs]:
    index, link, names = stored["inputs"]
    inputs = Inputs(
        restore_index(index), None if link is None else np.array(link), restore_index(names)
    )
    common = rows, settings, setup, floats(stored["times"]), stored["whiten"], stored["cov_type"]
    if "paths" in stored:
        return TransitionsProblem(
            *common, np.array(stored["paths"]), np.array(stored["entered"])
        ), inputs
    return PathsProblem(*common), inputs
