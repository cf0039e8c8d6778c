"""A Dirichlet opinion: the class probabilities, beliefs and uncertainty that follow from evidence."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import torch
from torch import Tensor

from edl.core.prediction import NEGLIGIBLE_EVIDENCE, Prediction
from edl.core.special import digamma_minus_log, dirichlet_term
from edl.errors import UserError

# Keeps alpha positive under a prior of zero, or one so small that the ONNX exporter drops it from the sum.
SMALLEST_ALPHA = 1e-12
NEGATIVE_EVIDENCE = "Evidence is negative. Pass the network's outputs through relu, softplus or exp first."


def precise(values: Tensor) -> Tensor:
    """Widen to float64 where the device has it: the losses subtract large, nearly equal numbers."""
    return values.float() if values.device.type == "mps" else values.double()


@dataclass(frozen=True)
class Opinion:
    """Dir(α) with α = evidence + prior. `dim` is the class axis, and is optional for shapes [N, K] and [K].

    Sensoy, Kaplan and Kandemir (2018) fix the prior at 1. With a prior of 0 the probabilities of exponential evidence
    are a softmax; belief and uncertainty are then measured against a prior of 1.
    """

    evidence: Tensor
    prior: float = 1.0
    _: KW_ONLY
    dim: int | None = None
    # Refuse negative evidence. That check would make a GPU wait, so there such evidence gives u = NaN instead.
    validate: bool = True

    def __post_init__(self) -> None:
        evidence = self.evidence
        if not -evidence.ndim <= self._axis < evidence.ndim:
            raise UserError(f"Evidence of shape {list(evidence.shape)} has no dim={self._axis}. Give the class axis.")
        if self.dim is None and evidence.ndim > 2:
            raise UserError(
                f"Evidence of shape {list(evidence.shape)} could have its classes on several axes. "
                "Give dim=1 for [B, K, ...], as the losses take it, or dim=-1 for classes last."
            )
        # A graph that is being traced cannot branch on values.
        if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
            return
        if self.validate and evidence.device.type == "cpu" and (evidence < 0).any():
            raise UserError(NEGATIVE_EVIDENCE)

    @property
    def n_classes(self) -> int:
        return self.evidence.shape[self._axis]

    @property
    def reference(self) -> float:
        """The prior that belief and uncertainty are measured against: `prior`, or 1 if that is 0."""
        return self.prior or 1.0

    @cached_property
    def alpha(self) -> Tensor:
        return (self.evidence + self.prior).clamp_min(SMALLEST_ALPHA)

    @cached_property
    def strength(self) -> Tensor:
        """S = Σα."""
        return self.alpha.sum(self._axis)

    @cached_property
    def probability(self) -> Tensor:
        """p = α / S, the Dirichlet's mean."""
        return self.alpha / self.strength.unsqueeze(self._axis)

    @property
    def belief(self) -> Tensor:
        """b = e / S, the belief mass of each class."""
        return self.evidence / self._mass.unsqueeze(self._axis)

    @property
    def uncertainty(self) -> Tensor:
        """u = K · prior / S, so that u + Σb = 1."""
        return self.n_classes * self.reference / self._mass

    @property
    def is_vacuous(self) -> Tensor:
        """Whether the evidence for every class is negligible."""
        return self.evidence.amax(self._axis) < NEGLIGIBLE_EVIDENCE * self.reference

    @property
    def entropy(self) -> Tensor:
        """The entropy of p, in nats."""
        return entropy(self.probability, self._axis)

    @property
    def expected_entropy(self) -> Tensor:
        """Σ p (ψ(S + 1) − ψ(α + 1)): the mean entropy of the Dirichlet's samples, read as aleatoric uncertainty."""
        opinion = self._widened
        p = opinion.probability
        # The largest p may round to 1, so its logarithm comes from the sum of the others.
        is_top = torch.arange(self.n_classes, device=p.device) == p.argmax(-1, keepdim=True)
        others = p.masked_fill(is_top, 0).sum(-1, keepdim=True)
        log_p = torch.where(is_top, (-others).log1p(), opinion.alpha.log() - opinion.strength.log().unsqueeze(-1))
        return (-(p * log_p).sum(-1) - opinion.mutual_information).to(self.alpha.dtype)

    @property
    def mutual_information(self) -> Tensor:
        """`entropy` − `expected_entropy`, read as epistemic uncertainty.

        It is computed as Σ p g(α) − g(S) with g(x) = ψ(x + 1) − ln x, since the two entropies cancel for a large S.
        """
        opinion = self._widened
        of_classes = (opinion.probability * digamma_minus_log(opinion.alpha)).sum(-1)
        return (of_classes - digamma_minus_log(opinion.strength)).to(self.alpha.dtype)

    @property
    def differential_entropy(self) -> Tensor:
        """ln B(α) + (S − K) ψ(S) − Σ (α − 1) ψ(α): the spread of the Dirichlet itself, which is greatest at α = 1."""
        opinion = self._widened
        of_classes = dirichlet_term(opinion.alpha, 1).sum(-1)
        return (of_classes - dirichlet_term(opinion.strength, self.n_classes)).to(self.alpha.dtype)

    @property
    def dissonance(self) -> Tensor:
        """Σₖ bₖ Σⱼ bⱼ Bal(bⱼ, bₖ) / Σⱼ bⱼ over j ≠ k: how much the evidence conflicts (Jøsang et al. 2018).

        Bal = 1 − |bⱼ − bₖ| / (bⱼ + bₖ) is 1 for equal beliefs. This takes K² numbers for each input.
        """
        belief = self._widened.belief
        own = belief.unsqueeze(-1)
        others = belief.unsqueeze(-2) * (1 - torch.eye(self.n_classes, dtype=belief.dtype, device=belief.device))
        balance = _ratio(2 * torch.minimum(own, others), own + others)
        return (belief * _ratio((others * balance).sum(-1), others.sum(-1))).sum(-1).to(self.alpha.dtype)

    @cached_property
    def _widened(self) -> "Opinion":
        """This opinion in float64, with the classes last."""
        return Opinion(precise(self.evidence).movedim(self._axis, -1), self.prior, dim=-1, validate=False)

    @property
    def _axis(self) -> int:
        return -1 if self.dim is None else self.dim

    @cached_property
    def _mass(self) -> Tensor:
        """Σe + K · reference, which is S unless the prior is 0."""
        mass = self.evidence.sum(self._axis) + self.n_classes * self.reference
        if not self.validate:
            return mass
        return mass.masked_fill(self.evidence.amin(self._axis) < 0, math.nan)


def _ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Divide, taking 0 / 0 as 0 with a finite gradient."""
    return numerator / denominator.masked_fill(denominator == 0, 1)


def entropy(probability: Tensor, dim: int = -1) -> Tensor:
    return -(probability * probability.clamp_min(1e-30).log()).sum(dim)


def vacuity(opinion: Opinion, probability: Tensor) -> tuple[Tensor, Tensor]:
    """Return the paper's u, and the score −ln Σe, which still ranks inputs after u has rounded to 1."""
    return opinion.uncertainty, -opinion.evidence.sum(-1).clamp_min(torch.finfo(probability.dtype).tiny).log()


def normalised_entropy(opinion: Opinion, probability: Tensor) -> tuple[Tensor, Tensor]:
    """Return the entropy as a fraction of its maximum, as both uncertainty and score. The softmax baselines use it."""
    fraction = (entropy(probability) / math.log(opinion.n_classes)).clamp(0, 1)
    return fraction, fraction


# Each returns an uncertainty in [0, 1], and a score that ranks inputs the same way. Larger means more likely OOD.
UNCERTAINTIES: dict[str, Callable[[Opinion, Tensor], tuple[Tensor, Tensor]]] = {
    "vacuity": vacuity,
    "entropy": normalised_entropy,
}


def prediction_from(evidence: Tensor, outputs: Tensor, prior: float, uncertainty: str) -> Prediction:
    """Pool the evidence [M, N, K] of M ensemble members or dropout samples into a prediction. A plain model has M = 1.

    No decision rule is applied yet: an input is unknown only if it has no evidence, or its result is not finite.
    """
    probabilities = Opinion(evidence, prior, dim=-1, validate=False).probability.mean(0)
    opinion = Opinion(evidence.mean(0), prior, validate=False)
    u, score = UNCERTAINTIES[uncertainty](opinion, probabilities)
    if len(outputs) == 1:  # one network's outputs keep their order after its evidence has rounded to 0
        is_behind = evidence[0] < evidence[0].amax(-1, keepdim=True)
        label = outputs[0].masked_fill(is_behind, -torch.inf).argmax(-1)
    else:
        label = probabilities.argmax(-1)
    if uncertainty == "vacuity":
        belief = opinion.belief
        no_evidence = opinion.is_vacuous
    else:
        belief = probabilities * (1 - u).unsqueeze(-1)
        # A softmax ignores a shift of all its outputs, so small evidence means nothing. Only exactly zero counts.
        no_evidence = opinion.evidence.sum(-1) == 0
    unknown = no_evidence | ~(probabilities.sum(-1) + u).isfinite()
    return Prediction(label, unknown, u.float(), score, probabilities.float(), belief.float(), opinion.evidence.float())
