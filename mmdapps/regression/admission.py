"""Letting in rows that lie where the fit so far says little: far out, or in a rare level."""

from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.regression.basis import triangular_root
from mmdapps.regression.frame import Frame
from mmdapps.regression.starts import least_squares
from mmdapps.regression.verdicts import Verdict

OUT_OF_REACH = 3.0  # standard deviations
SURPRISE = 3.0  # log odds against a binary response


def doubtful(verdict: Verdict, used: Array) -> Array:
    """Rows to keep waiting while the others sharpen the fit, if any of them misses it widely."""
    new = ~used & ~verdict.flagged
    waiting = new & verdict.vague
    others = np.count_nonzero(new) - np.count_nonzero(waiting)
    worthwhile = others > 0.2 * np.count_nonzero(used) and (waiting & verdict.surprising).any()
    return waiting & worthwhile


def within_reach(frame: Frame, x: Array, used: Array, new: Array) -> Array:
    """x, moved so that the kernel can see the `new` rows, given as positions."""
    size, own = len(frame.design), frame[new]
    gaps = own.working - own.index(x)
    if frame.binary:
        against = np.max(-own.index(x) * np.sign(own.response - 0.5))
        return x * (SURPRISE / max(against, SURPRISE))
    # Where a response is far from the fit, its own precision is the better guide.
    sharpness = own.precision(own.law(x, own.working), own.working) * np.ones(len(new))
    if np.all(gaps**2 * sharpness < OUT_OF_REACH**2):
        return x
    index = frame.index(x)
    precision: Any = frame.precision(frame.law(x, index), index)
    # The used rows hold the fit where it is, and so does any root of their Gram matrix.
    held = frame.design[:, used] * np.sqrt((frame.weights * precision)[used])
    design = np.hstack([triangular_root(held.T).T, own.design])
    target, step = np.append(np.zeros(len(design.T) - len(new)), gaps), np.zeros(size)
    weights, say = np.ones(len(target)), own.weights
    # Huber's fit follows the majority of the new rows, if at first no vast count outweighs them.
    for sharp in np.minimum(sharpness, np.mean((precision * np.ones(len(used)))[used])), sharpness:
        for _ in range(50):
            misses = np.abs(gaps - step @ own.design) * np.sqrt(sharp)
            weights[-len(new) :] = say * sharp / np.maximum(misses, 1)
            before, step = step, least_squares(design, target - step @ design, weights) + step
            if np.all(((step - before) @ own.design) ** 2 * sharp < 0.01):
                break
        say = say * (misses < OUT_OF_REACH)
    return np.concatenate([x[:size] + step, x[size:]])
