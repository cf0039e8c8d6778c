"""Read whole pages: rotate each upright, read its lines, and arrange them in tables."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edl.apps.numbers.alphabet import digits_of
from edl.apps.numbers.detection import Detection, detect_lines
from edl.apps.numbers.inputs import SourceImage, images_among, in_grey
from edl.apps.numbers.number_reader import NumberReader, check_length, reading_of
from edl.apps.numbers.recognition import Networks, RecognizedLine, lines_in, read_line
from edl.apps.numbers.regions import LINE_ROWS, Region
from edl.apps.numbers.results import ReadImage
from edl.apps.numbers.rule import ReaderRule
from edl.apps.numbers.tables.layout import TableLayout, TextRow, laid_out
from edl.apps.numbers.tables.straightening import straightened
from edl.data.formats.blocks import Block
from edl.data.formats.image_files import page_title
from edl.data.formats.streams import Pixels

PageBox = tuple[float, ...]  # left, top, right and bottom, in the pixels of the page as it was read
ReadRegion = Callable[[Region], RecognizedLine]
HALF_A_DIGIT = 0.3  # half a digit's width, in digit heights
MAX_RELATIVE_HEIGHT = 2  # times the page's median line; a taller line must be a confident number to be kept
UPRIGHT_CONFIDENT_SHARE = 0.75  # if fewer of a page's lines are confident numbers, all four rotations are tried
MIN_CONFIDENT_LINES = 5  # some rotation must have this many for the page to be rotated
LENGTH_MARGIN = 1.5  # a rotation is sideways if another has lines this many times as long
CONFIDENCE_MARGIN = 1.3  # a rotation must have this many times the given page's confident share to replace it
LOOKALIKES = ("0", "1")  # beside a word, these are as likely to be O and I


class Cell(NamedTuple):
    seen: ReadImage
    box: PageBox  # around all its writing
    height: float  # of its digits


class ReadPage(NamedTuple):
    source: str
    image: Pixels
    tables: list[dict[tuple[int, int], Cell]]  # by row and column; loose numbers come last, as one more table
    words: list[PageBox]  # outside the tables
    rotation: int  # degrees anticlockwise. The image and all boxes are of the rotated page
    number: int | None = None  # from 0, in a file of several pages

    @property
    def file(self) -> str:
        return self.source if self.number is None else self.source.removesuffix(f"[{self.number}]")

    @property
    def title(self) -> str:
        return page_title(self.file, self.number)


class PageText(NamedTuple):
    """Everything that was read on a page in one rotation."""

    rotation: int
    grey: Pixels
    found: Detection
    lines: list[RecognizedLine]
    oversized: list[PageBox]

    @property
    def n_confident(self) -> int:
        return sum(line.is_confident for line in self.lines)

    @property
    def confident_share(self) -> float:
        return self.n_confident / max(len(self.lines), 1)

    @property
    def line_length(self) -> float:
        """The mean length of a line, in line heights. On a sideways page, lines fall apart into single characters."""
        return float(np.mean([line.pixels.shape[1] / LINE_ROWS for line in self.lines] or [0]))


def read_pages(model: NumberReader, blocks: Iterable[Block], length: int | None = None) -> Iterator[ReadPage]:
    check_length(length)
    return (_read(model.networks, model.rule, image, length) for image in images_among(blocks))


def _writing_in(networks: Networks, grey: Pixels, rotation: int) -> PageText:
    """Rotate a page, and read all its lines."""
    grey = np.ascontiguousarray(np.rot90(grey, rotation // 90))
    found = detect_lines(networks.detect, grey)
    writing = PageText(rotation, grey, found, [], [])
    # At a coarse scale, part of a table may pass for a large letter. So lines of the usual height are read first.
    tallest = MAX_RELATIVE_HEIGHT * np.median([region.height for region in found.regions] or [0])
    for line in lines_in(networks, grey, sorted(found.regions, key=lambda region: bool(region.height > tallest))):
        if line.region.height <= tallest or line.is_confident:
            writing.lines.append(line)
        else:
            writing.oversized.append(line.region.box())
    return writing


def _upright(networks: Networks, grey: Pixels) -> PageText:
    """Read a page in the rotation that is upright. Only the whole page can tell: an inverted 6 is a confident 9."""
    given = _writing_in(networks, grey, 0)
    if given.confident_share >= UPRIGHT_CONFIDENT_SHARE or not given.lines:
        return given
    rotations = [given, *(_writing_in(networks, grey, rotation) for rotation in (90, 180, 270))]
    if max(each.n_confident for each in rotations) < MIN_CONFIDENT_LINES:
        return given
    longest = max(each.line_length for each in rotations)
    horizontal = [each for each in rotations if LENGTH_MARGIN * each.line_length >= longest]
    best = max(horizontal, key=lambda each: each.confident_share)
    if horizontal[0] is given and best.confident_share <= CONFIDENCE_MARGIN * given.confident_share:
        return given
    return best


def _read(networks: Networks, rule: ReaderRule, image: SourceImage, length: int | None) -> ReadPage:
    rotation, grey, found, lines, oversized = _upright(networks, in_grey(image.pixels))
    image = image._replace(pixels=np.rot90(image.pixels, rotation // 90))
    page = ReadPage(image.source, image.pixels, [], oversized, rotation, image.page)
    read = partial(read_line, networks, grey)
    if not lines:
        return page
    tables, others = _laid_out(lines, found, grey)
    whole, parts = _within_columns(lines, tables, read)
    if parts:
        lines = whole + parts
        tables, others = _laid_out(lines, found, grey)
    loose = _in_reading_order(others, lines, None if tables else read)

    for table in [*tables, loose]:
        cells = {}
        for place, indices in sorted(table.cells.items()):
            own = [lines[number] for number in sorted(indices)]
            # A table shows that the image is a page, so the test for photos applies only to loose numbers.
            main, reason = main_among(own, length, found.mean_uncertainty if table is loose else 0)
            if place in table.overhanging:
                reason = reason or ("unfamiliar" if table is loose else "several")
            elif any(main.region is part.region for part in parts):  # it may have been one long number after all
                reason = reason or "ambiguous"
            boxes = np.array([line.region.box() for line in own])
            box = (*boxes[:, :2].min(0).tolist(), *boxes[:, 2:].max(0).tolist())
            cells[place] = Cell(reading_of(image, main, reason, rule), box, main.region.height)
        if cells:
            page.tables.append(cells)
    placed = {number for table in [*tables, loose] for indices in table.cells.values() for number in indices}
    page.words.extend(line.region.box() for number, line in enumerate(lines) if number not in placed)
    return page


def _laid_out(lines: list[RecognizedLine], found: Detection, grey: Pixels) -> tuple[list[TableLayout], list[TextRow]]:
    flat = straightened([line.region for line in lines], found, grey.shape)
    return laid_out(flat, [line.is_number for line in lines])


def _within_columns(
    lines: list[RecognizedLine], tables: list[TableLayout], read: ReadRegion
) -> tuple[list[RecognizedLine], list[RecognizedLine]]:
    """Split each number that the detector followed into the next column. Return the whole lines, and the parts."""
    crossings = {number: shares for table in tables for number, shares in table.crossings.items()}
    whole, parts = [], []
    for number, line in enumerate(lines):
        if crossings.get(number) and len(digits_of(line.decoded.written)) > 1:
            ends = np.interp([0, *crossings[number], 1], (0, 1), (line.region.left, line.region.right))
            parts += [read(line.region.between(left, right)) for left, right in pairwise(ends.tolist())]
        else:
            whole.append(line)
    return whole, [part for part in parts if not part.is_blank]


def _in_reading_order(rows: list[TextRow], lines: list[RecognizedLine], read: ReadRegion | None) -> TableLayout:
    """Arrange the numbers outside any table, with one row for each row of writing that has any.

    On a page with a table, `read` is None, and numbers among words are ignored as part of a heading. Otherwise they are
    read and appended to `lines`, and their cells are marked so that they will be unknown.
    """
    table, count = TableLayout(), 0
    for row in rows:
        indices = []
        for phrase in row:
            for number in phrase.lines if read or phrase.is_number else []:
                line = lines[number]
                if line.is_number and (phrase.is_number or line.decoded.written not in LOOKALIKES):
                    indices.append(number)
                elif read:
                    for region in _numbers_among_words(line):
                        lines.append(read(region))
                        indices.append(len(lines) - 1)
                        table.overhanging.add((count, len(indices) - 1))
        for column, number in enumerate(indices):
            table.cells[count, column].append(number)
        count += bool(indices)
    return table


def _numbers_among_words(line: RecognizedLine) -> Iterator[Region]:
    """Yield the region of each number of two or more digits within a line of words."""
    starts, region = line.decoded.starts, line.region
    for found in re.finditer(r"-?\d[-\d.,/]*\d", line.decoded.written):
        left, right = region.column_at(starts[found.start()]), region.column_at(starts[found.end() - 1] + 1)
        yield region.between(left - HALF_A_DIGIT * region.height, right + HALF_A_DIGIT * region.height)
