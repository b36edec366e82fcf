"""The conditional objective on a normal regression, whose laws have an exact quadrature rule."""

from dataclasses import replace

import numpy as np
import pytest

from mmdapps.core.conditional import Block, ConditionalObjective
from mmdapps.core.covariance import influences
from mmdapps.core.differences import Differences
from mmdapps.core.features import NystromFeatures
from mmdapps.core.kernels import Gaussian
from mmdapps.core.neighbours import neighbours
from mmdapps.core.optimizers import Precision, minimize
from mmdapps.core.parameters import Parameter, Space

SPACE, WIDTH, COUNT = Space([Parameter("slope"), Parameter("scale", 0)]), 3.0, 200
RNG = np.random.default_rng(0)
X = RNG.normal(size=COUNT)
Y = 0.5 * X + RNG.normal(size=COUNT) + 9 * (np.arange(COUNT) < 30)
FEATURES = NystromFeatures(Gaussian(WIDTH), np.linspace(-15, 15, 200)[:, None], RNG)


def regression(free_share):
    nodes, masses = np.polynomial.hermite_e.hermegauss(20)

    def block(rows):
        def means(x):
            points = (x[0] * X[rows, None] + np.exp(x[1]) * nodes).reshape(-1, 1)
            each = FEATURES.group_means(points, 1).reshape(len(rows), len(nodes), -1)
            return np.stack([masses @ each / masses.sum()] * 2)

        return Block(rows, FEATURES.group_means(Y[rows, None], 1), means)

    blocks = [block(np.arange(first, COUNT, 3)) for first in range(3)]
    differences = Differences(SPACE, np.full(2, 1e-4))
    return ConditionalObjective(blocks, None, differences, np.ones(COUNT), free_share)


def solve(objective):
    return minimize(objective, SPACE, np.zeros(2), "gauss-newton", 0, Precision(1e-12)).x


def test_the_value_is_the_closed_form():
    slope, variance = 0.3, 1.5
    cross = np.exp(-((Y - slope * X) ** 2) / (WIDTH**2 + 2 * variance)).mean()
    exact = (1 + 4 * variance / WIDTH**2) ** -0.5 - 2 * cross / np.sqrt(1 + 2 * variance / WIDTH**2)
    value = regression(False).at(np.array([slope, np.log(variance) / 2])).value
    assert value == pytest.approx(1 + exact, abs=1e-6)


def linked(objective):
    weights = np.random.default_rng(1).uniform(0.5, 2, COUNT)
    return replace(objective, weights=weights, neighbours=neighbours(Gaussian(0.05), X[:, None]))


def test_neighbours_give_the_sum_over_all_pairs():
    objective, slope, variance = linked(regression(False)), 0.3, 1.5

    def expected_kernel(a, b, noise):
        return np.exp(-((a[:, None] - b) ** 2) / (WIDTH**2 + 2 * noise)) / np.sqrt(
            1 + 2 * noise / WIDTH**2
        )

    pairs = expected_kernel(slope * X, slope * X, 2 * variance) + expected_kernel(Y, Y, 0)
    pairs -= 2 * expected_kernel(slope * X, Y, variance)
    roots = np.sqrt(objective.weights / objective.weights.sum())
    exact = roots @ (Gaussian(0.05)(X, X) * pairs) @ roots
    value = objective.at(np.array([slope, np.log(variance) / 2])).value
    assert value == pytest.approx(exact, rel=1e-4)


def test_the_hessian_with_neighbours_is_that_of_half_the_value():
    objective, x = linked(regression(False)), np.array([0.3, 0.2])
    exact = objective.differences.second(lambda at: objective.at(at).value / 2, x, SPACE.free)
    assert objective.sensitivity(x, SPACE.free).hessian == pytest.approx(exact, rel=1e-3)


def test_a_pair_s_score_belongs_to_the_row_whose_response_it_holds():
    objective, x = linked(regression(False)), np.array([0.3, 0.2])
    first, *others = objective.blocks
    observed = first.observed * (np.arange(len(first.rows)) != 20)[:, None]
    changed = replace(objective, blocks=[first._replace(observed=observed), *others])
    before, after = (o.sensitivity(x, SPACE.free).scores(SPACE.free) for o in (objective, changed))
    assert np.flatnonzero((before != after).any(axis=0)).tolist() == [first.rows[20]]


def test_tangents_keep_the_minimum():
    objective = regression(True)
    best = solve(objective)
    assert solve(objective.linearised(best, SPACE.free)) == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize("free_share", [False, True])
def test_the_gradient_is_that_of_half_the_value(free_share, pairs):
    objective, x = regression(free_share), np.array([0.3, 0.2])
    objective = linked(objective) if pairs else objective
    slopes = [objective.at(x + s).value - objective.at(x - s).value for s in 1e-4 * np.eye(2)]
    assert objective.at(x).slopes(SPACE.free)[0] == pytest.approx(np.array(slopes) / 4e-4, rel=1e-3)


@pytest.mark.parametrize("free_share", [False, True])
def test_a_row_s_influence_is_what_reweighting_it_does(free_share):
    objective, extra = regression(free_share), 0.1 * (np.arange(COUNT) == 77)
    above, below = (solve(objective.reweighted(1 + sign * extra)) for sign in (1, -1))
    pull = influences(objective, SPACE, solve(objective)).rows[:, 77]
    assert pull == pytest.approx((above - below) / 0.2, rel=0.02)
