"""Your own SDE: predators that tire of eating (Holling's type II response), on dirty data."""

import numpy as np

from mmdapps import sde


def drift(x, t, p):
    eaten = p.attack * x.prey * x.predator / (1 + p.attack * p.handling * x.prey)
    return p.growth * x.prey * (1 - x.prey / 200) - eaten, 0.5 * eaten - p.death * x.predator


def diffusion(x, t, p):
    return p.sigma * x.prey, p.sigma * x.predator


truth = {"growth": 1.0, "attack": 0.05, "handling": 0.3, "death": 0.6, "sigma": 0.1}
model = sde.SDE(
    drift,
    diffusion,
    states={"prey": (0, None), "predator": (0, None)},
    params=dict.fromkeys(truth, (0, None)),
    name="Holling type II",
)

paths = sde.simulate(model, truth, times=np.arange(1, 11), x0=(80, 15), n=200, dt=0.005, rng=0)
paths[:10] *= 3  # ten sites report in the wrong unit

print(sde.fit(model, paths, x0=(80, 15)).summary())
print("The truth:", truth)
