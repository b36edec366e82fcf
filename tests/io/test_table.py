"""read_table gives the numbers that were written, or says why it cannot."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdapps import read_table, regression, sde
from mmdapps.io import table

NAN = np.nan
PLAIN = "Date,Close,Volume\n2024-01-30,10.5,7\n2024-01-31,11.25,8\n2024-02-01,1200.75,9\n"
EXPECTED = pd.DataFrame(
    {
        "Date": pd.to_datetime(["2024-01-30", "2024-01-31", "2024-02-01"]).as_unit("us"),
        "Close": [10.5, 11.25, 1200.75],
        "Volume": [7, 8, 9],
    }
)


@pytest.fixture
def read(tmp_path):
    def read(text, /, **options):
        path = tmp_path / "file.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_table(path, quiet=True, **options)

    return read


def column(cells, sep="\t"):
    return f"x{sep}n\n" + "".join(f"{cell}{sep}{i}\n" for i, cell in enumerate(cells))


LAYOUTS = {
    "plain": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "spaces": PLAIN.replace(",", "   "),
    "padded": PLAIN.replace(",", " , "),
    "semicolons": PLAIN.replace(",", ";"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "trailing separators under the header": PLAIN.replace("\n", ",\n").replace("e,\n", "e\n"),
    "empty rows": "\n" + PLAIN.replace("7\n", "7\n\n,,\n  \n") + ",,\n",
    "doubled line ends": PLAIN.replace("\n", "\r\r\n"),
    "title": "Prices, daily, 2024, in euros\n" + PLAIN,
    "padded title": "Prices,,\n,,\n" + PLAIN,
    "export details": "Exported:,2024-03-01\nRows,3\n\n" + PLAIN,
    "title over two lines": '"Prices\nof 2024"\n' + PLAIN,
    "comments": "# a, b, c\n# " + PLAIN.replace("8\n", "8\n# checked\n"),
    "separator line": "sep=;\n" + PLAIN.replace(",", ";"),
    "groups": ",Market,Market\n" + PLAIN,
    "units": PLAIN.replace("Volume\n", "Volume\n,(EUR),(lots)\n"),
    "footer": PLAIN + "\nSource: A, B, C, D, E, F and G\nCopyright 2024\n",
    "total": PLAIN + "Total,1222.5,24\n",
    "repeated header": PLAIN.replace("8\n", "8\n\nDate,Close,Volume\n"),
    "second table": PLAIN + "\nYearly\nYear,Close,Volume\n2023,1.5,2\n2024,2.5,3\n",
    "titled second table": PLAIN + "\nOther prices\n" + PLAIN,
}


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(read, text):
    pd.testing.assert_frame_equal(read(text), EXPECTED)


def test_what_was_left_out_is_said(tmp_path, capsys):
    path = tmp_path / "a.csv"
    path.write_text("Prices\n" + LAYOUTS["second table"])
    notes = read_table(path).attrs["notes"]
    assert capsys.readouterr().err.splitlines() == notes
    assert "header is line 2" in notes[0] and "header=8" in notes[1]
    assert read_table(path, header=8, quiet=True)["Close"].tolist() == [1.5, 2.5]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234.5", "12"], [1234.5, 12]),
        (["1.234,5", "5.621"], [1234.5, 5621]),
        (["5,621", "5,42"], [5.621, 5.42]),
        (["5,621", "0,424"], [5.621, 0.424]),
        (["5,621", "1,000,000"], [5621, 1e6]),
        (["5.621", "5.424"], [5.621, 5.424]),
        (["1\u202f234,5", "−2,5"], [1234.5, -2.5]),
        (["1'234.5", "12,34,567.5"], [1234.5, 1234567.5]),
        (["$1.50", "-$2.00", "($3.25)", "4.5 $"], [1.5, -2, -3.25, 4.5]),
        (["0.79%", "-1%"], [0.0079, -0.01]),
        (["68.01M", "-", "2.5B", "3K"], [68.01e6, NAN, 2.5e9, 3000]),
        (["1.5", ".", "null", "#DIV/0!", "ND", "n.a.", "2e-3"], [1.5, *[NAN] * 5, 0.002]),
    ],
)
def test_numbers(read, cells, numbers):
    np.testing.assert_array_equal(read(column(cells))["x"], numbers)


@pytest.mark.parametrize(
    "cells",
    [["1M", "3M", "6M"], ["Market 12", "Group 10"], ["None", "Some"], ["2019-20", "2020-21"]],
)
def test_labels_stay_text(read, cells):
    assert read(column(cells))["x"].tolist() == cells


def test_labels_that_differ_by_case_are_pointed_out(read):
    assert "['yes', 'Yes']" in read(column(["yes", "no", "Yes ", "yes"])).attrs["notes"][0]


@pytest.mark.parametrize(
    ("cells", "sep", "comma", "point"),
    [
        (["5,621", "5,424"], ";", 5.621, 5621),
        (['"5,621"', '"5,424"'], ",", 5.621, 5621),
        (["5.621", "998"], ";", 5621, 5.621),
    ],
)
def test_decimal_or_thousands_is_asked(read, cells, sep, comma, point):
    with pytest.raises(ValueError, match=r"line 2 has '5.621' in column 'x'.*decimal="):
        read(column(cells, sep))
    assert read(column(cells, sep), decimal=",")["x"][0] == comma
    assert read(column(cells, sep), decimal=".")["x"][0] == point


@pytest.mark.parametrize("sep", ",;\t")
def test_another_column_settles_the_decimal_mark(read, sep):
    frame = read(f'a{sep}b{sep}c\n"5,621"{sep}5.621{sep}"0,5"\n"5,424"{sep}998{sep}"1,5"\n')
    assert frame.loc[0].tolist() == [5.621, 5621, 0.5]


def test_types_come_from_every_row(read):
    whole = [str(i) for i in range(5000)]
    assert read(column([*whole, "0.5", "1"]))["x"][5000] == 0.5
    with pytest.raises(ValueError, match=r"line 5002 has '<0.1'.*na_values=.*text="):
        read(column([*whole, "<0.1", "1"]))
    assert np.isnan(read(column([*whole, "<0.1", "1"]), na_values="<0.1")["x"][5000])
    assert read(column(["007", "8"]), text=["x"])["x"].tolist() == ["007", "8"]


@pytest.mark.parametrize(
    "spelling",
    [
        *["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y%m%d", "%d-%b-%y", "%d %B %Y"],
        *['"%b %d, %Y"', "%d%b%Y", "%m/%d/%y", "%d.%m.%y", "%y-%m-%d", '"%a, %d %b %Y"'],
        *["%Y-%b-%d", "%m/%d/%Y 12:00:00 AM", "%Y-%m-%dT00:00:00Z"],
    ],
)
def test_date_spellings(read, spelling):
    days = pd.bdate_range("2019-12-20", periods=30)
    text = "Date,x\n" + "".join(f"{day.strftime(spelling)},1.5\n" for day in days)
    assert read(text)["Date"].tolist() == list(days)


@pytest.mark.parametrize(
    ("cell", "date"),
    [
        ("3. März 2021", "2021-03-03"),
        ("1 févr. 2021", "2021-02-01"),
        ("June 2nd, 2021", "2021-06-02"),
        ("Mar 2021", "2021-03-01"),
        ("Mar-21", "2021-03-01"),
        ("2021M03", "2021-03-01"),
        ("03/2021", "2021-03-01"),
        ("2021-Q3", "2021-07-01"),
        ("202103", "2021-03-01"),
        ("45322", "2024-01-31"),
        ("1706659200", "2024-01-31"),
        ("04-Jan-54", "1954-01-04"),
        ("2021-03-01 00:00:00+09:00", "2021-03-01"),
    ],
)
def test_single_dates(read, cell, date):
    assert read(f"Date;x\n{cell};1.5\n")["Date"][0] == pd.Timestamp(date)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y"])
@pytest.mark.parametrize("step", ["MS", "BMS", "QS", "-1MS"])
def test_monthly_dates_are_not_twelve_days_of_january(read, spelling, step):
    days = pd.date_range("2020-01-01", periods=20, freq=step)
    assert read(column(days.strftime(spelling)))["x"].tolist() == list(days)


@pytest.mark.parametrize("step", ["B", "MS"])
def test_day_or_month_first_is_asked(read, step):
    days = pd.date_range("2024-01-02", periods=9, freq=step)
    text = column(days.strftime("%d/%m/%Y"))
    with pytest.raises(ValueError, match=r"line 2 .* may be 2024-0.-0. or 2024-0.-0.*dayfirst="):
        read(text)
    assert read(text, dayfirst=True)["x"].tolist() == list(days)
    assert read(text, date_format="%d/%m/%Y")["x"].tolist() == list(days)
    assert read(text, dayfirst=False)["x"][0] == days[0].replace(
        day=days[0].month, month=days[0].day
    )


def test_times_of_day_survive_the_change_of_clocks(read):
    times = pd.date_range("2023-11-04 20:00", periods=12, freq="h", tz="America/New_York")
    assert read(column(times))["x"].tolist() == list(times.tz_convert(None))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "Datum,Schluss\n2009-05-11,4.866,91\n2009-05-12,4.854,11\n",
            "line 2 has 3 fields.*2 names",
        ),
        ("Datum,Schluss,\n2009-05-11,4,91\n2009-05-12,4,11\n", "line 2 has 3 fields"),
        ("a,b\n" + "1,2\n" * 500 + "1,2,5\n1,2\n", "line 502 has 3 fields"),
        ("a,b,c\n1,2,3\n1,3\n1,2,3\n", "line 3 has 2 fields.*ragged=True"),
        ("a,b\n1,2\n1,5,NA\n", "line 3 has 3 fields"),
        ("a,b\n1,2\n3,4,5\n6\n7,8\n", "line 3 has 3 fields"),
        ("a,b\n1,2\n3,4,,,9\n5,6\n", "line 3 has 5 fields"),
        ("a,b\n" + "1,2\n" * 500 + "1;2\n3;4\n", "line 502 has 1 fields"),
        ("a,b\n<0.1,<0.1\n1,2\n3,4\n5,6\n", "line 2 has '<0.1'"),
        ("a,b\n1,2\n3,4\n5,6\n<0.1,<0.1\n", "line 5 has '<0.1'"),
        (column([*["900.61"] * 500, "901,125"]), "line 502 has '901,125'.*decimal="),
        (column(["1.5%", "0", "2.5", "3.5%"]), "line 4 has '2.5'"),
        (column(["2019-11-01", "2019-12-01", "13/01/2019", "2019-01-02"]), "line 4 .*swapped"),
        ("g,x\na,1\nb,\nc,oops\nd,4\ne,5\n", "line 4 has 'oops'"),
        ("g,x\na,1\nb,2\nc,3\nd,oops\n", "line 5 has 'oops'"),
        ("x\n1,5\n2,25\n", "decimal mark"),
        ("name,x\nAda,high\nBob,1\nCy,2\nDi,3\n", "header=1 or header=2"),
        ("country,1990,1995\nPeru,1500,2100\n", "header=1"),
        ("a,b,a\n1,2,3\n", "2 columns are named 'a'"),
        (column(["1,5", "2.5", "3.25"]), "line 2 has '1,5'"),
        (column(["2023-02-28", "2023-02-30"]), "line 3 has '2023-02-30'"),
        (column(["13/01/2023", "01/14/2023"]), "line . has .*no date"),
        (column(f"15-Jan-{year % 100:02}" for year in range(1900, 2000)), "century"),
        ('a,b\n1,"2\n3,4\n', "file.csv"),
        ("", "no table"),
        (" \n,,\n", "no table"),
        ("a,b\n", "no rows"),
        ("é,b\n1,2\n".encode("cp1252"), "encoding="),
        ("a,b\n1,2\n".encode("utf-16"), "encoding="),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_refusals(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_options_settle_the_refusals(read):
    assert read("a,b,c\n1,2,3\n1,3\n", ragged=True).loc[1].fillna(0).tolist() == [1, 3, 0]
    assert read("x\n1,5\n2,25\n", sep=";")["x"].tolist() == [1.5, 2.25]
    assert list(read("country,1990,1991\nPeru,1.5,2.5\n", header=1)) == ["country", "1990", "1991"]
    assert read("t,x\ndays,ml\n1,2\n", header=1).to_dict("list") == {"t": [1], "x": [2]}
    assert read("Date,x\n03022020,1\n", date_format="%d%m%Y")["Date"][0].day == 3
    assert read(column(["900.61", "901,125"]), decimal=".")["x"][1] == 901125
    assert read("1,2\n3,4\n", header=0).shape == (2, 2)
    assert list(read("é,b\n1,2\n".encode("cp1252"), encoding="cp1252")) == ["é", "b"]
    with pytest.raises(ValueError, match="dayfirst"):
        read(PLAIN, day_first=True)


def test_no_row_of_data_is_lost(read):
    assert read("0.5,1\n1.5,2\n")["column1"].tolist() == [0.5, 1.5]
    assert read("name,x,y\nAda,NA,NA\nBob,1,2\nCy,,\nDi,3,4\nEd,NA,NA\n").shape == (5, 3)
    np.testing.assert_array_equal(read('x\n""\n1.5\nNA\n2\n')["x"], [NAN, 1.5, NAN, 2])
    assert read('x,s\n1,"a\n\nb, c"\n\n2,\n3,d;e\n')["s"].fillna("").tolist() == [
        "a\n\nb, c",
        "",
        "d;e",
    ]
    assert read("g,x\n#fff,1\n#aaa,\n#bbb,3\n#ccc,\n").shape == (4, 2)
    assert read("a,b\nred,fox\ngrey,owl\n").shape == (2, 2)


@pytest.mark.parametrize("name", ["", '""', "rownames", "Unnamed: 0"])
def test_row_labels_are_no_variable(read, name):
    frame = read(f"{name},x\n11,0.5\n12,1.5\n")
    assert frame["x"].to_dict() == {11: 0.5, 12: 1.5} and list(frame) == ["x"]


@pytest.mark.parametrize("sep", " \t")
def test_what_r_writes_with_row_names(read, sep):
    frame = read('"x" "y"\n"1" 0.5 4\n"2" 1.5 5\n"3" 2.5 6\n'.replace(" ", sep))
    assert frame.to_dict("list") == {"x": [0.5, 1.5, 2.5], "y": [4, 5, 6]}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.floats(-1e15, 1e15) | st.just(NAN), min_size=1, max_size=12),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", "."), (",", ",")]),
)
def test_what_pandas_writes_comes_back(tmp_path_factory, numbers, marks):
    path = tmp_path_factory.getbasetemp() / "round.csv"
    frame = pd.DataFrame({"x": numbers, "y": 0.25, "label": 'a "b"; c, d'})
    frame.to_csv(path, sep=marks[0], decimal=marks[1])
    pd.testing.assert_frame_equal(read_table(path), frame, rtol=1e-12, atol=1e-300)


def test_excel(tmp_path):
    path = tmp_path / "book.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame(["Read me", 2024]).to_excel(
            book, sheet_name="Notes", index=False, header=False
        )
        EXPECTED.to_excel(book, sheet_name="Prices", index=False, startrow=3, startcol=1)
        book.sheets["Prices"]["A1"] = "Prices of 2024"
        book.sheets["Prices"]["B9"] = "Source: the exchange"
    pd.testing.assert_frame_equal(read_table(path), EXPECTED)
    with pd.ExcelWriter(path, engine="openpyxl", mode="a") as book:
        mixed = pd.DataFrame({"x": [5.621, "1.234,5"], "y": [5.621, 1.125], "z": [1, 2]})
        mixed.to_excel(book, sheet_name="More", index=False)
    with pytest.raises(ValueError, match=r"'Prices', 'More'.*sheet="):
        read_table(path)
    assert read_table(path, sheet="More").values.tolist() == [[5.621, 5.621, 1], [1234.5, 1.125, 2]]
    pd.testing.assert_frame_equal(read_table(path, sheet=1), EXPECTED)


def test_paths_that_cannot_be_read(tmp_path, monkeypatch):
    for name, message in {"a.xlsx": "Excel", "a.parquet": "Parquet", "a.zip": "Unpack"}.items():
        (tmp_path / name).write_text(PLAIN)
        with pytest.raises(ValueError, match=message):
            read_table(tmp_path / name)
    with pytest.raises(ValueError, match="folder"):
        read_table(tmp_path)
    with pytest.raises(ValueError, match="no such file"):
        read_table(tmp_path / "*.parquet")
    with pytest.raises(TypeError, match="path"):
        read_table(EXPECTED)
    monkeypatch.setattr(table, "MOST_BYTES", 10)
    with pytest.raises(ValueError, match="limit"):
        read_table(tmp_path / "a.parquet")


def test_reading_text_loads_nothing_heavy(tmp_path):
    (tmp_path / "a.csv").write_text(PLAIN)
    code = "import sys, mmdapps; mmdapps.read_prices('a.csv'); print(*sys.modules)"
    run = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True
    )
    heavy_modules = {b"pyarrow.parquet", b"openpyxl", b"scipy", b"numba"}
    assert not heavy_modules & set(run.stdout.split())


def test_a_table_feeds_the_models(read):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=200), rng.choice(["north", "south"], 200)
    frame = pd.DataFrame(
        {"x": x, "g": group, "y": 2 * x + (group == "south") + rng.normal(size=200)}
    )
    frame["Date"] = pd.bdate_range("2020-01-01", periods=200).as_unit("us")
    found = read(frame.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y"))
    for fit in (
        lambda data: regression.fit("y ~ x + g", data),
        lambda data: sde.fit(
            "ou", data.assign(y=data["y"].ewm(5).mean())[["Date", "y"]], times="Date"
        ),
    ):
        np.testing.assert_allclose(fit(found).params, fit(frame).params, rtol=1e-6)
