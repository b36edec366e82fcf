"""The alpha-stable law. scipy's takes milliseconds a point, so the cdf is computed here.

The formulas are Nolan's (1997), in his continuous parametrisation S0, and the draws are those of
Chambers, Mallows and Stuck (1976).
"""

import math
from typing import Any

import numpy as np
from scipy import special
lazy from scipy import stats

from mmdapps.core.arrays import Array, chunks
from mmdapps.core.model import Model
from mmdapps.core.parameters import Parameter
from mmdapps.distributions.families import LOC, SCALE, Peer, centre_and_spread
from mmdapps.distributions.law import Given, Law, invert

OFF_ONE = 1e-6  # the formulas divide by alpha − 1, and the law is continuous there
LOGITS = np.linspace(-40, 40, 161)
# A tanh-sinh rule on (0, 1). Its nodes crowd at both ends, where the integrand turns.
_TURNS = 0.1 * np.arange(-28, 29)
NODES = special.expit(np.pi * np.sinh(_TURNS))
WEIGHTS = np.cosh(_TURNS) * NODES * NODES[::-1]
WEIGHTS /= WEIGHTS.sum()


def _shape(alpha: float, beta: float) -> tuple[float, float]:
    """alpha, kept off 1, and β·tan(πα/2)."""
    alpha = alpha if abs(alpha - 1) > OFF_ONE else 1 + OFF_ONE
    return alpha, beta * math.tan(math.pi * alpha / 2)


def _beyond(distances: Array, alpha: float, tilt: float) -> Array:
    """P(X > d − tilt) for each distance d ≥ 0: an integral over an angle, split where it turns."""
    width = math.pi / 2 + math.atan(tilt) / alpha
    if width < 1e-14:
        return np.zeros(len(distances))
    power, slack = alpha / (alpha - 1), max(math.pi - alpha * width, 0)

    def log_ratio(done: Array, left: Array) -> Array:
        """Nolan's log V, times (1 − α)/α so that it rises. The angle is `done` of the way."""
        cosine, rest = np.sin(width * left), slack + alpha * width * left
        sine = np.sin(np.minimum(alpha * width * done, rest))
        third = np.sin(np.minimum(rest - width * left, alpha * width * done + width * left))
        rising = np.log(sine / cosine) - np.log(np.maximum(third, 1e-300) / cosine) / power
        return rising + math.log1p(tilt**2) / (2 * alpha)

    logs = np.log(np.maximum(distances, 1e-300))
    turn = invert(lambda t: log_ratio(special.expit(t), special.expit(-t)), logs, LOGITS)
    before, after = special.expit(turn)[:, None], special.expit(-turn)[:, None]
    done = np.hstack([before * NODES, before + after * NODES])
    left = np.hstack([after + before * NODES[::-1], after * NODES[::-1]])
    heights = -np.exp(np.minimum(power * (logs[:, None] - log_ratio(done, left)), 50))
    heights = np.exp(heights) if alpha > 1 else -np.expm1(heights)
    return width / math.pi * (heights * np.hstack([before * WEIGHTS, after * WEIGHTS])).sum(axis=1)


def _standard_cdf(x: Array, alpha: float, beta: float) -> Array:
    alpha, tilt = _shape(alpha, beta)
    found = np.empty(len(x))
    for part in chunks(len(x), 512):
        distances, own = x[part] + tilt, found[part]
        right = distances >= 0
        own[right] = 1 - _beyond(distances[right], alpha, tilt)
        own[~right] = _beyond(-distances[~right], alpha, -tilt)
    return found


class Stable(Law):
    name, noise, has_density = "stable", 2, False
    parameters = (
        Parameter("alpha", 0, 2, search=(0.2, 2), pad=0.2),
        Parameter("beta", -1, 1, search=(-1, 1), pad=0.5),
        LOC,
        SCALE,
    )
    draw = Model.draw

    def _shift(self, alpha: float, beta: float, scale: float) -> float:
        """S0's location less this law's `loc`."""
        return 0.0

    def below(self, x: Array, *values: Any) -> Array:
        if np.ndim(values[0]):
            return np.array([self.below(x, *one) for one in np.hstack(values)])
        alpha, beta, loc, scale = values
        standard = (np.ravel(x) - loc - self._shift(alpha, beta, scale)) / scale
        return _standard_cdf(standard, alpha, beta).reshape(np.shape(x))

    def inverse(self, levels: Array, alpha: Any, beta: Any, loc: Any, scale: Any) -> Array:
        def scores(t: Array) -> Array:
            return special.ndtri(_standard_cdf(np.sinh(t), alpha, beta).clip(1e-300, 1 - 1e-16))

        grid = np.sinh(np.linspace(-1, 1, 65) * math.asinh(36 / alpha))
        wanted = special.ndtri(levels)
        found = np.where(np.isinf(wanted), wanted, np.sinh(invert(scores, wanted, grid)))
        return loc + self._shift(alpha, beta, scale) + scale * found

    def simulate(self, values: Array, noise: Array) -> Array:
        (alpha, tilt), (_, beta, loc, scale) = _shape(*values[:2]), values
        angle, wait = np.pi * (noise[:, :1] - 0.5), -np.log(noise[:, 1:])
        turned = alpha * angle + math.atan(tilt)
        size = (math.hypot(1, tilt) / np.cos(angle)) ** (1 / alpha)
        standard = size * np.sin(turned) * (np.cos(angle - turned) / wait) ** (1 / alpha - 1)
        return loc + self._shift(alpha, beta, scale) + scale * (standard - tilt)

    def guess(self, x: Array, given: Given) -> Any:
        centre, spread = centre_and_spread(x)
        alpha, beta = given.get("alpha", np.array([[0.8], [1.6]])), given.get("beta", 0.0)
        return alpha, beta, centre, spread / (1.1 + 0.6 / alpha**3)

    def peer(self, alpha: Any, beta: Any, loc: Any, scale: Any) -> Peer:
        loc += self._shift(alpha, beta, scale)
        if stats.levy_stable.parameterization == "S1":  # a frozen distribution copies this setting
            loc -= _to_s0(alpha, beta, scale)
        return "levy_stable", {"alpha": alpha, "beta": beta, "loc": loc, "scale": scale}


def _to_s0(alpha: float, beta: float, scale: float) -> float:
    turn = 2 / math.pi * math.log(scale) if alpha == 1 else math.tan(math.pi * alpha / 2)
    return beta * scale * turn


class ScipyStable(Stable):
    """scipy.stats.levy_stable, whose location is that of the parametrisation S1."""

    name = "levy_stable"

    def _shift(self, alpha: float, beta: float, scale: float) -> float:
        return _to_s0(alpha, beta, scale)
