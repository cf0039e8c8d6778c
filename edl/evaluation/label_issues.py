"""Labelled images, ranked by how likely each label is to be wrong."""

from dataclasses import dataclass
from typing import Any, Self

from edl.core.prediction import Prediction
from edl.data.images import Images, ImageSet

NO_CLASS_UNCERTAINTY = 0.9  # an unknown image with a higher u is reported as belonging to no class


@dataclass(frozen=True)
class Suspects:
    rows: list[dict[str, Any]]  # the most suspect first
    images: Images  # in the same order

    @classmethod
    def of(cls, sample: ImageSet, names: list[str], answers: Prediction) -> Self:
        """Rank the images by the probability of their given label, lowest first. `answers` must be out-of-fold."""
        labels = sample.labels.unsqueeze(1)
        probability = answers.probabilities.gather(1, labels)[:, 0].double()
        order = probability.argsort(stable=True)
        columns = {
            "source": sample.sources.tolist(),
            "label": sample.truths.tolist(),
            "suggested": [names[label] for label in answers.label.tolist()],
            "suspicion": (1 - probability).clamp(0, 1).tolist(),
            "no_class": (answers.unknown & (answers.uncertainty > NO_CLASS_UNCERTAINTY)).tolist(),
            "uncertainty": answers.uncertainty.tolist(),
        }
        rows = [{key: column[row] for key, column in columns.items()} for row in order.tolist()]
        return cls(rows, sample.images[order])
