"""What answers pictures: a classifier in torch, or one that was exported. Nothing here needs torch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from edl.core.prediction import Prediction
from edl.core.rule import Rule, threshold_for
from edl.data.form import Form
from edl.formats.blocks import Block
from edl.formats.streams import Pixels
from edl.models.spec import ModelSpec

if TYPE_CHECKING:
    from torch import Tensor

BATCH_PIXELS = 1 << 20  # when scoring


class Model(ABC):
    spec: ModelSpec
    rule: Rule
    coverage: float
    valid_uncertainty: "Tensor"  # sorted, and on the CPU: familiarity, and a threshold for any coverage, come from it

    @property
    def form(self) -> Form:
        return self.spec.form

    @abstractmethod
    def answer(self, inputs: Pixels) -> Prediction:
        """`inputs` are in its form."""

    def answer_blocks(self, blocks: Sequence[Block]) -> Prediction:
        """They have their `inputs`. A picture that plainly has several things in it comes as a blank one."""
        answers = self.answer(np.concatenate([block.inputs for block in blocks]))
        may_be_several = [each for block in blocks for each in block.may_be_several]
        are_several = [may and reason == "blank" for may, reason in zip(may_be_several, answers.reason, strict=True)]
        return answers.refusing(answers.column_of(are_several) > 0, "several")

    def usual_uncertainties(self) -> list[float]:
        return self.valid_uncertainty.tolist()

    def threshold_for(self, coverage: float) -> float:
        return threshold_for(coverage, self.usual_uncertainties())
