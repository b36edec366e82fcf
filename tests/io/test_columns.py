"""Identifiers, years as names, ambiguous numbers and dates in text files."""

import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdapps import read_prices, read_table

DAYS = pd.bdate_range("2021-01-04", periods=30, unit="us")


@pytest.fixture
def read_text(tmp_path):
    def read(text, /, **options):
        (path := tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return read_table(path, **options)

    return read


def format_column(cells, name="x", sep=","):
    return f"{name}{sep}n\n" + "".join(f"{cell}{sep}{i}\n" for i, cell in enumerate(cells))


def test_text_column_is_as_written(read_text):
    cells = ["NA", "null", "", "nan", "-", "1.50", "?"]
    column = read_text(format_column(cells), text="x", na_values="?")["x"]
    assert column.fillna("missing").tolist() == [*cells[:2], "missing", *cells[3:6], "missing"]
    frame = read_text("x,y\nNA,NA\nEU,1\n", text="x")
    assert frame["y"].isna().tolist() == [True, False] and not frame.attrs["notes"]


def test_na_among_codes_is_reported(read_text):
    text = format_column(["DE", "NA", "", "FR", "NA"])
    frame = read_text(text)
    assert frame["x"].count() == 2
    assert "2 cell(s) 'NA'" in frame.attrs["notes"][0] and "text=['x']" in frame.attrs["notes"][0]
    assert not read_text(text, na_values="NA").attrs["notes"]
    assert not read_text(format_column(["DE", "", "CANADA"])).attrs["notes"]
    assert not read_text(format_column(["red", "NA", "green"])).attrs["notes"]


@pytest.mark.parametrize("sep", ",;\t")
@pytest.mark.parametrize("name", ["x", ""])
@pytest.mark.parametrize("offset", [0, 3000])
@pytest.mark.parametrize(
    "cells",
    [
        ["01234", "98765"],
        ["01234", "", "98765"],
        ["01", "75", "93"],
        ["01234", "02134", "K1A0B1", "03124"],
        [str(2**53 + 1), "", str(-(2**53) - 3)],
        [str(2**63 + 1), "", "5"],
        [str(2**64 + 1), "5"],
        [str(10**30 + 1), "", "5"],
    ],
    ids=str,
)
def test_identifiers_are_text(read_text, cells, offset, name, sep):
    cells = [*map(str, range(offset)), *cells]
    frame = read_text(format_column(cells, name, sep))
    column = frame[name] if name else frame.index
    assert column.dtype == "str" and column.fillna("").tolist() == cells


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(
        st.integers(10, 10**6).map("0{}".format) | st.integers(1, 10**24).map("{}1".format),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from(["", "NA", "-", "-999", "7"]),
    st.sampled_from(",;"),
)
def test_no_digit_is_lost(tmp_path_factory, cells, last_cell, sep):
    path = tmp_path_factory.getbasetemp() / "digits.csv"
    path.write_text(format_column([*cells, last_cell], sep=sep))
    *actual, last_value = read_table(path, na_values=-999, quiet=True)["x"]
    assert [f"{v:.0f}" if isinstance(v, float) else str(v) for v in actual] == cells
    assert pd.isna(last_value) == (last_cell != "7")


@pytest.mark.parametrize("sep", ",;")
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([2**53 + 1, 5], [2**53 + 1, 5]),
        ([2**63 + 1, 5], [2**63 + 1, 5]),
        ([10**20, 25 * 10**20], [1e20, 2.5e21]),
        (["007.5", "012"], [7.5, 12]),
        (["-05", "012"], [-5, 12]),
    ],
)
def test_numbers_that_lose_nothing_stay_numbers(read_text, cells, expected, sep):
    assert read_text(format_column(cells, sep=sep))["x"].tolist() == expected


def test_padded_hours_are_numbers_with_a_note(read_text):
    frame = read_text(format_column(["00", "23", "", "07", "00", "23"]))
    np.testing.assert_array_equal(frame["x"], [0, 23, np.nan, 7, 0, 23])
    assert "text=['x']" in frame.attrs["notes"][0]
    assert list(read_text(format_column(["01", "02"], "")).index) == ["01", "02"]


def test_ticker_keeps_its_leading_zeros(tmp_path):
    rows = [f"{day:%F},{code},{day.day}" for day in DAYS for code in ("000001", "600519")]
    (path := tmp_path / "long.csv").write_text("\n".join(["Date,Ticker,Close", *rows]))
    assert list(read_prices(path, returns=None)) == ["000001", "600519"]


@pytest.mark.parametrize("title", ["", "Sales\n", "Sales,,\n,,\n", "Rows,2\n\n", ",Sales,Sales\n"])
@pytest.mark.parametrize(
    "text",
    [
        "a,2019,2020\nA,1.5,2.5\nB,25,35\n",
        "a,2020,2010\nA,15,25\nB,,35000\n",
        "2019,2020,2021\n1.5,2.5,3\n4,5,6\n",
        "2019,2020,2021\n1500,2500,1990\n1600,2600,2005\n",
        "a,b,2019\nA,B,1.5\nC,D,2.5\n",
    ],
)
def test_years_are_names(read_text, title, text):
    frame = read_text(title + text)
    assert list(frame) == text.split()[0].split(",") and len(frame) == 2


@pytest.mark.parametrize(
    "text",
    [
        "1990,2000\n1991,350\n1992,410\n",
        "1995,2000\n2400.5,2500\n2600,2700\n",
        "2019,2020,2021\n2020,2021,2022\n",
        "2020,2019,2021\n1,2,3\n",
        "2019\n1.5\n2.5\n",
        "Ada,1950\nBob,45\nCy,300\n",
    ],
)
def test_first_row_of_data_is_not_taken_for_years(read_text, text):
    with pytest.raises(ValueError, match="header=0"):
        read_text(text)


def test_years_under_names_are_data(read_text):
    assert read_text("x,y\n2019,2020\n1.5,2.5\n").values.tolist() == [[2019, 2020], [1.5, 2.5]]


def test_repeated_header_of_years_is_not_data(read_text):
    text = "a,2019,2020\nA,1.5,2.5\nB,3.5,4.5\n"
    assert read_text(text + text)["2019"].tolist() == [1.5, 3.5] * 2
    assert read_text(f"{text}\nCosts\n{text}")["2019"].tolist() == [1.5, 3.5]


@pytest.mark.parametrize("cell", ["€6", "6 zł", "(£6)"])
def test_mixed_currencies_are_rejected(read_text, cell):
    text = format_column([*["$5", "7"] * 300, cell])
    with pytest.raises(ValueError, match=r"line 602 has '.*6.*' in column 'x'.*text="):
        read_text(text)
    assert read_text(text, text="x")["x"][600] == cell


@pytest.mark.parametrize("sep", ",\t")
@pytest.mark.parametrize("offset", [0, 500])
@pytest.mark.parametrize("cell", ["1.050", "1.051", "1.000", "12.340", '"1,050"'])
def test_possible_thousands_are_rejected(read_text, cell, offset, sep):
    text = format_column([*["950"] * offset, "987", "", cell], sep=sep)
    with pytest.raises(ValueError, match=rf"line {offset + 4} has '{cell.strip('"')}'.*decimal="):
        read_text(text)
    readings = sorted(read_text(text, decimal=mark)["x"].iloc[-1] for mark in ".,")
    assert readings[1] == pytest.approx(1000 * readings[0])


@pytest.mark.parametrize(
    "cells",
    [
        ["1.125", "2", "3.375"],
        ["987.125", "990", "1.001"],
        ["1.050", "2.000", "987.000"],
        ["987", "1.050", "0.125"],
        ["987", "1.050", "1200"],
        ["987", *["1.050"] * 500, "1.5"],
    ],
    ids=lambda cells: " ".join(cells[-3:]),
)
def test_decimal_points_are_accepted(read_text, cells):
    assert read_text(format_column(cells))["x"].tolist() == list(map(float, cells))


@pytest.mark.parametrize("offset", [0, 500])
@pytest.mark.parametrize(("proof", "expected"), [("0.5", 1.05), ('"0,5"', 1050)])
def test_another_column_proves_the_decimal_mark(read_text, proof, expected, offset):
    frame = read_text("x,y\n" + "987,1\n" * offset + f"987,2\n1.050,{proof}\n")
    assert frame["x"].iloc[-1] == expected


@pytest.mark.parametrize("name", ["Date", "timestamp"])
@pytest.mark.parametrize("has_missing_cell", [False, True])
@pytest.mark.parametrize("encoding", ["s", "ms", "us", "ns", "%Y%m%d%H%M", "%Y年%m月%d日 %H:%M"])
def test_date_encodings(read_text, encoding, has_missing_cell, name):
    times = DAYS + pd.Timedelta("15:30:00")
    if "%" in encoding:
        cells = times.strftime(encoding)
        cells = cells.str.replace("年0", "年").str.replace("月0", "月")
    else:
        cells = times.as_unit(encoding).asi8 + (encoding == "ns")
    column = read_text(format_column([*cells, *[""] * has_missing_cell], name))[name]
    assert column.dropna().tolist() == list(times)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("dzień", ["4 stycznia 2021", "5 stycznia 2021"]),
        ("Date", ["2021-W05", "2021-W06"]),
        ("Date", ["Q1 2021", "Q2 2021"]),
        ("Date", ["20240230", "20240131", "20240201"]),
        ("Date", ["0", "20240131", "20240201", "20240202", "20240205"]),
        ("Date", ["30012024", "31012024"]),
        ("Date", ["010224", "020224"]),
        ("timestamp", ["0", *map(str, range(1706659200, 1706659209))]),
    ],
)
def test_unparsed_dates_are_rejected(read_text, name, cells):
    text = format_column(cells, name)
    with pytest.raises(ValueError, match=f"line 2 has '{cells[0]}'.*date_format="):
        read_text(text)
    assert read_text(text, text=name)[name].tolist() == cells


@pytest.mark.parametrize(
    "cells",
    [range(0, 60_000, 500), range(0, 5 * 10**9, 10**8), range(1990, 2000), ["early", "late"]],
)
def test_other_values_under_a_date_name_are_kept(read_text, cells):
    assert read_text(format_column(cells, "timestamp"))["timestamp"].tolist() == list(cells)


@pytest.mark.parametrize("name", ["Date", "when"])
@pytest.mark.parametrize("date_format", ["%d%m%Y", "%m%d%y", "%d dnia %m %Y", "%Y-%j"])
def test_date_format_applies_under_any_name(read_text, name, date_format):
    rows = [f"{day:{date_format}},{day:%F},01234,{day.day}" for day in DAYS]
    frame = read_text("\n".join([f"{name},other,zip,x", *rows]), date_format=date_format)
    assert frame[name].tolist() == frame["other"].tolist() == list(DAYS)
    assert frame["zip"][0] == "01234" and frame["x"].tolist() == list(DAYS.day)


def test_date_numbers_may_have_thousands_separators(read_text):
    column = read_text(format_column(['"45,322.5"', '"45,323.0"'], "Date"))["Date"]
    assert column.dt.strftime("%F %H").tolist() == ["2024-01-31 12", "2024-02-01 00"]


def test_date_format_reads_padded_times(read_text):
    column = read_text(format_column(["0930", "1600"]), date_format="%H%M")["x"]
    assert column.dt.strftime("%H:%M").tolist() == ["09:30", "16:00"]


def test_notes_and_errors_hold_no_control_characters(tmp_path, capsys):
    (path := tmp_path / "a\x1b[2J.csv").write_text("Title\nx,y\n1,2\n")
    notes = read_table(path).attrs["notes"]
    path.write_text("x,y\n1,2,3\n")
    with pytest.raises(ValueError) as error:
        read_table(path)
    for message in notes[0], capsys.readouterr().err, str(error.value):
        assert "\x1b" not in message and r"a\x1b[2J" in message


def test_nothing_is_printed_without_stderr(read_text, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert read_text("Title\nx,y\n1,2\n").attrs["notes"]
    assert capsys.readouterr().out == ""
