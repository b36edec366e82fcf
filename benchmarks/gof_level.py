"""How often `gof()` rejects the true model at level 5%, clean and with 5% far outliers.

By the warp-speed method of Giacomini, Politis and White (2013): each data set gets one bootstrap
replicate, and the replicates of all data sets together give the critical value. A rate counts as
missed if it lies more than two standard errors outside 3.5-6.5%.
"""

import time
import warnings
from functools import partial

import numpy as np
import regression_data
from common import create_parser, draw, true_copula, verdict
from scipy import special

import mmdapps
from mmdapps import copulas, distributions, regression, sde, timeseries

ROWS, STEPS, SHARE = 200, 500, 0.05
OU = {"speed": 1.0, "mean": 2.0, "sigma": 0.5}


def spoiled(x, share, rng, distance=30):
    """A share of the rows, at random places, moved up by so many standard deviations or more."""
    x = np.array(x, dtype=float)
    bad = rng.choice(len(x), round(share * len(x)), replace=False)
    x[bad] += np.ceil(distance * x.std(axis=0) * rng.uniform(1, 2, x[bad].shape))
    return x


def distribution(family, sample, **options):
    return lambda rng, share: distributions.fit(family, spoiled(sample(rng), share, rng), **options)


def two_bumps(rng):
    return rng.normal(size=ROWS) + 5 * (rng.random(ROWS) < 0.4)


def correlated(rng):
    return rng.normal(size=(ROWS, 3)) @ np.triu(np.ones((3, 3)))


def lognormal(p, u):
    return np.exp(p.mu + p.sigma * special.ndtri(u))


def simulator(rng, share):
    model = mmdapps.Simulator(lognormal, {"mu": (None, None), "sigma": (0, None)})
    x = spoiled(rng.lognormal(1, 0.5, ROWS), share, rng)
    return mmdapps.fit(model, x, start={"mu": 1, "sigma": 0.5})


def copula(family, rng, share):
    return copulas.fit(family, draw(true_copula(family, 0.6), 500, rng, share))


def copula_of_three(family, rng, share):
    x = rng.normal(size=(500, 3)) + 2 * rng.normal(size=(500, 1))
    x[: round(500 * share)] += [-30, 30, 30]
    return copulas.fit(family, x)


def chosen_copula(rng, share):
    return copulas.fit("auto", draw(true_copula("gumbel", 0.6), 500, rng, share))


def paths(rng, share):
    times = [0.5, 1, 2]
    x = sde.simulate("ou", OU, times=times, x0=0, n=ROWS, rng=rng)
    return sde.fit("ou", spoiled(x, share, rng), times=times, x0=0)


def transitions(rng, share):
    times = np.arange(1, ROWS + 1) / 4
    x = np.ravel(sde.simulate("ou", OU, times=times, x0=2, n=1, rng=rng))
    return sde.fit("ou", spoiled(x, share, rng), times=times)


def glm(family, rng, share):
    X, y, _ = regression_data.sample(family, ROWS, rng, columns=3)
    bad = round(share * ROWS)
    if family == "logistic":  # a binary response is far only at a far covariate
        X[:bad], y[:bad] = rng.normal([-12, 12], size=(bad, 2)), 0
    elif family == "beta":
        y[:bad] = 1e-12
    else:
        y = spoiled(y, share, rng)
    return regression.fit_arrays(X, y, family=family)


def saturation(p, x, u):
    return p.top * x.dose / (p.half + x.dose) + p.noise * special.ndtri(u[:, 0])


def own_regression(rng, share):
    model = regression.Simulator(saturation, dict.fromkeys(["top", "half", "noise"], (0, None)))
    dose = rng.uniform(0, 10, ROWS)
    effect = spoiled(5 * dose / (2 + dose) + rng.normal(0, 0.3, ROWS), share, rng)
    return regression.fit("effect ~ dose", {"dose": dose, "effect": effect}, model)


def series(model, truth, rng, share):
    x = model.simulate(np.array(truth), STEPS, rng)
    return timeseries.fit(model, spoiled(x, share, rng))


def threshold(p, u):
    x = p.sigma * special.ndtri(u[:, :, 0])
    for t in range(1, x.shape[1]):
        x[:, t] += np.where(x[:, t - 1] < 0, p.below, p.above) * x[:, t - 1]
    return x


THRESHOLD = timeseries.StationarySimulator(
    threshold, {"below": (-1, 1), "above": (-1, 1), "sigma": (0, None)}, noise=1, burn_in=50
)
FAMILIES = ("gaussian", "poisson", "logistic", "negative_binomial", "gamma", "beta")
CASES = {
    "normal": distribution("normal", lambda rng: rng.normal(size=ROWS)),
    "gamma": distribution("gamma", lambda rng: rng.gamma(3, size=ROWS)),
    "student": distribution("student", lambda rng: rng.standard_t(4, ROWS)),
    "poisson": distribution("poisson", lambda rng: rng.poisson(4, ROWS)),
    "normal-by-ks": distribution("normal", lambda rng: rng.normal(size=ROWS), distance="ks"),
    "multivariate-normal": distribution("multivariate_normal", correlated),
    "mixture": distribution(distributions.GaussianMixture(2), two_bumps),
    "simulator": simulator,
    **{f"copula-{name}": partial(copula, name) for name in ("gaussian", "clayton", "student")},
    "copula-auto": chosen_copula,
    "copula-of-three": partial(copula_of_three, "gaussian"),
    "copula-vine": partial(copula_of_three, "vine"),
    "sde-paths": paths,
    "sde-transitions": transitions,
    **{f"regression-{name}": partial(glm, name) for name in FAMILIES},
    "regression-simulator": own_regression,
    "arma": partial(series, timeseries.ARMA(1, 1), [1, 0.6, 0.3, 1]),
    "garch": partial(series, timeseries.GARCH(1, 1), [0, 0.1, 0.1, 0.8]),
    "volatility": partial(series, timeseries.StochasticVolatility(), [0, 1, 0.9, 0.4]),
    "hidden-markov": partial(series, timeseries.HiddenMarkov(2), [0, 2, 1, 2, 0.05, 0.1]),
    "series-simulator": partial(series, THRESHOLD, [-0.4, 0.7, 2.0]),
}


def statistics(fit, rng):
    """The statistic of the data and of one replicate, by the steps of `gof`."""
    problem, estimate = fit._problem.quiet(), fit._estimate
    twin = problem.with_values(problem.simulate(estimate, rng))
    return problem.misfit(estimate), twin.misfit(twin.solve(estimate))


def rejected(pairs):
    return np.mean(pairs[:, 0] > np.quantile(pairs[:, 1], 0.95))


def study(name, share, options):
    rng = np.random.default_rng([options.seed, round(100 * share), *name.encode()])
    pairs, began = [], time.process_time()
    while len(pairs) < options.repeats and time.process_time() - began < options.seconds:
        pairs.append(statistics(CASES[name](rng, share), rng))
    pairs, count = np.array(pairs), len(pairs)
    rate = rejected(pairs)
    error = np.std([rejected(pairs[rng.integers(count, size=count)]) for _ in range(200)])
    error = max(error, np.sqrt(0.05 * 0.95 / count))
    # The mean p-value is 0.5 under a right null law, and shows a shift with few data sets.
    pvalue = 1 - np.searchsorted(np.sort(pairs[:, 1]), pairs[:, 0]).mean() / count
    print(
        f"{name:30}{share:9.0%}{count:11}{100 * rate:8.1f} ± {100 * error:3.1f}%{pvalue:9.2f}  "
        + verdict(abs(rate - 0.05) <= 0.015 + 2 * error),
        flush=True,
    )


if __name__ == "__main__":
    parser = create_parser(__doc__, repeats=2000)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=60, help="the most for each line")
    parser.add_argument("--shares", type=float, nargs="+", default=[0, SHARE])
    options = parser.parse_args()
    warnings.simplefilter("ignore", mmdapps.FitWarning)
    print(f"{'':30}{'outliers':>9}{'data sets':>11}{'rejected':>15}{'mean p':>9}")
    for name in options.cases:
        for share in options.shares:
            if not (share and name == "normal-by-ks"):  # it flags no row, so outliers refute it
                study(name, share, options)
