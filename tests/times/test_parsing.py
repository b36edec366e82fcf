"""`parse_times` gives the same dates from every dtype and spelling, or names the invalid cell."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmdapps.times.errors import TimeParseError
from mmdapps.times.parsing import parse_times

DATES = pd.date_range("2023-12-20", periods=40)
TEXT = DATES.strftime("%Y-%m-%d")
FORMS = {
    "Arrow timestamp": DATES.astype("timestamp[us][pyarrow]"),
    "Arrow date": pd.Index(DATES.date, dtype="date32[pyarrow]"),
    "Arrow string": TEXT.astype(pd.ArrowDtype(pa.string())),
    "Arrow dictionary": pd.Index(pd.arrays.ArrowExtensionArray(pa.array(TEXT).dictionary_encode())),
    "categorical": pd.CategoricalIndex(DATES, categories=DATES[::-1]),
    "categorical text": TEXT.astype("category"),
    "date objects": pd.Index(DATES.date),
    "timestamp objects": DATES.astype(object),
    "digits": DATES.strftime("%Y%m%d"),
    "day first": DATES.strftime("%d/%m/%Y"),
    "month name": DATES.strftime("%b %d, %Y"),
    "Chinese": [f"{day.year}年{day.month}月{day.day}日" for day in DATES],
    "Korean": [f"{day.year}년 {day.month}월 {day.day}일" for day in DATES],
    "Hungarian": DATES.strftime("%Y. %m. %d."),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_dates(form):
    assert list(parse_times(FORMS[form])) == list(DATES)


@pytest.mark.parametrize("form", FORMS)
def test_missing_entries_become_nat(form):
    column = pd.Series(FORMS[form])
    times = parse_times(column.mask(column.index == 3))
    assert np.flatnonzero(times.isna()).tolist() == [3]
    assert list(times.dropna()) == list(DATES.delete(3))


def test_arrow_time_zone_is_kept():
    dates = DATES.tz_localize("Europe/Berlin")
    assert parse_times(dates.astype("timestamp[us, tz=Europe/Berlin][pyarrow]")).equals(dates)


def test_summer_time_does_not_move_daily_dates():
    dates = pd.date_range("2024-03-28", periods=8, tz="Europe/Berlin")
    assert list(parse_times(dates.astype(str))) == list(dates.tz_localize(None))


@given(st.integers(2 * 10**8, 4 * 10**9), st.sampled_from([1, 10**3, 10**6, 10**9]))
def test_unix_time_is_read_in_every_unit(first_second, ticks_per_second):
    seconds = first_second + 86_399 * np.arange(30)
    times = parse_times(seconds * ticks_per_second, required=True)
    assert list(times) == list(pd.to_datetime(seconds, unit="s"))


@pytest.mark.parametrize("code", ["%Y", "%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_calendar_codes_are_not_unix_time(code):
    cells = pd.date_range("2001-02-03 04:05:06", periods=20, freq="9001h").strftime(code)
    times = parse_times(cells.astype(int), required=True)
    assert list(times) == list(pd.to_datetime(cells, format=code))


@pytest.mark.parametrize(
    "labels",
    [
        ["1001", "1002", "1003"],
        ["account2019", "account2020"],
        ["INV-2021-001", "INV-2021-002"],
        ["192.168.1.10", "192.168.1.11"],
        ["May", "June"],
        [20240131, 20240201],
        [(1, "a"), (2, "b")],
        [None, None],
    ],
)
def test_other_labels_are_not_times(labels):
    assert parse_times(labels) is None


@pytest.mark.parametrize(
    ("cells", "invalid_cell"),
    [
        (["4 stycznia 2021", "5 stycznia 2021"], "4 stycznia 2021"),
        (["4 de enero de 2021", "5 de enero de 2021"], "4 de enero de 2021"),
        (["2021/01/04 (Mon)", "2021/01/05 (Tue)"], "2021/01/04 (Mon)"),
        (["令和3年1月4日", "令和3年1月5日"], "令和3年1月4日"),
        (["2021-01-04", "2021-01-05", "Total"], "Total"),
        (["2021-02-27", "2021-02-28", "2021-02-30"], "2021-02-30"),
        (["01/02/2021", "01/03/2021"], "01/02/2021"),
    ],
)
def test_text_that_looks_like_dates_is_never_left_as_labels(cells, invalid_cell):
    with pytest.raises(TimeParseError) as error:
        parse_times(cells)
    assert repr(invalid_cell) in str(pickle.loads(pickle.dumps(error.value)))


def test_a_number_that_is_no_date_in_any_encoding_is_named():
    with pytest.raises(TimeParseError, match="50000000000"):
        parse_times([5 * 10**10, 5 * 10**10 + 1], required=True)


@pytest.mark.parametrize(
    ("cells", "invalid_cell"),
    [
        ([1_700_000_000, 0, 1_700_086_400], "0"),
        ([45_322, -999, 45_323], "-999"),
        (["010224", "020224", "030224"], "010224"),
    ],
)
def test_a_missing_code_or_padded_digits_do_not_decode_to_a_date(cells, invalid_cell):
    with pytest.raises(TimeParseError, match=f"'{invalid_cell}'"):
        parse_times(cells, required=True)


def test_unix_times_may_start_before_1970():
    dates = pd.date_range("1960", "2020", freq="YS", unit="s")
    assert list(parse_times(dates.astype("int64"), required=True)) == list(dates)


def test_a_missing_marker_among_digits_is_nat():
    assert parse_times(["1700000000", "-", "1700086400"], required=True).isna().sum() == 1
