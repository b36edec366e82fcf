"""The values of a formula's factors: their types, missing rows and levels."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.parser.types import Factor

from mmdapps.core.arrays import Array
from mmdapps.core.checks import unknown
from mmdapps.core.text import escape_control_characters
from mmdapps.regression.formula_parser import format_error
from mmdapps.regression.inputs import Sheet, columns_of, numbers
from mmdapps.regression.limits import FactorSize, check_size
from mmdapps.regression.scope import Scope, UnknownName
from mmdapps.results.warnings import warn

# These say for themselves what a gap becomes. Elsewhere a missing value drops its row.
HANDLES_GAPS = re.compile(
    r"\b(lag|shift|diff|rolling|fillna|isna|isnull|notna|notnull|isnan|nan_to_num)\("
)
FEW_LEVELS = 10
BOOLEAN = FactorValues(0, kind="numerical").__formulaic_metadata__  # marks floats that were Boolean


class Value(NamedTuple):
    """A factor on all the rows: floats, a dict of them, or a Categorical."""

    data: Any
    metadata: Any  # formulaic's, if the factor was one of its transforms
    gaps: Array  # where a variable that it uses is missing
    scope: Scope


def evaluate_factor(name: str, code: str, scope: Scope) -> Value:
    sheet = scope.sheet
    try:
        raw = scope.evaluate(code)
    except UnknownName as error:
        raise ValueError(str(error)) from None
    except Exception as error:
        message = format_error(error)
        raise ValueError(f"Cannot evaluate {name!r} in the formula: {message}") from error
    metadata = getattr(raw, "__formulaic_metadata__", None)
    raw = getattr(raw, "__wrapped__", raw)
    gaps = np.zeros(sheet.count, bool)
    if not HANDLES_GAPS.search(code):
        for variable, vector in scope.variables.items():
            if vector.ndim == 1:
                gaps |= sheet.gaps(vector, variable)
    table: Any = raw if type(raw) is dict else sheet.lined_up(raw, repr(name))
    data: Any
    if type(table) is dict or table.ndim == 2:
        parts = table if type(table) is dict else columns_of(table)
        if scope.is_training:
            check_size(repr(name), len(parts), 0)
        keys = getattr(metadata, "column_names", None) or parts
        data = {k: np.asarray(v, float) for k, v in zip(keys, parts.values(), strict=True)}
    elif metadata is not None and metadata.kind is Factor.Kind.CATEGORICAL:
        data = pd.Categorical(table)
    elif (data := numbers(table)) is None:
        if pd.api.types.infer_dtype(table).startswith(("date", "time", "period", "complex")):
            raise TypeError(
                f"{name!r} holds values such as {np.asarray(table)[0]}. Convert them to numbers, "
                f"such as days since the first, or write {_format_as_factor(name)} for a factor."
            )
        data = pd.Categorical(table)
    elif pd.api.types.infer_dtype(table) == "boolean":
        metadata = BOOLEAN
    return Value(data, metadata, gaps, scope)


def _format_as_factor(name: str) -> str:
    return f"C({escape_control_characters(name)})"


def find_missing_rows(values: dict[str, Value], sheet: Sheet, quiet: bool = False) -> Array:
    """The incomplete rows."""
    found = np.zeros(sheet.count, bool)
    for name, (data, _, gaps, _) in values.items():
        lenient = replace(sheet, missing="drop") if quiet else sheet
        own = np.zeros(sheet.count, bool)
        for vector in data.values() if type(data) is dict else [data]:
            own |= lenient.gaps(vector, name)
        undefined = np.flatnonzero(own & ~gaps)
        if len(undefined) and not own.all() and not quiet and not HANDLES_GAPS.search(name):
            warn(
                f"{name!r} is undefined in {len(undefined):,} row(s), first in row "
                f"{sheet.labels.row(undefined[0])}. They count as missing."
            )
        found |= gaps | own
    return found


def find_levels(name: str, value: Value, rows: Array) -> list[Any]:
    levels = value.data[rows].remove_unused_categories().categories.tolist()
    if value.metadata is None and len(levels) > max(rows.sum() / 2, FEW_LEVELS):
        raise ValueError(
            f"{name!r} is text with {len(levels):,} values in {rows.sum():,} rows, such as "
            f"{levels[0]!r} and {levels[-1]!r}. Convert it to numbers, or write "
            f"{_format_as_factor(name)} if it is a factor."
        )
    return levels


def recode_levels(
    name: str, data: Any, levels: list[Any], rows: Array, sheet: Sheet
) -> pd.Categorical:
    """The rows' values as the fit's levels. A saved fit knows dates and intervals as text."""
    known = {str(level): place for place, level in enumerate(levels)}
    known |= {level: place for place, level in enumerate(levels)}
    codes, seen = pd.factorize(data[rows])
    for place, level in enumerate(seen := seen.tolist()):
        if level not in known and str(level) not in known:
            row = sheet.labels.row(np.flatnonzero(rows)[np.argmax(codes == place)])
            raise ValueError(
                f"Row {row} has a level that the fit has not seen. "
                + unknown(f"level of {escape_control_characters(name)}:", level, levels)
            )
    places = np.array([known[level if level in known else str(level)] for level in seen])
    return pd.Categorical.from_codes(places[codes], categories=pd.Index(levels))


def get_factor_size(value: Value, levels: list[Any] | None) -> FactorSize:
    if levels is not None:
        column_count = value.scope.declared_level_count or len(levels)
    else:
        column_count = len(value.data) if type(value.data) is dict else 1
    if value.metadata is None:
        return FactorSize(column_count, levels is not None)
    return FactorSize(column_count, bool(value.metadata.spans_intercept))
