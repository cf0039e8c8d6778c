"""The head on a frozen backbone, fitted again to its optimum on all the photos, and judged by cross-validation.

With exp evidence and much of it, maximum likelihood is logistic regression, which is solved in a moment. So no photo
need be kept from the head, and every one can still be answered by a head that has not seen it.
"""

import warnings
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn.functional import cross_entropy

from edl.core.prediction import Prediction
from edl.core.rule import Rule
from edl.data.dataset import Dataset
from edl.data.images import ImageSet
from edl.data.splits import originals_of
from edl.models.classifier import Classifier, Member
from edl.models.networks import Network
from edl.models.pretrained.backbones import Head
from edl.runs.options import Options
from edl.training.fitting import fit_rule, set_rule

STRENGTHS = (1, 3, 10, 30, 100, 300, 1000)  # scikit-learn's C, for features of length 1
SCALES = [1.2**step for step in range(-3, 16)]  # of the outputs
LIFTS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5)  # of a rare class's output, for each nat by which it is rarer


class HeadSettings(NamedTuple):
    """What cross-validation chooses for a head."""

    strength: float
    scale: float
    lift: float


class Folds:
    """The distinct photos' features and labels, and their folds for one seed."""

    def __init__(self, features: Tensor, labels: Tensor, options: Options, seed: int) -> None:
        self.features, self.labels, self.is_balanced = features, labels, options.balance or bool(options.init)
        shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
        by_class = shuffled[labels[shuffled].argsort(stable=True)]
        self.held_out = [by_class[fold :: options.folds] for fold in range(min(options.folds, len(labels)))]
        # The photos that are fitted on: for each fold, and last all of them.
        self.kept = [~torch.isin(torch.arange(len(labels)), fold) for fold in [*self.held_out, shuffled[:0]]]
        counts = labels.bincount().float()
        self.rarity, self.importance = counts.log().mean() - counts.log(), 1 / counts if self.is_balanced else None
        self._weights: dict[float, list[Tensor]] = {}

    def best_settings(self) -> HeadSettings:
        """Those under which the held-out photos are likeliest."""
        truths = self.labels[torch.cat(self.held_out)]
        # Half a mistake: without a mistake among them, the scale would know no bound.
        smoothing = 0.5 / (len(truths) + 1)
        losses = {}
        for strength in STRENGTHS:
            pairs = zip(self.held_out, self._logistic_weights(strength), strict=False)
            outputs = torch.cat([self.features[fold] @ own[:, :-1].T + own[:, -1] for fold, own in pairs])
            for scale, lift in product(SCALES, LIFTS if self.is_balanced else [0.0]):
                adjusted = scale * outputs + lift * self.rarity
                loss = cross_entropy(adjusted, truths, self.importance, label_smoothing=smoothing)
                losses[HeadSettings(strength, scale, lift)] = float(loss)
        return min(losses, key=losses.__getitem__)

    def fit_member(self, member: Member[Network], settings: HeadSettings, fold: int) -> None:
        """Fit its head and density without the photos of that fold. The fold -1 leaves none out."""
        head, kept = member.network.head, self.kept[fold]
        assert isinstance(head, Head)
        weights = settings.scale * self._logistic_weights(settings.strength)[fold]
        head.weight.copy_(weights[:, :-1] / head.gain)
        head.bias.copy_(weights[:, -1] + settings.lift * self.rarity)
        known = self.features[kept].to(head.weight.device)
        member.density.fit(known, self.labels[kept].to(known.device), known[:0])

    def _logistic_weights(self, strength: float) -> list[Tensor]:
        """Weights [K, D + 1] for each of `kept`, the last of which are the biases."""
        if strength not in self._weights:
            with threadpool_limits(1):  # the fits are too small to gain from threads
                fits = [
                    _logistic(self.features[own], self.labels[own], strength, self.is_balanced) for own in self.kept
                ]
            self._weights[strength] = fits
        return self._weights[strength]


@torch.no_grad()
def fit_by_folds(classifier: Classifier, dataset: Dataset, options: Options, seeds: list[int]) -> Prediction | None:
    """Fit each member's head and density, and set the rule from photos that were held out of all of them.

    `seeds` are the members'. Returns the validation photos' answers, or None if a class has a single photo.
    """
    photos = dataset.train if dataset.has_own_validation else ImageSet.join([dataset.train, dataset.valid])
    rows, places = originals_of(photos.images).unique(return_inverse=True)  # a copy would vouch for its original
    features, labels = classifier.eval().member.network.all_features(photos.images).cpu()[rows], photos.labels[rows]
    if labels.bincount(minlength=len(dataset.class_names)).min() < 2:
        return None
    by_seed = [Folds(features, labels, options, seed) for seed in seeds]
    settings, folds = [each.best_settings() for each in by_seed], by_seed[0]

    def fit_members(fold: int) -> None:
        for member, own in zip(classifier.members, settings, strict=True):
            assert isinstance(member, Member)
            folds.fit_member(member, own, fold)

    if dataset.has_own_validation:
        fit_members(-1)
        return fit_rule(classifier, dataset, options)
    classifier.rule, parts = Rule(), []
    for fold, held_out in enumerate(folds.held_out):
        fit_members(fold)
        parts.append(classifier.predict(features[held_out]))
    fit_members(-1)
    answers = Prediction.join(parts)[torch.cat(folds.held_out).argsort()]
    return set_rule(classifier, answers, labels, dataset, options)[places[len(dataset.train) :]]


def _logistic(features: Tensor, labels: Tensor, strength: float, is_balanced: bool) -> Tensor:
    """Fit a multinomial logistic regression, and return its weights [K, D + 1], the last of which are the biases."""
    # For two classes scikit-learn fits only the difference between their outputs, which needs twice the strength.
    is_binary = int(labels.max()) == 1
    model = LogisticRegression(
        C=2 * strength if is_binary else strength, class_weight="balanced" if is_balanced else None
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # cross-validation judges the fit
        model.fit(features.numpy(), labels.numpy())
    weights = torch.from_numpy(np.column_stack([model.coef_, model.intercept_])).float()
    return torch.cat([-weights, weights]) / 2 if is_binary else weights
