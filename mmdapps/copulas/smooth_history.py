"""What scenarios need of the data, in a form that holds no row and no value."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mmdapps.copulas.laws import Copula, inside
from mmdapps.copulas.margins import History, Margin
from mmdapps.copulas.scenarios import in_margins
from mmdapps.copulas.smooth_margin import MIN_ROWS, SmoothMargin
from mmdapps.core.arrays import Array
from mmdapps.core.noise import quasi_uniforms

MIN_LOCATED_ROWS = 3  # a mean and an axis would reproduce one or two rows
MAX_CLUSTERS = 8
DRAWS_PER_CLUSTER = 64
SCORE_DECIMALS = 1
BIMODAL_DEVIATION = 0.93  # mean absolute position: 0.87 if uniform, 1 if ±1


@dataclass(frozen=True)
class FlaggedCluster:
    """Flagged rows as normal scores: mean + axis · position + spread · normal noise.

    The position has variance 1. It is ±1 if the cluster `is_bimodal`, and otherwise uniform.

    One or two rows have no `mean` and no `axis`. `spread` is then their root-mean-square
    Mahalanobis distance under the copula's correlation, and their direction is not kept.
    """

    weight: float  # the fraction of all rows' weight
    spread: float
    mean: Array | None = None
    axis: Array | None = None
    is_bimodal: bool = False

    @classmethod
    def from_scores(cls, scores: Array, weights: Array, copula: Copula) -> FlaggedCluster:
        weight = float(weights.sum())  # the moments are unweighted, or they could be one row's
        if len(scores) < MIN_LOCATED_ROWS:
            variances, axes = _decompose_correlation(copula)
            squares = np.square(scores @ axes) @ (1 / variances)
            return cls(weight, round(float(np.sqrt(squares.mean())), SCORE_DECIMALS))
        mean = scores.mean(axis=0)
        axis = _compute_principal_axis(scores)
        residual = max(scores.var(axis=0).sum() - axis @ axis, 0) / scores.shape[1]
        spread = round(float(np.sqrt(residual)), SCORE_DECIMALS)
        is_bimodal = bool(np.abs((scores - mean) @ axis).mean() > BIMODAL_DEVIATION * axis @ axis)
        mean, axis = mean.round(SCORE_DECIMALS), axis.round(SCORE_DECIMALS)
        return cls(weight, spread, mean, axis, is_bimodal)

    def draw_scores(self, copula: Copula) -> Array:
        rng = np.random.default_rng(0)
        noise = special.ndtri(quasi_uniforms(DRAWS_PER_CLUSTER // 2, copula.dimension, rng))
        if self.mean is not None and self.axis is not None:
            uniform = np.sqrt(3) * (np.arange(len(noise)) + 0.5) / len(noise)
            positions = np.ones(len(noise)) if self.is_bimodal else rng.permutation(uniform)
            offsets = np.outer(positions, self.axis) + self.spread * noise
            return self.mean + np.vstack([offsets, -offsets])
        # Rows are flagged for contradicting the dependence, so they lie along its minor axes.
        variances, axes = _decompose_correlation(copula)
        whitened = noise @ axes / variances
        whitened *= self.spread / np.linalg.norm(whitened, axis=1, keepdims=True)
        offsets = whitened * np.sqrt(variances) @ axes.T
        return np.vstack([offsets, -offsets])


def _decompose_correlation(copula: Copula) -> tuple[Array, Array]:
    variances, axes = np.linalg.eigh(copula.correlation())
    return np.maximum(variances, 1e-6), axes


def _compute_principal_axis(scores: Array) -> Array:
    """The direction of the largest variance, with the standard deviation as its length."""
    _, singular_values, directions = np.linalg.svd(scores - scores.mean(axis=0), False)
    return directions[0] * singular_values[0] / np.sqrt(len(scores))


def _cluster_rows(scores: Array) -> list[Array]:
    """Row indices of up to MAX_CLUSTERS clusters. No split leaves fewer than MIN_ROWS rows."""
    clusters = [np.arange(len(scores))]
    while len(clusters) < MAX_CLUSTERS:
        clusters.sort(
            key=lambda rows: (len(rows) >= 2 * MIN_ROWS, scores[rows].var(axis=0).sum() * len(rows))
        )
        if len(clusters[-1]) < 2 * MIN_ROWS:
            break
        rows = clusters.pop()
        projections = scores[rows] @ _compute_principal_axis(scores[rows])
        split = np.clip(np.sum(projections < projections.mean()), MIN_ROWS, len(rows) - MIN_ROWS)
        clusters += np.split(rows[np.argsort(projections)], [split])
    return clusters


def _compute_scores(history: History) -> Array:
    """The flagged rows' normal scores among all rows."""
    levels = [
        np.interp(column, margin.quantiles, margin.levels) / 2
        + np.interp(-column, -margin.quantiles[::-1], margin.levels[::-1]) / 2  # mid-rank of ties
        for margin, column in zip(history.whole, history.flagged_rows.T, strict=True)
    ]
    return special.ndtri(inside(np.transpose(levels)))


@dataclass(frozen=True)
class SmoothHistory:
    """A `History` without the data. An empty list of margins stands for the list before it.

    With `margins="uniform"`, all three are empty.
    """

    whole: list[SmoothMargin]
    unflagged: list[SmoothMargin]
    calm: list[SmoothMargin]
    clusters: list[FlaggedCluster]

    @classmethod
    def from_history(cls, history: History, copula: Copula) -> SmoothHistory:
        if history.whole[0].is_uniform:  # no risk figures, and so no use for the flagged rows
            return cls([], [], [], [])
        unflagged, clusters = [], []
        if len(history.flagged_rows):
            unflagged, scores = history.unflagged, _compute_scores(history)
            clusters = [
                FlaggedCluster.from_scores(scores[rows], history.flagged_shares[rows], copula)
                for rows in _cluster_rows(scores)
            ]
        whole, smooth_unflagged, calm = (
            list(map(SmoothMargin.from_margin, margins))
            for margins in (history.whole, unflagged, history.calm or [])
        )
        return cls(whole, smooth_unflagged, calm, clusters)

    def to_history(self, copula: Copula) -> History:
        """Draws from the clusters take the place of the flagged rows."""
        whole, unflagged, calm = (
            [margin.to_margin() for margin in margins]
            for margins in (self.whole, self.unflagged, self.calm)
        )
        whole = whole or [Margin.uniform()] * copula.dimension
        scores = np.reshape([c.draw_scores(copula) for c in self.clusters], (-1, copula.dimension))
        # A flagged row is among the rows, so it is not in the extrapolated tails.
        lowest, highest = np.transpose([margin.levels[[0, -1]] for margin in whole])
        rows = in_margins(special.ndtr(scores).clip(lowest, highest), whole).T
        weights = np.repeat(
            [c.weight / DRAWS_PER_CLUSTER for c in self.clusters], DRAWS_PER_CLUSTER
        )
        return History(whole, unflagged or whole, rows, weights, calm or None)
