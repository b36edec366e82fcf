"""A regression model: the law of a response, given a row's covariates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.parameters import Parameter
from mmdapps.regression.families import Family, part
from mmdapps.regression.links import LINKS

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Cases:
    """What is known of some rows before their responses."""

    columns: Sequence[str]
    design: Array  # (n, k)
    offset: Any = 0.0  # or (n,); added to the linear predictor
    trials: Any = 1.0  # or (n,)

    def __len__(self) -> int:
        return len(self.design)

    def __getitem__(self, rows: Any) -> Cases:
        return Cases(
            self.columns, *(part(a, rows) for a in (self.design, self.offset, self.trials))
        )


class RegressionModel(ABC):
    """`values` are those of `coefficients`. A model without a scale ignores that argument."""

    name: str

    @abstractmethod
    def coefficients(self, columns: Sequence[str]) -> tuple[Parameter, ...]: ...

    @abstractmethod
    def mean(self, values: Array, cases: Cases) -> Array:
        """The expected response; for a binomial, the chance of success in one trial."""

    @abstractmethod
    def draw(self, values: Array, scale: float, cases: Cases, rng: np.random.Generator) -> Array:
        """One response for each row."""


@dataclass(frozen=True)
class Linear(RegressionModel):
    """link(mean) = design·values + offset."""

    family: type[Family]
    link: str

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.family.name.replace('_', ' ')} regression with the {self.link} link"

    def coefficients(self, columns: Sequence[str]) -> tuple[Parameter, ...]:
        return tuple(map(Parameter, columns))

    def law(self, index: Array, scale: float = 1.0, trials: Any = 1.0) -> Family:
        """The rows' laws at these linear predictors."""
        mean, (low, high) = LINKS[self.link].mean(index), self.family.means
        return self.family(mean if high == np.inf else np.clip(mean, low, high), scale, trials)

    def mean(self, values: Array, cases: Cases) -> Array:
        return self.law(cases.design @ values + cases.offset).mean

    def draw(self, values: Array, scale: float, cases: Cases, rng: np.random.Generator) -> Array:
        if not scale:  # an exact fit
            return self.mean(values, cases)
        return self.law(cases.design @ values + cases.offset, scale, cases.trials).draw(rng)
