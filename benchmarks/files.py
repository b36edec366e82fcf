"""read_table and read_prices against pandas.read_csv, told by hand how each file is written."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, select_size

import mmdapps

# How pandas writes each spelling, and what it must be told to read it back.
SPELLINGS = {
    "plain": ({}, {"date_format": "ISO8601"}),
    "semicolons, decimal commas": (
        {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M"},
        {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M"},
    ),
}


def download(rows, rng):
    close = 100 * np.exp(rng.normal(0, 0.001, rows).cumsum())
    times = pd.date_range("1990-01-01", periods=rows, freq="D" if rows <= 10**4 else "min")
    fields = {name: close * k for name, k in [("Open", 1.001), ("High", 1.01), ("Low", 0.99)]}
    frame = pd.DataFrame({**fields, "Close": close, "Adj Close": 0.9 * close}, times).round(6)
    frame.iloc[50::100] = np.nan
    return frame.assign(Volume=rng.integers(10**6, size=rows)).rename_axis("Date")


def fastest(repeats, function, *args, **keywords):
    spent = []
    for _ in range(repeats):
        began = time.process_time()
        result = function(*args, **keywords)
        spent.append(time.process_time() - began)
    return min(spent), result


def main():
    options = arguments(__doc__, repeats=3)
    rng = np.random.default_rng(options.seed)
    print(f"{'CPU seconds':28}{'rows':>10}{'pandas':>9}{'read_table':>12}{'read_prices':>13}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "prices.csv"
        for rows in select_size((10**4, 10**5, 10**6), (200,)):
            frame, repeats = download(rows, rng), options.repeats if rows < 10**6 else 1
            for name, (writing, reading) in SPELLINGS.items():
                frame.to_csv(path, **writing)
                peer, theirs = fastest(repeats, pd.read_csv, path, parse_dates=["Date"], **reading)
                table, ours = fastest(repeats, mmdapps.read_table, path, quiet=True)
                prices, _ = fastest(repeats, mmdapps.read_prices, path, quiet=True)
                pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, rtol=1e-12)
                print(f"{name:28}{rows:10,}{peer:9.3f}{table:12.3f}{prices:13.3f}")


if __name__ == "__main__":
    main()
