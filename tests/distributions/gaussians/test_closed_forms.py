"""The closed forms, against the published oracle, quadrature, pair sums and differences."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.hermite_e import hermegauss
from scipy import optimize, special

from mmdapps import distributions
from mmdapps.core.efficiency import Rule, efficiencies
from mmdapps.core.parameters import Constraints, Space
from mmdapps.distributions import GaussianMixture, MultivariateNormal, PointMass
from mmdapps.distributions.gaussians.bandwidth import gaussian_parts, normal_efficiency
from mmdapps.distributions.gaussians.charts import Chart
from mmdapps.distributions.gaussians.components import Components
from mmdapps.distributions.gaussians.objective import GaussianObjective
from mmdapps.kernels import Cauchy, Gaussian, Inverse, Laplace

RNG = np.random.default_rng(0)
SKEWED = RNG.gamma(3, size=(150, 2)) @ [[1, 0.5], [0, 1]]


def product_rule(width, order):
    nodes, masses = hermegauss(order)
    places = np.indices((order,) * width).reshape(width, -1).T
    return nodes[places], (masses / masses.sum())[places].prod(axis=1)


def objective(family, points, weights, kernel, values, free_share=False, fixed=None):
    law = family.on(range(points.shape[1]))
    space = Space(law.parameters, Constraints(fixed=fixed or {}))
    spread = Components(np.ones(1), points[:1], np.eye(law.width)[None])
    parts, rows = gaussian_parts(kernel, spread), np.arange(len(points))[:, None]
    found = GaussianObjective(Chart(law, space), parts, points, weights, free_share, rows)
    return found, space, space.coordinates(values)


@given(st.integers(1, 2), st.floats(0.2, 1.5), st.floats(2, 5), st.floats(-4, 4))
def test_the_distance_between_isotropic_normals(width, sigma, gamma, shift):
    z, masses = product_rule(width, 20)
    family, values = MultivariateNormal("isotropic"), [*[shift] * width, sigma]
    found, _, x = objective(family, sigma * z, masses, Gaussian(gamma), values)
    blurred = 4 * sigma**2 + gamma**2
    oracle = 2 * (gamma**2 / blurred) ** (width / 2) * (1 - np.exp(-width * shift**2 / blurred))
    assert found.outcome(x)[1] == pytest.approx(oracle, abs=1e-6)


@pytest.mark.parametrize("free_share", [False, True])
@pytest.mark.parametrize(
    ("family", "values", "fixed"),
    [
        (PointMass(), [2, 4], {}),
        (MultivariateNormal("isotropic"), [2, 4, 0.8], {}),
        (MultivariateNormal("diagonal"), [2, 4, 1, 1.3], {}),
        (MultivariateNormal(), [2, 4, 1, 1.3, 0.2], {"rho[0,1]": 0.2}),
        (GaussianMixture(2), [0.5, 2, 3, 1, 1, 0.3, 4, 6, 1, 1, 0.2], {"scale2[0]": 1}),
    ],
)
def test_derivatives_under_a_wrong_model(family, values, fixed, free_share):
    even, kernel = np.full(150, 1 / 150), Gaussian(1.5) + Gaussian((3, 4))
    found, space, x = objective(family, SKEWED, even, kernel, values, free_share, fixed)
    free, steps = space.free, 1e-5 * np.eye(len(x))[space.free]

    def gradient(of, at):
        return of.at(at).slopes(free)[0]

    slopes = [(found.at(x + step).value - found.at(x - step).value) / 4e-5 for step in steps]
    np.testing.assert_allclose(gradient(found, x), slopes, atol=1e-8)
    bounds = list(zip(space.lower, space.upper, strict=True))
    how = {"ftol": 0, "gtol": 1e-9}
    x = optimize.minimize(lambda at: found.at(at).value, x, bounds=bounds, options=how).x
    _, hessian, scores, _ = found.sensitivity(x, free)
    bends = [(gradient(found, x + step) - gradient(found, x - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(hessian, bends, atol=2e-6)
    heavier = replace(found, weights=even * (1 - 1e-6) + 1e-6 * (np.arange(150) == 7))
    pull = (gradient(found, x) - gradient(heavier, x)) / 1e-6
    np.testing.assert_allclose(150 * scores(np.ones(free.sum(), bool))[:, 7], pull, atol=1e-5)


@pytest.mark.parametrize("kernel", [Laplace(2), Cauchy(2), Inverse(2), Laplace(40) + Gaussian(1)])
def test_any_round_kernel_is_a_sum_of_gaussians(kernel):
    parts = gaussian_parts(kernel, Components(np.ones(1), np.zeros((1, 1)), np.ones((1, 1, 1))))
    r = np.geomspace(0.2, 60, 100)
    found = sum(size * np.exp(-(r**2) / (2 * part[0, 0])) for size, part in parts)
    np.testing.assert_allclose(found, kernel(r, [0])[:, 0], atol=0.004)


@pytest.mark.parametrize(("kernel", "error"), [(Gaussian((2, 3)), 2e-3), (Cauchy(3), 1e-2)])
def test_plain_mmd_is_the_minimiser_of_the_pair_sums(kernel, error):
    z, masses = product_rule(2, 12)
    data = np.vstack([SKEWED, np.full((20, 2), 50)])
    model = MultivariateNormal().on(range(2))
    space, constant = Space(model.parameters), kernel(data, data).mean()

    def squared_mmd(x):
        _, (mean,), (covariance,) = model.components(space.values(x))
        points = mean + z @ np.linalg.cholesky(covariance).T
        own, cross = kernel(points, points) @ masses, kernel(points, data).mean(axis=1)
        return masses @ (own - 2 * cross) + constant

    exact = optimize.minimize(squared_mmd, [3, 4, 0, 0, 0], tol=1e-7)
    fit = distributions.fit("multivariate_normal", data, kernel=kernel, contamination=0)
    np.testing.assert_allclose(fit.params, space.values(exact.x), rtol=error)
    assert fit.mmd**2 == pytest.approx(exact.fun, rel=10 * error)
    assert fit.contamination == 0 and not fit.outliers.any()


def test_a_point_under_a_wide_laplace_kernel_is_the_median():
    x = np.random.default_rng(1).exponential(size=4000)
    fit = distributions.fit("point_mass", x, kernel=Laplace(1000), contamination=0)
    assert fit.params["loc"] == pytest.approx(np.median(x), abs=0.01)
    assert fit.bse["loc"] == pytest.approx(1 / np.sqrt(4000), rel=0.15)


def test_the_distance_of_many_rows_is_near_the_pair_sum():
    data = np.random.default_rng(2).standard_t(6, (3000, 3))
    fit = distributions.fit("isotropic_normal", data, kernel=Gaussian(3), contamination=0)
    variance, gaps = fit.params["scale"] ** 2, np.sum((data - fit.mean.to_numpy()) ** 2, axis=1)
    cross = (9 / (9 + 2 * variance)) ** 1.5 * np.exp(-gaps / (9 + 2 * variance)).mean()
    exact = (9 / (9 + 4 * variance)) ** 1.5 - 2 * cross + Gaussian(3)(data, data).mean()
    assert fit.mmd**2 == pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize("covariance", ["full", "diagonal", "isotropic"])
@pytest.mark.parametrize("free_share", [False, True])
def test_the_efficiency_of_a_normal_law(covariance, free_share):
    z, masses = product_rule(2, 24)
    scales = [np.sum(z**2 - 1, axis=1)] if covariance == "isotropic" else z.T**2 - 1
    scores = np.array([*z.T, *scales, *[z.prod(axis=1)] * (covariance == "full")])
    expected = efficiencies(Gaussian(2.5), [Rule(z, masses, scores)], free_share).min()
    assert normal_efficiency(2.5, 2, covariance, free_share) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("weight", "gap", "scale"),
    [(0.5, 3, 1), (0.4, 5, 0.5), (0.7, 0.1, 4), (0.5, 20, 3), (0.3, 6, 3), (0.96, 5, 0.5)],
)
def test_a_mixture_keeps_four_fifths_of_the_efficiency(weight, gap, scale):
    counts = round(weight * 5e3), round(5e3 - weight * 5e3)
    first, second = (special.ndtri((np.arange(n) + 0.5) / n) for n in counts)
    fit = distributions.fit("gaussian_mixture", np.append(first, gap + scale * second))
    t, sizes = np.linspace(-6, 6, 121), np.array([[weight], [1 - weight]])
    x, scales = np.append(t, gap + scale * t), np.array([[1], [scale]])
    z, masses = (x - [[0], [gap]]) / scales, (sizes * np.exp(-(t**2) / 2)).ravel()
    belongs = special.softmax(np.log(sizes / scales) - z**2 / 2, axis=0)
    own = np.stack([belongs * z / scales, belongs * (z**2 - 1) / scales], axis=1).reshape(4, -1)
    scores = np.vstack([np.diff(belongs / sizes, axis=0), own])
    least = np.linalg.inv(5e3 * scores * masses / masses.sum() @ scores.T).diagonal()
    assert np.all((least / fit.bse**2 > 0.8) & (least / fit.bse**2 < 1.05))
