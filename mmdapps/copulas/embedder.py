"""The features and tables for one kernel. Built-in kernels share theirs across fits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from mmdapps.copulas import discordance
from mmdapps.copulas.families import Family
from mmdapps.copulas.models import PairModel
from mmdapps.copulas.ranks import Pair
from mmdapps.copulas.scores import Scores
from mmdapps.copulas.ties import TiedPairModel
from mmdapps.core.arrays import Array
from mmdapps.core.embeddings import (
    Embedding,
    SimulatedEmbedding,
    TabulatedEmbedding,
    simulation_size,
)
from mmdapps.core.interpolation import PatchTable
from mmdapps.core.kernels import Kernel, is_built_in
from mmdapps.core.noise import quasi_uniforms
from mmdapps.core.tails import REFERENCE_DRAWS, simulated_tail


@dataclass(frozen=True)
class Prepared:
    """A model ready to be fitted.

    `tail(x, z, below)` gives the rows' tail probabilities at x; those above `below` may be 1.
    """

    model: PairModel
    embedding: Embedding
    tail: Callable[[Array, Array, float], Array]
    log_quantiles: PatchTable | None = None  # of the discordance, if the model is tabulated


class Embedder:
    def __init__(self, kernel: Kernel, scores: Scores) -> None:
        self.scores, self.features = scores, scores.features(kernel)
        self.spacing = round(min(0.625 * scores.narrowest(kernel), 0.25), 3)
        self._tabulated: dict[tuple[Family, int], Prepared] = {}

    def prepare(
        self, family: Family, rotation: int, pair: Pair, near: Array, seed: int
    ) -> Prepared:
        """The fastest way to fit this model: by table, by quadrature or by simulation."""
        if pair.tied_spans is None and is_tabulated(family):
            return self.tabulated(family, rotation)
        model = PairModel(family, rotation, self.scores, self.spacing)
        if pair.tied_spans is not None:
            model = TiedPairModel(model, pair.tied_spans)
        if not model.has_quadrature:
            return self._by_simulation(model, pair.count, near, seed)
        embedding = Embedding(model, self.features)
        return _prepared(model, embedding, partial(_log_quantiles, embedding))

    def tabulated(self, family: Family, rotation: int) -> Prepared:
        if (family, rotation) not in self._tabulated:
            model = PairModel(family, rotation, self.scores, self.spacing)
            embedding = TabulatedEmbedding(model, self.features, family.patch_width)
            box = embedding.space.lower, embedding.space.upper
            table = PatchTable(partial(_log_quantiles, embedding), *box, family.patch_width / 2, 2)
            prepared = _prepared(model, embedding, lambda x: table(x)[0])
            self._tabulated[family, rotation] = replace(prepared, log_quantiles=table)
        return self._tabulated[family, rotation]

    def _by_simulation(self, model: PairModel, rows: int, near: Array, seed: int) -> Prepared:
        rng = np.random.default_rng(seed)
        size = simulation_size(rows, model.noise)
        embedding = SimulatedEmbedding(model, self.features, near, size, rng)
        noise = quasi_uniforms(REFERENCE_DRAWS, model.noise, rng)

        def tail(x: Array, z: Array, below: float) -> Array:
            draws = model.normal_scores(embedding.space.values(x), noise).T
            sign = draws[0] @ draws[1]
            return simulated_tail(
                np.abs(draws[0] - np.sign(sign) * draws[1]), discordance.gaps(z, sign)
            )

        return Prepared(model, embedding, tail)


def is_tabulated(family: Family) -> bool:
    return family.has_density and len(family.parameters) in (1, 2)


def _log_quantiles(embedding: Any, x: Array) -> Array:
    return np.log(embedding.model.discordance_quantiles(embedding.space.values(x)))


def _prepared(
    model: PairModel, embedding: Embedding, log_quantiles: Callable[[Array], Array]
) -> Prepared:
    def tail(x: Array, z: Array, below: float) -> Array:
        first, second = model.formulas(embedding.space.values(x)).unrotated()[1]
        gaps = discordance.gaps(z, first * second)
        return discordance.tail_probability(gaps, np.exp(log_quantiles(x)), below)

    return Prepared(model, embedding, tail)


_shared = lru_cache(maxsize=16)(Embedder)


def embedder_for(kernel: Kernel, scores: Scores) -> Embedder:
    # A user's function may change between calls, so nothing computed from it is kept.
    return _shared(kernel, scores) if is_built_in(kernel) else Embedder(kernel, scores)
