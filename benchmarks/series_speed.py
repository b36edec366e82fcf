"""`timeseries.fit` beside statsmodels' ARIMA and arch, all with standard errors, in CPU seconds.

A first call is a new process, imports included; Numba's cache is on disk or empty.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from common import arguments, make_cache_environment, select_size, verdict
from series_accuracy import CASES, spoiled
from threadpoolctl import threadpool_limits

from mmdapps import timeseries

CALLS = select_size(2, 1)
FIRST_CALLS = {
    "arma": "from statsmodels.tsa.arima.model import ARIMA; ARIMA(x, order=(1, 0, 1)).fit().bse",
    "garch": "from arch import arch_model; arch_model(x).fit(disp='off').std_err",
}


def warm(fit, sets):
    def once(series):
        began = time.process_time()
        fit(series)
        return time.process_time() - began

    return np.median([min(once(series) for _ in range(CALLS)) for series in sets])


def first_call(call, folder):
    code = f"import numpy, time; x = numpy.load('x.npy'); {call}; print(time.process_time())"
    environment = make_cache_environment(folder)
    command = [sys.executable, "-W", "ignore", "-c", code]
    return float(subprocess.check_output(command, cwd=folder, env=environment))


def report(name, what, ours, theirs):
    met = verdict(theirs / ours >= (2 if name == "arma" else 1))
    print(f"{name:8}{what:26}{ours:8.4f} s, peer {theirs:7.4f} s {theirs / ours:6.1f}x {met}")


if __name__ == "__main__":
    options = arguments(__doc__, repeats=5)
    rng = np.random.default_rng(options.seed)
    warnings.simplefilter("ignore")
    threadpool_limits(1)  # or the peer's idle threads would spin on, in our CPU time
    for name, (model, _, draw, peer, spoilings) in CASES.items():
        for times in select_size((1, 10), (1,)):
            clean = [
                draw.func(draw.args[0], draw.args[1] * times, rng, **draw.keywords)
                for _ in range(options.repeats)
            ]
            dirty = [spoiled(series, *spoilings[0], rng) for series in clean]
            for state, sets in ("clean", clean), ("dirty", dirty):
                ours = warm(partial(timeseries.fit, model), sets)
                report(name, f"n = {len(sets[0]):,}, {state}", ours, warm(peer, sets))
    for name, call in FIRST_CALLS.items():
        with tempfile.TemporaryDirectory() as folder:
            draw, spoilings = CASES[name][2], CASES[name][4]
            np.save(Path(folder, "x.npy"), spoiled(draw(rng), *spoilings[0], rng))
            own = f"from mmdapps import timeseries; timeseries.fit('{name}', x).bse"
            theirs = min(first_call(call, folder) for _ in range(CALLS))
            report(name, "first call, empty cache", first_call(own, folder), theirs)
            report(name, "first call", min(first_call(own, folder) for _ in range(CALLS)), theirs)
