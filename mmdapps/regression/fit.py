"""`regression.fit` and `regression.fit_arrays`."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from mmdapps import tables
from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_limit, lists_keywords
from mmdapps.core.devices import takes_device
from mmdapps.core.parallel import single_threaded_blas
from mmdapps.core.problem import Rows
from mmdapps.fitting.options import OPTION_NAMES, Options, read_timeline
from mmdapps.regression import inputs
from mmdapps.regression.arguments import Choices, check_constraints, read_choices
from mmdapps.regression.inputs import Extras, Sheet
from mmdapps.regression.limits import MAX_COLUMNS
from mmdapps.regression.model import INTERCEPT, Linear
from mmdapps.regression.result import RegressionFit
from mmdapps.regression.saved import problem_class
from mmdapps.regression.specification import Matrix, Specification
from mmdapps.results.warnings import callers_names
lazy from mmdapps.regression.formula import Formula, learn
lazy from mmdapps.regression.formula_parser import check_text

MANY_COLUMNS = 32  # from which matrix products are large enough to gain from all cores


@lists_keywords(*OPTION_NAMES)
@takes_device
def fit(
    formula: str,
    data: Any,
    family: Any = "gaussian",
    *,
    link: Any = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    groups: Any = None,
    covariate_kernel: Any = None,
    efficiency: float | None = None,
    **options: Unpack[Options],
) -> RegressionFit:
    """Fit a regression to the majority of the rows by minimum MMD, and flag the others.

    Parameters
    ----------
    formula : such as ``"y ~ x + C(group) + bs(age, df=4)"``, in formulaic's syntax. It sees the
        caller's functions and variables. Binomial counts may be ``"successes + failures ~ x"``.
    data : a pandas, Polars or xarray table, or a dict of columns.
    family : "gaussian", "logistic", "binomial", "poisson", "negative_binomial", "gamma",
        "exponential" or "beta"; a statsmodels family; or a `regression.Simulator`.
    link : by default "identity" for the Gaussian, "logit" for shares and "log" for the rest.
    offset, exposure : added to the linear predictor, the second as its logarithm.
    trials : the number of trials behind each binomial count.
    groups : each row's cluster, for cluster standard errors.
    covariate_kernel : a name or a kernel object, for the estimator that also compares the
        responses of rows with similar covariates.
    efficiency : a fraction such as 0.95. The bandwidth is then the most resistant that has this
        efficiency on clean data.
    cov_type : "sandwich" (HC3), "hac", "cluster", or "auto" for clusters if there are `groups`,
        HAC if the rows are indexed by time, and else the sandwich.
    start, fixed, bounds : mappings by coefficient name, and "scale" if the family has one.

    `offset`, `exposure`, `trials`, `groups` and `sample_weight` are arrays, Series matched by
    label, or names of columns. The other options are those of `mmdapps.fit`.
    """
    check_text(formula)
    given = _given(offset, exposure, trials, groups, options)
    choices = read_choices(family, link, given, covariate_kernel, efficiency, options)
    sheet = Sheet.of(data, choices.missing)
    extras = inputs.read_extras(given, sheet)
    usable = ~extras.absent & (extras.weights > 0)
    linear = isinstance(choices.model, Linear)
    learnt = learn(formula, sheet, callers_names(), usable, _named(given), linear)
    return _solved(
        choices, sheet, extras, learnt.formula, learnt.response, learnt.values, learnt.covariates
    )


@lists_keywords(*OPTION_NAMES)
@takes_device
def fit_arrays(
    X: Any,
    y: Any,
    family: Any = "gaussian",
    *,
    intercept: bool = True,
    link: Any = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    groups: Any = None,
    covariate_kernel: Any = None,
    efficiency: float | None = None,
    **options: Unpack[Options],
) -> RegressionFit:
    """As `fit`, from covariates X with one observation a row, and a response y.

    A table's columns name the coefficients, and an array's are x1, x2 and so on. `intercept` puts
    "Intercept" before them; a simulator never has one. A column of X that another argument names
    is not a covariate. A binomial y may have two columns, of successes and failures.
    """
    if not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept must be True or False, not {intercept!r}.")
    if isinstance(X, str):
        raise TypeError("X must be an array or a table. For a formula there is regression.fit.")
    given = _given(offset, exposure, trials, groups, options)
    choices = read_choices(family, link, given, covariate_kernel, efficiency, options)
    intercept = bool(intercept) and isinstance(choices.model, Linear)
    table = None
    if (named := _named(given)) and (hasattr(X, "columns") or isinstance(X, Mapping)):
        table = Sheet.of(X, choices.missing)
        X = table.frame.drop(columns=named, errors="ignore")
    if isinstance(choices.model, Linear):
        remedy = "Use fewer covariates. Each row of X must be one observation: is it transposed?"
        column_count = _count_columns(X) + intercept
        check_limit("The number of coefficients", column_count, MAX_COLUMNS, remedy)
    values, labels = tables.read(X, "X", choices.missing, spare=1 + intercept)
    values[:, 1 : 1 + intercept] = 1
    if len(X if isinstance(X, Mapping) else getattr(X, "columns", ())) > len(labels.columns):
        raise TypeError(
            f"Column {labels.index.name!r} of X holds dates. Convert them to numbers, drop them, "
            "or make them the index if they label the rows."
        )
    sheet = Sheet(labels, len(values), None, choices.missing)
    if table:
        sheet = replace(table, labels=replace(labels, container=table.labels.container))
    design = Matrix(labels.columns, intercept)
    if len(set(design.columns)) < len(design.columns):
        raise ValueError(
            f"The coefficients {design.columns} have one name twice. Rename that column, or pass "
            f"intercept=False if X has its own {INTERCEPT!r}."
        )
    if len(values) != len(labels.columns) and np.shape(y)[:1] == (len(labels.columns),) != (1,):
        raise ValueError(
            f"X has shape {len(values), len(labels.columns)} and y has {len(labels.columns)} "
            "values. Each row of X must be one observation: is it transposed?"
        )
    columns = inputs.columns_of(sheet.lined_up(y, "y"))
    unnamed = ["y"] if len(columns) == 1 else ["successes", "failures", *columns][: len(columns)]
    response = {
        name if isinstance(name, str) else default: vector
        for default, (name, vector) in zip(unnamed, columns.items(), strict=True)
    }
    return _solved(choices, sheet, inputs.read_extras(given, sheet), design, response, values)


def _count_columns(X: Any) -> int:
    """Count the columns of X without converting it."""
    if isinstance(X, Mapping):
        return len(X)
    if isinstance(X, list | tuple):
        return len(X[0]) if X and isinstance(X[0], list | tuple | np.ndarray) else 1
    if "time" in getattr(X, "dims", ()):  # xarray's rows, on either axis
        return int(X.size // max(X.sizes["time"], 1))
    shape: Any = getattr(X, "shape", ())
    return shape[1] if len(shape) == 2 else 1


def _given(
    offset: Any, exposure: Any, trials: Any, groups: Any, options: Options
) -> dict[str, Any]:
    return {
        "offset": offset,
        "exposure": exposure,
        "trials": trials,
        "groups": groups,
        "sample_weight": options.get("sample_weight"),
    }


def _named(given: dict[str, Any]) -> list[str]:
    return [source for source in given.values() if isinstance(source, str)]


def _solved(
    choices: Choices,
    sheet: Sheet,
    extras: Extras,
    design: Formula | Matrix,
    columns: dict[str, Any],
    values: Array,
    covariates: Any = None,
) -> RegressionFit:
    """`values` holds the design, after a column that is to take the response."""
    names, weights = design.columns, extras.weights
    check_constraints(choices, names)
    response = values[:, 0]
    model, response[:], trials, levels = inputs.read_response(columns, choices.model, extras, sheet)
    if np.ndim(trials) and not trials.all():  # a row without a trial says nothing
        weights, trials = weights * (trials > 0), np.maximum(trials, 1)
    problem = problem_class(model)(
        Rows(values, weights, read_timeline(choices.cov_type, sheet.labels, sheet.count)),
        choices.settings,
        model,
        names,
        extras.offset,
        trials,
        covariate_kernel=choices.covariate_kernel,
    )
    present = problem.present
    problem.check_rows(len(model.coefficients(names)))
    _check_varies(
        " + ".join(columns), (response / trials if np.ndim(trials) else response)[present], levels
    )
    if isinstance(model, Linear):
        tables.check_magnitude(values, (" + ".join(columns), *names), "the data")
    errors = "HAC" if problem.rows.timeline else "sandwich"
    if extras.groups is not None:
        groups = inputs.renumbered(extras.groups, present)
        problem, errors = replace(problem, groups=groups), f"cluster ({groups.max() + 1:,} groups)"
    with single_threaded_blas() if len(names) < MANY_COLUMNS else nullcontext():
        estimate = problem.solve()
    held = {*choices.settings.constraints.fixed, *estimate.state.redundant}
    free = sum(parameter.name not in held for parameter in estimate.parameters)
    kernel = None if choices.covariate_kernel is None else repr(choices.covariate_kernel)
    return RegressionFit(
        estimate,
        replace(sheet.labels, columns=(), vector=False),
        problem,
        model=Specification(model, design, tuple(columns), levels, extras.sources, errors, kernel),
        df_resid=estimate.nobs - int(np.count_nonzero(estimate.flagged)) - free,
        _covariates=covariates,
    )._warned()


def _check_varies(name: str, seen: Array, levels: tuple[Any, ...]) -> None:
    if seen.min() == seen.max():
        value = repr(levels[int(seen[0])]) if levels else f"{seen[0]:g}"
        raise ValueError(
            f"The response {name!r} is constant: every value is {value}, and at least 2 distinct "
            "values are needed."
        )
