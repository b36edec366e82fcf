"""Claim sizes, some entered in cents: choose a family, and read off a high quantile."""

import numpy as np
import pandas as pd
from scipy import stats

from mmdapps import distributions

truth = stats.lognorm(0.9, scale=1200)
claims = pd.Series(truth.rvs(2000, random_state=0), name="claim").round(2)
claims.iloc[::25] *= 100

for family in ("gamma", "weibull", "lognormal"):
    fit = distributions.fit(family, claims)
    print(f"{family}: {fit.outliers.sum()} flagged, goodness of fit p = {fit.gof(99).pvalue:.2f}")
print(fit.summary())

likelihood = distributions.fit("lognormal", claims, distance="kl")
quantiles = np.round([truth.ppf(0.99), fit.ppf(0.99), likelihood.ppf(0.99)])
print("99% quantile: true {:.0f}, MMD {:.0f}, likelihood {:.0f}".format(*quantiles))
