"""What is fitted once the network is trained: density, the outputs' scale, and the rule for "unknown"."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from edl.console import say
from edl.core.opinion import Opinion
from edl.core.prediction import Prediction
from edl.core.risk_control import MARGIN
from edl.core.rule import Rule
from edl.data.dataset import Dataset
from edl.data.images import ImageSet
from edl.models.classifier import Classifier, Member
from edl.models.density import Factors
from edl.models.networks import Network
from edl.runs.options import Options

Features = tuple[Tensor, Tensor]  # the network's, and those that its density selects

# The search runs over the logarithm of the outputs' scale, and their shift.
FIRST_MOVES = [[0.5, 0.0], [-0.5, 0.0], [0.0, 1.5], [0.0, -1.5]]
SMALLEST_MOVE = 0.03
LIMITS = [5.0, 3.0]  # unbounded, the shift would buy a little likelihood by giving evidence to unfamiliar inputs too
IMAGES_FOR_FULL_LIMITS = 1000  # a few, all of them right, would ask for infinite confidence

RARE_IMAGES, RARITY = 30, 5  # a rare class has fewer images than that, and a common one over so many times as many
SUREST_SHARES = (0.67, 0.83)  # of a common class; the mean of the quantiles between is steadier than one
BEYOND_DOUBT = 3e-7
# A limit that is set from the mistakes answers at least this share, and every image with no more doubt than this.
FEWEST_ANSWERED, NO_AMBIGUITY = 0.75, 0.05


@torch.no_grad()
def fit_density_and_scale(classifier: Classifier, dataset: Dataset, options: Options) -> None:
    member = classifier.eval().member
    density = member.density
    if not (options.calibrate or density.training_images):
        return
    network, size = member.network, options.valid_batch_size
    valid_features, valid_selected = _features(member.read, network, dataset.valid, size)
    if density.training_images:
        sample = dataset.train[:: max(1, len(dataset.train) // density.training_images)]
        # One view shows how a class varies. What distance is usual comes from the validation images, in all views.
        _, selected = _features(partial(density.read, network), network, sample, size)
        density.fit(selected, sample.labels.to(classifier.device), valid_selected)
    if options.calibrate:
        outputs = network.outputs(valid_features, member.masks)
        labels = dataset.valid.labels.to(classifier.device)
        fit_scale(member, outputs, density.factors(valid_selected), labels, classifier.spec.prior)


def fit_rule(classifier: Classifier, dataset: Dataset, options: Options) -> Prediction:
    """Returns the answers for the validation images, under the new rule."""
    classifier.rule = Rule()
    answers = classifier.predict(dataset.valid.images, options.valid_batch_size)
    return set_rule(classifier, answers, dataset.valid.labels, dataset, options)


def set_rule(
    classifier: Classifier, answers: Prediction, labels: Tensor, dataset: Dataset, options: Options
) -> Prediction:
    """From the answers for held-out images, under no rule. Returns them under the new one."""
    classifier.valid_uncertainty = answers.uncertainty.sort().values
    classifier.coverage = options.coverage
    doubt = min(options.doubt, _limit_for_mistakes(answers, options.refused_mistakes))
    limits = [doubt] * len(dataset.class_names)
    if options.balance and options.guard_rare:
        for label, limit in _limits_for_common_classes(answers, labels, dataset).items():
            limits[label] = min(limit, doubt)
    classifier.rule = Rule(classifier.threshold_for(options.coverage), limits if min(limits) < 1 else None)
    return classifier.rule.applied(answers)


def _limit_for_mistakes(answers: Prediction, share: float) -> float:
    """It refuses that share of the mistakes that the model expects, which is steadier than a count of a few."""
    if not share:
        return 1.0
    doubts, order = answers.doubt.sort()
    evidence = answers.evidence[order].double() + 1e-30
    expected = (1 - evidence.amax(1) / evidence.sum(1)).cumsum(0)
    answered = max(int((expected <= (1 - share) * expected[-1]).sum()), math.ceil(FEWEST_ANSWERED * len(doubts)))
    return max(float(doubts[answered - 1]) * MARGIN, NO_AMBIGUITY)


def _features(read: Callable[[Tensor], Features], network: Network, part: ImageSet, batch_size: int) -> Features:
    batches = network.batches_of(network.inputs_of(part.images), batch_size)
    features, selected = zip(*map(read, batches), strict=True)
    return torch.cat(features), torch.cat(selected)


def fit_scale(
    member: Member[Any], outputs: Tensor, factors: Factors, labels: Tensor, prior: float, weights: Tensor | None = None
) -> None:
    """Minimise the (weighted) validation NLL over the outputs' scale and shift by a pattern search."""

    def nll_at(point: Tensor) -> float:
        member.calibration.copy_(torch.stack([point[0].exp(), point[1]]))
        probability = Opinion(member.evidence(outputs, factors), prior, dim=-1).probability.mean(0)
        losses = -probability.gather(1, labels.unsqueeze(1))[:, 0].log()
        return float(losses.mean() if weights is None else losses @ weights / weights.sum())

    moves = torch.tensor(FIRST_MOVES, dtype=torch.float32)
    limit = moves.new_tensor(LIMITS) * min(1.0, len(labels) / IMAGES_FOR_FULL_LIMITS)
    best = moves.new_zeros(2)
    lowest = nll_at(best)
    while moves.max() > SMALLEST_MOVE:
        candidates = (best + moves).clamp(-limit, limit)
        losses = [nll_at(candidate) for candidate in candidates]
        if min(losses) < lowest - 1e-7:
            lowest = min(losses)
            best = candidates[losses.index(lowest)]
        else:
            moves = moves / 2
    nll_at(best)  # which leaves it set


def _limits_for_common_classes(answers: Prediction, labels: Tensor, dataset: Dataset) -> dict[int, float]:
    """A dozen images cannot show how far their class reaches, so a common class is answered only where it is surest."""
    counts = dataset.training_counts().tolist()
    rarest = min(count for count in counts if count)
    limits = {}
    for label, count in enumerate(counts):
        if rarest < RARE_IMAGES and count > max(RARE_IMAGES, RARITY * rarest) and label in labels:
            doubts = answers.doubts[labels == label, label].clamp_min(BEYOND_DOUBT)
            limits[label] = float(doubts.log().quantile(torch.linspace(*SUREST_SHARES, 9)).mean().exp()) * MARGIN
    if limits:
        say(
            f"A class with only {rarest} training images may look like a common one, so those are answered only where "
            "the model is surest. More images of it end that, and so does guard_rare=false."
        )
    return limits
