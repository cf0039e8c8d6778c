"""Random warps of a whole batch at once, on its device."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

# At a strength of 1, the most that an image is changed by.
ZOOM, STRETCH = 0.12, 0.06  # as logarithms of its width, and of its height
SHIFT = 0.11  # in half sides
TURN, SLANT = 0.2, 0.15  # in radians, and as a shear
BEND = 0.05  # a deviation, in half sides
# Ink is thinned by raising the level that counts as black, and thickened by lowering that of white.
BLACK_LEVELS, WHITE_LEVELS, LEAST_CONTRAST = (-0.3, 0.45), (0.5, 1.15), 0.25
UNTOUCHED_SHARE = 0.1


def uniform(low: float, high: float, *shape: int, like: Tensor) -> Tensor:
    return torch.empty(shape, device=like.device).uniform_(low, high)


def augment(images: Tensor, strength: float, is_ink: bool, bend: float = 0.0) -> Tensor:
    """Shift, scale and bend images [N, C, H, W] from 0 to 1. Ink is also turned, slanted, thinned and thickened."""
    count, _, height, width = images.shape
    zoom, stretch, right, down, turn, slant = uniform(-strength, strength, 6, count, like=images)
    angle = TURN * turn if is_ink else 0 * turn
    shear = SLANT * slant if is_ink else 0 * slant
    wide, tall = (ZOOM * zoom).exp(), (STRETCH * (zoom + stretch)).exp()
    cos, sin = angle.cos(), angle.sin()
    affine = torch.stack([wide * cos, wide * (shear - sin), SHIFT * right, tall * sin, tall * cos, SHIFT * down], 1)
    places = affine.view(-1, 3) @ pixel_centres(height, width, images.device)
    if bend:
        waves = _waves(height, width, images.device)
        places.addmm_(torch.randn(2 * count, len(waves), device=images.device), waves, alpha=BEND * bend * strength)
    grid = places.view(count, 2, height, width).movedim(1, 3)
    if not is_ink:
        warped = sample_within(images, mirrored(grid))
    else:
        warped = grid_sample(images, grid, align_corners=False)
        black = uniform(*BLACK_LEVELS, count, 1, 1, 1, like=images).relu()
        white = uniform(*WHITE_LEVELS, count, 1, 1, 1, like=images)
        warped = warped.sub_(black).div_((white - black).clamp(min=LEAST_CONTRAST)).clamp_(0, 1)
    # Warping blurs. If every known image were blurred, a sharp one would look unfamiliar.
    return warped.lerp_(images, uniform(0, 1, count, 1, 1, 1, like=images).lt_(UNTOUCHED_SHARE))


def sample_within(images: Tensor, grid: Tensor) -> Tensor:
    """`grid_sample`, with the edge's pixels repeated beyond it. On MPS, torch 2.9 cannot pad so itself."""
    height, width = images.shape[2:]
    last_centres = grid.new_tensor([1 - 1 / width, 1 - 1 / height])
    return grid_sample(images, grid.clamp(-last_centres, last_centres), align_corners=False)


def mirrored(grid: Tensor) -> Tensor:
    """Reflect the places that lie beyond an image's edges, at -1 and 1, back into it."""
    return ((grid - 1).remainder(4) - 2).abs() - 1


@cache
def pixel_centres(height: int, width: int, device: torch.device) -> Tensor:
    """Columns of (x, y, 1) in grid_sample's coordinates."""
    rows, columns = ((2 * torch.arange(size, device=device) + 1) / size - 1 for size in (height, width))
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)]).view(3, -1)


@cache
def _waves(height: int, width: int, device: torch.device) -> Tensor:
    """Slow cosines over the image. A random sum of them is a cheap elastic distortion (Simard et al. 2003)."""
    x, y = (pixel_centres(height, width, device)[:2] + 1) * math.pi / 2
    waves = [(down * y).cos() * (across * x).cos() for down in range(4) for across in range(4) if down + across > 1]
    return torch.stack(waves) / math.sqrt(len(waves))
