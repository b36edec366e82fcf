"""A start that a minority of rows cannot move, wherever they lie."""

import math

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array, chunks, weighted_gram
from mmdapps.core.scale import centre_and_scale

FAR = 6.0  # robust standard deviations in one column
LEAST_KEPT = 0.55
PROBES, STEPS = 10, 4
SUBSETS, FINALISTS, MOST_ELEMENTAL = 100, 3, 16
RIDGE = 1e-9


def _ridged(gram: Array) -> Array:
    """So that a direction which the rows do not see stays where it is."""
    diagonal = np.einsum("...ii->...i", gram)
    diagonal += RIDGE * (diagonal + 1e-4 * diagonal.sum(axis=-1, keepdims=True)) + 1e-100
    return gram


def inverse_gram(design: Array, weights: Array) -> Array:
    gram = np.zeros((len(design),) * 2)
    for rows in chunks(len(weights), 2**12):
        gram += weighted_gram(design[:, rows], weights[rows])
    return np.linalg.inv(_ridged(gram))


def index_variances(design: Array, inverse: Array) -> Array:
    """zᵀ·inverse·z for each row z."""
    variances = np.empty(design.shape[1])
    for rows in chunks(len(variances), 2**12):
        np.einsum("kn,kn->n", inverse @ design[:, rows], design[:, rows], out=variances[rows])
    return variances


def least_squares(design: Array, response: Array, weights: Array) -> Array:
    return inverse_gram(design, weights) @ (design @ (weights * response))


def ordinary_rows(design: Array, response: Array | None) -> Array:
    """Rows of the (m, k) design that lie neither far out nor in a cluster apart from the rest.

    A tight cluster at high leverage fits better than the truth does, by any measure of residuals.
    Good rows that are left out here come back once their responses prove to fit.
    """
    count = len(design)
    least = min(max(LEAST_KEPT * count, 3 * design.shape[1]), count)
    centre, scale = centre_and_scale(design)
    points = ((design - centre) / np.where(scale > 0, scale, 1)).T
    far = np.abs(points).max(axis=0, initial=0)
    kept = far <= max(FAR, np.partition(far, math.ceil(least) - 1)[math.ceil(least) - 1])
    # A factor's levels are clusters by design, so they are only projected out.
    tied = (points == 0).mean(axis=1) > 0.4
    tied |= np.abs(points).max(axis=1) == np.abs(points).min(axis=1)
    if response is not None:
        centre, scale = centre_and_scale(response[:, None])
        points = np.vstack([points, np.clip((response - centre) / (scale[0] or 1), -1e4, 1e4)])
        tied = np.append(tied, False)
    if tied.all():
        return kept
    points = np.vstack([np.ones(count), points[tied & points.any(axis=1)], points[~tied]])
    size = int(np.count_nonzero(~tied))
    for _ in range(3):
        rows = np.flatnonzero(kept)
        own = points[:, rows]
        root = np.linalg.cholesky(_ridged(own @ own.T / len(rows)))
        white = np.linalg.inv(root)[-size:] @ own
        norms = np.einsum("dm,dm->m", white, white)
        apart = _cluster(white, norms, len(points)) | (norms > special.chdtri(size, 0.002))
        if len(rows) - (dropped := np.count_nonzero(apart)) < least:
            break
        kept[rows[apart]] = False
        if dropped <= 0.015 * count:
            break
    return kept


def _entropy(share: Array | float) -> Array:
    return special.entr(share) + special.entr(1 - share)


def _cluster(white: Array, norms: Array, fitted: int) -> Array:
    """The minority of a plain split of whitened (d, m) points in two, if there is one."""
    size, count = white.shape
    # Third moments point to a cluster, or away from a tight one, whose norms are small.
    skew, last = white @ norms, np.eye(size)[-1]
    leads = np.array([skew, -skew, last, -last])
    directions = np.vstack(
        [leads, white.T[:: -(-count // PROBES)], leads, white.T[norms.argsort()[-4:]]]
    )
    lengths = np.sqrt(np.einsum("cd,cd->c", directions, directions))[:, None]
    # A large cluster is found by halving the gap, and a small one by also weighing its odds.
    small = (np.arange(len(directions)) >= len(directions) - 8)[:, None]
    labels = directions @ white > lengths * (0.7 + 1.3 * small)
    points = np.vstack([white, np.ones(count)]).T / count
    for step in range(STEPS + 1):
        sums = labels @ points
        share = np.minimum(np.maximum(sums[:, -1:], 1 / count), 1 - 1 / count)
        centres, rest = sums[:, :-1] / share, 1 - share
        square = np.einsum("cd,cd->c", centres, centres)[:, None]
        within = np.maximum(1 - square * share / rest, 1e-12)
        if step < STEPS:
            odds = np.log(rest / share) * within * rest * (small | (step > 2))
            labels = centres @ white > square * (1 - 0.5 / rest) + odds
    # The gain in log-likelihood from two normal laws in place of one, against what chance gives.
    gains = (-np.log(within) / 2 * (1 - fitted / count) - _entropy(share))[:, 0]
    best = gains.argmax()
    if gains[best] < 0.02 + _entropy(min(fitted / count, 0.5)) / 2:
        return np.zeros(count, dtype=bool)
    return labels[best] if share[best] < 0.5 else ~labels[best]


def trimmed_fit(design: Array, response: Array, rng: np.random.Generator) -> tuple[Array, float]:
    """Coefficients for a (k, m) design that fit a majority closely, and its largest residual."""
    size, count = design.shape
    half = min((count + size + 1) // 2, count) - 1

    def reweighted(fits: Array, weights: Array, residuals: Array) -> Array:
        weighted = design * weights[:, None]
        step = np.linalg.solve(_ridged(weighted @ design.T), weighted @ residuals[..., None])
        return fits + step[..., 0]

    def reach(residuals: Array) -> Array:
        return np.partition(np.abs(residuals), half)[:, half, None] + 1e-300

    if not size:
        return np.zeros(0), float(reach(response[None])[0, 0])
    # Huber's fit resists outliers in the response, at any number of columns.
    fits, residuals = (
        np.zeros((1, size)),
        (response - np.partition(response, count // 2)[count // 2])[None],
    )
    for _ in range(3 if size <= MOST_ELEMENTAL else 8):
        weights = 1 / np.maximum(np.abs(residuals) / reach(residuals), 1) ** 2
        fits = reweighted(fits, weights, response - fits @ design)
        residuals = response - fits @ design
    if size <= MOST_ELEMENTAL:
        subsets = rng.integers(count, size=(SUBSETS, size))
        rows = design.T[subsets]
        steps = np.linalg.solve(_ridged(rows @ rows.swapaxes(1, 2)), residuals[0, subsets, None])
        rivals = fits + (rows.swapaxes(1, 2) @ steps)[..., 0]
        few = slice(128)
        misses = np.abs(response[few] - rivals @ design[:, few])
        middle = half * misses.shape[1] // count
        finalists = np.argsort(np.partition(misses, middle)[:, middle])[:FINALISTS]
        fits = np.vstack([fits, rivals[finalists]])
        residuals = response - fits @ design
    for _ in range(4):
        weights = np.maximum(1 - (residuals / (2 * reach(residuals))) ** 2, 0) ** 2
        fits = reweighted(fits, weights, residuals)
        residuals = response - fits @ design
    reaches = reach(residuals)
    best = np.argmin(reaches[:, 0] * np.minimum(np.abs(residuals) / reaches, 1.5).mean(axis=1))
    return fits[best], float(reaches[best, 0])
