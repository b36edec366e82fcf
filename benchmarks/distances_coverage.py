"""Each distance's error with and without outliers, and how often its 95% intervals cover."""

import numpy as np
import pandas as pd
from common import arguments, select_size
from scipy import signal, stats

import mmdapps

ROWS = select_size(300, 50)


def dependent(rng):
    return signal.lfilter([0.8], [1, -0.6], rng.normal(size=4 * ROWS + 50))[50:]


def independent(law):
    return lambda rng: law.rvs(ROWS, random_state=rng)


def dirty(rng):
    return np.append(rng.normal(size=ROWS - ROWS // 10), rng.uniform(10, 100, ROWS // 10))


CASES = {
    "normal": ("normal", independent(stats.norm()), [0, 1], {}),
    "gamma": ("gamma", independent(stats.gamma(3, scale=0.5)), [3, 2], {}),
    "Poisson": ("poisson", independent(stats.poisson(4)), [4], {}),
    "uniform": ("uniform", independent(stats.uniform()), [0, 1], {}),
    "AR(1) margin": ("normal", dependent, [0, 1], {"cov_type": "hac"}),
    "10% outliers": ("normal", dirty, [0, 1], {}),
}


def main():
    options = arguments(__doc__, repeats=200)
    rng, errors, coverage = np.random.default_rng(options.seed), {}, {}
    for case, (family, draw, truth, more) in CASES.items():
        frames = []
        for _ in range(options.repeats):
            frame = mmdapps.compare(family, draw(rng), **more).to_frame()
            frames.append(frame.assign(truth=np.resize(truth, len(frame))))
        rows = pd.concat(frames)
        squares = (rows.estimate - rows.truth) ** 2
        errors[case] = squares.groupby("distance", sort=False).mean() ** 0.5
        covered = rows.truth.between(rows.lower, rows.upper)
        coverage[case] = covered.groupby(["distance", "parameter"]).mean().groupby("distance").min()
    print("Root mean square error", pd.DataFrame(errors).round(3), sep="\n")
    print("\nCoverage of the worst parameter", pd.DataFrame(coverage).round(3), sep="\n")


if __name__ == "__main__":
    main()
