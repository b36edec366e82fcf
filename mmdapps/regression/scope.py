"""The evaluation of one expression of a formula.

formulaic's own evaluator splices text into code and lets a gap poison `center`, so it is not used.
"""

import ast
import copy
import inspect
from collections.abc import Mapping, Sized
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_limit, unknown
from mmdapps.regression import limits, splines
from mmdapps.regression.expressions import LEARNERS, LIBRARY, parse
from mmdapps.regression.frozen_statistics import (
    Statistic,
    insert_placeholders,
    is_aggregate,
    is_statistic,
)
from mmdapps.regression.inputs import Sheet, numbers
from mmdapps.regression.instrumentation import (
    Instrumenter,
    format_xor_error,
    get_node,
    is_non_boolean_number,
)

OVERFLOW_REMEDY = "Rescale the variable, or set its extreme values to NaN."
SIGNATURES = {LIBRARY[name]: inspect.signature(LIBRARY[name]) for name in (*LEARNERS, "hashed")}


class UnknownName(ValueError):
    """Neither the data nor the caller has it."""


class Dependency(NamedTuple):
    """A column, a name of the caller or a statistic that an expression has read."""

    name: Any  # the source code, for a statistic
    reads_rows: bool
    statistic: Statistic | None = None
    is_aggregate: bool = False
    is_option: bool = False  # of a transform, as in bs(x, knots=np.quantile(x, [0.5]))


class Scope(dict[str, Any]):
    """The names in one expression. It notes which columns and which of the caller's are used.

    `states` has what each call of a transform has learnt; an empty one learns from `rows`.
    `statistics` replaces subexpressions by their training values, and is None during training.
    """

    def __init__(
        self,
        sheet: Sheet,
        context: Mapping[str, Any],
        library: Mapping[str, Any],
        states: dict[int, Any],
        rows: Array,
        statistics: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            __call=self._call,
            __function=self._function,
            __xor=self._compute_xor,
            __enter=self._enter_node,
            __exit=self._exit_node,
            __statistic=self._get_statistic,
        )
        self.sheet, self.context, self.library = sheet, context, library
        self.states, self.rows = states, rows
        self.is_training, self.statistics = statistics is None, statistics or {}
        self.variables: dict[Any, Any] = {}
        self.borrowed: dict[str, Any] = {}
        self.dependencies: list[Dependency] = []  # a statistic replaces those that it was made of
        self.declared_level_count: int | None = None
        self.undefined_mask: Array | None = None  # if set, marks missing intermediate values

    def evaluate(self, code: str) -> Any:
        # Products of whole numbers overflow in silence, but a factor's levels keep their type.
        self.multiplies = ("*" in code or "power(" in code) and not code.startswith("C(")
        self.code, tree = code, parse(code)
        instrumenter = Instrumenter(tree)
        tree = instrumenter.visit(insert_placeholders(tree, self.statistics))
        with np.errstate(all="ignore"):
            return eval(compile(ast.fix_missing_locations(tree), "<formula>", "eval"), self)

    def __missing__(self, name: Any) -> Any:
        if name in self.sheet.names:
            self.dependencies.append(Dependency(name, reads_rows=True))
            self.variables[name] = self.sheet.column(name)
            return _widened(self.variables[name], self.multiplies)
        value = self._outside(name, name in self.context)
        shape = getattr(value, "shape", ())
        sized = isinstance(value, list) or (isinstance(shape, tuple) and len(shape) > 0)
        # The caller's variable is a column too, but not by matching the number of new rows.
        if self.is_training and sized and len(value) == self.sheet.count:
            self.borrowed.pop(name, None)
            self.dependencies.append(Dependency(name, reads_rows=True))
            value = self.variables[name] = self.sheet.lined_up(value, repr(name))
            if value.ndim == 1:
                value = pd.Series(value).set_axis(self.sheet.labels.index)
                return _widened(value, self.multiplies)
        return value

    def _outside(self, name: Any, from_caller: bool) -> Any:
        if from_caller:
            if name not in self.library or self.context[name] is not self.library[name]:
                self.borrowed[name] = self.context[name]
                self.dependencies.append(Dependency(name, reads_rows=False))
            return self.context[name]
        if name not in self.library:
            odd = any(not str(column).isidentifier() for column in self.sheet.names)
            raise UnknownName(
                unknown("name in the formula:", name, self.sheet.names)
                + " A name with spaces or punctuation goes in `backticks`." * odd
            )
        return self.library[name]

    def _function(self, name: str) -> Any:
        """A column or a number called `scale` or `C` does not hide the function."""
        return (
            self._quoted if name == "Q" else self._outside(name, callable(self.context.get(name)))
        )

    def _quoted(self, name: Any) -> Any:
        if name not in self.sheet.names and name not in self.context:
            raise UnknownName(unknown("column in the formula:", name, self.sheet.names))
        return self.__missing__(name)

    def _get_statistic(self, source: str) -> Any:
        return self.statistics[source].value

    def _enter_node(self) -> int:
        return len(self.dependencies)

    def _exit_node(self, index: int, is_option: bool, start: int, value: Any) -> Any:
        """Record `value` if it is a statistic of the rows, or an aggregate of a caller's vector."""
        row_count, inputs = self.sheet.count, self.dependencies[start:]
        if self.undefined_mask is not None and getattr(value, "shape", None) == (row_count,):
            self.undefined_mask |= np.asarray(pd.isna(value))
        if not inputs or not is_statistic(value, self.sheet.labels.index):
            return value
        node, row_inputs = get_node(self.code, index), [each for each in inputs if each.reads_rows]
        if row_inputs or (is_aggregate(node) and np.isscalar(value)):
            if self.is_training and isinstance(value, float) and np.isinf(value):
                raise ValueError(f"{ast.unparse(node)} is infinite. {OVERFLOW_REMEDY}")
            is_pooled = is_aggregate(node) or all(each.is_aggregate for each in row_inputs)
            # A transform's state holds its options, such as knots=, in any case.
            is_public = is_option or (is_pooled and np.isscalar(value))
            statistic = Statistic(copy.deepcopy(value), is_public)
            self.dependencies[start:] = [
                Dependency(ast.unparse(node), bool(row_inputs), statistic, is_pooled, is_option)
            ]
        return value

    def _compute_xor(self, index: int, left: Any, right: Any) -> Any:
        if self.is_training and (is_non_boolean_number(left) or is_non_boolean_number(right)):
            raise ValueError(format_xor_error(get_node(self.code, index)))
        return left ^ right

    def _call(self, place: int, function: Any, /, *args: Any, **keywords: Any) -> Any:
        if function is LIBRARY["hashed"]:
            self._declare_levels(_bind_arguments(function, args, keywords)["levels"])
        if function is LIBRARY["C"] and keywords.get("levels") is not None:
            self._declare_levels(_count_items(keywords["levels"]))
            seen = pd.Series(args[0])[self.rows].dropna()
            if strays := seen[~seen.isin(list(keywords["levels"]))].tolist():
                raise ValueError(f"{strays[0]!r} is not among its levels")
        if getattr(function, "__is_stateful_transform__", False):
            keywords["_state"] = self.states.setdefault(place, {})
            if any(function is LIBRARY[name] for name in LEARNERS):
                return self._transformed(function, np.array(args[0], float), args[1:], keywords)
            result = function(*args, **keywords)
            if self.is_training and not all(map(np.isscalar, keywords["_state"].values())):
                # The state of a caller's transform may hold rows, so it needs data=True.
                source = f"the state of {getattr(function, '__name__', 'its transform')}"
                self.dependencies.append(Dependency(source, False, Statistic(None, False)))
            return result
        return function(*args, **keywords)

    def _declare_levels(self, level_count: int) -> None:
        self.declared_level_count = level_count
        if self.is_training:
            limits.check_size("the factor", level_count, self.sheet.count)

    def _transformed(self, transform: Any, x: Array, args: Any, keywords: dict[str, Any]) -> Any:
        state, spline = keywords["_state"], transform is LIBRARY["bs"]
        arguments = _bind_arguments(transform, (x, *args), keywords)
        finite = np.isfinite(x).reshape(len(x), -1).all(axis=1)
        if self.is_training:
            _check_basis_size(arguments, spline, len(x))
        if not state:
            try:
                with np.errstate(over="raise"):
                    transform(x[finite & self.rows], *args, **keywords)
            except FloatingPointError:
                raise ValueError(f"the transform overflows. {OVERFLOW_REMEDY}") from None
            if spline and not {"lower_bound", "upper_bound"} & {*keywords}:
                state["seen"] = [x[finite].min(), x[finite].max()]
            if spline:
                splines.add_padded_basis(state, x[finite], arguments)
        # A spline refuses values beyond its knots, but must take those of the dropped rows.
        if "seen" in state and not np.any((x < state["seen"][0]) | (x > state["seen"][1])):
            keywords.setdefault("extrapolation", "extend")
        x[~self.rows] = np.nan
        if self.is_training or "padded" not in state:
            return transform(x, *args, **keywords)
        # New rows use the padded basis, so that a fit predicts exactly as its saved copy does.
        if "knots" in state:  # raises beyond the exact range
            transform(np.array([np.fmin.reduce(x), np.fmax.reduce(x)]), *args, **keywords)
        return splines.evaluate_padded_basis(state, x, arguments)


def _bind_arguments(transform: Any, args: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in keywords.items() if name != "_state"}
    bound = SIGNATURES[transform].bind(*args, **options)
    bound.apply_defaults()
    return bound.arguments


def _count_items(items: Any) -> int:
    return len(items) if isinstance(items, Sized) else 0


def _check_basis_size(arguments: dict[str, Any], is_bspline: bool, row_count: int) -> None:
    degree = arguments.get("degree", 0)
    if is_bspline:
        check_limit("degree", degree, limits.MAX_SPLINE_DEGREE, "Use more knots instead.")
    column_count = arguments.get("df") or degree + _count_items(arguments.get("knots"))
    limits.check_size("the basis", column_count, row_count)


def _widened(column: Any, to_float: bool) -> Any:
    """A copy of the column, with any numbers in 64 bits."""
    values = numbers(column)
    if values is None:
        return column.copy()
    if pd.api.types.infer_dtype(column) == "boolean" and not to_float:
        return column.astype("boolean" if column.hasnans else bool).copy()
    if column.dtype.kind in "iu" and not to_float and not column.hasnans:
        return column.astype(np.int64).copy()
    return pd.Series(values, column.index, name=column.name, copy=True)
