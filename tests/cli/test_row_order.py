"""A file that is newest first gives the result of one that is oldest first, or an error."""

import json

import numpy as np
import pandas as pd
import pytest

ROW_COUNT = 120
DAYS = pd.bdate_range("2021-01-04", periods=ROW_COUNT)
SECONDS = DAYS.as_unit("s").astype("int64")
TIMES = {
    "text": DAYS.strftime("%Y-%m-%d"),
    "codes": DAYS.strftime("%Y%m%d"),
    "months": pd.period_range("2001-01", periods=ROW_COUNT, freq="M").strftime("%Y%m"),
    "seconds": SECONDS,
    "irregular milliseconds": 1000 * SECONDS + np.arange(ROW_COUNT) ** 2,
    "nanoseconds": 10**9 * SECONDS,
    "spreadsheet": SECONDS // 86_400 + 25_569,
    "years": 1900 + np.arange(ROW_COUNT),
}
WEEKS = pd.date_range("2021-01-04", periods=ROW_COUNT, freq="7D").strftime("%G-W%V")
RETURNS = "fit data.csv --model normal --returns log --drop b"
SERIES = "series data.csv --model ar --column b"


@pytest.fixture
def frame():
    noise = np.random.default_rng(0).normal(0.01, 0.01, (ROW_COUNT, 2))
    return pd.DataFrame({"a": 100 * np.exp(noise[:, 0].cumsum()), "b": 1 + noise[:, 1]})


def get_estimate(result):
    assert result.status == 0, result.err
    return json.loads(result.out)["estimate"]["values"]


@pytest.mark.parametrize("name", ["", "when"])
@pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)
def test_times_under_any_name_order_returns(run, frame, times, name):
    frame.to_csv("data.csv", index=False)
    expected = get_estimate(run(f"{RETURNS} --json"))
    frame.set_axis(times)[::-1].to_csv("data.csv", index_label=name)
    assert get_estimate(run(f"{RETURNS} --json")) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ["", "when"])
@pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)
@pytest.mark.parametrize("line", [SERIES, "sde data.csv --model gbm --column a"])
def test_times_under_any_name_order_a_time_model(run, frame, line, times, name):
    outputs = []
    for step in 1, -1:
        frame.set_axis(times)[::step].to_csv("data.csv", index_label=name)
        outputs.append(get_estimate(run(f"{line} --json")))
    assert outputs[0] == pytest.approx(outputs[1])


@pytest.mark.parametrize("name", ["Year", "time (s)", "Date"])
def test_decreasing_time_column_orders_garch_margins(run, index_returns, name):
    returns, estimates = index_returns[-300:].set_axis(np.arange(300) / 4), []
    for step in 1, -1:
        returns[::step].to_csv("data.csv", index_label=name)
        estimates.append(get_estimate(run("copula data.csv --model frank --margins garch --json")))
    assert estimates[0] == estimates[1] and len(estimates[0]) == 1


@pytest.mark.parametrize("key", ["codes", "seconds", "irregular milliseconds"])
def test_numeric_dates_in_any_position_are_not_fitted(run, frame, key):
    frame.assign(when=TIMES[key]).to_csv("data.csv", index=False)
    assert json.loads(run("compress data.csv 3 --json").out)["columns"] == ["a", "b"]
    assert len(get_estimate(run("regress data.csv a~. --json"))) == 2


def test_large_amounts_are_not_dates(run):
    rng = np.random.default_rng(0)
    columns = {
        "Year": 1980 + np.arange(40),
        "population": np.sort(rng.integers(7 * 10**8, 14 * 10**8, 40)),
        "volume": 10**6 * rng.integers(1000, 1500, 40),
    }
    pd.DataFrame(columns).to_csv("data.csv", index=False)
    assert json.loads(run("compress data.csv 3 --json").out)["columns"] == list(columns)


@pytest.mark.parametrize("line", [RETURNS, SERIES])
@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("", WEEKS),
        ("week", WEEKS),
        ("", np.arange(ROW_COUNT)),
        ("t", np.arange(ROW_COUNT) // 12),
        ("time", pd.date_range("2021", periods=ROW_COUNT, freq="min").strftime("%H:%M")),
    ],
)
def test_labels_that_cannot_order_the_rows_are_checked(run, frame, line, name, labels):
    frame.set_axis(labels).to_csv("data.csv", index_label=name)
    assert run(line).status == 0
    frame.set_axis(labels)[::-1].to_csv("data.csv", index_label=name)
    assert "not oldest first" in run(line).err


def test_measurement_named_like_time_does_not_sort_the_rows(run, frame):
    frame.to_csv("data.csv", index=False)
    expected = get_estimate(run(f"{SERIES} --json"))
    frame.assign(T=frame["b"] ** 2).to_csv("data.csv", index=False)
    assert "--drop" in run(SERIES).err
    assert get_estimate(run(f"{SERIES} --drop T --json")) == expected


def test_dates_kept_as_text_are_still_checked(run, frame):
    frame.set_axis(TIMES["text"])[::-1].to_csv("data.csv", index_label="day")
    assert "not oldest first" in run(f"{SERIES} --text day").err
