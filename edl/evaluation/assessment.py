"""Scoring a model on a run's data."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from edl.core.prediction import Prediction
from edl.data.imageset import Dataset
from edl.errors import warn
from edl.evaluation.results import familiar_figures, unfamiliar_figures
from edl.evaluation.studies import Rotation, fgsm_study, rotation_study
from edl.evaluation.unfamiliar import own_sets, standard_sets
from edl.models.classifier import Classifier
from edl.runs.contents import open_dataset, open_model
from edl.runs.folder import RunFolder
from edl.runs.request import saved_data


@dataclass
class Assessment:
    """The test set is scored at once; the slower parts are added on request."""

    classifier: Classifier
    dataset: Dataset
    batch_size: int = 256
    unfamiliar: dict[str, Prediction] = field(default_factory=dict)
    rotation: Rotation | None = None

    def __post_init__(self) -> None:
        self.test = self.classifier.predict(self.dataset.test.images, self.batch_size)
        self.correct = self.test.label == self.dataset.test.labels
        self.results: dict[str, Any] = {
            "threshold": self.classifier.threshold,
            "test": familiar_figures(self.test, self.dataset.test.labels),
        }

    def add_validation(self, prediction: Prediction) -> None:
        self.results["valid"] = familiar_figures(prediction, self.dataset.valid.labels)

    @classmethod
    def of_run(cls, folder: RunFolder, data: Path | None, paths: Sequence[str | os.PathLike[str]] = ()) -> Self:
        """A saved run on its test set, the standard unfamiliar sets, and those at `paths`."""
        classifier, options, data = open_model(folder.path), folder.read_options(), data or saved_data(folder)
        dataset = open_dataset(options, data, folder)
        assessment = cls(classifier, dataset)
        results = assessment.results
        results |= {"unfamiliar": {}, "skipped": {}}
        for sets, skipped in (standard_sets(options["dataset"], dataset, data), own_sets(paths, dataset)):
            for name, images in sets.items():
                assessment.unfamiliar[name] = classifier.predict(images)
                results["unfamiliar"][name] = unfamiliar_figures(assessment.test, assessment.unfamiliar[name])
            for name, reason in skipped.items():
                warn(f"Skipped {name}. {reason}")
            results["skipped"] |= skipped
        return assessment

    def add_studies(self) -> None:
        self.rotation = rotation_study(self.classifier, self.dataset.test)
        self.results["fgsm"] = fgsm_study(self.classifier, self.dataset.test)
