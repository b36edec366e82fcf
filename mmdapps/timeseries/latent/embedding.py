"""The model's side of the objective, from simulated series that have the data's gaps."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mmdapps.core import tangents
from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.differences import Differences
from mmdapps.core.embeddings import REPLICATES, Embedding, Jacobian
from mmdapps.core.features import Features
from mmdapps.core.parameters import Space
from mmdapps.timeseries.latent.model import LatentModel

LEAD, SPAN = 32, 256  # steps of a simulated path that fill the first window, and that follow
SLOPE_DRAWS = 2**15

# From (path, step, d) series to a point for the window that ends at each step, or NaN.
View = Callable[[Array], Array]


@dataclass(frozen=True)
class Twins:
    """About `size` steps of frozen simulation, in paths that each copy the gaps of one stretch."""

    model: LatentModel
    series: Array  # with NaN at the flagged steps too
    size: int
    seed: int

    @cached_property
    def _gaps(self) -> Array:
        cycle = np.append(~finite_rows(self.series), np.ones(LEAD, dtype=bool))
        steps = self.size * min(len(cycle) / np.sum(~cycle), 4)
        count = REPLICATES * max(round(steps / (SPAN * REPLICATES)), 1)
        # Each of the REPLICATES parts covers the whole series.
        starts = (np.arange(count) * len(cycle) // count).reshape(-1, REPLICATES).T.ravel()
        return cycle.take(starts[:, None] + np.arange(LEAD + SPAN), mode="wrap")

    def paths(self, values: Array) -> Array:
        """A value that blew up becomes huge, so that it is not taken for a gap."""
        count, steps = self._gaps.shape
        paths = self.model.paths(values, count, steps, np.random.default_rng(self.seed))
        paths = np.fmax(np.fmin(paths, 1e100), -1e100)
        paths[self._gaps] = np.nan
        return paths


def windows(points: Array) -> Array:
    """The complete ones among the points of some twins, as rows."""
    columns = points[:, LEAD:].transpose(2, 0, 1).reshape(points.shape[2], -1)
    return columns.compress(~np.isnan(columns[0]), axis=1).T


@dataclass(frozen=True)
class PathEmbedding:
    """The mean features of the windows, and their slopes by wide differences."""

    twins: Twins
    space: Space
    view: View
    steps: Array
    _memory: dict[tuple[int, bytes], Any] = field(default_factory=dict, init=False)

    def on(self, **twins: Any) -> Self:
        return replace(self, twins=replace(self.twins, **twins))

    def resisting(self, narrowness: float) -> Self:
        """For a kernel that is this much narrower than the default."""
        return self

    def values(self, x: Array) -> Array:
        return Space(self.twins.model.parameters).values(x)

    def _seen(self, twins: Twins, x: Array) -> Any:
        groups = np.split(twins.paths(self.values(x)), REPLICATES)
        return [windows(self.view(paths)) for paths in groups]

    def seen(self, x: Array, most: float = np.inf) -> Any:
        """The windows' points in independent parts. Scores are kept, for other kernels to use."""
        twins = self.twins if self.twins.size <= most else replace(self.twins, size=int(most))
        if isinstance(self.view, Features):
            return self._seen(twins, x)
        if (key := (twins.size, x.tobytes())) not in self._memory:
            if len(self._memory) > 2 * len(x):
                del self._memory[next(iter(self._memory))]
            self._memory[key] = self._seen(twins, x)
        return self._memory[key]

    def points(self, x: Array) -> Array:
        return np.vstack(self.seen(x))

    def parts(self, x: Array, features: Features, most: float = np.inf) -> Array:
        """Independent estimates of μ(x)."""
        parts = self.seen(x, most)
        size = sum(map(len, parts)) / len(parts)
        means = np.array([features.total(part, np.ones(len(part))) / size for part in parts])
        # The parts differ in size, by their gaps, and that is no noise.
        return means + np.outer([1 - len(part) / size for part in parts], means.mean(axis=0))

    def slopes(self, x: Array, features: Features) -> Array:
        return Differences(self.space, self.steps).central(
            lambda at: self.parts(at, features, SLOPE_DRAWS).mean(axis=0), x, self.space.free
        )

    def observed(self, x: Array, weights: Array, free: Array) -> Array:
        """The matrix by which the view's dependence on the data multiplies the influences."""
        return np.eye(len(x))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_memory": {}}


class Tangent(tangents.Tangent):
    """μ to first order around x: frozen noise leaves a chaotic or jumping model rough.

    It takes over the slopes of the tangent `before`, if their differences reach this far.
    """

    def __init__(
        self, source: PathEmbedding, features: Features, x: Array, before: Tangent | None = None
    ) -> None:
        self.source, self.features, self.x = source, features, x
        self.parts = source.parts(x, features)
        self.centre = self.parts.mean(axis=0)
        if before and np.all(np.abs(x - before.taken_at) < source.steps / 2):
            self.slopes = before.slopes
            self.taken_at: Array = before.taken_at
        else:
            self.taken_at, self.slopes = x, np.zeros((len(x), len(self.centre)))
            self.slopes[source.space.free] = source.slopes(x, features)

    def replicates(self, x: Array) -> Array:
        return self.parts

    def sampled(self, x: Array, size: int, rng: np.random.Generator) -> tuple[Array, Jacobian]:
        fresh = self.source.on(seed=int(rng.integers(2**62)))
        return fresh.parts(x, self.features).mean(axis=0), self.slopes.__getitem__


class Ridge(Embedding):
    """For a profile: at each value of one coordinate, the tangent where the others fit best."""

    def __init__(self, tangent: Tangent, axis: int, space: Space) -> None:
        self.tangent, self.axis, self.space, self.centre = tangent, axis, space, tangent.x
        slopes, others = tangent.slopes, space.free & (np.arange(len(tangent.x)) != axis)
        self.direction = np.eye(len(others))[axis]
        sizes = np.linalg.norm(slopes[others], axis=1) + 1e-150
        self.direction[others] = -np.linalg.lstsq(slopes[others].T / sizes, slopes[axis])[0] / sizes

    def at(self, x: Array) -> tuple[Array, Jacobian]:
        axis, last = self.axis, self.tangent
        if x[axis] != last.x[axis]:
            anchor = self.space.clip(self.centre + (x - self.centre)[axis] * self.direction)
            anchor[axis] = x[axis]
            self.tangent = Tangent(last.source, last.features, anchor, last)
        return self.tangent.at(x)
