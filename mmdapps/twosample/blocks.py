"""The units that a permutation moves between the samples: single rows, or blocks of a series."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from arch.bootstrap import optimal_block_length
lazy from scipy.stats import rankdata

from mmdapps.core.arrays import Array, chunks

# arch's length suits the estimate of a variance. A test needs blocks that are nearly independent.
STRETCH = 4
FEWEST_BLOCKS, FEWEST_PAIRS = 16, 10
MOST_ROWS, MOST_COLUMNS = 20_000, 20  # that the block length is read from
LABELS_AT_ONCE, BLOCKS_AT_ONCE = 2**21, 4096


@dataclass(frozen=True)
class Blocks:
    """Runs of the pooled rows. The first `in_x` make up x; if `paired`, each has a twin in y."""

    sizes: Array
    in_x: int
    paired: bool
    used: Array  # marks the pooled rows that are in a block

    @classmethod
    def cut(cls, present: Sequence[Array], length: int, gap: int, paired: bool) -> Blocks:
        """Nearly equal blocks of the present rows, each less its first `gap` rows.

        Twins cover the same times, whatever is missing in either.
        """
        sizes, used = [], []
        for own in present:
            rows = own[present[0] | present[1]] if paired else own[own]
            runs = np.arange(len(rows)) * max(round(len(rows) / length), 2) // len(rows)
            kept = rows & (np.arange(len(rows)) - np.searchsorted(runs, runs) >= gap)
            sizes.append(np.bincount(runs, kept).astype(int))
            used.append(kept[rows])
        return cls(np.concatenate(sizes), len(sizes[0]), paired, np.concatenate(used))

    @cached_property
    def edges(self) -> Array:
        return np.append(0, np.cumsum(self.sizes))

    def labels(self, count: int, rng: np.random.Generator) -> Iterator[tuple[slice, Array]]:
        """Which blocks go to x, as observed and in `count` permutations, some blocks at a time."""
        total = len(self.sizes)
        left = np.full(count, self.in_x)
        step = min(max(LABELS_AT_ONCE // count, 1), BLOCKS_AT_ONCE)
        for part in chunks(self.in_x if self.paired else total, step):
            size = part.stop - part.start
            if self.paired:
                drawn = rng.random((count, size)) < 0.5
            else:
                taken = rng.hypergeometric(left, total - part.start - left, size)
                left = left - taken
                drawn = rng.permuted(np.arange(size) < taken[:, None], axis=1)
            labels = np.vstack([np.arange(part.start, part.stop) < self.in_x, drawn])
            yield part, labels
            if self.paired:
                yield slice(part.start + self.in_x, part.stop + self.in_x), ~labels


def longest_block(n: int, m: int, paired: bool) -> int:
    """That still leaves enough different permutations."""
    fewest = 2 * FEWEST_PAIRS if paired else FEWEST_BLOCKS
    return max(min(n // 2, m // 2, (n + m) // fewest), 1)


def dependence(series: Array) -> tuple[int, float]:
    """The block length that a series needs, and how many of its rows are worth one.

    Both come from its ranks and their sizes, which show dependence in level and in volatility.
    """
    ranks = rankdata(series[:MOST_ROWS, :MOST_COLUMNS], axis=0)
    ranks -= ranks.mean(axis=0)
    views = np.hstack([ranks, np.abs(ranks)])
    views = views[:, np.ptp(views, axis=0) > 0]
    if len(series) < FEWEST_BLOCKS or not views.size:
        return 1, 0.0
    views -= views.mean(axis=0)
    with np.errstate(all="ignore"):
        length = np.nan_to_num(optimal_block_length(views)["circular"].to_numpy()).max()
    rho = np.max(np.sum(views[1:] * views[:-1], axis=0) / np.sum(views**2, axis=0))
    return max(math.ceil(STRETCH * length), 1), (1 + rho) / (1 - rho)
