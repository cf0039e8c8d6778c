"""Data augmentation: random warps of a whole batch at once, on the batch's device."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

# The largest changes at a strength of 1. Lengths are in grid_sample's units, in which an image spans -1 to 1.
ZOOM = 0.12  # log of the horizontal scale
STRETCH = 0.06  # log of the vertical scale, for each of its two random terms
SHIFT = 0.11
ROTATION = 0.2  # radians
SHEAR = 0.15
BEND = 0.05  # standard deviation of the elastic distortion
# Strokes are thinned by raising the level that maps to black, and thickened by lowering the level that maps to white.
BLACK_LEVELS = (-0.3, 0.45)
WHITE_LEVELS = (0.5, 1.15)
MIN_CONTRAST = 0.25  # between the two levels
UNAUGMENTED_SHARE = 0.1


def uniform(low: float, high: float, *shape: int, like: Tensor) -> Tensor:
    """Sample uniform random numbers on the device of `like`."""
    return torch.empty(shape, device=like.device).uniform_(low, high)


def augment(images: Tensor, strength: float, is_ink: bool, bend: float = 0.0) -> Tensor:
    """Randomly shift, scale and bend images [N, C, H, W] with values from 0 to 1.

    With `is_ink`, for handwriting, also rotate and shear them, and thin or thicken their strokes.
    """
    count, _, height, width = images.shape
    zoom, stretch, right, down, rotation, slant = uniform(-strength, strength, 6, count, like=images)
    angle = ROTATION * rotation if is_ink else 0 * rotation
    shear = SHEAR * slant if is_ink else 0 * slant
    x_scale, y_scale = (ZOOM * zoom).exp(), (STRETCH * (zoom + stretch)).exp()
    cos, sin = angle.cos(), angle.sin()
    affine = torch.stack(
        [x_scale * cos, x_scale * (shear - sin), SHIFT * right, y_scale * sin, y_scale * cos, SHIFT * down], 1
    )
    coordinates = affine.view(-1, 3) @ pixel_centres(height, width, images.device)
    if bend:
        waves = _cosine_basis(height, width, images.device)
        coordinates.addmm_(
            torch.randn(2 * count, len(waves), device=images.device), waves, alpha=BEND * bend * strength
        )
    grid = coordinates.view(count, 2, height, width).movedim(1, 3)
    if not is_ink:
        warped = sample_with_border_padding(images, reflect_coordinates(grid))
    else:
        warped = grid_sample(images, grid, align_corners=False)
        black = uniform(*BLACK_LEVELS, count, 1, 1, 1, like=images).relu()
        white = uniform(*WHITE_LEVELS, count, 1, 1, 1, like=images)
        warped = warped.sub_(black).div_((white - black).clamp(min=MIN_CONTRAST)).clamp_(0, 1)
    # Warping blurs. If every training image were blurred, a sharp one would look out-of-distribution.
    return warped.lerp_(images, uniform(0, 1, count, 1, 1, 1, like=images).lt_(UNAUGMENTED_SHARE))


def shifted(images: Tensor, most: int) -> Tensor:
    """Shift each image by up to `most` whole pixels each way, reflecting its edges. This does not blur."""
    count, _, height, width = images.shape
    crops = pad(images, [most] * 4, "reflect").unfold(2, height, 1).unfold(3, width, 1)  # [N, C, top, left, H, W]
    top, left = torch.randint(2 * most + 1, (2, count), device=images.device)
    return crops[torch.arange(count, device=images.device), :, top, left]


def sample_with_border_padding(images: Tensor, grid: Tensor) -> Tensor:
    """Run `grid_sample` with border padding, which torch 2.9 does not implement on MPS."""
    height, width = images.shape[2:]
    last_centres = grid.new_tensor([1 - 1 / width, 1 - 1 / height])
    return grid_sample(images, grid.clamp(-last_centres, last_centres), align_corners=False)


def reflect_coordinates(grid: Tensor) -> Tensor:
    """Reflect the coordinates that lie beyond the image's edges (-1 and 1) back into the image."""
    return ((grid - 1).remainder(4) - 2).abs() - 1


@cache
def pixel_centres(height: int, width: int, device: torch.device) -> Tensor:
    """Return the homogeneous coordinates (x, y, 1) of every pixel as [3, H * W], in grid_sample's units."""
    rows, columns = ((2 * torch.arange(size, device=device) + 1) / size - 1 for size in (height, width))
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)]).view(3, -1)


@cache
def _cosine_basis(height: int, width: int, device: torch.device) -> Tensor:
    """Return low-frequency cosines, whose random sum is a cheap elastic distortion (Simard et al. 2003)."""
    x, y = (pixel_centres(height, width, device)[:2] + 1) * math.pi / 2
    waves = [(down * y).cos() * (across * x).cos() for down in range(4) for across in range(4) if down + across > 1]
    return torch.stack(waves) / math.sqrt(len(waves))
