"""A reader's batches: synthetic examples, mixed with lines from the user's images."""

import math
import os
import signal
import sys
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from edl.apps.numbers.examples import Example, TrainingLine, example_of, stacked
from edl.apps.numbers.synthetic.fonts import Fonts
from edl.apps.numbers.synthetic.glyphs import Hands
from edl.apps.numbers.synthetic.pages import synthetic_lines, synthetic_number, synthetic_page
from edl.apps.numbers.synthetic.sampler import Sampler
from edl.apps.numbers.users_lines import UsersLine
from edl.data.dataset import Dataset as ImageDataset
from edl.data.formats.blocks import Block
from edl.parallel import usable_cores
from edl.training.batches import AUGMENTATION, Batch, Batches, derived_seed
from edl.training.session import Session

USERS_SHARE = 0.7  # of a batch's lines, when the user has given images
MAX_VALID_EXAMPLES = 96  # synthetic examples for the validation loss
MAX_SCORED_NUMBERS = 500  # synthetic numbers in a split that is scored
RESERVED_CORES = 1  # for the training itself, while the others make examples for a GPU
PREFETCHED_STEPS = 4  # by each of those
REUSE_LAGS = (0, 101, 331, 733)  # steps between an example's first use and each of its uses
Stack = tuple[torch.Tensor, torch.Tensor]  # examples' images and labels


class SyntheticNumbers:
    """Synthetic writing, made with MNIST's digits. No digit of MNIST is used in two splits."""

    def __init__(self, mnist: ImageDataset, valid_samples: int, fonts: str = "") -> None:
        self.mnist, self.valid_samples, self.fonts = mnist, valid_samples, Fonts(fonts)
        self._hands: dict[str, Hands] = {}

    def labelled_images(self, split: str) -> list[Block]:
        """Return images of one number each, to score a reader on."""
        blocks = []
        for seed in range(min(MAX_SCORED_NUMBERS, self.valid_samples)):
            image, text = synthetic_number(self.hands(split), seed)
            blocks.append(Block(f"synthetic:{split}[{seed}]", image[None], labels=[text]))
        return blocks

    def hands(self, split: str) -> Hands:
        if split not in self._hands:
            self._hands[split] = Hands(getattr(self.mnist, split), zlib.crc32(split.encode()), self.fonts)
        return self._hands[split]


class UsersLines(NamedTuple):
    train: list[UsersLine]
    valid: list[UsersLine]


class ExampleBatches(Batches, Dataset[Stack]):
    """Batches of examples. With a user's lines they have no pages for the detector.

    Indexed by a step, it makes that step's new examples. With the `reuse` option, earlier steps' fill up the batch.
    """

    def __init__(
        self, session: Session, reuse: int, synthetic: SyntheticNumbers, users: UsersLines, alphabet: str
    ) -> None:
        super().__init__(session)
        self.session, self.synthetic, self.users, self.alphabet = session, synthetic, users, alphabet
        self.lags = REUSE_LAGS[:reuse]
        self.valid = self._validation_examples()[session.ranks.rank :: session.ranks.size]
        self._made: dict[int, Stack] = {}  # the new examples of recent steps
        self._upcoming: Iterator[tuple[int, Stack]] = iter(())
        self._next_step = -1

    def training(self, window: range, losses: torch.Tensor | None = None) -> Iterator[Batch]:
        torch.manual_seed(derived_seed(self.session.options.seed, AUGMENTATION, window.start))  # for dropout
        if window.start != self._next_step:
            self._made, self._upcoming = {}, self._from_step(max(window.start - self.lags[-1], 0))
        for step, size in zip(window, self.sizes_of(window), strict=True):
            while step not in self._made:
                made_for, (images, labels) = next(self._upcoming)
                self._made[made_for] = images.to(self.session.device), labels.clone()  # frees their shared memory
            parts = [self._made[max(step - lag, step // (rank + 1))] for rank, lag in enumerate(self.lags)]
            self._made.pop(step - self.lags[-1], None)
            self._next_step = step + 1
            images, labels = (torch.cat(each)[:size] for each in zip(*parts, strict=True))
            yield Batch(images / 255, labels)

    def validation(self) -> Iterator[Batch]:
        size = self.session.options.valid_batch_size
        for start in range(0, len(self.valid), size):
            images, labels = stacked(self.valid[start : start + size])
            yield Batch(images.to(self.session.device) / 255, labels)

    def close(self) -> None:
        """End the worker processes."""
        self._made, self._upcoming, self._next_step = {}, iter(()), -1

    def __getitem__(self, step: int) -> Stack:
        largest_batch = max(self.sizes_of(range(self.per_epoch)))
        count = math.ceil(largest_batch / len(self.lags))
        sampler = Sampler(derived_seed(self.session.options.seed, AUGMENTATION, step))
        if not self.users.train:
            return stacked([self._synthetic_example("train", sampler) for _ in range(count)])
        lines = mixed_lines(self.users.train, self.synthetic.hands("train"), sampler)
        return stacked([example_of(None, lines, self.alphabet) for _ in range(count)])

    def _from_step(self, first: int) -> Iterator[tuple[int, Stack]]:
        """Return each step's new examples from this step on. For a GPU, worker processes make them ahead of time."""
        session = self.session
        workers = 0 if session.device.type == "cpu" else max(usable_cores() // session.ranks.size - RESERVED_CORES, 0)
        if workers:
            self.synthetic.hands("train")  # once, rather than in each worker
            cv2.setNumThreads(1)  # a forked process would wait for ever for OpenCV's other threads
        # A window past the end is asked for when batch norm's statistics are settled.
        steps = range(first, (session.options.epochs + 1) * self.per_epoch)
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            prefetch_factor=PREFETCHED_STEPS if workers else None,
            worker_init_fn=_leave_signals_to_the_run,
            generator=torch.Generator(),  # or starting it would move the random numbers of dropout
        )
        return zip(steps, loader, strict=True)

    def _synthetic_example(self, split: str, sampler: Sampler) -> Example:
        hands = self.synthetic.hands(split)
        page, lines = synthetic_page(hands, sampler)
        return example_of(page, chain(lines, synthetic_lines(hands, sampler)), self.alphabet)

    def _validation_examples(self) -> list[Example]:
        if self.users.valid:
            return [example_of(None, [line.cropped()], self.alphabet) for line in self.users.valid]
        count = min(MAX_VALID_EXAMPLES, self.synthetic.valid_samples)
        return [self._synthetic_example("valid", Sampler(seed)) for seed in range(count)]


def mixed_lines(users: list[UsersLine], hands: Hands, sampler: Sampler) -> Iterator[TrainingLine]:
    """Yield the user's lines, augmented, without end. Synthetic ones among them keep a reader from forgetting."""
    synthetic = synthetic_lines(hands, sampler)
    while True:
        yield sampler.choice(users).augmented(sampler) if sampler.chance(USERS_SHARE) else next(synthetic)


def _leave_signals_to_the_run(worker: int) -> None:
    """Keep a worker alive through Ctrl-C or SIGTERM, as the run needs batches until the end of its window."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.setpgid(0, 0)
