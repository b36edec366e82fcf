"""The multivariate normal and the point mass, as a user meets them."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import mmdapps
from mmdapps import distributions
from mmdapps.distributions import MultivariateNormal
from mmdapps.kernels import Gaussian, Laplace

COVARIANCE = np.array([[1, 1.2, 0], [1.2, 4, -0.5], [0, -0.5, 1]])
TRUTH = np.array([1, 2, 3, 1, 2, 1, 0.6, 0, -0.25])
FAMILIES = ["multivariate_normal", "isotropic_normal", "point_mass"]


def sample(n, rng, bad=0):
    x = rng.multivariate_normal(TRUTH[:3], COVARIANCE, n)
    x[:bad] += rng.choice([-1, 1], (bad, 3)) * rng.uniform(20, 200, (bad, 3))
    return x


def moments(x):
    return np.r_[x.mean(axis=0), x.std(axis=0), np.corrcoef(x.T)[np.triu_indices(len(x.T), 1)]]


def covers(fit, truth):
    low, high = fit.conf_int().to_numpy().T
    return (low < truth) & (truth < high)


DATA = pd.DataFrame(sample(400, np.random.default_rng(0), 40), columns=list("abc"))


@pytest.fixture(scope="module")
def fit():
    return distributions.fit("multivariate_normal", DATA)


@pytest.mark.parametrize(("bad", "most"), [(0, 1 / 0.8), (60, 1.5**2)])
def test_error_and_coverage(bad, most):
    rng, rows = np.random.default_rng(1), []
    for _ in range(100):
        x = sample(300, rng, bad)
        found = distributions.fit("multivariate_normal", x)
        rows.append([found.params - TRUTH, moments(x[bad:]) - TRUTH, covers(found, TRUTH)])
    own, peer, covered = np.array(rows).transpose(1, 0, 2)
    assert np.mean(np.sum(own**2, axis=0) / np.sum(peer**2, axis=0)) < most
    assert covered.mean() == pytest.approx(0.95, abs=0.03)


def test_a_cluster_hidden_among_collinear_columns_is_flagged():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(500, 1)) + 0.1 * rng.normal(size=(500, 6))
    x[:100] = 0.3 * x[:100] + [0.6, -0.6, 0, 0, 0, 0]  # ordinary in every column
    flags = distributions.fit("multivariate_normal", x).outliers
    assert flags[:100].all() and flags[100:].sum() <= 5


def test_many_columns_get_the_likelihoods_errors():
    x = np.random.default_rng(3).normal(size=(1500, 20))
    found = distributions.fit("multivariate_normal", x)
    errors = np.repeat([1, 0.5**0.5, 1], [20, 20, 190]) / np.sqrt(1500)
    np.testing.assert_allclose(found.bse, errors, rtol=0.2)
    assert np.mean(((found.params - moments(x)) / errors) ** 2) < 0.25
    np.testing.assert_allclose(np.diag(found.cov_params()), found.bse**2)


def test_a_scale_shared_by_more_columns_than_rows_is_unbiased():
    x = np.random.default_rng(4).normal(size=(20, 100))
    scale = distributions.fit("isotropic_normal", x).params["scale"]
    assert scale == pytest.approx(np.sqrt(x.var(axis=0, ddof=1).mean()), abs=0.008)


@pytest.mark.parametrize("position", range(9))
def test_any_parameter_can_be_fixed(fit, position):
    name, held = fit.params.index[position], TRUTH[position]
    found, covariance = (
        distributions.fit("multivariate_normal", DATA, fixed={name: held}),
        fit.cov_params(),
    )
    assert (found.params[name], found.bse[name]) == (held, 0)
    # To first order, the others move along their regression on the fixed one.
    moved = fit.params + covariance[name] / covariance[name][name] * (held - fit.params[name])
    assert np.all(np.abs(found.params - moved) < 0.6 * fit.bse)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "sgd"},
        {"start": {"loc[a]": 50}},
        {"bounds": {"scale[a]": (0.5, 2)}},
        {"sample_weight": np.full(400, 7.0)},
    ],
)
def test_options_that_change_nothing(fit, options):
    found = distributions.fit("multivariate_normal", DATA, **options)
    assert np.all(np.abs(found.params - fit.params) < 0.05 * fit.bse)
    np.testing.assert_allclose(found.bse, fit.bse, rtol=0.02)


def test_a_users_function_gives_what_the_closed_form_does():
    own, closed = (
        distributions.fit("multivariate_normal", DATA[["a", "b"]], kernel=kernel, contamination=0)
        for kernel in (lambda x, y: Gaussian(4)(x, y), Gaussian(4))
    )
    assert np.all(np.abs(own.params - closed.params) < 0.1 * closed.bse)
    np.testing.assert_allclose(own.bse, closed.bse, rtol=0.05)


@pytest.mark.parametrize(("efficiency", "kernel"), [(0.6, "gaussian"), (0.7, "cauchy")])
def test_efficiency(efficiency, kernel):
    x = np.random.default_rng(5).normal(size=(40_000, 2))
    found = distributions.fit(
        "multivariate_normal", x, efficiency=efficiency, kernel=kernel, contamination=0
    )
    reached = np.array([1, 1, 0.5, 0.5, 1]) / len(x) / found.bse**2
    assert reached.min() == pytest.approx(efficiency, abs=0.04)


def test_the_likelihood_is_the_samples_moments():
    x = DATA[40:].to_numpy()
    found = distributions.fit("multivariate_normal", x, distance="kl")
    np.testing.assert_allclose(found.params, moments(x), atol=1e-3)
    assert "No row is flagged" not in str(found.summary())
    assert found.profile("loc[0]", [1.0]).name == "kl"


@pytest.mark.parametrize("n", [4000, 600_000])
def test_dated_rows_get_the_long_run_variance(n):
    x = signal.lfilter([0.8], [1, -0.6], np.random.default_rng(6).normal(size=(n, 2)), axis=0)
    dated = pd.DataFrame(x, pd.date_range("2000", periods=n, freq="min")).iloc[::-1]
    found = distributions.fit("multivariate_normal", dated)
    np.testing.assert_allclose(found.bse[:2], 2 / np.sqrt(n), rtol=2.5 * n**-0.25)
    assert "HAC" in str(found.summary()) and found.bound().rho_sum > 0.1


@given(st.sampled_from(FAMILIES), st.floats(-6, 6), st.floats(-1e4, 1e4))
def test_units(family, exponent, shift):
    plain, unit = distributions.fit(family, DATA), 10**exponent
    found = distributions.fit(family, (DATA.iloc[::-1] + shift) * unit)
    np.testing.assert_allclose(found.mean / unit - shift, plain.mean, atol=1e-4)
    np.testing.assert_allclose(found.covariance / unit**2, plain.covariance, atol=1e-4)
    assert found.outliers.sort_index().equals(plain.outliers)


@pytest.mark.parametrize("contamination", ["auto", 0])
@pytest.mark.parametrize("family", FAMILIES)
def test_huge_and_missing_values(family, contamination):
    data = DATA.astype("float32").astype(float)
    data.iloc[0, 0], data.iloc[1, 1], data.iloc[2, 2] = 1e12, -1e300, np.nan
    found = distributions.fit(family, data, contamination=contamination)
    plain = distributions.fit(family, DATA.drop(2), contamination=contamination)
    assert np.all(np.abs(found.params - plain.params) < 0.1 * plain.bse)
    assert found.nobs == 399 and found.outliers.isna().tolist() == list(data.index == 2)


def test_a_column_that_is_mostly_tied():
    data = DATA[40:].assign(a=(np.arange(360) % 5 == 0).astype(int))
    found = distributions.fit("multivariate_normal", data)
    assert not found.outliers.any()
    np.testing.assert_allclose(found.params, moments(data.to_numpy()), atol=0.08)


@pytest.mark.parametrize("width", [1, 3])
def test_a_true_point_mass_is_found_exactly(width):
    x = np.full((100, width), 2.5)
    x[:30] += np.random.default_rng(7).normal(size=(30, width))
    found = distributions.fit("point_mass", x)
    assert found.mean.tolist() == [2.5] * width and found.sample(2).min() == 2.5
    assert found.outliers.tolist() == [True] * 30 + [False] * 70


@pytest.mark.parametrize("kernel", ["gaussian", "laplace"])
def test_the_intervals_of_a_robust_centre(kernel):
    rng = np.random.default_rng(8)
    fits = [
        distributions.fit("point_mass", rng.standard_t(4, (200, 2)), kernel=kernel)
        for _ in range(50)
    ]
    ratios = np.array([each.params / each.bse for each in fits])
    assert ratios.std() == pytest.approx(1, abs=3 / np.sqrt(200))


def test_the_workflow(fit, tmp_path):
    assert list(fit.params.index[[0, 3, 6]]) == ["loc[a]", "scale[a]", "rho[a,b]"]
    np.testing.assert_allclose(fit.sample(20_000, rng=0).cov(), fit.covariance, atol=0.13)
    np.testing.assert_allclose(fit.bootstrap(100).bse, fit.bse, rtol=0.3)
    assert fit.profile("rho[a,b]").idxmin() == pytest.approx(fit.params["rho[a,b]"], abs=0.01)
    assert len(fit.plot().axes) >= 3
    assert pickle.loads(pickle.dumps(fit)).params.equals(fit.params)
    fit.save(tmp_path / "fit.json", data=True)
    loaded = mmdapps.load(tmp_path / "fit.json")
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.diagnostics().equals(fit.diagnostics())
    assert loaded.bootstrap(2).params.equals(fit.bootstrap(2).params)


def test_tail_probabilities_are_uniform_and_gof_sees_a_wrong_law(fit):
    tails = np.sort(fit.diagnostics()["tail_probability"][40:])
    assert np.abs(tails - np.linspace(0, 1, 360)).max() < 1.63 / np.sqrt(360)
    assert fit.gof(39).pvalue > 0.025
    assert distributions.fit("isotropic_normal", DATA).gof(39).pvalue == 0.025


def test_memory_is_a_few_copies_of_the_data():
    x = np.random.default_rng(9).normal(size=(200_000, 10))
    tracemalloc.start()
    found = distributions.fit("multivariate_normal", x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * x.nbytes
    np.testing.assert_allclose(found.bse[:10], 1 / np.sqrt(len(x)), rtol=0.06)


@pytest.mark.parametrize(
    ("family", "data", "options", "message"),
    [
        ("multivariate_normal", DATA.assign(d=DATA.a - DATA.c), {}, "'a', 'c', 'd' are collinear"),
        ("multivariate_normal", DATA[:7], {}, "at least 9"),
        ("multivariate_normal", np.eye(200, 51), {}, "50 columns"),
        ("multivariate_normal", DATA, {"fixed": {"loc": 0}}, r"choices are 'loc\[a\]'"),
        (
            "multivariate_normal",
            DATA,
            {"fixed": {"rho[a,b]": 0.9, "rho[a,c]": 0.9, "rho[b,c]": -0.9}},
            "positive definite",
        ),
        ("multivariate_normal", np.eye(99, 11), {"kernel": Laplace(norm="l1")}, "at most 65"),
        ("point_mass", DATA, {"efficiency": 0.9}, "has none"),
        ("point_mass", DATA, {"kernel": Laplace(norm="l1")}, "kink"),
    ],
)
def test_refusals(family, data, options, message):
    with pytest.raises(ValueError, match=message):
        distributions.fit(family, data, **options)


def test_a_bound_that_binds_and_a_misspelt_covariance():
    with pytest.warns(mmdapps.FitWarning, match=r"scale\[a\] is on the upper edge"):
        found = distributions.fit("multivariate_normal", DATA, bounds={"scale[a]": (0, 0.8)})
    assert not found.converged and found.params["scale[a]"] == pytest.approx(0.8)
    with pytest.raises(ValueError, match="'diagonal'"):
        MultivariateNormal("diag")
