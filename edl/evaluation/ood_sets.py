"""The sets that a model should call unknown."""

from collections.abc import Sequence
from pathlib import Path

import torch

from edl.console import warn
from edl.data.catalogue import DATASETS, NOT_MNIST
from edl.data.formats.blocks import Block
from edl.data.formats.sources import ImageLoader
from edl.data.formats.streams import Pixels
from edl.data.images import ImageSet
from edl.data.loading.fetch import read_split
from edl.data.loading.own_data import image_set
from edl.data.preprocessing.batches import prepared
from edl.data.preprocessing.resize import Preprocessing
from edl.errors import UserError

NOISE_IMAGES = 2000
RESIZED_IMAGES = 2000  # of a standard set, for a model of another form
STANDARD_SETS = {"fashion_mnist": DATASETS["fashion_mnist"], "notmnist": NOT_MNIST}
RESERVED = (*STANDARD_SETS, "mnist", "noise", "left_out_classes", "other_classes", "test")
OodSets = tuple[dict[str, ImageSet], dict[str, str]]  # by name; and the reason for each that could not be had


def standard_sets(trained_on: str, preprocessing: Preprocessing, data: Path | None) -> OodSets:
    sets, skipped = {}, {}
    for name, named in STANDARD_SETS.items():
        if name == trained_on:  # a model of clothes is tried on digits instead
            name, named = "mnist", DATASETS["mnist"]
        try:
            images, _ = read_split(named, "test", data)
            sets[name] = _of_array(
                name, images if images.shape[1:] == preprocessing.shape else images[:RESIZED_IMAGES], preprocessing
            )
        except UserError as error:
            skipped[name] = str(error)
    return sets | {"noise": noise_set(preprocessing, NOISE_IMAGES)}, skipped


def noise_set(preprocessing: Preprocessing, count: int) -> ImageSet:
    noise = torch.randint(
        256, (count, *preprocessing.shape), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    return _of_array("noise", noise.numpy(), preprocessing)


def own_sets(paths: Sequence[str], preprocessing: Preprocessing) -> OodSets:
    sets, skipped = {}, {}
    for path in paths:
        errors: list[UserError] = []
        name = f"./{path}" if path in RESERVED else path
        images = image_set(
            prepared(ImageLoader(errors.append, preprocessing.decoding()).read(path), preprocessing), preprocessing
        )
        if not len(images):
            skipped[name] = str(errors[0])
            continue
        images.truths[:] = ""  # whatever the file calls them, they are of no class
        sets[name] = images
        for error in errors:
            warn(f"{error} It is left out.")
    return sets, skipped


def _of_array(name: str, images: Pixels, preprocessing: Preprocessing) -> ImageSet:
    return image_set(prepared([Block(name, images, first_row=0)], preprocessing, "never"), preprocessing)
