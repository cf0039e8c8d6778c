"""The paper's two experiments on altered inputs: a rotating digit, and an adversarial attack."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from edl.core.opinion import entropy
from edl.core.prediction import Prediction
from edl.data.imageset import ImageSet, to_unit
from edl.models.classifier import Classifier

EPSILONS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
ATTACKED_IMAGES = 1000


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
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    turns = torch.stack([cos, -sin, 0 * cos, sin, cos, 0 * cos], 1).view(-1, 2, 3)
    images = to_unit(test.images[index : index + 1]).expand(len(degrees), -1, -1, -1)
    images = grid_sample(images, affine_grid(turns, list(images.shape), align_corners=False), align_corners=False)
    return Rotation(degrees, images, Prediction.join([classifier(images.to(classifier.device))]))


def fgsm_study(classifier: Classifier, test: ImageSet) -> dict[str, list[float]]:
    """Accuracy and entropy (as a share of its maximum) after one signed-gradient step on the NLL."""
    sample = test[:: max(1, len(test) // ATTACKED_IMAGES)].to(classifier.device)
    images, signs = to_unit(sample.images), []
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


def entropy_share(prediction: Prediction) -> Tensor:
    return entropy(prediction.probabilities) / math.log(prediction.probabilities.shape[1])
