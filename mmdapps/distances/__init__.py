"""Distances between two samples, under the names that `distance=` takes in a fit."""

from mmdapps.distances.classical import cvm, energy, hellinger, kl, ks, mean, tv
from mmdapps.distances.mmd import mmd
from mmdapps.distances.transport import sinkhorn, wasserstein

sliced = wasserstein

__all__ = [
    "cvm",
    "energy",
    "hellinger",
    "kl",
    "ks",
    "mean",
    "mmd",
    "sinkhorn",
    "sliced",
    "tv",
    "wasserstein",
]
