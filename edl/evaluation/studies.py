"""Altered inputs: the paper's rotating digit and adversarial attack, and everyday damage of rising strength."""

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
from edl.data.augment import sample_within
from edl.data.images import ImageSet, loaded, to_unit
from edl.models.classifier import Classifier

EPSILONS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
ATTACKED_IMAGES = 1000
BATCH_SIZE = 250
Classify = Callable[[Tensor], Prediction]  # for images from 0 to 1
CorruptionStudy = dict[str, dict[str, list[float]]]  # by the kind of damage, each figure at each level


class Rotation(NamedTuple):
    degrees: Tensor
    images: Tensor  # [N, C, H, W]
    prediction: Prediction


def answering(classifier: Classifier) -> Classify:
    @torch.no_grad()
    def answer(images: Tensor) -> Prediction:
        return Prediction.join([classifier(batch) for batch in images.to(classifier.device).split(BATCH_SIZE)])

    return answer


def rotation_study(classifier: Classifier, test: ImageSet) -> Rotation:
    """The first test image of the class "1", as in the paper, or else the first of all, through half a turn."""
    names = classifier.spec.class_names
    index = int((test.labels == names.index("1")).int().argmax()) if "1" in names else 0
    degrees = torch.arange(0, 181, 5)
    images = _rotated(to_unit(test.images[index][None]).expand(len(degrees), -1, -1, -1), degrees)
    return Rotation(degrees, images, answering(classifier)(images))


def fgsm_study(classifier: Classifier, test: ImageSet) -> dict[str, list[float]]:
    """Accuracy and entropy (as a share of its maximum) after one signed-gradient step on the NLL."""
    sample = test[:: max(1, len(test) // ATTACKED_IMAGES)]
    images = to_unit(loaded(sample.images))
    signs = []
    for batch, labels in zip(images.split(BATCH_SIZE), sample.labels.split(BATCH_SIZE), strict=True):
        batch = batch.clone().to(classifier.device).requires_grad_()
        probabilities = classifier(batch).probabilities
        # The wrong classes' share keeps its gradient where the true class's has rounded to 1.
        wrong = probabilities.scatter(1, labels.to(classifier.device).unsqueeze(1), 0.0).sum(1)
        (gradient,) = torch.autograd.grad(wrong.clamp_min(1e-30).log().sum(), batch)
        signs.append(gradient.nan_to_num().sign().cpu())
    attacked = [answering(classifier)((images + epsilon * torch.cat(signs)).clamp(0, 1)) for epsilon in EPSILONS]
    return {
        "epsilon": list(EPSILONS),
        "accuracy": [_mean(answers.label == sample.labels) for answers in attacked],
        "entropy": [_mean(entropy_share(answers)) for answers in attacked],
        "unknown": [_mean(answers.unknown) for answers in attacked],
    }


def corruption_study(
    answer: Classify, test: ImageSet, count: int = ATTACKED_IMAGES, coarse: bool = False
) -> CorruptionStudy:
    """On about `count` images. `coarse` takes every other level."""
    sample = test[:: math.ceil(len(test) / count)]
    images = to_unit(loaded(sample.images))
    unaltered = answer(images)
    study = {}
    with progress("Altering images", len(CORRUPTIONS)) as advance:
        for name, (alter, levels) in CORRUPTIONS.items():
            levels = levels[::2] if coarse else levels
            by_level = [unaltered, *(answer(alter(images, level).clamp(0, 1)) for level in levels)]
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


def mean_over(shifts: CorruptionStudy) -> dict[str, float]:
    """Every kind of damage at every level. Each figure is a share of all those images."""
    figures = ("accuracy", "answered", "answered_wrongly")
    return {name: fmean(value for study in shifts.values() for value in study[name][1:]) for name in figures}


def _mean(values: Tensor) -> float:
    return float(values.double().mean())


def _rotated(images: Tensor, degrees: Tensor | float) -> Tensor:
    angles = torch.as_tensor(degrees).float().deg2rad().expand(len(images))
    cos, sin = angles.cos(), angles.sin()
    turns = torch.stack([cos, -sin, 0 * cos, sin, cos, 0 * cos], 1).view(-1, 2, 3)
    grid = affine_grid(turns, list(images.shape), align_corners=False)
    return sample_within(images, grid)


def _noisy(images: Tensor, deviation: float) -> Tensor:
    return images + deviation * torch.randn(images.shape, generator=torch.Generator().manual_seed(0))


def _blurred(images: Tensor, percent: float) -> Tensor:
    deviation = percent / 100 * max(images.shape[2:])
    reach = math.ceil(3 * deviation)
    weights = (-((torch.arange(-reach, reach + 1) / deviation) ** 2) / 2).softmax(0)
    planes = pad(images.flatten(0, 1).unsqueeze(1), [reach] * 4, "replicate")
    return conv2d(conv2d(planes, weights.view(1, 1, 1, -1)), weights.view(1, 1, -1, 1)).view(images.shape)


def _faded(images: Tensor, lost: float) -> Tensor:
    return images.lerp(images.mean((1, 2, 3), keepdim=True), lost)


CORRUPTIONS: dict[str, tuple[Callable[[Tensor, float], Tensor], tuple[float, ...]]] = {
    "noise": (_noisy, (0.05, 0.1, 0.2, 0.3, 0.5)),
    "blur": (_blurred, (2, 4, 6, 8, 12)),
    "contrast": (_faded, (0.2, 0.4, 0.6, 0.8, 0.9)),
    "rotation": (_rotated, (15, 30, 45, 60, 90)),
}


def entropy_share(prediction: Prediction) -> Tensor:
    return entropy(prediction.probabilities) / math.log(prediction.probabilities.shape[1])
