"""A model's answers on a run's data, and the figures made from them."""

from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor

from edl.core.prediction import Prediction
from edl.data.imageset import Dataset
from edl.evaluation.results import class_counts, familiar_figures, unfamiliar_figures
from edl.evaluation.studies import Rotation
from edl.models.classifier import Classifier


@dataclass
class Assessment:
    dataset: Dataset
    test: Prediction
    results: dict[str, Any]
    unfamiliar: dict[str, Prediction] = field(default_factory=dict)
    rotation: Rotation | None = None

    @classmethod
    def of(cls, classifier: Classifier, dataset: Dataset, batch_size: int = 256) -> Self:
        test = classifier.predict(dataset.test.images, batch_size)
        results = {
            "threshold": classifier.threshold,
            "test": familiar_figures(test, dataset.test.labels),
            "classes": class_counts(test, dataset.test.labels, dataset.class_names),
        }
        return cls(dataset, test, results)

    @property
    def correct(self) -> Tensor:
        return self.test.label == self.dataset.test.labels

    def add_unfamiliar(self, name: str, answers: Prediction) -> None:
        self.unfamiliar[name] = answers
        self.results["unfamiliar"][name] = unfamiliar_figures(self.test, answers)
