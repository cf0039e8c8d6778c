"""Match a person's corrections to a page's cells, whichever model has read the page."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from edl.apps.numbers.tables.page_images import cell_alone
from edl.apps.numbers.tables.page_reading import Cell, PageBox, ReadPage
from edl.data.formats.reviews import KEY_LENGTH, CellPlace, Decision, key_of, stem_of
from edl.data.formats.sources import SourceFile
from edl.data.formats.streams import Pixels

SAME_CELL_IOU = 0.4  # the intersection over union above which two models' boxes are the same cell
MAX_COPIES = 1000  # of a row of a crop, that are looked at on a page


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


def checksums_of(page: ReadPage, files: dict[str, SourceFile]) -> tuple[str, str]:
    """Return the checksums of a page's pixels and of its file. `files` are those that the loader has read."""
    page_checksum = hashlib.sha256(np.rot90(page.image, -page.rotation // 90).tobytes()).hexdigest()
    return page_checksum, files[page.file].checksum if page.file in files else page_checksum


def placed_cells(page: ReadPage, files: dict[str, SourceFile]) -> Iterator[PlacedCell]:
    """Yield each cell of a page, with its crop and its place."""
    page_checksum, file_checksum = checksums_of(page, files)
    for table, (cells, _) in enumerate(page.tables):
        for (row, column), cell in cells.items():
            box = box_before_rotation(cell.box, (page.image.shape[1], len(page.image)), page.rotation)
            place = CellPlace(page_checksum=page_checksum, file_checksum=file_checksum, page=page.number or 0, box=box)
            crop = cell_alone(page.image, cell.box, cell.height)
            yield PlacedCell(table, row, column, cell, crop, key_of(crop), place)


class Corrections:
    """A review's decisions, to be looked up by the cells of a page."""

    def __init__(self, decisions: dict[str, Decision], crops: dict[str, Path] | None = None) -> None:
        """`crops` are the decisions' images, by key. They locate those that an earlier release gave no position."""
        self.keys = set(decisions)
        self.crops = {
            key: path for key, path in (crops or {}).items() if key in decisions and not decisions[key].places
        }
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
            overlaps = intersection_over_union(np.array(place.box), boxes)
            nearest = int(overlaps.argmax())
            if overlaps[nearest] > best[nearest]:
                found[nearest], best[nearest] = key, float(overlaps[nearest])
        if self.crops:
            self._match_crops(cells, found)
        return found

    def _match_crops(self, cells: list[PlacedCell], found: list[str | None]) -> None:
        """Fill in the keys of the crops whose very pixels are on this page."""
        seen, boxes = cells[0].cell.seen, np.array([cell.cell.box for cell in cells])
        content, stem = seen.image.tobytes(), stem_of(re.sub(r"\[\d+]$", "", seen.reading.source))
        for key, path in self.crops.items():
            for centre in _copies_of(path, seen.image, content) if path.name.startswith(stem) else []:
                for index in np.flatnonzero(((boxes[:, :2] <= centre) & (centre <= boxes[:, 2:])).all(1))[:1]:
                    found[index] = found[index] or key


def _copies_of(crop: Path, page: Pixels, content: bytes) -> Iterator[tuple[float, float]]:
    """Yield the centre of each copy of a `cell_alone` on a page. `content` is the page's bytes."""
    try:
        with Image.open(crop) as image:
            framed = np.asarray(image)
    except OSError:
        return
    rows, columns = np.nonzero(np.atleast_3d(framed != framed[0, 0]).any(2))  # all but the paper that was added
    if framed.shape[2:] != page.shape[2:] or not len(rows):
        return
    writing = framed[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    height, width = writing.shape[:2]
    busiest = int(writing.reshape(height, -1).std(1).argmax())
    start = content.find(writing[busiest].tobytes())
    for _ in range(MAX_COPIES):
        if start < 0:
            return
        row, left = divmod(start // page[0, 0].size, page.shape[1])
        if np.array_equal(page[max(row - busiest, 0) : row - busiest + height, left : left + width], writing):
            yield left - columns.min() + framed.shape[1] / 2, row - busiest - rows.min() + len(framed) / 2
        start = content.find(writing[busiest].tobytes(), start + 1)


def box_before_rotation(box: PageBox, size: tuple[int, int], rotation: int) -> tuple[float, float, float, float]:
    """Return a cell's box as shares of the unrotated page's sides, since models may rotate a page differently."""
    left, top, right, bottom = np.divide(box, size * 2).tolist()
    for _ in range(rotation // 90):  # undo a quarter turn anticlockwise
        left, top, right, bottom = 1 - bottom, left, 1 - top, right
    return round(left, 5), round(top, 5), round(right, 5), round(bottom, 5)


def intersection_over_union(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
    areas = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1)
    return np.asarray(shared / (areas - shared))
