"""A generator without the data's order statistics, for a file that is saved without its data."""

import copy
import math
from typing import Any

import numpy as np

from mmdapps.generative.backend import require_torch
from mmdapps.generative.columns import Columns
from mmdapps.results.redaction import make_private_rng

PERTURBATION_RANGE = (0.2, 0.6)  # times 1/√n, so below the standard error of a median


def redact_module(module: Any, row_count: int) -> Any:
    """A copy whose column centres, scales and limits are perturbed. A centre or limit of 0 stays.

    They are medians, median deviations and extremes. The output layer compensates for the first
    two: exactly for a user's module, and to first order for the default network.
    """
    torch, module = require_torch(), copy.deepcopy(module)
    old = Columns(*(getattr(module, name).numpy().copy() for name in Columns._fields))
    new = _perturb_columns(old, row_count)
    gain, shift = (
        torch.tensor(old.scale / new.scale),
        torch.tensor((old.centre - new.centre) / new.scale),
    )
    with torch.no_grad():
        if module.description:
            for layer in module.network.linear, module.network.bend[-1]:
                layer.weight *= gain[:, None]
                layer.bias *= gain
            module.network.linear.bias += shift
        elif module.rescale:
            module.shift.mul_(gain).add_(shift)
            module.log_gain += gain.log()
        else:  # the columns are not used after training
            zeros = np.zeros_like(old.centre)
            new = Columns(zeros, zeros + 1, zeros - np.inf, zeros + np.inf)
        for name, values in new._asdict().items():
            getattr(module, name).copy_(torch.tensor(values))
    return module


def _perturb_columns(columns: Columns, row_count: int) -> Columns:
    centre, scale, low, high = columns
    rng = make_private_rng(np.array(columns))
    sizes = rng.uniform(*PERTURBATION_RANGE, (4, len(centre))) / math.sqrt(row_count)
    sizes[:2] *= rng.choice([-1, 1], sizes[:2].shape)
    # A constant column has no scale, and its value is its only possible estimate.
    sizes[:, low == high] = 0
    steps = sizes * np.minimum(scale, high - low)
    return Columns(
        centre + steps[0] * (centre != 0),
        scale * (1 + sizes[1]),
        low + steps[2] * (low != 0),  # inward, so that draws stay within the data's limits
        high - steps[3] * (high != 0),
    )
