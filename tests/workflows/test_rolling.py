import pickle
import warnings

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from helpers import NORMAL, as_returns, draw, elliptical_returns, one_factor, peer
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import mmdapps
from mmdapps import FitWarning, copulas, distributions, regression, rolling, sde, timeseries
from mmdapps.copulas.windows import fit_windows
from mmdapps.core.optimizers import undamped_steps
from mmdapps.core.outliers import flag
from mmdapps.core.parameters import Parameter, Space
from mmdapps.workflows.rolling_windows import windows

FIVE = ["gaussian", "student", "clayton", "gumbel", "frank"]
quiet = pytest.mark.filterwarnings("ignore::mmdapps.FitWarning")


def dated(values, **keywords):
    return pd.DataFrame(
        np.asarray(values), pd.bdate_range("2020-01-01", periods=len(values)), **keywords
    )


@pytest.fixture(scope="module")
def regimes():
    """Strong, weak and negative dependence, with bad rows, gaps, ties and holidays."""
    rng = np.random.default_rng(0)
    values = np.vstack(
        [
            elliptical_returns(np.array([[1, rho], [rho, 1]]), 200, df=6, seed=seed)
            for seed, rho in enumerate([0.85, 0.3, -0.7])
        ]
    )
    values /= values.std()
    values[rng.choice(150, 12, replace=False)] = rng.uniform(3, 4, (12, 2)) * [1, -1]
    values[rng.choice(150, 6, replace=False) + 450] = rng.uniform(3, 4, (6, 1)) * [0.2, 1]
    values[[220, 221, 300], [0, 1, 0]] = np.nan
    values[330:390:12] = 0
    values[400:440] = values[400:440].round(1)
    return dated(values, columns=["a", "b"])


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    x, weight = rng.normal(size=240), rng.uniform(0.5, 2, 240)
    y = np.repeat([1.0, 3.0], 120) * x + 0.1 * rng.normal(size=240)
    return dated(np.c_[x, y, weight], columns=["x", "y", "w"])


def assert_agrees(row, fit, errors=1e-9):
    """To so many standard errors. Whatever a fit reports must be there."""
    own = row.sel(parameter=list(fit.params.index))
    assert np.all(np.abs(own["params"].values - fit.params) <= errors * fit.bse)
    np.testing.assert_allclose(own["bse"], fit.bse, rtol=2 * errors)
    first = own.isel(parameter=0)
    np.testing.assert_allclose(
        [first["lower"], first["upper"]], fit.conf_int().iloc[0], atol=6 * errors * fit.bse.iloc[0]
    )
    assert (row["converged"], row["nobs"]) == (fit.converged, fit.nobs)
    assert row["contamination"] == pytest.approx(fit.contamination)
    assert fit.converged or row["message"].item() in fit._failure()
    if hasattr(fit, "tau"):
        assert (row["family"], row["rotation"]) == (fit.family, fit.rotation)
        assert row["tau"] == pytest.approx(fit.tau, abs=errors * fit.tau_se)
        assert row["tau_se"] == pytest.approx(fit.tau_se, rel=2 * errors)


def assert_all_agree(result, data, fit, errors=1e-9):
    for start, end in zip(result["start"].values, result["time"].values, strict=True):
        assert_agrees(result.sel(time=end), fit(data.loc[start:end]), errors)


@quiet
@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {}) for family in FIVE),
        ("joe", {}),
        ("student", {"fixed": {"df": 4}, "cov_type": "sandwich"}),
        ("gaussian", {"contamination": 0, "bounds": {"rho": (-0.5, 0.5)}}),
        ("clayton", {"rotation": 180}),
    ],
)
def test_windows_fitted_together_agree_with_single_fits(regimes, family, options):
    step = 11 if family in FIVE and not options else 37
    result = rolling(copulas.fit, family, regimes, window=150, step=step, n_jobs=1, **options)
    assert_all_agree(result, regimes, lambda rows: copulas.fit(family, rows, **options), 0.02)


@pytest.mark.parametrize("family", FIVE)
def test_few_windows_need_a_fit_of_their_own(regimes, family):
    bounds = windows(regimes.index, 150, 3, False)
    found = [estimate for _, estimate, _ in fit_windows(bounds, family, regimes)]
    assert len(found) > 0.75 * len(bounds)
    assert any(estimate.contamination for estimate in found)


@quiet
@pytest.mark.parametrize("family", ["student", "gumbel"])
@pytest.mark.parametrize("window", [150, "200D"])
def test_later_rows_change_nothing(regimes, family, window):
    def run(data):
        return rolling(copulas.fit, family, data, window=window, step=2, n_jobs=1)

    whole, spoilt = run(regimes), regimes.copy()
    spoilt.iloc[283:] = 50 * regimes.iloc[:282:-1].to_numpy()
    spoilt.iloc[400] = np.inf
    past = {"time": slice(None, regimes.index[282])}
    xr.testing.assert_identical(run(regimes.iloc[:283]), whole.sel(past))
    xr.testing.assert_identical(run(spoilt).sel(past), whole.sel(past))


@given(st.integers(0, 1000), st.integers(0, 20))
def test_a_stack_is_flagged_by_benjamini_and_hochberg_but_never_its_majority(seed, bad):
    tails = np.random.default_rng(seed).random((4, 30))
    tails[1:, :bad] *= 3e-3
    expected = stats.false_discovery_control(tails, axis=1) <= 0.01
    expected &= tails.argsort().argsort() < 14
    np.testing.assert_array_equal(flag(tails, tested=np.full((4, 1), 30)), expected)


def test_it_follows_a_known_change_of_dependence():
    u = np.vstack([draw(peer("clayton", [theta]), 500, seed) for seed, theta in enumerate([1, 6])])
    result = rolling(copulas.fit, "clayton", u, window=500, step=250)
    assert result["time"].values.tolist() == [499, 749, 999]
    ends = result.isel(time=[0, 2])
    assert np.all(np.abs(ends["tau"] - [1 / 3, 3 / 4]) < 4 * ends["tau_se"])


@quiet
def test_any_number_of_workers_gives_the_same(regimes, table):
    def both(**workers):
        def bent(x):  # for the formula
            return np.tanh(x / 10)

        return (
            rolling(copulas.fit, "frank", regimes, window=150, step=2, **workers),
            rolling(regression.fit, "y ~ bent(x)", table, window=60, step=60, **workers),
        )

    alone = both(n_jobs=1)
    with joblib.parallel_config("threading"):
        threads = both(n_jobs=3)
    for other in threads, both(n_jobs=2):
        for one, several in zip(alone, other, strict=True):
            xr.testing.assert_identical(one, several)


@quiet
def test_selection_many_assets_vines_and_garch_margins(regimes, index_returns):
    chosen = {"families": ["gaussian", "clayton"]}
    mixed = as_returns(
        np.vstack([draw(peer("clayton", [4]), 200), draw(peer("gaussian", [0.8]), 200)])
    )
    result = rolling(copulas.fit, "auto", mixed, window=200, step=200, **chosen)
    assert result["family"].values.tolist() == ["clayton", "gaussian"]
    assert result["params"].isnull().values.tolist() == [[False, True], [True, False]]
    assert_all_agree(result, mixed, lambda rows: copulas.fit("auto", rows, **chosen))

    three = dated(elliptical_returns(one_factor(3), 200), columns=list("abc"))
    result = rolling(copulas.fit, "gaussian", three, window=150, step=50)
    assert_all_agree(result, three, lambda rows: copulas.fit("gaussian", rows))
    result = rolling(copulas.fit, "vine", three, window=150, step=50, **chosen)
    last = copulas.fit("vine", three[50:], **chosen)
    np.testing.assert_array_equal(result["tau_matrix"][-1].to_pandas(), last.tau_matrix)

    returns = index_returns[:600]
    result = rolling(copulas.fit, "gaussian", returns, window=500, step=100, margins="garch")
    assert_all_agree(result, returns, lambda rows: copulas.fit("gaussian", rows, margins="garch"))


@pytest.mark.parametrize(
    ("fit", "model", "options"),
    [
        (distributions.fit, "normal", {"fixed": {"loc": 0}}),
        (timeseries.fit, timeseries.ARMA(1, 0), {}),
        (mmdapps.fit, NORMAL, {}),
        (sde.fit, "ou", {"clock": "business"}),
    ],
)
def test_one_series_under_each_kind_of_model(table, fit, model, options):
    series = table["x"].ewm(alpha=0.5).mean()
    result = rolling(fit, model, series, window=200, step=40, **options)
    assert result.sizes["time"] == 2
    assert_all_agree(result, series, lambda rows: fit(model, rows, **options))


def test_times_go_with_the_rows(table):
    path, times = table["x"].ewm(alpha=0.5).mean().to_numpy(), np.cumsum(table["w"].to_numpy())
    result = rolling(sde.fit, "ou", path[::-1], times=times[::-1], window=200, step=40)
    assert result["time"].values.tolist() == [times[199], times[-1]]
    assert_agrees(result.isel(time=1), sde.fit("ou", path[40:], times=times[40:]))
    frame = pd.DataFrame({"t": times, "x": path})
    xr.testing.assert_identical(
        rolling(sde.fit, "ou", frame, times="t", window=200, step=40), result
    )


def test_regressions_learn_transforms_from_each_window_and_match_weights_by_label(table):
    cut = {"window": 120, "step": 120}
    result = rolling(regression.fit, "y ~ center(x)", table, sample_weight="w", **cut)
    assert np.all(np.abs(result["params"][:, 1] - [1, 3]) < 4 * result["bse"][:, 1])
    assert_all_agree(result, table, lambda t: regression.fit("y ~ center(x)", t, sample_weight="w"))
    arrays = rolling(
        regression.fit_arrays, table[["x"]], table["y"][::-1], sample_weight=table["w"][::-1], **cut
    )
    for name in "params", "bse":
        np.testing.assert_allclose(arrays[name][:, 1], result[name][:, 1], rtol=1e-3)
    assert result["scale"].values == pytest.approx(0.1, rel=4 / np.sqrt(200))


def test_an_own_function_and_a_generator(table):
    result = rolling(
        lambda x: distributions.fit("normal", x - x.mean()), table["x"], window=200, step=40
    )
    assert_all_agree(result, table["x"], lambda x: distributions.fit("normal", x - x.mean()))

    def centring_in_place(x):
        x -= x.mean()
        return distributions.fit("normal", x)

    values = table["x"].to_numpy(copy=True)
    again = rolling(centring_in_place, values, window=200, step=40)
    np.testing.assert_allclose(again["params"], result["params"], atol=1e-9)
    np.testing.assert_array_equal(values, table["x"])
    seeds = []

    def noting(x, rng):
        seeds.append(rng)
        return distributions.fit("normal", x)

    rolling(noting, table["x"], window=200, step=40, rng=np.random.default_rng(0))
    assert len(set(seeds)) == 1 and isinstance(seeds[0], int)


@pytest.mark.parametrize("options", [{}, {"scores": "uniform"}])
def test_every_container_and_order_gives_the_same(index_returns, options):
    def run(data):
        return rolling(copulas.fit, "frank", data, window="200D", step=70, **options)

    returns = index_returns[:300].rename_axis("time")
    before, expected = returns.copy(), run(returns)
    columns = {name: own.to_numpy() for name, own in returns.reset_index().items()}
    for data in (
        returns[::-1],
        returns.sample(frac=1, random_state=0).reset_index(),
        returns.set_axis(returns.index.strftime("%Y-%m-%d")),
        columns,
        pl.DataFrame(columns).with_columns(pl.col("time").cast(pl.Date)).reverse(),
        xr.DataArray(returns).T,
    ):
        xr.testing.assert_equal(run(data), expected)
    pd.testing.assert_frame_equal(returns, before)
    xr.testing.assert_identical(pickle.loads(pickle.dumps(expected)), expected)
    zoned = run(returns.tz_localize("America/New_York"))
    np.testing.assert_array_equal(zoned["params"], expected["params"])
    zoned = returns.tz_localize("Asia/Tokyo")
    polars = pl.DataFrame(columns).with_columns(pl.col("time").dt.replace_time_zone("Asia/Tokyo"))
    assert run(polars).indexes["time"].tolist() == run(zoned).indexes["time"].tolist()


@given(st.lists(st.integers(0, 4), min_size=30, max_size=60), st.integers(1, 9), st.integers(1, 4))
def test_spans_hold_the_rows_that_pandas_would_roll_over(gaps, days, step):
    times = pd.Timestamp("2020-03-01") + pd.to_timedelta(np.cumsum([*gaps, 10]), "D")
    counts = pd.Series(1, times).rolling(f"{days}D").sum().groupby(level=0).last()
    counts = counts[times[0] + pd.Timedelta(days=days) :][::step]
    starts, stops = windows(times, f"{days}D", step, False).T
    assert times[stops - 1].equals(counts.index) and np.array_equal(stops - starts, counts)


def test_expanding_windows_start_at_the_first_row(table):
    result = rolling(distributions.fit, "normal", table["x"], window=40, step=100, expanding=True)
    assert result["nobs"].values.tolist() == [40, 140, 240]
    assert_all_agree(result, table["x"], lambda x: distributions.fit("normal", x))


def test_windows_that_cannot_be_fitted_are_nan_with_one_warning():
    values = draw(peer("gaussian", [0.7]), 360)
    values[:60, 0], values[60:115, 1], values[130] = 0, np.nan, np.inf
    values[180:240, 1], values[240:300, 0] = (
        2 * values[180:240, 0],
        np.arange(60) + np.tile([0, 1.5], 30),
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = rolling(copulas.fit, "gaussian", values, window=60, step=60)
    assert [(w.category, w.filename) for w in caught] == [(FitWarning, __file__)]
    assert "5 of 6 windows could not be fitted" in str(caught[0].message)
    reasons = ["constant", "5 row(s)", "infinite", "twins", "trending", ""]
    assert all(map(str.__contains__, result["message"].values, reasons))
    for name in "params", "bse", "tau", "contamination":
        assert result[name].isnull().values.ravel().tolist() == [True] * 5 + [False]
    assert result["converged"].values.tolist() == [False] * 5 + [True]
    assert result["nobs"].values.tolist() == [0] * 5 + [60]


def test_a_window_that_did_not_converge_keeps_its_estimate(index_returns):
    with pytest.warns(mmdapps.ConvergenceWarning, match="2 of 2 windows did not converge"):
        result = rolling(
            copulas.fit, "gumbel", index_returns[:251], window=250, bounds={"theta": (1, 2)}
        )
    assert result["params"].values.ravel() == pytest.approx(2)


@pytest.mark.parametrize(
    ("family", "options", "error", "words"),
    [
        ("gaussian", {"kernal": "laplace"}, TypeError, "Did you mean 'kernel'"),
        ("gausian", {}, ValueError, "^Unknown family"),
        ("gaussian", {"fixed": {"df": 4}}, ValueError, "^Unknown parameter"),
        ("gaussian", {"contamination": 0.1}, ValueError, "^Unknown contamination"),
        ("gaussian", {"rotation": 90}, ValueError, "^'gaussian' takes no rotation"),
        ("gaussian", {"window": 5, "step": 500}, ValueError, "None of the 11 .* at least 10 rows"),
        ("gaussian", {"window": 6000}, ValueError, "longer than the data"),
        ("gaussian", {"window": 2.5}, ValueError, "whole number"),
        ("gaussian", {"window": "YE"}, ValueError, "span of time"),
        ("gaussian", {"window": "-3D"}, ValueError, "span of time"),
        ("gaussian", {"step": 0}, ValueError, "step must"),
        ("gaussian", {"n_jobs": 0}, ValueError, "n_jobs must"),
        ("gaussian", {"sample_weight": [1, 2]}, ValueError, "sample_weight has 2 rows"),
    ],
)
def test_a_wrong_call_is_an_error(index_returns, family, options, error, words):
    flat_at_first = index_returns.copy()
    flat_at_first[:300] = 0
    with pytest.raises(error, match=words):
        rolling(copulas.fit, family, flat_at_first, **{"window": 250} | options)


def test_wrong_functions_and_data_are_refused(index_returns):
    with pytest.raises(TypeError, match=r"function such as copulas\.fit"):
        rolling("student", index_returns, window=250)
    with pytest.raises(TypeError, match="a table or an array"):
        rolling(copulas.fit, "student", window=250)
    with pytest.raises(TypeError, match=r"must return a mmdapps\.Fit"):
        rolling(np.mean, index_returns, window=250)
    with pytest.raises(ValueError, match="needs rows with dates"):
        rolling(copulas.fit, "student", index_returns.to_numpy(), window="365D")
    with pytest.raises(ValueError, match="one row for each time"):
        rolling(sde.fit, "ou", np.ones((5, 50, 1)), times=np.arange(50), window=20)


@pytest.mark.parametrize(
    "relabel",
    [
        lambda dates: dates.strftime("%Y day %j"),
        lambda dates: pd.MultiIndex.from_product([["book"], dates]),
    ],
)
def test_newest_first_rows_that_cannot_be_sorted_are_refused(table, relabel):
    data = table[["x", "y"]].set_axis(relabel(table.index))[::-1] / 100
    with pytest.raises(ValueError, match="in order"):
        rolling(copulas.fit, "gaussian", data, window=200)
    with pytest.raises(ValueError, match="in order"):
        copulas.backtest("gaussian", data, [1, 1], window=200)


def test_row_numbers_that_run_backwards_are_no_dates(table):
    result = rolling(
        distributions.fit, "normal", table["x"].reset_index(drop=True)[::-1], window=239
    )
    assert list(result["time"]) == [1, 0]


def test_a_stacked_step_that_overshoots_is_shortened():
    """Newton's method diverges on √(1 + x²) from beyond 1."""

    def at(_, x):
        root = np.hypot(1, x)
        return 2 * root[:, 0], x / root, root[:, None] ** -3

    x, values = undamped_steps(at, Space((Parameter("x"),)), np.array([[0.5], [1.2], [-3.0]]), 1)
    np.testing.assert_allclose(x, 0, atol=1e-6)
    np.testing.assert_allclose(values, 2, rtol=1e-5)
