"""A problem's rows, columns and constraints, turned into a frame and a space."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.parameters import Parameter, Space
from mmdapps.core.scale import spread_rows
from mmdapps.regression.basis import Basis
from mmdapps.regression.families import Binomial, Gaussian
from mmdapps.regression.frame import WILD, Frame
from mmdapps.regression.model import Linear
from mmdapps.regression.problem import RegressionProblem

PILOT_ROWS, PILOT_ROWS_A_COLUMN = 400, 15
FEW_VALUES = 10
HEAVY = 4.0  # times the median weight


class Setting(NamedTuple):
    frame: Frame
    basis: Basis
    space: Space
    sample: Array  # the rows of the pilot
    sampled: Array  # their design, in the user's columns
    weights: Array  # the user's. The frame's are capped, so that a few rows are no majority

    @classmethod
    def of(cls, problem: RegressionProblem, model: Linear, profiled: str | None = None) -> Setting:
        """The coefficient `profiled` is a coordinate of its own, even if the user fixed it."""
        columns, constraints = problem.columns, problem.settings.constraints
        held = {name: value for name, value in constraints.fixed.items() if name != profiled}
        fixed = np.array(
            [Parameter(c).checked(held[c], "fixed") if c in held else np.nan for c in columns]
        )
        problem.check_rows(int(np.isnan(fixed).sum()) + bool(model.family.scale_meaning))
        rows: Any = slice(None) if problem.present.all() else problem.present
        cases, response = problem.cases[rows], problem.response[rows]
        telling = _telling(response, cases.trials, model) if model.family.discrete else 1.0
        wanted = max(PILOT_ROWS, PILOT_ROWS_A_COLUMN * len(columns)) / max(telling**1.5, 0.12)
        sample = spread_rows(len(cases), int(wanted))
        named, sampled = {*constraints.start, *constraints.bounds, profiled}, cases.design[sample]
        basis = Basis.of(cases.design, sampled, fixed, np.array([c in named for c in columns]))
        offset = cases.offset
        if basis.base.any() or np.any(offset):
            offset = cases.design @ basis.base + offset
        scale, design = _scale(model, response[sample], columns), basis.matrix.T @ cases.design.T
        if max(design.max(initial=0), -design.min(initial=0)) > 10 * WILD:  # or products overflow
            design /= np.maximum(np.abs(design).max(axis=0) / (10 * WILD), 1)
        weights = given = problem.rows.weights[rows]
        if given.min() < given.max():
            weights = np.minimum(given, HEAVY * np.median(given))
        weights, given = (w if w[0] == w.mean() == 1 else w / w.mean() for w in (weights, given))
        grain = _grain(response[sample]) if model.family is Gaussian else 0.0
        frame = Frame(model, scale, design, response, offset, cases.trials, weights, grain, telling)
        parameters = [Parameter("")] * (len(design) - len(basis.own))
        parameters += [Parameter(columns[column]) for column in basis.own]
        parameters += [scale] * bool(model.family.scale_meaning)
        space = Space(parameters, replace(constraints, fixed=held))
        if model.link not in ("identity", "inverse", "sqrt"):
            space.unitless[: len(design) - len(basis.own)] = True  # so that their steps are capped
        return cls(frame, basis, space, sample, sampled, given)

    def coordinates(self, values: Array, scale: float) -> Array:
        x = self.basis.inverse @ values
        if len(self.space.free) > len(x):
            x = np.append(x, self.frame.scale.coordinate(scale))
        return self.space.clip(x)

    def unbiased(self, x: Array, used: Array) -> Array:
        """x with a free scale corrected for the coefficients that were fitted to the used rows."""
        size, rows = len(self.frame.design), int(np.count_nonzero(used))
        growth = self.frame.model.family.scale_power * np.log(rows / max(rows - size, 1))
        return self.space.clip(np.concatenate([x[:size], x[size:] + growth]))


def _telling(counts: Array, trials: Any, model: Linear) -> float:
    ends = [0, trials] if issubclass(model.family, Binomial) else [0]
    return max(min(int(np.count_nonzero(counts != end)) for end in ends), 1) / len(counts)


def _grain(response: Array) -> float:
    values, counts = np.unique(response, return_counts=True)
    if not 1 < len(values) <= FEW_VALUES or np.sort(counts)[-2] < max(0.02 * len(response), 4):
        return 0.0
    return float(np.diff(values).min()) / 2


def _scale(model: Linear, response: Array, columns: tuple[str, ...]) -> Parameter:
    name = "scale" if "scale" not in columns else "the response's scale"
    if model.family.discrete and model.family.scale_meaning:
        # Well below this a negative binomial law is a Poisson one, and a logarithm would stall.
        pad = 1 / (1 + float(np.median(response)))
        return Parameter(name, 0, search=(1e-3 * pad, 1e4), pad=pad)
    return Parameter(name, 0, search=(1e-120, 1e120) if model.family is Gaussian else (1e-12, 1e3))
