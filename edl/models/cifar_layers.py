"""Feature layers for small colour photos, such as CIFAR's."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from edl.models.layers import Flatten, Layers, Shape, frozen_convolution, lenet

GROUPS = [(32, 1), (128, 1), (256, 2)]  # of `cifar_net`: the channels, and the convolutions in the residual branch
INITIAL_GAIN = 0.5  # on its convolutions' initial weights
NORM_SCALE = 1.7  # its batch norms' fixed scale, at which SiLU is close to GELU
COLOUR_AXES = [(1.0, 1, 1), (1, 0, -1), (-1, 2, -1)]  # RGB weights that are nearly uncorrelated (Ohta et al. 1980)
HAAR_PATTERNS = [(1.0, 1, 1, 1), (1, -1, 1, -1), (1, 1, -1, -1), (1, -1, -1, 1)]
# One over the deviation of each pattern in CIFAR-10's normalised training images, for each colour axis.
WHITENING_GAINS = [(0.31, 1.7, 1.6, 4.2), (1.1, 8.2, 7.7, 22), (2.4, 14, 14, 30)]


class Residual(nn.Sequential):
    """Layers whose output is added to their input."""

    def forward(self, maps: Tensor) -> Tensor:
        change: Tensor = super().forward(maps)  # type: ignore[no-untyped-call]
        return maps + change


class UnitLength(nn.Module):
    """Scales features to unit length, so that an input cannot earn evidence by strong responses alone."""

    def forward(self, features: Tensor) -> Tensor:
        return normalize(features.float())


def cifar_net(shape: Shape) -> nn.Module:
    """Build a frozen whitening layer and three groups of convolutions, after Jordan (2024), arXiv:2404.00498."""
    first = whitening_filters(shape[0])
    layers: list[nn.Module] = [first, nn.SiLU()]
    channels, height, width = first.out_channels, shape[1] - 1, shape[2] - 1
    for outputs, depth in GROUPS:
        layers += [_convolution(channels, outputs), nn.MaxPool2d(2), *_activation(outputs)]
        branch: list[nn.Module] = []
        for _ in range(depth):
            branch += [_convolution(outputs, outputs), *_activation(outputs)]
        layers.append(Residual(*branch))
        channels, height, width = outputs, height // 2, width // 2
    return nn.Sequential(*layers, nn.MaxPool2d((height, width)), Flatten(), UnitLength())


def whitening_filters(channels: int) -> nn.Conv2d:
    """Build a frozen convolution that whitens the 2 × 2 patches of photos. Each filter comes with its negative.

    The principal components of such patches are close to Haar's patterns along three colour axes.
    """
    colours = normalize(torch.tensor(COLOUR_AXES if channels == 3 else [(1.0,)]))
    patterns = torch.tensor(HAAR_PATTERNS).view(-1, 1, 2, 2) / 2
    filters = torch.cat(
        [
            torch.tensor(gains).view(-1, 1, 1, 1) * patterns * colour.view(-1, 1, 1)
            for colour, gains in zip(colours, WHITENING_GAINS, strict=False)
        ]
    )
    return frozen_convolution(torch.cat([filters, -filters]), stride=1, padding=0)


def _convolution(channels: int, outputs: int) -> nn.Conv2d:
    """Build a convolution whose first filters start by passing their channel on, which speeds up a short run."""
    layer = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
    with torch.no_grad():
        nn.init.dirac_(layer.weight[:channels])
        layer.weight.mul_(INITIAL_GAIN)
    return layer


def _activation(channels: int) -> list[nn.Module]:
    """Build batch norm and SiLU. The scale is fixed, since weight decay would shrink it until SiLU is nearly linear."""
    norm = nn.BatchNorm2d(channels)
    norm.weight.requires_grad_(False).fill_(NORM_SCALE)
    return [norm, nn.SiLU()]


def resnet18(shape: Shape) -> nn.Module:
    """Build ResNet-18 as it is used on CIFAR: with a 3 × 3 first convolution, and no pooling after it."""
    from torchvision import models

    network: nn.Module = models.resnet18()
    network.conv1 = nn.Conv2d(shape[0], 64, 3, padding=1, bias=False)
    network.maxpool = nn.Identity()
    network.fc = nn.Identity()
    return network


def vgg16(shape: Shape) -> nn.Module:
    """Build the 13 convolutions of VGG-16, with batch norm. As is usual on CIFAR, the dense layers are left out."""
    from torchvision.models import vgg

    layers = vgg.make_layers(vgg.cfgs["D"], batch_norm=True)
    layers[0] = nn.Conv2d(shape[0], 64, 3, padding=1)
    for layer in layers:
        if isinstance(layer, nn.MaxPool2d):
            layer.ceil_mode = True  # so that an image smaller than 32 pixels does not shrink to nothing
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), Flatten())


CIFAR_NETWORKS: dict[str, Layers] = {
    "cifar_net": cifar_net,
    "resnet18": resnet18,
    "vgg16": vgg16,
    "lenet_wide": partial(lenet, filters=(192, 192), n_features=1000),  # the paper's network for CIFAR5
}
