"""CSV files with an image a row, as Kaggle, pandas and spreadsheets write them."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO

import numpy as np
from numpy.typing import NDArray

from edl.errors import UserError
from edl.files import decoded
from edl.formats.streams import MAX_UNPACKED_BYTES, peek, square_shape

MAX_LINE = 1 << 22
BLOCK_CELLS = 400_000
SHORTEST_ROW = 64
LABEL_HEADERS = {"label", "labels", "class", "target", "y", "digit", "category"}
INDEX_HEADERS = {"", "id", "imageid", "image_id", "index", "unnamed: 0"}
Row = tuple[int, list[str]]  # a line's number and its cells


@dataclass(frozen=True)
class Layout:
    width: int
    pixels: list[int]
    label: int | None


def csv_blocks(file: IO[bytes]) -> Iterator[tuple[NDArray[np.float32], list[str] | None]]:
    """Flat rows of pixels, and their labels if the file has any."""
    rows = _rows(file)
    head = list(islice(rows, 200))
    # Titles and comments above the table are narrower than any image.
    while head and len(head[0][1]) < SHORTEST_ROW:
        head.pop(0)
    header = head.pop(0)[1] if head and _is_header(head[0][1]) else None
    if not head:
        raise UserError(f"it has no rows of {SHORTEST_ROW} or more pixels. Give an image a row")
    layout = _layout(header, head)
    rows = (row for row in chain(head, rows) if row[1] != header and not _is_comment(row[1]))
    while block := list(islice(rows, max(1, BLOCK_CELLS // layout.width))):
        pixels = np.stack([_pixels(row, layout) for row in block])
        yield pixels, None if layout.label is None else [cells[layout.label].strip() for _, cells in block]


def _rows(file: IO[bytes]) -> Iterator[Row]:
    start = peek(file, 1 << 16)
    end = start.rfind(b"\n")  # whole lines, and an even count for UTF-16, so that no character is cut
    _, encoding = decoded(start[: end + end % 2] if len(start) == 1 << 16 and end > 0 else start)
    # With semicolons or tabs between cells, commas may be decimal marks.
    delimiter = next((mark for mark in ";\t|," if start.count(mark.encode()) >= SHORTEST_ROW - 1), " ")
    text = io.TextIOWrapper(file, encoding, errors="replace", newline="")
    reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            while cells and not cells[-1].strip(" \t\xa0\x1a"):
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except (csv.Error, UnicodeError) as error:
        raise UserError(f"line {reader.line_num} is not CSV ({error}). Save the file as CSV again") from None


def _lines(text: IO[str]) -> Iterator[str]:
    total = 0
    while line := text.readline(MAX_LINE):
        total += len(line)
        if len(line) == MAX_LINE or total > MAX_UNPACKED_BYTES:
            raise UserError(
                f"it passes the limit of {MAX_LINE >> 20} MiB a line or {MAX_UNPACKED_BYTES >> 30} GiB a file. Split it"
            )
        yield line.removeprefix("\ufeff")


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and len(cells) < SHORTEST_ROW


def _is_header(cells: list[str]) -> bool:
    numbers = [number for cell in cells if (number := _number(cell)) is not None]
    # pandas names unnamed columns 0, 1, 2 and so on.
    counts_up = len(numbers) > 1 and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())
    return len(numbers) < len(cells) / 2 or counts_up


def _layout(header: list[str] | None, head: list[Row]) -> Layout:
    width = len(header or head[0][1])
    names = [name.strip("# \xa0\t").lower() for name in header or []]
    label = next((column for column, name in enumerate(names) if name in LABEL_HEADERS), None)
    pixels = [column for column in range(width) if column != label and not (names and names[column] in INDEX_HEADERS)]
    numbered = [column for column in pixels if names and re.fullmatch(r"\D*\d{1,6}(\D\d{1,6})?", names[column])]
    if square_shape(len(numbered)) and len({re.sub(r"\d+", "", names[column]) for column in numbered}) == 1:
        # Names such as pixel17 or 3x12 give the order, and set the pixels apart from other columns.
        others = sorted(set(pixels) - set(numbered))
        label = others[0] if label is None and len(others) == 1 else label
        pixels = sorted(numbered, key=lambda column: [int(part) for part in re.findall(r"\d+", names[column])])
    if label is None and not square_shape(len(pixels)) and square_shape(len(pixels) - 1):
        label = _label_column([cells for _, cells in head if len(cells) == width], pixels[0], pixels[-1])
        pixels.remove(label)
    if not square_shape(len(pixels)):
        raise UserError(
            f"line {head[0][0]} has {len(pixels)} pixel columns, which is no square image. "
            "Give 784 for 28 × 28, and at most one label column"
        )
    return Layout(width, pixels, label)


def _label_column(rows: list[list[str]], first: int, last: int) -> int:
    """Labels come first or last. A column of text, or one beside a constant corner pixel, gives them away."""
    values = {column: {_number(cells[column]) for cells in rows} for column in (first, last)}
    for column in (first, last):
        if None in values[column]:
            return column
    if values[first] <= {0} and not values[last] <= {0}:
        return last
    if values[last] <= {0} or len(values[last]) == 1:
        return first
    # A corner pixel is either nearly always black, or takes far more values than there are classes.
    black = {column: np.mean([_number(cells[column]) == 0 for cells in rows]) for column in (first, last)}
    for column, other in ((first, last), (last, first)):
        if black[other] > 0.9 > black[column] or (black[column] < 0.9 and 3 * len(values[column]) < len(values[other])):
            return column
    raise UserError("either its first or its last column could be the label. Add a header that names one 'label'")


def _pixels(row: Row, layout: Layout) -> NDArray[np.float32]:
    line, cells = row
    if len(cells) < layout.width and max(layout.pixels) < len(cells):  # empty cells at the end were trimmed
        cells += [""] * (layout.width - len(cells))
    if len(cells) != layout.width:
        raise UserError(f"line {line} has {len(cells)} cells where the table has {layout.width}. Mend or remove it")
    wanted = [cells[column] for column in layout.pixels]
    with np.errstate(over="ignore"):
        try:
            return np.array(wanted, dtype=np.float32)
        except ValueError:
            numbers = [_number(cell) for cell in wanted]
        if None in numbers:
            raise UserError(
                f"line {line} has {wanted[numbers.index(None)][:20]!r} where a pixel's value belongs. Mend it"
            )
        return np.array(numbers, dtype=np.float32)


def _number(cell: str) -> float | None:
    try:
        return float(re.sub(r"[\s'\"=]", "", cell).replace(",", "."))
    except ValueError:
        return None
