"""The copula families. Their search ranges lie within pyvinecopulib's, so any fit exports."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mmdapps.copulas.archimax import Archimax, MarshallOlkin
from mmdapps.copulas.elliptical import EllipticalPair
from mmdapps.copulas.generators import Exponential, Frank, GammaMixed, Joe
from mmdapps.copulas.laws import Copula, PairCopula, Reflected, rotated
from mmdapps.copulas.sampled import SampledCopula
from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice
from mmdapps.core.parameters import Parameter
from mmdapps.fitting.simulator import Simulator


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    parameters: tuple[Parameter, ...]
    build: Callable[..., Any]  # from the parameters' values to the copula
    guess: Callable[[float], Sequence[float]]  # a start, from Kendall's τ (from |τ| if it rotates)
    rotates: bool = True  # false if a parameter gives the sign of the dependence
    has_density: bool = True
    patch_width: float = 1.2  # in coordinates, for interpolation
    simulator: Simulator | None = None  # set for a user's family

    @property
    def is_flexible(self) -> bool:
        return self.rotates and len(self.parameters) > 1

    def copula(self, values: Array, rotation: int) -> Copula:
        return rotated(self.build(*map(float, values)), rotation)

    def rotations(self, tau: float) -> tuple[int, ...]:
        """Those that can have dependence of this sign, the usual one first."""
        return (0,) if not self.rotates else (0, 180) if tau >= 0 else (90, 270)

    def __reduce__(self) -> tuple[Any, ...]:
        return (as_family, (self.simulator,)) if self.simulator else (stored_family, (self.name,))


def _from(name: str, low: float, high: float) -> Parameter:
    """A parameter that starts at `low`, where the family becomes a simpler one."""
    return Parameter(name, low, search=(low or 1e-4, high), pad=1.0)


def _share(name: str, high: float = 1.0) -> Parameter:
    return Parameter(name, 0, 1, search=(1e-4, high), pad=0.5)


def _frank(theta: float) -> PairCopula:
    positive = Archimax(Frank(max(abs(theta), 1e-9)))
    return positive if theta >= 0 else Reflected(positive, False, True)


def _odds(tau: float) -> float:
    return tau / (1 - abs(tau))


RHO = Parameter("rho", -1, 1, search=(-0.99999, 0.99999))
DF = Parameter("df", 0, search=(2, 50), reciprocal=True)

_BUILT_IN = [
    Family(
        "gaussian", (RHO,), EllipticalPair, lambda t: [math.sin(math.pi * t / 2)], rotates=False
    ),
    Family(
        "student",
        (RHO, DF),
        EllipticalPair,
        lambda t: [math.sin(math.pi * t / 2), 5],
        rotates=False,
    ),
    Family(
        "clayton",
        (_from("theta", 0, 28),),
        lambda theta: Archimax(GammaMixed(Exponential(), theta)),
        lambda t: [2 * _odds(t)],
    ),
    Family(
        "gumbel",
        (_from("theta", 1, 50),),
        lambda theta: Archimax(Exponential(), theta),
        lambda t: [1 + _odds(t)],
    ),
    Family(
        "frank",
        (Parameter("theta", search=(-35, 35)),),
        _frank,
        lambda t: [4 * (t + _odds(t))],
        rotates=False,
        patch_width=4.0,
    ),
    Family(
        "joe",
        (_from("theta", 1, 30),),
        lambda theta: Archimax(Joe(theta)),
        lambda t: [1 + 1.9 * _odds(t)],
    ),
    Family(
        "bb1",
        (_from("theta", 0, 7), _from("delta", 1, 7)),
        lambda theta, delta: Archimax(GammaMixed(Exponential(), theta), delta),
        lambda t: [2 / math.sqrt(1 - t) - 2, 1 / math.sqrt(1 - t)],
    ),
    Family(
        "bb6",
        (_from("theta", 1, 6), _from("delta", 1, 8)),
        lambda theta, delta: Archimax(Joe(theta), delta),
        lambda t: [1 + t / 2, 1 + 0.7 * _odds(t)],
    ),
    Family(
        "bb7",
        (_from("theta", 1, 6), Parameter("delta", 0, search=(0.01, 25), pad=1.0)),
        lambda theta, delta: Archimax(GammaMixed(Joe(theta), delta)),
        lambda t: [1 + _odds(t), 1.3 * _odds(t)],
    ),
    Family(
        "bb8",
        (_from("theta", 1, 8), Parameter("delta", 0, 1, search=(1e-4, 1), pad=0.01)),
        lambda theta, delta: Archimax(Joe(theta, delta)),
        lambda t: [1.2 + 3.5 * _odds(t), 0.8],
        patch_width=1.6,
    ),
    Family(
        "tawn",
        (_share("psi1"), _share("psi2"), _from("theta", 1, 60)),
        lambda psi1, psi2, theta: Archimax(Exponential(), theta, psi1, psi2),
        lambda t: [0.7 + 0.3 * t, 0.7 + 0.3 * t, 1.05 + 1.3 * _odds(t)],
    ),
    Family(
        "marshall-olkin",
        (_share("theta", 0.9999), _share("delta", 0.9999)),
        MarshallOlkin,
        lambda t: [2 * t / (1 + t)] * 2,
        has_density=False,
    ),
]
FAMILIES = {family.name: family for family in _BUILT_IN}
WITH_DENSITY = tuple(family for family in _BUILT_IN if family.has_density)
INDEPENDENCE = Family("independence", (), partial(EllipticalPair, 0.0), lambda t: [], rotates=False)


def as_family(family: Any, also: Sequence[str] = ()) -> Family:
    """A family from its name or a user's sampler. `also` lists the caller's other names."""
    if isinstance(family, Simulator):
        return Family(
            family.name,
            family.parameters,
            lambda *values: SampledCopula(family, np.array(values)),
            lambda tau: family.typical_values().tolist(),
            rotates=False,
            has_density=False,
            simulator=family,
        )
    if not isinstance(family, str):
        raise TypeError(
            "The first argument must be a family's name or a mmdapps.Simulator, and the second the "
            f"data, not {type(family).__name__}."
        )
    name = family.lower().replace("_", "-").replace(" ", "-")
    check_choice("family", name, [*FAMILIES, *also])
    return FAMILIES[name]


def stored_family(name: str) -> Family:
    return INDEPENDENCE if name == INDEPENDENCE.name else as_family(name)
