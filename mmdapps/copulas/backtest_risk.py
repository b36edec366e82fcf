"""One fit's risk figures on each of the days until the next fit."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mmdapps.copulas.horizon import Horizon
from mmdapps.copulas.laws import PairCopula
from mmdapps.copulas.margins import Margin
from mmdapps.copulas.ranks import Column
from mmdapps.copulas.risk import Draws, position_losses
from mmdapps.copulas.scenarios import in_margins
from mmdapps.copulas.volatility import GREATEST_VARIANCE, Volatility
from mmdapps.core.arrays import Array
lazy from mmdapps.copulas.filtering import GREATEST_MOVE

CELLS = 1024  # of each margin, over which a draw's loss is bounded before it is computed
SIDE = 64  # squares along each axis of a pair's noise, for the same purpose


def daily_scales(volatility: Volatility, exclude: bool, past: Array, since: Array) -> Array:
    """(day, asset) volatilities: of the day after `past`, and after each of the rows `since`."""
    variances = []
    for asset, moves in enumerate(since.T.clip(-GREATEST_MOVE, GREATEST_MOVE)):
        if volatility.idle[asset] and (stale := Column(past[:, asset]).stale) is not None:
            moves = np.where(moves == past[stale.argmax(), asset], np.nan, moves)  # as in the fit
        first = float(volatility.variances[asset, int(exclude)])
        variances.append(volatility.model.variances(volatility.values[asset], moves, first))
    return np.sqrt(np.minimum(variances, GREATEST_VARIANCE)).T


def daily_risk(
    horizon: Horizon, means: Array, scales: Array, holdings: Array, level: float
) -> Array:
    """Value at risk and shortfall for each row of `scales`, as `portfolio_risk` would give them.

    The days share their draws. Only those that can be among the worst on some day are valued.
    """
    draws, held, history = Draws(horizon, level), np.flatnonzero(holdings), horizon.history
    views = [history.margins(horizon.exclude_outliers), history.unflagged][: draws.views]
    views, scales = [[view[asset] for asset in held] for view in views], scales[:, held]

    def losses(shocks: Array, scale: Array) -> Array:
        returns = means[held, None] + scale[:, None] * shocks
        return position_losses(returns, holdings[held, None], horizon.log_returns)

    def bounds(margins: list[Margin]) -> tuple[Array, Array]:
        """(asset, cell) limits. A loss is monotone in the shock and in the scale."""
        edges = np.array([margin.quantile(np.linspace(0, 1, CELLS + 1)) for margin in margins])
        ends = np.array([losses(edges, scale) for scale in (scales.min(0), scales.max(0))])
        corners = np.vstack([ends[..., :-1], ends[..., 1:]])
        return corners.min(axis=0), corners.max(axis=0)

    limits, pools = list(map(bounds, views)), []

    def possible(corners: Array, rank: int) -> Array:
        """Which boxes of uniforms, given as (corner, box, asset), can reach this rank of loss."""
        cells, found = (corners.T[held] * CELLS).astype(np.intp), np.zeros(corners.shape[1], bool)
        for low, high in limits:
            least = sum(map(partial(_over_corners, np.min), low, cells))
            most = sum(map(partial(_over_corners, np.max), high, cells))
            found |= most >= _greatest(np.asarray(least), rank).min()
        return found

    copula = horizon.copula
    for noise in draws.noise():
        if isinstance(copula, PairCopula):  # smooth, so whole squares of noise need no sampling
            # Sobol points fill the squares equally.
            reach = possible(_squares(copula), -(-draws.kept * SIDE**2 // len(noise)))
            across, down = (noise.T * SIDE).astype(np.intp)
            noise = noise.compress(reach.take(across * SIDE + down), axis=0)
        points = copula.sample(noise)
        pools.append(points[possible(points[None], draws.kept)][:, held])

    shocks = [in_margins(np.vstack(pools), margins) for margins in views]
    shocks, figures = [*shocks, history.flagged_rows[:, held].T], []
    for scale in scales:
        *drawn, flagged = (losses(own, scale).sum(axis=0) for own in shocks)
        worst = [_greatest(own, draws.kept)[:, None] for own in drawn]
        figures.append(draws.measured(worst, flagged[:, None]))
    return np.array(figures)[..., 0]


def _squares(copula: PairCopula) -> Array:
    """(corner, square, asset): the draws at the corners of a grid over the noise."""
    marks = np.linspace(0, 1, SIDE + 1)
    noise = np.stack(np.meshgrid(marks, marks, indexing="ij"), axis=-1)
    points = copula.sample(noise.reshape(-1, 2)).reshape(noise.shape)
    corners = [points[i : i + SIDE, j : j + SIDE] for i in (0, 1) for j in (0, 1)]
    return np.reshape(corners, (4, -1, 2))


def _over_corners(extreme: Callable[..., Array], limits: Array, cells: Array) -> Array:
    return extreme(limits.take(cells.T, mode="clip"), axis=0)


def _greatest(values: Array, count: int) -> Array:
    return np.partition(values, -count)[-count:] if len(values) > count else values
