"""The model and the data that a run's folder stands for."""

import os
from contextlib import suppress
from pathlib import Path

from edl.apps.photos.sources import backbone_for
from edl.console import command_line, warn
from edl.data.catalogue import DATASETS
from edl.data.imageset import Dataset
from edl.errors import DamagedError, UserError
from edl.hardware import choose_device
from edl.loading.datasets import open_dataset
from edl.loading.own_data import Known
from edl.models.classifier import Classifier
from edl.options import Options
from edl.runs.data_folders import holds_own_images
from edl.runs.folder import RunFolder
from edl.runs.storage import load_model


def open_model(run: str | os.PathLike[str]) -> Classifier:
    """`run` is a run's folder, or a model file on its own."""
    folder = RunFolder(run)
    if folder.path.is_file():
        return load_model(folder.path)
    resume = command_line("edl", "train", "--resume", run)
    try:
        if folder.model.exists():
            return load_model(folder.model)
        if not RunFolder.existing(run).is_finished:
            raise UserError(f"{run} has no model yet. Finish the run with: {resume}")
        fault = f"{folder.model} is missing."
    except DamagedError as error:
        fault = error.fault
    raise DamagedError(fault, f"Rebuild it from the checkpoint with: {resume}" if folder.checkpoint.exists() else "")


def open_on(run: str | os.PathLike[str], device: str) -> Classifier:
    chosen = choose_device(Options().changed({"device": device}).device)
    return open_model(run).to(chosen)


def known_to(run: str | os.PathLike[str]) -> Known:
    classifier = open_model(run)
    return Known(classifier.form, classifier.spec.class_names)


def sets_folder(folder: RunFolder, data: Path | None) -> Path | None:
    """Where a run's named sets are. Nothing is ever downloaded in among the user's own images."""
    return next((place for place in (data, folder.saved_data()) if place and not holds_own_images(place)), None)


def reopen_dataset(folder: RunFolder, data: Path | None) -> Dataset:
    """The images that a run was trained with, split as they were then. `data` may be where they have moved to."""
    options, info = folder.read_options(), folder.read_info()
    is_own = data is not None and holds_own_images(data)
    pointer = f"To score the run on other images, use: edl evaluate {folder.path} --test {data} --out DIR"
    places = [Path(options.dataset)]
    if options.dataset in DATASETS and is_own:
        raise UserError(
            f"--data is for the folder of {options.dataset}'s files, and {data} has other images. {pointer}"
        )
    if options.dataset not in DATASETS:
        moved = data if is_own else folder.saved_data() or data
        places = [Path(options.dataset)] * (not is_own) + ([moved / Path(options.dataset).name, moved] if moved else [])
        places = [place for place in places if place.exists()]
        if not places:
            raise UserError(f"{options.dataset} is gone. If it has moved, give its new place with --data.")
    faults = []
    known = known_to(folder.path if _has_model(folder) else options.init) if options.init else None
    form = backbone.form if (backbone := backbone_for(options, folder)) else None
    for place in places:
        try:
            dataset = open_dataset(
                options.changed({"dataset": place}), sets_folder(folder, data), folder.is_version_1, known, form
            )
        except UserError as error:
            faults.append(error)
            continue
        if info.get("fingerprint") in (None, dataset.fingerprint()) or _is_prepared_anew(folder, dataset):
            return dataset
    if len(faults) == len(places):
        raise faults[0]
    raise UserError(
        f"The images at {places[0]} are not those that this run was trained with, so its held-out images cannot be "
        f"found again. {pointer if is_own else 'Restore them, give their new place with --data, or train a new run.'}"
    )


def _has_model(folder: RunFolder) -> bool:
    with suppress(UserError):
        return bool(open_model(folder.path))
    return False


def _is_prepared_anew(folder: RunFolder, dataset: Dataset) -> bool:
    """Version 1's checksum is of digits as it cut them out, so only their number can be checked."""
    options, results = folder.read_options(), folder.read_results()
    if not folder.is_version_1 or options.preparation != "digit" or options.dataset in DATASETS:
        return False
    epochs_end = [line["step"] for line in folder.read_metrics() if "loss.valid" in line]
    sizes = [(results[part]["images"], len(getattr(dataset, part))) for part in ("valid", "test") if part in results]
    if any(then != now for then, now in sizes) or epochs_end[:1] not in ([], [len(dataset.train)]):
        return False
    warn("This run's pictures are cut out otherwise than when it was trained, so only their number is checked.")
    return True
