"""Synthetic digits, rendered from pen strokes in styles that MNIST lacks."""

import math
from dataclasses import replace

import torch

from edl.data.dataset import Dataset
from edl.data.images import ImageSet
from edl.data.preprocessing.digits import DigitPreprocessing
from edl.data.synthetic.shapes import DIGITS
from edl.data.synthetic.strokes import draw_shapes
from edl.errors import UserError


def with_synthetic_digits(dataset: Dataset, per_image: float) -> Dataset:
    """Add `per_image` synthetic digits for each training image, and as many for each validation image."""
    names = dataset.class_names
    if not (isinstance(dataset.preprocessing, DigitPreprocessing) and DIGITS.keys() & set(names)):
        raise UserError("The option drawn adds synthetic digits. It needs classes named 0 to 9, and preparation=digit.")

    def extended(part: ImageSet, seed: int) -> ImageSet:
        count = math.ceil(per_image * len(part)) + len(DIGITS)
        return ImageSet.join([part, synthetic_digits(count, names, seed)])

    train, valid = extended(dataset.train, seed=0), extended(dataset.valid, seed=1)
    note = f"{len(train) - len(dataset.train):,} synthetic digits are added to the training images."
    return replace(dataset, train=train, valid=valid, notes=[*dataset.notes, note])


def synthetic_digits(count: int, names: list[str], seed: int) -> ImageSet:
    """Generate about `count` shuffled digits in MNIST's layout, labelled by their index in `names`."""
    classes = [number for number, name in enumerate(names) if name in DIGITS]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        parts = [draw_shapes(DIGITS[names[number]], count // len(classes)) for number in classes]
        labels = torch.tensor(classes).repeat_interleave(count // len(classes))
        return ImageSet.of((255 * torch.cat(parts)).round().byte(), labels)[torch.randperm(len(labels))]
