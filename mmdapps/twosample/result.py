"""What a two-sample test found."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mmdapps import tables
from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.features import NystromFeatures
from mmdapps.core.kernels import Kernel, Radial
from mmdapps.distances.samples import aligned
from mmdapps.results.summary import Summary, Table, number
lazy from mmdapps.twosample.plot import witness_figure


@dataclass(frozen=True, eq=False)
class TwoSampleTest:
    """`statistic` is the unbiased D² under `kernel`, the one that saw the largest difference.

    `pvalue` allows for that choice. `block_length` is None if single rows were permuted.
    """

    statistic: float
    pvalue: float
    kernel: Kernel
    permutations: int
    block_length: int | None
    paired: bool
    _each: list[tuple[Kernel, float, float]] = field(repr=False)
    _samples: tuple[Array, Array] = field(repr=False)
    _labels: tables.Labels = field(repr=False)
    _features: NystromFeatures = field(repr=False)
    _dropped: int = field(repr=False)
    _notes: list[str] = field(repr=False)

    @property
    def nobs(self) -> tuple[int, int]:
        return len(self._samples[0]), len(self._samples[1])

    @property
    def by_kernel(self) -> pd.DataFrame:
        """Each kernel that was tried, with its statistic and the p-value it would have alone."""
        return pd.DataFrame(self._each, columns=["kernel", "statistic", "pvalue"])

    @cached_property
    def _gap(self) -> Array:
        x, y = (self._features.total(z, np.full(len(z), 1 / len(z))) for z in self._samples)
        return x - y

    def witness(self, points: Any) -> Any:
        """E k(X, z) − E k(Y, z) at each row z: positive where x is denser, negative where y is."""
        values, labels = tables.read(points, "points")
        if values.shape[1] != len(self._labels.columns):
            raise ValueError(
                f"points has {values.shape[1]} column(s), and the samples have "
                f"{len(self._labels.columns)}. Give one point in each row."
            )
        values, found = aligned(values, labels, self._labels), np.full(len(values), np.nan)
        if (present := finite_rows(values)).any():
            found[present] = self._features.project(values[present], self._gap[None])[0]
        return found if labels.index is None else pd.Series(found, labels.index, name="witness")

    def summary(self) -> Summary:
        moved = "single rows"
        if self.block_length:
            moved = f"{'simultaneous ' * self.paired}blocks of about {self.block_length} row(s)"
        facts: list[tuple[str, ...]] = [
            ("Rows", "{:,} in x, {:,} in y".format(*self.nobs)),
            *([("Dropped", f"{self._dropped:,} with a missing value")] if self._dropped else []),
            ("Columns", f"{len(self._labels.columns):,}"),
            ("Permutations", f"{self.permutations:,}, of {moved}"),
            ("Statistic", number(self.statistic)),
            ("p-value", number(self.pvalue)),
        ]
        rows: list[tuple[str, ...]] = [
            (_short(kernel) + " *" * (kernel is self.kernel), number(statistic), number(pvalue))
            for kernel, statistic, pvalue in self._each
        ]
        each = [Table(("Kernel", "Statistic", "p alone"), rows)] if len(rows) > 1 else []
        if each:
            notes = ["* saw the largest difference. The p-value allows for that choice."]
        else:
            notes, facts = [], [*facts, ("Kernel", _short(self.kernel))]
        return Summary("Two-sample test by MMD", [Table(None, facts), *each], notes + self._notes)

    def plot(self) -> Any:
        """Where the samples differ: the witness function along a column, or over the best two."""
        title = f"Two-sample test by MMD: p = {self.pvalue:.3g}"
        return witness_figure(title, self._labels.columns, *self._samples, self.witness)


def _short(kernel: Kernel) -> str:
    """With the first column's bandwidth only, where there are too many to print."""
    widths = kernel.bandwidth if isinstance(kernel, Radial) else None
    if isinstance(widths, tuple) and len(widths) > 3:
        return f"{type(kernel).__name__}(({widths[0]:.5g}, ...))"
    return repr(kernel)
