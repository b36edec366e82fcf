import pickle

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import mmdapps
from mmdapps import regression


def make_table(count=240):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "x": rng.normal(size=count),
            "z": rng.uniform(1, 5, count),
            "g": rng.choice(["a", "b", "c"], count),
            "k": rng.integers(1, 4, count),
        },
        index=[f"r{i}" for i in range(count)],
    )
    return table.assign(y=1 + 2 * table.x - table.z + (table.g == "b") + rng.normal(size=count))


TABLE = make_table()
FORMULAS = [
    "y ~ x + z + g",
    "y ~ 0 + g + x",
    "y ~ x * g + C(k) + z",
    "y ~ g / x + z",
    "y ~ center(x) + scale(z) + C(g, Treatment('b'))",
    "y ~ poly(x, 3) + np.log(z) + C(g, contr.sum)",
    "y ~ x + bs(z, df=5) + C(k, levels=[3, 1, 2])",
    "y ~ x + cr(z, df=3, constraints='center') + I(x > 0)",
    "y ~ x + I(center(z) ** 2) + z + g:C(k)",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_design_is_formulaics_own_for_old_and_new_rows(formula):
    fit, design = regression.fit(formula, TABLE), formulaic.model_matrix(formula, TABLE).rhs
    assert fit.params.index.tolist() == design.columns.tolist()
    expected = design @ fit.params
    np.testing.assert_allclose(fit.fittedvalues, expected, atol=1e-9)
    pd.testing.assert_series_equal(fit.predict(TABLE[7:9].drop(columns="y")), expected[7:9])


@pytest.mark.parametrize("formula", FORMULAS[:3])
def test_clean_data_give_statsmodels_answer(formula):
    fit, peer = regression.fit(formula, TABLE), smf.ols(formula, TABLE).fit()
    # At 90% efficiency, the difference has a third of the standard error as its own.
    assert ((fit.params - peer.params) / peer.bse).abs().lt(4 / 3).all()


@given(st.sampled_from(FORMULAS), st.integers(0, 2**16))
def test_gaps_change_nothing_but_the_rows(formula, seed):
    gaps = np.random.default_rng(seed).random((len(TABLE), 3)) < 0.05
    gappy = TABLE.copy()
    gappy[["y", "x", "g"]] = TABLE[["y", "x", "g"]].mask(gaps)
    lost = gaps[:, :2].any(axis=1) | (gaps[:, 2] & ("g" in formula.replace("log", "")))
    fit, reference = regression.fit(formula, gappy), regression.fit(formula, gappy[~lost])
    pd.testing.assert_series_equal(fit.params, reference.params)
    assert fit.outliers.index.equals(TABLE.index)
    assert fit.outliers.isna().tolist() == fit.resid.isna().tolist() == lost.tolist()
    assert f"{lost.sum()} row(s) dropped for missing values" in str(fit.summary())
    np.testing.assert_allclose(fit.predict(gappy)[~lost], fit.fittedvalues[~lost])


def test_a_spline_takes_the_dropped_rows_but_does_not_extrapolate():
    fit = regression.fit("y ~ x + bs(z, df=4)", table := TABLE.assign(y=TABLE.y[TABLE.z < 4.9]))
    assert fit.predict(table).notna().all()
    with pytest.raises(ValueError, match="extrapolation"):
        fit.predict({"x": 0, "z": 6})


def test_lags_see_the_rows_that_are_dropped():
    table = TABLE.assign(y=TABLE.y.mask(TABLE.index == "r5"))
    fit = regression.fit("y ~ center(lag(x)) + x + z", table)
    reference = regression.fit("y ~ center(w) + x + z", table.assign(w=table.x.shift()))
    np.testing.assert_allclose(fit.params, reference.params)


def test_a_gap_survives_a_comparison_unless_the_formula_fills_it():
    table = TABLE.assign(x=TABLE.x.mask(TABLE.k == 1))
    assert regression.fit("y ~ I(x > 0)", table).nobs == table.x.count()
    assert regression.fit("y ~ x.fillna(0)", table).nobs == len(table)


def test_undefined_values_are_dropped_with_a_warning():
    with pytest.warns(mmdapps.FitWarning, match=r"'log\(x\)' is undefined in \d+ row"):
        assert regression.fit("y ~ log(x) + z", TABLE).nobs == (TABLE.x > 0).sum()


def test_the_callers_functions_and_variables_are_visible():
    def twice(values):
        return 2 * values

    shift, scale, other = 3.0, "no function", TABLE.z[::-1]  # noqa: F841
    fit = regression.fit("y ~ twice(x - shift) + scale(other)", TABLE)
    reference = regression.fit("y ~ I(2 * (x - 3)) + scale(z)", TABLE)
    np.testing.assert_allclose(fit.params, reference.params)
    new = TABLE[:3].assign(other=TABLE.z, shift=99)
    np.testing.assert_allclose(fit.predict(new), reference.predict(new))
    with pytest.raises(ValueError, match="no column 'other'"):
        fit.predict(TABLE)


def test_odd_names_and_the_dot():
    table = TABLE.rename(columns={"x": "wind speed", "z": "C"}).assign(w=1)
    fit = regression.fit("y ~ `wind speed` + I(Q('wind speed') * `C`) + C + C(k)", table)
    np.testing.assert_allclose(
        fit.params, regression.fit("y ~ x + I(x*z) + z + C(k)", TABLE).params
    )
    every = regression.fit("y ~ . - k", table, sample_weight="w").params.index.tolist()
    assert every == ["Intercept", "wind speed", "C", "g[T.b]", "g[T.c]"]


@pytest.mark.parametrize(("column", "level"), [("g", "d"), ("k", 9)])
def test_an_unseen_level_is_refused(column, level):
    fit = regression.fit("y ~ x + g + C(k)", TABLE)
    with pytest.raises(ValueError, match=f"Row r0 has a level .* {level!r}"):
        fit.predict(TABLE[:1].assign(**{column: level}))


def test_levels_without_a_row_are_left_out():
    table = TABLE.assign(g=pd.Categorical(TABLE.g, ["none", "c", "b", "a"]))
    assert regression.fit("y ~ g", table).params.index.tolist() == ["Intercept", "g[T.b]", "g[T.a]"]
    for fit in (
        regression.fit("y ~ g", table.assign(y=table.y.mask(table.g == "c"))),
        regression.fit("y ~ g", table, sample_weight=table.g != "c"),
    ):
        assert fit.params.index.tolist() == ["Intercept", "g[T.a]"]
        with pytest.raises(ValueError, match="not seen"):
            fit.predict({"g": "c"})


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table.to_dict("list"),
        lambda table: pl.DataFrame(table.to_dict("list")),
        lambda table: pl.DataFrame(table.to_dict("list")).cast({"g": pl.Enum(["a", "b", "c"])}),
        lambda table: table.to_xarray(),
        lambda table: table.to_records(),
        lambda table: table.convert_dtypes(),
        lambda table: table.astype(object).assign(k=table.k.astype("int8")),
        lambda table: table.set_index("g"),
        lambda table: table.set_axis(["same"] * len(table)),
    ],
)
def test_every_container_gives_the_same_fit(convert):
    formula, data = "y ~ x + I((k * 100) ** 2) + g + np.log(z)", convert(TABLE)
    before, reference = pickle.dumps(TABLE), regression.fit(formula, TABLE)
    fit = regression.fit(formula, data)
    pd.testing.assert_series_equal(fit.params, reference.params)
    np.testing.assert_allclose(fit.predict(data), reference.fittedvalues)
    assert pickle.dumps(TABLE) == before


def test_a_fit_keeps_its_own_copy_and_pickles():
    table = TABLE.copy()
    fit = regression.fit("y ~ center(x) + np.log(z) + g", table)
    before = fit.sample(5, rng=0)
    table.iloc[:, :2] = 1.0
    again = pickle.loads(pickle.dumps(fit))
    assert again.sample(5, rng=0).equals(before)
    assert again.predict(TABLE.iloc[3]).item() == pytest.approx(fit.fittedvalues.iloc[3])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ xx", "Unknown name in the formula: 'xx'|Unknown column .* 'xx'. Did you mean 'x'"),
        ("y ~ log(zz)", "'zz'. Did you mean 'z'"),
        ("x + z", "response ~ terms"),
        ("y ~ x | z", "response ~ terms"),
        ("y ~ (x", "Cannot read the formula"),
        ("y ~ 0", "no coefficient"),
        ("y + z ~ x", "2 columns"),
        ("g ~ x", "'g' is not numeric"),
        ("y ~ log(k - 1)", r"infinite value.*'log\(k - 1\)', row r"),
        ("y ~ log(g)", r"Cannot evaluate 'log\(g\)'"),
        ("y ~ C(g, levels=['a', 'b'])", "'c' is not among its levels"),
        ("y ~ C(g, Treatment('d'))", "d"),
        ("y ~ text", "text with 240 values.*Convert it"),
        ("y ~ day", "Convert them to numbers"),
        ("y ~ x + blank", "'blank' is missing in every row"),
    ],
)
def test_a_bad_formula_says_what_is_wrong(formula, message):
    days = pd.date_range("2020", periods=len(TABLE))
    table = TABLE.assign(text=TABLE.x.astype(str), day=days, blank=np.nan)
    with pytest.raises((ValueError, TypeError), match=message):
        regression.fit(formula, table)
