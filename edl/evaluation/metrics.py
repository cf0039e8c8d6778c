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
    """Return scikit-learn's `y_true` and `y_score`. A score of NaN ranks highest."""
    scores = torch.cat([negatives, positives]).nan_to_num(nan=torch.finfo(positives.dtype).max)
    return torch.arange(len(scores)) >= len(negatives), scores


def false_positive_rate_at_95(in_distribution: Tensor, ood: Tensor) -> float:
    """Return FPR95: the share of OOD scores accepted by the threshold that accepts 95% of in-distribution ones."""
    threshold = in_distribution.sort().values[math.ceil(0.95 * len(in_distribution) - 1e-9) - 1]
    return float((ood <= threshold).double().mean())


def risk_coverage_area(scores: Tensor, correct: Tensor) -> float:
    """Return the AURC: the error rate of the k lowest scores, averaged over k. Ties share their errors evenly."""
    _, group, sizes = scores.unique(return_inverse=True, return_counts=True)
    errors = (group.bincount((~correct).double()) / sizes).repeat_interleave(sizes)
    return float((errors.cumsum(0) / torch.arange(1, len(errors) + 1)).mean())
