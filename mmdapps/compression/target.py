"""The embedding that the points are to match: a weighted sum of kernels."""

from typing import NamedTuple

import numpy as np

from mmdapps.core.arrays import Array, to_host
from mmdapps.core.devices import kept, to_device
from mmdapps.core.features import NystromFeatures
from mmdapps.core.kernels import Kernel
from mmdapps.core.pairs import sums_and_gradients, weighted_sums

LANDMARKS_A_POINT, LEAST_LANDMARKS, MOST_LANDMARKS = 4, 384, 4096


class Target(NamedTuple):
    kernel: Kernel
    points: Array
    weights: Array

    def heights(self, at: Array) -> Array:
        """Σᵢ weightᵢ·k(pointᵢ, ·) at each row."""
        return to_host(weighted_sums(*self._seen_from(at)))

    def heights_and_gradients(self, at: Array) -> tuple[Array, Array]:
        heights, gradients = sums_and_gradients(*self._seen_from(at))
        return to_host(heights), to_host(gradients)

    def _seen_from(self, at: Array) -> tuple[Kernel, Array, Array, Array]:
        return self.kernel, to_device(at), kept(self.points), kept(self.weights)

    def batch(self, size: int, rng: np.random.Generator) -> Array:
        """The positions of up to `size` distinct rows, drawn by weight."""
        if size >= len(self.points):
            return np.arange(len(self.points))
        return np.argpartition(rng.exponential(size=len(self.points)) / self.weights, size)[:size]

    def summarised(self, count: int, rng: np.random.Generator) -> Target:
        """On few landmarks, yet far closer to this than `count` points of equal weight can be."""
        most = int(np.clip(LANDMARKS_A_POINT * count, LEAST_LANDMARKS, MOST_LANDMARKS))
        if len(self.points) <= 3 * most:
            return self
        features = NystromFeatures(self.kernel, self.points[self.batch(3 * most, rng)], rng, most)
        total = features.total(kept(self.points), kept(self.weights))
        return Target(self.kernel, features.landmarks, features.whitening @ total)
