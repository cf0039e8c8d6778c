"""The state of a table's review: its pages, and the edits that a person makes to them.

The server's event loop and the background thread both call it, under one lock. Memory holds only each page's summary.
"""

import secrets
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from edl.apps.numbers.alphabet import ALPHABET, FIGURES, without_grouping
from edl.apps.numbers.tables.page_reading import PageBox
from edl.apps.numbers.tables.spreadsheets import Grid, GridCell
from edl.apps.serve.review import open_store
from edl.apps.serve.review_queue import ReviewSource
from edl.apps.serve.tables.check import Check
from edl.apps.serve.tables.entries import ONLY_PLACING, Entries, cell_name
from edl.apps.serve.tables.page_files import PageFiles
from edl.apps.serve.tables.pages import Address, Axis, ReviewCell, ReviewPage, Step
from edl.apps.serve.tables.stack_reader import JPEG, Correction, FoundPage
from edl.console import warn
from edl.data.formats.image_files import page_title
from edl.errors import UserError, printable

MAX_STEPS = 1000  # of a page, that can be undone
MAX_LANES = 2000  # rows or columns of a table
LONGEST_CORRECTION = 32  # characters, for a reader to learn from it


class ListedPage(NamedTuple):
    """A page of the stack. Copies of one page have the same `name`, and so share their edits."""

    name: str
    file: str
    number: int | None

    @property
    def title(self) -> str:
        return page_title(printable(self.file), self.number)


class PageSummary(NamedTuple):
    revision: int
    counts: Counter[str]  # of its cells: "filled", "left", "new", "entered", and those of the check
    decisions: set[str]
    corrections: dict[str, Correction]  # by cell
    last_step: Step | None


class TableReview:
    def __init__(self, batch: ReviewSource, why_no_learning: str = "") -> None:
        self.batch, self.why_no_learning = batch, why_no_learning
        self.store = open_store(batch)
        self.notes = list(self.store.losses)
        if self.store.is_sample:
            self.notes.append(ONLY_PLACING)
        self.files = PageFiles(batch.labelled, batch.scratch, self.add_note)
        self.entries = Entries(self.store, batch.stack)
        self.check = self.files.read_check()
        self.pages: list[ListedPage] = []
        self.summaries: dict[str, PageSummary] = {}  # by name
        self.images: dict[str, Path] = {}  # by name
        self.shown = 0  # the page that a tab asked for last
        self.is_reading, self.is_learning = True, False
        self.failure = ""  # why the stack could not be read to its end
        self.lock, self.has_changed = threading.RLock(), threading.Event()

    # The person's edits.

    def enter(self, name: str, address: Address, text: str, seen: str | None, tab: str, key: str = "") -> None:
        """Save a cell's text as it was typed, in place of the entry `seen`. `key` is an older entry to put there."""
        with self._editing(name) as page:
            page.require_shown(address)
            before = self.entries.text_of(page.cell_at(address))
            if before == text and not key:  # as when a save is retried, because its response was lost
                return
            if before != seen:
                now = "undone the entry" if before is None else f"entered {before!r}"
                raise UserError(f"Another tab has {now} here. Save again to replace that.")
            if key and key not in self.unplaced():
                raise UserError("That entry has been given a place already, in another tab.")
            if before is None:
                self._note_change_during_check(page.cell_at(address))
            title = f"{text or 'emptying'} in {cell_name(*page.position_of(address))}"
            self._record(page, tab, title, address, entry_before=before, is_placing=bool(key))
            if key:
                self.entries.place(page, address, key)
            else:
                self._write_entry(name, page, address, text)

    def insert(self, name: str, address: Address, axis: Axis, is_after: bool, tab: str) -> Address:
        """Insert an empty row or column beside a cell, and return the new cell next to it."""
        with self._editing(name) as page:
            lanes, index = self._lanes_to_change(page, address, axis, "inserting a", tab)
            if len(lanes) >= MAX_LANES:
                raise UserError(f"A table has up to {MAX_LANES:,} {axis}.")
            table = page.tables[address.table]
            table.inserted += 1
            lanes.insert(index + is_after, -table.inserted)
            return address._replace(**{axis[:-1]: -table.inserted})

    def remove(self, name: str, address: Address, axis: Axis, tab: str) -> Address:
        """Remove a cell's row or column, and return the cell that takes its place."""
        with self._editing(name) as page:
            lanes, index = self._lanes_to_change(page, address, axis, "removing a", tab)
            if len(lanes) == 1:
                raise UserError(f"A table keeps its last {axis[:-1]}. Empty its cells instead.")
            shown = [(each, cell) for each, cell in page.cells() if page.shows(each)]
            del lanes[index]
            for each, cell in shown:
                if not page.shows(each) and self.entries.text_of(cell) is None:
                    self._note_change_during_check(cell)
            return address._replace(**{axis[:-1]: lanes[min(index, len(lanes) - 1)]})

    def undo(self, serial: int) -> tuple[str, Address]:
        """Undo the latest step, which must be the one that the tab offers. Return its page and cell."""
        with self.lock:
            last = self.last_step()
            if not last or last[1].serial != serial:
                raise UserError("Another tab has changed the review since. See what Undo offers now.")
            with self._editing(last[0]) as page:
                step = page.steps.pop()
                if step.axis:
                    setattr(page.tables[step.address.table], step.axis, step.lanes_before)
                    return last[0], step.address
                if step.is_placing:
                    self.entries.take_back(page.cell_at(step.address))
                self._write_entry(last[0], page, step.address, step.entry_before)
                return last[0], step.address

    def draw_sample(self, size: int) -> None:
        """Start a new check. Every page is stored first, so that no other model changes its answers."""
        with self.lock:
            self.require_whole_stack()
            check, ranks = Check(seed=secrets.token_hex(16)), []
            for name in self.summaries:
                page = self.files.read(name)
                self.files.write(name, page, must_last=True)
                for address, cell in page.cells():
                    if cell.is_answered and page.shows(address) and self.entries.text_of(cell) is None:
                        ranks.append(check.rank_of(name, address))
                ranks = sorted(ranks)[:size]
            if not ranks:
                raise UserError("There is no answered cell that has not been checked.")
            check.highest_rank = ranks[-1] if len(ranks) == size else "z"  # which is above every rank
            self.files.write_check(check)
            self.check = check
            for name in list(self.summaries):
                self._summarise(name, self.files.read(name))

    # What it holds.

    def last_step(self) -> tuple[str, Step] | None:
        steps = [(name, summary.last_step) for name, summary in self.summaries.items() if summary.last_step]
        return max(steps, key=lambda each: each[1].serial, default=None)

    def unplaced(self) -> list[str]:
        """Return the keys of this stack's entries that are in no cell. They are known once every page has been read."""
        if self.is_reading:
            return []
        placed = set[str]().union(*(summary.decisions for summary in self.summaries.values()))
        return [key for key in self.entries.of_the_stack() if key not in placed]

    def grids(self) -> list[Grid]:
        """Return the tables of all pages, with the person's entries in place of the model's readings."""
        self.require_whole_stack()
        grids = []
        for name, file, number in self.pages:
            with self.lock:
                page = self.files.read(name)
                tables: list[dict[tuple[int, int], GridCell]] = [{} for _ in page.tables]
                for address, cell in page.cells():
                    if page.shows(address):
                        row, column = page.position_of(address)
                        tables[address.table][row - 1, column - 1] = self.entries.in_spreadsheet(cell)
            for table, entries in enumerate(tables):
                if any(entry.marked for entry in entries.values()):
                    grids.append(Grid(file, entries, number, table if len(tables) > 1 else None))
        return grids

    def require_whole_stack(self) -> None:
        if self.is_reading:
            raise UserError(self.failure or "Some pages have not been read yet. Try again in a moment.")

    # For the background thread.

    def add_note(self, note: str) -> None:
        warn(note)
        self.notes.append(printable(note))

    def add_page(self, found: FoundPage) -> str:
        """List a page that has been read, with whatever was entered on it before, and return its name."""
        with self.lock:
            name, stored = self.files.earlier(found.page)
            if name not in self.summaries:
                page = stored or found.page
                self.images[name] = _image_as_stored(found, page)
                if not stored:
                    page.steps = self.entries.adopt(page, found.decisions)
                elif (stored.rotation, stored.size) == (found.page.rotation, found.page.size):
                    page.take_readings(self._waiting(page), [cell for _, cell in found.page.cells()])
                self.entries.record_places(page)
                self.files.write(name, page, must_last=bool(page.steps or self.check))
                self._summarise(name, page)
            self.pages.append(ListedPage(name, found.file, found.number))
            return name

    def finish_reading(self) -> None:
        self.is_reading = False

    def stop_reading(self, reason: str) -> None:
        self.failure = f"Reading has stopped ({reason}). Your edits are saved. Start edl serve again."
        self.why_no_learning, self.is_learning = "The reader no longer learns.", False
        self.add_note(self.failure)

    def names_from_the_shown_page(self) -> list[str]:
        return [page.name for page in self.pages[self.shown :] + self.pages[: self.shown]]

    def corrections(self) -> dict[str, Correction]:
        with self.lock:
            return {cell: each for summary in self.summaries.values() for cell, each in summary.corrections.items()}

    def waiting_boxes(self, name: str) -> list[PageBox]:
        with self.lock:
            return [cell.box for cell in self._waiting(self.files.read(name)) if cell.box]

    def take_readings(self, name: str, later: list[ReviewCell]) -> None:
        with self.lock:
            page = self.files.read(name)
            page.take_readings(self._waiting(page), later)
            self.files.write(name, page, must_last=False)
            self._summarise(name, page)

    @contextmanager
    def _editing(self, name: str) -> Iterator[ReviewPage]:
        """Yield a page, and store it afterwards. If anything fails, the page and its entries stay as they were."""
        with self.lock:
            if name not in self.summaries:
                raise UserError("That page is not in this review. Reload.")
            page = self.files.read(name)
            with self.entries.changing(page):
                yield page
                self.files.write(name, page, must_last=True)
            self._summarise(name, page)
        self.has_changed.set()

    def _write_entry(self, name: str, page: ReviewPage, address: Address, text: str | None) -> None:
        title = next(listed.title for listed in self.pages if listed.name == name)
        self.entries.write(page, address, text, self.images[name], title)

    def _lanes_to_change(
        self, page: ReviewPage, address: Address, axis: Axis, action: str, tab: str
    ) -> tuple[list[int], int]:
        """Record a step, and return the table's rows or columns with the index of the cell's."""
        page.require_shown(address)
        lanes: list[int] = getattr(page.tables[address.table], axis)
        title = f"{action} {axis[:-1]} at {cell_name(*page.position_of(address))}"
        self._record(page, tab, title, address, axis=axis, lanes_before=list(lanes))
        return lanes, lanes.index(getattr(address, axis[:-1]))

    def _record(self, page: ReviewPage, tab: str, title: str, address: Address, **before: object) -> None:
        last = self.last_step()
        serial = max(time.time_ns() // 10**6, last[1].serial + 1 if last else 0)  # later than on unread pages too
        step = Step.model_validate({"serial": serial, "tab": tab, "title": title, "address": address} | before)
        page.steps = [*page.steps, step][-MAX_STEPS:]

    def _note_change_during_check(self, cell: ReviewCell) -> None:
        cell.check = self.check.seed if self.check and cell.is_answered else ""

    def _waiting(self, page: ReviewPage) -> list[ReviewCell]:
        unknown = [cell for address, cell in page.cells() if cell.is_unknown and page.shows(address)]
        return [cell for cell in unknown if self.entries.text_of(cell) is None]

    def _summarise(self, name: str, page: ReviewPage) -> None:
        counts, decisions, corrections = Counter[str](), set(), {}
        for address, cell in page.cells():
            entry, is_shown = self.entries.text_of(cell), page.shows(address)
            if self.check:
                counts.update(self.check.counts_of(name, address, cell, entry, is_shown))
            if cell.decision:
                decisions.add(cell.decision)
            if not is_shown:
                continue
            counts["filled"] += bool(cell.box or entry)
            counts["left"] += cell.is_unknown and entry is None
            counts["new"] += cell.is_new and entry is None
            counts["entered"] += entry is not None
            if entry and cell.region and not cell.check and _can_be_learnt(text := without_grouping(entry)):
                corrections[f"{name} {tuple(address)}"] = Correction(self.images[name], cell.region, text)
        earlier = self.summaries.get(name)
        revision = earlier.revision + 1 if earlier else time.time_ns() // 10**6  # an open tab has an earlier server's
        self.summaries[name] = PageSummary(revision, counts, decisions, corrections, next(reversed(page.steps), None))


def _can_be_learnt(text: str) -> bool:
    return bool(FIGURES.fullmatch(text)) and set(text) <= set(ALPHABET) and len(text) <= LONGEST_CORRECTION


def _image_as_stored(found: FoundPage, stored: ReviewPage) -> Path:
    """Return the page's image, rotated and scaled as it was when its layout was stored."""
    if (stored.rotation, stored.size) == (found.page.rotation, found.page.size):
        return found.image
    path = found.image.with_stem(f"{found.image.stem}-as-stored")
    with Image.open(found.image) as image:
        image.rotate(stored.rotation - found.page.rotation, expand=True).resize(stored.size).save(path, **JPEG)
    return path
