"""The batches of a run, as a pure function of its seed and step and, with `focus`, of the losses so far."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from edl.data.images import Images, loaded, to_unit
from edl.data.outliers import Outliers
from edl.data.wear import worn
from edl.training.session import Session

# A window is the steps between two logged lines, after which a run can stop.
WINDOWS_PER_EPOCH, SHORTEST_WINDOW, LONGEST_WINDOW = 20, 5, 50
MOST_FAVOURED = 5  # under `focus`, the hardest image is drawn at most so many times as often as the average
# Each use of random numbers has a stream of its own.
ORDER, ALTERATIONS, DROPOUT, FOCUS = range(4)


def derived_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class Batches:
    def __init__(self, session: Session, inputs: Images) -> None:
        """`inputs` are the training images, or features that stand for them."""
        self.session, self.options = session, session.options
        self.inputs = inputs.to(session.device) if isinstance(inputs, Tensor) else inputs
        self.per_epoch, left_over = divmod(session.epoch_size, self.options.train_batch_size)
        # Batch norm needs two images on every rank. Fewer join the batch before them.
        if left_over >= 2 * session.ranks.size or not self.per_epoch:
            self.per_epoch += 1

    def windows_from(self, step: int) -> list[range]:
        """The steps that are left of this step's epoch."""
        length = min(max(math.ceil(self.per_epoch / WINDOWS_PER_EPOCH), SHORTEST_WINDOW), LONGEST_WINDOW)
        end = (step // self.per_epoch + 1) * self.per_epoch
        return [range(start, min(start + length, end)) for start in range(step, end, length)]

    def rows_of(self, window: range, losses: Tensor | None) -> list[Tensor]:
        """Which training images each step takes. `losses` are their latest."""
        size = self.options.train_batch_size
        epoch, first = divmod(window.start, self.per_epoch)
        start = first * size
        stop = self.session.epoch_size if window.stop % self.per_epoch == 0 else start + len(window) * size
        if losses is not None and epoch:
            rows = self._favouring(losses, stop - start, derived_seed(self.options.seed, FOCUS, window.start))
        else:
            rows = self._shuffled(derived_seed(self.options.seed, ORDER, epoch))[start:stop]
        return list(rows.tensor_split([size * step for step in range(1, len(window))]))

    def of(self, window: range, rows: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """Each step's images, from 0 to 1, and labels. Images beyond the labels are outliers."""
        options = self.options
        torch.manual_seed(derived_seed(options.seed, ALTERATIONS, window.start))
        n_outliers = math.ceil(options.outliers * min(options.train_batch_size, len(self.inputs)))
        outliers = self._outliers(n_outliers * len(window)).split(n_outliers) if n_outliers else ()
        for step, chosen in enumerate(rows):
            images, labels = self.session.task.examples(self.session.dataset, self.inputs, chosen)
            images = to_unit(images.to(self.session.device))
            if outliers:
                images = torch.cat([images, outliers[step]])
            if options.augment:
                images = self.session.task.augment(images, options)
            yield worn(images, options.wear), labels.to(self.session.device, non_blocking=True)

    @cached_property
    def _outliers(self) -> Outliers:
        outliers = self.session.task.outliers(self.session.dataset, loaded(self.inputs), self.options)
        omitted = self.session.conventions.omitted_outliers
        outliers.kinds = {make: share for make, share in outliers.kinds.items() if make.__name__ not in omitted}
        return outliers

    def _shuffled(self, seed: int) -> Tensor:
        labels = self.session.dataset.train.labels
        generator = torch.Generator().manual_seed(seed)
        if self.options.balance:
            return torch.multinomial(1 / labels.bincount().double()[labels], len(labels), True, generator=generator)
        return torch.randperm(self.session.epoch_size, generator=generator)

    def _favouring(self, losses: Tensor, count: int, seed: int) -> Tensor:
        """By the rank of the loss, not its size, so that a wrong label cannot take over."""
        generator = torch.Generator().manual_seed(seed)
        shuffled = torch.randperm(len(losses), generator=generator)  # which breaks ties
        easy_to_hard = shuffled[losses[shuffled].argsort(stable=True)]
        rank = torch.linspace(0, 1, len(losses))
        weights = 1 - self.options.focus + self.options.focus * MOST_FAVOURED * rank ** (MOST_FAVOURED - 1)
        drawn = torch.multinomial(weights, count, generator=generator)
        return easy_to_hard[drawn[torch.randperm(count, generator=generator)]]
