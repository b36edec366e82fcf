"""`posterior=` against mixtures whose laws are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mmdapps
from mmdapps import copulas, distributions, regression, sde, timeseries
from mmdapps.bayes.tree import to_tree


def posterior_of(fit, **columns):
    """Two equally likely draws, which differ from the estimate in `columns`."""
    frame = pd.DataFrame([fit.params] * 2).assign(**columns)
    return to_tree(list(frame), np.tile(frame.to_numpy(), (100, 1)))


@pytest.fixture(scope="module")
def normal():
    return distributions.fit(
        "normal", pd.Series(np.random.default_rng(0).normal(size=200), name="x")
    )


@pytest.fixture(scope="module")
def assets():
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(300, 3)) + rng.normal(size=(300, 1)), columns=list("abc"))


def two_normals(x):
    return (stats.norm.cdf(x, -3, 1) + stats.norm.cdf(x, 3, 2)) / 2


def test_a_distribution_gives_the_mixture_also_once_loaded(normal, tmp_path):
    normal.save(tmp_path / "fit.json")
    posterior = posterior_of(normal, loc=[-3, 3], scale=[1, 2])
    drawn = normal.sample(4001, posterior=posterior, rng=0)
    assert drawn.name == "x"
    assert stats.kstest(drawn, two_normals).pvalue > 1e-3
    assert drawn.equals(
        mmdapps.load(tmp_path / "fit.json").sample(4001, posterior=posterior, rng=0)
    )
    assert len(normal.sample(1, posterior=posterior)) == 1


def test_a_simulator_gives_the_mixture():
    model = mmdapps.Simulator(
        lambda p, u: p.m + p.s * special.ndtri(u), {"m": (None, None), "s": (0, None)}, noise=1
    )
    fit = mmdapps.fit(model, np.random.default_rng(0).normal(size=100))
    drawn = fit.sample(4000, posterior=posterior_of(fit, m=[-3, 3], s=[1, 2]), rng=0)
    assert stats.kstest(drawn, two_normals).pvalue > 1e-3


def test_a_regression_takes_coefficients_and_scale(assets):
    fit = regression.fit("a ~ b", assets)
    posterior = posterior_of(fit, Intercept=[-3, 3], b=5.0, scale=[1, 2])
    drawn = fit.sample(4000, posterior=posterior, rng=0)
    assert stats.kstest(drawn["a"] - 5 * drawn["b"], two_normals).pvalue > 1e-3
    drawn = fit.sample(4000, posterior=posterior_of(fit, Intercept=0.0, b=5.0), rng=0)
    assert np.std(drawn["a"] - 5 * drawn["b"]) == pytest.approx(fit.scale, rel=0.05)


@pytest.mark.parametrize(("model", "columns"), [("gaussian", 2), ("gaussian", 3), ("vine", 3)])
def test_a_copula_takes_the_draws_correlations(assets, model, columns):
    options = {"families": ["gaussian"]} if model == "vine" else {}
    fit = copulas.fit(model, assets.iloc[:, :columns], **options)
    # In the vine's last tree the correlation is a partial one.
    values = {name: [0.0, 0.9 / 1.9 if "|" in name else 0.9] for name in fit.params.index}
    posterior = posterior_of(fit, **values)
    z = special.ndtri(fit.sample(10_000, scale="uniform", posterior=posterior, rng=0))
    assert z.corr().to_numpy()[0, 1:] == pytest.approx(0.45, abs=0.04)
    stressed = fit.sample(4000, scale="uniform", given={"a": 0.01}, posterior=posterior, rng=0)
    assert special.ndtri(stressed["b"]).mean() == pytest.approx(0.45 * -2.326, abs=0.06)


def test_a_path_keeps_its_copula_over_a_horizon(assets):
    fit = copulas.fit("gaussian", assets[["a", "b"]] - assets[["a", "b"]].mean())
    drawn = fit.sample(2000, horizon=20, posterior=posterior_of(fit, rho=[-0.99, 0.99]), rng=0)
    assert drawn.abs().corr().iloc[0, 1] > 0.9


def test_names_that_a_tree_cannot_hold_are_still_matched(assets):
    fit = regression.fit("a ~ I(b / 2) + draw", assets.rename(columns={"c": "draw"}))
    drawn = fit.sample(2000, posterior=posterior_of(fit, Intercept=100.0), rng=0)
    assert drawn["a"].mean() == pytest.approx(100, abs=0.3)


def test_a_series_forecast_has_the_mixtures_moments():
    fit = timeseries.fit(timeseries.ARMA(1, 0), np.random.default_rng(0).normal(size=300))
    mean, ar, sigma = fit.params.index
    posterior = posterior_of(fit, **{mean: [-3, 3], ar: 0.0, sigma: 1.0})
    last = fit.forecast(3, posterior=posterior).iloc[-1]
    assert (last["mean"], last["std"]) == pytest.approx((0, np.sqrt(10)), abs=0.05)
    assert last["upper"] == pytest.approx(3 + 1.645, abs=0.13)
    assert abs(fit.sample(1000, posterior=posterior, rng=0).mean()) == pytest.approx(3, abs=0.13)
    assert fit.sample_paths(2, 7, posterior=posterior).shape == (7, 2)


def test_explosive_draws_are_passed_over():
    fit = timeseries.fit(timeseries.ARMA(1, 0), np.random.default_rng(0).normal(size=300))
    ar = fit.params.index[1]
    assert fit.forecast(50, posterior=posterior_of(fit, **{ar: [0, 1]}))["std"].max() < 1.2
    with pytest.raises(ValueError, match="No draw"):
        fit.forecast(5, posterior=posterior_of(fit, **{ar: 1.0}))


def test_an_sde_gives_each_path_its_own_draw():
    truth = {"speed": 1.0, "mean": 0.0, "sigma": 1.0}
    fit = sde.fit("ou", sde.simulate("ou", truth, times=[1, 2, 20], x0=0, n=100, rng=0), x0=0)
    posterior = posterior_of(fit, speed=2.0, mean=[-3, 3], sigma=[2, 4])
    ends = fit.sample(4000, posterior=posterior, rng=0).isel(time=-1).to_numpy().ravel()
    assert stats.kstest(ends, two_normals).pvalue > 1e-3
    bands = fit.forecast([40], path=0, posterior=posterior)
    assert bands["upper"].item() == pytest.approx(3 + 2 * 1.645, abs=0.4)


def test_a_posterior_of_another_model_is_refused(normal):
    draws = np.ones((5, 2))
    with pytest.raises(ValueError, match="parameters a, b"):
        normal.sample(5, posterior=to_tree(["a", "b"], draws))
    with pytest.raises(ValueError, match="logistic"):
        normal.sample(5, posterior=to_tree(["loc", "scale"], draws, model="the logistic law"))
    with pytest.raises(ValueError, match="draws of scale"):
        normal.sample(5, posterior=to_tree(["loc", "scale"], -draws))
    with pytest.raises(TypeError, match="DataTree"):
        normal.sample(5, posterior=normal.params)
