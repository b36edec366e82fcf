"""From the files to the numbers that a model should see: returns, levels, or the table as it is."""

import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mmdapps.cli.arguments import PRICES, READING, Group
from mmdapps.cli.row_order import (
    check_label_order,
    find_time_column,
    get_label_column,
    is_newest_first,
    read_times,
)
from mmdapps.core.checks import check_choice
from mmdapps.core.text import normalize_name
from mmdapps.io.downloads import is_download
from mmdapps.io.price_patterns import looks_like_prices
from mmdapps.io.prices import from_prices, read_prices
from mmdapps.io.row_times import date_column, find_numeric_dates, is_sorted
from mmdapps.io.table import Source, opened, read_table
from mmdapps.results.warnings import listed

COLUMN_OPTIONS = {"sample_weight", "path", "times"}  # each names a column of a table
MIN_IDENTIFIER = 10**15  # integers of 16 digits or more are not measurements


@dataclass
class Data:
    rows: pd.DataFrame  # as the user knows them, for the file of outliers
    values: pd.DataFrame  # the same rows, for the model
    notes: list[str]
    returns: str | None = None  # their kind, if prices were turned into returns


def one_column(data: Data) -> None:
    if data.values.shape[1] > 1:
        names = listed(list(map(repr, data.values)), 30)
        raise ValueError(f"This model is for one column. Choose with column= among {names}.")


def chosen(given: dict[str, Any], *groups: Group) -> dict[str, Any]:
    return {name: given[name] for group in groups for name in group if name in given}


def _open_source(given: dict[str, Any]) -> Source:
    with opened(given["files"][0], chosen(given, READING)) as source:
        source.table  # noqa: B018 - parsed here, so that an error names the file
    return source


def _read_rows(source: Source) -> Data:
    """The whole table. Rows that have no names are counted from 1."""
    file: Any = source  # to parse it only once
    rows = read_table(file, quiet=True)
    if get_label_column(source) is None:
        rows.index += 1
    return Data(rows, rows, list(rows.attrs["notes"]))


def _find_identifiers(rows: pd.DataFrame) -> list[str]:
    integers = rows.select_dtypes("integer").astype(float)
    return list(integers.columns[(integers.abs() >= MIN_IDENTIFIER).any()])


def _note_left_out(data: Data, source: Source, names: list[str]) -> None:
    if names:
        quoted = listed(list(map(repr, dict.fromkeys(names))))
        data.notes.append(f"{source.path.name}: left out the identifiers or dates in {quoted}.")


def table(given: dict[str, Any]) -> Data:
    """The table for a formula, whose `.` does not stand for identifiers or numeric dates."""
    data = _read_rows(source := _open_source(given))
    formula = given["formula"]
    if "." in re.findall(r"[\w.]+", formula):
        numeric = data.rows.select_dtypes("number")
        names = [*_find_identifiers(numeric), *find_numeric_dates(source)]
        names = [name for name in names if name in numeric and name not in given.values()]
        names = [name for name in names if not re.search(rf"\b{re.escape(name)}\b", formula)]
        data.values = data.rows.drop(columns=names) if names else data.rows
        _note_left_out(data, source, names)
    return data


def _prices(given: dict[str, Any], returns: str | None, source: Source | None = None) -> Data:
    options = {"returns": returns, "column": given.get("column")} | chosen(given, PRICES, READING)
    files: Any = [source] if source else given["files"]
    rows = read_prices(files, quiet=True, **options)
    for keyword in COLUMN_OPTIONS & {*given}:
        raise ValueError(f"{keyword}= names a column of a table, and this is a price download.")
    dropped = given.get("drop", [])
    if source and (options["column"] or "price" in map(normalize_name, source.table.cells)):
        # A column of the file that was not read is left out already.
        unread = {*source.table.cells} - {*rows, *(options["column"] or [])}
        dropped = [n for n in dropped if n not in unread or normalize_name(n) == "price"]
    dropped = _named(rows, dropped)
    notes = [*rows.attrs["notes"], *[f"Left out {', '.join(dropped)}."] * bool(dropped)]
    return Data(rows, rows.drop(columns=dropped), notes, options["returns"])


def _named(frame: pd.DataFrame, names: list[str]) -> list[str]:
    """The columns with these names. "algae" will do for "Algae (cells/ml)"."""
    found = []
    for name in names:
        alike = [
            column
            for column in frame
            if normalize_name(column.split("(")[0]) == normalize_name(name)
        ]
        found.append(alike[0] if len(alike) == 1 and name not in frame else name)
        check_choice("column", found[-1], frame.columns)
    return found


def numbers(
    given: dict[str, Any], returns: str | None = "log", needed: bool = False, timed: bool = False
) -> Data:
    """The columns of numbers, by date or, if the model is `timed`, by any column of times.

    A price download becomes `returns`. So do other dated prices, if returns are `needed`. The kind
    of return is recorded in `given`, so that no message advises it.
    """
    if len(given["files"]) > 1 or "holds" in given:
        data = _prices(given, returns)
    else:
        data = _read_one_file(given, returns, needed, timed)
    if data.returns:
        given["returns"] = data.returns
    return data


def _read_one_file(given: dict[str, Any], returns: str | None, needed: bool, timed: bool) -> Data:
    source, asked = _open_source(given), given.get("returns")
    is_table = bool(COLUMN_OPTIONS & {*given}) or "path" in source.table.cells
    is_table |= "price" in map(normalize_name, given.get("drop", []))
    download = is_download(source, given.get("column", []), accept_bare_price=not is_table)
    if download or (asked and date_column(source) is not None) or "frequency" in given:
        return _prices(given, returns if download or needed else None, source)
    data, time = _select_values(source, given, timed or bool(asked))
    if asked or (timed and returns):  # an SDE, which takes levels, sorts its own times
        _order_rows(data, source, given, time)
    rows, values, names = data.rows, data.values, list(data.values)
    if needed and values.index.dtype.kind == "M" and "returns" not in given:
        long = len(names) == 1 and values.index.has_duplicates  # a row for each asset and date
        if long or looks_like_prices(values):
            # Without `column`, read_prices would shorten names such as "Gold Price".
            is_chosen = {"column", "drop"} & {*given} or "price" in normalize_name(" ".join(names))
            column = names if is_chosen or _find_identifiers(rows) else None
            return _prices(given | {"column": column, "drop": []}, returns, source)
    how = "as they are"
    if asked:
        check_choice("returns", asked, ["log", "simple"])
        if values.index.dtype.kind in "iuf" and not values.index.is_monotonic_increasing:
            raise ValueError("Returns need the oldest row first. Sort the file by its row labels.")
        if (values <= 0).any(axis=None):
            raise ValueError("Returns need positive prices. Choose those with column=.")
        made = from_prices(values, asked)[1:]
        data = Data(rows[1:].copy(), made, data.notes, asked)
        data.rows[names] = made.to_numpy()
        how = f"as prices, oldest first, for {asked} returns"
    times = "" if time is None else f", at the times in {repr(time) if time else 'column 1'}"
    taken = listed(list(map(repr, names)))
    data.notes.append(f"{source.path.name}: took the values of {taken} {how}{times}.")
    return data


def _select_values(
    source: Source, given: dict[str, Any], is_order_needed: bool
) -> tuple[Data, str | None]:
    """Return the columns to fit, indexed by time if there is one, and the name of its column."""
    data = _read_rows(source)
    rows, requested = data.rows, _named(data.rows, given.get("column", []))
    spent = _named(rows, given.get("drop", []))
    for keyword in {"sample_weight", "path"} & {*given}:
        check_choice(f"column for {keyword}=", given[keyword], rows.columns)
        spent.append(given[keyword])
    table, numeric_dates = _include_labels(source, rows), find_numeric_dates(source)
    if "times" in given:
        name = _named(table, [given["times"]])[0]
        time: str | None = name
        is_date = find_time_column(source, table[[name]], numeric_dates, False)[1]
    else:
        # A column that `drop` names may still be the times, unless it is unsorted.
        unsorted = [n for n in spent if rows[n].dtype.kind != "M" and not is_sorted(rows[n])]
        candidates = table.drop(columns=[*requested, *unsorted, given.get("path")], errors="ignore")
        time, is_date = find_time_column(source, candidates, numeric_dates, is_order_needed)
    numeric = rows.select_dtypes("number").dropna(axis=1, how="all")
    names = [name for name in requested or numeric if name not in [*spent, time]]
    if not requested:
        left_out = [n for n in [*_find_identifiers(numeric), *numeric_dates] if n in names]
        names = [name for name in names if name not in left_out]
        _note_left_out(data, source, left_out)
    if not names:
        raise ValueError(f"{given['files'][0]} has no column of numbers to fit among {list(rows)}.")
    data.values = rows[names]
    if time is not None:
        data.values = data.values.set_axis(read_times(source, table[time], is_date))
    return data, time


def _include_labels(source: Source, rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with the file's column of row labels, if it has one, as a column again."""
    label = get_label_column(source)
    return rows if label is None else rows.rename_axis(label).reset_index()


def _order_rows(data: Data, source: Source, given: dict[str, Any], time: str | None) -> None:
    """Put `data` oldest first, or raise ValueError. The library sorts dates itself."""
    index = data.values.index
    if time is not None and index.dtype.kind in "iuf" and is_newest_first(index):
        data.rows, data.values = data.rows[::-1], data.values[::-1]
    if index.dtype.kind != "M" and (time is None or index.dtype.kind == "O" or not index.is_unique):
        rows = data.rows.drop(columns=_named(data.rows, given.get("drop", [])))
        check_label_order(_include_labels(source, rows), [time, get_label_column(source)])
