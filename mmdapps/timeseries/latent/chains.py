"""Models in which a hidden Markov chain sets the mean and spread of a normal value."""

from abc import abstractmethod
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage

from mmdapps.core.arrays import Array
from mmdapps.core.optimizers import Solution, gauss_newton
from mmdapps.core.parameters import Space
from mmdapps.timeseries import misfit
from mmdapps.timeseries.latent.embedding import Twins
from mmdapps.timeseries.latent.model import LatentModel
from mmdapps.timeseries.latent.scores import Chain, Filter, Likelihood, ScoredEmbedding
from mmdapps.timeseries.spikes import FAR

if TYPE_CHECKING:
    from mmdapps.timeseries.latent.problem import WindowProblem

NEIGHBOURS = 21  # steps whose spread the pilot measures a value by
LEAST_DRAWS, MANY_DRAWS = 2**13, 2**19
STEP, SPIKY = 1e-6, 0.5


class ChainModel(LatentModel):
    has_density, bandwidth, distances = True, 8.0, ("kl",)
    refusal = (
        "it compares samples of a few columns, and the state shows only over many steps. Use "
        '"mmd" or "kl", or fit the marginal law, as in timeseries.fit("normal", series).'
    )
    doubt: float  # a density, times the step's spread, at which a value is as likely bad as real
    modes: int  # distinct means

    @abstractmethod
    def chains(self, rows: Array) -> Chain:
        """A stack of chains with equally many states, one for each row of values."""

    @abstractmethod
    def guesses(self, seen: Array) -> list[Array]:
        """Starts from the values that are present, which scattered outliers do not sway."""

    def chosen(self, likelihood: Likelihood, found: list[Solution]) -> Solution:
        return min(found, key=lambda solution: solution.value)

    def ordered(self, values: Array) -> Array:
        """Among values that give the same law, those that are reported."""
        return values

    def draws(self, values: Array, count: int) -> int:
        """How many steps to simulate for a series of `count`."""
        return max(LEAST_DRAWS, min(3 * count, MANY_DRAWS), count)

    def chain(self, values: Array) -> Chain:
        return Chain(*(part[0] for part in self.chains(values[None])))

    def filter(self, values: Array, doubt: float = 0.0) -> Filter:
        return Filter.of(self.chains(values[None]), doubt)

    def scorer(self, free: Array, x: Array) -> Filter:
        """The filter with its derivatives along the free coordinates."""
        space = self._whole
        values = space.values(x)
        # A mean enters linearly, and a step of its own size is not rounded away.
        steps = np.where(space.unitless, STEP, np.abs(values) + 1)
        moved = values + np.diag(steps * space.slopes(x))[free]
        parts = self.chains(np.vstack([values, moved]))
        for part in parts:
            part[1:] = ((part[1:] - part[0]).T / steps[free]).T
        return Filter.of(parts)

    @cached_property
    def _whole(self) -> Space:
        return Space(self.parameters)

    def likelihood(
        self, problem: WindowProblem, unit: float = 1.0, floors: Array | None = None
    ) -> Likelihood:
        scorer, column = partial(self.scorer, problem.space.free), problem.series()[:, 0]
        return Likelihood(scorer, problem.space, column, problem.rows.weights, floors, unit)

    def pilot(self, problem: WindowProblem, start: Array | None) -> Array:
        """The maximum of a likelihood in which no value's density is below a floor."""
        space, seen = problem.space, problem.rows.values[problem.present, 0]
        floors = np.ones(len(problem.present))
        floors[problem.present] = _floors(seen, self.doubt)
        objective = self.likelihood(problem, 1.0, floors)
        starts = list(map(space.starting_point, self.guesses(seen))) if start is None else [start]
        if not space.free.any():
            return starts[0]
        if len(starts) > 1:
            tried = [gauss_newton(objective, space, x, 4, 6, False) for x in starts]
            starts = [self.chosen(objective, tried).x]
        x = gauss_newton(objective, space, starts[0], 0.1, 50, False).x
        if start is None and not problem.settings.constraints:
            return space.coordinates(self.ordered(space.values(x)))
        return x

    def embedding(self, series: Array, space: Space, x: Array, seed: int) -> ScoredEmbedding:
        twins = Twins(self, series, self.draws(space.values(x), len(series)), seed)
        scorer = partial(self.scorer, space.free)
        view = scorer(x)._replace(doubt=self.doubt)
        steps = np.where(space.unitless, 0, np.exp(np.median(view.logs[0])) / 8)
        return ScoredEmbedding(twins, space, view, steps, scorer=scorer)

    def _laws(self, values: Array, series: Array, doubt: float = 0.0) -> Array:
        return self.filter(values, doubt).run(series.T, None, 4)[0][0, :, 1:].T

    def tails(self, values: Array, series: Array) -> Array:
        # A rare state's ordinary values are rare too, and each mean adds a way to be so.
        return np.minimum(self._laws(values, series, self.doubt)[3] * self.modes, 1)

    def misfit(self, values: Array, series: Array) -> float:
        levels = self._laws(values, series)[2]
        return misfit.serial(np.nan_to_num(levels), 1.0 * ~np.isnan(levels))

    def predicted(self, values: Array, series: Array) -> tuple[Array, Array]:
        mean, spread, *_ = self._laws(values, series)
        return mean, spread


def _floors(seen: Array, doubt: float) -> Array:
    """They are higher where the series is calm, and if it has many spikes."""
    jumps = np.abs(np.diff(seen, prepend=seen[1]))
    local = ndimage.median_filter(jumps, NEIGHBOURS, mode="mirror")
    local = np.maximum(local, np.median(jumps[jumps > 0]) / 2)
    spikes = np.mean(np.minimum(jumps, np.roll(jumps, -1)) > FAR * local)
    return max(doubt, SPIKY * spikes) / local
