"""Advice can be followed, and nothing reaches a terminal unescaped."""

import io
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mmdapps.cli import main
from mmdapps.cli.wording import Wording

ESCAPE = "\x1b]0;title\x07\x9b2J"


@pytest.fixture
def factors(run):
    """Kenneth French's factor file. RF is an interest rate, so it is persistent."""
    rng, months = np.random.default_rng(0), pd.period_range("1970-01", periods=600, freq="M")
    frame = pd.DataFrame(3 * rng.standard_t(5, (600, 3)), columns=["Mkt-RF", "SMB", "HML"])
    frame["RF"] = 0.4 + 0.3 * np.sin(np.arange(600) / 60) + rng.normal(0, 0.02, 600)
    table = frame.set_axis(months.strftime("%Y%m")).to_csv(float_format="%8.2f")
    Path("F.CSV").write_text(f"This file was created using the 202401 CRSP database.\n\n{table}")


@pytest.mark.parametrize(
    ("line", "expected", "remedy"),
    [
        ("copula F.CSV", "'RF' hold returns already", "--drop RF"),
        ("copula F.CSV --holds percent --returns log", "interest rate", "--drop RF"),
        ("series F.CSV --model ar --column RF", "remove the trend", "--assume-stationary"),
        ("sde F.CSV --model ou --column RF", "no levels", "--holds prices"),
        ("fit F.CSV --model normal --drop RF", "one column", "--column SMB"),
    ],
)
def test_factor_file_gets_advice_that_works(run, factors, line, expected, remedy):
    error = run(line).err
    assert expected in error and remedy.split()[0] in error
    assert ("--returns" in error) == line.startswith("sde")
    assert run(f"{line} {remedy}").status == 0


@pytest.mark.parametrize(
    ("command", "given", "message", "expected"),
    [
        ("fit", {"returns": "log"}, 'Bad. Pass returns="log". Done.', "Bad. Done."),
        ("fit", {"returns": None}, 'Bad. Pass returns="log".', "Bad. Pass --returns log."),
        ("fit", {"returns": None}, "Bad. Try student, or returns=None.", "Bad. Try student."),
        ("fit", {"device": "cpu"}, 'It failed; try device="cpu".', "It failed."),
        ("fit", {"rng": 1}, "Bad: pass rng=1.", "Bad."),
        ("fit", {"data": True}, "Bad. If it matters, pass data=True.", "Bad."),
        ("fit", {"rng": 1}, "Pass rng=1 or sep=.", "Pass --sep."),
        ("fit", {"rng": 1}, "Pass rng=1, or sort it.", "Sort it."),
        ("fit", {"column": ["a"]}, "Choose with column=.", "Choose with a different --column."),
        ("regress", {}, "Correct it, or choose with column=.", "Correct it."),
        ("regress", {}, "It is constant. Drop it.", "It is constant. Drop it."),
        ("regress", {}, "Use bs(x, df=3) or 'a b=c'.", "Use bs(x, df=3) or 'a b=c'."),
        ("compress", {}, "Bad. Pass contamination=0 or use less.", "Bad. Use less."),
    ],
)
def test_advice_is_filtered(command, given, message, expected):
    wording = Wording()
    wording.command, wording.given = command, given
    assert wording(message) == expected


def test_percent_returns_declared_as_fractions_get_a_warning(run):
    returns = np.random.default_rng(0).normal(0, 0.2, 500)
    pd.DataFrame({"fund": returns}, pd.bdate_range("2020", periods=500)).to_csv("calm.csv")
    line = "fit calm.csv --model normal --holds"
    assert re.search("warning: .*--holds percent", run(f"{line} simple").err)
    assert run(f"{line} percent").err == ""


@pytest.mark.skipif(sys.platform == "win32", reason="needs control characters in a file name")
@pytest.mark.parametrize(
    "options",
    ["--subset", "--column absent", "--plot plot.png", "--subset --save -", f"--bad{ESCAPE}"],
)
def test_control_characters_are_escaped(run, table, monkeypatch, options):
    frame = table[["x", "y"]].add_suffix(ESCAPE).rename(index=lambda row: f"{ESCAPE}a")
    frame.to_csv(f"{ESCAPE}.csv")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    result = run(f"compress '{ESCAPE}.csv' 3 {options}")
    assert r"\x1b" in result.out + result.err
    assert not re.search("[\x1b\x07\x9b]", result.out + result.err)


def test_pipe_receives_cells_unchanged(run, table):
    table.assign(note=ESCAPE).to_csv("table.csv", index=False)
    assert ESCAPE in run("regress table.csv y~x --outliers -").out


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
@pytest.mark.parametrize(
    ("options", "status"), [("", 0), ("--json", 0), ("--help", 0), ("--kernel absent", 2)]
)
def test_standard_stream_may_be_none(run, table, monkeypatch, stream, options, status):
    monkeypatch.setattr(sys, "stdout", output := io.StringIO())
    monkeypatch.setattr(sys, stream, None)
    assert main(shlex.split(f"fit table.csv --model normal --column x {options}")) == status
    assert "mmdapps: " not in output.getvalue()
    if (stream, options) == ("stderr", "--json"):
        assert output.getvalue().startswith('{"format"')
