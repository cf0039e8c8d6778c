"""Setting a classifier's rule on labelled images, so that it keeps its promises."""

from dataclasses import replace

import torch
from torch import Tensor

from edl.console import say
from edl.core.rule import Rule
from edl.data.images import Images, ImageSet, is_blank
from edl.data.splits import originals_of
from edl.errors import UserError
from edl.evaluation.promises import Levels, promise_coverage, promise_risk, promise_sets
from edl.models.classifier import Classifier
from edl.runs.seen import SeenImages

# Under a promised risk, u refuses only what is stranger than this share of the run's validation images.
FAMILIAR_SHARE = 0.99


def calibrate_on_images(classifier: Classifier, given: ImageSet, seen: SeenImages, levels: Levels) -> ImageSet:
    """Returns the images that the promises rest on."""
    sample = _fresh(given, seen)
    labels, is_known = sample.labels, sample.labels >= 0
    rule, classifier.rule = classifier.rule, Rule()
    answers = classifier.predict(sample.images)
    if levels.risk:
        lenient = rule.with_threshold(lenient_threshold(classifier))
        rule = promise_risk(lenient, answers, labels, levels.risk, levels.confidence)
    if levels.coverage:
        rule = promise_coverage(rule, answers[is_known], levels.coverage)
    if levels.sets:
        rule = promise_sets(rule, answers[is_known], labels[is_known], levels.sets)
    classifier.rule = replace(rule, calibration_unknowns=[int(rule.applied(answers).unknown.sum()), len(sample)])
    return sample


def lenient_threshold(classifier: Classifier) -> float:
    return classifier.threshold_for(max(FAMILIAR_SHARE, classifier.coverage))


def is_copy(images: Images) -> Tensor:
    """Blank pages are alike without being copies."""
    return (originals_of(images) != torch.arange(len(images))) & ~is_blank(images)


def _fresh(sample: ImageSet, seen: SeenImages) -> ImageSet:
    """A promise rests on images that fitted nothing else, each counted once."""
    fitted = seen.were_fitted(sample.images)
    copies = is_copy(sample.images) & ~fitted
    fresh = sample[~fitted & ~copies]
    if not (fresh.labels >= 0).any():
        raise UserError(
            "The run was trained or fitted on all these images. Give labelled images that it has never seen."
        )
    if fitted.any():
        say(f"Left out {int(fitted.sum()):,} images that the run was trained or fitted on.")
    if copies.any():
        say(f"Left out {int(copies.sum()):,} duplicates.")
    return fresh
