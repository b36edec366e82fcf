"""Limits on the size of a design, checked before it is allocated."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from mmdapps.core.checks import check_limit

MAX_COLUMNS = 2_000  # the time of a fit grows with the cube of this
MAX_GENERATED_CELLS = 500_000_000  # 4 GB of float64
MAX_IMPLIED_TERMS = 256  # formulaic's time grows faster than the square of this
MAX_SPLINE_DEGREE = 100
REMEDY = "Use fewer terms, or merge rare levels; an identifier belongs in groups=."


class FactorSize(NamedTuple):
    column_count: int  # before a reference level is dropped
    spans_intercept: bool = False


def check_term_count(term_count: int) -> None:
    """`term_count` may be a lower bound, from an expansion that stopped early."""
    remedy = "Use fewer variables or lower-order interactions."
    check_limit("The number of terms expanded so far", term_count, MAX_COLUMNS, remedy)


def check_size(subject: str, column_count: int, row_count: int, given_count: int = 1) -> None:
    """The `given_count` columns that the caller supplied do not count as generated."""
    check_limit(f"The number of columns of {subject}", column_count, MAX_COLUMNS, REMEDY)
    check_limit(
        f"The number of cells (rows × columns) generated for {subject}",
        (column_count - given_count) * row_count,
        MAX_GENERATED_CELLS,
        REMEDY,
    )


def check_design_size(
    terms: Iterable[list[str]], sizes: Mapping[str, FactorSize], row_count: int
) -> int:
    """Return the number of columns of formulaic's full-rank coding, after checking the limits.

    A term spans each subset of its categorical factors, unless an earlier term already does.
    """
    spanned: set[frozenset[str]] = set()
    column_count = 0
    for term in terms:
        subject, names = f"the term {':'.join(term)!r}", [name for name in term if name in sizes]
        reducible = [name for name in names if sizes[name].spans_intercept]
        # A factor with one level counts as two, which also bounds the number of subsets.
        widths = (max(sizes[name].column_count, 1 + sizes[name].spans_intercept) for name in names)
        check_size(subject, math.prod(widths), row_count)
        subsets = {
            frozenset(names).difference(omitted)
            for count in range(len(reducible) + 1)
            for omitted in itertools.combinations(reducible, count)
        } - spanned
        remedy = "Combine its categorical factors into one column."
        quantity = f"The number of lower-order terms implied by {subject}"
        check_limit(quantity, len(subsets), MAX_IMPLIED_TERMS, remedy)
        spanned |= subsets
        column_count += sum(
            math.prod(sizes[name].column_count - sizes[name].spans_intercept for name in subset)
            for subset in subsets
        )
        check_size(f"the design up to {subject}", column_count, row_count, len(sizes) + 1)
    return column_count
