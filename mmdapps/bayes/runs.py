"""What every method is given, and what is kept when the user interrupts it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mmdapps.bayes.priors import Priors
from mmdapps.results.fit import Fit
from mmdapps.results.warnings import warn


class Run(NamedTuple):
    fit: Fit
    priors: Priors
    draws: int
    rng: np.random.Generator
    n_jobs: int | None
    progress: bool | None


def until_interrupted[Outcome](
    outcomes: Iterator[Outcome], least: int = 1
) -> tuple[list[Outcome], bool]:
    """The outcomes, and whether Ctrl-C cut them short. With fewer than `least` it is passed on."""
    kept: list[Outcome] = []
    try:
        for outcome in outcomes:
            kept.append(outcome)
    except KeyboardInterrupt:
        if len(kept) < least:
            raise
        warn("The run was interrupted. The result holds what was done until then.")
        return kept, True
    return kept, False
