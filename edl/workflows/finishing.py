"""The last stage of every run, whether trained, calibrated or pooled: its report and results."""

from pathlib import Path
from typing import Any

from edl.console import warn
from edl.core.prediction import Prediction
from edl.data.dataset import Dataset
from edl.evaluation.scoring import Scores, score_trained
from edl.files import make_folder, write_atomically
from edl.models.classifier import Classifier
from edl.runs.folder import RunFolder
from edl.runs.options import Options
from edl.runs.pretrained import remember_backbone
from edl.runs.seen import SeenImages


def score_run(
    folder: RunFolder, classifier: Classifier, dataset: Dataset, options: Options, valid: Prediction, **facts: Any
) -> None:
    """Score a classifier on the test set, and finish its run.

    `valid` has the predictions for the validation images. `facts` are added to the results.
    """
    SeenImages.of_dataset(dataset, SeenImages.of_init(options.init)).save(folder)
    publish(folder, score_trained(classifier, dataset, options, valid), **facts)
    remember_backbone(folder, options)


def _write_own_file(path: Path, content: bytes | str) -> None:
    make_folder(path.parent)
    write_atomically(path, content)


def publish(folder: RunFolder, scores: Scores, **facts: Any) -> None:
    """Write the run's report and `results.json`."""
    results = facts | scores.results
    for warning in results.get("warnings", []):
        warn(warning)
    scores.write_report(folder, results, folder, "first look", _write_own_file)
    folder.write_results(results)  # last, because it marks the run as finished
