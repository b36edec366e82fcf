"""benchmarks/everything.py covers every public name, and the smoke run reports broken scripts."""

import inspect
import os
import re
import select
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import cloudpickle
import pytest

import mmdapps
from mmdapps.cli.arguments import COMMANDS

VALUES = mmdapps.copulas.Backtest, mmdapps.copulas.Risk  # calls that have a case return them
BENCHMARK_DIRECTORY = Path(__file__).parents[1] / "benchmarks"
requires_posix = pytest.mark.skipif(os.name != "posix", reason="the runner kills process groups")


@pytest.fixture
def everything(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARK_DIRECTORY)
    return import_module("everything")


@pytest.fixture
def smoke(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARK_DIRECTORY)
    return import_module("smoke")


def write_script(path, statement):
    path.write_text(f'import subprocess, sys, time\nif __name__ == "__main__":\n    {statement}\n')


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, cwd=BENCHMARK_DIRECTORY, capture_output=True, text=True)


def public(module, prefix=""):
    """Functions with their module, and the classes that a user builds without it."""
    for name in module.__all__:
        found = getattr(module, name)
        if inspect.ismodule(found):
            yield from public(found, f"{name}.")
        elif not inspect.isclass(found):
            yield prefix + name
        elif not (issubclass(found, (Warning, *VALUES)) or inspect.isabstract(found)):
            yield name


def test_every_public_name_has_a_case(everything):
    names = [case.name for case in everything.CASES]
    words = {
        word
        for name in names
        for word in [re.split("[ ,]", name)[0], *re.findall(r"\w+", name)[1:]]
    }
    words |= {name.split(".")[0] for name in names if name[0].isupper()}
    commands = {name.split()[1] for name in names if name.startswith("mmdapps ")}
    assert {name for name in public(mmdapps) if name not in words} == set()
    assert commands == set(COMMANDS)
    assert len(set(names)) == len(names)


def test_a_function_that_compiles_in_every_process_is_found(everything, tmp_path, monkeypatch):
    def doubled(x):
        return 2 * x

    monkeypatch.chdir(tmp_path)
    payload = cloudpickle.dumps((lambda x: import_module("numba").njit(doubled)(x), 1))
    seconds, compiled = everything.first_call(payload, time.process_time)
    assert seconds > 0
    assert compiled == [doubled.__qualname__]


def test_growth_is_judged_by_the_job(everything):
    assert everything.faults((0.1, 1.2), (5, 50), [], 1) == []
    assert everything.faults((0.1, 9.0), (5, 50), [], 2) == []
    assert everything.faults((0.1, 9.0), (5, 500), ["step"], 1) == [
        "compiles step again",
        "time grows 90-fold",
        "memory grows 100-fold",
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [([], "1000 200 MISSED"), (["--smoke"], "10 1 not judged")],
    ids=["full", "smoke"],
)
def test_smoke_option_selects_sizes_and_verdicts_in_subprocesses_too(arguments, expected):
    report = (
        "from common import arguments, select_size, verdict; "
        "print(select_size(1000, 10), arguments('', repeats=200).repeats, verdict(False))"
    )
    code = f"{report}; import subprocess, sys; subprocess.run([sys.executable, '-c', {report!r}])"
    assert run_python(code, *arguments).stdout.splitlines() == [expected, expected]


def test_common_imports_neither_the_peer_nor_the_package():
    code = "import common, sys; print({'pyvinecopulib', 'mmdapps'} & set(sys.modules))"
    assert run_python(code).stdout.strip() == "set()"


def test_smoke_run_of_everything_fails_on_an_absent_peer_or_extra():
    code = """
import importlib, sys, everything
from everything_cases import Case, count
everything.CASES = [
    Case("absent peer", 10, count, abs, "peer", lambda _: importlib.import_module("absent_peer")),
    Case("absent extra", 10, count, lambda _: importlib.import_module("absent_extra")),
    Case("working", 10, count, abs),
]
sys.exit(everything.main())
"""
    result = run_python(code, "--smoke")
    assert result.returncode == 1
    assert re.findall(r"(?m)^\| ([\w ]+) \|.*fails: ModuleNotFoundError", result.stdout) == [
        "absent peer",
        "absent extra",
    ]
    assert "| working |" in result.stdout


def test_no_benchmark_shadows_a_module(smoke):
    assert smoke.find_shadowing_modules(BENCHMARK_DIRECTORY) == []


def test_runner_rejects_names_of_standard_and_installed_modules(smoke, tmp_path, capsys):
    for name in "compression", "numpy", "compress_speed_copy":
        write_script(tmp_path / f"{name}.py", "pass")
    assert smoke.main([], tmp_path) == 1
    assert capsys.readouterr().out.endswith("modules: compression, numpy\n")


def test_runner_discovers_every_module_except_the_libraries(smoke):
    script_paths = set(smoke.find_scripts(BENCHMARK_DIRECTORY))
    other_paths = set(BENCHMARK_DIRECTORY.resolve().glob("*.py")) - script_paths
    expected = {"common", "everything_cases", "regression_data", "smoke"}
    assert {path.stem for path in other_paths} == expected


@requires_posix
def test_runner_shows_the_output_of_failures_only(smoke, tmp_path, capsys):
    write_script(tmp_path / "passing.py", "print('hidden'); assert sys.argv[1:] == ['--smoke']")
    write_script(tmp_path / "failing.py", "print('shown'); raise ValueError('broken benchmark')")
    assert smoke.main(["passing"], tmp_path) == 0
    assert smoke.main([], tmp_path) == 1
    output = capsys.readouterr().out
    assert re.search(r"passing +[\d.]+ s  ok", output)
    assert re.search(r"failing +[\d.]+ s  FAILED: exit status 1\nshown\n", output)
    assert "ValueError: broken benchmark" in output
    assert "hidden" not in output


@requires_posix
def test_runner_reports_a_timeout(smoke, tmp_path):
    write_script(tmp_path / "hanging.py", "time.sleep(600)")
    assert smoke.run_script(tmp_path / "hanging.py", timeout=0.2).error == "timeout after 0.2 s"


@requires_posix
def test_runner_kills_orphaned_workers(smoke, tmp_path):
    fifo_path = tmp_path / "fifo"
    os.mkfifo(fifo_path)
    start_worker = f"subprocess.Popen(['sleep', '60'], stdout=open({str(fifo_path)!r}, 'w'))"
    write_script(tmp_path / "leaking.py", start_worker)
    with open(os.open(fifo_path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert smoke.run_script(tmp_path / "leaking.py", timeout=60).error is None
        # The FIFO reaches end of file when its only writer, the worker, has exited.
        assert select.select([reader], [], [], 10)[0] == [reader]
