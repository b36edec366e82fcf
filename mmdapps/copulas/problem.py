"""What all copula problems share, and the problem of two assets."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from mmdapps.copulas.discordance import Screening, screen
from mmdapps.copulas.embedder import Embedder, embedder_for
from mmdapps.copulas.families import Family
from mmdapps.copulas.laws import Copula, PairCopula
from mmdapps.copulas.pair_fit import Member, PairFitter
from mmdapps.copulas.ranks import Column, Pair
from mmdapps.copulas.scores import Scores
from mmdapps.copulas.selection import Ranked, fit_best, fit_like, fit_named
from mmdapps.core.arrays import Array
from mmdapps.core.kernels import Kernel
from mmdapps.core.noise import uniforms
from mmdapps.core.objectives import Objective
from mmdapps.core.optimizers import Solution
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Estimate, Problem, TooFewRows, Uncertainty, failures

Assets = tuple[int, int]


@dataclass(frozen=True)
class Dependence:
    """A copula estimate's state: the fitted law, and how it was chosen."""

    family: str
    copula: Copula
    member: Member | None = None  # for two assets
    ranking: tuple[Ranked, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class CopulaProblem(Problem):
    names: tuple[str, ...]
    scores: Scores
    ranked: bool  # false if the values are the user's own uniforms

    @cached_property
    def columns(self) -> list[Column]:
        return [Column(values) for values in self.rows.values.T]

    def pair(self, first: int, second: int) -> Pair:
        return Pair(self.columns[first], self.columns[second], self.rows.weights, self.ranked)

    def ring(self) -> Iterator[tuple[Assets, Pair]]:
        """The pairs that can be fitted, those first that cover the assets evenly.

        They go by name, so that the order of the columns does not matter.
        """
        ring, count = np.argsort(self.names).tolist(), len(self.names)
        for stride in range(count // 2, 0, -1):
            for place in range(count if 2 * stride < count else stride):
                first, second = sorted([ring[place], ring[(place + stride) % count]])
                with suppress(TooFewRows):
                    yield (first, second), self.pair(first, second)

    def typical_tau(self) -> float:
        taus = [abs(screen(pair).tau) for _, pair in islice(self.ring(), 25)]
        return float(np.median(taus or [0]))

    @cached_property
    def kernel(self) -> Kernel:
        kernel = self.settings.kernel
        tau = self.typical_tau() if kernel.needs_bandwidth else 0
        return self.scores.completed(kernel, tau, self.settings.robust)

    @cached_property
    def embedder(self) -> Embedder:
        return embedder_for(self.kernel, self.scores)

    def __getstate__(self) -> dict[str, Any]:
        """The fields and the chosen kernel. What else is cached is cheaper to make than to send."""
        kept = {"kernel", *(own.name for own in fields(self))}
        return {name: value for name, value in vars(self).items() if name in kept}

    def fitter(self, pair: Pair, barred: Array | bool = False) -> PairFitter:
        return PairFitter(pair, self.embedder, self.settings, screen(pair), pair.can_spare(barred))

    def simulate(self, estimate: Estimate, rng: np.random.Generator) -> Array:
        """The user's own values, rearranged in the model's ranks, so ties and gaps carry over."""
        copula, values = estimate.state.copula, self.rows.values
        draws = copula.sample(uniforms(len(values), copula.noise, rng))
        absent = np.isnan(values)
        holidays = next(self.ring())[1].holidays
        stale = [column.stale for column in self.columns if column.stale is not None]
        if holidays is not None and len(stale) == len(self.columns):
            absent |= np.all(stale, axis=0)[:, None]
        draws[absent] = np.nan
        if self.ranked:
            for drawn, seen, used in zip(draws.T, values.T, ~absent.T, strict=True):
                drawn[np.argsort(drawn)[: used.sum()]] = np.sort(seen[used])
        return draws


@dataclass(frozen=True)
class PairProblem(CopulaProblem):
    families: Sequence[Family] = field(default=())
    select: bool = False
    rotation: int | None = None

    @cached_property
    def _screened(self) -> tuple[Pair, Screening]:
        try:
            pair = self.pair(0, 1)
        except TooFewRows as error:
            raise TooFewRows(f"Cannot fit {self.names[0]} and {self.names[1]}: {error}.") from None
        return pair, screen(pair)

    def typical_tau(self) -> float:
        return self._screened[1].tau

    def _fitter(self) -> PairFitter:
        pair, screening = self._screened
        return PairFitter(
            pair, self.embedder, self.settings, screening, np.zeros_like(pair.present)
        )

    def solve(self, like: Estimate | None = None) -> Estimate:
        fitter, ranking = self._fitter(), list[Ranked]()
        if like is not None:
            fit = fit_like(fitter, like.state.member)
        elif self.select:
            fit, ranking = fit_best(fitter, self.families)
        else:
            fit = fit_named(fitter, self.families[0], self.rotation)
        member, pair, tail = fit.member, fitter.pair, fit.tail_probability()
        notes = []
        if pair.holidays is not None:
            tail[pair.holidays] = 1
            notes.append(
                f"{pair.holidays.sum():,} row(s) on which neither asset moved were taken for "
                "holidays. They count in the margins, and say nothing about dependence."
            )
        explained = explained_failures(member, fit.space, fit.solution, fitter.screening.tau)
        nobs = len(tail) - int(np.count_nonzero(np.isnan(tail)))
        return Estimate(
            parameters=member.family.parameters,
            values=member.values,
            uncertainty=None if like else Uncertainty.of(fit.influences(), self.rows.timeline),
            kernel=self.kernel,
            squared_mmd=fit.solution.value,
            contamination=float(pair.weights[fit.flagged].sum() / nobs),
            nobs=nobs,
            tail_probability=tail,
            flagged=fit.flagged,
            failures=tuple(fit.failures() if like else explained),
            state=Dependence(
                member.family.name, member.copula, member, tuple(ranking), tuple(notes)
            ),
        )

    def objective(self, estimate: Estimate, name: str) -> tuple[Objective, Space, Array]:
        member, fitter = estimate.state.member, replace(self)._fitter()
        space = Space(member.family.parameters, self.settings.constraints)
        x = space.coordinates(member.values)
        prepared = fitter.prepare(member.family, member.rotation, x)
        return fitter.objective(prepared, estimate.flagged), space, x


def explained_failures(
    member: Member, space: Space, solution: Solution, observed: float
) -> list[str]:
    """An edge is usually a simpler family, or the end of its range of τ short of the `observed`."""
    reasons = failures(space, solution)
    if (
        not reasons
        or not space.on_edge(solution.x).any()
        or not isinstance(member.copula, PairCopula)
    ):
        return reasons
    fitted, at_top = member.copula.tau, (space.free & (np.abs(solution.x) >= space.upper))[0]
    if at_top and (abs(observed) > abs(fitted) or abs(fitted) > 0.85):
        elliptical = member.family.name in ("gaussian", "student")
        advice = "Is one column a copy of the other?" if elliptical else 'Try "student" or "auto".'
        return [
            *reasons,
            f"The {member.label} copula stops at Kendall's tau {fitted:.3f} here, and the data's "
            f"dependence may be stronger. {advice}",
        ]
    return [*reasons, 'Another family may suit the data better; try "auto".']
