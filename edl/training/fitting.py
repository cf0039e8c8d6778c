"""What is fitted once the network is trained: density, calibration and the rule for "unknown"."""

from collections.abc import Iterator

import torch
from torch import Tensor

from edl.console import say
from edl.core.guarantees import MARGIN
from edl.core.opinion import Opinion
from edl.core.prediction import Prediction
from edl.core.rule import Rule
from edl.data.imageset import Dataset, ImageSet
from edl.models.classifier import Classifier, Member
from edl.models.density import Factors
from edl.options import Options

# Unbounded, the shift would buy a little likelihood by giving evidence to unfamiliar inputs too.
LARGEST_SHIFT = 3.0
RARE_IMAGES, RARITY = 30, 5  # a rare class has fewer images than that, and a common one over so many times as many
SUREST_SHARE, BEYOND_DOUBT = 0.75, 3e-7


@torch.no_grad()
def fit_after_training(classifier: Classifier, dataset: Dataset, options: Options) -> None:
    member, calibrate, batch_size = classifier.eval().member, options.calibrate, options.valid_batch_size

    def features(part: ImageSet) -> Iterator[tuple[Tensor, Tensor]]:
        for batch in member.network.batches_of(part.images, batch_size):
            yield member.density.read(member.network, batch)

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


def fit_rule(classifier: Classifier, dataset: Dataset, options: Options) -> Prediction:
    """Returns the answers for the validation images, under the new rule."""
    classifier.rule = Rule()
    answers = classifier.predict(dataset.valid.images, options.valid_batch_size)
    classifier.valid_uncertainty, classifier.coverage = answers.uncertainty.sort().values, options.coverage
    limits = _caution(answers, dataset) if options.balance and options.coverage == Options().coverage else None
    if options.doubt < 1:
        limits = [min(limit, options.doubt) for limit in limits or [1.0] * len(dataset.class_names)]
    classifier.rule = Rule(classifier.threshold_for(options.coverage), limits)
    return classifier.rule.applied(answers)


def _caution(answers: Prediction, dataset: Dataset) -> list[float] | None:
    """A dozen images cannot show how far their class reaches, so a common class is answered only where it is surest."""
    counts = dataset.train.labels.bincount(minlength=len(dataset.class_names))
    rarest = int(counts[counts > 0].min())
    limits = [1.0] * len(counts)
    for label in (counts > max(RARE_IMAGES, RARITY * rarest)).nonzero()[:, 0].tolist() if rarest < RARE_IMAGES else []:
        # The mean of several quantiles is steadier than one.
        shares = torch.linspace(SUREST_SHARE - 0.08, SUREST_SHARE + 0.08, 9)
        doubts = answers.doubts[dataset.valid.labels == label, label].clamp_min(BEYOND_DOUBT)
        limits[label] = float(doubts.log().quantile(shares).mean().exp()) * MARGIN if len(doubts) else 1.0
    if min(limits) == 1:
        return None
    say(
        f"A class with only {rarest} training images may look like a common one, so those are answered only where "
        "the model is surest. More images of it end that, and so does another coverage."
    )
    return limits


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
