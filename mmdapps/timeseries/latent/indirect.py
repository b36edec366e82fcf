"""Stand-ins for a simulator's likelihood: a pilot fit, scores and a filter, from many products."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.embeddings import Embedding, Jacobian
from mmdapps.core.model import Model
from mmdapps.core.noise import quasi_uniforms
from mmdapps.core.objectives import MarginalObjective, Sample
from mmdapps.core.optimizers import gauss_newton
from mmdapps.core.outliers import flag
from mmdapps.core.parameters import Space
from mmdapps.core.scale import robust_scale
from mmdapps.fitting.starts import within_sight
from mmdapps.timeseries.latent.embedding import LEAD, SLOPE_DRAWS, PathEmbedding, Twins, View
from mmdapps.timeseries.latent.windows import Products

if TYPE_CHECKING:
    from mmdapps.timeseries.latent.problem import WindowProblem

PILOT_DRAWS, PILOT_ROUNDS = 2**13, 3
FENCE = 6.0  # interquartile ranges beyond a quartile, where the first round does not look
# A difference step changes each product's mean by about this much, far above a chaotic model's
# noise, and changes a logarithm by at most that much.
VISIBLE_CHANGE, WIDEST_STEP = 0.04, 0.35
FAIR, SCATTERED, FOLLOWED = 3.0, 32, 3  # beyond this misfit, so many other starts are tried
RIDGE = 0.02


class Rough(Embedding):
    """The products' means from a short simulation, with difference steps that suit x."""

    def __init__(self, model: Any, series: Array, space: Space, x: Array, seed: int) -> None:
        self.features = self.products = Products.of(series, model.lags)
        steps = np.where(space.unitless, WIDEST_STEP / 2, 0.1 * np.maximum(np.abs(x), 1e-3))
        twins = Twins(model, series, PILOT_DRAWS, seed)
        self.source = PathEmbedding(twins, space, self.products, steps)
        here, ways = self.mean(x), np.diag(np.where(space.upper - x >= x - space.lower, 1, -1))
        for axis in np.flatnonzero(space.free):
            for _ in range(12):
                change = np.std(self.mean(space.clip(x + steps * ways[axis])) - here)
                tried, factor = steps[axis], VISIBLE_CHANGE / max(change, VISIBLE_CHANGE / 30)
                factor = factor if factor > 0.2 else factor / 3  # the change has reached its bound
                steps[axis] = min(tried * factor, WIDEST_STEP if space.unitless[axis] else np.inf)
                if 0.5 < steps[axis] / tried < 2.1:
                    break

    def mean(self, x: Array) -> Array:
        return self.source.parts(x, self.products).mean(axis=0)

    def at(self, x: Array) -> tuple[Array, Jacobian]:
        return self.mean(x), lambda free: self.source.slopes(x, self.products)

    def scores(self, x: Array) -> View:
        """The sums of products that tell the most about each parameter."""
        full = self.source.on(size=SLOPE_DRAWS)
        spread, slopes = _long_run(self.products, full.seen(x)), full.slopes(x, self.products)
        return partial(self.products.sums, np.linalg.solve(spread, slopes.T).T)


def pilot(problem: WindowProblem, draws: Model, x: Array) -> Array:
    """Match the products' means without the far values, and then without the flagged ones."""
    model, space, seed = problem.model, problem.space, problem.settings.seed
    series, rng = problem.series(), np.random.default_rng(seed)
    seen = series[problem.present]
    (low, high), scale = np.quantile(seen, [0.25, 0.75], axis=0), robust_scale(seen)
    reach = FENCE * np.maximum(high - low, scale)
    far = ((series < low - reach) | (series > high + reach)).any(axis=1)

    def objective(x: Array, flagged: Array) -> tuple[MarginalObjective, Array]:
        rough = Rough(model, problem.series(flagged), space, x, seed)
        sample = Sample(rough.products, *problem.weighed(rough.products, problem.series(flagged)))
        return MarginalObjective(rough, sample, free_share=False), rough.source.steps

    def descend(x: Array) -> tuple[float, Array]:
        flagged = far
        for _ in range(PILOT_ROUNDS):
            x = gauss_newton(objective(x, flagged)[0], space, x, 0.1, 12, False).x
            flagged, before = flag(model.tails(space.values(x), series)), flagged
            if np.mean(flagged != before) < 0.003:
                break
        # A fit may not look good by calling most of what it cannot explain bad.
        return misfit(model, space.values(x), problem.series(flagged)) / np.mean(~flagged) ** 8, x

    x = within_sight(draws, space, x, seen, scale, rng)
    found = [descend(x)]
    if found[0][0] > FAIR:
        first, steps = objective(x, far)
        spread = np.where(space.unitless, 2.5, 20 * steps)
        others = space.clip(x + spread * (2 * quasi_uniforms(SCATTERED, len(x), rng) - 1))
        for other in sorted(others, key=lambda other: first.at(other).value)[:FOLLOWED]:
            found.append(descend(other))
            if found[-1][0] < FAIR:
                break
    return min(found, key=lambda pair: pair[0])[1]


def _long_run(products: Products, parts: list[Array]) -> Array:
    """The covariance of the products' mean over consecutive windows, times their number."""
    covariance = 0.0 * np.eye(1)
    for part in parts:
        each = products.each(part[: len(part) // LEAD * LEAD])
        each -= each.mean(axis=1, keepdims=True)
        sums = each.reshape(len(each), -1, LEAD).sum(axis=2)
        # A share of the plain covariance keeps out sums that cancel only over many steps.
        covariance = covariance + (sums @ sums.T + RIDGE * each @ each.T) / max(each.shape[1], 1)
    return covariance / len(parts) + RIDGE / 10 * np.eye(len(covariance))


def misfit(model: Any, values: Array, series: Array) -> float:
    """The mean squared gap in the products' means, in units of its sampling error."""
    products, space = Products.of(series, model.lags), Space(model.parameters)
    twins = Twins(model, series, max(2 * PILOT_DRAWS, 4 * len(series)), 0)
    parts = PathEmbedding(twins, space, products, values).seen(space.coordinates(values))
    own, drawn = products(series[None])[0], np.vstack(parts)
    own = own[finite_rows(own)]
    ours, theirs = (products.total(z, np.ones(len(z))) / len(z) for z in (own, drawn))
    square = (ours - theirs) @ np.linalg.solve(_long_run(products, parts), ours - theirs)
    return float(square) / len(ours) / (1 / len(own) + 1 / len(drawn))


def select_matched_steps(origin: Array, lags: int) -> Array:
    """The indices of the steps of `origin` that `unlikeness` compares."""
    return np.flatnonzero(finite_rows(origin))[-max(2 * lags, 12) :]


def unlikeness(paths: Array, origin: Array, span: int, lags: int) -> Array:
    """How far each of the first `span` windows of each path is from the `origin`.

    What counts is the next step's linear forecast, and then the latest values themselves.
    """
    length, width = origin.shape
    known = select_matched_steps(origin, lags)
    if not len(known):
        return np.zeros(len(paths) * span)
    ranks = Products.of(paths[:, ::7].reshape(-1, width), lags)
    shapes, last = (ranks.shapes(z)[: 2 * width] for z in (paths, origin[None]))
    gaps = np.array([shapes[..., t : t + span] - last[..., t, None] for t in known[::-1]])
    latest = gaps[:lags, :width].reshape(-1, width, len(paths) * span)
    gaps, ahead = gaps.reshape(-1, len(paths) * span), shapes[..., length : length + span]
    past, ahead = (z.reshape(len(z), -1)[:, ::3] for z in (gaps, ahead))
    past, ahead = (z - z.mean(axis=1, keepdims=True) for z in (past, ahead))
    gram = past @ past.T + 1e-6 * past.shape[1] * np.eye(len(past))
    slopes = np.linalg.solve(gram, past @ ahead.T).T
    slopes /= (ahead - slopes @ past).std(axis=1, keepdims=True) + 1e-3
    fading = 0.25 ** (1 + np.arange(len(latest)))
    return np.sum((slopes @ gaps) ** 2, axis=0) + fading @ np.sum(latest**2, axis=1)
