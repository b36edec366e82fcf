"""One small fit of each application, crossed with the options and members that all of them share.

A new application adds a row to APPLICATIONS. What it does not offer, it must refuse.
"""

import dataclasses
import inspect
import json
import pickle
import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from helpers import NORMAL, garch_returns
from saved_fits import assert_same_summary
from scipy import signal, special

import mmdapps
from mmdapps import bayes, copulas, distributions, generative, kernels, regression, sde, timeseries

ROWS, BAD, GAP = 240, [30, 90, 150], 7
INDEX = pd.Index([f"r{row}" for row in range(ROWS)])
Z = np.random.default_rng(0).standard_normal((ROWS, 3))


def spoilt(values, by):
    values = np.array(values, dtype=float)
    values[BAD] += by
    if values.ndim == 1:
        return pd.Series(values, INDEX, name="x")
    return pd.DataFrame(values, INDEX, list("xyz")[: values.shape[1]])


def line(p, x, u):
    return p.a + p.b * x.x + p.s * special.ndtri(u[:, 0])


def generator_mmd(x, **options):
    with warnings.catch_warnings(action="ignore", category=mmdapps.ConvergenceWarning):
        return generative.fit(
            generative.Network((4,)), x, max_steps=2, **options
        ).history.held_out.sum()


class Application(NamedTuple):
    fit: Callable
    data: pd.Series | pd.DataFrame
    parameter: str
    refuses: tuple[str, ...] = ()
    code: object = None  # that a saved fit needs again


ASSETS = spoilt(Z @ np.linalg.cholesky(0.85 + 0.15 * np.eye(3)).T, [9, -9, 0])
COLUMN, TABLE = spoilt(Z[:, 0], 30), spoilt(np.c_[Z[:, 0], 1 + 2 * Z[:, 0] + Z[:, 1]], [0, 30])
SERIES = spoilt(signal.lfilter([1], [1, -0.6], Z[:, 0]), 30)
LINE = regression.Simulator(line, {"a": (None, None), "b": (None, None), "s": (0, None)})
START = {"times": [0.5, 1, 1.5], "x0": 2}
APPLICATIONS = {
    "copula pair": Application(partial(copulas.fit, "gaussian"), ASSETS[["x", "y"]], "rho"),
    "many assets": Application(partial(copulas.fit, "gaussian"), ASSETS, "rho[x, y]"),
    "vine": Application(
        partial(copulas.fit, "vine", families=["gaussian"]),
        ASSETS,
        "rho[y, z]",
        ("start", "fixed", "bounds"),
    ),
    "SDE paths": Application(
        partial(sde.fit, "ou", **START),
        spoilt(sde.simulate("ou", (1, 0, 1), n=ROWS, rng=0, **START)[..., 0], 30),
        "speed",
        ("efficiency",),
    ),
    "one SDE path": Application(
        partial(sde.fit, "ou", times=np.arange(ROWS) / 2), SERIES, "speed", ("efficiency",)
    ),
    "formula": Application(partial(regression.fit, "y ~ x"), TABLE, "x"),
    "arrays": Application(
        lambda table, **options: regression.fit_arrays(table[["x"]], table.y, **options), TABLE, "x"
    ),
    "simulated regression": Application(
        partial(regression.fit, "y ~ x", family=LINE), TABLE, "b", ("efficiency",), LINE
    ),
    "distribution": Application(partial(distributions.fit, "normal"), COLUMN, "loc"),
    "multivariate normal": Application(
        partial(distributions.fit, "multivariate_normal"), spoilt(Z[:, :2], 30), "loc[x]"
    ),
    "mixture": Application(
        partial(distributions.fit, distributions.GaussianMixture(2)),
        spoilt(Z[:, 0] + 5 * (Z[:, 1] > 0), 40),
        "loc1",
    ),
    "ARMA": Application(partial(timeseries.fit, timeseries.ARMA(1, 0)), SERIES, "ar1"),
    "GARCH": Application(
        partial(timeseries.fit, "garch"),
        spoilt(100 * garch_returns(special.ndtr(Z[:, :1]), 0.3, 0.5)[0].A, 30),
        "mean",
    ),
    "latent series": Application(
        partial(timeseries.fit, "hidden_markov"),
        spoilt(Z[:, 0] + 4 * (np.arange(ROWS) % 50 < 20), 40),
        "mean1",
        ("cov_type",),
    ),
    "simulator": Application(partial(mmdapps.fit, NORMAL), COLUMN, "loc", ("efficiency",), NORMAL),
    "another distance": Application(
        partial(distributions.fit, "normal", distance="cvm"),
        COLUMN,
        "loc",
        ("kernel", "efficiency", "optimizer"),
    ),
}
OF_ROWS = {
    "mmd": lambda x, **options: mmdapps.mmd(x, Z[:, 1], **options),
    "two samples": lambda x, **options: mmdapps.two_sample_test(x, Z[:, 1], **options).statistic,
    "compress": lambda x, **options: np.sum(mmdapps.compress(x, 5, **options).points),
    "compare": lambda x, **options: (
        mmdapps.compare("normal", x, ["mmd", "kl"], **options)["mmd"].mmd
    ),
}
if find_spec("torch"):
    OF_ROWS["generator"] = generator_mmd
OF_A_FIT = [
    lambda **options: bayes.sample(fitted("distribution"), **options),
    lambda **options: fitted("distribution").bootstrap(**options),
    lambda **options: fitted("distribution").gof(**options),
    lambda **options: fitted("distribution").sample(1, **options),
    lambda **options: fitted("ARMA").forecast(1, **options),
]
BY_MMD = [name for name in APPLICATIONS if name != "another distance"]
FORECASTING = ["SDE paths", "one SDE path", "ARMA", "GARCH", "latent series"]
fitted = cache(lambda name: APPLICATIONS[name].fit(APPLICATIONS[name].data))


@pytest.fixture(params=APPLICATIONS)
def name(request):
    return request.param


@pytest.fixture
def application(name):
    return APPLICATIONS[name]


@pytest.fixture
def fit(name):
    return fitted(name)


@pytest.fixture
def refit(application):
    """The fit with other options. If it refuses one, it must name it, and the test is over."""

    def refit(data=application.data, **options):
        for option in set(options) & set(application.refuses):
            with pytest.raises((ValueError, TypeError), match=option):
                application.fit(data, **options)
            pytest.skip(f"{option} is refused")
        return application.fit(data, **options)

    return refit


def assert_near(other, fit, errors):
    assert np.all(np.abs(other.params - fit.params) <= errors * fit.bse)


def test_the_kernel_is_the_one_given(refit, fit):
    kernel = kernels.Gaussian(2.5)
    other = refit(kernel=kernel)
    assert other.kernel == kernel
    assert not other.params.equals(fit.params)
    assert_near(other, fit, 2)


def test_less_efficiency_takes_another_bandwidth(application, refit, fit):
    other, own = refit(efficiency=0.8), application.parameter
    assert other.kernel != fit.kernel
    assert abs(other.params[own] - fit.params[own]) < 2 * fit.bse[own]


@pytest.mark.parametrize("name", BY_MMD)
def test_bad_rows_are_flagged_unless_contamination_is_0(application, refit, fit):
    flagged = application.data[fit.outliers].index
    assert set(INDEX[BAD]) <= set(flagged)
    assert len(BAD) / ROWS - 1e-9 <= fit.contamination <= (len(BAD) + 3) / ROWS
    assert f"{len(flagged)} flagged row(s)" in str(fit.summary())
    plain = refit(contamination=0)
    assert (plain.outliers.sum(), plain.contamination) == (0, 0)
    assert plain.diagnostics().tail_probability.iloc[BAD].max() < 0.01


def test_monte_carlo_gradients_find_the_same_minimum(name, refit, fit):
    if name in ("arrays", "vine"):
        pytest.skip("it is slow, and the row above has the same optimiser")
    other = refit(optimizer="sgd")
    assert not other.params.equals(fit.params)
    assert_near(other, fit, 0.3)


def test_a_start_does_not_move_the_estimate(application, refit, fit):
    assert_near(
        refit(start={application.parameter: fit.conf_int(0.3)[0][application.parameter]}), fit, 0.3
    )


def test_a_fixed_parameter_stays_and_has_no_error(application, refit, fit):
    own = application.parameter
    value = fit.conf_int(0.5)[0][own]
    held = refit(fixed={own: value})
    assert held.bse[own] == 0
    np.testing.assert_allclose([held.params[own], *held.conf_int().loc[own]], value)
    np.testing.assert_allclose(held.bootstrap(2).params[own], value)


def test_a_bound_that_binds_warns_and_keeps_the_estimate_and_its_error(application, refit, fit):
    own = application.parameter
    edge = fit.conf_int(0.3)[0][own]
    if "bounds" in application.refuses:
        refit(bounds={own: (None, edge)})
    with pytest.warns(mmdapps.ConvergenceWarning, match="upper edge"):
        bounded = refit(bounds={own: (None, edge)})
    assert not bounded.converged
    assert bounded.params[own] == pytest.approx(edge)
    assert bounded.bse[own] == pytest.approx(fit.bse[own], rel=0.2)


def test_a_missing_value_a_missing_weight_and_no_weight_each_drop_the_row(application, refit):
    gappy, weights = application.data.copy(), pd.Series(3.0, INDEX)
    gappy.iloc[GAP], weights.iloc[GAP] = np.nan, np.nan
    dropped = refit(gappy)
    assert "1 row(s) dropped for missing values" in str(dropped.summary())
    for other in dropped, refit(sample_weight=weights[::-1]):
        assert other.nobs == ROWS - 1
        assert np.flatnonzero(other.outliers.isna()).tolist() == [GAP]
        assert np.flatnonzero(other.diagnostics().tail_probability.isna()).tolist() == [GAP]
        assert_near(other, dropped, 0.05)
        np.testing.assert_allclose(other.bse, dropped.bse, rtol=0.02)
    for arguments in {"data": gappy}, {"sample_weight": weights}:
        with pytest.raises(ValueError, match=r'missing value.*missing="drop"'):
            refit(**arguments, missing="raise")


def test_weights_count_and_cov_type_changes_only_the_errors(refit, fit):
    weights = 1 + np.arange(ROWS) % 2
    plain, hac = (refit(sample_weight=weights, cov_type=kind) for kind in ("sandwich", "hac"))
    assert np.abs((plain.params - fit.params) / fit.bse).max() > 0.05
    assert plain.params.equals(hac.params)
    assert not plain.bse.equals(hac.bse)
    assert ["HAC" in str(each.summary()) for each in (plain, hac)] == [False, True]


def test_a_fit_repeats_and_leaves_its_input_and_the_global_state_alone(application, refit, fit):
    data, state = application.data.copy(), np.random.get_state()[1].copy()  # noqa: NPY002
    again = refit(data, n_jobs=1, progress=True)
    assert again.params.equals(fit.params)
    assert again.bse.equals(fit.bse)
    assert data.equals(application.data)
    assert np.array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    assert_near(refit(rng=1), fit, 0.3)


def test_a_seed_and_its_generator_give_one_fit():
    fit = APPLICATIONS["simulator"].fit
    seeded = fit(COLUMN, rng=1).params
    assert seeded.equals(fit(COLUMN, rng=np.random.default_rng(1)).params)
    assert not seeded.equals(fitted("simulator").params)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("kernel", "gausian"),
        ("contamination", 0.1),
        ("optimizer", "adam"),
        ("start", {"nobody": 1}),
        ("fixed", [1]),
        ("bounds", {"nobody": (0, 1)}),
        ("missing", "keep"),
        ("sample_weight", -np.ones(ROWS)),
        ("cov_type", "HC3"),
        ("efficiency", 95),
        ("rng", "seed"),
        ("n_jobs", 0),
        ("progress", "no"),
        ("weights", None),
    ],
)
def test_a_bad_option_is_named(option, value):
    for application in APPLICATIONS.values():
        with pytest.raises((ValueError, TypeError), match=option):
            application.fit(application.data, **{option: value})
    for call in [*(partial(function, COLUMN) for function in OF_ROWS.values()), *OF_A_FIT]:
        with pytest.raises((ValueError, TypeError), match=option):
            call(**{option: value})


def test_estimates_errors_and_intervals_agree(fit):
    assert (fit.nobs, fit.converged) == (ROWS, True)
    np.testing.assert_allclose(np.sqrt(np.diag(fit.cov_params())), fit.bse)
    wide, narrow = fit.conf_int(), fit.conf_int(alpha=0.9)
    assert ((wide[0] < narrow[0]) & (narrow[0] < fit.params) & (fit.params < narrow[1])).all()
    # So short an interval is not bent, and a t law's is hardly wider than the normal's.
    np.testing.assert_allclose(narrow[1] - narrow[0], 2 * special.ndtri(0.55) * fit.bse, rtol=0.03)
    dataset, rows = fit.to_xarray(), fit.diagnostics()
    np.testing.assert_array_equal([dataset.params, dataset.lower], [fit.params, wide[0]])
    np.testing.assert_array_equal(dataset.outlier, fit.outliers)
    assert list(rows)[:2] == ["tail_probability", "outlier"]
    pd.testing.assert_series_equal(rows.outlier, fit.outliers)
    assert rows.index.equals(INDEX)
    assert 0.3 < rows.tail_probability.median() < 0.95


def test_mmd_is_near_0_under_the_right_model(name, fit):
    if name in BY_MMD:  # the mean of D² is below 1/n
        assert 0 < fit.mmd == fit.discrepancy < ROWS**-0.5
    else:
        assert (fit.kernel, np.isnan(fit.mmd)) == (None, True)


def test_it_is_immutable_and_pickles(fit):
    before = fit.params.to_numpy().copy()
    for handed in fit.params, fit.bse, fit.cov_params(), fit.outliers, fit.diagnostics().outlier:
        handed.iloc[0] = True if handed.ndim == 1 and handed.dtype == "boolean" else 0
    assert np.array_equal(fit.params, before)
    assert fit.bse.iloc[0] > 0
    assert not fit.outliers.iloc[0]
    with pytest.raises((dataclasses.FrozenInstanceError, AttributeError)):
        fit.converged = False
    assert pickle.loads(pickle.dumps(fit)).sample(5, rng=1).equals(fit.sample(5, rng=1))


def test_samples_are_fresh_and_labelled_like_the_input(application, fit):
    drawn, data = fit.sample(5), application.data
    assert not drawn.equals(fit.sample(5))
    assert (type(drawn), len(drawn)) == (type(data), 5)
    assert set(pd.DataFrame(drawn)) == set(pd.DataFrame(data))


def test_a_profile_is_least_at_the_estimate(application, fit):
    own = application.parameter
    values = fit.params[own] + fit.bse[own] * np.array([-1, -0.3, 0, 0.3, 1])
    assert fit.profile(own, values).argmin() == 2


def test_refits_repeat_and_give_labelled_estimates_and_a_test(fit):
    replicates, test = fit.bootstrap(2), fit.gof(2)
    assert replicates.params.equals(fit.bootstrap(2).params)
    assert replicates.conf_int().index.equals(fit.params.index)
    assert np.all((replicates.bse > 0) & (replicates.bse < 5 * fit.bse))
    assert test.statistic > 0
    assert round(3 * test.pvalue, 9) in (1, 2, 3)


def test_the_plot_and_the_summary_show_the_fit(name, fit):
    figure, summary = fit.plot(), fit.summary()
    labels = [label for axis in figure.axes for label in axis.get_legend_handles_labels()[1]]
    assert any("flagged" in label for label in labels)
    for text in summary.as_text(), summary.as_html(), summary.as_latex():
        assert f"{fit.params[APPLICATIONS[name].parameter]:.4f}" in text


@pytest.mark.parametrize("data", [False, True])
def test_a_loaded_fit_behaves_as_the_saved_one(application, fit, data, tmp_path):
    path, again = tmp_path / "fit.json", tmp_path / "again.json"
    fit.save(path, data=data)
    assert ("data" in json.loads(path.read_text(), parse_constant=pytest.fail)) == data
    loaded = mmdapps.load(path, model=application.code)
    assert_same_summary(loaded, fit, data)
    assert loaded.cov_params().equals(fit.cov_params())
    rows = [application.data] if hasattr(fit, "predict") else []
    if data or fit.kind != "copula":  # tests/copulas/test_saved_risk.py has the smooth margins
        assert loaded.sample(5, *rows, rng=0).equals(fit.sample(5, *rows, rng=0))
    if data:
        pd.testing.assert_frame_equal(loaded.diagnostics(), fit.diagnostics())
        assert_near(loaded.bootstrap(2), fit.bootstrap(2), 0.05)
    for member in () if data else ("bootstrap", "gof", "diagnostics", "outliers", "plot"):
        with pytest.raises(ValueError, match="data=True"):
            getattr(loaded, member)()
    loaded.save(again, data=data)
    assert json.loads(again.read_text()) == json.loads(path.read_text())


def test_a_posterior_starts_from_any_fit_and_feeds_its_samples(application, fit):
    tree = bayes.sample(fit, draws=3)
    drawn = tree["posterior"][application.parameter]
    assert 0 < drawn.std() < 5 * fit.bse[application.parameter]
    assert not fit.sample(5, posterior=tree, rng=0).equals(fit.sample(5, rng=0))


@pytest.mark.parametrize("name", FORECASTING)
def test_forecasts_share_their_arguments_and_columns(name, fit):
    shared = {"horizon", "level", "n", "exclude_outliers", "posterior", "rng"}
    assert set(inspect.signature(fit.forecast).parameters) - {"path"} == shared
    forecast = partial(fit.forecast, 2, **{"path": "r0"} if name == "SDE paths" else {})
    wide, narrow = forecast(), forecast(level=0.5, n=500)
    assert list(wide) == ["mean", "std", "median", "lower", "upper"]
    assert wide.equals(forecast())
    ends = wide["lower"], narrow["lower"], wide["median"], narrow["upper"], wide["upper"]
    assert np.all(np.diff(ends, axis=0) > 0)
    # A normal law's band is 3.92 deviations wide, and none of these is far from that.
    assert np.all(np.abs(np.log((ends[-1] - ends[0]) / wide["std"] / 3.92)) < np.log(2))


def test_alpha_and_level_are_never_taken_for_each_other():
    model, pair = fitted("formula"), fitted("copula pair")
    for call in model.conf_int, model.summary, model.predict:
        with pytest.raises(TypeError, match="alpha is 1 − level"):
            call(level=0.95)
    risk = partial(pair.value_at_risk, [1, 1])
    for call in fitted("ARMA").forecast, fitted("one SDE path").forecast, pair.bound, risk:
        with pytest.raises(TypeError, match="alpha is 1 − level"):
            call(alpha=0.05)
    ends = model.predict(TABLE[:1] * 0, interval="confidence", alpha=0.2)[["lower", "upper"]]
    np.testing.assert_allclose(ends.iloc[0], model.conf_int(alpha=0.2).loc["Intercept"])


@pytest.mark.parametrize("function", OF_ROWS.values(), ids=list(OF_ROWS))
def test_other_functions_read_the_options_as_a_fit_does(function):
    data, expected = COLUMN.to_numpy(copy=True), function(COLUMN.to_numpy())
    assert function(data, kernel=None) == expected
    assert function(data, kernel=kernels.Laplace(2.0)) != expected
    data[GAP] = np.nan
    expected = function(np.delete(data, GAP))
    assert function(data) == pytest.approx(expected)
    with pytest.raises(ValueError, match='missing="drop"'):
        function(data, missing="raise")


@pytest.mark.parametrize(
    ("key", "option"),
    [("mmd", "x_weight"), ("compress", "sample_weight"), ("compare", "sample_weight")],
)
def test_other_functions_drop_a_row_without_a_weight(key, option):
    function, weights = OF_ROWS[key], pd.Series(3.0, INDEX)
    weights.iloc[GAP] = np.nan
    assert function(COLUMN, **{option: weights[::-1]}) == pytest.approx(
        function(COLUMN.drop(INDEX[GAP]))
    )
    with pytest.raises(ValueError, match='missing="drop"'):
        function(COLUMN, **{option: weights}, missing="raise")
