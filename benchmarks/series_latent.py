"""Stochastic volatility, hidden Markov models and the Ricker map, beside their likelihood peers.

For each case: the root mean square errors on clean and on dirty series, the coverage of the 95%
intervals, and the median time of a fit. hmmlearn gives no standard errors, nor does the synthetic
likelihood here, and their times are without them.
"""

import logging
import time
import warnings

import numpy as np
from common import arguments, select_size, verdict
from scipy import optimize, special
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression
from statsmodels.tsa.statespace.structural import UnobservedComponents

from mmdapps import timeseries


def ricker(p, u):
    log_r, sigma, phi = p
    growth = log_r + sigma * special.ndtri(u[..., 0].T)
    logs = np.zeros_like(growth)
    for t in range(1, len(logs)):
        logs[t] = logs[t - 1] - np.exp(logs[t - 1]) + growth[t]
    rng = np.random.default_rng(int(u[0, 0, 1] * 2**53))
    return rng.poisson(np.minimum(phi * np.exp(logs.T), 1e15))


def synthetic_likelihood(y, paths=100, burn_in=50):
    """With statistics like those of Wood (Nature, 2010), on frozen noise, from the true values."""
    u = np.random.default_rng(0).random((paths, burn_in + len(y), 2))
    cubic = np.linalg.pinv(np.vander(np.sort(np.diff(y)), 4)[:, :3])

    def statistics(z):
        centred, root = z - z.mean(axis=1, keepdims=True), z**0.3
        lags = [np.mean(centred[:, k:] * centred[:, : len(y) - k], axis=1) for k in range(6)]
        design = np.stack([root[:, :-1], root[:, :-1] ** 2], axis=1)
        gram = design @ design.swapaxes(1, 2) + 1e-9 * np.eye(2)
        slopes = np.linalg.solve(gram, design @ root[:, 1:, None])[..., 0]
        shape = np.sort(np.diff(z)) @ cubic.T
        return np.column_stack([z.mean(axis=1), np.sum(z == 0, axis=1), *lags, slopes, shape])

    def loss(x):
        drawn = statistics(ricker(np.exp(x), u)[:, burn_in:].astype(float))
        gap, spread = observed - drawn.mean(axis=0), np.cov(drawn.T)
        return gap @ np.linalg.solve(spread, gap) + np.linalg.slogdet(spread)[1]

    observed, start = statistics(y[None])[0], np.log([3.8, 0.3, 10])
    simplex = start + np.vstack([np.zeros(3), np.diag([0.05, 0.5, 0.1])])
    options = {"initial_simplex": simplex, "xatol": 0.005, "fatol": np.inf}
    return np.exp(optimize.minimize(loss, start, method="Nelder-Mead", options=options).x)


def kalman(y):
    """The quasi-likelihood of the log squares, whose noise is log χ²."""
    logs = np.log((y - y.mean()) ** 2)
    model = UnobservedComponents(logs - logs.mean(), irregular=True, autoregressive=1)
    found = model.fit_constrained({"sigma2.irregular": np.pi**2 / 2}, [0.06, 0.95], disp=False)
    scale = np.exp((logs.mean() + np.euler_gamma + np.log(2)) / 2)
    return np.array([y.mean(), scale, found.params[2], found.params[1] ** 0.5])


def by_mean(means, variances, moves):
    order = np.argsort(means)
    moves = moves[np.ix_(order, order)][~np.eye(len(order), dtype=bool)]
    return np.concatenate([means[order], np.sqrt(variances[order]), moves])


def hmmlearn(k):
    def fit(y):
        from hmmlearn.hmm import GaussianHMM

        model = GaussianHMM(k, n_iter=500, random_state=0, implementation="scaling")
        model.fit(y[:, None])
        return by_mean(model.means_.ravel(), model.covars_.ravel(), model.transmat_)

    return fit


def markov_regression(y):
    found = MarkovRegression(y, 2, switching_variance=True).fit()
    return by_mean(found.params[2:4], found.params[4:], found.regime_transition[..., 0].T)


def likelihood(model):
    return lambda y: timeseries.fit(model, y, distance="kl").params.to_numpy()


VOLATILITY, TWO, THREE = (
    timeseries.StochasticVolatility(),
    timeseries.HiddenMarkov(2),
    timeseries.HiddenMarkov(3),
)
RICKER = timeseries.StationarySimulator(
    ricker, dict.fromkeys(["log_r", "sigma", "phi"], (0, None)), noise=2, burn_in=50
)
TWO_PEERS = {
    "likelihood": likelihood(TWO),
    "hmmlearn": hmmlearn(2),
    "statsmodels": markov_regression,
}
# The model, its values, the steps, the outliers' share and shifts, and the peers.
CASES = {
    "Stochastic volatility": (
        *(VOLATILITY, [0.05, 1, 0.97, 0.2], 2500, 0.01, [-10, 10]),
        {"likelihood": likelihood(VOLATILITY), "statsmodels": kalman},
    ),
    "Two levels": (TWO, [0, 2, 1, 1, 0.05, 0.1], 1000, 0.05, [-15, 15], TWO_PEERS),
    "Two volatilities": (TWO, [-0.4, 0.2, 2.5, 1, 0.04, 0.02], 2500, 0.02, [-15, 15], TWO_PEERS),
    "Three states": (
        *(
            THREE,
            [-3, 0, 4, 1, 0.7, 1.5, 0.04, 0.02, 0.03, 0.03, 0.02, 0.05],
            2000,
            0.05,
            [-15, 15],
        ),
        {"likelihood": likelihood(THREE), "hmmlearn": hmmlearn(3)},
    ),
    "Ricker map": (RICKER, [3.8, 0.3, 10], 500, 0.05, [600], {"synthetic": synthetic_likelihood}),
}


def study(title, model, truth, steps, share, shifts, peers, repeats, rng):
    truth, errors, times, covered = np.array(truth, dtype=float), {}, {}, {}
    steps = select_size(steps, 300)
    for _ in range(repeats):
        clean = model.simulate(truth, steps, rng)[:, 0]
        dirty = clean + (rng.random(steps) < share) * rng.choice(shifts, steps)
        for kind, y in ("clean", clean), ("dirty", dirty):
            for name, peer in {"mmdapps": None, **peers}.items():
                began = time.process_time()
                found = peer(y) if peer else timeseries.fit(model, y)
                times.setdefault((name, kind), []).append(time.process_time() - began)
                if not peer:
                    ends, found = found.conf_int(), found.params.to_numpy()
                    covered.setdefault(kind, []).append((ends[0] < truth) & (truth < ends[1]))
                errors.setdefault((name, kind), []).append(found - truth)
    print(f"\n{title}, n = {steps:,}; dirty: {share:.0%} shifted by {shifts}")
    print(f"{'':20}{'ms':>7}", *(f"{p.name:>7}" for p in model.parameters))
    for (name, kind), rows in errors.items():
        figures = (
            f"{e:7.3g}" if e > 1 else f"{e:7.4f}" for e in np.mean(np.square(rows), 0) ** 0.5
        )
        print(f"{name:14}{kind:6}{1e3 * np.median(times[name, kind]):7.1f}", *figures)
    for kind, rows in covered.items():
        print(f"{'coverage':14}{kind:13}", *(f"{c:7.2f}" for c in np.mean(rows, axis=0)))
    fastest = min(np.median(times[name, "clean"]) for name in peers if name != "likelihood")
    ratio = fastest / np.median(times["mmdapps", "clean"])
    print(f"{ratio:.1f} times as fast as the fastest peer; twice: {verdict(ratio >= 2)}")


if __name__ == "__main__":
    options = arguments(__doc__, repeats=40)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for title, case in CASES.items():
        study(title, *case, options.repeats, np.random.default_rng(options.seed))
