"""A network that draws handwritten digits. It needs the extras torch and sklearn."""

import numpy as np
from sklearn.datasets import load_digits

import mmdapps
from mmdapps import generative

rng = np.random.default_rng(0)
seen, unseen = np.split(rng.permutation(load_digits().data), [1300])

fit = generative.fit("mlp", seen)
print(fit.summary())

gaussian = rng.multivariate_normal(seen.mean(axis=0), np.cov(seen.T), 4000)
kernel = generative.bandwidth_mixture(seen)
for name, rows in ("network", fit.sample(4000, rng=0)), ("Gaussian", gaussian):
    square = mmdapps.mmd(rows, unseen, kernel=kernel, squared=True, unbiased=True)
    print(f"MMD² from the {name} to unseen digits: {square:.5f}")

if __name__ == "__main__":
    fit.plot(image=(8, 8)).savefig("digits.png")
