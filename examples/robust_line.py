"""Engel's law on logarithms, after every tenth income loses its decimal point."""

import numpy as np
import statsmodels.formula.api as smf
from statsmodels.iolib.summary2 import summary_col

from mmdapps import datasets, regression

FORMULA = "spending ~ income"
clean = np.log(datasets.load("engel")).rename(columns={"foodexp": "spending"})
dirty = clean.copy()
dirty.loc[::10, "income"] += np.log(100)

fit = regression.fit(FORMULA, dirty)
print(fit.summary())

least_squares = [smf.ols(FORMULA, table).fit() for table in (dirty, clean)]
names = ["MMD", "OLS", "OLS, clean data"]
print(summary_col([fit, *least_squares], model_names=names, include_r2=False))
