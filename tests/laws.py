"""One row for each named law: its parameters, and the same law in scipy where it is quick."""

import numpy as np
from scipy import stats

from mmdapps.distributions import registry

FAMILIES = [
    ("normal", [2, 1.5], stats.norm(2, 1.5)),
    ("uniform", [1, 3], stats.uniform(1, 3)),
    ("exponential", [2], stats.expon(scale=0.5)),
    ("gamma", [3, 2], stats.gamma(3, scale=0.5)),
    ("gamma", [0.2, 2], stats.gamma(0.2, scale=0.5)),
    ("beta", [2, 5], stats.beta(2, 5)),
    ("cauchy", [2, 0.5], stats.cauchy(2, 0.5)),
    ("laplace", [1, 2], stats.laplace(1, 2)),
    ("student", [4, 1, 2], stats.t(4, 1, 2)),
    ("lognormal", [1, 2], stats.lognorm(1, scale=2)),
    ("weibull", [1.5, 2], stats.weibull_min(1.5, scale=2)),
    ("pareto", [2.5, 3], stats.pareto(2.5, scale=3)),
    ("poisson", [4], stats.poisson(4)),
    ("poisson", [0.3], stats.poisson(0.3)),
    ("poisson", [100], stats.poisson(100)),
    ("geometric", [0.3], stats.geom(0.3)),
    ("binomial", [6, 0.7], stats.binom(6, 0.7)),
    ("negative_binomial", [2.5, 0.3], stats.nbinom(2.5, 0.3)),
    ("discrete_uniform", [-3, 12], stats.randint(-3, 13)),
    ("g_and_k", [3, 1, 1, 0.5], None),
    ("stable", [1.5, 0.5, 1, 2], None),
]


def name_of(row):
    return f"{row[0]}{row[1]}"


def law(name):
    return registry.BY_NAME[name]()


def sample(row, n, seed=0, outliers=0):
    """The first `outliers` rows are scattered far above the others."""
    name, values, peer = row
    rng = np.random.default_rng(seed)
    x = peer.rvs(n, random_state=rng) if peer else law(name).draw(np.array(values), n, rng)[:, 0]
    x = x.astype(float)
    x[:outliers] = np.round(rng.uniform(1e4, 1e6, outliers))
    return x
