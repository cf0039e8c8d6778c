"""Labelled images in memory."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from edl.apps.photos.spool import Images, Spooled, joined, loaded, picked
from edl.data.form import ImageForm
from edl.formats.streams import Pixels


@dataclass(frozen=True)
class ImageSet:
    images: Images  # uint8 [N, H, W] or [N, H, W, 3]
    labels: Tensor  # int64 [N]
    rows: Tensor | None = None  # each one's place among all that were read

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Tensor | slice) -> "ImageSet":
        return ImageSet(picked(self.images, index), self.labels[index], None if self.rows is None else self.rows[index])

    @classmethod
    def join(cls, parts: Sequence["ImageSet"]) -> "ImageSet":
        return cls(joined([part.images for part in parts]), torch.cat([part.labels for part in parts]))

    def to(self, device: torch.device) -> "ImageSet":
        """Images that are on disk stay there."""
        return ImageSet(
            self.images.to(device) if isinstance(self.images, Tensor) else self.images, self.labels.to(device)
        )

    def pixel_statistics(self) -> tuple[list[float], list[float]]:
        """Each channel's mean and standard deviation, on a scale of 0 to 1."""
        levels = torch.arange(256, dtype=torch.float64) / 255
        means, deviations = [], []
        images = loaded(self.images)
        for channel in images.unbind(-1) if images.ndim == 4 else [images]:
            weights = channel.flatten().bincount(minlength=256).double() / channel.numel()
            means.append(float(weights @ levels))
            deviations.append(max(float(weights @ (levels - means[-1]).square()) ** 0.5, 0.01))
        return means, deviations


@dataclass(frozen=True)
class Sample:
    """Images to score, each with where it came from and the name of its class, if that is known."""

    images: Images
    sources: list[str]
    truths: list[str]

    def __len__(self) -> int:
        return len(self.sources)

    @classmethod
    def join(cls, parts: Sequence["Sample"]) -> "Sample":
        sources, truths = ([each for part in parts for each in getattr(part, name)] for name in ("sources", "truths"))
        return cls(joined([part.images for part in parts]), sources, truths)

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
                is_spooled = isinstance(values, Spooled)
                content = torch.tensor(hashes_of(values)) if is_spooled else loaded(values)
                checksum = zlib.crc32(content.contiguous().numpy().data, checksum)
        return checksum


def to_unit(images: Tensor) -> Tensor:
    """uint8 images as floats [N, C, H, W] from 0 to 1. A frozen backbone's features [N, D] stand for theirs."""
    if images.ndim == 2:
        return images
    return (images.unsqueeze(1) if images.ndim == 3 else images.permute(0, 3, 1, 2)).float() / 255


def is_blank(images: Images) -> Tensor:
    if isinstance(images, Spooled):
        return torch.cat([is_blank(batch) for batch in images.split(16)])
    return images.flatten(1).amax(1) == images.flatten(1).amin(1)


def hashes_of(images: Images) -> list[int]:
    """Equal for identical images, and for others too rarely to matter."""
    if isinstance(images, Spooled):
        return [int.from_bytes(slot.digest[:8]) >> 1 for slot in images.slots]
    return [zlib.crc32(image) << 31 ^ zlib.adler32(image) for image in images.contiguous().numpy()]


def in_form(form: ImageForm, parts: Iterable[Pixels]) -> Images:
    """The parts as one. Photos go to disk as they come."""
    if form.preparation != "photo":
        return torch.from_numpy(np.concatenate([np.empty((0, *form.shape), np.uint8), *parts]))
    spool = Spooled(form.shape)
    for part in parts:
        spool.add(part)
    return spool
