"""The options that mean the same in every fit, checked before any work."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, TypedDict

import numpy as np

from mmdapps import tables
from mmdapps.core.checks import check_choice, check_fraction
from mmdapps.core.covariance import Timeline
from mmdapps.core.devices import current_device
from mmdapps.core.kernels import Kernel, as_kernel
from mmdapps.core.noise import Seed, repeatable
from mmdapps.core.optimizers import OPTIMIZERS
from mmdapps.core.parameters import Constraints
from mmdapps.core.problem import Rows, Settings


class Options(TypedDict, total=False):
    kernel: Any
    contamination: str | float
    optimizer: str
    start: Mapping[str, float] | None
    fixed: Mapping[str, float] | None
    bounds: Mapping[str, tuple[float | None, float | None]] | None
    missing: str
    sample_weight: Any
    cov_type: str
    rng: Seed
    device: str | None
    dtype: Any
    n_jobs: int | None
    progress: bool | None


OPTION_NAMES = tuple(Options.__annotations__)


def read_settings(options: Options, efficiency: Any = None, tunable: bool = False) -> Settings:
    check_choice("optimizer", optimizer := options.get("optimizer", "auto"), OPTIMIZERS)
    contamination = options.get("contamination", "auto")
    if not (isinstance(contamination, Real) and contamination == 0):
        check_choice("contamination", contamination, ["auto", 0])
    kernel, rng = options.get("kernel"), options.get("rng")
    tuned = isinstance(kernel, str) and kernel.lower() == "tuned"
    if tuned and not tunable:
        raise ValueError(
            'kernel="tuned" is for a bare simulator. For a model with a density, efficiency= '
            "chooses the bandwidth."
        )
    if tuned and efficiency is not None:
        raise ValueError('efficiency and kernel="tuned" both choose the bandwidth. Give one.')
    kernel = as_kernel(None if tuned else kernel)
    return Settings(
        kernel=kernel,
        robust=contamination == "auto",
        optimizer=optimizer,
        constraints=Constraints(
            *(_by_name(n, options.get(n)) for n in ("start", "fixed", "bounds"))
        ),
        seed=0 if rng is None else int(repeatable(rng).integers(2**31)),
        n_jobs=options.get("n_jobs"),
        progress=options.get("progress"),
        efficiency=None if efficiency is None else _efficiency(efficiency, kernel),
        tuned=tuned,
        device=current_device(),
    )


def _efficiency(efficiency: Any, kernel: Kernel) -> float:
    efficiency = check_fraction("efficiency", efficiency, 0.95)
    if not all(part.needs_bandwidth for part in kernel.parts):
        raise ValueError(
            f"efficiency chooses the bandwidth, and {kernel!r} has one. Leave out one of the two."
        )
    return efficiency


def _by_name(what: str, given: Any) -> dict[str, Any]:
    if given is None:
        return {}
    if not hasattr(given, "items"):
        raise TypeError(f"{what} must map parameter names to values, not {given!r}.")
    return dict(given.items())


def read_cov_type(options: Options, *more: str) -> str:
    cov_type = options.get("cov_type", "auto")
    check_choice("cov_type", cov_type, ["auto", "sandwich", "hac", *more])
    return cov_type


def read_timeline(cov_type: str, labels: tables.Labels, count: int) -> Timeline | None:
    """The rows' order in time, if the standard errors are to be HAC."""
    order = labels.time_order() if cov_type in ("auto", "hac") else None
    if order is None and cov_type == "hac":
        order = np.arange(count)
    return None if order is None else Timeline(order)


def read_rows(data: Any, options: Options, least: int) -> tuple[Rows, tables.Labels]:
    """The data, checked to have `least` values in every column and no constant column."""
    cov_type, missing = read_cov_type(options), options.get("missing", "drop")
    values, labels = tables.read_sample(data, "data", missing)
    count, width = values.shape
    if count < least or width > 5 * count:
        hint = " Each row must be one observation: is it transposed?" if width > count else ""
        raise ValueError(
            f"data has shape {values.shape}, and at least {max(least, -(-width // 5))} rows are "
            f"needed.{hint}"
        )
    weights = tables.read_weights(options.get("sample_weight"), labels, count, missing=missing)
    for name, column in zip(labels.columns, values.T, strict=True):
        seen = column[(weights > 0) & ~np.isnan(column)]
        if len(seen) < least:
            raise ValueError(
                f"Column {name!r} has {len(seen)} row(s) left once missing values and rows of no "
                f"weight are dropped, and at least {least} are needed."
            )
        if seen.min() == seen.max():
            raise ValueError(
                f"Column {name!r} is constant: every value is {seen[0]:g}, and at least 2 distinct "
                "values are needed. Drop it."
            )
    return Rows(values, weights, read_timeline(cov_type, labels, count)), labels
