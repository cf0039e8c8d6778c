"""`edl evaluate`: a saved run on its test set or another, on unfamiliar images, and on altered ones."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from edl.apps.numbers.assessment import NumberAssessment, holds_numbers
from edl.apps.photos.spool import Images
from edl.console import progress, warn
from edl.errors import UserError
from edl.evaluation.assessment import Assessment
from edl.evaluation.diagnosis import diagnose
from edl.evaluation.samples import read_sample
from edl.evaluation.studies import fgsm_study, rotation_study, shift_study
from edl.evaluation.unfamiliar import own_sets, standard_sets
from edl.files import make_folder, plain_json
from edl.models.classifier import Classifier
from edl.runs.contents import open_on, reopen_dataset, sets_folder
from edl.runs.folder import RunFolder
from edl.runs.seen import SeenImages

Place = str | os.PathLike[str]
OF_TRAINING = ("train_seconds", "members", "valid")


def evaluate(
    run: Place,
    unfamiliar: Sequence[Place] = (),
    data: Place | None = None,
    out: Place | None = None,
    *,
    test: Place | None = None,
    quick: bool = False,
    prepare: str = "auto",
    device: str = "auto",
) -> dict[str, Any]:
    """Do what `edl evaluate` does, and return the content of `results.json`."""
    from edl.reporting.report import write_report

    folder, target = RunFolder.existing(run), RunFolder(out or run)
    if out and target.config.exists() and (test or target.path.resolve() != folder.path.resolve()):
        raise UserError(f"{out} is a run, whose own results would be lost. Choose another --out.")
    classifier = open_on(run, device)
    paths = [unfamiliar] if isinstance(unfamiliar, str | os.PathLike) else unfamiliar
    assessment = assess(classifier, folder, Path(data) if data else None, paths, test, prepare)
    if not quick and isinstance(assessment, Assessment):
        if classifier.form.preparation != "photo":  # a turned photo is no stranger, and an attack would take an hour
            assessment.rotation = rotation_study(classifier, assessment.truth)
            assessment.results["fgsm"] = fgsm_study(classifier, assessment.truth)
        assessment.results["shifts"] = shift_study(classifier, assessment.truth)
    results = {key: value for key, value in folder.read_results().items() if key in OF_TRAINING} | assessment.results
    for warning in results["warnings"]:
        warn(warning)
    if out or not test:
        make_folder(target.path)
        if isinstance(assessment, Assessment):
            write_report(folder, assessment, results, target, "quick" if quick else "full")
        else:
            from edl.apps.numbers.report import write_number_report

            write_number_report(folder.name, assessment, results, target)
        target.write_results(results)
    return dict(plain_json(results))


def assess(
    classifier: Classifier,
    folder: RunFolder,
    data: Path | None,
    paths: Sequence[Place] = (),
    test: Place | None = None,
    prepare: str = "auto",
) -> Assessment | NumberAssessment:
    """On `test` or the run's own test set, the standard unfamiliar sets, and those at `paths`."""
    if test and holds_numbers(Path(test), classifier):
        if paths:
            raise UserError(
                "--unfamiliar is for single images, and these labels are whole numbers. Try those with edl read."
            )
        numbers = NumberAssessment.of(classifier, Path(test), test_only=True)
        numbers.results.update(scored_on=os.fspath(test), warnings=_on_used_images(folder, data, numbers.thumbnails))
        return numbers
    dataset, options = None, folder.read_options()
    if test:
        familiar, strangers = read_sample(Path(test), classifier, prepare, test_only=True)
    else:
        dataset = reopen_dataset(folder, data)
        familiar, strangers = dataset.test_sample, dataset.left_out
    assessment = Assessment.of(classifier, familiar)
    standard, missing = standard_sets(options.dataset, classifier.form, sets_folder(folder, data))
    own, unreadable = own_sets(paths, classifier.form)
    sets = ({"other_classes" if test else "left_out_classes": strangers} if len(strangers) else {}) | own | standard
    for name, reason in (missing | unreadable).items():
        warn(f"Skipped {name}. {reason}")
    with progress("Scoring unfamiliar sets", len(sets)) as advance:
        for name, sample in sets.items():
            assessment.add_unfamiliar(name, sample, classifier.predict(sample.images))
            advance(1, "")

    results = assessment.results
    results |= {"skipped": missing | unreadable, "warnings": diagnose(results, options, dataset)}
    results |= {"scored_on": os.fspath(test)} if test else {}
    results["warnings"] += _on_used_images(folder, data, familiar.images) if test or folder.seen.exists() else []
    return assessment


def _on_used_images(folder: RunFolder, data: Path | None, images: Images) -> list[str]:
    with suppress(UserError):  # a run of version 1 whose data is gone
        if used := int(SeenImages.of_run(folder, data).were_used(images).sum()):
            return [
                f"The run was trained, fitted or calibrated on {used:,} of these images, so the figures flatter it."
            ]
    return []
