"""The network: normalisation, feature layers, dropout and a last dense layer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from edl.data.images import Images, to_unit
from edl.data.preprocessing.resize import Preprocessing
from edl.errors import UserError
from edl.hardware import exact_convolutions
from edl.models.cifar_layers import CIFAR_NETWORKS
from edl.models.layers import MNIST_NETWORKS, Layers
from edl.models.model import BATCH_PIXELS
from edl.models.spec import ModelSpec
from edl.user_code import explain_failure, require_shape

__all__ = ["NETWORKS", "Layers", "Network"]  # what experiment.py imports from here

NETWORKS = MNIST_NETWORKS | CIFAR_NETWORKS  # `@edl.register("model")` adds to this
# The head's initial bias under ReLU evidence. Without it, a class's output can turn negative on every image before
# useful features form, and then never gets a gradient again.
RELU_HEAD_START = 3.0
NO_CHANNELS_LAST = ("mps",)  # devices where that layout has given wrong batch norm gradients (pytorch 175189)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm)
LAYERS_CONTRACT = "return an nn.Module that maps images [N, C, H, W] to features [N, D]"


class PretrainedLayers(nn.Module, ABC):
    """Feature layers that were trained elsewhere."""

    n_features: int
    description: dict[str, Any]  # with `weights()`, all that is needed to rebuild them

    @property
    @abstractmethod
    def digest(self) -> str:
        """A checksum of the original pretrained weights."""

    @abstractmethod
    def weights(self) -> dict[str, Tensor]: ...

    @abstractmethod
    def new_head(self, n_classes: int) -> nn.Linear: ...

    @abstractmethod
    def inputs_for(self, network: "Network", images: Images) -> Images:
        """Return the images' cached features where those can be used, and otherwise the images."""


class PretrainedModel(NamedTuple):
    """Pretrained layers, with the preprocessing and normalisation that they require whatever the data."""

    layers: Layers
    preprocessing: Preprocessing
    mean: list[float]
    deviation: list[float]


class ChannelsLast(nn.Module):
    """A CNN that keeps its tensors in the channels-last layout, which is much faster on a CPU, where that is safe."""

    def __init__(self) -> None:
        super().__init__()
        self.layout = torch.channels_last

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Leave the channels-last layout if a call of `to` moves the network to a device where it is unsafe."""
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if next(self.parameters()).device.type in NO_CHANNELS_LAST:
            self._use_channels_first()
        return self

    def _use_channels_first(self) -> None:
        self.layout = torch.contiguous_format
        for parameter in self.parameters():
            parameter.data = parameter.data.clone(memory_format=self.layout)


class FeatureNetwork(nn.Module, ABC):
    """A network in two halves, so that a density can be fitted on the features between them."""

    n_features: int
    n_maps = 0  # the channels of the last convolutional maps, if there are any

    @abstractmethod
    def features_of(self, inputs: Tensor) -> Tensor: ...

    @abstractmethod
    def outputs(self, features: Tensor, masks: Tensor | None = None) -> Tensor:
        """Apply the last layer. `masks` are dropout masks to use in place of random ones."""

    def features_and_maps(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the features, and the last convolutional maps if there are any."""
        return self.features_of(inputs), None


class Network(ChannelsLast, FeatureNetwork):
    """Images [N, C, H, W] from 0 to 1 in, an output for each class out."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, layers: Layers, spec: ModelSpec) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(spec.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor(spec.deviation).view(-1, 1, 1), persistent=False)
        self.maps_layer = ""  # the name of the layer that gives the last convolutional maps, if there are any
        name = f"model={spec.network}"
        shape = (len(spec.mean), spec.preprocessing.shape[0], spec.preprocessing.shape[1])
        with explain_failure(name, f"Given the shape {shape}, it must {LAYERS_CONTRACT}."):
            self.features = layers(shape)
            if not isinstance(self.features, nn.Module):
                raise UserError(f"{name} returns a {type(self.features).__name__}. It must {LAYERS_CONTRACT}.")
            self.n_features = self.pretrained.n_features if self.pretrained else self._probe(name, shape)
        if spec.spectral_norm:
            for layer in list(self.features.modules()):
                if isinstance(layer, nn.Conv2d | nn.Linear) and layer.weight.requires_grad:
                    nn.utils.parametrizations.spectral_norm(layer)
        self.dropout = nn.Dropout(spec.dropout)
        n_classes = len(spec.class_names)
        self.head = self.pretrained.new_head(n_classes) if self.pretrained else nn.Linear(self.n_features, n_classes)
        if spec.evidence_function == "relu":
            nn.init.constant_(self.head.bias, RELU_HEAD_START)
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        return self.outputs(self.features_of(images))

    def features_of(self, inputs: Tensor) -> Tensor:
        if inputs.ndim == 2:  # these are cached features, from `inputs_of`
            return inputs
        normalised = ((inputs - self.mean) / self.deviation).contiguous(memory_format=self.layout)
        with exact_convolutions(inputs.device):
            features: Tensor = self.features(normalised)
        return features

    def outputs(self, features: Tensor, masks: Tensor | None = None) -> Tensor:
        features = self.dropout(features) if masks is None else features * masks
        # Use float32 even under mixed precision: exponential evidence magnifies these outputs' rounding errors.
        with torch.autocast(features.device.type, enabled=False):
            outputs: Tensor = self.head(features.float())
        return outputs

    def features_and_maps(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        with _recording_maps(self.features, [self.maps_layer]) as maps:
            features = self.features_of(inputs)
        return features, maps[-1][1] if maps else None

    @property
    def pretrained(self) -> PretrainedLayers | None:
        return self.features if isinstance(self.features, PretrainedLayers) else None

    def inputs_of(self, images: Images) -> Images:
        """Return a frozen backbone's cached features of the images if possible, and otherwise the images."""
        return self.pretrained.inputs_for(self, images) if self.pretrained else images

    def batches_of(self, inputs: Images, size: int) -> Iterator[Tensor]:
        """Split inputs into batches as `forward` takes them. Large images get batches smaller than `size`."""
        if len(inputs):
            size = min(size, math.ceil(BATCH_PIXELS / math.prod(inputs[0].shape[:2])))
        return (to_unit(batch.to(self.mean.device)) for batch in inputs.split(size))

    @torch.no_grad()
    def all_features(self, images: Images, batch_size: int = 256) -> Tensor:
        """Return the features of uint8 images, on the network's device."""
        return torch.cat([self.features_of(batch) for batch in self.batches_of(self.inputs_of(images), batch_size)])

    @torch.no_grad()
    def start_from(self, earlier: "Network") -> None:
        """Copy the weights of an earlier network, whose classes come first. New classes start as their mean."""
        if not self.pretrained:  # pretrained layers were already built from the earlier weights
            self.features.load_state_dict(earlier.features.state_dict())
        for new, old in ((self.head.weight, earlier.head.weight), (self.head.bias, earlier.head.bias)):
            new[: len(old)] = old
            new[len(old) :] = old.mean(0)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.features.modules():  # a frozen batch norm keeps its statistics too
            if isinstance(layer, BATCH_NORMS) and layer.affine and not any(p.requires_grad for p in layer.parameters()):
                layer.eval()
        return self

    def fold_batch_norm(self) -> None:
        """Fold each batch norm into its convolution, for prediction only. It saves a pass over the largest maps."""
        chain = self.features
        if type(chain) is not nn.Sequential:
            return
        for index, (layer, norm) in enumerate(pairwise(list(chain))):
            if type(layer) is nn.Conv2d and type(norm) is nn.BatchNorm2d and norm.track_running_stats:
                chain[index], chain[index + 1] = fuse_conv_bn_eval(layer, norm), nn.Identity()

    @torch.no_grad()
    def _probe(self, name: str, shape: tuple[int, ...]) -> int:
        """Run the layers on blank images to count their features, find their last maps and choose the memory layout."""
        self.eval()
        self.layout = torch.contiguous_format
        images = torch.zeros(3, *shape)
        with _recording_maps(self.features, [layer for layer, _ in self.features.named_modules()]) as maps:
            features = self.features_of(images)
        is_matrix = isinstance(features, Tensor) and features.ndim == 2
        require_shape(name, features, [len(images), features.shape[1] if is_matrix else "D"], LAYERS_CONTRACT)
        if maps:
            self.maps_layer, last_maps = maps[-1]
            self.n_maps = last_maps.shape[1]
        try:
            self.layout = torch.channels_last
            self.features.to(memory_format=self.layout)
            self.features_of(images)
        except RuntimeError:  # `Tensor.view` cannot flatten that layout
            self._use_channels_first()
        return features.shape[1]


@contextmanager
def _recording_maps(module: nn.Module, layers: list[str]) -> Iterator[list[tuple[str, Tensor]]]:
    """Collect the name and feature maps of each of these layers that runs inside the block, in order."""
    maps: list[tuple[str, Tensor]] = []

    def keep(name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.ndim == 4:
            maps.append((name, output))

    with ExitStack() as stack:
        for name in layers:
            stack.enter_context(module.get_submodule(name).register_forward_hook(partial(keep, name)))
        yield maps
