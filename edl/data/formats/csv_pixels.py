"""Read CSV files of pixels, as Kaggle, pandas and spreadsheets write them: one image per row, or one as a grid."""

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
BLOCK_CELLS = 400_000  # cells parsed at a time
SHORTEST_ROW = SMALLEST_SIDE**2  # the fewest cells in a row that holds an image
GRID_SIDES = range(16, 128)  # cells: the side of an image that is stored as a grid
GZIP_RATIO = 1032  # the most that gzip can shrink a file by
DELIMITERS = ";\t|,"  # the comma is last: with another delimiter, commas may be decimal marks
BLACK_FRACTION = 0.9  # a corner pixel is 0 in more than this fraction of the images, and a label in less
VALUES_PER_CLASS = 3  # a corner pixel that is not black takes more than this many distinct values per class
# How much of a file's start is inspected to find its layout.
HEAD_BYTES = 64 << 10
HEAD_ROWS = 200
HEAD_CELLS = 200  # per row
PROBED_ROWS = 30  # to tell whether it holds pixels at all


class CsvRow(NamedTuple):
    line: int  # its line number in the file, from 1
    cells: list[str]


def holds_pixels(entry: FileEntry) -> bool:
    """Return whether one of a table's first rows is a long row of numbers."""
    check_bytes(entry.size, "is")
    with entry.open() as file:
        for _, cells in islice(text_rows(file), PROBED_ROWS):
            if _is_output_header(cells):
                return False
            is_one_hot = len(cells) < MNIST_PIXELS and has_image_suffix(cells[0])  # such a row is wide too
            if len(cells) >= GRID_SIDES.start and not _is_text(cells) and not is_one_hot:
                return True
    return False


def why_without_pixels(entry: FileEntry) -> str:
    """Return the reason for skipping a table, worded to follow a count, as in "3 tables without pixels"."""
    with entry.open() as file:
        rows = list(islice(text_rows(file), 2))
    if not rows:
        return "empty"
    if _is_output_header(rows[0].cells):
        return OWN_OUTPUT
    return "with a header and no rows" if len(rows) == 1 else "tables without pixels"


def _is_output_header(cells: list[str]) -> bool:
    """Return whether this is the header of `--format csv` output, which a shell may have saved among the images."""
    return cells[:1] == ["source"] and cells[2:4] == ["unknown", "uncertainty"]


def csv_blocks(entry: FileEntry, choices: Selector) -> Iterator[Rows]:
    """Yield blocks of flat pixel rows, with their labels if the file has any. A grid is yielded as one image."""
    check_bytes(entry.size, "is")
    with entry.open() as file:
        if isinstance(file, gzip.GzipFile) and GZIP_RATIO * entry.size > MAX_UNPACKED_BYTES:
            check_bytes(file.seek(MAX_UNPACKED_BYTES + 1), "is")  # far quicker than parsing up to the limit
            file.seek(0)
        rows = text_rows(file)
        head = list(islice(rows, HEAD_ROWS))
        if len(head) == 1 and _is_header(head[0].cells):
            raise UserError("it has a header and no rows. Give one image per row")
        if all(len(row.cells) < SHORTEST_ROW for row in head):
            yield _grid(head)[None], None
            return
        head = list(dropwhile(lambda row: len(row.cells) < SHORTEST_ROW, head))  # titles and comments
        header = head.pop(0).cells if _is_header(head[0].cells) else None
        if not head:
            raise UserError("it has a header and no pixels. Give one image per row")
        width = len(header or head[0].cells)
        columns, label = _layout(entry, header, head, width, choices)
        if label is not None:
            shown = header[label] if header else label + 1
            choices.tell(f"Labels: column {shown!r} of {entry.name}.")
        rows = (row for row in chain(head, rows) if row.cells != header)
        rows = (row for row in rows if len(row.cells) >= SHORTEST_ROW or not row.cells[0].startswith("#"))
        while block := list(islice(rows, max(1, BLOCK_CELLS // width))):
            pixels = np.stack([_pixels(line, cells, columns, width) for line, cells in block])
            yield pixels, None if label is None else [whole_number(row.cells[label].strip()) for row in block]


def text_rows(file: IO[bytes], max_bytes: int = MAX_UNPACKED_BYTES) -> Iterator[CsvRow]:
    """Yield a CSV file's rows, detecting its encoding and delimiter. Drop empty rows and trailing empty cells."""
    start = peek(file, HEAD_BYTES)
    end = start.rfind(b"\n")
    if len(start) == HEAD_BYTES and end > 0:
        start = start[: end + end % 2]  # whole lines, and an even count for UTF-16, so that no character is cut
    sample, encoding = decoded(start)
    text = io.TextIOWrapper(file, encoding, errors="replace", newline="")
    reader = csv.reader(_lines(text, max_bytes), delimiter=_delimiter(sample), skipinitialspace=True)
    try:
        for cells in reader:
            while cells and not cells[-1].strip(" \t\xa0\x1a"):
                cells.pop()
            if cells:
                yield CsvRow(reader.line_num, cells)
    except (csv.Error, UnicodeError) as error:
        raise UserError(f"line {reader.line_num} is not CSV ({error}). Save the file as CSV again") from None


def _delimiter(sample: str) -> str:
    """Return the first of `DELIMITERS` that is frequent enough in the sample, or else a space."""
    lines = [re.sub(r'"[^"]*"', "", line) for line in sample.splitlines()[:HEAD_ROWS] if line.strip()]
    is_wide = any(line.count(delimiter) >= SHORTEST_ROW - 1 for line in lines for delimiter in DELIMITERS)
    enough = SHORTEST_ROW - 1 if is_wide else max(1, len(lines) / 2)
    return next((delimiter for delimiter in DELIMITERS if "".join(lines).count(delimiter) >= enough), " ")


def _grid(rows: list[CsvRow]) -> Array:
    """Parse one image that has a line for each row of pixels, perhaps with pandas' header and index."""
    rows = [row for row in rows if len(row.cells) >= GRID_SIDES.start]
    header = rows.pop(0).cells if rows and _is_header(rows[0].cells) else None
    if len(rows) not in GRID_SIDES:
        raise UserError(f"it holds no pixels. Give one image per row, or one as a grid of numbers; {FOR_FEATURES}")
    first = 1 if header and header[0] == "" else 0
    width = len(rows[0].cells)
    return np.stack([_pixels(line, cells, range(first, width), width) for line, cells in rows])


def _lines(text: IO[str], max_bytes: int) -> Iterator[str]:
    """Yield the lines without byte order marks, and refuse a line or a file that is too long."""
    total = 0
    while line := text.readline(MAX_LINE):
        total += len(line)
        if len(line) == MAX_LINE or total > max_bytes:
            raise UserError(
                f"it exceeds the limit of {MAX_LINE >> 20} MiB a line or {max_bytes >> 20:,} MiB a file. Split it"
            )
        yield line.removeprefix("\ufeff")


def _is_text(cells: list[str]) -> bool:
    """Return whether most of a row's first cells are not numbers."""
    numbers = [_number(cell) for cell in cells[:HEAD_CELLS]]
    return numbers.count(None) > len(numbers) / 2


def _is_header(cells: list[str]) -> bool:
    numbers = [number for number in map(_number, cells) if number is not None]
    # pandas names unnamed columns 0, 1, 2 and so on.
    counts_up = len(numbers) > 1 and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())
    return _is_text(cells) or counts_up


def _layout(
    entry: FileEntry, header: list[str] | None, head: list[CsvRow], width: int, choices: Selector
) -> tuple[list[int], int | None]:
    """Return the pixel columns, in the image's order, and the label column if there is one."""
    pixels, label = _named_columns(header, choices) if header else (list(range(width)), None)
    if label is None and not square_shape(len(pixels)) and square_shape(len(pixels) - 1):
        # One column too many for an image: the label is the first or the last.
        end_columns = {"first": pixels[0], "last": pixels[-1]}
        ends = {
            end: [row.cells[column] for row in head if len(row.cells) == width] for end, column in end_columns.items()
        }
        one_is_black = any(set(map(_number, cells)) == {0} for cells in ends.values())
        one_varies = any(len(set(cells)) > 1 for cells in ends.values())
        if not (one_is_black and one_varies):  # read it all: a file sorted by class starts with only one label
            with entry.open() as file:
                all_rows = (cells for _, cells in text_rows(file) if len(cells) > pixels[-1] and cells != header)
                pairs = [(cells[pixels[0]], cells[pixels[-1]]) for cells in all_rows]
            ends = {"first": [cell for cell, _ in pairs], "last": [cell for _, cell in pairs]}
        label = end_columns[choices.one_of("its column of labels", choices.named(ends) or _label_ends(ends))]
        pixels.remove(label)
    if not square_shape(len(pixels)):
        raise UserError(
            f"line {head[0].line} has {len(pixels)} pixel columns, which is not a square image. "
            f"Give 784 for 28 × 28, and at most one label column; {FOR_FEATURES}"
        )
    return pixels, label


def _named_columns(header: list[str], choices: Selector) -> tuple[list[int], int | None]:
    """Return the pixel columns and the label column, judging by the header alone."""
    names = [name.strip("# \xa0\t").lower() for name in header]
    label_names = choices.named(names) or [name for name in names if name in ("label", "labels")]
    label_names = label_names or [name for name in names if name in LABEL_HEADERS]
    label = names.index(choices.one_of("its labels", label_names)) if label_names else None
    pixels = [column for column, name in enumerate(names) if column != label and name not in INDEX_HEADERS]
    # Names such as pixel17 or 3x12 give the order, and set the pixels apart from other columns.
    indexed = [column for column in pixels if re.fullmatch(r"\D*\d{1,6}(\D\d{1,6})?", names[column])]
    if square_shape(len(indexed)) and len({re.sub(r"\d+", "", names[column]) for column in indexed}) == 1:
        others = set(pixels) - set(indexed)
        if label is None and len(others) == 1:
            label = others.pop()
        pixels = sorted(indexed, key=lambda column: [int(part) for part in re.findall(r"\d+", names[column])])
    return pixels, label


def _label_ends(ends: dict[str, list[str]]) -> list[str]:
    """Return which end column holds the labels, or both if that is unclear.

    The other end is a corner pixel. A column of text, or one opposite a constant column, is the labels.
    """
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
    zero_fraction = {column: np.mean([_number(cell) == 0 for cell in cells]) for column, cells in ends.items()}
    for label, corner in ((first, last), (last, first)):
        is_corner = zero_fraction[corner] > BLACK_FRACTION or len(values[corner]) > VALUES_PER_CLASS * len(
            values[label]
        )
        if is_corner and zero_fraction[label] < BLACK_FRACTION:
            return [label]
    return [first, last]


def _pixels(line: int, cells: list[str], columns: Sequence[int], width: int) -> Array:
    """Parse the pixel columns of one row, in a table that is `width` cells wide."""
    if len(cells) < width and max(columns) < len(cells):  # empty cells at the end were trimmed
        cells += [""] * (width - len(cells))
    if len(cells) != width:
        raise UserError(f"line {line} has {len(cells)} cells where the table has {width}. Fix or remove it")
    wanted = [cells[column] for column in columns]
    with np.errstate(over="ignore"):
        try:
            return np.array(wanted, dtype=np.float32)
        except ValueError:
            numbers = [_number(cell) for cell in wanted]
        if None in numbers:
            wrong = wanted[numbers.index(None)]
            raise UserError(f"line {line} has {wrong[:20]!r} where a pixel's value belongs. Fix it")
        return np.array(numbers, dtype=np.float32)


def _number(cell: str) -> float | None:
    """Parse a cell as a number, allowing quotes, spaces and a decimal comma. Return None if it is not one."""
    try:
        return float(re.sub(r"[\s'\"=]", "", cell).replace(",", "."))
    except ValueError:
        return None
