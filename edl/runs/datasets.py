"""Reading the images of `dataset=`, and splitting them into training, validation and test sets."""

import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from edl.console import warn
from edl.data.catalogue import DATASETS, ColourSet
from edl.data.conventions import CURRENT, Conventions
from edl.data.dataset import Dataset
from edl.data.formats.selector import path_without_names
from edl.data.holdout import SplitPlan, split_dataset
from edl.data.images import ImageSet
from edl.data.loading.class_names import MIN_IMAGES_PER_CLASS, are_numbers, match_classes
from edl.data.loading.named_sets import read_named
from edl.data.loading.own_data import LARGEST_SIDE, PHOTOS_HINT, read_own, read_stored_split
from edl.data.loading.torch_datasets import with_saved_dataset
from edl.data.preprocessing.digits import DigitPreprocessing
from edl.data.preprocessing.kinds import PREPROCESSING_KINDS
from edl.data.preprocessing.resize import MNIST_SHAPE, Preprocessing
from edl.errors import UserError, suggestion
from edl.models.spec import ModelSpec
from edl.runs.data_folders import with_own_folder
from edl.runs.options import PREPARATIONS, Options
from edl.runs.parts import is_user_part

MAX_RARE_CLASS_WARNINGS = 20
FINE_TUNE_A_READER = "To learn from whole numbers, start from a reader: edl train init=numbers dataset=PATH"


def load_dataset(
    dataset: Any = "mnist",
    data: str | Path | None = None,
    *,
    classes: Sequence[str | int] = (),
    train_samples: int = 0,
    valid_samples: int = 5000,
    image_size: int = 0,
    preparation: str = "auto",
) -> Dataset:
    """Load a named dataset, a path or a torch Dataset, split as for training. The arguments are training's options."""
    sizes = {"train_samples": train_samples, "valid_samples": valid_samples, "image_size": image_size}
    names = {"dataset": dataset, "classes": list(map(str, classes or ())), "preparation": preparation}
    options = Options().changed(with_own_folder(with_saved_dataset(names)) | sizes)
    if preparation not in PREPARATIONS:
        raise UserError(f"preparation cannot be {preparation!r}. Choose from: {', '.join(PREPARATIONS)}.")
    return open_dataset(options, Path(data) if data else None)


def open_dataset(
    options: Options,
    data: Path | None,
    preprocessing: Preprocessing | None = None,
    init: ModelSpec | None = None,
    conventions: Conventions = CURRENT,
    init_checksums: Tensor | None = None,
) -> Dataset:
    """Read and split the images of `dataset=`.

    `preprocessing` is given when the model dictates it. `init` describes the model that is being fine-tuned, and
    `init_checksums` identify the images that it was fitted on.
    """
    if conventions.split and options.dataset in DATASETS:
        return conventions.split.applied_to(_read_named(options, data).train)
    if conventions.split:
        # Only a wrapped network, which dictates its size, has larger images without `image_size`.
        is_wrapped = not options.image_size and max(conventions.split.preprocessing.shape) > LARGEST_SIDE
        is_preprocessing_fixed = preprocessing or options.init or options.preparation == "digit" or is_wrapped
        image_size = None if is_preprocessing_fixed else options.image_size
        return read_stored_split(Path(options.dataset), conventions.split, image_size)
    plan = SplitPlan(
        name=options.dataset,
        is_named_set=options.dataset in DATASETS,
        classes=options.classes,
        train_samples=options.train_samples,
        valid_samples=options.valid_samples,
        init=options.init,
        learnt=init_checksums,
    )
    return split_dataset(read_unsplit(options, data, preprocessing, init, conventions), plan, conventions)


def read_unsplit(
    options: Options,
    data: Path | None,
    preprocessing: Preprocessing | None = None,
    init: ModelSpec | None = None,
    conventions: Conventions = CURRENT,
) -> Dataset:
    """Read all the images of `dataset=`, whatever their split and class."""
    path = Path(options.dataset).expanduser()
    if options.dataset in DATASETS:
        found = _read_named(options, data)
    elif not path_without_names(path).exists():
        raise UserError(f"{path} does not exist.{suggestion(str(path), DATASETS)} Give a named set or a path.")
    elif init:
        fine_tuning = replace(CURRENT, file_loader=conventions.file_loader, prepare=conventions.prepare)
        found = read_own(path, init.preprocessing, init.class_names, conventions=fine_tuning)
    else:
        found = _read_new(path, options, preprocessing, conventions)
    if init:
        return _matched_to_init(found, init, options)
    for name in options.classes:
        if name not in found.class_names:
            listed = ", ".join(found.class_names[:50])
            raise UserError(f"classes names {name!r}.{suggestion(name, found.class_names)} The data has: {listed}.")
    return found


def _read_named(options: Options, data: Path | None) -> Dataset:
    named = DATASETS[options.dataset]
    is_colour = isinstance(named, ColourSet)
    side = 32 if is_colour else 28
    if options.image_size not in (0, side):
        raise UserError(
            f"{options.dataset}'s images are {side} × {side}. image_size is for your own data; leave it out."
        )
    if is_colour and options.preparation == "digit":
        raise UserError(f"preparation=digit is for ink on paper, and {options.dataset} has photos. Leave it out.")
    parts = []
    for name in ("train", "test"):
        images, labels, class_names = read_named(named, name, data)
        truths = np.array(class_names, dtype=object)[labels].tolist()
        sources = [f"{options.dataset}:{name}[{row}]" for row in range(len(labels))]
        parts.append(ImageSet.of(images, None, truths, sources, [name] * len(labels)))
    preparation = named.preparation if options.preparation == "auto" else options.preparation
    preprocessing = PREPROCESSING_KINDS[preparation]((side, side, 3) if is_colour else (side, side))
    return Dataset.unsplit(ImageSet.join(parts), class_names, preprocessing, [])


def _read_new(path: Path, options: Options, preprocessing: Preprocessing | None, conventions: Conventions) -> Dataset:
    """Read the user's images for a new model, whose classes come from the data. Warn of very rare classes."""
    if options.preparation == "digit":
        if options.image_size not in (0, 28):
            raise UserError("preparation=digit makes images of 28 × 28. Leave image_size out.")
        preprocessing = DigitPreprocessing(MNIST_SHAPE)
    may_be_digits = options.preparation == "auto"
    found = read_own(path, preprocessing, options.classes, options.image_size, may_be_digits, conventions=conventions)
    if is_user_part("model", options.model) and PHOTOS_HINT in found.notes:
        found.notes.remove(PHOTOS_HINT)
    whole, names = found.train, found.class_names
    if not 2 <= len(names) <= max(len(whole) // 2, 2):
        listed = ", ".join(names[:5]) + (", …" if len(names) > 5 else "")
        cure = FINE_TUNE_A_READER if are_numbers(names, ()) else "Give two or more classes, with several images each."
        raise UserError(f"{path} has {len(names):,} classes ({listed}) in {len(whole):,} images. {cure}")
    counts = Counter(whole.truths[whole.splits != "test"]) or Counter(whole.truths)
    common = [name for name in names if counts[name] >= MIN_IMAGES_PER_CLASS]
    rare = [name for name in names if counts[name] < MIN_IMAGES_PER_CLASS]
    for name in rare[:MAX_RARE_CLASS_WARNINGS]:
        hint = suggestion(name, common) if len(name) > 2 else ""
        warn(f"The class {name!r} has {counts[name]} training images, too few to learn and check.{hint}")
    return found


def _matched_to_init(found: Dataset, init: ModelSpec, options: Options) -> Dataset:
    """Match a dataset's classes to those of the model that is being fine-tuned. New classes come last."""
    if options.classes:
        raise UserError("classes cannot be chosen with init, which keeps all of that run's classes. Leave it out.")
    if found.preprocessing.shape != init.preprocessing.shape:
        raise UserError(
            f"These images have shape {found.preprocessing.shape}, "
            f"and the run of init takes {init.preprocessing.shape}."
        )
    found = replace(match_classes(found, init.class_names), preprocessing=init.preprocessing)
    if set(string.digits) <= set(init.class_names) and are_numbers(found.train.truths.tolist(), init.class_names):
        raise UserError(f"These labels are whole numbers, and {options.init} knows single digits. {FINE_TUNE_A_READER}")
    new_classes = found.class_names[len(init.class_names) :]
    if new_classes:
        found.notes.append(f"New classes: {', '.join(new_classes)}.")
    return found
