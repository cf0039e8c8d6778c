"""What is fitted after training: the density, the outputs' scale and shift, and the decision rule for "unknown"."""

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

Features = tuple[Tensor, Tensor]  # the network's features, and those that the density uses

# `fit_scale` searches over pairs of (log scale, shift) of the outputs.
FIRST_MOVES = [[0.5, 0.0], [-0.5, 0.0], [0.0, 1.5], [0.0, -1.5]]
SMALLEST_MOVE = 0.03
LIMITS = [5.0, 3.0]  # an unbounded shift would gain a little likelihood by giving evidence to OOD inputs too
IMAGES_FOR_FULL_LIMITS = 1000  # fewer get tighter limits: a few, all correct, would ask for infinite confidence

RARE_IMAGES = 30  # a rare class has fewer training images than this
COMMON_RATIO = 5  # a common class has over this many times the images of the rarest
# The range of quantiles of a common class's doubt that is averaged for its limit. One quantile would be noisier.
COMMON_QUANTILES = (0.67, 0.83)
MIN_DOUBT = 3e-7  # a smaller doubt counts as this much

# The limit that `refused_mistakes` sets keeps at least this coverage, and is never below this doubt.
MIN_COVERAGE = 0.75
MIN_DOUBT_LIMIT = 0.05


@torch.no_grad()
def fit_density_and_scale(classifier: Classifier, dataset: Dataset, options: Options) -> None:
    """Fit the density on training features and, with `calibrate`, the outputs' scale on validation data."""
    member = classifier.eval().member
    density = member.density
    if not (options.calibrate or density.training_images):
        return
    network, size = member.network, options.valid_batch_size
    valid_features, valid_selected = _features(member.read, network, dataset.valid, size)
    if density.training_images:
        sample = dataset.train[:: max(1, len(dataset.train) // density.training_images)]
        # One view is enough to model each class. The typical distance comes from all views of the validation images.
        _, selected = _features(partial(density.read, network), network, sample, size)
        density.fit(selected, sample.labels.to(classifier.device), valid_selected)
    if options.calibrate:
        outputs = network.outputs(valid_features, member.masks)
        labels = dataset.valid.labels.to(classifier.device)
        fit_scale(member, outputs, density.factors(valid_selected), labels, classifier.spec.prior)


def fit_rule(classifier: Classifier, dataset: Dataset, options: Options) -> Prediction:
    """Set the decision rule on the validation set, and return the validation predictions under that rule."""
    classifier.rule = Rule()
    predictions = classifier.predict(dataset.valid.images, options.valid_batch_size)
    return set_rule(classifier, predictions, dataset.valid.labels, dataset, options)


def set_rule(
    classifier: Classifier, predictions: Prediction, labels: Tensor, dataset: Dataset, options: Options
) -> Prediction:
    """Set the decision rule from held-out predictions made without one, and return them with the rule applied."""
    classifier.valid_uncertainty = predictions.uncertainty.sort().values
    classifier.coverage = options.coverage
    doubt = min(options.doubt, _limit_for_mistakes(predictions, options.refused_mistakes))
    limits = [doubt] * len(dataset.class_names)
    if options.balance and options.guard_rare:
        for label, limit in _limits_for_common_classes(predictions, labels, dataset).items():
            limits[label] = min(limit, doubt)
    classifier.rule = Rule(classifier.threshold_for(options.coverage), limits if min(limits) < 1 else None)
    return classifier.rule.apply(predictions)


def _limit_for_mistakes(predictions: Prediction, share: float) -> float:
    """Return the limit on doubt that rejects this share of the errors.

    It uses the errors that the model itself expects, which is less noisy than counting the few real ones.
    """
    if not share:
        return 1.0
    doubts, order = predictions.doubt.sort()
    evidence = predictions.evidence[order].double() + 1e-30
    expected_errors = (1 - evidence.amax(1) / evidence.sum(1)).cumsum(0)
    within_budget = int((expected_errors <= (1 - share) * expected_errors[-1]).sum())
    answered = max(within_budget, math.ceil(MIN_COVERAGE * len(doubts)))
    return max(float(doubts[answered - 1]) * MARGIN, MIN_DOUBT_LIMIT)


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
    nll_at(best)  # leaves the best point in `member.calibration`


def _limits_for_common_classes(predictions: Prediction, labels: Tensor, dataset: Dataset) -> dict[int, float]:
    """Return a strict limit on doubt for each common class, by label, if some class is very rare.

    A dozen images cannot show how far the rare class extends, so a common class is accepted only at high confidence.
    """
    counts = dataset.training_counts().tolist()
    rarest = min(count for count in counts if count)
    limits = {}
    for label, count in enumerate(counts):
        if rarest < RARE_IMAGES and count > max(RARE_IMAGES, COMMON_RATIO * rarest) and label in labels:
            doubts = predictions.doubts[labels == label, label].clamp_min(MIN_DOUBT)
            log_quantiles = doubts.log().quantile(torch.linspace(*COMMON_QUANTILES, 9))
            limits[label] = float(log_quantiles.mean().exp()) * MARGIN
    if limits:
        say(
            f"A class with only {rarest} training images may look like a common one, so common classes are accepted "
            "only at high confidence. To turn that off, add images of the rare class, or set guard_rare=false."
        )
    return limits
