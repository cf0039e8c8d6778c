"""The networks. Each builds its feature layers; `Network` adds dropout and the last layer."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

Shape = tuple[int, int, int]  # channels, height, width


def lenet(shape: Shape, padding: int = 0) -> list[nn.Module]:
    """LeNet as in the paper. Pooling before the ReLU gives the same function for a quarter of the work."""
    height, width = (((side + 2 * padding - 4) // 2 + 2 * padding - 4) // 2 for side in shape[1:])
    return [
        *(nn.Conv2d(shape[0], 20, 5, padding=padding), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(20, 50, 5, padding=padding), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(50 * height * width, 500), nn.ReLU()),
    ]


def compact(shape: Shape) -> list[nn.Module]:
    """Batch-normalised convolutions that halve the image at once: the most accuracy per second on a CPU."""

    def block(inputs: int, outputs: int, pool: bool) -> list[nn.Module]:
        pooling = [nn.MaxPool2d(2)] if pool else []
        return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), *pooling, nn.BatchNorm2d(outputs), nn.ReLU(True)]

    return [
        *(nn.Conv2d(shape[0], 16, 4, stride=2, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(True)),
        *block(16, 32, pool=True),
        *block(32, 64, pool=False),
        *block(64, 64, pool=True),
        *(nn.Flatten(), nn.Linear(64 * (shape[1] // 8) * (shape[2] // 8), 128, bias=False)),
        *(nn.BatchNorm1d(128), nn.ReLU(True)),
    ]


NETWORKS: dict[str, Callable[[Shape], list[nn.Module]]] = {
    "lenet": lenet,
    "lenet_padded": partial(lenet, padding=2),
    "compact": compact,
}


class Network(nn.Module):
    def __init__(self, name: str, shape: Shape, n_classes: int, dropout: float, spectral_norm: bool = False) -> None:
        super().__init__()
        layers = NETWORKS[name](shape)
        weighted = [layer for layer in layers if isinstance(layer, nn.Conv2d | nn.Linear)]
        self.n_features = len(weighted[-1].weight)
        self.n_maps = next((layer.out_channels for layer in layers[::-1] if isinstance(layer, nn.Conv2d)), shape[0])
        for layer in weighted if spectral_norm else []:
            nn.utils.parametrizations.spectral_norm(layer)
        self.features = nn.Sequential(*layers)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(self.n_features, n_classes)

    def fold_batch_norm(self) -> None:
        """For prediction only: the same function, without a pass over the largest feature maps."""
        for index, (layer, following) in enumerate(pairwise(list(self.features))):
            if type(layer) is nn.Conv2d and isinstance(following, nn.BatchNorm2d):
                self.features[index], self.features[index + 1] = fuse_conv_bn_eval(layer, following), nn.Identity()

    def maps_and_features(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The last convolution's maps, and what the last layer reads."""
        maps = features = inputs
        for layer in self.features:
            features = layer(features)
            maps = features if features.ndim == 4 else maps
        return maps, features

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.dropout(self.features(inputs))
        # Even under mixed precision: evidence is exponential in these outputs' rounding errors.
        with torch.autocast(inputs.device.type, enabled=False):
            outputs: Tensor = self.head(features.float())
        return outputs
