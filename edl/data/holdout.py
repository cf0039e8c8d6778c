"""Splitting a dataset into training, validation and test images."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from edl.data.conventions import CURRENT, Conventions
from edl.data.dataset import Dataset
from edl.data.images import NO_CLASS, ImageSet
from edl.data.splits import originals_of, split, split_among_unseen
from edl.errors import UserError

TEST_SHARE = 0.15  # held out if the files name no test set
VALID_DIVISOR = 5  # at most one image in this many is held out for validation
# Fine-tuning sets are small, so less is held out.
FINE_TUNING_TEST_SHARE = 0.1
FINE_TUNING_VALID_DIVISOR = 20


class SplitPlan(NamedTuple):
    """The options that decide how a data set is split."""

    name: str  # of the dataset, for messages
    valid_samples: int
    is_named_set: bool = False
    classes: Sequence[str] = ()  # to train on; all if empty
    train_samples: int = 0  # all if 0
    init: str = ""  # the run that is being fine-tuned
    learnt: Tensor | None = None  # checksums of the images that `init` was fitted on, which must not be held out


def split_dataset(found: Dataset, plan: SplitPlan, conventions: Conventions = CURRENT) -> Dataset:
    """Split a data set: keep the test and validation sets that the files name, and hold out the missing ones."""
    is_user_data = not plan.is_named_set
    groups_copies = conventions.groups_copies and is_user_data  # public sets keep their standard split
    whole = found.train
    notes = list(found.notes)
    in_test = torch.from_numpy(whole.splits == "test")
    in_valid = torch.from_numpy(whole.splits == "valid") & conventions.keeps_own_validation
    if in_test.all():  # a lone test set is split as unmarked images are
        in_test = ~in_test
    if (in_test | in_valid).all():  # nothing would be left to train on
        in_valid = torch.zeros_like(in_valid)
    leaked = torch.zeros_like(in_test)  # duplicates of held-out images
    if is_user_data:
        originals = originals_of(whole.images)
        leaked = torch.isin(originals, originals[in_test]) & ~in_test
        leaked |= torch.isin(originals, originals[in_valid]) & ~in_test & ~in_valid
        leaked &= groups_copies
        notes += _notes_on_duplicates(whole, originals, int(leaked.sum()))
    train = whole[~(in_test | in_valid | leaked)]
    valid = whole[in_valid & ~leaked]
    test = whole[in_test]
    has_own_validation = len(valid) > 0

    def hold_out(images: ImageSet, count: int) -> tuple[ImageSet, ImageSet]:
        if plan.learnt is None or not is_user_data:
            return split(images, count, groups_copies)
        return split_among_unseen(images, count, plan.learnt)

    if not len(test):
        share = FINE_TUNING_TEST_SHARE if plan.init else TEST_SHARE
        test, train = hold_out(train, round(share * len(train)))
        notes.append(f"The files name no test set, so {share:.0%} of the images are held out as one.")

    left_out = test[:0]
    if plan.classes:
        train, valid, test = (part.numbered(plan.classes) for part in (train, valid, test))
        left_out = test[test.labels == NO_CLASS]
        train, valid, test = (part[part.labels != NO_CLASS] for part in (train, valid, test))
    if not has_own_validation:
        max_valid = len(train) // (FINE_TUNING_VALID_DIVISOR if plan.init else VALID_DIVISOR)
        valid, train = hold_out(train, min(plan.valid_samples, max_valid))
    if 0 < plan.train_samples < len(train):
        train, _ = split(train, plan.train_samples, groups_copies=False)
    if not (len(valid) and len(test) and len(train) > 1):
        which = f"images that are new to {plan.init}" if plan.init else "different images"
        raise UserError(f"{plan.name} has too few {which} to train, validate and test. Give at least three per class.")
    class_names = list(plan.classes) or found.class_names
    return Dataset(
        train, valid, test, left_out, class_names, found.preprocessing, notes, has_own_validation, found.files
    )


def _notes_on_duplicates(whole: ImageSet, originals: Tensor, n_leaked: int) -> list[str]:
    copies = (originals != torch.arange(len(whole))).nonzero()[:, 0]
    if not len(copies):
        return []
    conflicts = copies[whole.labels[copies] != whole.labels[originals[copies]]]
    example = int(conflicts[0] if len(conflicts) else copies[0])
    note = (
        f"{len(copies):,} images are duplicates, and stay in one split with their originals "
        f"({whole.sources[example]} is {whole.sources[int(originals[example])]})."
    )
    if len(conflicts):
        note += f" {len(conflicts):,} of them have a different label from the original."
    if n_leaked:
        note += f" {n_leaked:,} copies of held-out images are left out."
    return [note]
