"""Stochastic volatility and hidden Markov models, on series that are simulated here."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

import mmdapps
from mmdapps import timeseries

SAVED = Path(__file__).parents[2] / "io" / "saved" / "v1_hidden_markov.json"
VOLATILITY, TWO = timeseries.StochasticVolatility(), timeseries.HiddenMarkov(2)


def volatile(n, seed=0, values=(0.05, 1.0, 0.95, 0.3)):
    mean, scale, phi, sigma = values
    z, e = np.random.default_rng(seed).standard_normal((2, n + 200))
    return (mean + scale * np.exp(signal.lfilter([sigma], [1, -phi], e) / 2) * z)[200:]


def switching(n, seed=0, means=(0, 2.5), sigmas=(1, 1.5), moves=((0.95, 0.05), (0.1, 0.9))):
    rng, states, ends = np.random.default_rng(seed), [0], np.cumsum(moves, axis=1)
    for level in rng.random(n + 99):
        states.append(int(np.sum(ends[states[-1]] < level)))
    return rng.normal(np.take(means, states[100:]), np.take(sigmas, states[100:]))


CASES = {
    "volatility": (VOLATILITY, volatile, np.array([0.05, 1, 0.95, 0.3])),
    "markov": (TWO, switching, np.array([0, 2.5, 1, 1.5, 0.05, 0.1])),
}
each_model = pytest.mark.parametrize(("model", "draw", "truth"), CASES.values(), ids=CASES)


def spoiled(x, share, seed=1):
    rng = np.random.default_rng(seed)
    bad = rng.random(len(x)) < share
    return x + bad * rng.choice([-1, 1], len(x)) * rng.uniform(20, 60, len(x)), bad


def agree(fit, values, errors=4.0):
    return np.all(np.abs(fit.params - values) <= errors * fit.bse)


def test_the_markov_likelihood_and_states_are_those_of_statsmodels():
    x = switching(600)
    fit = timeseries.fit(TWO, x, distance="kl")
    p = fit.params
    peer = MarkovRegression(x, 2, switching_variance=True)
    values = np.array([1 - p.p12, p.p21, p.mean1, p.mean2, p.sigma1**2, p.sigma2**2])
    assert fit.discrepancy == pytest.approx(-peer.loglike(values) / len(x), rel=1e-9)
    assert peer.fit(values).llf - peer.loglike(values) < 0.01
    smoothed = peer.smooth(values).smoothed_marginal_probabilities
    np.testing.assert_allclose(fit.state_probabilities, smoothed, atol=1e-8)


def test_the_volatility_likelihood_and_forecast_are_those_of_a_fine_grid():
    x, (mean, scale, phi, sigma) = volatile(150), CASES["volatility"][2]
    fixed = {"mean": mean, "scale": scale, "phi": phi, "sigma": sigma}
    fit = timeseries.fit(VOLATILITY, x, distance="kl", fixed=fixed)
    h, step = np.linspace(-6, 6, 400, retstep=True)
    chances = step * stats.norm.pdf(h, 0, sigma / np.sqrt(1 - phi**2))
    moves, total = step * stats.norm.pdf(h, phi * h[:, None], sigma), 0
    for heights in stats.norm.pdf(x[:, None], mean, scale * np.exp(h / 2)):
        total += np.log(chances @ heights)
        chances = (chances * heights / (chances @ heights)) @ moves
    assert -len(x) * fit.discrepancy == pytest.approx(total, abs=0.005)
    spreads = [np.sqrt(c @ np.exp(h)) for c in (chances, chances @ moves, chances @ moves @ moves)]
    np.testing.assert_allclose(fit.forecast(3)["std"], spreads, rtol=1e-3)


@each_model
def test_intervals_cover_and_little_efficiency_is_lost(model, draw, truth):
    covered, apart = [], []
    for seed in range(40):
        x = draw(1000, seed)
        fit, best = (timeseries.fit(model, x, distance=d, rng=seed) for d in ("mmd", "kl"))
        covered.append((fit.conf_int()[0] < truth) & (truth < fit.conf_int()[1]))
        apart.append((fit.params - best.params) / best.bse)
    assert np.mean(covered) > 0.95 - 3 * np.sqrt(0.05 * 0.95 / 40 / 2)  # the parameters go in pairs
    # The likelihood is efficient, so an efficiency e leaves a mean squared gap of 1/e − 1.
    assert np.mean(np.square(apart)) < 1 / 0.8 - 1


@each_model
@pytest.mark.parametrize("share", [0.02, 0.2])
def test_far_outliers_are_flagged_and_do_no_harm(model, draw, truth, share):
    x, bad = spoiled(draw(2000), share)
    fit = timeseries.fit(model, x)
    assert fit.outliers[bad].all()
    assert fit.outliers[~bad].mean() < 0.005
    assert agree(fit, timeseries.fit(model, np.where(bad, np.nan, x), distance="kl").params, 1.5)


@each_model
def test_without_flags_the_estimate_still_resists(model, draw, truth):
    fit = timeseries.fit(model, spoiled(draw(2000), 0.02)[0], contamination=0)
    assert agree(fit, truth)
    assert (fit.outliers.sum(), fit.contamination) == (0, 0)


@settings(max_examples=6)
@given(st.sampled_from(list(CASES)), st.integers(-8, 8), st.floats(-1e4, 1e4))
def test_other_units_give_the_same_fit(name, power, shift):
    model, draw, _ = CASES[name]
    x, unit = spoiled(draw(600), 0.02)[0], 10.0**power
    fit, other = timeseries.fit(model, x), timeseries.fit(model, (x + shift) * unit)
    located = fit.params.index.str.startswith("mean")
    units = np.where(np.arange(len(located)) < 2 * located.sum(), unit, 1)
    assert agree(fit, other.params / units - shift * located, 0.01)
    np.testing.assert_allclose(other.bse / units, fit.bse, rtol=0.01)


@each_model
def test_time_passes_in_a_gap(model, draw, truth):
    x = np.where(np.random.default_rng(2).random(20_000) < 0.5, np.nan, draw(20_000))
    fit = timeseries.fit(model, x)
    assert agree(fit, truth)
    assert not agree(timeseries.fit(model, x[~np.isnan(x)]), truth)
    assert fit.outliers.isna().sum() == np.isnan(x).sum()
    weighted = timeseries.fit(model, np.nan_to_num(x), sample_weight=1.0 * ~np.isnan(x))
    np.testing.assert_allclose(weighted.params, fit.params)


@each_model
@pytest.mark.parametrize(
    "options", [{"optimizer": "sgd"}, {"kernel": "laplace"}, {"efficiency": 0.9}], ids=str
)
def test_options_lead_to_about_the_same_estimate(model, draw, truth, options):
    x = spoiled(draw(1000), 0.01)[0]
    assert agree(timeseries.fit(model, x), timeseries.fit(model, x, **options).params, 1.5)


def test_more_efficiency_brings_the_estimate_closer_to_the_likelihood():
    x = switching(800)
    best = timeseries.fit(TWO, x, distance="kl")
    low, high = (timeseries.fit(TWO, x, efficiency=e) for e in (0.6, 0.97))
    assert low.kernel.bandwidth < high.kernel.bandwidth
    assert agree(best, high.params, 4 * np.sqrt(1 / 0.97 - 1))
    gaps = [np.linalg.norm((fit.params - best.params) / best.bse) for fit in (low, high)]
    assert gaps[0] > gaps[1]


def test_constraints_hold_and_name_the_states():
    x = switching(1000)
    fit = timeseries.fit(TWO, x, fixed={"mean1": 2.5}, start={"mean2": 0})
    assert (fit.params["mean1"], fit.bse["mean1"]) == (2.5, 0)
    assert agree(fit, [2.5, 0, 1.5, 1, 0.1, 0.05])
    with pytest.warns(mmdapps.ConvergenceWarning, match="p12 is on the upper edge"):
        assert timeseries.fit(TWO, x, bounds={"p12": (0, 0.02)}).params["p12"] == pytest.approx(
            0.02
        )


def test_a_change_of_state_that_never_comes_has_a_chance_near_0():
    moves = [[0.9, 0.1, 0], [0.05, 0.9, 0.05], [0, 0.1, 0.9]]
    x = switching(2000, means=[-6, 0, 6], sigmas=[1, 1, 1], moves=moves)
    fit = timeseries.fit(timeseries.HiddenMarkov(3), x)
    assert agree(fit, [-6, 0, 6, 1, 1, 1, 0.1, 0, 0.05, 0.05, 0, 0.1])
    assert 0.5 < fit.conf_int().loc["p13", 1] / (3 / 500) < 2  # the rule of three


def test_far_values_are_a_state_in_runs_and_outliers_when_scattered():
    runs = switching(3000, means=[0, 10], moves=[[0.995, 0.005], [0.15, 0.85]])
    assert agree(timeseries.fit(TWO, runs), [0, 10, 1, 1.5, 0.005, 0.15])
    scattered = switching(1000) + 20 * (np.random.default_rng(1).random(1000) < 0.15)
    assert agree(timeseries.fit(TWO, scattered), timeseries.fit(TWO, switching(1000)).params, 2)


def test_long_regimes_are_not_taken_for_a_random_walk():
    for seed in range(4):
        x = switching(1500, seed, moves=[[0.995, 0.005], [0.005, 0.995]])
        assert agree(timeseries.fit(TWO, x), [0, 2.5, 1, 1.5, 0.005, 0.005])


@each_model
def test_the_bootstrap_the_profile_and_the_test_of_fit(model, draw, truth):
    fit = pickle.loads(pickle.dumps(timeseries.fit(model, draw(1000))))
    # Beside the replicates' own noise, blocks and HAC weights differ by a tenth on so few rows.
    ratios = fit.bootstrap(60).bse / fit.bse
    np.testing.assert_allclose(np.log(ratios), 0, atol=4 / np.sqrt(118) + 0.1)
    name = fit.params.index[-1]
    profile = fit.profile(name, fit.params[name] + fit.bse[name] * np.array([-2, 0, 2]))
    assert profile.argmin() == 1
    assert 0 < fit.bound().variance_aware < fit.bound().plain
    wrong = timeseries.fit(model, signal.lfilter([1, 0.5], [1], draw(1000)))
    assert wrong.gof(19).pvalue == 0.05
    assert fit.gof(19).statistic < wrong.gof(2).statistic / 3


def test_errors_under_a_wrong_model_agree_with_the_bootstrap():
    fit = timeseries.fit(TWO, volatile(3000, values=(0, 1, 0.97, 0.3)), start={"sigma1": 0.5})
    np.testing.assert_allclose(np.log(fit.bootstrap(30).bse / fit.bse), 0, atol=4 / np.sqrt(58))


@each_model
def test_futures_and_samples_have_the_exact_moments(model, draw, truth):
    names = [parameter.name for parameter in model.parameters]
    fit = timeseries.fit(model, draw(300), fixed=dict(zip(names, truth, strict=True)))
    exact, paths = fit.forecast(8), fit.sample_paths(8, 20_000, rng=0)
    assert np.all(np.abs(paths.mean(axis=0) - exact["mean"]) < 4 * exact["std"] / 20_000**0.5)
    squares = (paths - exact["mean"].to_numpy()) ** 2
    assert np.all(np.abs(squares.mean(0) - exact["std"] ** 2) < 4 * squares.std(0) / 20_000**0.5)
    assert agree(timeseries.fit(model, fit.sample(5000, rng=0)), truth)


def test_a_forecast_counts_a_flagged_crash_unless_told_not_to():
    x = volatile(1000)
    x[-1] = -1e12
    fit = timeseries.fit(VOLATILITY, x)
    wary, calm = (fit.forecast(1, exclude_outliers=e)["std"].item() for e in (False, True))
    assert fit.outliers.iloc[-1]
    assert 3 * calm < wary < np.inf


@each_model
def test_a_loaded_fit_behaves_as_the_saved_one(model, draw, truth, tmp_path):
    x = pd.Series(spoiled(draw(500), 0.02)[0], pd.bdate_range("2020", periods=500))
    fit = timeseries.fit(model, x)
    fit.save(tmp_path / "fit.json", data=True)
    loaded = mmdapps.load(tmp_path / "fit.json")
    assert str(loaded.summary()) == str(fit.summary())
    assert "x[t] = " in str(fit.summary())
    assert loaded.forecast(3).equals(fit.forecast(3))
    np.testing.assert_allclose(loaded.bootstrap(2).params, fit.bootstrap(2).params)


def test_a_file_of_format_1_still_opens():
    fit = mmdapps.load(SAVED)
    p = fit.params
    settled = (p.p21 * p.mean1 + p.p12 * p.mean2) / (p.p12 + p.p21)
    assert fit.forecast(200, n=100)["mean"].iloc[-1] == pytest.approx(settled)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda x: timeseries.fit(TWO, x, distance="ks"), "only over many steps"),
        (lambda x: timeseries.fit(TWO, x, distance="kl", efficiency=0.9), "no kernel"),
        (lambda x: timeseries.fit("stochastic_volatility", x, kernel="tuned"), "efficiency="),
        (lambda x: timeseries.fit("hidden_markov", x[:40]), "at least 60"),
        (lambda x: timeseries.HiddenMarkov(1), "k must"),
        (lambda x: timeseries.HiddenMarkov(10), "from 2 to 9"),
    ],
)
def test_refusals_give_the_reason(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt(switching(300))
