"""The paper's objective: outputs, evidence, loss, annealed KL term."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from edl.core.evidence import EvidenceFunction
from edl.core.losses import Loss, kl_divergence, outlier_loss
from edl.core.opinion import Opinion, precise
from edl.core.schedules import Knots, interpolate
from edl.core.targets import one_hot


class Observed(NamedTuple):
    """What statistics are made from: a row per example, detached, still on the device."""

    outputs: Tensor
    evidence: Tensor
    labels: Tensor
    loss: Tensor
    kl_div_loss: Tensor


@dataclass(frozen=True)
class Objective:
    outputs_to_evidence: EvidenceFunction
    loss_func: Loss
    kl_div_coef_schedule: Knots
    prior: float = 1.0
    outlier_weight: float = 0.0

    def annealing_coef(self, progress: float) -> float:
        return interpolate(self.kl_div_coef_schedule, progress)

    def __call__(self, outputs: Tensor, labels: Tensor, progress: float) -> tuple[Tensor, Observed]:
        """Each example's loss, `progress` of the way through the run."""
        evidence = self.outputs_to_evidence(precise(outputs))
        opinion, target = Opinion(evidence, self.prior), one_hot(labels, evidence)
        loss = self.loss_func(opinion, target)
        kl_div_loss = kl_divergence(opinion, target)
        total = loss + self.annealing_coef(progress) * kl_div_loss
        return total, Observed(outputs.detach(), evidence.detach(), labels, loss.detach(), kl_div_loss.detach())

    def for_outliers(self, outputs: Tensor) -> Tensor:
        return self.outlier_weight * outlier_loss(Opinion(self.outputs_to_evidence(precise(outputs)), self.prior))
