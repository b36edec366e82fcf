"""100,000 copula scenarios reduced to 500: the error in portfolio risk, beside random subsets."""

import numpy as np
import pandas as pd

import mmdapps
from mmdapps import copulas, datasets

scenarios = copulas.fit("student", datasets.load("index_returns")).sample(100_000, rng=0)
books = np.array([[0.6, 0.4], [0.1, 0.9], [1, -1], [-0.5, -0.5]]).T


def shortfall(points, weights=None, level=0.99):
    """The mean loss of each book in the worst 1 − level of the scenarios."""
    losses = -points.to_numpy() @ books
    weights = np.full(len(points), 1 / len(points)) if weights is None else weights
    order = np.argsort(-losses, axis=0)
    shares = np.diff(np.minimum(weights[order].cumsum(axis=0), 1 - level), axis=0, prepend=0)
    return (np.take_along_axis(losses, order, axis=0) * shares).sum(axis=0) / (1 - level)


whole = shortfall(scenarios)
by_chance = [shortfall(scenarios.sample(500, random_state=seed)) for seed in range(100)]
errors = {"random rows": np.abs(by_chance / whole - 1).mean(axis=0)}
for name, options in {
    "free points": {},
    "weighted points": {"weighted": True},
    "weighted rows": {"weighted": True, "subset": True},
}.items():
    few = mmdapps.compress(scenarios, 500, **options)
    errors[name] = np.abs(shortfall(few.points, few.weights) / whole - 1)
print("Error of the 99% expected shortfall")
print(pd.DataFrame(errors, ["60/40", "10/90", "hedge", "short"]).map("{:.1%}".format))
