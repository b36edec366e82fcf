"""A 250-day copula over 5,000 days on one worker, beside separate fits of the same windows."""

import time
import warnings

import numpy as np
import pandas as pd
from common import FIVE, arguments, draw, select_size, true_copula, verdict

import mmdapps
from mmdapps import copulas, datasets

WINDOW, DAYS, TARGET = 250, select_size(5000, 260), 5


def timed(function):
    began = time.process_time()
    return function(), time.process_time() - began


def simulated(family, tau, outliers, rng):
    u = rng.permutation(draw(true_copula(family, abs(tau)), DAYS, rng, outliers))
    return pd.DataFrame(u * [1, np.sign(tau)], pd.bdate_range("2000-01-03", periods=DAYS))


def compare(name, family, data, every):
    """Both sides are warm. The separate fits are timed on every so many windows."""

    def rolled(step=1):
        return mmdapps.rolling(copulas.fit, family, data, window=WINDOW, step=step, n_jobs=1)

    rolled(25)
    result, together = timed(rolled)
    count = result.sizes["time"]
    windows = [data.iloc[start : start + WINDOW] for start in range(0, count, every)]
    fits, apart = timed(lambda: [copulas.fit(family, window) for window in windows])
    apart *= count / len(fits)

    result = result.isel(time=slice(None, None, every))
    params, bse = np.array([[fit.params, fit.bse] for fit in fits]).swapaxes(0, 1)
    seen = np.isfinite(bse)
    shift = np.max(np.abs(result["params"].values - params)[seen] / bse[seen])
    ratio = np.max(np.abs(result["bse"].values[seen] / bse[seen] - 1))
    differ = result["contamination"].values != [fit.contamination for fit in fits]
    differ |= result["converged"].values != [fit.converged for fit in fits]
    print(
        f"{name:24}{family:9}{together:8.2f}{apart:9.2f}{shift:9.4f}{ratio:9.2%}{differ.sum():7}"
        f"  {apart / together:.1f}x, {verdict(apart / together >= TARGET)}"
    )


if __name__ == "__main__":
    options = arguments(__doc__, repeats=1000)
    rng, every = np.random.default_rng(options.seed), max((DAYS - WINDOW) // options.repeats, 1)
    warnings.simplefilter("ignore", mmdapps.FitWarning)
    print(f"CPU seconds, target {TARGET}x. Then the largest difference from a separate fit in the")
    print(
        "estimate (in standard errors) and its error, and the windows whose flags or status differ."
    )
    print(f"{'':33}{'rolling':>8}{'separate':>9}{'estimate':>9}{'error':>9}{'flags':>7}")
    for family in FIVE:
        compare("S&P 500 and NASDAQ", family, datasets.load("index_returns")[-DAYS:], every)
    for tau, outliers in (0.5, 0), (-0.3, 0), (0.5, 0.04):
        for family in FIVE:
            data = simulated(family, tau, outliers, rng)
            compare(f"tau {tau}, {outliers:.0%} outliers", family, data, every)
