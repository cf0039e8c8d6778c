"""A classifier's prediction for a batch. Its columns are tensors, or numpy arrays if the model was exported."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

REASONS = (None, "unfamiliar", "ambiguous", "blank", "several")
NEGLIGIBLE_EVIDENCE = 0.05  # evidence below this fraction of the prior counts as none


@dataclass(frozen=True)
class Prediction:
    label: Tensor  # [N], the best class even where `unknown` is true
    unknown: Tensor  # [N]
    uncertainty: Tensor  # [N], from 0 to 1
    score: Tensor  # [N], ranks inputs as uncertainty does, even after that has rounded to 1
    probabilities: Tensor  # [N, K]
    belief: Tensor  # [N, K], summing to 1 − uncertainty
    evidence: Tensor  # [N, K]
    candidates: Tensor | None = None  # [N, K], true for each conformal candidate; from `edl calibrate --sets`
    familiarity: Tensor | None = None  # [N], the fraction of held-out in-distribution images with at least this u
    reason_codes: Tensor | None = None  # [N], indices into REASONS

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, index: Tensor | slice) -> Self:
        return type(self)(**{name: values[index] for name, values in self._columns().items()})

    @property
    def reason(self) -> list[str | None]:
        """Why each input is unknown, or None if it is answered."""
        return [REASONS[code] for code in self._codes().tolist()]

    def with_unknown(self, refused: Tensor, reason: str) -> Self:
        """Return a copy in which the inputs in the mask `refused` are unknown. `reason` replaces any earlier one."""
        codes = self._library.where(refused, REASONS.index(reason), self._codes())
        return replace(self, unknown=self.unknown | refused, reason_codes=codes)

    def with_familiarity(self, held_out: Tensor) -> Self:
        """Return a copy with `familiarity` set. `held_out` is the sorted u of held-out in-distribution images."""
        n_lower = self._library.searchsorted(held_out, self._library.nan_to_num(self.uncertainty, nan=1.0))
        return replace(self, familiarity=(len(held_out) - n_lower) / len(held_out))

    @property
    def doubt(self) -> Tensor:
        """1 − p of the best class. It is summed from the other classes, to stay precise after p has rounded to 1."""
        return (self.probabilities * ~self._is_best()).sum(-1)

    @property
    def doubts(self) -> Tensor:
        """1 − p of every class."""
        doubts: Tensor = self._library.where(self._is_best(), self.doubt[..., None], 1 - self.probabilities)
        return doubts

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the predictions of several batches, on the CPU."""
        library = parts[0]._library
        joined = {}
        for name in parts[0]._columns():
            values = library.concatenate([getattr(part, name) for part in parts])
            joined[name] = values if library is np else values.cpu()
        return cls(**joined)

    def column_of(self, values: Sequence[float]) -> Tensor:
        """Convert `values` to an array or tensor with the dtype and device of `uncertainty`."""
        like: Any = self.uncertainty
        return cast("Tensor", np.array(values, like.dtype) if self._library is np else like.new_tensor(values))

    @property
    def _library(self) -> Any:
        """numpy or torch, whichever the columns belong to. An exported model must answer without importing torch."""
        return np if isinstance(self.label, np.ndarray) else sys.modules["torch"]

    def _codes(self) -> Tensor:
        """Return the reason codes. If none are set, an unknown input lacks evidence, so its reason is "unfamiliar"."""
        return 1 * self.unknown if self.reason_codes is None else self.reason_codes

    def _is_best(self) -> Tensor:
        """Return the mask [N, K] of each input's best class."""
        return self.column_of(range(self.probabilities.shape[-1])) == self.label[..., None]

    def _columns(self) -> dict[str, Tensor]:
        return {name: values for name, values in vars(self).items() if values is not None}
