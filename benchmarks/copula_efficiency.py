"""The efficiency that `efficiency=` achieves on clean data, against pyvinecopulib's likelihood.

It is the ratio of the mean square errors of Kendall's tau, with both fits on the same samples.
"""

import re
import warnings

import numpy as np
import pyvinecopulib as pv
from common import arguments, draw, likelihood_fit, select_size, true_copula, verdict

from mmdapps import copulas

ROWS = select_size(2000, 200)
CASES = [
    ("gaussian", 0.2, 0.7),
    ("gaussian", 0.2, 0.9),
    ("gaussian", 0.8, 0.9),
    ("gumbel", 0.5, 0.9),
    ("frank", 0.5, 0.95),
    ("clayton", 0.5, 0.8),
    ("clayton", 0.5, 0.9),
    ("student", 0.5, 0.9),
    ("bb1", None, 0.9),
]


def compare(family, tau, asked, repeats, rng):
    bb1 = pv.Bicop(family=pv.BicopFamily.bb1, parameters=np.array([[1.0], [1.5]]))
    truth = true_copula(family, tau) if tau else bb1
    errors, said = np.empty((repeats, 2)), np.empty(repeats)
    for repeat in range(repeats):
        data = draw(truth, ROWS, rng)
        fit = copulas.fit(family, data, efficiency=asked)
        errors[repeat] = likelihood_fit(family, data).tau - truth.tau, fit.tau - truth.tau
        said[repeat] = float(re.findall(r"keeps\s+([\d.]+)%", str(fit.summary()))[0]) / 100
    theirs, ours = (errors**2).T
    ratio = theirs.mean() / ours.mean()
    noise = np.std(theirs - ratio * ours) / ours.mean() / np.sqrt(repeats)
    print(
        f"{family:9} tau {truth.tau:.2f}: asked {asked:.2f}, summary says {said.mean():.3f}, "
        f"achieved {ratio:.3f} +- {noise:.3f}  {verdict(ratio + 2 * noise >= asked)}",
        flush=True,
    )


if __name__ == "__main__":
    options = arguments(__doc__, repeats=200)
    warnings.filterwarnings("ignore", "No bandwidth gives")
    for case in CASES:
        compare(*case, options.repeats, np.random.default_rng(options.seed))
