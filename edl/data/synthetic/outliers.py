"""Synthetic outliers: images that belong to no class, generated from training images and noise."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from edl.data.images import to_unit


class Outliers:
    """A generator of outliers. Call it with a count for images [N, C, H, W] from 0 to 1, on the device of `images`."""

    def __init__(self, images: Tensor) -> None:
        self.images = images
        # The method that generates each kind of outlier, and its relative frequency.
        self.kinds: dict[Callable[[int], Tensor], int] = {self.shuffled_tiles: 1, self.blobs: 1}

    def __call__(self, count: int) -> Tensor:
        total = sum(self.kinds.values())
        outliers = torch.cat([make(count * weight // total + 1) for make, weight in self.kinds.items()])
        return outliers[torch.randperm(len(outliers), device=outliers.device)[:count]]

    def shuffled_tiles(self, count: int) -> Tensor:
        """Swap the left and right halves of training images, or the top and bottom halves, or both."""
        images = self.sample_images(count)
        swapped = images.roll(images.shape[3] // 2, 3)
        images = torch.where(self.coin_flips(count, 0.5), swapped, images)
        return torch.where(self.coin_flips(count, 0.7), images.roll(images.shape[2] // 2, 2), swapped)

    def blobs(self, count: int) -> Tensor:
        """Generate smooth, noisy, filled shapes: a coarse random field, raised in the middle, upsampled and clipped."""
        _, channels, height, width = self.sample_images(1).shape
        field = torch.randn(count, channels, 4, 4, device=self.images.device)
        field[..., 1:3, 1:3] += self.uniform(0, 3, count)
        threshold = self.uniform(0, 1.5, count)
        field = interpolate(field - threshold, (height, width), mode="bicubic")
        sharpness = self.uniform(1, 8, count)
        shape = (field * sharpness).clamp(0, 1)
        noise = torch.randn_like(shape) * self.uniform(0, 0.25, count)
        brightness = self.uniform(0.3, 1.2, count)
        return (shape * (brightness + noise)).clamp(0, 1)

    def sample_images(self, count: int, among: Tensor | None = None) -> Tensor:
        """Sample training images with replacement, from all rows or only from the rows `among`."""
        rows = torch.randint(len(self.images if among is None else among), (count,), device=self.images.device)
        return to_unit(self.images.index_select(0, rows if among is None else among[rows]))

    def uniform(self, low: float, high: float, count: int) -> Tensor:
        """Sample one uniform random number for each image, as [N, 1, 1, 1]."""
        return torch.empty(count, 1, 1, 1, device=self.images.device).uniform_(low, high)

    def coin_flips(self, count: int, chance: float) -> Tensor:
        """Return a mask [N, 1, 1, 1] that is true with probability `chance`."""
        return self.uniform(0, 1, count) < chance
