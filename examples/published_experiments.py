"""Four published experiments on minimum MMD, with few repeats. benchmarks/published.py has more.

The last is from Briol et al. (2019), and needs POT: pip install "mmdapps[transport]".
"""

import numpy as np
import pandas as pd
from scipy import special, stats

import mmdapps
from mmdapps import distributions, kernels, sde

PUBLISHED = {"contamination": 0}  # the papers' estimator; the default also sets outliers aside
RATES, START, STEPS = {"birth": 5, "predation": 0.025, "death": 6}, (100, 120), 20


def errors(fit, draw, name, truth, methods, repeats):
    """Each method's mean absolute error in one parameter."""
    samples = [draw() for _ in range(repeats)]
    return {
        method: np.mean([abs(fit(x, **options).params[name] - truth) for x in samples])
        for method, options in methods.items()
    }


def normal_location(repeats, rng):
    """100 values of N(0, 1), some of them replaced."""
    methods = {"MLE": {"distance": "kl"}, "MMD": PUBLISHED, "KS": {"distance": "ks"}, "default": {}}
    draws = {
        "clean": lambda: rng.normal(size=100),
        "2% Cauchy": lambda: np.append(rng.normal(size=98), rng.standard_cauchy(2)),
        "1% at 1,000": lambda: np.append(rng.normal(size=99), 1000),
    }

    def fit(x, **options):
        return distributions.fit("normal", x, fixed={"scale": 1}, **options)

    rows = {case: errors(fit, draw, "loc", 0, methods, repeats) for case, draw in draws.items()}
    return pd.DataFrame(rows).T


def uniform(rng):
    """U[0, θ] on 0.99·U[0, 1] + 0.01·U[1000, 2000]."""
    x = np.append(rng.random(990), rng.uniform(1000, 2000, 10))
    methods = {"MLE": {"distance": "kl"}, "MMD": PUBLISHED, "default": {}}
    return {
        method: distributions.fit("uniform", x, fixed={"loc": 0}, **options).params["scale"]
        for method, options in methods.items()
    }


def unbounded_density(rng):
    """exp(−|x − θ|) / (2√(π|x − θ|)) at θ = 2. The likelihood is infinite at every row."""
    x = stats.dgamma.rvs(0.5, loc=2, size=500, random_state=rng)
    return mmdapps.compare(stats.dgamma, x, fixed={"a": 0.5, "scale": 1}, **PUBLISHED)


def predator_and_prey(p, u):
    noise = special.ndtri(u).reshape(len(u), STEPS, 3) / np.sqrt(STEPS)
    options = {"times": [1], "x0": list(p), "n": len(u), "dt": 1 / STEPS, "increments": noise}
    return sde.simulate("lotka_volterra", RATES, **options).values[:, -1]


def lotka_volterra(strays, rng):
    """The start, from 100 end states of which `strays` started at (50, 50)."""
    starts = np.repeat([(50, 50), START], [strays, 100 - strays], axis=0)
    ends = sde.simulate("lotka_volterra", RATES, times=[1], x0=starts, n=100, dt=0.001, rng=rng)
    model = mmdapps.Simulator(
        predator_and_prey, {"prey": (0, None), "predator": (0, None)}, 3 * STEPS
    )
    options = {"kernel": kernels.Gaussian(30 * np.sqrt(2)), "start": {"prey": 60, "predator": 60}}
    return mmdapps.compare(model, ends.values[:, -1], ["mmd", "sinkhorn"], **options, **PUBLISHED)


rng = np.random.default_rng(0)
print("Normal location: mean absolute error", normal_location(5, rng).round(3), sep="\n")
print("\nUniform: θ, which is 1", pd.Series(uniform(rng)).round(3).to_string(), sep="\n")
print("\nUnbounded density: loc is 2", unbounded_density(rng), sep="\n")
print(f"\nLotka-Volterra: the start is {START}", found := lotka_volterra(10, rng), sep="\n")
print(found["mmd"].summary())
