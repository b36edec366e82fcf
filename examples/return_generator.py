"""Scenarios of daily returns from a table with some wild rows. It needs the extra torch."""

import numpy as np
import pandas as pd

from mmdapps import datasets, generative

returns = datasets.load("index_returns")
dirty = returns.copy()
dirty.iloc[::100] += 10
dirty.iloc[7, 1] = np.nan

fit = generative.fit("mlp", dirty)
print(fit.summary())

normal = np.random.default_rng(0).multivariate_normal(returns.mean(), returns.cov(), 100_000)
samples = {"history": returns, "network": fit.sample(100_000, rng=0), "normal": normal}
levels = [0.95, 0.99, 0.999]
risk = {name: np.quantile(-(rows @ [0.6, 0.4]), levels) for name, rows in samples.items()}
print("Value at risk of a 60/40 portfolio", pd.DataFrame(risk, levels).round(4), sep="\n")
