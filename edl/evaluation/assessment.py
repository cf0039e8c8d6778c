"""A classifier's predictions on a test set and on OOD sets, with the metrics computed from them."""

from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor

from edl.core.prediction import Prediction
from edl.data.images import ImageSet
from edl.evaluation.results import class_counts, classification_metrics, ood_metrics, rejection_counts
from edl.evaluation.studies import Rotation
from edl.models.classifier import Classifier


@dataclass
class Assessment:
    class_names: list[str]
    truth: ImageSet  # the labelled test images
    test: Prediction  # for those images
    results: dict[str, Any]  # for results.json
    samples: dict[str, ImageSet]  # the test set and the OOD sets, by name
    ood: dict[str, Prediction] = field(default_factory=dict)  # by the OOD set's name
    rotation: Rotation | None = None

    @classmethod
    def of(cls, classifier: Classifier, truth: ImageSet, test: Prediction) -> Self:
        """Score the predictions `test` against the labelled images `truth`."""
        names = classifier.spec.class_names
        results = {
            "threshold": classifier.rule.threshold,
            "limits_doubt": classifier.rule.doubt_limits is not None,
            "promises": classifier.rule.guarantees,
            "test": classification_metrics(test, truth.labels),
            "unknown_because": rejection_counts(test),
            "classes": class_counts(test, truth.labels, names),
        }
        return cls(names, truth, test, results, {"test": truth})

    @property
    def correct(self) -> Tensor:
        return self.test.label == self.truth.labels

    def add_ood_set(self, name: str, sample: ImageSet, answers: Prediction) -> None:
        self.samples[name] = sample
        self.ood[name] = answers
        self.results.setdefault("unfamiliar", {})[name] = ood_metrics(self.test, answers)
