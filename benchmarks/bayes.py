"""Posteriors: the bootstrap's coverage, quadrature, and two published experiments."""

import time
from functools import partial

import numpy as np
from common import create_parser, select_size, verdict
from joblib import Parallel, delayed
from scipy import special, stats

import mmdapps
from mmdapps import bayes, distributions, kernels

TRUTHS = {"normal": np.array([2.0, 1.5]), "g_and_k": np.array([3.0, 1.0, 1.0, 0.5])}
G_AND_K_ROWS = select_size(2048, 200)
SAMPLERS = {
    "vi": partial(bayes.sample, method="vi", **select_size({}, {"steps": 8})),
    "mcmc": partial(bayes.sample, method="mcmc", **select_size({}, {"warmup": 10})),
}


def g_and_k(p, u):
    (loc, scale, g, k), z = p, special.ndtri(u)
    return loc + scale * z * (1 + 0.8 * np.tanh(g * z / 2)) * (1 + z * z) ** k


REAL, POSITIVE = (None, None), (0, None)
G_AND_K = mmdapps.Simulator(g_and_k, {"loc": REAL, "scale": POSITIVE, "g": REAL, "k": POSITIVE})
FITS = {
    "normal": lambda x: distributions.fit("normal", x),
    "g_and_k": lambda x: distributions.fit("g_and_k", x),
    "g_and_k Simulator": lambda x: mmdapps.fit(G_AND_K, x),
}


def data(model, n, share, rng):
    """The truth, and a sample with a share of its rows shifted by ±50."""
    truth = TRUTHS[model.split()[0]]
    x = rng.normal(*truth, n) if model == "normal" else g_and_k(truth, rng.random(n))
    bad = round(share * n)
    x[:bad] += 50 * (-1) ** np.arange(bad)
    return truth, x


def draws_of(posterior):
    return posterior["posterior"].to_dataset().to_dataarray().stack(all=("chain", "draw")).values


def covered(model, n, share, repeats, seed):
    rng, hits = np.random.default_rng(seed), []
    for _ in range(repeats):
        truth, x = data(model, n, share, rng)
        posterior = bayes.sample(FITS[model](x), draws=select_size(300, 10), rng=rng, n_jobs=1)
        draws = draws_of(posterior)
        low, high = np.quantile(draws, [0.05, 0.95], axis=1)
        hits.append((low <= truth) & (truth <= high))
    return np.mean(hits, axis=0)


def coverage(options):
    print("Posterior bootstrap: coverage of 90% intervals for each parameter; target 86-94%")
    cases = [(m, n, s) for m, n in [("normal", 200), ("g_and_k", G_AND_K_ROWS)] for s in (0, 0.05)]
    results = Parallel(options.jobs, return_as="generator")(
        delayed(covered)(*case, options.repeats, [options.seed, i]) for i, case in enumerate(cases)
    )
    for (model, n, share), hits in zip(cases, results, strict=True):
        met = verdict(np.all((hits >= 0.86) & (hits <= 0.94)))
        print(f"  {model}, n = {n}, {share:.0%} outliers: {hits.round(3)} {met}")


def quadrature(options):
    print("Normal location, n = 50, beta = 100: error in the mean, in sd, and ratio of the sd")
    x, grid = np.random.default_rng(options.seed).normal(1, 1, 50), np.linspace(-3, 5, 4001)
    prior = stats.norm(0, 0.5)
    fit = distributions.fit(
        "normal", x, fixed={"scale": 1}, kernel=kernels.Gaussian(1.0), contamination=0
    )
    # With k = exp(−d²), D² is a constant less twice the mean of this.
    overlap = np.exp(-((grid[:, None] - x) ** 2) / 3).mean(axis=1) / np.sqrt(3)
    weights = special.softmax(prior.logpdf(grid) + 200 * overlap)
    mean = weights @ grid
    spread = np.sqrt(weights @ (grid - mean) ** 2)
    for method, more in ("vi", {}), ("mcmc", {}), ("mcmc", {"simulations": select_size(512, 32)}):
        count = select_size(20_000 if method == "vi" else 5000, 50)
        posterior = SAMPLERS[method](fit, {"loc": prior}, beta=100, draws=count, **more)
        loc = draws_of(posterior)[0]
        error, ratio = (loc.mean() - mean) / spread, loc.std() / spread
        met = verdict(abs(error) < 0.05 and abs(ratio - 1) < 0.05)
        print(f"  {method} {more or ''}: {error:+.3f}, {ratio:.3f} {met}")


def timed(function, *args, **keywords):
    began = time.process_time()
    return function(*args, **keywords), time.process_time() - began


def dellaporta(options):
    draw_count = select_size(500, 10)
    print(f"g-and-k, n = {G_AND_K_ROWS:,}, {draw_count} draws.", end=" ")
    print("The error is in (loc, scale, g, log k), and normalised")
    print("by each one's size; the paper has 0.008, 0.013, 0.059. Targets: 1.5 times, 100 fits")
    for model in "g_and_k", "g_and_k Simulator":
        errors, times = [], []
        for share in select_size((0, 0.05, 0.1), (0.1,)):
            rng, squares = np.random.default_rng(options.seed), []
            for _ in range(max(options.repeats // 20, 2)):
                truth, x = data(model, G_AND_K_ROWS, share, rng)
                fit, once = timed(FITS[model], x)
                posterior, whole = timed(bayes.sample, fit, draws=draw_count, n_jobs=1)
                both = np.column_stack([truth, draws_of(posterior)])
                both[3] = np.log(both[3])
                squares.append((both[:, 1:].mean(axis=1) - both[:, 0]) ** 2 / np.abs(both[:, 0]))
                times.append((once, whole))
            errors.append(np.mean(squares))
            once, whole = np.median(times[-len(squares) :], axis=0)
            print(
                f"  {model}, {share:.0%} outliers: error {errors[-1]:.4f}; {whole:.2f} s, "
                f"{whole / once:.0f} fits {verdict(whole < 100 * once)}"
            )
        ratio = errors[-1] / errors[0]
        print(f"  {model}: error at 10% over clean {ratio:.2f} {verdict(ratio <= 1.5)}")


def mmd_bayes(options):
    print("MMD-Bayes, n = 200, plain MMD, beta = n, prior N(0, 10²), outliers at 20: the root mean")
    print("squared error of the variational mean, and of the sample's mean or midrange")
    uniform = mmdapps.Simulator(lambda p, u: p.loc + u - 0.5, {"loc": REAL})
    normal = mmdapps.Simulator(lambda p, u: p.loc + special.ndtri(u), {"loc": REAL})
    models = {"normal": (normal, np.mean), "uniform": (uniform, lambda x: (x.min() + x.max()) / 2)}
    for name, (model, classical) in models.items():
        for share in select_size((0, 0.1, 0.2), (0.1,)):
            rng, errors = np.random.default_rng(options.seed), []
            for _ in range(max(options.repeats // 20, 2)):
                x = model.draw(np.array([2.0]), 200, rng)[:, 0]
                x[: round(200 * share)] = rng.normal(20, 1, round(200 * share))
                fit = mmdapps.fit(model, x, kernel=kernels.Gaussian(1.0), contamination=0)
                posterior = SAMPLERS["vi"](fit, {"loc": stats.norm(0, 10)}, beta=200)
                errors.append([draws_of(posterior).mean() - 2, classical(x) - 2])
            ours, theirs = np.sqrt(np.mean(np.square(errors), axis=0))
            print(f"  {name}, {share:.0%} outliers: {ours:.3f} against {theirs:.3f}")


def main():
    studies = {study.__name__: study for study in (coverage, quadrature, dellaporta, mmd_bayes)}
    parser = create_parser(__doc__, repeats=1000)
    parser.add_argument("studies", nargs="*", help=f"some of {', '.join(studies)}")
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    for name in options.studies or studies:
        studies[name](options)


if __name__ == "__main__":
    main()
