"""What a classifier answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from edl.core.opinion import UNCERTAINTIES, Opinion

REASONS = (None, "unfamiliar", "ambiguous", "blank", "several")


@dataclass(frozen=True)
class Prediction:
    label: Tensor  # [N], the best class even where `unknown` is true
    unknown: Tensor  # [N]
    uncertainty: Tensor  # [N], from 0 to 1
    score: Tensor  # [N], ordered as uncertainty is, without its rounding
    probabilities: Tensor  # [N, K]
    belief: Tensor  # [N, K], summing to 1 − uncertainty
    evidence: Tensor  # [N, K]
    candidates: Tensor | None = None  # [N, K], true for each conformal candidate; from `edl calibrate --sets`
    familiarity: Tensor | None = None  # [N], the share of held-out familiar images that rank as at least as unfamiliar
    reason_codes: Tensor | None = None  # [N], places in REASONS

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, index: Tensor | slice) -> Self:
        return type(self)(**{name: values[index] for name, values in self._columns().items()})

    @property
    def reason(self) -> list[str | None]:
        """Why each is unknown, and None where it is answered."""
        return [REASONS[code] for code in self._codes().tolist()]

    def refusing(self, refused: Tensor, reason: str) -> Self:
        """These are unknown too, for this reason, whatever other they had."""
        codes = self._codes().masked_fill(refused, REASONS.index(reason))
        return replace(self, unknown=self.unknown | refused, reason_codes=codes)

    def ranked_among(self, held_out: Tensor) -> Self:
        """With `familiarity`, from the sorted u of held-out familiar images."""
        more_familiar = torch.searchsorted(held_out, self.uncertainty.nan_to_num(1.0))
        return replace(self, familiarity=(len(held_out) - more_familiar) / len(held_out))

    @property
    def doubt(self) -> Tensor:
        """1 − p of the best class, as the sum of the others, which keeps its digits when p has rounded to 1."""
        return (self.probabilities * ~self._is_best()).sum(-1)

    @property
    def doubts(self) -> Tensor:
        """1 − p of every class."""
        return torch.where(self._is_best(), self.doubt.unsqueeze(-1), 1 - self.probabilities)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: torch.cat([getattr(part, name) for part in parts]).cpu() for name in parts[0]._columns()})

    @classmethod
    def from_evidence(cls, evidence: Tensor, outputs: Tensor, prior: float, uncertainty: str) -> Self:
        """Pool the evidence [M, N, K] of M members or dropout samples; a plain model has one."""
        probabilities = Opinion(evidence, prior).probability.mean(0)
        opinion = Opinion(evidence.mean(0), prior)
        u, score = UNCERTAINTIES[uncertainty](opinion, probabilities)
        if len(outputs) == 1:  # one network's outputs keep their order after its evidence has rounded to 0
            is_behind = evidence[0] < evidence[0].amax(-1, keepdim=True)
            label = outputs[0].masked_fill(is_behind, -torch.inf).argmax(-1)
        else:
            label = probabilities.argmax(-1)
        if uncertainty == "vacuity":
            belief, no_evidence = opinion.belief, opinion.is_vacuous
        else:  # a softmax's outputs have no zero of their own, so little evidence means nothing there
            belief, no_evidence = probabilities * (1 - u).unsqueeze(-1), opinion.evidence.sum(-1) == 0
        unknown = no_evidence | ~(probabilities.sum(-1) + u).isfinite()
        return cls(label, unknown, u.float(), score, probabilities.float(), belief.float(), opinion.evidence.float())

    def _codes(self) -> Tensor:
        """An input that was refused for no other reason has no evidence, and so is unfamiliar."""
        return self.unknown.long() if self.reason_codes is None else self.reason_codes

    def _is_best(self) -> Tensor:
        return torch.arange(self.probabilities.shape[-1], device=self.label.device) == self.label.unsqueeze(-1)

    def _columns(self) -> dict[str, Tensor]:
        return {name: values for name, values in vars(self).items() if values is not None}
