"""The Cox-Ingersoll-Ross model of the quarterly Treasury bill rate, and a forecast of two years.

The rate wanders so slowly that 50 years pin down its volatility but not its pull towards a mean,
and the fit warns of that. `fixed=` would supply such a value from elsewhere.
"""

import warnings

from mmdapps import FitWarning, datasets, sde

macro = datasets.load("macrodata")
years = macro["year"] + (macro["quarter"] - 1) / 4

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always", FitWarning)
    fit = sde.fit("cir", macro["tbilrate"], times=years, time_unit="year")  # in percent
    bands = fit.forecast(8, level=0.9)

print(fit.summary())
print(bands.sel(state="x", drop=True).to_dataframe().round(2))
for warning in caught:
    print("Warning:", warning.message)
