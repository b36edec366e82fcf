"""MMD-Bayes by variational inference: a normal law with full covariance in the coordinates."""

import math

import numpy as np
import xarray as xr

from mmdapps.bayes.loss import lower_root
from mmdapps.bayes.runs import Run, until_interrupted
from mmdapps.bayes.target import Target
from mmdapps.bayes.tree import to_tree
from mmdapps.core.arrays import Array
from mmdapps.core.checks import MAX_REPLICATE_COUNT, check_count
from mmdapps.core.parallel import run_tasks
from mmdapps.results.warnings import ConvergenceWarning, warn

RATE, LONGEST_STEP = 0.2, 0.5  # the step is in the law's own standard deviations
DRIFT = 0.3  # between the last two quarters of the run, likewise
MOST_REDRAWS = 100


def _step(
    target: Target, mean: Array, root: Array, rate: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """A natural-gradient step on the evidence bound, from mirrored draws.

    The gradient is that of Roeder et al. (2017), which has no noise if the target is normal.
    """
    noise = rng.standard_normal((2 + len(mean) // 4, len(mean)))
    noise = np.vstack([noise, -noise])
    excess = noise.copy()  # a draw that the model does not allow pulls the law in
    for row, u in enumerate(noise):
        point = target.at(target.space.clip(mean + root @ u))
        if point.value < math.inf:
            gradient = point.slopes(target.space.free)[0]
            excess[row] = gradient @ root - u if np.isfinite(gradient).all() else u
    shift, bend = rate * excess.mean(axis=0), rate * excess.T @ noise / len(noise)
    sizes, axes = np.linalg.eigh((bend + bend.T) / 4)
    shift /= max(float(np.linalg.norm(shift)) / (2 * LONGEST_STEP), 1)
    shrink = axes * np.exp(-sizes.clip(-LONGEST_STEP, LONGEST_STEP)) @ axes.T
    return mean - root @ shift, root @ shrink


def sample(run: Run, *, beta: float | None = None, steps: int = 200) -> xr.DataTree:
    fit, priors, draws, rng, _, progress = run
    steps, target = check_count("steps", steps, 4, MAX_REPLICATE_COUNT), Target(fit, priors, beta)
    mean, root = target.laplace()

    def advance(number: int) -> tuple[Array, Array]:
        nonlocal mean, root
        mean, root = _step(target, mean, root, RATE / (1 + 4 * number / steps), rng)
        return mean, root @ root.T

    path = until_interrupted(run_tasks(advance, range(steps), "Steps", 1, progress), 4)[0]
    means, covariances = map(np.array, zip(*path[len(path) // 2 :], strict=True))
    mean, covariance = means.mean(axis=0), covariances.mean(axis=0)
    spreads = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    early, late = (
        part.mean(axis=0)
        for part in np.array_split(np.hstack([means / spreads.mean(axis=0), np.log(spreads)]), 2)
    )
    if np.abs(late - early).max() > DRIFT:
        warn(
            "The variational law was still moving. Try more steps=, narrower priors, or "
            'method="mcmc".',
            ConvergenceWarning,
        )
    root, kept = lower_root(covariance), list[Array]()
    for _ in range(MOST_REDRAWS):
        places = target.space.clip(mean + rng.standard_normal((draws, len(mean))) @ root.T)
        kept += [target.values(z) for z in places if target.allows(z)]
        if len(kept) >= draws:
            return to_tree(fit._names, np.array(kept[:draws]), method="vi", **target.facts)
    raise ValueError('The model allows next to none of the variational draws. Use method="mcmc".')
