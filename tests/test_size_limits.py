"""Oversized requests raise ValueError before they allocate memory or start work."""

import tracemalloc

import numpy as np
import pytest
from scipy import signal

import mmdapps
from mmdapps import bayes, copulas, distributions, regression, sde, timeseries

HUGE = 10**12
NOISE = np.random.default_rng(0).normal(size=(200, 2))
PAIR, SERIES = NOISE @ [[1, 1], [0, 1]], signal.lfilter([1], [1, -0.7], NOISE[:, 0])
FITS = {
    "copula": lambda: copulas.fit("gaussian", PAIR),
    "distribution": lambda: distributions.fit("normal", SERIES),
    "multivariate": lambda: distributions.fit(distributions.MultivariateNormal(), PAIR),
    "regression": lambda: regression.fit_arrays(PAIR[:, :1], PAIR[:, 1]),
    "series": lambda: timeseries.fit(timeseries.ARMA(1, 0), SERIES),
    "sde": lambda: sde.fit("ou", SERIES, times=np.arange(200)),
}


def assert_rejected_without_allocation(call):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"limit|simulated values"):
            call()
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", FITS)
def test_draws_and_resamples_of_every_fit_are_limited(kind):
    fit = FITS[kind]()
    for method in fit.sample, fit.bootstrap, fit.gof:
        assert_rejected_without_allocation(lambda method=method: method(HUGE))
    assert_rejected_without_allocation(lambda: bayes.sample(fit, draws=HUGE))


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        ("copula", lambda fit: fit.sample(10**9)),
        ("multivariate", lambda fit: fit.sample(10**9)),
        ("regression", lambda fit: fit.sample(10**9)),
        ("series", lambda fit: fit.forecast(10**8)),
        ("series", lambda fit: fit.sample_paths(10**5, 10**5)),
        ("sde", lambda fit: fit.forecast(10**9)),
        ("sde", lambda fit: fit.forecast(10**6)),
        ("sde", lambda fit: fit.forecast(2, n=10**9)),
        ("distribution", lambda fit: bayes.sample(fit, method="mcmc", chains=10**8)),
    ],
)
def test_products_of_sizes_are_limited(kind, call):
    fit = FITS[kind]()
    assert_rejected_without_allocation(lambda: call(fit))


@pytest.mark.parametrize(
    "call",
    [
        lambda: distributions.GaussianMixture(300),
        lambda: mmdapps.two_sample_test(PAIR, NOISE, permutations=HUGE),
        lambda: mmdapps.distances.wasserstein(PAIR, NOISE, directions=HUGE),
        lambda: mmdapps.Simulator(lambda p, u: u[:, 0], {"a": (0, 1)}, noise=10**8),
        lambda: sde.simulate("ou", (1, 0, 1), times=np.arange(1, 10**4), x0=0, n=10**6),
    ],
)
def test_other_counts_are_limited(call):
    assert_rejected_without_allocation(call)
