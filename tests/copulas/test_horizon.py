"""Samples and risk over a horizon, against closed forms and a plain simulation."""

import numpy as np
import pandas as pd
import pytest
from helpers import as_returns, draw, garch_returns, peer
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from mmdapps import FitWarning, copulas

BOOK, DAYS, PATHS = np.array([0.7, 0.3]), 8, 200_000


@pytest.fixture(scope="module")
def fit():
    """On the day after a large fall, with daily moves that are large enough to compound."""
    u = draw(peer("clayton"), 20_000)
    u[-2:] = 1e-3
    return copulas.fit("clayton", 3 * garch_returns(u)[0], margins="gjr")


@pytest.fixture(scope="module")
def paths(fit):
    """(day, path, asset) returns, from the peer's copula and the textbook recursion."""
    own = {name: column.to_numpy() for name, column in fit.garch.items()}
    u = draw(peer("clayton", fit.params), DAYS * PATHS, seed=1).reshape(DAYS, PATHS, 2)
    ordered, variance, days = np.sort(fit.std_resid, axis=0), own["volatility"] ** 2, []
    for levels in u:
        moves = np.sqrt(variance) * ordered[(levels * len(ordered)).astype(int), [0, 1]]
        weight = own["alpha1"] + own["gamma1"] * (moves < 0)
        variance = own["omega"] + weight * moves**2 + own["beta1"] * variance
        days.append(own["mean"] + moves)
    return np.array(days)


@pytest.mark.parametrize("horizon", [1, DAYS])
@pytest.mark.parametrize("returns", ["log", "simple"])
@pytest.mark.parametrize("book", [BOOK, np.array([1, -1])])
def test_risk_matches_a_plain_simulation(fit, paths, horizon, returns, book):
    growth = np.exp(paths[:horizon]) if returns == "log" else 1 + paths[:horizon]
    losses = (1 - growth.prod(axis=0)) * book
    worst = losses[np.argsort(losses.sum(axis=1))[-PATHS // 100 :]]
    how = {"horizon": horizon, "returns": returns}
    # Either figure rests on 1,000 to 2,000 paths, and their difference has an error of 0.8%.
    assert fit.value_at_risk(book, **how) == pytest.approx(worst[0].sum(), rel=0.03)
    shortfall = fit.expected_shortfall(book, **how)
    assert shortfall == pytest.approx(worst.sum(axis=1).mean(), rel=0.03)
    np.testing.assert_allclose(shortfall.contributions, worst.mean(axis=0), atol=0.08 * shortfall)


@pytest.mark.parametrize("returns", ["log", "simple"])
def test_samples_match_a_plain_simulation(fit, paths, returns):
    expected = paths.sum(axis=0) if returns == "log" else (1 + paths).prod(axis=0) - 1
    drawn = fit.sample(40_000, horizon=DAYS, returns=returns, rng=0).to_numpy()
    for book in [1, 0], [0, 1], [1, -1]:
        assert stats.ks_2samp(drawn @ book, expected @ book).pvalue > 1e-4


@pytest.mark.parametrize("horizon", [1, DAYS])
@pytest.mark.parametrize("point", [False, True])
def test_a_stress_matches_the_paths_that_meet_it(fit, paths, horizon, point):
    totals = paths[:horizon].sum(axis=0)
    low, middle, high = np.quantile(totals[:, 1], [0.015, 0.02, 0.025])
    met = totals[(totals[:, 1] < high) & ((totals[:, 1] > low) | (not point))]
    stress = {"B": middle if point else (None, high)}
    drawn = fit.sample(2000, horizon=horizon, given=stress, rng=0)
    assert drawn.B.eq(middle).all() if point else drawn.B.max() <= high
    assert stats.ks_2samp(drawn.A, met[:, 0]).pvalue > 1e-4
    risk = fit.value_at_risk({"A": 1}, 0.9, horizon=horizon, given=stress)
    assert risk == pytest.approx(np.quantile(-np.expm1(met[:, 0]), 0.9), rel=0.04)


def test_a_crash_can_be_replayed_in_a_calm_market(index_returns):
    fit = copulas.fit("student", index_returns[:"2017-10-20"], margins="garch")
    ratio = fit.garch.volatility.NASDAQ / fit.garch.volatility.SP500
    for fall in -0.05, -0.1, -0.23:
        drawn = fit.sample(2000, given={"SP500": fall}, rng=0)
        assert drawn.SP500.eq(fall).all()
        assert drawn.NASDAQ.median() == pytest.approx(ratio * fall, rel=0.2)
    with pytest.raises(ValueError, match="same units"):
        fit.sample(5, given={"SP500": -5})


def test_without_garch_the_periods_are_independent():
    ranks = stats.rankdata(draw(peer("gaussian"), 20_000), axis=0)
    table = pd.DataFrame(0.01 * special.ndtri((ranks - 0.5) / 20_000), columns=["A", "B"])
    fit = copulas.fit("gaussian", table, fixed={"rho": 0.6}, contamination=0)
    closed = -np.expm1(0.01 * np.sqrt(16) * special.ndtri(0.01))
    assert fit.value_at_risk({"A": 1}, horizon=16) == pytest.approx(closed, rel=0.02)
    # A fall of five standard deviations over the 16 days, which no free path would show.
    drawn = fit.sample(5000, horizon=16, given={"A": -0.2}, rng=0).B
    assert (drawn.mean(), drawn.std()) == pytest.approx((-0.12, 0.032), abs=0.002)


def test_flagged_rows_come_back_over_a_horizon():
    returns = as_returns(draw(peer("gaussian", [0.9]), 2000))
    returns.iloc[:20] = [-0.08, 0.08]
    fit, rng = copulas.fit("gaussian", returns), np.random.default_rng(0)
    resampled = returns.to_numpy()[rng.integers(2000, size=(5, PATHS))].sum(axis=0)
    historical = np.quantile(-np.expm1(resampled) @ [1, -1], 0.99)
    assert fit.value_at_risk([1, -1], horizon=5) == pytest.approx(historical, rel=0.03)
    assert fit.value_at_risk([1, -1], horizon=5, exclude_outliers=True) < historical / 4


@pytest.mark.parametrize("family", ["gaussian", "vine"])
def test_many_assets_start_from_their_own_volatility(family):
    z = np.random.default_rng(0).multivariate_normal(np.zeros(3), 0.5 + 0.5 * np.eye(3), 3000)
    options = {"families": ["gaussian", "clayton"]} if family == "vine" else {}
    returns = garch_returns(special.ndtr(z))[0] * [1, 2, 3]
    fit = copulas.fit(family, returns, margins="garch", **options)
    own, spread = fit.garch, fit.std_resid.var()
    variance, total = own.volatility**2, 0
    for _ in range(5):
        total += spread * variance
        variance = own.omega + (own.alpha1 * spread + own.beta1) * variance
    drawn = fit.sample(20_000, horizon=5, rng=0)
    np.testing.assert_allclose(drawn.var(), total, rtol=0.05)
    np.testing.assert_allclose(drawn.corr(), fit.correlation, atol=0.04)
    stressed = fit.sample(2000, horizon=2, given={"B": (None, -0.05)}, rng=0)
    assert (stressed.mean() < -0.4 * np.sqrt(2) * own.volatility).all()


@given(st.integers(1, 30), st.sampled_from(["log", "simple"]), st.integers(0, 99))
def test_samples_repeat_and_no_asset_loses_more_than_everything(fit, horizon, returns, seed):
    drawn = fit.sample(50, horizon=horizon, returns=returns, rng=seed)
    assert drawn.equals(fit.sample(50, horizon=horizon, returns=returns, rng=seed))
    assert (drawn > (-1 if returns == "simple" else -np.inf)).all(axis=None)


def test_a_shortfall_that_one_path_decides_is_questioned():
    returns = as_returns(draw(peer("gaussian"), 2000))
    returns.iloc[1000, 0] = 0.5
    returns.A += garch_returns(draw(peer("gaussian"), 2000), 0.2, 0.79)[0].A
    fit = copulas.fit("gaussian", returns, margins="garch")
    with pytest.warns(FitWarning, match="not reliable"):
        fit.expected_shortfall({"A": -1}, horizon=30)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.sample(5, horizon=0), "whole number"),
        (lambda fit: fit.value_at_risk(BOOK, horizon=2.5), "whole number"),
        (lambda fit: fit.value_at_risk(BOOK, horizon=10**6), "at most 1000"),
        (lambda fit: fit.sample(5, horizon=2, scale="uniform"), "uniforms are not returns"),
        (lambda fit: fit.sample(5, horizon=2, given={"A": -1000}), "same units"),
    ],
)
def test_bad_requests_name_their_cause(fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(fit)


def test_percent_scales_over_one_period_and_is_refused_where_it_must_compound():
    returns = garch_returns(draw(peer("gaussian"), 500))[0]
    fit, percent = (copulas.fit("gaussian", k * returns, margins="garch") for k in (1, 100))
    expected = 100 * fit.value_at_risk(BOOK, returns="simple")
    assert percent.value_at_risk(BOOK, returns="simple") == pytest.approx(expected, rel=1e-3)
    for how in {}, {"horizon": 5}, {"horizon": 5, "returns": "simple"}:
        with pytest.raises(ValueError, match="divide them by 100"):
            percent.value_at_risk(BOOK, **how)
