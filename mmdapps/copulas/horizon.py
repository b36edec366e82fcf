"""Returns over the next periods. One period is held in memory at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from mmdapps.copulas.laws import Copula
from mmdapps.copulas.margins import History, Margin
from mmdapps.copulas.scenarios import Stress, in_margins, scenarios
from mmdapps.copulas.volatility import Volatility
from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_count
from mmdapps.core.noise import uniforms

LONGEST = 1000  # periods
STRESSED_PATHS, STRESSED_VALUES = 2**15, 2**20
MOST_HALVINGS, MOVES = 33, 3  # a stress rarer than 1e-10 is refused, as it is for one period
RARE = 1e-8  # today's volatility is raised until a one-period stress is no rarer than this
FARTHEST = 100.0  # interquartile ranges; a stress beyond them is likely to be in other units
CLOSE = 0.02  # a path meets a point within this share of the free paths' interquartile range


def check_horizon(horizon: Any) -> int:
    if check_count("horizon", horizon) > LONGEST:
        raise ValueError(f"horizon must be at most {LONGEST} periods, not {horizon!r}.")
    return int(horizon)


@dataclass(frozen=True)
class Horizon:
    """Each period has a new draw of the copula. With a `volatility`, the draws are its shocks."""

    copula: Copula
    history: History
    volatility: Volatility | None
    periods: int
    log_returns: bool
    stress: Stress | None  # on an asset's return over all the periods
    exclude_outliers: bool
    rng: np.random.Generator

    @property
    def _margins(self) -> Sequence[Margin]:
        return self.history.margins(self.exclude_outliers)

    @cached_property
    def next_period(self) -> History:
        """The history as returns at today's volatility, which a stress out of its reach raises."""
        if self.volatility is None:
            return self.history
        means, scales = self.volatility.values[:, 0], self.volatility.today(self.exclude_outliers)
        if stress := self.stress:
            asset = stress.asset
            move = np.clip(means[asset], stress.low, stress.high) - means[asset]
            if abs(move) < FARTHEST * self.volatility.spreads[asset]:
                reach = scales[asset] * self._margins[asset].quantile(np.array([RARE, 1 - RARE]))
                scales = scales * max(1, *(move / reach))
        return self.history.scaled(means, scales)

    def _compounded(self, assets: Sequence[int], periods: Iterable[Array], count: int) -> Array:
        """(count, assets) returns, from each period's (assets, count) shocks."""
        totals, volatility = np.zeros((len(assets), count)), self.volatility
        scales: Any = list(volatility.today(self.exclude_outliers)) if volatility else None
        for shocks in periods:
            for total, asset, returns in zip(totals, assets, shocks, strict=True):
                if volatility:
                    returns, scales[asset] = volatility.step(asset, scales[asset], returns)
                # No asset loses more than everything.
                total += returns if self.log_returns else np.log1p(np.maximum(returns, 1e-16 - 1))
        return (totals if self.log_returns else np.expm1(np.minimum(totals, 300))).T

    def sample(self, count: int) -> Array:
        copula, stress = self.copula, self.stress
        if self.periods == 1:
            return next(self.scenarios(1, uniforms(count, copula.noise, self.rng)))
        paths = self.rng.integers(self._stressed.shape[1], size=count) if stress else None

        def shocks(period: int) -> Array:
            noise = uniforms(count, copula.noise, self.rng)
            if stress is None:
                return in_margins(copula.sample(noise), self._margins)
            levels = self._stressed[period, paths]
            return in_margins(copula.sample_given(stress.asset, levels, noise), self._margins)

        totals = self._compounded(range(copula.dimension), map(shocks, range(self.periods)), count)
        if stress:
            totals[:, stress.asset] = np.clip(totals[:, stress.asset], stress.low, stress.high)
        return totals

    def scenarios(self, views: int, noise: Array) -> Iterator[Array]:
        """A return for each row of noise. A second view has the margins of the unflagged rows."""
        history = self.next_period if self.periods == 1 else self.history
        margins = [history.margins(self.exclude_outliers), history.unflagged][:views]
        if self.periods == 1:
            return scenarios(self.copula, margins, noise, self.stress)
        return iter([self.sample(len(noise))]) if self.stress else self._shuffled(margins, noise)

    def _shuffled(self, views: Sequence[Sequence[Margin]], noise: Array) -> Iterator[Array]:
        """One even set of draws serves every period, in a new random order.

        In a second view the flagged rows come back as they were, as often as they came before.
        """
        count, history, rng = len(noise), self.history, self.rng

        def shocks(pool: Array, chances: Array) -> Array:
            drawn = pool.take(rng.permutation(count), axis=1)
            rows = np.repeat(np.arange(len(chances)), rng.poisson(count * chances))
            drawn[:, rng.integers(count, size=len(rows))] = history.flagged_rows[rows].T
            return drawn

        points = self.copula.sample(noise)
        for margins, chances in zip(views, [np.empty(0), history.flagged_shares], strict=False):
            pool = in_margins(points, margins)
            periods = (shocks(pool, chances) for _ in range(self.periods))
            yield self._compounded(range(len(pool)), periods, count)

    @cached_property
    def _stressed(self) -> Array:
        """(periods, paths) uniforms of the stressed asset, given that its return meets the stress.

        This is subset simulation. The half of the paths that is nearest to the stress is doubled
        and shaken by Metropolis moves, until all are there. So a rare stress costs little more.
        """
        stress, rng = self.stress, self.rng
        assert stress
        count = min(STRESSED_PATHS, STRESSED_VALUES // self.periods)
        margin = self._margins[stress.asset]

        def returns(z: Array) -> Array:
            shocks = margin.quantile(special.ndtr(z))[:, None]
            return self._compounded([stress.asset], shocks, count)[:, 0]

        def distances(totals: Array) -> Array:
            return np.abs(totals - np.clip(totals, stress.low, stress.high))

        z = rng.standard_normal((self.periods, count))
        free = returns(z)
        close = CLOSE * np.ptp(np.quantile(free, [0.25, 0.75]))
        enough, gaps, step = max(close - (stress.high - stress.low), 0), distances(free), 0.6
        for _ in range(MOST_HALVINGS):
            limit = max(np.median(gaps), enough)
            kept = np.resize(rng.permutation(np.flatnonzero(gaps <= limit)), count)
            z, gaps = z[:, kept], gaps[kept]
            for _ in range(MOVES):
                tried = np.sqrt(1 - step**2) * z + step * rng.standard_normal(z.shape)
                found = distances(returns(tried))
                taken = found <= limit
                z, gaps = np.where(taken, tried, z), np.where(taken, found, gaps)
                step = min(step * np.exp(taken.mean() - 0.4), 1)
            if limit == enough:
                return special.ndtr(z)
        raise stress.too_far(free.min(), free.max())
