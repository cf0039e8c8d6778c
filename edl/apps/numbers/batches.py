"""A reader's batches: synthetic pages, mixed with pages made from the user's images."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import torch

from edl.apps.numbers import training_pages
from edl.apps.numbers.synthetic.glyphs import Hands
from edl.apps.numbers.training_pages import TrainingPage
from edl.data.dataset import Dataset
from edl.data.formats.blocks import Block
from edl.data.images import to_unit
from edl.training.batches import AUGMENTATION, Batch, Batches, derived_seed
from edl.training.session import Session

USERS_SHARE = 0.85  # of a batch's pages, when the user has given images
MAX_VALID_PAGES = 160  # synthetic pages for the validation loss
MAX_SCORED_NUMBERS = 500  # synthetic numbers in a split that is scored


class SyntheticNumbers:
    """Synthetic pages and numbers, written with MNIST's digits. No digit is used in two splits."""

    def __init__(self, mnist: Dataset, valid_samples: int) -> None:
        self.mnist, self.valid_samples = mnist, valid_samples
        self._hands: dict[str, Hands] = {}

    def page(self, split: str, seed: int) -> TrainingPage:
        return training_pages.synthetic_page(self._hands_of(split), seed)

    def validation_pages(self) -> list[TrainingPage]:
        return [self.page("valid", seed) for seed in range(min(MAX_VALID_PAGES, self.valid_samples))]

    def labelled_images(self, split: str) -> list[Block]:
        """Return images of one number each, to score a reader on."""
        blocks = []
        for seed in range(min(MAX_SCORED_NUMBERS, self.valid_samples)):
            image, text = training_pages.synthetic_number(self._hands_of(split), seed)
            blocks.append(Block(f"synthetic:{split}[{seed}]", image[None], labels=[text]))
        return blocks

    def _hands_of(self, split: str) -> Hands:
        if split not in self._hands:
            self._hands[split] = Hands(getattr(self.mnist, split), seed=zlib.crc32(split.encode()))
        return self._hands[split]


class UsersPages(NamedTuple):
    train: list[TrainingPage]
    valid: list[TrainingPage]


class PageBatches(Batches):
    """Batches of training pages. A page's label is its array of `LINE` records, viewed as bytes."""

    def __init__(self, session: Session, synthetic: SyntheticNumbers, users: UsersPages) -> None:
        super().__init__(session)
        self.session, self.synthetic, self.users = session, synthetic, users
        valid = users.valid or synthetic.validation_pages()
        self.valid = valid[session.ranks.rank :: session.ranks.size]

    def training(self, window: range, losses: torch.Tensor | None = None) -> Iterator[Batch]:
        torch.manual_seed(derived_seed(self.session.options.seed, AUGMENTATION, window.start))
        own = self.users.train
        for size in self.sizes_of(window):
            seeds = torch.randint(1 << 62, (size,)).tolist()
            n_own = int(USERS_SHARE * size) if own else 0
            pages = [training_pages.augmented(own[seed % len(own)], seed) for seed in seeds[:n_own]]
            pages += [self.synthetic.page("train", seed) for seed in seeds[n_own:]]
            yield self._batch_of(pages)

    def validation(self) -> Iterator[Batch]:
        size = self.session.options.valid_batch_size
        for start in range(0, len(self.valid), size):
            yield self._batch_of(self.valid[start : start + size])

    def _batch_of(self, pages: list[TrainingPage]) -> Batch:
        images, labels = training_pages.stacked(pages)
        return Batch(to_unit(images.to(self.session.device)), labels.to(self.session.device))
