"""The commands in new processes: --help, a copula of two downloads, and every first and second run.

Compiled code goes to an empty folder, so a first run compiles and a second must not.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    arguments,
    compile_package,
    draw,
    make_cache_environment,
    select_size,
    true_copula,
    verdict,
)
from scipy import special

import mmdapps

PEER = """
import numpy as np, pandas as pd, pyvinecopulib as pv
closes = [pd.read_csv(f, index_col=0, parse_dates=True)["Adj Close"] for f in ("A.csv", "B.csv")]
returns = np.log(pd.concat(closes, axis=1, sort=True).dropna()).diff().dropna()
copula = pv.Bicop(family=pv.BicopFamily.student)
copula.fit(pv.to_pseudo_obs(returns.to_numpy()))
print(copula)
"""
WARMUP_RUNS = select_size(1, 0)
COMMANDS = [
    "copula A.csv B.csv",
    "copula A.csv B.csv --family auto",
    "copula A.csv B.csv --margins garch",
    "copula A.csv B.csv --plot fit.png --save fit.json --outliers rows.csv",
    "sde A.csv --model gbm",
    "sde pelts.csv --model lotka_volterra --states prey=Hare,predator=Lynx",
    "regress pelts.csv Hare~Lynx",
    "series A.csv --model garch",
    "series A.csv --model ar(1)",
    "series A.csv --model hidden_markov",
    "fit A.csv --model student",
    "compress A.csv B.csv 100",
]


def write_downloads(days, rng):
    """Two files laid out as Yahoo's, each with holidays of its own."""
    returns = 0.008 * special.stdtrit(5, draw(true_copula("student", 0.6), days, rng))
    dates = pd.bdate_range(end="2025-12-31", periods=days, name="Date")
    for name, prices in zip("AB", 1000 * np.exp(returns.cumsum(axis=0)).T, strict=True):
        columns = dict.fromkeys(["Open", "High", "Low", "Close", "Adj Close"], prices)
        frame = pd.DataFrame(columns | {"Volume": rng.integers(10**8, size=days)}, dates)
        frame[rng.random(days) > 0.01].to_csv(f"{name}.csv", float_format="%.6f")


def run(*words, environment=None):
    """Seconds, and what Python printed."""
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, env=environment)
    if done.returncode > 1 or "Traceback" in done.stderr:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - began, done.stdout


def compare(label, ours, theirs, target, repeats):
    """The runs alternate, so that a busy machine slows both."""
    times = [[run(*words)[0] for words in (ours, theirs)] for _ in range(repeats + WARMUP_RUNS)]
    own, peer = np.median(times[WARMUP_RUNS:], axis=0)
    print(f"{label:26}{own:8.3f}{peer:8.3f}{own / peer:8.2f}{target:8}  ", end="")
    print(verdict(own <= target * peer))


def main():
    options = arguments(__doc__, repeats=7)
    rng, command = np.random.default_rng(options.seed), ["-m", "mmdapps"]
    compile_package()
    print(f"{'Seconds':26}{'ours':>8}{'peer':>8}{'ratio':>8}{'target':>8}")
    compare(
        "--help; import numpy", [*command, "--help"], ["-c", "import numpy"], 2, select_size(15, 1)
    )
    for days in select_size((250, 1000, 40_000, 4000), (300,)):
        write_downloads(days, rng)
        ours = [*command, *COMMANDS[0].split()]
        compare(f"copula, {days:,} days", ours, ["-c", PEER], 1.5, options.repeats)

    mmdapps.datasets.load("hare_lynx").to_csv("pelts.csv", index=False)
    environment = make_cache_environment(Path("compiled").resolve()) | {"NUMBA_DEBUG_CACHE": "1"}
    print(f"\n{f'{days:,} days':72}{'first':>7}{'second':>7}  functions compiled")
    for line in COMMANDS:
        # A second run with --save also replaces the output files of the first.
        run_count = select_size(2, 2 if "--save" in line else 1)
        runs = [run(*command, *line.split(), environment=environment) for _ in range(run_count)]
        (first, before), (second, after) = runs[0], runs[-1]
        counts = [printed.count("[cache] data saved") for printed in (before, after)]
        print(f"{line:72}{first:7.2f}{second:7.2f}  {counts[0]}, then {counts[1]}: ", end="")
        print(verdict(not counts[1]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main()
