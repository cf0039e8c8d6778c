"""Saving torch Datasets as an .npz file, so that every later command can read them like any other file."""

import io
import os
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from edl.console import progress
from edl.data.formats.sources import ImageLoader
from edl.data.formats.streams import MAX_UNPACKED_BYTES, Pixels
from edl.errors import UserError
from edl.files import Place, cache_folder, make_folder, write_atomically
from edl.user_code import explain_failure

DATASET_REQUIREMENT = "A Dataset needs a length, and an (image, label) at each index."
CACHE_NAME = "datasets"
Example = tuple[Pixels, Any]  # an image, and its label as an array


class Normalisation(NamedTuple):
    """The mean and deviation of each channel, by which a Dataset has standardised its images."""

    mean: Tensor  # [C, 1, 1]
    deviation: Tensor

    def undone(self, images: Tensor) -> Tensor:
        return images * self.deviation + self.mean


def with_saved_dataset(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with `dataset`, if it is a Dataset or a (train, test) pair, replaced by a saved copy."""
    dataset = options.get("dataset", "")
    if isinstance(dataset, str | os.PathLike):
        return dict(options)
    if not (isinstance(dataset, tuple | list) and len(dataset) == 2):
        return {**options, "dataset": as_path(dataset)}
    if any(isinstance(part, str | os.PathLike) for part in dataset):
        raise UserError("dataset=(train, test) takes two torch Datasets. Put files in folders named train and test.")
    train, test = dataset
    if None not in (classes_of(train), classes_of(test)) and classes_of(train) != classes_of(test):
        raise UserError("The train and test Datasets have different `classes`, so their labels disagree. Match them.")
    parts = {"train": _examples_of(train), "test": _examples_of(test)}
    return {**options, "dataset": save_examples(train, parts, classes_of(train) or classes_of(test))}


def as_path(images: Any, is_labelled: bool = True) -> Place:
    """Return a path as it is, and for a torch Dataset, the path of its saved copy."""
    if isinstance(images, str | os.PathLike):
        return images
    return save_examples(images, {"": _examples_of(images, is_labelled)}, classes_of(images) if is_labelled else None)


def display_name(path: str) -> str:
    """Return the name by which reports know a set: its path, or for a saved Dataset, its class and checksum."""
    return Path(path).stem if Path(path).parent == cache_folder() / CACHE_NAME else path


def classes_of(dataset: Any) -> list[str] | None:
    """Return the names of a Dataset's labels in order, if it has `classes`."""
    classes = getattr(_innermost(dataset), "classes", None)
    if not isinstance(classes, list | tuple):
        return None
    return [re.sub(r"^(\d) - [a-z]+$", r"\1", str(each)) for each in classes]  # torchvision's MNIST has "7 - seven"


def normalisation_of(dataset: Any) -> Normalisation | None:
    """Return the values of the `Normalize` that ends a Dataset's transform, if there is one."""
    last = getattr(_innermost(dataset), "transform", None)
    while getattr(last, "transforms", None):
        last = last.transforms[-1]  # type: ignore[union-attr]
    if last is None or type(last).__name__ != "Normalize":
        return None
    return Normalisation(*(torch.as_tensor(values).float().view(-1, 1, 1) for values in (last.mean, last.std)))


def visit_items(dataset: Any, visit: Callable[[Any, str], None]) -> None:
    """Call `visit` with each item of a Dataset and its name. Random transforms give the same result every time."""
    name = type(dataset).__name__
    with explain_failure(f"Reading the {name}", DATASET_REQUIREMENT), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        if not len(dataset):
            raise UserError(f"The {name} is empty. {DATASET_REQUIREMENT}")
        with progress(f"Reading the {name}", len(dataset)) as advance:
            for index in range(len(dataset)):
                visit(dataset[index], f"{name}[{index}]")
                advance(1, "")


def require_within_limit(dataset: Any, n_bytes: int) -> None:
    if n_bytes > MAX_UNPACKED_BYTES:
        limit = MAX_UNPACKED_BYTES >> 30
        raise UserError(f"The {type(dataset).__name__} is over the {limit} GiB limit. Give fewer or smaller images.")


def save_examples(dataset: Any, parts: Mapping[str, Sequence[Example]], class_names: list[str] | None) -> Path:
    """Save the examples of each split in the user's cache, under a name derived from them, and return the path."""
    arrays: dict[str, Any] = {}
    with explain_failure(f"Reading the {type(dataset).__name__}", DATASET_REQUIREMENT):
        for split, examples in parts.items():
            for number, (_, same_shape) in enumerate(groupby(examples, lambda example: example[0].shape)):
                suffix = f"{split}_{number}" if split else number
                arrays[f"images_{suffix}"], arrays[f"labels_{suffix}"] = map(np.stack, zip(*same_shape, strict=True))
    if class_names:
        arrays["class_names"] = np.array(class_names)
    content = io.BytesIO()
    np.savez(content, **arrays)
    checksum = zlib.crc32(content.getbuffer())
    path = make_folder(cache_folder() / CACHE_NAME) / f"{type(_innermost(dataset)).__name__}-{checksum:08x}.npz"
    write_atomically(path, content.getvalue())
    return path


def _innermost(dataset: Any) -> Any:
    """Unwrap a Subset or the like."""
    while hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    return dataset


def _examples_of(dataset: Any, is_labelled: bool = True) -> list[Example]:
    """Read a Dataset as uint8 images and labels. Without `is_labelled`, an item may be an image alone."""
    examples: list[Example] = []
    normalisation, n_bytes = normalisation_of(dataset), 0

    def add(item: Any, name: str) -> None:
        nonlocal n_bytes
        if is_labelled:
            image, label = item
        else:
            image, label = item[0] if isinstance(item, tuple | list) else item, 0
        pixels = _pixels(image, normalisation, name)
        examples.append((pixels, np.asarray(label)))
        n_bytes += pixels.nbytes
        require_within_limit(dataset, n_bytes)

    visit_items(dataset, add)
    return examples


def _pixels(image: Any, normalisation: Normalisation | None, name: str) -> Pixels:
    """Convert one image to uint8 pixels. Its normalisation is undone, since a model normalises raw images itself."""
    if normalisation and isinstance(image, Tensor):
        image = normalisation.undone(image)
        is_0_to_255 = image.max() > 1.5
        image = image.clamp(0, 255).round().byte() if is_0_to_255 else image.clamp(0, 1)
    is_channels_first = getattr(image, "ndim", 0) == 3 and image.shape[0] in (1, 3)
    is_grey = getattr(image, "ndim", 0) == 2 and len(image) > 1
    (block,) = ImageLoader().read_object(image[None] if is_channels_first or is_grey else image, name)
    if len(block.images) != 1:
        raise UserError(f"{name} holds {len(block.images)} images, not one. {DATASET_REQUIREMENT}")
    return np.asarray(block.images[0])
