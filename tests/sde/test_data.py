"""The same data in any form give the same fit, and bad data are refused with the cause."""

import copy
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import assume, given
from hypothesis import strategies as st

import mmdapps
from mmdapps import sde
from mmdapps.sde.clock import Clock

LV, X0, RATES = "lotka_volterra", (100, 120), (5, 0.025, 6)
TIMES = np.array([0.25, 0.5, 0.75])
PATHS = sde.simulate(LV, RATES, times=TIMES, x0=X0, n=30, rng=0)
CUBE = PATHS.values
LONG = PATHS.to_dataset("state").to_dataframe().reset_index()
GRID = sde.simulate("ou", (1, 2, 0.5), times=TIMES, x0=0, n=40, rng=0)
STEPS = np.arange(120.0)
ONE = sde.simulate("ou", (0.3, 2, 0.25), times=STEPS, x0=2, rng=0)
X = ONE.values[0, :, 0]
DAYS = pd.date_range("2021-05-01", periods=120)
RATE = pd.Series(X, DAYS, name="rate")


def shuffled(table):
    return table.sample(frac=1, random_state=0)


def with_value(array, place, value):
    array = np.array(array)
    array[place] = value
    return array


def assert_same(fit, other, scale=1):
    """Rounding may stop the search a step apart, which is far less than a standard error."""
    assert (np.abs(fit.params * scale - other.params) < 0.05 * other.bse + 1e-12).all()
    np.testing.assert_allclose(fit.bse * scale, other.bse, rtol=0.05)


@cache
def of_cube():
    return sde.fit(LV, CUBE, times=TIMES, x0=X0)


@cache
def of_one():
    return sde.fit("ou", X, times=STEPS)


SWAPPED = [pd.DataFrame(path[:, ::-1], TIMES, ["predator", "prey"]) for path in CUBE]
REPLICATED = {
    "list": (list(CUBE), {"times": list(TIMES)}),
    "list of tables": (SWAPPED, {}),
    "list of xarrays": (list(PATHS), {}),
    "float32": (CUBE.astype("float32"), {"times": TIMES}),
    "reversed": (CUBE[:, ::-1], {"times": TIMES[::-1]}),
    "predator first": (CUBE[..., ::-1], {"times": TIMES, "states": ["predator", "prey"]}),
    "simulated": (PATHS, {}),
    "transposed xarray": (PATHS.transpose("state", "time", "path")[::-1], {}),
    "own dimensions": (
        PATHS.rename(path="tank", time="day", state="species").T,
        {"times": "day", "path": "tank"},
    ),
    "dataset": (PATHS.to_dataset("state"), {}),
    "long": (LONG.assign(note="text"), {}),
    "long, shuffled": (shuffled(LONG).rename(columns={"path": "tank"}), {"path": "tank"}),
    "long, indexed": (LONG.set_index(["path", "time"]), {}),
    "long, paths named by date": (LONG.assign(path=DAYS[LONG.path]), {}),
    "long, Polars": (pl.DataFrame(LONG.to_dict("list")), {"path": "path", "times": "time"}),
    "long, arrays": (CUBE.reshape(-1, 2), {"path": LONG.path.values, "times": LONG.time.values}),
    "later t0": (CUBE, {"times": TIMES + 1900, "t0": 1900}),
    "dates": (
        CUBE,
        {"times": ["2024-01-01T06", "2024-01-01T12", "2024-01-01T18"], "t0": "2024-01-01"}
        | {"time_unit": "day"},
    ),
    "x0 by name": (PATHS, {"x0": {"predator": 120, "prey": 100}}),
    "x0 as xarray": (PATHS, {"x0": xr.DataArray([120, 100], {"state": ["predator", "prey"]})}),
    "x0 in the data": (np.insert(CUBE, 0, X0, axis=1), {"times": [0, *TIMES], "x0": None}),
}


@pytest.mark.parametrize("form", REPLICATED)
def test_replicated_paths_in_any_form(form):
    data, options = REPLICATED[form]
    before = copy.deepcopy((data, options))
    assert_same(sde.fit(LV, data, **{"x0": X0} | options), of_cube())
    assert repr((data, options)) == repr(before)


PER_DAY = {"time_unit": "day"}
WORKDAYS = pd.bdate_range("2021-05-03", periods=121)
HOLIDAY = WORKDAYS[20]
ON_WORKDAYS = pd.Series(X, WORKDAYS.drop(HOLIDAY))
BUSINESS = PER_DAY | {"clock": "business", "holidays": HOLIDAY}
IN_TOKYO = pl.Series(ON_WORKDAYS.index.to_numpy()).dt.replace_time_zone("Asia/Tokyo")
SINGLE = {
    "list": (list(X), {"times": range(120)}),
    "row": (X[None], {"times": STEPS}),
    "cube": (ONE.values, {"times": STEPS}),
    "simulated": (ONE, {}),
    "xarray vector": (ONE[0, :, 0], {}),
    "xarray transposed": (ONE[0].T, {}),
    "xarray of dates": (RATE.rename_axis("date").to_xarray(), PER_DAY),
    "Series": (pd.Series(X, STEPS), {}),
    "reversed": (RATE[::-1], PER_DAY),
    "shuffled": (shuffled(pd.DataFrame({"Time": STEPS, "r": X})), {}),
    "one of two columns": (pd.DataFrame({"a": -X, "b": X}, STEPS), {"states": {"x": "b"}}),
    "Polars Series": (pl.Series(X), {"times": pl.Series(STEPS)}),
    "Polars dates": (pl.DataFrame({"day": list(DAYS.date), "r": X}), PER_DAY),
    "periods": (RATE.to_period("D"), PER_DAY),
    "time zone": (RATE.tz_localize("America/New_York"), PER_DAY),
    "ISO text": (pd.DataFrame({"day": DAYS.strftime("%Y-%m-%d"), "r": X}), PER_DAY),
    "padded header": (
        pd.DataFrame({" r": X, " t": STEPS, " s": -X}),
        {"times": "t", "states": {"x": "r"}},
    ),
    "time with its unit": (pd.DataFrame({"Time (days)": STEPS, "timed": X}), {}),
    "date objects": (pd.DataFrame({"day": DAYS.date, "r": X}), PER_DAY),
    "durations": (RATE.set_axis(DAYS - DAYS[0]), PER_DAY),
    "business days": (ON_WORKDAYS, BUSINESS),
    "blank holiday": (ON_WORKDAYS.reindex(WORKDAYS), BUSINESS | {"holidays": {str(HOLIDAY)}}),
    "Polars time zone": (pl.DataFrame({"day": IN_TOKYO, "r": X}), BUSINESS),
}


@pytest.mark.parametrize("form", SINGLE)
def test_one_path_in_any_form(form):
    data, options = SINGLE[form]
    before = copy.deepcopy(data)
    fit = sde.fit("ou", data, **options)
    assert_same(fit, of_one())
    assert fit.nobs == 120
    assert repr(data) == repr(before)


def test_days_written_with_their_offsets_stay_those_days():
    days = pd.bdate_range("2021-01-04", periods=120)
    text = [str(day) for day in days.tz_localize("Europe/Berlin")]
    fit = sde.fit("ou", pd.DataFrame({"Date": text, "r": X}), clock="business", **PER_DAY)
    assert_same(fit, of_one())
    assert fit.sample(1).index[0] == pd.Timestamp("2021-06-21")


def test_arrays_are_only_read():
    cube, times, x0, weights = CUBE.copy(), TIMES.copy(), np.array(X0, float), np.ones(30)
    for array in cube, times, x0, weights:
        array.flags.writeable = False
    assert_same(sde.fit(LV, cube, times=times, x0=x0, sample_weight=weights), of_cube())


def test_integers_are_fitted_as_their_floats():
    counts = CUBE.round()
    fits = [sde.fit(LV, c, times=TIMES, x0=X0) for c in (counts, counts.astype("uint16"))]
    assert_same(*fits)


def test_one_state_needs_no_axis_of_its_own():
    expected, matrix = sde.fit("ou", GRID, x0=0), GRID.values[..., 0]
    for data in matrix, pd.DataFrame(matrix), GRID[..., 0].T:
        assert_same(sde.fit("ou", data, times=TIMES, x0=0), expected)
    prey = sde.fit(LV, CUBE[..., 0], times=TIMES, x0=X0, states="prey")
    assert_same(prey, sde.fit(LV, PATHS.sel(state="prey"), x0=X0))
    assert "unobserved" in str(prey.summary())


def test_end_states_in_any_form():
    expected = sde.fit(LV, CUBE[:, -1:], times=[0.75], x0=X0)
    table = LONG[LONG.time == 0.75]
    assert_same(sde.fit(LV, CUBE[:, -1], times=0.75, x0=X0), expected)
    assert_same(sde.fit(LV, PATHS[:, -1].T, x0=X0), expected)
    assert_same(sde.fit(LV, table, x0=X0), expected)
    dated = {"times": "2024-01-01T18", "t0": "2024-01-01", "time_unit": "day"}
    fit = sde.fit(LV, table[["prey", "predator"]], x0=X0, **dated)
    assert_same(fit, expected)
    assert fit.outliers.index.equals(table.index)


def test_paths_of_different_lengths_as_a_list_or_a_table():
    parts = [slice(0, 50), slice(50, 70), slice(70, None)]
    table = pd.DataFrame({"t": STEPS, "x": X, "run": np.repeat(list("abc"), [50, 20, 50])})
    expected = sde.fit("ou", table, times="t", path="run")
    assert "3 path(s), 117 transitions" in str(expected.summary())
    assert_same(sde.fit("ou", shuffled(table), times="t", path="run"), expected)
    assert_same(sde.fit("ou", [X[p] for p in parts], times=[STEPS[p] for p in parts]), expected)
    assert_same(sde.fit("ou", [RATE[p] for p in parts], time_unit="day"), expected)


def test_a_missing_value_a_missing_time_and_no_weight_are_each_a_gap():
    gaps = [0, 7, 8, 60, 119]
    expected = sde.fit("ou", np.delete(X, gaps), times=np.delete(STEPS, gaps))
    for fit in (
        sde.fit("ou", with_value(X, gaps, np.nan), times=STEPS),
        sde.fit("ou", X, times=with_value(STEPS, gaps, np.nan)),
        sde.fit("ou", X, times=STEPS, sample_weight=with_value(np.ones(120), gaps, 0)),
    ):
        assert_same(fit, expected)
        assert np.flatnonzero(fit.outliers.isna()).tolist() == gaps


@pytest.mark.parametrize(
    ("data", "options", "unit", "steps"),
    [
        (RATE, {}, "year", 365.25),
        (RATE, {"time_unit": "hour"}, "hour", 1 / 24),
        (ON_WORKDAYS, {"clock": "business", "holidays": [HOLIDAY]}, "year", 252),
        (pd.DataFrame({"time (days)": STEPS, "x": X}), {"times": "time (days)"}, "day", 1),
        (X, {"times": STEPS, "time_unit": "generation"}, "generation", 1),
    ],
)
def test_rates_are_per_the_unit_that_is_printed(data, options, unit, steps):
    fit = sde.fit("ou", data, **options)
    assert_same(fit, of_one(), 1 / np.array([steps, 1, np.sqrt(steps)]))
    assert f"speed (per {unit})" in str(fit.summary())
    assert f"sigma (per sqrt({unit}))" in str(fit.summary())


def test_the_summary_shows_which_column_was_taken():
    table = LONG.rename(columns={"prey": "Hare", "predator": "Lynx"}).iloc[:, [0, 1, 3, 2]]
    fit = sde.fit(LV, table, x0=X0, states={"prey": "Hare", "predator": "Lynx"})
    assert_same(fit, of_cube())
    words = " ".join(str(fit.summary()).split())
    assert "State prey column 'Hare' State predator column 'Lynx'" in words
    assert "column 0, by position" in str(of_cube().summary())


@pytest.mark.parametrize(
    ("x0", "names"),
    [
        ("estimate", ["prey_0", "predator_0"]),
        ((None, 120), ["prey_0"]),
        ({"prey": 100}, ["predator_0"]),
    ],
)
def test_initial_states_as_parameters(x0, names):
    fit = sde.fit(LV, PATHS, x0=x0)
    assert list(fit.params.index[3:]) == names
    truth = pd.Series(X0, ["prey_0", "predator_0"])[names]
    assert (np.abs(fit.params[names] - truth) < 4 * fit.bse[names]).all()


def test_own_starts_are_the_same_as_first_observations():
    expected, later = sde.fit(LV, PATHS), LONG[LONG.time > 0.25]
    starts = shuffled(PATHS[:, 0].to_pandas())
    for data, x0 in [
        (PATHS[:, 1:], CUBE[:, 0]),
        (PATHS[:, 1:], PATHS[::-1, 0].T),
        (shuffled(later), starts),
        (later, dict(starts.items())),
    ]:
        assert_same(sde.fit(LV, data, x0=x0, t0=0.25), expected)
    with pytest.raises(ValueError, match="which start belongs to which"):
        sde.fit(LV, shuffled(later), x0=CUBE[:, 0], t0=0.25)


@pytest.mark.parametrize("kind", ["normal", "lognormal"])
def test_measurement_noise_is_estimated(kind):
    paths = sde.simulate("gbm", (0.1, 0.2), times=[0.25, 0.5, 0.75, 1], x0=1, n=400, rng=0)
    errors = 0.1 * np.random.default_rng(1).standard_normal(paths.shape)
    seen = paths + errors if kind == "normal" else paths * np.exp(errors)
    fit = sde.fit("gbm", seen, x0=1, measurement_noise=kind)
    assert (np.abs(fit.params - [0.1, 0.2, 0.1]) < 4 * fit.bse).all()


def test_flags_line_up_with_the_rows_of_one_path():
    table = pd.DataFrame({"time": STEPS, "x": with_value(X, [30, 50], [1e12, np.nan])})
    table = shuffled(table.set_axis([f"row {i}" for i in range(120)]))
    fit = sde.fit("ou", table)
    assert fit.diagnostics().index.equals(table.index)
    assert table[fit.outliers].time.tolist() == [30]
    assert table[fit.outliers.isna()].time.tolist() == [50]


@pytest.mark.parametrize("x0", [X0, None], ids=["whole paths", "transitions"])
def test_flags_line_up_with_the_rows_of_several_paths(x0):
    names = [f"tank {i:02}" for i in range(30)]
    paths = PATHS.copy(data=with_value(CUBE, (4, 1, 0), 1e5)).assign_coords(path=names)
    fit = sde.fit(LV, paths, x0=x0)
    assert fit.outliers.index.tolist() == names
    assert fit.outliers[fit.outliers].index.tolist() == ["tank 04"]
    assert ("tank 04." if x0 else "path tank 04 at 0.5.") in " ".join(str(fit.summary()).split())
    table = shuffled(paths.to_dataset("state").to_dataframe().reset_index())
    table.loc[90] = {"path": None, "time": 0.5, "prey": 1.0, "predator": 1.0}
    flags = sde.fit(LV, table, x0=x0).outliers
    assert sorted(table[flags].index) == ([12, 13, 14] if x0 else [13])
    assert table[flags.isna()].index.tolist() == [90]


ON_STEPS, FROM_X0 = {"times": STEPS}, {"times": TIMES, "x0": X0}


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        ("ou", X, {}, "Pass times="),
        ("ou", X, {"times": 0.25}, "pass a time for each"),
        ("ou", X, {"times": "t"}, "only if data is a table"),
        ("ou", X, {"time": STEPS}, "Did you mean 'times'"),
        ("ou", X, {"times": STEPS // 2}, "60 observation.* repeat the time"),
        ("ou", X[:3], {"times": STEPS[:3]}, "3 complete observation.*at least 5"),
        ("ou", X * np.nan, ON_STEPS, "0 complete observation"),
        ("ou", RATE * 0, {}, "column 'rate'.* is constant"),
        ("ou", RATE.mask(STEPS == 2, np.inf), {}, "infinite.*column 'rate', row 2021-05-03"),
        ("ou", RATE.mask(STEPS == 2), {"missing": "raise"}, "1 missing.*row 2021-05-03"),
        ("ou", RATE.set_axis(DAYS.strftime("%d x %Y")), {}, "x 2021.*to_datetime"),
        ("ou", RATE, {"clock": "business"}, "not on business days, the first 2021-05-01"),
        ("ou", ON_WORKDAYS, BUSINESS | {"holidays": [20210531]}, "holidays must be dates"),
        ("ou", RATE, {"time_unit": "days"}, "Did you mean 'day'"),
        ("ou", RATE, {"t0": 0}, "The times are dates"),
        ("ou", X, ON_STEPS | {"t0": np.nan}, "t0 must be one number"),
        ("ou", RATE, {"states": "rate"}, "states={'x': 'rate'}"),
        ("ou", [X, X[1:]], ON_STEPS, "the times of each"),
        ("ou", [RATE, RATE.astype(str)], {}, "Path 1: .*not numeric"),
        ("ou", X, ON_STEPS | {"x0": "estimate"}, "One path cannot tell its initial state"),
        ("ou", X, ON_STEPS | {"measurement_noise": "normal"}, "measurement noise.*not Markov"),
        ("heston", X, ON_STEPS, "variance unobserved.*not Markov"),
        ("cir", with_value(X, [1, 2, 3], [-1, -1, 0]), ON_STEPS, '2 negative and 1 zero.*"ou"'),
        (LV, np.array([X, X]), ON_STEPS, "transposed"),
        (LV, CUBE.transpose(0, 2, 1), FROM_X0, r"\(30, 2, 3\).*\(path, time, state\)"),
        (LV, with_value(CUBE, (3, 1, 1), np.inf), FROM_X0, "'predator'.*path 3.*time 0.5"),
        (LV, CUBE, FROM_X0 | {"times": TIMES + 1900}, "Pass t0="),
        (LV, CUBE, FROM_X0 | {"x0": {"pray": 1}}, "Did you mean 'prey'"),
        (LV, CUBE, FROM_X0 | {"x0": with_value(CUBE[:, 0], 3, np.nan)}, "1 of the 30 paths"),
        (LV, PATHS, {"x0": PATHS[1:, 0]}, "label of each path"),
        (LV, CUBE, FROM_X0 | {"sample_weight": [1, 2]}, "each of 30 rows"),
        (LV, LONG, {"path": "paths"}, "Did you mean 'path'"),
        (LV, LONG, {"states": {"prey": "Prey"}}, "Did you mean 'prey'"),
    ],
)
def test_bad_input_is_refused_with_the_cause(model, data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sde.fit(model, data, **options)


def test_zero_rates_and_an_unused_x0_are_reported():
    with pytest.warns(mmdapps.FitWarning, match='2 zero value.*"ou"'):
        sde.fit("cir", with_value(X, [9, 70], 0), times=STEPS)
    with pytest.warns(mmdapps.FitWarning, match="x0 differs"):
        assert_same(sde.fit("ou", X, times=STEPS, x0=7), of_one())


def test_a_gap_too_long_for_the_solver_is_named():
    times = with_value(STEPS, -1, 2e4)
    with pytest.warns(mmdapps.FitWarning, match=r"16,384 steps.*gap of 1\.99e\+04"):
        sde.fit("cir", X, times=times, dt=1)


def test_a_misfit_is_noted_and_warned_of():
    paths = sde.simulate(LV, RATES, times=TIMES, x0=X0, n=1000, rng=0).values
    calm = 0.2 * paths + 0.8 * paths.mean(axis=0)
    options = FROM_X0 | {"fixed": dict(zip(["birth", "predation", "death"], RATES, strict=True))}
    with pytest.warns(mmdapps.FitWarning, match="far from the data"):
        fit = sde.fit(LV, calm, states=["prey", "predator"], **options)
    assert "far from the data" in str(fit.summary())


@given(
    seconds=st.lists(st.integers(0, 10**10), min_size=1, max_size=20),
    kind=st.sampled_from(["calendar", "business"]),
    unit=st.sampled_from(["year", "month", "week", "day", "hour", "minute", "second"]),
    zone=st.sampled_from([None, "UTC", "America/New_York", "Asia/Tokyo"]),
)
def test_labels_invert_numbers(seconds, kind, unit, zone):
    dates = pd.DatetimeIndex(np.datetime64("1900-01-01") + np.array([0, *seconds], "m8[s]"))
    dates, holidays = dates.tz_localize("UTC").tz_convert(zone), None
    if kind == "business":
        holidays = ["1900-01-03", "1999-12-31"]
        days = dates.tz_localize(None).to_numpy().astype("M8[D]")
        dates = dates[np.is_busday(days, holidays=holidays)]
    assume(len(dates))
    clock = Clock.read(dates, kind, unit, holidays, None)
    assert (clock.labels(clock.numbers(dates)) == dates).all()
