"""Choices that no option names, but that a stored run must meet again."""

from collections.abc import Callable
from dataclasses import dataclass

from edl.data.stored_split import StoredSplit
from edl.formats.blocks import Block
from edl.formats.labelled import LabelledReader


@dataclass(frozen=True)
class Conventions:
    """The defaults are those of a new run. edl/runs/legacy.py has those of older formats."""

    split: StoredSplit | None = None  # with one, no label is read and nothing is split again
    reader: type[LabelledReader] = LabelledReader
    prepare: str = "auto"  # for a picture whose form is given
    prepare_mode: Callable[[Block], str] = lambda block: "auto"  # for a picture whose set chooses its own form
    mends_spellings: bool = True  # of class names
    groups_copies: bool = True  # in one split with their original
    keeps_own_validation: bool = True  # rather than drawing one from it and the training images together
    keeps_earlier_validation: bool = True  # out of training, where a run's data repeats that of the run before
    joins_digit_groups: bool = False  # wherever a number's label has a space or an apostrophe
    requires_replay: bool = True  # rather than going on without the images of the run that it started from
    crops_photos: bool = False  # to their middle, as a backbone's makers do
    omitted_outliers: tuple[str, ...] = ()
    settles_batch_norm: bool = True  # in a short run


CURRENT = Conventions()
