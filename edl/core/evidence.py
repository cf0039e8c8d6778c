"""Functions that turn a network's outputs z into evidence e ≥ 0."""

from collections.abc import Callable

import torch
from torch import Tensor

EvidenceFunction = Callable[[Tensor], Tensor]

EXP_LIMIT = 30.0  # the output z above which `exp` stops growing exponentially
LOWEST_LOG_TOTAL = -12.0  # the ln Σe below which `proportional_exp` stops falling exponentially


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
    """e = exp z, but Σe changes only logarithmically at either extreme. So e is always in the softmax's proportions."""
    outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
    log_total = outputs.logsumexp(-1, keepdim=True)
    total = exp(log_total.clamp(min=LOWEST_LOG_TOTAL)) / (1 + (LOWEST_LOG_TOTAL - log_total).relu().log1p())
    return outputs.softmax(-1) * total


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
