"""The model and the data that a run's folder stands for."""

import os
from pathlib import Path

from edl.data.datasets import load_dataset
from edl.data.imageset import Dataset
from edl.errors import UserError
from edl.models.classifier import Classifier
from edl.models.storage import load_model
from edl.runs.folder import RunFolder
from edl.runs.options import Options

DATA_OPTIONS = ("classes", "train_samples", "valid_samples", "image_size", "preparation")


def open_model(run: str | os.PathLike[str]) -> Classifier:
    """`run` is a run's folder, or a model file on its own."""
    folder = RunFolder(run)
    if folder.path.is_file():
        return load_model(folder.path)
    if not folder.model.exists():
        RunFolder.existing(run)
        raise UserError(f"{run} has no model yet. Finish the run with: edl train --resume {run}")
    return load_model(folder.model)


def open_dataset(options: Options, data: Path | None, trained_in: RunFolder | None = None) -> Dataset:
    dataset = load_dataset(options["dataset"], data, **{name: options[name] for name in DATA_OPTIONS})
    known = trained_in.read_info().get("fingerprint") if trained_in else None
    if known is not None and known != dataset.fingerprint():
        raise UserError(
            f"The images of {options['dataset']} are not those that this run was trained with, so its held-out "
            "images cannot be found again. Restore them, or train a new run."
        )
    return dataset
