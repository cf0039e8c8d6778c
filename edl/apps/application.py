"""The seam: all that the commands ask of an application, beside what training asks (edl/training/task.py).

The answers here suit any pictures of classes. An application overrides those that differ.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from edl.console import progress, quiet, warn
from edl.core.prediction import Prediction
from edl.data.conventions import CURRENT, Conventions
from edl.data.dataset import Dataset
from edl.data.form import Form
from edl.data.images import Images, ImageSet
from edl.errors import UserError
from edl.evaluation import studies
from edl.evaluation.assessment import Assessment
from edl.evaluation.baselines import Baselines
from edl.evaluation.calibration import calibrate_on_images
from edl.evaluation.diagnosis import diagnose
from edl.evaluation.metrics import auroc
from edl.evaluation.promises import Levels
from edl.evaluation.results import familiar_figures
from edl.evaluation.samples import read_sample
from edl.evaluation.unfamiliar import Sets, own_sets, standard_sets
from edl.files import Write
from edl.loading.datasets import open_dataset
from edl.models.classifier import Classifier
from edl.models.networks import NETWORKS, Network, PretrainedModel
from edl.models.spec import ModelSpec
from edl.options import Options
from edl.runs.contents import reopen_dataset, sets_folder, tested_dataset
from edl.runs.export import Graph
from edl.runs.folder import RunFolder
from edl.runs.replay import training_data, with_replay
from edl.runs.seen import SeenImages
from edl.training.fitting import fit_rule
from edl.training.task import Task


class Evaluation(NamedTuple):
    """What `edl evaluate` was asked for."""

    data: Path | None = None
    unfamiliar: tuple[str, ...] = ()
    test: str = ""  # in place of the run's own test set
    prepare: str = "auto"
    with_studies: bool = False
    with_shifts: bool = False  # that study alone


class Scores(NamedTuple):
    results: dict[str, Any]  # for results.json
    images: Images  # that were scored, so that they are known again
    # Takes the run, its results, the report's folder, how deep it goes, and the function that writes each file.
    write_report: Callable[[RunFolder, dict[str, Any], RunFolder, str, Write], None]


class Application(Task):
    unexplained = ""  # the likely cause of a poor result, where the usual ones are ruled out

    def dataset(
        self,
        options: Options,
        folder: Path | None,
        form: Form | None,
        init: ModelSpec | None,
        conventions: Conventions = CURRENT,
        learnt: Tensor | None = None,
    ) -> Dataset:
        """That of `dataset=`, as `open_dataset` gives it. `folder` has the named sets."""
        return open_dataset(options, folder, form, init, conventions, learnt)

    def with_replay(self, dataset: Dataset, options: Options, folder: Path | None, run: RunFolder | None) -> Dataset:
        """Add the images of the run that this one starts from."""
        return with_replay(dataset, options, folder, run)

    # The model.

    def pretrained_model(
        self, options: Options, own: RunFolder | None, config_run: Path | None
    ) -> PretrainedModel | None:
        """`own` is the run that these options are of, and `config_run` one that they were copied from."""
        return None

    def network(self, spec: ModelSpec, description: Any, weights: dict[str, Tensor]) -> Network:
        """For a model file to fill. The last two arguments are those of its pretrained layers."""
        return Network(NETWORKS[spec.network], spec)

    def graph(self, classifier: Classifier) -> Graph:
        return Graph(classifier)

    def unused_options(self, options: Options) -> list[str]:
        return []

    def fit_ensemble(self, ensemble: Classifier, dataset: Dataset, options: Options, seeds: list[int]) -> Prediction:
        """Set its rule from images that no member was fitted on, and return its answers for the validation images."""
        return fit_rule(ensemble, dataset, options)

    def after_run(self, folder: RunFolder, options: Options) -> None:
        pass

    # Its scores.

    def score(self, classifier: Classifier, dataset: Dataset, options: Options, valid: Prediction) -> Scores:
        """On the test set, at the end of a run. `valid` is what `fit` returned."""
        answers = classifier.predict(dataset.test.images, options.valid_batch_size)
        assessment = Assessment.of(classifier, dataset.test, answers)
        results = assessment.results
        results["valid"] = familiar_figures(valid, dataset.valid.labels)
        results["warnings"] = diagnose(results, options, dataset, self.unexplained)
        return _scores(assessment)

    def evaluate(self, classifier: Classifier, folder: RunFolder, asked: Evaluation) -> Scores:
        options = folder.read_options()
        if asked.test:
            dataset = None
            sample = read_sample(Path(asked.test), classifier, asked.prepare, test_only=True)
            familiar, strangers = sample[sample.labels >= 0], {"other_classes": sample[sample.labels < 0]}
        else:
            dataset = tested_dataset(folder, asked.data)
            familiar, strangers = dataset.test, {"left_out_classes": dataset.left_out}
        baselines = Baselines(classifier, _training_images(folder, asked.data, dataset))
        answers, familiar_scores = baselines.answer(familiar.images)
        assessment = Assessment.of(classifier, familiar, answers)

        standard, missing = self.unfamiliar_sets(options.dataset, classifier.form, sets_folder(folder, asked.data))
        own, unreadable = own_sets(asked.unfamiliar, classifier.form)
        for name, reason in (missing | unreadable).items():
            warn(f"Skipped {name}. {reason}")
        sets = {name: images for name, images in (strangers | own | standard).items() if len(images)}
        with progress("Scoring unfamiliar sets", len(sets)) as advance:
            for name, images in sets.items():
                answers, scores = baselines.answer(images.images)
                assessment.add_unfamiliar(name, images, answers)
                for kind, score in scores.items():
                    assessment.results["unfamiliar"][name][f"auroc_by_{kind}"] = auroc(familiar_scores[kind], score)
                advance(1, "")

        results = assessment.results
        results |= {"skipped": missing | unreadable, "warnings": diagnose(results, options, dataset, self.unexplained)}
        if asked.with_studies:
            self.study(classifier, assessment)
        if asked.with_studies or asked.with_shifts:
            results["shifts"] = self.shifts(classifier, familiar)
            results["altered"] = studies.mean_over(results["shifts"])
        return _scores(assessment)

    def calibrate(self, classifier: Classifier, seen: SeenImages, path: Path, levels: Levels, prepare: str) -> Scores:
        """Sets the classifier's rule, and scores the images that it was set on."""
        sample = calibrate_on_images(classifier, read_sample(path, classifier, prepare, test_only=False), seen, levels)
        known = sample[sample.labels >= 0]
        return _scores(Assessment.of(classifier, known, classifier.predict(known.images)))._replace(
            images=sample.images
        )

    def unfamiliar_sets(self, trained_on: str, form: Form, data: Path | None) -> Sets:
        return standard_sets(trained_on, form, data)

    def study(self, classifier: Classifier, assessment: Assessment) -> None:
        """Adds the paper's experiments."""
        assessment.rotation = studies.rotation_study(classifier, assessment.truth)
        assessment.results["fgsm"] = studies.fgsm_study(classifier, assessment.truth)

    def shifts(self, classifier: Classifier, test: ImageSet) -> studies.Shifts:
        return studies.shift_study(studies.answering(classifier), test)


def _training_images(folder: RunFolder, data: Path | None, dataset: Dataset | None) -> ImageSet | None:
    """Those that the network learnt from, if they are still to be found."""
    with suppress(UserError), quiet():
        return training_data(dataset or reopen_dataset(folder, data), folder.read_options(), data, folder).train
    return None


def _scores(assessment: Assessment) -> Scores:
    def report(folder: RunFolder, results: dict[str, Any], out: RunFolder, depth: str, write: Write) -> None:
        from edl.reporting.report import write_report  # matplotlib loads only once there is something to draw

        write_report(folder, assessment, results, out, depth, write)

    return Scores(assessment.results, assessment.truth.images, report)
