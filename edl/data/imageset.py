"""Labelled images in memory."""

import zlib
from dataclasses import dataclass

import torch
from torch import Tensor

from edl.data.form import ImageForm


@dataclass(frozen=True)
class ImageSet:
    images: Tensor  # uint8 [N, H, W] or [N, H, W, 3]
    labels: Tensor  # int64 [N]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Tensor | slice) -> "ImageSet":
        return ImageSet(self.images[index], self.labels[index])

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
class Dataset:
    train: ImageSet
    valid: ImageSet
    test: ImageSet
    class_names: list[str]
    form: ImageForm
    left_out: Tensor  # test images of the classes that `classes=` leaves out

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
