"""Rendering shapes as handwriting, each with its own random jitter, proportions, slant and pen."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

POINTS = 72  # sampled along each shape
GRID_CENTRE = 4.5  # shapes are written on a grid from 0 to 9
# Standard deviations, in grid steps.
POINT_JITTER = 0.38
CORNER_JITTER = 0.12
STROKE_JITTER = 0.25
MAX_TRIMMED = 3.5  # points dropped from each end of a path
HALF_SKIP = 1.5  # points dropped on each side of a place where the pen skips
SKIP_EVERY = 6  # the pen skips in one shape of this many
# Standard deviations of the writing style, for a shape that spans -1 to 1.
WAVE_FREQUENCY = 1.6
WAVE_HEIGHT = 0.075
WAIST = 0.11  # moves the middle up or down
TAPER = 0.12  # makes the top wider or narrower than the bottom
WIDTH = 0.28  # log of the horizontal scale
SLANT = 0.2  # horizontal shear
TILT = 0.12  # vertical shear
MEAN_LOG_WIDTH = -0.15
MEAN_SLANT = 0.1
MEAN_TILT = 0.03
STUB_CHANCE = 0.2
LONGEST_STUB = 0.45  # for a shape that spans -1 to 1
# The pen is a Gaussian. These give its standard deviation, in pixels.
THINNEST_PEN = 0.55
PEN_RANGE = 0.75


def draw_shapes(shapes: Sequence[str], count: int) -> Tensor:
    """Render `count` images [N, 28, 28] from 0 to 1, spread evenly over the shapes."""
    points, is_down = _paths(shapes, count)
    chosen = torch.randperm(len(points))[:count]
    images = []
    for batch in chosen.split(1000):
        styled = _in_random_style(points[batch])
        images.append(_render(*_with_ligature(styled, is_down[batch])))
    return torch.cat(images)


def pen_paths(shapes: Sequence[str], count: int) -> tuple[Tensor, Tensor]:
    """Return about `count` handwritten paths without rendering them, in the format of `_path`."""
    points, is_down = _paths(shapes, count)
    return _in_random_style(points), is_down


def _paths(shapes: Sequence[str], count: int) -> tuple[Tensor, Tensor]:
    points, is_down = zip(*(_path(shape, count // len(shapes) + 1) for shape in shapes), strict=True)
    return torch.cat(points), torch.cat(is_down)


def _path(shape: str, count: int) -> tuple[Tensor, Tensor]:
    """Return jittered points [N, P, 2] along a shape, and whether the pen is down between each point and the next."""
    controls, weights, strokes, optional = _spline(shape)
    jittered = controls + POINT_JITTER * torch.randn(count, *controls.shape)
    # A corner's two points move together.
    is_repeat = torch.cat([torch.zeros(1, dtype=torch.bool), (controls[1:] == controls[:-1]).all(1)])
    jittered = torch.where(
        is_repeat[:, None], jittered.roll(1, 1) + CORNER_JITTER * torch.randn_like(jittered), jittered
    )
    points = weights @ jittered + STROKE_JITTER * torch.randn(count, len(optional), 2)[:, strokes]
    is_drawn = (~optional | (torch.rand(count, len(optional)) < 0.5))[:, strokes]
    # A writer stops early, or the pen skips.
    along = torch.arange(POINTS)
    is_drawn &= along >= torch.rand(count, 1) ** 2 * MAX_TRIMMED
    is_drawn &= along < POINTS - torch.rand(count, 1) ** 2 * MAX_TRIMMED
    is_drawn &= (along - POINTS * SKIP_EVERY * torch.rand(count, 1)).abs() > HALF_SKIP
    return points, is_drawn[:, 1:] & (strokes[1:] == strokes[:-1])


@cache
def _spline(shape: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Parse a shape into a Catmull-Rom spline.

    Return its control points, each sampled point's weights on them, each sampled point's stroke, and a mask of the
    strokes that are optional.
    """
    controls: list[tuple[int, int]] = []
    lengths, segments = [], []
    for stroke, text in enumerate(shape.split("|")):
        first = len(controls)
        controls += [(int(point[0]), int(point[1])) for point in text.lstrip("?").split()]
        last = len(controls) - 1
        for start in range(first, last):
            if controls[start] != controls[start + 1]:
                lengths.append(np.hypot(*np.subtract(controls[start + 1], controls[start])))
                segments.append((stroke, np.arange(start - 1, start + 3).clip(first, last)))
    ends = np.cumsum(lengths)
    weights = np.zeros((POINTS, len(controls)), np.float32)
    strokes = []
    for point, distance in enumerate(np.linspace(0, ends[-1] - 1e-6, POINTS)):
        segment = int(np.searchsorted(ends, distance))
        stroke, neighbours = segments[segment]
        t = 1 - (ends[segment] - distance) / lengths[segment]
        basis = [-t * (1 - t) ** 2, 2 - 5 * t**2 + 3 * t**3, t + 4 * t**2 - 3 * t**3, -(t**2) * (1 - t)]
        np.add.at(weights[point], neighbours, np.array(basis) / 2)
        strokes.append(stroke)
    optional = [text.startswith("?") for text in shape.split("|")]
    return torch.tensor(controls).float(), torch.tensor(weights), torch.tensor(strokes), torch.tensor(optional)


def _in_random_style(points: Tensor) -> Tensor:
    """Distort each path as one writer might: bend it, change its proportions, and slant and tilt it."""
    count = len(points)
    points = (points - GRID_CENTRE) / GRID_CENTRE
    for _ in range(2):
        phases = points @ (WAVE_FREQUENCY * torch.randn(count, 2, 2)) + 6.3 * torch.rand(count, 1, 2)
        points = points + WAVE_HEIGHT * torch.randn(count, 1, 2) * phases.sin()
    x, y = points.unbind(2)
    waist, taper, width, slant, tilt = torch.randn(5, count, 1).clamp(-2.3, 2.3)
    y = y + WAIST * waist * (1 - y.square())
    x = x * (1 + TAPER * taper * y) * (MEAN_LOG_WIDTH + WIDTH * width).exp() - (MEAN_SLANT + SLANT * slant) * y
    return torch.stack([x, y - (MEAN_TILT + TILT * tilt) * x], 2)


def _with_ligature(points: Tensor, is_down: Tensor) -> tuple[Tensor, Tensor]:
    """Add a short stub to one side of some paths, like the one left when a digit is cropped from its neighbour."""
    count = len(points)
    direction = torch.stack([torch.randn(count).sign(), 0.6 * torch.randn(count)], 1)
    start = points[torch.arange(count), (points * direction.unsqueeze(1)).sum(2).argmax(1)]
    stub = start.unsqueeze(1) + torch.linspace(0, LONGEST_STUB, 5)[:, None] * (
        direction * torch.rand(count, 1)
    ).unsqueeze(1)
    has_stub = (torch.rand(count, 1) < STUB_CHANCE) & (torch.arange(5) > 0)
    return torch.cat([points, stub], 1), torch.cat([is_down, has_stub], 1)


def _render(points: Tensor, is_down: Tensor) -> Tensor:
    """Render paths as images [N, 28, 28], sized and centred like MNIST's digits."""
    count = len(points)
    midpoints = (points[:, 1:] + points[:, :-1]) / 2
    hidden = ~is_down.unsqueeze(2)
    low = midpoints.masked_fill(hidden, 9).amin(1, keepdim=True)
    high = midpoints.masked_fill(hidden, -9).amax(1, keepdim=True)
    pen = THINNEST_PEN + PEN_RANGE * torch.rand(count, 1, 1) ** 1.5
    scale = (19.6 - 2.2 * pen) / (high - low).amax(2, keepdim=True)  # about 20 pixels, with the pen's width
    lengths = (points.diff(dim=1).norm(dim=2, keepdim=True) * scale).masked_fill(hidden, 0)
    centre = (midpoints * lengths).sum(1, keepdim=True) / lengths.sum(1, keepdim=True)
    # A pencil's pressure varies along the stroke.
    pressure = 1 - 0.6 * torch.rand(count, 1, 1) ** 3 * (1 + (torch.randn_like(lengths).cumsum(1) * 0.5).sin()) / 2
    return pen_marks((midpoints - centre) * scale + 13.5 + torch.rand(count, 1, 2), lengths * pressure, pen)


def pen_marks(points: Tensor, lengths: Tensor, pen: Tensor) -> Tensor:
    """Render images [N, 28, 28] from points [N, P, 2] along pen strokes.

    `lengths` [N, P, 1] is the length of stroke that each point stands for, and `pen` [N, 1, 1] is the pen's width.
    """
    # A round Gaussian pen is separable, so one matrix product draws every point.
    distances = (points.unsqueeze(-1) - torch.arange(28, device=points.device)).div_(pen.unsqueeze(-1))
    x, y = distances.square_().clamp_(max=40).mul_(-0.5).exp_().unbind(2)
    ink: Tensor = (y * lengths).transpose(1, 2) @ x / (2.5 * pen)
    return (2 * ink - 0.4).clamp(0, 1)
