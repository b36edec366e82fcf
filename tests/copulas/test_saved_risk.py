"""The smooth margins of a fit that is saved without its data. See benchmarks/saved_risk.py."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import elliptical_returns
from saved_fits import save_and_load, save_to_text
from scipy import stats

from mmdapps import copulas
from mmdapps.copulas.margins import Margin
from mmdapps.copulas.smooth_margin import SmoothMargin

BOOKS = [1, 0], [0.5, 0.5], [1, -1]


def simulate_returns(row_count, seed=0):
    return elliptical_returns(np.array([[1, 0.8], [0.8, 1]]), row_count, df=5, seed=seed)


def smooth(values):
    return SmoothMargin.from_margin(Margin.of(values, np.ones(len(values))))


def compute_sampling_errors(returns, weights, level):
    """Bootstrap standard errors of the historical value at risk and expected shortfall."""
    losses = -np.expm1(returns.to_numpy()) @ weights
    resamples = np.random.default_rng(0).choice(losses, (200, len(losses)))
    quantiles = np.quantile(resamples, level, axis=1)
    excess = np.maximum(resamples - quantiles[:, None], 0).mean(axis=1)
    return quantiles.std(), np.std(quantiles + excess / (1 - level))


@pytest.mark.parametrize("kind", ["real", "clean", "contaminated", "tied"])
@pytest.mark.parametrize("row_count", [250, 1000])
def test_risk_figures_move_by_less_than_their_sampling_error(
    kind, row_count, index_returns, tmp_path
):
    returns = index_returns.tail(row_count) if kind == "real" else simulate_returns(row_count)
    if kind == "contaminated":
        returns.iloc[::50] = np.random.default_rng(1).uniform(0.05, 0.1, (row_count // 50, 2)) * [
            -1,
            1,
        ]
    if kind == "tied":
        returns = returns.round(3).mask(np.random.default_rng(1).random(returns.shape) < 0.15, 0.0)
    fit = copulas.fit("gaussian", returns)
    loaded = save_and_load(fit, tmp_path)
    for weights, level, exclude in product(BOOKS, (0.95, 0.99), {False, fit.outliers.any()}):
        errors = compute_sampling_errors(returns[~(fit.outliers & exclude)], weights, level)
        for method, error in zip(("value_at_risk", "expected_shortfall"), errors, strict=True):
            actual, expected = (
                getattr(each, method)(weights, level, exclude_outliers=exclude)
                for each in (loaded, fit)
            )
            assert actual == pytest.approx(expected, abs=error), (weights, level, method)


def test_garch_horizons_and_stresses_stay_within_the_monte_carlo_error(index_returns, tmp_path):
    fit = copulas.fit("gaussian", index_returns, margins="garch")
    loaded, stress = save_and_load(fit, tmp_path), {"SP500": (None, -0.03)}
    for compute_figure in [
        lambda each, seed: each.expected_shortfall([0.5, 0.5], 0.975, horizon=5, rng=seed),
        lambda each, seed: each.sample(2000, given=stress, rng=seed)["NASDAQ"].mean(),
    ]:
        expected = [compute_figure(fit, seed) for seed in range(10)]
        # The difference to the mean has Student's distribution with 9 degrees of freedom.
        tolerance = stats.t(9).isf(1e-3) * np.std(expected, ddof=1) * np.sqrt(1.1)
        assert compute_figure(loaded, 10) == pytest.approx(np.mean(expected), abs=tolerance)


@pytest.mark.parametrize(("row_count", "max_count"), [(50, 12), (250, 20), (1000, 31), (10**5, 36)])
def test_a_margin_has_far_fewer_numbers_than_rows(row_count, max_count):
    margin = smooth(np.random.default_rng(0).standard_t(4, row_count))
    tail_numbers = len(vars(margin.lower_tail)) + len(vars(margin.upper_tail))
    assert len(margin.edge_values) + len(margin.bin_means) + tail_numbers <= max_count


def test_samples_with_other_extremes_give_the_same_margin():
    values = np.sort(np.random.default_rng(0).normal(size=250))
    # The two lowest values keep their sum and their order.
    gap = (values[1] - values[0]) / 10
    other_values = values + np.pad([gap, -gap], (0, 248))
    actual, expected = smooth(other_values).to_margin(), smooth(values).to_margin()
    np.testing.assert_allclose(actual.quantiles, expected.quantiles, rtol=1e-12)


@pytest.mark.parametrize("tick", [-30, -1e4, -1e200])
def test_a_bad_tick_stays_in_the_mean_and_out_of_the_quantile(tick):
    values = np.append(stats.norm.ppf((np.arange(249) + 0.5) / 249), tick)
    margin = smooth(values).to_margin()
    standard_error = np.sqrt(0.01 * 0.99 / 250) / stats.norm.pdf(stats.norm.ppf(0.01))
    assert margin.quantile(np.array([0.01]))[0] == pytest.approx(
        np.sort(values)[2], abs=standard_error
    )
    tail = np.interp((np.arange(10**4) + 0.5) / 10**4 / 50, margin.levels, margin.quantiles)
    assert tail.mean() == pytest.approx(np.sort(values)[:5].mean(), rel=np.sqrt(1.25) - 1)


@pytest.mark.parametrize("row_count", [10, 11, 33, 500])
def test_margins_of_few_or_discrete_values_are_monotone_and_nonnegative(row_count):
    margin = smooth(np.random.default_rng(0).poisson(0.5, row_count).astype(float)).to_margin()
    quantiles = margin.quantile(np.linspace(1e-6, 1 - 1e-6, 1001))
    assert quantiles[0] == 0 and np.all(np.diff(quantiles) >= 0) and np.isfinite(quantiles[-1])


@pytest.mark.parametrize("rows", [[[0.04, -0.05]], [[0.04, -0.05], [0.05, -0.035]]])
def test_one_or_two_flagged_rows_are_saved_without_their_direction(rows):
    returns = pd.concat(
        [simulate_returns(1000), pd.DataFrame(rows, columns=["S0", "S1"])], ignore_index=True
    )
    fit = copulas.fit("student", returns)
    assert fit.outliers.sum() == len(rows)
    (cluster,) = json.loads(save_to_text(fit))["model"]["smooth_history"]["clusters"]
    assert (cluster["mean"], cluster["axis"]) == (None, None)
    assert cluster["weight"] == pytest.approx(len(rows) / len(returns))


def test_subtracting_the_margins_does_not_give_a_flagged_row():
    """Exact bin means would give the row to rounding error."""
    rng, errors = np.random.default_rng(0), []
    for values in rng.normal(size=(50, 250)):
        whole, unflagged = (
            margin.bin_means @ np.diff([0, *margin.edges, 1]) * margin.row_count
            for margin in (smooth(values), smooth(values[1:]))
        )
        errors.append(whole - unflagged - values[0])
    assert np.std(errors) > 0.5
