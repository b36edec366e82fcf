"""The multivariate normal, the point mass and the Gaussian mixture, as one model."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice, check_count
from mmdapps.core.problem import Problem, Rows, Settings
from mmdapps.distributions.gaussians.law import GaussianLaw
from mmdapps.distributions.gaussians.problem import GaussianProblem

MOST_PARAMETERS, MOST_COLUMNS = 1325, 500  # the first is a full covariance of 50 columns
MAX_COMPONENT_COUNT = 50


class GaussianModel(GaussianLaw):
    def problem(self, rows: Rows, settings: Settings) -> Problem:
        return GaussianProblem(rows, settings, self)

    def moments(self, values: Array) -> dict[str, Array]:
        """The "mean" and "covariance"; a mixture has one for each of its "weights"."""
        weights, means, covariances = self.components(values)
        if self.count == 1:
            return {"mean": means[0], "covariance": covariances[0]}
        return {"weights": weights, "mean": means, "covariance": covariances}

    def dump(self) -> dict[str, Any]:
        return {"covariance": self.covariance, "components": self.count}


def restore(stored: Mapping[str, Any], columns: Sequence[Hashable]) -> GaussianModel:
    return _model(columns, stored["covariance"], stored["components"])


def _model(columns: Sequence[Hashable], covariance: str, count: int = 1) -> GaussianModel:
    width = len(columns)
    parameters = count * (width * (width + 3) // 2 + 1) - 1 if covariance == "full" else 0
    if width > MOST_COLUMNS or parameters > MOST_PARAMETERS:
        raise ValueError(
            f"{width:,} columns are too many. Full covariances may have {MOST_PARAMETERS:,} "
            "parameters in all, which is one normal law of 50 columns; a diagonal or isotropic "
            f"one, or a point mass, may have {MOST_COLUMNS} columns."
        )
    return GaussianModel(tuple(columns), covariance, count)


@dataclass(frozen=True)
class MultivariateNormal:
    """A normal law whose `covariance` is "full", "diagonal" or "isotropic".

    Its parameters are ``loc[a]``, ``scale[a]`` and ``rho[a,b]`` for columns a and b. An isotropic
    law has a single ``scale``.
    """

    covariance: str = "full"

    def __post_init__(self) -> None:
        check_choice("covariance", self.covariance, ["full", "diagonal", "isotropic"])

    def on(self, columns: Sequence[Hashable]) -> GaussianModel:
        return _model(columns, self.covariance)


@dataclass(frozen=True)
class PointMass:
    """All the mass at ``loc``. Fitted to scattered data, it is a robust centre."""

    def on(self, columns: Sequence[Hashable]) -> GaussianModel:
        return _model(columns, "zero")


@dataclass(frozen=True)
class GaussianMixture:
    """A mixture of k normal laws with full covariances, in the order of their first mean.

    Its parameters are ``weight1``, ``loc1[a]``, ``scale1[a]``, ``rho1[a,b]`` and so on. The last
    weight is what the others leave.
    """

    k: int = 2

    def __post_init__(self) -> None:
        check_count("k", self.k, 1, MAX_COMPONENT_COUNT)

    def on(self, columns: Sequence[Hashable]) -> GaussianModel:
        return _model(columns, "full", self.k)
