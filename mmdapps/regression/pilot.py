"""A rough fit to the majority of a few hundred rows, from which all rows are first judged."""

import math
from typing import NamedTuple

import numpy as np

from mmdapps.core import kernels
from mmdapps.core.arrays import Array
from mmdapps.core.optimizers import gauss_newton
from mmdapps.core.parameters import Space
from mmdapps.core.scale import NORMAL_MAD
from mmdapps.regression.families import Gaussian
from mmdapps.regression.frame import Frame
from mmdapps.regression.lens import NARROW, Lens, default_width, luck, moved
from mmdapps.regression.setting import Setting
from mmdapps.regression.starts import least_squares, ordinary_rows, trimmed_fit

ROUNDS, ROUGH_GAIN = 4, 1.0


class Pilot(NamedTuple):
    x: Array
    used: Array
    exact: bool = False  # most rows lie on it, to rounding error


def pilot(setting: Setting, robust: bool, seed: int) -> Pilot:
    whole, space, rows = setting.frame, setting.space, setting.sample
    frame, family, size = whole[rows], whole.model.family, len(whole.design)
    if robust:
        joint = None if family.discrete else frame.working - frame.offset
        kept = np.flatnonzero(ordinary_rows(setting.sampled, joint))
        frame, rows = frame[kept], rows[kept]
    used = np.zeros(len(whole.response), dtype=bool)
    used[rows] = True
    x = _first_guess(frame, space, seed)
    if frame.sparse:
        lens = Lens(kernels.Gaussian(default_width(frame, x)), False)
        return Pilot(lens.crept(frame, space, x, used[rows], ROUGH_GAIN, 8).x, used)
    if space.free[size:].any():
        x[-1] = 0.0
        spread, rounding = _spread(frame, x), 1e-6
        if family is Gaussian:
            rounding = 1e-13 * max(np.sort(np.abs(frame.response))[len(rows) * 3 // 4], 1e-90)
        ties = frame.grain and np.ptp(frame.law(x).mean) < frame.grain
        if spread <= rounding and not (family.discrete or ties):
            return Pilot(space.clip(_exact(frame, x, rounding)), used, True)
        for _ in range(3 * (family is not Gaussian)):
            x[-1] += 2 * family.scale_power * math.log(spread)
            spread = _spread(frame, x := space.clip(x))
        x[-1] += 2 * family.scale_power * math.log(max(spread, frame.grain))
    return Pilot(_narrowed(frame, space, space.clip(x)), used)


def _first_guess(frame: Frame, space: Space, seed: int) -> Array:
    """A linear fit to the working response. The user's start holds, unless it is far worse."""
    size, guesses = len(frame.design), []
    for start in [{}, space.start] if space.start else [{}]:
        given = np.array([p.coordinate(start.get(p.name, np.nan)) for p in space.parameters])
        given = np.where(space.free, given, space.lower)
        x, unset = np.where(np.isnan(given), 0, given), np.flatnonzero(np.isnan(given[:size]))
        design, target = frame.design[unset], frame.working - frame.index(x)
        if frame.sparse:
            x[unset] = least_squares(design, target, frame.weights)
            reach = float(np.mean(np.abs(target - x[unset] @ design)))
        else:
            x[unset], reach = trimmed_fit(design, target, np.random.default_rng([seed, 1]))
        guesses.append((reach, space.clip(x)))
    return guesses[-1 if guesses[-1][0] <= 4 * guesses[0][0] else 0][1]


def _exact(frame: Frame, x: Array, rounding: float) -> Array:
    law, size = frame.law(x), len(frame.design)
    on_it = (
        np.abs(law.statistic(frame.response) - law.statistic(law.mean)) <= rounding * law.spread()
    )
    x[:size] += least_squares(frame.design, frame.working - frame.index(x), on_it)
    x[-1] = 2 * law.scale_power * math.log(10 * rounding)
    return x


def _spread(frame: Frame, x: Array) -> float:
    """Of the residuals, as a multiple of what the family expects."""
    law = frame.law(x)
    gaps = np.abs(law.statistic(frame.response) - law.statistic(law.mean * law.trials))
    middle = min((len(gaps) + len(frame.design)) // 2, len(gaps) - 1)
    spread = float(np.partition(gaps / law.spread(), middle)[middle]) / NORMAL_MAD
    return min(max(spread, 1e-120), 1e120)


def _narrowed(frame: Frame, space: Space, x: Array) -> Array:
    """Under a narrow kernel, near outliers count for the unexplained share, not for the scale."""
    size, everything = len(frame.design), np.ones(len(frame.response), dtype=bool)
    for _ in range(ROUNDS):
        lens = Lens(kernels.Gaussian(NARROW * luck(frame, x)), not frame.grain)
        units = lens.units(frame, x)
        wider = 1.0 if space.free[size:].any() else max(_spread(frame, x), 1.0)
        x = gauss_newton(
            lens.objective(frame, units * wider, everything), space, x, ROUGH_GAIN, 8, False
        ).x
        if not moved(lens.units(frame, x), units):
            break
    x[size:] += 2 * frame.model.family.scale_power * math.log(luck(frame, x))
    return space.clip(x)
