"""A copula known only through a user's sampler."""

import numpy as np

from mmdapps.copulas.laws import Copula
from mmdapps.core.arrays import Array
from mmdapps.fitting.simulator import Simulator, StoredDraws

NEIGHBOURS = 512


class SampledCopula(Copula):
    dimension = 2

    def __init__(self, simulator: Simulator, values: Array) -> None:
        self.simulator, self.values, self.noise = simulator, values, simulator.noise

    def sample(self, noise: Array) -> Array:
        return np.clip(self.simulator.simulate(self.values, noise), 0, 1)

    @property
    def draw_count(self) -> int:
        if isinstance(self.simulator, StoredDraws):
            return len(self.simulator.draws)
        return super().draw_count

    def sample_given(self, asset: int, level: Array, noise: Array) -> Array:
        """Each point borrows its other coordinate from a draw with nearly the same level."""
        draws = self.draws[np.argsort(self.draws[:, asset])]
        rank = np.searchsorted(draws[:, asset], level)
        # The window narrows in the tails, where the conditional law changes fastest.
        window = np.clip(np.minimum(rank, len(draws) - rank), NEIGHBOURS // 8, NEIGHBOURS)
        first = np.clip(rank - window // 2, 0, len(draws) - window)
        points = draws[first + (noise[:, -1] * window).astype(int)]
        points[:, asset] = level
        return points


def check_sampler(simulator: Simulator, values: Array) -> None:
    """Refuse a sampler whose margins are not uniform."""
    draws = np.sort(simulator.trial_draws(values, 2), axis=0)
    gap = np.abs(draws - np.linspace(0, 1, len(draws))[:, None]).max()
    if not gap < 0.1:
        raise ValueError(
            "A copula's sampler must return two columns that are each uniform on [0, 1]. This one "
            f"has values from {np.nanmin(draws):.3g} to {np.nanmax(draws):.3g}, with medians "
            f"{np.nanmedian(draws, axis=0).round(3).tolist()}. Apply each margin's cdf."
        )
