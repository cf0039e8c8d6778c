"""A user's labelled images, from any source that `Reader` takes."""

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from edl.console import progress
from edl.errors import UserError
from edl.formats.blocks import Block
from edl.formats.columns import plain_label, split_named
from edl.formats.entries import Entry, reading
from edl.formats.idx import idx_blocks
from edl.formats.label_tables import LabelTable, Pictures, read_label_table
from edl.formats.layouts import FolderLayout, Placed, placed_by_tables, require_agreement
from edl.formats.listing import listed, on_disk
from edl.formats.numpy_files import IMAGE_WORDS, LABEL_WORDS, label_names, npy_blocks, npz_labels
from edl.formats.sources import SOURCES, Reader, has_images, is_label_array, white_among
from edl.formats.streams import peek

LAYOUTS = "Give a folder per class, pictures with a table of labels, or a CSV, Parquet, .npz or IDX file with labels."


@dataclass
class LabelledReader(Reader):
    expected: Collection[str] = ()  # class names, where some are known
    classes: tuple[str, ...] | None = None  # in the order that the first file declares, if it does

    def read_labelled(self, path: Path, test_only: bool = False) -> Iterator[Block]:
        """Blocks that carry labels. With `test_only`, files beside a test split are skipped."""
        count = 0
        with self._opened(path) as (entries, placed), ExitStack() as stack:
            if test_only and any(each.split == "test" for each in placed):
                for each in placed:
                    if each.split != "test":
                        self.skipped.add("outside the test split", each.entry.name)
                placed = [each for each in placed if each.split == "test"]
            advance = stack.enter_context(progress(f"Reading {path}", len(placed)))
            self.depth.survey = lambda: white_among([each.entry for each in placed])
            for each in placed:
                blocks = self._blocks(each, entries)
                for block in self.guarded(blocks) if each.label else blocks:
                    count += len(block.images)
                    if self.classes is None:
                        self.classes = block.classes
                    yield block
                advance(1, "")
        if not count:
            raise UserError(f"{path} holds no labelled images. {self.skipped.line()} {LAYOUTS}".replace("  ", " "))

    def first_labels(self, path: Path) -> list[str]:
        """Enough to tell what kind of labels they are. No picture is read for a folder's or a table's."""
        with self._opened(path) as (entries, placed):
            if given := [each.label for each in placed if each.label]:
                return given
            blocks = (block for each in placed for block in self._blocks(each, entries))
            return list(islice((label for block in blocks for label in block.labels or []), 50))

    @contextmanager
    def _opened(self, path: Path) -> Iterator[tuple[list[Entry], list[Placed]]]:
        if not path.exists():
            raise UserError(f"{path} does not exist. Check the path.")
        with ExitStack() as stack:
            entries = stack.enter_context(listed(path))
            named = entries[0] if [entry.name for entry in entries] == [str(path)] else None
            if named and not _has_pixels(named):  # a table of labels, for the pictures beside it
                entries = stack.enter_context(listed(path.parent))
            elif named and named.kind == "array":
                entries = [on_disk(other, (other.name,)) for other in path.parent.iterdir() if other.is_file()]
            yield entries, self._placed(entries, named)

    def _placed(self, entries: list[Entry], named: Entry | None) -> list[Placed]:
        if named and _has_pixels(named):
            return [Placed(named)]
        pictures = [entry for entry in entries if entry.kind == "picture"]
        if named:
            tables = self._tables([named], pictures)
            if not tables:
                raise UserError(f"{named.name} names no picture beside it, and holds no images. {LAYOUTS}")
            placed = placed_by_tables(tables, pictures, self.skipped)
        else:
            placed = self._placed_among(entries, pictures)
        for each in placed:
            if each.label is None and each.entry.kind == "picture":
                self.skipped.add("without a label", each.entry.name)
        return [each for each in placed if each.label or each.entry.kind != "picture"]

    def _placed_among(self, entries: list[Entry], pictures: list[Entry]) -> list[Placed]:
        """By the tables of labels among the entries, or else by their folders."""
        tables = self._tables(entries, pictures)
        if not tables:
            return self._by_folders(entries, FolderLayout(self.skipped, self.expected))
        for table in tables:
            require_agreement(table)
        used = {table.name for table in tables}
        files = self.with_images([entry for entry in entries if entry.name not in used])
        return placed_by_tables(tables, [entry for entry in files if entry.kind == "picture"], self.skipped)

    def _by_folders(self, entries: list[Entry], layout: FolderLayout) -> list[Placed]:
        files = self.with_images([entry for entry in entries if not is_label_array(entry)])
        if not files:
            raise UserError(f"No images were found. {self.skipped.line()} Give {SOURCES}.".replace("  ", " "))
        if any(entry.kind == "parquet" for entry in files):  # whose folders name a set's variants, not classes
            return [Placed(entry, None, _split_in(entry)) for entry in files]
        return list(layout.place(files))

    def _tables(self, entries: list[Entry], pictures: list[Entry]) -> list[LabelTable]:
        candidates = [entry for entry in entries if entry.kind in ("table", "records", "parquet")]
        if not (candidates and pictures):
            return []
        index = Pictures(pictures)
        tables, faults = [], []
        for entry in candidates:
            try:
                if not (entry.kind == "table" and has_images(entry)):
                    tables.append(read_label_table(entry, index))
            except UserError as error:
                faults.append((entry, error))
        # Beside class folders, a table that makes no sense as labels is about something else.
        folders = {entry.parts[:-1] for entry in pictures if not (entry.parts[1:] and split_named(entry.parts[-2]))}
        for entry, fault in faults:
            if re.search("label|annotation|metadata|train|test", entry.parts[-1].lower()) and entry.suffix != ".json":
                raise fault
            if len(folders) < 2 and not any(tables):
                raise fault
        return [table for table in tables if table]

    def _blocks(self, placed: Placed, entries: list[Entry]) -> Iterator[Block]:
        entry, rows = placed.entry, dict[str, int]()
        apart, classes = ({}, ()) if placed.label else _labels_apart(entry, entries)
        for block in self.read_entry(entry):
            start, count = rows.get(block.origin, 0), len(block.images)
            rows[block.origin] = start + count
            split = placed.split or split_named(block.origin.removeprefix(entry.name))
            if placed.label:
                yield replace(block, labels=[placed.label] * count, split=split)
                continue
            labels = apart[block.origin][start : start + count] if block.origin in apart else block.labels
            if labels is None or (labels == [""] and block.first_row is None):
                if block.doubt:
                    raise UserError(f"{entry.name} has no labels: {block.doubt}. {LAYOUTS}")
                if labels is None and split != "test":  # Kaggle's test.csv has none
                    raise UserError(f"{entry.name} has no labels. {LAYOUTS}")
                self.skipped.names.setdefault("without a label", []).extend(block.names())
                continue
            if "" in labels:
                raise UserError(f"{block.names()[labels.index('')]} has no label. Fill it in, or remove the row.")
            if not block.classes:
                names = {str(number): name for number, name in enumerate(classes)}
                labels = [names.get(label, label) for label in map(plain_label, labels)]
            yield replace(block, labels=labels, classes=block.classes or classes, split=split)
        for origin, given in apart.items():
            if len(given) != rows.get(origin):
                raise UserError(f"{origin} has {rows.get(origin)} images but {len(given)} labels. Give one an image.")


def _has_pixels(entry: Entry) -> bool:
    if entry.kind == "table":
        return has_images(replace(entry, parts=("table.csv",)))
    return entry.kind != "records" and (entry.kind != "parquet" or has_images(entry))


def _split_in(entry: Entry) -> str:
    return next(filter(None, map(split_named, reversed(entry.parts))), "")


def _labels_apart(entry: Entry, entries: list[Entry]) -> tuple[dict[str, list[str]], tuple[str, ...]]:
    """The labels kept apart from an array's images, by those images' origin; and the classes' names, if given."""
    if entry.suffix == ".npz":
        with reading(entry.name), entry.open() as file:
            return npz_labels(file, entry.name)

    def rest_of(other: Entry) -> tuple[tuple[str, ...], set[str]]:
        words = set(re.split(r"[\W_]+", other.parts[-1].lower()))
        return other.parts[:-1], words - IMAGE_WORDS - LABEL_WORDS - {"idx1", "idx3", "gz"}

    if entry.kind != "array":
        return {}, ()
    for other in entries:
        if other.name != entry.name and is_label_array(other) and rest_of(other) == rest_of(entry):
            with reading(other.name), other.open() as file:
                is_npy = peek(file, 1) == b"\x93"
                return {entry.name: label_names(npy_blocks(file, False) if is_npy else idx_blocks(file, ""))}, ()
    return {}, ()
