"""Extra training data: images replayed from the run that is being fine-tuned, and synthetic digits."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from edl.console import warn
from edl.data.catalogue import DATASETS
from edl.data.dataset import Dataset
from edl.data.images import ImageSet
from edl.data.splits import without_copies_of
from edl.data.synthetic.digits import with_synthetic_digits
from edl.errors import UserError
from edl.runs.folder import RunFolder
from edl.runs.options import Options
from edl.runs.run_data import (
    AnyDataset,
    named_datasets_folder,
    reopen_dataset,
    require_same_labels,
    with_earlier_classes,
)
from edl.runs.stored_splits import conventions_of

# The minimum number of images of each kind in an epoch of fine-tuning. A smaller set is repeated to reach it.
NEW_IMAGES = 3000
REPLAYED_IMAGES = 9000


def training_data(found: Dataset, options: Options, data: Path | None, run: RunFolder | None = None) -> Dataset:
    """Add the replayed and synthetic images. `run` is the stored run that these options belong to, if any.

    The validation set gets some too, so that what is fitted on it suits everything that the model has learnt.
    """
    if options.init:
        found = with_replay(found, options, data, run)
    if options.drawn:
        found = with_synthetic_digits(found, options.drawn)
    return found


def reopen_for_replay(
    earlier: RunFolder, data: Path | None, reopen: Callable[[RunFolder, Path | None], AnyDataset]
) -> AnyDataset:
    """Read the data of the run that is being fine-tuned. `data` may be the new place of either run's images."""
    earlier.fine_tuned_from()  # refuses a cycle of `init` runs
    if data and earlier.read_config().get("dataset") not in DATASETS:
        with suppress(UserError):
            return reopen(earlier, data)
    return reopen(earlier, named_datasets_folder(earlier, data))


def refuse_without_replay(init: str, error: UserError, run: RunFolder | None) -> None:
    """Raise an error because the images of `init` cannot be replayed.

    A stored run from an earlier release only gets a warning, since it may have been trained without them.
    """
    fault = f"The images of {init} cannot be replayed, so some of what it knew"
    if run and not conventions_of(run).requires_replay:
        warn(f"{fault} may be lost. {error}")
        return
    alternative = "" if run else " To learn from the new images alone, add replay=false."
    raise UserError(f"{fault} would be lost. {error}{alternative}") from None


def with_replay(dataset: Dataset, options: Options, data: Path | None, run: RunFolder | None) -> Dataset:
    """Mix in the images of the run that `init=` names. Its classes keep their indices, so its labels stay valid."""
    init_run = RunFolder.existing(options.init)
    new = _resampled(dataset.train, max(NEW_IMAGES, len(dataset.train)))
    if not options.replay:
        _require_every_class(dataset, "Without replay")
        return replace(dataset, train=new)
    try:
        found = reopen_for_replay(init_run, data, reopen_dataset)
        earlier = training_data(found, init_run.read_options(), data)
        require_same_labels(dataset, earlier, init_run)
    except UserError as error:
        _require_every_class(dataset, f"{error} The images of {init_run.path} cannot be replayed, so")
        refuse_without_replay(str(init_run.path), error, run)
        return replace(dataset, train=new)
    if run is None or conventions_of(run).keeps_earlier_validation:
        # A folder that has grown still holds the earlier run's validation images, which stay held out.
        unseen = without_copies_of(dataset.train, earlier.valid)
        new = _resampled(unseen, max(NEW_IMAGES, len(unseen))) if len(unseen) else new
    replayed = _resampled(earlier.train, max(REPLAYED_IMAGES, len(new)))
    note = f"{min(len(replayed), len(earlier.train)):,} images of {init_run.path} are replayed."
    train, valid = ImageSet.join([new, replayed]), ImageSet.join([dataset.valid, earlier.valid])
    return with_earlier_classes(replace(dataset, train=train, valid=valid, notes=[*dataset.notes, note]), earlier.test)


def _require_every_class(dataset: Dataset, cause: str) -> None:
    """Refuse a dataset that has no training images of some class, which the model would forget."""
    counts = dataset.training_counts()
    absent = [name for name, count in zip(dataset.class_names, counts, strict=True) if not count]
    if absent:
        forgotten = ", ".join(absent[:10])
        cure = "Replay those images, or give images of every class and replay=false."
        raise UserError(f"{cause} {forgotten} would be forgotten. {cure}") from None


def _resampled(part: ImageSet, count: int) -> ImageSet:
    """Return exactly `count` images in a fixed random order, repeating the set if it is too small."""
    order = torch.randperm(len(part), generator=torch.Generator().manual_seed(0))
    return part[order.repeat(math.ceil(count / len(part)))[:count]]
