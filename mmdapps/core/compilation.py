"""Numba compilation with a disk cache that can save time but never raise an error."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache


class _FaultTolerantCache(FunctionCache):
    """Treats a damaged entry as a miss, and a failed write as done. Numba's raises for both."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling damaged bytes can raise any type
            with suppress(OSError):
                self.flush()  # saving reads the index first
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


def compile_function(function: Callable[..., Any], signature: Any = None, **options: Any) -> Any:
    """Return `function` under `numba.njit(**options)`, compiled now if `signature` is given."""
    dispatcher = numba.njit(error_model="numpy", **options)(function)
    with suppress(RuntimeError, OSError):  # no cache directory is writable
        dispatcher._cache = _FaultTolerantCache(function)
    if signature is not None:
        dispatcher.compile(signature)
        dispatcher.disable_compile()
    return dispatcher
