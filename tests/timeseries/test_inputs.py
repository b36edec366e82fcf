"""Awkward series and options."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import assert_within_errors
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from series_data import ARMA_TRUTH, GARCH_TRUTH, arma, garch, shocks, spoiled

import mmdapps
from mmdapps import timeseries
from mmdapps.timeseries import ARMA, GARCH

SERIES = {"arma": spoiled(arma(), 0.05, 15)[0], "garch": spoiled(garch(), 0.01, 10)[0]}
TRUTHS = {"arma": ARMA_TRUTH, "garch": GARCH_TRUTH}
POWERS = {"arma": np.array([1, 0, 0, 1]), "garch": np.array([1, 2, 0, 0])}
both = pytest.mark.parametrize("name", SERIES)


def assert_alike(values, fit, errors=0.05):
    assert np.all(np.abs(values - fit.params) <= errors * fit.bse), (values, fit.params)


@both
@settings(max_examples=10)
@given(power=st.floats(-6, 6), shift=st.floats(-1e6, 1e6))
def test_other_units_give_the_same_fit(name, power, shift):
    unit, fit = 10**power, timeseries.fit(name, SERIES[name])
    other = timeseries.fit(name, unit * (SERIES[name] + shift))
    assert_alike(other.params / unit ** POWERS[name] - [shift, 0, 0, 0], fit)
    np.testing.assert_allclose(other.bse / unit ** POWERS[name], fit.bse, rtol=0.02)


@both
def test_float32_and_integers(name):
    fit = timeseries.fit(name, SERIES[name])
    assert_alike(timeseries.fit(name, SERIES[name].astype("float32")).params, fit)
    whole = np.rint(1e4 * SERIES[name]).astype(int)
    assert_alike(timeseries.fit(name, whole).params / 1e4 ** POWERS[name], fit)


@both
@pytest.mark.parametrize("row", [0, 500, -1])
def test_a_huge_value_is_an_outlier_like_any_other(name, row):
    series = SERIES[name].copy()
    series[row] = 1e12
    fit = timeseries.fit(name, series)
    assert fit.outliers.iloc[row]
    assert_alike(fit.params, timeseries.fit(name, SERIES[name]), 0.5)


@both
def test_mostly_tied_values_keep_their_spread(name):
    series = {"arma": arma, "garch": garch}[name](6000) * (shocks(6000, 1) > 0.3)
    fit = timeseries.fit(name, series)
    assert fit.outliers.mean() < 0.005
    assert fit.sample(20_000, rng=0).std() == pytest.approx(series.std(), rel=0.15)


def test_an_intercept_is_reported_as_the_mean_and_in_the_equation():
    fit = timeseries.fit(ARMA(1, 0), 10 + arma(5000, ma=()))
    assert_within_errors(fit, [10, 0.8, 1])
    mean, ar = fit.params[["mean", "ar1"]]
    assert f"x[t] = {mean * (1 - ar):.4g} + {ar:.4g} x[t-1] + e[t]" in str(fit.summary())


@pytest.mark.parametrize("gaps", ["nan", "dates", "numbers", "weights"])
def test_no_transition_spans_a_gap(gaps):
    """Joined up, this series would lose its negative correlation at every gap."""
    whole = pd.Series(arma(3000, ar=(-0.9,), ma=()), pd.date_range("2000-01-01", periods=3000))
    kept = shocks(3000, 1) < 0.7
    data, options = {
        "nan": (whole.where(kept), {}),
        "dates": (whole[kept], {}),
        "numbers": (whole.reset_index(drop=True)[kept], {}),
        "weights": (whole.where(kept, 5.0), {"sample_weight": kept}),
    }[gaps]
    fit = timeseries.fit(ARMA(1, 0), data, **options)
    assert_within_errors(fit, [0, -0.9, 1])
    assert fit.nobs == kept.sum()
    assert fit.outliers.index.equals(data.index)
    assert fit.outliers.isna().sum() == fit.resid.isna().sum() == len(data) - kept.sum()
    if len(data) == 3000:
        assert f"{(~kept).sum()} row(s) dropped" in str(fit.summary())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("index", ["holidays", "zone", "text", "months", "hours"])
def test_calendars_leave_no_gaps_and_rows_may_come_in_any_order(index):
    days = pd.bdate_range("2001-01-01", periods=1040).delete(slice(10, None, 26))
    times = {
        "holidays": days,
        "zone": days.tz_localize("America/New_York"),
        "text": days.strftime("%Y-%m-%d"),
        "months": pd.period_range("1930-01", periods=1000, freq="M"),
        "hours": pd.to_timedelta(np.arange(1000), "h"),
    }[index]
    series = pd.Series(SERIES["arma"], times)
    fit, plain = timeseries.fit("arma", series[::-1]), timeseries.fit("arma", SERIES["arma"])
    assert fit.params.equals(plain.params)
    assert fit.outliers[::-1].tolist() == plain.outliers.tolist()
    np.testing.assert_array_equal(fit.forecast(2), plain.forecast(2))


@pytest.mark.parametrize("model", ["arma", "garch", "normal"])
def test_a_trend_is_refused_with_the_remedy(model):
    times = np.linspace(0, 1, 1000)
    prices = 100 * np.exp(0.01 * (0.1 + garch(1000)).cumsum())
    for series in 10 * times + arma(), spoiled(prices, 0.05, 1e4)[0], np.exp(5 * times) + arma():
        with pytest.raises(ValueError, match=r"not stationary.*np\.diff"):
            timeseries.fit(model, series)


def test_random_walks_are_refused_and_persistent_series_are_not():
    def refused(series):
        try:
            timeseries.fit(ARMA(1, 0), series)
        except ValueError as error:
            return "not stationary" in str(error)
        return False

    assert sum(refused(shocks(1000, seed).cumsum()) for seed in range(40)) >= 33  # 95% ± 4 errors
    assert not any(refused(arma(seed=seed, ar=(0.95,))) for seed in range(20))
    slow = timeseries.fit(ARMA(1, 0), arma(300, ar=(0.98,), ma=()), assume_stationary=True)
    assert_within_errors(slow, [0, 0.98, 1])


@both
@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "laplace"},
        {"kernel": "cauchy"},
        {"kernel": mmdapps.kernels.Gaussian(2.0)},
        {"efficiency": 0.8},
        {"start": {"mean": 50}},
    ],
    ids=str,
)
def test_options_keep_the_truth(name, options):
    assert_within_errors(timeseries.fit(name, SERIES[name], **options), TRUTHS[name])


def test_plain_mmd_flags_nothing_and_pays_for_it_in_the_scale():
    fit = timeseries.fit("arma", SERIES["arma"], contamination=0)
    assert (fit.contamination, fit.outliers.sum()) == (0, 0)
    assert 1.05 < fit.params["sigma"] < 1.3
    assert_within_errors(timeseries.fit("arma", arma(), contamination=0), ARMA_TRUTH)


def test_fixed_and_bounded_parameters():
    fit = timeseries.fit("arma", SERIES["arma"], fixed={"ma1": 0})
    assert fit.params["ma1"] == fit.bse["ma1"] == 0
    assert_alike(fit.params.drop("ma1"), timeseries.fit(ARMA(1, 0), SERIES["arma"]), 0.1)
    with pytest.warns(mmdapps.ConvergenceWarning, match="beta1 is on the upper edge"):
        fit = timeseries.fit("garch", SERIES["garch"], bounds={"beta1": (0, 0.5)})
    assert not fit.converged
    assert fit.params["beta1"] == 0.5


def test_an_infinite_variance_is_held_at_the_stationary_limit():
    fit = timeseries.fit("garch", garch(10_000, alpha=0.17))
    assert fit.params["alpha1"] + fit.params["beta1"] == pytest.approx(0.9995)
    assert "persistence is held" in str(fit.summary())
    assert np.isfinite(fit.forecast(5)).all(axis=None)


@pytest.mark.parametrize("law", ["normal", stats.norm])
def test_a_marginal_law_gets_errors_that_allow_for_the_dependence(law):
    fit = timeseries.fit(law, spoiled(arma(10_000, ma=()), 0.05, 30)[0])
    assert_within_errors(fit, [0, 1 / 0.6])
    assert fit.bse["loc"] == pytest.approx(1 / 0.2 / 100, rel=0.25)  # a third of it if independent
    assert fit.bound().rho_sum > 0


@pytest.mark.parametrize(
    ("model", "series", "options", "message"),
    [
        ("garh", garch(100), {}, "Did you mean 'garch'.*'normal'"),
        (GARCH, garch(100), {}, r"such as timeseries.GARCH\(\)"),
        (garch(100), GARCH(), {}, "first argument"),
        ("arma", arma(100), {"fixd": {}}, "Did you mean 'fixed'"),
        ("garch", garch(100), {"fixed": {"beta": 0}}, "Did you mean 'beta1'"),
        ("garch", garch(100), {"fixed": {"alpha1": 0.5, "beta1": 0.6}}, "must be below 1"),
        ("arma", arma(100), {"distance": "ks"}, "law of its own"),
        ("arma", arma(100), {"distance": "kl", "efficiency": 0.9}, "has no kernel"),
        ("arma", arma(100), {"distance": "kl", "kernel": "laplace"}, "has no kernel"),
        ("arma", np.append(arma(100), np.inf), {}, "infinite.*row 100"),
        ("arma", np.append(arma(100), np.nan), {"missing": "raise"}, "missing.*row 100"),
        ("arma", np.ones(100), {}, "constant"),
        ("arma", [1.0], {}, "at least 20 rows"),
        ("arma", arma(100)[None], {}, "transposed"),
        ("arma", np.full(100, np.nan), {}, "0 row"),
        ("arma", arma(200).reshape(100, 2), {}, "one column"),
        ("garch", 1e-100 * garch(100), {}, "Change its unit"),
        ("arma", pd.Series(arma(100), pd.to_datetime(["2020-01-01"] * 100)), {}, "comes twice"),
    ],
)
def test_bad_input_is_refused_with_the_cause(model, series, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        timeseries.fit(model, series, **options)


def test_bad_models_are_refused():
    with pytest.raises(ValueError, match=r"order \(1, 1\) only"):
        GARCH(2, 1)
    with pytest.raises(ValueError, match="p must be a whole number"):
        ARMA(-1, 0)
    with pytest.raises(ValueError, match="'student'"):
        ARMA(innovations="studnt")


@pytest.mark.parametrize("form", ["%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y", "%b %d, %Y", "%d %B %Y"])
def test_text_dates_order_the_rows_and_other_text_does_not(form):
    series = pd.Series(arma(200), pd.date_range("2020", periods=200).strftime(form))
    expected = timeseries.fit("arma", arma(200)).params
    pd.testing.assert_series_equal(timeseries.fit("arma", series[::-1]).params, expected)
    assert timeseries.fit("arma", pd.Series(arma(200), [f"row {i}" for i in range(200)])).converged


def test_an_order_that_is_left_out_is_zero():
    assert [m.name for m in (ARMA(2), ARMA(q=1), ARMA())] == [
        f"ARMA{order}" for order in [(2, 0), (0, 1), (1, 1)]
    ]


def test_memory_is_a_few_dozen_numbers_a_step():
    series = garch(50_000, df=6)
    timeseries.fit(GARCH(innovations="student"), series[:2000])
    tracemalloc.start()
    timeseries.fit(GARCH(innovations="student"), series)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 70 * series.nbytes
