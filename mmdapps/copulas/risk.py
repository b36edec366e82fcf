"""Value at risk and expected shortfall of a portfolio, with each asset's contribution."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
lazy import pandas as pd

from mmdapps.copulas.horizon import Horizon
from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice, check_fraction
from mmdapps.core.noise import quasi_uniforms
from mmdapps.results.warnings import warn
from mmdapps.tables import Series
from mmdapps.times.return_units import MAX_SPREAD

HIGHEST_LEVEL = 0.9999
TAIL_DRAWS, LEAST_DRAWS, MOST_DRAWS, BATCH_VALUES = 1000, 2**16, 2**20, 2**21
ONE_PATH = 0.2  # a share of the shortfall that no single path should make up


class Risk(float):
    """A loss, positive if money is lost, that also holds each asset's part in `contributions`."""

    contributions: Series

    @classmethod
    def of(cls, contributions: pd.Series) -> Risk:
        risk = cls(contributions.sum())
        risk.contributions = contributions
        return risk


def read_holdings(weights: Any, columns: Sequence[Hashable]) -> Array:
    """Weights by label, where an asset left out has none, or one for each column in order."""
    if hasattr(weights, "items"):
        holdings = dict.fromkeys(columns, 0.0)
        for name, weight in weights.items():
            check_choice("asset", name, columns)
            holdings[name] += weight
        weights = list(holdings.values())
    array = np.asarray(weights)
    if (
        array.shape != (len(columns),)
        or array.dtype.kind not in "iuf"
        or not np.isfinite(array).all()
    ):
        raise ValueError(
            f"weights must be finite numbers, by asset or one for each of the {len(columns)} "
            f"columns, not {weights!r}."
        )
    return array.astype(float)


def check_level(level: Any) -> float:
    if not 0.5 <= check_fraction("level", level, 0.99) <= HIGHEST_LEVEL:
        raise ValueError(
            f"level must be from 0.5 to {HIGHEST_LEVEL}, such as 0.99 for the worst 1%, "
            f"not {level!r}."
        )
    return float(level)


def are_log_returns(returns: str | None, spreads: Array, limit: float, periods: int) -> bool:
    """Log is the default. Returns in percent would make it nonsense, so they must be settled.

    `spreads` are the interquartile ranges of the assets that matter. Above `limit` they may be
    percent, and above MAX_SPREAD they cannot compound.
    """
    if returns is not None:
        check_choice("returns", returns, ["log", "simple"])
    simple = returns == "simple"
    if spreads.max(initial=0) > limit and (periods > 1 or not simple):
        kind = "Returns that compound over a horizon" if simple else "Log returns"
        message = (
            f"The returns look like percent: an interquartile range is {spreads.max():.3g}. "
            f"{kind} must be fractions, so divide them by 100 and fit again."
        )
        if simple and spreads.max() > MAX_SPREAD:
            raise ValueError(message)
        if returns is None:
            ways = '"log"' if periods > 1 else '"simple" or "log"'
            raise ValueError(f"{message} If they are meant as they are, pass returns={ways}.")
        warn(message)
    return not simple


def position_losses(returns: Array, holdings: Array, log_returns: bool) -> Array:
    return -holdings * (np.expm1(np.minimum(returns, 300)) if log_returns else returns)


class Draws:
    """The scenarios behind a risk figure: how many, in which views, and how they are measured.

    A flagged day may come back as it was, or its moves may come with the usual dependence. The
    first is worse for a hedge and the second for a long book, so the larger figure counts.
    """

    def __init__(self, horizon: Horizon, level: float) -> None:
        wanted = min(max(TAIL_DRAWS / (1 - level), LEAST_DRAWS), MOST_DRAWS)
        if horizon.copula.dimension > 20 or (horizon.stress and horizon.periods > 1):
            wanted /= 4
        self.horizon, self.tail, self.count = horizon, 1 - level, 1 << int(np.ceil(np.log2(wanted)))
        flagged = len(horizon.history.flagged_rows) and not horizon.exclude_outliers
        self.views = 1 + bool(flagged and not horizon.stress)
        # The flagged rows of one period need no drawing. They take their share from the others.
        self.ordinary = 1 - horizon.history.flagged_shares.sum() * (self.views == 2)
        self.kept = min(int(self.tail / self.ordinary * 1.25 * self.count) + 2, self.count)

    def noise(self) -> Iterator[Array]:
        width = self.horizon.copula.noise
        batch = min(self.count, 1 << max((BATCH_VALUES // width).bit_length() - 1, 8))
        return (quasi_uniforms(batch, width, self.horizon.rng) for _ in range(self.count // batch))

    def measured(self, worst: list[Array], flagged: Array) -> list[Array]:
        """Value at risk and shortfall, from each view's `kept` worst losses and flagged rows'."""
        cases = [(own, np.full(len(own), 1 / self.count)) for own in worst]
        if self.views == 2 and self.horizon.periods == 1:
            chances = np.append(self.ordinary * cases[1][1], self.horizon.history.flagged_shares)
            cases[1] = np.vstack([worst[1], flagged]), chances
        figures = zip(*(_measure(*case, self.tail) for case in cases), strict=True)
        return [max(views, key=sum) for views in figures]


def portfolio_risk(horizon: Horizon, holdings: Array, level: float, shortfall: bool) -> Array:
    """Each asset's contribution to the loss."""
    draws, held = Draws(horizon, level), np.flatnonzero(holdings)

    def losses(returns: Array) -> Array:
        return position_losses(returns[:, held], holdings[held], horizon.log_returns)

    worst, count = [np.empty((0, len(held))) for _ in range(draws.views)], draws.count
    for noise in draws.noise():
        for view, drawn in enumerate(horizon.scenarios(draws.views, noise)):
            pool = np.vstack([worst[view], losses(drawn)])
            worst[view] = pool[np.argsort(-pool.sum(axis=1))[: draws.kept]]  # to bound the memory
    contributions = np.zeros(len(holdings))
    contributions[held] = draws.measured(worst, losses(horizon.next_period.flagged_rows))[shortfall]
    if shortfall and horizon.periods > 1:
        tails = [np.abs(own[: round((1 - level) * count)].sum(axis=1)) for own in worst]
        if any(tail[0] > ONE_PATH * tail.sum() for tail in tails):
            warn(
                f"One of {count:,} paths makes up over {ONE_PATH:.0%} of this shortfall, so it is "
                "not reliable. A short position over a long horizon, or a wild value, may have no "
                "finite one. Use value_at_risk, a shorter horizon, or exclude_outliers=True."
            )
    return contributions


def _measure(losses: Array, chances: Array, tail: float) -> tuple[Array, Array]:
    """Euler contributions, which add up to each figure: each asset's mean loss where it is set."""
    order = np.argsort(-losses.sum(axis=1))
    losses, reached = losses.take(order, axis=0), np.append(0, np.cumsum(chances[order]))

    def mean_between(low: float, high: float) -> Array:
        first, last = reached.searchsorted(low, "right") - 1, reached.searchsorted(high)
        ends = reached[first : last + 1].clip(low, high)
        return (ends[1:] - ends[:-1]) @ losses[first:last] / (ends[-1] - ends[0])

    value = losses[np.searchsorted(reached, tail) - 1].sum()
    near = mean_between(0.75 * tail, 1.25 * tail)
    near += (value - near.sum()) * np.abs(near) / (np.abs(near).sum() or 1)
    return near, mean_between(0, tail)
