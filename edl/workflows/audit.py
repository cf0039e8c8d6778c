"""`edl audit`: each label against a model that never saw its image (Northcutt, Jiang and Chuang 2021)."""

import math
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from edl.apps.photos.sources import backbone_for
from edl.console import progress, quiet, say
from edl.core.prediction import Prediction
from edl.data.imageset import Dataset
from edl.errors import printable
from edl.evaluation.suspects import Suspects
from edl.loading.datasets import folds_of, whole_sample
from edl.options import Options
from edl.runs.contents import open_model
from edl.runs.request import layered, lender_of, make_request
from edl.workflows.train import launch

FOLDS = 4
STEPS = 170  # a fold's, unless epochs are given: a longer run would learn the wrong labels too
BATCH_SIZE = 128
NETWORK = "compact"  # in so few steps it marks more images of no class than the network of `fast` does


def audit(overrides: Mapping[str, Any], config: str | None, data: Path | None) -> Suspects:
    chosen = layered(config, overrides) if config else layered("fast", {"model": NETWORK, **overrides})
    options = Options().changed(chosen).checked()
    backbone = backbone_for(options, lender=lender_of(config))
    sample, whole = whole_sample(options, data, backbone.form if backbone else None)
    for line in whole.description(with_splits=False):
        say(printable(line))
    parts, rows = [], []
    with progress("Auditing", FOLDS) as advance:
        for held_out, dataset in folds_of(whole, FOLDS, options.valid_samples):
            with quiet():
                parts.append(_answers(dataset, options, overrides, lender_of(config)))
            rows.append(held_out)
            advance(1, "folds")
    return Suspects.of(sample, whole.class_names, Prediction.join(parts)[torch.cat(rows).argsort()])


def _answers(dataset: Dataset, options: Options, overrides: Mapping[str, Any], lender: Path | None) -> Prediction:
    """Train on the dataset as any run would, and answer its test images."""
    size = options.train_batch_size if "train_batch_size" in overrides else BATCH_SIZE
    epochs = max(2, math.ceil(STEPS / math.ceil(len(dataset.train) / size)))
    chosen = (
        options.flat() | {"train_batch_size": size, "focus": 0} | ({} if "epochs" in overrides else {"epochs": epochs})
    )
    if "balance" not in overrides and not options.balance:
        del chosen["balance"]  # left for the run to decide
    with tempfile.TemporaryDirectory(prefix="edl-audit-") as scratch:
        launch(replace(make_request(chosen, out=scratch), dataset=dataset, lender=lender))
        return open_model(scratch).predict(dataset.test.images)
