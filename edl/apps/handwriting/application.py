"""Handwriting: digits drawn in styles that MNIST lacks, outliers made of pen strokes, and ink's own warps."""

import math
import string
from dataclasses import replace

import torch
from torch import Tensor

from edl.apps.application import Application
from edl.apps.handwriting.drawing import drawn
from edl.apps.handwriting.outliers import DigitOutliers
from edl.apps.handwriting.shapes import DIGITS
from edl.data.augment import augment
from edl.data.dataset import Dataset
from edl.data.images import ImageSet
from edl.data.outliers import Outliers
from edl.options import Options


class Handwriting(Application):
    def labelled(self, dataset: Dataset, options: Options) -> Dataset:
        names = dataset.class_names
        if not (options.drawn and DIGITS.keys() & set(names)):
            return super().labelled(dataset, options)

        def with_drawn(part: ImageSet, seed: int) -> ImageSet:
            count = math.ceil(options.drawn * len(part)) + len(DIGITS)
            return ImageSet.join([part, drawn_digits(count, names, seed)])

        train, valid = with_drawn(dataset.train, seed=0), with_drawn(dataset.valid, seed=1)
        note = f"{len(train) - len(dataset.train):,} drawn digits join the training images."
        return replace(dataset, train=train, valid=valid, notes=[*dataset.notes, note])

    def outliers(self, dataset: Dataset, images: Tensor, options: Options) -> Outliers:
        if not set(dataset.class_names) <= set(string.digits):
            return super().outliers(dataset, images, options)
        digits = torch.tensor([int(name) for name in dataset.class_names])[dataset.train.labels]
        outliers = DigitOutliers(images, digits, has_drawn_digits=options.drawn > 0, with_letters=options.letters)
        if options.wear:  # a blurred digit is nearly a filled shape, so more of those must show the difference
            outliers.kinds[outliers.blobs] += 1
            outliers.kinds[outliers.swollen] += 1
        return outliers

    def augment(self, images: Tensor, options: Options) -> Tensor:
        return augment(images, options.augment, is_ink=True, bend=options.bend)


def drawn_digits(count: int, names: list[str], seed: int) -> ImageSet:
    """In MNIST's form, labelled by their place among `names`."""
    classes = [number for number, name in enumerate(names) if name in DIGITS]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        parts = [drawn(DIGITS[names[number]], count // len(classes)) for number in classes]
        labels = torch.tensor(classes).repeat_interleave(count // len(classes))
        return ImageSet.of((255 * torch.cat(parts)).round().byte(), labels)[torch.randperm(len(labels))]
