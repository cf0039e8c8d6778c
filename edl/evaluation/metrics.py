"""Figures of merit. Every score follows one contract: larger means less familiar. Ties are never broken by order."""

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
    """The count, mean confidence and accuracy of each occupied bin (low, high]."""
    bins = ((confidence.double() * ECE_BINS).ceil().long() - 1).clamp(0, ECE_BINS - 1)
    counts, confidences, hits = (
        bins.bincount(weights.double(), ECE_BINS) for weights in (torch.ones_like(confidence), confidence, correct)
    )
    occupied = counts > 0
    return counts[occupied], (confidences / counts)[occupied], (hits / counts)[occupied]


def expected_calibration_error(confidence: Tensor, correct: Tensor) -> float:
    counts, confidences, accuracies = reliability(confidence, correct)
    return float((counts * (confidences - accuracies).abs()).sum() / counts.sum())


def auroc(negatives: Tensor, positives: Tensor) -> float:
    """Return the area under the ROC curve of scores that should be higher for the positives."""
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(*_labels_and_scores(negatives, positives)))


def average_precision(negatives: Tensor, positives: Tensor) -> float:
    """Return the area under the precision-recall curve (AUPR)."""
    from sklearn.metrics import average_precision_score

    return float(average_precision_score(*_labels_and_scores(negatives, positives)))


def misclassification_auroc(scores: Tensor, correct: Tensor) -> float:
    """Return the chance that an error outscores a right answer, a tie counting half. NaN without both.

    Every training run ends with this, so it does not use scikit-learn, whose import takes over a second.
    """
    right, wrong = scores[correct].sort().values, scores[~correct]
    if not (len(right) and len(wrong)):
        return math.nan
    below = torch.searchsorted(right, wrong) + torch.searchsorted(right, wrong, right=True)
    return float(below.double().mean() / (2 * len(right)))


def _labels_and_scores(negatives: Tensor, positives: Tensor) -> tuple[Tensor, Tensor]:
    scores = torch.cat([negatives, positives]).nan_to_num(nan=torch.finfo(positives.dtype).max)
    return torch.arange(len(scores)) >= len(negatives), scores


def false_positive_rate_at_95(familiar: Tensor, unfamiliar: Tensor) -> float:
    """The share of unfamiliar inputs let through by the threshold that keeps 95% of familiar ones."""
    threshold = familiar.sort().values[math.ceil(0.95 * len(familiar) - 1e-9) - 1]
    return float((unfamiliar <= threshold).double().mean())


def risk_coverage_area(scores: Tensor, correct: Tensor) -> float:
    """The error rate among the k most familiar, averaged over k. Tied inputs share their errors evenly."""
    _, group, sizes = scores.unique(return_inverse=True, return_counts=True)
    errors = (group.bincount((~correct).double()) / sizes).repeat_interleave(sizes)
    return float((errors.cumsum(0) / torch.arange(1, len(errors) + 1)).mean())
