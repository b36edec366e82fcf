"""How much of the likelihood's precision a kernel keeps, for any model with a density."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy import optimize

from mmdapps.core.arrays import Array
from mmdapps.core.differences import Differences
from mmdapps.core.kernels import Kernel
from mmdapps.core.model import Model
from mmdapps.core.noise import quasi_uniforms
from mmdapps.core.parameters import Space

NARROWEST, WIDEST = 0.3, 100.0  # for points whose scale is near 1
RULE_DRAWS = 2**11


class Rule(NamedTuple):
    """A law as (m, d) points with masses, and the log density's (k, m) derivatives there."""

    points: Array
    masses: Array
    scores: Array


def density_rule(model: Model, space: Space, x: Array) -> Rule:
    """From quasi-random draws at x, with scores along the free coordinates."""
    whole, noise = (
        Space(model.parameters),
        quasi_uniforms(RULE_DRAWS, model.noise, np.random.default_rng(0)),
    )
    points = model.simulate(whole.values(x), noise)

    def logs(at: Array) -> Array:
        found = model.log_density(whole.values(at), points)
        if found.shape != (RULE_DRAWS,) or not np.isfinite(found).all():
            raise ValueError(
                "efficiency needs a log_density that gives one finite number for each of the "
                "model's draws, also at nearby parameters. If the support moves with them, leave "
                "efficiency out."
            )
        return found

    steps = Differences.visible(lambda at: logs(at) / RULE_DRAWS**0.5, whole, x)
    scores = steps.central(logs, x, space.free)
    scores -= scores.mean(axis=1, keepdims=True)
    return Rule(points, np.full(RULE_DRAWS, 1 / RULE_DRAWS), scores)


def efficiencies(kernel: Kernel, rules: Sequence[Rule], free_share: bool = False) -> Array:
    """For each parameter, the likelihood's variance over the MMD's, with a row from each law.

    A `free_share` is below 1 in half of all clean fits, and then takes its part of the data.
    """
    information = curvature = spread = np.zeros(())
    for points, masses, scores in rules:
        slopes = scores * masses
        seen = np.vstack([slopes, masses]) @ kernel(points, points)
        pulls, mean = seen[:-1], seen[-1]
        shared = pulls - np.outer(pulls @ masses, mean / (mean @ masses))
        both = np.array([pulls - (pulls @ masses)[:, None], shared][: 1 + free_share])
        information, curvature = information + slopes @ scores.T, curvature + both @ slopes.T
        spread = spread + both * masses @ both.swapaxes(1, 2)
    inverse = np.linalg.inv(curvature)
    variances = np.einsum("sii->i", inverse @ spread @ inverse) / len(inverse)
    return np.linalg.inv(information).diagonal() / variances


def most_resistant(
    efficiency: float, kernel: Kernel, rules: Sequence[Rule], count: int, free_share: bool = False
) -> float:
    """The least bandwidth at which each of the first `count` parameters has this efficiency."""

    def least(bandwidth: float) -> float:
        found = efficiencies(kernel.with_default_bandwidth(bandwidth), rules, free_share)
        return float(found[:count].min())

    return least_bandwidth(efficiency, kernel, least)


def least_bandwidth(efficiency: float, kernel: Kernel, reached: Callable[[float], float]) -> float:
    """The least bandwidth at which the efficiency `reached` is enough."""

    def surplus(bandwidth: float) -> float:
        return reached(bandwidth) - efficiency

    # Efficiency need not rise all the way, so walk up to the first bandwidth that has enough.
    narrower, best = 0.0, -np.inf
    for bandwidth in np.geomspace(NARROWEST, WIDEST, 12):
        if (found := surplus(bandwidth)) >= 0:
            return (
                optimize.brentq(surplus, narrower, bandwidth, rtol=1e-3) if narrower else NARROWEST
            )
        narrower, best = bandwidth, max(best, found)
    raise ValueError(
        f"No bandwidth gives the {kernel!r} kernel an efficiency of {efficiency:g} in this model; "
        f"the most is {efficiency + best:.3f}. Ask for less, or try another kernel."
    )
