"""The one rule that flags rows: Benjamini-Hochberg on their tail probabilities."""

from collections.abc import Callable

import numpy as np

from mmdapps.core.arrays import Array

FALSE_DISCOVERY_RATE = 0.01
MAX_ROUNDS = 10


def flag(
    tail_probability: Array,
    rate: float = FALSE_DISCOVERY_RATE,
    tested: int | Array | None = None,
    majority: bool = True,
) -> Array:
    """Rows that Benjamini-Hochberg rejects, sparing a `majority`. NaN marks a row not tested.

    With the number of rows `tested`, only those below `rate` need be passed. A stack of samples
    has no NaN, and a column of such numbers.
    """
    tail = tail_probability
    tested = len(tail) - int(np.count_nonzero(np.isnan(tail))) if tested is None else tested
    small = np.sort(tail if tail.ndim > 1 else tail[tail <= rate])
    places = np.arange(1, small.shape[-1] + 1)
    passing = small * tested <= rate * places
    if not passing.any():
        return np.zeros(tail.shape, dtype=bool)
    flagged = tail <= small.max(-1, keepdims=True, initial=-1, where=passing)
    if majority and (passing & (spared := places > (tested - 1) // 2)).any():
        flagged &= tail < small.min(-1, keepdims=True, initial=np.inf, where=spared)
    return flagged


def flag_sparingly(tail_probability: Array) -> Array:
    """As `flag`, but rows that would be flagged even alone do not lower the bar for the others.

    Many far outliers would otherwise cost the fit the real tails of its good rows.
    """
    flagged = flag(tail_probability)
    tested = len(flagged) - int(np.count_nonzero(np.isnan(tail_probability)))
    doubtful = flagged & (tail_probability > FALSE_DISCOVERY_RATE / tested)
    flagged[doubtful] = flag(tail_probability[doubtful], tested=tested)
    return flagged


def normal_squares(squares: Array, freedom: float) -> Array:
    """Squared residuals under an estimated scale, as squared normal scores (Wallace, 1959)."""
    return max(freedom - 0.5, 0.7) * np.log1p(squares / freedom)


def trifling(flagged: Array, before: Array, residuals: Array) -> bool:
    """Whether flags differ only on the verge, so that a refit would move by next to nothing."""
    rows = np.flatnonzero(flagged != before)
    if np.any(np.abs(residuals[rows]) < 2):
        return False
    pulls = np.sign(residuals[rows]) * (2.0 * flagged[rows] - 1)
    return bool(abs(pulls.sum()) + np.sqrt(len(rows)) < 0.05 * np.sqrt(len(flagged)))


def settle[State](
    refit: Callable[[Array, State], tuple[State, Array]], flagged: Array, state: State
) -> tuple[State, Array]:
    """Fit without the flagged rows and test all rows again, until the flags stay as they are.

    `refit(flagged, state)` returns the new state and the flags under it. The result is a state
    and the flags it was fitted without.
    """
    seen: list[Array] = []
    while True:
        state, again = refit(flagged, state)
        seen.append(flagged)
        if len(seen) == MAX_ROUNDS or any(np.array_equal(again, earlier) for earlier in seen):
            return state, flagged
        flagged = again
