"""Stratified splits and cross-validation folds that keep duplicate images together."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from edl.data.dataset import Dataset
from edl.data.images import Images, ImageSet, checksums_of, hashes_of
from edl.errors import UserError

# The split is the same for every seed, so that runs can be compared and pooled.
SPLIT_SEED = 0
FOLD_VALID_DIVISOR = 10  # at most one in this many of a fold's images is held out for validation


def split(whole: ImageSet, count: int, groups_copies: bool) -> tuple[ImageSet, ImageSet]:
    """Split off a stratified sample of about `count` images, and return it and the rest.

    A class of two or more images appears in both parts. With `groups_copies`, duplicates stay in the same part.
    """
    taken = _stratified_with_duplicates(whole, count) if groups_copies else stratified(whole.labels, count)
    return whole[taken], whole[~taken]


def split_among_unseen(whole: ImageSet, count: int, learnt: Tensor) -> tuple[ImageSet, ImageSet]:
    """Split as `split` does, but sample only from the images whose checksums are not in `learnt`.

    `count` shrinks in proportion to their share of the whole.
    """
    is_unseen = ~torch.isin(checksums_of(whole.images), learnt)
    taken = torch.zeros_like(is_unseen)
    if is_unseen.any():
        unseen_count = round(count * int(is_unseen.sum()) / len(whole))
        taken[is_unseen] = _stratified_with_duplicates(whole[is_unseen], unseen_count)
    return whole[taken], whole[~taken]


def without_copies_of(images: ImageSet, others: ImageSet) -> ImageSet:
    return images[~torch.isin(checksums_of(images.images), checksums_of(others.images))]


def folds_of(dataset: Dataset, count: int, valid_samples: int) -> Iterator[tuple[Tensor, Dataset]]:
    """Yield `count` cross-validation folds of an unsplit set, each as its test rows and its data set.

    Every image is in the test set of exactly one fold, together with its duplicates.
    """
    whole = dataset.train
    every_row = untested = torch.arange(len(whole))
    for remaining in range(count, 0, -1):
        rows = untested
        if remaining > 1:
            taken = _stratified_with_duplicates(whole[untested], len(untested) // remaining)
            rows, untested = untested[taken], untested[~taken]
        others = whole[~torch.isin(every_row, rows)]
        valid, train = split(others, min(valid_samples, len(others) // FOLD_VALID_DIVISOR), groups_copies=True)
        if not (len(rows) and len(valid) and len(train) > 1):
            raise UserError(f"Too few different images for {count} folds. Give at least {count + 1} per class.")
        yield rows, replace(dataset, train=train, valid=valid, test=whole[rows])


def originals_of(images: Images) -> Tensor:
    """Return, for each image, the index of the first image that is identical to it."""
    first: dict[int, int] = {}
    return torch.tensor([first.setdefault(key, row) for row, key in enumerate(hashes_of(images))], dtype=torch.long)


def _stratified_with_duplicates(whole: ImageSet, count: int) -> Tensor:
    """Return a stratified mask in which duplicates follow their original, so that none leaks across the split."""
    originals, group = originals_of(whole.images).unique(return_inverse=True)
    count = round(count * len(originals) / max(len(whole), 1))
    return stratified(whole.labels[originals], count)[group]


def stratified(labels: Tensor, count: int) -> Tensor:
    """Return a mask that selects about `count` rows, in the classes' proportions."""
    sizes = labels.bincount()
    # Rounding the running total, rather than each class's quota, makes the quotas add up to `count`.
    totals = (sizes.cumsum(0).double() * count / max(len(labels), 1)).round().long()
    quotas = totals.diff(prepend=totals.new_zeros(1)).clamp(min=1).minimum((sizes - 1).clamp(min=0))
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(SPLIT_SEED))
    by_class = shuffled[labels[shuffled].argsort(stable=True)].split(sizes.tolist())
    taken = torch.zeros(len(labels), dtype=torch.bool)
    for members, quota in zip(by_class, quotas, strict=True):
        taken[members[:quota]] = True
    return taken
