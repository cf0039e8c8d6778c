"""A run's stored split, and reloading its images with the same labels and the same split."""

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
    """The data files differ from those that the run was trained on."""


@dataclass(frozen=True)
class StoredSplit:
    """Which images a run used for training, validation and testing, and their labels."""

    class_names: list[str]
    preprocessing: Preprocessing
    labels: dict[str, dict[str, str]]  # for each of `PARTS`, each image's label by its source, in order
    files: dict[str, SourceFile]  # by their names at training time; empty for a named set
    has_own_validation: bool

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        labels = {}
        for name in PARTS:
            part = getattr(dataset, name)
            labels[name] = dict(zip(part.sources.tolist(), part.truths.tolist(), strict=True))
        return cls(dataset.class_names, dataset.preprocessing, labels, dataset.files, dataset.has_own_validation)

    def applied_to(self, images: ImageSet, present_names: dict[str, str] | None = None) -> Dataset:
        """Label and split images by their sources. `present_names` maps each stored source to its current name."""
        rows = {source: row for row, source in enumerate(images.sources.tolist())}
        parts = []
        for name in PARTS:
            stored = self.labels[name]
            sources = list(stored) if present_names is None else [present_names.get(source, "") for source in stored]
            missing = [old for old, source in zip(stored, sources, strict=True) if source not in rows]
            if missing:
                raise ChangedDataError(f"{len(missing):,} of them cannot be found or read ({first_few(missing, 3)})")
            part = images[torch.tensor([rows[source] for source in sources], dtype=torch.long)]
            truths = np.array(list(stored.values()), dtype=object)
            parts.append(replace(part, truths=truths).numbered(self.class_names))
        train, valid, test, left_out = parts
        return Dataset(train, valid, test, left_out, self.class_names, self.preprocessing, [], self.has_own_validation)


@dataclass
class SplitLoader(LabelledLoader):
    """A loader that reads only the files of a stored split, and ignores files added since."""

    present_names: dict[str, str] = field(default_factory=dict)  # each image's current name, by its stored source
    changed: list[str] = field(default_factory=list)  # files whose content has changed since training

    def read_split(self, path: Path, split: StoredSplit) -> Iterator[Block]:
        wanted = {source for part in split.labels.values() for source in part}
        with self.listed(path) as (entries, named):
            by_path = {"/".join(entry.parts): entry for entry in entries}
            by_checksum: dict[str, FileEntry] = {}
            sizes = {file.size for file in split.files.values()}
            for stored_name, file in split.files.items():
                found = by_path.get(file.place)
                is_unchanged = found is not None and found.checksum() == file.checksum
                if not is_unchanged:  # it may have been renamed or moved
                    by_checksum = by_checksum or {entry.checksum(): entry for entry in entries if entry.size in sizes}
                    is_unchanged = file.checksum in by_checksum
                    found = by_checksum.get(file.checksum) or found
                if found is None and len(split.files) == 1:
                    found = named  # the file at `path` itself
                if found is None:
                    continue
                for block in self.guarded(self.read_entry(found, file.has_labels)):
                    names = {stored_name + name.removeprefix(found.name): name for name in block.names()}
                    if not wanted.isdisjoint(names):
                        self.present_names |= names
                        if not is_unchanged and found.name not in self.changed:
                            self.changed.append(found.name)
                        yield block
