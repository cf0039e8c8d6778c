"""Load a user's labelled images from any source that `ImageLoader` accepts."""

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from typing import ClassVar
from urllib.parse import unquote

from edl.console import progress, quiet
from edl.data.formats.array_labels import SeparateLabels, array_labels, shard_labels
from edl.data.formats.blocks import Block
from edl.data.formats.entries import FileEntry, reading
from edl.data.formats.label_columns import Labelling
from edl.data.formats.label_tables import ImageIndex, LabelTable, label_table
from edl.data.formats.layouts import FolderLayout, LabelledFile, label_by_tables, require_agreement
from edl.data.formats.listing import Listing, on_disk
from edl.data.formats.naming import split_in_name
from edl.data.formats.reviews import NO_ANSWER, ReviewFolder, read_reviews
from edl.data.formats.sources import SOURCES, ImageLoader, has_images, is_label_array, white_level_among
from edl.data.formats.table_files import Sheets, sheets_of
from edl.errors import FOR_FEATURES, UserError

LAYOUTS = f"Give a folder per class, images with a table of labels, or arrays with their labels; {FOR_FEATURES}."


@dataclass
class LabelledLoader(ImageLoader):
    """An `ImageLoader` that also finds each image's label and split, from folders, tables or arrays."""

    labelling: ClassVar[type[Labelling]] = Labelling
    choices: Labelling = field(default_factory=Labelling)
    expected: Collection[str] = ()  # class names, where some are known
    # For scoring: also yield the reviewed images that a model cannot be trained on, but can get wrong.
    includes_unfiled: bool = False
    reviews: list[ReviewFolder] = field(default_factory=list)  # the review folders found by the last listing

    def read_labelled(self, path: Path, test_only: bool = False) -> Iterator[Block]:
        """Yield blocks of labelled images. With `test_only`, yield only the test split if there is one."""
        count = 0
        with self._opened(path) as (entries, files), progress(f"Reading {path}", len(files)) as advance:
            self.decoding.survey = lambda: white_level_among([file.entry for file in files])
            shards = shard_labels([file.entry for file in files if file.entry.kind == "parquet"], self.choices)
            keeps_test_only = test_only and any(file.split == "test" for file in files)
            for file in files:
                advance(1, "")
                if keeps_test_only and file.split != "test":
                    self.skipped.add("outside the test split", file.entry.name)
                    continue
                blocks = self._blocks(file, entries, shards)
                for block in self.guarded(blocks) if file.label else blocks:
                    count += len(block.images)
                    if self._is_escaped(file.entry):
                        block = replace(block, labels=list(map(unquote, block.labels or [])))
                    yield block
            if self.includes_unfiled and not keeps_test_only:
                yield from self._unfiled_blocks()
        self.choices.require_all_used()
        if not count:
            raise UserError(f"{path} holds no labelled images. {self.skipped.line()} {LAYOUTS}".replace("  ", " "))

    def first_labels(self, path: Path) -> list[str]:
        """Return enough labels to tell what kind they are. No image is decoded if folders or a table give them."""
        with quiet():
            with self._opened(path) as (_, files):
                given = [unquote(file.label) for file in files if file.label]
            labels = (label for block in self.read_labelled(path) for label in block.labels or [])
            return given or list(islice(labels, 50))

    @contextmanager
    def listed(self, path: Path) -> Iterator[tuple[list[FileEntry], FileEntry | None]]:
        """List the files at a path, and yield them with the one file that the path names, if it names one.

        For a table of labels or an array, the files beside it are listed too, since they may hold its images or labels.
        """
        self.choices = self.labelling(path, self.expected)
        path = self.choices.place
        if not path.exists():
            raise UserError(f"{path} does not exist. Check the path.")
        listing = Listing(self.choices, self.skipped, self.on_error)
        with ExitStack() as stack:
            entries = stack.enter_context(listing.entries(path))
            is_one_file = [entry.name for entry in entries] == [str(path)]
            named = entries[0] if is_one_file else None
            if named and not _has_pixels(named):  # a table of labels, for the images beside it
                entries = stack.enter_context(listing.entries(path.parent))
            elif named and named.kind == "array":
                entries = [on_disk(other, (other.name,)) for other in path.parent.iterdir() if other.is_file()]
            self.reviews = read_reviews(listing.review_files)
            yield entries, named

    @contextmanager
    def _opened(self, path: Path) -> Iterator[tuple[list[FileEntry], list[LabelledFile]]]:
        with self.listed(path) as (entries, named):
            yield entries, self._labelled_files(entries, named)

    def _is_escaped(self, entry: FileEntry) -> bool:
        """Return whether the file's label is percent-encoded, as the folder names that a review writes are."""
        return any(review.holds(entry) for review in self.reviews)

    def _unfiled_blocks(self) -> Iterator[Block]:
        """Yield the reviewed images that are in no label's folder: words, emptied cells, and skips in a sample."""
        for review in self.reviews:
            for key, entry in review.unfiled_images.items():
                decision = review.decisions.get(key)
                if decision and not decision.is_filed and (decision.label is not None or review.is_sample):
                    for block in self.read_entry(entry):
                        yield replace(block, labels=[decision.label or NO_ANSWER])

    def _labelled_files(self, entries: list[FileEntry], named: FileEntry | None) -> list[LabelledFile]:
        """Return the files to read, with their labels and splits. `named` is the file that the path names, if any."""
        if named and _has_pixels(named):
            return [LabelledFile(named)]
        images = [entry for entry in entries if entry.kind == "image"]
        chosen_names = self.choices.named(entry.filename for entry in entries if entry.kind != "image")
        chosen_tables = [named] if named else [entry for entry in entries if entry.filename in chosen_names]
        tables = self._tables(chosen_tables, images)
        if chosen_tables and not tables:
            raise UserError(
                f"{chosen_tables[0].name} gives no label to an image beside it, and holds no images. {LAYOUTS}"
            )
        if chosen_tables:
            files = label_by_tables(tables, images, self.skipped, self.choices)
        else:
            files = self._label_by_tables_or_folders(entries, images)
        for file in files:
            if file.label is None and file.entry.kind == "image":
                self.skipped.add("without a label", file.entry.name)
        return [file for file in files if file.label or file.entry.kind != "image"]

    def _label_by_tables_or_folders(self, entries: list[FileEntry], images: list[FileEntry]) -> list[LabelledFile]:
        """Label the files by the tables of labels among them, or else by their folders."""
        others = [entry for entry in entries if "submission" not in entry.filename.lower()]  # Kaggle's example
        tables = [] if self.choices.named(["folders"]) else self._tables(others, images)
        if not tables:
            return self._label_by_folders(entries, FolderLayout(self.skipped, self.choices))
        for table in tables:
            if not self.choices.names:
                require_agreement(table, self.choices)
        files = self.with_images([entry for entry in entries if all(entry.name not in each.name for each in tables)])
        return label_by_tables(tables, [each for each in files if each.kind == "image"], self.skipped, self.choices)

    def _label_by_folders(self, entries: list[FileEntry], layout: FolderLayout) -> list[LabelledFile]:
        files = self.with_images([entry for entry in entries if not is_label_array(entry)])
        if not files:
            cure = f"Give {SOURCES}; {FOR_FEATURES}."
            raise UserError(f"No images were found. {self.skipped.line()} {cure}".replace("  ", " "))
        if any(entry.kind == "parquet" for entry in files):  # their folders name a dataset's variants, not classes
            return [LabelledFile(entry, None, _split_in_path(entry)) for entry in files]
        labelled = layout.label_files(files)
        if any(file.label for file in labelled):
            self.choices.tell(f"Labels: the names of the folders in {self.choices.place}.")
        return labelled

    def _tables(self, entries: list[FileEntry], images: list[FileEntry]) -> list[LabelTable]:
        """Return the tables of labels among the entries. A faulty one is refused, unless it seems unrelated."""
        candidates = [entry for entry in entries if entry.kind in ("table", "records", "parquet")]
        if not (candidates and images):
            return []
        index = ImageIndex(images)
        tables = []
        faults = []
        for entry in candidates:
            try:
                with reading(entry.name):
                    if entry.kind == "table" and has_images(entry):
                        continue
                    for sheet, rows in self._sheets(entry).items():
                        table = label_table(entry, sheet, rows, index, self.choices)
                        if table:
                            tables.append(table)
            except UserError as error:
                faults.append((entry, error))
        # Where class folders give the labels, a table that makes no sense as labels is probably unrelated.
        folders = {entry.parts[:-1] for entry in images if not (entry.parts[1:] and split_in_name(entry.parts[-2]))}
        for entry, fault in faults:
            is_named_like_labels = re.search("label|annotation|metadata|train|test", entry.filename.lower())
            if (
                (is_named_like_labels and entry.suffix != ".json")
                or len(entries) == 1
                or (len(folders) < 2 and not tables)
            ):
                raise fault
            self.choices.tell(f"{fault} It is skipped.")
        # Drop a table that has no column named as a label, if tables that do have one cover all of its images.
        labelled = {image for table in tables if table.is_called_label for image, _, _ in table.rows}
        return [each for each in tables if each.is_called_label or not labelled >= {row[0] for row in each.rows}]

    def _sheets(self, table: FileEntry) -> Sheets:
        return sheets_of(table, self.choices)

    def _blocks(self, file: LabelledFile, entries: list[FileEntry], shards: SeparateLabels) -> Iterator[Block]:
        """Yield one file's labelled images. The labels come from its folder or table, from itself, or from an array."""
        entry = file.entry
        counts: dict[str, int] = {}
        separate_labels = {}
        if entry.kind == "array" and not file.label:
            separate_labels = array_labels(entry, entries, self.choices, self.decodes_matlab)
        label_by_row = {
            f"{key}[{row}]": label for key, each in separate_labels.items() for row, label in enumerate(each)
        }
        label_by_row |= {f"{entry.name}[{row}]": label for row, label in enumerate(shards.get(entry.name, []))}
        for block in self.read_entry(entry, has_labels=bool(label_by_row)):
            counts[block.origin] = counts.get(block.origin, 0) + len(block.images)
            split = file.split or split_in_name(block.origin.removeprefix(entry.name))
            if file.label:
                labels = [file.label] * len(block.images)
            elif block.labels:
                labels = self.choices.texts(block.labels)
            elif label_by_row or split == "test":  # Kaggle's test.csv has no labels
                labels = [label_by_row.get(name, "") for name in block.names()]
            else:
                raise UserError(f"{entry.name} has no labels. {LAYOUTS}")
            yield from self._labelled_parts(replace(block, split=split), labels)
        for origin, given in separate_labels.items():
            if len(given) != counts.get(origin):
                raise UserError(
                    f"{origin} has {counts.get(origin)} images but {len(given)} labels. Give one label per image."
                )

    def _labelled_parts(self, block: Block, labels: list[str]) -> Iterator[Block]:
        """Yield each run of labelled rows as a block, and record the unlabelled rows as skipped."""
        start = 0
        for are_labelled, group in groupby(labels, bool):
            part_labels = list(group)
            first_row = None if block.first_row is None else block.first_row + start
            part = replace(
                block, images=block.images[start : start + len(part_labels)], first_row=first_row, labels=part_labels
            )
            start += len(part_labels)
            if are_labelled:
                yield part
            else:
                self.skipped.names.setdefault("without a label", []).extend(part.names())


def _has_pixels(entry: FileEntry) -> bool:
    """Return whether a file that the user named holds images, rather than only labels."""
    if entry.kind == "table":
        return has_images(replace(entry, parts=("table.csv",)))  # renamed, because `has_images` rules out any .txt
    return entry.kind != "records" and (entry.kind != "parquet" or has_images(entry))


def _split_in_path(entry: FileEntry) -> str:
    """Return the split that the file's name or its nearest folder mentions, or ""."""
    return next(filter(None, map(split_in_name, reversed(entry.parts))), "")
