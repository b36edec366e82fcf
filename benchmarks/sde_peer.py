"""The peer for fitting Lotka-Volterra: a jitted JAX simulator with Adam. Run it to check it.

The whole descent is one compiled loop in single precision, with fresh noise at each step and a
learning rate that decays to 0, from a start that is 20% off in each rate. There are two settings.

TUNED has a root mean square error of at most 1% in each rate. It is the quickest that `--tune`
finds without whitening or antithetic paths; with them, that error takes less time still.

SAME_ERROR has a worst error within 1.25 times that of `sde.fit`. That needs whitening, without
which the sampling error of death alone is over 0.4%. Whitening also hides most of Euler's bias, and
antithetic paths most of the Monte-Carlo error. Fewer Adam steps stop short of the minimum.
"""

import itertools
import math
import timeit
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

# Lazy, so that the peer's first call does not pay for them.
lazy from common import IS_SMOKE, create_parser, select_size, verdict

lazy from mmdapps import sde

RATES, X0, PATHS = np.array([5, 0.025, 6]), (100, 120), 500
TIMES = np.linspace(0.2, 1, 5)
STARTS = RATES * np.array(list(itertools.product([1.2, 0.8], [0.8, 1.2], [1.2, 0.8])))
TARGET, SAME = 0.01, 1.25


class Settings(NamedTuple):
    euler_steps: int  # between neighbouring times
    paths: int
    adam_steps: int
    learning_rate: float
    bandwidth: float
    whiten: bool = False  # by the data's covariance, not just their standard deviations
    mirror: bool = False  # antithetic paths


TUNED = Settings(80, 16, 45, 0.04, 12.0)
SAME_ERROR = Settings(80, 16, 60, 0.04, 80.0, whiten=True, mirror=True)


def simulate(rates, x0, spans, normals):
    """(path, time × state) values, on (time, step, noise, path) normals."""

    def interval(x, given):
        span, noise = given

        def step(x, z):
            prey, predator = x
            events = jnp.stack([rates[0] * prey, rates[1] * prey * predator, rates[2] * predator])
            means = events * span / len(noise)
            born, eaten, dead = means + jnp.sqrt(jnp.maximum(means, 1e-12)) * z
            return jnp.maximum(x + jnp.stack([born - eaten, eaten - dead]), 0), None

        x = jax.lax.scan(step, x, noise)[0]
        return x, x

    start = jnp.broadcast_to(x0[:, None], (2, normals.shape[-1]))
    return jax.lax.scan(interval, start, (spans, normals))[1].reshape(-1, normals.shape[-1]).T


def gaussian(a, b):
    return jnp.exp(2 * a @ b.T - (a * a).sum(axis=1)[:, None] - (b * b).sum(axis=1))


@partial(jax.jit, static_argnames=["euler_steps", "paths", "mirror"])
def descend(
    data,
    centre,
    matrix,
    spans,
    x0,
    start,
    seed,
    adam_steps,
    learning_rate,
    euler_steps,
    paths,
    mirror,
):
    observed, key = (data - centre) @ matrix, jax.random.key(seed)
    sources = paths // 2 if mirror else paths
    independent = np.arange(paths)[:, None] % sources != np.arange(paths) % sources
    # So short a descent needs a shorter memory than Adam's usual one.
    adam = optax.scale_by_adam(b1=0.7, b2=0.9)

    def loss(logs, normals):
        """The unbiased squared MMD, less its constant."""
        drawn = (simulate(jnp.exp(logs), x0, spans, normals) - centre) @ matrix
        within = (gaussian(drawn, drawn) * independent).sum() / independent.sum()
        return within - 2 * gaussian(drawn, observed).mean()

    def update(step, carried):
        logs, state = carried
        shape = len(spans), euler_steps, 3, sources
        normals = jax.random.normal(jax.random.fold_in(key, step), shape, jnp.float32)
        normals = jnp.concatenate([normals, -normals], axis=-1) if mirror else normals
        direction, state = adam.update(jax.grad(loss)(logs, normals), state)
        rate = learning_rate * (1 + jnp.cos(jnp.pi * step / adam_steps)) / 2
        return logs - rate.astype(jnp.float32) * direction, state

    logs = jnp.log(start)
    return jnp.exp(jax.lax.fori_loop(0, adam_steps, update, (logs, adam.init(logs)))[0])


def fit(paths, times, x0, start=STARTS[0], seed=0, settings=TUNED):
    """Birth, predation and death from (path, time, state) values, with x0 at time 0."""
    data = np.reshape(np.asarray(paths), (len(paths), -1))
    root = np.linalg.cholesky(np.cov(data.T)) if settings.whiten else np.diag(data.std(axis=0))
    matrix, spans = np.linalg.inv(root).T / settings.bandwidth, np.diff(times, prepend=0)
    arrays = (
        np.asarray(a, np.float32) for a in (data, data.mean(axis=0), matrix, spans, x0, start)
    )
    sizes = settings.euler_steps, settings.paths, settings.mirror
    rates = descend(*arrays, seed, settings.adam_steps, settings.learning_rate, *sizes)
    return np.asarray(rates, dtype=float)


def data_sets(count, rng):
    options = {"times": TIMES, "x0": X0, "n": PATHS, "dt": 0.0005, "rng": rng}
    return [sde.simulate("lotka_volterra", RATES, **options).to_numpy() for _ in range(count)]


def errors(settings, sets, give_up=math.inf):
    """Each rate's relative root mean square error; infinity once it plainly exceeds `give_up`."""
    squares = np.zeros(3)
    for seed, paths in enumerate(sets):
        rates = fit(paths, TIMES, X0, STARTS[seed % len(STARTS)], seed, settings)
        squares += (rates / RATES - 1) ** 2
        if not squares.max() <= min(1.3 * seed + 6, len(sets)) * give_up**2:
            return np.full(3, math.inf)
    return np.sqrt(squares / len(sets))


def duration(settings, paths):
    return min(timeit.repeat(partial(fit, paths, TIMES, X0, settings=settings), number=1))


def tune(sets):
    """For each size of simulation, the fewest Adam steps that do; then the quickest of those."""
    best, least = None, math.inf
    # With fewer than 40 steps between times, Euler's bias alone exceeds the target.
    for size in select_size(itertools.product([60, 80, 40], [16, 8, 4]), [TUNED[:2]]):
        for adam_steps in select_size((20, 30, 45, 70, 100, 150), (TUNED.adam_steps,)):
            grid = itertools.product([0.02, 0.04], [6.0, 12.0])
            tried = [Settings(*size, adam_steps, *rest) for rest in grid]
            if (took := duration(tried[0], sets[0])) > least:
                break
            error, settings = min((errors(s, sets, TARGET).max(), s) for s in tried)
            if error <= TARGET:
                print(f"{settings}: error {error:.2%} in {1000 * took:.1f} ms", flush=True)
                best, least = settings, took
                break
    return best


def main():
    parser = create_parser(__doc__, repeats=200, seed=2)  # 0 and 1 served to search for settings
    parser.add_argument("--tune", action="store_true", help="search for TUNED again")
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    fresh = data_sets(options.repeats, rng)
    rates = np.array([sde.fit("lotka_volterra", p, times=TIMES, x0=X0).params for p in fresh])
    own = np.sqrt(np.mean((rates / RATES - 1) ** 2, axis=0))
    print(f"On {len(fresh)} data sets:\nsde.fit: {np.round(100 * own, 3)}%")
    checked = [("TUNED", TUNED, TARGET), ("SAME_ERROR", SAME_ERROR, SAME * own.max())]
    if (options.tune or IS_SMOKE) and (best := tune(data_sets(select_size(80, 4), rng))):
        checked.append(("found", best, TARGET))
    for name, settings, limit in checked:
        found, took = errors(settings, fresh), duration(settings, fresh[0])
        print(
            f"{name} {settings}: {np.round(100 * found, 3)}% in {1000 * took:.1f} ms; "
            f"at most {limit:.3%}: {verdict(found.max() <= limit)}"
        )


if __name__ == "__main__":
    main()
