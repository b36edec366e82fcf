"""Statistics inside a formula, such as `x.mean()`, which keep their training values.

A statistic is the largest subexpression that reads the rows and has no value per row.
"""

import ast
import datetime
from collections.abc import Container
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# These pool their input. Any other reduction, such as max or median, may return one of its values.
AGGREGATES = frozenset(
    (
        *("mean", "nanmean", "average", "std", "nanstd", "var", "nanvar", "sum", "nansum"),
        *("len", "size", "shape", "count", "nunique", "corr", "cov"),
    )
)
NESTED_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
SCALAR_TYPES = (Number, str, np.generic, datetime.date, datetime.timedelta, pd.Period)
PLACEHOLDER = "statistic"  # the `kind` of a constant that stands for a statistic


class Statistic(NamedTuple):
    value: Any
    is_public: bool  # whether a file saved without data=True may hold it


def is_aggregate(node: ast.AST) -> bool:
    match node.func if isinstance(node, ast.Call) else node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name in AGGREGATES
    return False


def is_statistic(value: Any, row_labels: pd.Index) -> bool:
    """Whether `value` is a scalar, or a collection too small to be per row as `np.diff(x)` is."""
    if isinstance(value, SCALAR_TYPES):
        return True
    row_count = len(row_labels)
    if isinstance(value, np.ndarray | pd.Series | pd.Index | pd.DataFrame | pd.Categorical):
        is_small = 2 * max(value.shape, default=0) <= row_count
        return is_small and not _is_row_selection(value, row_labels)
    if type(value) in (list, tuple, set, dict) and 2 * len(value) <= row_count:
        items = value.values() if isinstance(value, dict) else value
        return all(is_statistic(item, row_labels) for item in items)
    return False


def _is_row_selection(value: Any, row_labels: pd.Index) -> bool:
    """Whether `value` is like `x[x > 0]`, which pandas aligns with the rows again by label."""
    if not isinstance(value, pd.Series | pd.DataFrame):
        return False
    labels = value.index
    has_same_type = labels.names == row_labels.names and labels.dtype == row_labels.dtype
    return has_same_type and bool(labels.isin(row_labels).all())


def insert_placeholders(node: Any, sources: Container[str]) -> Any:
    """Return the tree, modified in place, with a constant for each subexpression in `sources`."""
    return _PlaceholderInserter(sources).visit(node) if sources else node


class _PlaceholderInserter(ast.NodeTransformer):
    def __init__(self, sources: Container[str]) -> None:
        self.sources = sources

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.expr) and (source := ast.unparse(node)) in self.sources:
            return ast.Constant(source, PLACEHOLDER)
        return node if isinstance(node, NESTED_SCOPES) else self.generic_visit(node)
