"""Read whole pages: arrange their lines in tables, and give a verdict on each cell."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edl.apps.numbers.alphabet import digits_of
from edl.apps.numbers.inputs import SourceImage, images_among, in_grey
from edl.apps.numbers.main_line import ImageReader, Room, Verdict
from edl.apps.numbers.number_reader import NumberReader, check_length, reading_of
from edl.apps.numbers.recognition import RecognizedLine
from edl.apps.numbers.regions import Region
from edl.apps.numbers.results import ReadImage
from edl.apps.numbers.tables.column_forms import MIN_CELLS, with_column_evidence
from edl.apps.numbers.tables.layout import Place, TableLayout, TextRow, laid_out
from edl.apps.numbers.tables.missed_ink import FlatInk
from edl.apps.numbers.tables.orientation import PageText, upright_text
from edl.apps.numbers.tables.straightening import HEIGHT, Straightened, straightened, transformed
from edl.data.formats.blocks import Block
from edl.data.formats.image_files import page_title
from edl.data.formats.streams import Array, Pixels

PageBox = tuple[float, ...]  # left, top, right and bottom, in the pixels of the page as it was read
ReadRegion = Callable[[Region], RecognizedLine]
HALF_A_DIGIT = 0.3  # half a digit's width, in digit heights
LOOKALIKES = ("0", "1")  # beside a word, these are as likely to be O and I
USUAL_LENGTH_SHARE = 0.75  # of a column's numbers, for it to have a usual length
SINGLE_DIGIT_SHARE = 0.85  # of a table's cells, for it to be a grid with one digit in each


class Cell(NamedTuple):
    seen: ReadImage
    box: PageBox  # around all its writing
    height: float  # of its digits
    line: RecognizedLine | None  # its main line; None if writing only runs into it


class ReadTable(NamedTuple):
    cells: dict[Place, Cell]  # those with writing
    corners: Array | None  # [rows + 1, columns + 1, 2]: x and y of every cell's corners. Loose numbers have none


class ReadPage(NamedTuple):
    source: str
    image: Pixels
    tables: list[ReadTable]  # loose numbers come last, as one more table
    words: list[PageBox]  # outside the tables
    rotation: int  # degrees anticlockwise. The image and all boxes are of the rotated page
    number: int | None = None  # from 0, in a file of several pages

    @property
    def file(self) -> str:
        return self.source if self.number is None else self.source.removesuffix(f"[{self.number}]")

    @property
    def title(self) -> str:
        return page_title(self.file, self.number)


def read_pages(model: NumberReader, blocks: Iterable[Block], length: int | None = None) -> Iterator[ReadPage]:
    check_length(length)
    return (read_page(model, image, length) for image in images_among(blocks))


def read_page(
    model: NumberReader, image: SourceImage, length: int | None = None, only: list[PageBox] | None = None
) -> ReadPage:
    """Read a page. With `only`, a cell outside those boxes gets just a first look, for the form of its column."""
    text = upright_text(model.networks, in_grey(image.pixels))
    image = image._replace(pixels=np.ascontiguousarray(np.rot90(image.pixels, text.rotation // 90)))
    page = ReadPage(
        image.source, image.pixels, [], [region.box() for region in text.left_out], text.rotation, image.page
    )
    if not text.lines:
        return page
    reader = _PageReader(model, image, text, length, only)
    for layout in reader.layouts:
        cells = reader.cells_of(layout)
        if cells:
            page.tables.append(ReadTable(cells, reader.corners_of(layout)))
    placed = {number for layout in reader.layouts for indices in layout.cells.values() for number in indices}
    page.words.extend(line.region.box() for number, line in enumerate(reader.lines) if number not in placed)
    return page


def weighed_by_columns(
    model: NumberReader, verdicts: dict[Place, Verdict], length: int | None = None
) -> dict[Place, Verdict]:
    """Return the verdicts on a table's cells, with the evidence of each column's form."""
    columns: dict[int, dict[Place, RecognizedLine]] = defaultdict(dict)
    is_of_digits = _are_single_digits([line for line, _ in verdicts.values() if line])  # then all share one form
    for place, (line, reason) in verdicts.items():
        if line and line.is_number and not reason:
            columns[0 if is_of_digits else place[1]][place] = line
    weighed = dict(verdicts)
    for lines in columns.values():
        helped = with_column_evidence(list(lines.values()), length, model.columns_may_help, model.rule.looks_again)
        weighed |= zip(lines, map(Verdict, helped), strict=True)
    return weighed


class _PageReader:
    """Lays out a page's lines, and reads the cells."""

    def __init__(
        self, model: NumberReader, image: SourceImage, text: PageText, length: int | None, only: list[PageBox] | None
    ) -> None:
        self.only = None if only is None else np.reshape(only, (-1, 2, 2))
        self.model, self.image, self.text, self.length = model, image, text, length
        self.reader = ImageReader(model.recognizers, image.pixels, text.grey)
        self.lines = text.lines
        self.flat, tables, others = self._laid_out()
        whole, self.parts = _within_columns(self.lines, tables, self.reader.read)
        if self.parts:
            self.lines = whole + self.parts
            self.flat, tables, others = self._laid_out()
        self.loose = _in_reading_order(others, self.lines, None if tables else self.reader.read)
        self.layouts = [*tables, self.loose]
        self.ink = FlatInk(text.grey, self.flat)

    def cells_of(self, layout: TableLayout) -> dict[Place, Cell]:
        writing = {place: [self.lines[number] for number in sorted(own)] for place, own in layout.cells.items()}
        marks, doubtful, unsure = defaultdict(list), set(layout.doubtful), set()
        if layout is not self.loose:
            for mark in self.text.marks:
                for place in layout.covered_by(self.flat.box_of(mark.region))[:1]:
                    marks[place].append(mark)
            for place, region in self.ink.in_empty_cells(layout):
                missed = self.reader.read(region)
                if missed.is_writing:
                    writing[place] = [missed]
                    unsure.add(place)
            for region in self.text.oversized:
                doubtful.update(layout.covered_by(self.flat.box_of(region)))
        is_of_digits = _are_single_digits([own[0] for own in writing.values()])

        verdicts = {}
        for place, own in writing.items():
            line, reason = self._verdict(own, marks[place], layout, place)
            is_part = any(each is part for each in own for part in self.parts)
            if line and line.is_number and len(layout.covered_by(self.flat.box_of(line.region))) > 1:
                doubtful.add(place)  # it was read together with ink that lies in the next cell
            if place in doubtful and not (line and line.is_words and not reason):
                reason = reason or ("unfamiliar" if layout is self.loose else "several")
            elif (is_part or place in unsure) and not (is_of_digits and line and len(line.written) == 1):
                reason = reason or "ambiguous"  # it may be only a part of a number
            verdicts[place] = Verdict(line, reason)
        if layout is not self.loose:
            for place in _cut_by_a_gutter(verdicts, self.ink.shadowed_columns(layout)):
                verdicts[place] = verdicts[place]._replace(reason="ambiguous")
            verdicts = weighed_by_columns(self.model, verdicts, self.length)

        cells = {}
        for place, verdict in verdicts.items():
            regions = [line.region for line in [*writing[place], verdict.line] if line]
            boxes = np.array([region.box() for region in regions])
            box = (*boxes[:, :2].min(0).tolist(), *boxes[:, 2:].max(0).tolist())
            cells[place] = Cell(reading_of(self.image, verdict, self.model.rule), box, regions[-1].height, verdict.line)
        # Writing that runs into an empty cell may be that cell's, unless it was read as words, such as a wide heading.
        headings = {row for (row, _), cell in cells.items() if cell.seen.reading.written and not cell.seen.reading.text}
        for place in doubtful - cells.keys():
            if place[0] not in headings:
                cells[place] = self._overrun_cell(layout, place)
        return dict(sorted(cells.items()))

    def corners_of(self, layout: TableLayout) -> Array | None:
        if layout is self.loose:
            return None
        points = np.stack(np.meshgrid(layout.columns, layout.rows), -1)
        return transformed(points.reshape(-1, 2), np.linalg.inv(self.flat.from_page)).reshape(points.shape)

    def _laid_out(self) -> tuple[Straightened, list[TableLayout], list[TextRow]]:
        flat = straightened([line.region for line in self.lines], self.text.found, self.text.grey.shape)
        return flat, *laid_out(flat, [line.is_number for line in self.lines])

    def _verdict(
        self, writing: list[RecognizedLine], marks: list[RecognizedLine], layout: TableLayout, place: Place
    ) -> Verdict:
        if self.only is not None:
            box = np.reshape(writing[0].region.box(), (2, 2))
            if not ((self.only[:, 0] < box[1]) & (box[0] < self.only[:, 1])).all(1).any():
                return Verdict(writing[0], "ambiguous" if len(writing) > 1 else None)
        if layout is self.loose:  # a table shows that the image is a page, so the test for photos applies only here
            return self.reader.main_among(
                writing, self.length, self.text.found.mean_uncertainty, Room(is_its_own=False)
            )
        has_words = bool(self.model.second_opinion) and not all(line.is_number for line in writing)
        if has_words and len(writing) > 1 and (words := self.reader.as_words(writing)):
            return Verdict(words)
        # The sign of a number may stand anywhere after the ruling line, or else after the numbers of the last column.
        column, left = place[1], min(self.flat.box_of(line.region)[0, 0] for line in writing)
        is_ruled = column in layout.ruled_columns
        start = layout.columns[column] if is_ruled else layout.column_ends.get(column - 1, layout.columns[column - 1])
        room = Room(np.inf if not column else (left - start) / HEIGHT, is_ruled, len(layout.ruled_columns) > 1)
        return self.reader.main_among([*writing, *marks], self.length, room=room, may_be_words=len(writing) == 1)

    def _overrun_cell(self, layout: TableLayout, place: Place) -> Cell:
        corners = self.corners_of(layout)
        assert corners is not None
        own = corners[place[0] : place[0] + 2, place[1] : place[1] + 2].reshape(-1, 2)
        own = own.clip(0, np.array(self.text.grey.shape[::-1]) - 1)
        seen = reading_of(self.image, Verdict(None, "several"), self.model.rule)
        return Cell(seen, (*own.min(0).tolist(), *own.max(0).tolist()), HEIGHT / self.flat.scale, None)


def _are_single_digits(lines: list[RecognizedLine]) -> bool:
    return sum(len(line.written) == 1 for line in lines) >= SINGLE_DIGIT_SHARE * len(lines)


def _cut_by_a_gutter(verdicts: dict[Place, Verdict], shadowed: set[int]) -> list[Place]:
    """Return the cells of shadowed columns whose numbers are all one digit shorter than those of a column beside."""
    lengths: dict[int, Counter[int]] = defaultdict(Counter)
    for (_, column), (line, _) in verdicts.items():
        if line and line.is_number:
            lengths[column][len(digits_of(line.written))] += 1
    usual = {}
    for column, counts in lengths.items():
        ((length, count),) = counts.most_common(1)
        if count >= max(USUAL_LENGTH_SHARE * counts.total(), MIN_CELLS):
            usual[column] = length
    cut = {each for each in shadowed & usual.keys() if usual[each] + 1 in (usual.get(each - 1), usual.get(each + 1))}
    return [place for place, verdict in verdicts.items() if place[1] in cut and not verdict.reason]


def _within_columns(
    lines: list[RecognizedLine], tables: list[TableLayout], read: ReadRegion
) -> tuple[list[RecognizedLine], list[RecognizedLine]]:
    """Split each number that the detector followed into the next column. Return the whole lines, and the parts."""
    crossings = {number: shares for table in tables for number, shares in table.crossings.items()}
    whole, parts = [], []
    for number, line in enumerate(lines):
        if crossings.get(number) and len(digits_of(line.written)) > 1:
            ends = np.interp([0, *crossings[number], 1], (0, 1), (line.region.left, line.region.right))
            parts += [read(line.region.between(left, right)) for left, right in pairwise(ends.tolist())]
        else:
            whole.append(line)
    return whole, [part for part in parts if part.is_writing]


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
                if line.is_number and (phrase.is_number or line.written not in LOOKALIKES):
                    indices.append(number)
                elif read:
                    for region in _numbers_among_words(line):
                        lines.append(read(region))
                        indices.append(len(lines) - 1)
                        table.doubtful.add((count, len(indices) - 1))
        for column, number in enumerate(indices):
            table.cells[count, column].append(number)
        count += bool(indices)
    return table


def _numbers_among_words(line: RecognizedLine) -> Iterator[Region]:
    """Yield the region of each number of two or more digits within a line of words."""
    starts, region = line.character_starts(), line.region
    for found in re.finditer(r"-?\d[-\d.,/]*\d", line.written):
        left, right = region.column_at(starts[found.start()]), region.column_at(starts[found.end() - 1] + 1)
        yield region.between(left - HALF_A_DIGIT * region.height, right + HALF_A_DIGIT * region.height)
