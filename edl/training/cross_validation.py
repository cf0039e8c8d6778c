"""Refitting the head of a frozen backbone on all the photos, with cross-validation.

With exp evidence that is large, maximum likelihood is logistic regression, which is quick to solve. So the final head
can use every photo, and each photo still gets a prediction from a head that has not seen it.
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

C_VALUES = (1, 3, 10, 30, 100, 300, 1000)  # scikit-learn's inverse regularisation strength, for unit-norm features
SCALES = [1.2**step for step in range(-3, 16)]  # factors on the outputs
LOGIT_ADJUSTMENTS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5)  # added to a class's output, per nat of its rarity


class HeadSettings(NamedTuple):
    """The hyperparameters that cross-validation chooses for a head."""

    c: float
    scale: float
    adjustment: float


class Folds:
    """The distinct photos' features and labels, and their folds for one seed."""

    def __init__(self, features: Tensor, labels: Tensor, options: Options, seed: int) -> None:
        self.features, self.labels = features, labels
        self.is_balanced = options.balance or bool(options.init)
        shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
        by_class = shuffled[labels[shuffled].argsort(stable=True)]
        self.held_out = [by_class[fold :: options.folds] for fold in range(min(options.folds, len(labels)))]
        # A mask of the photos to fit on for each fold, and a last one that keeps them all.
        self.kept = [~torch.isin(torch.arange(len(labels)), fold) for fold in [*self.held_out, shuffled[:0]]]
        counts = labels.bincount().float()
        self.rarity = counts.log().mean() - counts.log()
        self.class_weights = 1 / counts if self.is_balanced else None
        self._weights: dict[float, list[Tensor]] = {}

    def best_settings(self) -> HeadSettings:
        """Return the settings with the lowest cross-entropy on the held-out photos."""
        truths = self.labels[torch.cat(self.held_out)]
        # Smooth the labels by half an error. With no errors at all, the best scale would be infinite.
        smoothing = 0.5 / (len(truths) + 1)
        losses = {}
        for c in C_VALUES:
            pairs = zip(self.held_out, self._logistic_weights(c), strict=False)
            outputs = torch.cat([self.features[fold] @ weights[:, :-1].T + weights[:, -1] for fold, weights in pairs])
            for scale, adjustment in product(SCALES, LOGIT_ADJUSTMENTS if self.is_balanced else [0.0]):
                adjusted = scale * outputs + adjustment * self.rarity
                loss = cross_entropy(adjusted, truths, self.class_weights, label_smoothing=smoothing)
                losses[HeadSettings(c, scale, adjustment)] = float(loss)
        return min(losses, key=losses.__getitem__)

    def fit_member(self, member: Member[Network], settings: HeadSettings, fold: int) -> None:
        """Fit a member's head and density without the photos of one fold. Fold -1 leaves none out."""
        head, kept = member.network.head, self.kept[fold]
        assert isinstance(head, Head)
        weights = settings.scale * self._logistic_weights(settings.c)[fold]
        head.weight.copy_(weights[:, :-1] / head.gain)
        head.bias.copy_(weights[:, -1] + settings.adjustment * self.rarity)
        known = self.features[kept].to(head.weight.device)
        member.density.fit(known, self.labels[kept].to(known.device), known[:0])

    def _logistic_weights(self, c: float) -> list[Tensor]:
        """Return the weights [K, D + 1] for each mask in `kept`. The last column holds the biases."""
        if c not in self._weights:
            with threadpool_limits(1):  # the fits are too small to gain from threads
                fits = [_logistic(self.features[kept], self.labels[kept], c, self.is_balanced) for kept in self.kept]
            self._weights[c] = fits
        return self._weights[c]


@torch.no_grad()
def fit_by_folds(classifier: Classifier, dataset: Dataset, options: Options, seeds: list[int]) -> Prediction | None:
    """Fit each member's head and density, and set the decision rule from out-of-fold predictions.

    `seeds` has each member's seed. Return the predictions for the validation photos, or None if a class has fewer than
    two distinct photos.
    """
    photos = dataset.train if dataset.has_own_validation else ImageSet.join([dataset.train, dataset.valid])
    # Drop duplicates, which would leak between folds.
    rows, distinct_index = originals_of(photos.images).unique(return_inverse=True)
    features = classifier.eval().member.network.all_features(photos.images).cpu()[rows]
    labels = photos.labels[rows]
    if labels.bincount(minlength=len(dataset.class_names)).min() < 2:
        return None
    by_seed = [Folds(features, labels, options, seed) for seed in seeds]
    settings = [each.best_settings() for each in by_seed]
    folds = by_seed[0]  # shared by all members, so that none has seen a held-out photo

    def fit_members(fold: int) -> None:
        for member, member_settings in zip(classifier.members, settings, strict=True):
            assert isinstance(member, Member)
            folds.fit_member(member, member_settings, fold)

    if dataset.has_own_validation:
        fit_members(-1)
        return fit_rule(classifier, dataset, options)
    classifier.rule = Rule()
    parts = []
    for fold, held_out in enumerate(folds.held_out):
        fit_members(fold)
        parts.append(classifier.predict(features[held_out]))
    fit_members(-1)
    predictions = Prediction.join(parts)[torch.cat(folds.held_out).argsort()]
    return set_rule(classifier, predictions, labels, dataset, options)[distinct_index[len(dataset.train) :]]


def _logistic(features: Tensor, labels: Tensor, c: float, is_balanced: bool) -> Tensor:
    """Fit a multinomial logistic regression, and return its weights [K, D + 1], with the biases last."""
    # For two classes scikit-learn fits only the difference between their outputs, which needs twice the C.
    is_binary = int(labels.max()) == 1
    model = LogisticRegression(C=2 * c if is_binary else c, class_weight="balanced" if is_balanced else None)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # cross-validation judges the fit
        model.fit(features.numpy(), labels.numpy())
    weights = torch.from_numpy(np.column_stack([model.coef_, model.intercept_])).float()
    return torch.cat([-weights, weights]) / 2 if is_binary else weights
