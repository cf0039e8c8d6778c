"""Sets of preprocessed images with their labels, in memory or on disk."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

NO_CLASS = -1


class ImagesOnDisk(Protocol):
    """A stand-in for a tensor of images that is too large for memory."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: Any) -> Any: ...
    def split(self, size: int) -> Iterator[Tensor]: ...
    def loaded(self) -> Tensor: ...
    def hashes(self) -> list[int]: ...
    def followed_by(self, others: Sequence[Any]) -> Self: ...


Images = Tensor | ImagesOnDisk  # uint8 [N, H, W] or [N, H, W, 3]
Texts = NDArray[np.object_]  # one for each image, and empty where it is not known


@dataclass(frozen=True)
class ImageSet:
    """Images, each with its label, its source and the split that the source names."""

    images: Images
    labels: Tensor  # int64 [N]: indices into the class names
    truths: Texts  # the labels as the user wrote them
    sources: Texts  # the file and row
    splits: Texts  # "train", "valid" or "test", where the source says so

    @classmethod
    def of(
        cls,
        images: Images | NDArray[np.uint8],
        labels: Tensor | None = None,
        truths: Sequence[str] = (),
        sources: Sequence[str] = (),
        splits: Sequence[str] = (),
    ) -> Self:
        """Build a set. Omitted labels are `NO_CLASS`, and omitted texts are empty."""
        if isinstance(images, np.ndarray):
            images = torch.from_numpy(images)
        if labels is None:
            labels = torch.full((len(images),), NO_CLASS)
        texts = [np.array(column or [""] * len(images), dtype=object) for column in (truths, sources, splits)]
        return cls(images, labels, *texts)

    @classmethod
    def join(cls, parts: Sequence["ImageSet"]) -> Self:
        return cls(
            concatenate_images([part.images for part in parts]),
            torch.cat([part.labels for part in parts]),
            np.concatenate([part.truths for part in parts]),
            np.concatenate([part.sources for part in parts]),
            np.concatenate([part.splits for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Tensor | NDArray[Any] | slice) -> "ImageSet":
        """Select rows by a slice, a mask or row numbers."""
        rows = torch.arange(len(self))[index]
        images = self.images[index] if isinstance(index, slice) else select_rows(self.images, rows)
        indices = rows.numpy()
        return ImageSet(images, self.labels[rows], self.truths[indices], self.sources[indices], self.splits[indices])

    def numbered(self, class_names: Sequence[str]) -> "ImageSet":
        """Return a copy whose labels are the indices of `truths` in `class_names`, or else `NO_CLASS`."""
        numbers = {name: number for number, name in enumerate(class_names)}
        labels = [numbers.get(truth, NO_CLASS) for truth in self.truths]
        return replace(self, labels=torch.tensor(labels, dtype=torch.long))

    def pixel_statistics(self) -> tuple[list[float], list[float]]:
        """Return each channel's mean and standard deviation, on a scale of 0 to 1."""
        images = loaded(self.images)
        channels = images.unbind(-1) if images.ndim == 4 else [images]
        levels = torch.arange(256, dtype=torch.float64) / 255
        means, deviations = [], []
        for channel in channels:
            histogram = channel.flatten().bincount(minlength=256).double() / channel.numel()
            mean = float(histogram @ levels)
            means.append(mean)
            deviations.append(max(float(histogram @ (levels - mean).square()) ** 0.5, 0.01))
        return means, deviations


def to_unit(images: Tensor) -> Tensor:
    """Convert uint8 images to floats [N, C, H, W] from 0 to 1. Feature vectors [N, D] pass through unchanged."""
    if images.ndim == 2:
        return images
    channels_first = images.unsqueeze(1) if images.ndim == 3 else images.permute(0, 3, 1, 2)
    return channels_first.float() / 255


def is_blank(images: Images) -> Tensor:
    """Return a mask of the images whose pixels all have the same value."""
    if isinstance(images, Tensor):
        return images.flatten(1).amax(1) == images.flatten(1).amin(1)
    return torch.cat([is_blank(batch) for batch in images.split(16)])


def hashes_of(images: Images) -> list[int]:
    """Return a hash of each image's pixels, to find duplicates. Collisions are too rare to matter."""
    if isinstance(images, Tensor):
        return [zlib.crc32(image) << 31 ^ zlib.adler32(image) for image in images.contiguous().numpy()]
    return images.hashes()


def checksums_of(images: Images) -> Tensor:
    """Return `hashes_of` as a tensor."""
    return torch.tensor(hashes_of(images), dtype=torch.long)


def loaded(images: Images) -> Tensor:
    """Return the images as a tensor, reading them from disk if necessary."""
    return images if isinstance(images, Tensor) else images.loaded()


def select_rows(images: Images, rows: Tensor) -> Images:
    """Return `images[rows]`. A tensor uses `index_select`, because indexing would copy it pixel by pixel."""
    if isinstance(images, Tensor):
        return images.index_select(0, rows.to(images.device, non_blocking=True))
    selected: ImagesOnDisk = images[rows]
    return selected


def concatenate_images(parts: Sequence[Images]) -> Images:
    """Concatenate images, in memory or on disk as the first part is."""
    if isinstance(parts[0], Tensor):
        return torch.cat([loaded(part) for part in parts])
    return parts[0].followed_by(parts[1:])
