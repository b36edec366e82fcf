"""Series with a known truth, made without the package."""

import numpy as np
from scipy import signal

ARMA_TRUTH, GARCH_TRUTH = [0, 0.8, 0.15, 1], [0, 0.05, 0.10, 0.85]


def shocks(n, seed, df=None):
    rng = np.random.default_rng(seed)
    return rng.standard_t(df, n) * np.sqrt(1 - 2 / df) if df else rng.standard_normal(n)


def arma(n=1000, seed=0, ar=(0.8,), ma=(0.15,), df=None):
    return signal.lfilter([1, *ma], [1, *-np.array(ar)], shocks(n + 300, seed, df))[300:]


def garch(n=2500, seed=0, alpha=0.10, gamma=0.0, df=None):
    moves, variance = shocks(n + 300, seed, df).tolist(), 1.0
    for t, shock in enumerate(moves):
        moves[t] = move = shock * variance**0.5
        variance = 0.05 + (alpha + gamma * (move < 0)) * move**2 + 0.85 * variance
    return np.array(moves[300:])


def spoiled(series, share, shift, seed=0, signs=(-1, 1)):
    """The series with a share of its values shifted, and which they are."""
    rng, dirty = np.random.default_rng([seed, 1]), series.copy()
    rows = np.sort(rng.choice(len(series), round(share * len(series)), replace=False))
    dirty[rows] += shift * rng.choice(signs, len(rows))
    return dirty, rows
