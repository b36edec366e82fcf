"""Refits that keep a fit's objective, and change only the weights of its sample."""

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.objectives import MarginalObjective
from mmdapps.core.optimizers import Precision, gauss_newton, minimize
from mmdapps.core.problem import Estimate, Problem
from mmdapps.core.tangents import Expanded

# The last step is taken unseen. It is below a third of a standard error, and leaves far less.
LAST_STEP = 0.1


class WarmRefit:
    """Gauss-Newton from the estimate. The flags stay as they are, as in the sandwich."""

    @np.errstate(all="ignore")
    def __init__(self, problem: Problem, estimate: Estimate) -> None:
        objective, self.space, self.x = problem.objective(estimate, "")
        seen, resampler = problem.seen(estimate), problem.resampler(estimate)
        assert isinstance(objective, MarginalObjective) and seen and resampler
        self.objective, self.weights, self.resampler = objective, seen.weights, resampler
        self.expanded = Expanded(objective.embedding, self.x, self.space.free)

    @staticmethod
    def serves(problem: Problem, estimate: Estimate) -> bool:
        """Not if the fit itself found that nothing short of whole refits shows its error."""
        by_refits = estimate.uncertainty and estimate.uncertainty.method == "bootstrap"
        return problem.resampler(estimate) is not None and not by_refits

    @np.errstate(all="ignore")
    def __call__(self, factors: Array) -> tuple[Array, bool]:
        kind, free_share, space = type(self.objective), self.objective.free_share, self.space
        sample = self.resampler(self.objective.sample, self.weights * factors)
        solution = gauss_newton(
            kind(self.expanded, sample, free_share), space, self.x, LAST_STEP, 20, False
        )
        if solution.failure or not self.expanded.held():
            exact = kind(self.objective.embedding, sample, free_share)
            solution = minimize(exact, space, solution.x, "gauss-newton", 0, Precision(1e-3))
        return space.values(solution.x), not (solution.failure or space.on_edge(solution.x).any())
