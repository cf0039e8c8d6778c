"""The sets that a model should call unknown."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edl.console import warn
from edl.data.catalogue import DATASETS, NOT_MNIST
from edl.data.fetch import read_split
from edl.data.imageset import Dataset
from edl.errors import UserError
from edl.formats.blocks import Block
from edl.formats.pictures import Depth
from edl.formats.sources import Reader

NOISE_IMAGES = 2000
STANDARD_SETS = {"fashion_mnist": DATASETS["fashion_mnist"], "notmnist": NOT_MNIST}


def standard_sets(name: str, dataset: Dataset, data: Path | None) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Images by the set's name, and the reason for each set that could not be had."""
    sets, skipped = {}, {}
    if len(dataset.left_out):
        sets["left_out_classes"] = dataset.left_out
    for key, named in STANDARD_SETS.items():
        if key == name:  # a model of clothes is tried on digits instead
            key, named = "mnist", DATASETS["mnist"]
        try:
            images, _ = read_split(named, "test", data)
            sets[key] = torch.from_numpy(dataset.form.of(Block(key, images, first_row=0)))
        except UserError as error:
            skipped[key] = str(error)
    generator = torch.Generator().manual_seed(0)
    sets["noise"] = torch.randint(256, (NOISE_IMAGES, *dataset.form.shape), dtype=torch.uint8, generator=generator)
    return sets, skipped


def own_sets(paths: Sequence[str | os.PathLike[str]], dataset: Dataset) -> tuple[dict[str, Tensor], dict[str, str]]:
    sets, skipped = {}, {}
    for path in paths:
        errors: list[UserError] = []
        parts = [dataset.form.of(block) for block in Reader(errors.append, Depth(dataset.form.white)).read(path)]
        name = os.fspath(path)
        name = f"./{name}" if name in (*STANDARD_SETS, "mnist", "noise", "left_out_classes") else name
        if parts:
            sets[name] = torch.from_numpy(np.concatenate(parts))
            for error in errors:
                warn(f"{error} It is left out.")
        else:
            skipped[name] = str(errors[0])
    return sets, skipped
