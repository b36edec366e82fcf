"""A row's tail probability among many assets, from those that its pairs give it."""

import numpy as np

from mmdapps.copulas.ranks import Column
from mmdapps.core.arrays import Array

BROAD_CRASH = 0.75  # a day is one if this share of the assets is in its own worst tenth


class Evidence:
    """Holds only the probabilities below 1, so that it stays small for any number of pairs."""

    def __init__(self, rows: int) -> None:
        self.tests = np.zeros(rows)
        self.rows, self.tails = [np.empty(0, dtype=np.intp)], [np.empty(0)]

    def add(self, tail_probability: Array) -> None:
        self.tests += ~np.isnan(tail_probability)
        self.rows.append(np.flatnonzero(tail_probability < 1))
        self.tails.append(tail_probability[self.rows[-1]])

    def merge(self, other: Evidence) -> None:
        self.tests += other.tests
        self.rows.append(np.concatenate(other.rows))
        self.tails.append(np.concatenate(other.tails))

    def combined(self, columns: list[Column]) -> Array:
        """Simes's rule over each row's pairs, or every row of a wide table would be flagged."""
        rows, tails = np.concatenate(self.rows), np.concatenate(self.tails)
        order = np.lexsort((tails, rows))
        rows, tails = rows[order], tails[order]
        ranks = np.arange(1, len(rows) + 1) - np.searchsorted(rows, rows)
        combined = np.ones(len(self.tests))
        np.minimum.at(combined, rows, tails * self.tests[rows] / ranks)
        combined[_broad_crashes(columns)] = 1
        return combined


def _broad_crashes(columns: list[Column]) -> Array:
    """On such a day some asset always stands apart, and that does not make the day dirt."""
    falling, observed = np.zeros((2, len(columns[0].values)))
    for column in columns:
        falling += column.values < column.values[column.order[column.observed.sum() // 10]]
        observed += column.observed
    return falling >= BROAD_CRASH * np.maximum(observed, 1)
