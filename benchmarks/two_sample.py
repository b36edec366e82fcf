"""The two-sample test: its level, its power beside the exact test's and hyppo's, and its speed."""

import time
import warnings

import numpy as np
import pandas as pd
from common import create_parser, select_size, verdict
from scipy import signal

import mmdapps
from mmdapps import timeseries
from mmdapps.twosample.permutation import aggregated

PERMUTATIONS = 199


def autoregression(phi, n, rng, start="2000"):
    values = signal.lfilter([1], [1, -phi], rng.normal(size=n + 200))[200:]
    return pd.Series(values, pd.date_range(start, periods=n))


def garch(n, rng, start):
    values = timeseries.GARCH(1, 1).simulate(np.array([0, 0.05, 0.1, 0.85]), n, rng)
    return pd.DataFrame(values, pd.date_range(start, periods=n))


def dirty(n, rng):
    x = rng.normal(size=(n, 3)) * [1e-6, 1, 1e6]
    return np.where(rng.random((n, 1)) < 0.05, 1e12 * rng.normal(size=(n, 3)), x)


def related(rng):
    common = autoregression(0.5, 500, rng)
    return common + autoregression(0.5, 500, rng), common + autoregression(0.5, 500, rng)


def overlapping(rng):
    x, y = related(rng)
    x.iloc[:125] = y.iloc[-125:] = np.nan
    return x, y


def periods(phi, n, m):
    return lambda rng: (autoregression(phi, n, rng), autoregression(phi, m, rng, "2020"))


NULLS = {
    "normal, 50 and 50": lambda rng: (rng.normal(size=50), rng.normal(size=50)),
    "unequal, 10 and 300": lambda rng: (rng.exponential(size=10), rng.exponential(size=300)),
    "ties: Poisson, 60 and 90": lambda rng: (rng.poisson(1, 60), rng.poisson(1, 90)),
    "ties: binary, 200 and 300": lambda rng: (rng.random(200) < 0.3, rng.random(300) < 0.3),
    "units and outliers, 40 and 60": lambda rng: (dirty(40, rng), dirty(60, rng)),
    "independent rows with dates": periods(0, 200, 200),
    "AR(0.5), 200 and 200": periods(0.5, 200, 200),
    "AR(0.8), 300 and 1,000": periods(0.8, 300, 1000),
    "AR(0.9), 500 and 500": periods(0.9, 500, 500),
    "GARCH, 500 and 500": lambda rng: (garch(500, rng, "2000"), garch(500, rng, "2020")),
    "correlated series, same dates": related,
    "the same, overlapping by half": overlapping,
}


def correlate(y):
    y[:, 1] = 0.2 * y[:, 0] + np.sqrt(1 - 0.2**2) * y[:, 1]
    return y


# The number of columns, and what is done to y's standard normal rows.
ALTERNATIVES = {
    "shift, d = 1": (1, lambda y: y + 0.15),
    "fine ripple, d = 1": (1, lambda y: y + 0.04 * np.sin(8 * y)),
    "correlation, d = 2": (2, correlate),
    "scale, d = 10": (10, lambda y: 1.04 * y),
    "shift, d = 50": (50, lambda y: y + 0.035),
}


def exact_pvalue(x, y, kernels, rng):
    """The same test on whole kernel matrices."""
    z, n, m = np.vstack([x, y]), len(x), len(y)
    labels = np.tile(np.arange(n + m) < n, (PERMUTATIONS + 1, 1))
    labels[1:] = rng.permuted(labels[1:], axis=1)
    signs, statistics = np.where(labels, 1 / n, -1 / m), []
    for kernel in kernels:
        statistics.append(np.sum(signs @ kernel(z, z) * signs, axis=1))
    return aggregated(np.array(statistics))[0]


def level(rng, repeats):
    error = np.sqrt(0.05 * 0.95 / repeats)
    print(f"True nulls rejected at 5%, of {repeats} (± {error:.1%})")
    for name, sample in NULLS.items():
        tests = (
            mmdapps.two_sample_test(*sample(rng), permutations=PERMUTATIONS, rng=rng)
            for _ in range(repeats)
        )
        rate = np.mean([test.pvalue <= 0.05 for test in tests])
        print(f"  {name:32}{rate:6.1%}  {verdict(0.035 <= rate <= 0.065)}", flush=True)


def power(rng, repeats):
    from hyppo.ksample import MMD

    n, repeats = select_size(600, 50), max(repeats // 20, 1)
    print(f"Power at n = m = {n}, of {repeats}: ours, on whole matrices, and hyppo's default")
    for name, (columns, change) in ALTERNATIVES.items():
        pvalues = []
        for _ in range(repeats):
            x, y = rng.normal(size=(n, columns)), change(rng.normal(size=(n, columns)))
            ours = mmdapps.two_sample_test(x, y, permutations=PERMUTATIONS, rng=rng)
            exact = exact_pvalue(x, y, ours.by_kernel["kernel"], rng)
            pvalues.append([ours.pvalue, exact, MMD().test(x, y).pvalue])
        rates = np.mean(np.array(pvalues) <= 0.05, axis=0)
        print(f"  {name:32}" + "".join(f"{rate:7.0%}" for rate in rates), flush=True)


def cpu_seconds(function, *args, **keywords):
    began = time.process_time()
    function(*args, **keywords)
    return time.process_time() - began


def speed(rng, repeats):
    from hyppo.ksample import MMD

    n, permutations = select_size((5000, 1000), (50, PERMUTATIONS))
    print(f"CPU seconds at n = m = {n:,} with {permutations:,} permutations")
    for columns in (1, 10):
        x, y = rng.normal(size=(2, n, columns))
        for warm in mmdapps.two_sample_test, MMD().test:
            warm(x[:50], y[:50])
        ours = cpu_seconds(mmdapps.two_sample_test, x, y, permutations=permutations)
        fast, once = cpu_seconds(MMD().test, x, y), cpu_seconds(MMD().statistic, x, y)
        # Each of hyppo's permutations computes its statistic again.
        print(
            f"  d = {columns}: ours {ours:.2f}; hyppo's chi-square approximation {fast:.1f} "
            f"({fast / ours:.0f} times, {verdict(fast > 10 * ours)}); its permutations about "
            f"{permutations * once:.0f}, from one statistic's {once:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (level, power, speed)}
    parser = create_parser(__doc__, repeats=2000)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    options = parser.parse_args()
    warnings.simplefilter("ignore", mmdapps.FitWarning)
    for name in options.parts:
        parts[name](np.random.default_rng(options.seed), options.repeats)
