"""Handwriting."""

import torch

from edl.apps.handwriting.drawing import drawn
from edl.apps.handwriting.shapes import DIGITS
from edl.data.imageset import ImageSet


def drawn_digits(count: int, names: list[str], seed: int) -> ImageSet:
    """In MNIST's form, labelled by their place among `names`."""
    classes = [number for number, name in enumerate(names) if name in DIGITS]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        parts = [drawn(DIGITS[names[number]], count // len(classes)) for number in classes]
        labels = torch.tensor(classes).repeat_interleave(count // len(classes))
        return ImageSet((255 * torch.cat(parts)).round().byte(), labels)[torch.randperm(len(labels))]
