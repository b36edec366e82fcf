"""The Python inside a formula: its syntax, its functions, and what a saved file may ask for."""

import ast
import builtins
import re
from collections.abc import Container
from types import SimpleNamespace
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from mmdapps.regression.frozen_statistics import insert_placeholders

LIBRARY: dict[str, Any] = {**vars(builtins), **TRANSFORMS}
LEARNERS = ("bs", "cc", "center", "cr", "cs", "poly", "scale", "standardize")
MODULES = {
    "np": [
        *(name for name, value in vars(np).items() if isinstance(value, np.ufunc)),
        *("clip", "e", "inf", "nan", "nan_to_num", "pi", "round", "where"),
    ],
    "contr": ["SAS", "diff", "helmert", "poly", "sum", "treatment"],
}
# Everything that a formula from a file can reach.
SAFE_LIBRARY = {
    name: LIBRARY[name]
    for name in (
        *LEARNERS,
        *("C", "Diff", "Helmert", "I", "Poly", "Q", "Sum", "Treatment", "lag"),
        *("abs", "exp", "exp10", "exp2", "log", "log10", "log2", "round"),
    )
} | {
    module: SimpleNamespace(**{name: getattr(LIBRARY[module], name) for name in names})
    for module, names in MODULES.items()
}
SAFE_SYNTAX = (
    *(ast.Expression, ast.Constant, ast.List, ast.Tuple, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)
BACKTICKS = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]+)`""")


def parse(code: str) -> ast.Expression:
    plain = BACKTICKS.sub(lambda match: f"Q({match[1]!r})" if match[1] else match[0], code)
    return ast.parse(plain.strip(), mode="eval")


def is_safe(code: str, statistics: Container[str] = ()) -> bool:
    """Whether the code, apart from `statistics`, is only arithmetic and `SAFE_LIBRARY` calls."""
    try:
        return all(map(_is_safe, ast.walk(insert_placeholders(parse(code), statistics))))
    except SyntaxError, ValueError:
        return False


def _is_safe(node: ast.AST) -> bool:
    match node:
        case ast.Name(id=name):
            return not name.startswith("__")
        case ast.keyword(arg=name):
            return name is not None and not name.startswith("_")
        case ast.Attribute(value=ast.Name(id=module), attr=name):
            return name in MODULES.get(module, ())
        case ast.Call(func=ast.Name(id=name)):
            return name in SAFE_LIBRARY
        case ast.Call(func=function):
            return isinstance(function, ast.Attribute)
    return isinstance(node, SAFE_SYNTAX)


def is_plain(value: Any) -> bool:
    """Whether a variable is a number, text or a flat list of them. A nested one may hide rows."""
    if isinstance(value, list | tuple):
        return all(is_plain(item) and not np.ndim(item) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufU" and value.ndim < 2
    return value is None or type(value) in (bool, int, float, str)
