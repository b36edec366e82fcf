"""A fit leaves the process as it found it, and works in whatever state the process is."""

import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

from mmdapps import distributions
from mmdapps.core.parallel import run_tasks
from mmdapps.core.suppression import suppress_warnings

COMPILED_MODULE = """from mmdapps.core.compilation import compile_function

@compile_function
def add_one(x):
    return x + 1

print(add_one(1), sum(add_one.stats.cache_hits.values()))
"""


def run_script(directory, source, **environment):
    (path := directory / "script.py").write_text(source)
    process = subprocess.run(
        [sys.executable, path],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | environment,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.split()


def test_suppression_applies_to_its_own_thread_only():
    entered, finished = threading.Event(), threading.Event()

    def warn_while_suppressed():
        with suppress_warnings():
            entered.set()
            finished.wait(10)
            warnings.warn("suppressed", stacklevel=1)

    with warnings.catch_warnings(record=True, action="always") as caught:
        filters = list(warnings.filters)
        (thread := threading.Thread(target=warn_while_suppressed)).start()
        entered.wait(10)
        warnings.warn("shown", stacklevel=1)
        finished.set()
        thread.join()
        assert warnings.filters == filters
    assert [str(warning.message) for warning in caught] == ["shown"]


def test_fits_in_threads_leave_the_warning_filters_unchanged():
    samples = np.random.default_rng(0).logistic(size=(60, 500))
    distributions.fit(stats.logistic, samples[0])
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda sample: distributions.fit(stats.logistic, sample), samples))
    assert warnings.filters == filters


def test_workers_start_while_the_callers_joblib_generator_runs(tmp_path):
    source = """import time, joblib
from mmdapps.core.parallel import run_tasks
tasks = (joblib.delayed(time.sleep)(0.05) for _ in range(40))
for index, _ in enumerate(joblib.Parallel(2, return_as="generator")(tasks)):
    if index == 0:
        print(*run_tasks(abs, [-1, -2, -3], "", n_jobs=2))
print(index)"""
    assert run_script(tmp_path, source) == ["1", "2", "3", "39"]


def test_a_failure_in_one_call_leaves_the_workers_of_another_running():
    running = run_tasks(abs, range(-300, 0), "", n_jobs=2)
    assert next(running) == 300
    for n_jobs in 2, 3:
        with pytest.raises(ZeroDivisionError):
            list(run_tasks(lambda item: 1 / item, [0, 1], "", n_jobs))
    assert list(running) == list(range(299, 0, -1))


def test_a_task_that_uses_an_unresolved_lazy_import_reaches_the_workers(tmp_path):
    source = """lazy from fractions import Fraction
from mmdapps.core.parallel import run_tasks
print(*run_tasks(lambda n: Fraction(1, n), [2, 3], "", n_jobs=2))"""
    assert run_script(tmp_path, source) == ["1/2", "1/3"]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_truncated_compilation_cache_is_rebuilt(tmp_path, suffix):
    cache_directory = tmp_path / "cache"
    (tmp_path / "compiled.py").write_text(COMPILED_MODULE)

    def run_compiled_module():
        return run_script(tmp_path, "import compiled", NUMBA_CACHE_DIR=str(cache_directory))

    assert run_compiled_module() == ["2", "0"]
    (path,) = cache_directory.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:30])
    assert run_compiled_module() == ["2", "0"]
    assert run_compiled_module() == ["2", "1"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file size limit")
def test_a_full_disk_does_not_stop_compilation(tmp_path):
    limit = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
    assert run_script(tmp_path, limit + COMPILED_MODULE) == ["2", "0"]


@pytest.mark.parametrize("progress", [None, True])
def test_tasks_run_without_stderr(monkeypatch, capsys, progress):
    monkeypatch.setattr(sys, "stderr", None)
    assert list(run_tasks(abs, [-1, -2], "", 1, progress)) == [1, 2]
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("statement", "absent_modules"),
    [
        ("import mmdapps", {"numpy"}),
        ("from mmdapps import copulas", {"numba", "pandas", "pyvinecopulib", "scipy.stats"}),
        ("from mmdapps import distributions", {"numba", "pandas", "scipy.stats", "matplotlib"}),
        ("from mmdapps import regression", {"formulaic", "pandas", "sklearn", "scipy.stats"}),
        ("from mmdapps import sde, timeseries", {"numba", "pandas", "xarray", "joblib"}),
        ("from mmdapps import generative, load", {"torch", "mmdapps.copulas"}),
    ],
)
def test_heavy_libraries_are_imported_lazily(tmp_path, statement, absent_modules):
    modules = run_script(tmp_path, f"{statement}\nimport sys\nprint(*sys.modules)")
    assert absent_modules & set(modules) == set()
