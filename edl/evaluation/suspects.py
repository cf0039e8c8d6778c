"""Labelled images, ranked by how likely each label is to be wrong."""

from dataclasses import dataclass
from typing import Any, Self

from edl.apps.photos.spool import Images
from edl.core.prediction import Prediction
from edl.data.imageset import Sample

NO_CLASS_UNCERTAINTY = 0.9


@dataclass(frozen=True)
class Suspects:
    rows: list[dict[str, Any]]  # the most suspect first
    images: Images  # in the same order

    @classmethod
    def of(cls, sample: Sample, names: list[str], answers: Prediction) -> Self:
        """`answers` are out of fold."""
        labels = sample.numbered(names).labels.unsqueeze(1)
        probability = answers.probabilities.gather(1, labels)[:, 0].double()
        order, suspicion = probability.argsort(stable=True), (1 - probability).clamp(0, 1)
        columns = {
            "source": sample.sources,
            "label": sample.truths,
            "suggested": [names[label] for label in answers.label.tolist()],
            "suspicion": suspicion.tolist(),
            "no_class": (answers.unknown & (answers.uncertainty > NO_CLASS_UNCERTAINTY)).tolist(),
            "uncertainty": answers.uncertainty.tolist(),
        }
        return cls(
            [{key: column[row] for key, column in columns.items()} for row in order.tolist()], sample.images[order]
        )
