"""Which columns of a download read_prices takes for the dates and the close."""

import numpy as np
import pandas as pd
import pytest

from mmdapps import FitWarning, read_prices

ROW_COUNT = 300
DAYS = pd.bdate_range("2022-01-03", periods=ROW_COUNT, name="Date")
ROWS = np.arange(ROW_COUNT)
DIVIDENDS = 0.99 ** ((ROW_COUNT - 1 - ROWS) // 63)


@pytest.fixture
def read(tmp_path):
    def read_frame(frame, **options):
        frame.to_csv(path := tmp_path / "A.csv")
        return read_prices(path, **{"returns": None, "quiet": True} | options)

    return read_frame


def simulate_download(seed, price=50):
    """Return daily columns computed from intraday prices, under names that no list has."""
    rng = np.random.default_rng(seed)
    ticks = price * np.exp(rng.normal(0, 0.004, 20 * ROW_COUNT).cumsum()).reshape(-1, 20)
    close = pd.Series(ticks[:, -1], DAYS).round(2)
    columns = {
        "Eröffnungskurs": ticks[:, 0],
        "Höchstkurs": ticks.max(axis=1),
        "Tiefstkurs": ticks.min(axis=1),
        "Kurs": close,
        "Durchschnittskurs": ticks.mean(axis=1),
        "Vortageskurs": close.shift(),
        "Kursänderung": close.diff(),
        "Geld": close - 0.02,
        "Umsatz": rng.integers(10**5, 10**6, ROW_COUNT),
        "Börsenwert": close * np.where(ROWS < 100, 1e7, 1.1e7),
        "KGV": close / (1.2 + ROWS // 63 / 10),
        "Kurs (Kopie)": close,
    }
    return pd.DataFrame(columns, DAYS).round(2)


@pytest.mark.parametrize("price", [3, 50])
@pytest.mark.parametrize("step", [1, -1, 21])
@pytest.mark.parametrize("seed", range(4))
def test_ordinary_columns_are_no_second_close(read, seed, step, price):
    frame = simulate_download(seed, price)[::step]
    np.testing.assert_array_equal(read(frame)["A"], frame["Kurs"].sort_index())


def test_illiquid_open_that_mostly_equals_the_close_is_no_second_close(read):
    frame = simulate_download(0)[["Eröffnungskurs", "Kurs"]]
    frame["Eröffnungskurs"] = frame["Eröffnungskurs"].where(ROWS > 250, frame["Kurs"])
    np.testing.assert_array_equal(read(frame)["A"], frame["Kurs"])


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("name", "factor"),
    [
        ("bereinigt", DIVIDENDS),
        ("bereinigt", 0.9 * DIVIDENDS),  # the file ends before the last dividend
        ("bereinigt", DIVIDENDS / DIVIDENDS[0]),  # adjusted forwards
        ("bereinigt", np.where(ROWS < 5, 0.25, 1)),
        ("bereinigter Kurs", 0.1 * DIVIDENDS),
        ("bereinigter Kurs", np.where(ROWS < 1, 0.5, 1)),
    ],
)
def test_second_close_is_rejected_with_both_names(read, name, factor, step):
    frame = simulate_download(0)
    frame[name] = (frame["Kurs"] * factor).round(2)
    with pytest.raises(ValueError, match=f"'Kurs' and '{name}'.*column="):
        read(frame[::step])
    for column in "Kurs", name:
        np.testing.assert_array_equal(read(frame[::step], column=column).iloc[:, 0], frame[column])


def test_second_close_of_one_ticker_in_a_long_table(read):
    frames = [simulate_download(seed)[["Kurs"]].assign(Ticker=f"T{seed}") for seed in range(3)]
    frames = [frame.assign(bereinigt=frame["Kurs"]) for frame in frames]
    assert list(read(pd.concat(frames).sort_index())) == ["T0", "T1", "T2"]
    frames[1]["bereinigt"] *= DIVIDENDS
    with pytest.raises(ValueError, match="'Kurs' and 'bereinigt'"):
        read(pd.concat(frames).sort_index())


@pytest.mark.parametrize("numbers", [DAYS.strftime("%Y%m%d"), DAYS.as_unit("ms").astype("int64")])
def test_numeric_dates_in_any_column_are_dates_and_no_asset(read, numbers):
    frame = simulate_download(0)[["Kurs"]].rename(columns={"Kurs": "gold"}).assign(when=numbers)
    for table in frame, frame.reset_index(drop=True).sample(frac=1, random_state=0):
        levels = read(table)
        assert list(levels) == ["gold"] and list(levels.index) == list(DAYS)


@pytest.mark.parametrize("time_format", ["%H:%M", "%I:%M:%S %p", "%Y-%m-%d %H:%M"])
def test_time_of_day_in_its_own_column(read, time_format):
    times = pd.date_range("2024-01-08 09:30", periods=30, freq="h")
    columns = {"Time": times.strftime(time_format), "Close": 1.5 + np.arange(30)}
    frame = pd.DataFrame(columns, times.normalize().rename("Date"))
    assert list(read(frame).index) == list(times)


def test_percent_signs_are_divided_once(read):
    returns = simulate_download(0)["Kurs"].pct_change()[1:].round(4).rename("A")
    actual = read(returns.map("{:.2%}".format), returns="simple", holds="percent")
    np.testing.assert_allclose(actual["A"], returns, atol=1e-12)


@pytest.mark.parametrize("holds", ["simple", "log"])
def test_calm_percent_returns_declared_as_fractions_warn(read, holds):
    returns = pd.Series(np.random.default_rng(0).normal(0, 0.2, ROW_COUNT), DAYS, name="A")
    with pytest.warns(FitWarning, match='holds="percent"'):
        read(returns, returns="log", holds=holds)
    assert len(read(returns / 4, returns="log", holds=holds)) == ROW_COUNT


@pytest.mark.parametrize("clock_format", ["%H%M", "%H%M%S", "%H:%M"])
def test_a_time_column_of_digits_gives_the_time_of_day(tmp_path, clock_format):
    times = pd.date_range("2024-01-02 08:30", periods=8, freq="30min")
    rows = [f"{time:%Y-%m-%d},{time:{clock_format}},{100 + i}" for i, time in enumerate(times)]
    (path := tmp_path / "prices.csv").write_text("\n".join(["Date,Time,Close", *rows]))
    assert list(read_prices(path, returns=None, quiet=True).index) == list(times)
