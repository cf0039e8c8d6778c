"""Other measures of a prediction's Dirichlet, as scores to rank by. A larger score means more uncertain."""

import torch
from torch import Tensor

from edl.core.opinion import Opinion
from edl.core.prediction import Prediction
from edl.evaluation.reports.tables import MEASURES

BATCH_NUMBERS = 1 << 20  # dissonance takes K² numbers for each image


def measure_scores(prediction: Prediction, prior: float) -> dict[str, Tensor]:
    """Return each measure of the Dirichlet. For an ensemble, that is the Dirichlet of its mean evidence."""
    evidence = prediction.evidence.double()
    batch_size = max(1, BATCH_NUMBERS // evidence.shape[1] ** 2)
    opinions = [Opinion(batch, prior, validate=False) for batch in evidence.split(batch_size)]
    return {name: torch.cat([getattr(opinion, name) for opinion in opinions]) for name in MEASURES}
