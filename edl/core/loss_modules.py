"""The losses as `torch.nn` modules, to drop into any network."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from edl.core import losses
from edl.core.opinion import Opinion
from edl.core.targets import as_examples
from edl.errors import UserError


class EvidentialLoss(nn.Module):
    """Base class of the loss modules. Call it with `(evidence, target)`; the target is one-hot or class indices.

    `weight`, `ignore_index` and `reduction` act as in `cross_entropy`. `prior` is the α of a class with no evidence.
    `validate=False` skips the checks of values, which make a GPU wait.
    """

    per_example: ClassVar[losses.Loss]
    weight: Tensor | None

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        prior: float = 1.0,
        validate: bool = True,
    ) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise UserError(f"reduction is {reduction!r}; choose 'mean', 'sum' or 'none'.")
        if not prior >= 0:
            raise UserError(f"prior is {prior}; it must be 0 or more.")
        self.register_buffer("weight", None if weight is None else torch.as_tensor(weight))
        self.ignore_index = ignore_index
        self.reduction = reduction
        self.prior = prior
        self.validate = validate

    def forward(self, evidence: Tensor, target: Tensor) -> Tensor:
        examples = as_examples(evidence, target, self.ignore_index, self.validate)
        opinion = Opinion(examples.evidence, self.prior, dim=-1, validate=False)
        weights = examples.counted.to(examples.evidence.dtype)
        if self.weight is not None:
            if self.weight.shape != (opinion.n_classes,):
                raise UserError(f"weight has shape {list(self.weight.shape)}; give one per class, {opinion.n_classes}.")
            weights = weights * (examples.target * self.weight).sum(-1)

        loss = type(self).per_example(opinion, examples.target) * weights
        if self.reduction == "mean":
            loss = loss.sum() / (weights.sum() if examples.from_indices else loss.numel())
        elif self.reduction == "sum":
            loss = loss.sum()
        return loss.to(torch.promote_types(evidence.dtype, torch.float32))


class MaximumLikelihoodLoss(EvidentialLoss):
    """Σ y (ln S − ln α)."""

    per_example = losses.max_likelihood_loss


class CrossEntropyBayesRisk(EvidentialLoss):
    """Σ y (ψ(S) − ψ(α))."""

    per_example = losses.cross_entropy_bayes_risk


class SquaredErrorBayesRisk(EvidentialLoss):
    """Σ (y − p)² + p (1 − p) / (S + 1)."""

    per_example = losses.squared_error_bayes_risk


class KLDivergenceLoss(EvidentialLoss):
    """KL(Dir(α̃) ‖ Dir(1)): the penalty on evidence for wrong classes."""

    per_example = losses.kl_divergence
