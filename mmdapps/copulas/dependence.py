"""What a copula's fit says of the dependence alone, on the uniform scale."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
lazy import pandas as pd

from mmdapps import tables
from mmdapps.copulas.mixed import dependence_at
from mmdapps.copulas.problem import Dependence
from mmdapps.copulas.vine import Vine, as_bicop
from mmdapps.core.arrays import Array
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Estimate
from mmdapps.results.fit import Fit


class DependenceFit(Fit):
    @property
    def _state(self) -> Dependence:
        return self._estimate.state

    @property
    def _columns(self) -> tuple[Hashable, ...]:
        return self._labels.columns

    def _square(self, matrix: Array) -> pd.DataFrame:
        return pd.DataFrame(matrix, pd.Index(list(self._columns)), pd.Index(list(self._columns)))

    @property
    def family(self) -> str:
        """The name of the fitted family: the selected one, after "auto"."""
        return self._state.family

    @property
    def rotation(self) -> int:
        """Degrees counter-clockwise: 180 swaps the tails, 90 and 270 give negative dependence."""
        return self._state.member.rotation if self._state.member else 0

    @property
    def tau(self) -> float:
        """Kendall's τ of a pair."""
        if len(self._columns) > 2:
            raise AttributeError("tau belongs to a copula of two assets; see tau_matrix.")
        return float(self._state.copula.tau_matrix()[0, 1])

    @cached_property
    def tau_se(self) -> float:
        """The standard error of `tau`, by the delta method."""
        if len(self._columns) > 2:
            raise AttributeError("tau_se belongs to a copula of two assets; see bse.")
        copula = self._state.copula
        member = copula.edges[0].member if isinstance(copula, Vine) else self._state.member
        assert member
        space, errors = Space(member.family.parameters), self._uncertainty.errors
        if np.isinf(errors).any():
            return float("inf")
        slopes = np.zeros(len(errors))
        for axis in np.flatnonzero(errors):
            shift = np.where(np.arange(len(errors)) == axis, errors, 0)
            # A simulated τ moves in small jumps, so its step is a whole standard error.
            shift *= 1 if member.family.simulator else 1e-3
            ends = [space.values(space.coordinates(member.values + s)) for s in (-shift, shift)]
            low, high = (replace(member, values=end).copula.tau_matrix()[0, 1] for end in ends)
            slopes[axis] = (high - low) / (ends[1][axis] - ends[0][axis])
        return float(np.sqrt(max(slopes @ self.cov_params().to_numpy() @ slopes, 0)))

    @property
    def tau_matrix(self) -> pd.DataFrame:
        """Kendall's τ of every pair of assets."""
        return self._square(self._state.copula.tau_matrix())

    @property
    def correlation(self) -> pd.DataFrame:
        """The matrix of a Gaussian or Student copula; for any other, that of normal scores."""
        return self._square(self._state.copula.correlation())

    @property
    def tail_dependence(self) -> Any:
        """`lower` and `upper`: a Series for a pair, and otherwise a frame with a row for each pair.

        Where no formula gives the limit, it is simulated at the level 0.5%.
        """
        pairs = list(combinations(range(len(self._columns)), 2))
        index = pd.MultiIndex.from_tuples([(self._columns[i], self._columns[j]) for i, j in pairs])
        values = [self._state.copula.tail_dependence(*pair) for pair in pairs]
        frame = pd.DataFrame(values, index, columns=["lower", "upper"])
        return frame.iloc[0].rename("tail_dependence") if len(pairs) == 1 else frame

    @property
    def ranking(self) -> pd.DataFrame:
        """The candidates of "auto", best first. `criterion` is a robust BIC: lower is better."""
        if not self._state.ranking:
            raise AttributeError('ranking belongs to a fit of two assets with "auto".')
        rows = [
            (m.family.name, m.rotation, criterion, np.sqrt(squared), m.copula.tau_matrix()[0, 1])
            for m, criterion, squared in self._state.ranking
        ]
        return pd.DataFrame(rows, columns=["family", "rotation", "criterion", "mmd", "tau"])

    @property
    def edges(self) -> pd.DataFrame:
        """A vine's pair copulas, tree by tree."""
        if not isinstance(vine := self._state.copula, Vine):
            raise AttributeError("edges belongs to a vine.")
        names = [str(column) for column in self._columns]
        rows = [
            (
                len(e.given) + 1,
                e.member.family.name,
                e.member.rotation,
                e.member.copula.tau_matrix()[0, 1],
            )
            for e in vine.edges
        ]
        index = pd.Index([edge.label(names) for edge in vine.edges], name="edge")
        return pd.DataFrame(rows, index, columns=["tree", "family", "rotation", "tau"])

    def to_pyvinecopulib(self) -> Any:
        """A `Vinecop` for a vine, and a `Bicop` for a pair."""
        if isinstance(self._state.copula, Vine):
            return self._state.copula.to_pyvinecopulib()
        if self._state.member is None:
            raise ValueError(
                'Only pairs and vines export. Fit "vine", with families=[...] if you like.'
            )
        return as_bicop(self._state.member)

    def _evaluated(self, function: Any, u: Any) -> Any:
        points, labels = tables.read(u, "u", "raise")
        if labels.vector:
            names = () if labels.index is None else tuple(labels.index)
            points, labels = points.T, replace(labels, columns=names)
        if points.shape[1] != len(self._columns):
            raise ValueError(f"u needs {len(self._columns)} columns, and has shape {points.shape}.")
        if labels.container != "numpy" and set(labels.columns) == set(self._columns):
            points = points[:, [labels.columns.index(name) for name in self._columns]]
        if points.min() < 0 or points.max() > 1:
            raise ValueError(
                f"u must be on the uniform scale, in [0, 1], and has values from {points.min():g} "
                f"to {points.max():g}."
            )
        values = function(points)
        return float(values[0]) if labels.vector else values

    def cdf(self, u: Any) -> Any:
        """The copula at `u`: one point, or each row of a table, on the uniform scale."""
        return self._evaluated(self._state.copula.cdf, u)

    def pdf(self, u: Any) -> Any:
        """The copula's density at `u`, which is as in `cdf`."""
        return self._evaluated(lambda points: np.exp(self._state.copula.log_pdf(points)), u)

    def _at(self, values: Array) -> Estimate | None:
        state = dependence_at(self._state, values)
        return replace(self._estimate, values=values, state=state) if state else None
