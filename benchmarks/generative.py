"""The digit generator's MMD to unseen digits, beside a Gaussian's; and the tails of returns."""

import time
from functools import partial

import numpy as np
from common import arguments, select_size, verdict
from sklearn.datasets import load_digits

import mmdapps
from mmdapps import datasets, generative
from mmdapps.core.scale import median_distance
from mmdapps.kernels import Cauchy, Gaussian, Laplace

SEEN = 1300
DRAWS, RETURN_DRAWS = select_size((5000, 200_000), (100, 100))
fit_generator = partial(generative.fit, **select_size({}, {"max_steps": 10}))


def digits(seed):
    """Seconds, and the unbiased D² of (network, with a critic, Gaussian) under each kernel."""
    rng = np.random.default_rng(seed)
    seen, unseen = np.split(rng.permutation(load_digits().data), [SEEN])
    samples, seconds = [], []
    for critic in False, True:
        began = time.process_time()
        samples.append(fit_generator(seen, critic=critic, rng=rng).sample(DRAWS, rng=rng))
        seconds.append(time.process_time() - began)
    samples.append(rng.multivariate_normal(seen.mean(axis=0), np.cov(seen.T), DRAWS))
    middle = median_distance(seen)
    kernels = {
        "Gaussian, median": Gaussian(middle),
        "Gaussian, half of it": Gaussian(middle / 2),
        "Laplace, median": Laplace(middle),
        "Cauchy, median": Cauchy(middle),
    }
    return seconds, {
        name: [mmdapps.mmd(s, unseen, kernel=kernel, squared=True, unbiased=True) for s in samples]
        for name, kernel in kernels.items()
    }


def main():
    options = arguments(__doc__, repeats=5)
    seeds = range(options.seed, options.seed + options.repeats)
    seconds, squares = zip(*map(digits, seeds), strict=True)
    print("Digits: {:.1f} s a fit, {:.1f} s with a critic".format(*np.median(seconds, axis=0)))
    print("10,000 × MMD²         network  critic  Gaussian  splits won  below the Gaussian")
    for name in squares[0]:
        found = 1e4 * np.array([split[name] for split in squares])
        plain, critic, gaussian = found.mean(axis=0)
        won = "{} and {}".format(*(found[:, :2] < found[:, 2:]).sum(axis=0))
        met = verdict(max(plain, critic) < gaussian)
        print(f"{name:21} {plain:7.1f} {critic:7.1f} {gaussian:9.1f}  {won:>10}  {met}")

    returns, levels = datasets.load("index_returns"), [0.001, 0.01, 0.05, 0.95, 0.99, 0.999]
    drawn = [fit_generator(returns, rng=seed).sample(RETURN_DRAWS, rng=seed) for seed in seeds]
    ratios = np.array([rows.quantile(levels) / returns.quantile(levels) for rows in drawn])
    print("Returns: generated over historical quantiles, least and most")
    for level, found in zip(levels, ratios.swapaxes(0, 1), strict=True):
        print(f"{level:6.1%}  {found.min():.2f}  {found.max():.2f}")


if __name__ == "__main__":
    main()
