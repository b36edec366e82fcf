"""What the kernel sees of a pair, uniforms or normal scores, and the features it sees them by."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.features import Features, NystromFeatures
from mmdapps.core.grid import GridFeatures, fits_on_grid
from mmdapps.core.kernels import Kernel, Radial, Sum

REACH = 5.0  # normal scores are clipped here; ranks get this far only past three million rows
# The default kernel is the mean over bandwidths γ, 2γ and 4γ on normal scores. Weak dependence is
# seen best from afar, and the shape of a thin cloud from close by. So γ follows |τ|, in a few
# steps that let fits share their tables.
BANDWIDTH_UP_TO_TAU = {0.35: 1.0, 0.6: 0.8, 0.72: 0.5, 1.0: 0.3}
WIDEST_UNGUARDED = 0.4  # with no rows flagged, only a narrow kernel resists outliers
NARROWEST = 0.1
UNIFORM_SCALE = 0.3  # about the standard deviation of a uniform


@dataclass(frozen=True)
class Scores:
    normal: bool

    @property
    def unit(self) -> float:
        return 1.0 if self.normal else UNIFORM_SCALE

    def of_normal(self, z: Array) -> Array:
        return np.minimum(np.maximum(z, -REACH), REACH) if self.normal else special.ndtr(z)

    def slope(self, z: Array) -> Array | float:
        """The derivative of the score in the uniform."""
        return np.sqrt(2 * np.pi) * np.exp(z * z / 2) if self.normal else 1.0

    def narrowest(self, kernel: Kernel) -> float:
        """The kernel's least bandwidth, as a distance between normal scores."""
        widths = [k.widths(2).min() for k in kernel.parts if isinstance(k, Radial)]
        return min(widths) / self.unit if widths else 0.4

    def completed(self, kernel: Kernel, tau: float, robust: bool) -> Kernel:
        """The kernel with the default bandwidths wherever it has none."""
        if not kernel.needs_bandwidth:
            return kernel
        least = next(width for most, width in BANDWIDTH_UP_TO_TAU.items() if abs(tau) <= most)
        return self.widened(kernel, least if robust else min(least, WIDEST_UNGUARDED))

    def widened(self, kernel: Kernel, least: float) -> Kernel:
        """The mean over bandwidths γ, 2γ and 4γ, where γ is `least` on normal scores."""
        widths = (round(self.unit * least * factor, 6) for factor in (1, 2, 4))
        return Sum(*map(kernel.with_default_bandwidth, widths))

    def check(self, kernel: Kernel) -> None:
        given = [part for part in kernel.parts if not part.needs_bandwidth]
        if given and self.narrowest(Sum(*given)) < NARROWEST:
            raise ValueError(
                f"The bandwidth of {kernel!r} is too small. It applies to the scores, not to the "
                f"returns, and must be at least {NARROWEST * self.unit:g}; leave it out for the "
                "default."
            )

    def features(self, kernel: Kernel) -> Features:
        if fits_on_grid(kernel):
            widths = [k.widths(1)[0] for k in kernel.parts if isinstance(k, Radial)]
            return GridFeatures(widths, *((-REACH, REACH) if self.normal else (0, 1)))
        rng = np.random.default_rng(0)
        candidates = self.of_normal(1.3 * rng.standard_normal((4096, 2)))
        return NystromFeatures(kernel, candidates, rng, most=384, tolerance=1e-6)
