"""The end of every run, however its model was made."""

from pathlib import Path
from typing import Any

from edl.applications import application_named
from edl.apps.application import Scores
from edl.console import warn
from edl.core.prediction import Prediction
from edl.data.dataset import Dataset
from edl.files import make_folder, write_atomically
from edl.models.classifier import Classifier
from edl.options import Options
from edl.runs.folder import RunFolder
from edl.runs.seen import SeenImages


def score_run(
    folder: RunFolder, classifier: Classifier, dataset: Dataset, options: Options, valid: Prediction, **facts: Any
) -> None:
    """`valid` are the answers for the validation images, and `facts` join the results."""
    application = application_named(classifier.form.name)
    SeenImages.of_dataset(dataset, options.init).save(folder)
    publish(folder, application.score(classifier, dataset, options, valid), **facts)
    application.after_run(folder, options)


def _write_own_file(path: Path, content: bytes | str) -> None:
    make_folder(path.parent)
    write_atomically(path, content)


def publish(folder: RunFolder, scores: Scores, **facts: Any) -> None:
    results = facts | scores.results
    for warning in results.get("warnings", []):
        warn(warning)
    scores.write_report(folder, results, folder, "first look", _write_own_file)
    folder.write_results(results)  # last, because it marks the run as finished
