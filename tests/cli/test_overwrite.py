"""An output option replaces only its own earlier output, and the extension decides the format."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

from mmdapps.cli import commands, demo

REGRESS = "regress table.csv y~x"
TABLE_READERS = {
    "csv": pd.read_csv,
    "CSV": pd.read_csv,
    "txt": pd.read_csv,
    "tsv": lambda path: pd.read_csv(path, sep="\t"),
    "xlsx": pd.read_excel,
    "parquet": pd.read_parquet,
}


def assert_preserved(run, line, name):
    files = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(f"{line} {name}")
    assert result.status == 2 and name in result.err and "--overwrite" in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == files


def test_glob_after_an_output_option_replaces_no_price_file(run, prices, monkeypatch):
    monkeypatch.setattr(commands, "copula", pytest.fail)
    shutil.copy("SP500.csv", "DAX.csv")
    assert_preserved(run, "copula NASDAQ.csv SP500.csv --save fit.json --outliers", "DAX.csv")


@pytest.mark.parametrize(
    "line",
    [
        *(f"{REGRESS} --outliers out.{extension}" for extension in TABLE_READERS),
        *(f"compress table.csv 5 --plot out.{extension}" for extension in ("png", "pdf", "SVG")),
        *(f"compress table.csv 5 --save out.{extension}" for extension in ("csv", "json", "xlsx")),
        "compress table.csv 5 --subset --weighted --save out.tsv",
        "fit table.csv --model normal --column x --outliers out",
        f"{REGRESS} --save out.json",
        f"{REGRESS} --save out",
    ],
)
def test_command_runs_twice_and_fills_an_empty_file(run, table, line):
    (path := Path(line.split()[-1])).touch()
    assert [run(line).status, run(line).status] == [0, 0]
    assert path.stat().st_size > 0


@pytest.mark.parametrize("extension", ["csv", "tsv", "xlsx", "parquet"])
def test_table_of_another_option_is_preserved(run, table, extension):
    lines = f"{REGRESS} --outliers", "compress table.csv 5 --save"
    for index, (writer, other) in enumerate([lines, lines[::-1]]):
        assert run(f"{writer} out{index}.{extension}").status == 0
        assert_preserved(run, other, f"out{index}.{extension}")


def test_user_files_are_preserved_unless_overwrite_is_given(run, table):
    Path("settings.json").write_text('{"columns": ["x"]}')
    Path("people.csv").write_text('"Date","height","weight"\n"2024-01-01",180,75\n')
    table.to_excel("book.xlsx")
    table.to_parquet("table.parquet")
    run(f"{REGRESS} --save fit.json")
    options = [("--save", name) for name in sorted(os.listdir()) if name != "table.csv"]
    for name in "mine.png", "mine.pdf", "mine.svg":
        Figure().savefig(name, dpi=120)
        options.append(("--plot", name))
    for option, name in options:
        assert_preserved(run, f"compress table.csv 5 {option}", name)
    original = Path("people.csv").read_bytes()
    assert run(f"{REGRESS} --overwrite --outliers people.csv").status == 0
    assert Path("people.csv").read_bytes() != original
    assert "input file" in run(f"{REGRESS} --overwrite --outliers table.csv").err


def test_edited_output_is_preserved(run, table):
    for name in "rows.xlsx", "rows.csv":
        run(f"{REGRESS} --outliers {name}")
    workbook = openpyxl.load_workbook("rows.xlsx")
    workbook.active["Z1"] = "checked"
    workbook.save("rows.xlsx")
    pd.read_csv("rows.csv").assign(note="checked").to_csv("rows.csv", index=False)
    for name in "rows.xlsx", "rows.csv":
        assert_preserved(run, f"{REGRESS} --outliers", name)
    run("compress table.csv 5 --plot plot.svg")
    Path("plot.svg").write_text(Path("plot.svg").read_text().replace("#ffffff", "#eeeeee"))
    assert_preserved(run, "compress table.csv 5 --plot", "plot.svg")


def test_signed_png_has_valid_chunk_checksums(run, table):
    run("compress table.csv 5 --plot plot.png")
    with Image.open("plot.png") as image:
        assert image.info["Software"].startswith("mmdapps")
        image.verify()


def test_output_of_the_first_release_is_recognized(run, table):
    Path("rows.csv").write_text('"row","x","tail_probability"\n3,50.1,1e-09\n')
    Path("points.csv").write_text('"point","x","weight"\n1,0.3,0.5\n2,0.7,0.5\n')
    Path("fit.json").write_text('{"format": "mmdapps-fit", "version": 1}\n')
    assert run(f"{REGRESS} --outliers rows.csv --save fit.json").status == 0
    assert run("compress table.csv 5 --save points.csv").status == 0


def test_demo_replaces_only_its_own_plot(run, monkeypatch):
    class Fit:
        plot = staticmethod(Figure)

    monkeypatch.setattr(demo, "run", Fit)
    Figure().savefig("mmdapps-demo.png")
    assert [run(line).status for line in ("demo", "demo --overwrite", "demo")] == [2, 0, 0]
    Figure((11, 5)).savefig("mmdapps-demo.png", dpi=120)  # as the first release wrote it
    assert run("demo").status == 0


@pytest.mark.parametrize("extension", TABLE_READERS)
def test_extension_decides_the_format(run, table, extension):
    table.assign(weight=2).to_csv("table.csv", index=False)  # also the name of a diagnostic
    assert run(f"{REGRESS} --outliers rows.{extension}").status == 0
    rows = TABLE_READERS[extension](f"rows.{extension}")
    assert rows["row"].tolist() == [3, 8] and rows["weight"].tolist() == [2, 2]
    assert rows["weight.1"].max() < 1
    np.testing.assert_allclose(rows["y"], table["y"][[2, 7]])


@pytest.mark.parametrize(
    ("option", "expected"),
    [("--save a.csv", ".json,"), ("--outliers a.json", ".parquet,"), ("--plot a", ".svg,")],
)
def test_unsupported_extension_is_rejected(run, table, option, expected):
    result = run(f"{REGRESS} {option} --overwrite")
    assert result.status == 2 and expected in result.err and os.listdir() == ["table.csv"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
def test_pipe_takes_the_default_format(run, table):
    os.mkfifo("rows.pipe")
    with open(os.open("rows.pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert run(f"{REGRESS} --outliers rows.pipe").status == 0
        assert pd.read_csv(reader)["row"].tolist() == [3, 8]
