"""A formula's text as terms: formulaic's parser, with checks on its operators."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import formulaic
from formulaic.errors import FormulaicError
from formulaic.formula import SimpleFormula
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Factor, Operator, OrderedSet, Term

from mmdapps.core.text import escape_control_characters
from mmdapps.regression.limits import check_term_count

type Terms = OrderedSet[Term]

COLOR_CODES = re.compile(r"\x1b\[[0-9;]*m")


def format_error(error: Exception) -> str:
    """Return a library's error message without terminal escapes."""
    return escape_control_characters(COLOR_CODES.sub("", str(error)))


def check_text(text: Any) -> None:
    if not isinstance(text, str):
        raise TypeError(
            f"The first argument must be a formula such as 'y ~ x', and the second the data, not "
            f"{type(text).__name__}. For arrays there is regression.fit_arrays."
        )


def parse(text: str, columns: list[Any], strict: bool = True) -> tuple[list[Factor], list[Term]]:
    """The response's factors, and the terms of the design. `.` stands for `columns`.

    `strict=False` skips the checks, which the formula of a version 1 file need not pass.
    """
    parser = STRICT_PARSER if strict else None
    try:
        available = {"__formulaic_variables_available__": list(map(str, columns))}
        parsed: Any = formulaic.Formula(text, _parser=parser, _context=available)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"Cannot read the formula {text!r}: {format_error(error)}") from None
    sides = [getattr(parsed, side, None) for side in ("lhs", "rhs")]
    left, right = (list(side) if isinstance(side, SimpleFormula) else None for side in sides)
    if not left or right is None or any(t.degree != 1 or len(t.factors) != 1 for t in left):
        raise ValueError(f"The formula must have the form 'response ~ terms', not {text!r}.")
    return [term.factors[0] for term in left], right


def code_of(factor: Factor) -> str:
    return f"Q({factor.expr!r})" if factor.eval_method.value == "lookup" else factor.expr


def _format_factor(factor: Factor) -> str:
    name = escape_control_characters(factor.expr)
    if factor.eval_method.value == "lookup" and not name.isidentifier():
        return f"`{name}`"
    return name if re.fullmatch(r"[\w.]+(\(.*\))?", name) else f"({name})"


def _format_operand(terms: Terms) -> str | None:
    """Return Python code for an operand that is one written term, and else None."""
    if len(terms) != 1:
        return None
    factors = next(iter(terms)).factors
    if any(factor.token is None for factor in factors):  # the expansion of `.`
        return None
    product = "*".join(map(_format_factor, factors))
    return product if len(factors) == 1 else f"({product})"


def _reject_power(base: str, exponent: str) -> None:
    raise ValueError(
        f"Write I({base}**{exponent}) for a power of {base}. Outside I(), the operators **, ^, * "
        "and : form interactions, and a term's interaction with itself is that term."
    )


def _multiply_terms(left: Iterable[Term], right: Iterable[Term]) -> Terms:
    """Return the distinct products in formulaic's order, stopping at the limit on terms."""
    products: dict[frozenset[str], Term] = {}
    keyed_left, keyed_right = (
        [(frozenset(factor.expr for factor in term.factors), term) for term in terms]
        for terms in (left, right)
    )
    for left_key, left_term in keyed_left:
        for right_key, right_term in keyed_right:
            if (key := left_key | right_key) not in products:
                products[key] = left_term * right_term
        check_term_count(len(products))
    return OrderedSet(products.values())


def _expand_interaction(left: Terms, right: Terms) -> Terms:
    if left == right and (base := _format_operand(left)) and next(iter(left)).degree:
        _reject_power(base, "2")
    return _multiply_terms(left, right)


def _expand_sum(*operands: Terms) -> Terms:
    merged: dict[Term, None] = {}
    for terms in operands:
        merged |= terms.values  # reuses the hashes; a long sum is otherwise slow
    check_term_count(len(merged))
    return OrderedSet(merged)


def _expand_crossing(left: Terms, right: Terms) -> Terms:
    return _expand_sum(left, right, _expand_interaction(left, right))


def _expand_power(base: Terms, exponent: Terms) -> Terms:
    degree = _format_operand(exponent) or "k"
    if degree != "1" and (variable := _format_operand(base)):
        _reject_power(variable, degree)
    if not degree.isdecimal() or not int(degree):
        raise ValueError("The exponent of a sum of terms must be a positive integer: (a + b)**2.")
    terms = base
    for _ in range(min(int(degree), len(base)) - 1):
        terms = _multiply_terms(terms, base)
    return terms


def _expand_default(expand: Callable[..., Terms], *operands: Terms, context: Any) -> Terms:
    terms = expand(*operands, context=context)
    check_term_count(len(terms))
    return terms


class StrictResolver(DefaultOperatorResolver):
    """Operators that reject a dropped power, and an expansion beyond the limit on terms."""

    @property
    def operators(self) -> list[Operator]:
        replacements: dict[str, Callable[..., Terms]] = {
            "+": _expand_sum,
            ":": _expand_interaction,
            "*": _expand_crossing,
            "**": _expand_power,
            "^": _expand_power,
        }
        operators = super().operators
        for operator, default in zip(operators, super().operators, strict=True):
            if not operator.structural:
                checked_default = partial(_expand_default, default.to_terms)
                operator._to_terms = replacements.get(operator.symbol, checked_default)
        return operators


STRICT_PARSER = DefaultFormulaParser(operator_resolver=StrictResolver())
