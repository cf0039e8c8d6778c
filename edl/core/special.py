"""Combinations of ln Γ and ψ whose large terms cancel. For a large x, each comes from an asymptotic series."""

import math

import torch
from torch import Tensor

SERIES_FROM = 10  # above this x, the series are right to 1e-14
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)  # B₂, B₄, ..., B₁₂


def digamma_minus_log(x: Tensor) -> Tensor:
    """ψ(x + 1) − ln x, which tends to 1 / 2x."""
    is_large, small, large = _small_and_large(x)
    series = (0.5 - _odd_powers(large, [b / (2 * n) for n, b in enumerate(BERNOULLI, 1)])) / large
    return torch.where(is_large, series, (small + 1).digamma() - small.log())


def dirichlet_term(x: Tensor, c: float) -> Tensor:
    """ln Γ(x) − (x − c) ψ(x) + x, which grows only as (c − ½) ln x. A Dirichlet's entropy and KL are sums of these."""
    is_large, small, large = _small_and_large(x)
    of_gamma = _odd_powers(large, [b / (2 * n * (2 * n - 1)) for n, b in enumerate(BERNOULLI, 1)])
    of_digamma = (1 - c / large) * (0.5 + _odd_powers(large, [b / (2 * n) for n, b in enumerate(BERNOULLI, 1)]))
    series = (c - 0.5) * large.log() + math.log(2 * math.pi) / 2 + of_gamma + of_digamma
    return torch.where(is_large, series, small.lgamma() - (small - c) * small.digamma() + small)


def _small_and_large(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return where the series applies, and a copy of x for each branch on which its gradient is finite everywhere."""
    is_large = x > SERIES_FROM
    return is_large, x.masked_fill(is_large, SERIES_FROM), x.masked_fill(~is_large, SERIES_FROM)


def _odd_powers(x: Tensor, coefficients: list[float]) -> Tensor:
    """c₁ / x + c₂ / x³ + c₃ / x⁵ + ..., by Horner's rule."""
    inverse = x.reciprocal()
    inverse_square = inverse.square()
    total = torch.zeros_like(x)
    for coefficient in reversed(coefficients):
        total = total * inverse_square + coefficient
    return total * inverse
