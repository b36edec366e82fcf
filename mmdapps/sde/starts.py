"""Starts. Cycles give the loss many false minima, so a guess may need a search behind it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
lazy from scipy import optimize

from mmdapps.core.arrays import Array
from mmdapps.core.parameters import Space
from mmdapps.core.scale import robust_scale, thinned
from mmdapps.sde.hops import Hops
from mmdapps.sde.matching import matched
from mmdapps.sde.setup import Setup
from mmdapps.sde.steps import stable_step
from mmdapps.sde.views import bounded

MATCHED_HOPS = 2000
DRAWS = 16  # for each candidate
# Candidates, generations, the reach in logarithms, and solver steps for each stable one.
EFFORTS = (48, 60, 2.5, 4), (160, 100, 4.0, 12)


def trial_step(setup: Setup, values: Array, hops: Hops, informed: bool) -> float:
    """A stable step at the guess. A blind guess may be needlessly stiff, and is not followed."""
    stable = stable_step(setup.model, setup.own(values), hops)
    return stable if informed else max(stable, float(np.median(hops.spans)) / 4)


def first_guess(setup: Setup, space: Space, hops: Hops, ends: Array) -> tuple[Array, bool]:
    """Coordinates to start from, and whether the data or the user had a say in them all."""
    model, size = setup.model, len(setup.model.parameters)
    plain = np.array([p.value(0.0 if not p.unbounded else 1.0) for p in setup.parameters])
    guess, moving = np.full(len(plain), np.nan), hops.spans > 0
    earliest, typical = ends[:, hops.times == hops.times.min()], np.full(len(model.states), np.nan)
    with np.errstate(all="ignore"):
        if model.guess and moving.any():
            guessed = model.guess(hops[moving], ends[:, moving])
            guess[:size], typical[: len(guessed) - size] = guessed[:size], guessed[size:]
        typical[setup.observed] = np.median(earliest[setup.observed], axis=1)
        typical = np.where(np.isnan(typical), typical[setup.observed[0]], typical)
        known = np.flatnonzero(moving & np.isfinite(hops.starts[setup.observed]).all(axis=0))
        if not model.guess and len(known):
            # A hidden state is taken to stay where it began, which gives orders of magnitude.
            held = np.where(np.isnan(hops.starts[:, 0]), typical, hops.starts[:, 0])[:, None]
            filled = replace(hops, starts=np.where(np.isnan(hops.starts), held, hops.starts))
            known, begin = thinned(known, MATCHED_HOPS), space.values(space.starting_point(plain))
            guess[:size] = matched(model, space, begin, filled[known], ends[:, known])
    guess[size : size + len(setup.estimated)] = typical[setup.estimated]
    if setup.measurement:
        seen = earliest[setup.observed].T
        seen = np.log(np.maximum(seen, 1e-300)) if setup.measurement == "lognormal" else seen
        guess[-len(setup.observed) :] = robust_scale(seen) / 2
    inside = [p.low < value < p.high for p, value in zip(setup.parameters, guess, strict=True)]
    trusted = np.array(inside) & bool(model.guess or not setup.hidden)
    given = [p.name in space.start for p in setup.parameters]
    return space.starting_point(np.where(inside, guess, plain)), all(~space.free | trusted | given)


@dataclass(frozen=True)
class Trial:
    """A cheap contest of candidates on a little of the data.

    `simulate(values, refinement)` takes DRAWS columns of values for each candidate, and gives
    (column, lane) draws to set against the (column, row) data.
    """

    space: Space
    data: Array
    simulate: Callable[[Array, int], Array]
    step: float  # stable at the guess

    @property
    def least_step(self) -> float:
        """A winner that needs finer steps than this has won by the solver's error."""
        return self.step / (4 * EFFORTS[-1][-1])

    def losses(self, candidates: Array, refinement: int) -> Array:
        """Minus the log-likelihood of Cauchy laws with each candidate's centres and spreads."""
        values = np.array([self.space.values(x) for x in candidates]).T
        draws = bounded(self.simulate(np.repeat(values, DRAWS, axis=1), refinement))
        draws = draws.reshape(len(draws), -1, DRAWS)
        centre = draws.mean(axis=-1, keepdims=True)
        floor = 1e-4 * np.median(np.abs(self.data - np.median(self.data))) + 1e-50
        squared = 0.5 * np.abs(draws - centre).mean(axis=-1, keepdims=True) ** 2 + floor**2
        terms = np.log(squared + (self.data[:, None] - centre) ** 2) - np.log(squared) / 2
        return terms.sum(axis=(0, 2))

    def prefers(self, x: Array, rival: Array) -> bool:
        """Whether x is better by more than its freedom to follow so few data explains."""
        own, other = self.losses(np.array([x, rival]), EFFORTS[-1][-1])
        return bool(own < other - self.space.free.sum() / 2 - 1)


def searches(
    trial: Trial, guess: Array, informed: bool, rng: np.random.Generator
) -> Iterator[Callable[[Array], Array]]:
    """Ever wider searches around `guess`. Each takes the best point so far, and returns its own."""
    space = trial.space
    for size, generations, reach, refinement in EFFORTS:
        reach = reach if informed else 3 * reach
        reaches = reach * np.where(space.unitless, 1, np.maximum(np.abs(guess), 1))
        box = space.clip(guess - reaches)[space.free], space.clip(guess + reaches)[space.free]
        spread = (
            reaches / 2 * rng.uniform(0.1, 1, (size, 1)) * rng.standard_normal((size, len(guess)))
        )
        population = np.clip((guess + spread)[:, space.free], *box)
        yield partial(_evolve, trial, population, box, generations, refinement, rng)


def _evolve(
    trial: Trial,
    population: Array,
    box: tuple[Array, Array],
    generations: int,
    refinement: int,
    rng: np.random.Generator,
    best: Array,
) -> Array:
    def placed(free: Array) -> Array:
        candidates = np.tile(best, (free.shape[1], 1))
        candidates[:, trial.space.free] = free.T
        return candidates

    found = optimize.differential_evolution(
        lambda free: trial.losses(placed(free), refinement),
        optimize.Bounds(*box),
        strategy="randtobest1bin",
        maxiter=generations,
        init=population,
        recombination=0.9,
        tol=0,
        atol=1 + 0.01 * trial.data.size,
        polish=False,
        vectorized=True,
        updating="deferred",
        rng=rng,
    )
    return placed(found.x[:, None])[0]
