"""Estimates and their errors, against the truth, statsmodels and arch."""

import numpy as np
import pytest
from arch import arch_model
from arch.data import sp500, vix
from helpers import assert_within_errors
from scipy import signal, stats
from series_data import ARMA_TRUTH, GARCH_TRUTH, arma, garch, shocks, spoiled
from statsmodels.tsa.arima.model import ARIMA

from mmdapps import timeseries
from mmdapps.timeseries import ARMA, GARCH, GJR

TARGETS = {"arma": (arma, ARMA_TRUTH, 0.05, 15), "garch": (garch, GARCH_TRUTH, 0.01, 10)}
MODELS = {
    "ar2": (ARMA(2, 0), arma(ar=(1.5, -0.8), ma=()), [0, 1.5, -0.8, 1]),
    "ma1": (ARMA(0, 1), arma(ar=(), ma=(-0.6,)), [0, -0.6, 1]),
    "arma22": (ARMA(2, 2), arma(ar=(0.6, -0.4), ma=(0.5, 0.3)), [0, 0.6, -0.4, 0.5, 0.3, 1]),
    "arma_t": (ARMA(innovations="student"), arma(df=4), [*ARMA_TRUTH, 4]),
    "garch_t": (GARCH(innovations="student"), garch(df=6), [*GARCH_TRUTH, 6]),
    "gjr": (GJR(), garch(alpha=0.04, gamma=0.12), [0, 0.05, 0.04, 0.85, 0.12]),
}


@pytest.fixture(scope="module")
def returns():
    return 100 * np.log(sp500.load()["Adj Close"]).diff().dropna()


@pytest.mark.parametrize("name", TARGETS)
def test_dirty_series_cost_little_precision_and_intervals_cover(name):
    draw, truth, share, shift = TARGETS[name]
    ours, best, covered = [], [], []
    for seed in range(60):
        series = draw(seed=seed)
        fit = timeseries.fit(name, spoiled(series, share, shift, seed)[0])
        ours.append(fit.params - truth)
        best.append(timeseries.fit(name, series, distance="kl").params - truth)
        covered.append((fit.conf_int()[0] < truth) & (truth < fit.conf_int()[1]))
    assert np.all(np.linalg.norm(ours, axis=0) < 2 * np.linalg.norm(best, axis=0))
    assert np.mean(covered, axis=0).min() > 0.95 - 4 * np.sqrt(0.05 * 0.95 / 60)


@pytest.mark.parametrize("share", [0, 0.03])
@pytest.mark.parametrize("name", MODELS)
def test_each_model_finds_its_truth_and_its_outliers(name, share):
    model, series, truth = MODELS[name]
    dirty, rows = spoiled(series, share, 40)
    fit = timeseries.fit(model, dirty)
    assert_within_errors(fit, truth)
    assert fit.outliers[rows].all()
    assert fit.outliers.sum() <= len(rows) + 3
    assert fit.contamination == pytest.approx(share, abs=0.01)


def test_a_third_of_the_values_on_one_side_and_a_long_patch():
    assert_within_errors(timeseries.fit("arma", spoiled(arma(), 0.3, 15, signs=[1])[0]), ARMA_TRUTH)
    patched = arma()
    patched[400:500] += 15
    fit = timeseries.fit("arma", patched)
    assert_within_errors(fit, ARMA_TRUTH)
    assert "change of regime" in " ".join(str(fit.summary()).split())


@pytest.mark.parametrize("order", [(1, 1), (2, 0), (0, 2)])
def test_kl_is_the_exact_likelihood_of_statsmodels_also_with_gaps(order):
    series = 3 + arma(400)
    series[[5, 100, 101, 102, 300]] = np.nan
    peer = ARIMA(series, order=(order[0], 0, order[1])).fit()
    fit = timeseries.fit(ARMA(*order), series, distance="kl")
    expected = np.append(peer.params[:-1], np.sqrt(peer.params[-1]))
    assert np.all(np.abs(fit.params - expected) < 0.05 * fit.bse)
    assert not fit.outliers.any()
    assert np.isnan(fit.mmd)


@pytest.mark.parametrize("law", ["normal", "student"])
@pytest.mark.parametrize("kind", [GARCH, GJR])
def test_kl_is_the_likelihood_of_arch_on_the_sp500(returns, kind, law):
    peer = arch_model(returns, o=int(kind is GJR), dist=law.replace("student", "t")).fit(disp="off")
    order = ["mu", "omega", "alpha[1]", "beta[1]", "gamma[1]", "nu"]
    fit = timeseries.fit(kind(innovations=law), returns, distance="kl")
    assert np.all(
        np.abs(fit.params - peer.params.reindex(order).dropna().to_numpy()) < 0.1 * fit.bse
    )
    np.testing.assert_allclose(
        fit.conditional_volatility[300:], peer.conditional_volatility[300:], 0.01
    )


def test_wrong_prices_do_not_move_the_fit_of_the_sp500(returns):
    fit = timeseries.fit("garch", returns)
    assert fit.outliers["2007-02-27"]
    assert fit.outliers.sum() < 20
    assert fit.params["alpha1"] + fit.params["beta1"] == pytest.approx(0.987, abs=0.01)  # arch's
    dirty = returns.copy()
    dirty.iloc[100::400] += 230  # a misplaced decimal point, and the way back
    dirty.iloc[101::400] -= 230
    assert np.all(np.abs(timeseries.fit("garch", dirty).params - fit.params) < 0.5 * fit.bse)


def test_a_long_series_shows_no_bias():
    assert_within_errors(timeseries.fit("arma", spoiled(arma(100_000), 0.05, 15)[0]), ARMA_TRUTH)
    fit = timeseries.fit(GARCH(innovations="student"), garch(100_000, df=5))
    assert_within_errors(fit, [*GARCH_TRUTH, 5])


def test_efficiency_is_the_ratio_of_the_variances():
    series = arma(40_000)
    best = timeseries.fit("arma", series, distance="kl", contamination=0).bse
    ratios = (best / timeseries.fit("arma", series, efficiency=0.75, contamination=0).bse) ** 2
    assert ratios.min() == pytest.approx(0.75, abs=0.1)  # each HAC variance is off by about 8%


def test_too_high_an_order_stays_stationary_and_is_pointed_out(recwarn):
    for seed in range(6):
        fit = timeseries.fit(ARMA(2, 2), arma(seed=seed))
        assert np.abs(np.roots([1, *-fit.params[["ar1", "ar2"]]])).max() < 1
        assert abs(fit.params["sigma"] - 1) < 4 / np.sqrt(2000)
    assert not [w for w in recwarn if issubclass(w.category, RuntimeWarning)]
    assert "nearly cancels" in str(timeseries.fit(ARMA(), arma(ar=(), ma=())).summary())


def test_student_tails_do_not_swallow_the_outliers():
    fits = [
        timeseries.fit(ARMA(innovations="student"), spoiled(arma(seed=s, df=4), 0.05, 8, s)[0])
        for s in range(12)
    ]
    assert min(fit.outliers.sum() for fit in fits) > 25
    errors = np.array([fit.params["ma1"] - 0.15 for fit in fits])
    assert np.abs(errors).max() < 4 * 0.035  # the standard error on a clean series


def test_a_bad_value_beside_a_real_shock_is_passed_over():
    noise, rows = shocks(2000, 0), np.arange(50, 2000, 100)
    noise[rows + 1] = 4.5
    series = signal.lfilter([1, 0.15], [1, -0.8], noise)
    clean = timeseries.fit(ARMA(innovations="student"), series)
    series[rows] += 15
    fit = timeseries.fit(ARMA(innovations="student"), series)
    assert fit.outliers[rows].all()
    assert fit.outliers.sum() <= len(rows) + 3
    assert abs(fit.params["ma1"] - clean.params["ma1"]) < 2 * clean.bse["ma1"]


def test_bad_values_do_not_lower_the_bar_for_real_shocks():
    noise, real = shocks(2000, 0, df=4), [105, 605, 1105, 1605]
    noise[real] = 8
    series = signal.lfilter([1, 0.15], [1, -0.8], noise)
    assert not timeseries.fit(ARMA(innovations="student"), series).outliers[real].any()
    series[::20] += 40
    assert not timeseries.fit(ARMA(innovations="student"), series).outliers[real].any()


def test_a_persistent_ar1_is_covered_about_as_often_as_by_least_squares():
    ends = []
    for seed in range(200):
        x = arma(100, seed, ar=(0.9,), ma=())
        ours = timeseries.fit(ARMA(1), x, assume_stationary=True).conf_int().loc["ar1"]
        line = stats.linregress(x[:-1], x[1:])
        ends.append([ours, line.slope + line.stderr * np.array([-1.96, 1.96])])
    low, high = np.array(ends).T
    ours, theirs = np.mean((low < 0.9) & (high > 0.9), axis=1)
    assert ours > theirs - 3 * np.sqrt(0.1 * 0.9 / 200)
    assert high[0].max() <= 1


@pytest.mark.parametrize("distance", ["mmd", "kl"])
def test_gjr_where_only_rises_raise_the_variance(distance):
    changes = 100 * np.log(vix.load()["vix"].dropna()).diff()
    fit = timeseries.fit(GJR(innovations="student"), changes, distance=distance)
    assert fit.converged
    assert fit.params["gamma1"] == pytest.approx(-fit.params["alpha1"])
    assert fit.params["alpha1"] == pytest.approx(0.284, abs=fit.bse["alpha1"])  # arch's
