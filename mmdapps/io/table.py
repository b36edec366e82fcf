"""A CSV, TSV, Parquet or Excel file as a data frame."""

import csv
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mmdapps.core.checks import check_choice, check_limit
from mmdapps.core.text import MISSING_MARKER, escape_control_characters, normalize_name
from mmdapps.io import date_columns, values
from mmdapps.io.layout import Options, Sheet, split
from mmdapps.times.errors import TimeParseError
from mmdapps.times.parsing import DATE_NAMES, has_date_name, parse_times
from mmdapps.times.text import has_date_shape, is_intraday
lazy from mmdapps.io.excel import read_excel
lazy from mmdapps.io.parquet import read_parquet

EXCEL, PARQUET = (".xlsx", ".xlsm"), (".parquet", ".pq")
MOST_BYTES, MOST_EXCEL_BYTES = 5 * 10**8, 5 * 10**7
KINDS = {"M": "date", "i": "number", "u": "number", "f": "number"}  # by dtype
FRENCH_MISSING, ROW_LABELS = [-99.99, -999], ("", "rownames")
DATE_REMEDY = "Correct it, or pass date_format=, na_values= or, if it holds no dates, text=."
File = str | os.PathLike[str]


@dataclass
class Source(Options):
    """A file and how to read it. Columns are converted on demand, so unused ones cannot fail."""

    path: Path

    @cached_property
    def table(self) -> Sheet:
        path, suffix = self.path, self.path.suffix.lower()
        if not path.is_file():
            cause = "this is a folder, not a file" if path.is_dir() else "there is no such file"
            raise ValueError(f"{cause}. Pass the path of a file on this computer.")
        if suffix in (".xls", ".ods", ".zip", ".gz"):
            raise ValueError(f"{suffix} is not read. Unpack it, or save it as CSV or .xlsx.")
        limit = MOST_EXCEL_BYTES if suffix in EXCEL else MOST_BYTES
        check_limit("its size in bytes", path.stat().st_size, limit, "Split it.")
        if suffix in PARQUET:
            table = Sheet(read_parquet(path, self.na_values))
        elif suffix in EXCEL:
            table = read_excel(path, self)
        else:
            table = split(self._text(), self.sep, self)
        cells = table.cells
        names = ["" if name.startswith("Unnamed: ") else name for name in cells]
        used = [j for j, name in enumerate(names) if name or cells.iloc[:, j].count()]
        cells = cells.iloc[:, used] if len(used) < len(names) else cells
        cells.columns = [names[j] or (f"column{i + 1}" if i else "") for i, j in enumerate(used)]
        if cells.empty:
            raise ValueError("there are no rows under its header.")
        for name, count in Counter(cells.columns).items():
            if count > 1:
                raise ValueError(f"{count} columns are named {name!r}. Rename them in the file.")
        table.cells = cells
        return table

    def _text(self) -> str:
        try:
            return self.path.read_text(self.encoding).removeprefix("\ufeff")
        except UnicodeError, LookupError:
            remedy = 'Pass its encoding, such as encoding="cp1252" or encoding="utf-16".'
            raise ValueError(f"it is not {self.encoding} text. {remedy}") from None

    @property
    def _is_typed(self) -> bool:
        """Whether the file states its column types, so that text is never converted to numbers."""
        return self.path.suffix.lower() in PARQUET

    @cached_property
    def _formatted_names(self) -> set[str]:
        """The names of the columns that follow `date_format`."""
        if not self.date_format:
            return set()
        columns = {n: c for n, c in self.table.cells.items() if c.dtype.kind in "iufO"}
        names = columns.keys() - self.text
        return {n for n in names if date_columns.matches_format(columns[n], self.date_format)}

    @cached_property
    def _cell_kinds(self) -> dict[str, str]:
        return {}

    @cached_property
    def _digit_kinds(self) -> dict[str, str | None]:
        return {}

    def classify_digits(self, name: str) -> str | None:
        """Return "identifier", "padded" or None, as `values.classify_digits` does."""
        if name not in self._digit_kinds:
            column = self.table.cells[name]
            is_text = column.dtype.kind == "O" and not self._is_typed
            digit_kind = values.classify_digits(column) if is_text else None
            is_index = name.casefold() in ROW_LABELS
            self._digit_kinds[name] = "identifier" if digit_kind and is_index else digit_kind
        return self._digit_kinds[name]

    def kind(self, name: str) -> str:
        """What most of a column's distinct cells are: "number", "date" or "word".

        Identifiers such as 01234 are words.
        """
        if name in self._formatted_names:
            return "date"
        kind = self.classify_cells(name)
        if kind != "number" or self.table.cells[name].dtype.kind != "O":
            return kind
        return "word" if self._is_typed or self.classify_digits(name) == "identifier" else kind

    def classify_cells(self, name: str) -> str:
        """Return the kind that most cells look like, in a sample of the column."""
        if name not in self._cell_kinds:
            self._cell_kinds[name] = self._classify_sample(name)
        return self._cell_kinds[name]

    def _classify_sample(self, name: str) -> str:
        column = self.table.cells[name]
        if name in self.text or column.dtype.kind != "O":
            return KINDS.get(column.dtype.kind, "word")
        if self._is_typed and column.dtype == object:  # nested values, bytes or times of day
            return "word"
        if (sample := column.iloc[:: len(column) // 200 + 1].dropna()).size < 50:
            sample = column.dropna().drop_duplicates().head(200)
        kinds = Counter(map(_classify_cell, set(map(str, sample.tolist()))))
        del kinds["missing"]
        # Codes such as ticket numbers mix digits and words freely; measurements do not.
        if kinds["word"] > 3 + kinds.total() // 10 or 2 * kinds["word"] >= kinds.total() > 0:
            return "word"
        return kinds.most_common(1)[0][0] if kinds else "number"

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that some column of the file proves."""
        cells = self.table.cells
        spelt = [n for n in cells if cells[n].dtype.kind == "O" and self.kind(n) == "number"]
        found = [values.decimal_marks(cells[name]) for name in spelt]
        return self.table.marks | {marks[0] for marks in found if len(marks) == 1}

    def numbers(self, name: str) -> pd.Series:
        column = self.table.cells[name]
        if self.classify_digits(name) == "padded":  # few distinct cells, so convert each once
            distinct_numbers = self._spelt_numbers(column.drop_duplicates())
            column = distinct_numbers.iloc[column.factorize(use_na_sentinel=False)[0]]
            column = column.set_axis(self.table.cells.index)
        elif column.dtype.kind not in "iuf":
            column = self._spelt_numbers(column)
            if self.in_percent(name):
                self.table.notes.append(f"the percentages in {name!r} were divided by 100")
        if re.search("-99[.,]99", self.table.title):
            column = column.mask(column.isin(FRENCH_MISSING))
            self.table.notes.append("-99.99 and -999 mean missing, as its title says")
        return column

    def _spelt_numbers(self, column: pd.Series) -> pd.Series:
        marks = [m for m in values.decimal_marks(column) if self.decimal in (None, m)]
        if any(wrong := values.strays(column, marks, self.decimal)):
            remedy = "Correct it, or pass decimal=, na_values= if it means missing, or text=."
            raise values.refusal(column, wrong, f"which is not a number like the rest. {remedy}")
        values.check_currency(column)
        if len(marks) == 2 and self._marks != {"."}:
            if self._marks == {","}:
                return values.to_numbers(column, ",")
            marked = column.astype(str).str.contains(r"\d[.,]\d", na=False)
            doubtful = self.table.sep == ";" or self._marks
            if marked.any() and (
                doubtful or "," in column[marked].iloc[0] or values.suggests_thousands(column)
            ):
                problem = 'where the mark may be decimal or for thousands. Pass decimal="," or ".".'
                raise values.refusal(column, marked, problem)
        return values.to_numbers(column, marks[0]) if marks else column

    def dates(self, name: str) -> pd.Series:
        column = self.table.cells[name]
        if column.dtype.kind == "M":
            local_times = column.dt.tz_localize(None)
            if column.dt.tz is None or not is_intraday(local_times):
                return local_times
            # Local times would repeat or skip an hour where the offset changes.
            has_one_offset = (local_times - column.dt.tz_convert(None)).nunique() == 1
            return local_times if has_one_offset else self._convert_to_utc(column)
        # A format that other columns follow does not apply to one in another spelling.
        has_format = name in self._formatted_names or not self._formatted_names
        date_format = self.date_format if has_format else None
        is_number = not date_format and self.classify_cells(name) == "number"
        # Leading zeros must reach the parser.
        if is_number and not (column.dtype.kind == "O" and values.classify_digits(column)):
            column = self.numbers(name)
        if not column.count():
            raise ValueError(f"column {name!r} has no dates.")
        options: Any = {"dayfirst": self.dayfirst, "date_format": date_format}
        try:
            times = parse_times(column, required=True, notes=self.table.notes, **options)
        except TimeParseError as error:
            remedy = DATE_REMEDY
            if error.is_ambiguous:
                remedy = "Pass dayfirst=True, dayfirst=False or date_format=."
            column, row_mask = self.table.cells[name], np.arange(len(column)) == error.row
            raise values.refusal(column, row_mask, f"{error.problem}. {remedy}") from None
        dates = pd.Series(times, column.index, name=name)
        if times.tz is not None and is_intraday(dates):
            dates = self._convert_to_utc(dates)
        return dates.dt.tz_localize(None).dt.as_unit("us")

    def _convert_to_utc(self, times: pd.Series) -> pd.Series:
        self.table.notes.append("times with offsets were converted to UTC")
        return times.dt.tz_convert(None)

    def holds_dates(self, name: str) -> bool:
        """Return True if a column is named like dates and its numbers or text confirm that."""
        if self.date_format and not self._formatted_names:
            return normalize_name(name) in DATE_NAMES
        if not has_date_name(name):
            return False
        column = self.table.cells[name]
        if self.classify_cells(name) != "number":
            return column.dtype.kind == "O" and date_columns.has_date_text(column)
        is_text = self.kind(name) == "word"  # digits that stay text unless they are dates
        numbers = pd.to_numeric(column, errors="coerce") if is_text else self.numbers(name)
        return date_columns.has_date_numbers(numbers)

    def in_percent(self, name: str) -> bool:
        column = self.table.cells[name]
        return any(str(cell).endswith("%") for cell in column.iloc[:: len(column) // 50 + 1])


def _classify_cell(cell: str) -> str:
    """Return the kind of `cell`. A date in an unsupported format is a date, not a label."""
    kind = values.kind(cell)
    return "date" if kind == "word" and has_date_shape(cell.strip()) else kind


@contextmanager
def opened(path: File | Source, options: dict[str, Any]) -> Iterator[Source]:
    """The file as a Source, unless it is one. Errors inside the block start with its name."""
    if not isinstance(path, str | os.PathLike | Source):
        raise TypeError(f"Expected the path of a file, not {type(path).__name__}.")
    for name in options:
        check_choice("option", name, [option.name for option in fields(Options)])
    source = path if isinstance(path, Source) else Source(Path(path).expanduser(), **options)
    try:
        yield source
    except (ValueError, OSError, csv.Error) as error:
        message = f"{getattr(path, 'path', path)}: {str(error).strip()}"
        raise ValueError(escape_control_characters(message)) from None


def announce(frame: pd.DataFrame, notes: list[str], quiet: bool) -> pd.DataFrame:
    frame.attrs["notes"] = notes = list(dict.fromkeys(map(escape_control_characters, notes)))
    if notes and not quiet and sys.stderr is not None:  # print(file=None) writes to stdout
        print(*notes, sep="\n", file=sys.stderr)
    return frame


def _converted(source: Source, name: str) -> pd.Series:
    column, kind, notes = source.table.cells[name], source.kind(name), source.table.notes
    if name in source.text:
        return column.infer_objects()
    if kind == "date" or source.holds_dates(name):
        if kind != "date" and not source.date_format and source.classify_cells(name) == "number":
            notes.append(f"the numbers in {name!r} were read as dates")
        return source.dates(name)
    if kind == "number":
        if source.classify_digits(name):
            notes.append(
                f"the two-digit cells in {name!r} were read as numbers; to keep their leading "
                f"zeros, pass text=[{name!r}]"
            )
        return source.numbers(name)
    if pd.api.types.infer_dtype(column) != "string":
        return column
    column = column.infer_objects().str.strip()
    if source.classify_cells(name) == "number" and source.classify_digits(name):
        notes.append(f"{name!r} was kept as text, since numbers would lose some of its digits")
        return column.mask(column.str.fullmatch(MISSING_MARKER, case=False, na=False))
    labels = column.dropna().drop_duplicates()
    if alike := labels[labels.str.casefold().duplicated(keep=False)].tolist():
        notes.append(f"{name!r} has {alike[:4]}, which count as different labels")
    return column


def read_table(path: File, *, quiet: bool = False, **options: Any) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet or Excel file, with numbers as numbers and dates as dates.

    The separator, header, decimal mark and date order are found from the file. Where it has
    two readings, a ValueError names the line and the option that settles it. What was left
    out or decided is printed to stderr unless `quiet`, and kept in `attrs["notes"]`.

    Parameters
    ----------
    path : a local file, as a string or a Path; not an archive, a pattern or a URL.
    sep, decimal : the separator, and "." or ",".
    dayfirst, date_format : whether 01/02/2024 is in February, or a `strptime` format.
    header : the line of the names, counted from 1; 0 if the file has none.
    sheet : the name of an Excel sheet, or its position from 0.
    encoding : "utf-8" unless given.
    na_values : more cells that mean missing.
    text : columns to keep as they are written, "NA" included; an empty cell is missing.
    quiet : whether to print nothing.
    ragged : whether rows may stop short, their last cells being missing.
    """
    with opened(path, options) as source:
        cells, notes = source.table.cells, source.table.notes
        for name in source.text:
            check_choice("text", name, list(cells))
        columns = {name: _converted(source, name) for name in cells}
    frame = pd.DataFrame(columns, copy=False)
    frame.index = pd.RangeIndex(len(frame))
    labels = [name for name in frame if name.casefold() in ROW_LABELS]
    if labels and frame.shape[1] > 1:
        frame = frame.set_index(labels[0]).rename_axis(None)
    return announce(frame, [f"{source.path.name}: {note}." for note in notes], quiet)
