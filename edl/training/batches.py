"""The batches of a run, as a pure function of its seed and step."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from edl.data.augment import augment
from edl.data.imageset import Dataset, ImageSet, to_unit
from edl.data.outliers import Outliers
from edl.data.spool import Images, loaded
from edl.options import Options

WINDOWS_PER_EPOCH = 20
FEWEST_STEPS, MOST_STEPS = 5, 50


def derived_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


@dataclass
class Batches:
    """An epoch is cut into windows: the steps between two logged lines, after which a run can stop."""

    dataset: Dataset
    device: torch.device
    options: Options
    inputs_of: Callable[[Images], Images] = lambda images: images
    smallest: int = 2  # batch norm needs two images on every rank

    @cached_property
    def train(self) -> ImageSet:
        return ImageSet(self.inputs_of(self.dataset.train.images), self.dataset.train.labels).to(self.device)

    @cached_property
    def make_outliers(self) -> Outliers:
        return Outliers(self.dataset, loaded(self.train.images), with_drawn=self.options.drawn > 0)

    @property
    def per_epoch(self) -> int:
        full, rest = divmod(len(self.dataset.train), self.options.train_batch_size)
        return max(1, full + (rest >= self.smallest))

    def window_from(self, step: int) -> range:
        length = min(max(math.ceil(self.per_epoch / WINDOWS_PER_EPOCH), FEWEST_STEPS), MOST_STEPS)
        return range(step, min(step + length, (step // self.per_epoch + 1) * self.per_epoch))

    def of(self, window: range) -> Iterator[tuple[Tensor, Tensor]]:
        """Each step's images, from 0 to 1, and labels. Images beyond the labels are outliers."""
        size = self.options.train_batch_size
        epoch, first = divmod(window.start, self.per_epoch)
        shuffler = torch.Generator().manual_seed(derived_seed(self.options.seed, 0, epoch))
        order = self._order(shuffler).to(self.device)
        torch.manual_seed(derived_seed(self.options.seed, 1, window.start))
        extra = math.ceil(self.options.outliers * min(size, len(order)))
        made_up = self.make_outliers(extra * len(window)).split(extra) if extra else ()
        for offset in range(len(window)):
            index = first + offset
            batch = self.train[order[index * size : None if index + 1 == self.per_epoch else (index + 1) * size]]
            images = to_unit(loaded(batch.images).to(self.device))
            if extra:
                images = torch.cat([images, made_up[offset]])
            if self.options.augment:
                images = augment(images, self.options.augment, self.dataset.form.preparation == "digit")
            yield images, batch.labels

    def _order(self, shuffler: torch.Generator) -> Tensor:
        labels = self.dataset.train.labels
        if self.options.balance:
            return torch.multinomial(1 / labels.bincount().double()[labels], len(labels), True, generator=shuffler)
        return torch.randperm(len(labels), generator=shuffler)
