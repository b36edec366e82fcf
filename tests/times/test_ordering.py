"""Every model that depends on the order of rows reads their labels alike."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import mmdapps
from mmdapps import copulas, sde, timeseries

ROW_COUNT = 300
DATES = pd.bdate_range("2021-01-04", periods=ROW_COUNT, name="date")
ENCODINGS = {
    "Arrow": lambda dates: dates.astype("timestamp[us][pyarrow]"),
    "categorical": lambda dates: dates.astype("category"),
    "text": lambda dates: dates.strftime("%m/%d/%Y"),
    "calendar code": lambda dates: dates.strftime("%Y%m%d").astype(int),
}
CALLS = {
    "arma": lambda table: timeseries.fit(timeseries.ARMA(1, 0), table[["a"]]).forecast(1)["mean"],
    "garch margins": lambda table: copulas.fit("gaussian", table, margins="garch").value_at_risk(
        [0.5, 0.5]
    ),
    "backtest": lambda table: copulas.backtest(
        "gaussian", table, [1, 0], window=297, margins="garch"
    ).to_frame()["value_at_risk"],
    "rolling": lambda table: mmdapps.rolling(copulas.fit, "gaussian", table, window=298).params,
    "sde": lambda table: sde.fit("ou", table[["a"]]).params,
}


def simulate_ar1(row_count, seed=0):
    return signal.lfilter([1], [1, -0.5], np.random.default_rng(seed).normal(size=row_count))


def fit_ar1(series):
    return timeseries.fit(timeseries.ARMA(1, 0), series)


@pytest.fixture(scope="module")
def table():
    first, second = simulate_ar1(ROW_COUNT), simulate_ar1(ROW_COUNT, seed=1)
    return pd.DataFrame({"a": first, "b": first + second}, DATES) / 100


@pytest.mark.filterwarnings("ignore::mmdapps.FitWarning")  # these data have no GARCH effect
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("call", CALLS)
def test_newest_first_rows_give_the_result_of_sorted_dates(table, call, encoding):
    encoded = table.set_axis(ENCODINGS[encoding](DATES))[::-1]
    np.testing.assert_allclose(CALLS[call](encoded), CALLS[call](table), rtol=1e-6)


@pytest.mark.parametrize("encoding", ["Arrow", "categorical", "text"])
def test_a_column_of_dates_orders_the_rows_and_dates_the_forecast(table, encoding):
    frame = pd.DataFrame({"day": ENCODINGS[encoding](DATES), "a": table["a"].to_numpy()})
    expected = fit_ar1(table["a"]).forecast(2)
    pd.testing.assert_frame_equal(fit_ar1(frame[::-1]).forecast(2), expected, check_names=False)


def test_unix_time_under_a_date_name_orders_the_rows(table):
    series = table["a"].set_axis(DATES.as_unit("us").astype("int64").rename("timestamp"))
    pd.testing.assert_series_equal(fit_ar1(series[::-1]).params, fit_ar1(table["a"]).params)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([f"{1990 + week // 50}-W{1 + week % 50:02}" for week in range(100)]),
        pd.Index([f"FY{year}" for year in range(1900, 2000)]),
        pd.RangeIndex(1900, 2000, name="Year"),
    ],
)
def test_labels_that_run_backwards_are_rejected(index):
    series = pd.Series(simulate_ar1(100), index)
    pd.testing.assert_series_equal(fit_ar1(series).params, fit_ar1(series.to_numpy()).params)
    with pytest.raises(ValueError, match="not in order of time"):
        fit_ar1(series[::-1])


def test_unreadable_dates_matter_only_where_the_order_does():
    series = pd.Series(simulate_ar1(28), [f"{day} lutego 2021" for day in range(28, 0, -1)])
    assert mmdapps.distributions.fit("normal", series).nobs == 28
    with pytest.raises(ValueError, match=r"'28 lutego 2021'.*to_datetime"):
        fit_ar1(series)


@pytest.mark.parametrize("call", ["arma", "garch margins", "backtest"])
def test_row_numbers_left_by_a_filter_are_rejected(table, call):
    row_numbers = np.sort(np.random.default_rng(1).choice(900, ROW_COUNT, replace=False))
    with pytest.raises(ValueError, match=r"reset_index.*rename_axis"):
        CALLS[call](table.set_axis(row_numbers))


def test_holes_in_a_named_index_are_gaps():
    rng = np.random.default_rng(1)
    with_gaps = pd.Series(rng.normal(size=900)).where(rng.random(900) < 0.7)
    with_gaps = with_gaps.loc[with_gaps.first_valid_index() : with_gaps.last_valid_index()]
    actual = fit_ar1(with_gaps.dropna().rename_axis("time")).params
    pd.testing.assert_series_equal(actual, fit_ar1(with_gaps).params)


def test_evenly_spaced_row_numbers_are_consecutive_and_a_few_holes_are_gaps():
    series = pd.Series(simulate_ar1(400))
    every_third = series.set_axis(3 * np.arange(400))
    pd.testing.assert_series_equal(fit_ar1(every_third).params, fit_ar1(series).params)
    with_gaps = series.mask(series.index.isin([50, 51, 200]))
    pd.testing.assert_series_equal(fit_ar1(with_gaps.dropna()).params, fit_ar1(with_gaps).params)
