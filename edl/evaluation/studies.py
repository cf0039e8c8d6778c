"""Altered inputs: the paper's rotating digit and adversarial attack, and everyday damage of rising strength."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, conv2d, grid_sample, pad

from edl.apps.photos.spool import loaded
from edl.console import progress
from edl.core.opinion import entropy
from edl.core.prediction import Prediction
from edl.data.imageset import ImageSet, in_form, to_unit
from edl.models.classifier import Classifier

EPSILONS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
ATTACKED_IMAGES = 1000
ALTERED_PHOTOS = 32  # at every other level: a backbone is a thousand times slower


class Rotation(NamedTuple):
    degrees: Tensor
    images: Tensor  # [N, C, H, W]
    prediction: Prediction


@torch.no_grad()
def rotation_study(classifier: Classifier, test: ImageSet) -> Rotation:
    """The first test image of the class "1", as in the paper, or else the first of all, through half a turn."""
    names = classifier.spec.class_names
    index = int((test.labels == names.index("1")).int().argmax()) if "1" in names else 0
    degrees = torch.arange(0, 181, 5)
    images = _turned(to_unit(test.images[index][None]).expand(len(degrees), -1, -1, -1), degrees)
    return Rotation(degrees, images, Prediction.join([classifier(images.to(classifier.device))]))


def fgsm_study(classifier: Classifier, test: ImageSet) -> dict[str, list[float]]:
    """Accuracy and entropy (as a share of its maximum) after one signed-gradient step on the NLL."""
    sample = test[:: max(1, len(test) // ATTACKED_IMAGES)].to(classifier.device)
    images, signs = to_unit(loaded(sample.images)), []
    for batch, labels in zip(images.split(250), sample.labels.split(250), strict=True):
        batch = batch.clone().requires_grad_()
        probabilities = classifier(batch).probabilities
        # The wrong classes' share keeps its gradient where the true class's has rounded to 1.
        wrong = probabilities.scatter(1, labels.unsqueeze(1), 0.0).sum(1)
        signs.append(torch.autograd.grad(wrong.clamp_min(1e-30).log().sum(), batch)[0].nan_to_num().sign())
    study: dict[str, list[float]] = {"epsilon": list(EPSILONS), "accuracy": [], "entropy": [], "unknown": []}
    for epsilon in EPSILONS:
        with torch.no_grad():
            attacked = (images + epsilon * torch.cat(signs)).clamp(0, 1)
            prediction = Prediction.join([classifier(batch) for batch in attacked.split(250)])
        study["accuracy"].append(float((prediction.label == sample.labels.cpu()).double().mean()))
        study["entropy"].append(float(entropy_share(prediction).mean()))
        study["unknown"].append(float(prediction.unknown.double().mean()))
    return study


@torch.no_grad()
def shift_study(classifier: Classifier, test: ImageSet) -> dict[str, dict[str, list[float]]]:
    is_photo = classifier.form.preparation == "photo"
    sample = test[:: math.ceil(len(test) / (ALTERED_PHOTOS if is_photo else ATTACKED_IMAGES))]
    images, study = to_unit(loaded(sample.images)), {}
    with progress("Altering images", len(SHIFTS)) as advance:
        for name, (alter, levels) in SHIFTS.items():
            levels = (0, *levels[1::2]) if is_photo else levels
            curves: dict[str, list[float]] = {"level": list(levels), "accuracy": [], "u": [], "answered": []}
            for level in levels:
                altered = (alter(images, level).clamp(0, 1) if level else images).to(classifier.device)
                if is_photo:  # through the cache
                    pixels = (255 * altered).round().byte().permute(0, 2, 3, 1).cpu().numpy()
                    answers = classifier.predict(in_form(classifier.form, [pixels]))
                else:
                    answers = Prediction.join([classifier(batch) for batch in altered.split(250)])
                figures = {
                    "accuracy": answers.label == sample.labels,
                    "u": answers.uncertainty,
                    "answered": ~answers.unknown,
                }
                for key, values in figures.items():
                    curves[key].append(float(values.double().mean()))
            study[name] = curves
            advance(1, name)
    return study


def _turned(images: Tensor, degrees: Tensor | float) -> Tensor:
    angles = torch.as_tensor(degrees).float().deg2rad().expand(len(images))
    cos, sin = angles.cos(), angles.sin()
    turns = torch.stack([cos, -sin, 0 * cos, sin, cos, 0 * cos], 1).view(-1, 2, 3)
    grid = affine_grid(turns, list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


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


SHIFTS: dict[str, tuple[Callable[[Tensor, float], Tensor], tuple[float, ...]]] = {
    "noise": (_noisy, (0, 0.05, 0.1, 0.2, 0.3, 0.5)),
    "blur": (_blurred, (0, 2, 4, 6, 8, 12)),
    "contrast": (_faded, (0, 0.2, 0.4, 0.6, 0.8, 0.9)),
    "rotation": (_turned, (0, 15, 30, 45, 60, 90)),
}


def entropy_share(prediction: Prediction) -> Tensor:
    return entropy(prediction.probabilities) / math.log(prediction.probabilities.shape[1])
