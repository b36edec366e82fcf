"""ARMA(p, q), through the Kalman filter."""

from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_count
from mmdapps.core.covariance import square_root
from mmdapps.core.parameters import Parameter
from mmdapps.core.problem import Estimate
from mmdapps.timeseries import recursions
from mmdapps.timeseries.filtered import Filter, FilteredModel, on_line, term
from mmdapps.timeseries.spikes import despiked

HIGHEST_ORDER = 30
LARGEST_ROOT = 0.9999  # of the reversed polynomials, in modulus
GUESSED_ROOT, GUESSED_STEPS = 0.98, 5000
BURN_IN = 200
CANCELLING, NEAR_WALK = 0.1, 20.0


class ARMA(FilteredModel):
    """x[t] − mean = Σ arᵢ·(x[t−i] − mean) + e[t] + Σ maⱼ·e[t−j], with e[t] = sigma·z[t].

    It has `p` AR and `q` MA terms. An order left out is 0, unless both are: `ARMA()` is (1, 1).
    `innovations` is the law of z: "normal", or "student" with `df` degrees of freedom.
    """

    rule = "The roots of the AR and MA polynomials must lie outside the unit circle."

    def __init__(
        self, p: int | None = None, q: int | None = None, *, innovations: str = "normal"
    ) -> None:
        missing = int(p is None and q is None)
        p, q = (missing if order is None else order for order in (p, q))
        self.p, self.q = check_count("p", p, 0), check_count("q", q, 0)
        if max(p, q) > HIGHEST_ORDER:
            raise ValueError(f"p and q can be at most {HIGHEST_ORDER}, not {(p, q)}.")
        self.memory, self.least_rows = p + q + 1, max(20, 5 * (p + q + 1))
        # An estimate of ar1 errs toward 0, so its interval must not bend away from ±1 as well.
        coefficients = [
            Parameter(f"{kind}{lag + 1}", -end, end, pad=pad)
            for kind, order, pad in (("ar", p, 1.0), ("ma", q, 0.0))
            for end in [1.0 if order == 1 else np.inf]
            for lag in range(order)
        ]
        parameters = [Parameter("mean"), *coefficients, Parameter("sigma", 0.0)]
        super().__init__(f"ARMA({p}, {q})", parameters, innovations)

    def _split(self, values: Array) -> tuple[float, Array, Array, float]:
        middle, end = 1 + self.p, 1 + self.p + self.q
        return values[0], values[1:middle], values[middle:end], values[end]

    def _system(self, values: Array) -> tuple[Array, Array]:
        """The AR coefficients, and a shock's effect on the state, both of the state's length."""
        (_, ar, ma, sigma), system = self._split(values), np.zeros((2, max(self.p, self.q + 1)))
        system[0, : self.p], system[1, 0], system[1, 1 : self.q + 1] = ar, sigma, sigma * ma
        return system[0], system[1]

    def _filtered(
        self, values: Array, series: Array, cutoffs: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Residuals and variances, and the mean and covariance of the next state."""
        ar, effect = self._system(values)
        noise, size = np.outer(effect, effect), len(ar)
        state, spread = np.zeros(size + 1), np.zeros((size + 1, size + 1))
        spread[:size, :size] = _stationary(ar, noise)
        residuals, variances = np.empty((2, len(series)))
        centred = series - values[0]
        recursions.kalman(centred, cutoffs, ar, noise, state, spread, residuals, variances)
        return residuals, variances, state[:size], spread[:size, :size]

    def filter(self, series: Array) -> Filter:
        return lambda values, cutoffs: self._filtered(values, series, cutoffs)[:2]

    def starts(self, series: Array, robust: bool) -> list[list[float]]:
        """Two regressions after Hannan and Rissanen; the AR part alone; and white noise."""
        p, q = self.p, self.q
        seen = series[~np.isnan(series)]
        cleaned = despiked(seen) if robust else seen
        mean, spread = float(np.nanmean(cleaned)), float(np.nanstd(cleaned))
        if not spread:
            cleaned, mean, spread = seen, seen.mean(), seen.std()
        x = (cleaned[:GUESSED_STEPS] - mean) / spread
        # A spike's place is filled from its neighbours, so that long regressions keep their rows.
        known = np.flatnonzero(~np.isnan(x))
        filled = np.interp(np.arange(len(x)), known, x[known])
        guesses = []
        if q:
            shocks = _regressed(x, _lags(filled, min(p + q + 6, len(x) // 4)))[1]
            guesses.append(_regressed(x, np.hstack([_lags(filled, p), _lags(shocks, q)])))
        found, residuals = _regressed(x, _lags(filled, p))
        guesses += [(np.append(found, np.zeros(q)), residuals), (np.zeros(p + q), filled)]
        return [
            [mean, *_damped(c[:p]), *-_damped(-c[p:]), spread * max(e.std(), 1e-6)]
            for c, e in guesses
        ]

    def searched(self, guess: Array) -> list[Parameter]:
        mean, *coefficients, sigma = self.parameters[: self.p + self.q + 2]
        moved = [
            c if c.unbounded else on_line(c, -LARGEST_ROOT, LARGEST_ROOT) for c in coefficients
        ]
        return [mean, *moved, sigma]

    def sizes(self, values: Array) -> Array:
        return np.append(100 * self._split(values)[3], np.ones(len(values) - 1))

    def admits(self, values: Array) -> bool:
        _, ar, ma, _ = self._split(values)
        return max(_largest_root(ar), _largest_root(-ma)) <= LARGEST_ROOT

    def simulate(self, values: Array, steps: int, rng: np.random.Generator) -> Array:
        origin = self.origin(values, np.full((1, 1), np.nan), rng)
        # The first state is normal, which a Student series soon forgets.
        return self.forecast(values, origin, BURN_IN + steps, 1, rng)[0, BURN_IN:]

    def origin(self, values: Array, series: Array, rng: np.random.Generator) -> Array:
        """The state before the next shock, with the mean in it.

        Rows: its intercept and slopes in the values, and then a root of its covariance.
        """
        column, cutoffs = series[:, 0], np.full(len(series), np.inf)

        def state(at: Array) -> Array:
            return self._filtered(at, column, cutoffs)[2] + at[0] * _level(self._system(at)[0])

        slopes, effect = self._slopes(state, values), self._system(values)[1]
        unknown = self._filtered(values, column, cutoffs)[3] - np.outer(effect, effect)
        return np.vstack([state(values) - values @ slopes, slopes, square_root(unknown).T])

    def forecast(
        self, values: Array, origin: Array, steps: int, count: int, rng: np.random.Generator
    ) -> Array:
        state, root = _unpacked(origin, values)
        states = state + rng.standard_normal((count, len(root))) @ root
        shocks = self.law.draw((count, steps), self.shape(values), rng)
        return self._paths(values, states, shocks)[..., None]

    def _paths(self, values: Array, states: Array, shocks: Array) -> Array:
        ar, effect = self._system(values)
        paths = np.array(shocks, order="C")
        recursions.arma_paths(paths, states - values[0] * _level(ar), ar, effect)
        return values[0] + paths

    def moments(self, values: Array, origin: Array, steps: int) -> tuple[Array, Array]:
        """Paths are linear in the state and the shocks, so each adds its own variance."""
        state, root = _unpacked(origin, values)
        states = np.pad(root, ((1, 0), (0, 0)))
        shocks = np.zeros((len(states), steps))
        mean = self._paths(values, state[None], shocks[:1])[0]
        shocks[0, 0] = 1
        squares = self._paths(np.append(0, values[1:]), states, shocks) ** 2
        return mean, np.sqrt(np.cumsum(squares[0]) + squares[1:].sum(axis=0))

    def equation(self, values: Array) -> list[str]:
        mean, ar, ma, sigma = self._split(values)
        past = "".join(term(c, f"x[t-{lag}]") for lag, c in enumerate(ar, start=1))
        shocks = "".join(term(c, f"e[t-{lag}]") for lag, c in enumerate(ma, start=1))
        return [
            f"x[t] = {mean * (1 - ar.sum()):.4g}{past} + e[t]{shocks}",
            f"e[t] = {sigma:.4g} z[t], and x has the mean {mean:.4g}",
            self.law.text(self.shape(values)),
        ]

    def notes(self, estimate: Estimate) -> list[str]:
        (_, ar, ma, _), notes = self._split(estimate.values), []
        poles, zeros = np.roots([1, *-ar]), np.roots([1, *ma])
        reach = np.abs(poles).max(initial=0)
        if np.any(np.abs(poles[:, None] - zeros) < CANCELLING * (1.1 - np.abs(zeros))):
            notes.append(
                "An AR root nearly cancels an MA root, so the single coefficients mean little. "
                "Try lowering both p and q by 1."
            )
        elif 1 - reach < min(NEAR_WALK / estimate.nobs, 0.1):
            notes.append(
                f"An AR root has the inverse modulus {reach:.4g}, and a series this short can "
                "hardly tell that from 1. If it may not be stationary, fit its differences."
            )
        return notes

    def dump(self, values: Array) -> dict[str, Any]:
        return {"p": self.p, "q": self.q, "innovations": self.law.name}


def _unpacked(origin: Array, values: Array) -> tuple[Array, Array]:
    return np.append(1, values) @ origin[: len(values) + 1], origin[len(values) + 1 :]


def _companion(ar: Array) -> Array:
    matrix = np.eye(len(ar), k=1)
    matrix[:, 0] = ar
    return matrix


def _level(ar: Array) -> Array:
    """The state of a series that stays at 1."""
    return np.append(1.0, np.cumsum(ar[::-1])[::-1][1:])


def _largest_root(ar: Array) -> float:
    roots = np.linalg.eigvals(_companion(ar)) if len(ar) > 1 else ar
    return float(np.abs(roots).max(initial=0))


def _damped(ar: Array) -> Array:
    return ar * (GUESSED_ROOT / max(_largest_root(ar), GUESSED_ROOT)) ** np.arange(1, len(ar) + 1)


def _stationary(ar: Array, noise: Array) -> Array:
    """The state's covariance: a sum over past shocks, whose number doubles in each pass."""
    power, spread = _companion(ar), noise
    for _ in range(24):
        spread, power = spread + power @ spread @ power.T, power @ power
        if np.vdot(power, power) < 1e-17:
            break
    return spread


def _lags(x: Array, count: int) -> Array:
    padded = np.append(np.zeros(count), x)
    return np.lib.stride_tricks.sliding_window_view(padded, count + 1)[:, ::-1][:, 1:]


def _regressed(x: Array, design: Array) -> tuple[Array, Array]:
    """Coefficients, and residuals that are 0 where x is missing."""
    known = ~np.isnan(x)
    coefficients = np.linalg.lstsq(design[known], x[known])[0]
    return coefficients, np.nan_to_num(x - design @ coefficients)
