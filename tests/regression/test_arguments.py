import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from mmdapps import regression
from mmdapps.kernels import Gaussian
from mmdapps.regression.linear import LinearProblem


def make_table(count=200):
    rng = np.random.default_rng(0)
    x, z, years = rng.normal(size=count), rng.normal(size=count), rng.uniform(1, 4, count)
    trials = rng.integers(3, 20, count)
    wins = rng.binomial(trials, 1 / (1 + np.exp(-x)))
    columns = {
        "x": x,
        "z": z,
        "y": x + z + rng.normal(size=count),
        "years": years,
        "claims": rng.poisson(years * np.exp(1 + x / 2) * rng.gamma(2, 1 / 2, count)),
        "n": trials,
        "wins": wins,
        "losses": trials - wins,
        "won": x + rng.logistic(size=count) > 0,
        "firm": rng.choice(list("abcdefghijkl"), count),
    }
    return pd.DataFrame(columns, index=np.arange(count) + 1000)


TABLE = make_table()
X, Y = TABLE[["x", "z"]].to_numpy(), TABLE.y.to_numpy()


def same(fit, other):
    np.testing.assert_allclose([fit.params, fit.bse], [other.params, other.bse], rtol=1e-7)


def changed(column, value):
    return TABLE.assign(**{column: TABLE[column].astype(float).mask(TABLE.index == 1007, value)})


@pytest.mark.parametrize(
    ("covariates", "response", "names"),
    [
        (X, Y, ["x1", "x2"]),
        (X.tolist(), Y[:, None], ["x1", "x2"]),
        (TABLE[["x", "z"]], TABLE.y[::-1], ["x", "z"]),
        ({"x": X[:, 0], "z": X[:, 1]}, list(Y), ["x", "z"]),
        (pl.DataFrame(X, ["x", "z"]), pl.Series("y", Y), ["x", "z"]),
        (xr.DataArray(TABLE[["x", "z"]]), TABLE.y[::-1].to_xarray(), ["x", "z"]),
    ],
)
def test_arrays_give_the_formulas_fit(covariates, response, names):
    fit, reference = regression.fit_arrays(covariates, response), regression.fit("y ~ x + z", TABLE)
    same(fit, reference)
    assert fit.params.index.tolist() == ["Intercept", *names]
    np.testing.assert_allclose(fit.predict(covariates), reference.fittedvalues)
    np.testing.assert_allclose(fit.predict(X[3]), reference.fittedvalues.iloc[3])


def test_new_columns_are_matched_by_name():
    fit = regression.fit_arrays(TABLE[["x", "z"]], TABLE.y, intercept=False)
    np.testing.assert_allclose(fit.predict(TABLE[["firm", "z", "x"]]), X @ fit.params)
    with pytest.raises(ValueError, match="no column 'z'"):
        fit.predict(TABLE[["x", "y"]])
    with pytest.raises(ValueError, match=r"3 column.*the fit had 2"):
        fit.predict(np.ones((4, 3)))


@given(st.permutations(range(len(TABLE))))
def test_a_series_is_matched_by_label(order):
    def fitted(years, firm):
        return regression.fit(
            "claims ~ x", TABLE[20:], "negative binomial", exposure=years, groups=firm
        )

    shuffled = TABLE.iloc[order]
    same(fitted(shuffled.years, shuffled.firm), fitted("years", "firm"))


def test_exposure_is_a_logarithmic_offset_and_may_be_a_column_of_x():
    fit = regression.fit_arrays(
        TABLE[["x", "years"]], TABLE.claims, "negative_binomial", exposure="years"
    )
    offset = np.log(TABLE.years.to_numpy())
    same(fit, regression.fit("claims ~ x", TABLE, "negative_binomial", offset=offset))
    np.testing.assert_allclose(fit.predict(TABLE), fit.fittedvalues)


@pytest.mark.parametrize("argument", ["offset", "groups", "sample_weight", "trials"])
def test_a_gap_in_another_argument_drops_its_row(argument):
    table, options = changed("n", np.nan), {"trials": TABLE.n, argument: "n"}
    table["n"] /= 100 if argument == "offset" else 1
    fit = regression.fit("wins ~ center(x)", table, "binomial", **options)
    same(fit, regression.fit("wins ~ center(x)", table.dropna(), "binomial", **options))
    assert fit.outliers.index[fit.outliers.isna()].tolist() == [1007]


def test_the_ways_to_give_binomial_counts_agree():
    fit = regression.fit("wins ~ x", TABLE, "binomial", trials="n")
    same(fit, regression.fit("wins + losses ~ x", TABLE, "binomial"))
    same(fit, regression.fit_arrays(TABLE.x, TABLE[["wins", "losses"]].to_numpy(), "logistic"))
    idle = pd.concat([TABLE, TABLE[:2].assign(wins=0, losses=0)], ignore_index=True)
    np.testing.assert_allclose(
        regression.fit("wins + losses ~ x", idle, "binomial").params, fit.params
    )


@pytest.mark.parametrize(
    ("response", "note"),
    [
        (TABLE.won, "1 is True, and 0 is False"),
        (TABLE.won.map({True: "yes", False: "no"}), "1 is 'yes', and 0 is 'no'"),
        (pd.Categorical.from_codes(TABLE.won * 2, ["z", "unused", "a"]), "1 is 'a', and 0 is 'z'"),
    ],
)
def test_a_response_of_two_levels(response, note):
    reference = regression.fit_arrays(TABLE.x, TABLE.won * 1, "logistic")
    for fit in (
        regression.fit("r ~ x", TABLE.assign(r=response), "binomial"),
        regression.fit_arrays(TABLE.x, response, "binomial"),
    ):
        same(fit, reference)
        assert note in str(fit.summary())
        assert set(fit.sample(50, rng=0).iloc[:, 0]) == set(response)


@pytest.mark.parametrize(
    ("response", "foreign", "family", "options"),
    [
        ("y", sm.families.Gaussian(), "Gaussian", {}),
        ("won", sm.families.Binomial(sm.families.links.Probit()), "logistic", {"link": "probit"}),
        ("won", sm.families.Binomial(sm.families.links.CLogLog()), "logistic", {"link": "cloglog"}),
        ("years", sm.families.Gamma(), "gamma", {"link": "inverse"}),
        ("years", sm.families.Gamma(sm.families.links.Log()), "gamma", {}),
        (
            "claims",
            sm.families.NegativeBinomial(alpha=0.7),
            "negative-binomial",
            {"fixed": {"scale": 0.7}},
        ),
    ],
)
def test_a_statsmodels_family_brings_its_link(response, foreign, family, options):
    formula = f"{response} ~ x"
    same(regression.fit(formula, TABLE, foreign), regression.fit(formula, TABLE, family, **options))


@pytest.mark.parametrize(
    ("dated", "options", "name"),
    [
        (False, {}, "sandwich"),
        (True, {}, "HAC"),
        (True, {"cov_type": "sandwich"}, "sandwich"),
        (False, {"cov_type": "hac"}, "HAC"),
        (True, {"groups": "firm"}, "cluster (12 groups), with 11 degrees"),
    ],
)
def test_the_kind_of_standard_errors(dated, options, name):
    table = TABLE.set_axis(pd.date_range("2020", periods=len(TABLE))) if dated else TABLE
    assert f"Standard errors    {name}" in str(regression.fit("y ~ x", table, **options).summary())


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(LinearProblem, "solve", lambda *_: pytest.fail("The fit began."))


@pytest.mark.parametrize(
    ("formula", "table", "options", "message"),
    [
        ("y ~ x", TABLE, {"family": "poison"}, "Did you mean 'poisson'"),
        ("y ~ x", TABLE, {"family": sm.families.Tweedie()}, "Unknown family 'tweedie'"),
        ("y ~ x", TABLE, {"family": sm.families.Poisson}, "a statsmodels family such as"),
        ("y ~ x", TABLE, {"link": "logit"}, "link for the gaussian family"),
        ("y ~ x", TABLE, {"ofset": 1}, "Did you mean 'offset'"),
        ("y ~ x", TABLE, {"offset": "yeras"}, "Did you mean 'years'"),
        ("y ~ x", TABLE, {"offset": "firm"}, "offset is not numeric"),
        ("y ~ x", TABLE, {"offset": Y[1:]}, "each of 200 rows"),
        ("y ~ x", TABLE, {"offset": pd.Series(Y)}, "index of offset does not match"),
        ("y ~ x", TABLE, {"exposure": "years"}, 'exposure needs link="log"'),
        ("y ~ x", TABLE, {"trials": "n"}, 'trials needs family="binomial"'),
        ("y ~ x", TABLE, {"cov_type": "cluster"}, "needs groups="),
        ("y ~ x", TABLE, {"cov_type": "hac", "groups": "firm"}, "Leave out one"),
        ("y ~ x", TABLE, {"groups": ["a"] * 200}, "1 cluster"),
        ("y ~ x", TABLE, {"efficiency": 95}, "between 0 and 1"),
        ("y ~ x", TABLE, {"efficiency": 0.9, "kernel": Gaussian(1)}, "chooses the bandwidth"),
        ("y ~ x", TABLE, {"kernel": lambda a, b: a @ b.T}, "built-in kernel"),
        ("y ~ x", TABLE, {"kernel": Gaussian([1, 2])}, "2 bandwidths"),
        ("y ~ x", TABLE, {"covariate_kernel": True}, "covariate_kernel must be a built-in"),
        ("y ~ x", TABLE, {"fixed": {"intercept": 0}}, "Did you mean 'Intercept'"),
        ("y ~ x", TABLE, {"fixed": {"scale": -1}}, r"fixed\['scale'\]"),
        ("claims ~ x", TABLE, {"family": "poisson", "start": {"scale": 1}}, "Unknown parameter"),
        ("y ~ x", changed("x", np.inf), {}, "infinite.*column 'x', row 1007"),
        ("y ~ center(x)", changed("x", np.inf), {}, "infinite.*column 'x', row 1007"),
        ("y ~ x", changed("y", -np.inf), {}, "infinite.*column 'y', row 1007"),
        ("y ~ x", changed("z", np.inf), {"offset": "z"}, "infinite.*column 'z', row 1007"),
        ("y ~ x", changed("x", np.nan), {"missing": "raise"}, "missing.*column 'x', row 1007"),
        ("y ~ x", changed("n", -1), {"sample_weight": "n"}, "'n' must be 0 or more.* row 1007"),
        ("y ~ x", TABLE.assign(y=3), {}, "'y' is constant: every value is 3"),
        ("won ~ x", TABLE.assign(won=True), {"family": "logistic"}, "every value is True"),
        ("y ~ x + z", TABLE[:3], {}, "at least 4"),
        ("y ~ x", TABLE[:0], {}, "empty"),
        ("y ~ x", X, {}, "fit_arrays"),
        (TABLE, "y ~ x", {}, "first argument must be a formula"),
        ("claims ~ x", changed("claims", 0.5), {"family": "poisson"}, "whole.*0.5 in row 1007"),
        ("years ~ x", changed("years", 0), {"family": "gamma"}, "'years' must be positive.*1007"),
        ("years ~ x", TABLE, {"family": "beta"}, "strictly between 0 and 1"),
        ("wins ~ x", TABLE, {"family": "binomial"}, "0 or 1.*trials="),
        ("firm ~ x", TABLE, {"family": "logistic"}, "2 levels, and has 12"),
        ("wins ~ x", changed("wins", 99), {"family": "binomial", "trials": "n"}, "99 in row 1007"),
        ("wins ~ x", changed("n", 20.5), {"family": "binomial", "trials": "n"}, "whole number"),
        ("wins + losses ~ x", changed("losses", -1), {"family": "binomial"}, "'losses'.*1007"),
        ("wins + losses ~ x", TABLE, {"family": "binomial", "trials": "n"}, "without trials="),
        (
            "n ~ x",
            changed("years", 0),
            {"family": "poisson", "exposure": "years"},
            "positive.*1007",
        ),
    ],
)
def test_bad_input_is_refused_before_any_work(formula, table, options, message, no_work):
    with pytest.raises((ValueError, TypeError), match=message):
        regression.fit(formula, table, **options)


@pytest.mark.parametrize(
    ("covariates", "response", "options", "message"),
    [
        (X.T, Y, {}, r"shape \(2, 200\).*transposed"),
        (X, Y[1:], {}, "y needs one value for each of 200 rows"),
        (X, None, {}, "y needs one value"),
        (X, X, {}, "2 columns"),
        (changed("z", np.inf)[["x", "z"]], Y, {}, "infinite.*column 'z', row 1007"),
        (X, changed("y", np.inf).y.to_numpy(), {}, "infinite.*column 'y', row 7"),
        (X, changed("y", np.nan).y.to_numpy(), {"missing": "raise"}, "missing.*row 7"),
        (TABLE[["x", "firm"]], Y, {}, "'firm' of X is not numeric"),
        (TABLE[["x"]].assign(Intercept=1), Y, {}, "intercept=False"),
        ({"x": Y, "t": pd.date_range("2020", periods=200)}, Y, {}, "'t' of X holds dates"),
        (X, Y, {"groups": "firm"}, "the data have no names"),
        (X, Y, {"intercept": "no"}, "True or False"),
        (X[:1], Y[:1], {}, "at least 4"),
        (X * np.nan, Y, {}, "0 complete row"),
        ("y ~ x", TABLE, {}, "regression.fit"),
    ],
)
def test_bad_arrays_are_refused_before_any_work(covariates, response, options, message, no_work):
    with pytest.raises((ValueError, TypeError), match=message):
        regression.fit_arrays(covariates, response, **options)


@pytest.mark.parametrize("container", [np.array, pd.DataFrame, pl.DataFrame, np.float32])
def test_arrays_are_copied_once(container, monkeypatch):
    values = np.random.default_rng(0).normal(size=(300_000, 21))
    covariates = container(values[:, 1:])

    def stop(problem):
        raise StopIteration(tracemalloc.get_traced_memory()[1])

    monkeypatch.setattr(LinearProblem, "solve", stop)
    tracemalloc.start()
    try:
        with pytest.raises(StopIteration) as stopped:
            regression.fit_arrays(covariates, values[:, 0])
    finally:
        tracemalloc.stop()
    assert stopped.value.value < 1.5 * values.nbytes


def test_fitting_arrays_imports_nothing_heavy():
    script = (
        "import sys, numpy as np; from mmdapps import regression; "
        "regression.fit_arrays(*np.random.default_rng(0).normal(size=(2, 50))).summary(); "
        "assert not {'formulaic', 'scipy.stats', 'statsmodels', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
