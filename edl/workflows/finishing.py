"""The end of every run, however its model was made."""

from typing import Any

from edl.console import warn
from edl.data.imageset import Dataset
from edl.evaluation.assessment import Assessment
from edl.evaluation.diagnosis import diagnose
from edl.evaluation.results import familiar_figures
from edl.models.classifier import Classifier
from edl.models.storage import save_model
from edl.options import Options
from edl.runs.folder import RunFolder


def finish(
    folder: RunFolder, classifier: Classifier, dataset: Dataset, options: Options, facts: dict[str, Any]
) -> None:
    """Set the threshold on validation data, and only then score the test set, once."""
    from edl.reporting.report import write_report  # matplotlib loads only once there is something to draw

    valid = classifier.fit_threshold(dataset.valid.images, options.coverage, options.valid_batch_size)
    save_model(classifier, folder.model)
    assessment = Assessment.of(classifier, dataset, options.valid_batch_size)
    results = facts | assessment.results | {"valid": familiar_figures(valid, dataset.valid.labels)}
    results["warnings"] = diagnose(results, dataset, options)
    for warning in results["warnings"]:
        warn(warning)
    write_report(folder, assessment, results, folder)
    folder.write_results(results)  # last, because it marks the run as finished
