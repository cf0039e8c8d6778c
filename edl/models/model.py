"""The interface that a torch classifier and an exported one share. Nothing here needs torch."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from edl.core.prediction import Prediction
from edl.core.rule import Rule, threshold_for
from edl.data.formats.streams import Pixels
from edl.data.preprocessing.resize import Preprocessing
from edl.models.spec import ModelSpec

if TYPE_CHECKING:
    from torch import Tensor

BATCH_PIXELS = 1 << 20  # the most pixels in one batch when scoring


class Model(ABC):
    spec: ModelSpec
    rule: Rule
    coverage: float
    # The validation images' u, sorted and on the CPU. It gives `familiarity`, and a threshold for any coverage.
    valid_uncertainty: "Tensor"

    @property
    def preprocessing(self) -> Preprocessing:
        return self.spec.preprocessing

    @abstractmethod
    def answer(self, inputs: Pixels) -> Prediction:
        """Classify preprocessed images."""

    def validation_uncertainties(self) -> list[float]:
        return self.valid_uncertainty.tolist()

    def threshold_for(self, coverage: float) -> float:
        return threshold_for(coverage, self.validation_uncertainties())
