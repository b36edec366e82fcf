"""Did daily returns change after the crisis of 2008? And does a fitted copula reproduce them?"""

import mmdapps
from mmdapps import copulas, datasets

returns = datasets.load("index_returns")

# The rows have dates, so whole blocks of days are permuted: calm and wild days come in runs.
before, after = returns.loc[:"2007"], returns.loc["2010":]
test = mmdapps.two_sample_test(before, after)
print(test.summary())
figure = test.plot()

# A model against days that it has not seen. Every fifth day is nearly independent of the last.
seen, unseen = returns.iloc[::5], returns.iloc[2::5]
for family in "student", "frank":
    scenarios = copulas.fit(family, seen).sample(1000, rng=0)
    print(family, mmdapps.two_sample_test(unseen, scenarios, block=False).pvalue)
