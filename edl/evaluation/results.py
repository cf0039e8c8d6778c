"""The figures of `results.json`, as fractions."""

from torch import Tensor

from edl.core.opinion import Opinion
from edl.core.prediction import Prediction
from edl.evaluation import metrics

Figures = dict[str, float]


def familiar_figures(prediction: Prediction, labels: Tensor) -> Figures:
    correct, u = prediction.label == labels, prediction.uncertainty.double()
    return {
        "images": len(labels),
        "accuracy": float(correct.double().mean()),
        "nll": metrics.negative_log_likelihood(prediction.probabilities, labels),
        "brier": metrics.brier_score(prediction.probabilities, labels),
        "ece": metrics.expected_calibration_error(prediction.probabilities.amax(1), correct),
        "mistake_auroc": metrics.auroc(prediction.score[correct], prediction.score[~correct]),
        "aurc": metrics.risk_coverage_area(prediction.score, correct),
        "coverage": float((~prediction.unknown).double().mean()),
        "accuracy_when_answered": float(correct[~prediction.unknown].double().mean()),
        "u_right": float(u[correct].mean()),
        "u_wrong": float(u[~correct].mean()),
        "median_u": float(u.median()),
        **({} if prediction.candidates is None else _of_candidates(prediction.candidates, labels)),
        "no_evidence": float((prediction.unknown & Opinion(prediction.evidence).is_vacuous).double().mean()),
    }


def _of_candidates(candidates: Tensor, labels: Tensor) -> Figures:
    covered = candidates.gather(1, labels.unsqueeze(1)).double().mean()
    return {"among_candidates": float(covered), "candidates": float(candidates.sum(1).double().mean())}


def class_counts(prediction: Prediction, labels: Tensor, names: list[str]) -> dict[str, dict[str, int]]:
    correct, answered = prediction.label == labels, ~prediction.unknown
    columns = {
        "images": labels,
        "right": labels[correct],
        "answered": labels[answered],
        "answered_wrongly": labels[answered & ~correct],
        "predicted": prediction.label,
    }
    counts = {key: values.bincount(minlength=len(names)).tolist() for key, values in columns.items()}
    return {name: {key: counts[key][number] for key in columns} for number, name in enumerate(names)}


def unfamiliar_figures(familiar: Prediction, unfamiliar: Prediction) -> Figures:
    return {
        "images": len(unfamiliar),
        "auroc": metrics.auroc(familiar.score, unfamiliar.score),
        "aupr_unfamiliar_positive": metrics.average_precision(familiar.score, unfamiliar.score),
        "aupr_familiar_positive": metrics.average_precision(-unfamiliar.score, -familiar.score),
        "fpr_at_95": metrics.false_positive_rate_at_95(familiar.score, unfamiliar.score),
        "unknown": float(unfamiliar.unknown.double().mean()),
        "median_u": float(unfamiliar.uncertainty.median()),
    }
