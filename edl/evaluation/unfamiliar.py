"""The sets that a model should call unknown."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from edl.console import warn
from edl.data.catalogue import DATASETS, NOT_MNIST
from edl.data.form import ImageForm, Stretch
from edl.data.imageset import Sample, in_form
from edl.errors import UserError
from edl.formats.blocks import Block
from edl.formats.pictures import Depth
from edl.formats.sources import Reader
from edl.formats.streams import Pixels
from edl.loading.fetch import read_split

NOISE_IMAGES, NOISE_PHOTOS = 2000, 24
RESIZED_IMAGES = 2000  # of a standard set, for a model of another form
STANDARD_SETS = {"fashion_mnist": DATASETS["fashion_mnist"], "notmnist": NOT_MNIST}
RESERVED = (*STANDARD_SETS, "mnist", "noise", "left_out_classes", "other_classes", "test")
Sets = tuple[dict[str, Sample], dict[str, str]]  # by name; and the reason for each that could not be had


def standard_sets(trained_on: str, form: ImageForm, data: Path | None) -> Sets:
    """Small grey pictures say nothing of a model of photos."""
    sets, skipped, is_photo = {}, {}, form.preparation == "photo"
    for key, named in [] if is_photo else STANDARD_SETS.items():
        if key == trained_on:  # a model of clothes is tried on digits instead
            key, named = "mnist", DATASETS["mnist"]
        try:
            images, _ = read_split(named, "test", data)
            sets[key] = _sample(
                [Block(key, images if images.shape[1:] == form.shape else images[:RESIZED_IMAGES], 0)], form
            )
        except UserError as error:
            skipped[key] = str(error)
    generator = torch.Generator().manual_seed(0)
    noise = torch.randint(
        256, (NOISE_PHOTOS if is_photo else NOISE_IMAGES, *form.shape), dtype=torch.uint8, generator=generator
    )
    return sets | {"noise": _sample([Block("noise", noise.numpy(), 0)], form)}, skipped


def own_sets(paths: Sequence[str | os.PathLike[str]], form: ImageForm) -> Sets:
    sets, skipped = {}, {}
    for path in paths:
        errors: list[UserError] = []
        name = f"./{path}" if os.fspath(path) in RESERVED else os.fspath(path)
        if len(sample := _sample(Reader(errors.append, Depth(form.white)).read(path), form)):
            sets[name] = sample
            for error in errors:
                warn(f"{error} It is left out.")
        else:
            skipped[name] = str(errors[0])
    return sets, skipped


def _sample(blocks: Iterable[Block], form: ImageForm) -> Sample:
    sources: list[str] = []

    def noted(stretch: Stretch) -> Pixels:
        sources.extend(name for block in stretch.blocks for name in block.names())
        return stretch.images

    images = in_form(form, map(noted, form.stream(blocks)))
    return Sample(images, sources, [""] * len(sources))
