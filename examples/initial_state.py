"""Where did the populations start? The Lotka-Volterra experiment of Briol et al. (2019).

The rates are known and only end states are seen. A tenth of the paths started elsewhere.
"""

import numpy as np

from mmdapps import kernels, sde

rates = {"birth": 5, "predation": 0.025, "death": 6}
starts = np.repeat([[50, 50], [100, 120]], [10, 90], axis=0)
ends = sde.simulate("lotka_volterra", rates, times=[1], x0=starts, n=100, dt=0.001, rng=0)
print("The truth: 10 paths started at (50, 50), and 90 at (100, 120).")

# The stray paths end too near the others for most to be flagged, so a narrow kernel helps.
# The default one narrows by itself when paths crowd at the edge of the model's law.
published = {"kernel": kernels.Gaussian(30 * np.sqrt(2)), "contamination": 0}
for name, options in ("default options", {}), ("the paper's estimator", published):
    fit = sde.fit("lotka_volterra", ends, x0="estimate", fixed=rates, **options)
    print("With {}: ({prey_0:.1f}, {predator_0:.1f})".format(name, **fit.params))
print(fit.summary())
