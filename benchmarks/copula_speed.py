"""Copula fits with standard errors, beside pyvinecopulib's likelihood fit with its ranking."""

import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pyvinecopulib as pv
from common import FIVE, arguments, draw, likelihood_fit, seconds, select_size, true_copula, verdict

from mmdapps import copulas

DAYS = select_size(2500, 100)


def ours(family, data):
    return copulas.fit(family, data).bse


def student_returns(days, assets, rng):
    loadings = rng.uniform(0.4, 0.9, assets)
    shocks = rng.standard_normal((days, 1)) * loadings
    shocks += rng.standard_normal((days, assets)) * np.sqrt(1 - loadings**2)
    values = 0.01 * shocks / np.sqrt(rng.chisquare(4, (days, 1)) / 4)
    return pd.DataFrame(values, index=pd.bdate_range("2000-01-03", periods=days))


def pairs(n, samples, rng):
    print(f"\nn = {n:,}, warm, median of {samples} samples, in ms: ours / peer")
    print(f"{'tau':5}" + "".join(f"{family:>17}" for family in FIVE) + "  geometric mean, target 2")
    for tau in select_size((0.2, 0.5, 0.8), (0.5,)):
        times = []
        for family in FIVE:
            truth = true_copula(family, tau)
            ours(family, draw(truth, n, rng))
            data = [draw(truth, n, rng) for _ in range(samples)]
            each = [[seconds(ours, family, x), seconds(likelihood_fit, family, x)] for x in data]
            times.append(1e3 * np.median(each, axis=0))
        ratio = np.exp(np.mean([np.log(peer / own) for own, peer in times]))
        cells = "".join(f"{f'{own:.1f} / {peer:.1f}':>17}" for own, peer in times)
        print(f"{tau:<5}{cells}  {ratio:.1f}x, {verdict(ratio >= 2)}")


def many_assets(rng):
    asset_count, pair_count = select_size((100, 50), (3, 2))
    returns = student_returns(DAYS, asset_count, rng)
    own = seconds(ours, "student", returns)
    every = list(combinations(range(asset_count), 2))
    some = [list(every[i]) for i in rng.choice(len(every), pair_count, replace=False)]
    values = returns.to_numpy()
    peer = np.mean([seconds(likelihood_fit, "student", values[:, p]) for p in some]) * len(every)
    print(
        f"\n{asset_count} assets x {DAYS:,} days, Student: {own:.1f} s, peer {peer:.0f} s "
        f"(from {pair_count} of the {len(every):,} pairs); {peer / own:.0f}x, target 50, "
        f"{verdict(peer / own >= 50)}"
    )
    single = seconds(copulas.fit, "student", returns, n_jobs=1)
    print(f"  with n_jobs=1, as the peer runs: {single:.1f} s, {peer / single:.0f}x")


def selection(rng):
    data = pv.to_pseudo_obs(student_returns(DAYS, select_size(10, 3), rng).to_numpy())
    choices = {"family_set": pv.families.parametric, "selection_criterion": "bic"}
    for label, family, table, peer in (
        (f'"auto", {DAYS:,} x 2', "auto", data[:, :2], (pv.Bicop, pv.FitControlsBicop)),
        (f'"vine", {DAYS:,} x {data.shape[1]}', "vine", data, (pv.Vinecop, pv.FitControlsVinecop)),
    ):
        first, warm = seconds(ours, family, table), seconds(ours, family, table)
        theirs = seconds(peer[0].from_data, table, peer[1](**choices))
        print(f"{label}: first {first:.2f} s, warm {warm:.2f} s, peer {theirs:.2f} s")


def sampling(rng):
    draw_count = select_size(10**6, 100)
    print(f"\n{draw_count:,} uniform draws, in s: ours / peer")
    for family in FIVE:
        fit = copulas.fit(family, draw(true_copula(family, 0.5), 2000, rng))
        own = seconds(fit.sample, draw_count, scale="uniform")
        print(f"  {family:9} {own:.2f} / {seconds(fit.to_pyvinecopulib().sample, draw_count):.2f}")


FRESH_PROCESS = """
import time, numpy as np
rng = np.random.default_rng(0)
x = rng.standard_normal(({n}, 2)) @ [[1, 0.7], [0, 0.7]] / np.sqrt(rng.chisquare(4, ({n}, 1)))
began = time.perf_counter()
{call}
elapsed = time.perf_counter() - began
peak = [line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")]
print(elapsed, int(peak[0]) / 1e6)
"""
OURS = "from mmdapps import copulas; copulas.fit('{0}', x).bse"
PEER = "from common import likelihood_fit; likelihood_fit('{0}', x)"


def fresh_process(call, family, n):
    """Seconds with the imports, and peak memory in GB. Needs Linux."""
    code = FRESH_PROCESS.format(n=n, call=call.format(family))
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent)
    return [float(word) for word in printed.split()]


def first_calls():
    n, repeats = select_size((5000, 3), (100, 1))
    print(f"\nFirst call in a new process, imports included, n = {n:,}, in s: ours / peer")
    for family in select_size(("gaussian", "student"), ("gaussian",)):
        own, peer = (
            min(fresh_process(c, family, n)[0] for _ in range(repeats)) for c in (OURS, PEER)
        )
        print(f"  {family:9} {own:.2f} / {peer:.2f}")
    sizes = select_size((10**6, 10**7), (100,))
    for n in sizes:
        elapsed, memory = fresh_process(OURS, "student", n)
        target = f", target 1 GB, {verdict(memory < 1)}" if n == sizes[0] else ""
        print(f"{n:,} rows, Student: {elapsed:.1f} s, peak memory {memory:.2f} GB{target}")


def main():
    rng = np.random.default_rng(arguments(__doc__).seed)
    for n, samples in select_size([(5000, 15), (100_000, 3)], [(100, 1)]):
        pairs(n, samples, rng)
    many_assets(rng)
    selection(rng)
    sampling(rng)
    first_calls()


if __name__ == "__main__":
    main()
