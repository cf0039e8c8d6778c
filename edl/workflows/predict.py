"""`edl predict --explain`: finding the training images that are nearest to an input."""

from pathlib import Path
from typing import TYPE_CHECKING

from edl.console import warn
from edl.models.exported import is_exported
from edl.models.predictor import Predictor

if TYPE_CHECKING:
    from edl.evaluation.neighbours import Neighbours


def neighbours_of(predictor: Predictor, run: str, data: Path | None = None) -> "Neighbours | None":
    """Index the run's training images for nearest-neighbour search. Warn and return None if they are unavailable."""
    if is_exported(run):
        warn("The nearest training images cannot be shown, as an exported model has none. Give its run for those.")
        return None
    from edl.evaluation.neighbours import Neighbours  # loads torch
    from edl.models.classifier import Classifier
    from edl.runs.model_files import open_classifier

    # A shipped run may be answering through its export, which gives no features.
    classifier = predictor.model if isinstance(predictor.model, Classifier) else open_classifier(run)
    return Neighbours.of_run(classifier, run, data)
