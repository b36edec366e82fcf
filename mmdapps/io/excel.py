"""An Excel sheet as CSV text, so that titles and notes are found as in any other file."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from itertools import compress, count, islice, pairwise
from operator import is_not_none
from pathlib import Path
from typing import Any
lazy from zipfile import ZipFile

lazy from openpyxl import load_workbook
lazy from openpyxl.cell.cell import ERROR_CODES
lazy from openpyxl.utils import get_column_letter

from mmdapps.core.checks import check_choice, check_limit
from mmdapps.io import values
from mmdapps.io.compressed import compute_expansion_limit, report_damage
from mmdapps.io.layout import Options, Sheet, split

UNPACKED_LIMIT_RANGE = (5 * 10**7, 10**9)  # bytes
MAX_EMPTY_CELLS = 2 * 10**7
MAX_ROW_NUMBER = 2**20  # Excel's last row
# Up to MAX_STRAY_CELLS cells beyond MAX_GAP empty rows or columns are not part of the table.
MAX_STRAY_CELLS, MAX_GAP = 10, 1000
PREVIEW_ROW_COUNT = 50
FORMAT_NAME = "an Excel workbook"
AMBIGUOUS_MARK = re.compile(r"\d,\d|\d\.\d{3}(?!\d)")
Cells = dict[int, dict[int, Any]]  # non-empty cells by row and column number, both from 1


def read_excel(path: Path, options: Options) -> Sheet:
    """Return the table on the sheet `options.sheet`, or on the only sheet that holds numbers."""
    limit = compute_expansion_limit(path, *UNPACKED_LIMIT_RANGE)
    with path.open("rb") as stream:
        with report_damage(FORMAT_NAME), ZipFile(stream) as archive:
            unpacked_size = sum(member.file_size for member in archive.infolist())
        check_limit("its unpacked size in bytes", unpacked_size, limit, "Save the sheet as CSV.")
        with report_damage(FORMAT_NAME):
            workbook = load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        with closing(workbook):
            worksheets = {worksheet.title: worksheet for worksheet in workbook.worksheets}
            name = _select_sheet(worksheets, options.sheet, limit)
            cells = _read_cells(_iterate_rows(worksheets[name]), limit)
    notes = [f"the sheet {name!r} was read"] * (len(worksheets) > 1)
    cells = _drop_stray_cells(cells, notes)
    strings = {cell for row in cells.values() for cell in row.values() if isinstance(cell, str)}
    # A number cell has no spelling, so it is neither ambiguous nor evidence about text cells.
    omit_marks = options.decimal == "," or any(
        AMBIGUOUS_MARK.search(cell) and values.kind(cell) == "number" for cell in strings
    )
    text = _format_csv(cells, omit_marks)
    table = split(text, ",", options if omit_marks else replace(options, decimal="."))
    table.notes[:0] = notes
    return table


def _select_sheet(worksheets: dict[str, Any], sheet: str | int | None, limit: int) -> str:
    names = list(worksheets)
    if sheet is None and names:
        kinds = {}
        for name, worksheet in worksheets.items():
            rows = _read_cells(islice(_iterate_rows(worksheet), PREVIEW_ROW_COUNT), limit).values()
            kinds[name] = [values.kind(cell) for row in rows for cell in row.values()]
        tables = [name for name in names if kinds[name].count("number") > 2]
        if len(tables) > 1:
            raise ValueError(f"the sheets {tables} all hold numbers. Choose one with sheet=.")
        return max(tables or names, key=lambda name: len(kinds[name]))
    if isinstance(sheet, int) and 0 <= sheet < len(names):
        return names[sheet]
    check_choice("sheet", sheet, names)
    return str(sheet)


def _iterate_rows(worksheet: Any) -> Iterator[tuple[int, Any]]:
    """Yield the number and the values of each row that has cells."""
    with report_damage(FORMAT_NAME):
        worksheet.reset_dimensions()  # the declared range may be too small or too large
        for row_number, row in enumerate(worksheet.values, 1):
            if row_number > MAX_ROW_NUMBER:
                raise ValueError(f"a row number is above {MAX_ROW_NUMBER}")
            if row:
                yield row_number, row


def _read_cells(rows: Iterable[tuple[int, Any]], max_text_length: int) -> Cells:
    cells: Cells = {}
    empty_count = text_length = 0
    for row_number, row in rows:
        filled = {}
        for column_number in compress(count(1), map(is_not_none, row)):
            cell = row[column_number - 1]
            if isinstance(cell, str):
                text_length += len(cell)  # a shared string is stored once for all its cells
                if not cell or cell in ERROR_CODES:
                    continue
            filled[column_number] = cell
        if filled:
            cells[row_number] = filled
        empty_count += len(row) - len(filled)
        _check_empty_count(empty_count, row_number, len(row))
        check_limit("the length of its text", text_length, max_text_length, "Save fewer rows.")
    return cells


def _check_empty_count(empty_count: int, row_number: int, column_number: int) -> None:
    if empty_count > MAX_EMPTY_CELLS:
        quantity = f"the number of empty cells up to {_format_address(row_number, column_number)}"
        remedy = "Delete the rows and columns outside the table."
        check_limit(quantity, empty_count, MAX_EMPTY_CELLS, remedy)


def _format_address(row_number: int, column_number: int) -> str:
    return f"{get_column_letter(column_number)}{row_number}"


def _find_last_before_gap(numbers: Iterable[int]) -> int:
    ordered = sorted(numbers)
    return next((a for a, b in pairwise(ordered) if b - a > MAX_GAP), max(ordered, default=0))


def _drop_stray_cells(cells: Cells, notes: list[str]) -> Cells:
    """Remove a few cells far from the table, which would add a million rows or 16,000 columns."""
    last_row = _find_last_before_gap(cells)
    last_column = _find_last_before_gap(set().union(*cells.values()))
    distant = ((i, j) for i, row in cells.items() for j in row if i > last_row or j > last_column)
    strays = list(islice(distant, MAX_STRAY_CELLS + 1))
    if not 0 < len(strays) <= min(MAX_STRAY_CELLS, sum(map(len, cells.values())) / 2):
        return cells
    addresses = ", ".join(_format_address(*position) for position in strays)
    notes.append(f"the cell(s) {addresses}, far from the table, were left out")
    for row_number, column_number in strays:
        del cells[row_number][column_number]
    return {row_number: row for row_number, row in cells.items() if row}


def _format_csv(cells: Cells, omit_marks: bool) -> str:
    row_count, column_count = max(cells, default=0), max(map(max, cells.values()), default=0)
    empty_count = row_count * column_count - sum(map(len, cells.values()))
    _check_empty_count(empty_count, row_count, column_count)
    writer = csv.writer(output := io.StringIO(), lineterminator="\n")
    for row_number in range(1, row_count + 1):
        fields: list[Any] = [None] * column_count
        for column_number, cell in cells.get(row_number, {}).items():
            is_float = isinstance(cell, float)
            fields[column_number - 1] = _format_float(cell, omit_marks) if is_float else cell
        writer.writerow(fields)
    return output.getvalue()


def _format_float(number: float, omit_mark: bool) -> str:
    """With `omit_mark`, write 1.5 as 15e-1, which is valid beside text such as 1.234,5."""
    if number.is_integer() and abs(number) < values.MAX_EXACT_INTEGER:
        return str(int(number))
    exact = Decimal(repr(number))
    if not omit_mark or not exact.is_finite():
        return repr(number)
    return f"{exact.scaleb(-(power := int(exact.as_tuple().exponent)))}e{power}"
