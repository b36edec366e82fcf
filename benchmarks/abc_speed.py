"""ABC against the exact posterior of a conjugate normal model, and against pyabc's speed."""

import logging
import tempfile
import time

import numpy as np
from common import arguments, select_size, verdict
from scipy import special, stats
from scipy.spatial.distance import cdist, pdist

import mmdapps
from mmdapps import bayes, distributions

THRESHOLDS = select_size((8, 4, 2, 1, 0.5), (8,))
SIMULATIONS, POPULATION = select_size((8000, 250), (500, 50))
BUDGET, DRAWS = select_size((100_000, 500), (2000, 50))


def convergence(rng, repeats):
    """The Wasserstein distance to the exact posterior, in its standard deviations."""
    prior, n, errors = stats.norm(1, 1), 200, {}
    for _ in range(repeats):
        x = rng.normal(0.5, 1, n)
        fit = distributions.fit("normal", x, fixed={"scale": 1})
        exact = stats.norm((1 + x.sum()) / (n + 1), (n + 1) ** -0.5)
        runs = {
            (a, t): {"algorithm": a, "threshold": t, "budget": BUDGET, "draws": DRAWS}
            for a in ("rejection", "smc")
            for t in THRESHOLDS
        }
        runs["smc", "default"] = select_size({}, {"budget": BUDGET, "draws": DRAWS})
        for name, options in runs.items():
            tree = bayes.sample(fit, {"loc": prior}, method="abc", rng=rng, n_jobs=1, **options)
            draws = np.sort(tree.posterior["loc"].values.ravel())
            ideal = exact.ppf((np.arange(len(draws)) + 0.5) / len(draws))
            errors.setdefault(name, []).append(np.abs(draws - ideal).mean() / exact.std())
    for algorithm in ("rejection", "smc"):
        means = [np.mean(errors[algorithm, threshold]) for threshold in THRESHOLDS]
        shown = ", ".join(f"{t}: {mean:.2f}" for t, mean in zip(THRESHOLDS, means, strict=True))
        met = np.all(np.diff(means[:-1]) < 0) and means[-1] < 0.2
        print(f"{algorithm}, error by threshold: {shown}  {verdict(met)}")
    print(f"default: {np.mean(errors['smc', 'default']):.2f}")


def normal(p, u):
    return p["m"] + p["s"] * special.ndtri(u)


def g_and_k(p, u):
    z = special.ndtri(u)
    return p["a"] + p["b"] * (1 + 0.8 * np.tanh(p["g"] * z / 2)) * (1 + z * z) ** p["k"] * z


def peer_distances(x):
    """The usual MMD over all pairs, and one in 16 finite features, as cheap as ours."""
    width = np.median(pdist(x))
    landmarks = np.linspace(*np.quantile(x, [0.002, 0.998]), 16)[:, None]

    def kernel(a, b):
        return np.exp(cdist(a, b, "sqeuclidean") / (-2 * width**2))

    sizes, vectors = np.linalg.eigh(kernel(landmarks, landmarks))
    whitening = vectors[:, sizes > 1e-8] / np.sqrt(sizes[sizes > 1e-8])
    own, embedded = kernel(x, x).mean(), kernel(x, landmarks).mean(axis=0)

    def pairs(drawn, _):
        y = drawn["y"]
        return np.sqrt(max(own + kernel(y, y).mean() - 2 * kernel(x, y).mean(), 0))

    def features(drawn, _):
        return np.linalg.norm((kernel(drawn["y"], landmarks).mean(axis=0) - embedded) @ whitening)

    return {"all pairs": pairs, "finite features": features}


def peer(simulate, x, ranges, distance, rng):
    """Seconds, simulations and the last population."""
    import pyabc

    logging.getLogger("ABC").setLevel(logging.ERROR)
    np.random.seed(rng.integers(2**32))  # noqa: NPY002, pyabc draws from the global state
    prior = {name: pyabc.RV("uniform", low, high - low) for name, (low, high) in ranges.items()}
    with tempfile.TemporaryDirectory() as folder:
        run = pyabc.ABCSMC(
            lambda p: {"y": simulate(p, rng.random(x.shape))},
            pyabc.Distribution(**prior),
            distance,
            population_size=POPULATION,
            sampler=pyabc.SingleCoreSampler(),
        )
        run.new(f"sqlite:///{folder}/abc.db", {"y": x})
        began = time.process_time()
        history = run.run(max_total_nr_simulations=SIMULATIONS)
        took = time.process_time() - began
        return took, history.total_nr_simulations, *history.get_distribution()


def speed(simulate, truth, ranges, n, rng):
    x = simulate(truth, rng.random((n, 1)))
    prior = {name: stats.uniform(low, high - low) for name, (low, high) in ranges.items()}
    fit = mmdapps.fit(mmdapps.Simulator(simulate, ranges, noise=1), x)
    bayes.sample(fit, prior, method="abc", quantile=0.5, budget=500)  # imports
    for name, distance in peer_distances(x).items():
        theirs, count, frame, weights = peer(simulate, x, ranges, distance, rng)
        options = {"draws": POPULATION, "budget": count, "quantile": POPULATION / count}
        began = time.process_time()
        tree = bayes.sample(fit, prior, method="abc", rng=rng, n_jobs=1, **options)
        ours = time.process_time() - began
        assert tree.posterior.attrs["simulations"] == count
        drawn, true = tree.posterior.to_dataset().to_dataframe(), np.array(list(truth.values()))
        errors = [
            np.sqrt(np.average(((own[list(truth)] - true) ** 2).sum(axis=1), weights=w))
            for own, w in ((drawn, None), (frame, weights))
        ]
        print(
            f"{simulate.__name__}, n = {n}, {count:,} simulations, pyabc with {name}: {ours:.2f} s "
            f"against {theirs:.2f} s, {theirs / ours:.1f} times  {verdict(theirs > 5 * ours)}; "
            f"root mean squared error of the draws {errors[0]:.3f} against {errors[1]:.3f}"
        )


if __name__ == "__main__":
    given = arguments(__doc__, repeats=3)
    rng = np.random.default_rng(given.seed)
    speed(normal, {"m": 1, "s": 2}, {"m": (-10, 10), "s": (0, 10)}, select_size(200, 100), rng)
    ranges = dict.fromkeys("abgk", (0, 5))
    speed(g_and_k, {"a": 3, "b": 1, "g": 1, "k": 0.2}, ranges, select_size(500, 100), rng)
    convergence(rng, given.repeats)
