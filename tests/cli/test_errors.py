"""Bad input, and the process around a command."""

import os
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import mmdapps
from mmdapps.cli import arguments, commands
from mmdapps.cli.wording import Wording
from mmdapps.fitting.options import OPTION_NAMES
from mmdapps.io.table import Source

FIT = "fit table.csv --model normal --column y"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("frobnicate", "invalid choice"),
        ("copula", "required: FILE"),
        ("sde table.csv", "--model is needed: ou"),
        (f"{FIT} --kernal x", "is it --kernel?"),
        (f"{FIT} --bounds loc=3", "--bounds takes a value such as"),
        (f"{FIT} --fixed sigma=3", "'scale'"),
        (f"{FIT} --sample-weight w", "--sample-weight 'w'"),
        ("fit absent.csv --model normal", "no such file"),
        ("fit table.csv --model normal", "--column among 'x', 'y'"),
        ("fit table.csv --model nromal --column x", "Did you mean 'normal'"),
        ("fit comma.csv --model normal --column a", "--decimal ','"),
        ("fit days.csv --model normal", "--dayfirst, --no-dayfirst or --date-format"),
        ("fit latin.csv --model normal", "--encoding cp1252"),
        ("copula SP500.csv", "second file"),
        ("copula SP500.csv NASDAQ.csv --returns none", "--returns log"),
        ("copula SP500.csv NASDAQ.csv --weights DAX=1 --save fit.json", "Unknown asset 'DAX'"),
        ("series SP500.csv --model garch --returns none", "--assume-stationary"),
        ("series SP500.csv --model 'hidden_markov(2,2)'", "orders"),
        ("sde table.csv --model ou", "--times"),
        ("regress table.csv 'y ~ (x'", "Cannot read the formula"),
        ("compress table.csv 100", "only 60"),
        ("compress table.csv --outliers rows.csv", "flags no rows"),
        ("compress gaps.csv", "fewer columns"),
        ("fit SP500.csv --model gamma", "--returns none"),
        ("copula table.csv --returns log", "positive prices"),
    ],
)
def test_bad_input_gets_one_line(run, table, prices, line, words):
    Path("comma.csv").write_text("a;b\n1,250;2,500\n3,125;4,750\n")
    Path("days.csv").write_text("date,x\n01/02/2024,1.5\n03/04/2024,2.5\n")
    Path("gaps.csv").write_text("a,b\n1.5,\n,2.5\n")
    Path("latin.csv").write_bytes("größe\n1.5\n".encode("cp1252"))
    before, ran = os.listdir(), run(line)
    assert (ran.status, ran.out, os.listdir()) == (2, "", before)
    assert re.fullmatch("mmdapps: error: [^\n\x1b]*\n", ran.err) and words in ran.err


def test_the_option_that_an_error_names_settles_it(run):
    Path("comma.csv").write_text("a;b\n" + "".join(f"1,{i};2,500\n" for i in range(200, 301)))
    ran = run("fit comma.csv --model normal --column a --decimal ,")
    assert re.search(r"loc +1\.2500", ran.out)


def test_every_shared_keyword_of_the_library_is_an_option():
    known = {name for group in arguments.groups("fit").values() for name in group}
    assert {*OPTION_NAMES, *(field.name for field in fields(Source))} - known == {
        "path",
        "progress",
    }


def test_only_keywords_that_are_options_are_respelt():
    wording = Wording()
    wording.command = "sde"
    message = "Pass states={'a': 'B c'}, returns=None\nor path=; not 'sep=1', x=2 or a = b."
    assert wording(message) == (
        "Pass --states 'a=B c', --returns none or --path; not 'sep=1', x=2 or a = b."
    )


@pytest.mark.parametrize(
    ("error", "status", "lines"), [(KeyboardInterrupt, 130, 0), (ZeroDivisionError, 2, 1)]
)
def test_nothing_shows_a_traceback(run, table, monkeypatch, error, status, lines):
    def fail(given):
        raise error

    monkeypatch.setattr(commands, "fit", fail)
    ran = run(FIT)
    assert (ran.status, ran.out, len(ran.err.splitlines())) == (status, "", lines)


@pytest.mark.parametrize("command", ["", *arguments.COMMANDS])
def test_help(run, command):
    ran = run(f"{command} --help")
    assert (ran.status, ran.err) == (0, "") and ran.out.startswith(f"usage: mmdapps {command}")


def test_version(run):
    assert run("--version") == (0, f"mmdapps {mmdapps.__version__}\n", "")


def modules_after(*lines):
    code = "import sys; from mmdapps.cli import main\n"
    code += "".join(f"assert not main({line.split()})\n" for line in lines) + "print(*sys.modules)"
    return set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split("\n")[-2].split()
    )


def test_help_loads_nothing_heavy():
    heavy = {"numpy", "pandas", "scipy", "rich", "numba", "matplotlib", "pyarrow", "openpyxl"}
    assert not heavy & modules_after("--help", "--version", "copula --help")


def test_commands_load_only_what_they_need(prices):
    prices.assign(third=prices.SP500.to_numpy()[::-1]).to_csv("three.csv")
    needless = {"scipy.stats", "scipy.optimize", "numba", "matplotlib", "pyvinecopulib", "xarray"}
    assert not needless & modules_after("copula SP500.csv NASDAQ.csv", "copula three.csv")
    assert "scipy.stats" not in modules_after("series SP500.csv --model ar")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes and /dev/stdout")
def test_a_closed_pipe_an_ascii_console_and_a_redirected_stdout(table):
    def start(line, stdout):
        command = [sys.executable, "-m", "mmdapps", *line.split()]
        environment = os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONUNBUFFERED": ""}
        done = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=environment)
        return done.returncode, done.stderr

    reader, writer = os.pipe()
    os.close(reader)
    assert start("regress table.csv y~x+`=größe`", writer) == (141, b"")
    os.close(writer)
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        assert start(f"{FIT} --save /dev/stdout", log)[0] == 0
    earlier, saved = Path("log").read_text().splitlines()
    assert earlier == "earlier" and saved.startswith('{"format": "mmdapps-fit"')
