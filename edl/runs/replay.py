"""What a run learns from beside its own data: the images of the run that it starts from, and made-up ones."""

import math
from dataclasses import replace
from pathlib import Path

import torch

from edl.applications import application_named
from edl.console import warn
from edl.data.dataset import Dataset
from edl.data.images import ImageSet
from edl.errors import UserError
from edl.options import Options
from edl.runs.contents import reopen_dataset, require_same_labels, sets_folder, with_earlier_classes
from edl.runs.folder import RunFolder

# In an epoch of adapting. A few new images are repeated to fill their part.
NEW_IMAGES, REPLAYED_IMAGES = 3000, 9000


def training_data(found: Dataset, options: Options, data: Path | None) -> Dataset:
    """Validation gets its share too, so that what is fitted on it suits all that was learnt."""
    application = application_named(found.form.name)
    if options.init and application.replays:
        found = _with_replay(found, RunFolder.existing(options.init), data)
    return application.labelled(found, options)


def _with_replay(dataset: Dataset, first: RunFolder, data: Path | None) -> Dataset:
    """The first run's classes keep their numbers, so its labels hold."""
    new = _filling(dataset.train, max(NEW_IMAGES, len(dataset.train)))
    try:
        first.adapted_from()  # which refuses a chain of runs that has no end
        earlier = training_data(reopen_dataset(first, sets_folder(first, data)), first.read_options(), data)
        require_same_labels(dataset, earlier, first)
    except UserError as error:
        counts = dataset.training_counts()
        if absent := [name for name, count in zip(dataset.class_names, counts, strict=True) if not count]:
            raise UserError(
                f"The images of {first.path} cannot be replayed, so {', '.join(absent[:10])} would be forgotten. "
                f"Restore them, or give images of every class. {error}"
            ) from None
        warn(f"The images of {first.path} cannot be replayed, so some of what it knew may be lost. {error}")
        return replace(dataset, train=new)
    replayed = _filling(earlier.train, max(REPLAYED_IMAGES, len(new)))
    note = f"{min(len(replayed), len(earlier.train)):,} images of {first.path} are replayed."
    train, valid = ImageSet.join([new, replayed]), ImageSet.join([dataset.valid, earlier.valid])
    return with_earlier_classes(replace(dataset, train=train, valid=valid, notes=[*dataset.notes, note]), earlier.test)


def _filling(part: ImageSet, count: int) -> ImageSet:
    order = torch.randperm(len(part), generator=torch.Generator().manual_seed(0))
    return part[order.repeat(math.ceil(count / len(part)))[:count]]
