"""The slow work of a table's review: reading the pages, learning, and reading again. It has a process of its own."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from edl.apps.numbers.inputs import SourceImage
from edl.apps.numbers.number_reader import NumberReader
from edl.apps.numbers.regions import Region
from edl.apps.numbers.tables.corrections import Corrections, checksums_of, placed_cells
from edl.apps.numbers.tables.page_reading import PageBox, read_page, read_pages
from edl.apps.serve.tables.pages import Address, ReviewCell, ReviewPage
from edl.console import quiet
from edl.data.formats.sources import ImageLoader
from edl.data.formats.streams import Pixels
from edl.parallel import keep_freed_memory

if TYPE_CHECKING:
    from edl.apps.numbers.learner import Learner
    from edl.apps.numbers.users_lines import UsersLine

JPEG: dict[str, Any] = {"quality": 95, "subsampling": 0}  # of the page that is shown, cropped and read again


class ReaderSource(NamedTuple):
    """How another process opens the reader."""

    load: Callable[[], NumberReader]
    run: str
    device: str = "cpu"
    recognizer: str = ""


class FoundPage(NamedTuple):
    file: str
    number: int | None
    page: ReviewPage
    image: Path
    decisions: dict[Address, str]  # the keys of earlier entries that belong to its cells


class Correction(NamedTuple):
    image: Path
    region: Region
    text: str


@lru_cache(maxsize=1)
def pixels_at(image: Path) -> Pixels:
    with Image.open(image) as opened:
        return np.asarray(opened)


class StackReader:
    def __init__(self, source: ReaderSource, stack: Path, scratch: Path, corrections: Corrections) -> None:
        self.source, self.scratch, self.corrections = source, scratch, corrections
        self.notes: list[str] = []
        reader = source.load()
        self.loader = ImageLoader(lambda error: self.notes.append(str(error)), reader.decoding(), files={})
        self.pages = read_pages(reader, self.loader.read(stack))
        self.lines: dict[Correction, UsersLine] = {}

    def next_page(self) -> tuple[FoundPage | None, list[str]]:
        """Read one more page, or return None at the end. Also name each file that has given nothing since the last."""
        with quiet():  # the review tells of the skipped files itself
            page, files, found = next(self.pages, None), self.loader.files or {}, None
        if page:
            reviewed = ReviewPage.of(page, *checksums_of(page, files))
            image = self.scratch / f"{reviewed.page_checksum}.jpg"
            if not image.exists():
                Image.fromarray(page.image).save(image, **JPEG)
            cells = list(placed_cells(page, files)) if self.corrections.keys else []
            keys = zip(cells, self.corrections.keys_of(cells), strict=True)
            decisions = {Address(cell.table, cell.row, cell.column): key for cell, key in keys if key}
            found = FoundPage(page.file, page.number, reviewed, image, decisions)
        else:
            for reason, names in self.loader.skipped.names.items():
                self.notes += [f"Skipped, among those {reason}: {name}" for name in names]
        notes, self.notes = self.notes, []
        return found, notes

    @cached_property
    def learner(self) -> "Learner":
        import torch

        from edl.apps.numbers.learner import Learner
        from edl.apps.numbers.model_files import open_reader

        torch.set_num_threads(1)  # one strip at a time gains little from more, and the person needs a core
        keep_freed_memory()
        return Learner(open_reader(self.source.run, self.source.device, self.source.recognizer))

    def learn(self, corrections: dict[str, Correction]) -> bool:
        """Do a round of learning, and return whether the reader has changed."""
        from edl.apps.numbers.users_lines import UsersLine

        earlier, self.lines = self.lines, {}
        for each in corrections.values():
            known = earlier.get(each)
            self.lines[each] = known or UsersLine.at(pixels_at(each.image), each.region, each.text, is_complete=True)
        return self.learner.learn({cell: self.lines[each] for cell, each in corrections.items()})

    def read_again(self, image: Path, waiting: list[PageBox]) -> list[ReviewCell]:
        """Read a page with what has been learnt, and return its cells. Only those at `waiting` are read with care."""
        page = read_page(self.learner.reader, SourceImage("", pixels_at(image), 1, None), only=waiting)
        return [] if page.rotation else [ReviewCell.of(cell) for cells, _ in page.tables for cell in cells.values()]
