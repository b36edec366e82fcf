"""`efficiency=`: the narrowest kernel that keeps a share of the pseudo-likelihood's precision.

Precision is that of Kendall's τ. Both estimators solve equations Σ g(zᵢ) = E g, with g the score or
the kernel's smoothing of it, so one quadrature gives both variances, the ranks' part included.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import special

from mmdapps.copulas.families import DF, Family
from mmdapps.copulas.laws import Copula, inside
from mmdapps.copulas.matrix import MatrixProblem
from mmdapps.copulas.pair_fit import Member
from mmdapps.copulas.problem import CopulaProblem, PairProblem
from mmdapps.copulas.scores import NARROWEST, REACH, Scores
from mmdapps.copulas.vine import Vine
from mmdapps.core.arrays import Array
from mmdapps.core.features import Features
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Estimate
from mmdapps.core.scale import spread_rows
from mmdapps.results.warnings import warn

# Bandwidths come from a ladder, so that fits share their tables. Every STRIDE-th is tried first.
LADDER, STRIDE = (NARROWEST * 2 ** (np.arange(37) / 6)).round(2).tolist(), 4
NEAR_BEST = 0.01  # out of reach of the target, a narrower kernel may give up this much
MOST_PAIRS, MOST_EDGES = 5, 24  # that are judged
# Normal scores of one asset, and of the other's conditional law. A thin cloud needs many ALONG.
ALONG, ACROSS = np.linspace(-REACH, REACH, 197), np.linspace(-REACH, REACH, 73)
ACROSS_MASSES = special.softmax(-(ACROSS**2) / 2)
MASSES = np.outer(special.softmax(-(ALONG**2) / 2), ACROSS_MASSES).ravel()
PARAMETER_STEP, SCORE_STEP = 1e-3, 1e-5


class Yardstick:
    """A member of a family, and the likelihood's variance there in the `free` parameters."""

    def __init__(self, member: Member, free: Array, ranked: bool) -> None:
        space = Space(member.family.parameters)
        x = space.coordinates(member.values)
        # A parameter on the edge of its range stays there, unless that leaves none.
        free = inner if (inner := free & ~space.on_edge(x)).any() else free

        def moved(shift: Array) -> Copula:
            return replace(member, values=space.values(space.clip(x + shift))).copula

        self.sides = [(moved(-s), moved(s)) for s in PARAMETER_STEP * np.eye(len(x))[free]]
        # τ and the log density change over the same steps, so the steps' length cancels.
        self.aim = np.array([(b.tau_matrix() - a.tau_matrix())[0, 1] for a, b in self.sides])
        if self.aim @ self.aim < 1e-20:  # τ does not depend on them, as it does not on df
            self.aim = np.ones(len(self.sides))
        grid = special.ndtr(np.stack(np.meshgrid(ALONG, ACROSS, indexing="ij"), -1).reshape(-1, 2))
        self.lattices = [
            special.ndtri(inside(member.copula.sample_given(axis, grid[:, 0], grid)))
            for axis in range(1 + ranked)
        ]
        self.ranked, self.points = ranked, self.lattices[0]
        self.slopes = MASSES * self._scores(self.points)
        self.least_variance = self._variance(self._scores)

    def _scores(self, z: Array) -> Array:
        u = special.ndtr(z)
        return np.array([b.log_pdf(u) - a.log_pdf(u) for a, b in self.sides])

    def _variance(self, equations: Callable[[Array], Array]) -> float:
        pulls = equations(self.points)
        pulls -= (pulls @ MASSES)[:, None]
        mixture = np.linalg.lstsq(self.slopes @ pulls.T, self.aim, rcond=1e-12)[0]
        influence = mixture @ pulls
        for axis, lattice in enumerate(self.lattices if self.ranked else []):
            # More weight on a row raises the rank of every row above it.
            shift = SCORE_STEP * np.eye(2)[axis]
            change = mixture @ (equations(lattice + shift) - equations(lattice - shift))
            slope = change.reshape(len(ALONG), -1) @ ACROSS_MASSES / (2 * SCORE_STEP)
            below = (np.cumsum(slope) - slope / 2) * (ALONG[1] - ALONG[0])
            influence -= np.interp(self.points[:, axis], ALONG, below)
        return float(MASSES @ (influence - MASSES @ influence) ** 2)

    def efficiency(self, features: Features, scores: Scores) -> float:
        seen = scores.of_normal(self.points)
        directions = np.array([features.total(seen, slope) for slope in self.slopes])
        variance = self._variance(lambda z: features.project(scores.of_normal(z), directions))
        return self.least_variance / variance


def check_density(family: Family) -> None:
    if not family.has_density:
        raise ValueError(
            f"efficiency is measured against the likelihood, and the {family.name} copula has no "
            "density. Leave it out, or give a bandwidth with kernel=."
        )


def _judged(problem: CopulaProblem, pilot: Estimate) -> list[tuple[Member, Array]]:
    """Pair copulas that stand for the fit, each with its free parameters."""
    free, copula = Space(pilot.parameters, problem.settings.constraints).free, pilot.state.copula
    if isinstance(copula, Vine):
        members = [edge.member for edge in copula.edges if len(edge.member.values)]
        chosen = spread_rows(len(members), MOST_EDGES)
        return [(members[i], np.ones(len(members[i].values), bool)) for i in chosen]
    if not isinstance(problem, MatrixProblem):
        return [(pilot.state.member, free)] if free.any() else []
    shared = np.array([parameter.name == DF.name for parameter in pilot.parameters])
    rhos = np.abs(pilot.values[~shared & free if (~shared & free).any() else ~shared])
    typical = np.unique(np.quantile(rhos, np.linspace(0, 1, MOST_PAIRS), method="nearest"))
    own = np.append(free[~shared].any(), free[shared])
    members = [Member(problem.family, 0, np.append(rho, pilot.values[shared])) for rho in typical]
    return [(member, own) for member in members if own.any()]


def _least_rung(target: float, efficiency_at: Callable[[int], float]) -> int:
    """Efficiency rises and may fall again, so walk up to the first rung that has enough."""
    coarse = list(range(0, len(LADDER), STRIDE))
    if not any(efficiency_at(rung) >= target for rung in coarse):
        peak = max(coarse, key=efficiency_at)
        around = range(max(peak - STRIDE + 1, 0), min(peak + STRIDE, len(LADDER)))
        if (best := max(map(efficiency_at, around))) < target:
            target = best - NEAR_BEST
        coarse = sorted({*coarse, *around})
    enough = next(rung for rung in coarse if efficiency_at(rung) >= target)
    near = range(max(enough - STRIDE + 1, 0), enough + 1)
    return next(rung for rung in near if efficiency_at(rung) >= target)


def solve_efficiently(problem: CopulaProblem, target: float) -> Estimate:
    """A default fit says where the efficiency is to be judged. Then the fit is made again."""
    pilot, settings, scores = problem.solve(), problem.settings, problem.scores
    yardsticks = [Yardstick(*entry, problem.ranked) for entry in _judged(problem, pilot)]
    if not yardsticks:
        return pilot
    # One kernel serves all pairs. A vine's families want different ones, so only their mean can
    # be promised.
    vine = isinstance(pilot.state.copula, Vine)

    @cache
    def efficiency_at(rung: int) -> float:
        features = scores.features(scores.widened(settings.kernel, LADDER[rung]))
        found = [yardstick.efficiency(features, scores) for yardstick in yardsticks]
        return float(np.mean(found) if vine else min(found))

    rung = _least_rung(target, efficiency_at)
    kernel = scores.widened(settings.kernel, LADDER[rung])
    problem = replace(problem, settings=replace(settings, kernel=kernel))
    if isinstance(problem, PairProblem):  # the bandwidth is right for this family alone
        member = pilot.state.member
        problem = replace(problem, families=[member.family], select=False, rotation=member.rotation)
    estimate = problem.solve()

    where = " on average over the edges" if vine else " in its worst pair" * (len(yardsticks) > 1)
    note = (
        f"On clean data this kernel keeps {efficiency_at(rung):.1%} of the likelihood's "
        f"precision{where}."
    )
    if efficiency_at(rung) < target:
        note = (
            f"No bandwidth gives an efficiency of {target:g} here; this is about the best. {note}"
        )
        warn(note)
    state = replace(
        estimate.state, ranking=pilot.state.ranking, notes=(*estimate.state.notes, note)
    )
    return replace(estimate, state=state)
