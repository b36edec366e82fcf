import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from laws import FAMILIES, name_of, sample
from saved_fits import assert_same_summary
from scipy import stats

import mmdapps
from mmdapps import distributions

GAMMA = FAMILIES[3]


@pytest.fixture(scope="module")
def claims():
    x = pd.Series(sample(GAMMA, 400, 0, 20), [f"c{i}" for i in range(400)], name="cost in $_$")
    x.iloc[50] = np.nan
    return x


@pytest.fixture(scope="module")
def fit(claims):
    return distributions.fit("gamma", claims)


def test_the_fitted_law(fit):
    peer = stats.gamma(fit.params["shape"], scale=1 / fit.params["rate"])
    assert fit.ppf(0.99) == pytest.approx(peer.ppf(0.99))
    assert fit.to_scipy().mean() == pytest.approx(peer.mean())
    points = pd.Series([-np.inf, 1, np.nan, np.inf], list("abcd"))
    pd.testing.assert_series_equal(fit.cdf(points), points.map(peer.cdf), check_names=False)
    assert stats.kstest(fit.sample(5000, rng=1), peer.cdf).pvalue > 1e-4
    with pytest.raises(ValueError, match="from 0 to 1"):
        fit.ppf(99)
    assert not hasattr(fit, "covariance")


def test_the_bootstrap_agrees_with_the_sandwich(fit):
    np.testing.assert_allclose(fit.bootstrap(100).bse, fit.bse, rtol=4 / 200**0.5)


def test_the_profile_is_least_at_the_estimate(fit):
    profile = fit.profile("shape")
    assert profile.idxmin() == pytest.approx(fit.params["shape"], abs=0.2 * fit.bse["shape"])


def test_goodness_of_fit_tells_families_apart(fit, claims):
    assert fit.gof(39).pvalue > 1 / 40
    assert distributions.fit("exponential", claims).gof(39).pvalue == 1 / 40


@pytest.mark.parametrize("row", [FAMILIES[i] for i in (1, 4, 6, 13, 18)], ids=name_of)
def test_the_plot_shows_the_flags(row):
    figure = distributions.fit(row[0], sample(row, 300, 1, 30)).plot()
    figure.canvas.draw()
    assert "30 flagged" in [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


@pytest.mark.parametrize(
    "family, options",
    [
        ("gamma", {}),
        ("gamma", {"contamination": 0}),
        ("gamma", {"distance": "cvm"}),
        (stats.lognorm, {"fixed": {"loc": 0}}),
        (stats.Normal, {}),
        ("gaussian_mixture", {}),
    ],
)
def test_a_saved_fit_comes_back(family, options, claims, tmp_path):
    fit = distributions.fit(family, claims, **options)
    fit.save(tmp_path / "bare.json")
    fit.save(tmp_path / "whole.json", data=True)
    bare, whole = (mmdapps.load(tmp_path / f"{name}.json") for name in ("bare", "whole"))
    for loaded in bare, whole, pickle.loads(pickle.dumps(fit)):
        assert_same_summary(loaded, fit, data=loaded is not bare)
        assert loaded.sample(4, rng=0).equals(fit.sample(4, rng=0))
    pd.testing.assert_frame_equal(whole.diagnostics(), fit.diagnostics())
    pd.testing.assert_frame_equal(whole.bootstrap(3).params, fit.bootstrap(3).params)


def test_a_users_own_law_is_saved_as_quantiles(claims, tmp_path):
    own = stats.make_distribution(stats.gamma)
    fit = distributions.fit(own, 2 * claims)
    fit.save(tmp_path / "fit.json", data=True)
    loaded = mmdapps.load(tmp_path / "fit.json")
    assert str(loaded.summary()) == str(fit.summary())
    assert stats.kstest(loaded.sample(5000, rng=0), fit.cdf).pvalue > 1e-4
    with pytest.raises(ValueError, match="model="):
        loaded.cdf(1.0)
    assert mmdapps.load(tmp_path / "fit.json", model=own).cdf(1.0) == fit.cdf(1.0)
    with pytest.raises(ValueError, match="has the parameters"):
        mmdapps.load(tmp_path / "fit.json", model=stats.norm)


def test_a_mixture_of_format_1_opens():
    fit = mmdapps.load(Path(__file__).parents[1] / "io" / "saved" / "v1_mixture.json")
    np.testing.assert_allclose(fit.mean, [[0, 0], [8, 8]], atol=0.7)
    np.testing.assert_allclose(fit.sample(4000, rng=0).mean(), fit.weights @ fit.mean, atol=0.3)
    assert fit.bootstrap(3).converged.all()


def test_a_file_of_format_1_opens():
    fit = mmdapps.load(Path(__file__).parents[1] / "io" / "saved" / "v1_distribution.json")
    assert fit.family == "gamma" and fit.outliers.tolist() == [True] * 4 + [False] * 36
    assert fit.ppf(0.5) == pytest.approx(fit.to_scipy().median())
    assert fit.bootstrap(3).converged.all() and fit.profile("rate").notna().all()


@pytest.mark.parametrize("parameterization", ["S0", "S1"])
@pytest.mark.parametrize("family", ["stable", stats.levy_stable], ids=["name", "scipy"])
def test_stable_fit_follows_the_parameterization_of_scipy(monkeypatch, parameterization, family):
    monkeypatch.setattr(stats.levy_stable, "parameterization", parameterization)
    sample = stats.levy_stable.rvs(1.3, 0.8, 5, 2, size=2000, random_state=0)
    fit = distributions.fit(family, sample, fixed={"alpha": 1.3, "beta": 0.8})
    frozen, points = fit.to_scipy(), np.quantile(sample, [0.1, 0.5, 0.9])
    assert abs(frozen.kwds["loc"] - 5) < 4 * (fit.bse["loc"] + 2 * fit.bse["scale"])
    np.testing.assert_allclose(frozen.cdf(points), fit.cdf(points), atol=1e-5)
    if family != "stable":
        assert fit.params["loc"] == pytest.approx(frozen.kwds["loc"])


def test_fit_of_a_generated_scipy_class_pickles():
    data = np.random.default_rng(0).gamma(2.5, size=300)
    fit = distributions.fit(stats.make_distribution(stats.gamma), data)
    assert pickle.loads(pickle.dumps(fit)).cdf(2.0) == fit.cdf(2.0)
