"""Gaussian mixtures, against known truths and scikit-learn's likelihood fit."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import mixture

import mmdapps
from mmdapps import distributions
from mmdapps.distributions import GaussianMixture

ROUND, LEANING = np.eye(2), np.array([[1, 0.8], [0.8, 1]])
THIN = np.array([[1, 0.99], [0.99, 1]])
LAWS = {
    "line": ([0.4, 0.6], [[-2], [3]], [[[1]], [[0.25]]]),
    "plane": ([0.4, 0.6], [[0, 0], [6, 3]], [ROUND, LEANING]),
    "thin": ([0.5, 0.5], [[0, 0], [8, 0]], [THIN, THIN * [[1, -1], [-1, 1]]]),
    "sizes": ([0.3, 0.3, 0.4], [[0, 0], [5, 0], [12, 10]], [ROUND / 20, LEANING, 9 * ROUND]),
    "rare": ([0.96, 0.04], [[0, 0], [8, 0]], [ROUND, LEANING]),
    "distant": ([0.6, 0.4], [[0], [1e7]], [[[1]], [[1]]]),
    "one column tells": ([0.3, 0.3, 0.4], np.outer([0, 6, 12], np.eye(6)[0]), [np.eye(6)] * 3),
}


def sample(name, n, rng):
    weights, means, covariances = LAWS[name]
    each = zip(means, covariances, rng.multinomial(n, weights), strict=True)
    return rng.permutation(np.vstack([rng.multivariate_normal(*law) for law in each]))


def listed(weights, means, covariances):
    own = []
    for mean, covariance in zip(means, np.asarray(covariances), strict=True):
        scales = np.sqrt(covariance.diagonal())
        own += [
            mean,
            scales,
            (covariance / scales / scales[:, None])[np.triu_indices(len(mean), 1)],
        ]
    return np.concatenate([weights[:-1], *own])


def likelihood(name, x):
    weights, means, covariances = LAWS[name]
    peer = mixture.GaussianMixture(
        len(weights),
        tol=1e-7,
        init_params="random",
        weights_init=weights,
        means_init=means,
        precisions_init=np.linalg.inv(covariances),
    ).fit(x)
    return listed(peer.weights_, peer.means_, peer.covariances_)


PLANE = pd.DataFrame(sample("plane", 600, np.random.default_rng(0)), columns=["a", "b"])
LINE = sample("line", 600, np.random.default_rng(0))[:, 0]


@pytest.mark.parametrize("name", LAWS)
def test_it_lands_beside_the_likelihood_fit_from_the_truth(name):
    x = sample(name, 1500, np.random.default_rng(1))
    fit = distributions.fit(GaussianMixture(len(LAWS[name][0])), x)
    # With efficiency e, the two differ by √(1 − e) standard errors.
    assert np.mean(((fit.params - likelihood(name, x)) / fit.bse) ** 2) < 0.6
    assert fit.outliers.sum() <= 1


@pytest.mark.parametrize("name", ["line", "plane"])
def test_error_and_coverage_with_a_fifth_of_far_outliers(name):
    rng, truth, rows = np.random.default_rng(2), listed(*LAWS[name]), []
    for _ in range(40):
        x = sample(name, 600, rng)
        x[:120] = rng.choice([-1, 1], x[:120].shape) * rng.uniform(30, 300, x[:120].shape)
        fit = distributions.fit("gaussian_mixture", x)
        low, high = fit.conf_int().to_numpy().T
        rows.append(
            [fit.params - truth, likelihood(name, x[120:]) - truth, (low < truth) & (truth < high)]
        )
    own, peer, covered = np.array(rows).transpose(1, 0, 2)
    assert np.mean(np.sum(own**2, axis=0) / np.sum(peer**2, axis=0)) < 1.5**2
    assert covered.mean() > 0.95 - 3 * np.sqrt(0.05 * 0.95 / covered.size)


@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("data", [LINE, PLANE.to_numpy()])
def test_a_remote_cluster_takes_no_component_that_the_rest_need(data, spread):
    dirt = 9999 + spread * np.random.default_rng(3).normal(size=data[:90].shape)
    fit, plain = (distributions.fit("gaussian_mixture", x) for x in (np.r_[dirt, data], data))
    assert fit.outliers[:90].all()
    assert np.all(np.abs(fit.params - plain.params) < plain.bse)


def test_components_with_one_centre():
    rng = np.random.default_rng(4)
    x = rng.normal(size=2000) * rng.choice([1, 4], 2000, p=[0.7, 0.3])
    fit = distributions.fit("gaussian_mixture", x, fixed={"loc1": 0, "loc2": 0})
    scales = fit.params[["scale1", "scale2"]].sort_values()
    assert np.all(np.abs(scales - [1, 4]) < 3 * fit.bse[scales.index])


@pytest.mark.parametrize(
    "options",
    [{"fixed": {"weight1": 0.6}}, {"start": {"loc1[a]": 5}}, {"bounds": {"loc2[a]": (None, 2)}}],
)
def test_the_users_values_number_the_components(options):
    fit = distributions.fit("gaussian_mixture", PLANE, **options)
    np.testing.assert_allclose(fit.mean, [[6, 3], [0, 0]], atol=0.2)


@pytest.mark.parametrize(
    "options",
    [
        *({"distance": distance} for distance in ("kl", "cvm", "ks", "wasserstein", "hellinger")),
        {"optimizer": "sgd"},
        {"kernel": "laplace"},
        {"efficiency": 0.7},
        {"contamination": 0},
    ],
)
def test_other_estimators_on_the_line(options):
    fit = distributions.fit("gaussian_mixture", LINE, **options)
    assert list(fit.params.index) == ["weight1", "loc1", "scale1", "loc2", "scale2"]
    assert np.all(np.abs(fit.params - likelihood("line", LINE[:, None])) < 2.5 * fit.bse)


def test_the_cdf_and_quantiles():
    fit = distributions.fit("gaussian_mixture", LINE)
    weight, *own = fit.params
    peer = stats.Mixture(
        [stats.Normal(mu=own[i], sigma=own[i + 1]) for i in (0, 2)], weights=[weight, 1 - weight]
    )
    levels = np.array([1e-9, 0.01, 0.3, weight, 0.7, 1 - 1e-9])
    assert fit.ppf([0, 1]).tolist() == [-np.inf, np.inf]
    np.testing.assert_allclose(fit.ppf(levels), peer.icdf(levels), atol=1e-4)
    np.testing.assert_allclose(fit.cdf(LINE), peer.cdf(LINE))
    assert stats.kstest(fit.sample(5000, rng=0), peer.cdf).pvalue > 0.001


def test_units_of_each_column():
    plain, units = distributions.fit("gaussian_mixture", PLANE), np.array([1e-6, 1e6])
    fit = distributions.fit("gaussian_mixture", (PLANE.iloc[::-1] + 1000) * units)
    np.testing.assert_allclose(fit.mean / units - 1000, plain.mean, atol=1e-3)


def test_a_saved_mixture_keeps_its_blended_kernel(tmp_path):
    fit = distributions.fit("gaussian_mixture", sample("thin", 400, np.random.default_rng(5)))
    fit.save(tmp_path / "fit.json", data=True)
    loaded = mmdapps.load(tmp_path / "fit.json")
    assert len(fit.kernel.parts) > 1 and loaded.kernel == fit.kernel
    assert fit.kernel([[1, 2]], [[1, 2]]) == pytest.approx(1)
    assert loaded.bound() == fit.bound() and loaded.gof(9) == fit.gof(9)


def test_too_few_components_fail_the_goodness_of_fit():
    x = sample("sizes", 500, np.random.default_rng(6))[:, 0]
    assert distributions.fit(GaussianMixture(1), x).gof(19).pvalue == 0.05


def test_refusals():
    with pytest.raises(ValueError, match="'a', 'c' are collinear"):
        distributions.fit("gaussian_mixture", PLANE.assign(c=2 * PLANE.a))
    with pytest.raises(ValueError, match="sum to less than 1"):
        distributions.fit(GaussianMixture(3), PLANE, fixed={"weight1": 0.6, "weight2": 0.5})
    with pytest.raises(ValueError, match="at least 14"):
        distributions.fit("gaussian_mixture", PLANE[:10])
    with pytest.raises(ValueError, match="k must"):
        GaussianMixture(0)
