"""Columns whose spelling pandas' number parser discards, such as 01234, 1.050 and the code NA."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from mmdapps.io.values import MAX_EXACT_INTEGER, classify_digits, decimal_marks

CODE = re.compile("[A-Z]{2,5}")  # a country, a currency or a region
TextReader = Callable[[list[int]], pd.DataFrame]  # column indices to their cells as written


def restore_spelling(
    cells: pd.DataFrame, body: bytes, sep: str, marks: set[str], read_text: TextReader
) -> None:
    """Replace each column of `cells` by its text where the numbers alone lose information.

    `body` is the file's data. `marks` holds the decimal marks that its first rows prove, and
    receives those that later rows prove. A column is read again only if its values allow a loss.
    """
    integers, floats = [], []
    oversized: list[int] = []
    has_possible_groups = False
    for index, (_, column) in enumerate(cells.items()):
        if column.dtype.kind in "iu":
            integers.append(index)
        elif column.dtype.kind == "f":
            floats.append(index)
            numbers = column.to_numpy()
            if marks and (numbers[:20] > np.floor(numbers[:20])).any():
                continue
            numbers = np.abs(numbers[~np.isnan(numbers)])
            integer_mask = numbers == np.floor(numbers)
            if integer_mask.all() and len(numbers):
                (oversized if numbers.max() >= MAX_EXACT_INTEGER else integers).append(index)
            has_possible_groups |= bool(integer_mask.any() and numbers.max() < 1000)
        elif column.dtype == object and pd.api.types.infer_dtype(column) == "integer":
            oversized.append(index)  # Python integers, beyond 64 bits
    if integers and not _has_field(body, sep, rb"0\d++"):
        integers = []
    has_possible_groups = has_possible_groups and not marks and b"." in body
    if not (has_possible_groups and _has_field(body, sep, rb"[-+\d]\d{0,3}+")):
        floats = []
    if not (indices := sorted({*integers, *oversized, *floats})):
        return
    text = read_text(indices)
    for index in indices:
        parsed = cells.iloc[:, index]
        column = text[index].where(parsed.notna())
        is_ambiguous = index in floats and _mixes_marked_and_unmarked(column, parsed)
        if parsed.dtype == object or is_ambiguous or classify_digits(column):
            cells.isetitem(index, column)
    if any(cells.dtypes.iloc[index].kind == "O" for index in floats):
        marks.update("." for index in floats if decimal_marks(text[index]) == ["."])


def _has_field(body: bytes, sep: str, pattern: bytes) -> bool:
    """Return True if a field or word under the first line of `body` matches `pattern`."""
    delimiters = f'{sep} \t"'.encode()
    table = bytes.maketrans(delimiters, b"\n" * len(delimiters))
    field = re.compile(rb"\n%b\n" % pattern)
    return field.search(body.translate(table) + b"\n", body.index(b"\n")) is not None


def _mixes_marked_and_unmarked(text: pd.Series, numbers: pd.Series) -> bool:
    is_unmarked = (re.search("[.e]", cell) is None for cell in text[numbers == np.floor(numbers)])
    return any(is_unmarked) and any("." in cell for cell in text.dropna().to_numpy())


def find_masked_codes(cells: pd.DataFrame, body: bytes, read_text: TextReader) -> dict[int, int]:
    """Count the cells NA that became missing, by the index of each column of upper-case codes."""
    if b"NA" not in body:
        return {}
    indices = [
        index
        for index, dtype in enumerate(cells.dtypes)
        if dtype.kind == "O" and _has_codes_and_missing_cells(cells.iloc[:, index])
    ]
    if not indices:
        return {}
    text = read_text(indices)
    masks = {index: (text[index] == "NA") & cells.iloc[:, index].isna() for index in indices}
    return {index: int(mask.sum()) for index, mask in masks.items() if mask.any()}


def _has_codes_and_missing_cells(column: pd.Series) -> bool:
    if not column.hasnans:
        return False
    labels = column.dropna().iloc[:1000].unique()[:50]
    return any(isinstance(label, str) and CODE.fullmatch(label.strip()) for label in labels)
