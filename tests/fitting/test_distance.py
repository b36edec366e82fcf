"""Fits of simulators by the classical distances."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import NORMAL, assert_within_errors, normal
from scipy import optimize, special, stats

import mmdapps
from mmdapps import Simulator, distances

REAL, POSITIVE = (None, None), (0, None)
ON_THE_LINE = ["ks", "cvm", "wasserstein", "energy", "hellinger", "tv", "kl", "mean", "sinkhorn"]
X = np.random.default_rng(0).normal(2, 1.5, 300)


def log_density(p, x):
    return -(((x - p.loc) / p.scale) ** 2) / 2 - np.log(p.scale)


def pair(p, u):
    z = special.ndtri(u)
    return np.column_stack([p.loc + z[:, 0], 100 * (p.rho * z[:, 0] + p.scale * z[:, 1])])


def powers(x):
    return [x, x**2]


DENSE = Simulator(normal, {"loc": REAL, "scale": POSITIVE}, log_density=log_density)
PAIR = Simulator(pair, {"loc": REAL, "rho": REAL, "scale": POSITIVE}, noise=2)


def fit(x, distance, **options):
    features = powers if distance == "mean" else None
    return mmdapps.fit(DENSE, x, distance=distance, features=features, **options)


@pytest.mark.parametrize("distance", ["ks", "cvm", "wasserstein", "energy"])
def test_the_fit_minimises_the_function_of_two_samples(distance):
    scores = special.ndtri((np.arange(20_000) + 0.5) / 20_000)
    x = np.append(X, np.full(6, 30.0))

    def loss(p):
        if distance == "cvm":
            return stats.cramervonmises(x, stats.norm(*p).cdf).statistic
        return getattr(distances, distance)(x, p[0] + p[1] * scores)

    found, best = fit(x, distance), optimize.minimize(loss, [2, 1.5], method="Nelder-Mead")
    assert loss(found.params.values) < 1.01 * best.fun
    if distance != "cvm":
        assert found.discrepancy == pytest.approx(best.fun, rel=0.01)


@pytest.mark.parametrize("distance", ["kl", "mean"])
def test_likelihood_and_moments_are_the_mean_and_deviation_however_far_the_outlier(distance):
    for outlier in 3, 1e12:
        x = np.append(X, outlier)
        found = fit(x, distance)
        assert np.all(abs(found.params - [x.mean(), x.std()]) < 0.02 * found.bse)
        assert found.bse["loc"] == pytest.approx(stats.sem(x, ddof=0), rel=0.01)
        assert not found.outliers.any()


@pytest.mark.parametrize("distance", ON_THE_LINE)
def test_units_change_nothing(distance):
    found, scaled = fit(X, distance), fit(1e-6 * (X + 9), distance)
    assert_within_errors(found, [2, 1.5])
    assert np.all(abs(1e6 * scaled.params - [9, 0] - found.params) < 0.02 * found.bse)
    assert np.allclose(1e6 * scaled.bse, found.bse, rtol=0.1)


@pytest.mark.parametrize("distance", ["sliced", "sinkhorn", "energy", "hellinger", "tv"])
def test_two_columns_in_different_units(distance):
    truth = np.array([2, 0.6, 0.8])
    x = PAIR.draw(truth, 400, np.random.default_rng(1))
    found = mmdapps.fit(PAIR, x, distance=distance)
    assert_within_errors(found, truth)
    assert 0.8 < found.bse["loc"] / (0.8 / 20) < 2.5  # over the Cramér-Rao bound


def test_sinkhorn_keeps_the_scale_in_ten_columns():
    model = Simulator(normal, {"loc": REAL, "scale": POSITIVE}, noise=10)
    x = np.random.default_rng(0).normal(size=(300, 10))
    found = mmdapps.fit(model, x, distance="sinkhorn")
    assert abs(found.params["scale"] - x.std()) < found.bse["scale"]


@pytest.mark.parametrize("distance", ["ks", "wasserstein", "hellinger", "kl"])
def test_a_whole_session(distance, tmp_path):
    x = pd.Series(np.append(X, np.nan), pd.date_range("2020", periods=301), name="level")
    found = pickle.loads(pickle.dumps(fit(x, distance)))
    assert (found.distance, found.nobs, np.isnan(found.mmd)) == (distance, 300, True)
    assert ("bootstrap" if distance in ("ks", "wasserstein") else "HAC") in str(found.summary())
    profile = found.profile("loc", found.params["loc"] + np.array([-0.3, 0, 0.3]))
    assert profile.argmin() == 1
    assert profile.min() == pytest.approx(found.discrepancy, rel=0.01)
    found.save(path := tmp_path / "fit.json", data=True)
    assert json.loads(path.read_text())["estimate"]["distance"] == distance
    loaded = mmdapps.load(path, model=DENSE)
    assert str(loaded.summary()) == str(found.summary())
    assert loaded.bootstrap(2).params.equals(found.bootstrap(2).params)
    assert loaded.diagnostics().isna().sum().tolist() == [1, 1]


def test_a_loaded_fit_by_features_says_what_it_lacks(tmp_path):
    fit(X, "mean").save(path := tmp_path / "fit.json", data=True)
    with pytest.raises(ValueError, match="holds no code"):
        mmdapps.load(path, model=DENSE).bootstrap(2)


@pytest.mark.parametrize("distance", ["cvm", "kl", "mean"])
def test_gof_rejects_a_skewed_law(distance):
    assert fit(np.exp(X / 2), distance).gof(19).pvalue == 0.05


@pytest.mark.parametrize("distance", ["ks", "wasserstein", "energy", "kl"])
def test_fixed_parameters(distance):
    found = fit(X, distance, fixed={"loc": 2, "scale": 1.5})
    assert (found.params.tolist(), found.bse.tolist()) == ([2, 1.5], [0, 0])
    assert found.discrepancy > fit(X, distance).discrepancy


def test_a_redundant_parameter_is_named():
    model = Simulator(lambda p, u: p.a + p.b + special.ndtri(u), {"a": REAL, "b": REAL})
    for distance in "ks", "cvm":
        with pytest.warns(mmdapps.IdentificationWarning, match="a, b"):
            mmdapps.fit(model, X, distance=distance)


CAUCHY = Simulator(lambda p, u: p.loc + np.tan(np.pi * (u - 0.5)), {"loc": REAL})
ROUNDED = Simulator(lambda p, u: np.round(p.loc + special.ndtri(u)), {"loc": REAL})


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (NORMAL, {"distance": "kolmogorov"}, "The choices are"),
        (NORMAL, {"distance": "kl"}, "gives no density"),
        (NORMAL, {"distance": "mean"}, "needs features="),
        (NORMAL, {"distance": "mean", "features": np.square}, "too few to determine 2"),
        (NORMAL, {"features": powers}, 'is for distance="mean"'),
        (NORMAL, {"distance": "ks", "kernel": "laplace"}, "has no kernel"),
        (NORMAL, {"distance": "ks", "optimizer": "sgd"}, "gradients of the MMD"),
        (PAIR, {"distance": "ks"}, "on the line"),
        (CAUCHY, {"distance": "wasserstein"}, "a law with a mean"),
        (CAUCHY, {"distance": "sinkhorn"}, "a law with a variance"),
        (CAUCHY, {"distance": "mean", "features": powers}, "features with a variance"),
        (ROUNDED, {"distance": "sinkhorn"}, "jump"),
    ],
)
def test_refusals_give_the_reason(model, options, message):
    x = X.reshape(-1, 2) if model is PAIR else X.round() if model is ROUNDED else X
    with pytest.raises(ValueError, match=message):
        mmdapps.fit(model, x, **options)
