"""Parquet columns keep their types, and a file's decoded size is limited."""

import datetime as dt
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdapps import read_prices, read_table

DAYS = pd.date_range("2024-01-30", periods=3, unit="us")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.parquet"


def round_trip(path, columns, **options):
    pq.write_table(pa.table(columns), path)
    return read_table(path, quiet=True, **options)


@pytest.mark.parametrize("name", ["a*", "a[1]", "a?", "it's", 'a"b', "year=1/a", "file:a1"])
def test_name_is_not_a_pattern_or_url(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "year=1").mkdir()
    pq.write_table(pa.table({"other": [0]}), tmp_path / "a1.parquet")
    with open(f"{name}.parquet", "wb") as stream:
        pq.write_table(pa.table({"x": [1.5]}), stream)
    assert read_table(f"{name}.parquet").to_dict("list") == {"x": [1.5]}


def test_category_order_is_kept(path):
    levels = pd.Categorical(["mid", "low", None], ["mid", "low", "high"], ordered=True)
    pd.DataFrame({"y": levels}).to_parquet(path, row_group_size=2)
    pd.testing.assert_extension_array_equal(read_table(path)["y"].array, levels)
    assert list(read_table(path, na_values="low")["y"].cat.categories) == ["mid", "high"]
    pl.DataFrame({"y": ["low", "mid"]}, {"y": pl.Enum(["mid", "low"])}).write_parquet(path)
    assert list(read_table(path)["y"].cat.categories) == ["mid", "low"]


@pytest.mark.parametrize("writer", ["pandas", "polars", "pandas metadata only"])
def test_time_zone_gives_the_local_date(path, writer):
    frame = pd.DataFrame({"Date": DAYS.tz_localize("Asia/Tokyo"), "Close": [1.0, 2, 3]})
    if writer == "pandas":
        frame.to_parquet(path)
    elif writer == "polars":
        pl.from_pandas(frame).write_parquet(path)
    else:
        table = pa.Table.from_pandas(frame)
        with pq.ParquetWriter(path, table.schema, store_schema=False) as output:
            output.write_table(table)
            output.add_key_value_metadata({"pandas": json.dumps(table.schema.pandas_metadata)})
    assert read_table(path)["Date"].tolist() == list(DAYS)
    assert list(read_prices(path, returns=None).index) == list(DAYS)


@pytest.mark.parametrize(
    ("start", "zone"), [("2023-07-04", "America/New_York"), ("2023-11-05", "UTC")]
)
def test_intraday_times_are_local_unless_the_offset_changes(path, start, zone):
    times = pd.date_range(start, periods=9, freq="h", tz="America/New_York")
    expected = times.tz_convert(zone).tz_localize(None)
    assert round_trip(path, {"t": times})["t"].tolist() == list(expected)


@pytest.mark.parametrize(
    "array",
    [
        pa.array(DAYS.date, pa.date32()),
        pa.array(DAYS.date, pa.date64()),
        pa.array(DAYS.date).dictionary_encode(),
        pa.array(DAYS.as_unit("s")),
        pa.array(DAYS.strftime("%d/%m/%Y")),
        pa.array(DAYS.strftime("%Y%m%d").tolist()).dictionary_encode(),
        pa.array(DAYS.strftime("%Y-%m-%d").tolist()).dictionary_encode(),
        pa.array(DAYS.as_unit("ns").asi8),
    ],
    ids=lambda array: str(array.type),
)
def test_date_types(path, array):
    frame = round_trip(path, {"Date": array.take([0, 1, 2, None]), "x": [1, 2, 3, 4]})
    expected = pd.Series([*DAYS, pd.NaT], name="Date", dtype="M8[us]")
    pd.testing.assert_series_equal(frame["Date"], expected)


@pytest.mark.parametrize(
    "index",
    [pd.Index(["007", "008", "NA"]), pd.Index([2**60 + 1, 5, 3]), pd.RangeIndex(4, 10, 2), DAYS],
)
def test_unnamed_index_is_the_index_and_named_index_is_a_column(path, index):
    frame = pd.DataFrame({"x": [1.5, 2.5, 3.5]}, index)
    frame.to_parquet(path)
    assert read_table(path)["x"].to_dict() == frame["x"].to_dict()
    frame.rename_axis("key").to_parquet(path)
    assert read_table(path).to_dict("list") == {"x": [1.5, 2.5, 3.5], "key": list(index)}


def test_padded_date_text_needs_a_format(path):
    columns = {"Date": ["010224", "020224"]}
    with pytest.raises(ValueError, match=r"'010224'.*date_format="):
        round_trip(path, columns)
    assert round_trip(path, columns, date_format="%d%m%y")["Date"].tolist()[0] == DAYS[2]


def test_periods_are_their_first_day(path):
    pd.DataFrame({"x": [1, 2]}, pd.period_range("2024-01", periods=2, freq="M")).to_parquet(path)
    assert list(read_table(path).index) == list(pd.to_datetime(["2024-01-01", "2024-02-01"]))


def test_values_keep_their_types(path):
    columns = {
        "integer": ([2**53 + 1, None], "Int64"),
        "flag": ([True, None], "boolean"),
        "code": (["01234", "NA"], "str"),
        "amount": (["1,050", "1.5"], "str"),
        "list": ([[1, 2], [3]], "object"),
        "struct": ([{"a": "x"}, {"a": "y"}], "object"),
        "bytes": ([b"\xff", b"1"], "object"),
        "clock": ([dt.time(9), dt.time(10)], "object"),
        "uuid": ([uuid.UUID(int=1), uuid.UUID(int=2)], "object"),
        "duration": ([dt.timedelta(1), dt.timedelta(2)], "timedelta64[us]"),
    }
    arrays = {name: cells for name, (cells, _) in columns.items()}
    for options in {}, {"na_values": [-999, "?"], "date_format": "%d%m%Y"}:
        frame = round_trip(path, arrays, **options)
        assert frame.dtypes.astype(str).tolist() == [dtype for _, dtype in columns.values()]
        assert pa.Table.from_pandas(frame).to_pydict() == arrays


def test_decimals_are_floats_unless_they_are_long_identifiers(path):
    columns = {"price": [Decimal("0.07"), None], "id": [Decimal(10**25 + 1), None]}
    frame = round_trip(path, columns)
    assert frame.loc[0].tolist() == [0.07, str(10**25 + 1)] and frame.loc[1].isna().all()


def test_na_values_do_not_round_identifiers(path):
    frame = round_trip(path, {"id": [2**53 + 1, -999], "x": [1, -999]}, na_values=-999)
    assert int(frame["id"][0]) == 2**53 + 1 and frame.loc[1].isna().all()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(0, 1, exclude_max=True), st.binary(max_size=8))
def test_damaged_file_is_read_or_raises_value_error(tmp_path_factory, fraction, replacement):
    path = tmp_path_factory.getbasetemp() / "damaged.parquet"
    pd.DataFrame({"x": np.arange(20.0), "g": ["a", "b"] * 10}).to_parquet(path)
    content = path.read_bytes()
    offset = int(fraction * len(content))
    path.write_bytes(content[:offset] + replacement + content[offset + max(len(replacement), 1) :])
    try:
        assert isinstance(read_table(path, quiet=True), pd.DataFrame)
    except ValueError as error:
        assert str(error).startswith(str(path))


@pytest.mark.parametrize("layout", ["run length", "dictionary", "nested", "delta", "codec"])
def test_expansion_is_limited(path, monkeypatch, layout):
    strings = pa.array(["x" * 10_000] * 500)
    array, options = {
        "run length": (pa.array(np.zeros(500_000)), {}),
        "dictionary": (strings, {}),
        "nested": (pa.array([{"a": [cell]} for cell in strings.to_pylist()]), {}),
        "delta": (strings, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
        "codec": (strings, {"use_dictionary": False}),
    }[layout]
    pq.write_table(pa.table({"x": array}), path, compression="zstd", **options)
    assert len(read_table(path)) == len(array)
    monkeypatch.setattr("mmdapps.io.parquet.DECODED_LIMIT_RANGE", (10**6, 2 * 10**6))
    with pytest.raises(ValueError, match=r"decoded size in bytes is .* above the limit"):
        read_table(path)


def test_default_limit_rejects_one_long_string_repeated(path):
    array = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 10**6])
    pq.write_table(pa.table({"x": array}), path, store_schema=False, write_statistics=False)
    with pytest.raises(ValueError, match="above the limit of 400,000,000"):
        read_table(path)
