"""The kernel of a Gaussian fit: round once a pilot has whitened the columns."""

import math
from functools import partial
from typing import Any

import numpy as np
lazy from scipy import optimize

from mmdapps.core.arrays import Array
from mmdapps.core.efficiency import density_rule, least_bandwidth, most_resistant
from mmdapps.core.kernels import Gaussian, Kernel, Radial, Sum, is_built_in
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Settings
from mmdapps.core.whitened import Whitened, unwrapped
from mmdapps.distributions.gaussians.blend import blend
from mmdapps.distributions.gaussians.charts import Chart
from mmdapps.distributions.gaussians.components import Components, whitening
from mmdapps.distributions.gaussians.law import GaussianLaw

DETAIL, RATE_RATIO = 0.15, 3.0  # standard deviations that a kink is smoothed over


def has_closed_form(kernel: Kernel, width: int) -> bool:
    parts = unwrapped(kernel).parts
    return is_built_in(Sum(*parts)) and (width == 1 or all(vars(p)["norm"] == "l2" for p in parts))


def _rates(kernel: Radial, finest: float) -> list[tuple[float, float]]:
    """Weights and rates s such that the kernel is Σ weight·exp(−s·r²), down to r = `finest`."""
    if type(kernel) is Gaussian:
        return [(1.0, 1.0)]
    rates = RATE_RATIO ** np.arange(-8, max(math.log(finest**-2, RATE_RATIO), 4) + 1)
    r = np.append(0, np.geomspace(rates[-1] ** -0.5, 50, 200))
    heights = kernel.profile(r**2 if kernel.smooth else r.copy())
    weights = optimize.nnls(np.exp(-np.outer(r**2, rates)), heights, maxiter=10_000)[0]
    return [(w / weights.sum(), s) for w, s in zip(weights, rates, strict=True) if w > 1e-7]


def gaussian_parts(kernel: Kernel, pilot: Components) -> list[tuple[float, Array]]:
    """A built-in kernel as Σ weight·exp(−½ rᵀT⁻¹r): each weight and its T."""
    parts, width = [], pilot.means.shape[1]
    for outer in kernel.parts:
        matrix, size = getattr(outer, "matrix", np.eye(width)), getattr(outer, "weight", 1)
        inner: Any = unwrapped(outer).parts
        for part in inner:
            seen, count = matrix / part.widths(width), len(kernel.parts) * len(inner)
            spread = np.einsum("ij,kij->k", seen @ seen.T, pilot.covariances).min() / width
            root = np.linalg.inv(seen)
            rates = _rates(part, max(DETAIL * math.sqrt(spread), 1e-9))
            parts += [(size * weight / count, root.T @ root / (2 * rate)) for weight, rate in rates]
    return parts


def normal_efficiency(bandwidth: float, width: int, covariance: str, free_share: bool) -> float:
    """The least among a normal law's parameters, under a Gaussian kernel on whitened columns.

    A row z then has the weight exp(−β‖z‖²/2), and the moments are Gaussian integrals.
    """
    beta = 1 / (1 + bandwidth**2 / 2)
    ratio, once, twice = (1 + beta) ** 2 / (1 + 2 * beta), 1 / (1 + beta), 1 / (1 + 2 * beta)
    # The common scale's estimating function is the weight times β‖z‖² − d.
    square = (beta * twice) ** 2 * (width + 2) + width * (1 - 2 * beta * twice)
    variance = square * ratio ** (width / 2) - width * once**2
    common = 2 * variance / (beta * once**2 * (width + 2)) ** 2
    if free_share:  # in half of the fits it is then the weight times ‖z‖² − d / (1 + β)
        square = (width + 2) * twice**2 - 2 * width * once * twice + width * once**2
        common = (common + square * ratio ** (width / 2) / (2 * once**4)) / 2
    contrast = ratio ** (width / 2 + 2)
    own = common / width + contrast * (1 - 1 / width)
    worst = {"full": max(own, contrast), "diagonal": own, "isotropic": common}[covariance]
    return 1 / max(worst, ratio ** (width / 2 + 1))


def _efficient(law: GaussianLaw, settings: Settings, pilot: Components, kernel: Kernel) -> float:
    efficiency, space = settings.efficiency, Space(law.parameters, settings.constraints)
    assert efficiency
    if law.count == 1 and type(settings.kernel) is Gaussian:
        reached = partial(
            normal_efficiency,
            width=law.width,
            covariance=law.covariance,
            free_share=settings.robust,
        )
        return least_bandwidth(efficiency, settings.kernel, reached)
    rule = density_rule(law, space, space.coordinates(law.values(pilot)))
    return most_resistant(efficiency, kernel, [rule], len(rule.scores), settings.robust)


def default_kernel(law: GaussianLaw, settings: Settings, pilot: Components) -> Kernel:
    """The user's kernel if any part of it has a bandwidth, which is in the data's units."""
    kernel, width, pooled = settings.kernel, law.width, pilot.pooled()
    # The first keeps 95% of the efficiency; under the second a point explains most of a cloud.
    bandwidth = 2.3 * (width + 4) ** 0.25 if law.scales else 2 * math.sqrt(width + 1.25)
    if not all(part.needs_bandwidth for part in kernel.parts):
        return kernel.with_default_bandwidth(bandwidth * np.sqrt(pooled.diagonal()))
    space, parts = Space(law.parameters, settings.constraints), [(1.0, pooled)]
    if law.count > 1:
        parts = blend(Chart(law, space) if type(kernel) is Gaussian else None, pilot, bandwidth)
    centre = pilot.weights @ pilot.means
    seen = [Whitened(kernel, centre, whitening(shape), weight) for weight, shape in parts]
    kernel = Sum(*seen) if len(seen) > 1 else seen[0]
    if settings.efficiency and space.free.any():
        bandwidth = _efficient(law, settings, pilot, kernel)
    return kernel.with_default_bandwidth(bandwidth)
