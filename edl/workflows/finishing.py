"""The end of every run, however its model was made."""

from typing import TYPE_CHECKING, Any

from edl.console import warn
from edl.data.imageset import Dataset
from edl.evaluation.assessment import Assessment
from edl.evaluation.diagnosis import diagnose
from edl.evaluation.results import familiar_figures
from edl.models.classifier import Classifier
from edl.options import Options
from edl.runs.folder import RunFolder
from edl.runs.seen import SeenImages
from edl.runs.storage import save_model
from edl.training.fitting import fit_rule

if TYPE_CHECKING:
    from edl.apps.numbers.assessment import NumberAssessment


def finish(
    folder: RunFolder, classifier: Classifier, dataset: Dataset, options: Options, facts: dict[str, Any] | None
) -> None:
    """Set the rule for "unknown" on validation data, and only then score the test set, once.

    Without `facts` for its results, the run ends at its model.
    """
    valid = fit_rule(classifier, dataset, options)
    save_model(classifier, folder.model)
    if facts is None:
        return
    SeenImages.of_dataset(dataset, options.init).save(folder)
    assessment = Assessment.of(classifier, dataset.test_sample, options.valid_batch_size)
    results = facts | assessment.results | {"valid": familiar_figures(valid, dataset.valid.labels)}
    publish(folder, assessment, results | {"warnings": diagnose(results, options, dataset)})


def publish(folder: RunFolder, assessment: "Assessment | NumberAssessment", results: dict[str, Any]) -> None:
    from edl.reporting.report import write_report  # matplotlib loads only once there is something to draw

    for warning in results.get("warnings", []):
        warn(warning)
    if isinstance(assessment, Assessment):
        write_report(folder, assessment, results, folder, "first look")
    else:
        from edl.apps.numbers.report import write_number_report

        write_number_report(folder.name, assessment, results, folder)
    folder.write_results(results)  # last, because it marks the run as finished
