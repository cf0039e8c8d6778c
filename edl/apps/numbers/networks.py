"""The detector, which has an opinion on each position of an image, and the line recognizer, on each column."""

import math
import re
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, dropout, interpolate, max_pool2d, pad
from torch.nn.utils import fuse_conv_bn_eval

from edl.apps.numbers.alphabet import ALPHABET
from edl.apps.numbers.detection import COARSEST_STRIDE
from edl.apps.numbers.examples import unfolded
from edl.data.formats.streams import Pixels
from edl.hardware import exact_convolutions
from edl.models.networks import ChannelsLast

DILATIONS = (1, 3, 2)  # of the recognizer's residual blocks
INITIAL_BLANK_BIAS = 3.0  # most columns are blank
INITIAL_RULING_BIAS = -3.0  # few positions have a ruling line
DROPOUT_LAYERS = (3, 4, 5)  # the recognizer's layers that dropout follows
MIN_CONTRAST = 0.06  # fainter contrast is not amplified to full strength


def log_opinion(outputs: Tensor) -> Tensor:
    """Return the log of each belief e / S and, last, of u = K / S, for evidence e = exp z on the last axis."""
    return pad(outputs, (0, 1), value=math.log(outputs.shape[-1])).log_softmax(-1)


class Convolution(nn.Sequential):
    """A convolution, optional max pooling, batch norm and SiLU."""

    def __init__(
        self, inputs: int, outputs: int, kernel: Any = 3, stride: int = 1, pool: Any = None, **settings: Any
    ) -> None:
        settings.setdefault("padding", 1)
        pooling = [nn.MaxPool2d(pool)] if pool else []
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, bias=False, **settings)
        super().__init__(convolution, *pooling, nn.BatchNorm2d(outputs), nn.SiLU(True))


class DilatedResidual(Convolution):
    """A residual block whose convolution looks `dilation` columns to each side."""

    def __init__(self, channels: int, dilation: int, rows: int = 1) -> None:
        super().__init__(channels, channels, (rows, 3), padding=(rows // 2, dilation), dilation=(1, dilation))

    def forward(self, maps: Tensor) -> Tensor:
        added: Tensor = nn.Sequential.forward(self, maps)  # type: ignore[no-untyped-call]
        return maps + added


class Detector(nn.Module):
    """A small U-Net from images [N, 1, H, W], between 0 and 1, to outputs [N, H / 4, W / 4, 6].

    The outputs are the log evidence z for paper and for the middle of a line of writing; the offset down to that
    middle, and the line's log height; and the log odds of a horizontal and of a vertical ruling line.
    """

    def __init__(self) -> None:
        super().__init__()
        first = [nn.Conv2d(1, 8, 4, 2, 1), nn.ReLU(True)]
        self.fine = nn.Sequential(*first, Convolution(8, 16, 4, 2), Convolution(16, 16))
        self.middling = nn.Sequential(Convolution(16, 32, 3, 2), Convolution(32, 32))
        coarse = [Convolution(32, 64, 3, 2), DilatedResidual(64, 1, rows=3), DilatedResidual(64, 2, rows=3)]
        self.coarse = nn.Sequential(*coarse, Convolution(64, 32, 1, padding=0))
        self.back = nn.Sequential(Convolution(32, 32), Convolution(32, 16, 1, padding=0))
        self.last = nn.Sequential(Convolution(16, 16), nn.Conv2d(16, 6, 1))
        nn.init.constant_(self.last[1].bias[4:], INITIAL_RULING_BIAS)  # type: ignore[index]

    def forward(self, images: Tensor, layout: torch.memory_format) -> Tensor:
        fine = self.fine(_normalise_contrast(images).contiguous(memory_format=layout))
        middling = self.middling(fine)
        middling = self.back(middling + interpolate(self.coarse(middling), scale_factor=2))
        outputs: Tensor = self.last(fine + interpolate(middling, scale_factor=2))
        return outputs.float().permute(0, 2, 3, 1)


def _normalise_contrast(images: Tensor) -> Tensor:
    """Normalise the local contrast, so that shadows and faint pencil matter little."""
    detail = images - interpolate(avg_pool2d(images, COARSEST_STRIDE), scale_factor=COARSEST_STRIDE, mode="bilinear")
    contrast = avg_pool2d(detail.square(), COARSEST_STRIDE).sqrt()
    contrast = max_pool2d(contrast, 3, 1, 1) + MIN_CONTRAST / 2
    return detail / interpolate(contrast, scale_factor=COARSEST_STRIDE, mode="bilinear")


class ReaderShape(NamedTuple):
    """The alphabet and the size of a line recognizer."""

    alphabet: str = ALPHABET
    channels: tuple[int, ...] = (16, 32, 64, 80, 112, 176)  # of its convolutions; the last is per column of a line
    residual_blocks: int = 3

    @classmethod
    def of_weights(cls, weights: dict[str, Tensor], alphabet: str = "") -> Self:
        """Return the shape that stored weights have. Without an `alphabet`, they have the first of today's classes."""
        kernels = [weights[name] for name in sorted(weights) if re.fullmatch(r"features\.\d\.0\.weight", name)]
        depth = len(cls().channels)
        channels = tuple(len(kernel) for kernel in kernels[:depth])
        return cls(alphabet or ALPHABET[: len(weights["head.bias"])], channels, len(kernels) - depth)

    def layers(self) -> nn.Sequential:
        """Build the layers from lines [N, 1, 32, W] to features [N, channels, 1, W / 4]."""
        first, second, third, fourth, fifth, features = self.channels
        return nn.Sequential(
            Convolution(1, first, 4, 2),
            Convolution(first, second, pool=2),
            Convolution(second, third),
            Convolution(third, fourth, pool=(2, 1)),
            Convolution(fourth, fifth, pool=(2, 1)),
            Convolution(fifth, features, (2, 3), padding=(0, 1)),
            *(DilatedResidual(features, dilation) for dilation in DILATIONS[: self.residual_blocks]),
        )


class ReaderNetwork(ChannelsLast):
    """The detector and the line recognizer, as the one module that a run trains and a model file holds."""

    def __init__(self, shape: ReaderShape, dropout_rate: float = 0.0, is_detector_frozen: bool = False) -> None:
        super().__init__()
        self.shape, self.alphabet = shape, shape.alphabet
        self.dropout_rate, self.is_detector_frozen = dropout_rate, is_detector_frozen
        # Stored weights go by these names. `features` and `head` are the recognizer, and `finder` is the detector.
        self.features = shape.layers()
        self.finder = Detector()
        self.head = nn.Linear(shape.channels[-1], len(shape.alphabet))
        nn.init.constant_(self.head.bias[:1], INITIAL_BLANK_BIAS)
        self.to(memory_format=self.layout)

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.is_detector_frozen:
            self.finder.eval()
        return self

    def forward(self, examples: Tensor) -> tuple[Tensor | None, Tensor]:
        """Return the detector's outputs for training examples, unless it is frozen, and the recognizer's."""
        of_pages = None if self.is_detector_frozen else self.finder(examples[:, :1], self.layout)
        return of_pages, self.of_columns(unfolded(examples[:, 1]))

    def of_columns(self, lines: Tensor) -> Tensor:
        """Return the recognizer's log evidence z [N, W / 4, K] for lines [N, 1, 32, W]."""
        maps = lines.contiguous(memory_format=self.layout)
        for index, layer in enumerate(self.features.children()):
            maps = layer(maps)
            if index in DROPOUT_LAYERS:
                maps = dropout(maps, self.dropout_rate, self.training)
        features = maps[:, :, 0].transpose(1, 2)
        with torch.autocast(lines.device.type, enabled=False):
            outputs: Tensor = self.head(features.float())
        return outputs

    def fold_batch_norm(self) -> None:
        for layers in self.modules():
            if isinstance(layers, Convolution) and isinstance(layers[1], nn.BatchNorm2d):
                layers[0], layers[1] = fuse_conv_bn_eval(layers[0], layers[1]), nn.Identity()  # type: ignore[type-var]

    def detector_map(self, image: Tensor) -> Tensor:
        """Return the `DetectorMap` of one grey image [H, W] of bytes."""
        outputs = self.finder(image[None, None] / 255, self.layout)[0]
        return torch.cat([log_opinion(outputs[..., :2]).exp(), outputs[..., 2:4], outputs[..., 4:].sigmoid()], -1)

    def column_opinions(self, line: Tensor) -> Tensor:
        """Return the beliefs and u [W / 4, K + 1] of one cropped line [32, W]."""
        return log_opinion(self.of_columns(line[None, None])[0]).exp()

    # The same two for numpy arrays: the `Networks` protocol of recognition.py.

    @torch.inference_mode()
    def detect(self, image: Pixels) -> NDArray[np.float32]:
        with exact_convolutions(self.device):
            return self.detector_map(torch.tensor(image, device=self.device)).cpu().numpy()

    @torch.inference_mode()
    def recognize(self, line: NDArray[np.float32]) -> NDArray[np.float32]:
        with exact_convolutions(self.device):
            return self.column_opinions(torch.tensor(line, device=self.device)).cpu().numpy()
