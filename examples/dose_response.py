"""Fit a four-parameter dose-response curve to a plate on which some wells have failed."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import optimize, special

from mmdapps import regression


def curve(dose, bottom, top, ec50, hill):
    return bottom + (top - bottom) / (1 + (ec50 / dose) ** hill)


def assay(p, x, u):
    return curve(x.dose, p.bottom, p.top, p.ec50, p.hill) + p.sigma * special.ndtri(u[:, 0])


real, positive = (None, None), (0, None)
model = regression.Simulator(
    assay, {"bottom": real, "top": real, "ec50": positive, "hill": positive, "sigma": positive}
)
truth = {"bottom": 5.0, "top": 100.0, "ec50": 30.0, "hill": 1.2, "sigma": 4.0}
plate = pd.DataFrame({"dose": np.repeat(np.geomspace(0.1, 3000, 12), 8)})
plate["signal"] = assay(SimpleNamespace(**truth), plate, np.random.default_rng(0).random((96, 1)))
plate.loc[50::5, "signal"] = 0  # wells that got no reagent

fit = regression.fit("signal ~ dose", plate, family=model)
print(fit.summary())
print(plate[fit.outliers])
print("The truth:", truth)
print("Least squares:", optimize.curve_fit(curve, plate.dose, plate.signal, [5, 100, 30, 1])[0])
