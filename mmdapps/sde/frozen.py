"""Frozen noise for fits: mirrored, balanced over each interval, and within a memory bound."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array, chunks
from mmdapps.core.devices import kept
from mmdapps.core.noise import uniforms
from mmdapps.sde.solvers import LANES

MOST_STORED = 2**25  # numbers, or 256 MB. Noise beyond that is drawn again from its seed
BLOCK = 2**21


def stratified(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Standard normals whose sizes, along the last axis, lie one in each of as many strata."""
    size = shape[-1]
    u = 2 * uniforms(1, int(np.prod(shape)), rng).reshape(shape) - 1
    strata = rng.permuted(np.broadcast_to(np.arange(size), shape), axis=-1)
    return np.copysign(special.ndtri(np.maximum(strata + np.abs(u), 1e-12) / (2 * size)), u)


def balanced(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Stratified (..., dimension, draw) normals; neighbours are uncorrelated, with variance 1."""
    (dimensions, size), normals = shape[-2:], stratified(shape, rng)
    for group in chunks(dimensions, max(size // 4, 1)):
        part = normals[..., group, :]
        part[:] = np.linalg.inv(np.linalg.cholesky(part @ part.swapaxes(-1, -2) / size)) @ part
    return normals


def mirrored(normals: Array) -> Array:
    """Each lane, then its negative."""
    out = np.empty((*normals.shape[:-1], 2 * normals.shape[-1]))
    out[..., 0::2] = normals
    np.negative(normals, out=out[..., 1::2])
    return out


def bridged(totals: Array, counts: Array, rng: np.random.Generator) -> Array:
    """Mirrored normals for counts[i] steps that add up to totals[i], a (noise, lane) array."""
    if len(totals) == counts.sum():
        return mirrored(totals)
    normals = rng.standard_normal((counts.sum(), *totals.shape[1:]))
    sums, each = np.add.reduceat(normals, np.cumsum(counts) - counts), counts[:, None, None]
    normals += np.repeat(totals / np.sqrt(each) - sums / each, counts, axis=0)
    return mirrored(normals)


class FrozenNoise:
    """`bridged` in blocks of lanes, the same on every pass."""

    def __init__(
        self, totals: Array, counts: Array, rng: np.random.Generator, store: bool = True
    ) -> None:
        self.totals, self.counts, self.seed = totals, counts, int(rng.integers(2**63))
        self._each = int(counts.sum()) * totals.shape[1]
        self._stored = None
        if store and self._each * len(self) <= MOST_STORED:
            self._stored = list(self._drawn())

    def __len__(self) -> int:
        return 2 * self.totals.shape[2]

    def _drawn(self) -> Iterator[Array]:
        rng, pairs = (
            np.random.default_rng(self.seed),
            max(BLOCK // self._each // LANES, 1) * LANES // 2,
        )
        for lanes in chunks(self.totals.shape[2], pairs):
            yield bridged(self.totals[..., lanes], self.counts, rng)

    def __iter__(self) -> Iterator[Array]:
        """On the current device."""
        return map(kept, self._stored or self._drawn())
