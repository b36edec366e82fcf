"""The user's column before any fit: which rows the law can take, and those in ascending order."""

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.problem import Rows, TooFewRows
from mmdapps.distributions.cells import Window
from mmdapps.distributions.law import INF, Law
from mmdapps.distributions.ordered import Ordered
from mmdapps.fitting.problem import LEAST_ROWS
from mmdapps.results.redaction import NoteTemplate


class Column:
    """`data` holds the possible rows, apart from a `spike`: one value with far too many of them.

    `aside` and `flagged` are pairs of counts, of the lowest and the highest rows of `data`.
    """

    def __init__(self, rows: Rows, law: Law, ends: Array) -> None:
        self.x, self.weights, self.discrete = rows.values[:, 0], rows.weights, law.discrete
        self.present = self.possible = (self.weights > 0) & np.isfinite(self.x)
        if law.discrete:
            self.possible = self.possible & (self.x == np.round(self.x))
        if np.isfinite(ends).any():
            self.possible = self.possible & (ends[0] <= self.x) & (self.x <= ends[1])
        self.nobs, count = np.count_nonzero(self.present), np.count_nonzero(self.possible)
        if 2 * count <= self.nobs > 0:
            span = (
                f" from {round(float(ends[0]), 99):g} to {ends[1]:g}"
                if np.isfinite(ends).any()
                else ""
            )
            raise ValueError(
                f"The {law.name} law takes {'whole numbers' if law.discrete else 'values'}{span}, "
                f"and {self.nobs - count:,} of the {self.nobs:,} rows are not such, as "
                f"{self.x[self.present & ~self.possible][0]:g}. Choose another family, or rescale "
                "the data."
            )
        self.data = whole = self.ordered(self.possible)
        if whole.values[0] == whole.values[-1]:
            raise TooFewRows(f"Every row that the {law.name} law can take is {whole.values[0]:g}.")
        self.spike, self.spike_counts = None if law.discrete else whole.spike(), False
        if self.spike is not None:
            self.data = self.ordered(self.possible & (self.x != self.spike))
            # Most of the rows are no contamination, unless they lie where the law has no mass.
            most = 2 * self.data.totals[0] < whole.totals[0]
            self.spike_counts = bool(most and ends[0] < self.spike < ends[1])

    def ordered(self, chosen: Array) -> Ordered:
        if (count := np.count_nonzero(chosen)) < LEAST_ROWS:
            raise TooFewRows(
                f"{count} usable row(s) are left, and at least {LEAST_ROWS} are needed."
            )
        if count == len(chosen):
            return Ordered.of(self.x, self.weights)
        return Ordered.of(self.x[chosen], self.weights[chosen])

    def kept(self, aside: Array) -> Array:
        """The input rows that are left."""
        low, high = self.data.values[[aside[0], -1 - aside[1]]]
        kept = self.possible & (low <= self.x) & (self.x <= high)
        if self.spike is not None:
            kept[self.present & (self.x == self.spike)] = self.spike_counts
        return kept

    def window(self, aside: Array, sharp: Array) -> Window:
        """The model loses the part of the line from which the data lost their rows."""
        x = self.data.values
        ranks = np.clip([aside[0], len(x) - aside[1]], 1, len(x) - 1)
        cuts = x[ranks - 1] / 2 + x[ranks] / 2
        cuts = np.floor(cuts) + 0.5 if self.discrete else cuts
        low, high = np.where((aside > 0) & ~sharp, cuts, [-INF, INF])
        return low, high

    def _is_frequency_table(self) -> bool:
        if self.data.running is None or not np.diff(self.data.values).all():
            return False
        return bool(np.all(self.data.values % 1 == 0) and np.ptp(self.weights[self.present]))

    def notes(self, aside: Array, flagged: Array) -> list[str]:
        notes = []
        if self.spike is not None:
            notes.append(
                NoteTemplate.REPEATED_VALUE.format(
                    count=f"{np.count_nonzero(self.possible) - len(self.data):,}",
                    value=f"{self.spike:g}",
                    treatment="count, being most of the data"
                    if self.spike_counts
                    else "are flagged",
                )
            )
        if self._is_frequency_table():
            notes.append(
                f"The standard errors and flags count {self.nobs:,} rows, whatever their weights. "
                "If those are frequencies, fit numpy.repeat(values, counts) instead."
            )
        inner = self.data.values[[aside[0], -1 - aside[1]]]
        for side, more, value in zip(("below", "above"), aside - flagged, inner, strict=True):
            if more > max(0.1 * aside.sum(), 2):
                notes.append(
                    NoteTemplate.TRIMMED_TAIL.format(
                        side=side, value=f"{value:.6g}", count=f"{more:,}"
                    )
                )
        return notes
