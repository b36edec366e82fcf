"""A Poisson regression with exposure, on simulated claims in which 99 stands for "unknown"."""

import numpy as np
import pandas as pd

from mmdapps import regression

rng = np.random.default_rng(0)
age, years = rng.uniform(20, 70, 2000), rng.uniform(1, 10, 2000)
area = rng.choice(["country", "town"], 2000)
claims = rng.poisson(years * np.exp(-0.02 * age + 0.4 * (area == "town")))
claims[:40] = 99
policies = pd.DataFrame({"claims": claims, "age": age, "area": area, "years": years})

fit = regression.fit("claims ~ age + area", policies, "poisson", exposure="years")
print(fit.summary())
print("The truth: Intercept 0, age -0.02, area[T.town] 0.4")

print("Claims in the next 5 years, of a driver of 25 in town:")
print(fit.predict({"age": 25, "area": "town"}, exposure=5, interval="prediction"))
