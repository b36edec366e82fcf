"""Robust estimation by minimum Maximum Mean Discrepancy, with standard errors."""

lazy from mmdapps import (
    bayes,
    copulas,
    datasets,
    distances,
    distributions,
    generative,
    kernels,
    regression,
    sde,
    timeseries,
)
lazy from mmdapps.compression.compress import compress
lazy from mmdapps.distances.mmd import mmd
lazy from mmdapps.fitting.fit import fit
lazy from mmdapps.fitting.simulator import Simulator
lazy from mmdapps.io.load import load
lazy from mmdapps.io.prices import read_prices
lazy from mmdapps.io.table import read_table
lazy from mmdapps.results.fit import Fit
lazy from mmdapps.results.warnings import ConvergenceWarning, FitWarning, IdentificationWarning
lazy from mmdapps.twosample.test import two_sample_test
lazy from mmdapps.workflows.compare import compare
lazy from mmdapps.workflows.rolling import rolling

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "FitWarning",
    "IdentificationWarning",
    "Simulator",
    "bayes",
    "compare",
    "compress",
    "copulas",
    "datasets",
    "distances",
    "distributions",
    "fit",
    "generative",
    "kernels",
    "load",
    "mmd",
    "read_prices",
    "read_table",
    "regression",
    "rolling",
    "sde",
    "timeseries",
    "two_sample_test",
]
