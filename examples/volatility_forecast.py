"""The S&P 500's volatility for the next two weeks, from prices that hold two typing errors."""

import numpy as np
from arch.data import sp500

from mmdapps import timeseries

prices = sp500.load()["Adj Close"]
prices.loc[["2004-06-15", "2013-03-12"]] *= 10
returns = 100 * np.log(prices).diff()

fit = timeseries.fit(timeseries.GJR(innovations="student"), returns)
print(fit.summary())
print(fit.forecast(10).round(2))

loss = -np.quantile(fit.sample_paths(10, 20_000, rng=0).sum(axis=1), 0.01)
print(f"Ten-day 99% value at risk: {loss:.1f}%")
