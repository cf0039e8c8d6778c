"""The feature layers that `model=` names. Each function builds a module from images to features."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

Shape = tuple[int, int, int]  # channels, height, width
Layers = Callable[[Shape], nn.Module]

# The (vertical, horizontal) frequencies of the cosine filters, lowest first.
FREQUENCIES = [(0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (1, 2), (2, 1)]
LOWEST_GAIN = 0.32  # of the constant cosine filter; the gain doubles with each step of frequency
OPPONENT_COLOURS = [(1.0, -1.0, 0.0), (0.5, 0.5, -1.0)]  # RGB weights: red against green, and yellow against blue
FILTER_SIDE = 5  # of the edge and line filters, in pixels
FILTER_SIGMA = 1.1  # the standard deviation of their Gaussian, in pixels
EDGE_DIRECTIONS = 8
LINE_DIRECTIONS = 4
SQRT_FLOOR = 1e-4  # added before the square root, whose gradient is infinite at 0


class Flatten(nn.Flatten):
    """A flatten whose gradient keeps the maps' memory layout. ReLU and batch norm are much slower on mixed layouts."""

    def forward(self, maps: Tensor) -> Tensor:
        if self.training and maps.requires_grad and not maps.is_contiguous():
            maps.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
        return maps.flatten(1)


def lenet(shape: Shape, padding: int = 0, filters: tuple[int, int] = (20, 50), n_features: int = 500) -> nn.Module:
    """Build LeNet as in the paper. Pooling before the ReLU gives the same function for a quarter of the work."""
    channels, height, width = shape
    layers: list[nn.Module] = []
    for outputs in filters:
        layers += [nn.Conv2d(channels, outputs, 5, padding=padding), nn.MaxPool2d(2), nn.ReLU()]
        channels = outputs
        height, width = (height + 2 * padding - 4) // 2, (width + 2 * padding - 4) // 2
    return nn.Sequential(*layers, Flatten(), nn.Linear(channels * height * width, n_features), nn.ReLU())


class Stage(NamedTuple):
    """A 3 × 3 convolution with batch norm."""

    channels: int
    padding: int = 0
    is_pooled: bool = False


def compact(shape: Shape) -> nn.Module:
    """Build batch-normalised convolutions, the first of which halves the image."""
    first = [nn.Conv2d(shape[0], 16, 4, stride=2, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(True)]
    stages = [Stage(32, 1, is_pooled=True), Stage(64, 1), Stage(64, 1, is_pooled=True)]
    return nn.Sequential(*first, *_stages((16, shape[1] // 2, shape[2] // 2), stages, partial(nn.ReLU, True)))


def whitened(
    shape: Shape, stages: list[Stage], n_cosines: int = 8, activation: Callable[[], nn.Module] = nn.ReLU
) -> nn.Module:
    """Build a frozen whitening layer of cosine filters, followed by the learnt `stages`."""
    first = cosine_filters(shape[0], n_cosines)
    rest = _stages((first.out_channels, shape[1] // 2, shape[2] // 2), stages, activation)
    return nn.Sequential(first, nn.ReLU(True), *rest)


def cosine_filters(channels: int, count: int) -> nn.Conv2d:
    """Build a frozen first layer that whitens 4 × 4 patches, from their `count` lowest cosine frequencies.

    Higher frequencies get a larger gain. Each filter comes with its negative, so the ReLU loses nothing. No gradient
    has to reach this layer, which saves the next one a third of its work. For colour images, the three lowest
    frequencies of each opponent colour are added.
    """
    phases = math.pi * torch.arange(4)[:, None] * (torch.arange(4) + 0.5) / 4  # [frequency, pixel]
    waves = nn.functional.normalize(phases.cos())
    patterns = torch.stack(
        [LOWEST_GAIN * 2 ** (down + across) * waves[down].outer(waves[across]) for down, across in FREQUENCIES[:count]]
    )
    filters = patterns[:, None].expand(-1, channels, -1, -1) / channels
    if channels == 3:
        for colour in OPPONENT_COLOURS:
            filters = torch.cat([filters, patterns[:3, None] * torch.tensor(colour).view(3, 1, 1)])
    return frozen_convolution(torch.cat([filters, -filters]))


class SquareRoot(nn.Module):
    """Compresses the filter responses, so that a faint stroke counts nearly as much as a bold one."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.sqrt()


def oriented(shape: Shape) -> nn.Module:
    """Build fixed maps of edge and line strength in each direction, at a quarter of the size, then one convolution.

    The maps follow the direction features of Liu et al. (2003). No large layer is learnt, so a step is cheap.
    """
    first = edges_and_lines(shape[0])
    n_maps = first.out_channels
    fixed = [first, nn.ReLU(True), _average_pool(n_maps), SquareRoot(), nn.BatchNorm2d(n_maps, affine=False)]
    filtered_sides = [(side + 2 - FILTER_SIDE) // 2 + 1 for side in shape[1:]]  # padding 1, stride 2
    height, width = [(side - 3) // 2 + 1 for side in filtered_sides]  # after 3 × 3 pooling with stride 2
    learnt = _stages((n_maps, height, width), [Stage(64, is_pooled=True)], nn.SiLU, n_features=96)
    return nn.Sequential(*fixed, *learnt)


def edges_and_lines(channels: int) -> nn.Conv2d:
    """Build frozen filters for edges (a Gaussian's first derivatives) and lines (its second, with either sign).

    For colour images, a Gaussian of each opponent colour is added.
    """
    steps = torch.arange(FILTER_SIDE) - (FILTER_SIDE - 1) / 2
    y, x = torch.meshgrid(steps, steps, indexing="ij")
    gaussian = (-(x**2 + y**2) / (2 * FILTER_SIGMA**2)).exp()
    patterns = []
    for angle in torch.arange(EDGE_DIRECTIONS) * 2 * math.pi / EDGE_DIRECTIONS:
        patterns.append(gaussian * (x * angle.cos() + y * angle.sin()))
    for angle in torch.arange(LINE_DIRECTIONS) * math.pi / LINE_DIRECTIONS:
        line = gaussian * (x * angle.cos() + y * angle.sin()) ** 2
        line -= gaussian * line.sum() / gaussian.sum()  # zero mean, so that a uniform patch gives no response
        patterns += [line, -line]
    filters = [pattern.expand(channels, -1, -1) / pattern.norm() / channels for pattern in patterns]
    if channels == 3:
        for colour in OPPONENT_COLOURS:
            patch = torch.tensor(colour).view(3, 1, 1) * gaussian / gaussian.norm()
            filters += [patch, -patch]
    return frozen_convolution(torch.stack(filters))


def _average_pool(n_maps: int) -> nn.Conv2d:
    """Build 3 × 3 average pooling with stride 2. As a convolution it takes a fifth of the time of torch's pooling."""
    layer = nn.Conv2d(n_maps, n_maps, 3, stride=2, groups=n_maps).requires_grad_(False)
    assert layer.bias is not None
    layer.weight.fill_(1 / 9)
    layer.bias.fill_(SQRT_FLOOR)
    return layer


def frozen_convolution(filters: Tensor, stride: int = 2, padding: int = 1) -> nn.Conv2d:
    """Build a convolution with these fixed filters."""
    outputs, channels, side, _ = filters.shape
    layer = nn.Conv2d(channels, outputs, side, stride, padding, bias=False).requires_grad_(False)
    layer.weight.copy_(filters)
    return layer


def _stages(
    shape: Shape, stages: list[Stage], activation: Callable[[], nn.Module], n_features: int = 128
) -> list[nn.Module]:
    """Build the convolutions of `stages` for an input of this shape, followed by a dense layer."""
    channels, height, width = shape
    layers: list[nn.Module] = []
    for outputs, padding, is_pooled in stages:
        if min(height, width) < (4 if is_pooled else 3):  # without padding, the smallest images would shrink to nothing
            padding = 1
        layers.append(nn.Conv2d(channels, outputs, 3, padding=padding, bias=False))
        channels = outputs
        height, width = height + 2 * padding - 2, width + 2 * padding - 2
        if is_pooled:
            layers.append(nn.MaxPool2d(2))
            height, width = height // 2, width // 2
        layers += [nn.BatchNorm2d(outputs), activation()]
    dense = nn.Linear(channels * height * width, n_features, bias=False)
    return [*layers, Flatten(), dense, nn.BatchNorm1d(n_features), activation()]


POOLED = Stage(32, is_pooled=True)
MNIST_NETWORKS: dict[str, Layers] = {
    "lenet": lenet,
    "lenet_padded": partial(lenet, padding=2),
    "compact": compact,
    "whitened": partial(whitened, stages=[POOLED, Stage(64)]),
    "whitened_deep": partial(whitened, stages=[POOLED, Stage(64, padding=1), Stage(64, is_pooled=True)]),
    "whitened_large": partial(whitened, stages=[POOLED, Stage(64, padding=1), Stage(64)]),
    "slim": partial(whitened, stages=[POOLED, Stage(32)], activation=nn.SiLU),
    "slim_deep": partial(whitened, stages=[POOLED, Stage(64, padding=1), Stage(64)], n_cosines=6, activation=nn.SiLU),
    "oriented": oriented,
}
