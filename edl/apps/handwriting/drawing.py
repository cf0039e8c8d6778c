"""Drawing shapes as people would: each with its own wobble, proportions, slant and pen."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

POINTS = 72


def drawn(shapes: Sequence[str], count: int) -> Tensor:
    """[N, 28, 28] from 0 to 1."""
    paths = [_path(shape, count // len(shapes) + 1) for shape in shapes]
    points, is_down = (torch.cat(parts) for parts in zip(*paths, strict=True))
    chosen = torch.randperm(len(points))[:count]
    return torch.cat([_inked(*_with_ligature(_in_a_hand(points[part]), is_down[part])) for part in chosen.split(1000)])


def _path(shape: str, count: int) -> tuple[Tensor, Tensor]:
    """Points [N, P, 2] along a shape, and whether the pen is down between each and the next."""
    controls, weights, strokes, optional = _curves(shape)
    moved = controls + 0.38 * torch.randn(count, *controls.shape)
    # A corner's two points move together.
    is_repeat = torch.cat([torch.zeros(1, dtype=torch.bool), (controls[1:] == controls[:-1]).all(1)])
    moved = torch.where(is_repeat[:, None], moved.roll(1, 1) + 0.12 * torch.randn_like(moved), moved)
    points = weights @ moved + 0.25 * torch.randn(count, len(optional), 2)[:, strokes]
    is_drawn = (~optional | (torch.rand(count, len(optional)) < 0.5))[:, strokes]
    # A writer stops early, or the pen skips.
    along = torch.arange(POINTS)
    is_drawn &= (along >= torch.rand(count, 1) ** 2 * 3.5) & (along < POINTS - torch.rand(count, 1) ** 2 * 3.5)
    is_drawn &= (along - POINTS * 6 * torch.rand(count, 1)).abs() > 1.5
    return points, is_drawn[:, 1:] & (strokes[1:] == strokes[:-1])


@cache
def _curves(shape: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The control points; each curve point's weights on them, by Catmull-Rom; its stroke; and the optional strokes."""
    strokes = [
        np.array([divmod(int(point), 10) for point in stroke.lstrip("?").split()]) for stroke in shape.split("|")
    ]
    segments, first = [], 0
    for number, stroke in enumerate(strokes):
        for start in range(len(stroke) - 1):
            if length := float(np.hypot(*(stroke[start + 1] - stroke[start]))):
                segments.append((number, length, first + np.arange(start - 1, start + 3).clip(0, len(stroke) - 1)))
        first += len(stroke)
    ends = np.cumsum([length for _, length, _ in segments])
    weights, owners = np.zeros((POINTS, first), np.float32), []
    for point, distance in enumerate(np.linspace(0, ends[-1] - 1e-6, POINTS)):
        number, length, neighbours = segments[index := int(np.searchsorted(ends, distance))]
        t = 1 - (ends[index] - distance) / length
        basis = [-t * (1 - t) ** 2, 2 - 5 * t**2 + 3 * t**3, t + 4 * t**2 - 3 * t**3, -(t**2) * (1 - t)]
        np.add.at(weights[point], neighbours, np.array(basis) / 2)
        owners.append(number)
    optional = [stroke.startswith("?") for stroke in shape.split("|")]
    return (
        torch.tensor(np.concatenate(strokes)).float(),
        torch.tensor(weights),
        torch.tensor(owners),
        torch.tensor(optional),
    )


def _in_a_hand(points: Tensor) -> Tensor:
    """Bent by slow waves, with a top larger or smaller than the bottom, narrowed, slanted and turned."""
    count = len(points)
    points = (points - 4.5) / 4.5
    for _ in range(2):
        phases = points @ (1.6 * torch.randn(count, 2, 2)) + 6.3 * torch.rand(count, 1, 2)
        points = points + 0.075 * torch.randn(count, 1, 2) * phases.sin()
    x, y = points.unbind(2)
    waist, taper, width, slant, tilt = torch.randn(5, count, 1).clamp(-2.3, 2.3)
    y = y + 0.11 * waist * (1 - y.square())
    x = x * (1 + 0.12 * taper * y) * (0.28 * width - 0.15).exp() - (0.1 + 0.2 * slant) * y
    return torch.stack([x, y - (0.03 + 0.12 * tilt) * x], 2)


def _with_ligature(points: Tensor, is_down: Tensor) -> tuple[Tensor, Tensor]:
    """Now and then a stub to one side, as is left where a digit was cut from its neighbour."""
    count = len(points)
    way = torch.stack([torch.randn(count).sign(), 0.6 * torch.randn(count)], 1)
    start = points[torch.arange(count), (points * way.unsqueeze(1)).sum(2).argmax(1)]
    stub = start.unsqueeze(1) + torch.linspace(0, 0.45, 5)[:, None] * (way * torch.rand(count, 1)).unsqueeze(1)
    has_stub = (torch.rand(count, 1) < 0.2) & (torch.arange(5) > 0)
    return torch.cat([points, stub], 1), torch.cat([is_down, has_stub], 1)


def _inked(points: Tensor, is_down: Tensor) -> Tensor:
    count = len(points)
    middles, hidden = (points[:, 1:] + points[:, :-1]) / 2, ~is_down.unsqueeze(2)
    low, high = (
        middles.masked_fill(hidden, 9).amin(1, keepdim=True),
        middles.masked_fill(hidden, -9).amax(1, keepdim=True),
    )
    pen = 0.55 + 0.75 * torch.rand(count, 1, 1) ** 1.5
    scale = (19.6 - 2.2 * pen) / (high - low).amax(2, keepdim=True)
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
