"""A user's stationary series, given by the function that simulates it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.checks import MAX_REPLICATE_COUNT, check_count
from mmdapps.core.model import Model
from mmdapps.core.noise import uniforms
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Estimate
from mmdapps.core.tails import tail_probability
from mmdapps.fitting.simulator import UserCode, no_code, supplied_again
from mmdapps.timeseries.latent import indirect
from mmdapps.timeseries.latent.embedding import LEAD, SPAN, PathEmbedding
from mmdapps.timeseries.latent.model import LatentModel
from mmdapps.timeseries.latent.windows import recent

if TYPE_CHECKING:
    from mmdapps.timeseries.latent.problem import WindowProblem

MOST_LAGS, MOST_COLUMNS = 16, 6
LEAST_DRAWS, DRAWS_A_STEP = 2**15, 10
SEARCHED_STEPS, ANALOGUES = 2**14, 200


class StationarySimulator(UserCode, LatentModel):
    """A stationary series that can only be simulated. It may be chaotic, or give counts.

    Parameters
    ----------
    simulate : ``simulate(p, u)`` turns the (paths, steps, noise) uniforms ``u`` into independent
        series, as a (paths, steps) or (paths, steps, d) array, reading parameters as ``p.name``.
        It must take all its randomness from ``u``.
    params : each parameter's open domain as (low, high), with None for no limit.
    noise : the number of uniforms that one step needs.
    burn_in : the first steps, in which a path forgets its start. They are dropped.
    lags : how many earlier steps are seen one by one. Those up to 32 are seen as averages.
    name : shown in summaries.
    """

    univariate, tunable, bandwidth, distances = False, True, 2.0, ("energy", "mean")
    refusal = (
        'a window has several columns and no density, and its draws may be chaotic. Use "mmd", '
        '"energy" or "mean".'
    )

    def __init__(
        self,
        simulate: Callable[[Any, Array], Any],
        params: Mapping[str, tuple[float | None, float | None]],
        noise: int = 1,
        *,
        burn_in: int = 100,
        lags: int = 2,
        name: str | None = None,
    ) -> None:
        super().__init__(simulate, params, noise, name)
        self.burn_in, self.lags = (
            check_count("burn_in", burn_in, 0, MAX_REPLICATE_COUNT),
            check_count("lags", lags),
        )
        if lags > MOST_LAGS:
            raise ValueError(f"lags must be at most {MOST_LAGS}, not {lags}.")

    def paths(self, values: Array, count: int, steps: int, rng: np.random.Generator) -> Array:
        shape = count, self.burn_in + steps
        noise = uniforms(math.prod(shape), self.noise, rng).reshape(*shape, -1)
        paths = self._called(values, noise)
        if paths.ndim > 3 or paths.shape[:2] != shape:
            raise ValueError(
                f"simulate returned shape {paths.shape} for uniforms of shape {noise.shape}. It "
                f"must return (paths, steps) or (paths, steps, d), here {shape}."
            )
        return paths.reshape(*shape, -1)[:, self.burn_in :]

    def pilot(self, problem: WindowProblem, start: Array | None) -> Array:
        if start is not None:
            return start
        x = problem.space.starting_point(self.typical_values())
        values, columns = problem.space.values(x), problem.rows.values.shape[1]
        if columns > MOST_COLUMNS:
            raise ValueError(f"data has {columns} columns, and may have at most {MOST_COLUMNS}.")
        first, again = (self.paths(values, 8, LEAD, np.random.default_rng(0)) for _ in range(2))
        self._check_draws(values, first, again, columns)
        problem.weighed(partial(recent, lags=self.lags), problem.series())
        return indirect.pilot(problem, Snippets(self, 1), x) if problem.space.free.any() else x

    def embedding(
        self, series: Array, space: Space, x: Array, seed: int, plain: bool = False
    ) -> PathEmbedding:
        rough = indirect.Rough(self, series, space, x, seed)
        view = partial(recent, lags=self.lags) if plain else rough.scores(x)
        size = max(LEAST_DRAWS, DRAWS_A_STEP * len(series))
        # On the noise that chose the scores, their slopes would look steeper than they are.
        return replace(rough.source, view=view).on(size=size, seed=seed + 1)

    def tails(self, values: Array, series: Array) -> Array:
        """Of each value, or of the pairs that it forms with its neighbours if that is less."""
        own, pairs = np.full((2, len(series)), np.nan)
        for width, tails in enumerate([own, pairs], start=1):
            rows, rng = recent(series[None], width - 1)[0], np.random.default_rng(0)
            whole = finite_rows(rows)
            tails[whole] = tail_probability(Snippets(self, width), values, rows[whole], rng)
        before, after = np.nan_to_num([pairs, np.roll(pairs, -1)], nan=1.0)
        # A bad value puts a pair of each neighbour out of place too. The worst step is to blame.
        fit = np.nan_to_num(own * before * after, nan=1.0)
        blamed = (fit <= np.roll(fit, 1)) & (fit < np.roll(fit, -1))
        paired = np.where(blamed, 2 * np.minimum(before, after), np.maximum(before, after))
        return np.minimum(2 * np.minimum(own, paired), 1)

    def misfit(self, values: Array, series: Array) -> float:
        return indirect.misfit(self, values, series)

    def origin(self, values: Array, series: Array, rng: np.random.Generator) -> Array:
        return series[-LEAD:]

    def redact_origin(self, origin: Array) -> Array:
        redacted = np.full_like(origin, np.nan)
        steps = indirect.select_matched_steps(origin, self.lags)
        redacted[steps] = origin[steps]
        return redacted

    def forecast(
        self, values: Array, origin: Array, steps: int, count: int, rng: np.random.Generator
    ) -> Array:
        """What followed the simulated windows that are most like the last observed one."""
        span = max(SPAN, steps)
        wanted = max(SEARCHED_STEPS, ANALOGUES * count) // span + 1
        paths = self.paths(values, wanted, len(origin) + span + steps, rng)
        paths = paths[np.isfinite(paths).all(axis=(1, 2))]
        if not len(paths):
            raise ValueError(f"simulate returns NaN or infinite values at {self._named(values)}.")
        gaps = indirect.unlikeness(paths, origin, span, self.lags)
        path, end = np.divmod(np.argsort(gaps, kind="stable")[:count], span)
        return paths[path[:, None], len(origin) + end[:, None] + np.arange(steps)]

    def dump(self, values: Array) -> dict[str, Any]:
        return {"name": self.name, "burn_in": self.burn_in, "lags": self.lags}

    @classmethod
    def restore(cls, stored: dict[str, Any], estimate: Estimate, supplied: Any) -> Self:
        if supplied is None:
            return cls(no_code, {p.name: (p.low, p.high) for p in estimate.parameters}, **stored)
        return supplied_again(supplied, cls, estimate.parameters)


class Snippets(Model):
    """Runs of `width` steps as the rows of a core model. The first uniform seeds them all."""

    noise = 1

    def __init__(self, model: StationarySimulator, width: int) -> None:
        self.model, self.width, self.parameters = model, width, model.parameters

    def simulate(self, values: Array, noise: Array) -> Array:
        rng, count = np.random.default_rng(int(noise[0, 0] * 2**32)), math.isqrt(len(noise))
        paths = self.model.paths(values, count, -(-len(noise) // count) + self.width - 1, rng)
        rows = recent(paths, self.width - 1)[:, self.width - 1 :].swapaxes(0, 1)
        return rows.reshape(-1, rows.shape[2])[: len(noise)]
