"""A term on new rows uses the training statistics, or raises."""

import copy
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mmdapps
from mmdapps import regression


def make_table(row_count=200, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(5, 2, row_count), rng.uniform(1, 3, row_count)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": rng.choice(list("abc"), row_count),
            "unit": np.arange(row_count) * 4 // row_count,
            "day": pd.date_range("2020", periods=row_count) + pd.Timedelta(days=seed),
            "y": x + z + rng.normal(size=row_count),
        }
    )


TRAIN, NEW = make_table(), make_table(40, seed=1)


def standardize_values(values):
    return (values - values.mean()) / values.std()


def winsorize(values):
    return values.clip(*values.quantile([0.01, 0.99]))


def clip_extremes(values):
    return values.clip(upper=values.mean() + 5 * values.std())


def cube(values):
    return values**3


def compute_midrange(values):
    return (values.min() + values.max()) / 2


def reload_fit(fit, directory, data=False, **options):
    fit.save(directory / "fit.json", data=data)
    return mmdapps.load(directory / "fit.json", **options)


# Each term, with its value on the rows `new` of a fit to `old`.
POOLED = {
    "I(x - x.mean())": lambda new, old: new.x - old.x.mean(),
    "I((x - np.mean(x)) / np.std(x))": lambda new, old: (new.x - old.x.mean()) / old.x.std(ddof=0),
    "I(x / len(x))": lambda new, old: new.x / len(old),
    "I(x / x.shape[0])": lambda new, old: new.x / len(old),
    "I(x - y[z > 2].mean())": lambda new, old: new.x - old.y[old.z > 2].mean(),
    "I(x / np.sqrt(sum(v * v for v in x)))": lambda new, old: new.x / np.linalg.norm(old.x),
}
UNPOOLED = {
    "I(x / max(x))": lambda new, old: new.x / old.x.max(),
    "I(x - x.iloc[0])": lambda new, old: new.x - old.x[0],
    "I(x > x.quantile(0.9))": lambda new, old: new.x > old.x.quantile(0.9),
    "I(x - compute_midrange(x))": lambda new, old: new.x - compute_midrange(old.x),
    "x.clip(*np.percentile(x, [20, 80]))": lambda new, old: new.x.clip(*old.x.quantile([0.2, 0.8])),
    "g.map(x.groupby(g).mean())": lambda new, old: new.g.map(old.groupby("g").x.mean()),
    "I((day - day.min()).dt.days)": lambda new, old: (new.day - old.day.min()).dt.days,
}


def predict_term(fit, values):
    return fit.params.iloc[0] + fit.params.iloc[1] * values


@pytest.mark.parametrize("term", POOLED | UNPOOLED)
def test_statistic_keeps_its_training_value(term, tmp_path):
    formula = f"y ~ {term}"
    fit = regression.fit(formula, TRAIN)
    expected = predict_term(fit, (POOLED | UNPOOLED)[term](NEW, TRAIN))
    copies = [fit, pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)]
    copies.append(reload_fit(fit, tmp_path, data=True, formula=formula))
    if term in POOLED:
        copies += [reload_fit(fit, tmp_path), reload_fit(fit, tmp_path, formula=formula)]
    for each in copies:
        np.testing.assert_allclose(each.predict(NEW.drop(columns="y")), expected)
        np.testing.assert_allclose(each.predict(NEW[:1]), expected[:1])


@pytest.mark.parametrize("term", UNPOOLED)
def test_omitted_statistic_is_not_recomputed(term, tmp_path):
    fit = regression.fit(f"y ~ {term}", TRAIN)
    for options in {}, {"formula": f"y ~ {term}"}:
        loaded = reload_fit(reload_fit(fit, tmp_path), tmp_path, data=False, **options)
        with pytest.raises(ValueError, match=f"{re.escape(term)}.*data=True"):
            loaded.predict(NEW)


@given(st.sampled_from([*POOLED, *UNPOOLED]), st.lists(st.integers(0, 199), min_size=1))
def test_prediction_of_training_rows_equals_fitted_values(term, indices):
    fit = regression.fit(f"y ~ {term} + z", TRAIN)
    np.testing.assert_allclose(fit.predict(TRAIN.iloc[indices]), fit.fittedvalues.iloc[indices])


@pytest.mark.parametrize(
    "term",
    [
        "standardize_values(x)",
        "winsorize(x)",
        "x.rank()",
        "x.cumsum()",
        "x.cummax()",
        "x.ewm(span=5).mean()",
        "x.rolling(5, min_periods=1).mean()",
        "pd.qcut(x, 4)",
        "pd.qcut(x, 4, labels=False)",
        "pd.cut(x, 3)",
        "x.groupby(g).transform('mean')",
        "x - x.groupby(unit).transform('mean')",
        "g.astype('category').cat.codes",
        "np.arange(len(x))",
        "x.apply(lambda v: v - x.mean())",
        "x.shift() + standardize_values(z)",
    ],
)
def test_row_dependent_term_predicts_only_the_training_table(term, tmp_path):
    fit = regression.fit(f"y ~ I({term})", TRAIN)
    loaded = reload_fit(fit, tmp_path, formula=f"y ~ I({term})")
    for each in fit, loaded, pickle.loads(pickle.dumps(fit)):
        np.testing.assert_allclose(each.predict(TRAIN), fit.fittedvalues)
        for new in NEW, NEW[:1], make_table(seed=2):
            with pytest.raises(ValueError, match=f"{re.escape(term)}.* depends on the other rows"):
                each.predict(new)


@pytest.mark.parametrize(
    "term",
    [
        "cube(x)",
        "x.apply(lambda v: v + 1)",
        "x.astype('float32')",
        "x * np.ones(len(x))",
        "x[x > 7].reindex(x.index).fillna(0)",
        "day.dt.day",
        "x.shift()",
        "x.shift(-2)",
        "x.diff()",
        "x.pct_change()",
        "x.rolling(5).std()",
        "x.shift().fillna(0)",
        "x.groupby(unit).shift()",
        "x.groupby(g).shift()",
        "cube(lag(x))",
    ],
)
@pytest.mark.filterwarnings("ignore:.*pct_change.* is undefined")
def test_rowwise_and_window_terms_predict_new_rows(term):
    fit = regression.fit(f"y ~ I({term})", TRAIN)
    for new in NEW, NEW[:6], NEW[:3]:
        values = eval(term, {**globals(), **new, "lag": pd.Series.shift})
        np.testing.assert_allclose(fit.predict(new), predict_term(fit, values.astype(float)))


def test_categorical_terms_with_fixed_levels_predict_new_rows():
    edges = [-np.inf, 4, 6, np.inf]
    fit = regression.fit("y ~ pd.cut(x, edges) + pd.get_dummies(g, drop_first=True)", TRAIN)
    np.testing.assert_allclose(fit.predict(TRAIN[: len(edges) * 5]), fit.fittedvalues[:20])


def test_dependence_that_training_rows_do_not_show_is_found_on_new_rows():
    fit = regression.fit("y ~ clip_extremes(x)", TRAIN)
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.predict(NEW.assign(x=NEW.x.mask(NEW.index == 0, 1000)))


def test_imputation_by_group_is_row_dependent():
    table = TRAIN.assign(x=TRAIN.x.mask(TRAIN.index == 7))
    fit = regression.fit("y ~ x.fillna(x.groupby(g).transform('mean'))", table)
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit.predict(NEW[:1])


def test_callable_keeps_the_state_of_all_rows():
    means = []

    def fit_transform(values):
        means.append(values.mean())
        return values - means[-1]

    regression.fit("y ~ fit_transform(x)", TRAIN)
    assert means[-1] == TRAIN.x.mean()


def test_callers_vector_is_not_a_column_of_equally_many_new_rows():
    rates = np.array([1.0, 3.0, 4.0, 9.0])
    fit, new = regression.fit("y ~ I(rates[unit])", TRAIN), NEW[10::8].set_axis(list("abcd"))
    np.testing.assert_allclose(fit.predict(new), predict_term(fit, rates[new.unit]))


def test_rolling_fits_use_the_statistics_of_each_window():
    table = TRAIN[["x", "y"]]
    actual, expected = (
        mmdapps.rolling(regression.fit, formula, table, window=100, step=50, n_jobs=1).params
        for formula in ("y ~ I(x - x.mean())", "y ~ center(x)")
    )
    np.testing.assert_allclose(actual, expected)
