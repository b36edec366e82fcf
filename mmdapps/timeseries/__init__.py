"""Stationary time series: fit, simulate and forecast them."""

from mmdapps.timeseries.fit import fit
from mmdapps.timeseries.result import SeriesFit
lazy from mmdapps.timeseries.arma import ARMA
lazy from mmdapps.timeseries.garch import GARCH, GJR
lazy from mmdapps.timeseries.latent.markov import HiddenMarkov
lazy from mmdapps.timeseries.latent.simulator import StationarySimulator
lazy from mmdapps.timeseries.latent.volatility import StochasticVolatility

__all__ = [
    "ARMA",
    "GARCH",
    "GJR",
    "HiddenMarkov",
    "SeriesFit",
    "StationarySimulator",
    "StochasticVolatility",
    "fit",
]
