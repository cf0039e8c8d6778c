"""Random corruptions, such as blur and noise, that leave an image's class unchanged.

Outliers are corrupted as often as labelled images, so the network cannot use corruption to tell them apart.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, conv2d, interpolate, pad

from edl.data.augment import pixel_centres, sample_with_border_padding, uniform

# Lengths are in grid_sample's units, in which an image spans -1 to 1.
MIN_SCALE = 0.6
MAX_SHIFT = 0.3
MAX_ROTATION = 0.45  # radians
LINE_WIDTHS = (0.03, 0.09)
LINE_BEND = 0.3  # the largest amplitude of a wavy line
BLUR_SIGMAS = (0.4, 1.9)  # pixels: the range of the Gaussian's standard deviation along each of its axes
BLUR_RADIUS = 4  # pixels
HAZE_OPACITIES = (0.2, 0.8)
MAX_NOISE = 0.35  # standard deviation
MAX_SPECK_SHARE = 0.25  # of the pixels
TWICE_CORRUPTED_SHARE = 0.3  # of the corrupted images


def corrupt(images: Tensor, share: float) -> Tensor:
    """Corrupt about `share` of the images [N, C, H, W], whose values are from 0 to 1."""
    count = math.ceil(share * len(images))
    if not count:
        return images
    rows = torch.randperm(len(images), device=images.device)[:count]
    rows_twice = rows[torch.randperm(count, device=images.device)[: int(TWICE_CORRUPTED_SHARE * count)]]
    images = images.clone()
    for corruption, first, second in zip(
        KINDS, rows.tensor_split(len(KINDS)), rows_twice.tensor_split(len(KINDS)), strict=True
    ):
        chosen = torch.cat([first, second])
        if len(chosen):
            corrupted = corruption(images[chosen]).clamp(0, 1)
            # Two assignments, because in a single one threads would race for a row that is chosen twice.
            images[first] = corrupted[: len(first)]
            images[second] = corrupted[len(first) :]
    return images


def _random_affine(images: Tensor) -> Tensor:
    """Shrink, shift, rotate and shear."""
    inverse_scale = 1 / uniform(MIN_SCALE, 1, len(images), like=images)
    angle, shear = uniform(-MAX_ROTATION, MAX_ROTATION, 2, len(images), like=images)
    right, down = uniform(-MAX_SHIFT, MAX_SHIFT, 2, len(images), like=images)
    cos, sin = inverse_scale * angle.cos(), inverse_scale * angle.sin()
    affine = torch.stack([cos, inverse_scale * shear / 2 - sin, right, sin, cos, down], 1).view(-1, 2, 3)
    grid = affine_grid(affine, list(images.shape), align_corners=False)
    return sample_with_border_padding(images, grid)


def _stray_line(images: Tensor) -> Tensor:
    """Draw a line across each image: straight or wavy, light or dark."""
    count, _, height, width = images.shape
    x, y, _ = pixel_centres(height, width, images.device)
    angle, phase = uniform(0, 2 * math.pi, 2, count, 1, like=images)
    along, across = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    wave = (along * uniform(0, 12, count, 1, like=images) + phase).sin()
    path = uniform(-0.7, 0.7, count, 1, like=images) + LINE_BEND * uniform(0, 1, count, 1, like=images) ** 2 * wave
    line = (1.3 - (across - path).abs() / uniform(*LINE_WIDTHS, count, 1, like=images)).clamp(0, 1)
    return images.lerp(_per_image(-0.2, 2, images).clamp(0, 1), line.view(count, 1, height, width))


def _blur(images: Tensor) -> Tensor:
    """Apply an anisotropic Gaussian blur, which imitates defocus or camera shake."""
    steps = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1.0, device=images.device)
    y, x = torch.meshgrid(steps, steps, indexing="ij")
    angle = _per_image(0, math.pi, images)
    along = (x * angle.cos() + y * angle.sin()) / _per_image(*BLUR_SIGMAS, images)
    across = (y * angle.cos() - x * angle.sin()) / _per_image(*BLUR_SIGMAS, images)
    kernels = (-(along.square() + across.square()) / 2).clamp_min(-20).exp()
    return _convolve(images, kernels / kernels.sum((2, 3), keepdim=True))


def _random_filter(images: Tensor) -> Tensor:
    """Apply a random 3 × 3 filter, which sharpens, doubles or outlines strokes as a copier may (Xu et al. 2021)."""
    kernels = torch.randn(len(images), 1, 3, 3, device=images.device)
    filtered = _convolve(images, kernels - _per_image(0, 1, images) * kernels.mean((2, 3), keepdim=True)).abs()
    return filtered / filtered.amax((1, 2, 3), keepdim=True).clamp_min(0.01) * _per_image(1, 1.5, images)


def _haze(images: Tensor) -> Tensor:
    """Blend each image with an even or patchy grey."""
    haze = _per_image(0, 1, images)
    for side in (3, 8):
        patches = uniform(-1, 1, len(images), 1, side, side, like=images) * _per_image(0, 1.2 / side, images)
        haze = haze + interpolate(patches, images.shape[2:], mode="bilinear")
    return images.lerp(haze, _per_image(*HAZE_OPACITIES, images))


def _gaussian_noise(images: Tensor) -> Tensor:
    """Add noise that is equally strong everywhere, or stronger where the image is light."""
    deviation = _per_image(0, MAX_NOISE, images) * torch.ones_like(images).lerp(
        2 * images.sqrt(), _per_image(0, 1, images)
    )
    return images + deviation * torch.randn_like(images)


def _impulse_noise(images: Tensor) -> Tensor:
    is_speck = torch.rand_like(images[:, :1]) < _per_image(0, MAX_SPECK_SHARE, images)
    return torch.where(is_speck, 3 * torch.rand_like(images) - 1, images)


def _convolve(images: Tensor, kernels: Tensor) -> Tensor:
    """Filter each image with its own kernel."""
    planes = pad(images.flatten(0, 1).unsqueeze(0), [kernels.shape[-1] // 2] * 4, "replicate")
    return conv2d(planes, kernels.repeat_interleave(images.shape[1], 0), groups=planes.shape[1]).view(images.shape)


def _per_image(low: float, high: float, images: Tensor) -> Tensor:
    """Sample one uniform random number for each image, as [N, 1, 1, 1]."""
    return uniform(low, high, len(images), 1, 1, 1, like=images)


# In the order in which they would happen to a real image.
KINDS: list[Callable[[Tensor], Tensor]] = [
    _random_affine,
    _stray_line,
    _random_filter,
    _blur,
    _haze,
    _gaussian_noise,
    _impulse_noise,
]
