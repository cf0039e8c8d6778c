"""Run a model over a batch of images or pages, and keep on disk those that a person should review."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from edl.apps.numbers.number_reader import NumberReader
from edl.apps.numbers.tables.corrections import Corrections, placed_cells
from edl.apps.numbers.tables.page_images import cell_in_place
from edl.apps.numbers.tables.page_reading import Cell, read_pages
from edl.apps.numbers.tables.spreadsheets import Grid, grids_of
from edl.apps.serve.label_store import LabelStore
from edl.apps.serve.page_views import data_address, number_view, opinion_of
from edl.console import progress, warn
from edl.data.formats.image_files import png_of
from edl.data.formats.reviews import CellPlace, key_of
from edl.data.formats.sources import ImageLoader
from edl.data.formats.streams import Pixels
from edl.errors import UserError
from edl.evaluation.reports.rows import Row
from edl.files import to_json
from edl.models.predictor import Predictor


class ReviewSource(NamedTuple):
    """What to review, and where the labels go."""

    images: Path
    labelled: Path
    scratch: Path  # a folder that lasts as long as the server
    sample: int | None = None
    is_of_pages: bool = False

    @property
    def stack(self) -> str:
        """The absolute path of the pages, which each decision records. It is empty for a batch of images."""
        return str(self.images.resolve()) if self.is_of_pages else ""


class ReviewItem(NamedTuple):
    """An image or a cell, and what the model made of it."""

    source: str
    key: str
    rank: str  # a sample takes the items with the lowest ranks
    pixels: Pixels
    is_unknown: bool
    view: Callable[[], Row]  # builds the JSON that the page shows
    place: CellPlace | None = None


class ReviewQueue:
    """The items to review, keyed by their pixels: copies come up once, and a moved batch is recognised.

    A sample is the items with the lowest ranks. Ranks are checksums, so they are random but survive a restart.
    """

    def __init__(self, model: Predictor | NumberReader, batch: ReviewSource, store: LabelStore) -> None:
        self.model, self.batch, self.store = model, batch, store
        self.count = 0
        self.loader = ImageLoader(lambda error: self._note(str(error)), model.decoding(), files={})
        self.notes: list[str] = []  # one for each file or page that yielded nothing
        self.sources: dict[str, str] = {}  # by key
        self.ranks: dict[str, str] = {}  # by key
        self.places: dict[str, list[CellPlace]] = {}  # by key, for the cells that are offered or decided
        self.decided_as: dict[str, str] = {}  # a cell's key to its decision's, which may be of another model's crop
        self.grids: list[tuple[Grid, dict[tuple[int, int], str]]] = []  # with each cell's key
        # A resumed sample of cells keeps every cell up to the rank that it had reached, whatever this model finds.
        ranks = [decision.rank for decision in store.decisions.values() if decision.stack == batch.stack]
        self._reached = max(ranks, default="") if batch.is_of_pages else ""

        with progress("Going through the images") as advance:
            for item in self._cells() if batch.is_of_pages else self._images():
                self.count += 1
                advance(1, "")
                self._take(item)
        if self.loader.skipped.names:
            self.notes.append(self.loader.skipped.line())
        if not self.count:
            kind = "number" if batch.is_of_pages else "image"
            raise UserError(f"--review {batch.images} has no {kind} that can be read. Give a folder or an archive.")
        if batch.sample:
            self.sources = {key: self.sources[key] for key in sorted(self.sources, key=self.ranks.__getitem__)}
        if batch.is_of_pages:
            self._locate_decisions()

    def png(self, key: str) -> bytes:
        return (self.batch.scratch / f"{key}.png").read_bytes()

    def view(self, key: str) -> Row:
        return dict(json.loads((self.batch.scratch / f"{key}.json").read_bytes()))

    def _note(self, note: str) -> None:
        warn(note)
        self.notes.append(note)

    def _take(self, item: ReviewItem) -> None:
        """Queue an item if it is unknown or falls in the sample, and write its files."""
        key, scratch = item.key, self.batch.scratch
        if key in self.store.decisions and self.store.lacks_image(key):
            self.store.add_image(key, png_of(item.pixels))
        if key in self.sources:
            self.ranks[key] = min(self.ranks[key], item.rank)
        elif (self.batch.sample or item.is_unknown) and self._make_room_for(item.rank):
            self.sources[key], self.ranks[key] = item.source, item.rank
            (scratch / f"{key}.png").write_bytes(png_of(item.pixels))
            (scratch / f"{key}.json").write_text(to_json(item.view()))
        if item.place and (key in self.sources or key in self.decided_as):
            self.places.setdefault(key, []).append(item.place)

    def _make_room_for(self, rank: str) -> bool:
        """Return whether an item of this rank belongs in the sample, evicting the highest rank if need be."""
        if self.batch.sample is None or len(self.sources) < self.batch.sample:
            return True
        highest = max(self.ranks, key=self.ranks.__getitem__)
        if self.ranks[highest] > max(rank, self._reached):
            del self.sources[highest], self.ranks[highest]
            for suffix in ("png", "json"):
                (self.batch.scratch / f"{highest}.{suffix}").unlink()
            return True
        return rank <= self._reached

    def _images(self) -> Iterator[ReviewItem]:
        blocks = self.loader.read(self.batch.images)
        if isinstance(self.model, NumberReader):
            for seen in self.model.answer(blocks):
                key, view = key_of(seen.image), partial(number_view, seen, self.model)
                yield ReviewItem(seen.reading.source, key, key, seen.image, seen.reading.unknown, view)
            return
        for sources, given, inputs, _, answers in self.model.answer(blocks):
            for row, is_unknown in enumerate(answers.unknown.tolist()):
                key, view = key_of(given[row]), partial(opinion_of, answers[row : row + 1], inputs[row], self.model)
                yield ReviewItem(sources[row], key, key, given[row], is_unknown, view)

    def _cells(self) -> Iterator[ReviewItem]:
        assert isinstance(self.model, NumberReader)
        corrections = Corrections(self.store.decisions, self.store.images)
        for page in read_pages(self.model, self.loader.read(self.batch.images)):
            if not page.tables:
                self._note(f"{page.title} has no numbers.")
            cells, grids = list(placed_cells(page, self.loader.files or {})), list(grids_of(page))
            keys: list[dict[tuple[int, int], str]] = [{} for _ in grids]
            self.grids += zip(grids, keys, strict=True)
            for placed, decided in zip(cells, corrections.keys_of(cells), strict=True):
                keys[placed.table][placed.row, placed.column] = placed.key
                rank = placed.rank
                if decided:
                    self.decided_as[placed.key] = decided
                    if not self.store.decisions[decided].rank:  # an earlier release sampled it, so it comes first
                        rank = ""
                source = f"{grids[placed.table].source}, row {placed.row + 1}, column {placed.column + 1}"
                is_unknown, view = placed.cell.seen.reading.unknown, partial(_cell_view, placed.cell, self.model)
                yield ReviewItem(source, placed.key, rank, placed.crop, is_unknown, view, placed.place)

    def _locate_decisions(self) -> None:
        """Record where each decision's cell was found, and warn of this batch's labels that match no cell."""
        for key, decided in self.decided_as.items():
            self.store.locate(decided, self.batch.stack, self.places[key])
        found, unplaced = set(self.decided_as.values()), []
        for key, decision in self.store.decisions.items():
            if key not in found and decision.stack in ("", self.batch.stack):
                self.store.locate(key, self.batch.stack, [])
                if decision.label:
                    source = f" ({decision.source})" if decision.source else ""
                    unplaced.append(f"{decision.label!r}{source}")
        if unplaced:
            self._note(
                f"These entries match no cell that this model finds here, so the spreadsheet lacks them. They are "
                f"kept in {self.batch.labelled}: {', '.join(unplaced)}. To place them, serve once without --sample."
            )


def _cell_view(cell: Cell, reader: NumberReader) -> Row:
    return number_view(cell.seen, reader) | {"image": data_address(png_of(cell_in_place(cell)))}
