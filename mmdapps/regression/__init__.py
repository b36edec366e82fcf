"""Robust regression and generalised linear models."""

from mmdapps.regression.fit import fit, fit_arrays
from mmdapps.regression.result import RegressionFit
lazy from mmdapps.regression.estimator import MMDRegressor as MMDRegressor
lazy from mmdapps.regression.simulator import Simulator

# MMDRegressor is left out, so that `import *` works without scikit-learn.
__all__ = ["RegressionFit", "Simulator", "fit", "fit_arrays"]
