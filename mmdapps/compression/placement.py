"""Free points moved down the gradient of D², and the best weights for given points."""

from typing import Any

import numpy as np
from scipy import linalg, optimize

from mmdapps.compression.target import Target
from mmdapps.core.arrays import Array
from mmdapps.core.kernels import Kernel, Radial

STEPS, EXACT_PAIRS, RIDGE = 150, 2**22, 1e-9


def check_movable(kernel: Kernel) -> None:
    if not all(isinstance(part, Radial) and part.norm == "l2" for part in kernel.parts):
        raise ValueError(
            f"Free points follow the kernel's gradient, which is not known for {kernel!r}. Use a "
            'built-in kernel with the "l2" norm, or subset=True.'
        )


def placed(data: Target, summary: Target, points: Array, weights: Array) -> Array:
    """The points moved to suit the summary, and then the rows themselves if they are few."""
    box = np.array([data.points.min(axis=0), data.points.max(axis=0)])
    centre = np.median(points, axis=0)  # gradients are differences, which a far origin would drown
    exact_steps = min(EXACT_PAIRS // (len(data.points) * len(points)), STEPS)
    for target, steps in (summary, STEPS), (data, exact_steps * (summary is not data)):
        if steps >= 5:
            centred = target._replace(points=target.points - centre)
            points = centre + _descend(centred, points - centre, weights, box - centre, steps)
    return np.clip(points, *box)


def _descend(target: Target, start: Array, weights: Array, box: Array, steps: int) -> Array:
    """By L-BFGS, within the box. A light point takes longer steps, since it feels less pull."""
    first: Any = target.kernel.parts[0]
    unit = first.widths(start.shape[1]) / np.sqrt(len(start) * weights[:, None] + 1e-2)

    def loss(moves: Array) -> tuple[float, Array]:
        points = start + unit * moves.reshape(start.shape)
        own, push = Target(target.kernel, points, weights).heights_and_gradients(points)
        cross, pull = target.heights_and_gradients(points)
        gradient = 2 * weights[:, None] * unit * (push - pull)
        return len(start) * weights @ (own - 2 * cross), len(start) * gradient.ravel()

    with np.errstate(over="ignore"):  # an outlier near the largest float leaves that side open
        bounds = optimize.Bounds(*(((end - start) / unit).ravel() for end in box))
    options = {"maxiter": steps, "maxfun": 2 * steps, "ftol": 1e-15, "gtol": 1e-12}
    found = optimize.minimize(
        loss, np.zeros(start.size), jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return start + unit * found.x.reshape(start.shape)


def best_weights(target: Target, points: Array) -> tuple[Array, float]:
    """Weights that are not negative and add up to 1, and their D² less a constant."""
    count, gram = len(points), target.kernel(points, points)
    ridge, stiffness = RIDGE * gram.trace(), 1e3 * gram.diagonal().mean()
    root = linalg.cholesky(gram + ridge * np.eye(count) + stiffness)
    heights = target.heights(points)
    wanted = linalg.solve_triangular(root, heights + stiffness, trans="T")
    weights = optimize.nnls(root, wanted, maxiter=50 * count)[0]
    weights /= weights.sum()
    return weights, float(weights @ gram @ weights - 2 * weights @ heights)
