"""What a reading or a table becomes in CSV and in a workbook, and what a workbook's cells are as labels."""

import csv
import datetime
import io
import json
import shutil
import subprocess

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
from PIL import Image

import edl
from edl.apps.numbers.tables.spreadsheets import Grid, GridCell, note_on_text_columns, spreadsheet
from edl.data.formats.cell_formats import cell_as_shown
from edl.data.loading.own_data import read_own
from tests.apps.numbers.test_reader import printed
from tests.table_pages import page_of

NUMBERS = {
    "-4.5": (-4.5, "-4.5"),
    ".55": (0.55, ".55"),
    "-12,5": (-12.5, "-12.5"),
    "007": (7, "007"),
    "0,250": (0.25, "0.250"),
    "24.50": (24.5, "24.50"),
    "1,250.50": (1250.5, "1,250.50"),
    "1.250.000": (1250000, "1,250,000"),
    "-0.0": (0, "-0.0"),
    "123456789012345": (123456789012345, "123456789012345"),
}
TEXTS = ["1,250", "1/2", "9:59", "12.03.2024", "3-4", "1 1/2", "5'10", "1234567890123456", "=1+1", "-1-2", "@home"]
MARCH = datetime.datetime(2024, 3, 4, 9, 5, 7)
SHOWN = [
    (123456, r"00\.00\.00", "12.34.56"),
    (12, "0.0", "12.0"),
    (MARCH, "m/d", "3/4"),
    (MARCH, r"dd\.mm\.yyyy", "04.03.2024"),
    (MARCH, "h:mm:ss", "9:05:07"),
    (42, '"A-"000', "A-042"),
    (-3.5, "0.00;(0.00)", "(3.50)"),
    (0.125, "0.0%", "12.5%"),
    (0.5, "#.00", ".50"),
    (1234567, "#,##0", "1,234,567"),
    (True, "General", "TRUE"),
]


def column_of(texts, **more):
    return Grid("scan.png", {(row, 0): GridCell(text, **more) for row, text in enumerate(texts)})


def as_libreoffice_shows(book, folder):
    if not shutil.which("soffice"):
        pytest.skip("needs LibreOffice on PATH")
    book.save(folder / "book.xlsx")
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    as_shown = "csv:Text - txt - csv (StarCalc):44,34,76,1,,1033,false,false,true"
    subprocess.run(["soffice", profile, "--headless", "--convert-to", as_shown, "book.xlsx"], cwd=folder, check=True)
    return list(csv.reader((folder / "book.csv").read_text().splitlines()))


def test_a_reading_keeps_its_sign_and_separators_everywhere(cli, tmp_path):
    texts = ["-12.50", "1/2", "-12,5"]
    for number, text in enumerate(texts):
        printed(text).save(tmp_path / f"{number}.png")
    assert [reading.text for reading in edl.load("numbers").read(tmp_path)] == texts
    assert [row["text"] for row in json.loads(cli("read", "numbers", tmp_path, "--format=json").out)] == texts
    rows = list(csv.DictReader(cli("read", "numbers", tmp_path, "--format=csv").out.splitlines()))
    assert [(row["text"], row["written"]) for row in rows] == [(text, text) for text in texts]
    assert [bool(row["reason"]) for row in rows] == [row["unknown"] == "true" for row in rows]


def test_an_answer_is_a_number_unless_that_would_guess_or_lose_something():
    grids = [column_of(NUMBERS), column_of(TEXTS)]
    numbers, texts = openpyxl.load_workbook(io.BytesIO(spreadsheet(grids, ".xlsx"))).worksheets
    assert [cell.value for cell in numbers["A"]] == [value for value, _ in NUMBERS.values()]
    assert [(cell.value, cell.data_type) for cell in texts["A"]] == [(text, "s") for text in TEXTS]
    assert f"column A (-1-2) of sheet {texts.title!r}" in note_on_text_columns(grids)
    assert not note_on_text_columns(grids[:1])

    cells = [row[0] for row in csv.reader(spreadsheet([column_of([*NUMBERS, *TEXTS])], ".csv").decode().splitlines())]
    assert cells == [*NUMBERS, *TEXTS[:-3], "'=1+1", "'-1-2", "'@home"]


def test_pandas_cannot_take_a_guess_for_an_answer():
    grid = Grid(
        "scan.png", {(0, 0): GridCell("10"), (1, 0): GridCell("500", is_unknown=True), (2, 0): GridCell("", True)}
    )
    for suffix, read in ((".xlsx", pd.read_excel), (".csv", pd.read_csv)):
        table = read(io.BytesIO(spreadsheet([grid], suffix)), header=None)
        assert table.shape == (3, 1) and list(table[0][1:]) == ["?500", "?"]
        assert pd.to_numeric(table[0], errors="coerce").sum() == 10


def test_libreoffice_shows_our_cells_and_a_users_labels_as_we_do(tmp_path):
    entries = column_of(NUMBERS).entries | {
        (0, 1): GridCell("10"),
        (1, 1): GridCell("500", True),
        (2, 1): GridCell("-2,5"),
    }
    book = openpyxl.load_workbook(io.BytesIO(spreadsheet([Grid("scan.png", entries)], ".xlsx")))
    book.active["B4"] = "=SUM(B1:B3)"
    for row, (value, number_format, _) in enumerate(SHOWN, 1):
        book.active.cell(row, 3, value).number_format = number_format
    ours, summed, labels = zip(*as_libreoffice_shows(book, tmp_path), strict=True)
    assert list(ours[: len(NUMBERS)]) == [shown for _, shown in NUMBERS.values()]
    assert summed[1] == "?500" and float(summed[3]) == 7.5
    assert list(labels) == [shown for _, _, shown in SHOWN] == [cell_as_shown(*cell[:2]) for cell in SHOWN]


def test_each_sheet_shows_its_whole_source_and_its_page(cli, tmp_path):
    names = [f"{start} of the marks for the autumn term 2024.pdf" for start in ("First copy", "First copy again")]
    small, two_tables = page_of([["25", "38"], ["1,250", "79"]]), Image.new("L", (720, 900), 255)
    two_tables.paste(page_of([["25", "38", "46"], ["80", "93", "27"]]))
    two_tables.paste(page_of([["640", "5"], ["3", "982"]], title="Other things"), (90, 390))
    two_tables.save(tmp_path / names[0], save_all=True, append_images=[small], resolution=200)
    small.save(tmp_path / names[1], resolution=200)
    assert cli("read", "numbers", *(tmp_path / name for name in names), "--table", "--out", tmp_path / "a.xlsx").err
    sheets = openpyxl.load_workbook(tmp_path / "a.xlsx").worksheets
    places = [(0, "page 1, table 1"), (0, "page 1, table 2"), (0, "page 2"), (1, "page 1")]
    assert [sheet["A1"].comment.text for sheet in sheets] == [f"{tmp_path / names[n]}, {at}" for n, at in places]
    assert [sheet.title[-14:] for sheet in sheets[:2]] == ["page 1 table 1", "page 1 table 2"]
    assert sheets[2].title.endswith(".pdf page 2") and all(sheet.title.startswith("First") for sheet in sheets)


def labelled_by_workbook(folder, cells):
    book = openpyxl.Workbook()
    book.active.append(["file", "label", "scanned"])
    for row, (value, number_format) in enumerate(cells, 2):
        Image.new("L", (28, 28), row).save(folder / f"{row:02}.png")
        book.active.append([f"{row:02}.png", value, MARCH])
        book.active.cell(row, 2).number_format = number_format
        book.active.cell(row, 3).number_format = "d-mmm-yy"
    book.save(folder / "labels.xlsx")
    return list(read_own(folder, None).train.truths)


def test_a_workbooks_labels_are_what_the_person_sees_or_are_refused(tmp_path):
    assert labelled_by_workbook(tmp_path, [(12, "0.0"), (13, "0.0")]) == ["12.0", "13.0"]
    assert labelled_by_workbook(tmp_path, [cell[:2] for cell in SHOWN]) == [shown for _, _, shown in SHOWN]
    for cell in [(1.5, "# ?/?"), (MARCH, "d-mmm"), (MARCH, "mm-dd-yy"), (12345, "0.0E+00"), (5000, "0,")]:
        with pytest.raises(edl.UserError, match=r"has the format.*Save the sheet as CSV"):
            labelled_by_workbook(tmp_path, [cell, (1, "0")])


def matlab_7(path, **arrays):
    """As MATLAB's save -v7.3 writes it."""

    def add(group, name, values):
        is_text = values.dtype.kind == "U"
        if is_text:
            values = np.array([list(map(ord, text.ljust(max(map(len, values))))) for text in values], np.uint16)
        item = group.create_dataset(name, data=values.T)
        item.attrs["MATLAB_class"] = np.bytes_("char" if is_text else values.dtype.name)
        return item

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            if isinstance(values, list):  # a cell array
                cells = file.create_group("#refs#")
                references = [add(cells, f"r{row}", np.array([text])).ref for row, text in enumerate(values)]
                file.create_dataset(name, data=[references], dtype=h5py.ref_dtype).attrs["MATLAB_class"] = b"cell"
            else:
                add(file, name, values)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return path


def test_matlab_7_gives_the_labels_that_matlab_shows(mnist, tmp_path):
    images, letters, words = mnist.test.images[:6].numpy().transpose(1, 2, 0), list("cdcddc"), ["cat", "é"] * 3
    scipy.io.savemat(tmp_path / "5.mat", {"images": images, "labels": np.array(words)})
    assert list(read_own(tmp_path / "5.mat", None).train.truths) == words
    for labels, expected in [(np.array(letters), letters), (np.array(words), words), (words, words)]:
        path = matlab_7(tmp_path / "7.mat", images=images, labels=labels)
        assert list(read_own(path, None).train.truths) == expected
    house_numbers = np.random.default_rng(0).integers(256, size=(32, 32, 3, 4), dtype=np.uint8)
    path = matlab_7(tmp_path / "svhn.mat", X=house_numbers, y=np.array([[10.0], [1], [10], [9]]))
    assert list(read_own(path, None).train.truths) == ["0", "1", "0", "9"]
