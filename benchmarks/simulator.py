"""`mmdapps.fit` on a normal simulator: error beside the likelihood's, coverage, and time."""

import numpy as np
from common import arguments, seconds, select_size
from joblib import Parallel, delayed
from scipy import special

import mmdapps

N, TRUTH = 500, np.array([2.0, 1.5])
MODEL = mmdapps.Simulator(
    lambda p, u: p.loc + p.scale * special.ndtri(u), {"loc": (None, None), "scale": (0, None)}
)


def study(share, distance, repeats, seed):
    rng, rows = np.random.default_rng(seed), []
    for _ in range(repeats):
        data, bad = rng.normal(*TRUTH, N), round(share * N)
        data[:bad] += distance * TRUTH[1]
        fit = mmdapps.fit(MODEL, data)
        low, high = fit.conf_int().to_numpy().T
        good = [data[bad:].mean(), data[bad:].std()]
        rows.append([fit.params - TRUTH, good - TRUTH, (low <= TRUTH) & (high >= TRUTH)])
    own, peer, covered = np.array(rows).transpose(1, 0, 2)
    return np.sqrt((own**2).mean(axis=0) / (peer**2).mean(axis=0)), covered.mean(axis=0)


def main():
    options = arguments(__doc__, repeats=300)
    cases = [(0, 0), (0.2, 20), (0.1, 5), (0.2, 5)]
    results = Parallel(n_jobs=-1)(
        delayed(study)(*case, options.repeats, [options.seed, i]) for i, case in enumerate(cases)
    )
    print(f"n = {N}; loc and scale; error over that of the likelihood on the good rows alone")
    for (share, distance), (ratio, coverage) in zip(cases, results, strict=True):
        case = f"{share:4.0%} shifted by {distance:2} sd"
        print(f"{case}: error {ratio.round(2)}, coverage {coverage.round(3)}")
    rng = np.random.default_rng(options.seed)
    mmdapps.fit(MODEL, rng.normal(size=100))
    for n in select_size((1000, 100_000, 1_000_000), (1000,)):
        print(f"n = {n:,}: {seconds(mmdapps.fit, MODEL, rng.normal(*TRUTH, n)):.2f} s")


if __name__ == "__main__":
    main()
