"""The finder, which has an opinion on each place in a picture, and the line reader, with one on each column."""

import math
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, dropout, interpolate, max_pool2d, pad
from torch.nn.utils import fuse_conv_bn_eval

from edl.apps.numbers.decoding import ALPHABET
from edl.apps.numbers.finding import COARSEST
from edl.apps.numbers.form import IS_NO_CLASSIFIER
from edl.apps.numbers.regions import COLUMN, LINE_ROWS
from edl.errors import UserError
from edl.formats.streams import Pixels
from edl.models.classifier import Classifier
from edl.models.networks import Network
from edl.runs.export import Graph

FEATURES = 144  # of a column
MOSTLY_NOTHING, SELDOM_RULED = 3.0, -3.0  # the first outputs: of a column for nothing, and of a place for a rule
DROPPED_LAYERS = (3, 4, 5)  # of the line reader, which `dropout` follows
FAINTEST = 0.06  # a contrast below this is not made starker


def log_opinion(outputs: Tensor) -> Tensor:
    """The logarithms of each belief e / S and, last, of u = K / S, for evidence e = exp z on the last axis."""
    return pad(outputs, (0, 1), value=math.log(outputs.shape[-1])).log_softmax(-1)


class Convolution(nn.Sequential):
    def __init__(
        self, inputs: int, outputs: int, kernel: Any = 3, stride: int = 1, pool: Any = None, **more: Any
    ) -> None:
        more.setdefault("padding", 1)
        pooling = [nn.MaxPool2d(pool)] if pool else []
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, bias=False, **more)
        super().__init__(convolution, *pooling, nn.BatchNorm2d(outputs), nn.SiLU(True))


class Wider(Convolution):
    """Adds what lies so many steps to each side."""

    def __init__(self, channels: int, steps: int, rows: int = 1) -> None:
        super().__init__(channels, channels, (rows, 3), padding=(rows // 2, steps), dilation=(1, steps))

    def forward(self, maps: Tensor) -> Tensor:
        added: Tensor = nn.Sequential.forward(self, maps)  # type: ignore[no-untyped-call]
        return maps + added


class Finder(nn.Module):
    """A small U-Net. Pictures [N, 1, H, W] from 0 to 1 in, and for every fourth pixel [N, H / 4, W / 4, 6] out.

    Those are z for paper and for the middle of a line of writing; the way down to that middle, and the line's height;
    and the log odds of a level and of an upright rule.
    """

    def __init__(self) -> None:
        super().__init__()
        first = [nn.Conv2d(1, 8, 4, 2, 1), nn.ReLU(True)]
        self.fine = nn.Sequential(*first, Convolution(8, 16, 4, 2), Convolution(16, 16))
        self.middling = nn.Sequential(Convolution(16, 32, 3, 2), Convolution(32, 32))
        coarse = [Convolution(32, 64, 3, 2), Wider(64, 1, rows=3), Wider(64, 2, rows=3)]
        self.coarse = nn.Sequential(*coarse, Convolution(64, 32, 1, padding=0))
        self.back = nn.Sequential(Convolution(32, 32), Convolution(32, 16, 1, padding=0))
        self.last = nn.Sequential(Convolution(16, 16), nn.Conv2d(16, 6, 1))
        nn.init.constant_(self.last[1].bias[4:], SELDOM_RULED)  # type: ignore[index]

    def forward(self, pictures: Tensor, layout: torch.memory_format) -> Tensor:
        fine = self.fine(_contrasted(pictures).contiguous(memory_format=layout))
        middling = self.middling(fine)
        middling = self.back(middling + interpolate(self.coarse(middling), scale_factor=2))
        outputs: Tensor = self.last(fine + interpolate(middling, scale_factor=2))
        return outputs.float().permute(0, 2, 3, 1)


def _contrasted(pictures: Tensor) -> Tensor:
    """Each pixel against its surroundings, so that shade and faint pencil matter little."""
    detail = pictures - interpolate(avg_pool2d(pictures, COARSEST), scale_factor=COARSEST, mode="bilinear")
    contrast = avg_pool2d(detail.square(), COARSEST).sqrt()
    contrast = max_pool2d(contrast, 3, 1, 1) + FAINTEST / 2
    return detail / interpolate(contrast, scale_factor=COARSEST, mode="bilinear")


def _line_layers() -> nn.Sequential:
    """Lines [N, 1, 32, W] to features [N, FEATURES, 1, W / 4]."""
    return nn.Sequential(
        Convolution(1, 16, 4, 2),
        Convolution(16, 32, pool=2),
        Convolution(32, 48),
        Convolution(48, 64, pool=(2, 1)),
        Convolution(64, 96, pool=(2, 1)),
        Convolution(96, FEATURES, (2, 3), padding=(0, 1)),
        Wider(FEATURES, 1),
        Wider(FEATURES, 3),
    )


class ReaderNetwork(Network):
    """Both, as the one network that a run trains and a model file holds."""

    def __init__(self, dropped_share: float = 0.0, keeps_finder: bool = False) -> None:
        nn.Module.__init__(self)  # none of a classifier's layers
        self.dropped_share, self.keeps_finder = dropped_share, keeps_finder  # as it is, while the line reader learns
        self.register_buffer("mean", torch.zeros(1), persistent=False)
        self.layout, self.n_maps, self.n_features = torch.channels_last, 0, FEATURES
        self.features, self.finder, self.head = _line_layers(), Finder(), nn.Linear(FEATURES, len(ALPHABET))
        nn.init.constant_(self.head.bias[:1], MOSTLY_NOTHING)
        self.to(memory_format=self.layout)

    def train(self, mode: bool = True) -> Self:
        nn.Module.train(self, mode)
        if self.keeps_finder:
            self.finder.eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        places: Tensor = self.finder(images, self.layout)
        return places

    def of_columns(self, lines: Tensor) -> Tensor:
        """z [N, W / 4, K] for lines [N, 1, 32, W]."""
        maps = lines.contiguous(memory_format=self.layout)
        for number, layer in enumerate(self.features.children()):
            maps = layer(maps)
            if number in DROPPED_LAYERS:
                maps = dropout(maps, self.dropped_share, self.training)
        features = maps[:, :, 0].transpose(1, 2)
        with torch.autocast(lines.device.type, enabled=False):
            outputs: Tensor = self.head(features.float())
        return outputs

    def features_of(self, images: Tensor) -> Tensor:
        raise UserError(IS_NO_CLASSIFIER)

    def start_from(self, earlier: Network) -> None:
        self.load_state_dict(earlier.state_dict())

    def fold_batch_norm(self) -> None:
        for layers in self.modules():
            if isinstance(layers, Convolution) and isinstance(layers[1], nn.BatchNorm2d):
                layers[0], layers[1] = fuse_conv_bn_eval(layers[0], layers[1]), nn.Identity()  # type: ignore[type-var]

    def opinions_on_places(self, picture: Tensor) -> Tensor:
        outputs = self(picture[None, None] / 255)[0]
        return torch.cat([log_opinion(outputs[..., :2]).exp(), outputs[..., 2:4], outputs[..., 4:].sigmoid()], -1)

    def opinions_on_columns(self, line: Tensor) -> Tensor:
        return log_opinion(self.of_columns(line[None, None])[0]).exp()

    # The same in numpy, which is what reading asks.

    @torch.inference_mode()
    def places(self, picture: Pixels) -> NDArray[np.float32]:
        return self.opinions_on_places(torch.tensor(picture, device=self.mean.device)).cpu().numpy()

    @torch.inference_mode()
    def columns(self, line: NDArray[np.float32]) -> NDArray[np.float32]:
        return self.opinions_on_columns(torch.tensor(line, device=self.mean.device)).cpu().numpy()


class ReaderGraph(Graph):
    """The two networks side by side: neither output depends on the other's input."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__(classifier)
        self.outputs = ["places", "columns"]
        picture, line = torch.zeros(4 * COARSEST, 6 * COARSEST, dtype=torch.uint8), torch.zeros(LINE_ROWS, 80)
        self.examples = {"picture": picture, "line": line}
        rows, columns, length = (torch.export.Dim(name) for name in ("rows", "columns", "length"))
        self.free_axes = {"picture": {0: COARSEST * rows, 1: COARSEST * columns}, "line": {1: COLUMN * length}}

    def forward(self, picture: Tensor, line: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        network = self.classifier.member.network
        assert isinstance(network, ReaderNetwork)
        return network.opinions_on_places(picture), network.opinions_on_columns(line)
