"""`bayes.sample`: checks the arguments and hands over to a method."""

from collections.abc import Callable, Mapping
from typing import Any

import xarray as xr

from mmdapps.bayes.priors import read_priors
from mmdapps.bayes.runs import Run
from mmdapps.core.checks import (
    MAX_REPLICATE_COUNT,
    check_choice,
    check_count,
    check_shared,
    get_parameter_names,
    unknown,
)
from mmdapps.core.devices import current_device, takes_device, using
from mmdapps.core.noise import Seed, repeatable
from mmdapps.core.parallel import single_threaded_blas
from mmdapps.results.fit import Fit
lazy from mmdapps.bayes import abc, bootstrap, mcmc, vi

# Each entry is a function, so that only the module of the requested method is imported.
METHODS: dict[str, Callable[[], Any]] = {
    "bootstrap": lambda: bootstrap.sample,
    "vi": lambda: vi.sample,
    "mcmc": lambda: mcmc.sample,
    "abc": lambda: abc.sample,
}


@takes_device
def sample(
    fit: Fit,
    prior: Mapping[str, Any] | None = None,
    *,
    method: str | None = None,
    draws: int = 1000,
    rng: Seed = None,
    device: str | None = None,
    dtype: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> xr.DataTree:
    """Draws from a posterior of a fit's parameters, as a DataTree that ArviZ reads.

    Parameters
    ----------
    fit : any fit that has its data. Its kernel, flags, `fixed` and `bounds` carry over.
    prior : scipy distributions by parameter name. One left out is flat; "abc" needs them all.
    method : "bootstrap", the default without a prior, refits under Dirichlet weights. "mcmc", the
        default with one, and "vi" draw from prior·exp(−β·D²). "abc" compares simulated data.
    draws : how many; for "mcmc", in each chain.
    rng : a seed or Generator. Without one, a run repeats exactly.
    device, dtype : as in a fit. By default, the fit's own.
    n_jobs, progress : by default a long run uses all cores and shows a bar. Ctrl-C ends it and
        keeps its draws.
    beta : for "mcmc" and "vi". By default the loss is calibrated, so that under a flat prior the
        posterior's covariance is the sandwich. A number is used as it is.
    chains, warmup : for "mcmc"; 4, and 500 steps that are not kept.
    simulations : for "mcmc", so many fresh draws from the model at each step, in place of frozen
        noise. This pseudo-marginal chain has the slightly different target prior·E exp(−β·D̂²).
    steps : for "vi"; 200.
    algorithm, threshold, quantile, budget, adjust : for "abc"; see the manual.
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"bayes.sample starts from a fit, not from {type(fit).__name__}.")
    check_shared({"rng": rng, "n_jobs": n_jobs, "progress": progress})
    priors, draws = read_priors(fit, prior), check_count("draws", draws, 2, MAX_REPLICATE_COUNT)
    if method is None:
        method = "mcmc" if priors.laws or "beta" in options else "bootstrap"
    check_choice("method", method, METHODS)
    if not priors.free.any():
        raise ValueError("Every parameter of this fit is fixed, so there is nothing to draw.")
    run = METHODS[method]()
    known = [*Run._fields[2:], *get_parameter_names(run)[1:]]
    for name in options:
        if name not in known:
            raise TypeError(unknown(f"keyword for method={method!r}:", name, known))
    place = current_device() if device or dtype else fit._data("A posterior").settings.device
    with single_threaded_blas(), using(place):
        tree = run(Run(fit, priors, draws, repeatable(rng), n_jobs, progress), **options)
    tree["posterior"].attrs["model"] = fit._title()
    return tree
