"""`edl predict --explain`: finding the training images that are nearest to an input."""

from pathlib import Path
from typing import TYPE_CHECKING

from edl.console import warn
from edl.models.exported import ExportedModel
from edl.models.predictor import Predictor

if TYPE_CHECKING:
    from edl.evaluation.neighbours import Neighbours


def neighbours_of(predictor: Predictor, run: str, data: Path | None = None) -> "Neighbours | None":
    """Index the run's training images for nearest-neighbour search. Warn and return None if they are unavailable."""
    if isinstance(predictor.model, ExportedModel):
        warn("The nearest training images cannot be shown, as an exported model has none. Give its run for those.")
        return None
    from edl.evaluation.neighbours import Neighbours  # loads torch
    from edl.models.classifier import Classifier

    assert isinstance(predictor.model, Classifier)
    return Neighbours.of_run(predictor.model, run, data)
