"""The head on a frozen backbone, fitted again to its optimum on all the photos, and judged by cross-validation.

With exp evidence and much of it, maximum likelihood is logistic regression, which is solved in a moment. So no photo
need be kept from the head, and every one can still be answered by a head that has not seen it.
"""

import math
from itertools import product
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot, pad

from edl.apps.photos.backbones import Head
from edl.core.prediction import Prediction
from edl.core.rule import Rule
from edl.data.dataset import Dataset
from edl.data.images import ImageSet
from edl.data.splits import originals_of
from edl.formats.streams import Array
from edl.models.classifier import Classifier
from edl.options import Options
from edl.training.fitting import set_rule

STRENGTHS = (1, 3, 10, 30, 100, 300, 1000)  # scikit-learn's C, for features of length 1
SCALES = [1.2**step for step in range(-3, 16)]  # of the outputs
LIFTS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5)  # of a rare class's output, for each nat by which it is rarer


class Fitted(NamedTuple):
    """Weights [K, D + 1], the last of which are the biases."""

    loss: float
    weights: list[Tensor]  # for each fold, and last for all the photos


@torch.no_grad()
def fit_by_folds(classifier: Classifier, dataset: Dataset, options: Options) -> Prediction | None:
    """Returns the validation photos' answers from outside their folds, or None if a class has a single photo."""
    photos, member = ImageSet.join([dataset.train, dataset.valid]), classifier.eval().member
    rows, places = originals_of(photos.images).unique(return_inverse=True)  # a copy would vouch for its original
    features, labels = member.network.all_features(photos.images).cpu()[rows], photos.labels[rows]
    if labels.bincount(minlength=len(dataset.class_names)).min() < 2:
        return None
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(options.seed))
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    held_out = [by_class[fold :: options.folds] for fold in range(min(options.folds, len(labels)))]
    kept = [~torch.isin(torch.arange(len(labels)), fold) for fold in [*held_out, rows[:0]]]
    is_balanced = options.balance or bool(options.init)
    tried = (_fitted(features, labels, held_out, kept, strength, is_balanced) for strength in STRENGTHS)
    with threadpool_limits(1, "blas"):  # scipy's threads would only fight torch's
        best = min(tried, key=attrgetter("loss"))

    head, parts = member.network.head, []
    assert isinstance(head, Head)
    classifier.rule = Rule()
    for fold, (own, weights) in enumerate(zip(kept, best.weights, strict=True)):
        head.weight.copy_(weights[:, :-1] / head.gain)
        head.bias.copy_(weights[:, -1])
        known = features[own].to(classifier.device)
        member.density.fit(known, labels[own].to(classifier.device), known[:0])
        if fold < len(held_out):
            parts.append(classifier.predict(features[held_out[fold]]))
    answers = Prediction.join(parts)[torch.cat(held_out).argsort()]
    return set_rule(classifier, answers, labels, dataset, options)[places[len(dataset.train) :]]


def _fitted(
    features: Tensor, labels: Tensor, held_out: list[Tensor], kept: list[Tensor], strength: float, is_balanced: bool
) -> Fitted:
    """With the scale, and the lift for rare classes, under which the held-out photos are likeliest."""
    weights = [_logistic(features[own], labels[own], strength, is_balanced) for own in kept]
    pairs = zip(held_out, weights, strict=False)
    outputs = torch.cat([features[fold] @ own[:, :-1].T + own[:, -1] for fold, own in pairs])
    truths, counts = labels[torch.cat(held_out)], labels.bincount().float()
    rarity, importance = counts.log().mean() - counts.log(), 1 / counts if is_balanced else None
    smoothing = 0.5 / (len(labels) + 1)  # half a mistake: without a mistake among them, the scale would know no bound

    lowest, best = math.inf, (1.0, 0.0)
    for scale, lift in product(SCALES, LIFTS if is_balanced else [0.0]):
        loss = float(cross_entropy(scale * outputs + lift * rarity, truths, importance, label_smoothing=smoothing))
        if loss < lowest:
            lowest, best = loss, (scale, lift)
    for own in weights:
        own.mul_(best[0])[:, -1] += best[1] * rarity
    return Fitted(lowest, weights)


def _logistic(features: Tensor, labels: Tensor, strength: float, is_balanced: bool) -> Tensor:
    """scikit-learn's objective. Importing that library would take longer than all the fits do."""
    counts = labels.bincount()
    importance = (len(labels) / len(counts) / counts)[labels] if is_balanced else torch.ones(len(labels))
    inputs, target = pad(features, (0, 1), value=1.0), one_hot(labels)
    penalty = pad(torch.full((features.shape[1],), 1 / strength), (0, 1))

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        weights = torch.from_numpy(flat).float().view(len(counts), -1)
        log_p = (inputs @ weights.T).log_softmax(1)
        loss = -(importance @ (target * log_p).sum(1)) + (penalty * weights.square()).sum() / 2
        gradient = (importance[:, None] * (log_p.exp() - target)).T @ inputs + penalty * weights
        return float(loss) / len(labels), gradient.flatten().double().numpy() / len(labels)

    start = np.zeros(len(counts) * inputs.shape[1])
    found = minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, options={"maxiter": 100, "gtol": 1e-4})
    return torch.from_numpy(found.x).float().view(len(counts), -1)
