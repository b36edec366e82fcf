"""The model and options of a regression, checked before any data are read."""

from dataclasses import replace
from typing import Any, NamedTuple

from mmdapps.core.checks import check_choice
from mmdapps.core.kernels import BY_NAME, Kernel, Radial, as_kernel, is_built_in
from mmdapps.core.parameters import Parameter, Space
from mmdapps.core.problem import Settings
from mmdapps.fitting.options import Options, read_cov_type, read_settings
from mmdapps.regression.families import FAMILIES, Binomial, Family, Logistic
from mmdapps.regression.model import Linear, RegressionModel

# statsmodels' families and links are known by the names of their classes.
FOREIGN_FAMILIES = {name.replace("_", ""): name for name in FAMILIES}
POWERS = {1: "identity", 0.5: "sqrt", -1: "inverse"}


class Choices(NamedTuple):
    model: RegressionModel
    settings: Settings
    cov_type: str
    missing: str
    covariate_kernel: Kernel | None


def family_of(model: RegressionModel) -> type[Family] | None:
    return model.family if isinstance(model, Linear) else None


def counts_successes(model: RegressionModel) -> bool:
    return family_of(model) in (Binomial, Logistic)


def read_choices(
    family: Any,
    link: Any,
    given: dict[str, Any],
    covariate_kernel: Any,
    efficiency: float | None,
    options: Options,
) -> Choices:
    """`given` has the arguments with a value for each row."""
    settings, model = read_settings(options, efficiency), _read_model(family, link)
    missing = options.get("missing", "drop")
    check_choice("missing", missing, ["drop", "raise"])
    _check_built_in("kernel", settings.kernel)
    for part in settings.kernel.parts:
        if isinstance(part, Radial) and not part.needs_bandwidth:
            part.widths(1)
    if covariate_kernel is not None:
        covariate_kernel = _check_built_in("covariate_kernel", covariate_kernel)
    if efficiency is not None and not isinstance(model, Linear):
        raise ValueError("efficiency needs a family with a density, not a simulator.")
    check_applicable(model, given)
    if alpha := getattr(family, "alpha", None):  # statsmodels holds it fixed
        fixed = {"scale": alpha, **settings.constraints.fixed}
        settings = replace(settings, constraints=replace(settings.constraints, fixed=fixed))
    cov_type = _read_cov_type(options, given["groups"] is not None)
    return Choices(model, settings, cov_type, missing, covariate_kernel)


def check_applicable(model: RegressionModel, given: dict[str, Any]) -> None:
    for what, applies, need in [
        ("exposure", isinstance(model, Linear) and model.link == "log", 'link="log"'),
        ("trials", counts_successes(model), 'family="binomial"'),
    ]:
        if given.get(what) is not None and not applies:
            raise ValueError(f"{what} needs {need}, and the model is {model.name}.")


def check_constraints(choices: Choices, columns: tuple[str, ...]) -> None:
    parameters, constraints = choices.model.coefficients(columns), choices.settings.constraints
    if not parameters:
        raise ValueError("The model has no coefficient. Add a covariate, or keep the intercept.")
    if not constraints:
        return
    family = family_of(choices.model)
    if family and family.scale_meaning:
        named = {*constraints.start, *constraints.fixed, *constraints.bounds}
        if "scale" in columns and "scale" in named:
            raise ValueError("'scale' names both a column and the family's scale. Rename it.")
        parameters = (*parameters, Parameter("scale", 0))
    constraints.check_names(parameters)
    Space(parameters, constraints)


def _read_model(family: Any, link: Any) -> RegressionModel:
    if isinstance(family, RegressionModel):
        if link is not None:
            raise ValueError("A simulator takes no link. Leave it out.")
        return family
    if isinstance(family, str):
        name = family.strip().lower().replace(" ", "_").replace("-", "_")
    elif hasattr(family, "link") and not isinstance(family, type):
        name, link = type(family).__name__.lower(), family.link if link is None else link
    else:
        raise TypeError(
            f"family must be one of {', '.join(map(repr, FAMILIES))}, a statsmodels family such "
            f"as Poisson(), or a regression.Simulator, not {family!r}."
        )
    name = FOREIGN_FAMILIES.get(name, name)
    check_choice("family", name, FAMILIES)
    links = FAMILIES[name].links
    link = links[0] if link is None else _link_name(link)
    check_choice(f"link for the {name} family:", link, links)
    return Linear(FAMILIES[name], link)


def _link_name(link: Any) -> str:
    if isinstance(link, str):
        return link.lower()
    return POWERS.get(getattr(link, "power", 0), type(link).__name__.lower())


def _check_built_in(what: str, given: Any) -> Kernel:
    kernel = as_kernel(given) if isinstance(given, str) else given
    if not isinstance(kernel, Kernel) or not is_built_in(kernel):
        raise TypeError(
            f"In a regression, {what} must be a built-in kernel: {', '.join(map(repr, BY_NAME))}, "
            f"or an object such as mmdapps.kernels.Gaussian(1.0), not {given!r}."
        )
    return kernel


def _read_cov_type(options: Options, grouped: bool) -> str:
    cov_type = read_cov_type(options, "cluster")
    if cov_type == "cluster" and not grouped:
        raise ValueError('cov_type="cluster" needs groups=, with the cluster of each row.')
    if grouped and cov_type not in ("auto", "cluster"):
        raise ValueError(
            f"groups asks for cluster standard errors, and cov_type is {cov_type!r}. Leave out "
            "one of the two."
        )
    return "cluster" if grouped else cov_type
