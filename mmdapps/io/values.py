"""Numbers as people spell them. A column with two readings is refused."""

import re
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from mmdapps.core.text import MISSING_MARKER, join_cells, normalize_symbols
from mmdapps.times.text import is_date_cell

# These are missing in any column; the marks of MISSING_MARKER only among numbers and dates.
ABSENT = ["", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "#N/A", "<NA>"]
SIZES = {"%": "e-2", "K": "e3", "M": "e6", "B": "e9"}
CURRENCY_SIGNS = [*"$€£¥₹", "zł", "kr"]
MAX_EXACT_INTEGER = 2**53  # float64 skips integers from here on
PADDED_INTEGER = re.compile(r"0\d+")


def _number(decimal: str) -> str:
    group = "[, '’]" if decimal == "." else "[. '’]"
    digits = rf"(?:\d+|[1-9]\d{{0,2}}(?:,\d\d)*(?:{group}\d{{3}})+)"
    size = rf"(?:{digits}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?|inf"
    amount = rf"[-+]?(?:[$€£¥₹] ?)?-?(?:{size})(?: ?(?:[%$€£]|(?-i:[KMB])|zł|kr))?"
    return rf"{amount}|\$?\({amount}\)"


_KINDS = re.compile(
    rf"(?P<missing>{MISSING_MARKER})|(?P<number>{_number('.')}|{_number(',')})",
    re.IGNORECASE,
)
_ONES = str.maketrans("0123456789\0", "11111111110")
_STRAY = {m: re.compile(rf"(?im)^(?!(?:{_number(m)}|{MISSING_MARKER})$).+") for m in ".,"}


@lru_cache(maxsize=4096)
def kind(cell: Any) -> str:
    """One of "missing", "number", "date" and "word"."""
    text = normalize_symbols(str(cell)).strip()
    if match := _KINDS.fullmatch(text):
        return str(match.lastgroup)
    return "date" if is_date_cell(text) else "word"


def refusal(column: pd.Series, wrong: Any, problem: str) -> ValueError:
    """An error about the first wrong cell. A column's index holds its line numbers."""
    first = column[np.asarray(wrong)].head(1)
    line, cell = first.index[0], str(first.iloc[0])[:60]
    return ValueError(f"line {line} has {cell!r} in column {column.name!r}, {problem}")


def _shapes(text: str) -> str:
    """The distinct lines once every digit is 1. A million cells have only a few shapes."""
    return "\n".join(set(text.translate(_ONES).split("\n")))


def decimal_marks(column: pd.Series | list[str]) -> list[str]:
    """The decimal marks under which every cell is a number."""
    text = _shapes(re.sub(r"0(?<![\d.,]0)", "\0", join_cells(column)))  # no thousands after 0
    # Without a fraction anywhere, 3M and 6M are labels.
    if any(size in text for size in "KMB") and not re.search(r"[.,]\d+ ?[KMB]", text):
        return []
    return [mark for mark in ".," if not _STRAY[mark].search(text)]


def strays(column: pd.Series, marks: list[str], decimal: str | None) -> Any:
    """Cells unlike the rest: a word, 2.5 among 1.5%, or 5,621 among 5.42. `marks` suit them all."""
    text = join_cells(column)
    if not marks:
        rules = [_STRAY[mark] for mark in decimal or ".,"]
    elif "%" in text:
        rules = [re.compile("[^%]*[1-9][^%]*$")]
    elif not decimal and "." in text and "," in text and not re.search(r"[.,]\d+[.,]", text):
        rules = [re.compile(".*," if marks[0] == "." else r".*\d\.")]
    else:
        return []
    return min(([bool(rule.match(cell)) for cell in text.split("\n")] for rule in rules), key=sum)


def to_numbers(column: pd.Series, decimal: str) -> pd.Series:
    text = join_cells(column).replace("," if decimal == "." else ".", "").replace(decimal, ".")
    shapes = _shapes(text).split("\n")
    absent = {shape.replace("1", "0"): "nan" for shape in shapes if kind(shape) == "missing"}
    text = "\n".join([absent.get(cell, cell) for cell in text.split("\n")]) if absent else text
    for old, new in {**dict.fromkeys([*" '’)", *CURRENCY_SIGNS], ""), "(": "-", **SIZES}.items():
        text = text.replace(old, new)
    cells = text.split("\n")
    numbers = np.array(cells, dtype=float)
    if all(re.fullmatch("[-+]?1+", shape) for shape in shapes):
        if np.abs(numbers).max() < MAX_EXACT_INTEGER:
            numbers = numbers.astype(int)
        elif (integers := pd.to_numeric(cells, errors="coerce")).dtype.kind in "iu":
            numbers = integers
    return pd.Series(numbers, column.index, name=column.name)


def check_currency(column: pd.Series) -> None:
    """Raise ValueError if the amounts in the text `column` have different currency signs."""
    text = join_cells(column)
    if len(signs := sorted((sign for sign in CURRENCY_SIGNS if sign in text), key=text.find)) > 1:
        problem = f"but earlier amounts are in {signs[0]}. Convert to one currency, or pass text=."
        raise refusal(column, [signs[1] in cell for cell in text.split("\n")], problem)


def suggests_thousands(column: pd.Series) -> bool:
    """Return True if the point in cells such as 1.050 may group thousands, given others like 987.

    Every marked cell of `column` must be valid under both decimal marks.
    """
    text = re.sub(r"[^\d.\n]", "", re.sub(r"(?im)^.*(?:\de|[KMB]$).*", "", join_cells(column)))
    cells = [cell for cell in text.split("\n") if cell.strip(".")]
    marked = [cell for cell in cells if "." in cell]
    unmarked = np.array([cell for cell in cells if "." not in cell], dtype=float)
    if not marked or not len(unmarked) or unmarked.max() >= 1000:
        return False
    # A program that writes 987 rather than 987.000 also writes 1.05 rather than 1.050.
    if any(cell.endswith("0") for cell in marked):
        return True
    # Otherwise the thousands must bring the two groups closer on a logarithmic scale.
    return bool(np.median(unmarked) > 1000**0.5 * np.median(np.array(marked, dtype=float)))


def classify_digits(column: pd.Series) -> str | None:
    """Classify a text column of integers whose digits a conversion to numbers would change.

    Returns "padded" for 00 to 59, which are usually months, hours or minutes; "identifier" for
    other leading zeros and for integers that no NumPy dtype holds exactly; and None otherwise.
    """
    if _has_other_numbers(join_cells(column.iloc[:20]), r"-?\d+"):
        return None
    distinct = column.drop_duplicates()
    text = f"\n{join_cells(distinct)}\n"
    if re.search(r"\n0\d+\n", text):
        if _has_other_numbers(text, r"\d+"):
            return None
        return "identifier" if re.search(r"\n(?:\d{3}|[6-9]\d)", text) else "padded"
    # Up to 15 significant digits, such as 10**20 written in full, survive in float64.
    long_cells = re.finditer(r"\n-?\d{15}\d*[1-9]0*(?=\n)", text)
    if not any(abs(float(match[0])) >= MAX_EXACT_INTEGER for match in long_cells):
        return None
    is_exact = pd.to_numeric(distinct, errors="coerce").dtype.kind in "iu"
    return None if is_exact or _has_other_numbers(text, r"-?\d+") else "identifier"


def _has_other_numbers(text: str, pattern: str) -> bool:
    """Return True if a line of `text` is a number that does not match `pattern`."""
    shapes = _shapes(text).split("\n")
    return any(not re.fullmatch(pattern, shape) and kind(shape) == "number" for shape in shapes)
