"""`edl evaluate`: a saved run on its test set or another, on unfamiliar images, and on altered ones."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from edl.applications import application_named
from edl.apps.application import Application, Evaluation, Scores
from edl.apps.numbers.assessment import holds_numbers
from edl.apps.numbers.promising import ScoredOnNumbers
from edl.console import warn
from edl.errors import UserError
from edl.files import plain_json
from edl.models.classifier import Classifier
from edl.runs.contents import open_on
from edl.runs.folder import RunFolder
from edl.runs.outputs import Outputs
from edl.runs.request import Place
from edl.runs.seen import SeenImages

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
    overwrite: bool = False,
) -> dict[str, Any]:
    """Do what `edl evaluate` does, and return the content of `results.json`."""
    folder = RunFolder.existing(run)
    target = RunFolder(out) if out else folder
    if not test:
        target.require_own("Give --out DIR for the report.")
    if out and target.config.exists() and (test or target.path.resolve() != folder.path.resolve()):
        raise UserError(f"{out} is a run, whose own results would be lost. Choose another --out.")
    # Beside a report, a listing takes a folder of that name for its figures.
    if target.figures.exists() and not (target.report.exists() or target.config.exists()):
        raise UserError(f"{target.figures} is not a report's, and would be taken for one. Choose another --out.")
    places = [unfamiliar] if isinstance(unfamiliar, str | os.PathLike) else unfamiliar
    paths = tuple(os.fspath(place) for place in places)
    labelled = [place for place in (test, data, folder.read_options().dataset) if place]
    outputs = Outputs(overwrite, images=paths, labelled=labelled, run=target if target.config.exists() else None)
    if out or not test:
        outputs.require_replaceable([target.report, target.scores, target.results])
    asked = Evaluation(Path(data) if data else None, paths, os.fspath(test or ""), prepare, with_studies=not quick)
    scores = scores_of(open_on(run, device), folder, asked)
    results = {key: value for key, value in folder.read_results().items() if key in OF_TRAINING} | scores.results
    for warning in results["warnings"]:
        warn(warning)
    if out or not test:
        files: dict[Path, bytes | str] = {}
        scores.write_report(folder, results, target, "quick" if quick else "full", files.__setitem__)
        outputs.write(files | {target.results: target.results_text(results)})
    return dict(plain_json(results))


def scores_of(classifier: Classifier, folder: RunFolder, asked: Evaluation) -> Scores:
    classifier.rule = classifier.rule.under(asked.prepare)
    scores = application_scoring(classifier, asked.test).evaluate(classifier, folder, asked)
    if asked.test:
        scores.results["scored_on"] = asked.test
    if asked.test or folder.seen.exists():
        with suppress(UserError):  # it kept no record of its images, and they are gone
            used = int(SeenImages.of_run(folder, asked.data).were_used(scores.images).sum())
            if used:
                scores.results["warnings"].append(
                    f"The run was trained, fitted or calibrated on {used:,} of these images, so the figures flatter it."
                )
    return scores


def application_scoring(classifier: Classifier, labelled: Place) -> Application:
    """The model's own, unless the images' labels call for another."""
    if labelled and holds_numbers(Path(labelled), classifier):
        return ScoredOnNumbers()
    return application_named(classifier.form.name)
