"""Warnings about runs that are not going to learn."""

from edl.core.opinion import Opinion
from edl.options import Options

MANY_CLASSES = 40
SETTLING_STEPS = 10
CURE = (
    "Try outputs_to_evidence=exp loss_func=max_likelihood_loss kl_div_coef_schedule=0, "
    "which is --config many_classes, or a lower optimizer.learning_rate."
)


def share_without_evidence(opinion: Opinion) -> float:
    """The share of examples with next to no evidence for any class. With ReLU they pass no gradient."""
    return float((opinion.evidence.amax(-1) < 0.05 * opinion.reference).double().mean())


def advice_before(options: Options, n_classes: int) -> str | None:
    kl_weight = max(value for _, value in options.kl_div_coef_schedule)
    if n_classes >= MANY_CLASSES and kl_weight * n_classes > 1:
        return (
            f"With {n_classes} classes the KL term (weight up to {kl_weight:g}) outweighs the data, "
            f"and evidence is likely to collapse to zero. {CURE}"
        )
    return None


def advice_during(without_evidence: float, step: int) -> str | None:
    if step >= SETTLING_STEPS and without_evidence > 0.25:
        return (
            f"Evidence has collapsed: {without_evidence:.0%} of training images get none, and so teach little. {CURE}"
        )
    return None
