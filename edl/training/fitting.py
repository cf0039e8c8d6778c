"""What is fitted once the network is trained: density and calibration."""

from collections.abc import Iterator

import torch
from torch import Tensor

from edl.core.opinion import Opinion
from edl.data.imageset import Dataset, ImageSet, to_unit
from edl.models.classifier import Classifier, Member
from edl.models.density import Factors
from edl.options import Options

# Unbounded, the shift would buy a little likelihood by giving evidence to unfamiliar inputs too.
LARGEST_SHIFT = 3.0


@torch.no_grad()
def fit_after_training(classifier: Classifier, dataset: Dataset, options: Options) -> None:
    member, calibrate, batch_size = classifier.eval().member, options.calibrate, options.valid_batch_size

    def features(part: ImageSet) -> Iterator[tuple[Tensor, Tensor]]:
        for batch in part.images.split(batch_size):
            yield member.density.read(member.network, to_unit(batch.to(classifier.device)))

    density = member.density
    if not (calibrate or density.training_images):
        return
    valid_features, valid_selected = (torch.cat(parts) for parts in zip(*features(dataset.valid), strict=True))
    if density.training_images:
        sample = dataset.train[:: len(dataset.train) // density.training_images or 1]
        selected = torch.cat([selected for _, selected in features(sample)])
        density.fit(selected, sample.labels.to(classifier.device), valid_selected)
    if calibrate:
        outputs, labels = (
            member.network.outputs(valid_features, member.masks),
            dataset.valid.labels.to(classifier.device),
        )
        _calibrate(member, outputs, density.factors(valid_selected), labels, classifier.spec.prior)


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
