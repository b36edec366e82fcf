"""A linear model's standard errors, from the coordinates' influences to the user's columns."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mmdapps.core.arrays import Array, effective_rows
from mmdapps.core.covariance import Influences, flat_directions, influences, square_root
from mmdapps.core.problem import Uncertainty
from mmdapps.regression.problem import RegressionProblem
from mmdapps.regression.rounds import Round
from mmdapps.regression.setting import Setting
from mmdapps.regression.verdicts import model_covariance


class Errors(NamedTuple):
    coefficients: Uncertainty
    scale: float
    root: Array  # of the coefficients' covariance


def sandwich(problem: RegressionProblem, setting: Setting, last: Round, lost: Array) -> Errors:
    """`lost` marks the coefficients that are already known to be unidentified."""
    (frame, basis, space, *_), (objective, solution, used, verdict) = setting, last
    size, x = len(frame.design), solution.x
    freedom: float = max(int(np.count_nonzero(used)) - size, 1)
    covariance: Any = np.zeros((len(x), len(x)))
    if objective and space.free.any():
        # A row that nearly sets its own fit has no residual to show its variance.
        modelled = np.minimum(2 * verdict.leverage**2, 1) * used
        objective = replace(
            objective,
            inflation=np.sqrt(1 - modelled) / np.maximum(1 - verdict.leverage, 0.25),  # HC3
            keeps_rows=problem.groups is not None or problem.rows.timeline is not None,
            bends=objective.bends or verdict.overdispersion > 1,
        )
        pulls = influences(objective, space, x, solution.noise)
        if pulls.unidentified[:size].any():
            curvature = objective.at(x).slopes(np.arange(len(x)) < size)[1]
            lost = lost | basis.moved_by(flat_directions(curvature))
        pooled = problem.pooled(replace(pulls, unidentified=np.zeros(len(x), bool)), used, freedom)
        covariance, freedom = pooled.covariance, pooled.degrees_of_freedom
        covariance[:size, :size] += model_covariance(
            frame, setting.unbiased(x, used), verdict, modelled
        )
        if frame.weights.min() < frame.weights.max():  # Kish's count
            weights = frame.weights[used]
            freedom = min(freedom, max(effective_rows(weights), 2))
    root = basis.matrix @ square_root(covariance[:size, :size])
    uncertainty = Uncertainty.of(Influences(root, np.zeros((len(lost),) * 2), lost), None)
    scale = frame.scale.slope(frame.scale_at(x)) * math.sqrt(covariance[size:, size:].sum())
    return Errors(replace(uncertainty, degrees_of_freedom=freedom), scale, root)
