"""What answers images: a classifier in torch, or one that was exported. Nothing here needs torch."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from edl.core.prediction import Prediction
from edl.core.rule import Rule, threshold_for
from edl.data.formats.streams import Pixels
from edl.data.preprocessing.resize import Preprocessing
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
    def preprocessing(self) -> Preprocessing:
        return self.spec.preprocessing

    @abstractmethod
    def answer(self, inputs: Pixels) -> Prediction:
        """`inputs` are in its form."""

    def usual_uncertainties(self) -> list[float]:
        return self.valid_uncertainty.tolist()

    def threshold_for(self, coverage: float) -> float:
        return threshold_for(coverage, self.usual_uncertainties())
