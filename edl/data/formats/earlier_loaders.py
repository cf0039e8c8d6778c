"""Loaders that read labelled files as earlier releases did.

A run from those releases has no stored split, so it must read its data the same way to get the same split.
edl/migrations.py says which of `FILE_LOADERS` a stored run needs.
"""

import decimal
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import IO, ClassVar

from edl.data.formats.array_labels import SeparateLabels
from edl.data.formats.blocks import Block
from edl.data.formats.entries import KINDS, REVIEW_RECORD, FileEntry
from edl.data.formats.image_files import open_pages
from edl.data.formats.label_columns import Labelling, TableColumns, as_cell, whole_number
from edl.data.formats.labelled import LabelledLoader
from edl.data.formats.layouts import FolderLayout, LabelledFile
from edl.data.formats.sources import page_block
from edl.data.formats.table_files import Sheets, sheets_of


def _simple_cell_text(value: object, number_format: str) -> str:
    """Render a workbook's cell, following only the zeros, decimals and separators of a simple number format."""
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
    digits = digits.zfill(whole.count("0"))
    fraction = fraction.rstrip("0").ljust(len(zeros), "0")
    for place, mark in enumerate(reversed(whole)):
        if mark in " /-" and place < len(digits):
            digits = digits[:-place] + mark + digits[-place:]
    return f"{digits}.{fraction}".rstrip(".") + percent


class _StoredValuesLabelling(Labelling):
    """Reads a workbook's 12.0 as the class 12."""

    def texts(self, cells: list[str], are_as_shown: bool = False) -> list[str]:
        return super().texts(cells)


class _StoredValuesLoader(LabelledLoader):
    """Takes pages and MATLAB arrays as they are stored, and gives up on a file at its first damaged page."""

    labelling: ClassVar[type[Labelling]] = _StoredValuesLabelling
    shows_pages = decodes_matlab = False

    def _pages(self, name: str, file: IO[bytes]) -> Iterator[Block]:
        with open_pages(file, self.decoding, as_shown=False) as pages:
            for page in pages:
                yield from page_block(name, page)

    def _sheets(self, table: FileEntry) -> Sheets:
        return sheets_of(table, self.choices, _simple_cell_text)

    def _is_escaped(self, entry: FileEntry) -> bool:
        return (self.choices.place / REVIEW_RECORD).exists()


class _GuessedLabelling(Labelling):
    """Takes any column whose values repeat for labels, any cell for a label, and any square-length row for an image."""

    def named(self, options: Iterable[str]) -> list[str]:
        return [option for option in options if option == "rows"]

    def column(self, columns: TableColumns, declared: Collection[str] = ()) -> str | None:
        return super().column({name: columns[name] for name in declared} or columns, declared)

    def may_be_labels(self, name: str, cells: list[str]) -> bool:
        return 1 < len(set(cells)) < len(cells)

    def texts(self, cells: list[str], are_as_shown: bool = False) -> list[str]:
        return [whole_number(unicodedata.normalize("NFKC", cell).strip()) for cell in cells]


class _GuessedLabelsLoader(_StoredValuesLoader):
    """Ignores PDF, .mat and HDF5, reads a workbook's longest sheet, and picks a background per transparent image."""

    labelling = _GuessedLabelling

    def _is_escaped(self, entry: FileEntry) -> bool:
        return False

    def _labelled_files(self, entries: list[FileEntry], named: FileEntry | None) -> list[LabelledFile]:
        self.decoding.ground = ""
        known = [entry for entry in entries if entry.suffix not in (".pdf", ".mat", ".h5", ".hdf5")]
        return super()._labelled_files(known, named)

    def _sheets(self, table: FileEntry) -> Sheets:
        return {"": max(super()._sheets(table).values(), key=len, default=[])}


class _FoldersFirstLoader(_GuessedLabelsLoader):
    """Ignores tables beside folders, HEIC, images without a suffix, and every page after the first."""

    def _labelled_files(self, entries: list[FileEntry], named: FileEntry | None) -> list[LabelledFile]:
        def was_read(entry: FileEntry) -> bool:
            return entry.kind != "image" or (entry.suffix in KINDS and entry.suffix not in (".heic", ".heif"))

        return super()._labelled_files([entry for entry in entries if was_read(entry)], named)

    def _label_by_tables_or_folders(self, entries: list[FileEntry], images: list[FileEntry]) -> list[LabelledFile]:
        return self._label_by_folders(entries, FolderLayout(self.skipped, self.choices, strict=False))

    def _blocks(self, file: LabelledFile, entries: list[FileEntry], shards: SeparateLabels) -> Iterator[Block]:
        return islice(super()._blocks(file, entries, shards), 1 if file.entry.kind == "image" else None)


FILE_LOADERS: dict[str, type[LabelledLoader]] = {
    "current": LabelledLoader,
    "stored_values": _StoredValuesLoader,
    "guessed_labels": _GuessedLabelsLoader,
    "folders_first": _FoldersFirstLoader,
}
