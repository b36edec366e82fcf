"""Speed and memory of distributions.fit, beside regmmd and scipy's likelihood fits.

Our times include the standard errors. regmmd takes minutes. Its release 0.2.0 has no wheel for
Python 3.15 and its source archive does not build, so it is reported as absent unless installed.
"""

import importlib.util
import subprocess
import sys
import warnings

import numpy as np
from common import IS_SMOKE, arguments, seconds, select_size, verdict
from scipy import stats

from mmdapps import distributions

# Our name, the truth, and regmmd's name or scipy's keywords for the same parameters.
SMALL = [
    ("normal", stats.norm(2, 1.5), "gaussian"),
    ("gamma", stats.gamma(3, scale=0.5), "gamma"),
    ("poisson", stats.poisson(4), "poisson"),
    ("cauchy", stats.cauchy(2), "cauchy"),
]
# With loc fixed, scipy's gamma fit needs only two means of the data, so it has no target.
LARGE = [
    ("gamma", stats.gamma(3, scale=0.5), {"floc": 0}),
    (stats.gamma, stats.gamma(3, 1, 0.5), {}),
    ("student", stats.t(4, 1, 2), {}),
    ("weibull", stats.weibull_min(1.5, scale=2), {"floc": 0}),
    ("cauchy", stats.cauchy(2), {}),
    (stats.genextreme, stats.genextreme(-0.1), {}),
]
SMALL_ROWS, REPEATS = select_size((1000, 15), (100, 1))
REGMMD_SOLVER = {"burnin": 500, "n_step": 1000, "stepsize": 1.0, "epsilon": 1e-4}  # its README's
FRESH = """
import resource, time, numpy as np
x = np.random.default_rng(0).gamma(3, 0.5, {n})
x[::20] += 100
began = time.perf_counter()
from mmdapps import distributions
loaded = time.perf_counter()
fit = distributions.fit("gamma", x)
fit.bse
done = time.perf_counter()
fit.outliers, fit.summary()
print(loaded - began, done - loaded, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
"""


def ours(family, x):
    return np.median([seconds(lambda: distributions.fit(family, x).bse) for _ in range(REPEATS)])


def regmmd_seconds(name, x):
    if not importlib.util.find_spec("regmmd"):
        return "is absent (not installed)"
    from regmmd import MMDEstimator

    try:
        return seconds(MMDEstimator(model=name, solver=REGMMD_SOLVER).fit, x)
    except Exception as error:
        if IS_SMOKE and name != "gamma":  # regmmd 0.2.0 is known to fail on its gamma model
            raise
        return f"fails ({type(error).__name__})"


def main():
    rng = np.random.default_rng(arguments(__doc__).seed)
    warnings.simplefilter("ignore")
    for n in select_size((1000, 10**7), (100,)):
        found = subprocess.check_output([sys.executable, "-c", FRESH.format(n=n)], text=True)
        loading, fitting, peak = map(float, found.split())
        print(
            f"new process, n = {n:,}: import {loading:.2f} s, first fit {fitting:.3f} s, peak with "
            f"flags and summary {peak:.0f} MB: {verdict(peak < 1000)}"
        )
    for n in select_size((100_000, SMALL_ROWS), (2 * SMALL_ROWS,)):
        for family, truth, fixed in LARGE:
            x = truth.rvs(n, random_state=rng)
            own = ours(family, x)
            peer = min(seconds(truth.dist.fit, x, **fixed) for _ in range(select_size(3, 1)))
            print(
                f"n = {n:,} {truth.dist.name} {fixed or ''}: {1e3 * own:.1f} ms, scipy "
                f"{1e3 * peer:.1f} ms, {peer / own:.2f} times"
                + (f": {verdict(peer > 2 * own)}" if n > SMALL_ROWS and family != "gamma" else "")
            )
    for family, truth, name in SMALL:
        x = truth.rvs(SMALL_ROWS, random_state=rng).astype(float)
        own, peer = ours(family, x), regmmd_seconds(name, x)
        if not isinstance(peer, str):
            peer = f"{peer:.1f} s, {peer / own:,.0f} times: {verdict(peer > 2000 * own)}"
        print(f"n = {SMALL_ROWS:,} {family}: {1e3 * own:.1f} ms, regmmd {peer}", flush=True)


if __name__ == "__main__":
    main()
