"""A classifier's batches: sampling, outliers, augmentation and corruption."""

import math
import string
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from edl.data.augment import augment, shifted
from edl.data.corruptions import corrupt
from edl.data.images import concatenate_images, loaded, select_rows, to_unit
from edl.data.preprocessing.digits import DigitPreprocessing
from edl.data.synthetic.digit_outliers import DigitOutliers
from edl.data.synthetic.outliers import Outliers
from edl.models.networks import Network
from edl.training.batches import AUGMENTATION, FLIP, FOCUS, ORDER, Batch, Batches, derived_seed
from edl.training.session import ClassifierSession

MAX_OVERSAMPLING = 5  # under `focus`, the hardest image is sampled at most this many times as often as the average


class ImageBatches(Batches):
    def __init__(self, session: ClassifierSession, network: Network) -> None:
        super().__init__(session)
        self.session, self.options, self.dataset, self.network = session, session.options, session.dataset, network
        self.is_handwriting = isinstance(self.dataset.preprocessing, DigitPreprocessing)
        train, valid, test = self.dataset.train, self.dataset.valid, self.dataset.test
        if network.pretrained:  # extracting features is slow, so do all splits under one progress bar
            network.inputs_of(concatenate_images([train.images, valid.images, test.images]))

        # The images, or a frozen backbone's features in their place.
        self.inputs = network.inputs_of(train.images)
        if isinstance(self.inputs, Tensor):
            self.inputs = self.inputs.to(session.device)
        own_valid = valid[session.ranks.rank :: session.ranks.size]
        self.valid_inputs, self.valid_labels = network.inputs_of(own_valid.images), own_valid.labels

    def training(self, window: range, losses: Tensor | None = None) -> Iterator[Batch]:
        options, device = self.options, self.session.device
        torch.manual_seed(derived_seed(options.seed, AUGMENTATION, window.start))
        n_outliers = math.ceil(options.outliers * min(options.train_batch_size, len(self.inputs)))
        outliers = self._outliers(n_outliers * len(window)).split(n_outliers) if n_outliers else ()
        for step, rows in enumerate(self.rows_of(window, losses)):
            images = to_unit(loaded(select_rows(self.inputs, rows)).to(device))
            if options.flip:
                images = self._mirrored(images, rows, window.start // self.per_epoch)
            if outliers:
                images = torch.cat([images, outliers[step]])
            if options.shift:
                images = shifted(images, options.shift)
            if options.augment:
                images = augment(images, options.augment, is_ink=self.is_handwriting, bend=options.bend)
            images = corrupt(images, options.wear)
            yield Batch(images, self.dataset.train.labels[rows].to(device, non_blocking=True), rows)

    def validation(self) -> Iterator[Batch]:
        labels, start = self.valid_labels.to(self.session.device), 0
        for images in self.network.batches_of(self.valid_inputs, self.options.valid_batch_size):
            yield Batch(images, labels[start : start + len(images)])
            start += len(images)

    def rows_of(self, window: range, losses: Tensor | None) -> list[Tensor]:
        """Choose the training images of each step."""
        sizes = self.sizes_of(window)
        epoch, first_step = divmod(window.start, self.per_epoch)
        if losses is not None and epoch:
            rows = self._favouring_hard(losses, sum(sizes), derived_seed(self.options.seed, FOCUS, window.start))
        else:
            start = first_step * self.batch_size
            rows = self._shuffled(derived_seed(self.options.seed, ORDER, epoch))[start : start + sum(sizes)]
        return list(rows.split(sizes))

    def _mirrored(self, images: Tensor, rows: Tensor, epoch: int) -> Tensor:
        """Mirror half of the images. Each alternates by epoch, which learns faster than a coin toss (Jordan 2024)."""
        is_mirrored = (self._first_mirrored[rows] ^ (epoch % 2 == 1)).to(images.device, non_blocking=True)
        return torch.where(is_mirrored.view(-1, 1, 1, 1), images.flip(-1), images)

    @cached_property
    def _first_mirrored(self) -> Tensor:
        """A mask of the training images that are mirrored in the first epoch."""
        generator = torch.Generator().manual_seed(derived_seed(self.options.seed, FLIP))
        return torch.rand(len(self.inputs), generator=generator) < 0.5

    @cached_property
    def _outliers(self) -> Outliers:
        """The generator of synthetic OOD images, for outlier exposure."""
        images, names, options = loaded(self.inputs), self.dataset.class_names, self.options
        outliers = Outliers(images)
        if self.is_handwriting and set(names) <= set(string.digits):
            digits = torch.tensor([int(name) for name in names])[self.dataset.train.labels]
            outliers = DigitOutliers(
                images, digits, has_synthetic_digits=options.drawn > 0, with_letters=options.letters
            )
            if options.wear:  # a blurred digit resembles a filled shape, so show more of those as outliers
                outliers.kinds[outliers.blobs] += 1
                outliers.kinds[outliers.swollen] += 1
        omitted = self.session.conventions.omitted_outliers
        outliers.kinds = {make: share for make, share in outliers.kinds.items() if make.__name__ not in omitted}
        return outliers

    def _shuffled(self, seed: int) -> Tensor:
        """Return an epoch's order of images: a permutation or, with `balance`, a class-balanced sample."""
        labels = self.dataset.train.labels
        generator = torch.Generator().manual_seed(seed)
        if self.options.balance:
            return torch.multinomial(1 / labels.bincount().double()[labels], len(labels), True, generator=generator)
        return torch.randperm(len(labels), generator=generator)

    def _favouring_hard(self, losses: Tensor, count: int, seed: int) -> Tensor:
        """Sample images by the rank of their loss, not its size, so that a wrong label cannot take over."""
        generator = torch.Generator().manual_seed(seed)
        shuffled = torch.randperm(len(losses), generator=generator)  # breaks ties at random
        easy_to_hard = shuffled[losses[shuffled].argsort(stable=True)]
        rank = torch.linspace(0, 1, len(losses))
        weights = 1 - self.options.focus + self.options.focus * MAX_OVERSAMPLING * rank ** (MAX_OVERSAMPLING - 1)
        sampled = torch.multinomial(weights, count, generator=generator)
        return easy_to_hard[sampled[torch.randperm(count, generator=generator)]]
