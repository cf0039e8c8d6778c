"""Labelled images in memory."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from edl.data.form import ImageForm


@dataclass(frozen=True)
class ImageSet:
    images: Tensor  # uint8 [N, H, W] or [N, H, W, 3]
    labels: Tensor  # int64 [N]
    rows: Tensor | None = None  # each one's place among all that were read

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Tensor | slice) -> "ImageSet":
        return ImageSet(self.images[index], self.labels[index], None if self.rows is None else self.rows[index])

    @classmethod
    def join(cls, parts: Sequence["ImageSet"]) -> "ImageSet":
        return cls(torch.cat([part.images for part in parts]), torch.cat([part.labels for part in parts]))

    def to(self, device: torch.device) -> "ImageSet":
        return ImageSet(self.images.to(device), self.labels.to(device))

    def pixel_statistics(self) -> tuple[list[float], list[float]]:
        """Each channel's mean and standard deviation, on a scale of 0 to 1."""
        levels = torch.arange(256, dtype=torch.float64) / 255
        means, deviations = [], []
        for channel in self.images.unbind(-1) if self.images.ndim == 4 else [self.images]:
            weights = channel.flatten().bincount(minlength=256).double() / channel.numel()
            means.append(float(weights @ levels))
            deviations.append(max(float(weights @ (levels - means[-1]).square()) ** 0.5, 0.01))
        return means, deviations


@dataclass(frozen=True)
class Sample:
    """Images to score, each with where it came from and the name of its class, if that is known."""

    images: Tensor
    sources: list[str]
    truths: list[str]

    def __len__(self) -> int:
        return len(self.sources)

    @classmethod
    def join(cls, parts: Sequence["Sample"]) -> "Sample":
        sources, truths = ([each for part in parts for each in getattr(part, name)] for name in ("sources", "truths"))
        return cls(torch.cat([part.images for part in parts]), sources, truths)

    def where(self, kept: Iterable[bool]) -> "Sample":
        rows = [row for row, keep in enumerate(kept) if keep]
        return Sample(self.images[rows], [self.sources[row] for row in rows], [self.truths[row] for row in rows])

    def numbered(self, names: list[str]) -> ImageSet:
        """A class that is not among the names becomes -1."""
        numbers = {name: number for number, name in enumerate(names)}
        labels = torch.tensor([numbers.get(truth, -1) for truth in self.truths], dtype=torch.long)
        return ImageSet(self.images, labels, torch.arange(len(self)))


@dataclass(frozen=True)
class Dataset:
    train: ImageSet
    valid: ImageSet
    test: ImageSet
    class_names: list[str]
    form: ImageForm
    test_sample: Sample
    left_out: Sample  # test images of the classes that `classes=` leaves out
    notes: list[str] = field(default_factory=list)  # on what was skipped, duplicated or assumed

    def description(self, with_splits: bool = True) -> list[str]:
        counts = torch.cat([self.train.labels, self.valid.labels, self.test.labels]).bincount(
            minlength=len(self.class_names)
        )
        classes = ", ".join(
            f"{name} ({count:,})" for name, count in zip(self.class_names, counts.tolist(), strict=True)
        )
        kind = "digits" if self.form.preparation == "digit" else "colour" if len(self.form.shape) == 3 else "grey"
        splits = f"{len(self.train):,} train, {len(self.valid):,} validate and {len(self.test):,} test"
        return [
            f"Found {int(counts.sum()):,} images of {len(counts):,} classes: {classes}.",
            *[f"{splits}, as {self.form.shape[1]} × {self.form.shape[0]} {kind}."] * with_splits,
            *self.notes,
        ]

    def fingerprint(self) -> int:
        """Changes when the images or their split do."""
        checksum = 0
        for part in (self.train, self.valid, self.test):
            for values in (part.images, part.labels):
                checksum = zlib.crc32(values.contiguous().numpy().data, checksum)
        return checksum


def to_unit(images: Tensor) -> Tensor:
    """uint8 images as floats [N, C, H, W] from 0 to 1."""
    return (images.unsqueeze(1) if images.ndim == 3 else images.permute(0, 3, 1, 2)).float() / 255


def is_blank(images: Tensor) -> Tensor:
    return images.flatten(1).amax(1) == images.flatten(1).amin(1)
