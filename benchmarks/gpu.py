"""The GPU beside blocked PyTorch, jitted JAX and our own CPU path. `.ci/gpu` runs it.

A peer that is not installed, or sees no GPU, is reported as absent. `--smoke` tries the script
itself on the CPU.
"""

import os
from functools import partial

import numpy as np
from common import IS_SMOKE, create_parser, seconds, select_size, verdict
from scipy import special
from sde_simulation import RATES, TIMES, X0, jax_in_doubles, scan

import mmdapps
from mmdapps import copulas, regression, sde, timeseries
from mmdapps.core.devices import takes_device, to_device
from mmdapps.core.pairs import pair_sum
from mmdapps.kernels import Gaussian

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
POINTS, PATHS, STEPS = 200_000, 1_000_000, 200


class Absent(Exception):
    pass


def best(function, repeats=3):
    """The least time after a first call, which compiles, and that call's result."""
    result = function()
    return min(seconds(function) for _ in range(repeats)), result


@takes_device
def our_pair_sum(x, y, device, dtype):
    x, y, a = map(to_device, (x, y, np.full(len(x), 1 / len(x))))
    return best(lambda: pair_sum(Gaussian(1.0), x, a, y, a, -1))


def torch_pair_sums(x, y, device, dtype):
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        raise Absent
    x, y = (torch.tensor(z, dtype=getattr(torch, dtype), device=device) for z in (x, y))

    def mean(rows):
        norms, total = -y.square().sum(dim=1), 0.0
        for block in x.split(rows):
            exponents = torch.addmm(norms, block, y.T, alpha=2).sub_(block.square().sum(1, True))
            total = total + exponents.exp_().sum().double()
        return float(total) / len(x) / len(y)

    return [best(partial(mean, rows)) for rows in (256, 4096)]


def jax_on(device):
    jax, jnp = jax_in_doubles()
    if device == "cuda" and jax.default_backend() != "gpu":
        raise Absent
    return jax, jnp


def jax_pair_sums(x, y, device, dtype):
    jax, jnp = jax_on(device)
    x, y = (jnp.asarray(z, dtype) for z in (x, y))

    def by_column(block, y):  # XLA fuses this into one reduction
        return jnp.exp(-sum((a[:, None] - b) ** 2 for a, b in zip(block.T, y.T, strict=True))).sum()

    def by_product(block, y):
        products = jnp.matmul(block, y.T, precision="highest")
        return jnp.exp(2 * products - (block**2).sum(1)[:, None] - (y**2).sum(1)).sum()

    @partial(jax.jit, static_argnums=0)
    def mean(tile, x, y):
        sums = jax.lax.map(lambda block: tile(block, y), x.reshape(50, -1, x.shape[1]))
        return sums.astype("float64").sum() / len(x) / len(y)

    return [best(lambda t=tile: float(mean(t, x, y))) for tile in (by_column, by_product)]


def jax_paths(count, device):
    jax_on(device)
    return [best(partial(scan(count, STEPS, stepwise=s), 0)) for s in (False, True)]


def report(job, own, peers):
    """`peers` maps names to functions that time their variants, of which the fastest counts."""
    line, times = f"{job:34} {1e3 * own:9.1f} ms", []
    for name, variants in peers.items():
        try:
            times.append(min(took for took, _ in variants()))
            line += f"  {name} {1e3 * times[-1]:.1f} ms"
        except ImportError, Absent:
            if IS_SMOKE:
                raise
            line += f"  {name} absent"
    if times:
        line += f"  ratio {min(times) / own:.2f}"
    judged = verdict(min(times) >= 2 * own) if len(times) == len(peers) else "not judged"
    print(f"{line}  {judged}", flush=True)


def agreeing(value, variants):
    found = variants()
    np.testing.assert_allclose([own for _, own in found], value, rtol=1e-4)
    return found


def fits(rows, rng):
    x = rng.normal(size=(rows, 8))
    index, pair = x @ np.linspace(-0.3, 0.3, 8), x[:, :2] @ [[1, 1], [0, 1]]
    pair /= np.sqrt(rng.chisquare(4, (rows, 1)))
    y, counts = index + rng.normal(size=rows), rng.poisson(np.exp(index))
    y[: rows // 20] += 10
    lv = {"times": TIMES, "x0": X0}
    paths = sde.simulate("lotka_volterra", RATES, n=max(rows // 50, 100), rng=rng, **lv)
    times = np.arange(1.0, rows // 20)
    rate = sde.simulate("cir", (0.2, 1, 0.2), times=times, x0=1, n=1, rng=rng).values.ravel()
    normal = mmdapps.Simulator(
        lambda p, u: p.loc + p.scale * special.ndtri(u[:, 0]),
        params={"loc": (None, None), "scale": (0, None)},
    )
    return {
        "Student copula": partial(copulas.fit, "student", pair),
        "simulator": partial(mmdapps.fit, normal, y),
        "linear regression": partial(regression.fit_arrays, x, y),
        "Poisson regression": partial(regression.fit_arrays, x, counts, family="poisson"),
        "Lotka-Volterra paths": partial(sde.fit, "lotka_volterra", paths, **lv),
        "CIR transitions": partial(sde.fit, "cir", rate, times=times),
        "ARMA": partial(timeseries.fit, timeseries.ARMA(1, 0), rate),
    }


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--device", default=select_size("cuda", "cpu"))
    parser.add_argument("--scale", type=float, default=select_size(1.0, 0.002), help="of all sizes")
    options = parser.parse_args()
    rng, device = np.random.default_rng(options.seed), options.device
    points, count = 50 * round(POINTS * options.scale / 50), round(PATHS * options.scale)

    for d in 2, 10:
        x, y = rng.normal(size=(2, points, d)) / np.sqrt(d)
        for dtype in "float64", "float32":
            took, value = our_pair_sum(x, y, device=device, dtype=dtype)
            peers = {
                name: partial(agreeing, value, partial(variants, x, y, device, dtype))
                for name, variants in (("PyTorch", torch_pair_sums), ("JAX", jax_pair_sums))
            }
            report(f"{points:,}² pairs, d = {d}, {dtype}", took, peers)
            whole = best(partial(mmdapps.mmd, x, y, device=device, dtype=dtype))[0]
            print(f"{'  mmd, from host arrays':34} {1e3 * whole:9.1f} ms")

    how = {"times": TIMES, "x0": X0, "n": count, "dt": 1 / STEPS, "solver": "euler", "rng": 0}
    took = best(partial(sde.simulate, "lotka_volterra", RATES, device=device, **how))[0]
    report(f"{count:,} Lotka-Volterra paths", took, {"JAX": partial(jax_paths, count, device)})

    print(f"\n{'':24} {'CPU ms':>9} {device + ' ms':>9}  gap in standard errors")
    for name, fit in fits(count, rng).items():
        (slow, wanted), (fast, found) = (best(partial(fit, device=d), 1) for d in ("cpu", device))
        gap = (abs(found.params - wanted.params) / wanted.bse).max()
        print(f"{name:24} {1e3 * slow:9.1f} {1e3 * fast:9.1f}  {gap:.1e} {verdict(gap < 0.1)}")
    x, y = rng.normal(size=(2, max(count // 20, 300), 10))
    for name, call in {
        "compress to 256": partial(mmdapps.compress, x, 256),
        "two-sample test": partial(mmdapps.two_sample_test, x, y),
    }.items():
        slow, fast = (best(partial(call, device=d), 1)[0] for d in ("cpu", device))
        print(f"{name:24} {1e3 * slow:9.1f} {1e3 * fast:9.1f}", flush=True)


if __name__ == "__main__":
    main()
