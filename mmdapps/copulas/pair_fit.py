"""Fitting one family to one pair: flag, rank again, refit, until the flags settle."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mmdapps.copulas.discordance import Screening
from mmdapps.copulas.embedder import Embedder, Prepared
from mmdapps.copulas.families import Family
from mmdapps.copulas.laws import Copula
from mmdapps.copulas.ranks import Pair, RankedSample
from mmdapps.core.arrays import Array
from mmdapps.core.covariance import Influences, influences
from mmdapps.core.objectives import MarginalObjective
from mmdapps.core.optimizers import Solution, minimize
from mmdapps.core.outliers import FALSE_DISCOVERY_RATE, flag, settle
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Settings, failures

FEW_SUSPECTS = 0.01


def are_few(suspects: Any, rows: Any, space: Space) -> Any:
    """A few suspects shift the ranks little, and it takes a shape parameter to swallow them."""
    return suspects < FEW_SUSPECTS * rows * (np.count_nonzero(space.free) == 1)


@dataclass(frozen=True)
class Member:
    """One member of a family."""

    family: Family
    rotation: int
    values: Array

    @cached_property
    def copula(self) -> Copula:
        return self.family.copula(self.values, self.rotation)

    @property
    def label(self) -> str:
        return self.family.name + (f" rotated {self.rotation}°" if self.rotation else "")


@dataclass(frozen=True)
class PairFitter:
    """A pair with the means to fit it."""

    pair: Pair
    embedder: Embedder
    settings: Settings
    screening: Screening
    barred: Array  # rows that stay flagged whatever this pair makes of them
    _samples: dict[bytes, RankedSample] = field(default_factory=dict)

    def objective(self, prepared: Prepared, flagged: Array) -> MarginalObjective:
        key = np.flatnonzero(flagged).tobytes()
        if key not in self._samples:
            self._samples.clear()
            embedder = self.embedder
            self._samples[key] = RankedSample(
                embedder.features, embedder.scores, self.pair, flagged
            )
        # Ranks always fill the margins, so no share of the mass can be left unexplained.
        return MarginalObjective(prepared.embedding, self._samples[key], free_share=False)

    def prepare(self, family: Family, rotation: int, near: Array) -> Prepared:
        return self.embedder.prepare(family, rotation, self.pair, near, self.settings.seed)

    def tail(self, prepared: Prepared, x: Array, flagged: Array, below: float) -> Array:
        tail = prepared.tail(x, self.pair.normal_scores(flagged), below)
        tail[~self.pair.present] = np.nan
        return tail

    def flags(self, tail: Array) -> Array:
        return flag(tail, tested=self.pair.count) & self.settings.robust | self.barred

    @property
    def suspects(self) -> Array:
        return self.screening.suspects & self.settings.robust | self.barred

    def first_flags(self, prepared: Prepared, space: Space, x: Array) -> Array:
        """The suspects, or only the barred rows if that is as safe, which saves a round."""
        suspects = self.suspects
        count = np.count_nonzero(suspects ^ self.barred)
        if not count or not prepared.model.has_quadrature:
            return suspects
        if are_few(count, self.pair.count, space):
            return self.barred
        confirmed = self.flags(self.tail(prepared, x, suspects, FALSE_DISCOVERY_RATE))
        return suspects if (confirmed ^ self.barred).any() else self.barred

    def fit(
        self, family: Family, rotation: int, space: Space, x: Array, flagged: Array | None = None
    ) -> PairFit:
        """One fit without the flagged rows, by default the first ones."""
        prepared = self.prepare(family, rotation, x)
        flagged = self.first_flags(prepared, space, x) if flagged is None else flagged
        return self._minimized(prepared, space, x, flagged)

    def _minimized(self, prepared: Prepared, space: Space, x: Array, flagged: Array) -> PairFit:
        objective = self.objective(prepared, flagged)
        solution = minimize(objective, space, x, self.settings.optimizer, self.settings.seed)
        return PairFit(self, prepared, space, objective, solution, flagged)

    def settled(self, first: PairFit) -> PairFit:
        """Refit until the family itself agrees with the flags."""

        def refit(flagged: Array, last: PairFit) -> tuple[PairFit, Array]:
            if flagged is not last.flagged:
                last = self._minimized(last.prepared, last.space, last.solution.x, flagged)
            return last, self.flags(last.small_tails)

        return settle(refit, first.flagged, first)[0]


@dataclass(frozen=True)
class PairFit:
    fitter: PairFitter
    prepared: Prepared
    space: Space
    objective: MarginalObjective
    solution: Solution
    flagged: Array

    @cached_property
    def member(self) -> Member:
        model = self.prepared.model
        return Member(model.family, model.rotation, self.space.values(self.solution.x))

    def tail_probability(self, below: float = 1.0) -> Array:
        """Of each row; one above `below` may be given as 1."""
        if below <= FALSE_DISCOVERY_RATE:
            return self.small_tails
        return self.fitter.tail(self.prepared, self.solution.x, self.flagged, below)

    @cached_property
    def small_tails(self) -> Array:
        return self.fitter.tail(self.prepared, self.solution.x, self.flagged, FALSE_DISCOVERY_RATE)

    def influences(self, borrowed: tuple[Array, Array] | None = None) -> Influences:
        """On the parameters' values."""
        x, noise = self.solution.x, self.solution.noise
        return influences(self.objective, self.space, x, noise, borrowed).scaled(
            self.space.slopes(x)
        )

    def failures(self) -> list[str]:
        return failures(self.space, self.solution)
