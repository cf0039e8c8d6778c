"""`edl calibrate`: a copy of a run, whose "unknown" keeps a promise on the user's images."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from edl.apps.numbers.assessment import NumberAssessment, holds_numbers
from edl.apps.photos.spool import Images
from edl.console import say
from edl.core.rule import Rule
from edl.data.imageset import Sample, is_blank
from edl.errors import UserError
from edl.evaluation.assessment import Assessment
from edl.evaluation.promises import (
    FAMILIAR_SHARE,
    promise_coverage,
    promise_number_coverage,
    promise_number_risk,
    promise_risk,
    promise_sets,
)
from edl.evaluation.samples import read_sample
from edl.files import write_atomically
from edl.loading.datasets import originals_of
from edl.models.classifier import Classifier
from edl.runs.contents import open_on
from edl.runs.folder import RunFolder
from edl.runs.seen import SeenImages
from edl.runs.storage import save_model
from edl.workflows.finishing import publish

Scored = Assessment | NumberAssessment
Place = str | os.PathLike[str]


class Levels(NamedTuple):
    risk: float | None
    confidence: float
    coverage: float | None
    sets: float | None


def calibrate(
    run: Place,
    path: Place,
    *,
    out: Place,
    risk: float | None = None,
    confidence: float = 0.95,
    coverage: float | None = None,
    sets: float | None = None,
    prepare: str = "auto",
    data: Place | None = None,
    device: str = "auto",
) -> Path:
    """Do what `edl calibrate` does, and return the new run's folder."""
    _check_levels(risk=risk, confidence=confidence, coverage=coverage, sets=sets)
    source, target = RunFolder.existing(run), RunFolder(out)
    target.require_unused()
    classifier, seen = open_on(run, device), SeenImages.of_run(source, Path(data) if data else None)
    levels = Levels(risk, confidence, coverage, sets)
    if holds_numbers(Path(path), classifier):
        assessment, images = _for_numbers(classifier, Path(path), levels)
    else:
        sample = Sample.join(read_sample(Path(path), classifier, prepare, test_only=False))
        assessment, images = _for_images(classifier, _fresh(sample, seen, classifier.spec.class_names), levels)

    facts = {key: value for key, value in source.read_results().items() if key in ("train_seconds", "members")}
    with target.claimed():
        target.begin_from(source, source.read_options())
        with target.ending():
            target.update_info(calibrated_from=str(source.path.resolve()), calibrated_on=str(Path(path).resolve()))
            if source.metrics.exists():
                write_atomically(target.metrics, source.metrics.read_bytes())
            seen.with_calibration(images).save(target)
            save_model(classifier, target.model)
            publish(target, assessment, facts | assessment.results | {"scored_on": "the calibration images"})
    return target.path


def _for_images(classifier: Classifier, sample: Sample, levels: Levels) -> tuple[Scored, Images]:
    """Sets the classifier's rule."""
    rule, labels = classifier.rule, sample.numbered(classifier.spec.class_names).labels
    classifier.rule = Rule()
    answers, is_known = classifier.predict(sample.images), labels >= 0
    if levels.risk:
        rule = promise_risk(rule.with_threshold(_lenient(classifier)), answers, labels, levels.risk, levels.confidence)
    if levels.coverage:
        rule = promise_coverage(rule, answers[is_known], levels.coverage)
    if levels.sets:
        rule = promise_sets(rule, answers[is_known], labels[is_known], levels.sets)
    classifier.rule = replace(rule, calibration_unknowns=[int(rule.applied(answers).unknown.sum()), len(sample)])
    return Assessment.of(classifier, sample.where(is_known.tolist())), sample.images


def _for_numbers(classifier: Classifier, path: Path, levels: Levels) -> tuple[Scored, Images]:
    """Sets the part of the classifier's rule that `edl read` follows."""
    if levels.sets:
        raise UserError("--sets gives candidates for single digits, and these labels are whole numbers. Use --risk.")
    numbers = NumberAssessment.of(classifier, path, test_only=False)
    numbers = numbers.where((~_is_copy(numbers.thumbnails)).tolist())
    if levels.risk:
        rule = promise_number_risk(classifier.rule, numbers, _lenient(classifier), levels.risk, levels.confidence)
    elif levels.coverage:
        rule = promise_number_coverage(classifier.rule, numbers, levels.coverage)
    numbers = numbers.judged(rule)
    classifier.rule = replace(
        rule, number_unknowns=[sum(each.unknown for each in numbers.readings), len(numbers.truths)]
    )
    return numbers, numbers.thumbnails


def _is_copy(images: Images) -> Tensor:
    """Blank pages are alike without being copies."""
    return (originals_of(images) != torch.arange(len(images))) & ~is_blank(images)


def _lenient(classifier: Classifier) -> float:
    return classifier.threshold_for(max(FAMILIAR_SHARE, classifier.coverage))


def _check_levels(**levels: float | None) -> None:
    for name, level in levels.items():
        if level is not None and not (isinstance(level, int | float) and 0 < level < 1):
            example = 0.001 if name == "risk" else 0.95
            raise UserError(f"--{name} is {level!r}, but it must be a share above 0 and below 1, such as {example}.")
    if levels["risk"] and levels["coverage"]:
        raise UserError('--risk and --coverage each set what is "unknown". Give one of them.')
    if not (levels["risk"] or levels["coverage"] or levels["sets"]):
        raise UserError("Say what to promise: --risk 0.001, --coverage 0.95 or --sets 0.99.")


def _fresh(sample: Sample, seen: SeenImages, names: list[str]) -> Sample:
    """A promise rests on images that fitted nothing else, each counted once."""
    is_fitted, is_copy = seen.were_fitted(sample.images), _is_copy(sample.images)
    fresh = sample.where((~is_fitted & ~is_copy).tolist())
    if not set(fresh.truths) & set(names):
        raise UserError(
            "The run was trained or fitted on all these images. Give labelled images that it has never seen."
        )
    if is_fitted.any():
        say(f"Left out {int(is_fitted.sum()):,} images that the run was trained or fitted on.")
    if (is_copy & ~is_fitted).any():
        say(f"Left out {int((is_copy & ~is_fitted).sum()):,} duplicates.")
    return fresh
