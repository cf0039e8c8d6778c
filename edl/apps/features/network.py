"""A small network on rows of features, and its training."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from edl.core.evidence import EVIDENCE_FUNCTIONS
from edl.core.losses import LOSSES, kl_divergence, outlier_loss
from edl.core.opinion import Opinion, precise
from edl.core.schedules import interpolate
from edl.errors import RunError
from edl.models.networks import RELU_HEAD_START, Network
from edl.options import Options
from edl.training.optimizers import Muon

OUTLIER_SHARE, OUTLIER_WEIGHT, DROPOUT = 0.25, 0.1, 0.3


class RowNetwork(Network):
    """Its features are the row itself and the last hidden layer.

    So the head can be a logistic regression, and the density sees what the hidden layers have learnt to ignore.
    """

    def __init__(self, n_inputs: int, hidden_sizes: Sequence[int], n_classes: int) -> None:
        nn.Module.__init__(self)  # none of the layers for images
        self.register_buffer("mean", torch.zeros(1), persistent=False)
        self.features, width = nn.Sequential(), n_inputs
        for size in hidden_sizes:
            self.features += nn.Sequential(nn.Linear(width, size), nn.SiLU())
            width = size
        self.maps_layer, self.n_maps, self.n_features = "", 0, n_inputs + width * bool(hidden_sizes)
        self.dropout, self.head = nn.Dropout(DROPOUT), nn.Linear(self.n_features, n_classes)
        nn.init.zeros_(self.head.weight)

    def features_of(self, images: Tensor) -> Tensor:
        return torch.cat([images, self.features(images)], 1) if self.n_features > images.shape[1] else images

    def outputs(self, features: Tensor, masks: Tensor | None = None) -> Tensor:
        outputs: Tensor = self.head(self.dropout(features) if masks is None else features * masks)
        return outputs


@torch.enable_grad()
def train(network: RowNetwork, rows: Tensor, labels: Tensor, options: Options) -> None:
    """The step is that of experiment.py. `rows` are standardised."""
    to_evidence, loss_func = EVIDENCE_FUNCTIONS[options.outputs_to_evidence], LOSSES[options.loss_func]
    if options.outputs_to_evidence == "relu":
        nn.init.constant_(network.head.bias, RELU_HEAD_START)
    targets = precise(one_hot(labels, network.head.out_features))
    optimizer = Muon(list(network.parameters()), options.optimizer.learning_rate, options.optimizer.weight_decay)
    peaks = [group["lr"] for group in optimizer.param_groups]
    per_epoch = math.ceil(len(rows) / options.train_batch_size)
    for epoch in range(options.epochs):
        for number, batch in enumerate(torch.randperm(len(rows)).tensor_split(per_epoch)):
            progress = (epoch + (number + 0.5) / per_epoch) / options.epochs
            evidence = to_evidence(precise(network(torch.cat([rows[batch], _outliers(rows[batch])]))))
            opinion, target = Opinion(evidence[: len(batch)]), targets[batch]
            loss = loss_func(opinion, target).mean()
            if annealing_coef := interpolate(options.kl_div_coef_schedule, progress):
                loss = loss + annealing_coef * kl_divergence(opinion, target).mean()
            loss = loss + OUTLIER_WEIGHT * outlier_loss(Opinion(evidence[len(batch) :])).mean()
            loss.backward()

            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                group["lr"] = peak * interpolate(options.optimizer.schedule, progress)
            optimizer.step()
            network.zero_grad()
        if not loss.isfinite():
            raise RunError(f"The loss turned NaN or infinite in epoch {epoch + 1}. Lower learning_rate.")
    network.eval()


def _outliers(rows: Tensor) -> Tensor:
    """Each value is from another row, so they are usual one by one and not together."""
    return rows.gather(0, torch.randint(len(rows), (math.ceil(OUTLIER_SHARE * len(rows)), rows.shape[1])))
