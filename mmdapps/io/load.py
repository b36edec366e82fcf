"""`mmdapps.load`."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from mmdapps.core.checks import lists_keywords
from mmdapps.results import saving
from mmdapps.results.warnings import held_warnings
lazy from mmdapps.copulas.result import CopulaFit
lazy from mmdapps.distributions.result import DistributionFit
lazy from mmdapps.fitting.fit import SimulatorFit
lazy from mmdapps.generative.result import GeneratorFit
lazy from mmdapps.regression.result import RegressionFit, with_formula
lazy from mmdapps.sde.result import SDEFit
lazy from mmdapps.timeseries.result import SeriesFit

# Each entry is a function, so that only the application that a file needs is imported.
RESULT_CLASSES: dict[str, Callable[[], Any]] = {
    "copula": lambda: CopulaFit,
    "distribution": lambda: DistributionFit,
    "generator": lambda: GeneratorFit,
    "regression": lambda: RegressionFit,
    "sde": lambda: SDEFit,
    "simulator": lambda: SimulatorFit,
    "timeseries": lambda: SeriesFit,
}


@lists_keywords()
def load(
    path: str | os.PathLike[str],
    *,
    model: Any = None,
    kernel: Any = None,
    formula: str | None = None,
) -> Any:
    """The fit that `fit.save(path)` wrote. Loading runs no code from the file.

    A fit of your own simulator samples from stored draws, unless `model` is that simulator again.
    An SDE needs `model` only if it could not be compiled. Likewise `kernel` gives back your own
    kernel, which refits such as the bootstrap need, and `formula` lets a regression predict when
    its formula calls your own functions.
    """
    document = saving.read(path)
    intact = saving.is_intact(document)
    try:
        fit = RESULT_CLASSES[document["kind"]]().restore(document, model, kernel)
        if not intact:
            _try_out(fit, "data" in document)
    except ImportError:
        raise
    except Exception as error:
        if isinstance(error, ValueError) and (intact or model is not None or _needs_code(error)):
            raise  # the fault is in the arguments
        raise ValueError(
            f"{path} is damaged: an entry is missing or malformed ({type(error).__name__}: "
            f"{error}). Use another copy of it, or fit and save again."
        ) from None
    if "checksum" in document and not intact:
        message = f"{path} has been changed since it was saved, so its numbers may be wrong."
        warnings.warn(message, stacklevel=3)
    if formula is None:
        return fit
    return with_formula(fit, formula)


def _try_out(fit: Any, with_data: bool) -> None:
    """Make damage show now, and not as an obscure error in later use."""
    uses = [lambda: str(fit.summary())]
    if with_data or fit.kind != "regression":
        uses.append(lambda: fit.sample(2, rng=0))
    if fit.kind == "timeseries":
        uses.append(lambda: fit.forecast(1, n=100))
    with held_warnings(), np.errstate(all="ignore"):
        for use in uses:
            try:
                use()
            except ValueError as error:
                if not _needs_code(error):
                    raise


def _needs_code(error: ValueError) -> bool:
    return "mmdapps.load(" in str(error)
