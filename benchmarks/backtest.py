"""The 99% value at risk of S&P 500 and NASDAQ portfolios, beside the same model by likelihood.

Both sides fit GARCH(1, 1) margins and a Student copula every 20 days on one core, take the
residuals' own quantiles, and update the volatility daily. The peer is arch with pyvinecopulib. It
draws 16,384 quasi-random scenarios, an eighth of ours; the last line gives it as many.
"""

import time
from functools import partial

import numpy as np
from arch import arch_model
from common import arguments, likelihood_fit, select_size, verdict
from scipy import special, stats

from mmdapps import copulas, datasets

LEVEL, REFIT, DRAWS = 0.99, 20, 2**14
CASES = [
    (1000, (0.5, 0.5)),
    (1000, (1.0, 0.0)),
    (1000, (0.0, 1.0)),
    (1000, (-0.5, -0.5)),
    (1000, (1.0, -1.0)),
    (250, (0.5, 0.5)),
    (500, (0.5, 0.5)),
    (2000, (0.5, 0.5)),
]


def by_likelihood(returns, weights, window, seed, draws=DRAWS):
    percent, figures = 100 * returns.to_numpy(), []
    noise = stats.qmc.Sobol(2, rng=seed).random(draws)
    for first in range(window, len(percent), REFIT):
        fits = [
            arch_model(x, rescale=False).fit(disp="off") for x in percent[first - window : first].T
        ]
        residuals = np.column_stack([fit.std_resid for fit in fits])
        copula = likelihood_fit("student", residuals)
        levels = (np.arange(window) + 0.5) / window
        points = noise[:, 0], copula.hinv1(noise)
        shocks = np.array(
            [np.interp(u, levels, np.sort(own)) for u, own in zip(points, residuals.T, strict=True)]
        )
        mean, omega, alpha, beta = np.array([fit.params for fit in fits]).T
        variance = np.array([fit.conditional_volatility[-1] ** 2 for fit in fits])
        for yesterday in percent[first - 1 : min(first + REFIT, len(percent)) - 1]:
            variance = omega + alpha * (yesterday - mean) ** 2 + beta * variance
            drawn = mean[:, None] + np.sqrt(variance)[:, None] * shocks
            figures.append(np.quantile(-np.dot(weights, np.expm1(drawn / 100)), LEVEL))
    return np.array(figures)


def ours(returns, weights, window, seed):
    options = {"window": window, "refit": REFIT, "margins": "garch", "rng": seed, "n_jobs": 1}
    result = copulas.backtest("student", returns, weights, LEVEL, **options)
    return result.to_frame()["value_at_risk"].to_numpy()


def scored(method, returns, weights, window, seed):
    """Breaches, Kupiec's p-value, the mean quantile loss in basis points, and CPU seconds."""
    began = time.process_time()
    figures = method(returns, weights, window, seed)
    seconds = time.process_time() - began
    excess = -np.expm1(returns.to_numpy()[window:]) @ weights - figures
    counts = np.bincount(excess > 0, minlength=2)
    statistic = 2 * special.rel_entr(counts, len(excess) * np.array([LEVEL, 1 - LEVEL])).sum()
    loss = 1e4 * np.mean(excess * (LEVEL - (excess <= 0)))
    return counts[1], stats.chi2.sf(statistic, 1), loss, seconds


def main():
    seed, returns = arguments(__doc__).seed, datasets.load("index_returns")
    returns = select_size(returns, returns[:1021])
    for method in ours, by_likelihood:
        method(returns[:1020], (0.5, 0.5), 1000, seed)
    print("Ours / by likelihood")
    print("window  weights       expected  breaches  Kupiec's p     quantile loss  seconds")
    for window, weights in select_size(CASES, CASES[:1]):
        own, peer = (scored(m, returns, weights, window, seed) for m in (ours, by_likelihood))
        print(
            f"{window:6}  {weights!s:12}  {(len(returns) - window) * (1 - LEVEL):8.1f}  "
            f"{own[0]:3} / {peer[0]:2}  {own[1]:.3f} / {peer[1]:.3f}  "
            f"{own[2]:5.3f} / {peer[2]:5.3f}  "
            f"{own[3]:4.1f} / {peer[3]:4.1f}  coverage {verdict(own[1] >= min(0.05, peer[1]))}, "
            f"speed {verdict(peer[3] >= 2 * own[3])}",
            flush=True,
        )
    window, weights = CASES[0]
    seconds = scored(partial(by_likelihood, draws=8 * DRAWS), returns, weights, window, seed)[3]
    print(f"The first row by likelihood with {8 * DRAWS:,} scenarios: {seconds:.1f} s")


if __name__ == "__main__":
    main()
