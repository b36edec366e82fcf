"""A copula at other parameter values, and several copulas as one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmdapps.copulas.correlation import symmetric
from mmdapps.copulas.elliptical import Elliptical
from mmdapps.copulas.laws import Copula
from mmdapps.copulas.problem import Dependence
from mmdapps.copulas.vine import Vine
from mmdapps.core.arrays import Array
from mmdapps.results.predictive import in_turn


def dependence_at(state: Dependence, values: Array) -> Dependence | None:
    """The same families and structure; None if the correlations make no valid matrix."""
    if state.member:
        member = replace(state.member, values=values)
        return replace(state, member=member, copula=member.copula)
    copula, size = state.copula, state.copula.dimension
    if isinstance(copula, Vine):
        parts = np.split(values, np.cumsum([len(edge.member.values) for edge in copula.edges]))
        pairs = zip(copula.edges, parts, strict=False)
        edges = [replace(edge, member=replace(edge.member, values=own)) for edge, own in pairs]
        return replace(state, copula=Vine(size, edges))
    upper, df = np.split(values, [size * (size - 1) // 2])
    matrix = symmetric(upper, size)
    if np.linalg.eigvalsh(matrix)[0] < 1e-10:
        return None
    return replace(state, copula=Elliptical(matrix, float(df[0]) if len(df) else np.inf))


class Mixed(Copula):
    """Rows take turns among the copulas, so a path keeps its own from period to period.

    Margins are uniform under each of them, so a stress on one asset favours none.
    """

    def __init__(self, copulas: Sequence[Copula]) -> None:
        self.copulas, self.dimension, self.noise = copulas, copulas[0].dimension, copulas[0].noise

    def sample(self, noise: Array) -> Array:
        return in_turn(self.copulas, len(noise), lambda law, rows: law.sample(noise[rows]))

    def sample_given(self, asset: int, level: Array, noise: Array) -> Array:
        return in_turn(
            self.copulas,
            len(noise),
            lambda law, rows: law.sample_given(asset, level[rows], noise[rows]),
        )
