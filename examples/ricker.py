"""Fit the chaotic Ricker map to counts of a population, a few of which were typed wrongly."""

from types import SimpleNamespace

import numpy as np
from scipy import special, stats

from mmdapps import timeseries


def ricker(p, u):
    """N[t] = r·N[t−1]·exp(−N[t−1] + sigma·z[t]), and the count is Poisson with mean phi·N[t]."""
    growth = p.log_r + p.sigma * special.ndtri(u[:, :, 0])
    log_size = np.zeros_like(growth)
    for t in range(1, u.shape[1]):
        log_size[:, t] = log_size[:, t - 1] - np.exp(log_size[:, t - 1]) + growth[:, t]
    return stats.poisson.ppf(u[:, :, 1], p.phi * np.exp(log_size))


model = timeseries.StationarySimulator(
    ricker, params={"log_r": (0, 6), "sigma": (0, 2), "phi": (0, 100)}, noise=2, burn_in=30
)
truth = {"log_r": 3.8, "sigma": 0.3, "phi": 10.0}
counts = ricker(SimpleNamespace(**truth), np.random.default_rng(0).random((1, 430, 2)))[0, 30:]
counts[20::40] += 1000

fit = timeseries.fit(model, counts, start={"phi": 5})
print(fit.summary())
print("The truth:", truth)
print("The last counts:", counts[-3:])
print(fit.forecast(3, n=200))
