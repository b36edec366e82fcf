"""Drawing from a fitted copula, freely or under a stress on one asset."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mmdapps.copulas.laws import EDGE, Copula
from mmdapps.copulas.margins import Margin
from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice
from mmdapps.core.parameters import ends_of


@dataclass(frozen=True)
class Stress:
    """One asset held between `low` and `high`, which are equal for a point."""

    asset: int
    name: Hashable
    low: float
    high: float

    @classmethod
    def read(cls, given: Any, columns: Sequence[Hashable]) -> Stress | None:
        if given is None:
            return None
        if not hasattr(given, "items") or len(given) != 1:
            raise ValueError(
                f"given must name exactly one asset, as in {{{columns[0]!r}: -0.05}}, "
                f"not {given!r}."
            )
        ((name, value),) = given.items()
        check_choice("asset", name, columns)
        low, high = ends_of((value, value) if isinstance(value, Real) else value)
        if not low <= high:
            raise ValueError(
                f"given[{name!r}] must be a number, or (low, high) with None for no limit, "
                f"not {value!r}."
            )
        return cls(list(columns).index(name), name, low, high)

    def levels(self, margin: Margin) -> tuple[float, float]:
        low, high = margin.cdf(self.low)[0], margin.cdf(self.high)[1]
        if high < EDGE or low > 1 - EDGE:
            raise self.too_far(margin.quantiles[0], margin.quantiles[-1])
        return low, high

    def too_far(self, least: float, most: float) -> ValueError:
        return ValueError(
            f"The stress on {self.name!r}, {self.low:g} to {self.high:g}, is too far outside its "
            f"values, {least:g} to {most:g}. Is it in the same units?"
        )


def in_margins(points: Array, margins: Sequence[Margin]) -> Array:
    """(n, d) uniforms as (d, n) values."""
    return np.array([margin.quantile(u) for margin, u in zip(margins, points.T, strict=True)])


def scenarios(
    copula: Copula, views: Sequence[Sequence[Margin]], noise: Array, stress: Stress | None
) -> Iterator[Array]:
    """One set of draws, in each of several views of the margins. A stress is read in the first."""
    if stress is None:
        points = copula.sample(noise)
    else:
        low, high = stress.levels(views[0][stress.asset])
        points = copula.sample_given(stress.asset, low + (high - low) * noise[:, 0], noise)
    for margins in views:
        drawn = in_margins(points, margins)
        if stress:
            drawn[stress.asset] = np.clip(drawn[stress.asset], stress.low, stress.high)
        yield drawn.T
