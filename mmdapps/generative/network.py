"""The description of the default network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmdapps.core.checks import MAX_DIMENSION_COUNT, check_count


@dataclass(frozen=True)
class Network:
    """A linear map of normal noise plus a perceptron. It starts as a Gaussian fit to the data.

    Parameters
    ----------
    hidden : the width of each hidden layer.
    """

    hidden: Sequence[int]

    def __post_init__(self) -> None:
        widths = [self.hidden] if np.ndim(self.hidden) == 0 else self.hidden
        object.__setattr__(
            self,
            "hidden",
            tuple(check_count("A hidden layer's width", w, 1, MAX_DIMENSION_COUNT) for w in widths),
        )
