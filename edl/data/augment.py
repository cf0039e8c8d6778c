"""Random warps of a whole batch at once, on its device."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

UNTOUCHED_SHARE = 0.1


def uniform(low: float, high: float, *shape: int, like: Tensor) -> Tensor:
    return torch.empty(shape, device=like.device).uniform_(low, high)


def augment(images: Tensor, strength: float, is_ink: bool, bend: float = 0.0) -> Tensor:
    """Shift, scale and bend images [N, C, H, W] from 0 to 1. Ink is also turned, slanted, thinned and thickened."""
    count, _, height, width = images.shape
    zoom, stretch, right, down, turn, slant = uniform(-strength, strength, 6, count, like=images)
    angle, shear = (0.2 * turn, 0.15 * slant) if is_ink else (0 * turn, 0 * slant)
    wide, tall = (0.12 * zoom).exp(), (0.06 * (zoom + stretch)).exp()
    cos, sin = angle.cos(), angle.sin()
    affine = torch.stack([wide * cos, wide * (shear - sin), 0.11 * right, tall * sin, tall * cos, 0.11 * down], 1)
    places = affine.view(-1, 3) @ _pixel_centres(height, width, images.device)
    if bend:
        waves = _waves(height, width, images.device)
        places.addmm_(torch.randn(2 * count, len(waves), device=images.device), waves, alpha=0.05 * bend * strength)
    grid = places.view(count, 2, height, width).movedim(1, 3)
    warped = grid_sample(images, grid, padding_mode="zeros" if is_ink else "reflection", align_corners=False)
    if is_ink:
        black = uniform(-0.3, 0.45, count, 1, 1, 1, like=images).relu()
        white = uniform(0.5, 1.15, count, 1, 1, 1, like=images)
        warped = warped.sub_(black).div_((white - black).clamp(min=0.25)).clamp_(0, 1)
    # Warping blurs. If every known image were blurred, a sharp one would look unfamiliar.
    return warped.lerp_(images, uniform(0, 1, count, 1, 1, 1, like=images).lt_(UNTOUCHED_SHARE))


@cache
def _pixel_centres(height: int, width: int, device: torch.device) -> Tensor:
    """Columns of (x, y, 1) in grid_sample's coordinates."""
    rows, columns = ((2 * torch.arange(size, device=device) + 1) / size - 1 for size in (height, width))
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)]).view(3, -1)


@cache
def _waves(height: int, width: int, device: torch.device) -> Tensor:
    """Slow cosines over the image. A random sum of them is a cheap elastic distortion (Simard et al. 2003)."""
    x, y = (_pixel_centres(height, width, device)[:2] + 1) * math.pi / 2
    waves = [(down * y).cos() * (across * x).cos() for down in range(4) for across in range(4) if down + across > 1]
    return torch.stack(waves) / math.sqrt(len(waves))
