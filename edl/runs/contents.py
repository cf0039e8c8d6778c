"""The model and the data that a run's folder stands for."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edl.applications import application_for
from edl.console import command_line
from edl.data.catalogue import DATASETS
from edl.data.dataset import Dataset
from edl.data.images import ImageSet
from edl.data.splits import without_copies_of
from edl.data.stored_split import PARTS, ChangedDataError, StoredSplit
from edl.errors import DamagedError, UserError
from edl.formats.choices import place_of
from edl.formats.entries import first_few
from edl.formats.sources import SourceFile
from edl.hardware import choose_device
from edl.models.classifier import Classifier
from edl.models.spec import ModelSpec
from edl.options import Options
from edl.runs.data_folders import holds_own_images
from edl.runs.facts import form_facts, take_form
from edl.runs.folder import RunFolder
from edl.runs.legacy import conventions_of, has_its_images
from edl.runs.model_files import load_model

EARLIER_TEST_IMAGES = 30  # a class: more would hide the few new ones


def open_model(run: str | os.PathLike[str]) -> Classifier:
    """`run` is a run's folder, or a model file on its own."""
    folder = RunFolder.named(run)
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


def sets_folder(folder: RunFolder, data: Path | None) -> Path | None:
    """Where a run's named sets are. Nothing is ever downloaded in among the user's own images."""
    for place in (data, folder.saved_data()):
        if place and not holds_own_images(place):
            return place
    return None


def save_split(folder: RunFolder, dataset: Dataset) -> None:
    split = StoredSplit.of(dataset)
    files = {name: file._asdict() for name, file in split.files.items()}
    folder.write_split(vars(split) | {"form": form_facts(split.form), "files": files})


def stored_split(folder: RunFolder) -> StoredSplit | None:
    """None for a run from before format version 4."""
    facts = folder.read_split()
    if not facts:
        return None
    try:
        files = {name: SourceFile(**file) for name, file in facts["files"].items()}
        labels = {name: dict(facts["labels"][name]) for name in PARTS}
        return StoredSplit(facts["class_names"], take_form(facts["form"]), labels, files, facts["has_own_validation"])
    except (LookupError, TypeError, ValueError, AttributeError):
        raise DamagedError(f"{folder.split} is damaged.") from None


def reopen_dataset(folder: RunFolder, data: Path | None) -> Dataset:
    """The images that a run was trained with, split as they were then. `data` may be where they have moved to."""
    options = folder.read_options()
    has_images = data is not None and holds_own_images(data)
    pointer = f"To score the run on other images, use: edl evaluate {folder.path} --test {data} --out DIR"
    if options.dataset not in DATASETS:
        places = _places_of(Path(options.dataset), data if has_images else folder.saved_data() or data, has_images)
    elif has_images:
        fault = f"--data is for the folder of {options.dataset}'s files, and {data} has other images."
        raise UserError(f"{fault} {pointer}")
    else:
        places = [Path(options.dataset)]

    conventions = replace(conventions_of(folder), split=stored_split(folder))
    init = _spec_of_adapted(folder, options) if options.init and not conventions.split else None
    application = application_for(options)
    pretrained = application.pretrained_model(options, folder, None)
    form = pretrained.form if pretrained else None
    faults, differences = [], []
    for place in places:
        there = options.changed({"dataset": place})
        try:
            dataset = application.dataset(there, sets_folder(folder, data), form, init, conventions)
        except ChangedDataError as error:
            differences.append(f": {error}")
            continue
        except UserError as error:
            faults.append(error)
            continue
        # Unchanged files are the run's images, even where this release decodes them a little otherwise.
        if (conventions.split and not dataset.changed_files) or has_its_images(folder, dataset):
            return dataset
        changed = first_few(dataset.changed_files, 3)
        differences.append(f": {changed} changed since" if changed else "")
    if not differences:
        raise faults[0]
    cure = pointer if has_images else "Restore them, give their new place with --data, or train a new run."
    raise UserError(f"The images at {places[0]} are not those that this run was trained with{differences[0]}. {cure}")


def require_same_labels(dataset: Dataset, earlier: Dataset, first: RunFolder) -> None:
    if earlier.class_names != dataset.class_names[: len(earlier.class_names)]:
        raise UserError(f"{first.path} now holds another run, with other classes.")


def with_earlier_classes(dataset: Dataset, earlier: ImageSet) -> Dataset:
    """The classes that an adapted run's own test set lacks are tested on a few images of the run that it began from."""
    earlier = without_copies_of(earlier, dataset.train)
    lacking = sorted(set(earlier.labels.tolist()) - set(dataset.test.labels.tolist()))
    if not lacking:
        return dataset
    added = ImageSet.join([earlier[earlier.labels == label][:EARLIER_TEST_IMAGES] for label in lacking])
    note = f"{len(added):,} earlier test images stand in for the classes that the new test images lack."
    return replace(dataset, test=ImageSet.join([dataset.test, added]), notes=[*dataset.notes, note])


def tested_dataset(folder: RunFolder, data: Path | None) -> Dataset:
    """With all the test images that the run was scored on."""
    dataset = reopen_dataset(folder, data)
    with suppress(UserError):  # that run or its images may be gone
        if folder.read_options().replay and (first := folder.adapted_from()):
            earlier = tested_dataset(first, sets_folder(first, data))
            require_same_labels(dataset, earlier, first)
            return with_earlier_classes(dataset, earlier.test)
    return dataset


def _places_of(dataset: Path, moved_to: Path | None, has_moved: bool) -> list[Path]:
    places = [] if has_moved else [dataset]
    if moved_to:
        chosen = str(dataset).removeprefix(str(place_of(dataset)))
        places += [moved_to / dataset.name, Path(f"{moved_to}{chosen}")]
    places = [place for place in places if place_of(place).exists()]
    if not places:
        raise UserError(f"{dataset} is gone. If it has moved, give its new place with --data.")
    return places


def _spec_of_adapted(folder: RunFolder, options: Options) -> ModelSpec:
    """The run's own model has the same form and order of classes, and outlasts the run of `init`."""
    with suppress(UserError):
        return open_model(folder.path).spec
    return open_model(options.init).spec
