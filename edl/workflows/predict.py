"""`edl predict`: what a prediction needs from the rest of a run's folder."""

from pathlib import Path
from typing import TYPE_CHECKING

from edl.console import warn
from edl.models.exported import ExportedModel
from edl.models.predictor import Predictor

if TYPE_CHECKING:
    from edl.evaluation.neighbours import Neighbours


def neighbours_of(predictor: Predictor, run: str, data: Path | None = None) -> "Neighbours | None":
    """Index the run's training images, to show those nearest to an input. None, and a warning, if there are none."""
    if isinstance(predictor.model, ExportedModel):
        warn("The nearest training images cannot be shown, as an exported model has none. Give its run for those.")
        return None
    from edl.evaluation.neighbours import Neighbours  # which loads torch
    from edl.models.classifier import Classifier

    assert isinstance(predictor.model, Classifier)
    return Neighbours.of_run(predictor.model, run, data)
