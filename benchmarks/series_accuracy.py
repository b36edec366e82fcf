"""Errors and coverage of the series fits, beside the likelihood's error on the clean series."""

import warnings
from functools import partial

import numpy as np
from common import create_parser, verdict
from scipy import signal

from mmdapps import timeseries


def shocks(count, rng, df=None):
    return rng.standard_t(df, count) * np.sqrt(1 - 2 / df) if df else rng.standard_normal(count)


def arma_series(truth, count, rng, df=None):
    mean, ar, ma, sigma = truth[:4]
    return mean + sigma * signal.lfilter([1, ma], [1, -ar], shocks(count + 500, rng, df))[500:]


def garch_series(truth, count, rng, df=None, gamma=0.0):
    mean, omega, alpha, beta = truth[:4]
    moves, variance = shocks(count + 500, rng, df).tolist(), omega / (1 - alpha - beta - gamma / 2)
    for t, shock in enumerate(moves):
        moves[t] = move = shock * variance**0.5
        variance = omega + (alpha + gamma * (move < 0)) * move**2 + beta * variance
    return mean + np.array(moves[500:])


def spoiled(series, share, shift, rng):
    dirty, rows = series.copy(), rng.choice(len(series), round(share * len(series)), replace=False)
    dirty[rows] += shift * rng.choice([-1, 1], len(rows))
    return dirty


def statsmodels_fit(series):
    from statsmodels.tsa.arima.model import ARIMA

    fit = ARIMA(series, order=(1, 0, 1)).fit()
    return np.append(fit.params[:3], np.sqrt(fit.params[3])), fit.bse


def arch_fit(series, **model):
    from arch import arch_model

    fit = arch_model(series, rescale=False, **model).fit(disp="off", show_warning=False)
    order = ["mu", "omega", "alpha[1]", "beta[1]", "gamma[1]", "nu"]
    return fit.params.reindex(order).dropna().to_numpy(), fit.std_err


ARMA, GARCH = (0, 0.8, 0.15, 1), (0, 0.05, 0.10, 0.85)
# Model, truth, series, peer, and the outliers' shares and shifts, the target's first.
CASES = {
    "arma": (
        timeseries.ARMA(1, 1),
        ARMA,
        partial(arma_series, ARMA, 1000),
        statsmodels_fit,
        [(0.05, 15), (0, 0), (0.05, 5), (0.2, 15)],
    ),
    "garch": (
        timeseries.GARCH(),
        GARCH,
        partial(garch_series, GARCH, 2500),
        arch_fit,
        [(0.01, 10), (0, 0), (0.01, 5), (0.1, 10)],
    ),
    "student": (
        timeseries.GARCH(innovations="student"),
        (*GARCH, 6),
        partial(garch_series, GARCH, 2500, df=6),
        partial(arch_fit, dist="t"),
        [(0.01, 10), (0, 0)],
    ),
    "gjr": (
        timeseries.GJR(),
        (0, 0.05, 0.04, 0.85, 0.12),
        partial(garch_series, (0, 0.05, 0.04, 0.85), 2500, gamma=0.12),
        partial(arch_fit, o=1),
        [(0.01, 10), (0, 0)],
    ),
}


def study(name, repeats, rng):
    model, truth, draw, peer, spoilings = CASES[name]
    series, truth = [draw(rng) for _ in range(repeats)], np.array(truth)
    best = np.sqrt(np.mean([(peer(x)[0] - truth) ** 2 for x in series], axis=0))
    print(model.name, [p.name for p in model.parameters], "likelihood's error", best.round(4))
    for number, (share, shift) in enumerate(spoilings):
        fits = [timeseries.fit(model, spoiled(x, share, shift, rng)) for x in series]
        ratios = np.sqrt(np.mean([(fit.params - truth) ** 2 for fit in fits], axis=0)) / best
        ends = np.array([fit.conf_int() for fit in fits])
        coverage = np.mean((ends[..., 0] <= truth) & (truth <= ends[..., 1]), axis=0)
        print(
            f"  {share:3.0%} at ±{shift:<2} error ratios {ratios.round(2)}",
            f"95% coverage {coverage.round(2)} failed {sum(not fit.converged for fit in fits)}",
            verdict(ratios.max() <= 2) if number == 0 and name in ("arma", "garch") else "",
            flush=True,
        )


if __name__ == "__main__":
    parser = create_parser(__doc__, repeats=200)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for case in options.cases:
        study(case, options.repeats, np.random.default_rng(options.seed))
