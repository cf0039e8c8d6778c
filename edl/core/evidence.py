"""Functions that turn a network's outputs z into evidence e ≥ 0."""

from collections.abc import Callable

import torch
from torch import Tensor

EvidenceFunction = Callable[[Tensor], Tensor]

EXP_LIMIT = 30.0  # the output z above which `exp` stops growing exponentially


def relu(outputs: Tensor) -> Tensor:
    """e = max(z, 0). No gradient reaches a negative output."""
    return outputs.relu()


def softplus(outputs: Tensor) -> Tensor:
    """e = ln(1 + exp z)."""
    return torch.nn.functional.softplus(outputs)


def exp(outputs: Tensor) -> Tensor:
    """e = exp z. Past `EXP_LIMIT` it grows logarithmically: finite, still ordered, and with a gradient."""
    outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
    return outputs.clamp(max=EXP_LIMIT).exp() * (1 + (outputs - EXP_LIMIT).relu().log1p())


def proportional_exp(outputs: Tensor) -> Tensor:
    """e = exp z, with `exp`'s limit applied to Σe. So the evidence stays proportional to the softmax of any outputs."""
    return outputs.softmax(-1) * exp(outputs.logsumexp(-1, keepdim=True))


def gentle_exp(outputs: Tensor) -> Tensor:
    """e = exp(clip(z / 10, ±10)), as in the notebook of the paper's author."""
    return exp((outputs / 10).clamp(-10, 10))


EVIDENCE_FUNCTIONS: dict[str, EvidenceFunction] = {
    "softplus": softplus,
    "relu": relu,
    "exp": exp,
    "gentle_exp": gentle_exp,
    "proportional_exp": proportional_exp,
}
