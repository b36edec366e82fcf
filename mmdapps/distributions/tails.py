"""Which rows at each end of a sorted sample are left out of the estimate.

Counts come in pairs: of the lowest rows, and of the highest.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.outliers import FALSE_DISCOVERY_RATE
from mmdapps.distributions.law import Law
from mmdapps.distributions.ordered import Ordered
from mmdapps.distributions.supports import Ends

# A heavy tail makes no single row improbable, yet it can hold far too many of them. It is cut off
# where it is CROWDING times as full as the model's, if chance would hardly fill it so.
# Of the cuts within DOUBT of the best, the one in the widest gap is taken.
CROWDING, EVIDENCE, DOUBT = 4.0, 7.0, 3.0
CUTS = 0.025 * 0.7 ** np.arange(32)
NEIGHBOURS, THINNING, SLACK = 32, 4.0, 1.5  # for the ends of a support; see `_connected`


@dataclass(frozen=True)
class Tails:
    """The data against a fitted law. `freedom` allows for the errors of a rough fit."""

    law: Law
    values: Array
    data: Ordered
    ends: Ends
    freedom: float = math.inf

    def _beyond(self, levels: Array) -> Array:
        """(2, m) counts of the rows whose one-sided tail probability is below each level."""
        if self.freedom < math.inf:
            levels = special.ndtr(special.stdtrit(self.freedom, levels))
        data, levels = self.data, np.maximum(levels, 1e-15)
        low, high = self.law.quantile(self.values, np.concatenate([levels, 1 - levels])).reshape(
            2, -1
        )
        if not self.law.discrete:  # a rounded value is beyond only if all that rounds to it is
            around = data.neighbours(np.concatenate([low, high]))
            reach = data.rounding(around).max(axis=0).reshape(2, -1)
            low, high = low - reach[0], high + reach[1]
        counts = np.array([data.rank(low, False), len(data) - data.rank(high)])
        # Even a single value on an end of the law may have been rounded to it.
        if data.values[0] == self.ends.known[0]:
            counts[0, low < data.values[0] + data.outer_steps[0] / 2] = 0
        if data.values[-1] == self.ends.known[1]:
            counts[1, high > data.values[-1] - data.outer_steps[1] / 2] = 0
        return counts

    def beyond_doubt(self) -> Array:
        """The rows that would be flagged even if they stood alone."""
        return self._beyond(np.array([FALSE_DISCOVERY_RATE / len(self.data) / 2]))[:, 0]

    def _rejected(self, spent: Array) -> Array:
        """Benjamini-Hochberg, by lowering its threshold until the rows beyond it support it.

        The rows that are `spent` lend no support.
        """
        count = rows = len(self.data)
        while True:
            counts = self._beyond(np.array([FALSE_DISCOVERY_RATE * count / rows / 2]))[:, 0]
            support = np.maximum(counts - spent, 0).sum()
            if not 0 < support < count:
                return counts
            count = support

    def _crowded(self) -> Array:
        data, counts, found = self.data, self._beyond(CUTS), np.zeros(2, dtype=int)
        ranks = np.array([counts[0], len(data) - counts[1]])
        total, squares = data.totals
        shares = np.array([data.before(ranks[0])[0], total - data.before(ranks[1])[0]]) / total
        # The log likelihood ratio of a crowded tail, against the model's.
        evidence = total**2 / squares * (shares * math.log(CROWDING) - (CROWDING - 1) * CUTS)
        for side in np.flatnonzero(evidence.max(axis=1) > EVIDENCE):
            likely = evidence[side] > evidence[side].max() - DOUBT
            at = ranks[side].clip(1, len(data) - 1)
            found[side] = counts[side, np.argmax(likely * (data.values[at] - data.values[at - 1]))]
        return found

    def counts(self) -> tuple[Array, Array]:
        """The rows that are flagged, and all those that are left out, these included."""
        crowded, values = self._crowded(), self.data.values
        # A crowd of outliers would lower the bar for good rows, and cost the fit its real tails.
        flagged = self._rejected(0 * crowded)
        aside = np.maximum(crowded, self._rejected(crowded)) if crowded.any() else flagged.copy()
        if aside.sum() > len(values) - 3:
            return 0 * flagged, 0 * aside
        if self.ends.moving[1] and aside[1]:
            aside[1] -= _connected(values[aside[0] :], aside[1])
        if self.ends.moving[0] and aside[0]:
            aside[0] -= _connected(-values[: len(values) - aside[1]][::-1], aside[0])
        return np.minimum(flagged, aside), aside


def _connected(values: Array, outside: int) -> int:
    """How many of the highest rows, `outside` a fitted end, only show that the end is further out.

    They are those that go on from the rows inside without becoming THINNING times as sparse.
    """
    inside = len(values) - outside
    last = values[inside - 1]
    inner = values[max(min(inside - NEIGHBOURS, values.searchsorted(last)) - 1, 0)]
    if inner == last:
        return 0
    density = (inside - values.searchsorted(inner, "right")) / (last - inner)
    onward = values[inside - 1 :]
    # No crowd makes up for a gap that is wider than all those neighbours.
    onward = onward[: 1 + np.argmax(np.diff(onward, append=np.inf) > SLACK * (last - inner))]
    gains = np.arange(len(onward)) - density / THINNING * (onward - last)
    end = onward[gains >= gains.max() - SLACK][-1]
    return int(values.searchsorted(end, "right")) - inside
