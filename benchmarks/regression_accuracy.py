"""Efficiency and coverage on clean data, error with outliers, and agreement of the optimisers."""

import warnings

import numpy as np
from common import arguments, select_size, verdict
from regression_data import PEERS, TRIALS, likelihood, sample, spoil

import mmdapps
from mmdapps import regression

KINDS = ("normal", "lognormal", "interactions")
# Family, the target, shares of outliers, and their (distance, shift).
DIRTY = [
    ("gaussian", 1.3, (0.1, 0.3), [(5, 0), (15, 5), (15, 15)]),
    ("poisson", 1.5, (0.05, 0.1), [(15, 0), (15, 8)]),
    ("gamma", 1.5, (0.05, 0.1), [(20, 0), (20, 8)]),
    ("logistic", 1.5, (0.05, 0.1), [(0, 5), (0, 10)]),
]


def fit(family, X, y, **options):
    trials = {"trials": TRIALS} if family == "binomial" else {}
    return regression.fit_arrays(X, y, family, **trials, **options)


def study(family, n, repeats, rng, kind="normal", share=0.0, where=(0, 0)):
    """Our squared error over the likelihood's on the good rows, the coverage, and failed fits."""
    ours, theirs, covered, bad = [], [], [], round(share * n)
    for _ in range(repeats):
        X, y, truth = sample(family, n, rng, kind)
        spoil(family, X, y, truth, bad, *where, rng)
        if not (found := fit(family, X, y)).converged:
            continue
        ends = found.conf_int().to_numpy()
        covered.append((ends[:, 0] <= truth) & (truth <= ends[:, 1]))
        if n > 50:
            ours.append(found.params.to_numpy() - truth)
            theirs.append(likelihood(family, X[bad:], y[bad:], truth) - truth)
    ratio = np.sum(np.square(ours)) / np.sum(np.square(theirs)) if ours else np.nan
    return ratio, np.mean(covered), repeats - len(covered)


def clean(repeats, rng):
    print("Clean: efficiency and coverage at n = 1,000, then coverage at n = 50")
    for family in PEERS:
        for kind in KINDS:
            ratio, covered, failed = study(family, 1000, repeats, rng, kind)
            _, small, failed_small = study(family, 50, repeats, rng, kind)
            least = 0.9 if family in ("gaussian", "poisson") else 0.8
            met = 1 / ratio >= least and 0.93 <= covered <= 0.97 and small >= 0.9
            figures = f"{1 / ratio:6.1%} {covered:6.1%} {small:6.1%} {verdict(met)}"
            print(
                f"{family:18}{kind:13}{figures}; not converged {failed}, {failed_small}", flush=True
            )


def dirty(repeats, rng):
    print("\nOutliers at n = 1,000: error over the likelihood's on the good rows, and coverage")
    for family, target, shares, places in DIRTY:
        for where in places:
            for share in shares:
                ratio, covered, failed = study(family, 1000, repeats, rng, "normal", share, where)
                case = f"{family:9}{share:4.0%} at distance {where[0]:2}, shift {where[1]:2}"
                figures = f"{ratio**0.5:.2f} {verdict(ratio**0.5 <= target)} {covered:6.1%}"
                print(f"{case}  {figures}; not converged {failed}", flush=True)


def optimisers(rng):
    print("\nsgd less Gauss-Newton, in standard errors: root mean square and largest")
    for family in select_size(PEERS, ["gaussian"]):
        X, y, _ = sample(family, select_size(1000, 100), rng)
        exact, noisy = fit(family, X, y), fit(family, X, y, optimizer="sgd")
        gaps = ((noisy.params - exact.params) / exact.bse).abs()
        print(
            f"{family:18}{np.sqrt(np.mean(gaps**2)):.3f} {gaps.max():.3f}",
            verdict(gaps.max() < 0.3),
        )


if __name__ == "__main__":
    options = arguments(__doc__, repeats=200)
    generator = np.random.default_rng(options.seed)
    warnings.simplefilter("ignore", mmdapps.FitWarning)
    clean(options.repeats, generator)
    dirty(options.repeats, generator)
    optimisers(generator)
