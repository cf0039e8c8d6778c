"""A page under review: its tables, what was read and entered in each cell, and the steps that can be undone.

A page is stored whole at its first edit. Its layout then stays, whichever model reads it later, so every entry and
every inserted or removed row keeps its place. An entry's text is in the review's `Decision`, which the cell names.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from edl.apps.numbers.regions import Region
from edl.apps.numbers.tables.corrections import intersection_over_union
from edl.apps.numbers.tables.page_reading import Cell, PageBox, ReadPage, ReadTable
from edl.apps.numbers.tables.spreadsheets import GridCell
from edl.errors import UserError

Axis = Literal["rows", "columns"]
SAME_WRITING_IOU = 0.7  # a later reading is of the same writing if the boxes overlap by this much


class Address(NamedTuple):
    """A cell, by the ids of its row and column. Those do not change when others are inserted or removed."""

    table: int
    row: int
    column: int


class ReviewCell(BaseModel):
    text: str = ""  # the model's reading, as a spreadsheet gets it
    written: str = ""
    is_unknown: bool = False
    is_new: bool = False  # it was unknown, and a later model has answered it
    box: PageBox | None = None  # around its writing, in the page's pixels
    region: Region | None = None  # the line to learn from
    decision: str = ""  # the key of the person's entry
    check: str = ""  # the seed of the check during which the person first changed this answer

    @classmethod
    def of(cls, cell: Cell) -> Self:
        reading, (left, _, right, _) = cell.seen.reading, cell.box
        return cls(
            text=GridCell.of(reading).text,
            written=reading.written,
            is_unknown=reading.unknown,
            box=tuple(round(side, 1) for side in cell.box),
            region=cell.line.region.between(left, right) if cell.line else None,
        )

    @property
    def is_answered(self) -> bool:
        return bool(self.text) and not self.is_unknown


class ReviewTable(BaseModel):
    rows: list[int]  # ids, in order. The model's count from 0, and inserted ones are negative
    columns: list[int]
    cells: dict[int, dict[int, ReviewCell]] = {}  # by row and column, including those that were removed
    corners: list[list[tuple[float, float]]] = []  # of the model's rows and columns. Loose numbers have none
    inserted: int = 0  # how many rows and columns ever were

    @classmethod
    def of(cls, table: ReadTable) -> Self:
        height, width = (max(axis) + 1 for axis in zip(*table.cells, strict=True))
        made = cls(rows=list(range(height)), columns=list(range(width)))
        if table.corners is not None:
            made.corners = [[(x, y) for x, y in row] for row in table.corners.round(1).tolist()]
        for (row, column), cell in table.cells.items():
            made.cells.setdefault(row, {})[column] = ReviewCell.of(cell)
        return made

    def area_of(self, row: int, column: int) -> PageBox | None:
        """Return a cell's box on the page: around its writing, or else its whole area. An inserted one has none."""
        cell = self.cells.get(row, {}).get(column)
        if cell and cell.box:
            return cell.box
        if min(row, column) < 0 or not self.corners:
            return None
        xs, ys = zip(*self.corners[row][column : column + 2], *self.corners[row + 1][column : column + 2], strict=True)
        return min(xs), min(ys), max(xs), max(ys)


class Step(BaseModel):
    """One edit, with what it replaced."""

    serial: int  # orders the steps of all pages
    tab: str
    title: str
    address: Address
    entry_before: str | None = None
    is_placing: bool = False  # it gave a place to an older entry, which undoing must not delete
    axis: Axis | None = None  # for an inserted or removed row or column
    lanes_before: list[int] = []


class ReviewPage(BaseModel):
    page_checksum: str
    file_checksum: str
    number: int  # in its file, from 0
    rotation: int
    size: tuple[int, int]  # width and height, once rotated
    tables: list[ReviewTable]
    steps: list[Step] = []

    @classmethod
    def of(cls, page: ReadPage, page_checksum: str, file_checksum: str) -> Self:
        """A page without a table gets one empty cell, from which the person can build one."""
        return cls(
            page_checksum=page_checksum,
            file_checksum=file_checksum,
            number=page.number or 0,
            rotation=page.rotation,
            size=(page.image.shape[1], page.image.shape[0]),
            tables=list(map(ReviewTable.of, page.tables)) or [ReviewTable(rows=[0], columns=[0])],
        )

    def cells(self) -> Iterator[tuple[Address, ReviewCell]]:
        """Yield each cell that has a reading or an entry, including those of removed rows and columns."""
        for number, table in enumerate(self.tables):
            for row, cells in table.cells.items():
                for column, cell in cells.items():
                    yield Address(number, row, column), cell

    def shows(self, address: Address) -> bool:
        if not 0 <= address.table < len(self.tables):
            return False
        return address.row in self.tables[address.table].rows and address.column in self.tables[address.table].columns

    def require_shown(self, address: Address) -> None:
        if not self.shows(address):
            raise UserError("That row or column has been removed, in another tab. Undo that, or choose another cell.")

    def cell_at(self, address: Address) -> ReviewCell:
        return self.tables[address.table].cells.setdefault(address.row, {}).setdefault(address.column, ReviewCell())

    def position_of(self, address: Address) -> tuple[int, int]:
        """Return a cell's row and column as the spreadsheet counts them, from 1."""
        table = self.tables[address.table]
        return table.rows.index(address.row) + 1, table.columns.index(address.column) + 1

    def take_readings(self, waiting: list[ReviewCell], later: list[ReviewCell]) -> None:
        """Give each of the page's `waiting` cells the reading of the same writing among the `later` cells."""
        boxes = np.array([cell.box for cell in later if cell.box])
        for cell in waiting if len(boxes) else []:
            overlaps = intersection_over_union(np.array(cell.box), boxes)
            if overlaps.max() >= SAME_WRITING_IOU:
                same = later[int(overlaps.argmax())]
                if same.is_answered or same.written:
                    cell.text, cell.written, cell.is_unknown = same.text, same.written, same.is_unknown
                    cell.is_new = same.is_answered
