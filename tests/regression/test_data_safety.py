"""What a saved regression reveals, and inputs that are missing, extreme or hold escapes."""

import copy
import io
import json
import pickle
import threading
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import pytest
from formulaic.transforms import stateful_transform
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import mmdapps
from mmdapps import regression
from mmdapps.regression.formula import learn
from mmdapps.regression.inputs import Sheet


def make_table(row_count=200, seed=0):
    rng = np.random.default_rng(seed)
    x, k = rng.normal(5, 2, row_count), rng.integers(1, 9, row_count)
    columns = {"x": x, "k": k, "g": rng.choice(list("abc"), row_count)}
    return pd.DataFrame(columns | {"y": np.sin(x) + k + rng.normal(size=row_count)})


TABLE = make_table()
SALARIES = np.random.default_rng(1).normal(5, 1, 60)
KNOTS, CODES = [4.25, 6.125], [2, 3, 5]


def find_saved_numbers(fit):
    fit.save(buffer := io.StringIO())
    numbers = []
    json.loads(buffer.getvalue(), parse_float=lambda token: numbers.append(float(token)))
    return np.array(numbers)


@stateful_transform
def rank_in_training(values, _state=None):
    return np.searchsorted(_state.setdefault("sorted", np.sort(values)), values)


@pytest.mark.parametrize(
    ("term", "data"),
    [
        ("I(x - SALARIES.mean())", False),
        ("I(x - SALARIES.max())", False),
        ("np.searchsorted(np.sort(SALARIES), x)", False),
        ("x.apply(lambda v: (SALARIES < v).mean())", False),
        ("center(x) + scale(y.shift()) + poly(k, 2)", False),
        ("bs(x, df=4)", False),
        ("bs(x, knots=KNOTS, lower_bound=-9)", False),
        ("bs(x, knots=np.quantile(x, [0.5]))", False),
        ("cr(x, knots=KNOTS, lower_bound=-9, upper_bound=19, constraints='center')", False),
        ("I((x - x.min()) / x.max())", True),
        ("I(x > x.quantile(0.5, interpolation='lower'))", True),
        ("x.isin(x.nlargest(20).tolist())", True),
        ("rank_in_training(x)", True),
    ],
)
def test_file_holds_no_data_value_and_predicts(term, data, tmp_path):
    fit = regression.fit(f"y ~ {term}", TABLE)
    private_values = np.concatenate([TABLE.x, TABLE.y, SALARIES])
    assert np.abs(find_saved_numbers(fit)[:, None] - private_values).min() > 1e-9
    fit.save(path := tmp_path / "fit.json", data=data)
    actual = mmdapps.load(path, formula=f"y ~ {term}").predict(TABLE[:9])
    np.testing.assert_allclose(actual, fit.fittedvalues[:9])


@pytest.mark.parametrize("length", [60, len(TABLE)])
def test_mean_of_a_callers_vector_predicts_without_the_vector(length, tmp_path):
    wages = np.random.default_rng(2).normal(size=length)
    fit = regression.fit("y ~ I(x - wages.mean())", TABLE)
    fit.save(path := tmp_path / "fit.json")
    expected = fit.params.iloc[0] + fit.params.iloc[1] * (3 - wages.mean())
    assert mmdapps.load(path).predict({"x": 3}).item() == pytest.approx(expected)
    assert not np.isin(wages, find_saved_numbers(fit)).any()


def test_only_short_option_lists_are_saved():
    customers = list(range(4, 500))  # noqa: F841
    fit = regression.fit("y ~ bs(x, knots=KNOTS) + k.isin(CODES) + k.isin(customers)", TABLE)
    fit.save(buffer := io.StringIO())
    context = json.loads(buffer.getvalue())["model"]["design"]["context"]
    assert context == {"KNOTS": KNOTS, "CODES": CODES}


@given(st.integers(0, 4), st.integers(0, 4), st.booleans(), st.booleans())
def test_padded_spline_equals_formulaics_basis(degree, knot_count, has_intercept, is_tied):
    table = TABLE.assign(x=TABLE.x.clip(4.2)) if is_tied else TABLE
    options = f"df={degree + knot_count + 1}, degree={degree}, include_intercept={has_intercept}"
    formula = f"y ~ 0 + bs(x, {options})"
    complete_mask = np.ones(len(table), bool)
    fitted = learn(formula, Sheet.of(table), {}, complete_mask, [], intercept=True).formula
    actual = fitted.design(table)[0]
    np.testing.assert_allclose(actual, formulaic.model_matrix(formula, table).rhs, atol=1e-9)


def test_loaded_spline_rejects_values_far_beyond_its_range(tmp_path):
    regression.fit("y ~ bs(x, df=5)", TABLE).save(path := tmp_path / "fit.json")
    with pytest.raises(ValueError, match="extrapolation"):
        mmdapps.load(path).predict({"x": TABLE.x.max() + np.ptp(TABLE.x) / 4})


@pytest.mark.parametrize("name", ["powers", "statistics"])
def test_version_1_file_predicts_as_its_release_did(name, recwarn):
    """The files were written by the first release, and are never rewritten."""
    directory = Path(__file__).parent / "saved"
    formula, expected = json.loads((directory / "v1_predictions.json").read_text())[name]
    fit = mmdapps.load(directory / f"v1_{name}.json", formula=formula)
    np.testing.assert_allclose(fit.predict(TABLE[:5]), expected)
    assert ["version 1 file" in str(each.message) for each in recwarn] == [True] * (
        name == "statistics"
    )


def test_results_with_modules_and_local_functions_pickle_and_copy(tmp_path):
    def halve(values):
        return values / 2

    square = lambda values: values**2  # noqa: E731, F841
    formula = "y ~ halve(x) + square(k) + special.erf(x - 5) + pd.cut(k, [0, 4, 9]) + C(g, Sum)"
    fit = regression.fit(formula, TABLE)
    fit.save(path := tmp_path / "fit.json", data=True)
    for original in fit, mmdapps.load(path, formula=formula):
        results = original, original.predict(TABLE), original.wald_test("halve(x) = 0")
        for duplicate, prediction, test in (
            pickle.loads(pickle.dumps(results)),
            copy.deepcopy(results),
        ):
            np.testing.assert_allclose(duplicate.predict(TABLE), prediction)
            assert duplicate.model.design.context["special"] is special
            assert test == results[2]


def test_fit_with_an_unpicklable_name_keeps_its_estimates():
    lock = threading.Lock()

    def halve(values):
        with lock:
            return values / 2

    fit = regression.fit("y ~ halve(x)", TABLE)
    assert copy.deepcopy(fit).predict(TABLE).equals(fit.predict(TABLE))
    duplicate = pickle.loads(pickle.dumps(fit))
    assert duplicate.params.equals(fit.params)
    with pytest.raises(ValueError, match="needs halve"):
        duplicate.predict(TABLE)


@pytest.mark.parametrize("column", ["x", "g", "y"])
def test_na_in_an_object_column_drops_its_row(column):
    table = TABLE.astype(object)
    table.loc[3, column] = pd.NA
    expected = regression.fit("y ~ center(x) + g", TABLE.drop(3)).params
    pd.testing.assert_series_equal(regression.fit("y ~ center(x) + g", table).params, expected)


@pytest.mark.parametrize("label", [None, np.nan, pd.NA])
def test_missing_column_label(label):
    table = TABLE[["y", "x", "k"]].set_axis(pd.Index(["y", "x", label], object), axis=1)
    assert regression.fit("y ~ x", table).params.equals(regression.fit("y ~ x", TABLE).params)
    with pytest.raises(ValueError, match="label is not a string"):
        regression.fit("y ~ .", table)


@pytest.mark.parametrize(("family", "response"), [("gaussian", "y"), ("poisson", "k")])
def test_one_extreme_covariate_is_flagged_and_has_an_interval(family, response):
    table = TABLE.assign(x=TABLE.x.mask(TABLE.index == 3, 1e200))
    fit = regression.fit(f"{response} ~ x", table, family)
    expected = regression.fit(f"{response} ~ x", TABLE.drop(3), family)
    assert fit.outliers[3]
    assert ((fit.params - expected.params).abs() < 0.1 * expected.bse).all()
    interval = fit.predict(interval="prediction").loc[3]
    assert interval.lower <= interval["mean"] <= interval.upper
    if family == "gaussian":
        assert interval.mean_se == pytest.approx(1e200 * fit.bse["x"])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("huge ~ x", "'huge' .* Change its unit"),
        ("y ~ huge", "'huge' .* Change its unit"),
        ("y ~ scale(huge)", "overflows"),
        ("y ~ poly(huge, 2)", "overflows"),
        ("y ~ I(huge / huge.std())", r"huge.std\(\) is infinite"),
        ("y ~ huge:I(huge + 1)", "overflows"),
    ],
)
def test_column_of_extreme_values_is_rejected(formula, message):
    with pytest.raises(ValueError, match=message):
        regression.fit(formula, TABLE.assign(huge=TABLE.y * 1e200))


ESCAPE = "a\x1b[2J\x07"


@pytest.mark.parametrize(
    ("column", "formula", "family"),
    [
        (TABLE.x.astype(str), "y ~ .", "gaussian"),
        (pd.date_range("2020", periods=len(TABLE)), "y ~ .", "gaussian"),
        (TABLE.x, f"`{ESCAPE}` ~ x", "logistic"),
        (TABLE.x, f"y ~ `{ESCAPE}`^2", "gaussian"),
        (TABLE.x, f"y ~ (`{ESCAPE}` + ", "gaussian"),
        (TABLE.x, f"y ~ `{ESCAPE}` x", "gaussian"),
        (TABLE.x, "y ~ absent", "gaussian"),
        (TABLE.g + ESCAPE, f"y ~ C(`{ESCAPE}`, Treatment('d'))", "gaussian"),
        (TABLE.x * 2, "y ~ x + .", "gaussian"),
        (TABLE.y, "I(y > 4) ~ .", "logistic"),
    ],
)
def test_messages_hold_no_terminal_escapes(column, formula, family):
    with pytest.raises((ValueError, TypeError, mmdapps.FitWarning)) as raised:
        regression.fit(formula, TABLE[["x", "y"]].assign(**{ESCAPE: column}), family)
    assert str(raised.value).replace("\n", "").isprintable()


def test_unseen_level_message_holds_no_terminal_escapes():
    fit = regression.fit("y ~ .", pd.DataFrame({"y": TABLE.y, ESCAPE: TABLE.g}))
    with pytest.raises(ValueError, match="not seen") as raised:
        fit.predict(pd.DataFrame({ESCAPE: [ESCAPE]}, [ESCAPE]))
    assert str(raised.value).isprintable()
