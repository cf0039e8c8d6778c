"""Losses of an opinion against a one-hot target y: shapes [..., K] in, one value per example out.

The first four are from Sensoy, Kaplan and Kandemir (2018), arXiv:1806.01768.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from edl.core.opinion import Opinion
from edl.core.special import dirichlet_term

Loss = Callable[[Opinion, Tensor], Tensor]

FISHER_WEIGHT = 0.005  # of the log determinant in `fisher_loss`
SERIES_BELOW = 3e-3  # the KL comes from a series below this much misleading evidence, as a fraction of the prior


def max_likelihood_loss(opinion: Opinion, target: Tensor) -> Tensor:
    """Σ y (ln S − ln α): the negative log of the marginal likelihood."""
    return -(target * opinion.probability.log()).sum(-1)


def cross_entropy_bayes_risk(opinion: Opinion, target: Tensor) -> Tensor:
    """Σ y (ψ(S) − ψ(α)): the cross-entropy, averaged over the Dirichlet."""
    return (target * (opinion.strength.digamma().unsqueeze(-1) - opinion.alpha.digamma())).sum(-1)


def squared_error_bayes_risk(opinion: Opinion, target: Tensor) -> Tensor:
    """Σ (y − p)² + p (1 − p) / (S + 1): the squared error, averaged over the Dirichlet."""
    return _error_and_variance(opinion, target).sum(-1)


def kl_divergence(opinion: Opinion, target: Tensor) -> Tensor:
    """KL(Dir(α̃) ‖ Dir(prior)), where α̃ is α without the true class's evidence."""
    prior = opinion.reference
    n_classes = opinion.n_classes
    misleading = (1 - target) * (opinion.evidence if opinion.prior else opinion.alpha - prior)
    alpha = misleading + prior
    strength = alpha.sum(-1)
    normalisers = (
        strength.lgamma() - alpha.lgamma().sum(-1) + n_classes * math.lgamma(prior) - math.lgamma(n_classes * prior)
    )
    expectation = (misleading * (alpha.digamma() - strength.digamma().unsqueeze(-1))).sum(-1)
    divergence = normalisers + expectation
    if alpha.dtype != torch.float64:
        divergence = _stable_kl(alpha, prior)
    return _exact_near_zero(divergence, misleading, prior)


def squared_error_loss(opinion: Opinion, target: Tensor) -> Tensor:
    """Σ (y − p)², without the variance: R-EDL and Re-EDL (Chen, Gao and Xu 2024)."""
    return (target - opinion.probability).square().sum(-1)


def fisher_loss(opinion: Opinion, target: Tensor) -> Tensor:
    """The squared-error risk weighted by ψ₁(α), less the Fisher matrix's log determinant: I-EDL (Deng et al. 2023)."""
    information = opinion.alpha.polygamma(1)
    coupling = 1 - opinion.strength.polygamma(1) * information.reciprocal().sum(-1)
    log_determinant = information.log().sum(-1) + coupling.clamp_min(1e-15).log()
    return (_error_and_variance(opinion, target) * information).sum(-1) - FISHER_WEIGHT * log_determinant


def correct_evidence_loss(opinion: Opinion, target: Tensor) -> Tensor:
    """Maximum likelihood − u ln e for the true class, u held constant: RED (Pandey and Yu 2023).

    With exponential evidence ln e is the output itself, so an example with no evidence still has a gradient.
    """
    log_evidence = ((target * opinion.evidence).sum(-1) + 1e-30).log()
    return max_likelihood_loss(opinion, target) - opinion.uncertainty.detach() * log_evidence


def outlier_loss(opinion: Opinion) -> Tensor:
    """−ln u, for inputs that belong to no class: zero only when there is no evidence.

    A softmax, whose prior is 0, is pushed towards uniform probabilities instead: outlier exposure (Hendrycks et al.
    2019).
    """
    if not opinion.prior:
        return -(opinion.n_classes * opinion.probability).log().mean(-1)
    return (opinion.evidence.mean(-1) / opinion.reference).log1p()


def _error_and_variance(opinion: Opinion, target: Tensor) -> Tensor:
    p = opinion.probability
    return (target - p).square() + p * (1 - p) / (opinion.strength.unsqueeze(-1) + 1)


def _stable_kl(alpha: Tensor, prior: float) -> Tensor:
    """Compute the KL in float32, where its terms of size α ln α would cancel. `dirichlet_term` has no such terms."""
    n_classes = alpha.shape[-1]
    constant = n_classes * math.lgamma(prior) - math.lgamma(n_classes * prior)
    return dirichlet_term(alpha.sum(-1), n_classes * prior) - dirichlet_term(alpha, prior).sum(-1) + constant


def _exact_near_zero(divergence: Tensor, misleading: Tensor, prior: float) -> Tensor:
    """Replace a KL near zero, where its terms cancel to rounding noise, by a series that is right to third order.

    The gradient stays that of `divergence`, which is accurate there.
    """
    with torch.no_grad():
        n_classes = misleading.shape[-1]
        total = misleading.sum(-1)
        per_class = misleading.square() * (prior + misleading * (2 / 3)).polygamma(1)
        series = (per_class.sum(-1) - total.square() * (n_classes * prior + total * (2 / 3)).polygamma(1)) / 2
        value = torch.where(misleading.abs().sum(-1) < SERIES_BELOW * prior, series, divergence)
    return value + (divergence - divergence.detach())


# Filled by `@edl.register("statistic")`. A statistic is called like a loss, but is only logged.
STATISTICS: dict[str, Loss] = {}
LOSSES: dict[str, Loss] = {
    "squared_error_bayes_risk": squared_error_bayes_risk,
    "max_likelihood_loss": max_likelihood_loss,
    "cross_entropy_bayes_risk": cross_entropy_bayes_risk,
    "squared_error_loss": squared_error_loss,
    "fisher_loss": fisher_loss,
    "correct_evidence_loss": correct_evidence_loss,
}
