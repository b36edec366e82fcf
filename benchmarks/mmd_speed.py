"""`mmdapps.mmd` beside scikit-learn's rbf_kernel in blocks."""

import math
import time

import numpy as np
from common import arguments, select_size, verdict
from sklearn.metrics.pairwise import rbf_kernel

import mmdapps

BLOCK, TARGET_ROWS = 500, select_size(20_000, 200)


def peer(x, y, bandwidth):
    def mean(a, b):
        blocks = (
            rbf_kernel(a[i : i + BLOCK], b, gamma=bandwidth**-2) for i in range(0, len(a), BLOCK)
        )
        return math.fsum(block.sum() for block in blocks) / (len(a) * len(b))

    return mean(x, x) + mean(y, y) - 2 * mean(x, y)


def ours(x, y, bandwidth):
    return mmdapps.mmd(x, y, kernel=mmdapps.kernels.Gaussian(bandwidth), squared=True)


def timed(function, *args):
    began = time.perf_counter()
    return function(*args), time.perf_counter() - began


def main():
    rng = np.random.default_rng(arguments(__doc__).seed)
    ours(*rng.normal(size=(2, 2000, 2)), 1)
    print(
        f"     n    d  ours (s)  peer (s)  ratio  difference  3x and 1e-10 at n = {TARGET_ROWS:,}"
    )
    sizes = [(200, 2), (2000, 2), (TARGET_ROWS, 2), (TARGET_ROWS, 10), (TARGET_ROWS, 50)]
    for n, d in select_size(sizes, [(TARGET_ROWS, 2)]):
        x, y = rng.normal(size=(n, d)), rng.normal(0.1, size=(n, d))
        (value, own), (expected, theirs) = (timed(f, x, y, math.sqrt(d)) for f in (ours, peer))
        gap = abs(value - expected)
        met = verdict(theirs / own >= 3 and gap <= 1e-10) if n == TARGET_ROWS else ""
        print(f"{n:6} {d:4}  {own:8.3f}  {theirs:8.3f}  {theirs / own:5.1f}  {gap:10.0e}  {met}")


if __name__ == "__main__":
    main()
