"""Forecasts, resampling, plots and saved files."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from arch import arch_model
from saved_fits import assert_same_summary
from series_data import GARCH_TRUTH, arma, garch, spoiled
from statsmodels.tsa.arima.model import ARIMA

import mmdapps
from mmdapps import timeseries
from mmdapps.timeseries import ARMA, GARCH, GJR

SAVED = Path(__file__).parents[1] / "io" / "saved" / "v1_timeseries.json"


def dated(values):
    return pd.Series(
        values, pd.bdate_range("2010-01-01", periods=len(values), name="day"), name="$x"
    )


@pytest.fixture(scope="module", params=["arma", "garch"])
def fit(request):
    series = {"arma": arma, "garch": garch}[request.param]()
    series[300:310] = np.nan
    return timeseries.fit(request.param, dated(spoiled(series, 0.02, 15)[0]))


def assert_normal_bands(bands, count=10_000):
    """A 2.5% quantile of normal draws has an error of 2.7 standard deviations over √count."""
    for name, score in ("lower", -1.96), ("median", 0), ("upper", 1.96):
        scores = (bands[name] - bands["mean"]) / bands["std"]
        np.testing.assert_allclose(scores, score, atol=4 * 2.7 / count**0.5)


def test_an_arma_forecast_is_that_of_statsmodels_also_after_a_gap():
    series, values = 3 + arma(200), {"mean": 3, "ar1": 0.6, "ar2": 0.2, "ma1": 0.4, "sigma": 1.5}
    series[[-3, -1]] = np.nan
    fit = timeseries.fit(ARMA(2, 1), series, fixed=values)
    peer = ARIMA(series, order=(2, 0, 1)).filter([3, 0.6, 0.2, 0.4, 1.5**2])
    bands = fit.forecast(6)
    np.testing.assert_allclose(bands["mean"], peer.get_forecast(6).predicted_mean)
    np.testing.assert_allclose(bands["std"], peer.get_forecast(6).se_mean)
    np.testing.assert_allclose(fit.resid, peer.resid, atol=1e-7)
    assert_normal_bands(bands)


def test_a_volatility_forecast_is_that_of_arch():
    series = garch(alpha=0.04, gamma=0.12)
    fit = timeseries.fit(GJR(), series)
    peer = arch_model(series, o=1).fix(fit.params.iloc[[0, 1, 2, 4, 3]].to_numpy())
    bands = fit.forecast(10)
    np.testing.assert_allclose(bands["std"] ** 2, peer.forecast(horizon=10).variance.iloc[-1])
    assert_normal_bands(bands[:1])
    paths = fit.sample_paths(10, 40_000, rng=0)
    np.testing.assert_allclose(paths.std(axis=0), bands["std"], rtol=0.03)


def test_todays_volatility_counts_a_crash_unless_it_is_excluded():
    fit = timeseries.fit("garch", np.append(garch(), -12))
    assert fit.outliers.iloc[-1]
    mean, omega, alpha, beta = fit.params
    before = fit.conditional_volatility.iloc[-1] ** 2
    counted, calm = fit.forecast(1), fit.forecast(1, exclude_outliers=True)
    assert counted["std"][1] ** 2 == pytest.approx(omega + alpha * (12 + mean) ** 2 + beta * before)
    assert calm["std"][1] ** 2 == pytest.approx(omega + (alpha + beta) * before)
    assert counted["lower"][1] < 2 * calm["lower"][1]


def test_bands_include_the_error_of_the_estimates():
    fit = timeseries.fit(ARMA(0, 0), arma(20, ar=(), ma=()), fixed={"sigma": 0.2}, distance="kl")
    bands = fit.forecast(2)
    # 50 pairs of parameter draws give their spread to 10%, and it makes up half the variance.
    spread = (bands["upper"] - bands["lower"]) / 3.92
    np.testing.assert_allclose(spread, np.hypot(0.2, fit.bse["mean"]), rtol=0.2)


def test_a_forecast_continues_the_dates(fit):
    last = fit.resid.index[-1]
    assert fit.forecast(7).index.equals(pd.bdate_range(last, periods=8)[1:])
    months = pd.Series(arma(120), pd.period_range("2010-01", periods=120, freq="M"))
    assert list(map(str, timeseries.fit("arma", months).forecast(2).index)) == [
        "2020-01",
        "2020-02",
    ]
    for options, message in [
        ({"horizon": 0}, "horizon"),
        ({"horizon": 10**6}, "smaller horizon"),
        ({"horizon": 1, "level": 95}, "level"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.forecast(**options)


def test_a_sample_has_the_fitted_law(fit):
    drawn = fit.sample(20_000, rng=0)
    assert drawn.name == "$x"
    again = timeseries.fit("arma" if "ar1" in fit.params else "garch", drawn, distance="kl")
    assert np.all(np.abs(again.params - fit.params) < 4 * again.bse)


def test_the_block_bootstrap_agrees_with_the_hac_errors(fit):
    # 100 replicates give 7%, and the two ways of making blocks differ by about as much.
    np.testing.assert_allclose(fit.bootstrap(100).bse, fit.bse, rtol=0.4)


def test_gof_accepts_the_true_model_and_rejects_wrong_ones(fit):
    assert fit.gof(99).pvalue > 0.01
    wrong = [(ARMA(1, 0), arma(ar=(0.5, -0.3))), (ARMA(1, 0), garch()), (GARCH(), garch(df=4))]
    assert [timeseries.fit(*case).gof(19).pvalue for case in wrong] == [0.05] * 3


def test_the_bound_has_the_dependence_of_a_normal_autoregression():
    width, variance, lags = 2.0, 1 / 0.36, np.arange(1, 100)
    fit = timeseries.fit(ARMA(1, 0), arma(20_000, ma=()), kernel=mmdapps.kernels.Gaussian(width))
    likeness = (1 + 4 * variance * (1 - np.append(0.8**lags, 0)) / width**2) ** -0.5
    bound = fit.bound()
    assert bound.rho_sum == pytest.approx(np.sum(likeness - likeness[-1]), rel=0.2)
    assert bound.plain == pytest.approx(2 * np.sqrt((1 + 2 * bound.rho_sum) / 20_000), rel=1e-3)


def test_the_profile_is_least_at_the_estimate(fit):
    for name in fit.params.index:
        values = fit.params[name] + fit.bse[name] * np.array([-1, 0, 1])
        assert fit.profile(name, values).argmin() == 1


def test_the_plot_marks_the_flagged_days(fit):
    figure = fit.plot()
    figure.canvas.draw()
    marks = figure.axes[0].lines[-1]
    assert list(marks.get_xdata()) == list(fit.outliers.index[fit.outliers.fillna(False)].values)


@pytest.mark.parametrize("data", [False, True])
def test_a_saved_or_pickled_fit_behaves_as_the_first(fit, data, tmp_path):
    fit.save(tmp_path / "fit.json", data=data)
    loaded = mmdapps.load(tmp_path / "fit.json")
    for other in loaded, pickle.loads(pickle.dumps(fit)):
        assert_same_summary(other, fit, data or other is not loaded)
        assert other.sample(5, rng=0).equals(fit.sample(5, rng=0))
        for how in {}, {"exclude_outliers": True}:
            assert other.forecast(3, **how).equals(fit.forecast(3, **how))
    if data:
        assert loaded.to_xarray().equals(fit.to_xarray())
        np.testing.assert_allclose(loaded.bootstrap(3).params, fit.bootstrap(3).params)
    else:
        with pytest.raises(ValueError, match="data=True"):
            loaded.plot()
    loaded.save(tmp_path / "again.json", data=data)
    assert (tmp_path / "again.json").read_text() == (tmp_path / "fit.json").read_text()


def test_a_file_of_format_1_still_opens_and_forecasts():
    fit, stored = mmdapps.load(SAVED), json.loads(SAVED.read_text())
    assert fit.params.tolist() == stored["estimate"]["values"]
    assert np.all(np.abs(fit.params - GARCH_TRUTH) < 4 * fit.bse)
    assert fit.forecast(1)["std"].iloc[0] ** 2 == pytest.approx(stored["model"]["origins"][0][0])
