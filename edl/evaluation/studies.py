"""Robustness studies: the paper's rotating digit and FGSM attack, and corruptions of rising severity."""

import math
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, conv2d, pad

from edl.console import progress
from edl.core.opinion import entropy
from edl.core.prediction import Prediction
from edl.data.augment import sample_with_border_padding
from edl.data.images import ImageSet, loaded, to_unit
from edl.models.classifier import Classifier

EPSILONS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)  # FGSM's step sizes, on pixels from 0 to 1
STUDY_IMAGES = 1000  # about this many test images are attacked or corrupted
BATCH_SIZE = 250
Classify = Callable[[Tensor], Prediction]  # takes images with pixels from 0 to 1
CorruptionStudy = dict[str, dict[str, list[float]]]  # corruption -> metric -> its value at each level


class Rotation(NamedTuple):
    """One image at each angle of the rotation study, and the prediction for each."""

    degrees: Tensor
    images: Tensor  # [N, C, H, W]
    prediction: Prediction


def batched(classifier: Classifier) -> Classify:
    """Return a function that classifies images in batches, without gradients."""

    @torch.no_grad()
    def classify(images: Tensor) -> Prediction:
        return Prediction.join([classifier(batch) for batch in images.to(classifier.device).split(BATCH_SIZE)])

    return classify


def rotation_study(classifier: Classifier, test: ImageSet) -> Rotation:
    """Rotate a test image from 0 to 180°: the first of class "1", as in the paper, or else the first of all."""
    names = classifier.spec.class_names
    index = int((test.labels == names.index("1")).int().argmax()) if "1" in names else 0
    degrees = torch.arange(0, 181, 5)
    images = _rotated(to_unit(test.images[index][None]).expand(len(degrees), -1, -1, -1), degrees)
    return Rotation(degrees, images, batched(classifier)(images))


def fgsm_study(classifier: Classifier, test: ImageSet) -> dict[str, list[float]]:
    """Measure accuracy, normalised entropy and the share of unknowns under an FGSM attack of each size."""
    sample = test[:: max(1, len(test) // STUDY_IMAGES)]
    images = to_unit(loaded(sample.images))
    signs = []
    for batch, labels in zip(images.split(BATCH_SIZE), sample.labels.split(BATCH_SIZE), strict=True):
        batch = batch.clone().to(classifier.device).requires_grad_()
        probabilities = classifier(batch).probabilities
        # log(1 − p) has a gradient of the same sign as the NLL's, and keeps it where p has rounded to 1.
        wrong = probabilities.scatter(1, labels.to(classifier.device).unsqueeze(1), 0.0).sum(1)
        (gradient,) = torch.autograd.grad(wrong.clamp_min(1e-30).log().sum(), batch)
        signs.append(gradient.nan_to_num().sign().cpu())
    attacked = [batched(classifier)((images + epsilon * torch.cat(signs)).clamp(0, 1)) for epsilon in EPSILONS]
    return {
        "epsilon": list(EPSILONS),
        "accuracy": [_mean(answers.label == sample.labels) for answers in attacked],
        "entropy": [_mean(normalised_entropy(answers)) for answers in attacked],
        "unknown": [_mean(answers.unknown) for answers in attacked],
    }


def corruption_study(
    classify: Classify, test: ImageSet, count: int = STUDY_IMAGES, coarse: bool = False
) -> CorruptionStudy:
    """Measure about `count` test images under each corruption, from level 0 up. `coarse` skips every other level."""
    sample = test[:: math.ceil(len(test) / count)]
    images = to_unit(loaded(sample.images))
    clean = classify(images)
    study = {}
    with progress("Corrupting images", len(CORRUPTIONS)) as advance:
        for name, (corrupt, levels) in CORRUPTIONS.items():
            levels = levels[::2] if coarse else levels
            by_level = [clean, *(classify(corrupt(images, level).clamp(0, 1)) for level in levels)]
            study[name] = {
                "level": [0, *levels],
                "accuracy": [_mean(answers.label == sample.labels) for answers in by_level],
                "u": [_mean(answers.uncertainty) for answers in by_level],
                "answered": [_mean(~answers.unknown) for answers in by_level],
                "answered_wrongly": [
                    _mean(~answers.unknown & (answers.label != sample.labels)) for answers in by_level
                ],
            }
            advance(1, name)
    return study


def mean_over_corruptions(by_corruption: CorruptionStudy) -> dict[str, float]:
    """Average over every corruption and every level above 0. Each result is a share of all corrupted images."""
    metrics = ("accuracy", "answered", "answered_wrongly")
    return {name: fmean(value for study in by_corruption.values() for value in study[name][1:]) for name in metrics}


def _mean(values: Tensor) -> float:
    return float(values.double().mean())


def _rotated(images: Tensor, degrees: Tensor | float) -> Tensor:
    angles = torch.as_tensor(degrees).float().deg2rad().expand(len(images))
    cos, sin = angles.cos(), angles.sin()
    aspect = images.shape[2] / images.shape[3]  # the grid runs from -1 to 1 along both sides, whatever their lengths
    matrices = torch.stack([cos, -sin * aspect, 0 * cos, sin / aspect, cos, 0 * cos], 1).view(-1, 2, 3)
    grid = affine_grid(matrices, list(images.shape), align_corners=False)
    return sample_with_border_padding(images, grid)


def _noisy(images: Tensor, deviation: float) -> Tensor:
    return images + deviation * torch.randn(images.shape, generator=torch.Generator().manual_seed(0))


def _blurred(images: Tensor, percent: float) -> Tensor:
    """Apply a Gaussian blur whose standard deviation is `percent` % of the image's longer side."""
    deviation = percent / 100 * max(images.shape[2:])
    radius = math.ceil(3 * deviation)
    weights = (-((torch.arange(-radius, radius + 1) / deviation) ** 2) / 2).softmax(0)
    planes = pad(images.flatten(0, 1).unsqueeze(1), [radius] * 4, "replicate")
    return conv2d(conv2d(planes, weights.view(1, 1, 1, -1)), weights.view(1, 1, -1, 1)).view(images.shape)


def _faded(images: Tensor, lost: float) -> Tensor:
    """Remove the share `lost` of each image's contrast."""
    return images.lerp(images.mean((1, 2, 3), keepdim=True), lost)


# Each corruption's function, and its levels.
CORRUPTIONS: dict[str, tuple[Callable[[Tensor, float], Tensor], tuple[float, ...]]] = {
    "noise": (_noisy, (0.05, 0.1, 0.2, 0.3, 0.5)),
    "blur": (_blurred, (2, 4, 6, 8, 12)),
    "contrast": (_faded, (0.2, 0.4, 0.6, 0.8, 0.9)),
    "rotation": (_rotated, (15, 30, 45, 60, 90)),
}


def normalised_entropy(prediction: Prediction) -> Tensor:
    """Return the predictive entropy as a share of its maximum, ln K."""
    return entropy(prediction.probabilities) / math.log(prediction.probabilities.shape[1])
