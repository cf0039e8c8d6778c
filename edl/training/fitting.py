"""What is fitted once the network is trained: density, calibration and the threshold for "unknown"."""

from dataclasses import replace

import torch
from torch import Tensor

from edl.core.opinion import Opinion
from edl.core.prediction import Prediction
from edl.data.imageset import Dataset, ImageSet, to_unit
from edl.models.classifier import Classifier, Member

DENSITY_IMAGES = 10_000
# Unbounded, the shift would buy a little likelihood by giving evidence to unfamiliar inputs too.
LARGEST_SHIFT = 3.0


@torch.no_grad()
def fit_after_training(classifier: Classifier, dataset: Dataset, calibrate: bool, batch_size: int) -> None:
    member = classifier.eval().member

    def features(part: ImageSet) -> Tensor:
        return torch.cat(
            [member.features(to_unit(batch.to(classifier.device))) for batch in part.images.split(batch_size)]
        )

    if not (calibrate or member.density.needs_fit):
        return
    valid_features = features(dataset.valid)
    if member.density.needs_fit:
        sample = dataset.train[:: len(dataset.train) // DENSITY_IMAGES or 1]
        member.density.fit(features(sample), sample.labels.to(classifier.device), valid_features)
    if calibrate:
        _calibrate(member, valid_features, dataset.valid.labels.to(classifier.device), classifier.spec.prior)


def fit_threshold(classifier: Classifier, valid: ImageSet, coverage: float, batch_size: int = 256) -> Prediction:
    """Returns the answers for the validation images, under the new threshold."""
    prediction = classifier.predict(valid.images, batch_size)
    classifier.valid_uncertainty = prediction.uncertainty.sort().values
    classifier.set_coverage(coverage)
    return replace(prediction, unknown=prediction.unknown | (prediction.uncertainty.double() > classifier.threshold))


def _calibrate(member: Member, features: Tensor, labels: Tensor, prior: float) -> None:
    """Minimise the validation NLL over the outputs' scale and shift, by a pattern search."""
    outputs, factors = member.outputs(features), member.density.factors(features)

    def nll(point: Tensor) -> float:
        member.calibration.copy_(torch.stack([point[0].exp(), point[1]]))
        probability = Opinion(member.evidence(outputs, factors), prior).probability.mean(0)
        return float(-probability.gather(1, labels.unsqueeze(1)).log().mean())

    moves = torch.tensor([[0.5, 0.0], [-0.5, 0.0], [0.0, 1.5], [0.0, -1.5]])
    # Few validation images, all of them right, would otherwise ask for infinite confidence.
    limit = torch.tensor([5.0, LARGEST_SHIFT]) * min(1.0, len(labels) / 1000)
    best = torch.zeros(2)
    lowest = nll(best)
    while moves.max() > 0.03:
        candidates = (best + moves).clamp(-limit, limit)
        losses = [nll(candidate) for candidate in candidates]
        if min(losses) < lowest - 1e-7:
            lowest, best = min(losses), candidates[losses.index(min(losses))]
        else:
            moves = moves / 2
    nll(best)
