"""`edl calibrate`: a copy of a run, whose "unknown" keeps a promise on the user's images."""

import os
from dataclasses import replace
from pathlib import Path

import torch

from edl.console import say
from edl.core.rule import Rule
from edl.data.datasets import originals_of
from edl.data.imageset import Sample
from edl.errors import UserError
from edl.evaluation.assessment import Assessment
from edl.evaluation.promises import FAMILIAR_SHARE, promise_coverage, promise_risk, promise_sets
from edl.evaluation.samples import read_sample
from edl.files import write_atomically
from edl.models.storage import save_model
from edl.runs.contents import open_model
from edl.runs.folder import RunFolder
from edl.runs.seen import SeenImages
from edl.workflows.finishing import publish

Place = str | os.PathLike[str]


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
) -> Path:
    """Do what `edl calibrate` does, and return the new run's folder."""
    _check_levels(risk=risk, confidence=confidence, coverage=coverage, sets=sets)
    source, target = RunFolder.existing(run), RunFolder(out)
    target.require_unused()
    classifier, seen = open_model(run), SeenImages.of_run(source, Path(data) if data else None)
    names = classifier.spec.class_names
    sample = _fresh(Sample.join(read_sample(Path(path), classifier, prepare, test_only=False)), seen, names)

    rule, labels = classifier.rule, sample.numbered(names).labels
    classifier.rule = Rule()
    answers, is_known = classifier.predict(sample.images), labels >= 0
    if risk is not None:
        on_u_alone = rule.with_threshold(classifier.threshold_for(max(FAMILIAR_SHARE, classifier.coverage)))
        rule = promise_risk(on_u_alone, answers, labels, risk, confidence)
    if coverage is not None:
        rule = promise_coverage(rule, answers[is_known], coverage)
    if sets is not None:
        rule = promise_sets(rule, answers[is_known], labels[is_known], sets)
    # `predict` holds its share of unknowns against this one.
    usual = [int(rule.applied(answers).unknown.sum()), len(sample)]
    classifier.rule = replace(rule, calibration_unknowns=usual)

    assessment = Assessment.of(classifier, sample.where(is_known.tolist()))
    facts = {key: value for key, value in source.read_results().items() if key in ("train_seconds", "members")}
    with target.claimed():
        target.begin_from(source, source.read_options())
        with target.ending():
            target.update_info(calibrated_from=str(source.path.resolve()), calibrated_on=str(Path(path).resolve()))
            if source.metrics.exists():
                write_atomically(target.metrics, source.metrics.read_bytes())
            seen.with_calibration(sample.images).save(target)
            save_model(classifier, target.model)
            publish(target, assessment, facts | assessment.results | {"scored_on": "the calibration images"})
    return target.path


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
    is_fitted, is_copy = seen.were_fitted(sample.images), originals_of(sample.images) != torch.arange(len(sample))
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
