"""What a reader could get wrong in silence is right, or unknown: with and without a pretrained recognizer."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import edl
from benchmarks.hard_cases import hard_cases, is_wrong
from edl.apps.numbers.alphabet import ALPHABET, OOD_SYMBOL
from edl.apps.numbers.decoding import best_text
from edl.apps.numbers.recognition import RecognizedLine
from edl.apps.numbers.regions import Region
from edl.apps.numbers.tables.column_forms import with_column_evidence
from edl.apps.numbers.tables.page_reading import read_pages
from edl.apps.numbers.tables.spreadsheets import grids_of
from edl.data.formats.sources import ImageLoader
from tests.apps.numbers.test_reader import printed
from tests.table_pages import CORNER, PITCH, WIDTH, page_of

NUMBERS = [["25", "380", "46"], ["527", "64", "79"], ["80", "93", "270"], ["17", "55", "602"]]
SEGMENTS = dict(enumerate(["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]))


def ppocr_file():
    """The copy of PP-OCRv6 in RapidOCR's wheel."""
    return Path(find_spec("rapidocr").origin).with_name("models") / "PP-OCRv6_rec_small.onnx"


@pytest.fixture(scope="module")
def alone():
    return edl.load("numbers")


@pytest.fixture(scope="module")
def with_recognizer():
    return edl.load("numbers", recognizer=ppocr_file())


@pytest.fixture(params=["alone", "with_recognizer"])
def reader(request):
    return request.getfixturevalue(request.param)


def tables_of(reader, image):
    """Each table's rows of texts. An unknown cell is ?."""
    (page,) = read_pages(reader, ImageLoader(decoding=reader.decoding()).read(image))
    return [[["?" if cell.is_unknown else cell.text for cell in row] for row in grid.rows()] for grid in grids_of(page)]


def assert_right_or_unknown(table, expected, least_answered):
    assert np.shape(table) == np.shape(expected)
    pairs = list(zip(np.ravel(table).tolist(), np.ravel(expected).tolist(), strict=True))
    assert [(text, truth) for text, truth in pairs if text not in (truth, "?")] == []
    assert sum(text == truth != "" for text, truth in pairs) >= least_answered


def test_signs_gaps_raised_digits_and_cut_numbers_are_right_or_unknown(reader):
    cases = hard_cases([], repeats=5, seed=2)
    results = list(zip(cases, reader.read([case.image for case in cases]), strict=True))
    assert len(cases) > 100 and sum(is_wrong(*each) for each in results) <= len(cases) / 100
    for kind, share in [("A plain 1", 0.85), ("Times", 0.85), ("Currency, percent and parentheses", 0.6)]:
        assert np.mean([not reading.unknown for case, reading in results if case.kind == kind]) >= share, kind
    assert reader.read(printed("120 80"))[0].reason == "several"


def test_digits_in_boxes_and_in_seven_segments_are_read(reader, mnist):
    boxed = Image.new("L", (200, 80), 245)
    for place in range(3):
        digit = Image.fromarray(255 - mnist.test.images[place].numpy()).resize((52, 52), Image.BICUBIC)
        boxed.paste(digit.point(lambda grey: min(grey, 245)), (14 + 60 * place, 14))
        ImageDraw.Draw(boxed).rectangle((10 + 60 * place, 10, 70 + 60 * place, 70), None, 40, 2)
    display = Image.new("L", (220, 90), 200)
    ends = {"a": (3, 0, 25, 0), "b": (28, 3, 28, 22), "c": (28, 28, 28, 47), "d": (3, 50, 25, 50)}
    ends |= {"e": (0, 28, 0, 47), "f": (0, 3, 0, 22), "g": (3, 25, 25, 25)}
    for place, digit in enumerate([2, 5, 8, 4]):
        for segment in SEGMENTS[digit]:
            ImageDraw.Draw(display).line(np.add(ends[segment], (25 + 44 * place, 20) * 2).tolist(), 20, 5)
    assert [(each.text, each.unknown) for each in reader.read([boxed, display])] == [("721", False), ("2584", False)]


def test_a_minus_at_the_far_side_of_its_cell_is_never_lost(reader):
    expected = [[f"-{text}" if (row + column) % 2 else text for column, text in enumerate(cells)] for row, cells in enumerate(NUMBERS)]  # fmt: skip
    page = page_of([[" " * 10 + text for text in row] for row in NUMBERS])
    for row, column in np.argwhere(np.char.startswith(expected, "-")):
        ImageDraw.Draw(page).text(
            (CORNER[0] + WIDTH * column + 12, CORNER[1] + PITCH * row + 12), "-", 20, font_size=32
        )
    assert_right_or_unknown(tables_of(reader, page)[0], expected, 10)


def test_words_are_read_only_with_a_recognizer(alone, with_recognizer):
    texts = [["Day", "Time", "Reading"], ["Monday", "9:59", "120 80"], ["Friday", "10:15", "4.5 g"], ["Total", "8:30", "96"]]  # fmt: skip
    numbers = [["?", "?", "?"], ["?", "9:59", "?"], ["?", "10:15", "?"], ["?", "8:30", "96"]]
    assert tables_of(alone, page_of(texts)) == [numbers]
    words = [texts[0], *([row[0], *rest[1:]] for row, rest in zip(texts[1:], numbers[1:], strict=True))]
    assert tables_of(with_recognizer, page_of(texts)) == [words]


@pytest.mark.parametrize("rules", ["both", "none"])
def test_a_value_across_rows_or_columns_leaves_no_cell_wrong_or_empty(alone, rules):
    texts = [row[:] for row in NUMBERS]
    texts[1][1] = texts[2][1] = ""
    pen = ImageDraw.Draw(page := page_of(texts, rules))
    left, middle = CORNER[0] + WIDTH, CORNER[1] + 2 * PITCH
    pen.rectangle((left + 3, middle - 3, left + WIDTH - 3, middle + 3), 255)
    pen.text((left + 20, middle - 20), "48", 20, font_size=32)
    (table,) = tables_of(alone, page)
    assert "?" in (table[1][1], table[2][1]) and "48" not in np.ravel(table)
    assert_right_or_unknown(table, texts, 9)

    texts = [*NUMBERS[:2], ["", "", ""], NUMBERS[3]]
    ImageDraw.Draw(page := page_of(texts, rules)).text((CORNER[0] + 20, middle + 8), "123456789012345678901", 20, font_size=40)  # fmt: skip
    (table,) = tables_of(alone, page)
    assert table[2] == ["?"] * 3
    assert_right_or_unknown(table, texts, 8)


def test_tables_side_by_side_stay_apart(alone):
    one = page_of(NUMBERS, title="")
    page = Image.new("L", (2 * one.width - 40, one.height), 255)
    page.paste(one)
    page.paste(one.crop((40, 0, *one.size)), (one.width - 20, 20))
    assert tables_of(alone, page) == [NUMBERS, NUMBERS]


@pytest.mark.parametrize(("step", "grey"), [(32, 190), (48, 170)])
def test_squared_paper_adds_no_rows(alone, step, grey):
    page = page_of(NUMBERS, "none")
    lines = np.full(page.size[::-1], 255, np.uint8)
    lines[5::step] = lines[:, 5::step] = grey
    assert_right_or_unknown(tables_of(alone, Image.fromarray(np.minimum(page, lines)))[0], NUMBERS, 9)


def test_a_full_grid_of_single_digits_is_never_merged(reader, mnist):
    side, digits = 44, mnist.test[:81]
    page = Image.new("L", (11 * side, 11 * side), 255)
    for index, image in enumerate(digits.images.numpy()):
        page.paste(Image.fromarray(255 - image).resize((side, side)), (side * (1 + index % 9), side * (1 + index // 9)))
    for edge in range(side, 11 * side, side):
        ImageDraw.Draw(page).line([edge, side, edge, 10 * side], 90, 1)
        ImageDraw.Draw(page).line([side, edge, 10 * side, edge], 90, 1)
    assert_right_or_unknown(tables_of(reader, page)[0], digits.labels.numpy().astype(str).reshape(9, 9), 65)


def test_a_faint_point_in_a_column_of_decimals_is_right_or_unknown(alone):
    values = ["9.821", "9.750", "9.613", "9.904", "9.877", "9.342", "9.555", "9.102", "9.468"]
    texts = [[str(20 + row), value] for row, value in enumerate(values)]
    page, font = page_of(texts), ImageFont.load_default(32)
    left, top = CORNER[0] + WIDTH + 18 + font.getlength("9"), CORNER[1] + 12
    ImageDraw.Draw(page).text((left, top), ".", 238, font, stroke_width=1)
    assert_right_or_unknown(tables_of(alone, page)[0], texts, 17)


def line_believing(beliefs):
    columns = np.zeros((1, len(ALPHABET + OOD_SYMBOL)), np.float32)
    return RecognizedLine(Region(0, 1, 0, 1), columns, columns, {}, beliefs, best_text(beliefs))


@pytest.mark.parametrize(
    ("beliefs", "may_help", "written", "is_answered"),
    [
        ({"9.821": 0.5, "9821": 0.45}, True, "9.821", True),  # the form helps a doubtful cell
        ({"9821": 0.5, "9.82": 0.1, "9.821": 0.38}, True, "9.821", True),
        ({"9.821": 0.5, "9821": 0.45}, False, "9.821", False),  # but not under a guarantee
        ({"9821": 0.93, "9.821": 0.06}, True, "9821", False),  # what is clearly written is never rewritten
        ({"9821": 0.9999}, True, "9821", True),  # and strong evidence outweighs the form
    ],
)
def test_a_column_is_evidence(beliefs, may_help, written, is_answered):
    column = [line_believing({f"9.{100 + 37 * row}": 0.99}) for row in range(20)]
    *others, weighed = with_column_evidence([*column, line_believing(beliefs)], None, may_help, True)
    assert (weighed.written, weighed.decoded.doubt <= 0.2) == (written, is_answered)
    assert [line.written for line in others] == [line.written for line in column]
    assert may_help or weighed.decoded.doubt >= best_text(beliefs).doubt
