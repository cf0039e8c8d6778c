"""A run's split as it is stored, and reading its images again without choosing labels or splitting anew."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch

from edl.data.dataset import Dataset
from edl.data.formats.blocks import Block
from edl.data.formats.entries import FileEntry, first_few
from edl.data.formats.labelled import LabelledLoader
from edl.data.formats.sources import SourceFile
from edl.data.images import ImageSet
from edl.data.preprocessing.resize import Preprocessing
from edl.errors import UserError

PARTS = ("train", "valid", "test", "left_out")


class ChangedDataError(UserError):
    """The files at a place are not those that a run was trained with."""


@dataclass(frozen=True)
class StoredSplit:
    class_names: list[str]
    preprocessing: Preprocessing
    labels: dict[str, dict[str, str]]  # for each of `PARTS`, each image's label by its source, in order
    files: dict[str, SourceFile]  # by the name that each had. A named set has none
    has_own_validation: bool

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        labels = {}
        for name in PARTS:
            part = getattr(dataset, name)
            labels[name] = dict(zip(part.sources.tolist(), part.truths.tolist(), strict=True))
        return cls(dataset.class_names, dataset.preprocessing, labels, dataset.files, dataset.has_own_validation)

    def applied_to(self, images: ImageSet, present_names: dict[str, str] | None = None) -> Dataset:
        """Label and split images by their sources. `present_names` has what each stored source is called now."""
        rows = {source: row for row, source in enumerate(images.sources.tolist())}
        parts = []
        for name in PARTS:
            stored = self.labels[name]
            sources = list(stored) if present_names is None else [present_names.get(source, "") for source in stored]
            if missing := [old for old, source in zip(stored, sources, strict=True) if source not in rows]:
                raise ChangedDataError(f"{len(missing):,} of them cannot be found or read ({first_few(missing, 3)})")
            part = images[torch.tensor([rows[source] for source in sources], dtype=torch.long)]
            parts.append(replace(part, truths=np.array(list(stored.values()), dtype=object)).numbered(self.class_names))
        train, valid, test, left_out = parts
        return Dataset(train, valid, test, left_out, self.class_names, self.preprocessing, [], self.has_own_validation)


@dataclass
class SplitLoader(LabelledLoader):
    """Reads the files of a stored split, and no others. Files that were added since change nothing."""

    present_names: dict[str, str] = field(default_factory=dict)  # of the images, by their stored sources
    changed: list[str] = field(default_factory=list)  # files whose bytes are not those that were trained with

    def read_split(self, path: Path, split: StoredSplit) -> Iterator[Block]:
        wanted = {source for part in split.labels.values() for source in part}
        with self.listed(path) as (entries, named):
            by_place = {"/".join(entry.parts): entry for entry in entries}
            by_checksum: dict[str, FileEntry] = {}
            sizes = {file.size for file in split.files.values()}
            for stored_name, file in split.files.items():
                found = by_place.get(file.place)
                is_unchanged = found is not None and found.checksum() == file.checksum
                if not is_unchanged:  # it may have been renamed or moved
                    by_checksum = by_checksum or {entry.checksum(): entry for entry in entries if entry.size in sizes}
                    is_unchanged = file.checksum in by_checksum
                    found = by_checksum.get(file.checksum) or found or (named if len(split.files) == 1 else None)
                if found is None:
                    continue
                for block in self.guarded(self.read_entry(found, file.has_labels)):
                    names = {stored_name + name.removeprefix(found.name): name for name in block.names()}
                    if not wanted.isdisjoint(names):
                        self.present_names |= names
                        if not is_unchanged and found.name not in self.changed:
                            self.changed.append(found.name)
                        yield block
