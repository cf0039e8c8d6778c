"""Optimisers on torch's functional kernels.

Building any `torch.optim.Optimizer` imports torch's compiler, which takes a twentieth of the fast preset's time.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from edl.models.networks import Network


class Optimizer:
    """Weight decay is decoupled, as in labml-nn. All state is in `state`, by name, ready for a checkpoint."""

    def __init__(self, network: Network, learning_rate: float, weight_decay: float, dense_l2: float = 0.0) -> None:
        self.parameters = dict(network.named_parameters())
        self.learning_rate, self.weight_decay, self.dense_l2 = learning_rate, weight_decay, dense_l2
        self.state: dict[str, Tensor] = {}

    @torch.no_grad()
    def step(self, factor: float = 1.0) -> None:
        """Apply the gradients at `factor` times the learning rate, and clear them."""
        for parameter in self.parameters.values() if self.dense_l2 else []:
            if parameter.ndim == 2:
                _gradient(parameter).add_(parameter, alpha=self.dense_l2)
        self.update(list(self.parameters), self.learning_rate * factor)
        for parameter in self.parameters.values():
            parameter.grad = None

    def update(self, names: list[str], rate: float) -> None:
        raise NotImplementedError

    def slots(self, kind: str, names: Iterable[str]) -> list[Tensor]:
        """A running tensor for each parameter, zero at first."""
        found = []
        for name in names:
            if (key := f"{kind}/{name}") not in self.state:
                parameter = self.parameters[name]
                self.state[key] = parameter.new_zeros(()) if kind == "steps" else torch.zeros_like(parameter)
            found.append(self.state[key])
        return found

    def load(self, state: dict[str, Tensor]) -> None:
        # Copied into place, since the fused kernels need each slot laid out as its parameter is.
        for key, saved in state.items():
            kind, name = key.split("/")
            self.slots(kind, [name])[0].copy_(saved)


class Adam(Optimizer):
    second_moment_decay = 0.999

    def update(self, names: list[str], rate: float) -> None:
        parameters: list[Tensor] = [self.parameters[name] for name in names]
        adamw(
            parameters,
            [_gradient(parameter) for parameter in parameters],
            self.slots("mean", names),
            self.slots("square", names),
            [],
            self.slots("steps", names),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=self.second_moment_decay,
            lr=rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )


class SGD(Optimizer):
    """With Nesterov momentum of 0.9."""

    def update(self, names: list[str], rate: float) -> None:
        parameters = [self.parameters[name].mul_(1 - rate * self.weight_decay) for name in names]
        gradients = [_gradient(parameter) for parameter in parameters]
        momenta: list[Tensor | None] = list(self.slots("mean", names))
        sgd(
            parameters,
            gradients,
            momenta,
            weight_decay=0,
            momentum=0.9,
            lr=rate,
            dampening=0,
            nesterov=True,
            maximize=False,
        )


class Muon(Adam):
    """Orthogonalised momentum for the hidden layers' weights (Jordan et al. 2024), and Adam for the rest."""

    second_moment_decay = 0.99
    # Multiples of the learning rate, so that one rate suits this optimiser and Adam alike.
    HIDDEN_RATE, OTHER_RATE = 10, 4

    def update(self, names: list[str], rate: float) -> None:
        hidden = [name for name in names if self.parameters[name].ndim > 1][1:-1]
        super().update([name for name in names if name not in hidden], self.OTHER_RATE * rate)
        rate *= self.HIDDEN_RATE
        for name, momentum in zip(hidden, self.slots("mean", hidden), strict=True):
            parameter = self.parameters[name]
            gradient = _gradient(parameter)
            # With channels last, this order flattens without a copy.
            direction = gradient.lerp_(momentum.lerp_(gradient, 0.1), 0.9).movedim(1, -1)
            direction = orthogonalised(direction.flatten(1)).reshape(direction.shape).movedim(-1, 1)
            parameter.mul_(1 - rate * self.weight_decay).sub_(direction, alpha=rate)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Three Newton-Schulz steps, which bring all but the smallest singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


def _gradient(parameter: nn.Parameter | Tensor) -> Tensor:
    assert parameter.grad is not None
    return parameter.grad


OPTIMIZERS: dict[str, type[Optimizer]] = {"Adam": Adam, "SGD": SGD, "Muon": Muon}
