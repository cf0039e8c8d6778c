"""CSV files with an image a row, or with one image as a grid, as Kaggle, pandas and spreadsheets write them."""

import csv
import gzip
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice
from typing import IO, NamedTuple

import numpy as np

from edl.data.formats.blocks import Rows
from edl.data.formats.entries import FileEntry, has_image_suffix
from edl.data.formats.label_columns import whole_number
from edl.data.formats.listing import OWN_OUTPUT
from edl.data.formats.naming import INDEX_HEADERS, LABEL_HEADERS
from edl.data.formats.pixels import MNIST_PIXELS, SMALLEST_SIDE, square_shape
from edl.data.formats.selector import Selector
from edl.data.formats.streams import MAX_UNPACKED_BYTES, Array, check_bytes, peek
from edl.errors import FOR_FEATURES, UserError
from edl.files import decoded

MAX_LINE = 4 << 20  # characters
BLOCK_CELLS = 400_000
SHORTEST_ROW = SMALLEST_SIDE**2  # cells, of an image in a row
GRID_SIDES = range(16, 128)  # cells, of an image as a grid
GZIP_RATIO = 1032  # the most that gzip can shrink a file by
DELIMITERS = ";\t|,"  # the comma is last: with another mark between cells, commas may be decimal marks
BLACK_SHARE = 0.9  # of the images: a corner pixel is black in more, and a label is 0 in fewer
VALUES_PER_CLASS = 3  # a corner pixel that is not black takes more values than that
# How much of a file's start is looked at.
HEAD_BYTES = 64 << 10
HEAD_ROWS = 200
HEAD_CELLS = 200  # of a row
GLANCED_ROWS = 30  # to tell whether it has pixels at all


class PixelRow(NamedTuple):
    line: int
    cells: list[str]


def holds_pixels(entry: FileEntry) -> bool:
    check_bytes(entry.size, "is")
    with entry.open() as file:
        for _, cells in islice(text_rows(file), GLANCED_ROWS):
            if _heads_answers(cells):
                return False
            is_one_hot = len(cells) < MNIST_PIXELS and has_image_suffix(cells[0])  # such a row is wide too
            if len(cells) >= GRID_SIDES.start and not _is_text(cells) and not is_one_hot:
                return True
    return False


def why_without_pixels(entry: FileEntry) -> str:
    """As it reads after a count of such tables."""
    with entry.open() as file:
        rows = list(islice(text_rows(file), 2))
    if not rows:
        return "empty"
    if _heads_answers(rows[0].cells):
        return OWN_OUTPUT
    return "with a header and no rows" if len(rows) == 1 else "tables without pixels"


def _heads_answers(cells: list[str]) -> bool:
    """Whether it is the header of `--format csv`, which a shell may have saved among the images."""
    return cells[:1] == ["source"] and cells[2:4] == ["unknown", "uncertainty"]


def csv_blocks(entry: FileEntry, choices: Selector) -> Iterator[Rows]:
    """Flat rows of pixels, and their labels if the file has any."""
    check_bytes(entry.size, "is")
    with entry.open() as file:
        if isinstance(file, gzip.GzipFile) and GZIP_RATIO * entry.size > MAX_UNPACKED_BYTES:
            check_bytes(file.seek(MAX_UNPACKED_BYTES + 1), "is")  # far quicker than parsing up to the limit
            file.seek(0)
        rows = text_rows(file)
        head = list(islice(rows, HEAD_ROWS))
        if len(head) == 1 and _is_header(head[0].cells):
            raise UserError("it has a header and no rows. Give an image a row")
        if all(len(row.cells) < SHORTEST_ROW for row in head):
            yield _grid(head)[None], None
            return
        head = list(dropwhile(lambda row: len(row.cells) < SHORTEST_ROW, head))  # titles and comments
        header = head.pop(0).cells if _is_header(head[0].cells) else None
        if not head:
            raise UserError("it has a header and no pixels. Give an image a row")
        width = len(header or head[0].cells)
        columns, label = _layout(entry, header, head, width, choices)
        if label is not None:
            choices.tell(f"Labels: column {header[label] if header else label + 1!r} of {entry.name}.")
        rows = (row for row in chain(head, rows) if row.cells != header)
        rows = (row for row in rows if len(row.cells) >= SHORTEST_ROW or not row.cells[0].startswith("#"))
        while block := list(islice(rows, max(1, BLOCK_CELLS // width))):
            pixels = np.stack([_pixels(line, cells, columns, width) for line, cells in block])
            yield pixels, None if label is None else [whole_number(row.cells[label].strip()) for row in block]


def text_rows(file: IO[bytes], most_bytes: int = MAX_UNPACKED_BYTES) -> Iterator[PixelRow]:
    """Without empty rows, or empty cells at a row's end."""
    start = peek(file, HEAD_BYTES)
    end = start.rfind(b"\n")
    if len(start) == HEAD_BYTES and end > 0:
        start = start[: end + end % 2]  # whole lines, and an even count for UTF-16, so that no character is cut
    sample, encoding = decoded(start)
    text = io.TextIOWrapper(file, encoding, errors="replace", newline="")
    reader = csv.reader(_lines(text, most_bytes), delimiter=_delimiter(sample), skipinitialspace=True)
    try:
        for cells in reader:
            while cells and not cells[-1].strip(" \t\xa0\x1a"):
                cells.pop()
            if cells:
                yield PixelRow(reader.line_num, cells)
    except (csv.Error, UnicodeError) as error:
        raise UserError(f"line {reader.line_num} is not CSV ({error}). Save the file as CSV again") from None


def _delimiter(sample: str) -> str:
    lines = [re.sub(r'"[^"]*"', "", line) for line in sample.splitlines()[:HEAD_ROWS] if line.strip()]
    is_wide = any(line.count(mark) >= SHORTEST_ROW - 1 for line in lines for mark in DELIMITERS)
    enough = SHORTEST_ROW - 1 if is_wide else max(1, len(lines) / 2)
    return next((mark for mark in DELIMITERS if "".join(lines).count(mark) >= enough), " ")


def _grid(rows: list[PixelRow]) -> Array:
    """One image, a row of pixels a line, perhaps with pandas' numbers above and beside it."""
    rows = [row for row in rows if len(row.cells) >= GRID_SIDES.start]
    header = rows.pop(0).cells if rows and _is_header(rows[0].cells) else None
    if len(rows) not in GRID_SIDES:
        raise UserError(f"it holds no pixels. Give an image a row, or one as a grid of numbers; {FOR_FEATURES}")
    first = 1 if header and header[0] == "" else 0
    width = len(rows[0].cells)
    return np.stack([_pixels(line, cells, range(first, width), width) for line, cells in rows])


def _lines(text: IO[str], most_bytes: int) -> Iterator[str]:
    total = 0
    while line := text.readline(MAX_LINE):
        total += len(line)
        if len(line) == MAX_LINE or total > most_bytes:
            raise UserError(
                f"it passes the limit of {MAX_LINE >> 20} MiB a line or {most_bytes >> 20:,} MiB a file. Split it"
            )
        yield line.removeprefix("\ufeff")


def _is_text(cells: list[str]) -> bool:
    numbers = [_number(cell) for cell in cells[:HEAD_CELLS]]
    return numbers.count(None) > len(numbers) / 2


def _is_header(cells: list[str]) -> bool:
    numbers = [number for number in map(_number, cells) if number is not None]
    # pandas names unnamed columns 0, 1, 2 and so on.
    counts_up = len(numbers) > 1 and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())
    return _is_text(cells) or counts_up


def _layout(
    entry: FileEntry, header: list[str] | None, head: list[PixelRow], width: int, choices: Selector
) -> tuple[list[int], int | None]:
    """The columns of the pixels, in the image's order, and that of the label."""
    pixels, label = _named_columns(header, choices) if header else (list(range(width)), None)
    if label is None and not square_shape(len(pixels)) and square_shape(len(pixels) - 1):
        places = {"first": pixels[0], "last": pixels[-1]}
        ends = {end: [row.cells[at] for row in head if len(row.cells) == width] for end, at in places.items()}
        one_is_black = any(set(map(_number, cells)) == {0} for cells in ends.values())
        one_varies = any(len(set(cells)) > 1 for cells in ends.values())
        if not (one_is_black and one_varies):  # the top of a file that is sorted by class has one label
            with entry.open() as file:
                whole = (cells for _, cells in text_rows(file) if len(cells) > pixels[-1] and cells != header)
                pairs = [(cells[pixels[0]], cells[pixels[-1]]) for cells in whole]
            ends = {"first": [cell for cell, _ in pairs], "last": [cell for _, cell in pairs]}
        label = places[choices.one_of("its column of labels", choices.named(ends) or _label_ends(ends))]
        pixels.remove(label)
    if not square_shape(len(pixels)):
        raise UserError(
            f"line {head[0].line} has {len(pixels)} pixel columns, which is no square image. "
            f"Give 784 for 28 × 28, and at most one label column; {FOR_FEATURES}"
        )
    return pixels, label


def _named_columns(header: list[str], choices: Selector) -> tuple[list[int], int | None]:
    names = [name.strip("# \xa0\t").lower() for name in header]
    called = choices.named(names) or [name for name in names if name in ("label", "labels")]
    called = called or [name for name in names if name in LABEL_HEADERS]
    label = names.index(choices.one_of("its labels", called)) if called else None
    pixels = [column for column, name in enumerate(names) if column != label and name not in INDEX_HEADERS]
    # Names such as pixel17 or 3x12 give the order, and set the pixels apart from other columns.
    numbered = [column for column in pixels if re.fullmatch(r"\D*\d{1,6}(\D\d{1,6})?", names[column])]
    if square_shape(len(numbered)) and len({re.sub(r"\d+", "", names[column]) for column in numbered}) == 1:
        others = set(pixels) - set(numbered)
        if label is None and len(others) == 1:
            label = others.pop()
        pixels = sorted(numbered, key=lambda column: [int(part) for part in re.findall(r"\d+", names[column])])
    return pixels, label


def _label_ends(ends: dict[str, list[str]]) -> list[str]:
    """Labels come first or last. A column of text, or one beside a constant corner pixel, gives them away."""
    first, last = ends
    values = {column: set(map(_number, cells)) for column, cells in ends.items()}
    for column in ends:
        if None in values[column]:
            return [column]
    if values[first] <= {0} and not values[last] <= {0}:
        return [last]
    if len(values[last]) <= 1:
        return [first]
    # A corner pixel is either nearly always black, or takes far more values than there are classes.
    black = {column: np.mean([_number(cell) == 0 for cell in cells]) for column, cells in ends.items()}
    for label, corner in ((first, last), (last, first)):
        is_corner = black[corner] > BLACK_SHARE or len(values[corner]) > VALUES_PER_CLASS * len(values[label])
        if is_corner and black[label] < BLACK_SHARE:
            return [label]
    return [first, last]


def _pixels(line: int, cells: list[str], columns: Sequence[int], width: int) -> Array:
    if len(cells) < width and max(columns) < len(cells):  # empty cells at the end were trimmed
        cells += [""] * (width - len(cells))
    if len(cells) != width:
        raise UserError(f"line {line} has {len(cells)} cells where the table has {width}. Mend or remove it")
    wanted = [cells[column] for column in columns]
    with np.errstate(over="ignore"):
        try:
            return np.array(wanted, dtype=np.float32)
        except ValueError:
            numbers = [_number(cell) for cell in wanted]
        if None in numbers:
            wrong = wanted[numbers.index(None)]
            raise UserError(f"line {line} has {wrong[:20]!r} where a pixel's value belongs. Mend it")
        return np.array(numbers, dtype=np.float32)


def _number(cell: str) -> float | None:
    try:
        return float(re.sub(r"[\s'\"=]", "", cell).replace(",", "."))
    except ValueError:
        return None
