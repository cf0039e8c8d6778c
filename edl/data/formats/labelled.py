"""A user's labelled images, from any source that `ImageLoader` takes."""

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
from edl.data.formats.label_tables import Images, LabelTable, label_table
from edl.data.formats.layouts import FolderLayout, LabelledFile, placed_by_tables, require_agreement
from edl.data.formats.listing import Listing, on_disk
from edl.data.formats.naming import split_named
from edl.data.formats.reviews import NO_ANSWER, ReviewFolder, read_reviews
from edl.data.formats.sources import SOURCES, ImageLoader, has_images, is_label_array, white_among
from edl.data.formats.table_files import Sheets, sheets_of
from edl.errors import FOR_FEATURES, UserError

LAYOUTS = f"Give a folder per class, images with a table of labels, or arrays with their labels; {FOR_FEATURES}."


@dataclass
class LabelledLoader(ImageLoader):
    labelling: ClassVar[type[Labelling]] = Labelling
    choices: Labelling = field(default_factory=Labelling)
    expected: Collection[str] = ()  # class names, where some are known
    # For scoring: also give the images of a review that a model cannot learn from, but can get wrong.
    includes_unfiled: bool = False
    reviews: list[ReviewFolder] = field(default_factory=list)  # among the files that were last listed

    def read_labelled(self, path: Path, test_only: bool = False) -> Iterator[Block]:
        """Blocks that carry labels. With `test_only`, files beside a test split are skipped."""
        count = 0
        with self._opened(path) as (entries, placed), progress(f"Reading {path}", len(placed)) as advance:
            self.decoding.survey = lambda: white_among([each.entry for each in placed])
            shards = shard_labels([each.entry for each in placed if each.entry.kind == "parquet"], self.choices)
            is_picky = test_only and any(each.split == "test" for each in placed)
            for each in placed:
                advance(1, "")
                if is_picky and each.split != "test":
                    self.skipped.add("outside the test split", each.entry.name)
                    continue
                blocks = self._blocks(each, entries, shards)
                for block in self.guarded(blocks) if each.label else blocks:
                    count += len(block.images)
                    if self._is_escaped(each.entry):
                        block = replace(block, labels=list(map(unquote, block.labels or [])))
                    yield block
            if self.includes_unfiled and not is_picky:
                yield from self._unfiled_blocks()
        self.choices.require_all_used()
        if not count:
            raise UserError(f"{path} holds no labelled images. {self.skipped.line()} {LAYOUTS}".replace("  ", " "))

    def first_labels(self, path: Path) -> list[str]:
        """Enough to tell what kind of labels they are. No image is read for a folder's or a table's."""
        with quiet():
            with self._opened(path) as (_, placed):
                given = [unquote(each.label) for each in placed if each.label]
            labels = (label for block in self.read_labelled(path) for label in block.labels or [])
            return given or list(islice(labels, 50))

    @contextmanager
    def listed(self, path: Path) -> Iterator[tuple[list[FileEntry], FileEntry | None]]:
        """List the files that a path stands for. If it names one file, give that too, and list those beside it."""
        self.choices = self.labelling(path, self.expected)
        path = self.choices.place
        if not path.exists():
            raise UserError(f"{path} does not exist. Check the path.")
        listing = Listing(self.choices, self.skipped, self.on_error)
        with ExitStack() as stack:
            entries = stack.enter_context(listing.entries(path))
            named = entries[0] if [entry.name for entry in entries] == [str(path)] else None
            if named and not _has_pixels(named):  # a table of labels, for the images beside it
                entries = stack.enter_context(listing.entries(path.parent))
            elif named and named.kind == "array":
                entries = [on_disk(other, (other.name,)) for other in path.parent.iterdir() if other.is_file()]
            self.reviews = read_reviews(listing.of_reviews)
            yield entries, named

    @contextmanager
    def _opened(self, path: Path) -> Iterator[tuple[list[FileEntry], list[LabelledFile]]]:
        with self.listed(path) as (entries, named):
            yield entries, self._placed(entries, named)

    def _is_escaped(self, entry: FileEntry) -> bool:
        """Whether it is in a review's folder, which escapes what a folder's name cannot hold."""
        return any(review.holds(entry) for review in self.reviews)

    def _unfiled_blocks(self) -> Iterator[Block]:
        """Words, emptied cells, and what was skipped in a sample."""
        for review in self.reviews:
            for key, entry in review.unfiled_images.items():
                decision = review.decisions.get(key)
                if decision and not decision.is_filed and (decision.label is not None or review.is_sample):
                    for block in self.read_entry(entry):
                        yield replace(block, labels=[decision.label or NO_ANSWER])

    def _placed(self, entries: list[FileEntry], named: FileEntry | None) -> list[LabelledFile]:
        if named and _has_pixels(named):
            return [LabelledFile(named)]
        images = [entry for entry in entries if entry.kind == "image"]
        chosen = self.choices.named(entry.filename for entry in entries if entry.kind != "image")
        given = [named] if named else [entry for entry in entries if entry.filename in chosen]
        tables = self._tables(given, images)
        if given and not tables:
            raise UserError(f"{given[0].name} gives no label to an image beside it, and holds no images. {LAYOUTS}")
        if given:
            placed = placed_by_tables(tables, images, self.skipped, self.choices)
        else:
            placed = self._placed_among(entries, images)
        for each in placed:
            if each.label is None and each.entry.kind == "image":
                self.skipped.add("without a label", each.entry.name)
        return [each for each in placed if each.label or each.entry.kind != "image"]

    def _placed_among(self, entries: list[FileEntry], images: list[FileEntry]) -> list[LabelledFile]:
        """By the tables of labels among the entries, or else by their folders."""
        others = [entry for entry in entries if "submission" not in entry.filename.lower()]  # Kaggle's sample
        tables = [] if self.choices.named(["folders"]) else self._tables(others, images)
        if not tables:
            return self._by_folders(entries, FolderLayout(self.skipped, self.choices))
        for table in tables:
            if not self.choices.names:
                require_agreement(table, self.choices)
        files = self.with_images([entry for entry in entries if all(entry.name not in each.name for each in tables)])
        return placed_by_tables(tables, [each for each in files if each.kind == "image"], self.skipped, self.choices)

    def _by_folders(self, entries: list[FileEntry], layout: FolderLayout) -> list[LabelledFile]:
        files = self.with_images([entry for entry in entries if not is_label_array(entry)])
        if not files:
            cure = f"Give {SOURCES}; {FOR_FEATURES}."
            raise UserError(f"No images were found. {self.skipped.line()} {cure}".replace("  ", " "))
        if any(entry.kind == "parquet" for entry in files):  # whose folders name a set's variants, not classes
            return [LabelledFile(entry, None, _split_in(entry)) for entry in files]
        placed = layout.place(files)
        if any(each.label for each in placed):
            self.choices.tell(f"Labels: the names of the folders in {self.choices.place}.")
        return placed

    def _tables(self, entries: list[FileEntry], images: list[FileEntry]) -> list[LabelTable]:
        candidates = [entry for entry in entries if entry.kind in ("table", "records", "parquet")]
        if not (candidates and images):
            return []
        index = Images(images)
        tables, faults = [], []
        for entry in candidates:
            try:
                with reading(entry.name):
                    for sheet, rows in (
                        {} if entry.kind == "table" and has_images(entry) else self._sheets(entry)
                    ).items():
                        if table := label_table(entry, sheet, rows, index, self.choices):
                            tables.append(table)
            except UserError as error:
                faults.append((entry, error))
        # Beside class folders, a table that makes no sense as labels is about something else.
        folders = {entry.parts[:-1] for entry in images if not (entry.parts[1:] and split_named(entry.parts[-2]))}
        for entry, fault in faults:
            is_telling = re.search("label|annotation|metadata|train|test", entry.filename.lower())
            if (is_telling and entry.suffix != ".json") or len(entries) == 1 or (len(folders) < 2 and not tables):
                raise fault
            self.choices.tell(f"{fault} It is passed over.")
        # So is one with no column called a label, whose images are all in tables that have one.
        labelled = {image for table in tables if table.is_called_label for image, _, _ in table.rows}
        return [each for each in tables if each.is_called_label or not labelled >= {row[0] for row in each.rows}]

    def _sheets(self, table: FileEntry) -> Sheets:
        return sheets_of(table, self.choices)

    def _blocks(self, placed: LabelledFile, entries: list[FileEntry], shards: SeparateLabels) -> Iterator[Block]:
        entry, counts = placed.entry, dict[str, int]()
        apart = {}
        if entry.kind == "array" and not placed.label:
            apart = array_labels(entry, entries, self.choices, self.decodes_matlab)
        labels_of = {f"{key}[{row}]": label for key, each in apart.items() for row, label in enumerate(each)}
        labels_of |= {f"{entry.name}[{row}]": label for row, label in enumerate(shards.get(entry.name, []))}
        for block in self.read_entry(entry, has_labels=bool(labels_of)):
            counts[block.origin] = counts.get(block.origin, 0) + len(block.images)
            split = placed.split or split_named(block.origin.removeprefix(entry.name))
            if placed.label:
                labels = [placed.label] * len(block.images)
            elif block.labels:
                labels = self.choices.texts(block.labels)
            elif labels_of or split == "test":  # Kaggle's test.csv has none
                labels = [labels_of.get(name, "") for name in block.names()]
            else:
                raise UserError(f"{entry.name} has no labels. {LAYOUTS}")
            yield from self._labelled_parts(replace(block, split=split), labels)
        for origin, given in apart.items():
            if len(given) != counts.get(origin):
                raise UserError(f"{origin} has {counts.get(origin)} images but {len(given)} labels. Give one an image.")

    def _labelled_parts(self, block: Block, labels: list[str]) -> Iterator[Block]:
        start = 0
        for are_labelled, alike in groupby(labels, bool):
            own = list(alike)
            first_row = None if block.first_row is None else block.first_row + start
            part = replace(block, images=block.images[start : start + len(own)], first_row=first_row, labels=own)
            start += len(own)
            if are_labelled:
                yield part
            else:
                self.skipped.names.setdefault("without a label", []).extend(part.names())


def _has_pixels(entry: FileEntry) -> bool:
    if entry.kind == "table":
        return has_images(replace(entry, parts=("table.csv",)))
    return entry.kind != "records" and (entry.kind != "parquet" or has_images(entry))


def _split_in(entry: FileEntry) -> str:
    return next(filter(None, map(split_named, reversed(entry.parts))), "")
