"""`mmdapps.rolling`: any fit over moving windows."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy import xarray as xr

from mmdapps import copulas
from mmdapps.copulas.windows import fit_windows, stackable
from mmdapps.core.arrays import Array, chunks
from mmdapps.core.checks import check_shared
from mmdapps.core.devices import takes_device
from mmdapps.core.parallel import run_tasks, single_threaded_blas
from mmdapps.core.problem import Estimate
from mmdapps.results.fit import Fit, intervals
from mmdapps.results.warnings import ConvergenceWarning, FitWarning, held_warnings, listed, warn
from mmdapps.tables import Labels
from mmdapps.workflows.rolling_windows import Call, windows

BY_PARAMETER = ("params", "bse", "lower", "upper")
BLANKS = {"converged": False, "nobs": 0, "contamination": np.nan, "message": ""}
ADDED = {"family": "", "rotation": np.nan, "tau": np.nan, "tau_se": np.nan, "scale": np.nan}
LEAST_TASKS, MOST_IN_A_TASK, STACKED_ROWS = 64, 16, 40_000


class Outcome(NamedTuple):
    """What is kept of one window's fit. It has no names if the fit was refused."""

    facts: dict[str, Any]
    names: tuple[str, ...] = ()
    table: Any = None  # a row for each of BY_PARAMETER, and a column for each name


@takes_device
def rolling(
    fit: Callable[..., Fit],
    /,
    *args: Any,
    window: Any,
    step: int = 1,
    expanding: bool = False,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Any:
    """Repeat `fit(*args, **options)` on moving windows of rows, each blind to all later ones.

    Parameters
    ----------
    fit : such as `copulas.fit` or `regression.fit`, or your own function that returns a fit.
    *args, **options : its arguments. Tables and arrays among `args` are cut into windows, and so
        are times, sample_weight, offset, exposure, trials and groups. Rows with dates are put in
        order, and others must start with the oldest.
    window : a number of rows, or a span of time such as "365D" or `pandas.DateOffset(years=1)`.
    step : keep every step-th window, from the first.
    expanding : start every window at the first row. `window` is then the shortest.
    n_jobs, progress : workers as in joblib, and a progress bar. Results do not depend on them.
        Left unset, a run of more than a few seconds takes all cores.

    Returns
    -------
    An xarray Dataset along `time`, each window's last label. It holds params, bse, the 95%
    interval's lower and upper, converged, nobs, contamination and message; and family, rotation,
    tau, tau_se, scale or a vine's tau_matrix where the fit has them. A window that cannot be
    fitted has NaN, with the reason in message.
    """
    if not callable(fit):
        raise TypeError(
            "The first argument must be a function such as copulas.fit, followed by its own "
            f'arguments: rolling(copulas.fit, "student", returns, window=250). It was {fit!r}.'
        )
    check_shared({"n_jobs": n_jobs, "progress": progress})
    if isinstance(options.get("rng"), np.random.Generator):
        options["rng"] = int(options["rng"].integers(2**31))
    if str(getattr(fit, "__module__", "")).startswith("mmdapps."):
        options |= {"n_jobs": 1, "progress": False}
    call, labels = Call.in_time_order(args, options)
    bounds = windows(labels, window, step, expanding)
    fit_one = partial(_fitted, fit, call.formula_names())
    _check_call(fit_one, call, bounds)

    stacked = fit is copulas.fit and not expanding and stackable(*call.args, **call.options)
    task, size = partial(_task, fit_one, stacked), min(len(bounds) // LEAST_TASKS, MOST_IN_A_TASK)
    size = max(STACKED_ROWS // np.diff(bounds).max() if stacked else size, 1)
    groups = [bounds[part] for part in chunks(len(bounds), size)]
    items = [(call.rows(slice(own[0, 0], own[-1, 1])), own - own[0, 0]) for own in groups]
    outcomes = [o for some in run_tasks(task, items, "Windows", n_jobs, progress) for o in some]
    ends = labels[bounds[:, 1] - 1]
    _report(outcomes, Labels((), ends))
    return _dataset(outcomes, ends, labels[bounds[:, 0]])


def _apply(_fit: Callable[..., Fit], _call: Call) -> Fit:
    return _fit(*_call.args, **_call.options)


def _fitted(fit: Callable[..., Fit], names: dict[str, Any], call: Call) -> Outcome:
    with held_warnings() as held:
        try:
            # A formula looks its names up in the frame that calls the fit.
            result = FunctionType(_apply.__code__, dict(names))(fit, call)
        except (ValueError, ArithmeticError) as error:
            return Outcome({"message": str(error)})
    if not isinstance(result, Fit):
        raise TypeError(f"fit must return a mmdapps.Fit, not {type(result).__name__}.")
    facts = {name: getattr(result, name) for name in ADDED if hasattr(result, name)}
    if hasattr(result, "edges"):
        facts["tau_matrix"] = result.tau_matrix  # type: ignore[attr-defined]
    others = [str(warning) for warning in held if not isinstance(warning, ConvergenceWarning)]
    return _kept(result._estimate, facts, *others)


def _kept(estimate: Estimate, facts: dict[str, Any], *warnings: str) -> Outcome:
    """Read without pandas, which takes as long as a stacked window's whole fit."""
    assert estimate.uncertainty
    ends = zip(*intervals(estimate, estimate.uncertainty, 0.05), strict=True)
    facts |= {
        "converged": not estimate.failures,
        "nobs": estimate.nobs,
        "contamination": estimate.contamination,
        "message": listed([*estimate.failures, *warnings], 6, " "),
    }
    names = tuple(parameter.name for parameter in estimate.parameters)
    return Outcome(facts, names, np.array([estimate.values, estimate.uncertainty.errors, *ends]))


@single_threaded_blas()
def _task(
    fit_one: Callable[[Call], Outcome], stacked: bool, item: tuple[Call, Array]
) -> list[Outcome]:
    call, bounds = item
    fits = fit_windows(bounds, *call.args, **call.options) if stacked else ()
    found = {place: _kept(estimate, facts) for place, estimate, facts in fits}
    return [
        found.get(i) or fit_one(call.rows(np.arange(*own))) for i, own in enumerate(bounds.tolist())
    ]


def _check_call(fit_one: Callable[[Call], Outcome], call: Call, bounds: Array) -> None:
    """An error that the first and last windows share with the whole table is no window's own."""
    first, last = bounds[0], bounds[-1]
    trials = (fit_one(call.rows(np.arange(*own))) for own in (first, last, (0, last[1])))
    if not (found := next(trials)).names and all(own.facts == found.facts for own in trials):
        raise ValueError(found.facts["message"])


def _report(outcomes: list[Outcome], ends: Labels) -> None:
    """One warning for all the windows."""
    kinds: dict[str, list[int]] = {}
    for place, (facts, names, _) in enumerate(outcomes):
        if facts["message"] or not names:
            kind = "gave a warning" if facts.get("converged") else "did not converge"
            kinds.setdefault(kind if names else "could not be fitted and are NaN", []).append(place)
    if all(outcome.table is None for outcome in outcomes):
        reason = Counter(outcome.facts["message"] for outcome in outcomes).most_common(1)[0][0]
        raise ValueError(f"None of the {len(outcomes):,} window(s) can be fitted. {reason}")
    if kinds:
        parts = [
            f"{len(places):,} of {len(outcomes):,} windows {kind}, the first ending at "
            f"{ends.row(places[0])}: {outcomes[places[0]].facts['message']}"
            for kind, places in kinds.items()
        ]
        category = ConvergenceWarning if "did not converge" in kinds else FitWarning
        warn(" ".join([*parts, "See the result's message for each."]), category)


def _dataset(outcomes: list[Outcome], ends: Any, starts: Any) -> Any:
    # A chosen family or a factor's levels can differ between windows, and with them the names.
    names = dict.fromkeys(name for outcome in outcomes for name in outcome.names)
    column = {name: place for place, name in enumerate(names)}
    table = np.full((len(BY_PARAMETER), len(outcomes), len(names)), np.nan)
    for place, outcome in enumerate(outcomes):
        if outcome.names:
            table[:, place, [column[name] for name in outcome.names]] = outcome.table
    variables: dict[str, Any] = {
        n: (("time", "parameter"), own) for n, own in zip(BY_PARAMETER, table, strict=True)
    }
    coordinates = {"time": ends, "parameter": pd.Index(list(names), dtype=object)}
    facts = [outcome.facts for outcome in outcomes]
    for name, blank in (BLANKS | ADDED).items():
        if any(name in own for own in facts):
            kind = object if blank == "" else type(blank)
            variables[name] = ("time",), np.array([own.get(name, blank) for own in facts], kind)
    first: Any = next((own["tau_matrix"] for own in facts if "tau_matrix" in own), None)
    if first is not None:
        taus = np.array([own.get("tau_matrix", first * np.nan) for own in facts])
        variables["tau_matrix"] = ("time", "asset", "other"), taus
        coordinates |= dict.fromkeys(["asset", "other"], first.columns)
    # Without fastpath, xarray spends a second on importing Dask, if that is installed.
    return xr.Dataset(
        {name: xr.Variable(dims, own, fastpath=True) for name, (dims, own) in variables.items()},
        {name: own.to_flat_index().rename(name) for name, own in coordinates.items()}
        | {"start": ("time", starts.to_flat_index().rename(None))},
    )
