"""Identifiers reach --outliers as they are written, and are never fitted."""

import csv
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mmdapps.cli.formats import encode_table

LONG_INTEGERS = [2**53 + 1, 2**63 - 1]


def read_cells(content, extension):
    if extension == ".csv":
        return list(csv.reader(io.StringIO(content.decode())))[1:]
    if extension == ".xlsx":
        rows = openpyxl.load_workbook(io.BytesIO(content)).active.iter_rows(2, values_only=True)
    else:
        rows = pd.read_parquet(io.BytesIO(content)).astype(object).to_numpy()
    return [["" if pd.isna(cell) else str(cell) for cell in row] for row in rows]


@pytest.mark.parametrize("extension", [".csv", ".xlsx", ".parquet"])
def test_every_dtype_is_written_exactly(extension):
    columns = {
        "nullable": pd.array([*LONG_INTEGERS, None], "Int64"),
        "unsigned": np.array([2**64 - 1, 1, 2], np.uint64),
        "objects": pd.Series([10**30 + 1, None, 7], dtype=object).array,
        "mixed": pd.Series([*LONG_INTEGERS, np.nan], dtype=object).array,
        "text": ["NA", "+4930123", None],
    }
    frame = pd.DataFrame(columns, ["007", "010", "1e5"])
    first, second = map(str, LONG_INTEGERS)
    assert read_cells(encode_table(frame, "outliers", extension), extension) == [
        ["007", first, str(2**64 - 1), str(10**30 + 1), first, "NA"],
        ["010", second, "1", "", second, "+4930123"],
        ["1e5", "", "2", "7", "", ""],
    ]


def test_workbook_holds_text_and_no_formula():
    cells = ["=1+1", "#N/A", "a\x1b"]
    content = encode_table(pd.DataFrame({"=A1": cells}), "outliers", ".xlsx")
    column = openpyxl.load_workbook(io.BytesIO(content)).active["B"]
    assert [cell.value for cell in column] == ["=A1", "=1+1", "#N/A", r"a\x1b"]
    assert {cell.data_type for cell in column} == {"s"}


@pytest.mark.parametrize("line", ["fit ids.csv --model normal --drop x", "regress ids.csv y~."])
def test_long_integers_are_written_but_not_fitted(run, table, line):
    accounts = 2**53 + 1 + 2 * np.random.default_rng(0).permutation(60)
    table[["x", "y"]].assign(account=accounts).to_csv("ids.csv", index=False)
    result = run(f"{line} --json --outliers rows.csv")
    assert len(json.loads(result.out)["estimate"]["values"]) == 2
    assert "left out the identifiers or dates in 'account'" in result.err
    assert pd.read_csv("rows.csv")["account"].tolist() == accounts[[2, 7]].tolist()


def test_row_labels_that_count_from_zero_are_not_renumbered(run, table):
    table.to_csv("labelled.csv")
    output = run("regress labelled.csv y~x --outliers -").out
    assert pd.read_csv(io.StringIO(output))["row"].tolist() == [2, 7]
