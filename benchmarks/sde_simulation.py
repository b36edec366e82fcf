"""`sde.simulate` beside diffrax and a jitted JAX scan, on Lotka-Volterra with its noise."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
from common import arguments, make_cache_environment, seconds, select_size, verdict

RATES, X0, TIMES = (5.0, 0.025, 6.0), (100.0, 120.0), np.linspace(0.2, 1, 5)
CHANGES = np.array([[1, -1, 0], [0, 1, -1]])
# Paths and steps.
SIZES = select_size(
    [(1, 200), (500, 200), (10_000, 200), (100_000, 200), (1, 1_000_000)], [(10, 50)]
)
FIRST_SIZE = 500, 200


def users_model():
    from mmdapps import sde

    def events(y, p):
        return np.array([p.birth * y[0], p.predation * y[0] * y[1], p.death * y[1]])

    return sde.SDE.from_sdeint(
        lambda y, t, p: CHANGES @ events(y, p),
        lambda y, t, p: CHANGES * np.sqrt(events(y, p)),
        dict.fromkeys(["prey", "predator"], (0, None)),
        dict.fromkeys(["birth", "predation", "death"], (0, None)),
    )


def ours(paths, steps, own=False, solver="euler", default_step=False, n_jobs=None):
    """Like each peer, a function from a seed to (path, time, state) values."""
    from mmdapps import sde

    model, dt = users_model() if own else "lotka_volterra", None if default_step else 1 / steps
    options = {"times": TIMES, "x0": X0, "n": paths, "dt": dt, "solver": solver, "n_jobs": n_jobs}
    return lambda seed: sde.simulate(model, RATES, rng=seed, **options).values


def jax_in_doubles():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax, jax.numpy


def jax_events(jnp, rates, x):
    prey, predator = jnp.maximum(x, 0)
    return jnp.stack([rates[0] * prey, rates[1] * prey * predator, rates[2] * predator])


def scan(paths, steps, dtype="float64", stepwise=False):
    """The noise is drawn at each step, or at once for each interval between times."""
    jax, jnp = jax_in_doubles()
    each = steps // len(TIMES)

    @jax.jit
    def simulate(rates, seed):
        def step(x, given):
            z = jax.random.normal(given, (3, paths), dtype) if stepwise else given
            means = jax_events(jnp, rates / steps, x)
            born, eaten, dead = means + jnp.sqrt(means) * z
            return x + jnp.stack([born - eaten, eaten - dead]), None

        def interval(x, key):
            shape = each, 3, paths
            given = (
                jax.random.split(key, each) if stepwise else jax.random.normal(key, shape, dtype)
            )
            x = jax.lax.scan(step, x, given)[0]
            return x, jnp.maximum(x, 0)

        start = jnp.broadcast_to(jnp.array(X0, dtype)[:, None], (2, paths))
        return jax.lax.scan(interval, start, jax.random.split(jax.random.key(seed), len(TIMES)))[1]

    return lambda seed: np.asarray(simulate(np.array(RATES, dtype), seed)).transpose(2, 0, 1)


def diffrax_euler(paths, steps):
    """With diffrax's fastest noise, which serves only fixed steps and no backward pass."""
    jax, jnp = jax_in_doubles()
    import diffrax

    def one_path(rates, key):
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, y, p: (CHANGES * jax_events(jnp, p, y)).sum(axis=1)),
            diffrax.ControlTerm(
                lambda t, y, p: CHANGES * jnp.sqrt(jax_events(jnp, p, y)),
                diffrax.UnsafeBrownianPath((3,), key),
            ),
        )
        options = {"saveat": diffrax.SaveAt(ts=TIMES), "adjoint": diffrax.ForwardMode()}
        problem = terms, diffrax.Euler(), 0.0, 1.0, 1 / steps, jnp.array(X0), rates
        return diffrax.diffeqsolve(*problem, max_steps=steps + 2, throw=False, **options).ys

    @jax.jit
    def simulate(rates, seed):
        return jax.vmap(one_path, (None, 0))(rates, jax.random.split(jax.random.key(seed), paths))

    return lambda seed: np.asarray(simulate(np.array(RATES), seed))


def scans(dtype):
    return [partial(scan, dtype=dtype, stepwise=stepwise) for stepwise in (False, True)]


# The fastest of each one's variants counts.
CONTENDERS = {
    "built-in, Euler": [ours],
    "user's, Euler": [partial(ours, own=True)],
    "built-in, Euler, 1 thread": [partial(ours, n_jobs=1)],
    "built-in, splitting": [partial(ours, solver="auto")],
    "built-in, default step": [partial(ours, solver="auto", default_step=True)],
    "JAX scan": scans("float64"),
    "JAX scan, float32": scans("float32"),
    "diffrax": [diffrax_euler],
}
TARGETS = {"JAX scan": 2, "diffrax": 5}
JUDGED = "built-in, Euler", "user's, Euler"


def warm(make, size, options):
    """The least time of several calls, and the mean prey at the end as a check on the model."""
    simulate = make(*size)
    prey = simulate(options.seed)[:, -1, 0].mean()
    repeats = options.repeats * (10 if size[0] * size[1] < 10**6 else 1)
    return min(seconds(simulate, options.seed) for _ in range(repeats)), prey


def first_call(name):
    """Seconds in a new process, imports included."""
    began = time.perf_counter()
    CONTENDERS[name][0](*FIRST_SIZE)(0)
    print(time.perf_counter() - began)


def in_new_process(name, cache):
    command = [sys.executable, "-c", f"import sde_simulation as s; s.first_call({name!r})"]
    folder, environment = os.path.dirname(__file__) or ".", make_cache_environment(cache)
    return float(subprocess.check_output(command, cwd=folder, env=environment))


def main():
    options = arguments(__doc__, repeats=3)
    for size in SIZES:
        found = {
            name: min(warm(make, size, options) for make in variants)
            for name, variants in CONTENDERS.items()
        }
        print(f"\n{size[0]:,} path(s) of {size[1]:,} steps")
        print(f"{'':26} {'ms':>9}  mean prey  x scan  x diffrax  2x and 5x")
        for name, (took, prey) in found.items():
            ratios = {peer: found[peer][0] / took for peer in TARGETS}
            met = verdict(all(ratios[p] >= TARGETS[p] for p in TARGETS)) if name in JUDGED else ""
            print(
                f"{name:26} {1000 * took:9.2f}  {prey:9.1f}  {ratios['JAX scan']:6.1f}  "
                f"{ratios['diffrax']:9.1f}  {met}",
                flush=True,
            )
    print(f"\nFirst call with imports, {FIRST_SIZE[0]} paths of {FIRST_SIZE[1]} steps")
    print(f"{'':26} cold cache (s)  warm cache (s)")
    for name in select_size([*JUDGED, "built-in, default step", *TARGETS], JUDGED[:1]):
        with tempfile.TemporaryDirectory() as cache:
            runs = range(1 if name in TARGETS else 2)
            print(f"{name:26}", *(f"{in_new_process(name, cache):14.2f} " for _ in runs))


if __name__ == "__main__":
    main()
