"""A copula family as a model of the shared core, with its quadrature rule."""

from functools import cache

import numpy as np
from scipy import special

from mmdapps.copulas.families import Family
from mmdapps.copulas.laws import Copula, PairCopula, inside
from mmdapps.copulas.scores import REACH, Scores
from mmdapps.core.arrays import Array
from mmdapps.core.model import Model

# Discordances are described by their quantiles at the tail probabilities of these normal scores.
DEVIATES = np.arange(0.5, 5.6, 0.5)


@cache
def _lattice(spacing: float) -> tuple[Array, Array, Array, Array]:
    """Nodes and weights for z₁, then the edges and middles of cells for the gap z₂ − z₁.

    The cells shrink geometrically towards a gap of 0, so one lattice serves any dependence.
    """
    half = int(np.ceil(REACH / spacing))
    first = np.linspace(-REACH, REACH, 2 * half + 1)
    weights = np.exp(-(first**2) / 2)
    step, scale = spacing / 0.7, 0.7
    cells = int(np.ceil((2 * REACH / scale + 5) / step))
    gaps = scale * np.arcsinh(np.exp(-5) * np.sinh(np.arange(-2 * cells, 2 * cells + 1) * step / 2))
    return first, weights / weights.sum(), gaps[::2], gaps[1::2]


def quantiles_of(discordance: Array, survival: Array) -> Array:
    """The quantiles at DEVIATES, from an increasing grid and its falling tail probabilities."""
    deviates = -special.ndtri(np.clip(survival, 1e-14, 1) / 2)
    return np.interp(DEVIATES, np.maximum.accumulate(deviates), discordance)


class PairModel(Model):
    """One rotation of a family, seen through its scores."""

    def __init__(self, family: Family, rotation: int, scores: Scores, spacing: float) -> None:
        self.family, self.rotation, self.scores, self.spacing = family, rotation, scores, spacing
        self.parameters, self.has_quadrature = family.parameters, family.has_density
        self.noise = family.simulator.noise if family.simulator else 2

    def copula(self, values: Array) -> Copula:
        return self.family.copula(values, self.rotation)

    def formulas(self, values: Array) -> PairCopula:
        copula = self.copula(values)
        assert isinstance(copula, PairCopula)
        return copula

    def normal_scores(self, values: Array, noise: Array) -> Array:
        return special.ndtri(inside(self.copula(values).sample(noise)))

    def simulate(self, values: Array, noise: Array) -> Array:
        return self.scores.of_normal(self.normal_scores(values, noise))

    def log_likelihood(self, values: Array, u: Array) -> Array:
        return self.copula(values).log_pdf(u)

    def _below(self, copula: PairCopula) -> Array:
        """P(z₂ − z₁ ≤ edge | z₁) on the lattice."""
        first, _, edges, _ = _lattice(self.spacing)
        u, v = special.ndtr(first[:, None]), inside(special.ndtr(first[:, None] + edges))
        below = copula.h(u, v)
        below[:, 0], below[:, -1] = 0, 1
        return below

    def quadrature(self, values: Array) -> tuple[Array, Array]:
        copula, signs = self.formulas(values).unrotated()
        first, weights, _, middles = _lattice(self.spacing)
        masses = np.diff(self._below(copula), axis=1)
        # Moving a cell's mass to its middle blurs the law; Sheppard's correction undoes that.
        padded = np.pad(masses, [(0, 0), (2, 2)], mode="symmetric")
        masses += 3 / 640 * np.diff(padded, 4) - np.diff(padded, 2)[:, 1:-1] / 24
        masses *= weights[:, None]
        rows, cells = np.nonzero(np.abs(masses) > 1e-13)
        points = np.column_stack([first[rows], first[rows] + middles[cells]]) * signs
        return self.scores.of_normal(points), masses[rows, cells]

    def discordance_quantiles(self, values: Array) -> Array:
        """Of |z₂ − z₁|, or of |z₂ + z₁| under negative dependence."""
        _, weights, edges, _ = _lattice(self.spacing)
        below = weights @ self._below(self.formulas(values).unrotated()[0])
        centre = len(edges) // 2
        return quantiles_of(edges[centre:], 1 - below[centre:] + below[centre::-1])
