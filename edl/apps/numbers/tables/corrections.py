"""Match a person's corrections to a page's cells, whichever model has read the page."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edl.apps.numbers.tables.page_images import cell_alone
from edl.apps.numbers.tables.page_reading import Cell, ReadPage
from edl.data.formats.reviews import KEY_LENGTH, CellPlace, Decision, key_of
from edl.data.formats.sources import SourceFile
from edl.data.formats.streams import Pixels

SAME_CELL_IOU = 0.4  # the intersection over union above which two models' boxes are the same cell


class PlacedCell(NamedTuple):
    """A cell, with its crop and everything that identifies it in a review."""

    table: int
    row: int
    column: int
    cell: Cell
    crop: Pixels
    key: str  # of the crop
    place: CellPlace

    @property
    def rank(self) -> str:
        """A hash that orders the cells for random sampling. Unlike the key, it does not change when the box moves."""
        position = f"{self.place.page_checksum} {self.table} {self.row} {self.column}"
        return hashlib.sha256(position.encode()).hexdigest()[:KEY_LENGTH]


def placed_cells(page: ReadPage, files: dict[str, SourceFile]) -> Iterator[PlacedCell]:
    """Yield each cell of a page, with its crop and its place. `files` are those that the loader has read."""
    page_checksum = hashlib.sha256(np.rot90(page.image, -page.rotation // 90).tobytes()).hexdigest()
    file_checksum = files[page.file].checksum if page.file in files else page_checksum
    for table, (cells, _) in enumerate(page.tables):
        for (row, column), cell in cells.items():
            box = _box_before_rotation(cell, page)
            place = CellPlace(page_checksum=page_checksum, file_checksum=file_checksum, page=page.number or 0, box=box)
            crop = cell_alone(cell)
            yield PlacedCell(table, row, column, cell, crop, key_of(crop), place)


class Corrections:
    """A review's decisions, to be looked up by the cells of a page."""

    def __init__(self, decisions: dict[str, Decision]) -> None:
        self.keys = set(decisions)
        self.on_page: dict[object, list[tuple[str, CellPlace]]] = defaultdict(list)
        for key, decision in decisions.items():
            for place in decision.places:
                self.on_page[place.page_checksum].append((key, place))
                self.on_page[place.file_checksum, place.page].append((key, place))

    def keys_of(self, cells: list[PlacedCell]) -> list[str | None]:
        """Return the key of each cell's decision, or None. Match by pixels, or else by position on their one page."""
        found: list[str | None] = [cell.key if cell.key in self.keys else None for cell in cells]
        if not cells:
            return found
        page = cells[0].place
        boxes = np.array([cell.place.box for cell in cells])
        best = [1.0 if key else SAME_CELL_IOU for key in found]
        for key, place in self.on_page.get(page.page_checksum) or self.on_page[page.file_checksum, page.page]:
            overlaps = _intersection_over_union(np.array(place.box), boxes)
            nearest = int(overlaps.argmax())
            if overlaps[nearest] > best[nearest]:
                found[nearest], best[nearest] = key, float(overlaps[nearest])
        return found


def _box_before_rotation(cell: Cell, page: ReadPage) -> tuple[float, float, float, float]:
    """Return a cell's box as shares of the unrotated page's sides, since models may rotate a page differently."""
    height, width = page.image.shape[:2]
    left, top, right, bottom = np.divide(cell.box, (width, height, width, height)).tolist()
    for _ in range(page.rotation // 90):  # undo a quarter turn anticlockwise
        left, top, right, bottom = 1 - bottom, left, 1 - top, right
    return round(left, 5), round(top, 5), round(right, 5), round(bottom, 5)


def _intersection_over_union(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
    areas = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1)
    return np.asarray(shared / (areas - shared))
