"""`regression.fit_arrays` with standard errors beside its peers; also first calls and memory."""

import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from common import arguments, seconds, select_size, verdict
from regression_data import PEERS, sample, spoil
from sklearn.linear_model import HuberRegressor
from statsmodels.robust.resistant_linear_model import RLMDetSMM

from mmdapps import regression

CALLS, LARGE_ROWS, WIDTHS = select_size((3, 100_000, (50, 200)), (1, 300, (12,)))
FIRST_CALL = """
import time, numpy
X = numpy.random.default_rng(0).normal(size=(10_000, 7))
y = X.sum(axis=1) + numpy.random.default_rng(1).normal(size=10_000)
began = time.perf_counter()
{}
print(time.perf_counter() - began)
"""
FIRST_CALLS = (
    "from mmdapps import regression; regression.fit_arrays(X, y).bse",
    "from sklearn.linear_model import HuberRegressor; HuberRegressor().fit(X, y)",
)


def huber(X, y):
    HuberRegressor().fit(X, y)


def resistant(X, y):
    return RLMDetSMM(y, sm.add_constant(X)).fit().bse


def glm(family, X, y):
    return sm.GLM(y, sm.add_constant(X), PEERS[family]).fit().bse


def ours(family, X, y):
    return regression.fit_arrays(X, y, family).bse


def race(family, n, peer, target, repeats, rng, columns=8):
    """Each time is the median over data sets of the least of three calls."""
    cells = []
    for share in 0, 0.1:
        times = []
        for _ in range(repeats if n * columns < 10**6 else 1):
            X, y, truth = sample(family, n, rng, columns=columns)
            spoil(family, X, y, truth, round(share * n), 20, 10 * (family == "logistic"), rng)
            fits = partial(ours, family), peer
            times.append(
                np.min([[seconds(fit, X, y) for fit in fits] for _ in range(CALLS)], axis=0)
            )
        own, other = 1000 * np.median(times, axis=0)
        met = f"{target}x {verdict(other / own >= target)}" if target else ""
        cells.append(f"{own:8.1f} / {other:8.1f} = {other / own:5.1f}x {met:10}")
    tracemalloc.start()
    ours(family, X, y)
    memory = tracemalloc.get_traced_memory()[1] / (8 * n * columns)
    tracemalloc.stop()
    print(f"{family:18}{n:>10,} x {columns:<4}{''.join(cells)} {memory:.1f}", flush=True)


def formulas(rng):
    X, y, _ = sample("gaussian", select_size(10_000, 300), rng)
    table = pd.DataFrame(X, columns=list("abcdefg")).assign(y=y, h=rng.choice(list("pqrs"), len(y)))
    formula = "y ~ a + b + c + d + e + f + g + h"
    fits = (lambda: regression.fit(formula, table).bse, lambda: smf.rlm(formula, table).fit().bse)
    own, other = (1000 * min(seconds(fit) for _ in range(5)) for fit in fits)
    print(f"\nA formula on {len(y):,} rows: {own:.1f} ms; statsmodels' rlm {other:.1f} ms")


def first_calls():
    own, other = (
        min(
            float(subprocess.check_output([sys.executable, "-c", FIRST_CALL.format(call)]))
            for _ in range(CALLS)
        )
        for call in FIRST_CALLS
    )
    print(f"First call with imports: {own:.2f} s; HuberRegressor {other:.2f} s")


if __name__ == "__main__":
    options = arguments(__doc__, repeats=5)
    how = options.repeats, np.random.default_rng(options.seed)
    print("Ours / peer in ms, clean and with 10% outliers; peak memory over the design matrix")
    print("HuberRegressor")
    for rows in select_size((10_000, 30_000, 100_000, 1_000_000), (300,)):
        race("gaussian", rows, huber, 2, *how)
    for width in WIDTHS:
        race("gaussian", LARGE_ROWS, huber, None, *how, width)
    print("RLMDetSMM")
    race("gaussian", select_size(1000, 100), resistant, 50, *how)
    print("statsmodels' GLM")
    for name in "logistic", "poisson", "gamma":
        race(name, LARGE_ROWS, partial(glm, name), int(name != "gamma"), *how)
    for width in WIDTHS:
        race("poisson", LARGE_ROWS, partial(glm, "poisson"), None, *how, width)
    formulas(how[1])
    first_calls()
