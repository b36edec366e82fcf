"""Windows of a few times each. A kernel on a whole long path would see next to nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.devices import kept_beside
from mmdapps.core.features import Features
from mmdapps.core.kernels import Kernel, Tiles
from mmdapps.sde.views import whitening

WIDTH, HIDDEN_WIDTH = 10, 5  # values in a window; hidden states show in higher moments
STRIDE = 4


def window_times(times: int, length: int, markov: bool) -> list[Array]:
    """Windows that overlap by one time. Longer memory needs sparser ones as well."""
    length, found, stride = min(length, times), list[Array](), 1
    while (reach := stride * (length - 1)) < times and not (found and (markov or not reach)):
        firsts = np.minimum(np.arange(0, max(times - 1, 1), max(reach, 1)), times - 1 - reach)
        found += [first + stride * np.arange(length) for first in firsts]
        stride *= STRIDE
    return found


@dataclass(frozen=True)
class Windows:
    columns: Array  # (window, width)
    centres: Array
    matrices: Array | None

    @classmethod
    def whole(cls, columns: int) -> Windows:
        return cls(np.arange(columns)[None], np.zeros((1, columns)), None)

    @classmethod
    def whitening(cls, draws: Array, data: Array, states: int, markov: bool) -> Windows:
        """Windows in which the (path, time × state) draws have unit covariance."""
        length = max((WIDTH if markov else HIDDEN_WIDTH) // states, 2)
        times = np.array(window_times(draws.shape[1] // states, length, markov))
        columns = (states * times[..., None] + np.arange(states)).reshape(len(times), -1)
        (edge, near, low, centre, high), (*_, least, _, most) = map(_quantiles, (draws, data))
        # Where many paths have died out, the survivors spread as widely as before.
        widest = np.maximum.accumulate((high - low).reshape(-1, states)).ravel()
        spread = np.where(edge == near, widest, high - low)
        # A few wild draws must not blur the rest.
        tame = np.clip(draws - centre, -3 * spread, 3 * spread).T
        mean = tame.mean(axis=1)
        parts = (tame - mean[:, None])[columns]
        floor = 1e-2 * (most - least) + 1e-9 * (np.abs(centre) + np.abs(most)) + 1e-50
        floor += 0.4 * widest * (edge == near)
        matrices = whitening(parts @ parts.swapaxes(1, 2) / len(draws), floor[columns])
        return cls(columns, (centre + mean)[columns], matrices)

    @property
    def width(self) -> int:
        return self.columns.shape[1]

    def each(self, points: Array) -> Iterator[Array]:
        own = (kept_beside(points, part) for part in (self.columns, self.centres, self.matrices))
        columns, centres, matrices = own
        for window in range(len(columns)):
            offsets = points.T[columns[window]] - centres[window, :, None]
            yield (offsets if matrices is None else matrices[window] @ offsets).T

    def pooled(self, points: Array) -> Array:
        return np.vstack(list(self.each(points)))

    def radius(self, points: Array) -> Array:
        """The root mean square over the windows."""
        squares = sum(np.einsum("ij,ij->i", z, z) for z in self.each(points))
        return np.sqrt(np.minimum(squares / len(self.columns), 1e200))


def _quantiles(values: Array) -> Array:
    """The least value, the 5% quantile and the quartiles of each column."""
    places = [max(len(values) * percent // 100, percent > 0) for percent in (0, 5, 25, 50, 75)]
    return np.sort(values.T).take(places, axis=1, mode="clip").T


@dataclass(frozen=True)
class WindowKernel(Kernel):
    """The mean of a kernel over the windows."""

    windows: Windows
    kernel: Kernel

    def tiles(self, x: Array, y: Array) -> Tiles:
        each = list(map(self.kernel.tiles, self.windows.each(x), self.windows.each(y)))
        return lambda rows, columns: np.mean([tile(rows, columns) for tile in each], axis=0)


class WindowFeatures(Features):
    """The features of a `WindowKernel`."""

    portable = True

    def __init__(self, windows: Windows, features: Features) -> None:
        self.windows, self.features = windows, features
        self._norm = np.sqrt(len(windows.columns))

    def total(self, points: Array, weights: Array) -> Array:
        totals = [self.features.total(z, weights) for z in self.windows.each(points)]
        return np.concatenate(totals) / self._norm

    def project(self, points: Array, directions: Array) -> Array:
        parts = np.split(directions / self._norm, len(self.windows.columns), axis=1)
        total = np.zeros((len(directions), len(points)))
        for z, part in zip(self.windows.each(points), parts, strict=True):
            total += self.features.project(z, part)
        return total
