"""A Dirichlet opinion: what evidence says about the classes, and how much it leaves unsaid."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

# Keeps alpha positive under a prior of zero, or one so small that the ONNX exporter drops it from the sum.
SMALLEST_ALPHA = 1e-12
NEGLIGIBLE_EVIDENCE = 0.05  # as a share of the prior


def precise(values: Tensor) -> Tensor:
    """Widen to float64 where the device has it: the losses subtract large, nearly equal numbers."""
    return values.float() if values.device.type == "mps" else values.double()


@dataclass(frozen=True)
class Opinion:
    """Dir(α) with α = evidence + prior. Classes run along the last dimension.

    Sensoy, Kaplan and Kandemir (2018) fix the prior at 1. With a prior of 0 the probabilities of
    exponential evidence are a softmax; belief and uncertainty are then measured against a prior of 1.
    """

    evidence: Tensor
    prior: float = 1.0

    @property
    def n_classes(self) -> int:
        return self.evidence.shape[-1]

    @property
    def reference(self) -> float:
        """The α of every class in the opinion that knows nothing."""
        return self.prior or 1.0

    @cached_property
    def alpha(self) -> Tensor:
        return (self.evidence + self.prior).clamp_min(SMALLEST_ALPHA)

    @cached_property
    def strength(self) -> Tensor:
        """S = Σα."""
        return self.alpha.sum(-1)

    @cached_property
    def probability(self) -> Tensor:
        """p = α / S, the Dirichlet's mean."""
        return self.alpha / self.strength.unsqueeze(-1)

    @property
    def belief(self) -> Tensor:
        """b = e / S."""
        return self.evidence / self._mass.unsqueeze(-1)

    @property
    def uncertainty(self) -> Tensor:
        """u = K · prior / S, so that u + Σb = 1."""
        return self.n_classes * self.reference / self._mass

    @property
    def is_vacuous(self) -> Tensor:
        """Whether no class has evidence to speak of."""
        return self.evidence.amax(-1) < NEGLIGIBLE_EVIDENCE * self.reference

    @property
    def entropy(self) -> Tensor:
        """The entropy of p, in nats."""
        return entropy(self.probability)

    @cached_property
    def _mass(self) -> Tensor:
        return self.evidence.sum(-1) + self.n_classes * self.reference


def entropy(probability: Tensor) -> Tensor:
    return -(probability * probability.clamp_min(1e-30).log()).sum(-1)


def vacuity(opinion: Opinion, probability: Tensor) -> tuple[Tensor, Tensor]:
    """The paper's u. Its score is −ln Σe, which still ranks after u has rounded to 1."""
    return opinion.uncertainty, -opinion.evidence.sum(-1).clamp_min(torch.finfo(probability.dtype).tiny).log()


def normalised_entropy(opinion: Opinion, probability: Tensor) -> tuple[Tensor, Tensor]:
    """The entropy as a share of its maximum: the uncertainty of the softmax baselines."""
    share = (entropy(probability) / math.log(opinion.n_classes)).clamp(0, 1)
    return share, share


# Each gives an uncertainty in [0, 1] and a score in the same order; larger means less familiar.
UNCERTAINTIES: dict[str, Callable[[Opinion, Tensor], tuple[Tensor, Tensor]]] = {
    "vacuity": vacuity,
    "entropy": normalised_entropy,
}
