"""Which rows a fit explains. Each is judged as if the fit had been made without it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array, chunks, weighted_gram
from mmdapps.core.outliers import FALSE_DISCOVERY_RATE, flag, normal_squares
from mmdapps.regression.frame import WILD, Frame
from mmdapps.regression.remote import dissenters
from mmdapps.regression.residuals import normal_scores
from mmdapps.regression.starts import index_variances, inverse_gram

CHUNK = 2**14
REACH = 3.0  # standard deviations
VAGUE = 0.1  # the variance of a fitted value, beside the response's own


class Verdict(NamedTuple):
    score: Array
    leverage: Array
    vague: Array  # the other rows say little of this one's index
    surprising: Array  # it is far from the fit, whatever the excuse
    flagged: Array
    dissenting: Array  # flagged as a group, and so for good
    overdispersion: float
    crowding: float  # the share of rows that are flagged, but not by far
    inverse: Array  # of the information on the coefficients

    @property
    def tail(self) -> Array:
        tail = np.abs(self.score)
        return special.erfc(np.multiply(tail, np.sqrt(0.5), out=tail), out=tail)


def judge(
    frame: Frame, x: Array, used: Array, remote: Sequence[Array] = (), last: Verdict | None = None
) -> Verdict:
    """At a fit x to the `used` rows. Without a `last` verdict, outliers may be among them."""
    count, size, first = len(used), len(frame.design), last is None
    freedom = max(int(np.count_nonzero(used)) - size, 1)
    score, overdispersion = normal_scores(frame, x, used, freedom, first)
    surprising = np.abs(score) > (1.25 if frame.sparse else 2)
    near = surprising & (score > -6) & (score < 6)
    inverse, usual = _information(frame, x, used, score)
    vague, leverage = np.zeros(count, dtype=bool), np.zeros(count)

    def excuse(rows: Any) -> None:
        """A residual is excused by the response's own noise, and by the error in its index."""
        some = frame[rows]
        squares, variances = score[rows] ** 2, index_variances(some.design, inverse)
        precision, index = _precision(some, x)
        own = variances * precision
        vague[rows] = np.maximum(own, variances * usual) > max(VAGUE, 3 * size / freedom)
        hats = own * some.weights
        rest = np.maximum(1 - hats * _pull(some, used[rows], squares), 1e-6)
        leverage[rows] = hats / (rest + hats)
        if index is not None:  # far from the fit, what counts is how far the index must move
            own = np.where(surprising[rows], variances * squares / (some.working - index) ** 2, own)
        if variances.max(initial=0) * usual > WILD:
            wild = np.abs(some.design).max(axis=0) > WILD
            own[wild], rest[wild] = 0, 1
        squares /= rest * (rest + own * overdispersion)
        if frame.model.family.scale_meaning:
            squares = normal_squares(squares, freedom)
        score[rows] = np.copysign(np.sqrt(np.fmax(squares, 0)), score[rows])

    # A first verdict is only for the flags, unless some row that stands out has a vague index.
    if first and count > CHUNK // 4:
        excuse(np.flatnonzero(surprising))
        if vague.any():
            excuse(np.flatnonzero(~surprising))
    else:
        for run in chunks(count, CHUNK):
            excuse(run)
    flagged = _flags(score)
    crowding = np.count_nonzero(flagged & near) / count
    dissenting = last.dissenting.copy() if last else np.zeros(count, dtype=bool)
    for rows in remote:
        absent = ~(used | (out := flagged | dissenting))
        if np.count_nonzero(surprising[rows := rows[~out[rows]]]) < 3:
            continue
        if (found := dissenters(frame, x, rows, score, inverse * overdispersion)) is None:
            continue
        if last and absent.sum() - absent[rows].sum() < 0.02 * freedom:
            dissenting |= found
        else:  # the fit is still too rough to condemn them, so they all wait for a better one
            flagged |= found
            flagged[rows] = True
    flagged |= dissenting
    return Verdict(
        score, leverage, vague, surprising, flagged, dissenting, overdispersion, crowding, inverse
    )


def model_covariance(frame: Frame, x: Array, verdict: Verdict, shares: Array) -> Array:
    """The rows' parts in the fit's covariance if the family is right, each times its share."""
    some = frame[rows := np.flatnonzero(shares > 1e-3)]
    weights = shares[rows] * some.weights**2 * _precision(some, x)[0] * verdict.overdispersion
    return weighted_gram(verdict.inverse @ some.design, weights)


def _precision(frame: Frame, x: Array) -> tuple[Any, Array | None]:
    """With the index, unless the model is plain and has no need of it."""
    if frame.plain:
        return max(frame.scale_at(x), frame.grain) ** -2.0, None
    return frame.precision(frame.law(x, index := frame.index(x)), index), index


def _pull(frame: Frame, used: Array, squares: Array) -> Array:
    """About what the kernel leaves of a row's pull on the fit."""
    return used if frame.sparse else used * np.exp(np.maximum(squares * -(REACH**-2), -50))


def _information(frame: Frame, x: Array, used: Array, score: Array) -> tuple[Array, float]:
    """The fit's covariance if the family is right, and a row's usual precision."""
    if 4 * np.count_nonzero(used) < len(used):
        rows = np.flatnonzero(used)
        frame, used, score = frame[rows], used[rows], score[rows]
    weights = np.empty(len(used))
    for run in chunks(len(used), CHUNK):
        some = frame[run]
        weights[run] = (
            _pull(some, used[run], score[run] ** 2) * some.weights * _precision(some, x)[0]
        )
    return inverse_gram(frame.design, weights), weights.sum() / (frame.weights @ used)


def _flags(score: Array) -> Array:
    least = -special.ndtri(FALSE_DISCOVERY_RATE / 2)
    rows = np.flatnonzero(flagged := (score >= least) | (score <= -least))
    flagged[rows] = flag(2 * special.ndtr(-np.abs(score[rows])), tested=len(score))
    return flagged
