"""What one Euler step's mean and spread tell of any model: a guess, and what no data can show."""

from collections.abc import Callable

import numpy as np
lazy from scipy import optimize

from mmdapps.core.arrays import Array
from mmdapps.core.covariance import unidentified
from mmdapps.core.parameters import Space
from mmdapps.core.scale import NORMAL_MAD
from mmdapps.sde.equations import Equations
from mmdapps.sde.hops import Hops

MOST_BEGINS = 12
PROBED_STATES = 64
REMOTE = 1e30
Mismatch = Callable[[Array], Array]


def matched(model: Equations, space: Space, values: Array, hops: Hops, ends: Array) -> Array:
    """From `values` on, first the drift's parameters and then the rest. NaN ends have no say."""
    size, seen, roots = len(model.parameters), ~np.isnan(ends).any(axis=1), np.sqrt(hops.spans)
    limits = np.array([p.limits for p in space.parameters[:size]]).T
    moves = (ends - hops.starts)[seen] / roots
    units = np.median(np.abs(moves), axis=1, keepdims=True)
    units = np.where(units > 0, units, 1.0)

    def residuals(at: Array) -> Array:
        return (moves - model.coefficients(hops.starts, hops.times, at)[0][seen] * roots) / units

    def spreads(at: Array) -> Array:
        diffusion = model.coefficients(hops.starts, hops.times, at)[1][:, seen]
        return np.log(np.hypot.reduce(np.abs(diffusion), axis=0) / units + 1e-100)

    values = values[:size]
    free = space.free[:size] & [p.name not in space.start for p in model.parameters]
    in_drift = free & _slopes(residuals, values, np.ones(size, dtype=bool)).any(axis=1)
    if in_drift.any():
        values = _drift(residuals, values, in_drift, limits, np.median(np.abs(hops.starts), axis=1))
    wanted = np.log(np.abs(residuals(values)) / NORMAL_MAD + 1e-100)
    return _least_squares(
        lambda at: spreads(at) - wanted, values, free & ~in_drift, limits, "soft_l1"
    )[1]


def confounded(model: Equations, space: Space, hops: Hops, ends: Array) -> Array:
    """The parameters that can pass noise from one Brownian motion to another, and keep the law.

    Frozen paths do change with them, so a fit's own derivatives would take them for identified.
    This is a property of the equations, and is tested at arbitrary values.
    """
    rng, size, own = np.random.default_rng(0), len(space.free), len(model.parameters)
    which = rng.integers(len(hops), size=PROBED_STATES)
    hidden = Space(model.states)
    unseen = np.array([hidden.values(x) for x in rng.normal(size=(4, len(ends)))]).T
    states = np.where(np.isnan(ends[:, which]), unseen[:, which % 4], ends[:, which])
    x = space.clip(rng.uniform(-0.3, 0.3, size))
    shifts = 1e-6 * np.vstack([np.eye(size), -np.eye(size)])
    values = np.array([space.values(x + shift)[:own] for shift in shifts]).T
    times = hops.times[which] + hops.spans[which] * rng.random(len(which))
    drift, diffusion = model.coefficients(
        np.tile(states, 2 * size), np.tile(times, 2 * size), values.repeat(len(which), axis=1)
    )

    def flat(noise: Array) -> Array:
        both = np.vstack([drift, *noise]).reshape(-1, 2, size, len(which))
        sizes = np.abs(both).max(axis=(1, 2))[:, None] + 1e-300
        slopes = np.nan_to_num((both[:, 0] - both[:, 1]) / sizes).swapaxes(0, 1).reshape(size, -1)
        return unidentified(slopes @ slopes.T, 1e-10)

    with np.errstate(all="ignore"):
        return flat(np.einsum("min,mjn->ijn", diffusion, diffusion)) & ~flat(diffusion)


def _slopes(mismatch: Mismatch, values: Array, free: Array) -> Array:
    here, steps = mismatch(values), np.diag(1e-6 * np.abs(values) + 1e-9)[free]
    return np.nan_to_num([(mismatch(values + step) - here).ravel() / step.sum() for step in steps])


def _drift(residuals: Mismatch, values: Array, free: Array, limits: Array, sizes: Array) -> Array:
    # A parameter in a state's units, such as a capacity, may not be reached from 1.
    powers = sorted({round(np.log10(size)) for size in sizes if size > 0} - {-1, 0, 1})
    others = [10.0 ** (sign * power) for power in powers for sign in (1, -1)]
    axes = np.eye(len(values), dtype=bool)[free]
    begins = [np.where(axis, other, values).clip(*limits) for axis in axes for other in others]
    tried = [
        _least_squares(residuals, v, free, limits, "linear")
        for v in [values, *begins[:MOST_BEGINS]]
    ]
    least = min(cost for cost, _ in tried)
    values = next(found for cost, found in tried if cost <= 1.001 * least + 1e-6)

    def modest(at: Array) -> Array:
        effects = np.linalg.norm(_slopes(residuals, at, free), axis=1) * at[free]
        return np.concatenate([residuals(at).ravel(), 0.02 * effects])

    slopes = _slopes(residuals, values, free)
    directions = slopes / (np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-300)
    # Where the data leave a choice, huge terms that cancel would make the equations stiff.
    undecided = np.linalg.matrix_rank(directions, 1e-5) < len(axes)
    mismatch, loss = (modest, "linear") if undecided else (residuals, "soft_l1")
    values = _least_squares(mismatch, values, free, limits, loss)[1].copy()
    # A rate that ends at 0 could not be moved in logarithms, so it gets a visible size.
    slopes = np.sqrt(np.mean(_slopes(residuals, values, free) ** 2, axis=1))
    asleep = (limits[0, free] > 0) & (slopes > 0) & (slopes * values[free] < 0.01)
    values[free] = np.where(asleep, 1 / slopes, values[free])
    return values.clip(*limits)


def _least_squares(
    mismatch: Mismatch, values: Array, free: Array, limits: Array, loss: str
) -> tuple[float, Array]:
    """In the values themselves, not their logarithms: a drift is often linear in them."""

    def placed(own: Array) -> Array:
        moved = values.copy()
        moved[free] = own
        return moved

    def flat(own: Array) -> Array:
        return np.nan_to_num(mismatch(placed(own)), nan=1e50).clip(-1e50, 1e50).ravel()

    if not free.any():
        return 0.0, values
    options = {"x_scale": "jac", "loss": loss, "max_nfev": 60, "ftol": 1e-4, "gtol": None}
    # scipy scales its steps by the distance to a finite bound, and would leap to a remote one.
    bounds = np.where(np.abs(limits) < REMOTE, limits, np.copysign(np.inf, limits))[:, free]
    found = optimize.least_squares(flat, values[free], bounds=bounds, **options)
    return found.cost, placed(found.x.clip(*limits[:, free]))
