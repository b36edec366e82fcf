"""A user's own law in a loaded fit. Its code is not saved, so a table of quantiles stands in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.model import Model
from mmdapps.core.parameters import Parameter
from mmdapps.distributions.law import Law, normal_levels

LEVELS = normal_levels(5, 0.02)


class OwnLaw(Law):
    draw = Model.draw

    def __init__(self, stored: dict[str, Any], parameters: Sequence[Parameter]) -> None:
        self.name, self.discrete, self.stored = stored["own"], stored["discrete"], stored
        self.parameters = tuple(parameters)

    @staticmethod
    def table(law: Law, values: Array) -> Array:
        return law.quantile(values, LEVELS)

    def simulate(self, values: Array, noise: Array) -> Array:
        table = np.array(self.stored["table"], dtype=float)
        draws = np.interp(special.ndtri(noise), special.ndtri(LEVELS), table)
        return draws.round() if self.discrete else draws

    def _absent(self, *arguments: Any, **named: Any) -> Any:
        raise ValueError(
            f"This needs the code of your own law, {self.name}. Pass it again: "
            "mmdapps.load(path, model=...)."
        )

    below = inverse = guess = peer = _absent

    def dump(self, values: Array) -> dict[str, Any]:
        return self.stored
