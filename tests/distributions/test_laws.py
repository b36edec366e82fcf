"""Each law's mathematics, against scipy, quadrature and its own draws."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from laws import FAMILIES, law, name_of
from scipy import integrate, stats

from mmdapps.distributions import registry
from mmdapps.distributions.law import invert

LEVELS = np.array([1e-7, 1e-3, 0.02, 0.31, 0.52, 0.77, 0.99, 1 - 1e-7])


def test_every_named_law_has_a_row():
    assert {name for name, *_ in FAMILIES} == {kind.name for kind in registry.LAWS}


@pytest.mark.parametrize("row", [row for row in FAMILIES if row[2]], ids=name_of)
def test_law_is_scipys(row):
    name, values, peer = row
    own, values = law(name), np.array(values, dtype=float)
    x = peer.ppf(LEVELS)
    np.testing.assert_allclose(own.quantile(values, LEVELS), x, rtol=1e-6, atol=1e-12)
    np.testing.assert_allclose(own.support(values), peer.support())
    x = np.concatenate([x, x + 0.3, [-1e12, -1, 0, 1e12]])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(own.cdf(values, x), peer.cdf(x), rtol=1e-7, atol=1e-15)
        np.testing.assert_allclose(own.to_scipy(values).cdf(x), peer.cdf(x))


@pytest.mark.parametrize("row", FAMILIES, ids=name_of)
def test_draws_follow_the_cdf(row):
    own, values, rng = law(row[0]), np.array(row[1], dtype=float), np.random.default_rng(0)
    x = own.quantile(values, LEVELS[1:-1])
    for draws in (
        own.draw(values, 20_000, rng),
        own.simulate(values, rng.random((20_000, own.noise))),
    ):
        # By the Dvoretzky-Kiefer-Wolfowitz inequality, chance exceeds this once in 10,000 times.
        assert np.abs((draws <= x).mean(axis=0) - own.cdf(values, x)).max() < 2.23 / 20_000**0.5


@pytest.mark.parametrize("alpha, beta", [(0.5, 0.4), (0.9, -1), (1.2, 0.7), (1.7, 1), (1.95, -0.3)])
def test_stable_cdf_is_scipys(alpha, beta):
    own, values = law("stable"), np.array([alpha, beta, 1.0, 2.0])
    x = own.quantile(values, np.array([0.01, 0.2, 0.6, 0.97]))
    np.testing.assert_allclose(own.to_scipy(values).cdf(x), [0.01, 0.2, 0.6, 0.97], atol=2e-6)


@pytest.mark.parametrize(
    "values, peer",
    [
        ([2, 0.3, 1, 2], stats.norm(1, 8**0.5)),
        ([1, 0, 1, 2], stats.cauchy(1, 2)),
        ([0.5, 1, 3, 2], stats.levy(1, 2)),
    ],
)
def test_stable_laws_with_a_closed_form(values, peer):
    found = law("stable").cdf(np.array(values, dtype=float), peer.ppf(LEVELS))
    np.testing.assert_allclose(found, LEVELS, atol=1e-6)


def test_stable_is_continuous_at_alpha_one():
    x = np.array([-3, -0.5, 0.4, 20])
    low, one, high = (law("stable").cdf(np.array([a, 0.6, 0, 1]), x) for a in (0.999, 1, 1.001))
    np.testing.assert_allclose(one, (low + high) / 2, atol=2e-6)
    np.testing.assert_allclose(one, stats.levy_stable.cdf(x, 1, 0.6), atol=2e-6)


def test_g_and_k_has_its_formula_and_a_density():
    own, values, z = law("g_and_k"), np.array([3, 1, 2, 0.5]), stats.norm.ppf(LEVELS)
    x = 3 + z * (1 + 0.8 * (1 - np.exp(-2 * z)) / (1 + np.exp(-2 * z))) * np.sqrt(1 + z * z)
    np.testing.assert_allclose(own.quantile(values, LEVELS), x)
    np.testing.assert_allclose(own.cdf(values, x), LEVELS, rtol=1e-6)
    grid = np.linspace(x[2], x[5], 2001)
    mass = integrate.simpson(np.exp(own.log_density(values, grid[:, None])), x=grid)
    assert mass == pytest.approx(LEVELS[5] - LEVELS[2], abs=1e-6)


@pytest.mark.parametrize(
    "peer",
    [
        stats.norminvgauss(1.25, 0.5, 3, 2),
        stats.geninvgauss(2.3, 1.5, 3, 2),
        stats.exponnorm(1.5, 3, 2),
        stats.argus(1.0, 3, 2),
        stats.rel_breitwigner(36.5, 3, 2),
        stats.betabinom(30, 2.3, 0.6),
        stats.skellam(15, 8),
        stats.zipf(3.0),
    ],
    ids=lambda peer: peer.dist.name,
)
def test_laws_that_scipy_cannot_invert(peer):
    own, start = registry.read_family(peer, [])
    values, levels = np.array(list(start.values()), dtype=float), LEVELS[1:-1]
    with np.errstate(all="ignore"):
        x = own.quantile(values, levels)
        np.testing.assert_allclose(own.cdf(values, x), peer.cdf(x), atol=2e-6)
    if own.discrete:
        assert np.all((peer.cdf(x - 1) < levels) & (levels <= peer.cdf(x)))
    else:
        np.testing.assert_allclose(peer.cdf(x), levels, atol=2e-6)


@given(st.floats(-7, 7), st.floats(0.1, 3))
def test_invert_finds_the_root(root, bend):
    def function(t):
        return t + np.sinh(bend * t)

    found = invert(function, function(np.array([root])), np.linspace(-8, 8, 161))
    assert found == pytest.approx(root, abs=1e-7)
