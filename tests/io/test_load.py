import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import NORMAL, OWN_CLAYTON, as_returns, draw, elliptical_returns, one_factor, peer
from saved_fits import assert_same_summary
from scipy import special

import mmdapps
from mmdapps import copulas, sde
from mmdapps.kernels import Gaussian
from mmdapps.results.saving import restore_index

SAVED = Path(__file__).with_name("saved")
PAIR = as_returns(draw(peer("clayton", rotation=0), 200, outliers=4))
THREE = elliptical_returns(one_factor(3), 300, df=4)
KINDS = {
    "simulator": (lambda: mmdapps.fit(NORMAL, PAIR.A), NORMAL),
    "own_family": (lambda: copulas.fit(OWN_CLAYTON, PAIR), OWN_CLAYTON),
    "pair": (lambda: copulas.fit("clayton", PAIR * [1, -1], bounds={"theta": (0.5, None)}), None),
    "auto": (lambda: copulas.fit("auto", PAIR, families=["clayton", "frank"]), None),
    "matrix": (lambda: copulas.fit("student", THREE), None),
    "vine": (lambda: copulas.fit("vine", THREE, families=["gaussian", "gumbel"]), None),
}


@pytest.mark.parametrize("data", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_fit_behaves_as_the_saved_one(kind, data, tmp_path):
    make, model = KINDS[kind]
    fit, path = make(), tmp_path / "fit.json"
    fit.save(path, data=data)
    assert ("data" in json.loads(path.read_text(), parse_constant=pytest.fail)) == data
    loaded = mmdapps.load(path, model=model)
    assert_same_summary(loaded, fit, data)
    assert loaded.cov_params().equals(fit.cov_params())
    options = {} if data or kind == "simulator" else {"scale": "uniform"}
    assert loaded.sample(20, rng=0, **options).equals(fit.sample(20, rng=0, **options))
    if data and kind != "simulator":
        weights = np.ones(len(fit.correlation))
        assert loaded.expected_shortfall(weights) == fit.expected_shortfall(weights)
    if data:
        pd.testing.assert_frame_equal(loaded.diagnostics(), fit.diagnostics(), check_freq=False)
        assert loaded.bootstrap(2).params.equals(fit.bootstrap(2).params)
    else:
        with pytest.raises(ValueError, match="data=True"):
            loaded.bootstrap()
    loaded.save(tmp_path / "again.json", data=data)
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(path.read_text())


@pytest.mark.parametrize("kind", KINDS)
def test_files_of_format_1_still_open_and_sample(kind):
    """These files are never rewritten: a new format adds its own."""
    path = SAVED / f"v1_{kind}.json"
    fit, stored = mmdapps.load(path), json.loads(path.read_text())["estimate"]
    assert (fit.params.tolist(), fit.bse.tolist()) == (stored["values"], stored["errors"])
    assert "std err" in str(fit.summary())
    drawn = fit.sample(4000, rng=0)
    if kind == "simulator":
        assert drawn.std() == pytest.approx(fit.params["scale"], rel=4 / np.sqrt(8000))
    else:
        np.testing.assert_allclose(drawn.corr("kendall"), fit.tau_matrix, atol=0.04)


def test_without_its_code_a_simulator_says_what_it_cannot_do(tmp_path):
    mmdapps.fit(NORMAL, PAIR.A).save(tmp_path / "fit.json", data=True)
    loaded = mmdapps.load(tmp_path / "fit.json")
    with pytest.warns(mmdapps.FitWarning, match="repeat"):
        loaded.sample(10_000)
    with pytest.warns(mmdapps.FitWarning), pytest.raises(ValueError, match="model="):
        loaded.bootstrap()
    with pytest.raises(ValueError, match="parameters"):
        mmdapps.load(tmp_path / "fit.json", model=OWN_CLAYTON)


def test_a_users_kernel_is_needed_again_only_for_refits(tmp_path):
    def kernel(x, y):
        return Gaussian(1)(x, y)

    fit = copulas.fit("clayton", PAIR, kernel=kernel)
    fit.save(tmp_path / "fit.json", data=True)
    loaded = mmdapps.load(tmp_path / "fit.json")
    assert loaded.sample(3, rng=0).equals(fit.sample(3, rng=0))
    with pytest.raises(ValueError, match="kernel="):
        loaded.profile("theta")
    assert (
        mmdapps.load(tmp_path / "fit.json", kernel=kernel)
        .profile("theta")
        .equals(fit.profile("theta"))
    )


@pytest.mark.parametrize(
    "index",
    [
        PAIR.index.tz_localize("America/New_York").rename("day"),
        PAIR.index.to_period("D"),
        pd.Index(PAIR.index.date),
        pd.Index([np.nan, *range(199)]),
        pd.Index([f"row {i}" for i in range(200)]),
        pd.MultiIndex.from_product([["x", "y"], range(100)], names=["group", "n"]),
        pd.MultiIndex.from_product([["x", "y"], PAIR.index[:100]], names=["group", "day"]),
        pd.Index([("x", i) for i in range(200)], tupleize_cols=False),
    ],
)
def test_row_and_column_labels_survive(index, tmp_path):
    columns = pd.MultiIndex.from_tuples([("Close", "Zürich"), ("Close", 7)])
    copulas.fit("clayton", PAIR.set_axis(index).set_axis(columns, axis=1)).save(
        tmp_path / "f", data=True
    )
    loaded = mmdapps.load(tmp_path / "f")
    assert (type(found := loaded.outliers.index), found.names) == (type(index), index.names)
    assert found.equals(index)
    assert loaded.sample(2, given={("Close", 7): 0.0}).columns.equals(columns)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], "not whole JSON"),
        (lambda text: "[1, 2]", "not written by"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "version 99"),
        (lambda text: text.replace('"errors"', '"lost"'), "damaged"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(change, message, tmp_path):
    (tmp_path / "f").write_text(change((SAVED / "v1_pair.json").read_text()))
    with pytest.raises(ValueError, match=message):
        mmdapps.load(tmp_path / "f")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_by_an_editor_opens(encoding, tmp_path):
    text = json.dumps(json.loads((SAVED / "v1_pair.json").read_text()), indent=2)
    (tmp_path / "f").write_text(text, encoding=encoding, newline="\r\n")
    assert mmdapps.load(tmp_path / "f").tau == mmdapps.load(SAVED / "v1_pair.json").tau


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(*args, **keywords):
        raise OSError(28, "No space left on device")

    path = tmp_path / "fit.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        copulas.fit("clayton", PAIR).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "stored",
    [
        {"values": [["x", 1], ["y", 2]], "time": None, "names": ["group", "n"]},
        [
            {"values": ["x", "y"], "time": None, "names": ["group"]},
            {"values": [1, 2], "time": None, "names": ["n"]},
        ],
    ],
)
def test_the_other_forms_of_a_multiindex_in_format_1_still_open(stored):
    expected = pd.MultiIndex.from_tuples([("x", 1), ("y", 2)], names=["group", "n"])
    pd.testing.assert_index_equal(restore_index(stored), expected)


def reverting(pull):
    return sde.SDE(
        lambda x, t, p: p.speed * pull(p.mean - x.level),
        lambda x, t, p: p.sigma,
        {"level": (None, None)},
        {"speed": (0, None), "mean": (None, None), "sigma": (0, None)},
    )


TRACED, UNCOMPILABLE = reverting(lambda gap: gap), reverting(special.dawsn)
DAYS = pd.bdate_range("2024-01-01", periods=40, tz="Europe/Paris")
LEVEL = sde.simulate("ou", (0.5, 2, 0.3), times=range(40), x0=2, rng=0)[0, :, 0].to_pandas()
LEVEL = LEVEL.set_axis(DAYS) + 9 * (np.arange(40) == 20)
RUNS = sde.simulate("ou", (0.5, 2, 0.3), times=[1, 2, 3], x0=0, n=24, rng=0)
RUNS[5, 1] += 9
DATED = RUNS.assign_coords(time=DAYS[:3].tz_localize(None))
PAIRS = pd.MultiIndex.from_product([["a", "b"], range(12)], names=["site", "tank"])
TABLE = RUNS[..., 0].to_series().reset_index().assign(path=list(PAIRS.repeat(3)))
SDES = {
    "traced": lambda: sde.fit(TRACED, LEVEL, clock="business", time_unit="day"),
    "uncompilable": lambda: sde.fit(UNCOMPILABLE, LEVEL, time_unit="day", dt=1),
    "paths": lambda: sde.fit("ou", RUNS, x0=0),
    "own_starts": lambda: sde.fit("ou", RUNS[:, 1:], x0=RUNS[:, 0], t0=1),
    "dated": lambda: sde.fit("ou", DATED, time_unit="day"),
    "long": lambda: sde.fit("ou", DATED[..., 0].to_series(), time_unit="day"),
    "periods": lambda: sde.fit("ou", LEVEL.set_axis(pd.period_range("2001", periods=40, freq="Q"))),
    "tuples": lambda: sde.fit("ou", TABLE),
    "tuples, whole paths": lambda: sde.fit("ou", TABLE, x0=0),
    "pairs": lambda: sde.fit("ou", pd.DataFrame(RUNS.values[..., 0], PAIRS), times=[1, 2, 3]),
}


@pytest.mark.parametrize("kind", SDES)
def test_a_loaded_sde_behaves_as_the_saved_one(kind, tmp_path):
    fit, path = SDES[kind](), tmp_path / "fit.json"
    for data in False, True:
        fit.save(path, data=data)
        loaded = mmdapps.load(path, model=UNCOMPILABLE if kind == "uncompilable" else None)
        assert loaded.params.equals(fit.params)
        if data:
            assert_same_summary(loaded, fit, data)
            assert loaded.sample(5, rng=0).equals(fit.sample(5, rng=0))
            assert loaded.forecast(2, n=100).equals(fit.forecast(2, n=100))
        elif kind in ("traced", "uncompilable", "periods"):  # equal but for the rounding of times
            assert_same_summary(loaded, fit, data)
            pd.testing.assert_series_equal(loaded.sample(5, rng=0), fit.sample(5, rng=0))
            xr.testing.assert_allclose(loaded.forecast(2, n=100), fit.forecast(2, n=100))
        else:
            assert loaded.sample(5, rng=0).shape == fit.sample(5, rng=0).shape
            with pytest.raises(ValueError, match="data=True"):
                loaded.forecast(2)
        loaded.save(tmp_path / "again.json", data=data)
        assert json.loads((tmp_path / "again.json").read_text()) == json.loads(path.read_text())
    pd.testing.assert_frame_equal(loaded.diagnostics(), fit.diagnostics(), check_freq=False)
    assert loaded.outliers.equals(fit.outliers)
    assert loaded.bootstrap(2).params.equals(fit.bootstrap(2).params)


def test_without_its_code_an_sde_says_what_it_cannot_do(tmp_path):
    assert not UNCOMPILABLE.compiled
    fit = SDES["uncompilable"]()
    fit.save(tmp_path / "fit.json")
    loaded = mmdapps.load(tmp_path / "fit.json")
    assert_same_summary(loaded, fit, data=False)
    with pytest.raises(ValueError, match="model="):
        loaded.sample(2)
    with pytest.raises(ValueError, match="not the one that was fitted"):
        mmdapps.load(tmp_path / "fit.json", model="gbm")


def test_a_traced_sde_of_format_1_still_opens_and_forecasts():
    fit = mmdapps.load(SAVED / "v1_sde_traced.json")
    assert "d level = speed*(mean - level) dt + sigma dW" in str(fit.summary())
    assert fit.sample(2).index[1] == pd.Timestamp("2024-02-27", tz="Europe/Paris")
    _, mean, sigma = fit.params
    drawn = fit.sample(4000, rng=0)
    # The mean of an OU path over a long time T has the standard deviation sigma / (speed √T).
    assert drawn.mean() == pytest.approx(mean, abs=4 * sigma / fit.params["speed"] / np.sqrt(4000))
    bands = fit.forecast(1)
    assert bands.lower.item() < bands["median"].item() < bands.upper.item()


def test_replicated_paths_of_format_1_still_open_and_sample():
    fit = mmdapps.load(SAVED / "v1_sde_paths.json")
    assert fit.outliers[fit.outliers].index.tolist() == [5]
    assert fit.forecast(1, n=100)["mean"].shape == (24, 1, 1)
    speed, mean, sigma = fit.params
    drawn, spread = fit.sample(4000, rng=0), sigma / np.sqrt(2 * speed)
    expected = mean * -np.expm1(-speed * drawn.time)
    np.testing.assert_allclose(drawn.mean("path")[:, 0], expected, atol=4 * spread / np.sqrt(4000))
