"""Times every public function and command beside its peer, and prints a Markdown table.

Warm calls run at a tenth of the usual size, the usual size and ten times that. The first call runs
at the usual size in a new process, and includes its imports. Memory is the peak of Python's and
NumPy's allocations, which leaves out Arrow's and PyTorch's own. The exit status is 1 if a case
fails, grows faster than its job, or compiles in a new process although it has run before.

With --smoke, each usual size is divided by ten, the first case is measured, and the others are
called once. Only an exception then fails the run, and that includes an absent peer or extra.
"""

import contextlib
import io
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
import traceback
import tracemalloc
import warnings
from pathlib import Path

import cloudpickle
import numpy as np
from common import IS_SMOKE, compile_package, create_parser
from everything_cases import CASES

HERE = Path(__file__).resolve().parent
PATIENCE, MOST_CALLS = 0.25, 7  # a timing repeats until it has taken so many seconds, or calls
SLACK = 2.0  # sorting's logarithm, and data that outgrow the processor's caches
FIRST_CALL = """
import sys, time, warnings, cloudpickle
warnings.simplefilter("ignore")
sys.path.append(sys.argv[2])
payload, clock = sys.stdin.buffer.read(), getattr(time, sys.argv[1])
began = clock()
call, data = cloudpickle.loads(payload)
call(data)
print("\\n", clock() - began)
"""
HEADER = (
    *("Case", "Usual size", "First call, s", "A tenth, ms", "Usual, ms", "Tenfold, ms"),
    *("Peak MB, usual and tenfold", "Peer", "Times as fast: first; warm", "Faults"),
)


def warm(call, data, clock):
    """At least two calls, since JAX compiles again for each size."""
    times = []
    while len(times) < 2 or (len(times) < MOST_CALLS and sum(times) < PATIENCE):
        began = clock()
        call(data)
        times.append(clock() - began)
    return min(times)


def peak(call, data):
    tracemalloc.start()
    try:
        call(data)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def first_call(payload, clock):
    """Seconds, and the name of the first function that Numba compiled, if any."""
    command = [sys.executable, "-c", FIRST_CALL, clock.__name__, HERE]
    trace = Path("compiled.json")
    trace.write_text("[]")
    environment = os.environ | {"NUMBA_CHROME_TRACE": str(trace)}
    done = subprocess.run(command, input=payload, capture_output=True, env=environment)
    if done.returncode:
        raise RuntimeError(done.stderr.decode().strip().splitlines()[-1])
    passes = json.loads(trace.read_text())
    return float(done.stdout.split()[-1]), [each["args"]["qualname"] for each in passes[:1]]


def measure(call, sets, clock):
    """Seconds of the first call and at each size, and what the first call compiled."""
    payload = cloudpickle.dumps((call, sets[1]))  # before a result has cached anything
    call(sets[0])
    times = [warm(call, data, clock) for data in sets]
    first, compiled = first_call(payload, clock)
    return [first, *times], compiled


def faults(times, memory, compiled, power):
    """From the seconds and megabytes at the usual size and ten times that."""
    found = [f"compiles {', '.join(compiled)} again"] if compiled else []
    for what, (usual, large), least in ("time", times, 0.002), ("memory", memory, 1):
        if large > SLACK * 10**power * max(usual, least):
            found.append(f"{what} grows {large / usual:.0f}-fold")
    return found


def figure(value):
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def row(case, seed, clock):
    sizes = [case.size // 10, case.size, case.size * 10] if case.size else [0, 0]
    sets = [case.make(n, np.random.default_rng(seed)) for n in sizes]
    own, compiled = measure(case.call, sets, clock)
    memory = [peak(case.call, data) for data in sets[1:]]
    found = faults((own[2], own[-1]), (memory[0], memory[-1]), compiled, case.power)
    peer, ratios = case.peer_name, ""
    if case.peer:
        try:
            other = measure(case.peer, sets[: 2 if case.slow_peer else None], clock)[0]
            first, *rest = (figure(a / b) for a, b in zip(other, own, strict=False))
            ratios = f"{first}; {', '.join(rest)}"
        except ModuleNotFoundError:
            if IS_SMOKE:
                raise
            peer += ", absent"
    times = [figure(1e3 * each) for each in own[1:]]
    return (
        *(case.name, f"{case.size:,}" if case.size else "", f"{own[0]:.2f}"),
        *(times if case.size else ["", times[1], ""]),
        *(", ".join(map(figure, memory)), peer, ratios, "; ".join(found)),
    )


def run_smoke_case(case, seed, clock, is_measured):
    """Return the cells of a row without faults, which a tiny size cannot show."""
    case = case._replace(size=case.size // 10)
    if is_measured:
        return *row(case, seed, clock)[:-1], ""
    data = case.make(case.size, np.random.default_rng(seed))
    for call in filter(None, (case.call, case.peer)):
        # A new process would take seconds; the round trip checks the payload that it would get.
        restored_call, restored_data = cloudpickle.loads(cloudpickle.dumps((call, data)))
        restored_call(restored_data)
    return case.name, *[""] * (len(HEADER) - 1)


def register_benchmark_modules():
    """Pickle cases by value, so that a new process need not import a script with all its peers."""
    for module in list(sys.modules.values()):
        if Path(getattr(module, "__dict__", {}).get("__file__") or "").parent == HERE:
            for name in list(vars(module)):
                getattr(module, name)  # resolves a lazy import, whose proxy cannot be pickled
            cloudpickle.register_pickle_by_value(module)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--cpu", action="store_true", help="CPU time, less that of workers")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    compile_package()
    register_benchmark_modules()
    print("|", " | ".join(HEADER), "|\n" + "|---" * len(HEADER) + "|")
    faulty = False
    for index, case in enumerate(case for case in CASES if re.search(options.pattern, case.name)):
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            try:
                if IS_SMOKE:
                    cells = run_smoke_case(case, options.seed, clock, is_measured=index == 0)
                else:
                    cells = row(case, options.seed, clock)
            except Exception as error:
                absent = isinstance(error, ImportError) and "mmdapps" not in str(error.name)
                if IS_SMOKE:
                    absent = False
                    traceback.print_exc()
                outcome = ("an extra is absent", "") if absent else ("", f"fails: {error!r}")
                cells = case.name, *[""] * (len(HEADER) - 3), *outcome
        faulty |= bool(cells[-1])
        print("|", " | ".join(cells), "|", flush=True)
    return int(faulty)


if __name__ == "__main__":
    sys.exit(main())
