"""The stochastic volatility model."""

import math
from typing import Any

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.parameters import Parameter
from mmdapps.timeseries.filtered import term
from mmdapps.timeseries.latent import recursions
from mmdapps.timeseries.latent.chains import ChainModel
from mmdapps.timeseries.latent.scores import Chain
from mmdapps.timeseries.spikes import centre_and_spread

REACH, MOST_NODES = 4.8, 100  # of the grid for h on each side: in its deviations, and in number


class StochasticVolatility(ChainModel):
    """x[t] = mean + scale·exp(h[t]/2)·z[t] and h[t] = phi·h[t−1] + sigma·e[t], for normal z and e.

    `scale` is the median volatility. Some write mu for 2·log(scale).
    """

    name, for_returns, least_rows, modes, doubt = "stochastic volatility", True, 100, 1, 2e-3
    parameters = (
        Parameter("mean"),
        Parameter("scale", 0.0),
        Parameter("phi", -1.0, 1.0, search=(-0.99, 0.9995)),
        Parameter("sigma", 0.0, search=(1e-3, 5.0)),
    )

    def chains(self, rows: Array) -> Chain:
        """h on an even grid, where the trapezoidal rule is all but exact for a normal law."""
        mean, scale, phi, sigma = rows.T[..., None]
        spread = sigma / np.sqrt(1 - phi**2)
        spacing = np.maximum(1.3 * sigma / np.hypot(1, sigma), REACH * spread / MOST_NODES)
        side = math.ceil((REACH * spread / spacing)[0, 0])
        h = spacing * np.arange(-side, side + 1)
        first = special.softmax(-((h / spread) ** 2) / 2, axis=1)
        shocks = (h / sigma)[:, None] - (phi * h / sigma)[..., None]
        moves = special.softmax(-(shocks**2) / 2, axis=2)
        return Chain(first, moves, mean + 0 * h, np.log(scale) + h.clip(-80, 80) / 2)

    def guesses(self, seen: Array) -> list[Array]:
        return [np.array([*centre_and_spread(seen), 0.95, 0.25])]

    def origin(self, values: Array, series: Array, rng: np.random.Generator) -> Array:
        """The next step's possible volatilities, as logarithms, and their chances."""
        return np.array([self.chain(values).logs, self.filter(values).run(series.T)[1]])

    def forecast(
        self, values: Array, origin: Array, steps: int, count: int, rng: np.random.Generator
    ) -> Array:
        logs = rng.choice(origin[0], count, p=origin[1] / origin[1].sum())
        return _paths(values, 2 * (logs - math.log(values[1])), steps, rng)

    def moments(self, values: Array, origin: Array, steps: int) -> tuple[Array, Array]:
        mean, scale, phi, sigma = values
        kept = phi ** np.arange(steps)
        levels = np.exp(np.outer(kept, 2 * (origin[0] - math.log(scale)))) @ origin[1]
        spreads = scale * np.sqrt(levels) * np.exp(sigma**2 * (1 - kept**2) / (1 - phi**2) / 4)
        return np.full((steps, 1), mean), spreads[:, None]

    def paths(self, values: Array, count: int, steps: int, rng: np.random.Generator) -> Array:
        spread = values[3] / math.sqrt(1 - values[2] ** 2)
        return _paths(values, spread * rng.standard_normal(count), steps, rng)

    def equation(self, values: Array) -> list[str]:
        mean, scale, phi, sigma = values
        return [
            f"x[t] = {mean:.4g}{term(scale, 'exp(h[t] / 2) z[t]')}",
            f"h[t] = {phi:.4g} h[t-1]{term(sigma, 'e[t]')}",
            "z and e are independent standard normal",
        ]

    def dump(self, values: Array) -> dict[str, Any]:
        return {}

    def __repr__(self) -> str:
        return "StochasticVolatility()"


def _paths(values: Array, first: Array, steps: int, rng: np.random.Generator) -> Array:
    """From these values of h."""
    mean, scale, phi, sigma = values
    h = sigma * rng.standard_normal((len(first), steps))
    h[:, 0] = first
    recursions.accumulate(h, phi)
    return (mean + scale * np.exp(h.clip(-80, 80) / 2) * rng.standard_normal(h.shape))[..., None]
