"""Reading pages, one at a time."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edl.apps.numbers.decoding import digits_of
from edl.apps.numbers.detection import Detection, detect_lines
from edl.apps.numbers.inputs import SourceImage, images_among, in_grey
from edl.apps.numbers.number_reader import NumberReader, check_length, reading_of
from edl.apps.numbers.recognition import Networks, RecognizedLine, lines_in, main_among, read_line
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
HALF_A_DIGIT, TALLEST = 0.3, 2  # in heights: of a line, and of the page's usual one
SURE_SHARE = 0.75  # of a page's lines. With fewer, it is tried each way up
LONGER, SURER = 1.5, 1.3  # times, that lines must be to show which way is level, and which is up
FEWEST_SURE = 5  # lines, some way up, for a page to be turned
LOOKALIKES = ("0", "1")  # which beside a word are as likely O and I


class Cell(NamedTuple):
    seen: ReadImage
    box: PageBox  # around all its writing
    height: float  # of its digits


class ReadPage(NamedTuple):
    source: str
    image: Pixels
    tables: list[dict[tuple[int, int], Cell]]  # by row and column. Numbers that are in none come last, as another
    words: list[PageBox]  # outside the tables
    rotation: int  # degrees anticlockwise. The image and all boxes are of the page as turned
    number: int | None = None  # from 0, in a file of several pages

    @property
    def file(self) -> str:
        return self.source if self.number is None else self.source.removesuffix(f"[{self.number}]")

    @property
    def title(self) -> str:
        return page_title(self.file, self.number)


class PageText(NamedTuple):
    """All that is on a page, one way up."""

    rotation: int
    grey: Pixels
    found: Detection
    lines: list[RecognizedLine]
    oversized: list[PageBox]

    @property
    def n_sure(self) -> int:
        return sum(line.is_sure for line in self.lines)

    @property
    def sure_share(self) -> float:
        return self.n_sure / max(len(self.lines), 1)

    @property
    def line_length(self) -> float:
        """On average, in heights. On its side, a word or a number falls apart into single characters."""
        return float(np.mean([line.pixels.shape[1] / LINE_ROWS for line in self.lines] or [0]))


def read_pages(model: NumberReader, blocks: Iterable[Block], length: int | None = None) -> Iterator[ReadPage]:
    check_length(length)
    return (_read(model.networks, model.rule, image, length) for image in images_among(blocks))


def _writing_in(networks: Networks, grey: Pixels, rotation: int) -> PageText:
    grey = np.ascontiguousarray(np.rot90(grey, rotation // 90))
    found = detect_lines(networks.places, grey)
    writing = PageText(rotation, grey, found, [], [])
    # At a coarse size, a patch of a table may pass for a large letter. So the usual writing goes first.
    tallest = TALLEST * np.median([region.height for region in found.regions] or [0])
    for line in lines_in(networks, grey, sorted(found.regions, key=lambda region: bool(region.height > tallest))):
        if line.region.height <= tallest or line.is_sure:
            writing.lines.append(line)
        else:
            writing.oversized.append(line.region.box())
    return writing


def _upright(networks: Networks, grey: Pixels) -> PageText:
    """Upside down, a 6 is a sure 9, so only the whole page can tell."""
    given = _writing_in(networks, grey, 0)
    if given.sure_share >= SURE_SHARE or not given.lines:
        return given
    ways = [given, *(_writing_in(networks, grey, rotation) for rotation in (90, 180, 270))]
    if max(way.n_sure for way in ways) < FEWEST_SURE:
        return given
    longest = max(way.line_length for way in ways)
    level = [way for way in ways if LONGER * way.line_length >= longest]
    best = max(level, key=lambda way: way.sure_share)
    return given if level[0] is given and best.sure_share <= SURER * given.sure_share else best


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
        for place, numbers in sorted(table.cells.items()):
            own = [lines[number] for number in sorted(numbers)]
            # A table vouches for its page, whatever lies around it.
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
    placed = {number for table in [*tables, loose] for numbers in table.cells.values() for number in numbers}
    page.words.extend(line.region.box() for number, line in enumerate(lines) if number not in placed)
    return page


def _laid_out(lines: list[RecognizedLine], found: Detection, grey: Pixels) -> tuple[list[TableLayout], list[TextRow]]:
    flat = straightened([line.region for line in lines], found, grey.shape)
    return laid_out(flat, [line.is_number for line in lines])


def _within_columns(
    lines: list[RecognizedLine], tables: list[TableLayout], read: ReadRegion
) -> tuple[list[RecognizedLine], list[RecognizedLine]]:
    """Those that stay whole, and the parts of any number that the finder followed into the next column."""
    crossings = {number: shares for table in tables for number, shares in table.crossings.items()}
    whole, parts = [], []
    for number, line in enumerate(lines):
        if crossings.get(number) and len(digits_of(line.decoded.written)) > 1:
            ends = np.interp([0, *crossings[number], 1], (0, 1), (line.region.left, line.region.right))
            parts += [read(line.region.between(left, right)) for left, right in pairwise(ends.tolist())]
        else:
            whole.append(line)
    return whole, [part for part in parts if not part.is_nothing]


def _in_reading_order(rows: list[TextRow], lines: list[RecognizedLine], read: ReadRegion | None) -> TableLayout:
    """A row for each line of the page that has numbers.

    On a page with a table, those among words are a heading's. Otherwise `read` adds them to the lines, as unknown.
    """
    table, count = TableLayout(), 0
    for row in rows:
        numbers = []
        for phrase in row:
            for number in phrase.lines if read or phrase.is_number else []:
                line = lines[number]
                if line.is_number and (phrase.is_number or line.decoded.written not in LOOKALIKES):
                    numbers.append(number)
                elif read:
                    for region in _numbers_among_words(line):
                        lines.append(read(region))
                        numbers.append(len(lines) - 1)
                        table.overhanging.add((count, len(numbers) - 1))
        for column, number in enumerate(numbers):
            table.cells[count, column].append(number)
        count += bool(numbers)
    return table


def _numbers_among_words(line: RecognizedLine) -> Iterator[Region]:
    places, region = line.decoded.places, line.region
    for found in re.finditer(r"-?\d[-\d.,/]*\d", line.decoded.written):
        left, right = region.column_at(places[found.start()]), region.column_at(places[found.end() - 1] + 1)
        yield region.between(left - HALF_A_DIGIT * region.height, right + HALF_A_DIGIT * region.height)
