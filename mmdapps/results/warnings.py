"""The warnings that a fit can give."""

import inspect
import warnings
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

from mmdapps.core.lazy_imports import resolve_lazy_import
from mmdapps.core.text import escape_control_characters


class FitWarning(UserWarning):
    """Something about a fit needs a look."""


class ConvergenceWarning(FitWarning):
    """The fit stopped early or on the edge of its search range. It keeps its last estimate."""


class IdentificationWarning(FitWarning):
    """The data do not identify a parameter, so it has no finite standard error."""


_held: ContextVar[list[FitWarning] | None] = ContextVar("held", default=None)


@contextmanager
def held_warnings() -> Iterator[list[FitWarning]]:
    """Collect the warnings of this thread's fits, and do not show them."""
    held: list[FitWarning] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


def caller() -> tuple[FrameType | None, int]:
    """The frame of the user's code that called into the package, and how far up it is."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith("mmdapps."):
        frame, level = frame.f_back, level + 1
    return frame, level


class Namespace(ChainMap[str, Any]):
    """Variables by name. A name bound by a lazy import is resolved when it is looked up."""

    def __getitem__(self, name: str) -> Any:
        return resolve_lazy_import(super().__getitem__(name))


def callers_names() -> Mapping[str, Any]:
    """The variables of the code that called into the package."""
    frame = caller()[0]
    return Namespace(dict(frame.f_locals), frame.f_globals) if frame else {}


def warn(message: str, category: type[FitWarning] = FitWarning) -> None:
    """Warn at the line of the user's code that called into the package."""
    message = escape_control_characters(message)
    if (held := _held.get()) is None:
        warnings.warn(message, category, stacklevel=caller()[1])
    else:
        held.append(category(message))


def listed(items: list[str], most: int = 10, separator: str = ", ") -> str:
    more = f"{separator}and {len(items) - most} more" if len(items) > most else ""
    return escape_control_characters(separator.join(items[:most])) + more
