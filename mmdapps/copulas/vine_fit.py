"""Fitting a vine tree by tree, each tree joining the most dependent pairs (Dißmann's method)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special

from mmdapps.copulas.families import FAMILIES, INDEPENDENCE, Family
from mmdapps.copulas.joint import NO_PAIRS, fit_jointly
from mmdapps.copulas.laws import inside
from mmdapps.copulas.pair_fit import Member, PairFit, PairFitter
from mmdapps.copulas.problem import CopulaProblem, Dependence
from mmdapps.copulas.ranks import Column, Pair
from mmdapps.copulas.selection import fit_best, fit_like
from mmdapps.copulas.tally import KEPT_INFLUENCES, Tally, relevant_tail
from mmdapps.copulas.vine import Edge, Vine
from mmdapps.core.arrays import Array
from mmdapps.core.covariance import Influences
from mmdapps.core.objectives import Objective
from mmdapps.core.parallel import run_tasks, single_threaded_blas, workers_for
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Estimate, TooFewRows

# The conditional uniforms of each asset, given each set of other assets that the vine has used.
Conditionals = dict[tuple[int, frozenset[int]], Column]


class Job(NamedTuple):
    first: int
    second: int
    given: frozenset[int]
    columns: tuple[Column, Column]
    barred: Array
    like: Member | None


class Fitted(NamedTuple):
    edge: Edge
    conditionals: tuple[Array, Array]  # first given second, and second given first
    tail_probability: Array
    squared_mmd: float | None = None
    influences: Influences | None = None
    failures: Sequence[str] = ()


@dataclass(frozen=True)
class VineProblem(CopulaProblem):
    families: Sequence[Family]

    @cached_property
    def _barred(self) -> Array:
        if len(self.names) == 2 or not self.settings.robust:
            return np.zeros(len(self.rows.values), dtype=bool)
        return fit_jointly(self, FAMILIES["student"]).barred

    def _fitter(self, job: Job) -> PairFitter | None:
        try:
            pair = Pair(*job.columns, self.rows.weights, self.ranked or bool(job.given))
        except TooFewRows:
            return None
        return self.fitter(pair, job.barred)

    def _fit(self, job: Job) -> PairFit | None:
        if (fitter := self._fitter(job)) is None:
            return None
        return fit_like(fitter, job.like) if job.like else fit_best(fitter, self.families, True)[0]

    def _fit_edge(self, job: Job) -> Fitted:
        with single_threaded_blas():
            fit = self._fit(job)
            if fit is None:
                member = job.like or Member(INDEPENDENCE, 0, np.empty(0))
                unchanged = job.columns[0].values, job.columns[1].values
                return Fitted(Edge(*job[:3], member), unchanged, np.full(len(unchanged[0]), np.nan))
            has_errors = job.like is None and fit.space.free.any()
            influences = fit.influences() if has_errors else None
        edge, pair = Edge(*job[:3], fit.member), fit.fitter.pair
        u, v = inside(special.ndtr(pair.normal_scores(fit.flagged)))
        law = fit.prepared.model.formulas(fit.member.values)
        # A row that is dirt for this pair is missing for every pair conditioned on it.
        blank = np.where(pair.present & ~fit.flagged, 0, np.nan)
        conditionals = law.transposed().h(v, u) + blank, law.h(u, v) + blank
        failures = [f"For {edge.label(self.names)}: {reason}" for reason in fit.failures()]
        return Fitted(
            edge,
            conditionals,
            fit.tail_probability(relevant_tail(len(self.names))),
            fit.solution.value,
            influences,
            failures,
        )

    def _strongest_tree(self, nodes: list[frozenset[int]], conditionals: Conditionals) -> list[Job]:
        """The maximum spanning tree in |τ| over the pairs of nodes that a vine may join."""
        candidates = []
        for (i, left), (j, right) in combinations(enumerate(nodes), 2):
            if len(given := left & right) != len(left) - 1:
                continue
            first, second = sorted(left ^ right)
            if (first, given) in conditionals and (second, given) in conditionals:
                columns = conditionals[first, given], conditionals[second, given]
                job = Job(first, second, given, columns, self._barred, None)
                fitter = self._fitter(job)
                candidates.append((abs(fitter.screening.tau) if fitter else -1, i, j, job))
        component, tree = np.arange(len(nodes)), []
        for _, i, j, job in sorted(candidates, key=lambda candidate: -candidate[0]):
            if component[i] != component[j]:
                component[component == component[j]] = component[i]
                tree.append(job)
        return tree

    def _edges(self, like: Vine | None) -> Iterator[tuple[Job, Fitted]]:
        count, settings = len(self.names), self.settings
        conditionals: Conditionals = {(a, frozenset()): c for a, c in enumerate(self.columns)}
        nodes = [frozenset([asset]) for asset in range(count)]
        n_jobs = workers_for(settings.n_jobs, count**2 * (0.02 + 1e-6 * len(self.rows.values)))
        for depth in range(count - 1):
            if like is None:
                jobs = self._strongest_tree(nodes, conditionals)
            else:
                jobs = []
                for e in (edge for edge in like.edges if len(edge.given) == depth):
                    columns = conditionals[e.first, e.given], conditionals[e.second, e.given]
                    jobs.append(Job(e.first, e.second, e.given, columns, self._barred, e.member))
            conditionals, nodes = {}, []
            label = f"Tree {depth + 1} of {count - 1}"
            fits = run_tasks(self._fit_edge, jobs, label, n_jobs, settings.progress)
            for job, fitted in zip(jobs, fits, strict=True):
                conditionals[job.first, job.given | {job.second}] = Column(fitted.conditionals[0])
                conditionals[job.second, job.given | {job.first}] = Column(fitted.conditionals[1])
                nodes.append(job.given | {job.first, job.second})
                yield job, fitted

    def solve(self, like: Estimate | None = None, budget: float = KEPT_INFLUENCES) -> Estimate:
        tally, edges, unfitted = Tally(self, self._barred, budget), [], 0
        for _, fitted in self._edges(like.state.copula if like else None):
            edges.append(fitted.edge)
            tally.evidence.add(fitted.tail_probability)
            tally.failures += fitted.failures
            if fitted.squared_mmd is None:
                unfitted += 1
            else:
                tally.squared_mmds.append(fitted.squared_mmd)
            if fitted.influences:
                tally.add_influences(fitted.influences)
        if not tally.squared_mmds:
            raise TooFewRows(NO_PAIRS)
        note = f"{unfitted} edge(s) had too few rows, and are taken as independent."
        state = Dependence("vine", Vine(len(self.names), edges), notes=(note,) if unfitted else ())
        parameters = [parameter for edge in edges for parameter in edge.parameters(self.names)]
        values = np.concatenate([edge.member.values for edge in edges])
        return tally.estimate(parameters, values, state, like is not None)

    def objective(self, estimate: Estimate, name: str) -> tuple[Objective, Space, Array]:
        for job, fitted in self._edges(estimate.state.copula):
            parameters = fitted.edge.parameters(self.names)
            if name in [p.name for p in parameters] and (fit := self._fit(job)):
                return fit.objective, Space(parameters), fit.solution.x
        raise ValueError(f"{name} has no profile.")
