"""compress beside goodpoints' Compress++ (g = 4): normal rows reduced to √n points.

Every result is measured by the exact MMD under the kernel exp(−‖x − y‖² / 2d). The peer is given
that kernel. We run both with it and with default options.
"""

import time
from functools import partial

import numpy as np
from common import arguments, select_size, verdict
from goodpoints.compress import compresspp_kt

import mmdapps
from mmdapps.core.pairs import pair_sum, self_sum
from mmdapps.kernels import Gaussian


def measured(function, x, kernel, constant):
    began = time.process_time()
    points = function()
    seconds, a, b = (
        time.process_time() - began,
        np.full(len(x), 1 / len(x)),
        np.full(len(points), 1 / len(points)),
    )
    cross = pair_sum(kernel, x, a, points, b, 1)
    return max(constant - 2 * cross + kernel(points, points).mean(), 0) ** 0.5, seconds


def points(x, m, **options):
    return mmdapps.compress(x, m, **options).points


def race(n, d, rng):
    x, m, kernel = rng.normal(size=(n, d)), round(n**0.5), Gaussian((2 * d) ** 0.5)
    constant, seed = sum(self_sum(kernel, x, np.full(n, 1 / n), -1)), int(rng.integers(2**31))
    peer, chance = (
        measured(function, x, kernel, constant)
        for function in (
            lambda: x[compresspp_kt(x, b"gaussian", np.array([2.0 * d]), g=4, seed=seed)],
            lambda: x[:m],
        )
    )
    print(
        f"n = {n:,}, d = {d}: random {chance[0]:.2g}; Compress++ {peer[0]:.2g} in {peer[1]:.2f} s"
    )
    for name, given in ("that kernel", kernel), ("the default", None):
        free, subset = (
            measured(partial(points, x, m, kernel=given, subset=rows), x, kernel, constant)
            for rows in (False, True)
        )
        print(
            f"  {name}: free {free[0]:.2g} in {free[1]:.2f} s: "
            f"{verdict(free[0] <= peer[0] / 2 and free[1] <= peer[1])}; subset {subset[0]:.2g} in "
            f"{subset[1]:.2f} s: {verdict(subset[0] <= peer[0] and subset[1] <= peer[1])}",
            flush=True,
        )


def main():
    rng = np.random.default_rng(arguments(__doc__).seed)
    mmdapps.compress(rng.normal(size=(50, 2)), 5)
    for n in select_size((4096, 65_536), (1024,)):
        for d in select_size((2, 10), (2,)):
            race(n, d, rng)
    row_count, point_count = select_size((10**6, 1000), (200, 10))
    x, began = rng.normal(size=(row_count, 10)), time.process_time()
    mmdapps.compress(x, point_count)
    elapsed = time.process_time() - began
    print(f"{row_count:,} rows of 10 columns to {point_count:,} points: {elapsed:.1f} s")


if __name__ == "__main__":
    main()
