"""Drawing shapes as people would: each with its own wobble, proportions, slant and pen."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

POINTS = 72  # along a shape
MIDDLE = 4.5  # of the grid that shapes are written on
POINT_WOBBLE, CORNER_WOBBLE, STROKE_WOBBLE = 0.38, 0.12, 0.25  # standard deviations, in the grid's steps
MOST_TRIMMED, HALF_SKIP = 3.5, 1.5  # points
SKIP_EVERY = 6  # drawings
WAVE_FREQUENCY, WAVE_HEIGHT = 1.6, 0.075  # standard deviations, for a shape from −1 to 1
WAIST, TAPER, WIDTH, SLANT, TILT = 0.11, 0.12, 0.28, 0.2, 0.12  # standard deviations between writers
USUAL_LOG_WIDTH, USUAL_SLANT, USUAL_TILT = -0.15, 0.1, 0.03
STUB_CHANCE = 0.2
LONGEST_STUB = 0.45  # for a shape from −1 to 1
THINNEST_PEN, PEN_RANGE = 0.55, 0.75  # the Gaussian's standard deviation, in pixels


def draw_shapes(shapes: Sequence[str], count: int) -> Tensor:
    """[N, 28, 28] from 0 to 1."""
    points, is_down = _paths(shapes, count)
    chosen = torch.randperm(len(points))[:count]
    images = []
    for batch in chosen.split(1000):
        written = _in_a_hand(points[batch])
        images.append(_inked(*_with_ligature(written, is_down[batch])))
    return torch.cat(images)


def pen_paths(shapes: Sequence[str], count: int) -> tuple[Tensor, Tensor]:
    """About so many, not yet inked, as `_path` gives them."""
    points, is_down = _paths(shapes, count)
    return _in_a_hand(points), is_down


def _paths(shapes: Sequence[str], count: int) -> tuple[Tensor, Tensor]:
    points, is_down = zip(*(_path(shape, count // len(shapes) + 1) for shape in shapes), strict=True)
    return torch.cat(points), torch.cat(is_down)


def _path(shape: str, count: int) -> tuple[Tensor, Tensor]:
    """Points [N, P, 2] along a shape, and whether the pen is down between each and the next."""
    controls, weights, strokes, optional = _curves(shape)
    moved = controls + POINT_WOBBLE * torch.randn(count, *controls.shape)
    # A corner's two points move together.
    is_repeat = torch.cat([torch.zeros(1, dtype=torch.bool), (controls[1:] == controls[:-1]).all(1)])
    moved = torch.where(is_repeat[:, None], moved.roll(1, 1) + CORNER_WOBBLE * torch.randn_like(moved), moved)
    points = weights @ moved + STROKE_WOBBLE * torch.randn(count, len(optional), 2)[:, strokes]
    is_drawn = (~optional | (torch.rand(count, len(optional)) < 0.5))[:, strokes]
    # A writer stops early, or the pen skips.
    along = torch.arange(POINTS)
    is_drawn &= along >= torch.rand(count, 1) ** 2 * MOST_TRIMMED
    is_drawn &= along < POINTS - torch.rand(count, 1) ** 2 * MOST_TRIMMED
    is_drawn &= (along - POINTS * SKIP_EVERY * torch.rand(count, 1)).abs() > HALF_SKIP
    return points, is_drawn[:, 1:] & (strokes[1:] == strokes[:-1])


@cache
def _curves(shape: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The control points; each curve point's weights on them, by Catmull-Rom; its stroke; and the optional strokes."""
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


def _in_a_hand(points: Tensor) -> Tensor:
    """Bent by slow waves, with a top larger or smaller than the bottom, narrowed, slanted and turned."""
    count = len(points)
    points = (points - MIDDLE) / MIDDLE
    for _ in range(2):
        phases = points @ (WAVE_FREQUENCY * torch.randn(count, 2, 2)) + 6.3 * torch.rand(count, 1, 2)
        points = points + WAVE_HEIGHT * torch.randn(count, 1, 2) * phases.sin()
    x, y = points.unbind(2)
    waist, taper, width, slant, tilt = torch.randn(5, count, 1).clamp(-2.3, 2.3)
    y = y + WAIST * waist * (1 - y.square())
    x = x * (1 + TAPER * taper * y) * (USUAL_LOG_WIDTH + WIDTH * width).exp() - (USUAL_SLANT + SLANT * slant) * y
    return torch.stack([x, y - (USUAL_TILT + TILT * tilt) * x], 2)


def _with_ligature(points: Tensor, is_down: Tensor) -> tuple[Tensor, Tensor]:
    """Now and then a stub to one side, as is left where a digit was cut from its neighbour."""
    count = len(points)
    way = torch.stack([torch.randn(count).sign(), 0.6 * torch.randn(count)], 1)
    start = points[torch.arange(count), (points * way.unsqueeze(1)).sum(2).argmax(1)]
    stub = start.unsqueeze(1) + torch.linspace(0, LONGEST_STUB, 5)[:, None] * (way * torch.rand(count, 1)).unsqueeze(1)
    has_stub = (torch.rand(count, 1) < STUB_CHANCE) & (torch.arange(5) > 0)
    return torch.cat([points, stub], 1), torch.cat([is_down, has_stub], 1)


def _inked(points: Tensor, is_down: Tensor) -> Tensor:
    count = len(points)
    middles = (points[:, 1:] + points[:, :-1]) / 2
    hidden = ~is_down.unsqueeze(2)
    low = middles.masked_fill(hidden, 9).amin(1, keepdim=True)
    high = middles.masked_fill(hidden, -9).amax(1, keepdim=True)
    pen = THINNEST_PEN + PEN_RANGE * torch.rand(count, 1, 1) ** 1.5
    scale = (19.6 - 2.2 * pen) / (high - low).amax(2, keepdim=True)  # about 20 pixels, with the pen's width
    lengths = (points.diff(dim=1).norm(dim=2, keepdim=True) * scale).masked_fill(hidden, 0)
    centre = (middles * lengths).sum(1, keepdim=True) / lengths.sum(1, keepdim=True)
    # Pencil is uneven along the stroke.
    pressure = 1 - 0.6 * torch.rand(count, 1, 1) ** 3 * (1 + (torch.randn_like(lengths).cumsum(1) * 0.5).sin()) / 2
    return pen_marks((middles - centre) * scale + 13.5 + torch.rand(count, 1, 2), lengths * pressure, pen)


def pen_marks(points: Tensor, lengths: Tensor, pen: Tensor) -> Tensor:
    """[N, 28, 28] from points [N, P, 2], the length of line that each stands for [N, P, 1], and a width [N, 1, 1]."""
    # A round Gaussian pen is separable, so one matrix product draws every point.
    distances = (points.unsqueeze(-1) - torch.arange(28, device=points.device)).div_(pen.unsqueeze(-1))
    x, y = distances.square_().clamp_(max=40).mul_(-0.5).exp_().unbind(2)
    ink: Tensor = (y * lengths).transpose(1, 2) @ x / (2.5 * pen)
    return (2 * ink - 0.4).clamp(0, 1)
