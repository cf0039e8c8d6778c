"""Choices that no option names, but that a stored run must meet again."""

from collections.abc import Callable
from dataclasses import dataclass

from edl.formats.blocks import Block
from edl.formats.labelled import LabelledReader


@dataclass(frozen=True)
class Conventions:
    """The defaults are those of a new run. edl/runs/legacy.py has those of older formats."""

    reader: type[LabelledReader] = LabelledReader
    prepare: str = "auto"  # for a picture whose form is given
    prepare_mode: Callable[[Block], str] = lambda block: "auto"  # for a picture whose set chooses its own form
    mends_spellings: bool = True  # of class names
    groups_copies: bool = True  # in one split with their original
    crops_photos: bool = False  # to their middle, as a backbone's makers do
    omitted_outliers: tuple[str, ...] = ()
    settles_batch_norm: bool = True  # in a short run


CURRENT = Conventions()
