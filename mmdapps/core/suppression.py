"""Ignoring a library's warnings in one thread, without changing them for any other."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

_is_suppressing = ContextVar("is_suppressing", default=False)


class _ContextPattern:
    """A filter's message pattern that matches only inside `suppress_warnings`."""

    def match(self, message: str) -> bool:
        return _is_suppressing.get()


_FILTER = ("ignore", _ContextPattern(), Warning, None, 0)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Ignore every warning that this thread issues inside the block.

    `warnings.catch_warnings` saves and restores the process's filter list, so two overlapping
    threads leave it as one of them changed it. This adds and removes a single entry instead.
    """
    filters: Any = warnings.filters
    token = _is_suppressing.set(True)
    filters.insert(0, _FILTER)
    try:
        yield
    finally:
        _is_suppressing.reset(token)
        with suppress(ValueError):  # another thread has called resetwarnings
            filters.remove(_FILTER)
