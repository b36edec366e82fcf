"""Efficiency, resistance and coverage of distributions.fit, against maximum likelihood.

The likelihood fit is our own distance="kl" on the good rows, which the tests check against scipy.
Dirty samples have 20% of their rows scattered 10 to 100 times the law's central 90% range above its
median. The stable law has no quick likelihood, and is left out.
"""

import warnings

import numpy as np
from common import arguments, select_size, verdict

from mmdapps import distributions
from mmdapps.distributions.registry import BY_NAME

N = select_size(1000, 100)
LAWS = [
    ("normal", [2, 1.5]),
    ("uniform", [1, 3]),
    ("exponential", [2]),
    ("gamma", [3, 2]),
    ("gamma", [0.2, 2]),
    ("beta", [2, 5]),
    ("cauchy", [2, 1]),
    ("laplace", [1, 2]),
    ("student", [4, 1, 2]),
    ("lognormal", [1, 2]),
    ("weibull", [0.7, 2]),
    ("pareto", [2.5, 1]),
    ("poisson", [4]),
    ("geometric", [0.3]),
    ("binomial", [20, 0.3]),
    ("negative_binomial", [3, 0.4]),
    ("g_and_k", [3, 1, 1, 0.5]),
]


def study(name, truth, share, repeats, rng):
    """The greatest ratio of our error to the likelihood's, and the least coverage."""
    law, bad = BY_NAME[name](), int(share * N)
    low, centre, high = law.quantile(truth, np.array([0.05, 0.5, 0.95]))
    fixed = {"size": truth[0]} if name == "binomial" else None
    own, peer, covered = [], [], []
    for _ in range(repeats):
        x = law.draw(truth, N, rng)[:, 0]
        x[:bad] = centre + (high - low) * rng.uniform(10, 100, bad)
        fit = distributions.fit(name, np.round(x) if law.discrete else x, fixed=fixed)
        ends = fit.conf_int()
        own.append(fit.params - truth)
        covered.append((ends[0] <= truth) & (truth <= ends[1]))
        if name == "uniform":
            peer.append([x[bad:].min(), np.ptp(x[bad:])] - truth)
        elif name == "pareto":
            peer.append([1 / np.log(x[bad:] / x[bad:].min()).mean(), x[bad:].min()] - truth)
        else:
            peer.append(distributions.fit(name, x[bad:], distance="kl", fixed=fixed).params - truth)
    ratios = np.square(own).mean(axis=0) / np.square(peer).mean(axis=0)
    return np.sqrt(np.nanmax(ratios)), np.mean(covered, axis=0).min()


def main():
    options = arguments(__doc__, repeats=400)
    rng = np.random.default_rng(options.seed)
    warnings.simplefilter("ignore")
    print("worst parameter: clean efficiency, coverage | dirty error ratio, coverage")
    for name, truth in LAWS:
        (clean, first), (dirty, second) = (
            study(name, np.array(truth, dtype=float), share, options.repeats, rng)
            for share in (0, 0.2)
        )
        met = clean**-2 >= (0.75 if name == "laplace" else 0.8) and dirty <= 1.5
        print(
            f"{name} {truth}: {clean**-2:.2f}, {first:.1%} | {dirty:.2f}, {second:.1%}: "
            f"{verdict(met)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
