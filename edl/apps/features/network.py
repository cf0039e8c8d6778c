"""A small network on rows of features, and its training."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from edl.core.evidence import EVIDENCE_FUNCTIONS, EvidenceFunction
from edl.core.losses import Loss, kl_divergence, outlier_loss
from edl.core.opinion import Opinion, precise
from edl.core.schedules import interpolate
from edl.errors import RunError
from edl.models.networks import RELU_HEAD_START, FeatureNetwork
from edl.runs.options import Options
from edl.training.optimizers import Muon

OUTLIER_SHARE = 0.25  # synthetic outliers per training row
OUTLIER_WEIGHT = 0.1  # of their loss
DROPOUT = 0.3
CLASS_WEIGHT_SHIFT = 0.3  # added to a class's output per unit of the log of its weight


class RowNetwork(FeatureNetwork):
    """An MLP whose features are the input row joined with the last hidden layer.

    So the head can act as a logistic regression, and the density sees what the hidden layers have learnt to ignore. It
    is in float32 and draws only from `generator`, because torch's defaults are shared by all threads.
    """

    def __init__(self, n_inputs: int, hidden_sizes: Sequence[int], n_classes: int, generator: torch.Generator) -> None:
        super().__init__()
        self.features = nn.Sequential()
        width = n_inputs
        for size in hidden_sizes:
            self.features += nn.Sequential(_dense_layer(width, size, generator), nn.SiLU())
            width = size
        self.n_features = n_inputs + width if hidden_sizes else n_inputs
        self.head = _dense_layer(self.n_features, n_classes, generator)
        nn.init.zeros_(self.head.weight)

    def features_of(self, inputs: Tensor) -> Tensor:
        return torch.cat([inputs, self.features(inputs)], 1) if len(self.features) else inputs

    def outputs(self, features: Tensor, masks: Tensor | None = None) -> Tensor:
        outputs: Tensor = self.head(features if masks is None else features * masks)
        return outputs

    @torch.no_grad()
    def shift_towards(self, class_weights: Tensor) -> None:
        """Shift the outputs towards the classes with more weight, after training.

        A network that can fit every rare row responds less to their weights than a linear model does (Byrd and Lipton
        2019).
        """
        shifts = CLASS_WEIGHT_SHIFT * (class_weights / class_weights.max()).clamp_min(1e-6).log()
        self.head.bias.add_((shifts - shifts.mean()).float())


def _dense_layer(n_inputs: int, n_outputs: int, generator: torch.Generator) -> nn.Linear:
    """Build a linear layer with torch's default initialisation, drawn from `generator` instead of the global one."""
    layer = nn.Linear(n_inputs, n_outputs, device="meta")
    bound = 1 / math.sqrt(n_inputs)
    for name, shape in (("weight", (n_outputs, n_inputs)), ("bias", (n_outputs,))):
        values = torch.empty(shape, dtype=torch.float32).uniform_(-bound, bound, generator=generator)
        setattr(layer, name, nn.Parameter(values))
    return layer


class Method(NamedTuple):
    """The evidence and loss functions of one estimator. They are not registered, as all estimators share registries."""

    to_evidence: EvidenceFunction
    loss_func: Loss


def train(
    network: RowNetwork,
    rows: Tensor,
    labels: Tensor,
    weights: Tensor,
    method: Method,
    options: Options,
    generator: torch.Generator,
) -> None:
    """Train with the step of experiment.py. `rows` are standardised, and the loss `weights` have a mean of 1."""
    if method.to_evidence is EVIDENCE_FUNCTIONS["relu"]:
        nn.init.constant_(network.head.bias, RELU_HEAD_START)
    targets = precise(one_hot(labels, network.head.out_features))
    optimizer = Muon(list(network.parameters()), options.optimizer.learning_rate, options.optimizer.weight_decay)
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    steps_per_epoch = math.ceil(len(rows) / options.train_batch_size)
    for epoch in range(options.epochs):
        batches = torch.randperm(len(rows), generator=generator).tensor_split(steps_per_epoch)
        for index, batch in enumerate(batches):
            progress = (epoch + (index + 0.5) / steps_per_epoch) / options.epochs
            outliers = _synthetic_outliers(rows[batch], weights[batch], generator)
            features = network.features_of(torch.cat([rows[batch], outliers]))
            # torch's own dropout would draw from the global generator.
            masks = torch.empty_like(features).uniform_(generator=generator).ge_(DROPOUT).div_(1 - DROPOUT)
            evidence = method.to_evidence(precise(network.outputs(features, masks)))
            opinion = Opinion(evidence[: len(batch)])
            target = targets[batch]
            losses = method.loss_func(opinion, target)
            annealing_coef = interpolate(options.kl_div_coef_schedule, progress)
            if annealing_coef:
                losses = losses + annealing_coef * kl_divergence(opinion, target)
            loss = (weights[batch] * losses).mean()
            loss = loss + OUTLIER_WEIGHT * outlier_loss(Opinion(evidence[len(batch) :])).mean()
            loss.backward()

            for group, peak_rate in zip(optimizer.param_groups, peak_rates, strict=True):
                group["lr"] = peak_rate * interpolate(options.optimizer.schedule, progress)
            optimizer.step()
            network.zero_grad()
        if not loss.isfinite():
            raise RunError(f"The loss turned NaN or infinite in epoch {epoch + 1}. Lower learning_rate.")
    network.eval()


def _synthetic_outliers(rows: Tensor, weights: Tensor, generator: torch.Generator) -> Tensor:
    """Make rows in which each value comes from a random row, drawn by weight: typical one by one, but not together."""
    if weights.min() < weights.max():
        rows = rows[torch.multinomial(weights, len(rows), replacement=True, generator=generator)]
    shape = math.ceil(OUTLIER_SHARE * len(rows)), rows.shape[1]
    return rows.gather(0, torch.randint(len(rows), shape, generator=generator))
