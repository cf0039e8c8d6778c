"""Trying the loss, the evidence function and the statistics on a made-up batch, before a run's folder exists."""

import torch
from torch import Tensor

from edl.core.evidence import EVIDENCE_FUNCTIONS
from edl.core.losses import LOSSES, STATISTICS
from edl.core.opinion import Opinion
from edl.errors import UserError
from edl.models.networks import require_shape
from edl.parts import blamed
from edl.training.session import Session


def check_parts(session: Session) -> None:
    options, n_classes = session.options, len(session.dataset.class_names)
    count = n_classes + 1  # unlike K, so that a sum over the wrong dimension shows
    outputs = torch.linspace(-4, 4, count * n_classes, dtype=torch.float64).view(count, -1).requires_grad_()
    target = torch.eye(n_classes, dtype=torch.float64)[torch.arange(count) % n_classes]

    name, duty = (
        f"outputs_to_evidence={options.outputs_to_evidence}",
        "map outputs [N, K] to evidence [N, K] of 0 or more",
    )
    with blamed(name, f"It must {duty}."):
        evidence = EVIDENCE_FUNCTIONS[options.outputs_to_evidence](outputs)
    require_shape(name, evidence, [count, n_classes], duty)
    if not ((evidence >= 0) & evidence.isfinite()).all():
        raise UserError(f"{name} gives negative or non-finite evidence for outputs from -4 to 4. It must {duty}.")
    _require_gradient(name, evidence)

    duty = "map an Opinion and a one-hot target [N, K] to a value for each image, [N]"
    parts = {f"The statistic {name}": statistic for name, statistic in STATISTICS.items()}
    for name, part in (parts | {f"loss_func={options.loss_func}": LOSSES[options.loss_func]}).items():
        with blamed(name, f"It must {duty}."):
            values = part(Opinion(evidence, options.prior), target)
        require_shape(name, values, [count], duty)
    _require_gradient(name, values)


def _require_gradient(name: str, values: Tensor) -> None:
    if not values.requires_grad:
        raise UserError(
            f"{name} passes no gradient, so nothing would be learnt. Keep to torch's operations, undetached."
        )
