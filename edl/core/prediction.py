"""What a classifier answers. Its columns are tensors, or numpy's arrays from an exported model."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

REASONS = (None, "unfamiliar", "ambiguous", "blank", "several")
NEGLIGIBLE_EVIDENCE = 0.05  # as a share of the prior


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
        codes = self._library.where(refused, REASONS.index(reason), self._codes())
        return replace(self, unknown=self.unknown | refused, reason_codes=codes)

    def ranked_among(self, held_out: Tensor) -> Self:
        """With `familiarity`, from the sorted u of held-out familiar images."""
        more_familiar = self._library.searchsorted(held_out, self._library.nan_to_num(self.uncertainty, nan=1.0))
        return replace(self, familiarity=(len(held_out) - more_familiar) / len(held_out))

    @property
    def doubt(self) -> Tensor:
        """1 − p of the best class, as the sum of the others, which keeps its digits when p has rounded to 1."""
        return (self.probabilities * ~self._is_best()).sum(-1)

    @property
    def doubts(self) -> Tensor:
        """1 − p of every class."""
        doubts: Tensor = self._library.where(self._is_best(), self.doubt[..., None], 1 - self.probabilities)
        return doubts

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """On the CPU."""
        library, joined = parts[0]._library, {}
        for name in parts[0]._columns():
            values = library.concatenate([getattr(part, name) for part in parts])
            joined[name] = values if library is np else values.cpu()
        return cls(**joined)

    def column_of(self, values: Sequence[float]) -> Tensor:
        """Of the same kind as its own, and on their device."""
        like: Any = self.uncertainty
        return cast("Tensor", np.array(values, like.dtype) if self._library is np else like.new_tensor(values))

    @property
    def _library(self) -> Any:
        return np if isinstance(self.label, np.ndarray) else sys.modules["torch"]

    def _codes(self) -> Tensor:
        """An input that was refused for no other reason has no evidence, and so is unfamiliar."""
        return 1 * self.unknown if self.reason_codes is None else self.reason_codes

    def _is_best(self) -> Tensor:
        return self.column_of(range(self.probabilities.shape[-1])) == self.label[..., None]

    def _columns(self) -> dict[str, Tensor]:
        return {name: values for name, values in vars(self).items() if values is not None}
