"""Candidate pilots for a Gaussian mixture: trimmed EM from several sets of seeds, all at once."""

import math

import numpy as np
from scipy import special
lazy from scipy.spatial import distance

from mmdapps.core.arrays import Array
from mmdapps.core.scale import thinned
from mmdapps.distributions.gaussians.components import Components, whitening
from mmdapps.distributions.gaussians.starts import Sketch

TRIALS, TRIAL_ROWS, NEIGHBOUR, CANDIDATES = 8, 512, 4, 6
SPARSE = 0.35  # of the rows are no seeds, and are left out of the first means
LLOYD_STEPS, FIRST_STEPS, LAST_STEPS = 4, 10, 60
TRIMMED = 0.002
REMOTE, MOST_REMOTE = 6.0, 0.25  # robust standard deviations, and a share of the rows


def _squares(centres: Array, z: Array) -> Array:
    """From centres of shape (..., d) to each row."""
    flat = distance.cdist(centres.reshape(-1, z.shape[1]), z, "sqeuclidean")
    return flat.reshape(*centres.shape[:-1], -1)


def _memberships(z: Array, usable: Array, count: int, rng: np.random.Generator) -> Array:
    """Of shape (trial, component, row), by k-means++ among the rows with near neighbours."""
    squares, trials = _squares(z, z), np.arange(TRIALS)
    spacing = np.partition(squares, NEIGHBOUR, axis=1)[:, NEIGHBOUR]
    # Some trials trust more rows, since a wide or a small component is sparse too.
    limits = np.quantile(spacing[usable], 1 - np.linspace(SPARSE, 0.02, TRIALS // 2))
    limits = np.append(limits, limits[0] * np.geomspace(10, 1000, TRIALS // 2))
    trusted = usable & (spacing <= limits[:, None])
    centres, odds = np.empty((TRIALS, count, z.shape[1])), trusted * 1.0
    for number in range(count):
        running = np.cumsum(odds, axis=1)[:, None]
        levels = rng.random((TRIALS, CANDIDATES, 1)) * running[..., -1:]
        drawn = np.argmax(running >= levels, axis=2)
        left = squares[drawn] * trusted[:, None]
        # Squares would always split a wide component, and merge two narrow ones.
        left[::2] = np.log1p(left[::2] / (limits[0] + 1e-12))
        left = np.minimum(left, odds[:, None]) if number else left
        best = left.sum(axis=2).argmin(axis=1)
        centres[:, number], odds = z[drawn[trials, best]], left[trials, best]
    for _ in range(LLOYD_STEPS):
        nearest = _squares(centres, z).argmin(axis=1)[:, None]
        members = (nearest == np.arange(count)[:, None]) * trusted[:, None] * 1.0
        centres = (members @ z + 1e-9 * centres) / (members.sum(axis=2, keepdims=True) + 1e-9)
    return members


def _trials(z: Array, near: Array, count: int, rng: np.random.Generator) -> Array:
    """First memberships: in the columns as they are, in the lumpy ones, and in rings."""
    # Clusters inflate a column's scale. They show in its entropy, which short gaps estimate.
    ordered, step = np.sort(z[near], axis=0), math.isqrt(near.sum()) // 2 + 1
    gaps = np.log(ordered[step:] - ordered[:-step] + 1e-3).mean(axis=0)
    lumpy = ordered.std(axis=0) / np.exp(gaps) + 1e-9
    stretched = z * np.minimum(lumpy / lumpy.min(), 2) ** 3
    # Components with one centre differ only in spread, which k-means cannot see.
    radii = np.sum(z**2, axis=1)
    ring = np.searchsorted(np.quantile(radii[near], np.arange(1, count) / count), radii)
    rings = (ring == np.arange(count)[:, None]) * np.array([near, near | True])[:, None]
    seeded = [_memberships(z, near | True, count, rng), _memberships(stretched, near, count, rng)]
    return np.concatenate([*seeded, rings])


def _moments(sketch: Sketch, z: Array, members: Array) -> tuple[Components, Array]:
    """And the rows' offsets. Each component borrows one row's worth of the pooled covariance."""
    sizes = members.sum(axis=2) + 1e-9
    means = members @ z / sizes[..., None]
    offsets = z.T - means[..., None]
    scatter = (offsets * members[:, :, None]) @ offsets.swapaxes(2, 3)
    pooled = scatter.sum(axis=1, keepdims=True) / sizes.sum(axis=1)[:, None, None, None]
    pooled += 1e-9 * np.eye(z.shape[1]) + np.diag(sketch.padding)
    covariances = (scatter + pooled) / (sizes[..., None, None] + 1)
    return Components(sizes / sizes.sum(axis=1, keepdims=True), means, covariances), offsets


def _expected(laws: Components, offsets: Array) -> tuple[Array, Array]:
    """Memberships, with none in a component that finds the row too remote; and log densities."""
    matrices = whitening(laws.covariances)
    white = matrices.swapaxes(2, 3) @ offsets
    squares = np.einsum("tkin,tkin->tkn", white, white)
    logs = np.log(laws.weights) + np.log(np.einsum("tkii->tki", matrices)).sum(axis=2)
    logs = logs[..., None] - squares / 2
    top = logs.max(axis=1, keepdims=True)
    members = np.exp(np.maximum(logs - top, -50))
    total, width = members.sum(axis=1, keepdims=True), offsets.shape[2]
    reach = special.chdtri(width, TRIMMED) * (1 + 2 * width / (laws.weights * squares.shape[2] + 1))
    return members / total * (squares <= reach[..., None]), (top + np.log(total))[:, 0]


def _improved(sketch: Sketch, z: Array, members: Array, steps: int) -> tuple[Components, Array]:
    for _ in range(steps):
        laws, offsets = _moments(sketch, z, members)
        before, (members, logs) = members, _expected(laws, offsets)
        if np.abs(members - before).sum(axis=1).mean() < 1e-3:
            break
    return laws, logs


def _merits(laws: Components, logs: Array, remote: Array) -> Array:
    """Each trial's log-likelihood, beside a flat background that has a weight of its own."""
    width = laws.means.shape[2]
    floor = np.quantile(logs.max(axis=0), SPARSE) - np.sqrt(2 * width) - 2
    ratios, share = np.exp(np.clip(logs - floor, -50, 200)), np.full((len(logs), 1), 0.1)
    for _ in range(8):
        mixed = (1 - share) * ratios + share
        share = np.mean(share / mixed, axis=1, keepdims=True)
    merits = np.log(mixed).sum(axis=1)
    if not remote.any():
        return merits
    # A remote minority gets a component only if the others, by BIC, have no use for it.
    near = np.log(mixed[:, ~remote]).sum(axis=1)
    spent = np.abs(laws.means).max(axis=2) > REMOTE
    left = np.sum(laws.weights * ~spent, axis=1) * (1 - share[:, 0]) + 1e-9
    near -= np.sum(~remote) * np.log(left / np.mean(~remote))
    prize = spent.sum(axis=1) * (width + 1) * (width + 2) / 4 * np.log(len(remote))
    return np.minimum(merits, near + prize + np.sum(remote) * np.log(remote.mean()))


def mixture_pilot(sketch: Sketch, count: int, seed: int) -> Components:
    """In the data's units, with the components in the order of their first mean."""
    z = thinned(sketch.z, max(TRIAL_ROWS, 10 * count * sketch.z.shape[1]))
    remote = np.abs(z).max(axis=1) > REMOTE
    remote &= remote.mean() <= MOST_REMOTE
    members = _trials(z, ~remote, count, np.random.default_rng(seed))
    laws, logs = _improved(sketch, z, members, FIRST_STEPS)
    best = laws.taken([_merits(laws, logs, remote).argmax()])
    members = _expected(best, sketch.z.T - best.means[..., None])[0]
    law = _improved(sketch, sketch.z, members, LAST_STEPS)[0].taken(0)
    return sketch.in_units(law.taken(np.argsort(law.means[:, 0])))
