"""The estimate on clean data, on dirty data, and on the inputs that trouble other packages."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import mmdapps
from mmdapps import datasets, regression

TRUTH = np.array([1.0, 0.5, -0.5, 0.25])
PEERS = {
    "gaussian": sm.families.Gaussian(),
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "negative_binomial": sm.families.NegativeBinomial(alpha=0.5),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "exponential": sm.families.Gamma(sm.families.links.Log()),
}


def respond(family, index, rng):
    mean = np.exp(np.minimum(index, 30))
    return {
        "gaussian": lambda: rng.normal(index),
        "logistic": lambda: rng.binomial(1, special.expit(index)),
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.poisson(rng.gamma(2, mean / 2)),
        "gamma": lambda: rng.gamma(3, mean / 3),
        "exponential": lambda: rng.exponential(mean),
    }[family]().astype(float)


def sample(family="gaussian", count=1000, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 3))
    return X, respond(family, TRUTH[0] + X @ TRUTH[1:], rng), rng


def likelihood(family, X, y, **options):
    return sm.GLM(y, sm.add_constant(X), PEERS[family]).fit(**options)


def assert_like(fit, peer, efficiency=0.8):
    """A less efficient estimate differs from the likelihood's by √(1/efficiency − 1) errors."""
    assert np.all(np.abs(fit.params - peer.params) < 4 * np.sqrt(1 / efficiency - 1) * peer.bse)


@pytest.mark.parametrize("count", [2000, 50_000])
@pytest.mark.parametrize("family", PEERS)
def test_clean_data_give_the_likelihoods_fit(family, count):
    X, y, _ = sample(family, count)
    fit, peer = regression.fit_arrays(X, y, family), likelihood(family, X, y)
    assert_like(fit, peer)
    np.testing.assert_allclose(fit.bse, peer.bse, rtol=0.2)
    assert fit.outliers.sum() <= 2 and fit.contamination < 0.02


@pytest.mark.parametrize("family", ["gaussian", "logistic", "poisson", "gamma"])
def test_skewed_covariates_and_their_products_are_kept(family):
    rng = np.random.default_rng(0)
    a, b = rng.lognormal(size=1000), rng.normal(size=1000)
    X = np.column_stack([a, b, a * b, b**2])
    y = respond(family, 0.5 + X @ [0.1, 0.3, -0.05, 0.1], rng)
    fit, peer = regression.fit_arrays(X, y, family), likelihood(family, X, y)
    assert_like(fit, peer)
    assert fit.outliers.sum() <= 2 and np.all(fit.bse < 1.6 * peer.bse)


@pytest.mark.parametrize(
    ("shift", "height", "tight"), [(0, 5, 1), (3, 15, 0.05), (15, 15, 1), (50, 1e6, 1)]
)
@pytest.mark.parametrize("bad", [100, 300])
def test_a_linear_fit_is_the_good_rows(bad, shift, height, tight):
    X, y, rng = sample()
    X[:bad] = tight * X[:bad] + [shift, 0, 0]
    y[:bad] = TRUTH[0] + X[:bad] @ TRUTH[1:] + height + tight * rng.normal(size=bad)
    fit = regression.fit_arrays(X, y)
    assert_like(fit, likelihood("gaussian", X[bad:], y[bad:]), 0.7)
    assert fit.outliers[:bad].mean() > 0.85 and fit.outliers[bad:].mean() < 0.015
    assert fit.scale == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("family", "shift", "response"),
    [
        ("poisson", 0, 300),
        ("poisson", 8, 0),
        ("gamma", 0, 1e3),
        ("gamma", 8, 1),
        ("logistic", 8, 0),
    ],
)
def test_a_glm_is_the_good_rows(family, shift, response):
    X, y, _ = sample(family)
    X[:80, 0] += shift
    y[:80] = response
    fit = regression.fit_arrays(X, y, family)
    assert_like(fit, likelihood(family, X[80:], y[80:]))
    assert fit.outliers[:80].mean() > 0.9


def test_good_leverage_is_used_and_bad_leverage_is_not():
    X, y, rng = sample(count=80)
    X[:14] += [[10, 20, 28]] * 10 + [[11, 24, 35], [12, 23, 37], [12, 26, 34], [11, 34, 34]]
    y[:14] = TRUTH[0] + X[:14] @ TRUTH[1:] + rng.normal(size=14) + 40 * (np.arange(14) < 10)
    assert regression.fit_arrays(X, y).outliers[:14].tolist() == [True] * 10 + [False] * 4


def test_stack_loss_agrees_with_an_mm_estimate():
    fit = regression.fit(
        "stack_loss ~ air_flow + water_temp + acid_conc", datasets.load("stackloss")
    )
    assert np.all(np.abs(fit.params - [-41.5, 0.939, 0.580, -0.113]) < fit.bse)  # R's lmrob


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma", "logistic"])
@pytest.mark.parametrize("wild", [1e12, 1e200])
def test_one_wild_value_is_an_outlier_like_any_other(family, wild):
    X, y, _ = sample(family, 500)
    X[0, 0], y[0] = wild, float(family == "gamma")
    X[1, 1], y[1] = (X[1, 1], wild) if family != "logistic" else (wild, 1)
    fit = regression.fit_arrays(X, y, family)
    assert_like(fit, likelihood(family, X[2:], y[2:]))
    assert fit.outliers[:2].all()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.sampled_from(["gaussian", "gamma"]),
    st.integers(-6, 6),
    st.integers(-6, 6),
    st.integers(0, 5),
)
def test_other_units_give_the_same_fit(family, across, up, shift):
    X, y, _ = sample(family, 300)
    y[:15] += 200
    plain = regression.fit_arrays(X, y, family)
    other = regression.fit_arrays((X + 10.0**shift) * 10.0**across, y * 10.0**up, family)
    factor = 10.0 ** (up * (family == "gaussian") - across)
    np.testing.assert_allclose(
        other.params[1:] / factor, plain.params[1:], atol=0.05 * plain.bse.min()
    )
    assert other.outliers.equals(plain.outliers)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_order_of_the_rows_hardly_matters(family):
    X, y, rng = sample(family, 3000)
    y[:150] += 60
    order = rng.permutation(len(y))
    a, b = regression.fit_arrays(X, y, family), regression.fit_arrays(X[order], y[order], family)
    assert np.all(np.abs(a.params - b.params) < 0.15 * a.bse)


def test_a_majority_exactly_on_a_line_gives_that_line():
    rng = np.random.default_rng(0)
    x = rng.normal(size=50)
    y = 1 + 2 * x + 3 * rng.normal(size=50) * (np.arange(50) < 20)
    fit = regression.fit_arrays(x, y)
    np.testing.assert_allclose(fit.params, [1, 2], atol=1e-12)
    assert fit.scale == 0 and np.flatnonzero(fit.outliers).tolist() == list(range(20))


def test_a_tied_response_with_few_values_is_fitted_as_a_whole():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=1000)
    fit = regression.fit_arrays(x, rng.random(1000) < 0.1 + 0.2 * x)
    assert np.all(np.abs(fit.params - [0.1, 0.2]) < 4 * fit.bse) and not fit.outliers.any()


def test_unix_seconds_and_powers_of_years_keep_their_digits():
    rng = np.random.default_rng(0)
    seconds, years = 1.7e9 + 60 * np.arange(200), rng.uniform(1990, 2020, 200)
    fit = regression.fit_arrays(seconds, 0.01 * seconds + rng.normal(size=200))
    assert abs(fit.params["x1"] - 0.01) < 4 * fit.bse["x1"] < 1e-4
    y = 1e-3 * (years - 2005) ** 3 + rng.normal(size=200)
    fit = regression.fit_arrays(years[:, None] ** [1, 2, 3], y)
    assert abs(fit.params["x3"] - 1e-3) < 4 * fit.bse["x3"] < 1e-3


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_rare_levels_far_from_the_rest_are_fitted(family):
    rng = np.random.default_rng(0)
    level = np.repeat(np.arange(7), [4970, 5, 5, 5, 5, 5, 5])
    effects, x = (
        np.array([0, 1, 2, 3, 4, 5, 6]) * (10 if family == "gaussian" else 1),
        rng.normal(size=5000),
    )
    y = respond(family, 2 + 0.3 * x + effects[level], rng)
    y[-1] *= 1000
    fit = regression.fit("y ~ x + C(level)", {"y": y, "x": x, "level": level}, family)
    assert np.abs(fit.params[2:] - effects[1:]).max() < 4 / np.sqrt(4)
    assert np.flatnonzero(fit.outliers[4970:]).tolist() == [29]


def test_a_redundant_column_is_named_and_changes_nothing():
    X, y, _ = sample()
    with pytest.warns(mmdapps.IdentificationWarning, match="Redundant.*x4"):
        fit = regression.fit_arrays(np.column_stack([X, X[:, 0] - X[:, 2]]), y)
    plain = regression.fit_arrays(X, y)
    assert np.all(np.abs(fit.params[:4] - plain.params) < 0.05 * plain.bse)


def test_overdispersed_counts_are_called_so():
    X, _, rng = sample(count=500)
    y = respond("negative_binomial", 3 + X @ TRUTH[1:], rng)
    with pytest.warns(mmdapps.FitWarning, match="overdispersion.*negative_binomial"):
        fit = regression.fit_arrays(X, y, "poisson")
    assert fit.outliers.sum() <= 10 and fit.converged


def test_a_negative_binomial_fits_poisson_counts():
    X, y, _ = sample("poisson")
    fit = regression.fit_arrays(X, y, "negative_binomial")
    assert_like(fit, likelihood("poisson", X, y))
    assert fit.converged and fit.scale < 0.05


@pytest.mark.filterwarnings("ignore::mmdapps.IdentificationWarning")
@pytest.mark.parametrize("count", [30, 1000, 60_000])
def test_a_separable_response_is_said_to_be_so(count):
    X, _, _ = sample(count=count)
    with pytest.warns(mmdapps.ConvergenceWarning, match="separable"):
        assert not regression.fit_arrays(X, X[:, 0] > X[:, 1], "logistic").converged


@pytest.mark.filterwarnings("ignore::mmdapps.IdentificationWarning")
@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_a_level_with_only_zeros_is_named_and_spares_the_others(family):
    X, y, _ = sample(family)
    y[:20] = 0
    with pytest.warns(mmdapps.ConvergenceWarning, match="separable.*x4 grow"):
        fit = regression.fit_arrays(np.column_stack([X, np.arange(1000) < 20]), y, family)
    assert np.isinf(fit.bse).tolist() == [False] * 4 + [True]
    assert np.all(np.abs(fit.params[:4] - TRUTH) < 4 * fit.bse[:4])


@pytest.mark.parametrize("seed", range(6))
def test_a_few_events_give_the_likelihoods_poisson_fit(seed):
    X, _, rng = sample(count=2000, seed=seed)
    y = respond("poisson", -4.6 + X @ TRUTH[1:], rng)
    assert_like(regression.fit_arrays(X, y, "poisson"), likelihood("poisson", X, y), 0.95)


def test_a_mild_misfit_in_a_large_table_flags_no_group():
    X, _, rng = sample(count=20_000)
    X[:, 1] = X[:, 1] > 1.3
    y = respond("poisson", 1 + 0.5 * X[:, 0] + 0.6 * X[:, 1] * rng.normal(size=len(X)), rng)
    fit = regression.fit_arrays(X, y, "poisson")
    assert fit.diagnostics().tail_probability[fit.outliers].max() < 0.01


@pytest.mark.parametrize(
    ("link", "factor"), [("inverse", 1e8), ("identity", 1e-8), ("sqrt", 1e-14)]
)
def test_a_link_with_units_gives_the_same_fit_in_any(link, factor):
    X, _, rng = sample(count=500)
    y = rng.gamma(2, 2.5 / (6 + X[:, 0]))
    plain, other = (regression.fit_arrays(X, f * y, "gamma", link=link) for f in (1, factor))
    np.testing.assert_allclose(other.tvalues, plain.tvalues, atol=0.05)


def test_a_log_link_takes_a_response_that_is_mostly_negative():
    X, _, rng = sample(count=500)
    y = rng.normal(np.exp(-3 + 2 * X[:, 0])) - 0.2
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Gaussian(sm.families.links.Log()))
    assert_like(regression.fit_arrays(X, y, link="log"), peer.fit([-3, 2, 0, 0]))


def test_a_few_heavy_rows_are_no_majority():
    X, y, _ = sample(count=200)
    fit = regression.fit_arrays(X, y, sample_weight=np.where(np.arange(200) < 4, 200, 1))
    ends = fit.conf_int(0.001)
    assert np.all((ends[0] < TRUTH) & (ends[1] > TRUTH)) and abs(fit.scale - 1) < 0.2


def test_a_level_with_one_row_has_the_error_of_one_row():
    X, y, _ = sample(count=200)
    X[:, 2], y = np.arange(200) == 0, y - TRUTH[3] * X[:, 2]
    np.testing.assert_allclose(
        regression.fit_arrays(X, y).bse["x3"], likelihood("gaussian", X, y).bse[3], rtol=0.1
    )


def test_a_start_far_from_any_fit_is_set_aside():
    X, y, _ = sample("poisson")
    assert_like(
        regression.fit_arrays(X, y, "poisson", start={"x1": 50}), likelihood("poisson", X, y)
    )


def test_a_constant_majority_is_reported():
    X, y, _ = sample()
    y = np.maximum(y - 1.5, 0)
    with pytest.warns(mmdapps.FitWarning, match="Most responses are equal"):
        assert not regression.fit_arrays(X, y).params.round(12).any()
    assert regression.fit_arrays(X, y, contamination=0).tvalues["x1"] > 4


def test_rare_events_are_no_outliers():
    X, _, rng = sample(count=50_000)
    y = respond("logistic", -6.5 + X @ TRUTH[1:], rng)
    fit = regression.fit_arrays(X, y, "logistic")
    assert not fit.outliers.any()
    assert_like(fit, likelihood("logistic", X, y))


@pytest.mark.parametrize("cov_type", ["HC3", "cluster", "HAC"])
def test_standard_errors_are_statsmodels_under_a_wide_kernel(cov_type):
    X, _, rng = sample(count=900)
    groups = np.arange(900) // 10
    X[:, 0] += rng.normal(size=90)[groups]
    y = X @ TRUTH[1:] + rng.normal(size=90)[groups] + rng.normal(size=900) * np.abs(X[:, 1])
    ours, theirs = {
        "HC3": ({}, {}),
        "cluster": ({"groups": groups}, {"groups": groups}),
        "HAC": ({"cov_type": "hac"}, {"maxlags": 30}),
    }[cov_type]
    fit = regression.fit_arrays(
        X, y, kernel=mmdapps.kernels.Gaussian(100.0), contamination=0, **ours
    )
    peer = sm.OLS(y, sm.add_constant(X)).fit(cov_type=cov_type, cov_kwds=theirs)
    np.testing.assert_allclose(fit.params, peer.params, atol=1e-3)
    np.testing.assert_allclose(fit.bse, peer.bse, rtol=0.005 if cov_type == "HC3" else 0.04)


def test_whole_weights_repeat_rows():
    X, y, rng = sample("poisson", 400)
    counts = rng.integers(4, size=400)
    weighted = regression.fit_arrays(X, y, "poisson", sample_weight=counts)
    repeated = regression.fit_arrays(X.repeat(counts, axis=0), y.repeat(counts), "poisson")
    assert np.all(np.abs(weighted.params - repeated.params) < 0.1 * weighted.bse)


def test_constraints_hold():
    X, y, _ = sample()
    fixed = regression.fit_arrays(X + 5, y, fixed={"x1": 0.3, "scale": 1.0})
    offset = regression.fit_arrays(
        X[:, 1:] + 5, y, offset=0.3 * (X[:, 0] + 5), fixed={"scale": 1.0}
    )
    np.testing.assert_allclose(fixed.params.drop("x1"), offset.params, atol=2e-3)
    assert (fixed.params["x1"], fixed.bse["x1"], fixed.scale) == (0.3, 0, 1)
    with pytest.warns(mmdapps.ConvergenceWarning, match="x1 is on the upper edge"):
        bounded = regression.fit_arrays(X + 5, y, bounds={"x1": (None, 0.3)}, fixed={"scale": 1.0})
    np.testing.assert_allclose(bounded.params, fixed.params, atol=2e-3)
    held = regression.fit_arrays(X, y, fixed=dict(zip(fixed.params.index, TRUTH, strict=True)))
    assert abs(held.scale - 1) < 0.1 and not held.bse.any()


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
@pytest.mark.parametrize("efficiency", [0.75, 0.95])
def test_the_efficiency_asked_for_is_reached(family, efficiency):
    X, y, _ = sample(family, 20_000)
    fit = regression.fit_arrays(X, y, family, efficiency=efficiency)
    found = (likelihood(family, X, y).bse / fit.bse) ** 2
    assert found.min() == pytest.approx(efficiency, abs=0.05)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_default_kernel_on_the_covariates_links_few_rows(family):
    X, y, _ = sample(family, 2000)
    y[:100] += 100
    fit = regression.fit_arrays(
        X[:, 0], y, family, offset=X[:, 1:] @ TRUTH[2:], covariate_kernel="laplace"
    )
    assert np.all(np.abs(fit.params - TRUTH[:2]) < 4 * fit.bse) and np.all(fit.bse < 0.04)


def test_the_goodness_of_fit_sees_a_missing_square():
    X, y, _ = sample(count=300)
    assert regression.fit_arrays(X, y).gof(39).pvalue > 0.025
    assert regression.fit_arrays(X, y + 0.5 * X[:, 0] ** 2).gof(39).pvalue == 0.025
