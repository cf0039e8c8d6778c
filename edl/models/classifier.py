"""The whole classifier: normalisation, network, calibration, evidence and decision rule."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from edl.core.evidence import EVIDENCE_FUNCTIONS
from edl.core.opinion import precise, prediction_from
from edl.core.prediction import Prediction
from edl.core.rule import Rule
from edl.data.formats.streams import Pixels
from edl.data.images import Images, is_blank
from edl.hardware import memory_explained
from edl.models.density import DENSITIES, Factors
from edl.models.model import Model
from edl.models.networks import FeatureNetwork, Network, PretrainedLayers
from edl.models.spec import ModelSpec
from edl.user_code import with_arguments

# The shifts for test-time augmentation, as (right, down) in pixels. With the unshifted image, they cover every
# alignment of a stride of 2.
VIEW_SHIFTS = [(1, 1), (-1, 0), (0, -1)]
AnyNetwork = TypeVar("AnyNetwork", bound=FeatureNetwork)


class Member(nn.Module, Generic[AnyNetwork]):
    """One trained network, with the density and calibration fitted after training. An ensemble has several."""

    calibration: Tensor
    masks: Tensor

    def __init__(self, spec: ModelSpec, network: AnyNetwork) -> None:
        super().__init__()
        self.network = network
        self.moves = VIEW_SHIFTS[: spec.views - 1]
        self.is_mirrored = spec.flip
        self.to_evidence = with_arguments(
            EVIDENCE_FUNCTIONS[spec.evidence_function], "outputs_to_evidence", spec.arguments
        )
        self.density = DENSITIES[spec.density](len(spec.class_names), network.n_maps, network.n_features)
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))  # scale and shift
        # MC dropout's masks are drawn once, so that an image always gets the same answer.
        masks = torch.ones(max(spec.mc_samples, 1), 1, network.n_features)
        self.register_buffer("masks", nn.functional.dropout(masks, spec.dropout, training=spec.mc_samples > 0))

    def read(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the network's features and the density's features, each averaged over the views of the images."""
        views = []
        for image in [images, images.flip(-1)] if self.is_mirrored else [images]:
            views.append(image)
            for right, down in self.moves:
                views.append(nn.functional.pad(image, [right, -right, down, -down], "replicate"))
        features, density_features = self.density.read(self.network, views[0])
        for view in views[1:]:
            view_features, view_density_features = self.density.read(self.network, view)
            features = features + view_features
            density_features = density_features + view_density_features
        return features / len(views), density_features / len(views)

    def evidence(self, outputs: Tensor, factors: Factors, in_float64: bool = True) -> Tensor:
        """Turn the network's outputs into evidence, applying the calibration and the density's factors."""
        calibrated = (outputs * self.calibration[0] + self.calibration[1]) * factors.on_outputs
        return self.to_evidence(precise(calibrated) if in_float64 else calibrated) * factors.on_evidence

    def forward(self, images: Tensor, in_float64: bool = True) -> tuple[Tensor, Tensor]:
        """Return the evidence and the outputs, each [dropout samples, N, K]."""
        features, density_features = self.read(images)
        outputs = self.network.outputs(features, self.masks)
        return self.evidence(outputs, self.density.factors(density_features), in_float64), outputs


class Classifier(nn.Module, Model):
    """One or more members, whose evidence is averaged, and the decision rule for "unknown"."""

    def __init__(self, spec: ModelSpec, networks: Sequence[Network]) -> None:
        super().__init__()
        self.spec = spec
        self.members = nn.ModuleList(Member(spec, network) for network in networks)
        self.valid_uncertainty = torch.ones(1)
        self.coverage = 1.0
        self.rule = Rule()

    @staticmethod
    def ensemble(classifiers: Sequence["Classifier"]) -> "Classifier":
        """Make an ensemble by giving the first classifier the members of all, and return it."""
        pooled = classifiers[0]
        pooled.members = nn.ModuleList(member for classifier in classifiers for member in classifier.members)
        pooled.spec = replace(pooled.spec, members=len(pooled.members))
        return pooled

    @property
    def member(self) -> Member[Network]:
        """The first member, which is the one that a run trains."""
        first = self.members[0]
        assert isinstance(first, Member)
        return first

    @property
    def device(self) -> torch.device:
        return self.member.masks.device

    def forward(self, images: Tensor, in_float64: bool = True) -> Prediction:
        """Classify floats [N, C, H, W] from 0 to 1. `in_float64` sets the precision after the network."""
        by_member = [member(images, in_float64) for member in self.members]
        evidence = torch.cat([evidence for evidence, _ in by_member])
        outputs = torch.cat([outputs for _, outputs in by_member])
        # A blank image gets no evidence, whatever the network outputs for it.
        blank = is_blank(images)
        evidence = evidence * (~blank).unsqueeze(-1)
        answers = prediction_from(evidence, outputs, self.spec.prior, self.spec.uncertainty)
        return self.rule.apply(answers.with_unknown(blank, "blank"))

    @torch.no_grad()
    def predict(self, images: Images, batch_size: int = 256) -> Prediction:
        """Classify preprocessed uint8 images in batches. The result is on the CPU."""
        self.eval()
        network = self.member.network
        # Cached features can replace the images only if all members have the same backbone.
        if len({layers.digest for layers in self.pretrained_layers()}) == 1:
            images = network.inputs_of(images)
        cure = f"It was scoring a batch of up to {batch_size} images. Free some memory, or use another device."
        with memory_explained(cure):
            answers = Prediction.join([self(batch) for batch in network.batches_of(images, batch_size)])
        return answers.with_familiarity(self.valid_uncertainty)

    def answer(self, inputs: Pixels) -> Prediction:
        return self.predict(torch.from_numpy(inputs))

    def with_batch_norm_folded(self) -> Self:
        """Fold each batch norm into its convolution, in place. The classifier can then predict, but not train."""
        for network in self.modules():
            if isinstance(network, Network):
                network.fold_batch_norm()
        return self

    def pretrained_layers(self) -> list[PretrainedLayers]:
        return [module for module in self.modules() if isinstance(module, PretrainedLayers)]
