"""Two posteriors for a skewed law, from data of which 5% are far off."""

import numpy as np
from scipy import stats

from mmdapps import bayes, distributions

data = stats.gamma(4, scale=2).rvs(500, random_state=0)
data[:25] += 200

fit = distributions.fit("gamma", data)
print(fit.summary())
print(bayes.summary(bayes.sample(fit)))

posterior = bayes.sample(fit, prior={"shape": stats.gamma(20, scale=0.2)})
print(bayes.summary(posterior))
new = fit.sample(10_000, posterior=posterior, rng=0)
print("99% quantile of new data:", np.quantile(new, 0.99))
