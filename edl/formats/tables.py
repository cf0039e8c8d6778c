"""CSV files with an image a row, or with one image as a grid, as Kaggle, pandas and spreadsheets write them."""

import csv
import gzip
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO

import numpy as np
from numpy.typing import NDArray

from edl.errors import UserError
from edl.files import decoded
from edl.formats.blocks import Rows
from edl.formats.columns import INDEX_HEADERS, LABEL_HEADERS
from edl.formats.entries import KINDS, Entry, suffix_of
from edl.formats.streams import MAX_UNPACKED_BYTES, peek, square_shape

MAX_LINE = 1 << 22
BLOCK_CELLS = 400_000
SHORTEST_ROW = 64
NARROWEST_GRID = 16
Row = tuple[int, list[str]]  # a line's number and its cells


@dataclass(frozen=True)
class Layout:
    width: int
    pixels: list[int]
    label: int | None


def holds_pixels(entry: Entry) -> bool:
    _check_size(entry, unpack=False)
    with entry.open() as file:
        head = [cells for _, cells in islice(text_rows(file), 30)]
    return any(len(cells) >= NARROWEST_GRID and not _is_text(cells) and _has_no_file(cells) for cells in head)


def csv_blocks(entry: Entry) -> Iterator[Rows]:
    """Flat rows of pixels, and their labels if the file has any."""
    _check_size(entry, unpack=True)
    with entry.open() as file:
        rows = text_rows(file)
        head = list(islice(rows, 200))
        if all(len(cells) < SHORTEST_ROW for _, cells in head):
            yield _grid(head)[None], None
            return
        while len(head[0][1]) < SHORTEST_ROW:  # titles and comments above the table are narrower than any image
            head.pop(0)
        header = head.pop(0)[1] if _is_header(head[0][1]) else None
        if not head:
            raise UserError("it has a header and no pixels. Give an image a row")
        layout = _layout(header, head, lambda first, last: _ends(entry, header, first, last))
        rows = (row for row in chain(head, rows) if row[1] != header and not _is_comment(row[1]))
        while block := list(islice(rows, max(1, BLOCK_CELLS // layout.width))):
            pixels = np.stack([_pixels(row, layout) for row in block])
            yield pixels, None if layout.label is None else [cells[layout.label].strip() for _, cells in block]


def text_rows(file: IO[bytes], most_bytes: int = MAX_UNPACKED_BYTES) -> Iterator[Row]:
    start = peek(file, 1 << 16)
    end = start.rfind(b"\n")  # whole lines, and an even count for UTF-16, so that no character is cut
    sample, encoding = decoded(start[: end + end % 2] if len(start) == 1 << 16 and end > 0 else start)
    lines = [re.sub(r'"[^"]*"', "", line) for line in sample.splitlines()[:200] if line.strip()]
    # With semicolons or tabs between cells, commas may be decimal marks.
    is_wide = any(line.count(mark) >= SHORTEST_ROW - 1 for line in lines for mark in ";\t|,")
    enough = SHORTEST_ROW - 1 if is_wide else max(1, (len(lines) + 1) // 2)
    delimiter = next((mark for mark in ";\t|," if sum(line.count(mark) for line in lines) >= enough), " ")
    text = io.TextIOWrapper(file, encoding, errors="replace", newline="")
    reader = csv.reader(_lines(text, most_bytes), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            while cells and not cells[-1].strip(" \t\xa0\x1a"):
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except (csv.Error, UnicodeError) as error:
        raise UserError(f"line {reader.line_num} is not CSV ({error}). Save the file as CSV again") from None


def _check_size(entry: Entry, unpack: bool) -> None:
    size = entry.size
    if unpack and 1032 * size > MAX_UNPACKED_BYTES:  # as much as gzip can shrink; counting is far quicker than parsing
        with entry.open() as file:
            size = file.seek(MAX_UNPACKED_BYTES + 1) if isinstance(file, gzip.GzipFile) else size
    if size > MAX_UNPACKED_BYTES:
        raise UserError(f"it is over {MAX_UNPACKED_BYTES >> 30} GiB, the limit for one file. Split it")


def _grid(rows: list[Row]) -> NDArray[np.float32]:
    """One image, a row of pixels a line, perhaps with pandas' numbers above and beside it."""
    rows = [row for row in rows if len(row[1]) >= NARROWEST_GRID]
    header = rows.pop(0)[1] if rows and _is_header(rows[0][1]) else ["no index"]
    if not NARROWEST_GRID <= len(rows) < 2 * SHORTEST_ROW:
        raise UserError("it holds no pixels. Give an image a row, or one image as a grid of numbers")
    width = len(rows[0][1])
    return np.stack([_pixels(row, Layout(width, list(range(not header[0], width)), None)) for row in rows])


def _ends(entry: Entry, header: list[str] | None, first: int, last: int) -> list[tuple[str, str]]:
    with entry.open() as file:
        return [(cells[first], cells[last]) for _, cells in text_rows(file) if len(cells) > last and cells != header]


def _lines(text: IO[str], most_bytes: int) -> Iterator[str]:
    total = 0
    while line := text.readline(MAX_LINE):
        total += len(line)
        if len(line) == MAX_LINE or total > most_bytes:
            raise UserError(
                f"it passes the limit of {MAX_LINE >> 20} MiB a line or {most_bytes >> 20:,} MiB a file. Split it"
            )
        yield line.removeprefix("\ufeff")


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and len(cells) < SHORTEST_ROW


def _is_text(cells: list[str]) -> bool:
    return sum(_number(cell) is None for cell in cells[:200]) > len(cells[:200]) / 2


def _has_no_file(cells: list[str]) -> bool:
    """A row of one-hot labels is wide too, but starts with its picture."""
    return len(cells) >= 784 or KINDS.get(suffix_of(cells[0])) != "picture"


def _is_header(cells: list[str]) -> bool:
    numbers = [number for cell in cells if (number := _number(cell)) is not None]
    # pandas names unnamed columns 0, 1, 2 and so on.
    counts_up = len(numbers) > 1 and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())
    return _is_text(cells) or counts_up


def _layout(header: list[str] | None, head: list[Row], all_ends: Callable[[int, int], list[tuple[str, str]]]) -> Layout:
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
        ends = [(cells[pixels[0]], cells[pixels[-1]]) for _, cells in head if len(cells) == width]
        sizes, is_black = zip(
            *((len(set(end)), set(map(_number, end)) == {0}) for end in zip(*ends or [("", "")], strict=True)),
            strict=True,
        )
        if not (any(is_black) and max(sizes) > 1):  # the top of a file that is sorted by class has one label
            ends = all_ends(pixels[0], pixels[-1])
        label = pixels[-1 if _label_end(ends) else 0]
        pixels.remove(label)
    if not square_shape(len(pixels)):
        raise UserError(
            f"line {head[0][0]} has {len(pixels)} pixel columns, which is no square image. "
            "Give 784 for 28 × 28, and at most one label column"
        )
    return Layout(width, pixels, label)


def _label_end(rows: list[tuple[str, str]]) -> int:
    """Labels come first or last. A column of text, or one beside a constant corner pixel, gives them away."""
    first, last = 0, 1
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
