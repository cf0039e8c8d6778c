"""What a classifier answers."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor

from edl.core.opinion import UNCERTAINTIES, Opinion


@dataclass(frozen=True)
class Prediction:
    label: Tensor  # [N], the best class even where `unknown` is true
    unknown: Tensor  # [N]
    uncertainty: Tensor  # [N], from 0 to 1
    score: Tensor  # [N], ordered as uncertainty is, without its rounding
    probabilities: Tensor  # [N, K]
    belief: Tensor  # [N, K], summing to 1 − uncertainty
    evidence: Tensor  # [N, K]

    def __len__(self) -> int:
        return len(self.label)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(torch.cat([getattr(part, field.name) for part in parts]).cpu() for field in fields(cls)))

    @classmethod
    def from_evidence(cls, evidence: Tensor, outputs: Tensor, prior: float, uncertainty: str) -> Self:
        """Pool the evidence [M, N, K] of M members or dropout samples; a plain model has one."""
        probabilities = Opinion(evidence, prior).probability.mean(0)
        opinion = Opinion(evidence.mean(0), prior)
        u, score = UNCERTAINTIES[uncertainty](opinion, probabilities)
        # One network's outputs keep their order after its evidence has rounded to 0.
        leaders = outputs[0].masked_fill(evidence[0] < evidence[0].amax(-1, keepdim=True), -torch.inf)
        label = (leaders if len(outputs) == 1 else probabilities).argmax(-1)
        belief = opinion.belief if uncertainty == "vacuity" else probabilities * (1 - u).unsqueeze(-1)
        # A softmax's outputs have no zero of their own, so little evidence means nothing there.
        no_evidence = opinion.is_vacuous if uncertainty == "vacuity" else opinion.evidence.sum(-1) == 0
        no_evidence = no_evidence | ~(probabilities.sum(-1) + u).isfinite()
        return cls(
            label, no_evidence, u.float(), score, probabilities.float(), belief.float(), opinion.evidence.float()
        )

    def judged(self, threshold: float) -> Self:
        """The rule for "unknown": no evidence, or u above the threshold."""
        return replace(self, unknown=self.unknown | (self.uncertainty > threshold))
