"""Checks of single arguments, with messages that say what would have been accepted."""

import difflib
import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

MAX_VALUE_COUNT = 10**9  # numbers in one result: 8 GB
MAX_REPLICATE_COUNT = 10**6  # resamples, posterior draws or iterations
MAX_DIMENSION_COUNT = 10**4  # noise sources, chains or units of a layer
TWINS = {"alpha", "level"}


def unknown(what: str, value: Any, choices: Iterable[Any]) -> str:
    """The message for a value that is none of `choices`."""
    choices = list(choices)
    close = difflib.get_close_matches(str(value).lower(), [str(c) for c in choices], n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(map(repr, choices[:30])) + (", ..." if len(choices) > 30 else "")
    return f"Unknown {what} {value!r}.{hint} The choices are {listed}."


def check_choice(what: str, value: Any, choices: Iterable[Any]) -> None:
    choices = list(choices)
    if getattr(value, "ndim", 0) or value not in choices:
        raise ValueError(unknown(what, value, choices))


def check_count(what: str, value: Any, minimum: int = 1, maximum: int = MAX_VALUE_COUNT) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{what} must be a whole number of at least {minimum}, not {value!r}.")
    check_limit(what, int(value), maximum, "Pass a smaller number.")
    return int(value)


def check_output_size(**dimensions: int) -> None:
    """Raise ValueError if an array with these named `dimensions` would hold too many values."""
    remedy = "Request it in several calls."
    check_limit(" × ".join(dimensions), math.prod(dimensions.values()), MAX_VALUE_COUNT, remedy)


def check_limit(quantity: str, size: float, limit: float, remedy: str) -> None:
    """Raise ValueError if `size` exceeds `limit`. Call it before the memory is allocated.

    Every limit is listed in docs/limits.md.
    """
    if size > limit:
        raise ValueError(f"{quantity} is {size:,}, above the limit of {limit:,}. {remedy}")


def check_fraction(what: str, value: Any, example: float) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{what} must lie between 0 and 1, such as {example}, not {value!r}.")
    return float(value)


def check_shared(keywords: Mapping[str, Any]) -> None:
    """`n_jobs`, `progress` and `rng`, which every function reads alike."""
    n_jobs, rng = keywords.get("n_jobs"), keywords.get("rng")
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise ValueError(
            f"n_jobs must be a number of workers, or -1 for all cores, not {n_jobs!r}."
        )
    check_choice("progress", keywords.get("progress"), [None, True, False])
    try:
        np.random.default_rng(rng) if rng is not None else None
    except TypeError, ValueError:
        raise ValueError(f"rng must be a seed such as 1, or a Generator, not {rng!r}.") from None


def get_parameter_names(function: Callable[..., Any]) -> list[str]:
    """Return the named parameters of `function`, without *args and **kwargs.

    `inspect.signature` would evaluate the annotations, and so resolve their lazy imports.
    """
    return inspect.getargs(inspect.unwrap(function).__code__).args


def lists_keywords[Function: Callable[..., Any]](*extra: str) -> Callable[[Function], Function]:
    """Check the keywords' names, and the shared ones' values. `extra` are those in **options."""

    def decorate(function: Function) -> Function:
        known = [name for name in get_parameter_names(function) if name != "self"] + list(extra)

        @functools.wraps(function)
        def checked(*args: Any, **keywords: Any) -> Any:
            for name in keywords:
                if name not in known:
                    twin = name in TWINS and TWINS.intersection(known)
                    hint = " Note that alpha is 1 − level." if twin else ""
                    raise TypeError(unknown("keyword", name, known) + hint)
            check_shared(keywords)
            return function(*args, **keywords)

        return cast(Function, checked)

    return decorate
