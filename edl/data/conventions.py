"""Settings that no option names, but that a stored run needs in order to find its data and resume as it began."""

from dataclasses import dataclass

from edl.data.stored_split import StoredSplit


@dataclass(frozen=True)
class Conventions:
    """The defaults are those of a new run. edl/migrations.py gives those of runs from earlier releases."""

    split: StoredSplit | None = None  # with one, no label is read and nothing is split again
    file_loader: str = "current"  # a key of `FILE_LOADERS`
    prepare: str = "auto"  # the mode in which images are preprocessed
    keeps_small_images_on_black: bool = False  # as they are, even if they are not centred as MNIST's digits are
    merges_spellings: bool = True  # of a class name, such as Seven and seven
    groups_copies: bool = True  # in one split with their original
    keeps_own_validation: bool = True  # rather than drawing one from it and the training images together
    keeps_earlier_validation: bool = True  # out of training, where a run's data repeats that of the run before
    joins_digit_groups: bool = False  # wherever a number's label has a space or an apostrophe
    requires_replay: bool = True  # rather than going on without the images of the run that it started from
    crops_photos: bool = False  # to their centre, as a backbone's authors do
    omitted_outliers: tuple[str, ...] = ()  # kinds of synthetic outlier that the run does not train on
    settles_batch_norm: bool = True  # whether a short run re-estimates batch norm's running statistics
    has_reproducible_crops: bool = True  # whether today's cropping gives the digits that the run was trained on


CURRENT = Conventions()
