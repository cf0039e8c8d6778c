"""The model and the data that a run's folder stands for."""

import os
from pathlib import Path

from edl.data.datasets import load_dataset
from edl.data.imageset import Dataset
from edl.errors import UserError
from edl.models.classifier import Classifier
from edl.models.storage import load_model
from edl.options import Options
from edl.runs.folder import RunFolder

DATA_OPTIONS = {"classes", "train_samples", "valid_samples", "image_size", "preparation"}


def open_model(run: str | os.PathLike[str]) -> Classifier:
    """`run` is a run's folder, or a model file on its own."""
    folder = RunFolder(run)
    if folder.path.is_file():
        return load_model(folder.path)
    if not folder.model.exists():
        RunFolder.existing(run)
        raise UserError(f"{run} has no model yet. Finish the run with: edl train --resume {run}")
    return load_model(folder.model)


def open_dataset(options: Options, data: Path | None) -> Dataset:
    return load_dataset(options.dataset, data, **options.model_dump(include=DATA_OPTIONS))


def reopen_dataset(folder: RunFolder, data: Path | None) -> Dataset:
    """The images that a run was trained with, split as they were then."""
    options = folder.read_options()
    dataset = open_dataset(options, data or folder.saved_data())
    if folder.read_info().get("fingerprint") not in (None, dataset.fingerprint()):
        raise UserError(
            f"The images of {options.dataset} are not those that this run was trained with, so its held-out "
            "images cannot be found again. Restore them, or train a new run."
        )
    return dataset
