"""The steps of a run, and where their batches come from. A batch depends only on the run's seed and the step."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from edl.training.session import Session

# A window is the steps between two logged lines. A run can stop at the end of any window.
WINDOWS_PER_EPOCH = 20
MIN_WINDOW_STEPS = 5
MAX_WINDOW_STEPS = 50
# Each use of random numbers has its own stream, for `derived_seed`.
ORDER, AUGMENTATION, DROPOUT, FOCUS, FLIP = range(5)


def derived_seed(*numbers: int) -> int:
    """Mix numbers, such as the run's seed, a stream and a step, into one independent seed."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class Batch(NamedTuple):
    images: Tensor  # from 0 to 1, on the run's device. Unlabelled outliers follow the labelled images
    labels: Tensor
    rows: Tensor | None = None  # the labelled images' indices in the training set, if they come from one


class Batches(ABC):
    """A source of batches. Unlike a DataLoader it can start at any step, so a resumed run is exact."""

    def __init__(self, session: Session) -> None:
        self.batch_size, self.epoch_size = session.options.train_batch_size, session.epoch_size
        self.per_epoch, left_over = divmod(self.epoch_size, self.batch_size)
        # Batch norm needs two images on every rank. A smaller remainder joins the previous batch.
        if left_over >= 2 * session.ranks.size or not self.per_epoch:
            self.per_epoch += 1

    @abstractmethod
    def training(self, window: range, losses: Tensor | None = None) -> Iterator[Batch]:
        """Yield each step's batch, for all ranks. `losses` has each training image's latest loss, for `focus`."""

    @abstractmethod
    def validation(self) -> Iterator[Batch]:
        """Yield this rank's share of the validation set."""

    def windows_from(self, step: int) -> list[range]:
        """Split the rest of the epoch, from `step` on, into windows."""
        length = min(max(math.ceil(self.per_epoch / WINDOWS_PER_EPOCH), MIN_WINDOW_STEPS), MAX_WINDOW_STEPS)
        end = (step // self.per_epoch + 1) * self.per_epoch
        return [range(start, min(start + length, end)) for start in range(step, end, length)]

    def sizes_of(self, window: range) -> list[int]:
        """Return the size of each step's batch. An epoch's last one takes what is left."""
        sizes = [self.batch_size] * len(window)
        if window.stop % self.per_epoch == 0:
            sizes[-1] = self.epoch_size - (self.per_epoch - 1) * self.batch_size
        return sizes
