"""The classical distances beside scipy and POT: as functions of two samples, and as fits.

No package fits by most of them, so the peer is what a user would write: Nelder-Mead on scipy's
statistic, from the median and the MAD. It gives no standard errors; our times include them.
"""

import time
from importlib import import_module

import numpy as np
from common import arguments, select_size
from scipy import optimize, stats
from scipy.spatial.distance import cdist

from mmdapps import distances, distributions


def cpu_seconds(function, *args, **keywords):
    """The value, and the least time of the calls that fit in a second."""
    times = []
    while sum(times) < 1 and len(times) < select_size(20, 1):
        began = time.process_time()
        value = function(*args, **keywords)
        times.append(time.process_time() - began)
    return value, min(times)


def ot():
    return import_module("ot")


def energy_in_blocks(x, y):
    def mean(a, b):
        return sum(cdist(a[i : i + 500], b).sum() for i in range(0, len(a), 500)) / len(a) / len(b)

    return np.sqrt(2 * mean(x, y) - mean(x, x) - mean(y, y))


# Ours, the peer, columns and sizes. POT's Sinkhorn value leaves out the entropy, so it differs.
PAIRS = {
    "ks, scipy": (distances.ks, lambda x, y: stats.ks_2samp(x, y, method="asymp")[0], 1, 10**6),
    "cvm, scipy": (
        lambda x, y: len(x) / 2 * distances.cvm(x, y),
        lambda x, y: stats.cramervonmises_2samp(x, y).statistic,
        1,
        10**6,
    ),
    "wasserstein, scipy": (distances.wasserstein, stats.wasserstein_distance, 1, 10**6),
    "wasserstein, POT": (distances.wasserstein, lambda x, y: ot().wasserstein_1d(x, y), 1, 10**6),
    "energy, scipy": (distances.energy, stats.energy_distance, 1, 10**6),
    "energy, cdist": (distances.energy, energy_in_blocks, 10, 10**4),
    "sliced, POT": (
        distances.sliced,
        lambda x, y: ot().sliced_wasserstein_distance(x, y, n_projections=128, p=1, seed=0),
        4,
        20_000,
    ),
    "sinkhorn, POT": (
        lambda x, y: distances.sinkhorn(x, y, regularization=1.0),
        lambda x, y: ot().bregman.empirical_sinkhorn_divergence(x, y, 1.0) ** 0.5,
        2,
        3000,
    ),
}
STATISTICS = {
    "ks": lambda x, law: stats.ks_1samp(x, law.cdf, method="asymp").statistic,
    "cvm": lambda x, law: stats.cramervonmises(x, law.cdf).statistic,
    "wasserstein": lambda x, law: stats.wasserstein_distance(x, evenly(law, len(x))),
    "energy": lambda x, law: stats.energy_distance(x, evenly(law, len(x))),
}


def evenly(law, count):
    return law.ppf((np.arange(count) + 0.5) / count)


def by_hand(distance, x):
    if distance == "kl":
        return stats.cauchy.fit(x)

    def loss(p):
        return STATISTICS[distance](x, stats.norm(p[0], abs(p[1])))

    start = np.median(x), stats.median_abs_deviation(x, scale="normal")
    return optimize.minimize(loss, start, method="Nelder-Mead").x


def main():
    rng = np.random.default_rng(arguments(__doc__).seed)
    print(f"{'two samples':20} {'n':>9}  d  ours (ms)  peer (ms)  ratio  difference")
    for name, (ours, peer, columns, most) in PAIRS.items():
        for n in select_size((1000, most), (100,)):
            x, y = (rng.normal(shift, size=(n, columns)).squeeze() for shift in (0, 0.3))
            (value, own), (expected, theirs) = (cpu_seconds(f, x, y) for f in (ours, peer))
            figures = f"{1e3 * own:9.2f}  {1e3 * theirs:9.2f}  {theirs / own:5.1f}"
            print(f"{name:20} {n:9,} {columns:2}  {figures}  {abs(value / expected - 1):10.0e}")

    print(f"\n{'fit':20} {'n':>9}  ours (ms)  peer (ms)  ratio  difference in standard errors")
    for distance in *STATISTICS, "kl":
        family = "cauchy" if distance == "kl" else "normal"
        for n in select_size((1000, 100_000), (100,)):
            x = 2 + 1.5 * (rng.standard_cauchy(n) if distance == "kl" else rng.normal(size=n))
            fit, own = cpu_seconds(distributions.fit, family, x, distance=distance)
            expected, theirs = cpu_seconds(by_hand, distance, x)
            figures = f"{1e3 * own:9.1f}  {1e3 * theirs:9.1f}  {theirs / own:5.1f}"
            gap = (abs(fit.params.values - expected) / fit.bse).max()
            print(f"{distance + ', ' + family:20} {n:9,}  {figures}  {gap:10.2f}")


if __name__ == "__main__":
    main()
