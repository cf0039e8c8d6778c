"""The batches of a run, as a pure function of its seed and step and, with `focus`, of the losses so far."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from edl.apps.photos.spool import Images, loaded
from edl.data.augment import augment
from edl.data.imageset import Dataset, ImageSet, to_unit
from edl.data.outliers import Outliers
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
    is_version_1: bool = False

    @cached_property
    def train(self) -> ImageSet:
        return ImageSet(self.inputs_of(self.dataset.train.images), self.dataset.train.labels).to(self.device)

    @cached_property
    def make_outliers(self) -> Outliers:
        images, options = loaded(self.train.images), self.options
        return Outliers(self.dataset, images, options.drawn > 0, options.letters, self.is_version_1)

    @property
    def per_epoch(self) -> int:
        full, rest = divmod(len(self.dataset.train), self.options.train_batch_size)
        return max(1, full + (rest >= self.smallest))

    def window_from(self, step: int) -> range:
        length = min(max(math.ceil(self.per_epoch / WINDOWS_PER_EPOCH), FEWEST_STEPS), MOST_STEPS)
        return range(step, min(step + length, (step // self.per_epoch + 1) * self.per_epoch))

    def rows_of(self, window: range, losses: Tensor | None) -> list[Tensor]:
        """Which training images each step takes. `losses` are their latest."""
        size, count = self.options.train_batch_size, len(self.dataset.train)
        epoch, first = divmod(window.start, self.per_epoch)
        ends = [
            count if index + 1 == self.per_epoch else (index + 1) * size for index in range(first, first + len(window))
        ]
        if losses is not None and epoch:
            order = self._favouring(losses, ends[-1] - first * size, derived_seed(self.options.seed, 3, window.start))
        else:
            order = self._order(derived_seed(self.options.seed, 0, epoch))[first * size : ends[-1]]
        return list(order.to(self.device).tensor_split([end - first * size for end in ends[:-1]]))

    def of(self, window: range, rows: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """Each step's images, from 0 to 1, and labels. Images beyond the labels are outliers."""
        torch.manual_seed(derived_seed(self.options.seed, 1, window.start))
        extra = math.ceil(self.options.outliers * min(self.options.train_batch_size, len(self.train)))
        made_up = self.make_outliers(extra * len(window)).split(extra) if extra else ()
        for offset, chosen in enumerate(rows):
            batch = self.train[chosen]
            images = to_unit(loaded(batch.images).to(self.device))
            if extra:
                images = torch.cat([images, made_up[offset]])
            if self.options.augment:
                is_ink = self.dataset.form.preparation == "digit"
                images = augment(images, self.options.augment, is_ink, self.options.bend)
            yield images, batch.labels

    def _favouring(self, losses: Tensor, count: int, seed: int) -> Tensor:
        """By the rank of the loss, not its size, so that a wrong label is drawn at most five times as often."""
        shuffler = torch.Generator().manual_seed(seed)
        shuffled = torch.randperm(len(losses), generator=shuffler)  # which breaks ties
        easy_to_hard = shuffled[losses[shuffled].argsort(stable=True)]
        weights = 1 - self.options.focus + self.options.focus * 5 * torch.linspace(0, 1, len(losses)) ** 4
        drawn = torch.multinomial(weights, count, generator=shuffler)
        return easy_to_hard[drawn[torch.randperm(count, generator=shuffler)]]

    def _order(self, seed: int) -> Tensor:
        labels, shuffler = self.dataset.train.labels, torch.Generator().manual_seed(seed)
        if self.options.balance:
            return torch.multinomial(1 / labels.bincount().double()[labels], len(labels), True, generator=shuffler)
        return torch.randperm(len(labels), generator=shuffler)
