"""Errors, coverage and starts of sde.fit with default options. Data take a far finer step."""

import warnings

import numpy as np
from common import arguments, select_size, verdict

from mmdapps import sde

RATES, X0, TIMES = np.array([5, 0.025, 6]), (100, 120), np.linspace(0.2, 1, 5)
PATHS, POINTS = select_size((500, 2000), (50, 200))
FOREIGN = np.array([1.5, 0.5, 0.7])


def predation(rates, rng, share=0.0):
    """`PATHS` paths, of which a share have other rates."""
    how = {"times": TIMES, "x0": X0, "n": PATHS, "dt": 5e-4, "rng": rng}
    paths = sde.simulate("lotka_volterra", rates, **how).values
    if bad := round(PATHS * share):
        paths[:bad] = sde.simulate("lotka_volterra", rates * FOREIGN, **how | {"n": bad}).values
    return paths


def fit(paths, **options):
    return sde.fit("lotka_volterra", paths, times=TIMES, x0=X0, **options)


def covers(result, truth):
    ends = result.conf_int()
    return (ends[0] < truth) & (truth < ends[1])


def percent(values):
    return ", ".join(f"{value:.2%}" for value in values)


def errors_and_coverage(repeats, rng):
    for share in 0, 0.1, 0.3:
        fits = [fit(predation(RATES, rng, share)) for _ in range(repeats)]
        error = np.sqrt(np.mean([(f.params / RATES - 1) ** 2 for f in fits], axis=0))
        coverage = np.mean([covers(f, RATES) for f in fits], axis=0)
        met = error.max() < 0.01 and np.all(np.abs(coverage - 0.95) <= 0.03)
        print(
            f"Lotka-Volterra, {share:.0%} foreign: error {percent(error)}; "
            f"coverage {percent(coverage)}: {verdict(met)}"
        )


def starts(repeats, rng):
    for name, size in ("all rates scaled alike", 1), ("each rate scaled apart", 3):
        right = 0
        for _ in range(repeats):
            rates = RATES * np.exp(rng.uniform(np.log(0.2), np.log(3), size))
            result = fit(predation(rates, rng))
            error = np.abs(result.params - rates)
            right += np.all(error < 5 * result.bse) and np.all(error < 0.2 * rates)
        print(f"No start, {name}: {right} of {repeats} right: {verdict(right >= 0.98 * repeats)}")


def optimizers(repeats, rng):
    gaps = []
    for _ in range(repeats):
        paths = predation(RATES, rng, 0.1)
        newton, sgd = fit(paths), fit(paths, optimizer="sgd")
        gaps.append((sgd.params - newton.params) / newton.bse)
    gap = np.sqrt(np.mean(np.square(gaps)))
    print(f"sgd against Gauss-Newton: {gap:.2f} standard errors apart: {verdict(gap < 0.3)}")


def ou_likelihood(x, step):
    slope, intercept = np.polyfit(x[:-1], x[1:], 1)
    speed, variance = -np.log(slope) / step, np.var(x[1:] - intercept - slope * x[:-1])
    return speed, intercept / (1 - slope), np.sqrt(2 * speed * variance / (1 - slope**2))


def one_path(repeats, rng):
    truth = np.array([1, 2, 0.5])
    for step in 0.02, 0.1, 1.0:
        times, estimates, covered = step * np.arange(POINTS), [], []
        for _ in range(repeats):
            x = sde.simulate("ou", truth, times=times, x0=2, rng=rng).values.ravel()
            dirty = x.copy()
            dirty[rng.choice(POINTS, POINTS // 20, replace=False)] += 20 * 0.5 / np.sqrt(2)
            fits = [sde.fit("ou", data, times=times) for data in (x, dirty)]
            estimates.append([ou_likelihood(x, step), *(f.params for f in fits)])
            covered.append(covers(fits[1], truth))
        peer, clean, shifted = np.sqrt(np.mean((np.array(estimates) - truth) ** 2, axis=0))
        met = np.all(clean <= 1.25 * peer) and np.all(shifted <= 2 * peer)
        print(
            f"OU at step {step}: error over the likelihood's clean one {(clean / peer).round(2)}, "
            f"with 5% shifted {(shifted / peer).round(2)}: {verdict(met)}; coverage with shifts "
            f"{percent(np.mean(covered, axis=0))}"
        )


if __name__ == "__main__":
    options = arguments(__doc__, repeats=400)
    warnings.simplefilter("ignore")
    generator = np.random.default_rng(options.seed)
    errors_and_coverage(options.repeats, generator)
    starts(max(options.repeats // 2, 1), generator)
    optimizers(max(options.repeats // 20, 1), generator)
    one_path(max(options.repeats // 2, 1), generator)
