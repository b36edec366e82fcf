"""`regression.Simulator`, with no start: error beside the likelihood's, coverage, time, memory."""

import time
import tracemalloc
import warnings
from typing import NamedTuple

import numpy as np
from common import create_parser, select_size
from scipy import optimize, special

from mmdapps import regression

POSITIVE, REAL = (0, None), (None, None)
FAULTS = {
    "clean": (0, False),
    "10% outliers": (0.1, False),
    "25% outliers": (0.25, False),
    "10% leverage": (0.1, True),
    "25% leverage": (0.25, True),
}


class Study(NamedTuple):
    domains: dict
    truth: list
    covariate: object  # from a generator and n
    mean: object  # these two from the parameters and x
    deviation: object
    counts: bool = False

    def simulate(self, p, x, u):
        mean = self.mean(list(p), x[0])
        if self.counts:
            return poisson_quantile(u[:, 0], mean)
        return mean + self.deviation(list(p), x[0]) * special.ndtri(u[:, 0])

    def likelihood_fit(self, x, y):
        if np.ndim(self.deviation(self.truth, x)) == 0:
            curve, _ = optimize.curve_fit(lambda x, *p: self.mean(p, x), x, y, self.truth[:-1])
            squares = np.sum((y - self.mean(curve, x)) ** 2)
            return [*curve, np.sqrt(squares / (len(y) - len(curve)))]

        def loss(p):
            mean, deviation = self.mean(p, x), abs(self.deviation(p, x))
            if self.counts:
                return np.sum(mean - y * np.log(mean))
            return np.sum(np.log(deviation) + ((y - mean) / deviation) ** 2 / 2)

        return optimize.minimize(loss, self.truth, method="Nelder-Mead").x


def poisson_quantile(u, mean):
    """Exact below a mean of 50 and nearly so above, at a small part of scipy's cost."""
    z = special.ndtri(u)
    counts = np.where(mean < 50, 0, np.rint(mean + np.sqrt(mean) * z + (z**2 - 1) / 6))
    rows = np.flatnonzero(mean < 50)
    mass, left = np.exp(-mean[rows]), u[rows]
    for count in range(1, 200):
        if not (more := left > mass).any():
            break
        rows, left, mass = rows[more], (left - mass)[more], mass[more]
        counts[rows], mass = count, mass * mean[rows] / count
    return counts


STUDIES = {
    "michaelis-menten": Study(
        {"top": POSITIVE, "half": POSITIVE, "sigma": POSITIVE},
        [10, 2, 0.5],
        lambda rng, n: rng.uniform(0, 10, n),
        lambda p, x: p[0] * x / (p[1] + x),
        lambda p, x: p[2],
    ),
    "dose-response": Study(
        {"bottom": REAL, "top": REAL, "ec50": POSITIVE, "hill": POSITIVE, "sigma": POSITIVE},
        [5, 100, 30, 1.2, 4],
        lambda rng, n: rng.permutation(np.resize(np.geomspace(0.1, 3000, 10), n)),
        lambda p, x: p[0] + (p[1] - p[0]) / (1 + (p[2] / x) ** p[3]),
        lambda p, x: p[4],
    ),
    "heteroskedastic": Study(
        {"level": POSITIVE, "rate": REAL, "cv": POSITIVE},
        [50, 0.6, 0.15],
        lambda rng, n: rng.uniform(0, 5, n),
        lambda p, x: p[0] * np.exp(-p[1] * x),
        lambda p, x: p[2] * p[0] * np.exp(-p[1] * x),
    ),
    "poisson": Study(
        {"intercept": REAL, "slope": REAL},
        [1, 0.5],
        lambda rng, n: rng.normal(size=n),
        lambda p, x: np.exp(p[0] + p[1] * x),
        lambda p, x: np.exp((p[0] + p[1] * x) / 2),
        counts=True,
    ),
}


def sample(study, n, share, leverage, rng):
    """The first rows lie 8 deviations too high, or 15 out in x with the response of a low x."""
    x, bad = study.covariate(rng, n), round(share * n)
    remote = x.mean() + x.std() * (15 + rng.normal(size=bad) / 4)
    if leverage:
        x[:bad] = np.quantile(x, 0.25)
    y = study.simulate(study.truth, [x], rng.random((n, 1)))
    if leverage:
        x[:bad] = remote
    else:
        shift = 8 * study.deviation(study.truth, x[:bad])
        y[:bad] += np.ceil(shift) if study.counts else shift
    return x, y, bad


def fit(study, x, y):
    return regression.fit_arrays(x, y, regression.Simulator(study.simulate, study.domains))


def accuracy(study, n, fault, repeats, rng):
    rows, failures, began = [], 0, time.process_time()
    for _ in range(repeats):
        x, y, bad = sample(study, n, *fault, rng)
        own = fit(study, x, y)
        low, high = own.conf_int().to_numpy().T
        covered = (low <= study.truth) & (high >= study.truth)
        rows.append([own.params, study.likelihood_fit(x[bad:], y[bad:]), covered])
        failures += not own.converged
    *estimates, covered = np.array(rows).swapaxes(0, 1)
    own, peer = np.sqrt(np.mean((np.array(estimates) - study.truth) ** 2, axis=1))
    return (
        f"error {(own / peer).round(2)}, coverage {covered.mean():.3f} "
        f"(least {covered.mean(axis=0).min():.2f}), {failures} failed, "
        f"{(time.process_time() - began) / repeats:.2f} s"
    )


def cost(study, n, rng):
    x, y, _ = sample(study, n, 0.1, False, rng)
    began = time.process_time()
    fit(study, x, y)
    seconds = time.process_time() - began
    tracemalloc.start()
    fit(study, x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds:.2f} s, {peak / 2**20:.0f} MB"


def main():
    parser = create_parser(__doc__, repeats=100)
    parser.add_argument("--models", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--sizes", nargs="*", type=int, default=select_size([50, 300, 3000], [50]))
    parser.add_argument(
        "--timed", nargs="*", type=int, default=select_size([1000, 10_000, 100_000], [50])
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("Each parameter's error is over that of the likelihood on the good rows alone.")
    faults = select_size(FAULTS, {k: FAULTS[k] for k in ("10% outliers", "10% leverage")}).items()
    for name in options.models:
        study = STUDIES[name]
        print(f"{name}: {', '.join(study.domains)}")
        fit(study, *sample(study, 50, 0, False, np.random.default_rng(0))[:2])  # loads the modules
        for n in options.sizes:
            for case, (label, fault) in enumerate(faults):
                rng = np.random.default_rng([options.seed, n, case])
                outcome = accuracy(study, n, fault, options.repeats, rng)
                print(f"  n = {n:5,}, {label:12}: {outcome}", flush=True)
        for n in options.timed:
            print(f"  n = {n:,}: {cost(study, n, np.random.default_rng(options.seed))}", flush=True)


if __name__ == "__main__":
    main()
