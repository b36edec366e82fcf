"""A bare simulator with kernel="tuned", beside the default bandwidth: error, coverage and time."""

import time

import numpy as np
from common import arguments, select_size
from joblib import Parallel, delayed
from scipy import special

import mmdapps

N, REAL, POSITIVE = select_size(500, 100), (None, None), (0, None)


def g_and_k(p, u):
    z = special.ndtri(u)
    return p.a + p.b * (1 + 0.8 * np.tanh(p.g * z / 2)) * (1 + z**2) ** p.k * z


def correlated(p, u):
    z = special.ndtri(u)
    return np.column_stack([z[:, 0], p.rho * z[:, 0] + np.sqrt(1 - p.rho**2) * z[:, 1]])


CASES = {
    "normal": (lambda p, u: p.a + p.b * special.ndtri(u), {"a": REAL, "b": POSITIVE}, 1, [2, 1.5]),
    "uniform": (lambda p, u: p.end * u, {"end": POSITIVE}, 1, [2]),
    "g-and-k": (g_and_k, {"a": REAL, "b": POSITIVE, "g": REAL, "k": POSITIVE}, 1, [3, 1, 1, 0.5]),
    "correlation": (correlated, {"rho": (-1, 1)}, 2, [0.8]),
}


def study(name, kernel, repeats, seed):
    *definition, truth = CASES[name]
    model, rng, rows = mmdapps.Simulator(*definition), np.random.default_rng(seed), []
    began = time.process_time()
    for _ in range(repeats):
        x = model.draw(np.array(truth, float), N, rng)
        x[: N // 10] = rng.uniform(200, 2000, x[: N // 10].shape)
        fit = mmdapps.fit(model, x, kernel=kernel)
        low, high = fit.conf_int().to_numpy().T
        rows.append([(fit.params - truth) ** 2, (low <= truth) & (truth <= high)])
    squares, covered = np.mean(rows, axis=0)
    return np.sqrt(squares), covered.mean(), (time.process_time() - began) / repeats


def main():
    options = arguments(__doc__, repeats=200)
    results = Parallel(n_jobs=-1)(
        delayed(study)(name, kernel, options.repeats, options.seed)
        for name in CASES
        for kernel in (None, "tuned")
    )
    print(f"n = {N}, 10% far outliers; tuned, then the default")
    for name, plain, tuned in zip(CASES, results[::2], results[1::2], strict=True):
        print(
            f"{name:12} error ratio {(tuned[0] / plain[0]).round(2)}, coverage {tuned[1]:.3f} and "
            f"{plain[1]:.3f}, {tuned[2]:.2f} and {plain[2]:.2f} s"
        )


if __name__ == "__main__":
    main()
