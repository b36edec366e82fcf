"""GARCH(1, 1) and GJR."""

import math
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.parameters import Parameter
from mmdapps.core.problem import Estimate
from mmdapps.timeseries import recursions
from mmdapps.timeseries.filtered import Filter, FilteredModel, on_line, term
from mmdapps.timeseries.spikes import centre_and_spread

MOST_PERSISTENT = 0.9995
FIRST_STEPS, FADING = 75, 0.94  # the first variance is a fading mean of the first squares
GUESSES = (0.08, 0.89), (0.03, 0.96), (0.2, 0.6)  # of α and β
BURN_IN = 2000
BEYOND = 0.003  # how far a search takes α + γ below 0: enough to notice, and variances stay above 0


class GARCH(FilteredModel):
    """x[t] = mean + e[t], e[t] = s[t]·z[t], s[t]² = omega + alpha1·e[t−1]² + beta1·s[t−1]².

    `innovations` is the law of z: "normal", or "student" with `df` degrees of freedom.
    The orders `p` and `q` must be 1.
    """

    for_returns, least_rows, memory, asymmetric = True, 50, 20, False
    rule = "alpha1 + beta1 must be below 1."

    def __init__(self, p: int = 1, q: int = 1, *, innovations: str = "normal") -> None:
        name = type(self).__name__
        if (p, q) != (1, 1):
            raise ValueError(
                f"{name} has the order (1, 1) only, not {(p, q)}. For ARCH(1), fit it with "
                "fixed={'beta1': 0}."
            )
        parameters = [
            Parameter("mean"),
            Parameter("omega", 0.0),
            Parameter("alpha1", 0.0, 1.0, pad=0.05),
            Parameter("beta1", 0.0, 1.0, pad=0.01),
            *[Parameter("gamma1")] * self.asymmetric,
        ]
        super().__init__(f"{name}(1, 1)", parameters, innovations)

    def variances(self, values: Array, column: Array, first: float | None = None) -> Array:
        """Of each of the n steps and of the one after, counting every observed move."""
        column, terms = np.array(column, dtype=float), self._terms(values)
        residuals, variances = np.empty(len(column)), np.empty(len(column) + 1)
        cutoffs, first = np.full(len(column), np.inf), first or _first_variance(column)
        variances[-1] = recursions.garch(column, cutoffs, terms, first, residuals, variances)
        return variances

    def next_variance(self, values: Array, variance: Any, shocks: Array) -> Array:
        """After a step of this variance whose standardised shocks were these. Arrays broadcast."""
        _, omega, alpha, beta, gamma = self._terms(values)
        return omega + ((alpha + gamma * (shocks < 0)) * shocks**2 + beta) * variance

    def persistence(self, values: Array) -> float:
        return float(self.walls()[0][0] @ values)

    def _terms(self, values: Array) -> Array:
        terms = np.zeros(5)
        terms[: 4 + self.asymmetric] = values[: 4 + self.asymmetric]
        terms[4] = max(terms[4], -terms[2] - BEYOND)
        return terms

    def filter(self, series: Array) -> Filter:
        first = _first_variance(series)

        def run(values: Array, cutoffs: Array) -> tuple[Array, Array]:
            residuals, variances = np.empty((2, len(series)))
            recursions.garch(series, cutoffs, self._terms(values), first, residuals, variances)
            return residuals, variances

        return run

    def starts(self, series: Array, robust: bool) -> list[list[float]]:
        seen = series[~np.isnan(series)]
        centre, scale = centre_and_spread(seen)
        variance = 1.2 * scale**2 if robust and scale else seen.var()
        extra = [0.0] * self.asymmetric
        return [[centre, variance * (1 - a - b), a, b, *extra] for a, b in GUESSES]

    def searched(self, guess: Array) -> list[Parameter]:
        mean, omega, alpha, beta, *rest = self.parameters
        return [
            mean,
            on_line(omega, 1e-6 * guess[1], math.inf),
            on_line(alpha, 0.0, 1.0),
            on_line(beta, 0.0, MOST_PERSISTENT),
            *[on_line(gamma, -1.0, 2.0) for gamma in rest[: self.asymmetric]],
        ]

    def sizes(self, values: Array) -> Array:
        sizes = np.ones(len(values))
        sizes[:2] = 10 * math.sqrt(values[1]), 10 * values[1]
        return sizes

    def walls(self) -> list[tuple[Array, float]]:
        sides = np.zeros((2, len(self.parameters)))
        sides[0, 2:4] = 1
        if not self.asymmetric:
            return [(sides[0], MOST_PERSISTENT)]
        sides[:, 4], sides[1, 2] = (0.5, -1), -1
        return [(sides[0], MOST_PERSISTENT), (sides[1], 0.0)]

    def natural_edges(self, values: Array) -> list[str]:
        """In many markets only falls raise the variance."""
        return ["alpha1"] if self.asymmetric and values[2] == 0 and values[4] > 0 else []

    def simulate(self, values: Array, steps: int, rng: np.random.Generator) -> Array:
        level = values[1] / max(1 - self.persistence(values), 0.01)
        return self._paths(values, level, (1, BURN_IN + steps), rng)[0, BURN_IN:]

    def origin(self, values: Array, series: Array, rng: np.random.Generator) -> Array:
        """The next variance, these values, and the slopes of its logarithm in them."""
        slopes = self._slopes(lambda at: np.log(self.variances(at, series[:, 0])[-1]), values)
        return np.concatenate([self.variances(values, series[:, 0])[-1:], values, slopes])

    def forecast(
        self, values: Array, origin: Array, steps: int, count: int, rng: np.random.Generator
    ) -> Array:
        fitted, slopes = origin[1:].reshape(2, -1)
        variance = origin[0] * np.exp(np.clip((values - fitted) @ slopes, -2, 2))
        return self._paths(values, variance, (count, steps), rng)

    def _paths(
        self, values: Array, variance: float, size: tuple[int, int], rng: np.random.Generator
    ) -> Array:
        paths = self.law.draw(size, self.shape(values), rng)
        recursions.garch_paths(paths, self._terms(values), float(variance))
        return paths[..., None]

    def moments(self, values: Array, origin: Array, steps: int) -> tuple[Array, Array]:
        powers = self.persistence(values) ** np.arange(steps)
        variances = origin[0] * powers + values[1] * (np.cumsum(powers) - powers)
        return np.full(steps, values[0]), np.sqrt(variances)

    def equation(self, values: Array) -> list[str]:
        mean, omega, alpha, beta, gamma = self._terms(values)
        falls = term(gamma, "min(e[t-1], 0)^2") * self.asymmetric
        return [
            f"x[t] = {mean:.4g} + e[t], with e[t] = s[t] z[t]",
            f"s[t]^2 = {omega:.4g}{term(alpha, 'e[t-1]^2')}{falls}{term(beta, 's[t-1]^2')}",
            self.law.text(self.shape(values)),
        ]

    def notes(self, estimate: Estimate) -> list[str]:
        values, notes = estimate.values, []
        if self.persistence(values) > MOST_PERSISTENT - 1e-9:
            notes.append(
                f"The persistence is held at {MOST_PERSISTENT}, so that the model is stationary. "
                "The data show no long-run variance: trust short forecasts only."
            )
        if self.natural_edges(values):
            notes.append("alpha1 is 0, the end of its range: only falls raise the variance.")
        return notes

    def dump(self, values: Array) -> dict[str, Any]:
        return {"p": 1, "q": 1, "innovations": self.law.name}


class GJR(GARCH):
    """GARCH in which a fall adds gamma1·e[t−1]² more to the variance than a rise.

    `p`, `q` and `innovations` are as in `GARCH`.
    """

    asymmetric = True
    rule = "alpha1 + gamma1/2 + beta1 must be below 1, and alpha1 + gamma1 at least 0."


def _first_variance(series: Array) -> float:
    seen = series[~np.isnan(series)]
    centre, scale = centre_and_spread(seen[:FIRST_STEPS])
    gaps = np.abs(seen[:FIRST_STEPS] - centre)
    weights = FADING ** np.arange(len(gaps)) * (gaps <= 5 * scale)
    return float(weights @ np.minimum(gaps, 5 * scale) ** 2 / weights.sum()) or float(seen.var())
