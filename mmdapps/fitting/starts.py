"""Starts for a simulator. A bounded loss is flat far from the data, and has false minima."""

import numpy as np
lazy from scipy import optimize

from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.covariance import influences
from mmdapps.core.embeddings import SimulatedEmbedding
from mmdapps.core.features import NystromFeatures
from mmdapps.core.kernels import Gaussian, Kernel
from mmdapps.core.model import Model
from mmdapps.core.noise import quasi_uniforms
from mmdapps.core.objectives import MarginalObjective, Sample
from mmdapps.core.optimizers import gauss_newton
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Settings
from mmdapps.core.scale import positive_scale, representatives, robust_scale

# In robust standard deviations for each √dimension.
WIDE, NARROW = 4.0, 1.25
PILOT_ROWS, PILOT_DRAWS, PILOT_LANDMARKS = 2048, 2048, 96
MORE_STARTS, SEARCH_DRAWS = 5, 512
GAIN = 1.5  # the ratio of standard errors that counts as clear
FEW_COLUMNS = 4  # with more, a narrow kernel finds too few rows near each other


def simulated_objective(
    model: Model,
    kernel: Kernel,
    points: Array,
    weights: Array,
    near: Array,
    draws: int,
    free_share: bool,
    rng: np.random.Generator,
    landmarks: int = 256,
) -> MarginalObjective:
    """The marginal objective, with landmarks that cover the data and the model at `near`."""
    values = Space(model.parameters).values(near)
    simulated = model.simulate(values, quasi_uniforms(512, model.noise, rng))
    candidates = np.vstack(
        [representatives(points[weights > 0], 1024), simulated[finite_rows(simulated)]]
    )
    features = NystromFeatures(kernel, candidates, rng, landmarks)
    embedding = SimulatedEmbedding(model, features, near, draws, rng)
    return MarginalObjective(embedding, Sample(features, points, weights), free_share)


def _pilot_objective(
    model: Model, kernel: Kernel, rows: Array, weights: Array, near: Array, rng: np.random.Generator
) -> MarginalObjective:
    return simulated_objective(
        model, kernel, rows, weights, near, PILOT_DRAWS, True, rng, PILOT_LANDMARKS
    )


def thinness(points: Array) -> float:
    """Below 1 if two columns are so nearly collinear that a kernel would miss their difference."""
    scale = robust_scale(points)
    if not 1 < len(scale) <= FEW_COLUMNS or not scale.all():
        return 1.0
    one, other = (points[:, index] / scale[index] for index in np.triu_indices(len(scale), 1))
    across = robust_scale(np.hstack([one + other, one - other])).min()  # √(2·(1 − |correlation|))
    return max(float(across), 0.03) if 0 < across < 0.9 else 1.0


def narrowing(
    model: Model, space: Space, x: Array, points: Array, widths: Array, settings: Settings
) -> float:
    """1, or a factor for `widths` that clearly lowers a standard error at x and raises none."""
    rows, errors = representatives(points, PILOT_ROWS), []
    if (thin := thinness(rows)) == 1:
        return 1.0
    for factor in 1, 0.7 * thin:
        kernel = settings.kernel.with_default_bandwidth(factor * widths)
        objective = _pilot_objective(
            model, kernel, rows, np.ones(len(rows)), x, np.random.default_rng(settings.seed)
        )
        errors.append(influences(objective, space, x).errors())
    wide, narrow = errors
    return factor if np.any(GAIN * narrow < wide) and not np.any(GAIN * wide < narrow) else 1.0


def robust_start(
    model: Model, space: Space, x: Array, points: Array, weights: Array, seed: int
) -> Array:
    """A narrow-kernel fit to the majority, reached from x by a wide kernel, or from nearby."""
    if not space.free.any():
        return x
    rows = representatives(np.column_stack([points, weights]), PILOT_ROWS)
    points, weights = rows[:, :-1], rows[:, -1]
    scale = positive_scale(points)
    rng = np.random.default_rng(seed)
    x = within_sight(model, space, x, points, scale, rng)

    def objective(width: float, near: Array) -> MarginalObjective:
        kernel = Gaussian(width * scale * np.sqrt(len(scale)))
        return _pilot_objective(model, kernel, points, weights, near, rng)

    wide = objective(WIDE, x)
    first = gauss_newton(wide, space, x, 1e-3).x
    width = NARROW * min(1.4 * thinness(points), 1)
    narrow = objective(width, first)
    # One long step can carry a parameter to where it has no effect, as in a tanh.
    if (lost := narrow.embedding.differences.steps > 1e6 * wide.embedding.differences.steps).any():
        first = np.where(lost & ~space.unitless, x, first)
        narrow = objective(width, first)
    best = gauss_newton(narrow, space, first, 1e-4)
    if not np.array_equal(woken := _woken(narrow, space, best.x, x), best.x):
        best = gauss_newton(narrow, space, woken, 1e-4)
    if best.value * len(points) < 3:  # as close as sampling error allows
        return best.x
    spread = np.where(
        space.unitless, 1.0, np.minimum(30 * wide.embedding.differences.steps, 10 + 10 * abs(x))
    )
    scattered = x + spread * rng.standard_normal((MORE_STARTS, len(x)))
    # A cluster of outliers also leads here, so most searches find nothing, and must be cheap.
    few = SimulatedEmbedding(model, narrow.sample.features, first, SEARCH_DRAWS, rng)
    rough = MarginalObjective(few, narrow.sample, True)
    for start in [x, *map(space.clip, scattered)]:
        other = gauss_newton(rough, space, start, 1e-3)
        if other.value < 0.98 * rough.at(best.x).value:
            other = gauss_newton(narrow, space, other.x, 1e-3)
            best = other if other.value < 0.95 * best.value else best
    return best.x


def _woken(objective: MarginalObjective, space: Space, x: Array, start: Array) -> Array:
    """x, with each logarithm that has no effect moved to the nearest place where it has one.

    A scale far below the data's is invisible, and no gradient leads away from there.
    """
    mean, jacobian = objective.embedding.at(x)
    asleep = space.free & space.unitless
    if asleep.any():
        asleep[asleep] = np.linalg.norm(jacobian(asleep), axis=1) < 1e-3
    for axis in np.flatnonzero(asleep):
        for distance in (sign * step for step in range(30) for sign in (1, -1)):
            moved = space.clip(np.where(np.arange(len(x)) == axis, start + distance, x))
            if np.linalg.norm(objective.embedding.mean(moved) - mean) > 5e-3:
                x, mean = moved, objective.embedding.mean(moved)
                break
    return x


def within_sight(
    model: Model, space: Space, x: Array, points: Array, scale: Array, rng: np.random.Generator
) -> Array:
    """x or, if the data are out of sight from there, a place with their centre and spread."""
    noise = quasi_uniforms(256, model.noise, rng)
    centre = np.median(points, axis=0)

    def placed(free: Array) -> Array:
        moved = x.copy()
        moved[space.free] = free
        return space.clip(moved)

    def mismatch(free: Array) -> float:
        draws = model.simulate(space.values(placed(free)), noise)
        draws = draws[(np.abs(draws) < 1e150).all(axis=1)]
        if len(draws) < len(noise) / 2:
            return 1e12
        spread = robust_scale(draws)
        shift = np.arcsinh((np.median(draws, axis=0) - centre) / (scale + 0.1 * spread))
        stretch = np.log(spread / scale + 1e-30)
        # The last term holds parameters that neither the centre nor the spread depends on.
        drift = (free - x[space.free])[space.unitless[space.free]]
        return float(np.mean(shift**2 + stretch**2) + 1e-3 * np.abs(drift).sum())

    if mismatch(x[space.free]) < 2:
        return x
    with np.errstate(all="ignore"):
        found = optimize.minimize(mismatch, x[space.free], method="Powell", options={"ftol": 1e-3})
    return placed(found.x)
