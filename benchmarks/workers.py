"""The speed of a bootstrap on two workers against one, with joblib's processes and with Dask.

Each figure is the first bootstrap of a new process, so it includes starting joblib's workers and
their imports. A Dask cluster is running before the clock starts. Run it on an idle machine.
"""

import argparse
import hashlib
import subprocess
import sys
import time
from contextlib import ExitStack

import joblib
import numpy as np
from common import IS_SMOKE, create_parser, select_size, verdict
from scipy import special

import mmdapps
from mmdapps import copulas, datasets, regression, timeseries

TARGET, REGRESSION_ROWS = 1.7, select_size(200_000, 200)


def simulator(rng):
    model = mmdapps.Simulator(
        lambda p, u: np.exp(p.mu + p.sigma * special.ndtri(u)),
        {"mu": (None, None), "sigma": (0, None)},
        noise=1,
    )
    return mmdapps.fit(model, rng.lognormal(1, 0.5, 1000))


def large_regression(rng):
    x = rng.normal(size=(REGRESSION_ROWS, 5))
    return regression.fit_arrays(x, x.sum(axis=1) + rng.normal(size=len(x)))


FITS = {
    "Student copula": lambda rng: copulas.fit("student", datasets.load("index_returns")),
    "own simulator": simulator,
    "GARCH": lambda rng: timeseries.fit(timeseries.GARCH(), datasets.load("index_returns").SP500),
    f"regression, {REGRESSION_ROWS:,} rows": large_regression,
}


def measure(name, backend, workers, count, seed):
    fit = FITS[name](np.random.default_rng(seed))
    with ExitStack() as stack:
        if backend == "dask":
            from distributed import Client, LocalCluster

            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                silence_logs=50,
            )
            stack.enter_context(Client(stack.enter_context(cluster)))
            stack.enter_context(joblib.parallel_config(backend="dask"))
        began = time.perf_counter()
        params = fit.bootstrap(count, n_jobs=workers if backend == "loky" else None).params
        print(time.perf_counter() - began, hashlib.sha256(params.to_numpy().tobytes()).hexdigest())


def in_new_process(*case):
    command = [sys.executable, __file__, "--case", *map(str, case)]
    seconds, digest = subprocess.check_output(command, text=True).split()
    return float(seconds), digest


def replicates_for(seconds, fit):
    fit.bootstrap(2, n_jobs=1)
    trial_count, began = select_size(40, 2), time.perf_counter()
    fit.bootstrap(trial_count, n_jobs=1)
    return select_size(round(trial_count * seconds / (time.perf_counter() - began)), 4)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=12, help="aimed at with one worker")
    parser.add_argument("--case", nargs=5, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.case:
        return measure(*given.case[:2], *map(int, given.case[2:]))
    for index, (name, make) in enumerate(FITS.items()):
        count = replicates_for(given.seconds, make(np.random.default_rng(given.seed)))
        if IS_SMOKE and index:  # starting the workers dominates, so one fit is enough
            continue
        digests = set()
        for backend in "loky", "dask":
            (one, first), (two, second) = (
                in_new_process(name, backend, workers, count, given.seed) for workers in (1, 2)
            )
            digests |= {first, second}
            print(
                f"{name}, {count:,} replicates, {backend}: {one:.1f} s and {two:.1f} s, "
                f"{one / two:.2f} times ({verdict(one / two >= TARGET)}); "
                f"{'same' if len(digests) == 1 else 'DIFFERENT'} bits",
                flush=True,
            )
    return None


if __name__ == "__main__":
    main()
