"""Holding images out, in the classes' proportions."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from edl.data.dataset import Dataset
from edl.data.images import Images, ImageSet, checksums_of, hashes_of
from edl.errors import UserError

# The split is the same for every seed, so that runs can be compared and pooled.
SPLIT_SEED = 0
FOLD_VALID_PARTS = 10  # at most one in so many of a fold's images validates


def split(whole: ImageSet, count: int, groups_copies: bool) -> tuple[ImageSet, ImageSet]:
    """About `count` images, and the rest. A class of two or more is in both."""
    taken = _with_copies(whole, count) if groups_copies else stratified(whole.labels, count)
    return whole[taken], whole[~taken]


def split_among_fresh(whole: ImageSet, count: int, learnt: Tensor) -> tuple[ImageSet, ImageSet]:
    """As `split`, but take that share only of the images whose checksums are not in `learnt`."""
    is_fresh = ~torch.isin(checksums_of(whole.images), learnt)
    taken = torch.zeros_like(is_fresh)
    if is_fresh.any():
        taken[is_fresh] = _with_copies(whole[is_fresh], round(count * int(is_fresh.sum()) / len(whole)))
    return whole[taken], whole[~taken]


def without_copies_of(images: ImageSet, others: ImageSet) -> ImageSet:
    return images[~torch.isin(checksums_of(images.images), checksums_of(others.images))]


def folds_of(dataset: Dataset, count: int, valid_samples: int) -> Iterator[tuple[Tensor, Dataset]]:
    """Each image of an unsplit set is a test image once, together with its copies. Also gives those images' rows."""
    whole = dataset.train
    every_row = untested = torch.arange(len(whole))
    for remaining in range(count, 0, -1):
        rows = untested
        if remaining > 1:
            taken = _with_copies(whole[untested], len(untested) // remaining)
            rows, untested = untested[taken], untested[~taken]
        others = whole[~torch.isin(every_row, rows)]
        valid, train = split(others, min(valid_samples, len(others) // FOLD_VALID_PARTS), groups_copies=True)
        if not (len(rows) and len(valid) and len(train) > 1):
            raise UserError(f"There are too few different images for {count} folds. Give at least {count + 1} a class.")
        yield rows, replace(dataset, train=train, valid=valid, test=whole[rows])


def originals_of(images: Images) -> Tensor:
    """For each image, the index of the first that is identical to it."""
    first: dict[int, int] = {}
    return torch.tensor([first.setdefault(key, row) for row, key in enumerate(hashes_of(images))], dtype=torch.long)


def _with_copies(whole: ImageSet, count: int) -> Tensor:
    """Copies follow their original, so that no image is tested that was trained on."""
    originals, group = originals_of(whole.images).unique(return_inverse=True)
    count = round(count * len(originals) / max(len(whole), 1))
    return stratified(whole.labels[originals], count)[group]


def stratified(labels: Tensor, count: int) -> Tensor:
    """A mask. Quotas come from rounding their running total, so that they add up to `count`."""
    sizes = labels.bincount()
    totals = (sizes.cumsum(0).double() * count / max(len(labels), 1)).round().long()
    quotas = totals.diff(prepend=totals.new_zeros(1)).clamp(min=1).minimum((sizes - 1).clamp(min=0))
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(SPLIT_SEED))
    by_class = shuffled[labels[shuffled].argsort(stable=True)].split(sizes.tolist())
    taken = torch.zeros(len(labels), dtype=torch.bool)
    for members, quota in zip(by_class, quotas, strict=True):
        taken[members[:quota]] = True
    return taken
