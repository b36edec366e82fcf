"""Finite-sample bounds on the distance D from a fitted model to the law behind the data.

By the triangle inequality, D(fit, truth) ≤ D(best model, truth) + 2·D(sample, truth). The last
term is bounded here, for a fixed kernel with 0 ≤ k ≤ k(x, x) = 1. docs/method.md has the sources.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mmdapps.core.arrays import Array, chunks, effective_rows, finite_rows
from mmdapps.core.kernels import Kernel
from mmdapps.core.problem import Rows, Seen

SHUFFLES, ENOUGH_PAIRS = 16, 2**18
EVERY_LAG, LAG_RATIO = 32, 1.1  # beyond the first lags, one stands for its neighbours
SIGNIFICANT = 4.0  # standard errors


@dataclass(frozen=True)
class Bound:
    """By how much D(fit, truth) may exceed the least D that the model can reach.

    `plain` holds for every law, and `variance_aware` uses the `variance` E k(X, X) − E k(X, X′).
    Each is a bound on the mean if `level` is None, and otherwise holds with that probability.
    `rho_sum` is the estimated dependence Σρ of rows in time order, and 0 for other rows.
    """

    plain: float
    variance_aware: float
    level: float | None
    effective_n: float
    variance: float
    rho_sum: float


class Scatter(NamedTuple):
    """What the bounds need to know of a sample."""

    effective_n: float
    largest_weight: float
    variance: float
    pairs: float  # the effective number of disjoint pairs behind `variance`
    rho_sum: float | None  # None for independent rows

    def bound(self, level: float | None = None) -> Bound:
        n, dependence = self.effective_n, self.rho_sum or 0.0
        plain, aware = (math.sqrt((v + 2 * dependence) / n) for v in (1, self.variance))
        if level is not None and self.rho_sum is not None:
            # Markov's inequality on D² is all that covariances alone allow.
            plain, aware = plain / math.sqrt(1 - level), aware / math.sqrt(1 - level)
        elif level is not None:
            # McDiarmid: one row moves D by at most √2 times its weight.
            plain *= 1 + math.sqrt(-math.log1p(-level))
            # Bernstein in a Hilbert space, with a third of the risk spent on the variance.
            depth = math.log(3 / (1 - level))
            slack = depth / (2 * self.pairs)
            deviation = min(math.sqrt(self.variance + slack) + math.sqrt(slack), 1)
            aware = deviation * math.sqrt(2 * depth / n) + 4 / 3 * depth * self.largest_weight
        return Bound(2 * plain, 2 * aware, level, n, self.variance, dependence)


def scatter(seen: Seen) -> Scatter:
    """From a few partners of each row, among a limited number of rows."""
    kernel, points, weights, timeline = seen
    used = (weights > 0) & finite_rows(points)
    total, largest = np.sum(weights, where=used), np.max(weights, where=used, initial=0)
    effective_n = float(total**2 / np.einsum("i,i,i", weights, weights, used))
    some = Rows(points, weights, timeline).thinned(used, ENOUGH_PAIRS)
    points, weights, timeline = some.values.astype(float), some.weights, some.timeline
    if timeline:
        points, weights = points[timeline.order], weights[timeline.order]
    used = (weights > 0) & finite_rows(points)
    weights = np.where(used, weights, 0.0) / weights[used].sum()
    rows, shares, rng = points[used], weights[used], np.random.default_rng(0)
    shuffles = SHUFFLES if timeline else min(SHUFFLES, -(-ENOUGH_PAIRS // len(rows)))
    likeness, pairs = np.empty(shuffles), float(len(rows))
    for shuffle in range(shuffles):
        # Neighbours in a random cycle: two sets of disjoint pairs, in which each row counts alike.
        order = rng.permutation(len(rows))
        likeness[shuffle] = _mean_kernel(kernel, rows[order], shares[order], 1)
        products = shares[order] * np.roll(shares[order], 1)
        pairs = min(pairs, effective_rows(products) / _sets(len(rows)))
    rho_sum = None
    if timeline:
        points = np.where(used[:, None], points, rows[0])
        rho_sum = _rho_sum(kernel, points, weights, likeness.mean(), likeness.std(ddof=1))
    variance = max(1 - float(likeness.mean()), 0.0)
    return Scatter(effective_n, float(largest / total), variance, pairs, rho_sum)


def _sets(count: int) -> float:
    """A cycle's pairs over the most that are disjoint."""
    return count / max(count // 2, 1)


def _mean_kernel(kernel: Kernel, points: Array, weights: Array, lag: int) -> float:
    """Between rows `lag` apart on a circle; NaN if no such pair has weight."""
    products, earlier = weights * np.roll(weights, lag), np.roll(points, lag, axis=0)
    origin, everything, total = np.zeros((1, points.shape[1])), slice(None), 0.0
    for part in chunks(len(points), 2**14):
        tile = kernel.tiles(points[part] - earlier[part], origin)
        total += products[part] @ tile(everything, everything)[:, 0]
    return float(total / products.sum()) if products.any() else math.nan


def _rho_sum(kernel: Kernel, points: Array, weights: Array, apart: float, noise: float) -> float:
    """Σ |E k(X₀, Xₛ) − E k(X, X′)|, up to three times the last lag s at which it stands out."""
    count, lag, last, inflation, terms = len(points), 1, 0, 1.0, []
    while lag <= min(max(3 * last, EVERY_LAG), count // 4):
        step = 1 if lag < EVERY_LAG else int(lag * (LAG_RATIO - 1))
        gap = np.nan_to_num(abs(_mean_kernel(kernel, points, weights, lag) - apart))
        # The pairs that wrap around the circle are independent, and dilute the others.
        terms.append((lag, step * gap * count / (count - lag)))
        if gap > SIGNIFICANT * noise * math.sqrt(inflation) + 1e-12:
            # Bartlett's formula: dependence makes the later lags noisier than a shuffle is.
            last, inflation = lag, inflation + 2 * step * (gap / max(1 - apart, gap)) ** 2
        lag += step
    reach = min(max(3 * last, 1), count // 4)
    # Some shuffled pairs are neighbours in time too, which takes this share off the sum.
    return float(sum(term for lag, term in terms if lag <= reach)) / (1 - 2 * reach / count)
