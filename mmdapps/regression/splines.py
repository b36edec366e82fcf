"""A B-spline basis whose default boundary knots, the data's extremes, need not be saved.

Within the data's range, a basis with wider boundary knots spans the same piecewise polynomials, so
a matrix converts it to the fitted basis.
"""

import zlib
from typing import Any

import numpy as np
from formulaic.materializers.types import FactorValues
from formulaic.transforms import basis_spline

from mmdapps.core.arrays import Array

PADDING_RANGE = 0.05, 0.25  # as a fraction of the outermost knot interval
MAX_CONDITION = 1e7  # of a conversion; beyond it the boundary is saved as it is


def _evaluate_basis(x: Array, knots: Array, degree: int, extrapolation: str = "extend") -> Any:
    state = {"knots": list(knots), "lower_bound": knots[0], "upper_bound": knots[-1]}
    return basis_spline(
        x, degree=degree, include_intercept=True, extrapolation=extrapolation, _state=state
    )


def _stack_columns(basis: Any) -> Array:
    return np.column_stack(list(basis.values()))


def _pad_boundary(knots: Array, degree: int, is_upper: bool, bound: float) -> Array:
    """Move a boundary of `knots` to `bound` in place, and return the conversion matrix.

    Only the degree + 1 functions on the outermost interval change, so the matrix has that size.
    """
    size = degree + 1
    padded = knots[-2 * size :] if is_upper else knots[: 2 * size]
    original = padded.copy()
    padded[slice(size, None) if is_upper else slice(size)] = bound
    nodes = np.linspace(original[degree], original[size], size + 2)[1:-1]
    source, target = (_stack_columns(_evaluate_basis(nodes, k, degree)) for k in (padded, original))
    # A boundary that is also an interior knot stays in the file in any case.
    is_tied = original[degree] == original[size]
    if is_tied or not np.isfinite(source).all() or np.linalg.cond(source) > MAX_CONDITION:
        padded[:] = original
        return np.eye(size)
    return np.linalg.solve(source, target)


def add_padded_basis(state: dict[str, Any], x: Array, arguments: dict[str, Any]) -> None:
    """Add the key "padded" to the fitted `state` of `bs(x, **arguments)`, where possible."""
    has_bounds = arguments["lower_bound"] is not None and arguments["upper_bound"] is not None
    # The other modes of extrapolation make the bounds part of the fitted function.
    if has_bounds or arguments["extrapolation"] not in ("raise", "extend"):
        return
    degree, knots = arguments["degree"], np.array(state["knots"], float)
    if np.any(np.diff(knots) < 0):  # formulaic takes unsorted knots as they come
        return
    # Seeded by all of x, so that the padding cannot be recomputed from the file.
    fractions = np.random.default_rng(zlib.crc32(x.tobytes())).uniform(*PADDING_RANGE, 2)
    lower_padding, upper_padding = fractions * np.diff(knots)[[degree, -degree - 1]]
    lower_matrix = upper_matrix = np.eye(degree + 1)
    if arguments["lower_bound"] is None:
        lower_matrix = _pad_boundary(knots, degree, False, x.min() - lower_padding)
    if arguments["upper_bound"] is None:
        upper_matrix = _pad_boundary(knots, degree, True, x.max() + upper_padding)
    state["padded"] = {"knots": knots, "lower_matrix": lower_matrix, "upper_matrix": upper_matrix}


def evaluate_padded_basis(state: dict[str, Any], x: Array, arguments: dict[str, Any]) -> Any:
    """Return `bs(x, **arguments)` from the padded basis."""
    padded, degree = state["padded"], arguments["degree"]
    basis = _evaluate_basis(x, padded["knots"], degree, arguments["extrapolation"])
    matrix = _stack_columns(basis)
    matrix[:, -degree - 1 :] = matrix[:, -degree - 1 :] @ padded["upper_matrix"]
    matrix[:, : degree + 1] = matrix[:, : degree + 1] @ padded["lower_matrix"]
    columns = dict(enumerate(matrix.T))
    if not arguments["include_intercept"]:
        del columns[0]
    metadata = basis.__formulaic_metadata__
    return FactorValues(columns, metadata=metadata, spans_intercept=arguments["include_intercept"])


def strip_data_range(state: Any) -> Any:
    """Return a transform's state without the data's extremes, if it has a padded basis."""
    return {"padded": state["padded"]} if "padded" in state else state
