"""A family seen through heavy ties.

Tied values are spread evenly over the ranks that they share, which weakens the dependence. The
model is blurred over the same ranks, so that the two can be compared without bias.
"""

import numpy as np
from scipy import special

from mmdapps.copulas.laws import inside
from mmdapps.copulas.models import PairModel, quantiles_of
from mmdapps.core.arrays import Array

LATTICE = special.ndtr(np.linspace(-4.5, 4.5, 91))


class _Axis:
    """Fine cells of the unit interval, and the tied span that each belongs to."""

    def __init__(self, spans: Array) -> None:
        self.spans = spans
        self.edges = np.unique(np.concatenate([[0, 1], LATTICE, spans.ravel()]))
        self.middles, self.widths = (self.edges[1:] + self.edges[:-1]) / 2, np.diff(self.edges)
        span = self.span_of(self.middles)
        together = ((span[:, None] == span) & (span >= 0)) | np.eye(len(span), dtype=bool)
        self.blur = together * self.widths / (together @ self.widths)[:, None]
        self.scores = special.ndtri(self.middles)

    def span_of(self, u: Array) -> Array:
        """The span that holds each u, or −1."""
        place = np.searchsorted(self.spans.ravel(), u, side="right")
        return np.where(place % 2 == 1, place // 2, -1)


class TiedPairModel(PairModel):
    """`spans` holds, for each asset, the (low, high) of each run of ties on the uniform scale."""

    def __init__(self, plain: PairModel, spans: list[Array]) -> None:
        super().__init__(plain.family, plain.rotation, plain.scores, plain.spacing)
        self.axes = [_Axis(own) for own in spans]
        self.noise += 2

    def normal_scores(self, values: Array, noise: Array) -> Array:
        points = self.copula(values).sample(noise[:, :-2])
        for u, axis, spread in zip(points.T, self.axes, noise[:, -2:].T, strict=True):
            span = axis.span_of(u)
            low, high = axis.spans[span[span >= 0]].T
            u[span >= 0] = low + (high - low) * spread[span >= 0]
        return special.ndtri(inside(points))

    def _masses(self, values: Array) -> tuple[Array, Array]:
        across, up = self.axes
        below = self.formulas(values).h(inside(across.middles[:, None]), inside(up.edges))
        masses = across.blur.T @ (across.widths[:, None] * np.diff(below, axis=1)) @ up.blur
        points = np.stack(np.meshgrid(across.scores, up.scores, indexing="ij"), axis=-1)
        return points.reshape(-1, 2), masses.ravel()

    def quadrature(self, values: Array) -> tuple[Array, Array]:
        points, masses = self._masses(values)
        return self.scores.of_normal(points[masses > 1e-12]), masses[masses > 1e-12]

    def log_likelihood(self, values: Array, u: Array) -> Array:
        across, up = self.axes
        masses = self._masses(values)[1].reshape(len(across.widths), -1)
        cells = [np.searchsorted(a.edges[1:-1], own) for a, own in zip(self.axes, u.T, strict=True)]
        return np.log(np.maximum(masses / np.outer(across.widths, up.widths), 1e-300))[*cells]

    def discordance_quantiles(self, values: Array) -> Array:
        points, masses = self._masses(values)
        gaps = np.abs(points @ np.multiply(self.formulas(values).unrotated()[1], [1, -1]))
        # Rounding up to the lattice errs towards fewer flags.
        survival = np.cumsum(np.bincount((gaps / 0.1).round().astype(int), masses)[::-1])[::-1]
        return quantiles_of(0.1 * np.arange(len(survival)), survival)
