"""How runs of older formats read and trained, so that they find their images again and resume as they began."""

import decimal
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import IO, ClassVar

import numpy as np

from edl.console import warn
from edl.data.catalogue import DATASETS
from edl.data.conventions import CURRENT, Conventions
from edl.data.dataset import Dataset
from edl.data.form import AS_VERSION_2, AS_VERSION_3, MNIST_SHAPE
from edl.formats.array_labels import Apart
from edl.formats.blocks import Block
from edl.formats.entries import KINDS, REVIEW_RECORD, Entry
from edl.formats.labelled import LabelledReader
from edl.formats.labels import Columns, Labelling, as_cell, whole_number
from edl.formats.layouts import FolderLayout, Placed
from edl.formats.pictures import open_pages
from edl.formats.records import Sheets, sheets_of
from edl.formats.sources import page_block
from edl.runs.folder import RunFolder

BLACK = 16  # the grey level below which a border counted as black


def _third_cell_text(value: object, number_format: str) -> str:
    """It followed the zeros, decimals and separators of a simple number format, and no other format."""
    if type(value) not in (int, float):
        return as_cell(value)
    bare = re.sub(r'\[[^]]*\]|"[^"]{2,}"|[_*].|[\\"]', "", number_format.split(";")[0])
    pattern = re.search(r"([#0](?:[#0, /-]*[#0])?)(?:\.(0*)(#*))?(%?)", bare)
    if not pattern or re.search("[Ee][+-]|[?]", bare):
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    whole, zeros, optional, percent = pattern.groups("")
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        number = decimal.Decimal(str(value)) * (100 if percent else 1)
        text = f"{number:{',' if ',' in whole else ''}.{len(zeros + optional)}f}"
    digits, _, fraction = text.partition(".")
    digits, fraction = digits.zfill(whole.count("0")), fraction.rstrip("0").ljust(len(zeros), "0")
    for place, mark in enumerate(reversed(whole)):
        if mark in " /-" and place < len(digits):
            digits = digits[:-place] + mark + digits[-place:]
    return f"{digits}.{fraction}".rstrip(".") + percent


class _ThirdLabelling(Labelling):
    """A workbook's 12.0 was the class 12."""

    def texts(self, cells: list[str], are_as_shown: bool = False) -> list[str]:
        return super().texts(cells)


class _ThirdReader(LabelledReader):
    """It took pages and MATLAB's arrays as they are stored, and gave up on a file at its first damaged page."""

    labelling: ClassVar[type[Labelling]] = _ThirdLabelling
    shows_pages = decodes_matlab = False

    def _pages(self, name: str, file: IO[bytes]) -> Iterator[Block]:
        with open_pages(file, self.tones, as_shown=False) as pages:
            for page in pages:
                yield from page_block(name, page)

    def _sheets(self, table: Entry) -> Sheets:
        return sheets_of(table, self.choices, _third_cell_text)

    def _is_escaped(self, entry: Entry) -> bool:
        return (self.choices.place / REVIEW_RECORD).exists()


class _SecondLabelling(Labelling):
    """Any column whose values repeat could be the labels, any cell was one, and any square length an image's."""

    def named(self, options: Iterable[str]) -> list[str]:
        return [option for option in options if option == "rows"]

    def column(self, columns: Columns, declared: Collection[str] = ()) -> str | None:
        return super().column({name: columns[name] for name in declared} or columns, declared)

    def may_be_labels(self, name: str, cells: list[str]) -> bool:
        return 1 < len(set(cells)) < len(cells)

    def texts(self, cells: list[str], are_as_shown: bool = False) -> list[str]:
        return [whole_number(unicodedata.normalize("NFKC", cell).strip()) for cell in cells]


class _SecondReader(_ThirdReader):
    """It knew no PDF, .mat or HDF5, took a workbook's longest sheet, and gave each cut-out its own ground."""

    labelling = _SecondLabelling

    def _is_escaped(self, entry: Entry) -> bool:
        return False

    def _placed(self, entries: list[Entry], named: Entry | None) -> list[Placed]:
        self.tones.ground = ""
        known = [entry for entry in entries if entry.suffix not in (".pdf", ".mat", ".h5", ".hdf5")]
        return super()._placed(known, named)

    def _sheets(self, table: Entry) -> Sheets:
        return {"": max(super()._sheets(table).values(), key=len, default=[])}


class _FirstReader(_SecondReader):
    """It knew no tables beside folders, no HEIC, no picture without a suffix, and no page after the first."""

    def _placed(self, entries: list[Entry], named: Entry | None) -> list[Placed]:
        def was_read(entry: Entry) -> bool:
            return entry.kind != "picture" or (entry.suffix in KINDS and entry.suffix not in (".heic", ".heif"))

        return super()._placed([entry for entry in entries if was_read(entry)], named)

    def _placed_among(self, entries: list[Entry], pictures: list[Entry]) -> list[Placed]:
        return self._by_folders(entries, FolderLayout(self.skipped, self.choices, strict=False))

    def _blocks(self, placed: Placed, entries: list[Entry], shards: Apart) -> Iterator[Block]:
        return islice(super()._blocks(placed, entries, shards), 1 if placed.entry.kind == "picture" else None)


def _first_prepare_mode(block: Block) -> str:
    """It left any small picture on black as it was."""
    grey = np.atleast_3d(block.images[0])[..., 0]
    border = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    return "never" if grey.shape == MNIST_SHAPE and np.median(border) < BLACK else AS_VERSION_2


VERSION_3 = Conventions(
    reader=_ThirdReader,
    prepare=AS_VERSION_3,
    prepare_mode=lambda block: AS_VERSION_3,
    keeps_own_validation=False,
    keeps_earlier_validation=False,
    joins_digit_groups=True,
    requires_replay=False,
)
VERSION_2 = replace(
    VERSION_3, reader=_SecondReader, prepare=AS_VERSION_2, prepare_mode=lambda block: AS_VERSION_2, crops_photos=True
)
VERSION_1 = replace(
    VERSION_2,
    reader=_FirstReader,
    prepare_mode=_first_prepare_mode,
    mends_spellings=False,
    groups_copies=False,
    omitted_outliers=("swollen", "slabs"),
    settles_batch_norm=False,
)


def conventions_of(folder: RunFolder) -> Conventions:
    return {1: VERSION_1, 2: VERSION_2, 3: VERSION_3}.get(folder.read_info().get("format_version", 0), CURRENT)


def has_its_images(folder: RunFolder, dataset: Dataset) -> bool:
    """By their checksum. Version 1's is of digits as it cut them out, so only their number can be checked."""
    if folder.read_info().get("fingerprint") in (None, dataset.fingerprint()):
        return True
    options, results = folder.read_options(), folder.read_results()
    if conventions_of(folder) is not VERSION_1 or options.preparation != "digit" or options.dataset in DATASETS:
        return False
    for name, part in (("valid", dataset.valid), ("test", dataset.test)):
        if name in results and results[name]["images"] != len(part):
            return False
    epoch_ends = [line["step"] for line in folder.read_metrics() if "loss.valid" in line]
    if epoch_ends and epoch_ends[0] != len(dataset.train):
        return False
    warn("This run's pictures are cut out otherwise than when it was trained, so only their number is checked.")
    return True
