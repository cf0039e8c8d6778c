"""Settings that are not options, but that a stored run needs to find its data and resume as it began."""

from dataclasses import dataclass

from edl.data.stored_split import StoredSplit


@dataclass(frozen=True)
class Conventions:
    """How a run loads and splits its data.

    The defaults are for a new run. edl/migrations.py gives the values for runs from earlier releases.
    """

    split: StoredSplit | None = None  # if given, its labels and split are reused
    file_loader: str = "current"  # a key of `FILE_LOADERS`
    prepare: str = "auto"  # the mode in which images are preprocessed
    keeps_small_images_on_black: bool = False  # leave 28 × 28 images on black unchanged, even if off centre
    merges_spellings: bool = True  # treat Seven and seven as one class
    groups_copies: bool = True  # keep duplicates in the same split as their original
    keeps_own_validation: bool = True  # use the user's validation set, rather than pool it and split again
    keeps_earlier_validation: bool = True  # when fine-tuning, do not train on the earlier run's validation set
    joins_digit_groups: bool = False  # drop every space and apostrophe from a number's label
    requires_replay: bool = True  # refuse to fine-tune if the earlier run's images are missing
    crops_photos: bool = False  # centre-crop photos, as the backbone's authors do
    omitted_outliers: tuple[str, ...] = ()  # kinds of synthetic outlier that the run does not train on
    settles_batch_norm: bool = True  # after a short run, re-estimate batch norm's running statistics
    reader_looks_again: bool = True  # the `looks_again` of the decision rule that a reader ends with
    has_reproducible_crops: bool = True  # whether today's cropping gives the digits that the run was trained on


CURRENT = Conventions()
