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
    notes: list[str] = field(default_factory=list)  # on what was skipped, duplicated or assumed
    has_own_validation: bool = False  # whether the user's files named the validation set
    files: dict[str, SourceFile] = field(default_factory=dict)  # that the images were read from, by name
    changed_files: list[str] = field(default_factory=list)  # those that differ from what a stored split says

    @classmethod
    def unsplit(cls, images: ImageSet, class_names: list[str], preprocessing: Preprocessing, notes: list[str]) -> Self:
        """Every image is a training image until the set is split."""
        whole = images.numbered(class_names)
        return cls(whole, whole[:0], whole[:0], whole[:0], class_names, preprocessing, notes)

    def training_counts(self) -> Tensor:
        """How many training images each class has."""
        return self.train.labels.bincount(minlength=len(self.class_names))

    def description(self) -> list[str]:
        labels = torch.cat([self.train.labels, self.valid.labels, self.test.labels])
        counts = labels.bincount(minlength=len(self.class_names)).tolist()
        classes = ", ".join(f"{name} ({count:,})" for name, count in zip(self.class_names, counts, strict=True))
        lines = [f"Found {len(labels):,} images of {len(counts):,} classes: {classes}."]
        if len(self.test):
            splits = f"{len(self.train):,} train, {len(self.valid):,} validate and {len(self.test):,} test"
            lines.append(
                f"{splits}, as {self.preprocessing.shape[1]} × {self.preprocessing.shape[0]} {self.preprocessing.kind}."
            )
        return lines + self.notes

    def fingerprint(self) -> int:
        """Changes when the images or their split do."""
        checksum = 0
        for part in (self.train, self.valid, self.test):
            images = part.images if isinstance(part.images, Tensor) else torch.tensor(part.images.hashes())
            for values in (images, part.labels):
                checksum = zlib.crc32(values.contiguous().numpy().data, checksum)
        return checksum
