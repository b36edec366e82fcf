"""From what a user passes, or a saved file holds, to a model and its problem."""

from collections.abc import Collection, Hashable, Sequence
from functools import partial
from typing import Any

lazy from scipy import stats

from mmdapps.core.checks import unknown
from mmdapps.core.parameters import Parameter
from mmdapps.distributions import counts, families, gaussians
from mmdapps.distributions.law import Law
from mmdapps.distributions.own import OwnLaw
from mmdapps.distributions.stable import ScipyStable, Stable
lazy from mmdapps.distributions.scipy_laws import from_scipy

LAWS: list[type[Law]] = [
    *(families.Normal, families.Uniform, families.Exponential, families.Gamma, families.Beta),
    *(families.Cauchy, families.Laplace, families.Student, families.Lognormal, families.Weibull),
    *(families.Pareto, families.GAndK, Stable, counts.Poisson, counts.Geometric, counts.Binomial),
    *(counts.NegativeBinomial, counts.DiscreteUniform),
]
BY_NAME: dict[str, Any] = {law.name: law for law in LAWS} | {
    "multivariate_normal": gaussians.MultivariateNormal,
    "isotropic_normal": partial(gaussians.MultivariateNormal, "isotropic"),
    "point_mass": gaussians.PointMass,
    "gaussian_mixture": gaussians.GaussianMixture,
}
SPELLINGS = {
    "gaussian": "normal",
    "t": "student",
    "student_t": "student",
    "log_normal": "lognormal",
    "alpha_stable": "stable",
    "nbinom": "negative_binomial",
    "gandk": "g_and_k",
    "dirac": "point_mass",
}


def read_family(family: Any, mentioned: Collection[str]) -> tuple[Any, dict[str, float]]:
    """A Law or a Gaussian model that awaits its columns, and any start that came with it."""
    if isinstance(family, str):
        name = family.lower().replace("-", "_").replace(" ", "_")
        if (name := SPELLINGS.get(name, name)) not in BY_NAME:
            raise ValueError(
                f"{unknown('distribution', family, BY_NAME)} Any distribution of scipy.stats "
                "works too: pass the object, such as scipy.stats.logistic."
            )
        return BY_NAME[name](), {}
    if isinstance(
        family, gaussians.MultivariateNormal | gaussians.PointMass | gaussians.GaussianMixture
    ):
        return family, {}
    if family is stats.multivariate_normal:
        return gaussians.MultivariateNormal(), {}
    if found := from_scipy(family, mentioned):
        return found
    raise TypeError(
        'The first argument must be a name such as "gamma" or a distribution of one variable from '
        f"scipy.stats, and the second the data, not {type(family).__name__}."
    )


def on_columns(family: Any, columns: Sequence[Hashable]) -> Any:
    if not isinstance(family, Law):
        return family.on(columns)
    if len(columns) > 1:
        raise ValueError(
            f"The {family.name} law is for one column, and the data have {len(columns)}. Pass one, "
            'or fit "multivariate_normal" or "gaussian_mixture".'
        )
    return family


def restore(
    stored: dict[str, Any], parameters: Sequence[Parameter], columns: Sequence[Hashable], model: Any
) -> Any:
    """The model from its dump. `model` is what was passed to `load`."""
    names = [parameter.name for parameter in parameters]
    if "family" in stored:
        return (BY_NAME | {ScipyStable.name: ScipyStable})[stored["family"]]()
    if "scipy" in stored:
        return read_family(getattr(stats, stored["scipy"]), names)[0]
    if "own" not in stored:
        return gaussians.restore(stored, columns)
    if model is None:
        return OwnLaw(stored, parameters)
    law = read_family(model, names)[0]
    if (own := [parameter.name for parameter in getattr(law, "parameters", ())]) != names:
        raise ValueError(f"The saved fit has the parameters {names}, and model has {own}.")
    return law
