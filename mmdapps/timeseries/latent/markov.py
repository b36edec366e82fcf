"""The hidden Markov model with normal emissions."""

from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import ndimage, special

from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_count
from mmdapps.core.optimizers import Solution
from mmdapps.core.parameters import Parameter
from mmdapps.timeseries.latent import recursions
from mmdapps.timeseries.latent.chains import ChainModel
from mmdapps.timeseries.latent.scores import Chain, Filter, Likelihood
from mmdapps.timeseries.spikes import FAR, centre_and_spread

MOST_STATES, NEVER = 9, 1e-10
RARE = 4  # with fewer changes of one kind in a series, their chance is left as the pilot counted it
SIMULATED_CHANGES = 120
SERIAL_NOISE = 15.0  # what twice the log likelihood can gain from an order that is only chance
NARROWEST = 1e-3  # of the usual step; below it, a state has collapsed on tied values


class HiddenMarkov(ChainModel):
    """In state i, x[t] is normal with `mean<i>` and `sigma<i>`, and j is next with chance `p<ij>`.

    The k states are numbered from 1 by their means, unless `start`, `fixed` or `bounds` name them.
    """

    switches, doubt = True, 5e-3
    rule = "The chances of leaving a state add up to more than 1; try fewer states."

    def __init__(self, k: int = 2) -> None:
        self.k = self.modes = check_count("k", k, 2)
        if k > MOST_STATES:
            raise ValueError(f"k must be a number of states from 2 to {MOST_STATES}, not {k}.")
        self.name, self.least_rows = f"a hidden Markov model with {k} states", 10 * k * (k + 1)
        states = range(1, k + 1)
        self.parameters = (
            *[Parameter(f"mean{i}") for i in states],
            *[Parameter(f"sigma{i}", 0.0) for i in states],
            *[
                Parameter(f"p{i}{j}", 0.0, 1.0, (NEVER, 1 - NEVER), 0.002)
                for i in states
                for j in states
                if i != j
            ],
        )
        self._off = ~np.eye(k, dtype=bool)

    def searched(self, series: Array) -> list[Parameter]:
        jumps = np.abs(np.diff(series[~np.isnan(series)]))
        least, k = NARROWEST * np.median(jumps[jumps > 0]), self.k
        sigmas = [replace(p, search=(least, 1e30 * least)) for p in self.parameters[k : 2 * k]]
        return [*self.parameters[:k], *sigmas, *self.parameters[2 * k :]]

    def chains(self, rows: Array) -> Chain:
        k, moves = self.k, np.zeros((len(rows), self.k, self.k))
        moves[:, self._off] = rows[:, 2 * k :]
        moves /= np.maximum(moves.sum(axis=2, keepdims=True), 1)
        moves -= np.eye(k) * moves.sum(axis=2, keepdims=True)
        # The stationary chances do not depend on the pace, which may be next to 0.
        pace = np.abs(moves).max(axis=(1, 2), keepdims=True)
        first = np.linalg.solve(1 - moves.swapaxes(1, 2) / pace, np.ones(k)).clip(1e-300)
        return Chain(first, np.eye(k) + moves, rows[:, :k].copy(), np.log(rows[:, k : 2 * k]))

    def allows(self, values: Array) -> bool:
        return bool(np.all(values[2 * self.k :].reshape(self.k, -1).sum(axis=1) <= 1))

    def guesses(self, seen: Array) -> list[Array]:
        """From groups by the local level, by the local spread, and by the value itself."""
        level = ndimage.median_filter(seen, 7, mode="mirror")
        spread = ndimage.median_filter(np.abs(seen - level), 21, mode="mirror")
        ranks = [np.argsort(np.argsort(key)) * self.k // len(key) for key in (spread, seen)]
        groups = [_clusters(level, self.k, len(seen) // 30), *ranks]
        centre, scale = centre_and_spread(seen)
        for key, skipped in (level, 0), (seen, len(seen) // 30):  # a far state, if there may be one
            if np.count_nonzero(np.abs(key - centre) > FAR * scale) > skipped:
                groups.append(_clusters(key, self.k, skipped))
        return [self._guess(seen, each) for each in groups]

    def chosen(self, likelihood: Likelihood, found: list[Solution]) -> Solution:
        """Scattered outliers would make a likely state, but one that explains no dependence."""
        space, gains = likelihood.space, []
        for solution in found:
            values = space.values(solution.x)
            values[2 * self.k :] = np.tile(self.chain(values).first, (self.k, 1))[self._off]
            shuffled = likelihood.at(space.coordinates(values))
            gains.append((shuffled.value - solution.value) / shuffled.yardstick)
        least = (max(gains) - SERIAL_NOISE) / 2
        serial = [one for one, gain in zip(found, gains, strict=True) if gain >= least]
        return super().chosen(likelihood, serial or found)

    def _guess(self, seen: Array, groups: Array) -> Array:
        k, whole = self.k, centre_and_spread(seen)
        own = [centre_and_spread(seen[groups == i]) if i in groups else whole for i in range(k)]
        means, sigmas = np.array(own).T
        counts = 1 + np.bincount(k * groups[:-1] + groups[1:], minlength=k * k).reshape(k, k)
        moves = counts / counts.sum(axis=1, keepdims=True)
        return np.concatenate([means, np.where(sigmas > 0, sigmas, whole[1]), moves[self._off]])

    def ordered(self, values: Array) -> Array:
        k, order = self.k, np.argsort(values[: self.k])
        moves = self.chain(values).moves[np.ix_(order, order)]
        return np.concatenate([values[order], values[k + order], moves[self._off]])

    def states(self, values: Array, series: Array) -> Array:
        """The past and the future each give a forecast; the chain runs backward for the second."""
        chain, k = self.chains(values[None]), self.k
        backward = chain._replace(moves=chain.moves.swapaxes(1, 2) * chain.first / chain.first.T)
        past, future = (
            Filter.of(one).run(series.T[:, ::way], None, k + 4)[0][0, ::way, 1 : k + 1]
            for one, way in [(chain, 1), (backward, -1)]
        )
        shocks = np.clip((series - chain.means) / np.exp(chain.logs), -1e50, 1e50)
        own = np.nan_to_num(-(shocks**2) / 2 - chain.logs)
        return special.softmax(np.log(past * future / chain.first + 1e-300) + own, axis=1)

    def origin(self, values: Array, series: Array, rng: np.random.Generator) -> Array:
        """The chances of the next step's state."""
        return self.filter(values).run(series.T)[1]

    def forecast(
        self, values: Array, origin: Array, steps: int, count: int, rng: np.random.Generator
    ) -> Array:
        return self._paths(
            self.chain(values)._replace(first=origin.reshape(self.k)), count, steps, rng
        )

    def moments(self, values: Array, origin: Array, steps: int) -> tuple[Array, Array]:
        _, moves, means, logs = self.chain(values)
        chances = np.array(list(accumulate([moves] * (steps - 1), np.dot, initial=origin)))
        mean = chances @ means[:, None]
        variance = np.sum(chances * (np.exp(2 * logs) + (means - mean) ** 2), axis=1)
        return mean, np.sqrt(variance)[:, None]

    def paths(self, values: Array, count: int, steps: int, rng: np.random.Generator) -> Array:
        return self._paths(self.chain(values), count, steps, rng)

    def _paths(self, chain: Chain, count: int, steps: int, rng: np.random.Generator) -> Array:
        levels = rng.random((count, steps))
        states = recursions.walk(chain.first.cumsum(), chain.moves.cumsum(axis=1), levels)
        shocks = rng.standard_normal(states.shape)
        return (chain.means[states] + np.exp(chain.logs)[states] * shocks)[..., None]

    def _visits(self, values: Array) -> Array:
        """For each change of state, the share of the steps at which it could happen."""
        return np.repeat(self.chain(values).first, self.k - 1)

    def draws(self, values: Array, count: int) -> int:
        changes = self._visits(values) * values[2 * self.k :]
        rarest = max(changes.reshape(self.k, -1).sum(axis=1).min(), 1 / count)
        needed = SIMULATED_CHANGES / changes[changes * count >= RARE].min(initial=rarest)
        return int(max(super().draws(values, count), needed))

    def resting(self, values: Array, count: int) -> Array:
        """The number of rare changes has a Poisson law."""
        visits = np.maximum(count * self._visits(values), 3)
        changes = visits * values[2 * self.k :]
        return np.append(np.zeros(2 * self.k), (changes < RARE) * np.sqrt(changes + 1) / visits)

    def equation(self, values: Array) -> list[str]:
        first, moves, means, logs = self.chain(values)
        return [
            f"state {i + 1}: x[t] = {means[i]:.4g} + {np.exp(logs[i]):.4g} z[t], for "
            f"{first[i]:.1%} of the time and {1 / (1 - moves[i, i]):.3g} steps on end"
            for i in range(self.k)
        ] + ["z is standard normal, and pij is the chance that state j follows state i"]

    def dump(self, values: Array) -> dict[str, Any]:
        return {"k": self.k}

    def __repr__(self) -> str:
        return f"HiddenMarkov({self.k})"


def _clusters(levels: Array, k: int, skipped: int) -> Array:
    """k-medians on the line, from centres spread over all but the extremes."""
    ordered = np.sort(levels)
    centres = np.linspace(ordered[skipped], ordered[-1 - skipped], k)
    for _ in range(8):
        ends = np.searchsorted(ordered, (centres[1:] + centres[:-1]) / 2)
        middles = (np.append(0, ends) + np.append(ends, len(ordered) - 1)) // 2
        centres = ordered[np.minimum(middles, len(ordered) - 1)]
    return np.searchsorted((centres[1:] + centres[:-1]) / 2, levels)
