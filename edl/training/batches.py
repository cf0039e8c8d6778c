"""The steps of a run, and where their batches come from. A batch depends only on the run's seed and the step."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from edl.training.session import Session

# A window is the steps between two logged lines, after which a run can stop.
WINDOWS_PER_EPOCH, SHORTEST_WINDOW, LONGEST_WINDOW = 20, 5, 50
# Each use of random numbers has a stream of its own.
ORDER, AUGMENTATION, DROPOUT, FOCUS = range(4)


def derived_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class Batch(NamedTuple):
    images: Tensor  # from 0 to 1, on the run's device. Any beyond the labels are outliers
    labels: Tensor
    rows: Tensor | None = None  # of the labelled images in the training set, if they are from one


class Batches(ABC):
    """What a DataLoader would be, but able to start at any step, so that a resumed run is exact."""

    def __init__(self, session: Session) -> None:
        self.batch_size, self.epoch_size = session.options.train_batch_size, session.epoch_size
        self.per_epoch, left_over = divmod(self.epoch_size, self.batch_size)
        # Batch norm needs two images on every rank. Fewer join the batch before them.
        if left_over >= 2 * session.ranks.size or not self.per_epoch:
            self.per_epoch += 1

    @abstractmethod
    def training(self, window: range, losses: Tensor | None = None) -> Iterator[Batch]:
        """Yield the whole batch of each step. `losses` are the training images' latest, for `focus`."""

    @abstractmethod
    def validation(self) -> Iterator[Batch]:
        """Yield this rank's share of the validation set."""

    def windows_from(self, step: int) -> list[range]:
        """Divide the steps that are left of this step's epoch into windows."""
        length = min(max(math.ceil(self.per_epoch / WINDOWS_PER_EPOCH), SHORTEST_WINDOW), LONGEST_WINDOW)
        end = (step // self.per_epoch + 1) * self.per_epoch
        return [range(start, min(start + length, end)) for start in range(step, end, length)]

    def sizes_of(self, window: range) -> list[int]:
        """Return the size of each step's batch. An epoch's last one takes what is left."""
        sizes = [self.batch_size] * len(window)
        if window.stop % self.per_epoch == 0:
            sizes[-1] = self.epoch_size - (self.per_epoch - 1) * self.batch_size
        return sizes
