"""Run every benchmark script with --smoke, and exit with 1 if one fails or times out.

A script is a module of this directory with a main block. Needs POSIX process groups.
"""

import argparse
import ast
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import NamedTuple

RUNNER_PATH = Path(__file__).resolve()
# Idle BLAS and OpenMP threads spin, which would slow the script on the other core.
THREAD_LIMITS = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class ScriptResult(NamedTuple):
    name: str
    seconds: float
    error: str | None
    output: str


def has_main_block(path):
    return any(
        isinstance(node, ast.If) and "'__main__'" in ast.unparse(node.test)
        for node in ast.parse(path.read_bytes(), path).body
    )


def find_scripts(directory):
    paths = sorted(directory.resolve().glob("*.py"))
    return [path for path in paths if path != RUNNER_PATH and has_main_block(path)]


def find_shadowing_modules(directory):
    """Return the module names in `directory` that a standard or installed module also has."""
    # An editable install does not list its modules, so the package is named here.
    reserved_names = {*sys.stdlib_module_names, *packages_distributions(), "mmdapps"}
    return sorted(reserved_names & {path.stem for path in directory.glob("*.py")})


def run_script(path, timeout):
    """Run `path` in a temporary working directory, then kill what remains of its process group."""
    # A file, since a pipe would stay open for as long as an orphaned worker lives.
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as output_file:
        start_time = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-u", path, "--smoke"],
            cwd=directory,
            env=os.environ | THREAD_LIMITS,
            stdin=subprocess.DEVNULL,
            stdout=output_file,
            stderr=subprocess.STDOUT,
            process_group=0,
        ) as process:
            try:
                status = process.wait(timeout)
                error = f"exit status {status}" if status else None
            except subprocess.TimeoutExpired:
                error = f"timeout after {timeout:g} s"
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        output_file.seek(0)
        output = output_file.read().decode(errors="replace")
        return ScriptResult(path.stem, time.perf_counter() - start_time, error, output)


def run_scripts(paths, job_count, timeout):
    """Print each script's seconds and each failure's output; return the names that failed."""
    failed_names, executor = [], ThreadPoolExecutor(job_count)
    try:
        for future in as_completed([executor.submit(run_script, path, timeout) for path in paths]):
            result = future.result()
            status = f"FAILED: {result.error}\n{result.output}" if result.error else "ok"
            print(f"{result.name:24}{result.seconds:6.1f} s  {status}", flush=True)
            if result.error:
                failed_names.append(result.name)
    finally:
        executor.shutdown(cancel_futures=True)
    return sorted(failed_names)


def main(argv=None, directory=RUNNER_PATH.parent):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="script names without .py; default: all")
    parser.add_argument("--jobs", type=int, default=2, help="scripts to run concurrently")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each script")
    options = parser.parse_args(argv)
    if shadowing_names := find_shadowing_modules(directory):
        print(f"Benchmarks shadow standard or installed modules: {', '.join(shadowing_names)}")
        return 1
    scripts = {path.stem: path for path in find_scripts(directory)}
    if unknown_names := sorted(set(options.names) - set(scripts)):
        parser.error(f"no benchmark script is named {', '.join(unknown_names)}")
    paths, start_time = [scripts[name] for name in options.names or scripts], time.perf_counter()
    failed_names = run_scripts(paths, options.jobs, options.timeout)
    summary = f"failed: {', '.join(failed_names)}" if failed_names else "all passed"
    print(f"{len(paths)} scripts in {time.perf_counter() - start_time:.0f} s; {summary}")
    return int(bool(failed_names))


if __name__ == "__main__":
    sys.exit(main())
