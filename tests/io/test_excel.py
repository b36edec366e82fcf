"""Workbooks: text cells, distant cells and size limits."""

import re
import zipfile

import openpyxl
import pytest
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from mmdapps import read_table

ROWS = [("x", "y"), *((i, i + 0.5) for i in range(30))]


@pytest.fixture
def write_workbook(tmp_path):
    def write(rows=ROWS, cells=(), sheet="Sheet"):
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        worksheet = workbook[sheet] if sheet in workbook else workbook.create_sheet(sheet)
        for address in cells:
            worksheet[address] = "note"
        workbook.save(path := tmp_path / "table.xlsx")
        return path

    return write


def replace_xml(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, re.sub(pattern, replacement, content))
    return path


def assert_has_rows(frame):
    assert [tuple(frame), *frame.itertuples(index=False, name=None)] == ROWS


def test_text_cells_keep_their_digits(write_workbook):
    identifiers = [str(2**53 + 1), str(10**25 + 1)]
    rows = [("zip", "id", "x"), ("01234", identifiers[0], 1e20), (98765, identifiers[1], 3e20 / 7)]
    frame = read_table(write_workbook([*rows, ("00501", None, "#NAME?")]))
    assert frame["zip"].tolist() == ["01234", "98765", "00501"]
    assert frame["id"].dropna().tolist() == identifiers
    assert frame["x"].dropna().tolist() == pytest.approx([1e20, 3e20 / 7])


def test_years_are_names(write_workbook):
    path = write_workbook([("Sales",), (), (2019, 2020, 2021), (1.5, 2, 3), (4, 5, 6)])
    assert read_table(path).to_dict("list") == {"2019": [1.5, 4], "2020": [2, 5], "2021": [3, 6]}


def test_only_text_cells_have_an_ambiguous_mark(write_workbook):
    rows = [("x", "y"), (987, 0.5), (1.051, 1.5)]
    assert read_table(write_workbook(rows))["x"].tolist() == [987, 1.051]
    path = write_workbook([*rows[:2], ("1.050", 1.5)])
    with pytest.raises(ValueError, match=r"line 3 has '1.050'.*decimal="):
        read_table(path)
    assert read_table(path, decimal=",").values.tolist() == [[987, 0.5], [1050, 1.5]]


@pytest.mark.parametrize("address", ["XFD1048576", "A1048576", "XFD1", "XFD5"])
def test_distant_cell_is_left_out_and_named(write_workbook, address):
    frame = read_table(write_workbook(cells=[address]))
    assert_has_rows(frame)
    assert address in frame.attrs["notes"][0]


def test_distant_cell_on_another_sheet_is_ignored(write_workbook):
    assert_has_rows(read_table(write_workbook(cells=["XFD1048576"], sheet="Other")))


@pytest.mark.parametrize("dimension", [b"A1:XFD1048576", b"A1:A2"])
def test_declared_dimension_is_ignored(write_workbook, dimension):
    assert_has_rows(read_table(replace_xml(write_workbook(), b"A1:B31", dimension)))


@pytest.mark.parametrize("row_numbers", [range(9000, 9020), range(1, 1500)])
def test_many_distant_cells_are_rejected_with_an_address(write_workbook, row_numbers):
    with pytest.raises(ValueError, match=r"empty cells up to XFD\d+ .* limit of 20,000,000"):
        read_table(write_workbook(cells=[f"XFD{number}" for number in row_numbers]))


def test_unpacked_size_is_limited(write_workbook):
    path = replace_xml(write_workbook(), b"<sheetData>", b"<sheetData>" + b" " * 6 * 10**7)
    with pytest.raises(ValueError, match=r"unpacked size .* limit of 50,000,000"):
        read_table(path)


def test_repeated_shared_string_is_limited(write_workbook):
    path = write_workbook([("x",), *[(0,)] * 2000])
    replace_xml(path, b't="n"', b't="s"')  # each 0 is now an index into the shared strings
    override = f'<Override PartName="/strings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
    replace_xml(path, rb"<Override[^>]*sharedStrings[^>]*>", b"")
    with zipfile.ZipFile(replace_xml(path, b"</Types>", override.encode()), "a") as archive:
        strings = f'<sst xmlns="{SHEET_MAIN_NS}"><si><t>{"a" * 32_000}</t></si></sst>'
        archive.writestr("strings.xml", strings)
    with pytest.raises(ValueError, match=r"length of its text .* limit of 50,000,000"):
        read_table(path)


@pytest.mark.parametrize(("old", "new"), [(b"</sheetData>", b""), (b'r="31"', b'r="99999999999"')])
def test_damaged_sheet_raises_value_error(write_workbook, old, new):
    with pytest.raises(ValueError, match="cannot be read as an Excel workbook"):
        read_table(replace_xml(write_workbook(), old, new))
