"""A Parquet file as a data frame, with a limit on its decoded size."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from mmdapps.core.checks import check_limit
from mmdapps.io.compressed import compute_expansion_limit, report_damage
from mmdapps.io.values import MAX_EXACT_INTEGER

DECODED_LIMIT_RANGE = (4 * 10**8, 2 * 10**9)  # bytes
VALUE_BYTES, NESTED_VALUE_BYTES = 8, 64  # nested values become Python objects
DELTA_BATCH_SIZE = 256


def read_parquet(path: Path, na_values: Sequence[Any]) -> pd.DataFrame:
    """Return the columns of `path`, indexed from 1. An unnamed pandas index is the column ""."""
    limit = compute_expansion_limit(path, *DECODED_LIMIT_RANGE)
    with pa.OSFile(str(path)) as stream:  # ParquetFile would accept a name as a URL
        with report_damage("Parquet"):
            totals = accumulate(_iterate_decoded_sizes(stream))
            excessive_size = next((total for total in totals if total > limit), 0)
        remedy = "Save fewer rows or columns."
        check_limit("its decoded size in bytes", excessive_size, limit, remedy)
        with report_damage("Parquet"):
            return _convert_table(pq.ParquetFile(stream).read(), na_values)


def _iterate_decoded_sizes(stream: Any) -> Iterator[int]:
    """Yield byte counts that sum to the decoded size, without expanding repeated values."""
    file = pq.ParquetFile(stream, pre_buffer=True)
    # `RowGroupMetaData.column` aborts the process on damaged metadata. Pre-buffering one row
    # visits the same metadata, for every row group, and raises an exception instead.
    next(file.iter_batches(1), None)
    metadata, compressed_strings = file.metadata, []
    for index, leaf in enumerate(file.schema):
        width = max(leaf.length, VALUE_BYTES if leaf.path == leaf.name else NESTED_VALUE_BYTES)
        for group in range(metadata.num_row_groups):
            chunk = metadata.row_group(group).column(index)
            yield max(width * chunk.num_values, chunk.total_uncompressed_size, 0)
            # Only these encodings store a repeated string once.
            is_delta = "DELTA_BYTE_ARRAY" in chunk.encodings
            is_dictionary = any("DICTIONARY" in encoding for encoding in chunk.encodings)
            if leaf.physical_type == "BYTE_ARRAY" and (is_delta or is_dictionary):
                compressed_strings.append((group, leaf.path, is_delta))
    paths = list({path for _, path, _ in compressed_strings})
    encoded_file = pq.ParquetFile(
        stream, metadata=metadata, read_dictionary=paths, arrow_extensions_enabled=False
    )
    for group, path, is_delta in compressed_strings:
        if is_delta:
            yield from (b.nbytes for b in file.iter_batches(DELTA_BATCH_SIZE, [group], [path]))
        else:
            for column in encoded_file.read_row_group(group, [path]).columns:
                yield from map(_count_string_bytes, column.chunks)


def _count_string_bytes(array: Any) -> int:
    """Return the size of the strings in `array` once its dictionaries are decoded."""
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(map(_count_string_bytes, array.flatten()))
    return _count_string_bytes(array.values) if pa.types.is_nested(array.type) else array.nbytes


def _convert_table(table: Any, na_values: Sequence[Any]) -> pd.DataFrame:
    metadata = table.schema.pandas_metadata or {}
    descriptions = {column.get("field_name"): column for column in metadata.get("columns", [])}
    columns = []
    for name, array in zip(table.column_names, table.columns, strict=True):
        column = _convert_array(array, descriptions.get(name, {}))
        if na_values and not pa.types.is_nested(array.type):
            column = _mask_values(column, na_values)
        columns.append(column.rename("" if name == "__index_level_0__" else name))
    for index in metadata.get("index_columns", []):
        if isinstance(index, dict):  # pandas stores a RangeIndex in the metadata only
            labels = range(index["start"], index["stop"], index["step"])
            name = str(index["name"] or "")
            is_default = not name and labels == range(len(table))
            if len(labels) == len(table) and not is_default and name not in table.column_names:
                columns.append(pd.Series(labels, name=name))
    columns.sort(key=lambda column: column.name != "")
    frame = pd.concat(columns, axis=1) if columns else pd.DataFrame()
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _convert_array(array: Any, description: dict[str, Any]) -> pd.Series:
    """Convert an Arrow column. `description` is its entry in the pandas metadata, if any."""
    if str(description.get("numpy_type")).startswith("period["):
        dtype: Any = pd.api.types.pandas_dtype(description["numpy_type"])
        return pd.Series(dtype.__from_arrow__(array).to_timestamp().as_unit("us"))
    if pa.types.is_decimal(array.type):
        text = array.cast(pa.large_string())  # a direct cast to float64 is not correctly rounded
        numbers = text.cast(pa.float64()).to_pandas()
        is_identifier = array.type.scale == 0 and numbers.abs().max() >= MAX_EXACT_INTEGER
        return text.to_pandas() if is_identifier else numbers
    if array.null_count and (pa.types.is_integer(array.type) or pa.types.is_boolean(array.type)):
        nullable_dtype = pd.array(array[:0].to_numpy()).dtype
        return array.to_pandas(types_mapper=lambda _: nullable_dtype)
    column = array.to_pandas(date_as_object=False)
    if column.dtype.kind != "M":
        return column
    # Writers other than Arrow record the time zone in the pandas metadata only.
    if column.dt.tz and (zone := (description.get("metadata") or {}).get("timezone")):
        column = column.dt.tz_convert(zone) if str(column.dt.tz) == "UTC" else column
    return column if column.dt.unit == "ns" else column.dt.as_unit("us")


def _mask_values(column: pd.Series, na_values: Sequence[Any]) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_categories(column.cat.categories.intersection(na_values))
    missing_mask = column.isin(na_values)
    if column.dtype.kind in "iu" and (column.abs() >= MAX_EXACT_INTEGER).any():
        column = column.convert_dtypes() if missing_mask.any() else column  # NaN needs float64
    return column.mask(missing_mask)
