"""Splitting a dataset into training, validation and test images."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from edl.data.conventions import CURRENT, Conventions
from edl.data.dataset import Dataset
from edl.data.images import NO_CLASS, ImageSet
from edl.data.splits import originals_of, split, split_among_fresh
from edl.errors import UserError

# The share that tests, where none is named; and the most that validates, as one in so many.
TEST_SHARE, VALID_PARTS = 0.15, 5
FINE_TUNING_TEST_SHARE, FINE_TUNING_VALID_PARTS = 0.1, 20  # every image counts then


class SplitPlan(NamedTuple):
    name: str  # of the dataset, for messages
    valid_samples: int
    is_named_set: bool = False
    classes: Sequence[str] = ()  # to train on; all if empty
    train_samples: int = 0  # all if 0
    init: str = ""  # the run that is being fine-tuned
    learnt: Tensor | None = None  # checksums of the images that it was fitted on, which cannot be held out


def split_dataset(found: Dataset, plan: SplitPlan, conventions: Conventions = CURRENT) -> Dataset:
    """Keep the test and validation sets that the files name, and hold out those that they do not."""
    is_own = not plan.is_named_set
    groups_copies = conventions.groups_copies and is_own  # named sets stay as everybody uses them
    whole, notes = found.train, list(found.notes)
    in_test = torch.from_numpy(whole.splits == "test")
    in_valid = torch.from_numpy(whole.splits == "valid") & conventions.keeps_own_validation
    if in_test.all():
        in_test = ~in_test
    if (in_test | in_valid).all():  # with nothing else to train on
        in_valid = torch.zeros_like(in_valid)
    leaked = torch.zeros_like(in_test)
    if is_own:
        originals = originals_of(whole.images)
        leaked = torch.isin(originals, originals[in_test]) & ~in_test
        leaked |= torch.isin(originals, originals[in_valid]) & ~in_test & ~in_valid
        leaked &= groups_copies
        notes += _notes_on_copies(whole, originals, int(leaked.sum()))
    train, valid, test = whole[~(in_test | in_valid | leaked)], whole[in_valid & ~leaked], whole[in_test]
    has_own_validation = len(valid) > 0

    def held_out(images: ImageSet, count: int) -> tuple[ImageSet, ImageSet]:
        if plan.learnt is None or not is_own:
            return split(images, count, groups_copies)
        return split_among_fresh(images, count, plan.learnt)

    if not len(test):
        share = FINE_TUNING_TEST_SHARE if plan.init else TEST_SHARE
        test, train = held_out(train, round(share * len(train)))
        notes.append(f"Nothing is named as a test set, so {share:.0%} is held out as one.")

    left_out = test[:0]
    if plan.classes:
        train, valid, test = (part.numbered(plan.classes) for part in (train, valid, test))
        left_out = test[test.labels == NO_CLASS]
        train, valid, test = (part[part.labels != NO_CLASS] for part in (train, valid, test))
    if not has_own_validation:
        most_valid = len(train) // (FINE_TUNING_VALID_PARTS if plan.init else VALID_PARTS)
        valid, train = held_out(train, min(plan.valid_samples, most_valid))
    if 0 < plan.train_samples < len(train):
        train, _ = split(train, plan.train_samples, groups_copies=False)
    if not (len(valid) and len(test) and len(train) > 1):
        which = f"images that {plan.init} has not learnt" if plan.init else "different images"
        raise UserError(f"{plan.name} has too few {which} to train, validate and test. Give at least three a class.")
    class_names = list(plan.classes) or found.class_names
    return Dataset(
        train, valid, test, left_out, class_names, found.preprocessing, notes, has_own_validation, found.files
    )


def _notes_on_copies(whole: ImageSet, originals: Tensor, n_leaked: int) -> list[str]:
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
        note += f" {len(conflicts):,} of them have another label than the original."
    if n_leaked:
        note += f" {n_leaked:,} copies of held-out images are left out."
    return [note]
