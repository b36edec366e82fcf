"""Fit the g-and-k law, which is easy to simulate and has no density formula, to dirty data."""

from types import SimpleNamespace

import numpy as np
from scipy import special

import mmdapps


def g_and_k(p, u):
    z = special.ndtri(u)
    return p.a + p.b * (1 + 0.8 * np.tanh(p.g * z / 2)) * (1 + z**2) ** p.k * z


model = mmdapps.Simulator(
    g_and_k, params={"a": (None, None), "b": (0, None), "g": (None, None), "k": (0, None)}
)
truth = {"a": 3.0, "b": 1.0, "g": 1.0, "k": 0.5}
data = g_and_k(SimpleNamespace(**truth), np.random.default_rng(0).random(2000))
data[:100] -= 50

print(mmdapps.fit(model, data).summary())
print("The truth:", truth)
