"""Fit a coarse model to data from a fine one: the multiscale experiment of Briol et al. (2019).

As epsilon falls, x approaches dX = a·X dt + √(2b) dW. At epsilon = 1 that model misses b, and
the fit warns that it is far from the data.
"""

import warnings

import numpy as np

from mmdapps import sde

REAL, POSITIVE = (None, None), (0, None)

fine = sde.SDE(
    lambda s, t, p: (p.a * s.x + np.sqrt(p.b) * s.y / p.epsilon, -s.y / p.epsilon**2),
    lambda s, t, p: (0, np.sqrt(2) / p.epsilon),
    states={"x": REAL, "y": REAL},
    params={"a": REAL, "b": POSITIVE, "epsilon": POSITIVE},
)
coarse = sde.SDE(
    lambda s, t, p: p.a * s.x,
    lambda s, t, p: np.sqrt(2 * p.b),
    states={"x": REAL},
    params={"a": REAL, "b": POSITIVE},
    name="the coarse model",
)

truth, times = {"a": -0.5, "b": np.sqrt(0.5)}, np.linspace(0.1, 1, 10)
print("The truth: a = {a:.3f}, b = {b:.3f}".format(**truth))
for epsilon in 1, 0.5, 0.1:
    paths = sde.simulate(fine, truth | {"epsilon": epsilon}, times=times, x0=(1, 0), n=100, rng=0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = sde.fit(coarse, paths.sel(state="x"), x0=1)
    print("epsilon = {}: a = {:.3f}, b = {:.3f}".format(epsilon, *fit.params))
    for warning in caught:
        print(" ", warning.message)
print(fit.summary())
