"""`edl evaluate`: a saved run on its test set, on unfamiliar images, and under the paper's two studies."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edl.console import progress, warn
from edl.evaluation.assessment import Assessment
from edl.evaluation.studies import fgsm_study, rotation_study
from edl.evaluation.unfamiliar import own_sets, standard_sets
from edl.models.classifier import Classifier
from edl.runs.contents import open_model, reopen_dataset, sets_folder
from edl.runs.folder import RunFolder

Place = str | os.PathLike[str]


def evaluate(
    run: Place, unfamiliar: Sequence[Place] = (), data: Place | None = None, out: Place | None = None
) -> dict[str, Any]:
    """Do what `edl evaluate` does, and return the content of `results.json`."""
    from edl.reporting.report import write_report

    folder = RunFolder.existing(run)
    classifier, out_folder = open_model(run), RunFolder(out or run)
    paths = [unfamiliar] if isinstance(unfamiliar, str | os.PathLike) else unfamiliar
    assessment = assess(classifier, folder, Path(data) if data else None, paths)
    assessment.rotation = rotation_study(classifier, assessment.dataset.test)
    assessment.results["fgsm"] = fgsm_study(classifier, assessment.dataset.test)
    results = folder.read_results() | assessment.results
    write_report(folder, assessment, results, out_folder)
    out_folder.write_results(results)
    return out_folder.read_results()


def assess(classifier: Classifier, folder: RunFolder, data: Path | None, paths: Sequence[Place] = ()) -> Assessment:
    """The run's test set, the standard unfamiliar sets, and those at `paths`."""
    dataset = reopen_dataset(folder, data)
    assessment = Assessment.of(classifier, dataset)
    standard, missing = standard_sets(folder.read_options().dataset, dataset, sets_folder(folder, data))
    own, unreadable = own_sets(paths, dataset)
    assessment.results |= {"unfamiliar": {}, "skipped": missing | unreadable}
    for name, reason in assessment.results["skipped"].items():
        warn(f"Skipped {name}. {reason}")
    with progress("Scoring unfamiliar sets", len(standard | own)) as advance:
        for name, images in (standard | own).items():
            assessment.add_unfamiliar(name, classifier.predict(images))
            advance(1, "")
    return assessment
