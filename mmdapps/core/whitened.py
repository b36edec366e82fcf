"""A kernel that sees the columns after a linear map, such as one that decorrelates them."""

from dataclasses import dataclass, replace

import numpy as np

from mmdapps.core.arrays import Array, beside
from mmdapps.core.distances import FARTHEST
from mmdapps.core.kernels import Bandwidth, Kernel, Sum, Tiles


@dataclass(frozen=True, eq=False, repr=False)
class Whitened(Kernel):
    """`inner` on the points (x − centre) @ matrix. The centre only guards against rounding.

    In a sum, the parts' `weight`s have the mean 1.
    """

    inner: Kernel
    centre: Array
    matrix: Array
    weight: float = 1.0

    def tiles(self, x: Array, y: Array) -> Tiles:
        reach = FARTHEST / np.abs(self.matrix).max(axis=1)
        centre, reach, matrix = (beside(x, own) for own in (self.centre, reach, self.matrix))
        x, y = (np.clip(z - centre, -reach, reach) @ matrix for z in (x, y))
        tile = self.inner.tiles(x, y)
        return tile if self.weight == 1 else lambda rows, columns: self.weight * tile(rows, columns)

    @property
    def needs_bandwidth(self) -> bool:
        return self.inner.needs_bandwidth

    def with_default_bandwidth(self, bandwidth: Bandwidth) -> Kernel:
        return replace(self, inner=self.inner.with_default_bandwidth(bandwidth))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Whitened)
            and (self.inner, self.weight) == (other.inner, other.weight)
            and np.array_equal(self.matrix, other.matrix)
        )

    def __hash__(self) -> int:
        return hash(self.inner)

    def __repr__(self) -> str:
        return f"{self.inner!r} on whitened columns"


def unwrapped(kernel: Kernel) -> Kernel:
    """The kernel without the maps of its parts."""
    parts = [part.inner if isinstance(part, Whitened) else part for part in kernel.parts]
    return Sum(*parts) if len(parts) > 1 else parts[0]
