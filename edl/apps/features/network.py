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

OUTLIER_SHARE, OUTLIER_WEIGHT, DROPOUT = 0.25, 0.1, 0.3
CLASS_WEIGHT_SHIFT = 0.3  # of an output, for each nat of its class's weight


class RowNetwork(FeatureNetwork):
    """Its features are the row itself and the last hidden layer.

    So the head can be a logistic regression, and the density sees what the hidden layers have learnt to ignore.
    It is in float32 and draws only from `generator`, whatever torch's defaults, which all threads share.
    """

    def __init__(self, n_inputs: int, hidden_sizes: Sequence[int], n_classes: int, generator: torch.Generator) -> None:
        super().__init__()
        self.features, width = nn.Sequential(), n_inputs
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
    def favour(self, class_weights: Tensor) -> None:
        """Shift the outputs towards the heavier classes, after training.

        A network that can fit every rare row heeds their weights less than a linear model (Byrd and Lipton 2019).
        """
        shifts = CLASS_WEIGHT_SHIFT * (class_weights / class_weights.max()).clamp_min(1e-6).log()
        self.head.bias.add_((shifts - shifts.mean()).float())


def _dense_layer(n_inputs: int, n_outputs: int, generator: torch.Generator) -> nn.Linear:
    """Initialised as torch would, but not from the global generator."""
    layer, bound = nn.Linear(n_inputs, n_outputs, device="meta"), 1 / math.sqrt(n_inputs)
    for name, shape in (("weight", (n_outputs, n_inputs)), ("bias", (n_outputs,))):
        values = torch.empty(shape, dtype=torch.float32).uniform_(-bound, bound, generator=generator)
        setattr(layer, name, nn.Parameter(values))
    return layer


class Method(NamedTuple):
    """The estimator's own functions. They are not registered, since the registries are shared by all estimators."""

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
    """The step is that of experiment.py. `rows` are standardised, and `weights` on their losses have a mean of 1."""
    if method.to_evidence is EVIDENCE_FUNCTIONS["relu"]:
        nn.init.constant_(network.head.bias, RELU_HEAD_START)
    targets = precise(one_hot(labels, network.head.out_features))
    optimizer = Muon(list(network.parameters()), options.optimizer.learning_rate, options.optimizer.weight_decay)
    peaks = [group["lr"] for group in optimizer.param_groups]
    per_epoch = math.ceil(len(rows) / options.train_batch_size)
    for epoch in range(options.epochs):
        for number, batch in enumerate(torch.randperm(len(rows), generator=generator).tensor_split(per_epoch)):
            progress = (epoch + (number + 0.5) / per_epoch) / options.epochs
            features = network.features_of(torch.cat([rows[batch], _outliers(rows[batch], weights[batch], generator)]))
            masks = torch.empty_like(features).uniform_(generator=generator).ge_(DROPOUT).div_(1 - DROPOUT)
            evidence = method.to_evidence(precise(network.outputs(features, masks)))
            opinion, target = Opinion(evidence[: len(batch)]), targets[batch]
            losses = method.loss_func(opinion, target)
            if annealing_coef := interpolate(options.kl_div_coef_schedule, progress):
                losses = losses + annealing_coef * kl_divergence(opinion, target)
            loss = (weights[batch] * losses).mean()
            loss = loss + OUTLIER_WEIGHT * outlier_loss(Opinion(evidence[len(batch) :])).mean()
            loss.backward()

            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                group["lr"] = peak * interpolate(options.optimizer.schedule, progress)
            optimizer.step()
            network.zero_grad()
        if not loss.isfinite():
            raise RunError(f"The loss turned NaN or infinite in epoch {epoch + 1}. Lower learning_rate.")
    network.eval()


def _outliers(rows: Tensor, weights: Tensor, generator: torch.Generator) -> Tensor:
    """Each value is from another row, drawn by its weight, so they are usual one by one and not together."""
    if weights.min() < weights.max():
        rows = rows[torch.multinomial(weights, len(rows), replacement=True, generator=generator)]
    shape = math.ceil(OUTLIER_SHARE * len(rows)), rows.shape[1]
    return rows.gather(0, torch.randint(len(rows), shape, generator=generator))
