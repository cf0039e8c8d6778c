"""Wear: what happens to an image on its way, and leaves it the image of the same thing.

Outliers are worn as often as labelled images are, so wear says nothing of whether there should be evidence.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, conv2d, interpolate, pad

from edl.data.augment import pixel_centres, sample_within, uniform

SMALLEST_SIZE, FARTHEST_SHIFT, LARGEST_TURN = 0.6, 0.3, 0.45  # a share of the side, half sides, and radians
BLUR_PIXELS, BLUR_REACH = (0.4, 1.9), 4  # the Gaussian's deviation along each of two axes, and its kernel's radius
HAZE_SHARES = (0.2, 0.8)  # of a pixel's value
LINE_WIDTHS, LINE_BEND = (0.03, 0.09), 0.3  # in half sides
MOST_GRAIN, MOST_SPECKS = 0.35, 0.25  # a deviation, and a share of the pixels
SECOND_KIND = 0.3  # the chance that a worn image is worn in another way too


def corrupt(images: Tensor, share: float) -> Tensor:
    """Images [N, C, H, W] from 0 to 1, of which about this share is worn."""
    count = math.ceil(share * len(images))
    if not count:
        return images
    rows = torch.randperm(len(images), device=images.device)[:count]
    again = rows[torch.randperm(count, device=images.device)[: int(SECOND_KIND * count)]]
    images = images.clone()
    for corruption, first, second in zip(
        KINDS, rows.tensor_split(len(KINDS)), again.tensor_split(len(KINDS)), strict=True
    ):
        chosen = torch.cat([first, second])
        if len(chosen):
            # In two writes: within one, threads would race for a row that is chosen twice.
            images[first], images[second] = corruption(images[chosen]).clamp(0, 1).split([len(first), len(second)])
    return images


def _displaced(images: Tensor) -> Tensor:
    """Smaller, off centre and askew."""
    reach = 1 / uniform(SMALLEST_SIZE, 1, len(images), like=images)
    turn, slant = uniform(-LARGEST_TURN, LARGEST_TURN, 2, len(images), like=images)
    right, down = uniform(-FARTHEST_SHIFT, FARTHEST_SHIFT, 2, len(images), like=images)
    cos, sin = reach * turn.cos(), reach * turn.sin()
    moves = torch.stack([cos, reach * slant / 2 - sin, right, sin, cos, down], 1).view(-1, 2, 3)
    grid = affine_grid(moves, list(images.shape), align_corners=False)
    return sample_within(images, grid)


def _crossed(images: Tensor) -> Tensor:
    """By a stray line, straight or wavy, light or dark."""
    count, _, height, width = images.shape
    x, y, _ = pixel_centres(height, width, images.device)
    angle, phase = uniform(0, 2 * math.pi, 2, count, 1, like=images)
    along, across = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    wave = (along * uniform(0, 12, count, 1, like=images) + phase).sin()
    course = uniform(-0.7, 0.7, count, 1, like=images) + LINE_BEND * uniform(0, 1, count, 1, like=images) ** 2 * wave
    line = (1.3 - (across - course).abs() / uniform(*LINE_WIDTHS, count, 1, like=images)).clamp(0, 1)
    return images.lerp(_each(-0.2, 2, images).clamp(0, 1), line.view(count, 1, height, width))


def _blurred(images: Tensor) -> Tensor:
    """Out of focus, or shaken."""
    steps = torch.arange(-BLUR_REACH, BLUR_REACH + 1.0, device=images.device)
    y, x = torch.meshgrid(steps, steps, indexing="ij")
    angle = _each(0, math.pi, images)
    along = (x * angle.cos() + y * angle.sin()) / _each(*BLUR_PIXELS, images)
    across = (y * angle.cos() - x * angle.sin()) / _each(*BLUR_PIXELS, images)
    kernels = (-(along.square() + across.square()) / 2).clamp_min(-20).exp()
    return _filtered(images, kernels / kernels.sum((2, 3), keepdim=True))


def _embossed(images: Tensor) -> Tensor:
    """Through a random filter, which sharpens, doubles or outlines the strokes as a copier may (Xu et al. 2021)."""
    kernels = torch.randn(len(images), 1, 3, 3, device=images.device)
    filtered = _filtered(images, kernels - _each(0, 1, images) * kernels.mean((2, 3), keepdim=True)).abs()
    return filtered / filtered.amax((1, 2, 3), keepdim=True).clamp_min(0.01) * _each(1, 1.5, images)


def _hazy(images: Tensor) -> Tensor:
    """Seen through an even or a patchy veil."""
    veil = _each(0, 1, images)
    for side in (3, 8):
        patches = uniform(-1, 1, len(images), 1, side, side, like=images) * _each(0, 1.2 / side, images)
        veil = veil + interpolate(patches, images.shape[2:], mode="bilinear")
    return images.lerp(veil, _each(*HAZE_SHARES, images))


def _grainy(images: Tensor) -> Tensor:
    """Alike everywhere, or more where the image is light."""
    deviation = _each(0, MOST_GRAIN, images) * torch.ones_like(images).lerp(2 * images.sqrt(), _each(0, 1, images))
    return images + deviation * torch.randn_like(images)


def _speckled(images: Tensor) -> Tensor:
    is_speck = torch.rand_like(images[:, :1]) < _each(0, MOST_SPECKS, images)
    return torch.where(is_speck, 3 * torch.rand_like(images) - 1, images)


def _filtered(images: Tensor, kernels: Tensor) -> Tensor:
    """Each image by a kernel of its own."""
    planes = pad(images.flatten(0, 1).unsqueeze(0), [kernels.shape[-1] // 2] * 4, "replicate")
    return conv2d(planes, kernels.repeat_interleave(images.shape[1], 0), groups=planes.shape[1]).view(images.shape)


def _each(low: float, high: float, images: Tensor) -> Tensor:
    """A random number for each image."""
    return uniform(low, high, len(images), 1, 1, 1, like=images)


# In the order in which they would befall an image.
KINDS: list[Callable[[Tensor], Tensor]] = [_displaced, _crossed, _embossed, _blurred, _hazy, _grainy, _speckled]
