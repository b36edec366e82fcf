from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.iolib.summary2 import summary_col

import mmdapps
from mmdapps import regression

RESPONSES = {
    "gaussian": lambda rng, index: rng.normal(index, 0.7),
    "poisson": lambda rng, index: rng.poisson(np.exp(2 + index)),
    "negative_binomial": lambda rng, index: rng.poisson(rng.gamma(4, np.exp(3 + index) / 4)),
    "gamma": lambda rng, index: rng.gamma(5, np.exp(index) / 5),
    "exponential": lambda rng, index: rng.exponential(np.exp(index)),
    "beta": lambda rng, index: rng.beta(20 * special.expit(index), 20 * special.expit(-index)),
    "binomial": lambda rng, index: rng.binomial(40, special.expit(index)),
    "logistic": lambda rng, index: rng.binomial(1, special.expit(index)),
}
NEW = pd.DataFrame({"x": [-2.0, 0.0, 6.0], "g": ["a", "b", "c"]}, index=["u", "v", "w"])


def make_table(family, count=150, seed=0):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=count), rng.choice(["a", "b", "c"], count)
    return pd.DataFrame({"x": x, "g": g, "y": RESPONSES[family](rng, x / 2 + (g == "b") / 2)})


@cache
def fitted(family="gaussian", formula="y ~ x + g"):
    return regression.fit(
        formula, make_table(family), family, trials=40 if family == "binomial" else None
    )


def peer_of(fit):
    """statsmodels' inference on our estimate and covariance."""
    model = smf.ols(fit.model.formula, make_table("gaussian"))
    names = model.exog_names
    peer = LikelihoodModelResults(
        model, fit.params[names].to_numpy(), fit.cov_params().loc[names, names].to_numpy()
    )
    peer.use_t, peer.df_resid = True, fit.df_resid
    return peer, names


def test_tests_and_intervals_are_statsmodels():
    fit = fitted()
    peer, names = peer_of(fit)
    assert (fit.nobs, fit.df_resid) == (150, 146)
    np.testing.assert_allclose(fit.tvalues[names], peer.tvalues)
    np.testing.assert_allclose(fit.pvalues[names], peer.pvalues)
    np.testing.assert_allclose(fit.conf_int(0.1).loc[names], peer.conf_int(0.1))


@pytest.mark.parametrize(
    "text",
    ["x", "g[T.b] = g[T.c], x = 0.5", "2 * x - x:g[T.b] / 4 = 1e-1", "x:g[T.b] = x:g[T.c] = 0"],
)
def test_wald_tests_are_statsmodels(text):
    fit = fitted(formula="y ~ x * g")
    ours, theirs = fit.wald_test(text), peer_of(fit)[0].f_test(text)
    assert (ours.statistic, ours.pvalue) == pytest.approx((theirs.fvalue, theirs.pvalue))
    assert (ours.df_num, ours.df_denom) == (theirs.df_num, theirs.df_denom)


@given(st.integers(0, 2**16))
def test_a_wald_test_depends_only_on_the_restrictions_span(seed):
    fit, mix = fitted(), np.random.default_rng(seed).normal(size=(3, 2))
    matrix, targets = np.array([[0, 1, 0, 0], [0, 0, 1, -1]]), np.array([0.5, 0])
    expected = fit.wald_test(["x = .5", "`g[T.b]` == g[T.c]"])
    found = fit.wald_test((mix @ matrix, mix @ targets))
    assert (found.statistic, found.df_num) == (pytest.approx(expected.statistic), 2)


@pytest.mark.parametrize(
    ("restrictions", "message"),
    [
        ("intercept = 0", "Did you mean 'Intercept'"),
        ("x * x = 1", "linear equations"),
        ("g[T.a] = 0", "linear equations"),
        ("x = 0, x = 1", "contradict"),
        ("1 = 1", "no sampling error"),
        ([1, 0], "4 columns"),
    ],
)
def test_bad_restrictions(restrictions, message):
    with pytest.raises(ValueError, match=message):
        fitted().wald_test(restrictions)


def test_linear_intervals_have_their_closed_form():
    fit, design = fitted(), np.array([[1, -2, 0, 0], [1, 0, 1, 0], [1, 6, 0, 1]])
    mean, variance = design @ fit.params, np.diag(design @ fit.cov_params() @ design.T)
    for interval, noise in ("confidence", 0), ("prediction", fit.scale**2):
        ends = stats.t.interval(0.9, fit.df_resid, mean, np.sqrt(variance + noise))
        expected = {"mean": mean, "mean_se": np.sqrt(variance), "lower": ends[0], "upper": ends[1]}
        found = fit.predict(NEW, interval=interval, alpha=0.1)
        pd.testing.assert_frame_equal(found, pd.DataFrame(expected, NEW.index))


def test_a_confidence_interval_goes_through_the_link():
    fit = fitted("poisson")
    found = fit.predict({"x": 0, "g": "a"}, interval="confidence").iloc[0]
    np.testing.assert_allclose(found[["lower", "upper"]], np.exp(fit.conf_int().loc["Intercept"]))
    assert found.mean_se == pytest.approx(found["mean"] * fit.bse["Intercept"])


@pytest.mark.parametrize("family", [name for name in RESPONSES if name != "gaussian"])
def test_prediction_intervals_hold_the_parameters_error_too(family):
    fit, rng, count = fitted(family), np.random.default_rng(1), 100_000
    found = fit.predict(NEW, interval="prediction", trials=40 if family == "binomial" else None)
    design = np.array([[1, -2, 0, 0], [1, 0, 1, 0], [1, 6, 0, 1]])
    values = stats.multivariate_t(fit.params, fit.cov_params(), df=fit.df_resid).rvs(count, rng)
    trials = 40 if family == "binomial" else 1
    draws = fit.model.law.law(values @ design.T, fit.scale, trials).draw(rng)
    # An estimated scale moves the tail from 2.5% to 2.4%; sampling error adds 4 × 0.05%.
    for outside, reaching in [
        (draws < found.lower.values, draws <= found.lower.values),
        (draws > found.upper.values, draws >= found.upper.values),
    ]:
        assert (outside.mean(axis=0) < 0.027).all() and (reaching.mean(axis=0) > 0.022).all()


def test_intervals_keep_their_digits_far_from_the_origin():
    table = make_table("gaussian")
    far = table.assign(x=table.x + 1.7e9)
    found = [regression.fit("y ~ x", t).predict(t, interval="confidence") for t in (table, far)]
    np.testing.assert_allclose(found[1].mean_se, found[0].mean_se, rtol=1e-3)


def test_new_rows_need_the_fits_exposure():
    table = make_table("poisson").assign(years=2.0)
    named = regression.fit("y ~ x + g", table, "poisson", exposure="years")
    unnamed = regression.fit("y ~ x + g", table, "poisson", exposure=table.years)
    rates = fitted("poisson").predict(NEW) / 2
    for fit in named, unnamed:
        np.testing.assert_allclose(fit.predict(NEW, exposure=1), rates, rtol=1e-4)
        with pytest.raises(ValueError, match="Pass exposure="):
            fit.predict(NEW)
    found = named.predict(NEW.assign(years=[3, np.nan, 1]), interval="prediction")
    np.testing.assert_allclose(found["mean"], rates * [3, np.nan, 1], rtol=1e-4)
    assert found.loc["v"].isna().all()


def test_a_binomial_predicts_shares_or_counts():
    fit = regression.fit("y + I(40 - y) ~ x + g", table := make_table("binomial"), "binomial")
    np.testing.assert_allclose(fit.resid, table.y / 40 - fit.predict(table))
    counts = fit.predict(table, interval="prediction", trials=40)
    pd.testing.assert_frame_equal(counts, 40 * fit.predict(interval="prediction"))
    with pytest.raises(ValueError, match="Pass trials="):
        fit.predict(NEW, interval="prediction")
    assert (fit.sample(9).iloc[:, :2].sum(axis=1) == 40).all()


@pytest.mark.parametrize("family", RESPONSES)
def test_a_sample_is_a_table_that_gives_the_fit_back(family):
    fit = fitted(family)
    drawn = fit.sample(3000, rng=0)
    trials = "trials" if family == "binomial" else None
    assert drawn.columns.tolist() == ["y", "x", "g", *filter(None, [trials])]
    again = regression.fit("y ~ x + g", drawn, family, trials=trials)
    assert ((again.params - fit.params).abs() < 4 * again.bse).all()
    assert set(fit.sample(50, NEW[:2], rng=0).g) == {"a", "b"}


def test_a_sample_comes_in_the_datas_container():
    table = make_table("gaussian")
    polars = regression.fit("y ~ x + g", pl.DataFrame(table.to_dict("list"))).sample(4)
    assert isinstance(polars, pl.DataFrame) and polars.columns == ["y", "x", "g"]
    assert regression.fit("y ~ x", table.to_xarray()).sample(4).y.shape == (4,)
    arrays = regression.fit_arrays(table.x.to_numpy(), table.y.to_numpy()).sample(4)
    assert arrays.shape == (4, 2) and np.isin(arrays[:, 1], table.x).all()


def dirty(name="y"):
    table = make_table("gaussian").set_axis(pd.date_range("2024-01-01", periods=150))
    table.loc["2024-01-05", "y"] += 20
    table.loc["2024-01-07", "x"] = np.nan
    return table.rename(columns={"y": name})


def test_diagnostics_line_up_with_the_input():
    table = dirty()
    fit = regression.fit("y ~ x + g", table)
    rows = fit.diagnostics()
    assert rows.columns.tolist() == ["tail_probability", "outlier", "score", "weight", "leverage"]
    assert table[fit.outliers].index.tolist() == [pd.Timestamp("2024-01-05")]
    assert rows.loc["2024-01-07"].isna().all() and rows.weight["2024-01-05"] == 0
    np.testing.assert_allclose(fit.resid + fit.fittedvalues, table.y.where(table.x.notna()))
    assert fit.df_resid == 150 - 2 - 4
    assert fit.to_xarray().outlier.sum() == 1


def test_the_summary_is_the_familiar_one():
    fit = fitted()
    lines = [line.split() for line in str(fit.summary()).splitlines()]
    assert ["estimate", "std", "err", "t", "P>|t|", "[0.025", "0.975]"] in lines
    row = next(line[1:] for line in lines if line[0] == "x")
    expected = [fit.params.x, fit.bse.x, fit.tvalues.x, fit.pvalues.x, *fit.conf_int().loc["x"]]
    np.testing.assert_allclose(np.array(row, float), expected, atol=5e-4)
    assert ["Scale", f"{fit.scale:.4f}"] in [line[:2] for line in lines]


def test_the_summary_says_whose_units_the_bandwidth_has():
    given = regression.fit("y ~ x", make_table("gaussian"), kernel=mmdapps.kernels.Gaussian(2.0))
    assert "each row's standard deviations" in str(fitted().summary())
    assert "each row's standard deviations" not in str(given.summary())


@pytest.mark.parametrize("stars", [False, True])
def test_fits_work_in_summary_col(stars):
    fits = [
        fitted(),
        fitted("poisson", "y ~ x + g"),
        smf.ols("y ~ x", make_table("gaussian")).fit(),
    ]
    text = summary_col(fits, stars=stars, info_dict={"N": lambda fit: f"{fit.nobs:.0f}"}).as_text()
    assert f"{fitted().params.x:.4f}" + "***" * stars in text
    assert f"({fits[1].bse['g[T.c]']:.4f})" in text


def test_a_redundant_column_is_named_and_harms_nothing_else():
    table = make_table("gaussian").assign(twice=lambda t: 2 * t.x)
    with pytest.warns(mmdapps.IdentificationWarning, match="Redundant.*: twice"):
        fit = regression.fit("y ~ x + twice + g", table)
    assert np.isnan(fit.pvalues.twice) and fit.df_resid == fitted().df_resid
    found = fit.predict({"x": 1, "twice": 2, "g": "a"}, interval="confidence")
    kept = ["Intercept", "x"]
    assert found.mean_se.item() ** 2 == pytest.approx(fit.cov_params().loc[kept, kept].sum().sum())
    assert fit.wald_test("x").pvalue == pytest.approx(fit.pvalues.x)
    with pytest.raises(ValueError, match="do not identify twice"):
        fit.wald_test("twice = 0")


def test_overdispersion_is_called_so():
    with pytest.warns(mmdapps.FitWarning, match="overdispersion.*negative_binomial"):
        fit = regression.fit("y ~ x + g", make_table("negative_binomial"), "poisson")
    assert "overdispersion" in str(fit.summary())


def test_an_exact_fit():
    x = np.arange(20.0)
    fit = regression.fit_arrays(x, np.where(x < 3, 50, 1 + 2 * x))
    assert fit.scale == 0 and "The fit is exact" in str(fit.summary())
    np.testing.assert_allclose(fit.predict([30], interval="prediction"), [[61, 0, 61, 61]])
    fit.plot().canvas.draw()


def test_a_fixed_coefficient_has_no_test():
    fit = regression.fit("y ~ x + g", make_table("gaussian"), fixed={"x": 0.5})
    assert fit.params.x == 0.5 and np.isnan(fit.tvalues.x) and fit.df_resid == 147


def test_the_inherited_methods_work():
    fit = regression.fit("y ~ x + g", dirty(), cov_type="sandwich")
    # The standard deviation of 100 replicates has a relative error of 7%.
    np.testing.assert_allclose(fit.bootstrap(100).bse, fit.bse, rtol=4 * 0.07)
    assert 0 < fit.gof(9).pvalue <= 1
    assert fit.profile("x").idxmin() == pytest.approx(fit.params.x, abs=fit.bse.x / 4)


def test_users_text_stays_text():
    name = "<b>$\\bad_{x}$ & 5%"
    fit = regression.fit_arrays(dirty().x.rename(name), dirty(name)[name])
    assert "<b>" not in fit.summary().as_html()
    assert "\\bad" not in fit.summary().as_latex()
    figure = fit.plot()
    figure.canvas.draw()
    assert [axis.get_title() for axis in figure.axes] == ["Residuals", "Weights", "Leverage"]
    assert [text.get_text() for text in figure.axes[0].texts] == ["2024-01-05"]


def test_a_far_row_does_not_flatten_the_plot():
    table = make_table("gaussian", 12_000)
    table.loc[3, "x"] = 1e12
    axis = regression.fit("y ~ x + g", table).plot().axes[0]
    assert np.abs([axis.get_xlim(), axis.get_ylim()]).max() < 20
    assert sum(len(points.get_offsets()) for points in axis.collections) < 6000


def line(p, x, u):
    return p.a + p.b * x.x + p.sd * special.ndtri(u[:, 0])


def test_a_simulators_intervals_are_those_of_the_line_that_it_simulates(tmp_path):
    model = regression.Simulator(line, {"a": (None, None), "b": (None, None), "sd": (0, None)})
    table = make_table("gaussian")
    fit = regression.fit("y ~ x", table, model)
    assert fit.params.equals(regression.fit_arrays(table[["x"]], table.y, model).params)
    design = np.column_stack([np.ones(3), NEW.x, np.zeros(3)])
    variance = np.diag(design @ fit.cov_params() @ design.T)
    found, spread = fit.predict(NEW, interval="prediction"), np.sqrt(variance + fit.params.sd**2)
    np.testing.assert_allclose(found[["mean", "mean_se"]].T, [design @ fit.params, variance**0.5])
    # The 2.5% quantile of 4,000 normal draws has a standard error of 0.042.
    for end, expected in zip(["lower", "upper"], stats.t.interval(0.95, fit.df_resid), strict=True):
        np.testing.assert_allclose((found[end] - found["mean"]) / spread, expected, atol=4 * 0.042)
    assert fit.sample(3).columns.tolist() == ["y", "x"]
    fit.plot().canvas.draw()

    fit.save(tmp_path / "fit.json", data=True)
    assert str(mmdapps.load(tmp_path / "fit.json").summary()) == str(fit.summary())
    with pytest.raises(ValueError, match="model="):
        mmdapps.load(tmp_path / "fit.json").predict(NEW)
    loaded = mmdapps.load(tmp_path / "fit.json", model=model)
    assert loaded.predict(NEW, interval="prediction").equals(found)
    assert loaded.bootstrap(2).params.equals(fit.bootstrap(2).params)
