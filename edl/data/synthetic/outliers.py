"""Images that belong to no class, made up from training images and noise."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from edl.data.images import to_unit


class Outliers:
    """Call with a count for that many images [N, C, H, W] from 0 to 1, on the training images' device."""

    def __init__(self, images: Tensor) -> None:
        self.images = images
        # Each kind, with its share of the images. An application may add to them.
        self.kinds: dict[Callable[[int], Tensor], int] = {self.shuffled_tiles: 1, self.blobs: 1}

    def __call__(self, count: int) -> Tensor:
        total = sum(self.kinds.values())
        made = torch.cat([make(count * share // total + 1) for make, share in self.kinds.items()])
        return made[torch.randperm(len(made), device=made.device)[:count]]

    def shuffled_tiles(self, count: int) -> Tensor:
        """Opposite halves swapped, one way or both."""
        images = self.draw(count)
        across = images.roll(images.shape[3] // 2, 3)
        images = torch.where(self.coin(count, 0.5), across, images)
        return torch.where(self.coin(count, 0.7), images.roll(images.shape[2] // 2, 2), across)

    def blobs(self, count: int) -> Tensor:
        """Smooth, filled shapes with grain: a coarse random field, higher in its middle, enlarged and cut level."""
        _, channels, height, width = self.draw(1).shape
        field = torch.randn(count, channels, 4, 4, device=self.images.device)
        field[..., 1:3, 1:3] += self.between(0, 3, count)
        level = self.between(0, 1.5, count)
        field = interpolate(field - level, (height, width), mode="bicubic")
        sharpness = self.between(1, 8, count)
        shape = (field * sharpness).clamp(0, 1)
        grain = torch.randn_like(shape) * self.between(0, 0.25, count)
        brightness = self.between(0.3, 1.2, count)
        return (shape * (brightness + grain)).clamp(0, 1)

    def draw(self, count: int, among: Tensor | None = None) -> Tensor:
        """Training images at random, from all or from the rows `among`."""
        rows = torch.randint(len(self.images if among is None else among), (count,), device=self.images.device)
        return to_unit(self.images.index_select(0, rows if among is None else among[rows]))

    def between(self, low: float, high: float, count: int) -> Tensor:
        """A random number for each image."""
        return torch.empty(count, 1, 1, 1, device=self.images.device).uniform_(low, high)

    def coin(self, count: int, chance: float) -> Tensor:
        return self.between(0, 1, count) < chance
