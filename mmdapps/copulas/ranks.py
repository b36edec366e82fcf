"""Two columns as ranks: gaps, ties, holidays, and ranking again without flagged rows."""

from functools import cached_property, lru_cache

import numpy as np
from scipy import special

from mmdapps.copulas.laws import inside
from mmdapps.copulas.scores import Scores
from mmdapps.core.arrays import Array
from mmdapps.core.features import Features
from mmdapps.core.objectives import Sample
from mmdapps.core.problem import TooFewRows

LEAST_ROWS = 10
# Irrational steps that shuffle a run of ties evenly, and differently in the two columns.
SHUFFLES = ((5**0.5 - 1) / 2, 2**0.5 - 1)
HEAVY_TIES = 2e-3  # the sum of cubed shares of tied runs: one run of 13%, or 22 equal ones
HOLIDAY_ODDS = 10.0
MOST_SPARED = 0.45
REMEMBERED_ROWS = 20_000


def _score_table(count: int) -> Array:
    """The normal scores of the ranks ½, 1, 1½, ..., count + ½."""
    return (_remembered_table if count <= REMEMBERED_ROWS else _new_table)(count)


def _new_table(count: int) -> Array:
    lower = special.ndtri(np.arange(1, count + 1) / (2 * count + 2))
    return np.concatenate([lower, [0], -lower[::-1]])


_remembered_table = lru_cache(maxsize=32)(_new_table)


def scores_in_order(counted: Array) -> Array:
    """Of sorted rows, ranked among the counted ones. Stacked samples must count equally many."""
    through = np.cumsum(counted, axis=-1, dtype=np.intp)
    return _score_table(int(through.flat[-1])).take(2 * through - counted)


class Column:
    """One asset, sorted once for all its pairs."""

    def __init__(self, values: Array) -> None:
        self.values, self.observed = values, ~np.isnan(values)

    @cached_property
    def order(self) -> Array:
        """From least to greatest, then the missing rows."""
        return np.argsort(self.values)

    @cached_property
    def tied_places(self) -> Array:
        ordered = self.values.take(self.order)
        same = np.flatnonzero(ordered[1:] == ordered[:-1])
        return np.union1d(same, same + 1) if len(same) else same

    @cached_property
    def scores(self) -> Array:
        """Normal scores as if no row were missing, tied or flagged."""
        scores = np.empty(len(self.order))
        scores[self.order] = _score_table(len(scores))[1::2]
        return scores

    @cached_property
    def stale(self) -> Array | None:
        """The rows at one value far more common than any other, as 0 is among returns."""
        if len(self.tied_places) < 3:
            return None
        tied, counts = np.unique(self.values[self.order[self.tied_places]], return_counts=True)
        value, (second, most) = tied[counts.argmax()], np.sort(np.append(counts, 1))[-2:]
        # An atom at the least or greatest value is censoring, which does carry information.
        interior = np.nanmin(self.values) < value < np.nanmax(self.values)
        return self.values == value if most >= 3 * second and interior else None


def _holidays(first: Column, second: Column, present: Array) -> Array | None:
    """Rows where both prices stood still, if that is far too common to be dependence."""
    if first.stale is None or second.stale is None:
        return None
    neither, one, other, both = np.bincount((first.stale + 2 * second.stale)[present], minlength=4)
    if both >= 3 and both * neither > HOLIDAY_ODDS * one * other:
        return first.stale & second.stale & present
    return None


class Pair:
    """Two assets on the rows that they share. Arrays keep every row; absent ones have no weight."""

    def __init__(self, first: Column, second: Column, weights: Array, ranked: bool) -> None:
        self.columns, self.ranked = (first, second), ranked
        self.present = first.observed & second.observed & (weights > 0)
        self.holidays = _holidays(first, second, self.present) if ranked else None
        if self.holidays is not None:
            self.present &= ~self.holidays
        self.count = int(np.count_nonzero(self.present))
        if self.count < LEAST_ROWS:
            raise TooFewRows(
                f"they share {self.count} row(s), and at least {LEAST_ROWS} are needed"
            )
        self.weights = weights * self.present
        self.weights *= self.count / self.weights.sum()
        self.evenly_weighted = self.weights.max() < 1 + 1e-12
        self.orders, spans = zip(*map(self._untied, (0, 1)), strict=True)
        heavy = any((np.diff(own) ** 3).sum() > HEAVY_TIES for own in spans if len(own))
        self.tied_spans = list(spans) if heavy and ranked else None
        self._scores: dict[bytes, Array] = {}

    def _untied(self, axis: int) -> tuple[Array, Array]:
        """A strict order of the rows that ignores their order in the table, and the tied spans."""
        column, other = self.columns[axis], self.columns[1 - axis]
        places = column.tied_places
        if not len(places):
            return column.order, np.empty((0, 2))
        rows = column.order[places]
        values, weights = column.values[rows], self.weights[rows]
        rows = rows[np.lexsort((rows, weights, other.values[rows], values))]
        shuffle = np.cumsum(self.present[rows]) * SHUFFLES[axis] % 1
        order = column.order.copy()
        order[places] = rows[np.lexsort((shuffle, values))]

        starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
        cumulative = np.append(0, np.cumsum(self.weights[order])) / self.count
        ends = np.append(starts[1:], len(places)) - 1
        spans = np.column_stack([cumulative[places[starts]], cumulative[places[ends] + 1]])
        shares = np.diff(spans)[:, 0]
        if shares.max() > 1 - 1e-9:
            raise TooFewRows("one of them is constant on the rows that they share")
        return order, spans[shares > 0.01].round(9)

    def can_spare(self, rows: Array | bool) -> Array:
        """Our part of `rows`, or none of them if that would be about half of what we have."""
        own = rows & self.present
        return own & (np.count_nonzero(own) < MOST_SPARED * self.count)

    def normal_scores(self, flagged: Array) -> Array:
        """(2, n) scores of ranks among the unflagged rows. A flagged row falls between two."""
        key = np.flatnonzero(flagged).tobytes() if self.ranked else b""
        if key not in self._scores:
            if len(self._scores) > 2:
                self._scores.pop(next(iter(self._scores)))
            self._scores[key] = self._ranked(flagged) if self.ranked else self._given()
        return self._scores[key]

    def _given(self) -> Array:
        values = [np.where(self.present, column.values, 0.5) for column in self.columns]
        return special.ndtri(inside(np.array(values)))

    def _ranked(self, flagged: Array) -> Array:
        kept, scores = self.present & ~flagged, np.empty((2, len(flagged)))
        for row, order, column in zip(scores, self.orders, self.columns, strict=True):
            if not self.evenly_weighted:
                ordered = (self.weights * kept).take(order)
                through = np.cumsum(ordered)
                row[order] = special.ndtri((through + (1 - ordered) / 2) / (through[-1] + 1))
            elif order is column.order and kept.all():
                row[:] = column.scores
            else:
                row[order] = scores_in_order(kept.take(order))
        return scores


class RankedSample(Sample):
    """A pair's unflagged rows. Their influence includes what each does to the others' ranks."""

    def __init__(self, features: Features, scale: Scores, pair: Pair, flagged: Array) -> None:
        self.pair, self.scale, self.z = pair, scale, pair.normal_scores(flagged)
        super().__init__(features, scale.of_normal(self.z).T, np.where(flagged, 0, pair.weights))

    def influence(self, directions: Array) -> Array:
        if not self.pair.ranked:
            return super().influence(directions)
        points = self.features.placed(self.points)
        influence, gradient = self.features.project_with_gradient(points, directions)
        for z, order, slopes in zip(self.z, self.pair.orders, gradient, strict=True):
            add_rank_effect(influence, slopes * (self.weights * self.scale.slope(z)), order)
        return influence


def add_rank_effect(influence: Array, slopes: Array, order: Array) -> None:
    """More weight on a row raises the rank of every row above it.

    The arrays are (k, n), or (k, samples, n) with an `order` that indexes a flat (samples, n).
    """
    for total, own in zip(influence, slopes, strict=True):
        total += own / 2
        own.put(order, np.cumsum(own.take(order), axis=-1))
        total -= own
