"""What is fitted once the network is trained: density, calibration and the threshold for "unknown"."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from edl.core.opinion import Opinion
from edl.core.prediction import Prediction
from edl.data.imageset import Dataset, ImageSet, to_unit
from edl.models.classifier import Classifier, Member
from edl.models.density import Factors

# Unbounded, the shift would buy a little likelihood by giving evidence to unfamiliar inputs too.
LARGEST_SHIFT = 3.0


@torch.no_grad()
def fit_after_training(classifier: Classifier, dataset: Dataset, calibrate: bool, batch_size: int) -> None:
    member = classifier.eval().member

    def features(part: ImageSet) -> Iterator[tuple[Tensor, Tensor]]:
        return (member.features(to_unit(batch.to(classifier.device))) for batch in part.images.split(batch_size))

    density = member.density
    if not (calibrate or density.training_images):
        return
    valid_features, valid_selected = (torch.cat(parts) for parts in zip(*features(dataset.valid), strict=True))
    if density.training_images:
        sample = dataset.train[:: len(dataset.train) // density.training_images or 1]
        selected = torch.cat([selected for _, selected in features(sample)])
        density.fit(selected, sample.labels.to(classifier.device), valid_selected)
    if calibrate:
        outputs, labels = member.outputs(valid_features), dataset.valid.labels.to(classifier.device)
        _calibrate(member, outputs, density.factors(valid_selected), labels, classifier.spec.prior)


def fit_threshold(classifier: Classifier, valid: ImageSet, coverage: float, batch_size: int = 256) -> Prediction:
    """Returns the answers for the validation images, under the new threshold."""
    prediction = classifier.predict(valid.images, batch_size)
    classifier.valid_uncertainty = prediction.uncertainty.sort().values
    classifier.set_coverage(coverage)
    return replace(prediction, unknown=prediction.unknown | (prediction.uncertainty.double() > classifier.threshold))


def _calibrate(member: Member, outputs: Tensor, factors: Factors, labels: Tensor, prior: float) -> None:
    """Minimise the validation NLL over the outputs' scale and shift, by a pattern search."""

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
