"""A law on the line, as the core's Model. A fit needs only its cdf, its quantiles and a guess."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special
lazy from scipy import stats

from mmdapps.core.arrays import Array
from mmdapps.core.model import Model
from mmdapps.core.parameters import Parameter

INF = math.inf
Given = Mapping[str, float]


def real(name: str) -> Parameter:
    return Parameter(name)


def positive(name: str) -> Parameter:
    return Parameter(name, 0)


class Law(Model):
    """`below`, `inverse` and `peer` take the parameters one by one, and broadcast them."""

    noise = 1
    has_cdf = has_density = True
    ends: tuple[float, float] = (-INF, INF)  # no parameter takes the support beyond them

    @abstractmethod
    def below(self, x: Array, *values: Any) -> Array:
        """P(X ≤ x), for x between the ends; a whole number if the law is discrete."""

    @abstractmethod
    def inverse(self, levels: Array, *values: Any) -> Array:
        """The least x at which `below` reaches each level."""

    @abstractmethod
    def guess(self, x: Array, given: Given) -> Sequence[Any]:
        """Rough values of the parameters, for each row of x: a sorted sample without outliers."""

    def peer(self, *values: Any) -> tuple[str, dict[str, Any]]:
        """The name of this law in scipy.stats, and its keywords there."""
        raise ValueError(f"scipy.stats has no {self.name} law.")

    def _in_scipy(self, values: Array) -> tuple[Any, dict[str, Any]]:
        name, keywords = self.peer(*self.listed(values))
        return getattr(stats, name), keywords

    def to_scipy(self, values: Array) -> Any:
        law, keywords = self._in_scipy(values)
        return law(**keywords)

    def listed(self, values: Iterable[Any]) -> list[Any]:
        """With whole numbers rid of their coordinates' rounding errors."""
        pairs = zip(self.parameters, values, strict=True)
        return [value.round() if parameter.integer else value for parameter, value in pairs]

    def cdf(self, values: Array, x: Array) -> Array:
        low, high = self.ends
        inside = np.minimum(np.maximum(x, max(low, -1e300)), min(high, 1e300))
        if not self.discrete:
            return self.below(inside, *self.listed(values))
        return self.below(np.floor(np.minimum(inside, 2.0**62)), *self.listed(values)) * (x >= low)

    def quantile(self, values: Array, levels: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.maximum(self.inverse(levels, *self.listed(values)), self.ends[0])

    def cell_edges(self, values: Array, levels: Array) -> Array:
        """Quantiles, but one wide cell for a pole, whose scores change with the least move."""
        edges = self.quantile(values, levels)
        density = np.diff(levels) / np.diff(edges)
        peak = density.argmax()
        if self.discrete or not 0.05 < levels[peak] < 0.95:
            return edges
        pole = density[peak] > 2.5 * density[[peak - 2, peak + 2]].max()
        return np.delete(edges, np.arange(peak - 1, peak + 3)) if pole else edges

    def simulate(self, values: Array, noise: Array) -> Array:
        return self.quantile(values, noise[:, 0])[:, None]

    def draw(self, values: Array, count: int, rng: np.random.Generator) -> Array:
        law, keywords = self._in_scipy(values)
        return law.rvs(size=(count, 1), random_state=rng, **keywords).astype(float)

    def log_density(self, values: Array, points: Array) -> Array:
        law, keywords = self._in_scipy(values)
        return (law.logpmf if self.discrete else law.logpdf)(points[:, 0], **keywords)

    def dump(self, values: Array) -> dict[str, Any]:
        return {"family": self.name}


def normal_levels(reach: float, step: float) -> Array:
    """Probabilities whose normal scores are evenly spaced, out to ±reach."""
    count = math.ceil(reach / step)
    return special.ndtr(step * np.arange(-count, count + 1))


def invert(
    function: Callable[[Array], Array], targets: Array, grid: Array, steps: int = 5
) -> Array:
    """Where a smooth increasing function meets each target, within the ends of `grid`.

    A table on the grid brackets each root, and secant steps within the bracket polish it.
    """
    table = np.fmax.accumulate(np.nan_to_num(function(grid), nan=-1e300))
    wanted = np.clip(targets, table[0], table[-1])
    upper = np.clip(np.searchsorted(table, wanted), 1, len(grid) - 1)
    low, high = grid[upper - 1], grid[upper]
    before, here = low, high
    missed, misses = table[upper - 1] - wanted, table[upper] - wanted
    with np.errstate(all="ignore"):
        for step in range(steps):
            moved = here - misses * (here - before) / (misses - missed)
            before, here = here, np.clip(np.where(np.isfinite(moved), moved, here), low, high)
            if step < steps - 1:
                missed, misses = misses, function(here) - wanted
    return here
