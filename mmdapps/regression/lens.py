"""What the objective sees through: the kernel, and the units that its bandwidth is in."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.devices import to_device
from mmdapps.core.efficiency import Rule, most_resistant
from mmdapps.core.indexed import IndexObjective
from mmdapps.core.kernels import Kernel
from mmdapps.core.neighbours import Neighbours
from mmdapps.core.optimizers import Solution, gauss_newton
from mmdapps.core.parameters import Space
from mmdapps.core.scale import thinned
from mmdapps.regression import rules
from mmdapps.regression.families import Family, Gamma, Gaussian, NegativeBinomial
from mmdapps.regression.frame import Frame
from mmdapps.regression.links import LINKS
from mmdapps.regression.terms import FamilyTerms, node_count

WIDE, NARROW, SPARSE = 3.0, 1.5, 6.0  # bandwidths, in each row's standard deviations
LEVELS = 4  # of a row's unit, in a doubling
CROWDED = 0.15  # the share of rows just past a flag at which the default kernel is narrowest
TYPICAL_ROWS = 32


class Lens(NamedTuple):
    kernel: Kernel
    free_share: bool
    raw_spread: float = 0.0  # the response's usual one, if the bandwidth is in its own units
    neighbours: Neighbours | None = None

    def units(self, frame: Frame, x: Array, overdispersion: float = 1.0) -> Any:
        """What each row's residual is divided by."""
        if self.raw_spread:
            return 1.0
        if frame.model.family is Gaussian:
            return max(frame.scale_at(x), frame.grain)
        law = frame.law(x)
        return law.spread() * frame.slack(law) * math.sqrt(overdispersion)

    def terms(self, frame: Frame, units: Any) -> FamilyTerms:
        nodes = node_count(frame.model.family, self.kernel, self.raw_spread or 1.0)
        return FamilyTerms(frame, self.kernel, units, bool(self.raw_spread), nodes)

    def objective(self, frame: Frame, units: Any, used: Array) -> IndexObjective:
        weights = frame.weights * used
        if np.ndim(units) and not frame.binary:
            # Rows of one level share a kernel matrix, and their weights make up for the rounding.
            usual = np.sort(some := thinned(units, 256))[len(some) // 2]
            exact = np.log2(units / usual)
            levels = np.rint(LEVELS * exact) / LEVELS
            units = usual * np.exp2(levels)
            width = self.terms(frame, 1.0).width
            power = max(2 - 5.4 / width**2, 0.5)  # of the unit, by which a row's pull falls
            if frame.model.family.discrete:
                power /= special.exprel(np.minimum((width * units) ** -2, 30))
            weights *= np.exp2(power * (levels - exact))
        frame, weights = frame.placed(), to_device(weights)
        terms = self.terms(frame, to_device(units) if np.ndim(units) else units)
        # Counts with no scale of their own bend the objective as expected, unless overdispersed.
        bends = bool(frame.model.family.scale_meaning) or not frame.model.family.discrete
        how = self.free_share, terms.entries, self.neighbours
        return IndexObjective(frame.design, terms, weights, *how, bends=bends)

    def crept(
        self,
        frame: Frame,
        space: Space,
        x: Array,
        used: Array,
        gain: float,
        steps: int,
        wider: float = 1.0,
    ) -> Solution:
        """x after single steps, each under the units of its own start.

        Under units that are held fixed far from the fit, a few rows get all the weight, and a small
        sample gains by fitting those exactly and giving up the rest.
        """
        pace, last = 1.0, np.zeros(len(x))
        for _ in range(steps):
            objective = self.objective(frame, self.units(frame, x, wider), used)
            found = gauss_newton(objective, space, x, gain, 1, False)
            step = found.x - x
            pace = pace / 2 if step @ last < 0 else min(1.1 * pace, 1)
            last = pace * step
            if frame.sparse:  # a row that is sure has no curvature to keep it from being overrun
                last /= np.max(
                    np.abs(step[: len(frame.design)] @ frame.design) / (np.abs(frame.index(x)) + 2),
                    where=used,
                    initial=1,
                )
            x = x + last
            if not found.failure or pace < 0.02:  # or it straddles a jump in the rounded units
                return Solution(x, found.value)
        return Solution(x, found.value, f"The fit was still moving after {steps} steps.")


def luck(frame: Frame, x: Array) -> float:
    """A factor on bandwidths and scales: among few rows, some majority fits closely by chance."""
    rows = frame.telling * len(frame.response)
    if frame.model.family in (Gamma, NegativeBinomial):  # most of a very skewed law lies near 0
        rows /= max(frame.scale_at(x), 1) ** 2
    return 1 + 20 * min(len(frame.design) / max(rows, 1), 0.3) ** 2


def default_width(frame: Frame, x: Array, crowding: float = 0.0) -> float:
    if frame.sparse:  # a small sample is so nearly separable that it cannot spare a row
        return round(SPARSE * (5 * luck(frame, x) - 4), 1)
    # Near outliers that slip past the flags would widen the scale, and so let more in.
    width = WIDE - (WIDE - NARROW) * min(crowding / CROWDED, 1)
    return round(width * (1 if frame.model.family is Gaussian else luck(frame, x)), 1)


def moved(units: Any, before: Any, uneven: float = 0.15) -> bool:
    """Whether a fit under the units `before` should be made again.

    A change of all rows' units alike matters less than an `uneven` one.
    """
    if not isinstance(units, np.ndarray):
        return abs(math.log(units / before)) > 0.15
    return bool(np.abs(np.log(thinned(units, 1024) / thinned(before, 1024))).mean() > uneven)


def typical_laws(frame: Frame, x: Array, count: int) -> list[Rule]:
    """Standardised, with the scores of the intercept, any slope along the fit, and any scale."""
    order = np.argsort(frame.index(x))
    frame = frame[order[((np.arange(count) + 0.5) * len(order) / count).astype(int)]]
    law, index = frame.law(x)[:, None, None], frame.index(x)[:, None, None]
    at = rules.nodes(law, 96)
    *slopes, masses = rules.masses_and_slopes(law, at)
    scores = [slope / np.maximum(masses, 1e-300) for slope in slopes]
    level = scores[0] * law.natural_slope() * LINKS[frame.model.link].slope(index)
    tilted = [level * (index - index.mean()) / index.std()] if np.ptp(index) > 0 else []
    stacked = np.stack([level, *tilted, *scores[1:]], axis=1)[..., 0]
    return list(map(Rule, standardised(law, at.values), masses[..., 0], stacked))


def standardised(law: Family, statistics: Array) -> Array:
    return (statistics - law.statistic(law.mean * law.trials)) / law.spread()


def width_for(efficiency: float, kernel: Kernel, frame: Frame, x: Array) -> float:
    """Judged on some typical rows, for the coefficients alone."""
    laws, scales = typical_laws(frame, x, TYPICAL_ROWS), bool(frame.model.family.scale_meaning)
    return most_resistant(efficiency, kernel, laws, len(laws[0].scores) - scales)
