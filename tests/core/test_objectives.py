import numpy as np
import pytest
from helpers import NORMAL, normal
from scipy import special, stats
from statsmodels.stats.sandwich_covariance import S_hac_simple

import mmdapps
from mmdapps.core.covariance import Timeline, influences
from mmdapps.core.objectives import SumObjective
from mmdapps.core.optimizers import minimize
from mmdapps.core.parameters import Space
from mmdapps.fitting.starts import simulated_objective
from mmdapps.kernels import Gaussian

BOTH = np.ones(2, dtype=bool)
X = np.array([0.3, np.log(1.2)])


def objective_for(data, free_share=False, model=NORMAL):
    weights, rng = np.ones(len(data)), np.random.default_rng(0)
    return simulated_objective(
        model, Gaussian(2), data[:, None], weights, X, 2**14, free_share, rng
    )


def test_the_value_matches_the_closed_form_for_two_normals():
    quantiles = special.ndtri((np.arange(20_000) + 0.5) / 20_000)
    value = objective_for(quantiles).at(np.array([0.7, 0.0])).value
    assert value == pytest.approx(2 * np.sqrt(4 / 8) * (1 - np.exp(-(0.7**2) / 8)), rel=1e-3)


@pytest.mark.parametrize("free_share", [False, True])
def test_the_gradient_matches_differences(free_share):
    data = np.append(np.random.default_rng(0).normal(size=400), np.full(100, 30.0))
    objective = objective_for(data, free_share)
    differences = [
        (objective.at(X + s).value - objective.at(X - s).value) / 4e-5 for s in 1e-5 * np.eye(2)
    ]
    np.testing.assert_allclose(objective.at(X).slopes(BOTH)[0], differences, rtol=5e-3)


@pytest.mark.parametrize("log_density", [None, lambda p, x: stats.norm.logpdf(x, p.loc, p.scale)])
def test_pathwise_and_score_gradients_are_unbiased(log_density):
    model = mmdapps.Simulator(
        normal, {"loc": (None, None), "scale": (0, None)}, log_density=log_density
    )
    rng = np.random.default_rng(0)
    objective = objective_for(rng.normal(size=500), model=model)
    draws = np.array([objective.sampled(X, 64, rng).slopes(BOTH)[0] for _ in range(300)])
    exact = objective.at(X).slopes(BOTH)[0]
    # The centring of the score costs a factor m / (m − 1) under quasi-random noise.
    allowed = 4 * draws.std(axis=0) / np.sqrt(len(draws)) + np.abs(exact) / 60
    assert np.all(np.abs(draws.mean(axis=0) - exact) < allowed)


@pytest.mark.parametrize("free_share", [False, True])
def test_an_influence_is_the_effect_of_reweighting_its_row_under_a_wrong_model(free_share):
    data = np.append(np.random.default_rng(0).exponential(size=270), np.full(30, 30.0))
    objective, space = objective_for(data, free_share), Space(NORMAL.parameters)
    x = minimize(objective, space, minimize(objective, space, X, "auto").x, "auto").x
    rows = influences(objective, space, x).rows
    for row in np.argsort(data)[[0, 150, 265]]:
        extra = 3.0 * (np.arange(300) == row)
        above, below = (
            minimize(objective.reweighted(1 + s * extra), space, x, "auto").x for s in (1, -1)
        )
        np.testing.assert_allclose(
            (above - below) / 6, rows[:, row], atol=0.05 * np.abs(rows[:, row]).max()
        )


def test_a_sum_of_objectives_shares_the_coordinates_that_its_layout_says():
    rng = np.random.default_rng(0)
    terms = [objective_for(rng.normal(centre, 1.5, 2000)) for centre in (0, 1)]
    space = Space([NORMAL.parameters[0], *NORMAL.parameters])
    total = SumObjective(terms, [np.array([0, 2]), np.array([1, 2])], [0.5, 0.5])
    x = minimize(total, space, np.zeros(3), "auto").x
    errors = influences(total, space, x).errors()
    assert np.all(np.abs(x - [0, 1, np.log(1.5)]) < 4 * errors)
    assert errors[2] == pytest.approx(1 / np.sqrt(8000), rel=0.3)


def test_hac_matches_statsmodels_in_any_row_order():
    rng = np.random.default_rng(0)
    rows, order = rng.normal(size=(2, 400)).cumsum(axis=1), rng.permutation(400)
    factor = Timeline(order).factor(rows)
    share = 21 / 400
    expected = S_hac_simple(rows.T[order], nlags=20) / (1 - share + share**2 / 3)
    np.testing.assert_allclose(factor @ factor.T, expected)
