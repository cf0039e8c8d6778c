"""The metrics in `results.json`. Shares are fractions, not percentages."""

import torch
from torch import Tensor

from edl.core.opinion import Opinion
from edl.core.prediction import Prediction
from edl.evaluation import metrics

MetricValues = dict[str, float]


def selective_metrics(correct: Tensor, unknown: Tensor, confidence: Tensor, uncertainty: Tensor) -> MetricValues:
    """Return the metrics of any model that can abstain. Each argument has a value for each input."""
    return {
        "images": len(correct),
        "accuracy": float(correct.double().mean()),
        "coverage": float((~unknown).double().mean()),
        "accuracy_when_answered": float(correct[~unknown].double().mean()),
        "ece": metrics.expected_calibration_error(confidence, correct),
        "u_right": float(uncertainty.double()[correct].mean()),
        "u_wrong": float(uncertainty.double()[~correct].mean()),
    }


def classification_metrics(prediction: Prediction, labels: Tensor) -> MetricValues:
    """Return a classifier's metrics on labelled, in-distribution images."""
    correct, probabilities = prediction.label == labels, prediction.probabilities
    values = selective_metrics(correct, prediction.unknown, probabilities.amax(1), prediction.uncertainty)
    values |= {
        "nll": metrics.negative_log_likelihood(probabilities, labels),
        "brier": metrics.brier_score(probabilities, labels),
        "mistake_auroc": metrics.misclassification_auroc(prediction.score, correct),
        "aurc": metrics.risk_coverage_area(prediction.score, correct),
        "median_u": float(prediction.uncertainty.double().median()),
        "no_evidence": float((prediction.unknown & Opinion(prediction.evidence).is_vacuous).double().mean()),
    }
    if prediction.candidates is not None:
        values |= _conformal_set_metrics(prediction.candidates, labels)
    return values


def rejection_counts(prediction: Prediction) -> dict[str, int]:
    """Count the unknowns by the test that rejected them. An image without evidence never reaches the threshold."""
    no_evidence = prediction.unknown & Opinion(prediction.evidence).is_vacuous
    is_ambiguous = torch.tensor([reason == "ambiguous" for reason in prediction.reason])
    return {
        "no_evidence": int((no_evidence & ~is_ambiguous).sum()),
        "threshold": int((prediction.unknown & ~no_evidence & ~is_ambiguous).sum()),
        "doubt": int(is_ambiguous.sum()),
    }


def _conformal_set_metrics(candidates: Tensor, labels: Tensor) -> MetricValues:
    """Return how often the conformal set holds the true class, and its mean size."""
    covered = candidates.gather(1, labels.unsqueeze(1)).double().mean()
    return {"among_candidates": float(covered), "candidates": float(candidates.sum(1).double().mean())}


def group_counts(groups: Tensor, names: list[str], correct: Tensor, unknown: Tensor) -> dict[str, dict[str, int]]:
    """Count the right, answered and wrongly answered inputs of each group. `groups` are indices into `names`."""
    members = {
        "images": groups,
        "right": groups[correct],
        "answered": groups[~unknown],
        "answered_wrongly": groups[~unknown & ~correct],
    }
    counts = {key: values.bincount(minlength=len(names)).tolist() for key, values in members.items()}
    return {name: {key: counts[key][number] for key in counts} for number, name in enumerate(names)}


def class_counts(prediction: Prediction, labels: Tensor, names: list[str]) -> dict[str, dict[str, int]]:
    """Return `group_counts` for the true classes, and how often each class was predicted."""
    counts = group_counts(labels, names, prediction.label == labels, prediction.unknown)
    for name, predicted in zip(names, prediction.label.bincount(minlength=len(names)).tolist(), strict=True):
        counts[name]["predicted"] = predicted
    return counts


def ood_metrics(in_distribution: Prediction, ood: Prediction) -> MetricValues:
    return {
        "images": len(ood),
        "auroc": metrics.auroc(in_distribution.score, ood.score),
        "aupr_unfamiliar_positive": metrics.average_precision(in_distribution.score, ood.score),
        "aupr_familiar_positive": metrics.average_precision(-ood.score, -in_distribution.score),
        "fpr_at_95": metrics.false_positive_rate_at_95(in_distribution.score, ood.score),
        "unknown": float(ood.unknown.double().mean()),
        "median_u": float(ood.uncertainty.median()),
    }
