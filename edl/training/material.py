"""What a run learns from beside its own data: drawn digits, and the images of the run that it starts from."""

import math
from dataclasses import replace
from pathlib import Path

import torch

from edl.apps.handwriting.application import drawn_digits
from edl.apps.handwriting.shapes import DIGITS
from edl.console import warn
from edl.data.imageset import Dataset, ImageSet
from edl.errors import UserError
from edl.options import Options
from edl.runs.contents import reopen_dataset, sets_folder
from edl.runs.folder import RunFolder

# In an epoch of adapting. A few new images are repeated to fill their part.
NEW_IMAGES, REPLAYED_IMAGES = 3000, 9000


def with_material(dataset: Dataset, options: Options, data: Path | None) -> Dataset:
    """Validation gets its share too, so that what is fitted on it suits all that was learnt."""
    if options.init:
        dataset = _with_replay(dataset, RunFolder.existing(options.init), data)
    if not options.drawn:
        return dataset
    if dataset.form.preparation != "digit" or not DIGITS.keys() & set(dataset.class_names):
        raise UserError("drawn adds digits in MNIST's form. It needs classes named 0 to 9, and preparation=digit.")
    train, valid = (
        ImageSet.join([part, drawn_digits(math.ceil(options.drawn * len(part)) + 10, dataset.class_names, seed)])
        for seed, part in enumerate((dataset.train, dataset.valid))
    )
    note = f"{len(train) - len(dataset.train):,} drawn digits join the training images."
    return replace(dataset, train=train, valid=valid, notes=[*dataset.notes, note])


def _with_replay(dataset: Dataset, first: RunFolder, data: Path | None) -> Dataset:
    """The first run's classes keep their numbers, so its labels hold."""
    try:
        earlier = with_material(reopen_dataset(first, sets_folder(first, data)), first.read_options(), data)
    except UserError as error:
        counts = dataset.train.labels.bincount(minlength=len(dataset.class_names))
        if absent := [name for name, count in zip(dataset.class_names, counts, strict=True) if not count]:
            raise UserError(
                f"The images of {first.path} cannot be replayed, so {', '.join(absent[:10])} would be forgotten. "
                f"Restore them, or give images of every class. {error}"
            ) from None
        warn(f"The images of {first.path} cannot be replayed, so some of what it knew may be lost. {error}")
        return replace(dataset, train=_filling(dataset.train, max(NEW_IMAGES, len(dataset.train))))
    new = _filling(dataset.train, max(NEW_IMAGES, len(dataset.train)))
    replayed = _filling(earlier.train, max(REPLAYED_IMAGES, len(new)))
    note = f"{min(len(replayed), len(earlier.train)):,} images of {first.path} are replayed."
    train, valid = ImageSet.join([new, replayed]), ImageSet.join([dataset.valid, earlier.valid])
    return replace(dataset, train=train, valid=valid, notes=[*dataset.notes, note])


def _filling(part: ImageSet, count: int) -> ImageSet:
    order = torch.randperm(len(part), generator=torch.Generator().manual_seed(0))
    return part[order.repeat(math.ceil(count / len(part)))[:count]]
