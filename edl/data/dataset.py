"""A run's images, split for training, validation and testing."""

import zlib
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from edl.data.formats.sources import SourceFile
from edl.data.images import ImageSet
from edl.data.preprocessing.resize import Preprocessing


@dataclass(frozen=True)
class Dataset:
    train: ImageSet
    valid: ImageSet
    test: ImageSet
    left_out: ImageSet  # test images of the classes that `classes=` leaves out
    class_names: list[str]
    preprocessing: Preprocessing
    notes: list[str] = field(default_factory=list)  # for the user: what was skipped, duplicated or assumed
    has_own_validation: bool = False  # whether the user's files named the validation set
    files: dict[str, SourceFile] = field(default_factory=dict)  # the images' source files, by name
    changed_files: list[str] = field(default_factory=list)  # source files that changed since the split was stored

    @classmethod
    def unsplit(cls, images: ImageSet, class_names: list[str], preprocessing: Preprocessing, notes: list[str]) -> Self:
        """Return a data set that is not split yet: all its images are in `train`."""
        whole = images.numbered(class_names)
        return cls(whole, whole[:0], whole[:0], whole[:0], class_names, preprocessing, notes)

    def training_counts(self) -> Tensor:
        """Return the number of training images in each class."""
        return self.train.labels.bincount(minlength=len(self.class_names))

    def description(self) -> list[str]:
        """Return lines that tell the user the classes, the sizes of the splits, and the notes."""
        labels = torch.cat([self.train.labels, self.valid.labels, self.test.labels])
        counts = labels.bincount(minlength=len(self.class_names)).tolist()
        classes = ", ".join(f"{name} ({count:,})" for name, count in zip(self.class_names, counts, strict=True))
        lines = [f"Found {len(labels):,} images of {len(counts):,} classes: {classes}."]
        if len(self.test):
            splits = f"{len(self.train):,} train, {len(self.valid):,} validate and {len(self.test):,} test"
            height, width = self.preprocessing.shape[:2]
            lines.append(f"{splits}, as {width} × {height} {self.preprocessing.kind}.")
        return lines + self.notes

    def fingerprint(self) -> int:
        """Return a checksum of the images, their labels and their split."""
        checksum = 0
        for part in (self.train, self.valid, self.test):
            images = part.images if isinstance(part.images, Tensor) else torch.tensor(part.images.hashes())
            for values in (images, part.labels):
                checksum = zlib.crc32(values.contiguous().numpy().data, checksum)
        return checksum
