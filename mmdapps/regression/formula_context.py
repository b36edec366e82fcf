"""The caller's functions, modules and variables that a fitted formula uses."""

import ast
import pickle
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
lazy import cloudpickle

from mmdapps.core.lazy_imports import enable_lazy_import_pickling
from mmdapps.regression.expressions import LEARNERS, is_plain, parse

MAX_OPTION_LENGTH = 100
TRANSFORMS_WITH_OPTIONS = (*LEARNERS, "C", "Poly")
FUNCTIONS_WITH_OPTIONS = ("isin", "cut", "qcut", "digitize")


class FormulaContext(dict[str, Any]):
    """Names that pickle and deep-copy, including modules, lambdas and local functions."""

    def __deepcopy__(self, memo: dict[int, Any]) -> FormulaContext:
        return FormulaContext(self)  # the values are never modified

    def __reduce__(self) -> tuple[Any, ...]:
        payloads = {}
        for name, value in self.items():
            # Without an unpicklable value, such as an open file, only `predict` fails.
            with suppress(pickle.PicklingError, TypeError):
                payloads[name] = _serialize_value(value)
        return _deserialize_context, (payloads,)


def _serialize_value(value: Any) -> bytes:
    enable_lazy_import_pickling()
    return bytes(cloudpickle.dumps(value))


def _deserialize_context(payloads: dict[str, bytes]) -> FormulaContext:
    return FormulaContext({name: pickle.loads(payload) for name, payload in payloads.items()})


def select_saved_variables(
    context: Mapping[str, Any], expressions: Iterable[str], with_data: bool
) -> dict[str, Any]:
    """Return what a file holds of `context`. Without the data, a vector must be an option."""
    plain = {name: value for name, value in context.items() if is_plain(value)}
    if with_data or not any(map(np.ndim, plain.values())):
        return plain
    transform_options, short_options = set(), set()
    for call in (node for code in expressions for node in ast.walk(parse(code))):
        if isinstance(call, ast.Call):
            is_method = isinstance(call.func, ast.Attribute)
            function = getattr(call.func, "attr" if is_method else "id", None)
            # The first argument is the data, except in x.isin(values) and Poly(scores).
            first = int(len(call.args) > 1 or not (is_method or function == "Poly"))
            options = [*call.args[first:], *(keyword.value for keyword in call.keywords)]
            if function in TRANSFORMS_WITH_OPTIONS:
                transform_options |= {getattr(option, "id", None) for option in options}
            elif function in FUNCTIONS_WITH_OPTIONS:
                short_options |= {getattr(option, "id", None) for option in options}
    return {
        name: value
        for name, value in plain.items()
        if not np.ndim(value)
        or name in transform_options
        or (name in short_options and len(value) <= MAX_OPTION_LENGTH)
    }
