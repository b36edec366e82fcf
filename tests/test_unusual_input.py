"""Missing markers, missing labels, extreme magnitudes and control characters, in every call."""

import numpy as np
import pandas as pd
import pytest

import mmdapps
from mmdapps import copulas, distributions, sde, timeseries

ROW_COUNT = 120
VALUES = np.random.default_rng(0).normal(size=(ROW_COUNT, 2)) @ [[1, 0.6], [0, 1]]
VALUES[:, 0] = np.convolve(VALUES[:, 0], [1, 0.8, 0.5], "same")
TABLE = pd.DataFrame(VALUES, columns=["a", "b"])
FITS = {
    "copula": lambda table: copulas.fit("gaussian", table),
    "distribution": lambda table: distributions.fit("normal", table.iloc[:, :1]),
    "multivariate": lambda table: distributions.fit(distributions.MultivariateNormal(), table),
    "series": lambda table: timeseries.fit(timeseries.ARMA(1, 0), table.iloc[:, :1]),
    "sde": lambda table: sde.fit("ou", table.iloc[:, :1], times=np.arange(ROW_COUNT)),
}
CALLS = {
    **{name: lambda table, fit=fit: fit(table).params for name, fit in FITS.items()},
    "mmd": lambda table: mmdapps.mmd(table[:60], table[60:]),
    "two_sample_test": lambda table: mmdapps.two_sample_test(table[:60], table[60:]).pvalue,
    "compress": lambda table: mmdapps.compress(table, 3).points,
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def replace_cell(value, dtype=float):
    table = TABLE.astype(dtype)
    table.iloc[5, 0] = value
    return table


@each_call
@pytest.mark.parametrize("marker", [pd.NA, pd.NaT, None])
def test_every_missing_marker_in_an_object_column_is_nan(call, marker):
    np.testing.assert_allclose(call(replace_cell(marker, object)), call(replace_cell(np.nan)))


def test_a_list_may_hold_pandas_na():
    assert mmdapps.mmd([1, pd.NA, 2.5], [0, 2]) == mmdapps.mmd([1, 2.5], [0, 2])


@each_call
@pytest.mark.parametrize("label", [pd.NA, np.nan, None])
def test_a_missing_column_label_changes_no_result(call, label):
    table = TABLE.set_axis(pd.Index([label, "b"], dtype=object), axis=1)
    np.testing.assert_allclose(call(table), call(TABLE))


def test_two_missing_column_labels_are_duplicates():
    with pytest.raises(ValueError, match="column nan twice"):
        copulas.fit("gaussian", TABLE.set_axis([np.nan, np.nan], axis=1))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_an_extreme_unit_changes_nothing_or_is_rejected_with_its_column(name, unit):
    if unit < 1 and name in ("mmd", "two_sample_test"):
        assert CALLS[name](unit * TABLE) == pytest.approx(CALLS[name](TABLE))
        return
    with pytest.raises(ValueError, match=r"Column 'a' .* Change its unit"):
        CALLS[name](unit * TABLE)


@each_call
@pytest.mark.parametrize("outlier", [1e200, -1.7e308])
def test_one_extreme_value_is_an_outlier(call, outlier):
    assert np.isfinite(np.asarray(call(replace_cell(outlier)))).all()


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_control_characters_in_labels_are_escaped(fit):
    escape = "\x1b]0;title\x07\x9b31m"
    table = replace_cell(50.0).rename(columns=lambda name: escape + name)
    result = fit(table.rename(index=lambda row: f"{escape}row{row}"))
    text = f"{result!r} {result.summary()}"
    assert text.replace("\n", "").isprintable()
