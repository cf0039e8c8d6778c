"""The networks. Each is a module from images to features; `Network` adds dropout and the last layer."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from edl.apps.photos.backbones import Backbone
from edl.apps.photos.feature_cache import cached_features
from edl.apps.photos.spool import Images, Spooled
from edl.data.imageset import is_blank, to_unit
from edl.errors import UserError
from edl.models.spec import ModelSpec
from edl.parts import blamed

Shape = tuple[int, int, int]  # channels, height, width
Layers = Callable[[Shape], nn.Module]

# A class whose output turns negative on every image before features form never gets a gradient again.
RELU_HEAD_START = 3.0
NO_CHANNELS_LAST = ("mps",)  # where batch norm's gradients have been wrong with it (pytorch 175189)
BATCH_PIXELS = 1 << 20  # when scoring
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm)
DUTY = "return an nn.Module that maps images [N, C, H, W] to features [N, D]"


class Flatten(nn.Flatten):
    """Hands the gradient back in the maps' own layout. ReLU and batch norm are much slower across two."""

    def forward(self, maps: Tensor) -> Tensor:
        if self.training and maps.requires_grad and not maps.is_contiguous():
            maps.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
        return maps.flatten(1)


def lenet(shape: Shape, padding: int = 0) -> nn.Module:
    """LeNet as in the paper. Pooling before the ReLU gives the same function for a quarter of the work."""
    height, width = (((side + 2 * padding - 4) // 2 + 2 * padding - 4) // 2 for side in shape[1:])
    return nn.Sequential(
        *(nn.Conv2d(shape[0], 20, 5, padding=padding), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(20, 50, 5, padding=padding), nn.MaxPool2d(2), nn.ReLU()),
        *(Flatten(), nn.Linear(50 * height * width, 500), nn.ReLU()),
    )


def compact(shape: Shape) -> nn.Module:
    """Batch-normalised convolutions that halve the image at once."""

    def block(inputs: int, outputs: int, pool: bool) -> list[nn.Module]:
        pooling = [nn.MaxPool2d(2)] if pool else []
        return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), *pooling, nn.BatchNorm2d(outputs), nn.ReLU(True)]

    return nn.Sequential(
        *(nn.Conv2d(shape[0], 16, 4, stride=2, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(True)),
        *block(16, 32, pool=True),
        *block(32, 64, pool=False),
        *block(64, 64, pool=True),
        *(Flatten(), nn.Linear(64 * (shape[1] // 8) * (shape[2] // 8), 128, bias=False)),
        *(nn.BatchNorm1d(128), nn.ReLU(True)),
    )


def cosines(channels: int, count: int) -> nn.Conv2d:
    """A frozen first layer that whitens 4 × 4 patches: their lowest cosine frequencies, the higher the stronger.

    Each comes with its negative, so the ReLU loses nothing. No gradient has to reach it, which spares the next layer a
    third of its work. Colour adds the three lowest of each of two differences between channels.
    """
    waves = nn.functional.normalize((math.pi * torch.arange(4)[:, None] * (torch.arange(4) + 0.5) / 4).cos())
    frequencies = [(0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (1, 2), (2, 1)][:count]
    patterns = torch.stack(
        [0.32 * 2 ** (down + across) * waves[down].outer(waves[across]) for down, across in frequencies]
    )
    filters = patterns[:, None].expand(-1, channels, -1, -1) / channels
    for tint in [(1.0, -1.0, 0.0), (0.5, 0.5, -1.0)] if channels == 3 else []:
        filters = torch.cat([filters, patterns[:3, None] * torch.tensor(tint).view(3, 1, 1)])
    layer = nn.Conv2d(channels, 2 * len(filters), 4, stride=2, padding=1, bias=False).requires_grad_(False)
    layer.weight.copy_(torch.cat([filters, -filters]))
    return layer


def whitened(
    shape: Shape,
    convolutions: list[tuple[int, int, bool]],
    n_cosines: int = 8,
    activation: type[nn.ReLU | nn.SiLU] = nn.ReLU,
) -> nn.Module:
    """`cosines`, then each convolution as its channels, its padding and whether it is pooled, then a dense layer."""
    layers, channels, sides = (
        [first := cosines(shape[0], n_cosines), nn.ReLU(True)],
        first.out_channels,
        [side // 2 for side in shape[1:]],
    )
    for outputs, padding, is_pooled in convolutions:
        padding = max(padding, int(min(sides) < 3 + is_pooled))  # for the smallest images
        layers += [nn.Conv2d(channels, outputs, 3, padding=padding, bias=False), *[nn.MaxPool2d(2)] * is_pooled]
        layers += [nn.BatchNorm2d(outputs), activation()]
        channels, sides = outputs, [(side - 2 + 2 * padding) // (1 + is_pooled) for side in sides]
    dense = nn.Linear(channels * math.prod(sides), 128, bias=False)
    return nn.Sequential(*layers, Flatten(), dense, nn.BatchNorm1d(128), activation())


NETWORKS: dict[str, Layers] = {
    "lenet": lenet,
    "lenet_padded": partial(lenet, padding=2),
    "compact": compact,
    "whitened": partial(whitened, convolutions=[(32, 0, True), (64, 0, False)]),
    "whitened_deep": partial(whitened, convolutions=[(32, 0, True), (64, 1, False), (64, 0, True)]),
    "whitened_large": partial(whitened, convolutions=[(32, 0, True), (64, 1, False), (64, 0, False)]),
    "slim": partial(whitened, convolutions=[(32, 0, True), (32, 0, False)], activation=nn.SiLU),
    "slim_deep": partial(
        whitened, convolutions=[(32, 0, True), (64, 1, False), (64, 0, False)], n_cosines=6, activation=nn.SiLU
    ),
}


class Network(nn.Module):
    """Images [N, C, H, W] from 0 to 1 in, an output for each class out."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, layers: Layers, spec: ModelSpec) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(spec.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor(spec.deviation).view(-1, 1, 1), persistent=False)
        shape = (len(spec.mean), spec.image_shape[0], spec.image_shape[1])
        cure = "Choose another model or image_size." if spec.resized else f"Given the shape {shape}, it must {DUTY}."
        with blamed(f"model={spec.network}", cure):
            self.features = layers(shape)
            if not isinstance(self.features, nn.Module):
                raise UserError(f"model={spec.network} returns a {type(self.features).__name__}. It must {DUTY}.")
            features, self.maps_layer, self.n_maps = self._try_out(torch.zeros(3, *shape))
        self.n_features = features.shape[-1] if isinstance(features, Tensor) and features.ndim == 2 else 0
        require_shape(f"model={spec.network}", features, [3, self.n_features or "D"], DUTY)
        for layer in list(self.features.modules()) if spec.spectral_norm else []:
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.weight.requires_grad:
                nn.utils.parametrizations.spectral_norm(layer)
        self.dropout = nn.Dropout(spec.dropout)
        # Each class's share of the gradient falls as 1 / K. With this, one L2 penalty suits any number of classes.
        self.gain = math.sqrt(20 * len(spec.class_names))
        self.head = nn.Linear(self.n_features, len(spec.class_names))
        if isinstance(self.features, Backbone):  # random weights would outlast a short run, and favour strangers
            nn.init.zeros_(self.head.weight)
        if spec.evidence_function == "relu":
            nn.init.constant_(self.head.bias, RELU_HEAD_START)
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        return self.outputs(self.features_of(images))

    @property
    def backbone(self) -> Backbone | None:
        return self.features if isinstance(self.features, Backbone) else None

    @torch.no_grad()
    def inputs_of(self, images: Images) -> Images:
        """A data set's images, or in their place the features of a frozen backbone."""
        if not (isinstance(images, Spooled) and self.backbone) or self.backbone.source.unfrozen:
            return images

        def compute(batch: Tensor) -> Tensor:
            """A blank picture's features are blank too."""
            return self.features_of(to_unit(batch.to(self.mean.device))).cpu() * ~is_blank(batch).unsqueeze(1)

        preparing = zlib.crc32(repr((images.image_shape, self.mean.tolist(), self.deviation.tolist())).encode())
        return cached_features(images, f"{self.backbone.source.digest}-{preparing:08x}", self.n_features, compute)

    def batches_of(self, images: Images, size: int, may_share: bool = True) -> Iterator[Tensor]:
        """uint8 images, as `forward` takes them. Large ones come a few at a time.

        Without `may_share`, they are also for networks of other features.
        """
        inputs = self.inputs_of(images) if may_share else images
        size = min(size, math.ceil(BATCH_PIXELS / math.prod(inputs[0].shape[:2]))) if len(inputs) else size
        return (to_unit(batch.to(self.mean.device)) for batch in inputs.split(size))

    def features_of(self, images: Tensor) -> Tensor:
        if images.ndim == 2:  # from `inputs_of`
            return images
        features: Tensor = self.features(((images - self.mean) / self.deviation).contiguous(memory_format=self.layout))
        return features

    def outputs(self, features: Tensor, masks: Tensor | None = None) -> Tensor:
        """`masks` are dropout's, fixed, for prediction."""
        features = self.dropout(features) if masks is None else features * masks
        # Even under mixed precision: evidence is exponential in these outputs' rounding errors.
        with torch.autocast(features.device.type, enabled=False):
            outputs: Tensor = self.head(features.float() * self.gain if self.backbone else features.float())
        return outputs

    def features_and_maps(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """Also the last convolutional maps, if there are any."""
        with _outputs_of(self.features, [self.maps_layer]) as maps:
            return self.features_of(images), maps[-1][1] if maps else None

    @torch.no_grad()
    def start_from(self, first: "Network") -> None:
        """Its classes come first. New ones start as the mean of those."""
        if not self.backbone:  # which is built from the first's weights
            self.features.load_state_dict(first.features.state_dict())
        for own, theirs in ((self.head.weight, first.head.weight), (self.head.bias, first.head.bias)):
            own[: len(theirs)], own[len(theirs) :] = theirs, theirs.mean(0)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.features.modules():  # a frozen batch norm keeps its statistics too
            if isinstance(layer, BATCH_NORMS) and layer.affine and not any(p.requires_grad for p in layer.parameters()):
                layer.eval()
        return self

    def fold_batch_norm(self) -> None:
        """For prediction only: the same function, without a pass over the largest feature maps."""
        chain = self.features
        if type(chain) is not nn.Sequential:
            return
        for index, (layer, norm) in enumerate(pairwise(list(chain))):
            if type(layer) is nn.Conv2d and type(norm) is nn.BatchNorm2d and norm.track_running_stats:
                chain[index], chain[index + 1] = fuse_conv_bn_eval(layer, norm), nn.Identity()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """What `to` calls."""
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if self.mean.device.type in NO_CHANNELS_LAST:
            self._use_channels_first()
        return self

    def _use_channels_first(self) -> None:
        self.layout = torch.contiguous_format
        for parameter in self.features.parameters():
            parameter.data = parameter.data.clone(memory_format=self.layout)

    @torch.no_grad()
    def _try_out(self, images: Tensor) -> tuple[Any, str, int]:
        """The features of a batch, and the layer and count of the last maps. It also settles the memory layout."""
        self.eval()
        self.layout = torch.contiguous_format
        if self.backbone:  # which has tried itself, and is slow
            self.layout = torch.channels_last
            return images.new_zeros(len(images), self.backbone.n_features), "", 0
        with _outputs_of(self.features, [name for name, _ in self.features.named_modules()]) as maps:
            features = self.features_of(images)
        try:
            self.layout = torch.channels_last  # much the faster on a CPU, but `Tensor.view` cannot flatten it
            self.features.to(memory_format=self.layout)
            self.features_of(images)
        except RuntimeError:
            self._use_channels_first()
        return features, *((maps[-1][0], maps[-1][1].shape[1]) if maps else ("", 0))


def require_shape(name: str, result: Any, shape: list[Any], duty: str) -> None:
    found = list(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
    if found != shape:
        expected = f"[{', '.join(map(str, shape))}]"
        raise UserError(f"{name} gives {found} for N = {shape[0]}, where {expected} is expected. It must {duty}.")


@contextmanager
def _outputs_of(module: nn.Module, layers: list[str]) -> Iterator[list[tuple[str, Tensor]]]:
    """The feature maps that these layers put out while the block runs, in order."""
    maps: list[tuple[str, Tensor]] = []

    def keep(name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.ndim == 4:
            maps.append((name, output))

    with ExitStack() as stack:
        for name in layers:
            stack.enter_context(module.get_submodule(name).register_forward_hook(partial(keep, name)))
        yield maps
