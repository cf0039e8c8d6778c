"""Checks of the evidence function, the loss and the statistics, made before a run's folder is created."""

import torch
from torch import Tensor

from edl.core.evidence import EVIDENCE_FUNCTIONS
from edl.core.losses import LOSSES, STATISTICS, Loss
from edl.core.opinion import Opinion
from edl.errors import UserError
from edl.runs.options import Options
from edl.user_code import explain_failure, require_shape, with_arguments

EVIDENCE_CONTRACT = "map outputs [N, K] to evidence [N, K] of 0 or more"
LOSS_CONTRACT = "map an Opinion and a one-hot target [N, K] to a value for each image, [N]"


def check_parts(options: Options, n_classes: int) -> None:
    """Run the parts on a synthetic batch, and refuse any with a wrong shape, bad evidence or no gradient."""
    count = n_classes + 1  # N differs from K, which exposes a sum over the wrong dimension
    outputs = torch.linspace(-4, 4, count * n_classes, dtype=torch.float64).view(count, -1).requires_grad_()
    target = torch.eye(n_classes, dtype=torch.float64)[torch.arange(count) % n_classes]

    to_evidence = with_arguments(EVIDENCE_FUNCTIONS[options.outputs_to_evidence], "outputs_to_evidence", options.own)
    loss_func = with_arguments(LOSSES[options.loss_func], "loss_func", options.own)

    name = f"outputs_to_evidence={options.outputs_to_evidence}"
    with explain_failure(name, f"It must {EVIDENCE_CONTRACT}."):
        evidence = to_evidence(outputs)
    require_shape(name, evidence, [count, n_classes], EVIDENCE_CONTRACT)
    if not ((evidence >= 0) & evidence.isfinite()).all():
        fault = "gives negative or non-finite evidence for outputs from -4 to 4"
        raise UserError(f"{name} {fault}. It must {EVIDENCE_CONTRACT}.")
    _require_gradient(name, evidence)

    opinion = Opinion(evidence, options.prior)
    for name, statistic in STATISTICS.items():
        _values_of(f"The statistic {name}", statistic, opinion, target)
    name = f"loss_func={options.loss_func}"
    _require_gradient(name, _values_of(name, loss_func, opinion, target))


def _values_of(name: str, part: Loss, opinion: Opinion, target: Tensor) -> Tensor:
    with explain_failure(name, f"It must {LOSS_CONTRACT}."):
        values = part(opinion, target)
    require_shape(name, values, [len(target)], LOSS_CONTRACT)
    return values


def _require_gradient(name: str, values: Tensor) -> None:
    if not values.requires_grad:
        raise UserError(
            f"{name} passes no gradient, so nothing would be learnt. Use only torch operations, and do not detach."
        )
