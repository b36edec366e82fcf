"""ABC against exact posteriors, and against the fits' own standard errors."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, special, stats

import mmdapps
from mmdapps import bayes, copulas, distributions, regression, sde, timeseries
from mmdapps.results.warnings import FitWarning

X = np.random.default_rng(0).normal(0.5, 1, 100)
PRIOR = {"loc": stats.norm(0, 0.3)}
PRECISION = len(X) + 1 / 0.3**2
EXACT = stats.norm(X.sum() / PRECISION, PRECISION**-0.5)


def abc(fit, prior, **options):
    return bayes.sample(fit, prior, method="abc", **{"draws": 200, "n_jobs": 1} | options)


def frame(tree):
    return tree.posterior.to_dataset().to_dataframe()


def assert_near(draws, mean, std):
    """The mean's error is about 0.1 by Monte Carlo and 0.2 by the learnt distance."""
    assert np.all(np.abs(draws.mean() - mean) < 0.8 * std)
    assert np.all(np.abs(np.log(draws.std() / std)) < 0.35)


@pytest.fixture(scope="module")
def normal():
    return distributions.fit("normal", X, fixed={"scale": 1})


def test_far_outliers_leave_the_conjugate_posterior_as_it_is():
    fit = distributions.fit("normal", np.append(X, np.full(10, 50.0)), fixed={"scale": 1})
    draws = frame(abc(fit, PRIOR))
    assert_near(draws["loc"], EXACT.mean(), EXACT.std())
    assert (draws["scale"] == 1).all()


@pytest.mark.parametrize("algorithm", ["rejection", "smc"])
def test_it_goes_from_the_prior_to_the_posterior_as_the_threshold_falls(normal, algorithm):
    trees = [abc(normal, PRIOR, algorithm=algorithm, threshold=t) for t in (1e3, 4, 1)]
    wide, middle, narrow = (frame(tree)["loc"] for tree in trees)
    assert_near(wide, 0, 0.3)
    assert wide.mean() < middle.mean() < narrow.mean()
    assert_near(narrow, EXACT.mean(), EXACT.std())
    assert trees[-1].sample_stats["distance"].max() <= 1


def test_the_weights_restore_a_skewed_prior(normal):
    prior = stats.gamma(2, scale=0.2)
    draws = frame(abc(normal, {"loc": prior}, threshold=1e3, draws=1000))["loc"]
    assert draws.mean() == pytest.approx(prior.mean(), abs=4 * prior.std() / np.sqrt(500))


def test_a_prior_at_odds_with_the_data_meets_them_halfway(normal):
    draws = frame(abc(normal, {"loc": stats.norm(X.mean() + 0.5, 0.1)}, budget=8000))["loc"]
    assert_near(draws, X.mean() + 0.25, 200**-0.5)


def test_a_vague_prior_does_not_hide_the_data(normal):
    assert_near(frame(abc(normal, {"loc": stats.cauchy(0, 1e4)}))["loc"], X.mean(), 0.1)


def test_a_quantile_keeps_that_share_within_the_budget(normal):
    posterior = abc(normal, PRIOR, algorithm="rejection", quantile=0.05, budget=1400).posterior
    assert posterior.attrs["simulations"] == 1400
    assert len(np.unique(posterior["loc"])) == 0.05 * (1400 - 400)


def test_a_threshold_out_of_reach_is_reported(normal):
    with pytest.warns(FitWarning, match="budget is spent"):
        tree = abc(normal, PRIOR, threshold=1, budget=600)
    assert tree.sample_stats["distance"].max() <= 1
    with pytest.raises(ValueError, match="Raise the threshold"):
        abc(normal, PRIOR, threshold=1e-6, budget=600)
    with pytest.warns(FitWarning, match="prior allows"):
        abc(normal, {"loc": stats.uniform(5, 1)}, budget=600)


def regression_fit(rng):
    x = rng.normal(10, 1, 200)
    y = np.where(np.arange(200) < 10, 500, rng.poisson(np.exp(0.5 * x - 4)))
    return regression.fit("y ~ x", pd.DataFrame({"x": x, "y": y}), family="poisson")


def copula_fit(rng):
    return copulas.fit("gaussian", rng.normal(size=(300, 2)) + rng.normal(size=(300, 1)))


def series_fit(rng):
    x = signal.lfilter([1], [1, -0.6], rng.normal(size=500))
    x[::50] = 30
    return timeseries.fit(timeseries.ARMA(1, 0), x)


OU = {"speed": 1.0, "mean": 0.0, "sigma": 1.0}


def transitions_fit(rng):
    return sde.fit("ou", sde.simulate("ou", OU, times=np.arange(1, 400) / 2, x0=0, rng=rng))


def paths_fit(rng):
    paths = sde.simulate("ou", OU, times=[0.5, 1, 2], x0=3, n=150, rng=rng)
    noisy, fixed = paths + rng.normal(0, 0.3, paths.shape), {"mean": 0, "noise_x": 0.3}
    return sde.fit("ou", noisy, x0=3, measurement_noise="normal", fixed=fixed)


@pytest.mark.parametrize(
    "make", [regression_fit, copula_fit, series_fit, transitions_fit, paths_fit]
)
def test_each_kind_of_fit_is_as_sure_as_its_standard_errors(make):
    fit = make(np.random.default_rng(1))
    free = fit.bse > 0
    centre, errors = fit.params[free], fit.bse[free]
    prior = {name: stats.norm(centre[name], 20 * errors[name]) for name in centre.index}
    tree = abc(fit, prior, budget=4000)
    draws = frame(tree)[centre.index]
    # The estimate is not the posterior's mean either: each has its own inefficiency.
    assert np.all(np.abs(draws.mean() - centre) < 1.5 * errors)
    assert np.all(np.abs(np.log(draws.std() / errors)) < 0.45)
    assert len(fit.sample(5, posterior=tree)) == 5


def test_an_interrupt_keeps_the_draws():
    left = [np.inf]

    def shifted(p, u):
        left[0] -= 1
        if left[0] < 0:
            raise KeyboardInterrupt
        return p.loc + special.ndtri(u)

    fit = mmdapps.fit(mmdapps.Simulator(shifted, {"loc": (None, None)}, noise=1), X)
    left[0] = 1500
    with pytest.warns(FitWarning, match="interrupted"):
        tree = abc(fit, PRIOR, threshold=1e-3)
    assert 1300 < tree.posterior.attrs["simulations"] < 1500
    assert frame(tree)["loc"].mean() == pytest.approx(EXACT.mean(), abs=0.1)


def test_workers_do_not_change_the_draws(normal):
    from joblib import parallel_config

    with parallel_config("threading"):
        one, two = (frame(abc(normal, PRIOR, quantile=0.2, budget=600, n_jobs=n)) for n in (1, 2))
    assert one.equals(two)


@settings(max_examples=3, deadline=None)
@given(st.floats(-8, 8))
def test_the_distance_has_no_units(normal, power):
    unit, options = 10**power, {"algorithm": "rejection", "quantile": 0.2, "budget": 600}
    fit = distributions.fit("normal", unit * X, fixed={"scale": unit})
    scaled = abc(fit, {"loc": stats.norm(0, 0.3 * unit)}, **options).posterior.attrs["threshold"]
    assert scaled == pytest.approx(abc(normal, PRIOR, **options).posterior.attrs["threshold"], 0.01)


@pytest.mark.parametrize(
    ("prior", "options", "message"),
    [
        ({}, {}, "prior for loc"),
        (PRIOR, {"threshold": 1, "quantile": 0.1}, "not both"),
        (PRIOR, {"threshold": -1}, "positive"),
        (PRIOR, {"quantile": 5}, "quantile"),
        (PRIOR, {"budget": 10}, "budget"),
        (PRIOR, {"algorithm": "pmc"}, "rejection"),
    ],
)
def test_bad_options_are_refused(normal, prior, options, message):
    with pytest.raises(ValueError, match=message):
        abc(normal, prior, **options)
