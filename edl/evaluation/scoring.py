"""Scoring a classifier: at the end of its run, and for `edl evaluate`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from edl.console import progress, quiet, warn
from edl.core.prediction import Prediction
from edl.data.dataset import Dataset
from edl.data.images import Images, ImageSet
from edl.data.loading.torch_datasets import display_name
from edl.errors import UserError
from edl.evaluation import studies
from edl.evaluation.assessment import Assessment
from edl.evaluation.baselines import Baselines
from edl.evaluation.diagnosis import diagnose
from edl.evaluation.labelled_sets import read_sample
from edl.evaluation.metrics import auroc, misclassification_auroc
from edl.evaluation.ood_sets import noise_set, own_sets, standard_sets
from edl.evaluation.results import classification_metrics
from edl.files import Write
from edl.models.classifier import Classifier
from edl.runs.folder import RunFolder
from edl.runs.options import Options
from edl.runs.replay import training_data
from edl.runs.run_data import named_datasets_folder, reopen_dataset, tested_dataset
from edl.runs.seen import SeenImages

# Images for a pretrained backbone: few, as it is a thousand times slower than a small network.
NOISE_PHOTOS = 24
CORRUPTED_PHOTOS = 32


class Evaluation(NamedTuple):
    """What `edl evaluate` was asked for."""

    data: Path | None = None
    unfamiliar: tuple[str, ...] = ()  # the user's out-of-distribution (OOD) sets
    test: str = ""  # in place of the run's own test set
    prepare: str = "auto"
    device: str = "auto"
    with_studies: bool = False  # rotation, FGSM and corruptions
    with_corruptions: bool = False  # corruptions alone


class Scores(NamedTuple):
    """The results of scoring a model, and the function that writes their report."""

    results: dict[str, Any]  # for results.json
    images: Images  # the test images that were scored
    # Takes the run, its results, the output folder, the report's depth, and the function that writes each file.
    write_report: Callable[[RunFolder, dict[str, Any], RunFolder, str, Write], None]


def score_trained(classifier: Classifier, dataset: Dataset, options: Options, valid: Prediction) -> Scores:
    """Score the test set, and any left-out classes, at the end of a run. `valid` has the validation predictions."""
    answers = classifier.predict(dataset.test.images, options.valid_batch_size)
    assessment = Assessment.of(classifier, dataset.test, answers)
    results = assessment.results
    results["valid"] = classification_metrics(valid, dataset.valid.labels)
    if len(dataset.left_out):
        left_out = classifier.predict(dataset.left_out.images, options.valid_batch_size)
        assessment.add_ood_set("left_out_classes", dataset.left_out, left_out)
    results["warnings"] = diagnose(results, options, dataset)
    return scores_of(assessment)


def evaluate_classifier(classifier: Classifier, folder: RunFolder, asked: Evaluation) -> Scores:
    """Score the test set and the OOD sets, and run the studies that were asked for."""
    options = folder.read_options()
    if asked.test:
        dataset = None
        sample = read_sample(Path(asked.test), classifier, asked.prepare, test_only=True)
        test, ood_sets = sample[sample.labels >= 0], {"other_classes": sample[sample.labels < 0]}
    else:
        dataset = tested_dataset(folder, asked.data)
        test, ood_sets = dataset.test, {"left_out_classes": dataset.left_out}
    baselines = Baselines(classifier, _training_images(folder, asked.data, dataset))
    answers, test_scores = baselines.predict(test.images)
    assessment = Assessment.of(classifier, test, answers)
    results = assessment.results
    for kind, score in test_scores.items():
        results["test"][f"mistake_auroc_by_{kind}"] = misclassification_auroc(score, assessment.correct)

    has_backbone = classifier.member.network.pretrained is not None
    missing: dict[str, str] = {}
    if has_backbone:  # the standard sets are small and grey, and say nothing about a model of photos
        standard = {"noise": noise_set(classifier.preprocessing, NOISE_PHOTOS)}
    else:
        standard, missing = standard_sets(
            options.dataset, classifier.preprocessing, named_datasets_folder(folder, asked.data)
        )
    own, unreadable = own_sets(asked.unfamiliar, options.dataset, classifier.preprocessing)
    results["skipped"] = missing | unreadable
    for name, reason in results["skipped"].items():
        warn(f"Skipped {name}. {reason}")
    ood_sets = {name: images for name, images in (ood_sets | own | standard).items() if len(images)}
    with progress("Scoring OOD sets", len(ood_sets)) as advance:
        for name, images in ood_sets.items():
            answers, scores = baselines.predict(images.images)
            assessment.add_ood_set(name, images, answers)
            for kind, score in scores.items():
                results["unfamiliar"][name][f"auroc_by_{kind}"] = auroc(test_scores[kind], score)
            advance(1, "")
    results["warnings"] = diagnose(results, options, dataset)

    # A rotated photo keeps its class, and FGSM is slow on a backbone.
    if asked.with_studies and not has_backbone:
        assessment.rotation = studies.rotation_study(classifier, test)
        results["fgsm"] = studies.fgsm_study(classifier, test)
    if asked.with_studies or asked.with_corruptions:
        results["shifts"] = _corruption_study(classifier, test, has_backbone)
        results["altered"] = studies.mean_over_corruptions(results["shifts"])
    if asked.test:
        results["scored_on"] = display_name(asked.test)
    return scores_of(assessment)


def scores_of(assessment: Assessment) -> Scores:
    def report(folder: RunFolder, results: dict[str, Any], out: RunFolder, depth: str, write: Write) -> None:
        from edl.evaluation.reports.report import write_report  # matplotlib loads only once there is something to draw

        write_report(folder, assessment, results, out, depth, write)

    return Scores(assessment.results, assessment.truth.images, report)


def warn_of_seen_images(scores: Scores, seen: SeenImages) -> None:
    """Add a warning to the results if the run has already used some of the images that it was scored on."""
    used = int(seen.were_used(scores.images).sum())
    if used:
        scores.results["warnings"].append(
            f"The run was trained, fitted or calibrated on {used:,} of these images, so the results are optimistic."
        )


def _corruption_study(classifier: Classifier, test: ImageSet, has_backbone: bool) -> studies.CorruptionStudy:
    """Run the corruption study. A backbone gets fewer images and levels, and goes through its feature cache."""
    if not has_backbone:
        return studies.corruption_study(studies.batched(classifier), test)

    def classify(images: Tensor) -> Prediction:
        pixels = (255 * images).round().byte().permute(0, 2, 3, 1).numpy()
        return classifier.predict(ImageSet.of(classifier.preprocessing.gather([pixels])).images)

    return studies.corruption_study(classify, test, CORRUPTED_PHOTOS, coarse=True)


def _training_images(folder: RunFolder, data: Path | None, dataset: Dataset | None) -> ImageSet | None:
    """Return the images that the network was trained on, if they can still be found."""
    with suppress(UserError), quiet():
        return training_data(dataset or reopen_dataset(folder, data), folder.read_options(), data, folder).train
    return None
