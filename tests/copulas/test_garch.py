"""`margins="garch"`: the fit. The truth is simulated here, with no help from the package."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from arch import arch_model
from helpers import (
    MEMBERS,
    OWN_CLAYTON,
    as_returns,
    assert_within_errors,
    draw,
    garch_returns,
    peer,
)
from saved_fits import assert_same_summary

import mmdapps
from mmdapps import copulas, timeseries

RETURNS, VOLATILITY = garch_returns(draw(peer("gaussian"), 2000))
BOOK = [0.6, 0.4]


def garch_fit(returns, family="gaussian", **options):
    return copulas.fit(family, returns, **{"margins": "garch"} | options)


@pytest.fixture(scope="module")
def fit():
    return garch_fit(RETURNS)


@pytest.mark.filterwarnings("ignore::mmdapps.ConvergenceWarning")  # BB families end on an edge
@pytest.mark.parametrize("family", MEMBERS)
def test_every_family_finds_what_it_would_in_the_true_shocks(family):
    u = draw(peer(family), 1000)
    fit, oracle = garch_fit(garch_returns(u)[0], family), copulas.fit(family, u)
    assert abs(fit.tau - oracle.tau) < oracle.tau_se
    drawn = fit.sample(2000, rng=0)
    assert drawn.A.corr(drawn.B, "kendall") == pytest.approx(fit.tau, abs=0.05)


def test_a_users_family_and_one_without_a_density():
    returns = garch_returns(draw(peer("clayton"), 1000))[0]
    assert_within_errors(garch_fit(returns, OWN_CLAYTON), 2.0)
    assert garch_fit(returns, "marshall-olkin").sample(5, horizon=3).shape == (5, 2)


def test_selection_is_not_misled_by_clustered_volatility():
    returns = garch_returns(draw(peer("gaussian", [0.8]), 4000), 0.2, 0.78)[0]
    families = ["gaussian", "student"]
    assert copulas.fit("auto", returns, families=families).family == "student"
    assert garch_fit(returns, "auto", families=families).family == "gaussian"


def test_each_asset_has_the_garch_of_timeseries_fit(fit):
    for name in RETURNS:
        own = timeseries.fit("garch", RETURNS[name])
        np.testing.assert_allclose(fit.garch.loc[name, own.params.index], own.params)
        np.testing.assert_allclose(fit.conditional_volatility[name], own.conditional_volatility)
        assert_within_errors(own, [0, 5e-6, 0.1, 0.85])
    assert np.log(fit.conditional_volatility / VOLATILITY[:-1]).std().max() < 0.1
    assert not fit.outliers.any()


@pytest.mark.parametrize("end", ["2008-10-15", "2018-12-31"])
def test_real_volatility_and_risk_agree_with_arch(index_returns, end):
    """The estimators differ, by about 3% in today's volatility, and 200 paths set arch's figure."""
    fit = garch_fit(index_returns[:end], "student")
    for name, column in index_returns[:end].items():
        forecast = (
            arch_model(100 * column)
            .fit(disp="off")
            .forecast(
                horizon=10,
                method="bootstrap",
                simulations=20_000,
                random_state=np.random.RandomState(0),
            )
        )
        today = np.sqrt(forecast.variance.iloc[0, 0]) / 100
        assert fit.garch.volatility[name] == pytest.approx(today, rel=0.06)
        losses = -np.expm1(forecast.simulations.values[0].cumsum(axis=1) / 100)
        for horizon in 1, 10:
            theirs = np.quantile(losses[:, horizon - 1], 0.99)
            assert fit.value_at_risk({name: 1}, horizon=horizon) == pytest.approx(theirs, rel=0.1)


@pytest.mark.parametrize(
    "table",
    [RETURNS[::-1], RETURNS.sample(frac=1, random_state=0), RETURNS.to_numpy()],
    ids=["newest first", "shuffled", "array"],
)
def test_dates_may_come_in_any_order(fit, table):
    other = garch_fit(table)
    np.testing.assert_allclose(other.garch, fit.garch, rtol=1e-6)
    assert other.value_at_risk(BOOK, horizon=2) == pytest.approx(fit.value_at_risk(BOOK, horizon=2))
    np.testing.assert_allclose(other.std_resid.sort_index(), fit.std_resid, rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-6, 100])
def test_other_units_give_the_same_fit(fit, unit):
    other = garch_fit(unit * RETURNS)
    np.testing.assert_allclose(other.params, fit.params, rtol=1e-4)
    np.testing.assert_allclose(other.garch / [unit, unit**2, 1, 1, unit, 1], fit.garch, rtol=1e-3)
    drawn = [each.sample(9, horizon=5, rng=0) for each in (other, fit)]
    np.testing.assert_allclose(drawn[0] / unit, drawn[1], atol=1e-5)


def test_assets_with_different_gaps():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((2000, 1)) + rng.standard_normal((2000, 3))
    returns = garch_returns(pd.DataFrame(z).rank().to_numpy() / 2001)[0]
    returns.iloc[:700, 0] = returns.iloc[-300:, 1] = returns.iloc[700:1700:2, 2] = np.nan
    returns.iloc[701:1700:2, 1] = np.nan  # no row is complete
    fit = garch_fit(returns)
    assert_within_errors(fit, 0.5)
    assert fit.std_resid.isna().equals(returns.isna())
    assert fit.conditional_volatility.A.isna().equals(returns.A.isna())
    own = fit.garch.loc["B"]
    assert own.volatility**2 == pytest.approx(own.omega / (1 - own.alpha1 - own.beta1), rel=0.05)
    assert "no value for B" in " ".join(str(fit.summary()).split())


@pytest.mark.parametrize("spoil", ["holidays", "ticks"])
def test_ties_neither_invent_dependence_nor_shrink_the_risk(fit, spoil):
    returns = (200 * RETURNS).round() / 200
    if spoil == "holidays":
        returns = RETURNS.copy()
        returns.iloc[::20] = 0
    tied = garch_fit(returns)
    assert_within_errors(tied, 0.6)
    assert ("holidays" in str(tied.summary())) == (spoil == "holidays")
    assert tied.value_at_risk(BOOK) == pytest.approx(fit.value_at_risk(BOOK), rel=0.1)


def test_days_without_trading_do_not_calm_the_future():
    returns = garch_returns(draw(peer("gaussian"), 10_000))[0]
    returns.loc[np.random.default_rng(1).random(10_000) < 0.3] = 0
    drawn = garch_fit(returns).sample(5000, horizon=200, rng=0)
    np.testing.assert_allclose(drawn.std(), 0.01 * np.sqrt(0.7 * 200), rtol=0.1)


@pytest.mark.parametrize("size", [0.15, 1e12, 1e200])
def test_wild_values_are_flagged_and_move_no_estimate(fit, size):
    returns, rows = RETURNS.copy(), np.arange(3, 2000, 100)
    returns.iloc[rows, 0] = size * (-1.0) ** np.arange(len(rows))
    dirty = garch_fit(returns)
    assert dirty.outliers.iloc[rows].all()
    assert dirty.outliers.sum() <= len(rows) + 2
    assert dirty.diagnostics().garch_outlier.iloc[rows].all()
    assert abs(dirty.params.rho - fit.params.rho) < fit.bse.rho
    np.testing.assert_allclose(dirty.garch.alpha1, fit.garch.alpha1, atol=0.02)
    clean = fit.value_at_risk(BOOK, horizon=5)
    assert dirty.value_at_risk(BOOK, horizon=5) > 1.5 * clean
    without = dirty.value_at_risk(BOOK, horizon=5, exclude_outliers=True)
    assert without == pytest.approx(clean, rel=0.05)


def test_todays_volatility_counts_a_flagged_crash():
    returns = RETURNS.copy()
    returns.iloc[-1] = -0.12
    fit, excluding = garch_fit(returns), garch_fit(returns, exclude_outliers=True)
    own, last = fit.garch, fit.conditional_volatility.iloc[-1] ** 2
    counted = own.omega + own.alpha1 * (0.12 + own["mean"]) ** 2 + own.beta1 * last
    np.testing.assert_allclose(own.volatility**2, counted)
    passed_over = own.omega + (own.alpha1 + own.beta1) * last
    np.testing.assert_allclose(excluding.garch.volatility**2, passed_over)
    without = fit.value_at_risk(BOOK, exclude_outliers=True)
    assert excluding.value_at_risk(BOOK) == without < fit.value_at_risk(BOOK) / 2
    text = " ".join(str(fit.summary()).split())
    assert f"leaves it out: {returns.index[-1]:%Y-%m-%d}" in text
    assert "raise today's volatility of A" in text
    assert "No row is flagged" not in text


def test_a_short_history_without_clustering_still_heeds_a_crash():
    for seed in range(10):
        returns = as_returns(draw(peer("gaussian"), 150, seed))
        returns.iloc[-1] = -0.1
        # The least response that is accepted, 0.01, doubles the variance.
        assert garch_fit(returns).garch.volatility.min() > 0.0125


def test_a_long_history_without_clustering_gives_the_unconditional_risk():
    returns = as_returns(draw(peer("gaussian"), 5000))
    plain = copulas.fit("gaussian", returns).value_at_risk(BOOK)
    assert garch_fit(returns).value_at_risk(BOOK) == pytest.approx(plain, rel=0.1)


def test_rows_without_weight_are_missing():
    weights, gappy = np.ones(2000), RETURNS.copy()
    weights[500:900], gappy.iloc[500:900] = 0, np.nan
    found, expected = garch_fit(RETURNS, sample_weight=weights), garch_fit(gappy)
    np.testing.assert_allclose(found.garch, expected.garch, rtol=1e-4)


def test_gjr_with_student_innovations_finds_the_leverage_effect(index_returns):
    model = timeseries.GJR(innovations="student")
    own = garch_fit(index_returns, margins=model).garch.loc["SP500"]
    theirs = arch_model(100 * index_returns.SP500, o=1, dist="t").fit(disp="off")
    assert abs(own.gamma1 - theirs.params["gamma[1]"]) < 2 * theirs.std_err["gamma[1]"]
    assert "gamma1" in garch_fit(RETURNS, margins="gjr").garch


def test_intervals_cover():
    fits = [garch_fit(garch_returns(draw(peer("gaussian"), 500, s))[0]) for s in range(60)]
    ends = np.array([fit.conf_int().iloc[0] for fit in fits])
    assert np.sum((ends[:, 0] < 0.6) & (ends[:, 1] > 0.6)) >= 51  # fewer has a chance of 0.0007


def test_bootstrap_gof_and_profile_work_on_the_residuals(fit):
    assert fit.bootstrap(100).bse.rho == pytest.approx(fit.bse.rho, rel=0.35)
    assert fit.gof(49).pvalue > 0.02
    assert garch_fit(RETURNS, "clayton").gof(49).pvalue == 0.02
    assert fit.profile("rho").idxmin() == pytest.approx(fit.params.rho, abs=fit.bse.rho / 2)


def test_the_plot_shows_the_volatility_in_time_order():
    fit = garch_fit(RETURNS[::-1])
    line = fit.plot().axes[2].lines[0]
    np.testing.assert_array_equal(line.get_ydata(), fit.conditional_volatility.A[::-1])


@pytest.mark.parametrize("data", [False, True])
@pytest.mark.parametrize("margins", ["garch", timeseries.GJR(innovations="student")])
def test_a_loaded_fit_behaves_as_the_saved_one(margins, data, tmp_path):
    returns = RETURNS.copy()
    returns.iloc[:50, 1], returns.iloc[-2] = np.nan, [0.5, -0.5]
    fit, path, again = garch_fit(returns[::-1], margins=margins), tmp_path / "a", tmp_path / "b"
    fit.save(path, data=data)
    assert_same_summary(mmdapps.load(path), fit, data)
    assert mmdapps.load(path).garch.equals(fit.garch)
    for loaded in [pickle.loads(pickle.dumps(fit)), *([mmdapps.load(path)] if data else [])]:
        assert str(loaded.summary()) == str(fit.summary())
        for exclude in False, True:
            how = {"horizon": 3, "exclude_outliers": exclude, "rng": 0}
            assert loaded.sample(50, **how).equals(fit.sample(50, **how))
            assert loaded.value_at_risk(BOOK, **how) == fit.value_at_risk(BOOK, **how)
    (loaded := mmdapps.load(path)).save(again, data=data)
    assert json.loads(again.read_text()) == json.loads(path.read_text())
    if data:
        assert loaded.conditional_volatility.equals(fit.conditional_volatility)
        assert loaded.outliers.equals(fit.outliers)
    else:
        with pytest.raises(ValueError, match="data=True"):
            loaded.conditional_volatility  # noqa: B018


def test_a_file_of_format_1_still_starts_from_its_volatility():
    fit = mmdapps.load(Path(__file__).parents[1] / "io" / "saved" / "v1_garch_margins.json")
    counted, calm = [0.02482, 0.02595], [0.00968, 0.00893]
    for exclude, volatility in (False, counted), (True, calm):
        drawn = fit.sample(20_000, exclude_outliers=exclude, rng=0)
        quartiles = drawn.quantile(0.75) - drawn.quantile(0.25)
        np.testing.assert_allclose(quartiles / 1.349, volatility, rtol=0.2)  # of 200 residuals
    np.testing.assert_allclose(fit.garch.volatility, counted, rtol=0.01)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (RETURNS[:30], {}, "'A' moves on 30 rows"),
        (RETURNS.cumsum(), {}, "trending"),
        (pd.concat([RETURNS, RETURNS[-1:]]), {}, "twice"),
        (RETURNS, {"margins": "egarch"}, "'garch', 'gjr'"),
        (RETURNS, {"margins": timeseries.ARMA(1, 1)}, "'garch', 'gjr'"),
    ],
)
def test_bad_input_names_its_cause(table, options, message):
    with pytest.raises(ValueError, match=message):
        garch_fit(table, **options)


def test_other_fits_have_no_garch():
    with pytest.raises(AttributeError, match='margins="garch"'):
        copulas.fit("gaussian", RETURNS).garch  # noqa: B018
