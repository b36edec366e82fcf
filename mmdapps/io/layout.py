"""Where the table is in delimited text: its separator, its header and its last row."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd

from mmdapps.core.checks import check_choice, check_count
from mmdapps.core.text import normalize_name
from mmdapps.io.spelling import find_masked_codes, restore_spelling
from mmdapps.io.values import ABSENT, decimal_marks, kind
from mmdapps.times.parsing import DATE_NAMES

SAMPLE = 120  # rows that show the layout; types and widths are checked on every row
VALUES = ("number", "date")
TOTAL = re.compile(r"(?i)\W*(grand total|totals?|sum|summe|gesamt|mean|average|highest:.*)\W*")
REMARK = re.compile("^#|^sep=|:$")
QUOTED_COMMA = re.compile(r'"[^",\d]{0,3}[\d.]+,\d')
YEAR = re.compile(r"1[89]\d\d|20\d\d|2100")
NEAR_YEAR = re.compile(r"[12][,. ]?\d{3}(?:[.,]\d*)?")  # 1000 to 2999 in any spelling
Rows = dict[int, list[str]]  # cells by line number
Kinds = dict[int, str]  # "number" or "date", by position


@dataclass(kw_only=True)
class Options:
    """See `read_table`."""

    sep: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    date_format: str | None = None
    header: int | None = None
    sheet: str | int | None = None
    encoding: str = "utf-8"
    na_values: Sequence[Any] = ()
    text: Sequence[Any] = ()
    ragged: bool = False

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, [".", ",", None])
        check_choice("dayfirst", self.dayfirst, [True, False, None])
        if self.header is not None:
            check_count("header", self.header, 0)
        if len(self.sep or ",") != 1:
            raise ValueError(f'sep must be one character, such as ";" or " ", not {self.sep!r}.')
        self.na_values, self.text = (
            [given] if np.isscalar(given) else list(given) for given in (self.na_values, self.text)
        )
        self.text = list(map(str, self.text))  # a column named 2019 has the name "2019"


@dataclass
class Sheet:
    """A table's cells, indexed by line number. Only plain numbers are converted yet."""

    cells: pd.DataFrame
    sep: str = ","
    title: str = ""
    ticker: str = ""
    marks: set[str] = field(default_factory=set)  # decimal marks that its first rows prove
    notes: list[str] = field(default_factory=list)


def _reader(data: bytes, sep: str) -> Any:
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="\n")
    return csv.reader(lines, delimiter=sep, skipinitialspace=True)


def _sample(data: bytes, sep: str, start: int) -> Rows:
    rows = ((n, list(map(str.strip, row))) for n, row in enumerate(_reader(data, sep), 1))
    return dict(islice(((n, row) for n, row in rows if n >= start and any(row)), SAMPLE))


def _separator(data: bytes, start: int) -> str:
    """The first mark that splits rows into values. Commas come late: numbers hold them too."""
    samples = {sep: _sample(data, sep, start).values() for sep in "\t;|, "}
    parted = {sep: [row for row in rows if len(row) > 1] for sep, rows in samples.items()}
    counts = {sep: sum(map(_has_value, rows)) for sep, rows in parted.items()}
    spaced, whole = counts.pop(" "), samples["\t"]
    rivals = [sum(kind(row[0]) in VALUES for row in whole), *(len(parted[sep]) for sep in counts)]
    if spaced > max(2 * max(rivals), len(whole) / 2):
        return " "
    if not any(counts.values()):
        counts = {sep: len(parted[sep]) for sep in counts}
    return next((sep for sep in counts if 2 * counts[sep] > max(counts.values())), ",")


def _has_value(row: list[str]) -> bool:
    return any(kind(cell) in VALUES for cell in row)


def _is_spoilt(row: list[str]) -> bool:
    """Digits and no letter, as in "<0.1", are data gone wrong, and never a note or units."""
    text = "".join(row)
    return any(map(str.isdigit, text)) and not any(map(str.isalpha, text))


def _value_columns(rows: Rows) -> Kinds:
    """The columns that mostly hold numbers or dates, by position."""
    valued = [row for row in reversed(rows.values()) if _has_value(row)]  # later rows win ties
    width = mode(map(len, valued)) if valued else 0
    columns = zip(*(map(kind, row) for row in valued if len(row) == width), strict=True)
    usual = (mode([k for k in kinds if k != "missing"] or ["missing"]) for kinds in columns)
    return {j: found for j, found in enumerate(usual) if found in VALUES}


def _tally(row: list[str], columns: Kinds) -> tuple[int, int]:
    """How many of a row's cells suit their column of values, and how many do not."""
    kinds = [(kind(row[j]), wanted) for j, wanted in columns.items() if j < len(row)]
    return sum(k == w for k, w in kinds), sum(k not in (w, "missing") for k, w in kinds)


def _has_year_names(rows: Rows, line: int) -> bool:
    """Return True if the values on `line` are years that name columns, and not a row of data."""
    row = rows[line]
    indices = [j for j, cell in enumerate(row) if kind(cell) in VALUES]
    if not all(YEAR.fullmatch(row[j]) for j in indices):
        return False
    steps = np.diff([int(row[j]) for j in indices])
    if not ((steps > 0).all() or (steps < 0).all()):
        return False
    selected = {n: [r[j] for j in indices] for n, r in rows.items() if len(r) > indices[-1]}
    for n in range(line):  # a row above with a distinct name for each year is the header
        names = [cell for cell in rows.get(n, []) if cell]
        is_named = n in selected and all(kind(cell) == "word" for cell in selected[n])
        if is_named and len(set(names)) == len(names) <= len(row):
            return False
    below = [cells for n, cells in selected.items() if n > line]
    if not below:
        return False
    if len(indices) > 2 and (np.abs(steps) == 1).all():
        return 2 * sum(all(map(YEAR.fullmatch, cells)) for cells in below) < len(below)
    if len(indices) == 1 and (len(row) == 1 or any(cells[0].isdigit() for cells in below)):
        return False
    columns = zip(*below, strict=True)
    return all(4 * sum(map(bool, map(NEAR_YEAR.fullmatch, c))) <= len(c) for c in columns)


def _header(rows: Rows, columns: Kinds, header: int | None) -> tuple[int, int]:
    """The line of the names, 0 if there is none, and the first line that is surely data."""
    tallies = {n: _tally(row, columns) for n, row in rows.items() if n != header}
    clean = [n for n, (fit, unfit) in tallies.items() if fit and not unfit]
    first = next((n for n in clean if tallies[n][0] > 1), clean[0] if clean else 0)
    if header is not None or not first:
        return (min(rows) if header is None else header), first or min(rows)
    if _has_year_names(rows, first):
        return first, next((n for n in clean if n > first), first)

    def merit(n: int) -> tuple[int, bool, bool]:
        names = {cell for cell in rows[n][: len(rows[first])] if not cell.startswith(("(", "["))}
        return len(names), not tallies[n][0], bool(DATE_NAMES & set(map(normalize_name, names)))

    if above := [n for n in reversed(rows) if n < first and tallies[n][1]]:
        line = max(above, key=merit)
        rival = line - 1
        if rival in above and merit(rival) == merit(line) and not REMARK.search(rows[rival][0]):
            raise ValueError(f"two lines may hold the names. Pass header={rival} or header={line}.")
        return line, first
    top = next(n for n in rows if tallies[n][0])
    if any(kind(cell) in VALUES and not cell.isdigit() for cell in rows[top]):
        return 0, top
    if rows[top][0]:
        raise ValueError(f"line {top} may hold names or data. Pass header={top}, or header=0.")
    return top, first


def _two_levels(sheet: Sheet, rows: Rows) -> tuple[list[str], int] | None:
    """yfinance's names and their last line: a row of fields, one of tickers, and often "Date"."""
    lines = list(rows)[:8]
    for one, two, three in zip(lines, lines[1:], lines[2:], strict=False):
        upper, lower, (label, *rest) = rows[one], rows[two], rows[three]
        named = (
            normalize_name(label) in DATE_NAMES and not any(rest) and len(rest) + 1 == len(lower)
        )
        levels = {normalize_name(upper[0]), normalize_name(lower[0])} == {"price", "ticker"}
        if named or (levels and kind(label) != "word"):
            fields, tickers = upper[1:], lower[1:]
            for j in range(1, min(len(fields), len(tickers))):
                if tickers[j] and not fields[j]:  # a workbook's merged cells
                    fields[j] = fields[j - 1]
            if "close" in map(normalize_name, lower) or normalize_name(lower[0]) == "price":
                fields, tickers = tickers, fields
            if len(set(tickers) - {""}) == 1:
                sheet.ticker, tickers = max(tickers), [""] * len(fields)
            names = [f"{a} {b}".strip() for a, b in zip(fields, tickers, strict=False)]
            first = label if named else "Date" if kind(label) == "date" else ""
            return [first, *names], three if named else two
    return None


def _names(sheet: Sheet, rows: Rows, columns: Kinds, header: int | None) -> tuple[list[str], int]:
    """The names, and the last line above the data."""
    if found := header != 0 and _two_levels(sheet, rows):
        return found
    line, first = _header(rows, columns, header)
    if not line:
        sheet.notes.append("there is no header, so the columns are numbered")
        return [f"column{j + 1}" for j in range(len(rows[first]))], first - 1
    if line > min(rows):
        sheet.notes.append(f"the header is line {line}, and the lines above it were left out")
    if header is None and all(YEAR.fullmatch(c) or kind(c) not in VALUES for c in rows[line]):
        sheet.notes += [f"the years on line {line} were read as names"] * _has_value(rows[line])
    names = [re.sub(r"^# +|\s+", " ", name).strip() for name in rows[line]]
    while line + 1 < first and (row := rows.get(line + 1)):
        fit, unfit = _tally(row, columns)
        if fit or not unfit or _is_spoilt(row):
            break
        line += 1
        sheet.notes.append(f"line {line} was taken for units and left out")
    widened = [row[0] for n, row in rows.items() if n > line and len(row) == len(names) + 1]
    if sheet.sep != "," and widened[:3] == ["1", "2", "3"]:
        names.insert(0, "")  # R's write.table has no name above the row numbers
    while not names[-1] and any(j >= len(names) - 1 for j in columns):
        names.pop()  # numbers under no name have spilt over
    return names, line


def _outside(data: bytes, sheet: Sheet, columns: Kinds, names: list[str]) -> list[int]:
    """The lines under the header that are not rows of this table."""
    cells = sheet.cells
    odd = np.ones(len(cells), dtype=bool)
    for j in sorted(columns, key=lambda j: cells[j].dtype.kind not in "iuf"):
        if cells[j].dtype.kind in "iuf":
            odd &= cells[j].isna().to_numpy()
        else:
            odd[odd] = [kind(cell) != columns[j] for cell in cells[j][odd].tolist()]
    if not columns:
        odd = cells.isna().all(axis=1).to_numpy(copy=True)
    if len(years := [j for j in columns if YEAR.fullmatch(names[j])]) > 1:  # a repeated header
        numbers = cells[years].apply(pd.to_numeric, errors="coerce")
        odd |= (numbers == [int(names[j]) for j in years]).all(axis=1).to_numpy()
    for i in np.flatnonzero(~odd)[-2:]:
        label = str(cells.iat[i, 0])
        odd[i] = bool(TOTAL.fullmatch(label)) and (cells[0] == label).sum() == 1
    wanted = set(cells.index[odd].tolist())
    numbered = islice(enumerate(_reader(data, sheet.sep), 1), max(wanted, default=0))
    rows = {n: list(map(str.strip, row)) for n, row in numbered if n in wanted}
    last = cells.index[~odd].max() if not odd.all() else 0
    skipped: list[int] = []
    pause, titled = 0, False  # where the empty or worded lines just above began
    for n, row in rows.items():
        filled = [cell for cell in row if cell]
        pause, titled = (pause, titled) if n - 1 in rows else (0, False)
        # Beside a column of text, "Ada,,oops" is a row unless it stands apart or stops short.
        labelled = any(cell and j not in columns for j, cell in enumerate(row[: len(names)]))
        apart = pause or len(row) != len(names) or not labelled
        worded = bool(apart and (labelled or _tally(row, columns)[1])) and not _is_spoilt(row)
        again = filled == [name for name in names if name]
        heads = again or (worded and len(filled) > 1)
        if not filled:
            if row != [""] or len(names) > 1:  # a lone "" is a missing value
                skipped.append(n)
        elif (again and not titled) or (worded and row[0].startswith("#")):
            skipped.append(n)
        elif n < last and pause and heads and n + 1 not in rows:
            sheet.notes.append(f"only the first table was read; pass header={n} for the next")
            return [*skipped, *range(pause, cells.index.stop)]
        elif n > last and (worded or TOTAL.fullmatch(row[0])):
            sheet.notes.append(f"the lines from {n} on ({filled[0][:40]!r}) were left out")
            return [*skipped, *range(n, cells.index.stop)]
        else:
            titled |= worded
        pause = (pause or n) if worded or not filled else 0
    return skipped


def split(text: str, sep: str | None, given: Options) -> Sheet:
    """Find the table in `text`."""
    header, decimal, absent = given.header, given.decimal, list(map(str, given.na_values))
    data = text.rstrip("\n ").encode()
    sep = sep or _separator(data, header or 1)
    rows = _sample(data, sep, header or 1)
    if not rows or (header and header not in rows):
        raise ValueError(f"line {header} is empty." if rows else "there is no table in it.")
    rows = {n: ["NA" if cell in absent else cell for cell in row] for n, row in rows.items()}
    columns, sheet = _value_columns(rows), Sheet(pd.DataFrame(), sep)
    names, start = _names(sheet, rows, columns, header)
    above = _reader(data, sep)  # a quoted cell may span lines
    sheet.title = "\n".join(map(sep.join, islice(above, start)))[:2000]
    width = len(names)
    # pandas is quick but does not doubt 5,621 or 5.621, so it converts only if the mark is proved.
    sample = [row for n, row in rows.items() if n > start and not _tally(row, columns)[1]]
    numeric = [j for j, wanted in columns.items() if wanted == "number"]
    marks = [decimal_marks([row[j] for row in sample if j < len(row)]) for j in numeric]
    sheet.marks = {decimal} if decimal else {found[0] for found in marks if len(found) == 1}
    comma = QUOTED_COMMA.search(text) if sep == "," else sep == ";" or re.search(r",\d", text)
    doubt = comma and len(sheet.marks) != 1
    kept = [j for j, name in enumerate(names) if doubt or name in given.text]
    # pandas takes the width from the first line, which may be a short one.
    offset = sum(map(len, islice(io.BytesIO(data), above.line_num)))
    body = f"{sep.join(map(str, range(width)))}\n".encode() + data[offset:]
    markers: Any = [*ABSENT, *absent]
    if given.text:
        text_markers = ["", *absent]
        markers = {
            str(j): text_markers if n in given.text else markers for j, n in enumerate(names)
        }

    def read(indices: Sequence[int], text_indices: list[int], na_values: Any) -> pd.DataFrame:
        cells = pd.read_csv(
            io.BytesIO(body),
            sep=sep,
            decimal="," if sheet.marks == {","} else ".",
            usecols=indices,
            index_col=False,
            skiprows=[n - start for n in skipped] or None,
            dtype=dict.fromkeys(map(str, text_indices), object),
            na_values=na_values,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
        numbers = pd.RangeIndex(start + 1, start + 1 + len(cells) + len(set(skipped)))
        cells.index = numbers.difference(skipped) if skipped else numbers
        cells.columns = list(indices)
        return cells

    def read_text(indices: list[int]) -> pd.DataFrame:
        return read(indices, indices, [""])

    skipped: list[int] = []
    sheet.cells = read(range(width), kept, markers)
    if skipped := _outside(data, sheet, {j: k for j, k in columns.items() if j < width}, names):
        sheet.cells = read(range(width), kept, markers)
        if width == 1:
            sheet.notes.append(f"{len(skipped)} line(s) with no value were left out")
    restore_spelling(sheet.cells, body, sep, sheet.marks, read_text)
    if "NA" not in absent:
        for j, cell_count in find_masked_codes(sheet.cells, body, read_text).items():
            sheet.notes.append(
                f"{cell_count} cell(s) 'NA' among the codes in {names[j]!r} were read as missing; "
                f"if NA is a code, pass text=[{names[j]!r}]"
            )
    sheet.cells.columns = names
    # With no row short and no separator to spare, no row can be long.
    spare = body.count(sep.encode()) - (width - 1) * (len(sheet.cells) + 1)
    if spare or sheet.cells.iloc[:, -1].hasnans:
        _check_widths(data, sheet, given.ragged)
    return sheet


def _check_widths(data: bytes, sheet: Sheet, ragged: bool) -> None:
    """A field too many or too few moves the values after it under the wrong names."""
    width = sheet.cells.shape[1]
    named = max((j + 1 for j, name in enumerate(sheet.cells) if name), default=1)
    for n, row in enumerate(_reader(data, sheet.sep), 1):
        if len(row) == width or n not in sheet.cells.index:
            continue
        problem = f"line {n} has {len(row)} fields, but the header has {named} names."
        if any(map(str.strip, row[width:])):
            raise ValueError(
                f"{problem} If {sheet.sep!r} is also the decimal mark or stands in a cell, save "
                "the file with another separator or with quotes. Otherwise pass sep= or header=."
            )
        if len(row) < named and not ragged:
            raise ValueError(f"{problem} If only its last cells are missing, pass ragged=True.")
