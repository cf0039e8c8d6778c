"""The whole predictor: normalisation, network, calibration, evidence and threshold."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from edl.core.evidence import EVIDENCE_FUNCTIONS
from edl.core.opinion import precise
from edl.core.prediction import Prediction
from edl.data.form import ImageForm
from edl.data.imageset import to_unit
from edl.models.density import DENSITIES, Factors
from edl.models.networks import Network

# A class whose output turns negative on every image before features form never gets a gradient again.
RELU_HEAD_START = 3.0


@dataclass(frozen=True)
class ModelSpec:
    """With the weights, all that prediction needs."""

    network: str
    evidence_function: str
    prior: float
    mean: list[float]
    deviation: list[float]
    class_names: list[str]
    image_shape: list[int]
    preparation: str
    dropout: float = 0.0
    spectral_norm: bool = False
    density: str = "none"
    uncertainty: str = "vacuity"
    mc_samples: int = 0
    members: int = 1


class Member(nn.Module):
    """One trained network with what was fitted after it. An ensemble has several."""

    mean: Tensor
    deviation: Tensor
    calibration: Tensor
    masks: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        shape, n_classes = (len(spec.mean), spec.image_shape[0], spec.image_shape[1]), len(spec.class_names)
        self.network = Network(spec.network, shape, n_classes, spec.dropout, spec.spectral_norm)
        if spec.evidence_function == "relu":
            nn.init.constant_(self.network.head.bias, RELU_HEAD_START)
        self.to_evidence = EVIDENCE_FUNCTIONS[spec.evidence_function]
        self.density = DENSITIES[spec.density](n_classes, self.network.n_maps, self.network.n_features)
        self.register_buffer("mean", torch.tensor(spec.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor(spec.deviation).view(-1, 1, 1), persistent=False)
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))  # scale and shift
        # MC dropout's masks are drawn once, so that an image always gets the same answer.
        masks = torch.ones(max(spec.mc_samples, 1), 1, self.network.n_features)
        self.register_buffer("masks", nn.functional.dropout(masks, spec.dropout, training=spec.mc_samples > 0))

    def normalised(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)

    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """What the last layer reads, and what the density reads."""
        maps, features = self.network.maps_and_features(self.normalised(images))
        return features, self.density.select(maps, features)

    def outputs(self, features: Tensor) -> Tensor:
        """[dropout samples, N, K]."""
        outputs: Tensor = self.network.head(features * self.masks)
        return outputs

    def evidence(self, outputs: Tensor, factors: Factors, wide: bool = True) -> Tensor:
        calibrated = (outputs * self.calibration[0] + self.calibration[1]) * factors.on_outputs
        return self.to_evidence(precise(calibrated) if wide else calibrated) * factors.on_evidence

    def forward(self, images: Tensor, wide: bool = True) -> tuple[Tensor, Tensor]:
        features, selected = self.features(images)
        outputs = self.outputs(features)
        return self.evidence(outputs, self.density.factors(selected), wide), outputs


class Classifier(nn.Module):
    valid_uncertainty: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.members = nn.ModuleList(Member(spec) for _ in range(spec.members))
        # Sorted, and kept on the CPU: a threshold for any coverage can be read from it.
        self.valid_uncertainty = torch.ones(1)
        self.coverage = self.threshold = 1.0
        self.to(memory_format=torch.channels_last)

    @property
    def member(self) -> Member:
        """The network that a run trains."""
        first = self.members[0]
        assert isinstance(first, Member)
        return first

    @property
    def form(self) -> ImageForm:
        return ImageForm(tuple(self.spec.image_shape), self.spec.preparation)

    @property
    def device(self) -> torch.device:
        return self.member.mean.device

    def forward(self, images: Tensor, wide: bool = True) -> Prediction:
        """`images` are floats [N, C, H, W] from 0 to 1. `wide` works in float64 after the network."""
        parts = [member(images, wide) for member in self.members]
        evidence, outputs = (torch.cat(part) for part in zip(*parts, strict=True))
        # A blank page is evidence of nothing, whatever the network makes of it.
        flat = images.flatten(1)
        evidence = evidence * (flat.amax(1) > flat.amin(1)).unsqueeze(-1)
        return Prediction.from_evidence(evidence, outputs, self.spec.prior, self.spec.uncertainty, self.threshold)

    @torch.no_grad()
    def predict(self, images: Tensor, batch_size: int = 256) -> Prediction:
        """`images` are uint8, in the training data's form. The result is on the CPU."""
        self.eval()
        return Prediction.join([self(to_unit(batch.to(self.device))) for batch in images.split(batch_size)])

    def set_coverage(self, coverage: float) -> None:
        """Put the threshold between two validation images, so that this share of them is answered."""
        known = torch.cat([self.valid_uncertainty.double(), torch.ones(1)])
        answered = max(1, math.ceil(coverage * len(self.valid_uncertainty) - 1e-9))
        self.coverage = coverage
        self.threshold = 1.0 if coverage == 1 else float(known[answered - 1] + known[answered]) / 2 * (1 + 1e-7)
