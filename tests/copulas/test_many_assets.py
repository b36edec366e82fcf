import numpy as np
import pytest
import pyvinecopulib as pv
from helpers import as_returns, assert_within_errors, elliptical_returns, one_factor, peer
from scipy import special, stats

import mmdapps
from mmdapps import copulas

TRUTH = one_factor(5) * np.outer([1, 1, -1, 1, 1], [1, 1, -1, 1, 1])
UPPER = TRUTH[np.triu_indices(5, 1)]
RETURNS = elliptical_returns(TRUTH, 2000, df=5)


def assert_valid(correlation):
    np.testing.assert_allclose(correlation, correlation.T)
    np.testing.assert_allclose(np.diag(correlation), 1)
    assert np.linalg.eigvalsh(correlation)[0] > 0


@pytest.mark.parametrize("optimizer", ["auto", "sgd"])
def test_a_student_matrix_is_recovered(optimizer):
    fit = copulas.fit("student", RETURNS.iloc[:, :3], optimizer=optimizer)
    assert_within_errors(fit, [*TRUTH[np.triu_indices(3, 1)], 5])
    assert list(fit.params.index) == ["rho[S0, S1]", "rho[S0, S2]", "rho[S1, S2]", "df"]


@pytest.mark.parametrize("signs", [[1, -1], [1, 1, 1, -1, -1]])
@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_a_row_that_some_pairs_give_away_is_left_out_of_all(family, signs):
    returns = elliptical_returns(TRUTH, 2000, df=5 if family == "student" else None)
    bad = np.random.default_rng(1).uniform(0.2, 0.3, (100, len(signs))) * signs
    returns.iloc[:100, : len(signs)] = bad
    fit, clean = copulas.fit(family, returns), copulas.fit(family, returns[100:])
    assert np.all(np.abs(fit.params - clean.params) < clean.bse)
    assert fit.outliers[:100].all()
    assert fit.outliers[100:].sum() <= 6  # 1% of the discoveries may be false: 1 expected


def test_wild_rows_with_random_signs_are_not_taken_for_heavy_tails():
    returns, rng = elliptical_returns(one_factor(12), 2000, df=5), np.random.default_rng(1)
    returns.iloc[:100] = rng.uniform(0.2, 0.3, (100, 12)) * rng.choice([-1, 1], (100, 12))
    fit = copulas.fit("student", returns)
    assert abs(fit.params["df"] - 5) < 4 * fit.bse["df"]
    assert fit.outliers[:100].sum() >= 80  # 7% of such rows fall together by chance, like a crash


def test_an_asset_seen_only_on_bad_rows_is_still_fitted():
    returns = elliptical_returns(TRUTH[:3, :3], 2000)
    returns.iloc[:60, :2] = np.random.default_rng(1).uniform(0.2, 0.3, (60, 2)) * [1, -1]
    returns.iloc[60:, 2] = np.nan
    fit = copulas.fit("gaussian", returns)
    assert fit.outliers[:60].all()
    assert np.isfinite(fit.bse).all()
    assert_valid(fit.correlation)


def test_errors_match_the_spread_over_samples():
    truth = [*TRUTH[np.triu_indices(3, 1)], 4]
    fits = [
        copulas.fit("student", elliptical_returns(TRUTH[:3, :3], 1000, 4, seed))
        for seed in range(100)
    ]
    spread = np.std([(fit.params - truth) / fit.bse for fit in fits], axis=0)
    np.testing.assert_allclose(spread, 1, atol=4 / np.sqrt(200))


def test_the_law_matches_scipy():
    fit = copulas.fit("student", RETURNS, fixed={"df": 5})
    u = fit.sample(20_000, scale="uniform", rng=0).to_numpy()
    t = stats.t.ppf(u[:50], 5)
    expected = stats.multivariate_t(shape=fit.correlation, df=5).pdf(t) / stats.t.pdf(t, 5).prod(
        axis=1
    )
    np.testing.assert_allclose(fit.pdf(u[:50]), expected, rtol=1e-6)
    assert fit.cdf([0.6] * 5) == pytest.approx((u <= 0.6).all(axis=1).mean(), abs=0.012)
    assert stats.kendalltau(u[:, 1], u[:, 2]).statistic == pytest.approx(
        fit.tau_matrix.iloc[1, 2], abs=0.02
    )
    radius = (stats.t.ppf(u, 5) @ np.linalg.inv(np.linalg.cholesky(fit.correlation)).T) ** 2
    assert stats.kstest(radius.mean(axis=1), stats.f(5, 5).cdf).pvalue > 1e-4
    assert fit.tail_dependence.loc[("S0", "S1"), "lower"] == pytest.approx(
        peer("student", [fit.params.iloc[0], 5]).taildep[0, 0]
    )


@pytest.mark.filterwarnings("ignore::mmdapps.FitWarning")
@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_twenty_assets_and_twenty_five_rows_give_a_valid_matrix(family):
    fit = copulas.fit(family, elliptical_returns(one_factor(20), 25, df=4))
    assert_valid(fit.correlation)
    assert np.isfinite(fit.pdf(fit.sample(5, scale="uniform"))).all()


@pytest.mark.parametrize("family", ["gaussian", "student", "vine"])
def test_twin_columns_are_named(family):
    with pytest.warns(mmdapps.FitWarning) as caught:
        fit = copulas.fit(family, RETURNS.iloc[:500, :2].assign(copy=2 * RETURNS.S0))
    assert "'S0' and 'copy' are twins" in str(caught[0].message)
    assert_valid(fit.correlation)
    assert fit.correlation.loc["S0", "copy"] > 0.99


def test_each_pair_uses_the_rows_it_has_even_if_no_row_is_complete():
    gappy = RETURNS.copy()
    gappy.iloc[:1000, 1] = gappy.iloc[1000:, 3] = np.nan
    with pytest.warns(mmdapps.IdentificationWarning, match=r"rho\[S1, S3\]"):
        fit = copulas.fit("student", gappy)
    assert_within_errors(fit, [*UPPER, 5])
    assert_valid(fit.correlation)
    assert fit.nobs == 2000
    assert fit.params["rho[S1, S3]"] == pytest.approx(TRUTH[1, 3], abs=0.2)
    assert copulas.fit("vine", gappy, families=["gaussian"]).nobs == 2000


def test_the_order_of_columns_and_the_number_of_workers_change_nothing():
    fit = copulas.fit("student", RETURNS)
    other = copulas.fit("student", RETURNS.iloc[:, ::-1], n_jobs=2).correlation
    np.testing.assert_allclose(other.iloc[::-1, ::-1], fit.correlation, atol=0.01 * fit.bse.min())


def test_a_large_covariance_is_computed_on_request():
    fit = copulas.fit("student", RETURNS)
    lazy = fit._problem.solve(budget=0).uncertainty
    assert callable(lazy.covariance)
    np.testing.assert_allclose(lazy.matrix(), fit.cov_params())


@pytest.fixture(scope="module")
def vine():
    pairs = [
        [peer("clayton", [3], 90), peer("tawn", [0.6, 0.95, 5]), peer("gumbel", [2.5])],
        [peer("clayton", [0.6], 270), peer("frank", [2])],
        [pv.Bicop()],
    ]
    truth = pv.Vinecop.from_structure(structure=pv.DVineStructure([2, 4, 1, 3]), pair_copulas=pairs)
    u = truth.inverse_rosenblatt(np.random.default_rng(0).random((3000, 4)))
    u[:60, [0, 2]] = 0.001 * np.random.default_rng(1).random((60, 2)) + [0, 0.999]
    return truth, copulas.fit("vine", as_returns(u))


def test_a_vine_with_asymmetric_edges_is_recovered_and_exported(vine):
    truth, fit = vine
    fresh = truth.inverse_rosenblatt(np.random.default_rng(2).random((5000, 4)))
    exported = fit.to_pyvinecopulib()
    np.testing.assert_allclose(fit.pdf(fresh), exported.pdf(fresh), rtol=1e-5, atol=1e-9)
    # A flipped edge loses 0.1 or more of log density; estimation error costs about k / n.
    assert np.mean(truth.logpdf(fresh) - exported.logpdf(fresh)) < 0.02
    assert set(fit.edges.index[:3]) == {"B, D", "A, D", "A, C"}
    assert fit.outliers[:60].all()


def test_the_peer_turns_a_vines_draws_back_into_independent_uniforms(vine):
    drawn = vine[1].sample(20_000, scale="uniform", rng=0).to_numpy()
    z = special.ndtri(vine[1].to_pyvinecopulib().rosenblatt(drawn))
    np.testing.assert_allclose(z.T @ z / len(z), np.eye(4), atol=4 * np.sqrt(2 / len(z)))


@pytest.mark.parametrize("asset", "ABCD")
def test_any_asset_of_a_vine_can_be_stressed(vine, asset):
    fit = vine[1]
    free = fit.sample(20_000, scale="uniform", rng=0)
    stressed = fit.sample(2000, given={asset: (0, 0.1)}, scale="uniform", rng=1)
    z, expected = special.ndtri(stressed), special.ndtri(free[free[asset] < 0.1])
    np.testing.assert_allclose(z.mean(), expected.mean(), atol=4 * np.sqrt(2 / 2000))
