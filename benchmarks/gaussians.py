"""Normal laws and Gaussian mixtures: error, coverage, and time and memory beside scikit-learn."""

import time
import tracemalloc

import numpy as np
from common import arguments, select_size, verdict
from joblib import Parallel, delayed
from sklearn import covariance, mixture

from mmdapps import distributions

N, ROUND, LEANING = select_size(1000, 200), np.eye(2), np.array([[1, 0.8], [0.8, 1]])
MIRROR = np.array([[1, -1], [-1, 1]])
LAWS = {
    "normal, 2 columns": ([1], [[0, 0]], [LEANING]),
    "normal, 10 columns": ([1], [np.zeros(10)], [0.5 * np.eye(10) + 0.5]),
    "mixture, 1 column, 5 sd apart": ([0.4, 0.6], [[-2], [3]], [[[1]], [[0.25]]]),
    "mixture, 1 column, 3 sd apart": ([0.5, 0.5], [[0], [3]], [[[1]], [[1]]]),
    "mixture, 1 column, narrow in wide": ([0.3, 0.7], [[0], [3]], [[[0.25]], [[2.25]]]),
    "mixture, 2 columns, apart": ([0.4, 0.6], [[0, 0], [6, 3]], [ROUND, LEANING]),
    "mixture, 2 columns, crossing": ([0.5, 0.5], [[0, 0], [2, 0]], [LEANING * MIRROR, LEANING]),
}


def listed(weights, means, covariances):
    """In the order of the fit's parameters."""
    own = []
    for mean, matrix in zip(means, np.asarray(covariances), strict=True):
        scales = np.sqrt(matrix.diagonal())
        own += [mean, scales, (matrix / scales / scales[:, None])[np.triu_indices(len(mean), 1)]]
    return np.concatenate([weights[:-1], *own])


def sample(law, n, rng):
    each = zip(law[1], law[2], rng.multinomial(n, law[0]), strict=True)
    return rng.permutation(np.vstack([rng.multivariate_normal(*one) for one in each]))


def likelihood(law, x):
    """EM from the truth."""
    start = {"weights_init": law[0], "means_init": law[1], "precisions_init": np.linalg.inv(law[2])}
    peer = mixture.GaussianMixture(
        len(law[0]), tol=1e-7, max_iter=1000, init_params="random", **start
    ).fit(x)
    return listed(peer.weights_, peer.means_, peer.covariances_)


def study(law, share, repeats, seed):
    rng, truth, bad, rows = np.random.default_rng(seed), listed(*law), round(share * N), []
    for _ in range(repeats):
        x = sample(law, N, rng)
        x[:bad] = rng.choice([-1, 1], x[:bad].shape) * rng.uniform(30, 300, x[:bad].shape)
        fit = distributions.fit(distributions.GaussianMixture(len(law[0])), x)
        low, high = fit.conf_int().to_numpy().T
        covered = (low <= truth) & (truth <= high)
        rows.append([fit.params - truth, likelihood(law, x[bad:]) - truth, covered])
    own, peer, covered = np.array(rows).transpose(1, 0, 2)
    return np.sum(peer**2, axis=0) / np.sum(own**2, axis=0), covered.mean()


def cost(function, x):
    """CPU seconds, the best of a few short runs, and the peak of megabytes."""
    times = []
    while len(times) < select_size(5, 1) and sum(times) < 1:
        began = time.process_time()
        function(x)
        times.append(time.process_time() - began)
    tracemalloc.start()
    function(x)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return min(times), peak


def race(n, width, count, rng):
    roots = rng.normal(size=(count, width, 2 * width)) / np.sqrt(2 * width)
    means = 5 * np.arange(count)[:, None] * np.ones(width)
    x = sample((np.full(count, 1 / count), means, roots @ roots.swapaxes(1, 2)), n, rng)
    peer = mixture.GaussianMixture(count) if count > 1 else covariance.MinCovDet()
    peer.set_params(random_state=0)
    (own, own_peak), (other, other_peak) = (
        cost(function, x)
        for function in (
            lambda x: distributions.fit(distributions.GaussianMixture(count), x),
            peer.fit,
        )
    )
    print(
        f"n = {n:>9,}, d = {width:2}, k = {count}: {own:.3f} s, {own_peak:4.0f} MB; "
        f"{type(peer).__name__} {other:.3f} s, {other_peak:4.0f} MB; ratio {other / own:.2f}"
    )


def main():
    options = arguments(__doc__, repeats=400)
    cases = [(law, share) for law in LAWS.values() for share in (0, 0.2)]
    results = Parallel(n_jobs=-1)(
        delayed(study)(*case, options.repeats, [options.seed, i]) for i, case in enumerate(cases)
    )
    print(f"n = {N:,}. Clean efficiency; with 20% far outliers, error over the likelihood's")
    for name, (clean, covered), (dirty, still) in zip(
        LAWS, results[::2], results[1::2], strict=True
    ):
        print(
            f"{name:34} mean {clean.mean():.2f}, least {clean.min():.2f} "
            f"({verdict(clean.min() >= 0.8)}); most {dirty.min() ** -0.5:.2f} "
            f"({verdict(dirty.min() ** -0.5 <= 1.5)}); coverage {covered:.3f}, {still:.3f}"
        )
    rng = np.random.default_rng(options.seed)
    normals = [(100, 2, 1), (1000, 5, 1), (5000, 50, 1), (100_000, 10, 1)]
    mixtures = [(1000, 1, 2), (1000, 2, 3), (100_000, 1, 2), (100_000, 10, 5)]
    for case in select_size(normals + mixtures, [normals[0], mixtures[0]]):
        race(*case, rng)


if __name__ == "__main__":
    main()
