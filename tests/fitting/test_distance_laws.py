"""Fits of the named laws by the classical distances, against scipy and brute force."""

from pathlib import Path

import numpy as np
import pytest
from helpers import assert_within_errors
from scipy import optimize, stats

from mmdapps import distributions, load

BOUNDED = ["ks", "cvm", "hellinger", "tv"]
LAWS = {
    "uniform": (stats.uniform(1, 3), [1, 3]),
    "gamma": (stats.gamma(0.2, scale=0.5), [0.2, 2]),
    "beta": (stats.beta(2, 0.6), [2, 0.6]),
    "student": (stats.t(3, 2, 1.5), [3, 2, 1.5]),
    "pareto": (stats.pareto(2.5, scale=3), [2.5, 3]),
    "negative_binomial": (stats.nbinom(3, 0.3), [3, 0.3]),
}


def draw(law, n=400):
    return law.rvs(size=n, random_state=np.random.default_rng(0)).astype(float)


@pytest.mark.parametrize("distance", [*BOUNDED, "wasserstein", "energy"])
@pytest.mark.parametrize("family", LAWS)
def test_a_wild_value_leaves_the_truth_within_reach(family, distance):
    law, truth = LAWS[family]
    x = np.append(draw(law), 1e12)
    assert_within_errors(distributions.fit(family, x, distance=distance), truth)


@pytest.mark.parametrize(
    ("family", "law", "peer"),
    [
        ("cauchy", stats.cauchy(2, 3), stats.cauchy.fit),
        ("student", stats.t(4, 2, 3), stats.t.fit),
        ("weibull", stats.weibull_min(0.7), lambda x: stats.weibull_min.fit(x, floc=0)[::2]),
        ("laplace", stats.laplace(2, 3), stats.laplace.fit),
        ("uniform", stats.uniform(2, 3), stats.uniform.fit),
        ("pareto", stats.pareto(2.5), lambda x: stats.pareto.fit(x, floc=0)[::2]),
        ("poisson", stats.poisson(4), np.mean),
        ("discrete_uniform", stats.randint(3, 500), lambda x: [x.min(), x.max()]),
    ],
)
def test_kl_is_maximum_likelihood(family, law, peer):
    x = draw(law, 201)
    fit = distributions.fit(family, x, distance="kl")
    assert np.all(abs(fit.params.values - peer(x)) <= 0.01 * fit.bse)


def count_distance(distance, x, law):
    counts = np.arange(100)
    p, q = np.bincount(x.astype(int), minlength=100) / len(x), law.pmf(counts)
    gaps = np.cumsum(p - q)
    return {
        "ks": abs(gaps).max(),
        "wasserstein": abs(gaps).sum(),
        "energy": np.sqrt(2 * gaps @ gaps),
        "hellinger": np.sqrt(1 - np.sqrt(p * q).sum()),
        "tv": abs(p - q).sum() / 2,
    }[distance]


@pytest.mark.parametrize("distance", ["ks", "wasserstein", "energy", "hellinger", "tv"])
def test_counts_against_brute_force(distance):
    x = np.append(draw(stats.poisson(3)), np.full(20, 30))
    fit = distributions.fit("poisson", x, distance=distance)
    best = optimize.minimize_scalar(
        lambda rate: count_distance(distance, x, stats.poisson(rate)), bounds=(2, 5)
    )
    reached = count_distance(distance, x, stats.poisson(fit.params["rate"]))
    assert [reached, fit.discrepancy] == pytest.approx([best.fun] * 2, rel=0.002)


def test_an_unknown_size_against_brute_force():
    x = draw(stats.binom(12, 0.6))
    fit = distributions.fit("binomial", x, distance="kl")
    sizes = np.arange(x.max(), 60)
    best = sizes[np.argmax([stats.binom.logpmf(x, n, x.mean() / n).sum() for n in sizes])]
    assert fit.params.tolist() == pytest.approx([best, x.mean() / best], rel=1e-3)
    assert "bootstrap" in str(fit.summary())


def test_the_moments_of_huge_counts():
    x = draw(stats.poisson(1e9))
    fit = distributions.fit("poisson", x, distance="mean", features=lambda x: x)
    assert abs(fit.params["rate"] - x.mean()) < 0.02 * stats.sem(x)


@pytest.mark.parametrize(
    ("family", "law", "truth", "distance"),
    [
        ("geometric", stats.geom(0.2), 0.2, "hellinger"),
        ("exponential", stats.expon(), 1, "cvm"),
        ("exponential", stats.expon(), 1, "ks"),
    ],
)
def test_standard_errors_match_the_errors(family, law, truth, distance):
    repeats = 40 if distance == "ks" else 120
    samples = law.rvs(size=(repeats, 300), random_state=np.random.default_rng(0))
    fits = [distributions.fit(family, x, distance=distance) for x in samples]
    squares = [((fit.params - truth) / fit.bse).item() ** 2 for fit in fits]
    low, high = stats.chi2.interval(0.999, repeats)
    assert low < sum(squares) < high


@pytest.mark.parametrize(
    ("family", "distance", "options", "message"),
    [
        ("cauchy", "wasserstein", {}, "a law with a mean"),
        ("gamma", "kl", {}, "is 0 or infinite at"),
        (stats.dgamma, "kl", {"fixed": {"a": 0.5}}, "can be put on any row"),
        ("point_mass", "energy", {}, "all its mass on one point"),
    ],
)
def test_refusals_give_the_reason(family, distance, options, message):
    with pytest.raises(ValueError, match=message):
        distributions.fit(family, draw(stats.norm(2)), distance=distance, **options)


def test_a_file_of_format_1_still_opens_and_refits():
    fit = load(Path(__file__).parents[1] / "io" / "saved" / "v1_distance.json")
    assert str(fit.summary()).startswith("Minimum-KS fit")
    assert_within_errors(fit, fit.bootstrap(5).params.mean())
