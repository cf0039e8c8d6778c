"""The optimisers, built on `torch.optim`. The schedule multiplies each parameter group's `peak_lr`."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from edl.runs.options import OptimizerOptions
from edl.training import cuda_graphs

PRETRAINED_RATE = 0.001  # an unfrozen backbone's learning rate, as a multiple of the head's
# Muon's rates, as multiples of `learning_rate`, so that one value of that option suits both Muon and Adam.
HIDDEN_RATE = 10  # for the hidden layers' weights
OUTER_RATE = 4  # for all other parameters
BLOCK_ROWS = 128
QUINTIC = (3.4445, -4.775, 2.0315)  # Jordan et al.'s coefficients of x, x³ and x⁵


class Adam(AdamW):
    """AdamW without torch's method wrappers. They import its compiler, which takes a tenth of a short run."""

    add_param_group = inspect.unwrap(AdamW.add_param_group)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        inspect.unwrap(AdamW.step)(self)


class Muon(Adam):
    """Orthogonalised momentum for the hidden layers' weights (Jordan et al. 2024), and AdamW for the rest.

    Orthogonalising costs the cube of a matrix's shorter side. `in_blocks`, a large one is done in blocks of rows.
    """

    def __init__(self, parameters: list[Tensor], lr: float, weight_decay: float, in_blocks: bool = False) -> None:
        matrices = [parameter for parameter in parameters if parameter.ndim in (2, 4)]
        hidden = set(matrices[1:-1])
        groups = [
            {"params": [parameter for parameter in parameters if parameter in hidden], "lr": HIDDEN_RATE * lr},
            {"params": [parameter for parameter in parameters if parameter not in hidden], "lr": OUTER_RATE * lr},
        ]
        super().__init__(groups, betas=(0.9, 0.99), weight_decay=weight_decay, fused=True)
        self.directions = partial(muon_directions, in_blocks=in_blocks)
        self.graphed_directions = cuda_graphs.Graphed(self.directions)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        hidden = self.param_groups[0]
        weights = [weight for weight in hidden["params"] if weight.grad is not None]
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["exp_avg"] = torch.zeros_like(weight)
        inputs = [weight.grad for weight in weights] + [self.state[weight]["exp_avg"] for weight in weights]
        if weights and cuda_graphs.has_graphs(weights[0].device):
            directions = self.graphed_directions(inputs, [id(weight) for weight in weights])
        else:
            directions = self.directions(*inputs)
        for weight, direction in zip(weights, directions, strict=True):
            weight.mul_(1 - hidden["lr"] * hidden["weight_decay"]).sub_(direction, alpha=hidden["lr"])
            weight.grad = None  # so that AdamW skips it
        inspect.unwrap(Adam.step)(self)


def muon_directions(*gradients_and_momenta: Tensor, in_blocks: bool = False) -> list[Tensor]:
    """Update the momenta in place, and return each weight's direction. All the gradients come first."""
    count = len(gradients_and_momenta) // 2
    directions = []
    for gradient, momentum in zip(gradients_and_momenta[:count], gradients_and_momenta[count:], strict=True):
        momentum.lerp_(gradient, 0.1)
        direction = gradient.lerp_(momentum, 0.9)  # Nesterov momentum
        direction = direction.movedim(1, -1)  # with channels last, this order flattens without a copy
        matrix = direction.flatten(1)
        if in_blocks and min(matrix.shape) > 2 * BLOCK_ROWS:
            matrix = torch.cat([orthogonalised(block) for block in matrix.chunk(math.ceil(len(matrix) / BLOCK_ROWS))])
        else:
            matrix = orthogonalised(matrix)
        directions.append(matrix.reshape(direction.shape).movedim(-1, 1))
    return directions


def orthogonalised(matrix: Tensor) -> Tensor:
    """Apply three Newton-Schulz steps, which bring all but the smallest singular values near 1.

    Each step multiplies by a polynomial of the Gram matrix. Multiplying those small matrices together first saves most
    of the products with the wide one.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    gram = matrix @ matrix.T
    product = step = _newton_schulz(gram)
    for _ in range(2):
        gram = step @ gram @ step
        step = _newton_schulz(gram)
        product = step @ product
    return product @ matrix


def _newton_schulz(gram: Tensor) -> Tensor:
    polynomial = torch.addmm(gram, gram, gram, beta=QUINTIC[1], alpha=QUINTIC[2])
    polynomial.diagonal().add_(QUINTIC[0])
    return polynomial


OPTIMIZERS: dict[str, Callable[[list[Tensor], float, float], Optimizer]] = {
    "Adam": lambda parameters, lr, decay: Adam(parameters, lr, weight_decay=decay, fused=True),
    "SGD": lambda parameters, lr, decay: SGD(parameters, lr, momentum=0.9, nesterov=True),
    "Muon": Muon,
    "BlockMuon": partial(Muon, in_blocks=True),
}


def make_optimizer(network: nn.Module, options: OptimizerOptions, backbone: nn.Module | None = None) -> Optimizer:
    """Build the optimiser. Unfrozen weights of `backbone`, the pretrained part, get a much lower learning rate."""
    pretrained = list(backbone.parameters()) if backbone else []
    is_pretrained = set(pretrained)
    new: list[Tensor] = [parameter for parameter in network.parameters() if parameter not in is_pretrained]
    optimizer = OPTIMIZERS[options.optimizer](new, options.learning_rate, options.weight_decay)
    unfrozen = [parameter for parameter in pretrained if parameter.requires_grad]
    if unfrozen:
        rate = PRETRAINED_RATE * options.learning_rate
        optimizer.add_param_group({"params": unfrozen, "lr": rate, "pretrained": True})
    for group in optimizer.param_groups:
        group["peak_lr"] = group["lr"]
    return optimizer


@torch.no_grad()
def regularise(optimizer: Optimizer, options: OptimizerOptions) -> None:
    """Apply what torch's optimisers lack, before a step: L2 on dense layers only, and decoupled decay for SGD."""
    for group in optimizer.param_groups:
        if "pretrained" in group:
            continue
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            if options.dense_l2 and parameter.ndim == 2:
                parameter.grad.add_(parameter, alpha=options.dense_l2)
            if options.weight_decay and isinstance(optimizer, SGD):
                parameter.mul_(1 - group["lr"] * options.weight_decay)
