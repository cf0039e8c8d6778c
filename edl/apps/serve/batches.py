"""Going through a batch of pictures or pages, and keeping on disk those that a person should see."""

import hashlib
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from edl.apps.numbers.reading import is_reader, read_numbers
from edl.apps.numbers.tables.pictures import cell_alone, cell_in_place
from edl.apps.numbers.tables.reading import Cell, read_pages
from edl.apps.numbers.tables.spreadsheets import Grid, grids_of
from edl.apps.serve.answers import data_address, number_view, opinion_of, png_of
from edl.console import progress, warn
from edl.errors import UserError
from edl.files import to_json
from edl.formats.sources import Reader
from edl.formats.streams import Pixels
from edl.inference import stream_answers
from edl.models.model import Model
from edl.reporting.rows import Row

KEY_LENGTH = 16
# A picture's source and pixels, whether it is unknown, and what makes the page's view of it.
Answered = Iterator[tuple[str, Pixels, bool, Callable[[], Row]]]


class Batch(NamedTuple):
    pictures: Path
    labelled: Path
    scratch: Path  # a folder that lasts as long as the server
    sample: int | None = None
    is_of_pages: bool = False


class Waiting:
    """Pictures are known by their pixels, so that copies come up once and a moved batch is known again.

    A sample is those with the lowest checksums: random, and the same after a restart.
    """

    def __init__(self, model: Model, batch: Batch) -> None:
        self.model, self.scratch, self.count = model, batch.scratch, 0
        self.reader = Reader(lambda error: warn(str(error)), model.form.tones())
        self.sources: dict[str, str] = {}  # by key
        self.grids: list[tuple[Grid, dict[tuple[int, int], str]]] = []  # with each cell's key
        answered = self._cells(batch.pictures) if batch.is_of_pages else self._pictures(batch.pictures)
        with progress("Going through the pictures") as advance:
            for source, given, is_unknown, view in answered:
                self.count += 1
                advance(1, "")
                if (batch.sample or is_unknown) and self._has_room_for(key := _key_of(given), batch.sample):
                    self.sources[key] = source
                    (self.scratch / f"{key}.png").write_bytes(png_of(given))
                    (self.scratch / f"{key}.json").write_text(to_json(view()))
        if not self.count:
            kind = "number" if batch.is_of_pages else "picture"
            raise UserError(f"--review {batch.pictures} has no {kind} that can be read. Give a folder or an archive.")
        if batch.sample:
            self.sources = dict(sorted(self.sources.items()))

    def png(self, key: str) -> bytes:
        return (self.scratch / f"{key}.png").read_bytes()

    def view(self, key: str) -> Row:
        return dict(json.loads((self.scratch / f"{key}.json").read_bytes()))

    def _has_room_for(self, key: str, sample: int | None) -> bool:
        if key in self.sources:
            return False
        if len(self.sources) == sample and key < (highest := max(self.sources)):
            del self.sources[highest]
            for suffix in ("png", "json"):
                (self.scratch / f"{highest}.{suffix}").unlink()
        return len(self.sources) != sample

    def _pictures(self, path: Path) -> Answered:
        if is_reader(self.model):
            for seen in read_numbers(self.model, self.reader.read(path)):
                yield seen.reading.source, seen.picture, seen.reading.unknown, partial(number_view, seen, self.model)
            return
        for sources, given, inputs, answers in stream_answers(self.model, path, "auto", self.reader.on_error):
            for row, is_unknown in enumerate(answers.unknown.tolist()):
                view = partial(opinion_of, answers[row : row + 1], inputs[row], self.model)
                yield sources[row], given[row], is_unknown, view

    def _cells(self, path: Path) -> Answered:
        for page in read_pages(self.model, self.reader.read(path)):
            for grid, cells in zip(grids_of(page), page.tables, strict=True):
                keys = {}
                for (row, column), cell in cells.items():
                    alone = cell_alone(cell)
                    keys[row, column] = _key_of(alone)
                    source = f"{page.source}, row {row + 1}, column {column + 1}"
                    yield source, alone, cell.seen.reading.unknown, partial(self._cell_view, cell)
                self.grids.append((grid, keys))

    def _cell_view(self, cell: Cell) -> Row:
        return number_view(cell.seen, self.model) | {"picture": data_address(png_of(cell_in_place(cell)))}


def _key_of(picture: Pixels) -> str:
    return hashlib.sha256(picture.tobytes()).hexdigest()[:KEY_LENGTH]
