"""Metrics of calibration, OOD detection and selective classification.

A larger score always means more uncertain. Ties are never broken by the order of the inputs.
"""

import math

import torch
from torch import Tensor

ECE_BINS = 15


def negative_log_likelihood(probabilities: Tensor, labels: Tensor) -> float:
    return float(-probabilities.double().gather(1, labels.unsqueeze(1)).clamp_min(1e-38).log().mean())


def brier_score(probabilities: Tensor, labels: Tensor) -> float:
    target = torch.nn.functional.one_hot(labels, probabilities.shape[1])
    return float((probabilities.double() - target).square().sum(1).mean())


def reliability(confidence: Tensor, correct: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the count, mean confidence and accuracy of each non-empty confidence bin (low, high]."""
    bins = ((confidence.double() * ECE_BINS).ceil().long() - 1).clamp(0, ECE_BINS - 1)
    counts = bins.bincount(torch.ones_like(confidence).double(), ECE_BINS)
    confidences = bins.bincount(confidence.double(), ECE_BINS)
    hits = bins.bincount(correct.double(), ECE_BINS)
    occupied = counts > 0
    return counts[occupied], (confidences / counts)[occupied], (hits / counts)[occupied]


def expected_calibration_error(confidence: Tensor, correct: Tensor) -> float:
    counts, confidences, accuracies = reliability(confidence, correct)
    return float((counts * (confidences - accuracies).abs()).sum() / counts.sum())


def auroc(negatives: Tensor, positives: Tensor) -> float:
    """Return the area under the ROC curve: the chance that a positive outscores a negative, a tie counting half.

    It is NaN without both. scikit-learn has this and the next, but takes longer to import than a run takes to score.
    """
    if not (len(negatives) and len(positives)):
        return math.nan
    negatives, positives = _sorted(negatives), _sorted(positives)
    below = torch.searchsorted(negatives, positives) + torch.searchsorted(negatives, positives, right=True)
    return float(below.double().mean() / (2 * len(negatives)))


def average_precision(negatives: Tensor, positives: Tensor) -> float:
    """Return the area under the precision-recall curve (AUPR): the mean precision at each positive's score."""
    negatives, positives = _sorted(negatives), _sorted(positives)
    true_positives = len(positives) - torch.searchsorted(positives, positives)
    false_positives = len(negatives) - torch.searchsorted(negatives, positives)
    return float((true_positives.double() / (true_positives + false_positives)).mean())


def misclassification_auroc(scores: Tensor, correct: Tensor) -> float:
    """Return the chance that an error outscores a right answer."""
    return auroc(scores[correct], scores[~correct])


def _sorted(scores: Tensor) -> Tensor:
    """Sort scores, with NaN ranked highest."""
    return scores.double().nan_to_num(nan=torch.finfo(torch.float64).max).sort().values


def false_positive_rate_at_95(in_distribution: Tensor, ood: Tensor) -> float:
    """Return FPR95: the share of OOD scores accepted by the threshold that accepts 95% of in-distribution ones."""
    threshold = in_distribution.sort().values[math.ceil(0.95 * len(in_distribution) - 1e-9) - 1]
    return float((ood <= threshold).double().mean())


def risk_coverage_area(scores: Tensor, correct: Tensor) -> float:
    """Return the AURC: the error rate of the k lowest scores, averaged over k. Ties share their errors evenly."""
    _, group, sizes = scores.unique(return_inverse=True, return_counts=True)
    errors = (group.bincount((~correct).double()) / sizes).repeat_interleave(sizes)
    return float((errors.cumsum(0) / torch.arange(1, len(errors) + 1)).mean())
