"""`distributions.fit`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack

from mmdapps.core.arrays import Array
from mmdapps.core.checks import lists_keywords
from mmdapps.core.devices import takes_device
from mmdapps.core.parallel import single_threaded_blas
from mmdapps.distributions import registry
from mmdapps.distributions.result import DistributionFit, mmd_problem
from mmdapps.fitting.distance import with_distance
from mmdapps.fitting.options import OPTION_NAMES, Options, read_rows, read_settings
from mmdapps.fitting.problem import LEAST_ROWS


@lists_keywords(*OPTION_NAMES)
@takes_device
def fit(
    family: Any,
    data: Any,
    *,
    distance: str = "mmd",
    features: Callable[[Array], Any] | None = None,
    efficiency: float | None = None,
    **options: Unpack[Options],
) -> DistributionFit:
    """Fit a distribution by minimum MMD or another distance, with standard errors.

    Parameters
    ----------
    family : a name such as "gamma", a model such as `GaussianMixture(3)`, or any distribution of
        scipy.stats. The values of a frozen one are the start.
    data : one observation a row, as NumPy, pandas, Polars or xarray.
    efficiency : the share of the likelihood's efficiency to keep; less resists near outliers more.
    distance, features, **options : as in `mmdapps.fit`. For the marginal law of a dependent series
        without dates, pass `cov_type="hac"`.
    """
    settings = read_settings(options, efficiency=efficiency)
    given = settings.constraints
    family, start = registry.read_family(family, [*given.start, *given.fixed, *given.bounds])
    settings = replace(settings, constraints=replace(given, start=start | dict(given.start)))
    rows, labels = read_rows(data, options, LEAST_ROWS)
    model = registry.on_columns(family, labels.columns)
    settings.constraints.check_names(model.parameters)
    # A given bandwidth is in the data's units, and plain MMD is the published estimator.
    on_scores = all(part.needs_bandwidth for part in settings.kernel.parts) and (
        settings.robust or efficiency is not None
    )
    base = mmd_problem(model, rows, settings, on_scores)
    problem = with_distance(base, model, distance, options, features)
    with single_threaded_blas():
        estimate = problem.solve()
    return DistributionFit(estimate, labels, problem, _model=model, _on_scores=on_scores)._warned()
