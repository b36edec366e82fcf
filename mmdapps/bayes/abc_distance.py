"""The MMD that ABC compares, under a kernel that is learnt from simulations around the fit.

A plain MMD is mostly noise in directions that no parameter moves. So, as Fearnhead and Prangle
(2012) do for summaries, the parameters are regressed on the mean embedding. The kernel is that of
these few linear features, in standard errors, plus a little of the plain one, without which a
remote data set could pass for a near one.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
from scipy import special, stats

from mmdapps.bayes.abc_features import Embedding, embedding_of
from mmdapps.bayes.priors import Priors
from mmdapps.core.arrays import GPU_BATCH, Array, chunks
from mmdapps.core.covariance import square_root
from mmdapps.core.devices import current_device
from mmdapps.core.parallel import run_tasks, single_threaded_blas, workers_for
from mmdapps.core.parameters import rounded
from mmdapps.core.problem import Estimate
from mmdapps.results.fit import Fit

REACH = 2.5  # of the pilot simulations, in standard errors
PILOT_PER_FEATURE = 10
PLAIN_SHARE, REMOTE = 0.02, 9.0  # of D² for each parameter: by chance, and at least from afar
NUMBERS_AT_ONCE = 2**16
BLOCK = 50  # simulations in a task


@dataclass(frozen=True)
class Simulations:
    """Embeds a new data set for each row of parameter values, in any process."""

    at: Callable[[Array], Estimate | None]
    embedding: Embedding
    n_jobs: int | None
    progress: bool | None
    seconds: float = 0.0  # that one takes

    def _block(self, task: tuple[Array, int]) -> Array:
        rng, embedding = np.random.default_rng(task[1]), self.embedding
        gaps = np.full((len(task[0]), len(embedding.observed)), np.nan)
        with single_threaded_blas(), np.errstate(all="ignore"):  # a prior visits wild values
            valid = [(row, e) for row, e in enumerate(map(self.at, task[0])) if e]
            most = NUMBERS_AT_ONCE * (GPU_BATCH if current_device().gpu else 1)
            for part in chunks(len(valid), most // embedding.size + 1):
                batch = [embedding.simulate(estimate, rng) for _, estimate in valid[part]]
                gaps[[row for row, _ in valid[part]]] = embedding(batch) - embedding.observed
        return gaps

    def gaps(self, values: Array, rng: np.random.Generator, label: str) -> Iterator[Array]:
        """Blocks of embeddings less the data's; NaN where the values make no model."""
        tasks = [(values[part], int(rng.integers(2**63))) for part in chunks(len(values), BLOCK)]
        n_jobs = workers_for(
            self.n_jobs, self.seconds * len(values), partial(self._block, (values[:2], 0))
        )
        return run_tasks(self._block, tasks, label, n_jobs, self.progress)


@dataclass(frozen=True)
class Distance:
    simulations: Simulations
    directions: Array  # (feature, free parameter)
    plain: float  # the weight of the plain D²
    floor: float  # its usual part in D², among the pilot simulations nearest to the data
    pilot: Array  # their values

    def __call__(self, gaps: Array) -> tuple[Array, Array]:
        """D for each row of gaps, and its learnt components."""
        parts = gaps @ self.directions
        return np.sqrt((parts**2).sum(axis=1) + self.plain * (gaps**2).sum(axis=1)), parts


def learn(
    fit: Fit,
    priors: Priors,
    counts: tuple[int, int],
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool | None,
) -> Distance:
    """`counts` are the least and the most simulations to learn from."""
    size = int(priors.free.sum())
    near = partial(_around, fit, priors, rng=rng)
    with single_threaded_blas(), np.errstate(all="ignore"):
        embedding = embedding_of(fit, [*filter(None, map(fit._at, near(size + 3)[0]))], rng)
    simulations = Simulations(fit._at, embedding, n_jobs, progress)
    count = min(max(PILOT_PER_FEATURE * len(embedding.observed), counts[0]), counts[1])
    values, targets = near(count)
    began = time.perf_counter()
    first = simulations._block((values[:10], int(rng.integers(2**63))))
    simulations = replace(simulations, seconds=(time.perf_counter() - began) / 10)
    gaps = np.vstack([first, *simulations.gaps(values[10:], rng, "ABC pilot")])

    targets = (targets - targets.mean(axis=0)) / targets.std(axis=0)
    centred = gaps - gaps.mean(axis=0)
    noise = np.mean(np.sum((centred - targets @ np.linalg.lstsq(targets, centred)[0]) ** 2, axis=1))
    if not noise > 1e-20:
        raise ValueError(
            "The fitted model gives the same data in every simulation, so ABC has nothing to "
            'compare. Try method="bootstrap".'
        )
    directions = _regressed(centred, targets)
    plain = max(PLAIN_SHARE * size / noise, REMOTE * (size + 2) / np.sum(embedding.mean**2))
    nearest = np.argsort(np.sum((gaps @ directions) ** 2, axis=1))[: count // 10]
    floor = plain * np.median(np.sum(gaps[nearest] ** 2, axis=1))
    return Distance(simulations, directions, float(plain), float(floor), values)


def _around(fit: Fit, priors: Priors, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Valid values around the estimate, and their free part on a scale fit for a regression.

    A parameter of which the fit says little comes from its prior.
    """
    free, errors, found = priors.free, fit._uncertainty.errors, list[Array]()
    low, high = np.array([parameter.limits for parameter in priors.parameters]).T
    widths = stats.iqr(priors.draw(256, rng), axis=0)
    known = free & (errors > 0) & (errors < 10 * widths)
    covariance = np.asarray(fit._uncertainty.matrix())[np.ix_(known, known)]
    root = square_root(covariance + 1e-9 * np.diag(covariance.diagonal())) if known.any() else 0
    for _ in range(100):
        values = priors.draw(max(count, 200), rng)
        shifts = np.dot(root, rng.standard_normal((known.sum(), len(values)))).T
        values[:, known] = priors.values[known] + REACH * shifts
        inside = values[((low <= values) & (values <= high) | ~free).all(axis=1)]
        inside = rounded(priors.parameters, inside)
        found += islice((row for row in inside if fit._at(row)), count - len(found))
        if len(found) == count:
            targets = np.array(found)
            targets[:, ~known] = special.ndtri(
                stats.rankdata(targets[:, ~known], axis=0) / (count + 1)
            )
            return np.array(found), targets[:, free]
    raise ValueError(
        "Hardly any values near the estimate make a valid model, so ABC cannot learn its "
        'distance. Fix some parameters, or try method="bootstrap".'
    )


def _regressed(features: Array, targets: Array) -> Array:
    """Ridge coefficients, by generalised cross-validation, in units of their prediction error."""
    count, (left, sizes, right) = len(targets), np.linalg.svd(features, full_matrices=False)
    # Strongly correlated parameters would hide their best determined combination.
    targets = np.linalg.svd(targets, full_matrices=False)[0] * np.sqrt(count)
    loadings = left.T @ targets

    def errors(ridge: float) -> Array:
        kept = sizes**2 / (sizes**2 + ridge)
        return (targets - left @ (kept[:, None] * loadings)) / (1 - (kept.sum() + 1) / count)

    ridge = min(sizes[0] ** 2 * np.logspace(-7, 0, 22), key=lambda r: np.sum(errors(r) ** 2))
    slopes = right.T @ ((sizes / (sizes**2 + ridge))[:, None] * loadings)
    variances, vectors = np.linalg.eigh(errors(ridge).T @ errors(ridge) / count)
    return slopes @ vectors / np.sqrt(np.maximum(variances, 1e-12))
