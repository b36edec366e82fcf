"""Intervals for the mean of new rows, and for their responses."""

from typing import Any

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array, chunks
from mmdapps.core.problem import Estimate, Uncertainty
from mmdapps.regression.families import Gaussian
from mmdapps.regression.links import LINKS
from mmdapps.regression.model import Cases, Linear, RegressionModel
from mmdapps.results.predictive import scattered

NODES = np.linspace(-4, 4, 33)  # of the linear predictor's error, in standard errors
NODE_WEIGHTS = special.softmax(-(NODES**2) / 2)
DRAWS = 4000
BLOCK = 1000  # rows


class Predictor:
    """A fit's estimate and its uncertainty, for intervals that leave `tail` out on each side."""

    def __init__(self, law: RegressionModel, estimate: Estimate, covariance: Array, tail: float):
        uncertainty = estimate.uncertainty
        assert isinstance(uncertainty, Uncertainty)
        self.law, self.estimate, self.tail = law, estimate, tail
        self.critical = -special.stdtrit(uncertainty.degrees_of_freedom, tail)
        lost = np.isinf(uncertainty.errors)
        # A redundant column is held at 0, and the others carry its error.
        self.unknown = lost & [p.name not in estimate.state.redundant for p in estimate.parameters]
        self.covariance = np.where(lost | lost[:, None], 0, covariance)

    def _error(self, slopes: Array) -> Array:
        if len(root := self.estimate.state.root):
            components = slopes @ np.array(root)
            error = np.sqrt(np.einsum("nk,nk->n", components, components))
            overflowed = np.isinf(error)  # hypot is slower, but does not square
            error[overflowed] = np.hypot.reduce(components[overflowed], axis=1, initial=0)
        else:
            error = np.sqrt(np.abs(np.einsum("nk,nk->n", slopes @ self.covariance, slopes)))
        return np.where(slopes[:, self.unknown].any(axis=1), np.inf, error)

    @np.errstate(over="ignore")  # an extreme covariate has an infinite standard error
    def confidence(self, cases: Cases) -> tuple[Array, Array, Array]:
        """The mean's standard error, and the ends of its interval."""
        law, values = self.law, self.estimate.values
        if isinstance(law, Linear):
            index, error = cases.design @ values + cases.offset, self._error(cases.design)
            ends = [law.law(index + side * self.critical * error).mean for side in (-1, 1)]
            slope = np.abs(LINKS[law.link].slope(index))
            return slope * error, np.minimum(*ends), np.maximum(*ends)
        slopes, errors = np.zeros((len(cases), len(values))), np.sqrt(self.covariance.diagonal())
        for j, parameter in enumerate(self.estimate.parameters):
            # Steps of a standard error also see the slope of a mean that moves in small jumps.
            reach = (abs(values[j]) or 1.0) * 1e-3 if self.unknown[j] else errors[j] / 2
            if reach:
                low, high = values.copy(), values.copy()
                low[j], high[j] = parameter.interval(values[j], reach)
                rise = law.mean(high, cases) - law.mean(low, cases)
                slopes[:, j] = rise / (high[j] - low[j] or 1.0)
        mean, error = law.mean(values, cases), self._error(slopes)
        return error, mean - self.critical * error, mean + self.critical * error

    def prediction(self, cases: Cases, df_resid: int, rng: np.random.Generator) -> Array:
        """The lower and upper ends, (2, n), of an interval for each row's next response."""
        ends = np.empty((2, len(cases)))
        for rows in chunks(len(cases), BLOCK):
            if isinstance(self.law, Linear):
                ends[:, rows] = self._integrated(self.law, cases[rows], df_resid)
            else:
                ends[:, rows] = self._simulated(cases[rows], rng)
        return ends

    def _integrated(self, law: Linear, cases: Cases, df_resid: int) -> Any:
        """Quantiles of the law, mixed over the linear predictor's error."""
        state, index = self.estimate.state, cases.design @ self.estimate.values + cases.offset
        if not state.scale:
            return law.law(index).mean
        # An estimated scale moves the quantile as far out as it does for the normal law.
        score = special.stdtrit(max(df_resid, 1), self.tail) if state.scale_error else None
        score = max(special.ndtri(self.tail) if score is None else score, -8.0)
        reach = self.critical * self._error(cases.design)
        if law == Linear(Gaussian, "identity"):
            half = np.hypot(reach, score * state.scale)
            return index - half, index + half
        nodes = index + np.outer(NODES, np.nan_to_num(reach, posinf=0) / -score)
        return [
            _mixed_quantile(law, nodes, state.scale, cases.trials, special.ndtr(side * score))
            for side in (1, -1)
        ]

    def _simulated(self, cases: Cases, rng: np.random.Generator) -> Array:
        scale, drawn = self.estimate.state.scale, scattered(self.estimate, DRAWS, rng).T
        draws = [self.law.draw(values, scale, cases, rng) for values in drawn]
        return np.nanquantile(draws, [self.tail, 1 - self.tail], axis=0, method="inverted_cdf")


def _mixed_quantile(law: Linear, nodes: Array, scale: float, trials: Any, level: float) -> Array:
    """By bisection, between the quantiles at the two outer nodes."""
    laws, discrete = law.law(nodes, scale, trials), law.family.discrete
    edges = law.law(nodes[[0, -1]], scale, trials)
    outer = edges.quantile(np.array(level))
    outer = np.where(np.isnan(outer), np.ceil(edges.mean * trials), outer)  # beyond SciPy's reach
    low, high = outer.min(axis=0) - discrete, outer.max(axis=0)
    spread = np.sqrt(law.law(nodes[len(NODES) // 2], scale, trials).variance())
    for _ in range(100):
        open_ = high - low > (1 if discrete else 1e-5 * np.minimum(spread, np.abs(high)))
        if not open_.any():
            break
        geometric = np.sqrt(np.abs(low)) * np.sqrt(np.abs(high))
        middle = (low + high) // 2 if discrete else np.where(low > 0, geometric, (low + high) / 2)
        middle = np.where(open_, middle, high)
        enough = NODE_WEIGHTS @ laws.below(middle) >= level
        low = np.where(open_ & ~enough, middle, low)
        high = np.where(enough, middle, high)
    return high
