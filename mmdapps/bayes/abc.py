"""MMD-ABC: keep the parameters whose simulated data lie nearest to the real ones.

All rounds of simulations share one pool of the nearest draws, as in Lenormand et al. (2013), so no
simulation is wasted and the run can stop at any time. Rejection proposes from the prior, and
sequential Monte Carlo from around the pool. A draw's weight is its prior density over that of all
the proposals together.
"""

import math
import sys
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import special
from scipy.spatial.distance import cdist

from mmdapps.bayes.abc_distance import Distance, learn
from mmdapps.bayes.priors import Line, Priors
from mmdapps.bayes.runs import Run, until_interrupted
from mmdapps.bayes.tree import to_tree
from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice, check_count, check_fraction
from mmdapps.core.parameters import rounded
from mmdapps.results.warnings import listed, warn

LEAST_BUDGET, BUDGET_PER_DRAW, LEAST_PILOT, LARGEST_PILOT = 500, 100, 400, 4000
LEAST_POOL, RESERVE, GROWTH, LARGEST_ROUND = 200, 8, 0.25, 20_000
CENTRES, FREEDOM, SHRINKAGE = 128, 7, 0.7
DOUBTFUL = 3.0  # times the threshold that would do


class Prior(Line):
    """As a proposal."""

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.coordinates(self.priors.draw(count, rng))

    def log_density(self, x: Array) -> Array:
        masses = [np.ptp(law.levels) for law in self.priors.laws.values()]
        total = self.log_densities(x).sum(axis=1) - np.log(masses).sum()
        return np.nan_to_num(total, nan=-1e300, neginf=-1e300)


class Cloud:
    """Student kernels around some of the weighted points, a little wider than they are."""

    def __init__(self, x: Array, weights: Array, rng: np.random.Generator) -> None:
        weights = np.minimum(weights, 2 * np.quantile(weights, 0.9) + 1e-300)
        self.mean = np.average(x, axis=0, weights=weights)
        covariance = np.atleast_2d(np.cov(x.T, aweights=weights, ddof=0))
        covariance += np.diag(1e-10 * covariance.diagonal() + 1e-300)
        self.root = np.linalg.cholesky(0.7 * covariance)
        self.centres = SHRINKAGE * self._standard(x[_resampled(weights, CENTRES, rng)])

    def _standard(self, x: Array) -> Array:
        return np.linalg.solve(self.root, (x - self.mean).T).T

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        shocks = rng.standard_normal((count, len(self.mean)))
        shocks /= np.sqrt(rng.chisquare(FREEDOM, (count, 1)) / FREEDOM)
        return self.mean + (rng.choice(self.centres, count) + shocks) @ self.root.T

    def log_density(self, x: Array) -> Array:
        half = len(self.mean) / 2
        squares = cdist(self._standard(x), self.centres, "sqeuclidean")
        mean = np.mean((1 + squares / FREEDOM) ** -(FREEDOM / 2 + half), axis=1)
        constant = special.gammaln(FREEDOM / 2 + half) - special.gammaln(FREEDOM / 2)
        constant -= half * math.log(FREEDOM * math.pi) + np.log(self.root.diagonal()).sum()
        return np.log(mean + 1e-300) + constant


class Draws(NamedTuple):
    x: Array
    distances: Array
    parts: Array  # the distance's components


@dataclass(frozen=True)
class Pool:
    """The nearest draws so far, in order: `size` of them, a reserve, and all within `threshold`."""

    prior: Prior
    size: int
    threshold: float
    draws: Draws
    rounds: tuple[tuple[Prior | Cloud, int], ...] = ()

    @property
    def spent(self) -> int:
        return sum(count for _, count in self.rounds)

    @property
    def full(self) -> bool:
        return int(np.count_nonzero(self.draws.distances <= self.threshold)) >= self.size

    @property
    def done(self) -> bool:
        return len(self.rounds) > 1 and self.full and self.accepted().worth() > self.size / 2

    def accepted(self, widen: bool = False) -> Pool:
        """Where the prior is at odds with the data these rest on a few, unless they are widened."""
        count = max(self.size, int(np.count_nonzero(self.draws.distances <= self.threshold)))
        first = self.nearest(count)
        if not widen or (worth := first.worth()) > self.size / 4:
            return first
        wider = (self.nearest(count * times) for times in (2, 4, RESERVE))
        return max(first, *wider, key=lambda own: min(own.worth(), max(self.size / 2, worth)))

    def worth(self) -> float:
        """As a number of independent draws."""
        return float(1 / np.sum(self.weights() ** 2))

    def nearest(self, count: int) -> Pool:
        return replace(self, draws=Draws(*(column[:count] for column in self.draws)))

    def merged(self, proposal: Prior | Cloud, new: Draws) -> Pool:
        both = Draws(*map(np.concatenate, zip(self.draws, new, strict=True)))
        count = max(RESERVE * self.size, np.count_nonzero(both.distances <= self.threshold))
        order = np.argsort(both.distances)[: min(count, np.isfinite(both.distances).sum())]
        rounds = (*self.rounds, (proposal, len(new.x)))
        return replace(self, draws=Draws(*(column[order] for column in both)), rounds=rounds)

    def weights(self) -> Array:
        x = self.draws.x
        if all(proposal is self.prior for proposal, _ in self.rounds):
            return np.full(len(x), 1 / len(x))
        proposed = [own.log_density(x) + math.log(count) for own, count in self.rounds if count]
        return special.softmax(self.prior.log_density(x) - special.logsumexp(proposed, axis=0))


def sample(
    run: Run,
    *,
    algorithm: str = "smc",
    threshold: float | None = None,
    quantile: float | None = None,
    budget: int | None = None,
    adjust: bool | None = None,
) -> xr.DataTree:
    """Draws whose data lie within `threshold`, or in the nearest `quantile` of all simulations.

    With neither, the run ends at a threshold that matters little, or at the `budget`, and the draws
    are adjusted for what is left of it.
    """
    fit, priors, draws, rng, n_jobs, progress = run
    _check(priors, algorithm, threshold, quantile, adjust)
    chosen = threshold is None and quantile is None
    size, limit = max(draws, LEAST_POOL), BUDGET_PER_DRAW * max(draws, LEAST_POOL)
    planned = math.ceil(size / quantile) if quantile else limit
    if budget is not None:
        limit = check_count("budget", budget, LEAST_BUDGET)
        planned = min(planned, limit) if quantile else limit
    elif quantile:
        limit = sys.maxsize
    pilot = min(max(planned // 25, LEAST_PILOT), LARGEST_PILOT), limit // 3
    distance, prior = learn(fit, priors, pilot, rng, n_jobs, progress), Prior(priors)
    left, width = limit - len(distance.pilot), len(prior.laws)
    if quantile is not None:
        left = min(left, planned)
        size = min(size, round(left * quantile))
    elif chosen:
        size = min(size, left // 10)
    if size < 2:
        raise ValueError(f"A quantile of {quantile} keeps under 2 draws. Raise it, or the budget.")
    # Unadjusted, this widens the variance by width / 16.
    enough = math.sqrt(width * (width + 2) / 16 + distance.floor)
    nothing = Draws(np.empty((0, width)), np.empty(0), np.empty((0, width)))
    pool = Pool(prior, size, enough if chosen else threshold or -1.0, nothing)
    pool, interrupted = _rounds(pool, distance, left, algorithm == "smc", rng)
    pool = _settled(pool, draws, threshold, enough if chosen else math.inf, interrupted)

    weights, (x, distances, _) = pool.weights(), pool.draws
    values = rounded(priors.parameters, prior.values(x))
    if adjusted := chosen if adjust is None else adjust:
        moved = rounded(priors.parameters, prior.values(_adjusted(pool.draws, weights)))
        values = np.where([[fit._at(row) is not None] for row in moved], moved, values)
    picked = _resampled(weights, min(draws, len(x)), rng)
    if (effective := pool.worth()) < 0.1 * len(picked):
        warn(
            f"The ABC draws are worth only {effective:.0f} independent one(s). Raise the budget, "
            "and check that the prior allows the estimate."
        )
    return to_tree(
        [parameter.name for parameter in priors.parameters],
        values[picked],
        {"distance": distances[picked]},
        method="abc",
        algorithm=algorithm,
        threshold=float(threshold if threshold and pool.full else distances[-1]),
        simulations=pool.spent + len(distance.pilot),
        adjusted=int(adjusted),
        effective_draws=float(min(effective, len(picked))),
        interrupted=int(interrupted),
    )


def _check(
    priors: Priors, algorithm: str, threshold: object, quantile: object, adjust: object
) -> None:
    check_choice("algorithm", algorithm, ["smc", "rejection"])
    check_choice("adjust", adjust, [None, True, False])
    if priors.flat:
        raise ValueError(
            f"ABC simulates from the prior, so every free parameter needs one. Give a prior for "
            f"{listed(priors.flat)}."
        )
    if threshold is not None and quantile is not None:
        raise ValueError("Pass threshold or quantile, not both.")
    if threshold is not None and not (isinstance(threshold, Real) and float(threshold) > 0):
        raise ValueError(f"threshold must be a positive number, such as 1, not {threshold!r}.")
    if quantile is not None:
        check_fraction("quantile", quantile, 0.01)


def _rounds(
    pool: Pool, distance: Distance, budget: int, sequential: bool, rng: np.random.Generator
) -> tuple[Pool, bool]:
    """The final pool, and whether the user interrupted the run."""
    prior = pool.prior
    # Under a vague prior every draw is remote, so the second round starts from the fit.
    pilot = distance.pilot[np.isfinite(prior.priors.log_density(distance.pilot))]
    while pool.spent < budget and not pool.done:
        proposal: Prior | Cloud = prior
        if sequential and len(pool.rounds) == 1 and len(pilot) > 10 * len(prior.laws):
            proposal = Cloud(prior.coordinates(pilot), np.ones(len(pilot)), rng)
        elif sequential and len(pool.draws.x) > 2 * len(prior.laws):
            best = pool.accepted(widen=True)
            proposal = Cloud(best.draws.x, best.weights(), rng)
        least = min(pool.size * (2 if pool.rounds else 1), budget // 4 + 1)
        count = min(max(least, int(GROWTH * pool.spent), 100), LARGEST_ROUND, budget - pool.spent)
        x = proposal.draw(count, rng)
        values = rounded(prior.priors.parameters, prior.values(x))
        label = f"ABC round {len(pool.rounds) + 1}"
        blocks = map(distance, distance.simulations.gaps(values, rng, label))
        found, interrupted = until_interrupted(blocks, least=0 if pool.rounds else 1)
        if found:
            distances, parts = map(np.concatenate, zip(*found, strict=True))
            pool = pool.merged(proposal, Draws(x[: len(parts)], distances, parts))
        if interrupted:
            return pool, True
    return pool, False


def _settled(
    pool: Pool, draws: int, threshold: float | None, enough: float, interrupted: bool
) -> Pool:
    """The draws to return, with a warning if they are not what was asked for."""
    if len(pool.draws.x) < 2:
        raise ValueError("Hardly any draw of the prior makes a valid model. Narrow the prior.")
    pool = pool.accepted(widen=enough < math.inf)
    distances = pool.draws.distances
    reached = f"{len(distances):,} nearest lie within {distances[-1]:.3g}"
    if interrupted:
        return pool
    if threshold and not pool.full:
        count = int(np.count_nonzero(distances <= threshold))
        message = (
            f"The budget is spent, and {count:,} draw(s) lie within the threshold {threshold:g}, "
            f"which is in standard errors. The {reached}. Raise the threshold or the budget."
        )
        if count < 2:
            raise ValueError(message)
        if count < draws:
            warn(message)
        return pool.nearest(count)
    if distances[-1] > DOUBTFUL * enough:
        warn(
            f"ABC's budget is spent and its {reached}, where {enough:.3g} would do, so the "
            'posterior may be too wide. Raise the budget, use algorithm="smc", or check that the '
            "prior allows the estimate."
        )
    return pool


def _adjusted(draws: Draws, weights: Array) -> Array:
    """Each draw moved to where its data would have matched (Beaumont et al., 2002)."""
    design, root = np.column_stack([np.ones(len(weights)), draws.parts]), np.sqrt(weights)[:, None]
    if len(design) < 5 * design.shape[1]:
        return draws.x
    return draws.x - draws.parts @ np.linalg.lstsq(root * design, root * draws.x)[0][1:]


def _resampled(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling, in random order. Equal weights repeat no draw."""
    order, levels = rng.permutation(len(weights)), (np.arange(count) + rng.random()) / count
    cumulative = np.cumsum(weights[order])
    return rng.permutation(order[np.searchsorted(cumulative, levels * cumulative[-1])])
