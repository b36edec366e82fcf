"""The filters, compiled. Each gives every step's residual and variance, given the steps before.

A step whose squared residual exceeds its `cutoff` times its variance is passed over like a missing
one. A missing step has the residual 0.
"""

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.compilation import compile_function


@compile_function
def garch(
    series: Array, cutoffs: Array, terms: Array, variance: float, residuals: Array, variances: Array
) -> float:
    """`terms` are the mean, ω, α, β and γ. Returns the variance of the step after the last."""
    mean, omega, alpha, beta, gamma = terms[0], terms[1], terms[2], terms[3], terms[4]
    for t in range(len(series)):
        residual = series[t] - mean
        square = residual * residual
        residuals[t], variances[t] = (residual if residual == residual else 0.0), variance
        if square <= cutoffs[t] * variance:
            variance = (omega + (alpha + gamma * (residual < 0)) * square) + beta * variance
        else:
            variance = omega + (alpha + gamma / 2 + beta) * variance
    return variance


@compile_function
def kalman(
    series: Array,
    cutoffs: Array,
    ar: Array,
    noise: Array,
    state: Array,
    spread: Array,
    residuals: Array,
    variances: Array,
) -> None:
    """For state[t + 1][i] = ar[i]·state[t][0] + state[t][i + 1] + a shock of covariance `noise`.

    The series is the first entry. `state` and its covariance `spread` end with an entry that stays
    0, and are left at the step after the last.
    """
    size, steady, column = len(ar), False, np.empty(len(state))
    for t in range(len(series)):
        residual, variance = series[t] - state[0], spread[0, 0]
        residuals[t], variances[t] = (residual if residual == residual else 0.0), variance
        for i in range(size + 1):
            column[i] = spread[i, 0]
        seen = residual * residual <= cutoffs[t] * variance
        first, surprise = (series[t], residual / variance) if seen else (state[0], 0.0)
        for i in range(size):
            state[i] = ar[i] * first + state[i + 1] + column[i + 1] * surprise
        if seen and steady:
            continue
        change = 0.0
        for i in range(size):
            for j in range(size):
                entry = spread[i + 1, j + 1] + noise[i, j]
                if seen:
                    entry -= column[i + 1] * column[j + 1] / variance
                else:
                    entry += ar[i] * (ar[j] * variance + column[j + 1]) + ar[j] * column[i + 1]
                change += abs(entry - spread[i, j])
                spread[i, j] = entry
        steady = seen and change < 1e-15 * variance


@compile_function
def arma_paths(shocks: Array, states: Array, ar: Array, effect: Array) -> None:
    """Turn each row of standardised shocks into a centred path from its state, in place."""
    for path in range(shocks.shape[0]):
        state = states[path]
        for t in range(shocks.shape[1]):
            shock = shocks[path, t]
            shocks[path, t] = x = state[0] + effect[0] * shock
            for i in range(len(ar) - 1):
                state[i] = state[i + 1] + effect[i + 1] * shock + ar[i] * x
            state[-1] = ar[-1] * x


@compile_function
def garch_paths(shocks: Array, terms: Array, variance: float) -> None:
    """Turn each row of standardised shocks into a path, in place."""
    mean, omega, alpha, beta, gamma = terms[0], terms[1], terms[2], terms[3], terms[4]
    for path in range(shocks.shape[0]):
        current = variance
        for t in range(shocks.shape[1]):
            move = shocks[path, t] * current**0.5
            shocks[path, t] = mean + move
            current = omega + (alpha + gamma * (move < 0)) * move * move + beta * current
