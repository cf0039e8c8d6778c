"""`edl audit`: check each label against a model that never saw its image (Northcutt, Jiang and Chuang 2021)."""

import math
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from edl.console import progress, quiet, say
from edl.core.prediction import Prediction
from edl.data.dataset import Dataset
from edl.data.splits import folds_of
from edl.errors import printable
from edl.evaluation.label_issues import Suspects
from edl.runs.datasets import read_unsplit
from edl.runs.model_files import open_classifier
from edl.runs.options import Options
from edl.runs.pretrained import backbone_for
from edl.runs.request import config_folder, make_request
from edl.runs.resolution import checked, declared_options, layered
from edl.training.configs import own_options
from edl.training.experiment_files import configs_of_file
from edl.workflows.train import launch

FOLDS = 4
STEPS = 170  # per fold, unless epochs are given: a longer run would learn the wrong labels too
BATCH_SIZE = 128
# How the fold models differ from the `fast` preset. In this few steps, `compact` flags more OOD images than `slim`.
FOLD_OPTIONS = {
    "model": "compact",
    "augment": 0.75,
    "views": 1,
    "optimizer.learning_rate": 0.006,
    "optimizer.weight_decay": 0.2,
}


def audit_labels(overrides: Mapping[str, Any], config: str | None, data: Path | None) -> Suspects:
    """Train a model for each fold, and rank the labels by the out-of-fold predictions."""
    choices = layered(config, overrides) if config else layered("fast", {**FOLD_OPTIONS, **overrides})
    options = checked(declared_options(choices.values, own_options(configs_of_file(None)), choices.optional))
    pretrained = backbone_for(options, None, config_folder(config))
    whole = read_unsplit(options, data, pretrained.preprocessing if pretrained else None)
    if options.classes:
        chosen = whole.train.numbered(options.classes)
        whole = Dataset.unsplit(chosen[chosen.labels >= 0], options.classes, whole.preprocessing, whole.notes)
    for line in whole.description():
        say(printable(line))
    parts, rows = [], []
    with progress("Auditing", FOLDS) as advance:
        for held_out, dataset in folds_of(whole, FOLDS, options.valid_samples):
            with quiet():
                parts.append(_train_and_predict(dataset, options, overrides, config_folder(config)))
            rows.append(held_out)
            advance(1, "folds")
    return Suspects.of(whole.train, whole.class_names, Prediction.join(parts)[torch.cat(rows).argsort()])


def _train_and_predict(
    dataset: Dataset, options: Options, overrides: Mapping[str, Any], config_run: Path | None
) -> Prediction:
    """Train on one fold's dataset as any run would, and return the predictions for its test images."""
    size = options.train_batch_size if "train_batch_size" in overrides else BATCH_SIZE
    chosen = options.flat() | {"train_batch_size": size, "focus": 0}
    if "epochs" not in overrides:
        chosen["epochs"] = max(2, math.ceil(STEPS / math.ceil(len(dataset.train) / size)))
    if "balance" not in overrides and not options.balance:
        del chosen["balance"]  # left for the run to decide
    with tempfile.TemporaryDirectory(prefix="edl-audit-") as scratch:
        launch(replace(make_request(chosen, out=scratch), dataset=dataset, config_run=config_run))
        return open_classifier(scratch).predict(dataset.test.images)
