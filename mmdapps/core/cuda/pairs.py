"""Weighted sums of a radial kernel over pairs, in one fused pass that stores no pair."""

from functools import lru_cache
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array, chunks, namespace
from mmdapps.core.cuda.programs import device_function, launch, source
from mmdapps.core.devices import current_device
from mmdapps.core.distances import middle_point
from mmdapps.core.expressions import Tape
from mmdapps.core.kernels import Radial

MOST_THREADS = 2**21  # about 15 waves on an H100, so that the last one costs little
RUN = 32  # terms that are added up before they join a sum in double precision
MOST_SUMS, MOST_HELD = 16, 48  # sums and coordinates that a thread keeps in registers
# In bandwidths from the middle. Further out, scaled coordinates have lost the digits that tell
# neighbours apart.
REACH = {"float": 100.0, "double": 1e5}

SUMS = """
// A thread sums for ROWS rows of x over one piece of a group of y. The threads of a warp read the
// same row of y, which the cache hands to them all at once.
extern "C" __global__ void entry(
    ARRAY(const place) x, ARRAY(const place) y, ARRAY(const real) weights,
    ARRAY(const double) inverse_widths, ARRAY(double) out,
    const whole n, const whole groups, const whole size, const whole pieces, const whole span
) {
    const whole slots = (n + ROWS - 1) / ROWS;
    const whole row = thread_number() % slots * ROWS, part = thread_number() / slots;
    if (part >= groups * pieces) return;
    const whole group_start = part / pieces * size;
    whole first = group_start + part % pieces * span;
    const whole stop = least(first + span, group_start + size);
    if (UPPER && first < row / 1024 * 1024) first = row / 1024 * 1024;

    place held[ROWS][HELD ? WIDTH : 1];
    if (HELD) {
        #pragma unroll
        for (int d = 0; d < (HELD ? WIDTH : 1); ++d)
            for (int i = 0; i < ROWS; ++i) held[i][d] = x[d * n + least(row + i, n - 1)];
    }
    double totals[ROWS][SUMS] = {};
    for (; first < stop; first += RUN) {
        const int count = least(RUN, stop - first);
        const int diagonal = row < first ? -ROWS : least(row - first, RUN);
        real run[ROWS][SUMS] = {};
        #pragma unroll 2
        for (int j = 0; j < count; ++j) {
            real r[ROWS] = {};
            #pragma unroll (HELD ? WIDTH : 4)
            for (int d = 0; d < WIDTH; ++d) {
                const place other = y[(first + j) * WIDTH + d];
                for (int i = 0; i < ROWS; ++i) {
                    const place gap = (HELD ? held[i][HELD * d] : x[d * n + row]) - other;
                    const real step = SCALED ? real(gap) : real(gap * inverse_widths[d]);
                    r[i] += MANHATTAN ? fabs(step) : step * step;
                }
            }
            #pragma unroll
            for (int i = 0; i < ROWS; ++i) {
                real value, distance = ROOT ? sqrt(r[i]) : r[i];
                formula(&distance, &value);
                if (UPPER && j <= diagonal + i) value = 0;
                #pragma unroll
                for (int k = 0; k < SUMS; ++k) run[i][k] += value * weights[(first + j) * SUMS + k];
            }
        }
        for (int i = 0; i < ROWS; ++i)
            for (int k = 0; k < SUMS; ++k) totals[i][k] += run[i][k];
    }
    for (int i = 0; i < ROWS; ++i)
        for (int k = 0; k < SUMS; ++k)
            if (row + i < n) out[(part * SUMS + k) * n + row + i] = totals[i][k];
}
"""


@lru_cache(maxsize=256)
def _source(kernel: Radial, falls: bool, **constants: Any) -> str:
    tape = Tape(overwrites=True)
    distance: Any = tape.inputs(1)[0]
    value = kernel.profile(distance)
    formula = device_function("formula", tape.program([kernel.fall(value) if falls else value]))
    manhattan = kernel.sums_gaps(constants["WIDTH"])
    constants |= {"MANHATTAN": manhattan, "ROOT": not (manhattan or kernel.smooth), "RUN": RUN}
    return source(constants, formula, SUMS)


def fused_sums(
    kernel: Radial,
    x: Array,
    y: Array,
    weights: Array,
    groups: int = 1,
    upper: bool = False,
    falls: bool = False,
) -> Array:
    """Σⱼ k(xᵢ, yⱼ)·weights[j, c] within each of so many equal runs of y, as (group, i, c).

    `upper` keeps only j > i, and `falls` puts the kernel's `fall` in place of its value.
    """
    xp, (count, width), single = namespace(x), x.shape, current_device().single
    real, widths = "float" if single else "double", xp.asarray(kernel.widths(width))
    centre = middle_point(y)
    near = [(points - centre) / widths for points in (x, y)]
    # Two points are close only if both are far out, so one set within reach is enough.
    scaled = any(float(xp.abs(points).max()) <= REACH[real] for points in near)
    x, y = near if scaled else (x, y)
    kind = np.float32 if single else np.float64
    x, y = (xp.ascontiguousarray(z, kind if scaled else np.float64) for z in (x.T, y))
    # Equal weights become 1, or they would all be rounded the same way.
    unit = (float(xp.abs(weights).max()) or 1.0) if single else 1.0

    found = []
    for columns in chunks(weights.shape[1], MOST_SUMS):
        own = xp.ascontiguousarray(weights[:, columns] / unit, kind)
        sums, size = own.shape[1], len(y) // groups
        rows = max(min(4, MOST_SUMS // sums, MOST_HELD // width), 1)
        slots = -(-count // rows)
        span = max(-(-size // max(MOST_THREADS // (sums * slots * groups), 1)), RUN)
        pieces = -(-size // span)
        text = _source(
            type(kernel)(norm=kernel.norm),
            falls,
            real=real,
            place=real if scaled else "double",
            SCALED=scaled,
            UPPER=upper,
            WIDTH=width,
            HELD=width <= MOST_HELD,
            ROWS=rows,
            SUMS=sums,
        )
        out, sizes = xp.empty((groups, pieces, sums, count)), (count, groups, size, pieces, span)
        launch(text, slots * groups * pieces, x, y, own, 1 / widths, out, *sizes, fast=single)
        found.append(out.sum(axis=1))
    return unit * xp.concatenate(found, axis=1).swapaxes(1, 2)
