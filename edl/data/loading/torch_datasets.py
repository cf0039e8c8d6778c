"""Saving a torch Dataset as an .npz file, so that every later command can read it like any other file."""

import io
import os
import re
import zlib
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edl.console import progress
from edl.data.formats.sources import ImageLoader
from edl.data.formats.streams import MAX_UNPACKED_BYTES, Pixels
from edl.errors import UserError
from edl.files import cache_folder, make_folder, write_atomically
from edl.user_code import explain_failure

DATASET_REQUIREMENT = "A Dataset needs a length, and an (image, label) at each index."


def with_saved_dataset(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with a Dataset object, if `dataset` is one, replaced by the path of its saved copy."""
    is_named = isinstance(options.get("dataset", ""), str | os.PathLike)
    return dict(options) if is_named else {**options, "dataset": _save_to_cache(options["dataset"])}


def _save_to_cache(dataset: Any) -> Path:
    """Save the Dataset in the user's cache, under a name derived from its content, and return the path."""
    name = type(dataset).__name__
    source = dataset
    while hasattr(source, "dataset"):  # unwrap a Subset or the like
        source = source.dataset
    examples: list[tuple[Pixels, Any]] = []
    size = 0
    with explain_failure(f"Reading the {name}", DATASET_REQUIREMENT), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # random transforms then give the same copy each time
        with progress(f"Reading the {name}", len(dataset)) as advance:
            for index in range(len(dataset)):
                image, label = dataset[index]
                pixels = _pixels(image, source, f"{name}[{index}]")
                examples.append((pixels, np.asarray(label)))
                advance(1, "")
                size += pixels.nbytes
                if size > MAX_UNPACKED_BYTES:
                    raise UserError(f"The {name} is over the {MAX_UNPACKED_BYTES >> 30} GiB limit. Resize its images.")
        arrays: dict[str, Any] = {}
        for number, (_, same_shape) in enumerate(groupby(examples, lambda example: example[0].shape)):
            arrays[f"images_{number}"], arrays[f"labels_{number}"] = map(np.stack, zip(*same_shape, strict=True))
    if not arrays:
        raise UserError(f"The {name} is empty. {DATASET_REQUIREMENT}")
    classes = getattr(source, "classes", None)
    if isinstance(classes, list | tuple):
        # torchvision calls MNIST's classes "7 - seven".
        arrays["class_names"] = np.array([re.sub(r"^(\d) - [a-z]+$", r"\1", str(each)) for each in classes])
    content = io.BytesIO()
    np.savez(content, **arrays)
    checksum = zlib.crc32(content.getbuffer())
    path = make_folder(cache_folder() / "datasets") / f"{type(source).__name__}-{checksum:08x}.npz"
    write_atomically(path, content.getvalue())
    return path


def _pixels(image: Any, source: Any, name: str) -> Pixels:
    """Convert one image of a Dataset to uint8 pixels, undoing a final `Normalize` transform."""
    if isinstance(image, torch.Tensor):
        transform = getattr(source, "transform", None)
        last = getattr(transform, "transforms", [transform])[-1]
        if type(last).__name__ == "Normalize":  # a model takes raw images, and normalises them itself
            deviation, mean = (torch.as_tensor(values).view(-1, 1, 1) for values in (last.std, last.mean))
            image = (image * deviation + mean).clamp(0, 1)
    is_channels_first = getattr(image, "ndim", 0) == 3 and image.shape[0] in (1, 3)
    is_grey = getattr(image, "ndim", 0) == 2 and len(image) > 1
    (block,) = ImageLoader().read_object(image[None] if is_channels_first or is_grey else image, name)
    if len(block.images) != 1:
        raise UserError(f"{name} holds {len(block.images)} images, not one. {DATASET_REQUIREMENT}")
    return np.asarray(block.images[0])
