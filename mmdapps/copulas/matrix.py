"""Gaussian and Student copulas of many assets, from all their pairs.

A joint fit gives the degrees of freedom and the bad rows. Each pair then has one correlation left
to fit, and the matrix of them is made valid.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mmdapps.copulas.correlation import valid_correlation
from mmdapps.copulas.elliptical import Elliptical
from mmdapps.copulas.evidence import Evidence
from mmdapps.copulas.families import DF, Family
from mmdapps.copulas.joint import JointFit, fit_jointly, rho_of
from mmdapps.copulas.pair_fit import PairFit
from mmdapps.copulas.problem import Assets, CopulaProblem, Dependence
from mmdapps.copulas.tally import KEPT_INFLUENCES, Tally, relevant_tail
from mmdapps.core.arrays import Array, chunks
from mmdapps.core.covariance import Influences, influences
from mmdapps.core.objectives import Objective
from mmdapps.core.parallel import run_tasks, single_threaded_blas, workers_for
from mmdapps.core.parameters import Parameter, Space
from mmdapps.core.problem import Estimate, TooFewRows, failures

BATCH_VALUES, BATCH_PAIRS = 250_000, 200  # the most in one task, in rows × pairs and in pairs


class Shared(NamedTuple):
    """What each pair takes over from the joint fit."""

    df: float
    barred: Array
    df_influences: Influences | None = None  # on the logarithm of df


class Batch(NamedTuple):
    """Some fitted pairs. A pair without enough rows has a NaN correlation."""

    correlations: Array  # (2, pairs): each one, and its number of rows
    influences: Influences
    evidence: Evidence
    squared_mmds: list[float]
    failures: list[str]


@dataclass(frozen=True)
class MatrixProblem(CopulaProblem):
    family: Family

    @property
    def has_df(self) -> bool:
        return DF in self.family.parameters

    @cached_property
    def pairs(self) -> list[Assets]:
        return list(combinations(range(len(self.names)), 2))

    def parameters(self) -> list[Parameter]:
        return [*(rho_of(self, assets) for assets in self.pairs), *self.family.parameters[1:]]

    def _shared(self, joint: JointFit, with_errors: bool) -> Shared:
        objective, space, solution, barred = joint
        if not self.has_df:
            return Shared(math.inf, barred)
        df = float(space.values(solution.x)[-1])
        if not with_errors:
            return Shared(df, barred)
        return Shared(df, barred, influences(objective, space, solution.x, solution.noise).last())

    def _fit_pair(self, assets: Assets, shared: Shared) -> PairFit | None:
        try:
            fitter = self.fitter(self.pair(*assets), shared.barred)
        except TooFewRows:
            return None
        space = Space([rho_of(self, assets)], self.settings.constraints)
        x = space.starting_point(self.family.guess(fitter.screening.tau)[:1])
        if self.has_df:
            space = Space([*space.parameters, replace(DF, search=(shared.df, shared.df))])
            x = np.append(x, space.lower[1])
        return fitter.settled(fitter.fit(self.family, 0, space, x))

    def _fit_batch(self, shared: Shared, with_errors: bool, pairs: list[Assets]) -> Batch:
        size, count = len(pairs), len(self.rows.values)
        pulls = Influences(np.zeros((size, count)), np.zeros((size, size)), np.ones(size, bool))
        batch = Batch(np.full((2, size), np.nan), pulls, Evidence(count), [], [])
        df_pulls = shared.df_influences
        borrowed = (np.array([False, True]), df_pulls.rows) if df_pulls else None
        with single_threaded_blas():
            for b, assets in enumerate(pairs):
                if (fit := self._fit_pair(assets, shared)) is None:
                    continue
                batch.correlations[:, b] = fit.member.values[0], fit.fitter.pair.count
                batch.evidence.add(fit.tail_probability(relevant_tail(len(self.names))))
                batch.squared_mmds.append(fit.solution.value)
                batch.failures.extend(fit.failures())
                if with_errors:
                    own = fit.influences(borrowed)
                    pulls.rows[b], pulls.noise[b, b] = own.rows[0], own.noise[0, 0]
                    pulls.unidentified[b] = own.unidentified[0]
        return batch

    def solve(self, like: Estimate | None = None, budget: float = KEPT_INFLUENCES) -> Estimate:
        settings, count = self.settings, len(self.rows.values)
        joint = fit_jointly(self, self.family)
        shared, tally = self._shared(joint, like is None), Tally(self, joint.barred, budget)
        # Each correlation is fitted again below, and reports its own failure there.
        reasons = failures(joint.space, joint.solution)
        tally.failures += [reason for reason in reasons if not reason.startswith("rho[")]
        del joint

        size = min(max(BATCH_VALUES // count, 1), BATCH_PAIRS)
        batches = [self.pairs[part] for part in chunks(len(self.pairs), size)]
        n_jobs = workers_for(settings.n_jobs, len(self.pairs) * (1e-3 + 3e-7 * count))
        task, found = partial(self._fit_batch, shared, like is None), []
        for batch in run_tasks(task, batches, "Pairs", n_jobs, settings.progress):
            found.append(batch.correlations)
            tally.evidence.merge(batch.evidence)
            tally.add_influences(batch.influences)
            tally.squared_mmds += batch.squared_mmds
            tally.failures += batch.failures
        if shared.df_influences:
            tally.add_influences(shared.df_influences.scaled(np.array([shared.df])))

        parameters, (upper, counts) = self.parameters(), np.hstack(found)
        held = np.array([p.name in settings.constraints.fixed for p in parameters[: len(upper)]])
        matrix, notes = valid_correlation(upper, counts, held, len(self.names))
        values = np.append(matrix[np.triu_indices(len(matrix), 1)], [shared.df] * self.has_df)
        state = Dependence(self.family.name, Elliptical(matrix, shared.df), notes=tuple(notes))
        return tally.estimate(parameters, values, state, like is not None)

    def objective(self, estimate: Estimate, name: str) -> tuple[Objective, Space, Array]:
        joint = fit_jointly(self, self.family)
        if name == DF.name:
            return joint.objective, joint.space, joint.solution.x
        assets = next(assets for assets in self.pairs if rho_of(self, assets).name == name)
        if (fit := self._fit_pair(assets, self._shared(joint, False))) is None:
            raise ValueError(f"{name} has no profile: its two assets share too few rows.")
        return fit.objective, fit.space, fit.solution.x
