"""The squared MMD between tensors, which PyTorch can differentiate."""

from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist
lazy import torch

from mmdapps import tables
from mmdapps.core import kernels
from mmdapps.core.arrays import chunks, finite_rows
from mmdapps.core.checks import lists_keywords
from mmdapps.core.kernels import Kernel, as_kernel
from mmdapps.core.scale import median_distance, representatives
from mmdapps.generative.backend import require_torch

type Tensor = torch.Tensor  # evaluated lazily, so that inspect.signature works without PyTorch

BANDWIDTHS = 4
TILE_PAIRS = 2**24  # smaller tiles fragment the heap, until it is as large as the whole matrix
CACHED_PAIRS = 2**19  # where no gradient is kept
EXPANDABLE = 1e3  # squared bandwidths from the centre; beyond it ‖x‖² − 2x·y + ‖y‖² cancels


@lists_keywords()
def mmd_loss(x: Any, y: Any, *, kernel: Any = "gaussian", unbiased: bool = False) -> Tensor:
    """`mmdapps.mmd(x, y, squared=True)` as a scalar tensor, differentiable in both samples.

    Parameters
    ----------
    x, y : tensors or arrays with one point a row. Further dimensions, as of images, are flattened.
    kernel : a name, a kernel object, or a function of two tensors that returns their matrix.
        Without a bandwidth it gets the median distance in the pooled sample, as a constant. For
        training, `bandwidth_mixture(data)` sees more detail and is found only once.
    unbiased : leave out each point's pair with itself. Small batches need this, or the generator
        learns too little spread. The value can then be negative.
    """
    torch, kernel = require_torch(), as_kernel(kernel)
    x, y = _points(x, "x", 1 + unbiased), _points(y, "y", 1 + unbiased)
    if x.shape[1] != y.shape[1]:
        raise ValueError(
            f"x has {x.shape[1]} column(s) and y has {y.shape[1]}. Each row must be one point."
        )
    dtype = torch.promote_types(torch.promote_types(x.dtype, y.dtype), torch.float32)
    x, y = x.to(dtype), y.to(dtype)
    if kernel.needs_bandwidth:
        pooled = torch.cat([x, y]).detach().cpu().double().numpy()
        kernel = kernel.with_default_bandwidth(median_distance(pooled))
    return attraction(kernel, x, y, unbiased) + self_mean(kernel, y, unbiased)


def bandwidth_mixture(data: Any, kernel: Any = "gaussian") -> Kernel:
    """The mean of `kernel` at four bandwidths, evenly spaced in their logarithm.

    They run from half the first percentile of the distances between rows of data to the 99th
    less half the median, but stay between 1/16 and 4 times the median. Wider ones add only noise.
    """
    if hasattr(data, "detach"):
        data = data.detach().cpu().double().reshape(len(data), -1).numpy()
    values, kernel = tables.read_sample(data)[0], as_kernel(kernel)
    if not kernel.needs_bandwidth:
        raise ValueError(f'kernel must lack a bandwidth, as "laplace" does, not be {kernel!r}.')
    if (complete := finite_rows(values)).sum() < 2:
        raise ValueError(f"data has {complete.sum()} complete row(s), and needs 2.")
    middle = median_distance(values[complete])
    near, far = np.quantile(pdist(representatives(values[complete], 256) / middle), [0.01, 0.99])
    widths = middle * np.geomspace(max(near / 2, 1 / 16), np.clip(far - 0.5, 0.5, 4), BANDWIDTHS)
    return kernels.Sum(*map(kernel.with_default_bandwidth, widths))


def attraction(kernel: Kernel, x: Tensor, y: Tensor, unbiased: bool = True) -> Tensor:
    """E k(X, X′) − 2 E k(X, Y): the part of D² that depends on x."""
    return self_mean(kernel, x, unbiased) - 2 * _total(kernel, x, y) / (len(x) * len(y))


def self_mean(kernel: Kernel, x: Tensor, unbiased: bool = True) -> Tensor:
    return _total(kernel, x, x, distinct=unbiased) / (len(x) * (len(x) - unbiased))


def _points(sample: Any, name: str, least: int) -> Tensor:
    torch = require_torch()
    if not torch.is_tensor(sample):
        sample = torch.tensor(np.array(sample, order="C"))
    if not sample.ndim or len(sample) < least or not sample.numel():
        raise ValueError(f"{name} has the shape {tuple(sample.shape)}, and needs {least} row(s).")
    if not sample.isfinite().all():
        raise ValueError(f"{name} has missing or infinite values. Drop those rows first.")
    return sample.reshape(len(sample), -1)


def _total(kernel: Kernel, x: Tensor, y: Tensor, distinct: bool = False) -> Tensor:
    """The sum over pairs. Large ones are recomputed tile by tile for the gradient, not stored."""
    tile, tracked = partial(_tile_total, kernel), x.requires_grad or y.requires_grad
    pairs = TILE_PAIRS if tracked or x.is_cuda else CACHED_PAIRS
    if len(x) * len(y) > pairs and tracked:
        from torch.utils.checkpoint import checkpoint

        tile = partial(checkpoint, tile, use_reentrant=False)
    blocks = chunks(len(x), max(pairs // len(y), 1))
    return sum(tile(x[rows], y, rows.start if distinct else None) for rows in blocks)


def _tile_total(kernel: Kernel, x: Tensor, y: Tensor, diagonal: int | None) -> Tensor:
    total: Any = 0
    shared: dict[Any, tuple[float, Tensor]] = {}  # parts that differ only in width share distances
    part: Any
    for part in sorted(kernel.parts, key=lambda k: np.min(getattr(k, "bandwidth", 0))):
        if kernels.is_built_in(part):
            widths = part.widths(x.shape[1])
            key = part.norm, part.smooth, (widths / widths[0]).tobytes()
            if key not in shared:
                shared[key] = widths[0], _distances(part, x, y, x.new_tensor(widths))
            width, r = shared[key]
            ratio = float(width / widths[0]) ** (1 + part.smooth)
            if isinstance(part, kernels.Gaussian | kernels.Laplace):
                # Below this, single precision gives subnormal numbers, which are very slow.
                values = (r * -ratio).clamp_(min=-50).exp_()
            else:
                values = (r * ratio + 1).reciprocal()
        else:
            values = _own_matrix(part, x, y)
        total = total + values.sum() - (0 if diagonal is None else values.diagonal(diagonal).sum())
    return total / len(kernel.parts)


def _distances(part: Any, x: Tensor, y: Tensor, widths: Tensor) -> Tensor:
    """r for each pair, or r² for a smooth kernel."""
    torch = require_torch()
    centre = y.detach()[:: len(y) // 15 + 1].median(dim=0).values
    x, y = (((z - centre) / widths).clamp(-1e15, 1e15) for z in (x, y))
    if part.smooth:
        a, b = x.square().sum(dim=1), y.square().sum(dim=1)
        if min(a.max(), b.max()) < EXPANDABLE:
            return (a[:, None] + b).addmm_(x, y.T, alpha=-2)
    power = 1 if part.norm == "l1" else 2
    r = torch.cdist(x, y, power, compute_mode="donot_use_mm_for_euclid_dist")
    return r.square() if part.smooth else r


def _own_matrix(part: Kernel, x: Tensor, y: Tensor) -> Tensor:
    remedy = (
        f"The kernel {part!r} cannot be differentiated. Use a built-in one, or a function that "
        "takes (n, d) and (m, d) tensors to the (n, m) tensor with PyTorch's operations."
    )
    if not isinstance(part, kernels.Custom):
        raise TypeError(remedy)
    try:
        values: Any = part.function(x, y)
    except (RuntimeError, TypeError) as error:
        raise TypeError(remedy) from error
    if not require_torch().is_tensor(values) or values.shape != (len(x), len(y)):
        raise TypeError(remedy)
    return values
