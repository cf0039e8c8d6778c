"""The out-of-distribution (OOD) sets that a model should call unknown: standard ones, noise and the user's own."""

from collections.abc import Sequence
from pathlib import Path

import torch

from edl.console import warn
from edl.data.catalogue import COLOUR_SETS, DATASETS, NOT_MNIST
from edl.data.formats.blocks import Block
from edl.data.formats.sources import ImageLoader
from edl.data.formats.streams import Pixels
from edl.data.images import ImageSet
from edl.data.loading.named_sets import read_named
from edl.data.loading.own_data import image_set
from edl.data.loading.torch_datasets import display_name
from edl.data.preprocessing.batches import prepared
from edl.data.preprocessing.resize import Preprocessing
from edl.errors import UserError

NOISE_IMAGES = 2000
RESIZED_IMAGES = 2000  # images taken from a standard set that must be resized for the model
# A user's set with one of these names is reported as ./NAME.
RESERVED_NAMES = ("fashion_mnist", "notmnist", "mnist", "noise", "left_out_classes", "other_classes", "test")
OodSets = tuple[dict[str, ImageSet], dict[str, str]]  # the sets by name, and why each skipped set was skipped


def standard_sets(trained_on: str, preprocessing: Preprocessing, data: Path | None) -> OodSets:
    """Load the usual OOD sets for a dataset, and generate uniform noise. A set that cannot be loaded is skipped."""
    sets, skipped = {}, {}
    for name in _standard_names(trained_on):
        try:
            images, _, _ = read_named(DATASETS.get(name, NOT_MNIST), "test", data)
            if images.shape[1:] != preprocessing.shape:
                images = images[:RESIZED_IMAGES]
            sets[name] = _from_array(name, images, preprocessing)
        except UserError as error:
            skipped[name] = str(error)
    return sets | {"noise": noise_set(preprocessing, NOISE_IMAGES)}, skipped


def _standard_names(trained_on: str) -> tuple[str, ...]:
    if trained_on in COLOUR_SETS:
        return COLOUR_SETS[trained_on].ood_sets
    return ("mnist" if trained_on == "fashion_mnist" else "fashion_mnist", "notmnist")


def noise_set(preprocessing: Preprocessing, count: int) -> ImageSet:
    noise = torch.randint(
        256, (count, *preprocessing.shape), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    return _from_array("noise", noise.numpy(), preprocessing)


def own_sets(paths: Sequence[str], trained_on: str, preprocessing: Preprocessing) -> OodSets:
    """Read the user's OOD sets. An unreadable image is left out with a warning, and an empty set is skipped."""
    sets, skipped = {}, {}
    for path in paths:
        errors: list[UserError] = []
        name = f"./{path}" if path in (*RESERVED_NAMES, *_standard_names(trained_on)) else display_name(path)
        loader = ImageLoader(errors.append, preprocessing.decoding())
        images = image_set(prepared(loader.read(path), preprocessing), preprocessing)
        if not len(images):
            skipped[name] = str(errors[0])
            continue
        images.truths[:] = ""  # OOD images have no class, whatever labels the file gives
        sets[name] = images
        for error in errors:
            warn(f"{error} It is left out.")
    return sets, skipped


def _from_array(name: str, images: Pixels, preprocessing: Preprocessing) -> ImageSet:
    return image_set(prepared([Block(name, images, first_row=0)], preprocessing, "never"), preprocessing)
