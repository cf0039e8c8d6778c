"""What a classifier answers."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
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
    def from_evidence(
        cls, evidence: Tensor, outputs: Tensor, prior: float, uncertainty: str, threshold: float = 1.0
    ) -> Self:
        """Pool the evidence [M, N, K] of M members or dropout samples; a plain model has one."""
        probabilities = Opinion(evidence, prior).probability.mean(0)
        opinion = Opinion(evidence.mean(0), prior)
        u, score = UNCERTAINTIES[uncertainty](opinion, probabilities)
        # One network's outputs keep their order after its probabilities have rounded to 1/K.
        label = (outputs[0] if len(outputs) == 1 else probabilities).argmax(-1)
        belief = opinion.belief if uncertainty == "vacuity" else probabilities * (1 - u).unsqueeze(-1)
        unknown = (u > threshold) | (opinion.evidence.sum(-1) == 0)
        return cls(label, unknown, u.float(), score, probabilities.float(), belief.float(), opinion.evidence.float())
