"""The public functions, and the one place that chooses between a classifier and a number reader.

The command line calls these too. Each imports what it needs only when it runs: torch and OpenCV are slow to load,
and a classifier needs nothing from edl/apps.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from edl.console import say, warn
from edl.errors import UserError, printable
from edl.files import Place
from edl.runs import resolution
from edl.runs.config_files import find_config, read_config
from edl.runs.folder import DEFAULT_RUNS, RunFolder
from edl.runs.options import Options, RunOptions
from edl.runs.request import Request, make_request, request_for_classifier
from edl.user_code import OwnValue

if TYPE_CHECKING:
    from torch import nn
    from torch.utils.data import Dataset

    from edl.apps.numbers.number_reader import NumberReader
    from edl.data.formats.sources import Inputs
    from edl.data.formats.streams import Pixels
    from edl.evaluation.label_issues import Suspects
    from edl.evaluation.reports.comparison import Comparison
    from edl.evaluation.reports.tables import Table
    from edl.evaluation.scoring import Evaluation, Scores
    from edl.models.predictor import Predictor

READER = "number_reader"  # a reader's `model` option, and the `network` that its files record


# Training.


def train(
    options: Mapping[str, Any] | None = None,
    *,
    config: Place | None = None,
    data: Place | None = None,
    out: Place | None = None,
    resume: Place | None = None,
) -> Path:
    """Train as `edl train` does, with `options` such as `{"epochs": 2}`, and return the run's folder."""
    from edl.data.loading.torch_datasets import with_saved_dataset

    request = request_for(with_saved_dataset(options or {}), os.fspath(config) if config else None, data, out, resume)
    run_experiment(request)
    return request.folder.path


def request_for(
    overrides: Mapping[str, Any],
    config: str | None,
    data: Place | None,
    out: Place | None,
    resume: Place | None,
    experiment: Path | None = None,
) -> Request:
    """Check the arguments of `edl train`, and merge its options, without loading torch.

    `experiment` is the file that will be run, if it is not the project's experiment.py.
    """
    is_reader = _is_reader(RunFolder.existing(resume)) if resume else _asks_for_reader(config, overrides)
    if is_reader:
        from edl.apps.numbers.options import ReaderOptions, layered

        return make_request(overrides, config, data, out, resume, kind=ReaderOptions, layer=layered)
    return request_for_classifier(overrides, config, data, out, resume, experiment)


def recognizer_option(recognizer: str, config: str | None, overrides: Mapping[str, Any], resume: Place | None) -> str:
    """Return the value of the `recognizer` option for `edl train --recognizer`, or refuse it for a classifier."""
    if not (_is_reader(RunFolder.existing(resume)) if resume else _asks_for_reader(config, overrides)):
        _refuse_recognizer(recognizer)
    return recognizer


def run_experiment(request: Request, experiment: Callable[[Request], None] | None = None) -> None:
    """Train a reader with its own experiment, and a classifier with `experiment` or else experiment.py."""
    from edl.workflows.train import launch

    if _asks_for_reader(None, request.overrides):
        from edl.apps.numbers import experiment as numbers

        experiment = numbers.run_experiment
    launch(request, experiment)


def checked_options(
    declared: Mapping[str, OwnValue], config: str | None, overrides: Mapping[str, Any], optional: Collection[str] = ()
) -> RunOptions:
    """Return the options that a new run would start with, or refuse them.

    `declared` are the experiment's own options. A name in `optional` is left out if it is no option of this run.
    """
    if not _asks_for_reader(config, overrides):
        merged = resolution.layered(config, overrides)
        return resolution.checked(resolution.declared_options(merged.values, declared, {*optional, *merged.optional}))
    from edl.apps.numbers.options import ReaderOptions, checked, layered

    return checked(ReaderOptions().changed(layered(config, overrides).values))


def audit(overrides: Mapping[str, Any], config: str | None, data: Path | None) -> Suspects:
    """Rank a dataset's labels by how likely each is to be wrong, as `edl audit` does."""
    if _asks_for_reader(config, overrides):
        raise UserError(
            "audit is for classifiers. For numbers, edl evaluate numbers --test PATH shows the readings that "
            "most confidently disagree with their labels."
        )
    from edl.workflows.audit import audit_labels

    return audit_labels(overrides, config, data)


def ensemble(folders: Sequence[RunFolder], out: RunFolder, data: Path | None, device: str) -> None:
    """Combine the runs of several seeds into one run at `out`, as `edl ensemble` does."""
    if any(map(_is_reader, folders)):
        raise UserError("Number readers cannot be pooled into an ensemble. Train one for longer instead.")
    from edl.workflows.ensemble import make_ensemble

    make_ensemble(folders, out, data, device)


def wrap(network: nn.Module, held_out: Dataset[Any], *, out: Place | None = None, device: str = "auto") -> Path:
    """Make a run of a trained network that gives logits, without retraining it, and return the run's folder.

    `held_out` is a torch Dataset that the network was not trained on. Half sets the threshold, and half is tested.
    """
    from edl.runs.model_files import device_named
    from edl.workflows.wrap import wrap_network

    folder = RunFolder(out or DEFAULT_RUNS / uuid4().hex)
    wrap_network(network, held_out, folder, device_named(device))
    return folder.path


# Using a model.


def load(
    run: Place, device: str = "cpu", coverage: float | None = None, *, recognizer: Place | None = None
) -> Predictor | NumberReader:
    """Open a run's folder, a `model.safetensors` or an `.onnx` file. `coverage` moves the threshold for "unknown".

    `recognizer` gives a number reader a pretrained second opinion: "ppocr", a folder, or an `.onnx` file.
    """
    from edl.models.exported import is_exported
    from edl.models.predictor import Predictor

    if coverage is not None:
        coverage = Options().changed({"coverage": coverage}).coverage
    named = os.fspath(recognizer or "")
    if _is_reader(RunFolder.named(run)):  # a reading holds no tensors, so nothing shows which form gave it
        run = quickest_form(run, device)
    model = _open_export(Path(run), device, named) if is_exported(run) else _open_run(run, device, named)
    if coverage is None:
        return model
    if not isinstance(model, Predictor):
        raise UserError("coverage is for a classifier. For a reader, use: edl calibrate RUN PATH --coverage SHARE")
    return Predictor(model.model, coverage)


def quickest_form(run: Place, device: str) -> Place:
    """On a CPU, return a shipped run's ONNX export, which answers sooner than torch can be imported."""
    folder = RunFolder.named(run)
    return folder.export if folder.is_shipped and device == "cpu" else run


def load_classifier(run: Place, device: str = "cpu", coverage: float | None = None) -> Predictor:
    """Open a model as `load` does, but refuse a number reader."""
    from edl.models.predictor import Predictor

    model = load(run, device, coverage)
    if not isinstance(model, Predictor):
        from edl.apps.numbers.number_reader import CANNOT_CLASSIFY

        raise UserError(CANNOT_CLASSIFY)
    return model


def load_reader(run: Place, device: str = "cpu", recognizer: Place | None = None) -> NumberReader:
    """Open a model as `load` does, but refuse a classifier."""
    from edl.models.predictor import CANNOT_READ_NUMBERS, Predictor

    model = load(run, device, recognizer=recognizer)
    if isinstance(model, Predictor):
        raise UserError(CANNOT_READ_NUMBERS)
    return model


def prepare(images: Inputs, prepare: str = "auto", *, model: Place | None = None) -> Pixels:
    """Preprocess images exactly as `edl predict` does. Without a `model`, as MNIST-style digits: [N, 28, 28]."""
    from edl.data.preprocessing.batches import preprocess
    from edl.data.preprocessing.digits import DigitPreprocessing
    from edl.data.preprocessing.resize import MNIST_SHAPE

    preprocessing = DigitPreprocessing(MNIST_SHAPE) if model is None else load_classifier(model).model.preprocessing
    return preprocess(images, preprocessing, prepare)


def as_onnx(run: Place) -> bytes:
    """Return the content of the file that `edl export` writes."""
    import torch

    from edl.models.onnx_export import classifier_as_onnx
    from edl.runs.model_files import classifier_in, read_model_file

    file = read_model_file(run)
    if file.facts.get("network") != READER:
        return classifier_as_onnx(classifier_in(file))
    if "recognizer" in file.facts:
        raise UserError(
            f"{run} reads with a pretrained recognizer, which one ONNX file cannot hold. Use the run itself, or export "
            "one that was fine-tuned and calibrated without --recognizer."
        )
    from edl.apps.numbers.model_files import reader_as_onnx, reader_in

    return reader_as_onnx(reader_in(file, torch.device("cpu")))


def _open_run(run: Place, device: str, recognizer: str) -> Predictor | NumberReader:
    from edl.models.predictor import Predictor
    from edl.runs.model_files import classifier_in, device_named, read_model_file

    chosen, file = device_named(device), read_model_file(run)
    if file.facts.get("network") != READER:
        _refuse_recognizer(recognizer)
        return Predictor(classifier_in(file).to(chosen).with_batch_norm_folded())
    from edl.apps.numbers.model_files import network_of, reader_in

    reader = reader_in(file, chosen, recognizer)
    reader.require_guarantee_holds("recognizer" in file.facts)
    network_of(reader).fold_batch_norm()
    return reader


def _open_export(path: Path, device: str, recognizer: str) -> Predictor | NumberReader:
    from edl.models.exported import ExportedModel, OnnxFile
    from edl.models.predictor import Predictor

    file = OnnxFile(path, device)
    if file.facts.get("network") != READER:
        _refuse_recognizer(recognizer)
        return Predictor(ExportedModel(file))
    from edl.apps.numbers.number_reader import NumberReader

    return NumberReader.of_export(file, recognizer)


def _refuse_recognizer(recognizer: Place | None) -> None:
    if recognizer:
        raise UserError("--recognizer is for a reader of numbers, such as `numbers`, and this model is a classifier.")


# Scoring a run.


def evaluate(
    run: Place,
    unfamiliar: Sequence[Place | Dataset[Any]] | Place | Dataset[Any] = (),
    data: Place | None = None,
    out: Place | None = None,
    *,
    test: Place | Dataset[Any] | None = None,
    quick: bool = False,
    prepare: str = "auto",
    device: str = "auto",
    overwrite: bool = False,
    recognizer: Place | None = None,
) -> dict[str, Any]:
    """Score a run as `edl evaluate` does, and return the content of `results.json`."""
    folder = RunFolder.existing(run)
    from edl.data.loading.torch_datasets import as_path
    from edl.evaluation.scoring import Evaluation
    from edl.workflows.evaluate import EvaluationFiles

    listed = unfamiliar if isinstance(unfamiliar, list | tuple | set | Iterator) else [unfamiliar]
    ood_sets = tuple(os.fspath(as_path(each, is_labelled=False)) for each in listed)
    test_set = "" if test is None else os.fspath(as_path(test))
    asked = Evaluation(Path(data) if data else None, ood_sets, test_set, prepare, device, not quick)
    files = EvaluationFiles(folder, asked, out, overwrite)
    return files.write(_score(folder, asked, recognizer))


def calibrate(
    run: Place,
    path: Place | Dataset[Any],
    *,
    out: Place,
    risk: float | None = None,
    confidence: float = 0.95,
    coverage: float | None = None,
    sets: float | None = None,
    prepare: str = "auto",
    data: Place | None = None,
    device: str = "auto",
    recognizer: Place | None = None,
) -> Path:
    """Write a copy of a run with a guarantee, as `edl calibrate` does, and return its folder."""
    from edl.data.loading.torch_datasets import as_path
    from edl.evaluation.guarantees import GuaranteeLevels
    from edl.workflows.calibrate import Calibration, calibrate_classifier

    levels = GuaranteeLevels(risk, confidence, coverage, sets)
    source, target = RunFolder.existing(run), RunFolder(out)
    asked = Calibration(source, Path(as_path(path)), target, levels, prepare, Path(data) if data else None, device)
    asked.check()
    if _is_reader(source):
        from edl.apps.numbers.workflows import calibrate_reader

        calibrate_reader(asked, os.fspath(recognizer or ""))
    else:
        _refuse_recognizer(recognizer)
        calibrate_classifier(asked)
    return target.path


def compare(
    folders: Sequence[RunFolder],
    data: Path | None = None,
    test: str | None = None,
    unfamiliar: Sequence[str] = (),
    device: str = "auto",
    columns: Sequence[str] = (),
) -> Comparison:
    """Compare runs. Each is scored again if it has no results on the requested sets."""
    from edl.evaluation.reports.comparison import Comparison
    from edl.evaluation.reports.seed_groups import ComparedRun
    from edl.workflows.compare import distinct_runs, updated_results

    is_on_standard_sets = not (test or unfamiliar)
    compared = []
    for folder, options in distinct_runs([(folder, _options_of(folder)) for folder in folders]):
        results = folder.read_results()
        if not (is_on_standard_sets and "altered" in results):
            from edl.evaluation.scoring import Evaluation  # torch loads only if there is something to score

            say(f"Scoring {printable(str(folder.path))}")
            try:
                asked = Evaluation(data, tuple(unfamiliar), test or "", device=device, with_corruptions=True)
                results = updated_results(folder, _score(folder, asked).results, is_on_standard_sets)
            except UserError as error:
                if not is_on_standard_sets or "scored_on" in results or device != "auto":
                    raise
                warn(str(error))  # fall back on the run's stored results
        compared.append(ComparedRun(folder, options, results))
    return Comparison(compared, columns)


def results_text(folder: RunFolder, results: dict[str, Any]) -> str:
    """Return what `edl evaluate` prints."""
    if _is_reader(folder):
        from edl.apps.numbers.text_output import number_results_text

        return number_results_text(results)
    from edl.evaluation.reports import verdict

    return verdict.results_text(results)


def summary_of(folder: RunFolder) -> Table:
    """Return the table that is printed at the end of a run."""
    from edl.evaluation.reports import tables

    results = folder.read_results()
    summary = tables.summary_table(results)
    if not _is_reader(folder):
        summary.rows.extend(tables.rejection_rows(results) + tables.ood_rows(results) + tables.recall_rows(results))
    return summary


def _score(folder: RunFolder, asked: Evaluation, recognizer: Place | None = None) -> Scores:
    if _is_reader(folder):
        from edl.apps.numbers.workflows import score_reader

        return score_reader(folder, asked, os.fspath(recognizer or ""))
    _refuse_recognizer(recognizer)
    from edl.workflows.evaluate import score_classifier

    return score_classifier(folder, asked)


# Telling a number reader from a classifier.


def _is_reader(folder: RunFolder) -> bool:
    return folder.config.is_file() and folder.read_config().get("model") == READER


def _asks_for_reader(config: str | None, overrides: Mapping[str, Any]) -> bool:
    """Return whether these options train a number reader, through `model` or through `init`."""
    values = read_config(find_config(config)) if config else {}
    values |= overrides
    if values.get("init") and _is_reader(RunFolder.named(str(values["init"]))):
        return True
    return values.get("model") == READER


def _options_of(folder: RunFolder) -> RunOptions:
    if not _is_reader(folder):
        return folder.read_options()
    from edl.apps.numbers.options import ReaderOptions

    return ReaderOptions().changed(folder.read_config())
