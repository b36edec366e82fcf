"""`mmdapps.fit`."""

from collections.abc import Callable
from typing import Any, Unpack

from mmdapps.core.arrays import Array
from mmdapps.core.checks import lists_keywords
from mmdapps.core.devices import takes_device
from mmdapps.core.parallel import single_threaded_blas
from mmdapps.fitting.distance import with_distance
from mmdapps.fitting.options import OPTION_NAMES, Options, read_rows, read_settings
from mmdapps.fitting.problem import LEAST_ROWS, SimulatorProblem
from mmdapps.fitting.result import SimulatorFit
from mmdapps.fitting.simulator import Simulator


@lists_keywords(*OPTION_NAMES)
@takes_device
def fit(
    model: Simulator,
    data: Any,
    *,
    distance: str = "mmd",
    features: Callable[[Array], Any] | None = None,
    efficiency: float | None = None,
    **options: Unpack[Options],
) -> SimulatorFit:
    """Fit a simulator to data by minimum MMD or another distance, with standard errors.

    Parameters
    ----------
    model : a `mmdapps.Simulator`.
    data : one observation a row, as NumPy, pandas, Polars or xarray.
    distance : "mmd", or a classical one, which flags no row: "ks", "cvm", "wasserstein", "sliced",
        "sinkhorn", "energy", "hellinger", "tv", "kl" (maximum likelihood) or "mean".
    features : for "mean", a function from n rows to their (n, q) features.
    efficiency : for a model with a density, the share of the likelihood's efficiency to keep.
    kernel : a name, a kernel object, or "tuned". A given bandwidth is in the data's units.
    contamination : "auto" flags outliers and estimates the unexplained share; 0 is plain MMD.
    optimizer : "auto", "gauss-newton" or "sgd".
    start, fixed, bounds : mappings by parameter name.
    missing : "drop" incomplete rows, or "raise".
    sample_weight : a weight for each row; only their ratios matter.
    cov_type : "sandwich", "hac", or "auto" for HAC when the rows are indexed by time.
    rng : a seed or Generator. Without one, a fit repeats exactly.
    """
    if not isinstance(model, Simulator):
        raise TypeError(
            f"The first argument must be a mmdapps.Simulator and the second the data, not "
            f"{type(model).__name__}. Other models have a fit in their own module, such as "
            "mmdapps.copulas.fit, mmdapps.distributions.fit or mmdapps.timeseries.fit."
        )
    settings = read_settings(options, efficiency=efficiency, tunable=True)
    settings.constraints.check_names(model.parameters)
    rows, labels = read_rows(data, options, LEAST_ROWS)
    base = SimulatorProblem(rows, settings, model)
    problem, space = with_distance(base, model, distance, options, features), base.space
    model.trial_draws(
        space.values(space.starting_point(model.typical_values())), len(labels.columns)
    )
    with single_threaded_blas():
        estimate = problem.solve()
    return SimulatorFit(estimate, labels, problem, _model=model)._warned()
