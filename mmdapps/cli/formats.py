"""The file formats of the output options, and how to recognize an earlier output."""

import csv
import io
import json
import math
import re
import struct
import zlib
from collections import Counter
from pathlib import Path
from typing import Any
lazy import zipfile

import pandas as pd
lazy import openpyxl
lazy import pyarrow as pa
lazy from pyarrow import parquet

from mmdapps.core.text import escape_control_characters
from mmdapps.results.saving import FORMAT

SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ","}
TABLE_EXTENSIONS = [*SEPARATORS, ".xlsx", ".parquet"]
# By kind of output. The first extension is the default for a stream or a name without one.
EXTENSIONS = {
    "fit": [".json"],
    "points": [*TABLE_EXTENSIONS, ".json"],
    "outliers": TABLE_EXTENSIONS,
    "plot": [".png", ".pdf", ".svg"],
}
DIAGNOSTIC_COLUMNS = ["tail_probability"], ["tail_probability", "score", "weight", "leverage"]
DEMO_PLOT = Path("mmdapps-demo.png")
PNG_PREFIX = b"\x89PNG"
PLOT_DPI = 120
MAX_EXCEL_INTEGER = 10**15  # Excel keeps 15 digits


def encode_table(frame: pd.DataFrame, kind: str, extension: str) -> bytes:
    """Return the file for `frame`, with its row labels as the first column."""
    table = frame.reset_index(names=frame.index.name or "row", allow_duplicates=True)
    if extension in SEPARATORS:
        return _encode_delimited(table, SEPARATORS[extension])
    encode = _encode_workbook if extension == ".xlsx" else _encode_parquet
    return _sign(encode(table, _format_signature(kind)), kind)


def encode_figure(figure: Any, extension: str) -> bytes:
    metadata = {"Software" if extension == ".png" else "Creator": _format_signature("plot")}
    figure.savefig(buffer := io.BytesIO(), format=extension[1:], dpi=PLOT_DPI, metadata=metadata)
    return _sign(buffer.getvalue(), "plot")


def _escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate. +4930123 is no formula."""
    is_formula = isinstance(cell, str) and re.match(r"(?![-+][0-9]+\Z)\s*[-+=@]", cell)
    return "'" + cell if is_formula else cell


def _encode_delimited(table: pd.DataFrame, separator: str) -> bytes:
    table = table.rename(columns=_escape_formula)
    for index, (_, column) in enumerate(table.items()):
        if column.dtype.kind == "O":  # `map` would infer a dtype, and round integers beside NA
            cells: Any = pd.Series(list(map(_escape_formula, column)), dtype=object)
            table.isetitem(index, cells)
    options: Any = {"index": False, "quoting": csv.QUOTE_NONNUMERIC, "lineterminator": "\n"}
    return table.to_csv(sep=separator, **options).encode()


def _to_excel_cell(sheet: Any, value: Any) -> Any:
    """Return `value` if Excel stores it exactly, and otherwise a text cell."""
    match value:
        case _ if pd.isna(value) is True:
            return None
        case int() if abs(value) < MAX_EXCEL_INTEGER:
            return value
        case float() if math.isfinite(value):
            return value
        case pd.Timestamp(tz=None) if value.year > 1900:
            return value
    cell = openpyxl.cell.WriteOnlyCell(sheet)
    cell.value = openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.sub(
        lambda match: escape_control_characters(match[0]), str(value)
    )
    cell.data_type = "s"  # or "=1+1" is stored as a formula
    return cell


def _encode_workbook(table: pd.DataFrame, signature: str) -> bytes:
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for row in [table.columns, *table.astype(object).to_numpy()]:
        sheet.append([_to_excel_cell(sheet, value) for value in row])
    workbook.save(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.comment = signature.encode()
    return buffer.getvalue()


def _encode_parquet(table: pd.DataFrame, signature: str) -> bytes:
    """Repeated names, such as a regression's `weight`, are numbered as in `pandas.read_csv`."""
    columns, counts = {}, Counter[str]()
    for label, column in table.items():
        name = str(label)
        while name in columns:
            counts[str(label)] += 1
            name = f"{label}.{counts[str(label)]}"
        columns[name] = column.astype("string") if column.dtype == object else column
    arrow_table = pa.Table.from_pandas(pd.DataFrame(columns), preserve_index=False)
    with parquet.ParquetWriter(buffer := io.BytesIO(), arrow_table.schema) as writer:
        writer.write_table(arrow_table)
        writer.add_key_value_metadata({"signature": signature})
    return buffer.getvalue()


def _format_signature(kind: str, checksum: str = "00000000") -> str:
    return f"mmdapps-{kind}-{checksum}"


def _sign(content: bytes, kind: str) -> bytes:
    """Return `content` with its checksum in its signature, or b"" if it has no signature.

    Metadata alone would also match an edited figure, or a report that embeds one.
    """
    if not (match := re.search(_format_signature(kind, "([0-9a-f]{8})").encode(), content)):
        return b""
    is_png = content.startswith(PNG_PREFIX)
    before, after = content[: match.start(1)], content[match.end(1) + 4 * is_png :]
    signed = before + b"%08x" % zlib.crc32(before + after)
    if is_png:  # each chunk ends in a checksum of its own
        signed += zlib.crc32(signed[signed.rfind(b"tEXt") :]).to_bytes(4)
    return signed + after


def is_earlier_output(path: Path, kind: str) -> bool:
    """Return True if a command wrote the file at `path` as this `kind` of output.

    JSON and delimited text have no room for a signature, so their structure decides.
    """
    content = path.read_bytes()
    try:
        if content.startswith(b"{"):
            return _classify_document(json.loads(content)) == kind
        if content.startswith(b'"'):
            return any(_classify_delimited(content, separator) == kind for separator in ",\t")
    except ValueError, RecursionError:
        return False
    if kind == "plot" and path.name == DEMO_PLOT.name and _is_unsigned_demo_plot(content):
        return True
    return _sign(content, kind) == content


def _classify_document(document: dict[str, Any]) -> str | None:
    if document.get("format") == FORMAT:
        return "fit"
    return "points" if list(document) == ["columns", "points", "weights", "rows"] else None


def _classify_delimited(content: bytes, separator: str) -> str | None:
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    rows: Any = csv.reader(lines, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    try:
        header = next(rows)
        if any(header[1:][-len(names) :] == names for names in DIAGNOSTIC_COLUMNS):
            return "outliers"
        if header[0] in ("point", "row", "Date") and header[2:][-1:] == ["weight"]:
            weight_sum = sum(float(row[-1]) for row in rows)
            return "points" if math.isclose(weight_sum, 1, rel_tol=1e-6) else None
    except ValueError, IndexError, csv.Error:
        return None
    return None


def _is_unsigned_demo_plot(content: bytes) -> bool:
    """Version 0.1.0 signed no figure, but the demo's has a fixed name, size and resolution."""
    size, resolution = struct.pack(">2I", 1320, 600), struct.pack(">I", round(PLOT_DPI / 0.0254))
    chunks = b"IHDR" + size, b"tEXtSoftware\0Matplotlib", b"pHYs" + resolution
    return all(chunk in content[:200] for chunk in chunks)
