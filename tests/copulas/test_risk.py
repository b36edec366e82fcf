import numpy as np
import pandas as pd
import pytest
from helpers import as_returns, draw, peer
from hypothesis import given
from hypothesis import strategies as st
from saved_fits import save_and_load
from scipy import special, stats

from mmdapps import FitWarning, copulas
from mmdapps.copulas.margins import Margin

N, RHO, SD = 20_000, 0.6, np.array([0.02, 0.05])
WEIGHTS = {"B": 0.4, "A": 0.6}


@pytest.fixture(scope="module")
def normal_fit():
    """A Gaussian copula on exact normal quantiles, so that risk has a closed form."""
    ranks = stats.rankdata(draw(peer("gaussian"), N), axis=0)
    table = pd.DataFrame(SD * special.ndtri((ranks - 0.5) / N), columns=["A", "B"])
    return copulas.fit("gaussian", table, fixed={"rho": RHO}, contamination=0)


@pytest.mark.parametrize("level", [0.95, 0.99, 0.999])
@pytest.mark.parametrize("holdings", [(0.6, 0.4), (1000, -300)])
def test_risk_and_contributions_match_the_normal_closed_form(normal_fit, holdings, level):
    exposure = holdings * SD
    parts = exposure * (np.array([[1, RHO], [RHO, 1]]) @ exposure)
    parts /= np.sqrt(parts.sum())
    z = special.ndtri(level)
    for measure, factor in (
        (normal_fit.value_at_risk, z),
        (normal_fit.expected_shortfall, stats.norm.pdf(z) / (1 - level)),
    ):
        risk = measure(holdings, level, returns="simple")
        assert risk == pytest.approx(factor * parts.sum(), rel=0.01)
        # About 500 draws set each contribution, and their spread is a quarter of the loss.
        np.testing.assert_allclose(risk.contributions, factor * parts, atol=0.04 * risk)
        assert risk.contributions.sum() == pytest.approx(risk)


def test_log_returns_are_converted_before_they_are_weighted(normal_fit):
    z = np.random.default_rng(0).multivariate_normal([0, 0], [[1, RHO], [RHO, 1]], 2_000_000)
    expected = np.quantile(-np.expm1(z * SD) @ [0.6, 0.4], 0.99)
    assert normal_fit.value_at_risk(WEIGHTS) == pytest.approx(expected, rel=0.008)
    assert normal_fit.value_at_risk(WEIGHTS, returns="simple") > 1.03 * expected


def test_percent_called_log_is_questioned_and_percent_called_simple_scales(normal_fit):
    fractions = normal_fit.sample(500, rng=0)
    fit, percent = copulas.fit("gaussian", fractions), copulas.fit("gaussian", 100 * fractions)
    expected = 100 * fit.value_at_risk(WEIGHTS, returns="simple")
    assert percent.value_at_risk(WEIGHTS, returns="simple") == pytest.approx(expected)
    with pytest.warns(FitWarning, match="percent"):
        percent.value_at_risk(WEIGHTS, returns="log")


def test_weights_match_by_label_and_figures_repeat(normal_fit):
    forms = WEIGHTS, pd.Series(WEIGHTS), [0.6, 0.4]
    assert len({normal_fit.value_at_risk(weights) for weights in forms}) == 1
    assert normal_fit.value_at_risk({"B": 1}).contributions["A"] == 0


@pytest.mark.parametrize("asset", [0, 1])
def test_a_point_stress_gives_the_conditional_normal(normal_fit, asset):
    drawn = normal_fit.sample(20_000, given={"AB"[asset]: -2.5 * SD[asset]}, rng=0).to_numpy() / SD
    np.testing.assert_allclose(drawn[:, asset], -2.5)
    assert stats.kstest(drawn[:, 1 - asset], stats.norm(-2.5 * RHO, 0.8).cdf).pvalue > 1e-4


def test_an_interval_stress_gives_the_truncated_law(normal_fit):
    drawn = normal_fit.sample(20_000, given={"B": (None, -0.1)}, rng=0) / SD
    assert drawn.B.max() <= -2
    assert drawn.A.mean() == pytest.approx(-RHO * stats.norm.pdf(2) / stats.norm.cdf(-2), abs=0.025)
    assert normal_fit.value_at_risk({"A": 1}, given={"B": (None, -0.1)}) > normal_fit.value_at_risk(
        {"A": 1}
    )


def test_a_stress_may_be_worse_than_any_day_seen(index_returns):
    fit = copulas.fit("student", index_returns)
    medians = [
        fit.sample(2000, given={"SP500": x}, rng=0).NASDAQ.median() for x in (-0.05, -0.1, -0.2)
    ]
    assert medians[0] > medians[1] > medians[2]
    assert medians[2] < index_returns.NASDAQ.min()


@pytest.mark.parametrize("family", ["student", "gaussian", "auto"])
@pytest.mark.parametrize("weights", [(0.5, 0.5), (1, 0), (0, 1), (-0.5, -0.5)])
def test_shortfall_of_a_directional_book_is_not_understated_on_real_returns(
    index_returns, family, weights
):
    losses = -np.expm1(index_returns) @ weights
    tail = losses.nlargest(50)
    shortfall = copulas.fit(family, index_returns).expected_shortfall(weights)
    assert shortfall > tail.mean() - 2 * tail.std() / np.sqrt(50)


def test_flagged_days_count_in_the_risk_of_a_hedge_on_real_returns(index_returns):
    fit, hedge = copulas.fit("gaussian", index_returns), (1, -1)
    flagged_losses = -np.expm1(index_returns[fit.outliers]) @ hedge
    # Those days alone make up this much of the worst 1%.
    assert fit.expected_shortfall(hedge) >= flagged_losses.nlargest(50).clip(0).sum() / 50.3
    assert fit.expected_shortfall(hedge) > fit.expected_shortfall(hedge, exclude_outliers=True)


def test_flagged_rows_stay_in_the_risk_unless_excluded():
    returns = as_returns(draw(peer("gaussian", [0.9]), 2000))
    returns.iloc[:60] = np.random.default_rng(0).uniform(0.08, 0.1, (60, 2)) * [-1, 1]
    fit, clean = copulas.fit("gaussian", returns), copulas.fit("gaussian", returns[60:])
    assert fit.sample(5000, rng=0).A.lt(-0.07).mean() == pytest.approx(0.03, abs=0.01)
    assert fit.sample(5000, rng=0, exclude_outliers=True).A.min() > -0.07
    for weights in (1, 0), (1, -1):
        historical = np.quantile(-np.expm1(returns) @ weights, 0.99)
        assert fit.value_at_risk(weights) == pytest.approx(historical, rel=0.02)
        without = fit.value_at_risk(weights, exclude_outliers=True)
        assert without == pytest.approx(clean.value_at_risk(weights), rel=0.02)
        assert (
            copulas.fit("gaussian", returns, exclude_outliers=True).value_at_risk(weights)
            == without
        )


@given(st.lists(st.floats(-1, 1), min_size=10, max_size=50, unique=True), st.floats(1e-9, 1 - 1e-9))
def test_a_margins_cdf_inverts_its_quantile(values, level):
    margin = Margin.of(np.arange(len(values)) - 5 + np.array(values) / 3, np.ones(len(values)))
    low, high = margin.cdf(margin.quantile(np.array([level]))[0])
    assert low == high == pytest.approx(level, rel=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.value_at_risk({"C": 1}), "'A', 'B'"),
        (lambda fit: fit.value_at_risk([1, 2, 3]), "each of the 2 columns"),
        (lambda fit: fit.value_at_risk(WEIGHTS, 99), "such as 0.99"),
        (lambda fit: fit.value_at_risk(WEIGHTS, 0.01), "worst 1%"),
        (lambda fit: fit.value_at_risk(WEIGHTS, returns="pct"), "'log', 'simple'"),
        (lambda fit: fit.sample(5, given={"A": -10}), "same units"),
        (lambda fit: fit.sample(5, given={"A": 0, "B": 0}), "exactly one asset"),
        (lambda fit: fit.sample(5, given={"A": (1, -1)}), r"\(low, high\)"),
        (lambda fit: fit.sample(5, given={"A": -0.1}, scale="uniform"), "outside"),
        (lambda fit: fit.sample(2.5), "whole number"),
        (lambda fit: fit.cdf([-0.01, 0.02]), "uniform scale"),
        (lambda fit: fit.pdf([0.1, 0.2, 0.3]), "2 columns"),
        (
            lambda fit: copulas.fit("gaussian", 100 * fit.sample(500, rng=0)).value_at_risk(
                WEIGHTS
            ),
            "percent",
        ),
    ],
)
def test_bad_requests_name_their_cause(normal_fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(normal_fit)


@pytest.mark.parametrize("is_dated", [True, False])
def test_percent_returns_of_a_calm_asset_are_rejected_also_after_loading(
    index_returns, tmp_path, is_dated
):
    percent = 0.25 * index_returns[-1000:] / index_returns[-1000:].std()
    percent = percent if is_dated else percent.to_numpy()
    fit = copulas.fit("gaussian", percent)
    for each in fit, save_and_load(fit, tmp_path):
        with pytest.raises(ValueError, match="percent"):
            each.value_at_risk([0.5, 0.5])
    with pytest.raises(ValueError, match="percent"):
        copulas.backtest("gaussian", percent, [0.5, 0.5], window=990)


def test_the_same_spread_is_percent_daily_and_a_fraction_monthly(tmp_path):
    values = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 400) * 0.15
    daily, monthly = (
        copulas.fit("gaussian", pd.DataFrame(values, pd.date_range("1980", periods=400, freq=freq)))
        for freq in ("B", "MS")
    )
    with pytest.raises(ValueError, match="percent"):
        daily.value_at_risk([1, 0])
    expected = -np.expm1(np.quantile(values[:, 0], 0.05))
    for each in monthly, save_and_load(monthly, tmp_path):
        assert each.value_at_risk([1, 0], 0.95) == pytest.approx(expected, rel=0.03)
