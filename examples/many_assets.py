"""A Student copula and a vine for stocks, oil and volatility, whose calendars differ."""

import numpy as np
import pandas as pd

from mmdapps import copulas, datasets

levels = {
    "SP500": datasets.load("sp500")["Adj Close"],
    "NASDAQ": datasets.load("nasdaq")["Adj Close"],
    "oil": datasets.load("wti").iloc[:, 0],
    "VIX": datasets.load("vix").iloc[:, 0],
}
returns = np.log(pd.concat(levels, axis=1, sort=True).loc["1999":"2018"]).diff()

student = copulas.fit("student", returns)
print(student.summary(), student.correlation.round(3), sep="\n")

vine = copulas.fit("vine", returns, families=["student", "gumbel", "frank"])
print(vine.edges, vine.to_pyvinecopulib(), sep="\n")
