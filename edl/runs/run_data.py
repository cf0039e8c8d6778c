"""Finding the images that a stored run was trained with, and checking that they are the same."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from edl.console import warn
from edl.data.catalogue import DATASETS
from edl.data.conventions import Conventions
from edl.data.dataset import Dataset
from edl.data.formats.entries import first_few
from edl.data.formats.selector import path_without_names
from edl.data.images import ImageSet
from edl.data.splits import without_copies_of
from edl.data.stored_split import ChangedDataError
from edl.errors import UserError
from edl.models.spec import ModelSpec
from edl.runs.data_folders import holds_own_images
from edl.runs.datasets import open_dataset
from edl.runs.folder import RunFolder
from edl.runs.model_files import open_classifier
from edl.runs.options import Options
from edl.runs.pretrained import backbone_for
from edl.runs.stored_splits import conventions_of, stored_split

EARLIER_TEST_IMAGES = 30  # per class; more would outweigh the few new test images
AnyDataset = TypeVar("AnyDataset", bound=Dataset)


def named_datasets_folder(folder: RunFolder, data: Path | None) -> Path | None:
    """Return the folder of a run's named datasets. It is never one of the user's images, to keep downloads out."""
    for place in (data, folder.saved_data()):
        if place and not holds_own_images(place):
            return place
    return None


def reopen_dataset(folder: RunFolder, data: Path | None) -> Dataset:
    """Read the images of a classifier's run, split as they were then. `data` may be where they have moved to."""
    options = folder.read_options()

    def read_at(place: Path, conventions: Conventions) -> Dataset:
        init = _spec_of_fine_tuned(folder, options) if options.init and not conventions.split else None
        backbone = backbone_for(options, folder, None)
        preprocessing = backbone.preprocessing if backbone else None
        return open_dataset(
            options.changed({"dataset": place}), named_datasets_folder(folder, data), preprocessing, init, conventions
        )

    return find_run_data(folder, options.dataset, data, read_at)


def find_run_data(
    folder: RunFolder, dataset: str, data: Path | None, read_at: Callable[[Path, Conventions], AnyDataset]
) -> AnyDataset:
    """Try each place where the run's `dataset` may be now, and return the first that holds the run's own images."""
    has_images = data is not None and holds_own_images(data)
    evaluate_hint = f"To score the run on other images, use: edl evaluate {folder.path} --test {data} --out DIR"
    if dataset not in DATASETS:
        moved_to = data if has_images else (folder.saved_data() or data)
        places = _candidate_paths(Path(dataset), moved_to, has_images)
    elif has_images:
        raise UserError(f"--data is for the folder of {dataset}'s files, and {data} has other images. {evaluate_hint}")
    else:
        places = [Path(dataset)]

    conventions = replace(conventions_of(folder), split=stored_split(folder))
    faults, differences = [], []
    for place in places:
        try:
            found = read_at(place, conventions)
        except ChangedDataError as error:
            differences.append(f": {error}")
            continue
        except UserError as error:
            faults.append(error)
            continue
        if _matches_run(folder, found, conventions):
            return found
        changed = first_few(found.changed_files, 3)
        differences.append(f": {changed} changed since" if changed else "")
    if not differences:
        raise faults[0]
    cure = evaluate_hint if has_images else "Restore them, give their new place with --data, or train a new run."
    raise UserError(f"The images at {places[0]} are not those that this run was trained with{differences[0]}. {cure}")


def _matches_run(folder: RunFolder, dataset: Dataset, conventions: Conventions) -> bool:
    """Return whether a dataset has the same images that the run was trained with."""
    if conventions.split and not dataset.changed_files:  # even if this release decodes them slightly differently
        return True
    if folder.read_info().get("fingerprint") in (None, dataset.fingerprint()):
        return True
    if conventions.has_reproducible_crops:
        return False

    # The fingerprint is of digits that were cropped in another way, so only their number can be checked.
    options, results = folder.read_options(), folder.read_results()
    if options.preparation != "digit" or options.dataset in DATASETS:
        return False
    for name, part in (("valid", dataset.valid), ("test", dataset.test)):
        if name in results and results[name]["images"] != len(part):
            return False
    epoch_ends = [line["step"] for line in folder.read_metrics() if "loss.valid" in line]
    if epoch_ends and epoch_ends[0] != len(dataset.train):
        return False
    warn("This run's images are cropped differently from when it was trained, so only their number is checked.")
    return True


def require_same_labels(dataset: Dataset, earlier: Dataset, init_run: RunFolder) -> None:
    """Refuse if the classes of the `init` run are no longer the first classes of `dataset`."""
    if earlier.class_names != dataset.class_names[: len(earlier.class_names)]:
        raise UserError(f"{init_run.path} now holds another run, with other classes.")


def with_earlier_classes(dataset: Dataset, earlier: ImageSet) -> Dataset:
    """Add a few of the `init` run's test images for each class that a fine-tuned run's test set lacks."""
    earlier = without_copies_of(earlier, dataset.train)
    lacking = sorted(set(earlier.labels.tolist()) - set(dataset.test.labels.tolist()))
    if not lacking:
        return dataset
    added = ImageSet.join([earlier[earlier.labels == label][:EARLIER_TEST_IMAGES] for label in lacking])
    note = f"{len(added):,} earlier test images stand in for the classes that the new test images lack."
    return replace(dataset, test=ImageSet.join([dataset.test, added]), notes=[*dataset.notes, note])


def tested_dataset(folder: RunFolder, data: Path | None) -> Dataset:
    """Read a run's dataset, with the test images that it borrowed from the run that it was fine-tuned from."""
    dataset = reopen_dataset(folder, data)
    with suppress(UserError):  # the `init` run or its images may be gone
        init_run = folder.fine_tuned_from() if folder.read_options().replay else None
        if init_run:
            earlier = tested_dataset(init_run, named_datasets_folder(init_run, data))
            require_same_labels(dataset, earlier, init_run)
            return with_earlier_classes(dataset, earlier.test)
    return dataset


def _candidate_paths(dataset: Path, moved_to: Path | None, has_moved: bool) -> list[Path]:
    """Return the existing paths where a dataset may be now: its old one, inside `moved_to`, or `moved_to`."""
    places = [] if has_moved else [dataset]
    if moved_to:
        selector = str(dataset).removeprefix(str(path_without_names(dataset)))  # such as ::NAME
        places += [moved_to / dataset.name, Path(f"{moved_to}{selector}")]
    places = [place for place in places if path_without_names(place).exists()]
    if not places:
        raise UserError(f"{dataset} is gone. If it has moved, give its new place with --data.")
    return places


def _spec_of_fine_tuned(folder: RunFolder, options: Options) -> ModelSpec:
    """Return the spec of the run's own model or, if it has none yet, of its `init` run.

    Both have the same preprocessing and order of classes, but the `init` run may have been deleted.
    """
    with suppress(UserError):
        return open_classifier(folder.path).spec
    return open_classifier(options.init).spec
