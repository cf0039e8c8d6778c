"""Calibrate a classifier's decision rule on labelled images, so that it keeps the guarantees asked for."""

import torch
from torch import Tensor

from edl.console import say
from edl.core.rule import Rule
from edl.data.images import Images, ImageSet, is_blank
from edl.data.splits import originals_of
from edl.errors import UserError
from edl.evaluation.guarantees import LENIENT_COVERAGE, GuaranteeLevels
from edl.models.classifier import Classifier
from edl.runs.seen import SeenImages


def calibrate_on_images(classifier: Classifier, given: ImageSet, seen: SeenImages, levels: GuaranteeLevels) -> ImageSet:
    """Replace the classifier's decision rule with a calibrated one, and return the images that were used."""
    sample = given[unseen_mask(given.images, given.labels >= 0, seen)]
    rule = classifier.rule
    classifier.rule = Rule()  # predict with no threshold
    answers = classifier.predict(sample.images)
    classifier.rule = levels.calibrate(rule, lenient_threshold(classifier), answers, sample.labels)
    return sample


def lenient_threshold(classifier: Classifier) -> float:
    """Return the threshold on u under a guaranteed risk, where u only has to reject OOD inputs."""
    return classifier.threshold_for(max(LENIENT_COVERAGE, classifier.coverage))


def unseen_mask(images: Images, are_of_a_class: Tensor | bool, seen: SeenImages) -> Tensor:
    """Return a mask of the images that a guarantee may rest on: not used in fitting, and not duplicates.

    Blank images do not count as duplicates. Refuse the set if no image of a known class is left.
    """
    fitted = seen.were_fitted(images)
    copies = (originals_of(images) != torch.arange(len(images))) & ~is_blank(images) & ~fitted
    if not (~fitted & ~copies & are_of_a_class).any():
        raise UserError(
            "The run was trained or fitted on all these images. Give labelled images that it has never seen."
        )
    if fitted.any():
        say(f"Left out {int(fitted.sum()):,} images that the run was trained or fitted on.")
    if copies.any():
        say(f"Left out {int(copies.sum()):,} duplicates.")
    return ~fitted & ~copies
