"""A formula turns a table into a design matrix, and remembers how for new rows."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.formula import SimpleFormula
from formulaic.materializers.types import FactorValues
from formulaic.parser.types import Factor, Term

from mmdapps.core.arrays import Array
from mmdapps.core.problem import TooFewRows
from mmdapps.core.text import escape_control_characters
from mmdapps.regression import limits
from mmdapps.regression.expressions import LIBRARY, SAFE_LIBRARY, is_plain, is_safe
from mmdapps.regression.factors import (
    BOOLEAN,
    Value,
    evaluate_factor,
    find_levels,
    find_missing_rows,
    get_factor_size,
    recode_levels,
)
from mmdapps.regression.formula_context import FormulaContext
from mmdapps.regression.formula_parser import check_text, code_of, format_error, parse
from mmdapps.regression.frozen_statistics import Statistic
from mmdapps.regression.inputs import Sheet
from mmdapps.regression.row_dependence import (
    Fingerprint,
    analyze_factor,
    check_new_rows,
    check_training_rows,
)
from mmdapps.regression.scope import OVERFLOW_REMEDY, Scope


@dataclass(frozen=True)
class Formula:
    text: str
    terms: list[list[str]]  # the names of their factors
    code: dict[str, str]  # of each factor that is not a bare number
    intercept: bool  # False drops its column, and leaves the factors coded as if it were there
    context: Mapping[str, Any] = field(default_factory=dict)
    borrowed: tuple[str, ...] = ()  # the caller's names that it uses; a file has only plain values
    states: dict[str, dict[int, Any]] = field(default_factory=dict)
    levels: dict[str, list[Any]] = field(default_factory=dict)
    variables: tuple[Any, ...] = ()  # the columns that it needs
    columns: tuple[str, ...] = ()
    trusted: bool = True  # False if the code came from a file
    # By factor and source code; None for one that was left out of the file.
    statistics: dict[str, dict[str, Statistic | None]] = field(default_factory=dict)
    row_dependent: dict[str, Fingerprint] = field(default_factory=dict)  # by factor
    is_analyzed: bool = True  # False for a version 1 file, which has neither of the two

    def design(self, data: Any) -> tuple[Array, Sheet]:
        """For new rows, with NaN in those that lack a value."""
        self._check_available()
        one_row = isinstance(data, pd.Series) and data.name not in self.variables
        if isinstance(data, pd.Series):
            data = data.to_frame().T.infer_objects() if one_row else data.to_frame()
        sheet = Sheet.of(data)
        # A column that the fit did not use must not hide one of the caller's names.
        own = sheet.selected(self.variables)
        for name, fingerprint in self.row_dependent.items():
            check_training_rows(name, fingerprint, sheet)
        rows = np.ones(sheet.count, bool)
        values = self._values(replace(sheet, frame=own), copy.deepcopy(self.states), rows, False)
        for name, value in values.items():
            if name not in self.row_dependent:
                check_new_rows(name, value, self.is_analyzed)
        rows &= ~find_missing_rows(values, sheet)
        design = np.full((sheet.count, len(self.columns)), np.nan)
        if rows.any():
            columns, matrix = self._encoded(values, rows, sheet)
            if columns != self.columns:
                raise ValueError(f"The new rows give the columns {columns}, not {self.columns}.")
            design[rows] = matrix
        return design, sheet

    def _check_available(self) -> None:
        """Raise ValueError if the formula needs something that its file does not provide."""
        for name, statistics in self.statistics.items():
            for source in (source for source, stored in statistics.items() if stored is None):
                raise ValueError(
                    f"The term {name!r} needs the training value of {source!r}, which the file "
                    "omits because it may be a data value. Save the fit with data=True, or write "
                    "the number in the formula and fit again."
                )
        unsafe = [
            code
            for name, code in self.code.items()
            if not self.trusted and not is_safe(code, self.statistics.get(name, ()))
        ]
        if blocked := unsafe or [name for name in self.borrowed if name not in self.context]:
            raise ValueError(
                f"The formula needs {escape_control_characters(', '.join(blocked))}, and a saved "
                "fit runs no code from its file. Pass the formula again, where its functions and "
                f"variables are defined: mmdapps.load(path, formula={self.text!r})."
            )

    def vouched_for(self, text: str, context: Mapping[str, Any]) -> Formula:
        """This formula from a file, free to run the code that the user's own `text` has too."""
        check_text(text)
        terms = parse(text, list(self.variables), strict=self.is_analyzed)[1]
        own = {code_of(factor) for term in terms for factor in term.factors}
        looked_up = {f"Q({name!r})" for name in self.variables}
        if text.split() != self.text.split() or not {*self.code.values()} <= own | looked_up:
            raise ValueError(f"formula must be the one that was fitted, {self.text!r}.")
        lacking = [name for name in self.borrowed if name not in self.context]
        for name in lacking:
            if name not in context:
                raise ValueError(f"The formula needs {name!r}. Define it before loading the fit.")
        names = {name: context[name] for name in lacking} | dict(self.context)
        return replace(self, context=FormulaContext(names), trusted=True)

    def _values(
        self, sheet: Sheet, states: dict[str, Any], rows: Array, is_training: bool = True
    ) -> dict[str, Value]:
        library = LIBRARY if self.trusted else SAFE_LIBRARY
        values, generated_count = {}, 0
        for name, code in self.code.items():
            statistics = None if is_training else self.statistics.get(name, {})
            scope = Scope(sheet, self.context, library, states[name], rows, statistics)
            values[name] = value = evaluate_factor(name, code, scope)
            if is_training and type(value.data) is dict:  # many bases, each within the limits
                generated_count += len(value.data)
                limits.check_size(f"the bases up to {name!r}", generated_count, sheet.count)
        return values

    def _encoded(
        self, values: dict[str, Value], rows: Array, sheet: Sheet
    ) -> tuple[tuple[str, ...], Array]:
        """formulaic chooses the contrasts and forms the products, from values that we supply."""
        supplied, encoders = {}, {}
        for name, (data, metadata, _, _) in values.items():
            if name in self.levels:
                data = pd.Series(recode_levels(name, data, self.levels[name], rows, sheet))
                encoders[name] = Factor.Kind.CATEGORICAL, {"categories": self.levels[name]}
            elif isinstance(data, pd.Categorical):
                raise TypeError(
                    f"{name!r} was numeric in the fit, and now holds {data[rows][0]!r}."
                )
            else:
                data = {k: v[rows] for k, v in data.items()} if type(data) is dict else data[rows]
            supplied[name] = data if metadata is None else FactorValues(data, metadata=metadata)
        terms = [
            Term([Factor(n, eval_method="lookup" if n in values else "literal") for n in names])
            for names in self.terms
        ]
        spec = formulaic.ModelSpec(
            SimpleFormula(terms, _ordering="none"),
            na_action=formulaic.materializers.NAAction.IGNORE,
            output="numpy",
            encoder_state=encoders,
        )
        frame = pd.DataFrame(index=range(rows.sum()))
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                matrix = spec.get_model_matrix(frame, context=supplied)
        except (FormulaicError, ValueError) as error:
            raise ValueError(f"Cannot encode {self.text!r}: {format_error(error)}") from None
        columns = tuple(matrix.model_spec.column_names)
        first = int(not self.intercept and ["1"] in self.terms)
        return columns[first:], np.asarray(matrix, float)[:, first:]


class Learnt(NamedTuple):
    formula: Formula
    response: dict[str, Any]  # missing wherever a row is incomplete
    values: Array  # a spare column, and then the design
    covariates: pd.DataFrame | None  # the columns that the design was made from


def learn(
    text: str,
    sheet: Sheet,
    context: Mapping[str, Any],
    usable: Array,
    reserved: list[str],
    intercept: bool,
) -> Learnt:
    """Transforms and levels come from the complete rows among those that are `usable`."""
    left, right = parse(text, [name for name in sheet.frame.columns if name not in reserved])
    _check_labels(right, sheet)
    terms = [[factor.expr for factor in term.factors] for term in right]
    factors = [f for term in right for f in term.factors if f.eval_method.value != "literal"]
    code = {factor.expr: code_of(factor) for factor in factors}
    both = Formula(text, terms, {f.expr: code_of(f) for f in left} | code, intercept, context)
    states: dict[str, Any] = {name: {} for name in both.code}
    values = both._values(sheet, states, np.ones(sheet.count, bool))
    gaps = find_missing_rows(values, sheet)
    rows = usable & ~gaps
    if not rows.any():
        empty = [
            name
            for name, value in values.items()
            if find_missing_rows({name: value}, sheet, True).all()
        ]
        cause = "".join(
            f" {name!r} is missing in every row. If that is a function which cannot take missing "
            "values, drop them first."
            for name in empty[:1]
        )
        raise TooFewRows(f"None of the {sheet.count} rows is left once gaps are dropped.{cause}")
    if not rows.all() and any(any(state.values()) for state in states.values()):
        states = {name: {} for name in both.code}
        values = both._values(sheet, states, rows)
        rows &= ~find_missing_rows(values, sheet, quiet=True)
    design = {name: values[name] for name in code}
    levels = {
        n: find_levels(n, v, rows) for n, v in design.items() if type(v.data) is pd.Categorical
    }
    sizes = {name: get_factor_size(value, levels.get(name)) for name, value in design.items()}
    limits.check_design_size(terms, sizes, sheet.count)
    analyses = {n: analyze_factor(n, v, rows) for n, v in design.items()}
    variables = {n: v for each in analyses.values() for n, v in each.variables.items()}
    borrowed = {n: v for each in analyses.values() for n, v in each.borrowed.items()}
    formula = replace(
        both,
        code=code,
        context=FormulaContext(
            {n: copy.deepcopy(v) if is_plain(v) else v for n, v in borrowed.items()}
        ),
        borrowed=tuple(borrowed),
        states={name: states[name] for name in code},
        levels=levels,
        variables=tuple(variables),
        statistics={n: {**each.statistics} for n, each in analyses.items() if each.statistics},
        row_dependent={n: each.fingerprint for n, each in analyses.items() if each.fingerprint},
    )
    columns, matrix = formula._encoded(design, rows, sheet)
    if len(set(columns)) < len(columns):
        raise ValueError(f"The design has one name twice: {columns}. Rename that column.")
    if any(len(term) > 1 for term in terms) and not (finite := np.isfinite(matrix)).all():
        name = columns[np.argmin(finite.all(axis=0))]
        raise ValueError(f"The product {name!r} overflows. {OVERFLOW_REMEDY}")
    whole = np.zeros((sheet.count, 1 + len(columns)), order="F")
    whole[rows, 1:], whole[gaps] = matrix, np.nan
    response = {}
    for factor in left:
        data = values[factor.expr].data
        named = data if type(data) is dict else {None: data}
        for key, vector in named.items():
            name = factor.expr if key is None else f"{factor.expr}[{key}]"
            response[name] = _response(vector, values[factor.expr], gaps)
    covariates = None
    if all(vector.ndim == 1 for vector in variables.values()):
        vectors = {name: pd.Series(vector).array for name, vector in variables.items()}
        covariates = pd.DataFrame(vectors, pd.RangeIndex(sheet.count), copy=True)
    return Learnt(replace(formula, columns=columns), response, whole, covariates)


def _check_labels(terms: list[Term], sheet: Sheet) -> None:
    """Raise ValueError if `.` stands for a column whose label is not a string."""
    names = set(sheet.names)
    for factor in (factor for term in terms for factor in term.factors):
        if factor.token is None and factor.expr not in names:
            raise ValueError(
                f"The formula's '.' includes a column whose label is not a string: "
                f"{escape_control_characters(factor.expr)}. Rename or drop that column."
            )


def _response(vector: Any, value: Value, gaps: Array) -> Any:
    series = pd.Series(vector).mask(gaps)
    return series.astype("boolean") if value.metadata is BOOLEAN else series
