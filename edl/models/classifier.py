"""The whole predictor: normalisation, network, calibration, evidence and threshold."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from edl.apps.photos.backbones import Backbone
from edl.apps.photos.spool import Images
from edl.core.evidence import EVIDENCE_FUNCTIONS
from edl.core.opinion import precise
from edl.core.prediction import Prediction
from edl.core.rule import Rule
from edl.data.form import ImageForm
from edl.data.imageset import is_blank
from edl.hardware import memory_explained
from edl.models.density import DENSITIES, Factors
from edl.models.networks import NETWORKS, Network
from edl.models.spec import ModelSpec


class Member(nn.Module):
    """One trained network with what was fitted after it. An ensemble has several."""

    calibration: Tensor
    masks: Tensor

    def __init__(self, spec: ModelSpec, network: Network) -> None:
        super().__init__()
        self.network = network
        self.to_evidence = EVIDENCE_FUNCTIONS[spec.evidence_function]
        self.density = DENSITIES[spec.density](len(spec.class_names), network.n_maps, network.n_features)
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))  # scale and shift
        # MC dropout's masks are drawn once, so that an image always gets the same answer.
        masks = torch.ones(max(spec.mc_samples, 1), 1, network.n_features)
        self.register_buffer("masks", nn.functional.dropout(masks, spec.dropout, training=spec.mc_samples > 0))

    def evidence(self, outputs: Tensor, factors: Factors, wide: bool = True) -> Tensor:
        calibrated = (outputs * self.calibration[0] + self.calibration[1]) * factors.on_outputs
        return self.to_evidence(precise(calibrated) if wide else calibrated) * factors.on_evidence

    def forward(self, images: Tensor, wide: bool = True) -> tuple[Tensor, Tensor]:
        """Evidence and outputs, each [dropout samples, N, K]."""
        features, selected = self.density.read(self.network, images)
        outputs = self.network.outputs(features, self.masks)
        return self.evidence(outputs, self.density.factors(selected), wide), outputs


class Classifier(nn.Module):
    valid_uncertainty: Tensor

    def __init__(self, spec: ModelSpec, networks: Sequence[Network] = ()) -> None:
        super().__init__()
        self.spec = spec
        networks = networks or [Network(NETWORKS[spec.network], spec) for _ in range(spec.members)]
        self.members = nn.ModuleList(Member(spec, network) for network in networks)
        # Sorted, and kept on the CPU: a threshold for any coverage can be read from it.
        self.valid_uncertainty = torch.ones(1)
        self.coverage, self.rule = 1.0, Rule()

    @staticmethod
    def pooling(classifiers: Sequence["Classifier"]) -> "Classifier":
        """The first of them, with the members of all."""
        pooled = classifiers[0]
        pooled.members = nn.ModuleList(member for classifier in classifiers for member in classifier.members)
        pooled.spec = replace(pooled.spec, members=len(pooled.members))
        return pooled

    @property
    def member(self) -> Member:
        """The network that a run trains."""
        first = self.members[0]
        assert isinstance(first, Member)
        return first

    @property
    def form(self) -> ImageForm:
        return self.spec.form

    @property
    def device(self) -> torch.device:
        return self.member.masks.device

    def forward(self, images: Tensor, wide: bool = True) -> Prediction:
        """`images` are floats [N, C, H, W] from 0 to 1. `wide` works in float64 after the network."""
        parts = [member(images, wide) for member in self.members]
        evidence, outputs = (torch.cat(part) for part in zip(*parts, strict=True))
        # A blank page is evidence of nothing, whatever the network makes of it.
        evidence = evidence * (~is_blank(images)).unsqueeze(-1)
        return self.rule.applied(Prediction.from_evidence(evidence, outputs, self.spec.prior, self.spec.uncertainty))

    @torch.no_grad()
    def predict(self, images: Images, batch_size: int = 256) -> Prediction:
        """`images` are uint8, in the training data's form. The result is on the CPU."""
        self.eval()
        backbones = (
            {each.source.digest for each in self.modules() if isinstance(each, Backbone)}
            if len(self.members) > 1
            else {""}
        )
        batches = self.member.network.batches_of(images, batch_size, may_share=len(backbones) == 1)
        with memory_explained(
            f"It was scoring a batch of up to {batch_size} images. Free some, or use another device."
        ):
            return Prediction.join([self(batch) for batch in batches])

    def threshold_for(self, coverage: float) -> float:
        """Between two validation images, so that this share of them is answered."""
        known = torch.cat([self.valid_uncertainty.double(), torch.ones(1)])
        answered = max(1, math.ceil(coverage * len(self.valid_uncertainty) - 1e-9))
        return 1.0 if coverage == 1 else float(known[answered - 1] + known[answered]) / 2 * (1 + 1e-7)
