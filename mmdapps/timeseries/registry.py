"""The models by name and by class. Each is imported when it is first used."""

from typing import Any

from mmdapps import timeseries
from mmdapps.core.checks import check_choice
from mmdapps.timeseries.model import SeriesModel

BY_NAME = {
    "arma": "ARMA",
    "garch": "GARCH",
    "gjr": "GJR",
    "hidden_markov": "HiddenMarkov",
    "stochastic_volatility": "StochasticVolatility",
}
CLASS_NAMES = (*BY_NAME.values(), "StationarySimulator")


def model_class(name: str) -> Any:
    check_choice("model class", name, CLASS_NAMES)
    return getattr(timeseries, name)


def class_name(model: SeriesModel) -> str:
    """Under which the model is saved."""
    return next(kind.__name__ for kind in type(model).__mro__ if kind.__name__ in CLASS_NAMES)
