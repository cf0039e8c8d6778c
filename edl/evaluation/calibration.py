"""Setting a classifier's rule on labelled images, so that it keeps its guarantees."""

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
    """Returns the images that the guarantees rest on."""
    sample = given[are_fresh(given.images, given.labels >= 0, seen)]
    rule, classifier.rule = classifier.rule, Rule()
    answers = classifier.predict(sample.images)
    classifier.rule = levels.kept_by(rule, lenient_threshold(classifier), answers, sample.labels)
    return sample


def lenient_threshold(classifier: Classifier) -> float:
    return classifier.threshold_for(max(LENIENT_COVERAGE, classifier.coverage))


def are_fresh(images: Images, are_of_a_class: Tensor | bool, seen: SeenImages) -> Tensor:
    """A guarantee rests on images that fitted nothing else, each counted once. Blank pages are no copies."""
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
