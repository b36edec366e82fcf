"""`timeseries.fit`."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.checks import lists_keywords, unknown
from mmdapps.core.devices import takes_device
from mmdapps.core.parallel import single_threaded_blas
from mmdapps.core.problem import Rows
from mmdapps.fitting.options import OPTION_NAMES, Options, read_rows, read_settings
from mmdapps.tables import Labels
from mmdapps.timeseries import registry
from mmdapps.timeseries.filtered import FilteredModel
from mmdapps.timeseries.model import SeriesModel
from mmdapps.timeseries.result import SeriesFit
from mmdapps.timeseries.spikes import centre_and_spread
from mmdapps.timeseries.stationarity import check_stationary
from mmdapps.timeseries.steps import Steps
lazy from mmdapps import distributions
lazy from mmdapps.distributions.registry import BY_NAME, read_family
lazy from mmdapps.times.ordering import check_index_holes

WIDEST_UNIT = 1e40  # the covariance of a variance holds its fourth power
FARTHEST = 1e70  # a value beyond it is as plain an outlier, and its powers would overflow


@lists_keywords(*OPTION_NAMES)
@takes_device
def fit(
    model: Any,
    series: Any,
    *,
    distance: str = "mmd",
    features: Callable[[Array], Any] | None = None,
    efficiency: float | None = None,
    assume_stationary: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Fit a model of a stationary series, with HAC standard errors.

    Parameters
    ----------
    model : such as `ARMA(1, 1)`, `GARCH(innovations="student")` or "gjr". Whatever
        `distributions.fit` takes is fitted as the marginal law of the series.
    series : values at evenly spaced times. Rows with dates are put in order, and others must
        start with the oldest. Missing values and missing dates are gaps.
    distance : "mmd", or "kl" for maximum likelihood. Others depend on the model.
    features : for distance="mean", a function from n rows to their (n, q) features.
    efficiency : the share of the likelihood's precision that the bandwidth must keep.
    assume_stationary : fit a series that would be refused as a trend or a random walk.
    **options : those of every fit, as in `mmdapps.fit`.

    Returns
    -------
    A `SeriesFit`, which can forecast, or for a marginal law a `DistributionFit`.
    """
    if isinstance(model, str) and model.lower() in registry.BY_NAME:
        model = registry.model_class(registry.BY_NAME[model.lower()])()
    if not isinstance(model, SeriesModel):
        how = {"distance": distance, "features": features, "efficiency": efficiency}
        return _marginal(model, series, assume_stationary, options, how)
    if options.get("cov_type") == "sandwich" and not isinstance(model, FilteredModel):
        raise ValueError(f"{model.name} has HAC standard errors only. Leave cov_type out.")
    settings = read_settings(options, efficiency=efficiency, tunable=model.tunable)
    settings.constraints.check_names(model.parameters)
    rows, labels = read_rows(series, options, model.least_rows)
    if model.univariate and len(labels.columns) > 1:
        raise ValueError(
            f"{model.name} is a model of one series, and the data have shape {rows.values.shape}. "
            "Pass one column."
        )
    if labels.index is not None:
        check_index_holes(labels.index, rows.values)
    steps = Steps.of(labels, len(rows.values))
    rows = steps.spread(rows)
    _check_units(rows, labels)
    np.clip(rows.values, -FARTHEST, FARTHEST, out=rows.values)
    if not assume_stationary:
        check_stationary(rows, labels, model.for_returns, model.switches)
    problem = model.problem(rows, settings, distance, {**options, "features": features})
    with single_threaded_blas():
        estimate = problem.solve()
    return SeriesFit(estimate, labels, problem, _model=model, _steps=steps)._warned()


def _marginal(law: Any, series: Any, stationary: bool, options: Options, how: Any) -> Any:
    try:
        read_family(law, ())
    except (ValueError, TypeError) as error:
        if isinstance(law, str):
            raise ValueError(unknown("model", law, [*registry.BY_NAME, *BY_NAME])) from None
        raise TypeError(
            "The first argument must be a model such as timeseries.GARCH(), or a distribution, "
            f"and the second the series, not {law if isinstance(law, type) else type(law)}."
        ) from error
    if options.get("cov_type", "auto") == "auto":
        options = {**options, "cov_type": "hac"}
    if not stationary:
        check_stationary(*read_rows(series, options, 2), for_returns=False)
    return distributions.fit(law, series, **how, **options)


def _check_units(rows: Rows, labels: Labels) -> None:
    for name, column in zip(labels.columns, rows.values.T, strict=True):
        scale = centre_and_spread(column[~np.isnan(column)])[1]
        if scale and not 1 / WIDEST_UNIT < scale < WIDEST_UNIT:
            raise ValueError(
                f"Column {name!r} varies by about {scale:.2g}, and powers of that do not fit a "
                "float. Change its unit."
            )
