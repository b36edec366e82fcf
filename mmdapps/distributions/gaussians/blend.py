"""A mixture's kernel: the blend of widths and shapes that is the most precise at the pilot.

No single width serves. A wide kernel loses a narrow component in the noise of its neighbours, and
a narrow one wastes the tails of a wide component.
"""

from functools import cache

import numpy as np
from scipy import special
lazy from scipy import optimize

from mmdapps.core.arrays import Array
from mmdapps.core.noise import quasi_uniforms
from mmdapps.distributions.gaussians.charts import Chart
from mmdapps.distributions.gaussians.components import Components, whitening
from mmdapps.distributions.gaussians.objective import GaussianObjective

COMMON_WIDTHS, OWN_WIDTHS, LONE_WIDTH = (0.3, 0.6, 1.2), (0.4, 0.9), 0.75
THIN = 0.25  # of the pooled variance
MOST_BLENDED = 120  # parameters
POWER, NEEDLESS = 4, 0.01  # of the variances in their mean; the rise in it that a part must avert


def _shapes(pilot: Components, bandwidth: float) -> Array:
    """The pooled covariance, and those of components whose thinnest direction it would drown."""
    matrix = whitening(pooled := pilot.pooled())
    thinnest = np.linalg.eigvalsh(matrix.T @ pilot.covariances @ matrix)[:, 0]
    gaps = np.sum(((pilot.means - pilot.means[:, None]) @ matrix) ** 2, axis=2)
    noise = np.exp(-np.sort(gaps)[:, 1] / ((LONE_WIDTH * bandwidth) ** 2 + 8))
    return np.vstack([pooled[None], pilot.covariances[thinnest < np.minimum(THIN, 5 * noise)]])


@cache
def _rule(width: int) -> tuple[Array, Array]:
    """Points and masses for a standard normal law, stretched so as to reach its tails."""
    z = special.ndtri(quasi_uniforms(64 << min(width - 1, 3), width, np.random.default_rng(0)))
    stretch = 1 + 1 / width
    masses = np.exp((1 - stretch**2) * np.sum(z**2, axis=1) / 2)
    return stretch * z, masses / masses.sum()


def _linearised(chart: Chart, pilot: Components, parts: list[Array]) -> tuple[Array, Array]:
    """Under the pilot and each part: the curvature, and a root of the scores' covariance."""
    (z, masses), free, found = _rule(chart.law.width), chart.space.free, []
    points = pilot.means[:, None] + z @ np.linalg.cholesky(pilot.covariances).swapaxes(1, 2)
    points, masses = np.vstack(list(points)), np.outer(pilot.weights, masses).ravel()
    x, rows = chart.coordinates(chart.law.values(pilot)), np.arange(len(masses))[:, None]
    for part in parts:
        objective = GaussianObjective(chart, [(1.0, part)], points, masses, False, rows)
        curvature, scores = objective.linearised(x, free, objective.terms(x), 1.0)
        found.append((curvature, scores(np.ones(free.sum(), bool)) / np.sqrt(masses)))
    return np.array([each[0] for each in found]), np.array([each[1] for each in found])


def _best_weights(curvatures: Array, roots: Array) -> Array:
    """They minimise a power mean of the variances, each against its least under a single part."""
    least = np.sum(np.linalg.solve(curvatures, roots) ** 2, axis=2).min(axis=0)

    def loss(weights: Array) -> tuple[float, Array]:
        """Its logarithm, and the slopes of that in the weights."""
        inverse = np.linalg.inv(np.einsum("l,lij->ij", weights, curvatures))
        pulls = inverse @ np.einsum("l,lin->in", weights, roots)
        variances = np.sum(pulls**2, axis=1)
        terms = (variances / least) ** POWER
        back = inverse @ (2 * pulls * (terms / terms.sum() / variances)[:, None])
        slopes = np.einsum("in,lin->l", back, roots)
        return np.log(terms.sum()) / POWER, slopes - np.einsum(
            "ij,lij->l", back @ pulls.T, curvatures
        )

    def in_logs(logs: Array) -> tuple[float, Array]:
        value, slopes = loss(np.exp(logs))
        return value, slopes * np.exp(logs)

    start, how = np.zeros(len(roots)), {"ftol": 1e-6, "gtol": 5e-4, "maxiter": 30}
    best = optimize.minimize(in_logs, start, jac=True, bounds=[(-7, 7)] * len(start), options=how)
    weights = np.exp(best.x)
    for part in np.argsort(weights):  # each one costs a pass over the data
        without = np.where(np.arange(len(weights)) == part, 0, weights)
        if without.any() and loss(without)[0] < best.fun + NEEDLESS:
            weights = without
    return weights


def blend(chart: Chart | None, pilot: Components, bandwidth: float) -> list[tuple[float, Array]]:
    """Weights whose mean is 1, and covariances in which `bandwidth` is measured.

    Without a chart in which to compare them, each shape has one width and the same weight.
    """
    common, *own = shapes = _shapes(pilot, bandwidth)
    if chart and 0 < chart.space.free.sum() <= MOST_BLENDED:
        parts = [common * width**2 for width in COMMON_WIDTHS]
        parts += [shape * width**2 for shape in own for width in OWN_WIDTHS]
        try:
            weights = _best_weights(
                *_linearised(chart, pilot, [p * bandwidth**2 / 2 for p in parts])
            )
            weights *= np.count_nonzero(weights) / weights.sum()
            return [(weight, part) for weight, part in zip(weights, parts, strict=True) if weight]
        except np.linalg.LinAlgError:  # two components coincide
            pass
    return [(1.0, shape * LONE_WIDTH**2) for shape in shapes]
