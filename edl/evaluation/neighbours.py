"""An input's nearest neighbours among the training images, in the network's feature space."""

from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from edl.console import warn
from edl.data.formats.streams import Pixels
from edl.data.images import ImageSet, is_blank, loaded
from edl.errors import UserError
from edl.models.classifier import Classifier
from edl.runs.folder import RunFolder
from edl.runs.run_data import reopen_dataset

NEIGHBOURS_SHOWN = 3


class Neighbour(NamedTuple):
    source: str
    label: str
    distance: float  # the cosine distance between the network's features
    image: Pixels

    def facts(self) -> dict[str, Any]:
        return {"source": self.source, "label": self.label, "distance": self.distance}


class Neighbours:
    def __init__(self, classifier: Classifier, training: ImageSet) -> None:
        self.network, self.training = classifier.eval().member.network, training
        self.features = normalize(self.network.all_features(training.images))

    @classmethod
    def of_run(cls, classifier: Classifier, run: str, data: Path | None = None) -> Self | None:
        """Index the training images of a run, and of the runs that it was fine-tuned from.

        Warn and return None if the run's own images cannot be found.
        """
        try:
            folder = RunFolder.existing(run)
            parts = [reopen_dataset(folder, data).train]
        except UserError as error:
            warn(f"The nearest training images cannot be shown. {error}")
            return None
        if folder.is_wrapped:
            warn("The nearest training images cannot be shown, as a wrapped network was trained elsewhere.")
            return None
        with suppress(UserError):
            for earlier in islice(folder.lineage(), 1, None):
                parts.append(reopen_dataset(earlier, None).train)
        return cls(classifier, ImageSet.join(parts))

    def nearest_to(self, inputs: Pixels) -> list[list[Neighbour]]:
        """Return each input's neighbours, nearest first. A blank image has none."""
        images = torch.tensor(inputs)
        similarities = normalize(self.network.all_features(images)) @ self.features.T
        cosines, rows = similarities.topk(min(NEIGHBOURS_SHOWN, len(self.features)))
        found = []
        for own_rows, distances, blank in zip(rows.cpu(), (1 - cosines).relu(), is_blank(images), strict=True):
            found.append([] if blank else self._neighbours_at(own_rows, distances))
        return found

    def _neighbours_at(self, rows: Tensor, distances: Tensor) -> list[Neighbour]:
        near = self.training[rows]
        pixels = loaded(near.images).numpy()
        return list(map(Neighbour, near.sources, near.truths, distances.tolist(), pixels))
