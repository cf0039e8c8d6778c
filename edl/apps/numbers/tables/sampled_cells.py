"""Score a reviewed sample of cells by reading them again in their tables.

Reading a cell's crop would give other answers: a stray stroke may be blank alone, but read as a 1 in its table.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from edl.apps.numbers.number_reader import NumberReader
from edl.apps.numbers.results import Digit, ReadImage
from edl.apps.numbers.tables.corrections import Corrections, PlacedCell, placed_cells
from edl.apps.numbers.tables.page_images import crop_corner
from edl.apps.numbers.tables.page_reading import read_pages
from edl.console import command_line, progress, say
from edl.data.formats.reviews import NO_ANSWER, Decision
from edl.data.formats.sources import ImageLoader
from edl.errors import UserError

MAX_UNLABELLED = 0.05  # unlabelled cells count as wrong, so more of them would make the guarantee of little use


def sampled_cells(model: NumberReader, decisions: dict[str, Decision], sample: Path) -> Iterator[tuple[ReadImage, str]]:
    """Yield each sampled cell as this model reads it, with its label.

    A review offers cells in the order of their ranks, so the sample is every cell up to the highest rank that was
    decided. That includes any cell that only this model finds, which nobody has checked.
    """
    for stack in sorted({decision.stack for decision in decisions.values()}):
        own = {key: decision for key, decision in decisions.items() if decision.stack == stack}
        yield from _cells_of_stack(model, Path(stack), own, sample)


def _cells_of_stack(
    model: NumberReader, stack: Path, decisions: dict[str, Decision], sample: Path
) -> Iterator[tuple[ReadImage, str]]:
    """Yield the sampled cells of the pages at `stack`. Refuse if too many are missing or unlabelled."""
    loader = ImageLoader(lambda error: None, model.decoding(), files={})
    corrections = Corrections(decisions)
    highest_rank = max(decision.rank for decision in decisions.values())
    unread_pages = {place.page_checksum for decision in decisions.values() for place in decision.places}
    matched, count, unchecked = set(), 0, 0
    with progress("Reading the sample's pages") as advance:
        for page in read_pages(model, loader.read(stack)):
            advance(1, "")
            cells = list(placed_cells(page, loader.files or {}))
            for cell, key in zip(cells, corrections.keys_of(cells), strict=True):
                if key:
                    matched.add(key)
                    unread_pages -= {place.page_checksum for place in decisions[key].places}
                if cell.rank <= highest_rank or (key and not decisions[key].rank):
                    count += 1
                    unchecked += key is None
                    label = decisions[key].label if key else None
                    yield _on_its_crop(cell), label or NO_ANSWER

    again = command_line("edl", "serve", "RUN", "--review", "PAGES", "--labelled", sample, "--table", "--sample", "N")
    if len(matched) < (1 - MAX_UNLABELLED) * len(decisions) and unread_pages:
        raise UserError(
            f"A sample of cells is scored on its pages, and some are no longer at {stack}. Restore them, or open the "
            f"review once at their new place: {again}"
        )
    placeless = sum(not (decision.places or key in matched) for key, decision in decisions.items())
    if placeless > MAX_UNLABELLED * len(decisions):
        raise UserError(
            f"{placeless:,} entries of this sample match no cell that this model finds, as an earlier release did not "
            "record their positions. Without them the sample would hide errors. Put each in its cell: "
            f"{again.removesuffix(' --sample N')}"
        )
    if unchecked > MAX_UNLABELLED * count or not count:
        raise UserError(
            f"{unchecked:,} of the {count:,} cells that this model finds in the sample have no label, so it cannot "
            f"show this model's errors. Label them, with this model as RUN: {again}"
        )
    if unchecked:
        say(f"{unchecked:,} cells of the sample have no label, so any answer to them counts as wrong.")


def _on_its_crop(placed: PlacedCell) -> ReadImage:
    """Return the cell's reading, with its image and boxes changed from the whole page to its crop."""
    seen = placed.cell.seen
    corner = seen.scale * np.tile(crop_corner(placed.cell), 2)

    def moved(character: Digit) -> Digit:
        return character._replace(box=tuple(np.subtract(character.box, corner).round().astype(int).tolist()))

    digits, marks = list(map(moved, seen.reading.digits)), tuple(map(moved, seen.reading.marks))
    source = f"{seen.reading.source}, row {placed.row + 1}, column {placed.column + 1}"
    return seen._replace(reading=replace(seen.reading, source=source, digits=digits, marks=marks), image=placed.crop)
