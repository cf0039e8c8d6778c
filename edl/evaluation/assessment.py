"""A model's answers on some images, and the figures made from them."""

from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor

from edl.core.prediction import Prediction
from edl.data.images import ImageSet
from edl.evaluation.results import class_counts, classification_metrics, ood_metrics
from edl.evaluation.studies import Rotation
from edl.models.classifier import Classifier


@dataclass
class Assessment:
    class_names: list[str]
    truth: ImageSet
    test: Prediction
    results: dict[str, Any]
    samples: dict[str, ImageSet]  # the test set and the unfamiliar ones, by name
    unfamiliar: dict[str, Prediction] = field(default_factory=dict)
    rotation: Rotation | None = None

    @classmethod
    def of(cls, classifier: Classifier, truth: ImageSet, test: Prediction) -> Self:
        """`test` has its answers for those images."""
        names = classifier.spec.class_names
        results = {
            "threshold": classifier.rule.threshold,
            "limits_doubt": classifier.rule.doubt_limits is not None,
            "promises": classifier.rule.guarantees,
            "test": classification_metrics(test, truth.labels),
            "classes": class_counts(test, truth.labels, names),
        }
        return cls(names, truth, test, results, {"test": truth})

    @property
    def correct(self) -> Tensor:
        return self.test.label == self.truth.labels

    def add_ood_set(self, name: str, sample: ImageSet, answers: Prediction) -> None:
        self.samples[name], self.unfamiliar[name] = sample, answers
        self.results.setdefault("unfamiliar", {})[name] = ood_metrics(self.test, answers)
