"""The present rows of a linear model, in the coordinates that the optimiser moves."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.devices import current_device, kept
from mmdapps.core.parameters import Parameter
from mmdapps.regression.families import Family, Gaussian, Logistic, Poisson, part
from mmdapps.regression.links import LINKS
from mmdapps.regression.model import Linear

SPARSE = 0.3
VAST = 1e6  # times the usual count
WILD = 1e6  # standard deviations of the covariates. No row is believed so far out


@dataclass(frozen=True)
class Frame:
    """Coordinates x are those of the design, then that of the scale if the family has one."""

    model: Linear
    scale: Parameter
    design: Array  # (k, n)
    response: Array
    offset: Any
    trials: Any
    weights: Array
    grain: float  # half the step between the values of a response that has only a few
    telling: float  # the share of rows off the end of the range at which most counts lie

    def __getitem__(self, rows: Any) -> Frame:
        design = self.design[:, rows] if isinstance(rows, slice) else self.design.take(rows, axis=1)
        y, offset, trials = self.response[rows], part(self.offset, rows), part(self.trials, rows)
        constants = self.grain, self.telling
        return Frame(
            self.model, self.scale, design, y, offset, trials, self.weights[rows], *constants
        )

    def placed(self) -> Frame:
        """With what an objective reads on the current device."""
        if not current_device().gpu:
            return self
        names = "design", "response", "offset", "trials"
        return replace(self, **{name: kept(getattr(self, name)) for name in names})

    @property
    def binary(self) -> bool:
        return self.model.family is Logistic

    @property
    def plain(self) -> bool:
        """Whether this is the linear model with normal errors."""
        return self.model.family is Gaussian and self.model.link == "identity"

    @property
    def sparse(self) -> bool:
        """Whether the response is a few events among rows with none. No majority is then bad."""
        return self.binary or self.telling < SPARSE

    @cached_property
    def working(self) -> Array:
        """The index that each response suggests by itself."""
        softened = self.model.family(self.response, trials=self.trials).softened(self.response)
        if self.model.family is Gaussian and not self.plain:
            least = 0.01 * np.median(np.abs(softened[softened != 0]))
            size = np.maximum(np.abs(softened), least)
            softened = np.where(softened > 0, size, size / 2 if self.model.link == "log" else -size)
        return LINKS[self.model.link].of(softened)

    def index(self, x: Array) -> Array:
        index = x[: len(self.design)] @ self.design
        return index + self.offset if np.ndim(self.offset) else index

    def scale_at(self, x: Array) -> float:
        return self.scale.value(float(x[-1])) if len(x) > len(self.design) else 1.0

    def law(self, x: Array, index: Array | None = None) -> Family:
        index = self.index(x) if index is None else index
        return self.model.law(index, self.scale_at(x), self.trials)

    def precision(self, law: Family, index: Array) -> Any:
        """Each row's Fisher information on its index."""
        root = LINKS[self.model.link].slope(index) * law.natural_slope() * law.spread()
        return (root / self.slack(law)) ** 2

    def slack(self, law: Family) -> Any:
        """A factor on each row's spread, where the law is sharper than is of any use.

        A tied majority would shrink the scale to 0, and a vast count leave the others no digits.
        """
        if self.grain:
            return max(self.grain / law.scale, 1.0)
        if type(law) is not Poisson or law.mean.max(initial=0) < VAST:
            return 1.0
        return np.sqrt(np.maximum(law.mean / (VAST * max(np.median(self.response), 1)), 1))
