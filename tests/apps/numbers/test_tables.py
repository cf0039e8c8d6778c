"""From pages to spreadsheets, with the reader that ships."""

import csv
import json

import cv2
import numpy as np
import openpyxl
import pytest
from PIL import Image, ImageDraw, ImageOps
from pypdfium2 import PdfDocument

import edl
from edl.apps.serve.review import Review
from edl.apps.serve.review_queue import ReviewSource
from tests.apps.numbers.test_reader import few_digits  # noqa: F401
from tests.data.test_digit_preprocessing import number, text_of
from tests.table_pages import CORNER, PITCH, TEXTS, WIDTH, expected_of, page_of


def photographed(page):
    corners = np.float32([[0, 0], [page.width, 0], page.size, [0, page.height]])
    moves = cv2.getPerspectiveTransform(corners, corners + np.float32([[110, 30], [20, 100], [40, 130], [10, 30]]))
    seen = cv2.warpPerspective(np.asarray(page), moves, (page.width + 90, page.height + 170), borderValue=90)
    return Image.fromarray((seen * np.linspace(0.6, 0.95, seen.shape[1])).astype(np.uint8))


@pytest.fixture
def tables_in(cli, tmp_path):
    def read(page):
        page.save(tmp_path / "page.png")
        tables = {}
        for cell in json.loads(cli("read", "numbers", tmp_path / "page.png", "--table", "--format=json").out):
            text = "?" if cell["reason"] in ("unfamiliar", "several") else cell["written"]
            tables.setdefault(cell["table"], {})[cell["row"], cell["column"]] = text
        return list(tables.values())

    return read


@pytest.mark.parametrize("rules", ["both", "level", "upright", "none"])
@pytest.mark.parametrize("captured", [Image.Image.copy, photographed])
def test_each_number_gets_its_row_and_column_and_no_word_is_answered(tables_in, rules, captured):
    assert tables_in(captured(page_of(TEXTS, rules))) == [expected_of(TEXTS)]


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_page_is_rotated_upright_and_that_is_said(cli, tables_in, tmp_path, degrees):
    assert tables_in(page_of(TEXTS).rotate(-degrees, expand=True)) == [expected_of(TEXTS)]
    outcome = cli("read", "numbers", tmp_path / "page.png", "--table", "--format=json")
    assert f"rotated {degrees}°" in outcome.err and json.loads(outcome.out)[0]["turned"] == degrees


def test_the_edge_of_a_desk_does_not_tilt_the_rows(tables_in):
    page = page_of(TEXTS, "none").rotate(7, Image.Resampling.BICUBIC, expand=True, fillcolor=255)
    page = ImageOps.expand(page, 300, 255)
    ImageDraw.Draw(page).line([0, page.height - 60, page.width, page.height - 60], fill=0, width=4)
    assert tables_in(page) == [expected_of(TEXTS)]


def test_squared_paper_and_faded_ruling_lines_shift_nothing(tables_in):
    squared, faded = page_of(TEXTS, "none"), page_of(TEXTS)
    lines = np.full(squared.size[::-1], 255, np.uint8)
    lines[5::23] = lines[:, 5::23] = 200
    assert tables_in(Image.fromarray(np.minimum(squared, lines))) == [expected_of(TEXTS)]
    for left in range(CORNER[0], faded.width, WIDTH):
        faded.paste(255, (left - 3, CORNER[1] + 4 * PITCH + 3, left + 4, CORNER[1] + 5 * PITCH - 1))
    assert tables_in(faded) == [expected_of(TEXTS)]


def test_numbers_that_stand_left_and_right_in_one_column_do_not_part_it(tables_in):
    first = ["4", "7", "3", "5", "58362", *(" " * 9 + digit for digit in "2654")]
    texts = [[cell, str(25 + row), str(340 + row)] for row, cell in enumerate(first)]
    assert tables_in(page_of(texts, "level")) == [expected_of([[cell.strip() for cell in row] for row in texts])]


def test_empty_rows_and_columns_of_a_ruled_table_shift_nothing(tables_in):
    texts = [["", "", "", "", ""], ["", "25", "", "", "38"], ["", "", "", "", ""], ["", "", "", "64", "79"]]
    assert tables_in(page_of(texts)) == [expected_of(texts)]


def test_two_tables_a_lone_number_and_two_numbers_in_a_cell(tables_in):
    first, second = [["25", "38", "46"], ["52      7", "64", "79"], ["80", "93", "27"]], [["640", "5"], ["3", "982"]]
    page = Image.new("L", (720, 900), 255)
    page.paste(page_of(first))
    page.paste(page_of(second, title="Other things"), (90, 390))
    ImageDraw.Draw(page).text((620, 830), "58", 20, font_size=32)
    assert tables_in(page) == [expected_of(first) | {(1, 0): "?"}, expected_of(second), {(0, 0): "58"}]


def test_a_page_without_a_table_gives_its_numbers_in_order_or_says_that_it_has_none(cli, tmp_path):
    page = Image.new("L", (900, 400), 255)
    lines = "Paid 250 and then 36.5 more\nThank them very much\nThe rest was    -48"
    ImageDraw.Draw(page).multiline_text((40, 40), lines, 20, font_size=36, spacing=50)
    page.save(tmp_path / "note.png")
    printed = cli("read", "numbers", tmp_path / "note.png", "--table", "--format=csv").out
    assert printed.replace("?", "").split() == ["250,36.5", "-48,"]
    for empty in (page.crop((0, 110, 900, 190)), page_of([[""] * 3] * 3, title=""), Image.new("L", (1, 1))):
        empty.save(tmp_path / "empty.png")
        outcome = cli("read", "numbers", tmp_path / "empty.png", "--table", "--out", tmp_path / "empty.xlsx")
        assert outcome.status == 0 and "empty.png has no numbers" in outcome.err


def test_handwriting_in_a_grid_is_read_and_its_boxes_are_in_the_pages_pixels(cli, mnist, tmp_path):
    groups = [[range(12 * row + 3 * column, 12 * row + 3 * column + 3) for column in range(4)] for row in range(10)]
    page = page_of([[number(mnist, rows)[0] for rows in cells] for cells in groups])
    page.resize((4 * page.width, 4 * page.height)).save(tmp_path / "large.jpg")
    cells = json.loads(cli("read", "numbers", tmp_path / "large.jpg", "--table", "--format=json").out)
    right = np.array([cell["written"] == text_of(mnist, groups[cell["row"]][cell["column"]]) for cell in cells])
    answered = ~np.array([cell["unknown"] for cell in cells])
    assert len(cells) == 40 and right.sum() >= 35 and answered.sum() >= 22 and (answered & ~right).sum() <= 1
    for cell in cells:
        middle = np.reshape(cell["box"], (2, 2)).mean(0) / 4
        assert ((middle - CORNER) // (WIDTH, PITCH)).tolist() == [cell["column"], cell["row"]]


def test_a_stack_of_pages_becomes_a_workbook_a_csv_and_a_sheet(cli, tmp_path):
    pages = [page_of(TEXTS), page_of([["25", "38"], ["64", "79"]])]
    pages[0].save(tmp_path / "stack.pdf", save_all=True, append_images=pages[1:], resolution=200)
    pages[0].save(tmp_path / "stack.tif", save_all=True, append_images=[pages[1].copy()])
    (tmp_path / "broken.png").write_text("no image")
    flags = ["--table", "--out", tmp_path / "a.xlsx", "--sheet", tmp_path / "boxes.pdf"]
    assert cli("read", "numbers", tmp_path / "broken.png", tmp_path / "stack.pdf", *flags).status == 2
    first, second = openpyxl.load_workbook(tmp_path / "a.xlsx").worksheets
    assert list(second.values) == [(25, 38), (64, 79)] and len(PdfDocument(tmp_path / "boxes.pdf")) == 2
    assert [cell.value for cell in first[2][1:]] == [7, -4.5, 3.25]
    assert (first["B2"].number_format, first["C5"].number_format) == ("000", "0.00")
    assert (first["A1"].fill.fill_type, second["A1"].fill.fill_type, first["A3"].value) == ("solid", None, None)

    flags = ["--table", "--out", tmp_path / "a.csv", "--sheet", tmp_path / "boxes.png"]
    assert (
        "Tables: 2" in cli("read", "numbers", tmp_path / "stack.tif", *flags).err
        and (tmp_path / "boxes-2.png").exists()
    )
    rows = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))
    assert rows[0][0][0] == "?" and rows[2] == [""] * 4 and rows[-2:] == [["25", "38"], ["64", "79"]]
    for words, cure in [
        (["digits", "--table"], "`numbers`"),
        (["numbers", "--out", tmp_path / "a.csv"], "Add --table"),
        (["numbers", "--table", "--out", tmp_path / "a.ods"], ".xlsx"),
        (["numbers", "--table", "--out", tmp_path / "absent" / "a.csv"], "folder that exists"),
        (["numbers", "--table", "--sheet", tmp_path / "stack.pdf"], "overwrite"),
    ]:
        outcome = cli("read", words[0], tmp_path / "stack.pdf", *words[1:])
        assert outcome.status == 2 and cure in outcome.err, words


def test_a_sample_of_cells_is_learnt_from_and_calibrated_on(few_digits, tmp_path):
    page_of([[str(230 + 7 * row + 111 * column) for column in range(4)] for row in range(6)]).save(
        tmp_path / "scan.png"
    )
    labelled = tmp_path / "labelled"
    review = Review(edl.load("numbers"), ReviewSource(tmp_path / "scan.png", labelled, tmp_path, 20, is_of_pages=True))
    while current := review.state("")["current"]:
        review.decide(current["key"], current["number"]["written"], "")
    safe = edl.calibrate("numbers", labelled, risk=0.2, out=tmp_path / "safe")
    assert json.loads((safe / "results.json").read_text())["test"]["accuracy"] >= 0.9
    options = {"init": "numbers", "dataset": labelled, "epochs": 1, "train_samples": 8, "valid_samples": 4}
    assert edl.evaluate(edl.train(options, out=tmp_path / "run"), test=labelled)["test"]["images"] == 20
