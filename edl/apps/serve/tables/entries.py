"""A person's entries in the cells of pages. Each is a decision in the review's folder, where training finds it."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edl.apps.numbers.alphabet import FIGURES
from edl.apps.numbers.tables.corrections import box_before_rotation
from edl.apps.numbers.tables.page_images import cell_alone
from edl.apps.numbers.tables.spreadsheets import GridCell
from edl.apps.serve.label_store import LabelStore
from edl.apps.serve.tables.pages import Address, ReviewCell, ReviewPage, Step
from edl.apps.serve.tables.stack_reader import pixels_at
from edl.data.formats.image_files import png_of
from edl.data.formats.reviews import KEY_LENGTH, CellPlace, Decision
from edl.errors import UserError

ONLY_PLACING = (
    "This folder holds a random sample, so here you can only place its older entries. To label, add --sample."
)


def cell_name(row: int, column: int) -> str:
    """Return a spreadsheet's name for a cell, such as B7. Rows and columns count from 1."""
    from xlsxwriter.utility import xl_rowcol_to_cell

    return str(xl_rowcol_to_cell(row - 1, column - 1))


class Entries:
    def __init__(self, store: LabelStore, stack: str) -> None:
        self.store, self.stack = store, stack
        self._added: list[str] = []  # keys, during a change
        self._replaced: list[str] = []

    def text_of(self, cell: ReviewCell) -> str | None:
        """Return what the person has entered in a cell, or None."""
        decision = self.store.decisions.get(cell.decision)
        return decision.label if decision else None

    def in_spreadsheet(self, cell: ReviewCell) -> GridCell:
        """An entry that confirms the reading gives what an answer would: -250 for (250)."""
        entry = self.text_of(cell)
        if entry is None:
            return GridCell(cell.text, cell.is_unknown)
        return GridCell(cell.text if entry and entry == cell.written else entry)

    def of_the_stack(self) -> list[str]:
        """Return the keys of the entries that were made on this stack, or by a release that did not record where."""
        decisions = [(key, each) for key, each in self.store.decisions.items() if each.stack in ("", self.stack)]
        return [key for key, each in decisions if self._counts(each)]

    @contextmanager
    def changing(self, page: ReviewPage) -> Iterator[None]:
        """Around a change that ends by storing the page. An entry is deleted only once its successor is safe."""
        self._added, self._replaced = [], []
        try:
            yield
        except BaseException:
            for key in self._added:
                self.store.remove(key)
            raise
        # In an older review, identical cells share one entry.
        for key in set(self._replaced) - {cell.decision for _, cell in page.cells()}:
            if len({place.page_checksum for place in self.store.decisions[key].places}) <= 1:
                self.store.remove(key)

    def write(self, page: ReviewPage, address: Address, text: str | None, image: Path, title: str) -> None:
        """Replace a cell's entry, or take it away if `text` is None."""
        cell, key = page.cell_at(address), ""
        if text is not None:
            if self.store.is_sample:
                raise UserError(ONLY_PLACING)
            key, png = secrets.token_hex(KEY_LENGTH // 2), None
            if cell.box and cell.region:
                png = png_of(cell_alone(pixels_at(image), cell.box, cell.region.height))
            row, column = page.position_of(address)
            origin = {"source": f"{title}, row {row}, column {column}", "stack": self.stack}
            is_filed = bool(png and FIGURES.fullmatch(text))
            self.store.save(key, text, png, is_filed, places=_places_of(page, address), **origin)
            self._added.append(key)
        self._put(cell, key)

    def place(self, page: ReviewPage, address: Address, key: str) -> None:
        """Put an older entry in a cell."""
        self.store.move(key, self.stack, _places_of(page, address))
        self._put(page.cell_at(address), key)

    def take_back(self, cell: ReviewCell) -> None:
        """Take an older entry out of a cell again, and keep it."""
        if cell.decision in self.store.decisions:
            self.store.move(cell.decision, self.stack, [])
        cell.decision = ""

    def adopt(self, page: ReviewPage, keys: dict[Address, str]) -> list[Step]:
        """Put the entries of an older review into a page's cells, and return the steps that undo them."""
        steps = []
        for address, key in keys.items():
            decision = self.store.decisions.get(key)
            if decision and self._counts(decision):
                page.cell_at(address).decision = key
                title = f"{decision.label or 'emptying'} in {cell_name(*page.position_of(address))}"
                steps.append(Step(serial=decision.order, tab="", title=title, address=address))
        return sorted(steps, key=lambda step: step.serial)

    def record_places(self, page: ReviewPage) -> None:
        """Note in each of a page's entries where it is now, since the stack may have moved."""
        for address, cell in page.cells():
            if cell.decision in self.store.decisions:
                self.store.locate(cell.decision, self.stack, _places_of(page, address))

    def _counts(self, decision: Decision) -> bool:
        """A skip matters only in a sample."""
        return decision.label is not None or self.store.is_sample

    def _put(self, cell: ReviewCell, key: str) -> None:
        if cell.decision in self.store.decisions:
            self._replaced.append(cell.decision)
        cell.decision = key


def _places_of(page: ReviewPage, address: Address) -> list[CellPlace]:
    area = page.tables[address.table].area_of(address.row, address.column)
    if not area:
        return []
    box = box_before_rotation(area, page.size, page.rotation)
    return [CellPlace(page_checksum=page.page_checksum, file_checksum=page.file_checksum, page=page.number, box=box)]
