"""Files are written whole or not at all, and never over the user's data."""

import csv
import io
import os
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mmdapps
from mmdapps.cli import commands
from mmdapps.cli.formats import encode_table

FIT = "regress table.csv y~x"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links and POSIX permissions")


def test_flagged_rows_have_their_numbers_and_their_columns(run, table):
    assert run(f"{FIT} --outliers rows.csv --save fit.json --data").status == 0
    rows = pd.read_csv("rows.csv")
    assert rows.row.tolist() == [3, 8] and rows["'=größe"].tolist() == ["'-b", "'@a"]
    np.testing.assert_allclose(rows[["x", "y"]], table.loc[[2, 7], ["x", "y"]])
    assert rows.tail_probability.max() < 1e-6
    assert mmdapps.load("fit.json").outliers.sum() == 2


def test_flagged_days_have_their_dates(run, prices):
    day = prices.index[300]
    (prices * np.where((prices.index >= day)[:, None], [1.1, 0.9], 1)).to_csv("both.csv")
    rows = pd.read_csv(io.StringIO(run("copula both.csv --outliers -").out), index_col="Date")
    jump = rows.loc[f"{day:%Y-%m-%d}", ["SP500", "NASDAQ"]]
    np.testing.assert_allclose(jump, np.log(prices).diff().loc[day] + np.log([1.1, 0.9]))


@given(st.text('=+-@ \t\r\n",;a1', min_size=1))
def test_no_cell_is_a_formula(text):
    written = encode_table(pd.DataFrame({text: [text], "n": -1.5}, [text]), "", ".csv").decode()
    header, row = csv.reader(io.StringIO(written, newline=""))
    assert row[2] == "-1.5"
    for cell in header[1], row[0], row[1]:
        assert cell.removeprefix("'") == text
        assert re.fullmatch("[-+]1+", cell) or not cell.lstrip().startswith(tuple("=+-@"))


@posix
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--save table.csv", "overwrite the input"),
        ("--outliers soft.csv", "overwrite the input"),
        ("--outliers hard.csv", "overwrite the input"),
        ("--save out --outliers folder/../out", "both write"),
        ("--json --outliers -", "both write to standard output"),
        ("--save absent/fit.json", "does not exist"),
        ("--save folder", "is a folder"),
        ("--save loop", "leads back"),
        ("--plot fit.bmp", ".png"),
    ],
)
def test_a_bad_destination_is_refused_before_the_work(run, table, monkeypatch, options, words):
    Path("folder").mkdir()
    Path("soft.csv").symlink_to("table.csv")
    Path("hard.csv").hardlink_to("table.csv")
    Path("loop").symlink_to("loop")
    monkeypatch.setattr(commands, "regress", pytest.fail)
    ran = run(f"{FIT} {options}")
    assert ran.status == 2 and words in ran.err


def test_a_read_only_file_is_kept(run, table, monkeypatch):
    Path("fit.json").write_text("old")
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).is_dir())  # root may write all
    assert "read-only" in run(f"{FIT} --save fit.json").err
    assert Path("fit.json").read_text() == "old"


@posix
def test_links_and_permissions_are_kept(run, table):
    Path("real.json").write_text("old")
    Path("real.json").chmod(0o660)
    Path("link.json").symlink_to("real.json")
    assert run(f"{FIT} --save link.json --overwrite --outliers /dev/null").status == 0
    assert Path("link.json").is_symlink() and Path("/dev/null").is_char_device()
    assert Path("real.json").stat().st_mode & 0o777 == 0o660
    assert mmdapps.load("real.json").nobs == 60


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_if_the_second_write_fails_both_old_files_stay(run, table, monkeypatch, error):
    outcomes = iter([None, error])

    def sync(descriptor):
        if failure := next(outcomes):
            raise failure

    for name in "fit.json", "rows.csv":
        Path(name).write_text("old")
    monkeypatch.setattr(os, "fsync", sync)
    ran = run(f"{FIT} --save fit.json --outliers rows.csv --overwrite")
    assert (ran.status, "rows.csv: No space" in ran.err) in [(2, True), (130, False)]
    assert sorted(os.listdir()) == ["fit.json", "rows.csv", "table.csv"]
    assert Path("fit.json").read_text() == Path("rows.csv").read_text() == "old"
