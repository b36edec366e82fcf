"""Designs, responses, outliers and the likelihood fit, shared by the regression benchmarks."""

import warnings

import numpy as np
import statsmodels.api as sm
from scipy import special
from statsmodels.othermod.betareg import BetaModel

TRIALS, ALPHA, SHAPE, PRECISION = 12, 0.5, 2.0, 10.0
LOG = sm.families.links.Log()
PEERS = {
    "gaussian": sm.families.Gaussian(),
    "poisson": sm.families.Poisson(),
    "logistic": sm.families.Binomial(),
    "binomial": sm.families.Binomial(),
    "negative_binomial": sm.families.NegativeBinomial(alpha=ALPHA),
    "gamma": sm.families.Gamma(LOG),
    "exponential": sm.families.Gamma(LOG),
    "beta": None,
}


def design(kind, n, rng, columns=8):
    """Covariates, and coefficients with the intercept first."""
    X = rng.normal(size=(n, columns - 1))
    slopes = np.linspace(-0.4, 0.4, columns - 1) * np.sqrt(8 / columns)
    if kind == "lognormal":
        X, slopes = np.exp(X), slopes / 4
    if kind == "interactions":
        X[:, :2] = np.exp(X[:, :2])
        X[:, 4:7] = np.column_stack([X[:, 0] * X[:, 1], X[:, 2] ** 2, X[:, 0] * X[:, 2]])
        slopes = slopes / 5
    return X, np.append(0.7, slopes)


def sample(family, n, rng, kind="normal", columns=8):
    X, truth = design(kind, n, rng, columns)
    truth[1:] *= 2 if family == "logistic" else 1
    index = truth[0] + X @ truth[1:]
    mean, share = np.exp(np.minimum(index, 40)), special.expit(index).clip(1e-9, 1 - 1e-9)
    y = {
        "gaussian": lambda: rng.normal(index),
        "poisson": lambda: rng.poisson(mean),
        "logistic": lambda: rng.binomial(1, share),
        "binomial": lambda: rng.binomial(TRIALS, share),
        "negative_binomial": lambda: rng.poisson(rng.gamma(1 / ALPHA, ALPHA * mean)),
        "gamma": lambda: rng.gamma(SHAPE, mean / SHAPE),
        "exponential": lambda: rng.exponential(mean),
        "beta": lambda: rng.beta(PRECISION * share, PRECISION * (1 - share)).clip(
            1e-300, 1 - 1e-16
        ),
    }[family]()
    return X, y.astype(float), truth


def spoil(family, X, y, truth, bad, distance, shift, rng):
    """Put the first rows `distance` standard deviations above their means, in place.

    With a `shift`, they also form a cluster that far along the first covariate. A binary response
    there takes its less likely value.
    """
    if shift:
        X[:bad] *= 0.3
        X[:bad, 0] += shift
    mean = truth[0] + X[:bad] @ truth[1:]
    if family == "gaussian":
        y[:bad] = mean + distance + rng.normal(size=bad) * (0.3 if shift else 1)
    elif family == "logistic":
        y[:bad] = mean < 0
    elif family == "poisson":
        y[:bad] = np.ceil(np.exp(mean) + distance * np.sqrt(np.exp(mean) + 1))
    else:
        y[:bad] = np.exp(mean) * (1 + distance / np.sqrt(SHAPE))


def likelihood(family, X, y, start):
    """statsmodels' coefficients, searched for from the truth."""
    X = sm.add_constant(X)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if family == "beta":
            return BetaModel(y, X).fit(np.append(start, np.log(PRECISION)), disp=0).params[:-1]
        y = np.column_stack([y, TRIALS - y]) if family == "binomial" else y
        model = sm.GLM(y, X, PEERS[family])
        found = model.fit(start)
        if not found.converged or np.abs(found.params - start).max() > 10:  # its steps can diverge
            found = model.fit(start, method="bfgs", max_start_irls=0, maxiter=1000)
        return found.params
